"""Reads what another tool made of the output of `zsg prompts`: a line for each prompt.

A line is found by its `task` and `row`, so their order is free. Whatever else it repeats of its
prompt must be that prompt's.
"""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from zsg_jax.errors import ZsgError, counted, did_you_mean, located
from zsg_jax.records import NEAR_TIE, Cut, Fields, Prompt, Scored, fingerprint, first_best
from zsg_jax.storage import as_path
from zsg_jax.text.cell_lists import list_in_cell
from zsg_jax.text.columns import Record, Wanted, is_blank, is_missing, match_columns
from zsg_jax.text.structured import object_records
from zsg_jax.text.tables import read_table

KEY = ("task", "row")
ANSWERS = ("log_likelihoods", "prediction", "output")
REPEATED = ("dataset", "template", "input", "options", "references", "gold")
OPTIONAL = (*ANSWERS, "option_tokens", "cut", "shots_kept", *REPEATED)
SAME_FLAGS = (
    "Give the same --tasks, --templates, --split, --limit, --shots and --seed as to `zsg prompts`."
)


class Line(NamedTuple):
    place: str
    log_likelihoods: list[float] | None
    # An option's number or its text.
    prediction: object
    output: str | None
    option_tokens: list[int] | None
    cut: Cut | None
    shots_kept: int | None
    # A fingerprint of each field that it repeats, so that no prompt's text stays in memory.
    repeated: dict[str, str]


class OtherScores:
    """`source` is a file, a data frame or a list of dictionaries."""

    def __init__(self, source: Any):
        is_file = isinstance(source, str | os.PathLike)
        self.name = os.fspath(source) if is_file else "The table of scores"
        # Lines that say what another has said, as the padding of a tool on several devices does.
        self.doubled = 0
        self.tells_shots_kept = False
        self._lines: dict[tuple[str, int], Line] = {}
        self._asked: dict[str, int] = {}
        self._missing: list[tuple[str, int]] = []
        for place, record in _file(source) if is_file else object_records(source, Wanted(KEY)):
            columns = match_columns(list(record), KEY, OPTIONAL, place)
            fields = {name: record[key] for name, key in columns.items()}
            with located(place):
                self._add(_key(fields), _line(place, fields))
        if not self._lines:
            raise ZsgError(f"{self.name} holds no scores.")

    def take(self, task: str, names: Fields, prompt: Prompt) -> Scored | None:
        """None if its line is missing. A written answer is not graded yet."""
        self._asked[task] = self._asked.get(task, 0) + 1
        if (line := self._lines.pop((task, prompt.row), None)) is None:
            self._missing.append((task, prompt.row))
            return None
        ours = names | prompt.saved()
        with located(line.place):
            for name, digest in line.repeated.items():
                if digest != _digest(name, ours.get(name)):
                    raise ZsgError(
                        f"`{name}` is not that of row {prompt.row} of {task}, which has "
                        f"{ours.get(name)!r:.200}. {SAME_FLAGS}"
                    )
            if line.shots_kept is not None:
                if not 0 <= line.shots_kept <= len(prompt.shots or ()):
                    shots = counted(len(prompt.shots or ()), "shot")
                    raise ZsgError(f"`shots_kept` is {line.shots_kept}, but the prompt has {shots}")
                self.tells_shots_kept = True
                prompt = prompt.with_first_shots(line.shots_kept) if prompt.shots else prompt
            return _scored(line, prompt)

    def refuse_mismatch(self) -> None:
        """Call it once every prompt has been asked for."""
        if self._lines:
            (task, row), line = next(iter(self._lines.items()))
            cause = f"no prompt has the task {task!r:.200}.{did_you_mean(task, self._asked)}"
            if task in self._asked:
                cause = (
                    f"row {row} is not among the {counted(self._asked[task], 'prompt')} of {task}."
                )
            count = counted(len(self._lines), "line")
            raise ZsgError(f"{line.place}: {cause} That goes for {count} in all. {SAME_FLAGS}")
        if self._missing:
            task, row = self._missing[0]
            raise ZsgError(
                f"{self.name} lacks {len(self._missing):,} of {sum(self._asked.values()):,} "
                f"prompts. The first is row {row} of {task}. Score them too, or check the flags: "
                f"{SAME_FLAGS[0].lower()}{SAME_FLAGS[1:]}"
            )

    def _add(self, key: tuple[str, int], line: Line) -> None:
        earlier = self._lines.setdefault(key, line)
        if earlier is line:
            return
        if not _agree(earlier, line):
            raise ZsgError(
                f"row {key[1]} of {key[0]} stands twice, and differs from {earlier.place}. "
                "Keep one of them"
            )
        self.doubled += 1


def _file(name: str | os.PathLike[str]) -> Iterator[Record]:
    return ((row.place, row.record) for row in read_table(as_path(name), KEY, OPTIONAL))


def _key(fields: Fields) -> tuple[str, int]:
    row = _whole_number(fields["row"])
    if row is None:
        raise ZsgError(f"`row` is {fields['row']!r:.60}, and not a whole number")
    return str(fields["task"]).strip(), row


