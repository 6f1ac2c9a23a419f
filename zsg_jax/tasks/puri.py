"""The six classification benchmarks of Puri and Catanzaro 2019, under the paper's class names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from zsg_jax.errors import located
from zsg_jax.records import Row
from zsg_jax.settings import TaskSettings
from zsg_jax.tasks.dataset import Dataset
from zsg_jax.tasks.files import DataFile
from zsg_jax.text.delimited import quoted_rows
from zsg_jax.text.documents import read_lines
from zsg_jax.text.labels import Classes
from zsg_jax.text.questions import QUESTIONS_FILE
from zsg_jax.text.tables import read_table
from zsg_jax.text.template_files import read_templates
from zsg_jax.text.templates import Template


@dataclass(eq=False)
class Benchmark(Dataset):
    name: str
    file: DataFile
    official_rows: int
    # In the order of the file's labels, which is not the order in which the paper lists them.
    classes: tuple[str, ...]

    def __post_init__(self) -> None:
        self.splits = dict.fromkeys(("validation", "test"), self.official_rows)
        self.template_names = [template.name for template in self.templates(TaskSettings())]

    def source(self, settings: TaskSettings, *, download: bool = True) -> Path:
        return self.file.find(settings.data_dir, download=download)

    def templates(self, settings: TaskSettings, *, download: bool = True) -> Sequence[Template]:
        return read_templates(QUESTIONS_FILE, self.classes)

    def rows(self, source: Path, settings: TaskSettings) -> Iterator[Row]:
        if source.suffix == ".tsv":
            table = read_table(source, ("label", "sentence"))
            first = 0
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


def _csv(folder: str, sha256: str | None = None) -> DataFile:
    """From fast.ai's copies of the authors' archives, which are themselves on Google Drive."""
    path = f"{folder}/test.csv"
    return DataFile(path, f"https://s3.amazonaws.com/fast-ai-nlp/{folder}.tgz", sha256, path)


def _names(listed: str) -> tuple[str, ...]:
    return tuple(" ".join(name.split()) for name in listed.split(","))


_SST2 = DataFile(
    "SST-2/dev.tsv",
    "https://dl.fbaipublicfiles.com/glue/data/SST-2.zip",
    "d67e16fb55739c1b32cdce9877596db1c127dc322d93c082281f64057c16deaa",
    "SST-2/dev.tsv",
)
_YELP = _csv(
    "yelp_review_polarity_csv", "528f22e286cad085948acbc3bea7e58188416546b0e364d0ae4ca0ce666abe35"
)
_POLARITY = _names("Negative polarity, Positive polarity")
_DBPEDIA = _names("""Company, Educational Institution, Artist, Athlete, Office Holder,
    Mean Of Transportation, Building, Natural Place, Village, Animal, Plant, Album, Film,
    Written Work""")
_YAHOO = _names("""Society & Culture, Science & Mathematics, Health, Education & Reference,
    Computers & Internet, Sports, Business & Finance, Entertainment & Music,
    Family & Relationships, Politics & Government""")

DATASETS = (
    Benchmark("sst2", _SST2, 872, _names("Negative Sentiment, Positive Sentiment")),
    Benchmark(
        "ag_news",
        _csv("ag_news_csv"),
        7600,
        _names("World News, Sports, Business, Science & Technology"),
    ),
    Benchmark("dbpedia", _csv("dbpedia_csv"), 70000, _DBPEDIA),
    Benchmark("yahoo_answers", _csv("yahoo_answers_csv"), 60000, _YAHOO),
    Benchmark("amazon_polarity", _csv("amazon_review_polarity_csv"), 400000, _POLARITY),
    Benchmark("yelp_polarity", _YELP, 38000, _POLARITY),
)
