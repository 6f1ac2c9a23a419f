"""A stem is a long beginning that many prompts share, such as their shots.

A causal model reads it once, and every row of the following steps attends to its keys and values.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from zsg_jax.records import Request, Tokens
from zsg_jax.scoring.option_tree import shared_length

# A shorter beginning is cheap to lay once in each row.
SHORTEST_STEM = 64
FEWEST_WITH_A_STEM = 4
# This share of a group may have less than the whole stem, as when some prompts kept fewer shots.
SHARE_WITH_LESS = 0.1


class Group(NamedTuple):
    # Empty for the requests that share none.
    stem: Tokens
    requests: list[Request]


def groups_by_stem(requests: Sequence[Request]) -> Iterator[Group]:
    """Each group is sorted. The last one has no stem."""
    others = []
    for run in _runs(sorted(requests)):
        if len(run) < FEWEST_WITH_A_STEM:
            others += run
            continue
        shared = sorted(
            (shared_length(a.input[:-1], b.input), n)
            for n, (a, b) in enumerate(itertools.pairwise(run))
        )
        length, _ = shared[int(SHARE_WITH_LESS * len(shared))]
        _, typical = shared[len(shared) // 2]
        yield Group(run[typical].input[:length], run)
    yield Group((), others)


def _runs(ordered: Sequence[Request]) -> Iterator[list[Request]]:
    """Of requests that begin alike, and go on after that."""

    def beginning(request: Request) -> Tokens | Request:
        return request.input[:SHORTEST_STEM] if len(request.input) > SHORTEST_STEM else request

    return (list(run) for _, run in itertools.groupby(ordered, beginning))