def _line(place: str, fields: Fields) -> Line:
    given = {name: value for name, value in fields.items() if not is_blank(value)}
    output = None if is_missing(fields.get("output")) else fields["output"]
    if not isinstance(output, str | None):
        raise ZsgError(f"`output` is {output!r:.60}, and not a text. Put it in quotes")
    if output is None and not given.keys() & set(ANSWERS):
        raise ZsgError("it has none of `log_likelihoods`, `prediction` and `output`")
    scores = _converted(
        given, "log_likelihoods", list[float], "a list with a number for each option"
    )
    for score in scores or ():
        if not math.isfinite(score):
            raise ZsgError(f"`log_likelihoods` has {score}, which is no finite number")
        # A tool's rounding may take a certain option just over zero.
        if score > NEAR_TIE:
            raise ZsgError(
                f"`log_likelihoods` has {score:g}, but a log-likelihood is at most 0. Negate "
                "losses, take the logarithm of probabilities, or give `prediction` alone"
            )
    tokens = _converted(given, "option_tokens", list[int], "a list with a count for each option")
    if any(count < 1 for count in tokens or ()):
        raise ZsgError(f"`option_tokens` is {tokens!r:.60}, but an option has at least one token")
    cut = None
    if "cut" in given:
        parts = given["cut"] if isinstance(given["cut"], dict) else {}
        listed = {"cut": [parts.get(name) for name in Cut._fields]}
        cut = _converted(listed, "cut", Cut, f"null, or an object with {', '.join(Cut._fields)}")
    kept = _converted(given, "shots_kept", int, "a whole number")
    repeated = {name: _digest(name, given[name]) for name in REPEATED if name in given}
    return Line(place, scores, given.get("prediction"), output, tokens, cut, kept, repeated)


def _converted(fields: Fields, name: str, kind: Any, expected: str) -> Any:
    if name not in fields:
        return None
    try:
        return msgspec.convert(_as_list(fields[name]), kind, strict=False)
    except msgspec.ValidationError as error:
        raise ZsgError(f"`{name}` is {fields[name]!r:.80}, but must be {expected}") from error


def _as_list(value: object) -> object:
    """A CSV file has a list as text."""
    return (list_in_cell(value) or value) if isinstance(value, str) else value


def _whole_number(value: object) -> int | None:
    """A data frame with gaps has 3.0, and a CSV file "3"."""
    try:
        return msgspec.convert(
            value.strip() if isinstance(value, str) else value, int, strict=False
        )
    except msgspec.ValidationError:
        return None


def _digest(name: str, value: Any) -> str:
    """Spacing aside, which a table's reader or writer may change."""
    if name == "gold":
        return repr(_whole_number(value))
    listed = _as_list(value) if name in ("options", "references") else value
    texts = listed if isinstance(listed, list | tuple) else [listed]
    return fingerprint([str(text).split() for text in texts])


def _agree(a: Line, b: Line) -> bool:
    """Another batch gives slightly other scores."""
    if (a.prediction, a.output, a.repeated) != (b.prediction, b.output, b.repeated):
        return False
    first, second = a.log_likelihoods or [0.0], b.log_likelihoods or [0.0]
    if len(first) != len(second) or first_best(first) != first_best(second):
        return False
    return all(abs(x - y) <= NEAR_TIE for x, y in zip(first, second, strict=True))


def _scored(line: Line, prompt: Prompt) -> Scored:
    if prompt.references:
        if line.output is None:
            raise ZsgError("its answer is free text, so it needs `output`")
        return Scored(prompt, None, output=line.output.strip(), cut=line.cut)
    scores, tokens = line.log_likelihoods, line.option_tokens
    for name, values in (("log_likelihoods", scores), ("option_tokens", tokens)):
        if values is not None and len(values) != len(prompt.options):
            numbers = counted(len(values), "number")
            raise ZsgError(f"`{name}` has {numbers}, for {len(prompt.options)} options")
    chosen = None if line.prediction is None else _option_named(line.prediction, prompt.options)
    if scores is None:
        # A CSV file has an empty `output` wherever another task's lines need that column.
        is_written = line.output is not None and (line.output.strip() or chosen is None)
        output = (line.output or "").strip() if is_written else None
        return Scored(prompt, chosen, output=output, cut=line.cut)
    if line.output:
        raise ZsgError("it has both `log_likelihoods` and `output`. Keep the one to be graded")
    if chosen is not None and scores[chosen] < max(scores) - NEAR_TIE:
        raise ZsgError(
            f"`prediction` is {line.prediction!r:.60}, but option {first_best(scores)} has the "
            "highest log-likelihood. Keep the one to be graded"
        )
    best = first_best(scores) if chosen is None else chosen
    return Scored(prompt, best, scores, tokens, cut=line.cut)


def _option_named(prediction: object, options: Sequence[str]) -> int:
    readings = set(_readings(prediction, options))
    if len(readings) > 1:
        raise ZsgError(
            f"`prediction` is {prediction!r}, which is one option's text and another's number. "
            "Give a text as `output`, or a number without quotes in JSON"
        )
    if not readings:
        raise ZsgError(
            f"`prediction` is {prediction!r:.60}; it must be an option's text, or its number from "
            f"0 to {len(options) - 1}. Give what a model wrote as `output`"
        )
    return readings.pop()


def _readings(prediction: object, options: Sequence[str]) -> Iterable[int]:
    stripped = [option.strip() for option in options]
    if isinstance(prediction, str) and prediction.strip() in stripped:
        yield stripped.index(prediction.strip())
    if (number := _whole_number(prediction)) is not None and 0 <= number < len(options):
        yield number
