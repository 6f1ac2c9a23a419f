"""A prompt's options as a prefix tree: the decoder reads each distinct prefix once.

"Yes" and "No", each with its end token, are three nodes and four edges:

    (start) ──Yes──▶ (Yes) ──</s>──▶
            ──No───▶ (No)  ──</s>──▶

A node is a decoder position, and an edge a token whose log-probability is read at that position.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from zsg_jax.records import Request, Tokens

START_TOKEN = 0
# Options that end in an end token have fewer than two edges for each node.
EDGES_PER_SLOT = 2
# Larger sets of options are split among several trees.
MAX_TREE_SLOTS = 256


@dataclass(frozen=True, eq=False)
class OptionTree:
    """Nodes are in depth-first order: node `n` is an ancestor of the `descendants[n]` after it."""

    options: tuple[Tokens, ...]
    tokens: Int[np.ndarray, " nodes"]
    depths: Int[np.ndarray, " nodes"]
    descendants: Int[np.ndarray, " nodes"]
    edge_nodes: Int[np.ndarray, " edges"]
    edge_tokens: Int[np.ndarray, " edges"]
    # The edges of each option in turn.
    paths: Int[np.ndarray, " option_tokens"]

    @functools.cached_property
    def slots(self) -> int:
        """The decoder positions that the tree takes in a row."""
        return _slots(len(self.tokens), len(self.edge_tokens))

    def by_option(self, edge_values: Float[np.ndarray, " edges"]) -> list[list[float]]:
        """The values along each option's path."""
        along = iter(edge_values[self.paths].tolist())
        return [list(itertools.islice(along, len(option))) for option in self.options]


class Answer(NamedTuple):
    """Where in a step's output a tree's edges are."""

    request: Request
    tree: OptionTree
    row: int
    first_edge: int


@functools.lru_cache(maxsize=256)  # Most templates have the same options in every row.
def build_trees(
    options: tuple[Tokens, ...], max_slots: int = MAX_TREE_SLOTS
) -> tuple[OptionTree, ...]:
    """Trees that hold each distinct option once. Only a lone option may exceed `max_slots`."""
    return tuple(map(_build_tree, _groups(sorted(set(options)), max_slots)))


def node_count(options: tuple[Tokens, ...]) -> int:
    return sum(len(tree.tokens) for tree in build_trees(options))


def _groups(ordered: Sequence[Tokens], max_slots: int) -> Iterator[list[Tokens]]:
    group: list[Tokens] = []
    nodes = edges = 0
    for option in ordered:
        if group:
            shared = shared_length(group[-1], option)
            nodes += len(option) - min(shared + 1, len(group[-1]))
            edges += len(option) - shared
            if _slots(nodes, edges) > max_slots:
                yield group
                group = []
        if not group:
            nodes = edges = len(option)
        group.append(option)
    yield group


def _build_tree(ordered: Sequence[Tokens]) -> OptionTree:
    """In sorted order, an option shares no longer prefix than that with the one before it."""
    tokens, depths, ends = [START_TOKEN], [0], [0]
    edge_nodes: list[int] = []
    edge_tokens: list[int] = []
    paths: list[int] = []
    # The nodes and the edges on the way to the option before.
    nodes, edges = [0], list[int]()
    previous: Tokens = ()
    for option in ordered:
        shared = shared_length(previous, option)
        del nodes[shared + 1 :], edges[shared:]
        kept, first_new = len(nodes), len(tokens)
        tokens += option[kept - 1 : -1]
        depths += range(kept, len(option))
        for node in nodes:
            ends[node] = len(tokens)
        ends += [len(tokens)] * (len(tokens) - first_new)
        nodes += range(first_new, len(tokens))
        edges += range(len(edge_tokens), len(edge_tokens) + len(option) - shared)
        edge_nodes += nodes[shared:]
        edge_tokens += option[shared:]
        paths += edges
        previous = option
    node_columns = np.array([tokens, depths, ends], np.int32)
    node_columns[2] -= np.arange(1, len(tokens) + 1, dtype=np.int32)
    edge_columns = np.array([edge_nodes, edge_tokens], np.int32)
    return OptionTree(tuple(ordered), *node_columns, *edge_columns, np.array(paths))  # type: ignore[call-arg]


def shared_length(first: Tokens, second: Tokens) -> int:
    for at, (a, b) in enumerate(zip(first, second, strict=False)):
        if a != b:
            return at
    return min(len(first), len(second))


def _slots(nodes: int, edges: int) -> int:
    return max(nodes, math.ceil(edges / EDGES_PER_SLOT))
