"""From requests to the steps of a decoder alone, on the host.

A prompt is the trunk of its option tree. Prompts that begin alike, with a list of classes say,
share that part of their trunk within a row.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from zsg_jax.models.config import Gpt2Config
from zsg_jax.records import Request
from zsg_jax.scoring.option_tree import (
    EDGES_PER_SLOT,
    Answer,
    OptionTree,
    build_trees,
    shared_length,
)
from zsg_jax.scoring.packing import Capacity, Pool, dealt, doubled_to_hold, in_steps

SHORTEST_ROW = 512
FEWEST_READOUTS = 32
# Sharing less is not worth the looser packing.
WORTH_SHARING = 12


class Trees(NamedTuple):
    tokens: Int[np.ndarray, "rows slots"]
    positions: Int[np.ndarray, "rows slots"]
    types: Int[np.ndarray, "rows slots"]
    descendants: Int[np.ndarray, "rows slots"]


class Readouts(NamedTuple):
    """A readout is a slot whose logits are needed. An edge names its readout by number."""

    readout_slots: Int[np.ndarray, "rows readouts"]
    edge_readouts: Int[np.ndarray, "rows edges"]
    edge_tokens: Int[np.ndarray, "rows edges"]


class Step(NamedTuple):
    trees: Trees
    readouts: Readouts
    answers: list[Answer]


class _Branch(NamedTuple):
    """An option tree, whose root is the input's last token, and the trunk that leads to it."""

    request: Request
    tree: OptionTree
    # How much of the trunk the branch before has already laid.
    shared: int


@dataclass
class _Cluster:
    branches: list[_Branch]
    slots: int
    row_length: int


def schedule(requests: Iterable[Request], config: Gpt2Config, capacity: Capacity) -> Iterator[Step]:
    clusters = _clusters(sorted(requests))
    pool = Pool(clusters, lambda cluster: (cluster.slots,))
    for length in sorted({cluster.row_length for cluster in clusters}, reverse=True):
        height = capacity.input_rows(length)
        packed = pool.rows(
            (length,),
            lambda slots: (doubled_to_hold(slots, SHORTEST_ROW),),
            capacity.shards * height,
        )
        rows = [[branch for cluster in row for branch in cluster.branches] for row in packed]
        for step_rows in in_steps(dealt(sorted(rows, key=_readout_count), capacity.shards), height):
            yield _step(step_rows, capacity.shards * height, length, config)


def _clusters(ordered: Iterable[Request]) -> list[_Cluster]:
    clusters: list[_Cluster] = []
    previous: tuple[int, ...] = ()
    for request in ordered:
        trunk = request.input[:-1]
        for tree in build_trees(request.options):
            shared = shared_length(previous, trunk)
            alone = len(trunk) + tree.slots
            if (
                shared >= WORTH_SHARING
                and clusters[-1].slots + alone - shared <= clusters[-1].row_length
            ):
                clusters[-1].branches.append(_Branch(request, tree, shared))
                clusters[-1].slots += alone - shared
            else:
                length = doubled_to_hold(alone, SHORTEST_ROW)
                clusters.append(_Cluster([_Branch(request, tree, 0)], alone, length))
            previous = trunk
    return clusters


def _readout_count(row: list[_Branch]) -> int:
    return sum(branch.tree.slots for branch in row)


def _step(
    rows: list[tuple[int, list[_Branch]]], total_rows: int, length: int, config: Gpt2Config
) -> Step:
    most = doubled_to_hold(max(_readout_count(row) for _, row in rows), FEWEST_READOUTS)
    trees = Trees(*np.zeros((4, total_rows, length), np.int32))
    widths = most, most * EDGES_PER_SLOT, most * EDGES_PER_SLOT
    readouts = Readouts(*(np.zeros((total_rows, width), np.int32) for width in widths))
    answers = []
    for row, branches in rows:
        slot = readout = 0
        trunk_slots = np.arange(0)
        for request, tree, shared in branches:
            positions, types = config.positions_and_types(request.input)
            root = slot + len(request.input) - 1 - shared
            end = root + len(tree.tokens)
            trees.tokens[row, slot:end] = (*request.input[shared:], *tree.tokens[1:])
            trees.positions[row, slot:root] = positions[shared:-1]
            trees.positions[row, root:end] = positions[-1] + tree.depths
            trees.types[row, slot:root] = types[shared:-1]
            trees.types[row, root:end] = types[-1]
            trunk_slots = np.concatenate([trunk_slots[:shared], np.arange(slot, root)])
            trees.descendants[row, trunk_slots] = end - 1 - trunk_slots
            trees.descendants[row, root:end] = tree.descendants

            first_edge = readout * EDGES_PER_SLOT
            edges = row, slice(first_edge, first_edge + len(tree.edge_tokens))
            readouts.readout_slots[row, readout : readout + end - root] = np.arange(root, end)
            readouts.edge_readouts[edges] = tree.edge_nodes + readout
            readouts.edge_tokens[edges] = tree.edge_tokens
            answers.append(Answer(request, tree, row, first_edge))
            slot, readout = end, readout + tree.slots
    return Step(trees, readouts, answers)
