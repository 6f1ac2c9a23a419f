"""Options that differ from row to row, and which of them a row's label means.

A label of 2 may be the second option, the third, or the option "2". One row cannot tell, so a way
to read labels is taken only if the task file names it or the whole table leaves no other.
"""

import contextlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from zsg_jax.errors import ZsgError, located
from zsg_jax.records import Fields
from zsg_jax.text.columns import is_blank, trimmed
from zsg_jax.text.labels import label_key, option_letter
from zsg_jax.text.limits import MAX_OPTIONS
from zsg_jax.text.nested import paths_beside, unpacked, value_at
from zsg_jax.text.tables import TableRow

# The values of `keys`, with what each takes a label for. Any other is the path of a field.
LETTERS, FROM_0, FROM_1 = "letters", "from 0", "from 1"
TEXTS, NAMES, MARKS = "texts", "names", "marks"
KEYS = {
    LETTERS: "an option's letter",
    FROM_0: "an option's number, counted from 0",
    FROM_1: "an option's number, counted from 1",
    TEXTS: "an option's text",
    NAMES: "the name of an option's column or field",
    MARKS: "a list with a 1 for the right option and a 0 for each other",
}
MARK_OF = {"1": True, "true": True, "0": False, "false": False}


class Question(NamedTuple):
    """A row's options and its label."""

    place: str
    texts: tuple[str, ...]
    # Of the columns or fields that hold the texts, where each has one of its own.
    names: tuple[str, ...]
    label: Any
    # Every column, for keys that stand in a field.
    record: Fields

    def meant(self, keys: str) -> list[int]:
        """The options that the label may mean, if it is read by these keys."""
        if keys == MARKS:
            return self._marked()
        label = self.label
        if isinstance(label, list) and len(label) == 1:
            (label,) = label
        spelt = self._keys(keys)
        # "Co" and "CO" may both be options.
        if same := [at for at, key in enumerate(spelt) if key == str(label).strip()]:
            return same
        loosely = label_key if keys == TEXTS else _bare_key
        wanted = loosely(label)
        return [at for at, key in enumerate(spelt) if loosely(key) == wanted]

    def right_option(self, keys: str) -> int:
        with located(self.place):
            meant = self.meant(keys)
            if not meant:
                raise ZsgError(f"{self.described()}, so it is not {_meaning(keys)}")
            if len(meant) > 1:
                raise ZsgError(
                    f"{self.described()}, so it could mean option {meant[0] + 1} or option "
                    f"{meant[1] + 1}. A row needs exactly one right option"
                )
        return meant[0]

    def described(self) -> str:
        return f"the label is {self.label!r:.60} and the options are {list(self.texts)!r:.200}"

    def _keys(self, keys: str) -> Sequence[str]:
        places = range(len(self.texts))
        if keys == LETTERS:
            return [option_letter(at) for at in places]
        if keys in (FROM_0, FROM_1):
            first = 0 if keys == FROM_0 else 1
            return [str(first + at) for at in places]
        if keys in (TEXTS, NAMES):
            return self.texts if keys == TEXTS else self.names
        try:
            listed = unpacked(value_at(self.record, keys))
        except ZsgError as error:
            raise ZsgError(f"`keys` must be {', '.join(KEYS)} or a field: {error}") from error
        if not isinstance(listed, list) or len(listed) < len(places):
            raise ZsgError(f"`{keys}` is {listed!r:.60}, and not a list with each option's key")
        return [str(key).strip() for key in listed[: len(places)]]

    def _marked(self) -> list[int]:
        listed = unpacked(self.label)
        marks = [MARK_OF.get(label_key(m)) for m in listed] if isinstance(listed, list) else []
        if len(marks) != len(self.texts) or None in marks:
            return []
        return [at for at, mark in enumerate(marks) if mark]


