"""The six classification benchmarks of Puri and Catanzaro 2019, under the paper's class names."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zsg_jax.errors import located
from zsg_jax.records import Row
from zsg_jax.settings import TaskSettings
from zsg_jax.tasks.dataset import Dataset
from zsg_jax.tasks.files import DataFile, HubCopy
from zsg_jax.text.delimited import quoted_rows
from zsg_jax.text.documents import read_json_object, read_lines
from zsg_jax.text.labels import Classes
from zsg_jax.text.questions import BENCHMARK_CLASSES, QUESTIONS_FILE
from zsg_jax.text.tables import read_table
from zsg_jax.text.template_files import read_templates
from zsg_jax.text.templates import Template


@dataclass(eq=False)
class Benchmark(Dataset):
    name: str
    file: DataFile
    official_rows: int
    # Of the hub's copy: the label, then the texts.
    hub_columns: tuple[str, ...]
    # From a row's number and its text on the hub to the publishers' cells, where they differ.
    as_cells: Callable[[int, str], list[str]] | None = None

    def __post_init__(self) -> None:
        self.classes = BENCHMARK_CLASSES[self.name]
        self.splits = dict.fromkeys(("validation", "test"), self.official_rows)
        self.template_names = [template.name for template in self.templates(TaskSettings())]

    def source(self, settings: TaskSettings, *, download: bool = True) -> Path:
        check = functools.partial(self.check_download, settings)
        return self.file.find(settings.data_dir, download=download, check=check)

    def names_in_data_folder(self, settings: TaskSettings) -> list[str]:
        name = self.file.name_in(settings.data_dir)
        return [name] if name else []

    def templates(self, settings: TaskSettings, *, download: bool = True) -> Sequence[Template]:
        return read_templates(QUESTIONS_FILE, self.classes)

    def rows(self, source: Path, settings: TaskSettings) -> Iterator[Row]:
        records: Iterable[tuple[str, list[Any]]]
        first = 0
        if source.suffix == ".parquet":
            records = self._hub_records(source)
        elif source.suffix == ".tsv":
            table = read_table(source, ("label", "sentence"))
            records = ((row.place, list(row.fields.values())) for row in table)
        else:
            # Zhang, Zhao and LeCun's files: no header, the class counted from 1, then the texts.
            grid = quoted_rows(source, read_lines(source))
            first = 1
            records = ((place, cells) for place, cells in grid if any(cells))
        labels = Classes([str(first + number) for number in range(len(self.classes))])
        for number, (place, (label, *parts)) in enumerate(records):
            text = " ".join(filter(None, (part.replace("\\n", "\n").strip() for part in parts)))
            with located(place):
                row = Row(number, place, {"text": text, "label": labels.number_of(label)})
            yield row

    def _hub_records(self, source: Path) -> Iterator[tuple[str, list[Any]]]:
        for number, row in enumerate(read_table(source, self.hub_columns)):
            label, *texts = (str(row.fields[column]) for column in self.hub_columns)
            yield row.place, [label, *(self.as_cells(number, *texts) if self.as_cells else texts)]


def _title_and_description(number: int, text: str) -> list[str]:
    """The hub's AG News joins the two by a space, without taking off the blanks at their ends."""
    length = _title_lengths().get(str(number))
    if length is None or text[length : length + 1] != " ":
        return [text]
    return [text[:length], text[length:]]


@functools.cache
def _title_lengths() -> dict[str, int]:
    """By row number, for the rows of AG News that have such blanks between the two."""
    return read_json_object(Path(__file__).with_name("ag_news_title_lengths.json"))


def _unquoted(number: int, text: str) -> list[str]:
    """The hub's Yelp was cut from the lines of the CSV file, and keeps their doubled quotes."""
    is_doubled = '"' not in text.replace('""', "")
    return [text.replace('""', '"') if is_doubled else text]


def _csv(folder: str, hub: HubCopy) -> DataFile:
    return DataFile(f"{folder}/test.csv", None, hub=hub)


def _also_at_fast_ai(file: DataFile, sha256: str | None) -> DataFile:
    """It has copies of the authors' archives, which are themselves on Google Drive."""
    url = f"https://s3.amazonaws.com/fast-ai-nlp/{file.path.partition('/')[0]}.tgz"
    return dataclasses.replace(file, url=url, sha256=sha256, member=file.path)


_SST2 = DataFile(
    "SST-2/dev.tsv",
    "https://dl.fbaipublicfiles.com/glue/data/SST-2.zip",
    "d67e16fb55739c1b32cdce9877596db1c127dc322d93c082281f64057c16deaa",
    "SST-2/dev.tsv",
    hub=HubCopy("nyu-mll/glue", "bcdcba79d07bc864c1c254ccfcedcce55bcc9a8c", "sst2/validation"),
)
_AG_NEWS = _also_at_fast_ai(
    _csv(
        "ag_news_csv",
        HubCopy("fancyzhx/ag_news", "eb185aade064a813bc0b7f42de02595523103ca4", "data/test"),
    ),
    None,  # The archive has no known sum, but its content is pinned.
)
_DBPEDIA_FILE = _csv(
    "dbpedia_csv",
    HubCopy("fancyzhx/dbpedia_14", "9abd46cf7fc8b4c64290f26993c540b92aa145ac", "dbpedia_14/test"),
)
_YAHOO_FILE = _csv(
    "yahoo_answers_csv",
    HubCopy(
        "community-datasets/yahoo_answers_topics",
        "6652a1e7c94f7260a0bfd0c9092dd48e2d536ea1",
        "yahoo_answers_topics/test",
    ),
)
_AMAZON = _csv(
    "amazon_review_polarity_csv",
    HubCopy(
        "fancyzhx/amazon_polarity",
        "9d9c45c18f8c3cf1b23a3c27917b60cbf28f3289",
        "amazon_polarity/test",
    ),
)
_YELP = _also_at_fast_ai(
    _csv(
        "yelp_review_polarity_csv",
        HubCopy(
            "fancyzhx/yelp_polarity", "bbf1c97a1f0cf005e5aded43839fd814654a1557", "plain_text/test"
        ),
    ),
    "528f22e286cad085948acbc3bea7e58188416546b0e364d0ae4ca0ce666abe35",
)

DATASETS = (
    Benchmark("sst2", _SST2, 872, ("label", "sentence")),
    Benchmark(
        "ag_news",
        _AG_NEWS,
        7600,
        ("label", "text"),
        _title_and_description,
    ),
    Benchmark("dbpedia", _DBPEDIA_FILE, 70000, ("label", "title", "content")),
    Benchmark(
        "yahoo_answers",
        _YAHOO_FILE,
        60000,
        ("topic", "question_title", "question_content", "best_answer"),
    ),
    Benchmark("amazon_polarity", _AMAZON, 400000, ("label", "title", "content")),
    Benchmark("yelp_polarity", _YELP, 38000, ("label", "text"), _unquoted),
)
