"""`zsg classify`: a table of texts is the pipeline's source, and the same with labels its sink."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from zsg_jax.errors import ZsgError, counted, first_repeated, located
from zsg_jax.jobs.file_scoring import ranking
from zsg_jax.observer import Observer
from zsg_jax.records import Fields, Prompt, Scored
from zsg_jax.scoring import cluster
from zsg_jax.settings import ClassifySettings, ModelSettings
from zsg_jax.storage import absolute, as_path
from zsg_jax.text.documents import read_lines
from zsg_jax.text.labels import Classes
from zsg_jax.text.prompts import check_input, check_texts
from zsg_jax.text.questions import NONE_OF_THE_ABOVE, as_prompt, question, wordings
from zsg_jax.text.spool import Spool, Spooled
from zsg_jax.text.table_writing import check_writable, write_table
from zsg_jax.text.tables import TableRow, read_table

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Classified:
    """The input's rows in order, with `prediction` and a `probability_<class>` for each class."""

    rows: Spooled[Fields]
    # Over the `graded` rows that have a label.
    accuracy: float | None
    graded: int

    @property
    def predictions(self) -> list[str | None]:
        return [row["prediction"] for row in self.rows]

    def to_frame(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame(list(self.rows))


def classify(
    texts: str | os.PathLike[str] | Iterable[str],
    settings: ClassifySettings,
    model: ModelSettings,
    observer: Observer,
) -> Classified:
    labels = settings.labels
    if settings.none_of_the_above:
        labels += (NONE_OF_THE_ABOVE,)
    with located("--labels"):
        check_texts("-", labels)
        classes = Classes(labels)
    added = ["prediction", *(f"probability_{label}" for label in labels)]
    out = as_path(settings.out) if settings.out else None
    with cluster.together():
        rows = Spool[TableRow]().add(_rows(texts, settings, out))
        if not rows:
            raise ZsgError("There is no text to classify.")
        columns = list(dict.fromkeys(name for row in rows for name in row.record))
        if taken := first_repeated(columns + added):
            raise ZsgError(f"The input already has a column {taken!r}. Rename or remove it.")
        if out:
            check_writable(out, (row.record for row in rows))
        golds = _golds(rows, classes, settings, observer)
        if blank := sum(not _text(row) for row in rows):
            observer.note(f"No prediction for {counted(blank, 'row')} without text.")

    def labelled(row: TableRow, stream: Iterator[Scored]) -> Fields:
        if not _text(row):
            return row.record | dict.fromkeys(added)
        scores = np.array(next(stream).log_likelihoods)
        odds = np.exp(scores - scores.max())
        values = [labels[scores.argmax()], *(odds / odds.sum()).tolist()]
        return row.record | dict(zip(added, values, strict=True))

    asked = question(settings.question or wordings()[0], labels)
    prompts = (Prompt(as_prompt(asked, _text(r)), labels, place=r.place) for r in rows if _text(r))
    with ranking(prompts, model, out, observer) as stream:
        results = Spool[Fields]().add(labelled(row, stream) for row in rows)
        if out and cluster.is_leader():
            write_table(out, columns + added, results)
    right = [
        row["prediction"] == labels[gold]
        for row, gold in zip(results, golds, strict=False)
        if gold is not None
    ]
    return Classified(results, sum(right) / len(right) if right else None, len(right))


def _rows(texts: Any, settings: ClassifySettings, out: Path | None) -> Iterator[TableRow]:
    if not isinstance(texts, str | os.PathLike):
        for number, text in enumerate(texts):
            if not isinstance(text, str):
                raise ZsgError(f"Text {number} is {text!r:.60}, which is not a text.")
            yield TableRow(f"Text {number}", {"text": text}, {"text": text})
        return
    path = as_path(texts)
    if out and (
        absolute(out) == absolute(path)
        or (os.path.exists(out) and os.path.exists(path) and os.path.samefile(out, path))
    ):
        raise ZsgError(f"--out is the input, {path}. Choose another name.")
    if path.suffix.lower() in ("", ".txt") and not settings.column:
        for number, line in enumerate(read_lines(path), 1):
            yield TableRow(
                f"{path}, line {number}", {"text": line}, {"text": line.removesuffix("\n")}
            )
        return
    column, label = settings.column or "text", settings.label_column or "label"
    needed, optional = ((column, label), ()) if settings.label_column else ((column,), (label,))
    for row in read_table(path, needed, optional):
        yield row._replace(fields={"text": row.fields[column], "label": row.fields.get(label, "")})


def _text(row: TableRow) -> str:
    if text := str(row.fields["text"]).strip():
        with located(row.place):
            check_input(text, "the text")
    return text


def _golds(
    rows: Iterable[TableRow], classes: Classes, settings: ClassifySettings, observer: Observer
) -> Sequence[int | None]:
    def gold(row: TableRow) -> int | None:
        label = str(row.fields.get("label", "")).strip()
        with located(row.place):
            return classes.number_of(label) if label else None

    try:
        return list(map(gold, rows))
    except ZsgError as error:
        if settings.label_column:
            raise
        observer.note(f"No accuracy is reported. {error}")
        return []
