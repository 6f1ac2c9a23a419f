"""`zsg classify`: a table of texts is the pipeline's source, and the same with labels its sink."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from zsg_jax.checkpoints.vocabulary import Vocabulary
from zsg_jax.errors import ZsgError, counted, first_repeated, located
from zsg_jax.jobs.file_scoring import ranking
from zsg_jax.loading.finding import find_models
from zsg_jax.loading.load import LoadedScorer
from zsg_jax.observer import Observer
from zsg_jax.outputs import refuse_inputs
from zsg_jax.records import Fields, Prompt, Scored
from zsg_jax.results.statistics import wilson_interval
from zsg_jax.scoring import cluster
from zsg_jax.settings import ClassifySettings, ModelSettings
from zsg_jax.storage import as_path
from zsg_jax.text.labels import Classes
from zsg_jax.text.prompts import check_input, check_texts
from zsg_jax.text.questions import NONE_OF_THE_ABOVE, as_prompt, question, text_span, wordings
from zsg_jax.text.spool import Spool, Spooled
from zsg_jax.text.table_writing import check_writable, write_table
from zsg_jax.text.tables import TableRow, read_texts

if TYPE_CHECKING:
    import pandas

# Why a row gets no prediction.
NO_TEXT = "no text"
UNREADABLE = "the model's vocabulary lacks most of the text's characters"


@dataclass(frozen=True)
class Classified:
    """The input's rows in order, with `prediction` and a `probability_<class>` for each class."""

    rows: Spooled[Fields]
    # Over the `graded` rows that have a label: the accuracy, its 95% interval, and what always
    # giving the commonest label would score.
    graded: int = 0
    accuracy: float | None = None
    low: float | None = None
    high: float | None = None
    majority: float | None = None

    @property
    def predictions(self) -> list[str | None]:
        return [row["prediction"] for row in self.rows]

    def to_frame(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame(list(self.rows))


def classify(
    texts: object,
    settings: ClassifySettings,
    model: ModelSettings | LoadedScorer,
    observer: Observer,
) -> Classified:
    labels = settings.labels
    if settings.none_of_the_above:
        labels += (NONE_OF_THE_ABOVE,)
    with located("--labels"):
        check_texts("-", labels)
        classes = Classes(labels)
    probabilities = [f"probability_{label}" for label in labels]
    added = ["prediction", *probabilities, "tokens_cut", "no_prediction_because"]
    out = as_path(settings.out) if settings.out else None
    with cluster.together():
        rows = Spool[TableRow]().add(read_texts(texts, settings.column, settings.label_column))
        if not rows:
            raise ZsgError("There is no text to classify.")
        columns = list(dict.fromkeys(name for row in rows for name in row.record))
        if taken := first_repeated(columns + added):
            raise ZsgError(f"The input already has a column {taken!r}. Rename or remove it.")
        if out:
            refuse_inputs(out)
            check_writable(out, (row.record for row in rows))
        golds = _golds(rows, classes, settings, observer)
        found = model if isinstance(model, LoadedScorer) else find_models(model)[-1]
        _refuse_alike(labels, found.format.vocabulary)
        obstacles = [_obstacle(row, found.format.vocabulary) for row in rows]
    for obstacle, count in Counter(filter(None, obstacles)).items():
        observer.note(f"No prediction for {counted(count, 'row')}: {obstacle}.")

    def prompts() -> Iterator[Prompt]:
        asked = question(settings.question or wordings()[0], labels)
        for row, obstacle in zip(rows, obstacles, strict=True):
            if not obstacle:
                text = row.fields["text"].strip()
                values = (text_span(asked, text),)
                yield Prompt(as_prompt(asked, text), labels, place=row.place, values=values)

    def labelled(stream: Iterator[Scored]) -> Iterator[Fields]:
        for row, obstacle in zip(rows, obstacles, strict=True):
            values = [None] * (len(added) - 1) if obstacle else _outcome(next(stream))
            yield row.record | dict(zip(added, [*values, obstacle], strict=True))

    with ranking(prompts(), found, out, observer) as stream:
        results = Spool[Fields]().add(labelled(stream))
        if out and cluster.is_leader():
            write_table(out, columns + added, results)
    return _graded(results, [None if gold is None else labels[gold] for gold in golds])


def _refuse_alike(labels: Sequence[str], vocabulary: Vocabulary) -> None:
    """Of classes with the same tokens, the first would always win."""
    label_of: dict[tuple[int, ...], str] = {}
    for label in labels:
        earlier = label_of.setdefault(tuple(vocabulary.encode(label)), label)
        if earlier != label:
            raise ZsgError(
                f"The model cannot tell the classes {earlier!r} and {label!r} apart: its "
                "vocabulary gives both the same tokens. Rename them, or use another model."
            )


def _obstacle(row: TableRow, vocabulary: Vocabulary) -> str | None:
    text = row.fields["text"].strip()
    if not text:
        return NO_TEXT
    with located(row.place):
        check_input(text, "the text")
    tokens = vocabulary.encode(text)
    known = [token for token in tokens if token != vocabulary.unknown_id]
    if known and known == tokens:
        return None
    # By characters, since a whole sentence in another script can be a single unknown token.
    kept, whole = (sum(map(len, each.split())) for each in (vocabulary.decode(known), text))
    return UNREADABLE if 2 * kept <= whole else None


def _outcome(scored: Scored) -> list[object]:
    scores = np.array(scored.log_likelihoods)
    odds = np.exp(scores - scores.max())
    cut = scored.cut.input_tokens + scored.cut.option_tokens if scored.cut else 0
    return [scored.prompt.options[scores.argmax()], *(odds / odds.sum()).tolist(), cut]


def _golds(
    rows: Iterable[TableRow], classes: Classes, settings: ClassifySettings, observer: Observer
) -> Sequence[int | None]:
    def gold(row: TableRow) -> int | None:
        label = str(row.fields["label"]).strip()
        with located(row.place):
            return classes.number_of(label) if label else None

    try:
        return list(map(gold, rows))
    except ZsgError as error:
        if settings.label_column:
            raise
        observer.note(f"No accuracy is reported. {error}")
        return []


def _graded(rows: Spooled[Fields], labels: Sequence[str | None]) -> Classified:
    """A row with a label but without a prediction counts as wrong."""
    counts = Counter(filter(None, labels))
    if not counts:
        return Classified(rows)
    pairs = zip(rows, labels, strict=True)
    right = sum(row["prediction"] == label for row, label in pairs if label)
    graded = counts.total()
    interval = wilson_interval(right, graded)
    return Classified(rows, graded, right / graded, *interval, max(counts.values()) / graded)
