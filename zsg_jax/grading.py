"""Grades a generated text against its references, by exact match and by token F1."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

# SQuAD's normalisation (Rajpurkar et al. 2016), and none but of the white space around a text.
SQUAD, STRICT = MATCHES = "squad", "strict"
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


class Grade(NamedTuple):
    # The first reference that the text matches.
    matched: int | None
    # The best over the references.
    f1: float


def grade(output: str, references: Sequence[str], match: str) -> Grade:
    pairs = [_comparable(output, reference, match) for reference in references]
    matched = next((number for number, (ours, right) in enumerate(pairs) if ours == right), None)
    return Grade(matched, max(_f1(ours.split(), right.split()) for ours, right in pairs))


def normalised(text: str) -> str:
    """In lower case, and without ASCII punctuation, English articles and repeated spaces."""
    bare = text.lower().translate(_NO_PUNCTUATION)
    return " ".join(re.sub(r"\b(?:a|an|the)\b", " ", bare).split())


def _comparable(output: str, reference: str, match: str) -> tuple[str, str]:
    # An accent may be stored as a character of its own, and looks the same.
    output, reference = (unicodedata.normalize("NFC", text) for text in (output, reference))
    if match == STRICT:
        return output.strip(), reference.strip()
    if right := normalised(reference):
        return normalised(output), right
    # Nothing is left of a reference such as "A" or "%", which an empty output would then match.
    return output.strip().lower(), reference.strip().lower()


def _f1(words: list[str], right: list[str]) -> float:
    shared = (Counter(words) & Counter(right)).total()
    return 2 * shared / (len(words) + len(right)) if shared else 0.0
