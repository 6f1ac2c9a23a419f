"""`zsg classify`: a table of texts is the pipeline's source, and the same with labels its sink."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from zsg_jax.checkpoints.vocabulary import Vocabulary
from zsg_jax.classifying.asking import CorrectedRank, Question, corrected_rank
from zsg_jax.classifying.classes import Class, described_classes, labels_in, read_classes
from zsg_jax.classifying.figures import Figures, figures_of
from zsg_jax.classifying.fitting import FEWEST_TEXTS, LogProbabilities, fitted
from zsg_jax.classifying.pieces import pieces_of
from zsg_jax.errors import ZsgError, counted, first_repeated, located
from zsg_jax.jobs.file_scoring import ranking
from zsg_jax.loading.finding import find_models
from zsg_jax.loading.load import LoadedScorer
from zsg_jax.observer import Observer
from zsg_jax.outputs import refuse_inputs
from zsg_jax.pipeline.scorer import Scorer
from zsg_jax.records import Fields, Scored, fingerprint
from zsg_jax.scoring import cluster
from zsg_jax.settings import ClassifySettings, ModelSettings
from zsg_jax.storage import as_path
from zsg_jax.text.labels import Classes, label_key
from zsg_jax.text.prompts import check_input, check_texts
from zsg_jax.text.questions import NONE_OF_THE_ABOVE, wordings
from zsg_jax.text.spool import Spool, Spooled
from zsg_jax.text.table_writing import check_writable, write_table
from zsg_jax.text.tables import TableRow, read_texts

if TYPE_CHECKING:
    import pandas

# Why a row gets no prediction.
NO_TEXT = "no text"
UNREADABLE = "the model's vocabulary lacks most of the text's characters"
# Hosts that differed in these would have the same prompts, but would run different steps.
SHARED_SETTINGS = ("multi_label", "no_correction")


@dataclass(frozen=True)
class Classified:
    """The input's rows in order, with `prediction` and a `probability_<class>` for each class."""

    rows: Spooled[Fields]
    # Over the rows that have a label, if any has.
    figures: Figures | None = None
    # Where the probabilities were fitted on the labels: the figures that they had before.
    unfitted: Figures | None = None

    @property
    def predictions(self) -> list[str | list[str] | None]:
        return [row["prediction"] for row in self.rows]

    @property
    def graded(self) -> int:
        return self.figures.graded if self.figures else 0

    @property
    def accuracy(self) -> float | None:
        return self.figures.accuracy if self.figures else None

    @property
    def low(self) -> float | None:
        return self.figures.low if self.figures else None

    @property
    def high(self) -> float | None:
        return self.figures.high if self.figures else None

    @property
    def majority(self) -> float | None:
        return self.figures.majority if self.figures else None

    def to_frame(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame(list(self.rows))


class _Reading(NamedTuple):
    """What the model is to read of a row, or why it cannot."""

    pieces: Sequence[str]
    unread_tokens: int = 0
    obstacle: str | None = None


class _Labels(NamedTuple):
    # A row may have a label that says it is of no class.
    is_given: Bool[np.ndarray, " rows"]
    classes: Bool[np.ndarray, "rows classes"]


class _Decisions(NamedTuple):
    """A row without a prediction has NaN, and no class."""

    probabilities: Float[np.ndarray, "rows classes"]
    classes: Bool[np.ndarray, "rows classes"]
    confidence: Float[np.ndarray, " rows"]


def classify(
    texts: object,
    settings: ClassifySettings,
    model: ModelSettings | LoadedScorer,
    observer: Observer,
    descriptions: Mapping[Any, Any] | None = None,
) -> Classified:
    """`descriptions` has one for each of the settings' labels."""
    several, out = settings.multi_label, as_path(settings.out) if settings.out else None
    with cluster.together() as facts:
        facts |= {f"the setting {name}": repr(getattr(settings, name)) for name in SHARED_SETTINGS}
        question = Question(settings.question or wordings()[0], _offered(settings, descriptions))
        names = question.options[:-1] if several else question.options
        added = ["prediction", "prediction_confidence", *(f"probability_{name}" for name in names)]
        added += ["tokens_cut", "no_prediction_because"]
        rows = Spool[TableRow]().add(read_texts(texts, settings.column, settings.label_column))
        if not rows:
            raise ZsgError("There is no text to classify.")
        columns = list(dict.fromkeys(name for row in rows for name in row.record))
        if taken := first_repeated(columns + added):
            raise ZsgError(f"The input already has a column {taken!r}. Rename or remove it.")
        if out:
            refuse_inputs(out)
            check_writable(out, (row.record for row in rows))
        labels = _labels(rows, question, settings, observer)
        found = model if isinstance(model, LoadedScorer) else find_models(model)[-1]
        vocabulary = found.format.vocabulary
        _refuse_alike(question.options, vocabulary)
        with located("The question"):
            room = question.room(found.format)
        readings = Spool[_Reading]().add(
            _reading(row, vocabulary, room, settings.max_pieces) for row in rows
        )
    _note_readings(readings, observer)
    prompts = (
        question.about(piece, row.place)
        for row, reading in zip(rows, readings, strict=True)
        for piece in reading.pieces
    )
    method = CorrectedRank(several)

    def method_for(scorer: Scorer) -> CorrectedRank:
        nonlocal method
        if not settings.no_correction:
            method = corrected_rank(scorer, question, several=several)
        return method

    with ranking(prompts, found, out, observer, method_for) as stream:
        unfitted, cuts = _joined(stream, readings, method, len(names))
        fit = None if settings.no_fit else _fit(unfitted, labels, rows, several, observer)
        decisions = _decided(unfitted if fit is None else fit, several)
        outcomes = _outcomes(decisions, names, cuts, several)
        results = Spool[Fields]().add(
            row.record | dict(zip(added, [*outcome, reading.obstacle], strict=True))
            for row, reading, outcome in zip(rows, readings, outcomes, strict=True)
        )
        if out and cluster.is_leader():
            write_table(out, columns + added, results)
    before = None if fit is None else _graded(_decided(unfitted, several), labels, names, several)
    return Classified(results, _graded(decisions, labels, names, several), before)


def _offered(settings: ClassifySettings, descriptions: Mapping[Any, Any] | None) -> list[Class]:
    if settings.labels and settings.classes:
        raise ZsgError("Give the classes either in --labels or in --classes, not in both.")
    if settings.multi_label and settings.none_of_the_above:
        raise ZsgError(
            "With --multi-label a text may have no class. Leave out --none-of-the-above."
        )
    if settings.classes:
        classes = read_classes(as_path(settings.classes))
    else:
        pairs = descriptions.items() if descriptions else ((name, "") for name in settings.labels)
        classes = described_classes(pairs, "--labels")
    if not classes:
        raise ZsgError(f"{settings.classes or '--labels'} names no class.")
    if settings.none_of_the_above or settings.multi_label:
        classes.append(Class(NONE_OF_THE_ABOVE))
    names = [each.name for each in classes]
    with located(settings.classes or "--labels"):
        check_texts("-", names)
        Classes(names)
    return classes


def _labels(
    rows: Spooled[TableRow], question: Question, settings: ClassifySettings, observer: Observer
) -> _Labels:
    classes, several = Classes(question.options), settings.multi_label
    is_given, has = np.zeros(len(rows), bool), np.zeros((len(rows), len(question.options)), bool)
    try:
        for number, row in enumerate(rows):
            with located(row.place):
                named = labels_in(row.fields["label"], classes, several=several)
            if named is not None:
                is_given[number] = has[number, named] = True
    except ZsgError as error:
        if settings.label_column:
            raise
        observer.note(f"No accuracy is reported, and nothing is fitted. {error}")
        is_given[:] = has[:] = False
    return _Labels(is_given, has[:, :-1] if several else has)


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


def _reading(row: TableRow, vocabulary: Vocabulary, room: int, most: int | None) -> _Reading:
    def count_tokens(text: str) -> int:
        return len(vocabulary.encode(text))

    if obstacle := _obstacle(row, vocabulary):
        return _Reading((), obstacle=obstacle)
    pieces = pieces_of(row.fields["text"].strip(), room, count_tokens)
    read = pieces[:most]
    return _Reading(read, sum(map(count_tokens, pieces[len(read) :])))


def _note_readings(readings: Spooled[_Reading], observer: Observer) -> None:
    for obstacle, count in Counter(each.obstacle for each in readings if each.obstacle).items():
        observer.note(f"No prediction for {counted(count, 'row')}: {obstacle}.")
    if long := [len(each.pieces) for each in readings if len(each.pieces) > 1]:
        observer.note(f"Reading {counted(len(long), 'long text')} in {sum(long):,} pieces.")
    if unread := sum(each.unread_tokens > 0 for each in readings):
        observer.note(f"Leaving the end of {counted(unread, 'text')} unread: see `tokens_cut`.")


def _joined(
    stream: Iterator[Scored], readings: Spooled[_Reading], method: CorrectedRank, classes: int
) -> tuple[LogProbabilities, list[int]]:
    """With the tokens that each row lost. A row that was not read has NaN."""
    found = np.full((len(readings), *((classes, 2) if method.several else (1, classes))), np.nan)
    cuts = []
    for number, reading in enumerate(readings):
        pieces = list(itertools.islice(stream, len(reading.pieces)))
        if pieces:
            found[number] = method.log_probabilities(np.array([p.log_likelihoods for p in pieces]))
        cuts.append(reading.unread_tokens + sum(p.cut.input_tokens for p in pieces if p.cut))
    return found, cuts


def _fit(
    unfitted: LogProbabilities,
    labels: _Labels,
    rows: Iterable[TableRow],
    several: bool,
    observer: Observer,
) -> LogProbabilities | None:
    if not labels.is_given.any():
        return None
    has, is_read = labels.classes, ~np.isnan(unfitted[:, 0, 0])
    answers = np.stack([has, ~has], axis=-1) if several else has[:, None, :]
    answers = answers & (labels.is_given & is_read)[:, None, None]
    number_of: dict[str, int] = {}
    keys = (fingerprint(label_key(row.fields["text"])) for row in rows)
    text_numbers = np.array([number_of.setdefault(key, len(number_of)) for key in keys])
    found = fitted(unfitted, answers, text_numbers)
    if found is None:
        observer.note(
            f"The probabilities are not fitted on the labels. That takes {FEWEST_TEXTS} different "
            "texts, whose labels are not all the same."
        )
    return found


def _decided(log_probabilities: LogProbabilities, several: bool) -> _Decisions:
    probabilities = np.exp(log_probabilities)
    confidence = probabilities.max(axis=-1).prod(axis=-1)
    if several:
        return _Decisions(probabilities[..., 0], probabilities[..., 0] > 0.5, confidence)
    of_classes = probabilities[:, 0]
    is_best = np.arange(of_classes.shape[1]) == of_classes.argmax(axis=1, keepdims=True)
    return _Decisions(of_classes, is_best & ~np.isnan(of_classes), confidence)


def _outcomes(
    decisions: _Decisions, names: Sequence[str], cuts: Sequence[int], several: bool
) -> Iterator[Sequence[object]]:
    """Each row's prediction, confidence, probabilities and cut."""
    for probabilities, has, confidence, cut in zip(*decisions, cuts, strict=True):
        chosen = list(itertools.compress(names, has))
        if np.isnan(confidence):
            yield [None] * (len(names) + 3)
        else:
            yield [
                chosen if several else chosen[0],
                float(confidence),
                *probabilities.tolist(),
                cut,
            ]


def _graded(
    decisions: _Decisions, labels: _Labels, names: Sequence[str], several: bool
) -> Figures | None:
    if not labels.is_given.any():
        return None
    of_rows = labels.classes, decisions.classes, decisions.confidence
    given, predicted, confidence = (each[labels.is_given] for each in of_rows)
    return figures_of(names, given, predicted, confidence, several=several)
