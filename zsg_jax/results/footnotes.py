"""Cautions as footnotes. Those that differ only in their counts share one, which gives ranges."""

import re
import string
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

# Not the 16 of bfloat16.
COUNT = re.compile(r"(?<![\w.])\d+(?:[,.]\d+)*")
# The numbers in these are no counts, or a range of them would hide what matters.
VERBATIM = ("note", "empty_templates", "setting", "unlike")


class Caution(NamedTuple):
    key: str
    text: str

    @property
    def kind(self) -> str:
        """The same for all that share a footnote: "1 near tie" and "3 near ties" do."""
        return self.text if self.key in VERBATIM else re.sub(r"s\b", "", COUNT.sub("#", self.text))


class Footnotes:
    """Gives out letters in the order in which they are asked for."""

    def __init__(self, cautions: Iterable[Caution]):
        self._texts: dict[str, list[str]] = defaultdict(list)
        for caution in cautions:
            self._texts[caution.kind].append(caution.text)
        self._letters: dict[str, str] = {}

    def marks(self, kinds: Iterable[str]) -> tuple[str, ...]:
        letters = {self._letters.setdefault(kind, _letter(len(self._letters))) for kind in kinds}
        return tuple(sorted(letters, key=lambda letter: (len(letter), letter)))

    def text(self, kind: str) -> str:
        texts = self._texts[kind]
        spans = map(_span, zip(*map(COUNT.findall, texts), strict=True))
        plural = max(texts, key=lambda text: len(COUNT.sub("", text)))
        return COUNT.sub(lambda _: next(spans), plural)

    def by_letter(self) -> dict[str, str]:
        return {letter: self.text(kind) for kind, letter in self._letters.items()}


def _span(counts: Iterable[str]) -> str:
    ordered = sorted(set(counts), key=lambda count: float(count.replace(",", "")))
    return ordered[0] if len(ordered) == 1 else f"{ordered[0]}\N{EN DASH}{ordered[-1]}"


def _letter(number: int) -> str:
    """a to z, then aa, ab and so on."""
    more, last = divmod(number, 26)
    return (_letter(more - 1) if more else "") + string.ascii_lowercase[last]
