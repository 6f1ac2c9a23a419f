"""From what stands in a label column to the number of a class."""

import string
from collections.abc import Sequence

from zsg_jax.errors import ZsgError, did_you_mean


class Classes:
    """Labels match whatever their case and the spaces around them, and 1.0 is 1."""

    def __init__(self, labels: Sequence[str]):
        self.labels = tuple(labels)
        self._number_of = {label_key(label): number for number, label in enumerate(labels)}
        if len(self._number_of) < max(2, len(labels)):
            raise ZsgError(f"there must be two or more classes, all different, not {list(labels)}")

    def number_of(self, label: object) -> int:
        if (number := self._number_of.get(label_key(label))) is None:
            listed = ", ".join(self.labels)[:300]
            hint = did_you_mean(str(label), self.labels)
            raise ZsgError(f"the label {label!r:.60} is not among the classes ({listed}).{hint}")
        return number


def option_letter(number: int) -> str:
    """A for 0. After Z come AA and AB, as in a spreadsheet."""
    rounds, letter = divmod(number, len(string.ascii_uppercase))
    before = option_letter(rounds - 1) if rounds else ""
    return before + string.ascii_uppercase[letter]


def label_key(label: object) -> str:
    key = " ".join(str(label).split()).casefold()
    whole, point, fraction = key.partition(".")
    return whole if point and whole.lstrip("-").isdigit() and not fraction.strip("0") else key
