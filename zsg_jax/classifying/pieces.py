"""Divides a text that is too long for one prompt."""

import itertools
import math
import re
from collections.abc import Callable

# Where a piece may end, from the best kind of place to the worst.
BOUNDARIES = tuple(map(re.compile, (r"\n\s*\n", r"[.!?]\s|[\u3002\n]", r"\s")))
# How far an end may move to reach one, as a share of a piece.
LEEWAY = 0.15


def pieces_of(text: str, room: int, count_tokens: Callable[[str], int]) -> list[str]:
    """Pieces of about one size, each of at most `room` tokens. Only white space is lost."""
    tokens = count_tokens(text)
    if tokens <= room or len(text) == 1:
        return [text]
    count = min(len(text), math.ceil(tokens * (1 + LEEWAY) / room))
    size = len(text) / count
    ends = [_boundary_near(text, round(n * size), int(LEEWAY * size)) for n in range(1, count)]
    parts = (text[start:end].strip() for start, end in itertools.pairwise([0, *ends, len(text)]))
    # Some parts are denser in tokens than the whole.
    return [piece for part in parts if part for piece in pieces_of(part, room, count_tokens)]


def _boundary_near(text: str, position: int, leeway: int) -> int:
    for boundary in BOUNDARIES:
        ends = [
            each.end() for each in boundary.finditer(text, position - leeway, position + leeway)
        ]
        if ends:
            return min(ends, key=lambda end: abs(end - position))
    return position
