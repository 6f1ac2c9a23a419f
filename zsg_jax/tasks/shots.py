"""Solved examples that stand before a prompt: which rows they are, and how they are written."""

import hashlib
import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from zsg_jax.errors import ZsgError, counted
from zsg_jax.records import Prompt, Row

# A template may skip rows, so more are kept than it needs: so many for each shot, and some.
CANDIDATES_FOR_A_SHOT, SPARE_CANDIDATES = 20, 200
AFTER_A_SHOT = "\n\n"

Question = tuple[str, frozenset[str]]


@dataclass(frozen=True)
class Draw:
    """One choice of shots, for all rows and templates of a data set."""

    # From 1.
    number: int
    shots: int
    # In the order in which they are taken, for each subject or subtask.
    candidates: dict[str | None, list[Row]]
    # None for the shots that a data set comes with.
    split: str | None
    source: str


def draw_shots(
    rows: Iterable[Row],
    split: str | None,
    source: str,
    shots: int,
    seed: int,
    number: int,
    *,
    in_order: bool,
) -> Draw:
    """Ranking by a hash gives the same draw anywhere, and makes fewer shots the first of more."""

    def rank(row: Row) -> bytes | int:
        key = f"shots/{seed}/{number}/{row.number}"
        return row.number if in_order else hashlib.sha256(key.encode()).digest()

    most = CANDIDATES_FOR_A_SHOT * shots + SPARE_CANDIDATES
    groups: dict[str | None, list[Row]] = defaultdict(list)
    for row in rows:
        group = groups[_group_of(row)]
        group.append(row)
        if len(group) > 2 * most:
            group[:] = heapq.nsmallest(most, group, rank)
    candidates = {name: heapq.nsmallest(most, group, rank) for name, group in groups.items()}
    return Draw(number, shots, candidates, split, source)


class _Solved(NamedTuple):
    text: str
    question: Question
    # Tells a copy of the row even where a template words the two at random.
    identity: str | None


class ShotWriter:
    """Puts a draw's shots, as one template words them, into that template's prompts."""

    def __init__(self, draw: Draw, render: Callable[[Row], Prompt | None]):
        self._draw, self._render = draw, render
        self._solved: dict[str | None, list[_Solved]] = {}

    def with_shots(self, prompt: Prompt, row: Row) -> Prompt:
        """A shot that asks what the prompt asks gives way to the next, if there is one."""
        asked = _question(prompt)
        others = [
            shot.text
            for shot in self._solved_for(_group_of(row))
            if shot.question != asked and not (row.identity and shot.identity == row.identity)
        ]
        return prompt.with_shots(others[: self._draw.shots])

    def _solved_for(self, group: str | None) -> list[_Solved]:
        if group not in self._solved:
            self._solved[group] = found = list(self._first_usable(group))
            if len(found) < self._draw.shots:
                of_group = f" of {group}" if group else ""
                raise ZsgError(
                    f"--shots is {self._draw.shots}, but {self._draw.source} has only "
                    f"{counted(len(found), 'example')}{of_group} that a template can use."
                )
        return self._solved[group]

    def _first_usable(self, group: str | None) -> Iterator[_Solved]:
        """One more than a prompt takes. Published shots stay as they are: one of MMLU's subjects
        has the same question twice."""
        seen, keeps_repeats = set(), self._draw.split is None
        for row in self._draw.candidates.get(group, ()):
            prompt = self._render(row)
            if prompt and (keeps_repeats or _question(prompt) not in seen):
                seen.add(_question(prompt))
                yield _Solved(_written(prompt), _question(prompt), row.identity)
            if len(seen) > self._draw.shots:
                return


def _group_of(row: Row) -> str | None:
    return row.subject or row.subtask


def _question(prompt: Prompt) -> Question:
    """Some templates have the same input in every row, and only their options differ."""
    return prompt.input, frozenset(() if prompt.match else prompt.options)


def _written(shot: Prompt) -> str:
    question = shot.input[shot.heading :]
    gap = "" if question[-1].isspace() else " "
    return question + gap + shot.options[shot.gold] + AFTER_A_SHOT
