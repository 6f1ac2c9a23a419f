"""T0's eleven held-out data sets, with their P3 templates (Sanh et al. 2021)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from zsg_jax.errors import ZsgError, located
from zsg_jax.records import Fields, Row
from zsg_jax.settings import TaskSettings
from zsg_jax.tasks import t0_rows, tfds_data
from zsg_jax.tasks.dataset import Dataset, clean_name
from zsg_jax.tasks.files import DataFile, HubCopy
from zsg_jax.text.documents import read_json_lines, read_yaml
from zsg_jax.text.structured import arrow_records
from zsg_jax.text.tables import read_table
from zsg_jax.text.template_files import read_templates
from zsg_jax.text.templates import Template

PROMPTSOURCE = (
    "https://raw.githubusercontent.com/bigscience-workshop/promptsource/"
    "7dab96a3eeb3717cea633705135ebc488885d709"
)
# By promptsource folder: the checksum of its file, and the names of the paper's templates.
P3_INDEX = read_yaml(Path(__file__).with_name("p3_index.yaml"))
_SUPER_GLUE = partial(HubCopy, "aps/super_glue", "5234c61e804e85e5994b14b002fa9ec34487bcfb")
_ANLI = partial(HubCopy, "facebook/anli", "8e4813d81f46d313dac7892e1c28076917cfcdf9")
_WINOGRANDE = partial(HubCopy, "allenai/winogrande", "01e74176c63542e6b0bcb004dcdea22d94fb67b5")
_HELLASWAG = partial(HubCopy, "Rowan/hellaswag", "218ec52e09a7e7462a5400043bb9a69a41d06b76")


@dataclass(eq=False)
class T0Dataset(Dataset):
    name: str
    promptsource_folder: str
    fields_of: Callable[[Fields], Fields]
    files: dict[str, DataFile]
    splits: dict[str, int | None]
    tfds_name: str | None = None
    tfds_splits: dict[str, str] = field(default_factory=dict)
    task_suffix: str = ""

    def __post_init__(self) -> None:
        self.template_names = P3_INDEX[self.promptsource_folder]["templates"]
        self.content_fields = t0_rows.CONTENT_FIELDS.get(self.fields_of)

    def task_name(self, template: str) -> str:
        prefix = self.promptsource_folder.replace("/", "_")
        return clean_name(f"{prefix}_{template}") + self.task_suffix

    def source(self, settings: TaskSettings, *, download: bool = True) -> Path:
        file, prepared = self.files[settings.split], None
        if settings.tfds_data_dir and self.tfds_name:
            prepared = tfds_data.find_prepared(settings.tfds_data_dir, self.tfds_name)
        if prepared and not (settings.data_dir and file.name_in(settings.data_dir)):
            return prepared
        check = partial(self.check_download, settings)
        return file.find(settings.data_dir, download=download, check=check)

    def names_in_data_folder(self, settings: TaskSettings) -> list[str]:
        files = self.files[settings.split], self._template_file
        return [name for file in files if (name := file.name_in(settings.data_dir))]

    def rows(self, source: Path, settings: TaskSettings) -> Iterator[Row]:
        for number, (place, record) in enumerate(self._records(source, settings.split)):
            with located(f"{self.name}, row {number} ({place})"):
                try:
                    fields = self.fields_of(record)
                except KeyError as error:
                    raise ZsgError(f"there is no field {error}") from None
                except (TypeError, IndexError, AttributeError) as error:
                    raise ZsgError(f"a field is not as the publishers have it ({error})") from None
            yield Row(number, place, fields)

    def templates(self, settings: TaskSettings, *, download: bool = True) -> Sequence[Template]:
        return read_templates(self._template_file.find(settings.data_dir, download=download))

    @property
    def _template_file(self) -> DataFile:
        path = f"promptsource/templates/{self.promptsource_folder}/templates.yaml"
        sha256 = P3_INDEX[self.promptsource_folder]["sha256"]
        return DataFile(path, f"{PROMPTSOURCE}/{path}", sha256)

    def _records(self, source: Path, split: str) -> Iterator[tuple[str, Fields]]:
        if source.is_dir():
            examples = tfds_data.read_prepared(source, self.tfds_splits.get(split, split))
            # TFDS shuffles. Where an example knows its number, the publishers' order comes back.
            yield from sorted(examples, key=lambda example: example[1].get("idx", 0))
        elif source.suffix == ".parquet":
            for place, record in arrow_records(source, source.suffix):
                yield place, {str(name): value for name, value in record.items()}
        elif source.suffix == ".csv":
            yield from (
                (row.place, row.fields) for row in read_table(source, t0_rows.STORY_CLOZE_COLUMNS)
            )
        else:
            for line, record in read_json_lines(source):
                yield (
                    f"{source}, line {line}",
                    {key.replace("-", "_"): v for key, v in record.items()},
                )


def _super_glue(
    name: str, archive: str, sha256: str, rows: tuple[int, int, int], subset: str = ""
) -> T0Dataset:
    url = f"https://dl.fbaipublicfiles.com/glue/superglue/data/v2/{archive}.zip"
    members = {"train": "train", "validation": "val", "test": "test"}
    files = {
        split: DataFile(
            f"super_glue/{archive}/{stem}.jsonl",
            url,
            sha256,
            f"{archive}/{stem}.jsonl",
            (f"{archive}/{stem}.jsonl",),
            hub=_SUPER_GLUE(f"{subset or name}/{split}"),
        )
        for split, stem in members.items()
    }
    folder = f"super_glue/{subset or name}"
    return T0Dataset(
        name, folder, getattr(t0_rows, name), files, dict(zip(members, rows, strict=True)), folder
    )


def _anli(round_number: int, train_rows: int, rows: int) -> T0Dataset:
    url = "https://dl.fbaipublicfiles.com/anli/anli_v0.1.zip"
    sha256 = "16ac929a7e90ecf9093deaec89cc81fe86a379265a5320a150028efe50c5cde8"
    files = {}
    for split, stem in {"train": "train", "validation": "dev", "test": "test"}.items():
        old, new = (f"anli_{version}/R{round_number}/{stem}.jsonl" for version in ("v0.1", "v1.0"))
        hub = _ANLI(f"plain_text/{stem}_r{round_number}")
        files[split] = DataFile(old, url, sha256, old, (new,), hub=hub)
    splits: dict[str, int | None] = {"train": train_rows, "validation": rows, "test": rows}
    name = f"r{round_number}"
    return T0Dataset(
        f"anli_{name}", "anli", t0_rows.anli, files, splits, f"anli/{name}", task_suffix=f"_{name}"
    )


def _winogrande() -> T0Dataset:
    url = "https://storage.googleapis.com/ai2-mosaic/public/winogrande/winogrande_1.1.zip"
    sha256 = "3619ab104d8be2977b25c90ff420cb42d491707dcc75362a1e5d22bc082b7318"
    paths = {"train": "winogrande_1.1/train_xl.jsonl", "validation": "winogrande_1.1/dev.jsonl"}
    files = {
        split: DataFile(path, url, sha256, path, hub=_WINOGRANDE(f"winogrande_xl/{split}"))
        for split, path in paths.items()
    }
    splits: dict[str, int | None] = {"train": 40398, "validation": 1267}
    return T0Dataset(
        "winogrande",
        "winogrande/winogrande_xl",
        t0_rows.winogrande,
        files,
        splits,
        "winogrande",
        {"train": "train_xl"},
    )


def _story_cloze() -> T0Dataset:
    files = {}
    for split, stem in {"validation": "val", "test": "test"}.items():
        name = f"cloze_test_{stem}__spring2016 - cloze_test_ALL_{stem}.csv"
        files[split] = DataFile(
            f"story_cloze/{name}",
            "https://cs.rochester.edu/nlp/rocstories/",
            other_paths=(f"story_cloze/2016/{name}", name),
            by_request=True,
        )
    return T0Dataset(
        "story_cloze", "story_cloze/2016", t0_rows.story_cloze, files, dict.fromkeys(files, 1871)
    )


def _hellaswag() -> T0Dataset:
    # Its repository on GitHub is closed, which leaves its first author's copy on the hub.
    files = {
        split: DataFile(f"hellaswag/hellaswag_{stem}.jsonl", None, hub=_HELLASWAG(f"data/{split}"))
        for split, stem in {"train": "train", "validation": "val"}.items()
    }
    return T0Dataset(
        "hellaswag", "hellaswag", t0_rows.hellaswag, files, {"train": 39905, "validation": 10042}
    )


DATASETS = (
    _super_glue(
        "rte",
        "RTE",
        "6310aab3f000424c9d0318a1ff20692e07c7f4aa15e8f17a5972ea0a35c398b9",
        (2490, 277, 3000),
    ),
    _super_glue(
        "cb",
        "CB",
        "8d641383298d54554066ba1c93f56ae7410af75df621b90c63028806bbbbb535",
        (250, 56, 250),
    ),
    _anli(1, 16946, 1000),
    _anli(2, 45460, 1000),
    _anli(3, 100459, 1200),
    _super_glue(
        "wsc",
        "WSC",
        "2ed6dfa94556b4a128ff0441efe365b2e883124e7e6aa00fb8d3a6cb1fd520a9",
        (554, 104, 146),
        "wsc.fixed",
    ),
    _winogrande(),
    _super_glue(
        "copa",
        "COPA",
        "405906cddac74bc1e1ce8220f1107d1025b66a25ef10149d91b10bb30651125f",
        (400, 100, 500),
    ),
    _story_cloze(),
    _hellaswag(),
    _super_glue(
        "wic",
        "WiC",
        "ee7e67f4ae9eafbf533780faa198e62167f3cda54256cdf261877be3c0e90900",
        (5428, 638, 1400),
    ),
)