class RowOptions(NamedTuple):
    """Where a task file says that they are."""

    # One path to all of a row's options, or a path for each.
    paths: str | Sequence[str]
    label_path: str

    def question(self, row: TableRow) -> Question:
        with located(row.place):
            values, names = self._values(row.fields)
            # Rows with fewer options than others leave their last cells empty.
            values = trimmed(values)
            if not 2 <= len(values) <= MAX_OPTIONS:
                raise ZsgError(
                    f"a row needs 2 to {MAX_OPTIONS:,} options, not {len(values):,}. If this one "
                    "is a title or a total, remove it"
                )
            texts = tuple(self._text(value, at) for at, value in enumerate(values))
            label = value_at(row.fields, self.label_path)
            if is_blank(label):
                raise ZsgError(f"`{self.label_path}` is empty, so the row cannot be graded")
        return Question(row.place, texts, tuple(names[: len(texts)]), label, row.record)

    def only_keys(self, rows: Iterable[TableRow]) -> str:
        """The way to read the labels that fits every row. Several may, if they always agree."""
        evidence = _Evidence()
        for row in rows:
            if not evidence.candidates:
                with located(row.place):
                    beside = self._paths_beside(row.record)
                evidence.candidates = [*beside, *KEYS]
            evidence.add(self.question(row))
        return evidence.conclusion()

    def _paths_beside(self, record: Fields) -> list[str]:
        """ARC has `choices.label` beside `choices.text`."""
        if not isinstance(self.paths, str):
            return []
        return [path for path in paths_beside(record, self.paths) if path != self.label_path]

    def _values(self, fields: Fields) -> tuple[Sequence[Any], Sequence[str]]:
        if not isinstance(self.paths, str):
            names = [path.rpartition(".")[2] for path in self.paths]
            return [value_at(fields, path) for path in self.paths], names
        held = unpacked(value_at(fields, self.paths))
        if isinstance(held, dict):
            return list(held.values()), list(map(str, held))
        if not isinstance(held, list):
            raise ZsgError(
                f'`{self.paths}` is {held!r:.60}, and not a list of options such as ["a", "b"]. '
                "If each option has a column, list those, as in `options: [first, second]`"
            )
        return held, []

    def _text(self, value: Any, at: int) -> str:
        if is_blank(value):
            raise ZsgError(f"option {at + 1} is empty, but a later one is not")
        if isinstance(value, list | dict | bytes):
            raise ZsgError(
                f"option {at + 1} is {value!r:.80}, and not a text. Name the field that has the "
                "texts, as in `options: choices.text`"
            )
        return str(value).strip()


class _Evidence:
    """What the rows so far say about each way to read the labels."""

    def __init__(self) -> None:
        self.candidates: list[str] = []
        self.rows = 0
        self.fitting: Counter[str] = Counter()
        self.first_misfit: dict[str, Question] = {}
        self.first_dispute: dict[tuple[str, str], Question] = {}

    def add(self, question: Question) -> None:
        self.rows += 1
        meant_by = {}
        for keys in self.candidates:
            # A field beside the options need not be a list of keys.
            with contextlib.suppress(ZsgError):
                if meant := question.meant(keys):
                    meant_by[keys] = meant
            if keys not in meant_by:
                self.first_misfit.setdefault(keys, question)
        self.fitting.update(meant_by.keys())
        for keys, meant in meant_by.items():
            for other, other_meant in meant_by.items():
                if not set(meant) & set(other_meant):
                    self.first_dispute.setdefault((keys, other), question)

    def conclusion(self) -> str:
        if not self.rows:
            return TEXTS
        best = max(self.candidates, key=self.fitting.__getitem__)
        if misfit := self.first_misfit.get(best):
            raise ZsgError(f"{misfit.place}: {misfit.described()}. {self._why_none_fits(best)}")
        for rival in filter(self._is_possible, self.candidates):
            if question := self.first_dispute.get((best, rival)):
                one, other = (question.meant(keys)[0] + 1 for keys in (best, rival))
                raise ZsgError(
                    f"{question.place}: {question.described()}. That is option {one} if a label "
                    f"is {_meaning(best)}, and option {other} if it is {_meaning(rival)}. Say "
                    f"which in the task file, with `keys: {best}` or `keys: {rival}`."
                )
        return best

    def _is_possible(self, keys: str) -> bool:
        if keys in (LETTERS, FROM_0, FROM_1):
            return keys not in self.first_misfit
        # One mistyped text does not show that the other labels are numbers or letters.
        return 2 * self.fitting[keys] > self.rows

    def _why_none_fits(self, best: str) -> str:
        advice = "If a field lists each option's key, name it, as in `keys: choices.label`."
        if not self.fitting[best]:
            return f"A label must be an option's letter, its number or its text. {advice}"
        return (
            f"In {self.fitting[best]:,} of {self.rows:,} rows the label is {_meaning(best)}, but "
            f"not in this one. All rows must name their right option in the same way. {advice}"
        )


def _meaning(keys: str) -> str:
    return KEYS.get(keys, f"one of the keys in `{keys}`")


def _bare_key(label: object) -> str:
    """Without the marks around it: (B), B) and b. are all b."""
    key = label_key(label)
    marked = re.fullmatch(r"\(?(\w+)[.):]?", key)
    return marked[1] if marked else key
