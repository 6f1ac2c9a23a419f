"""From requests to the steps of a decoder alone, on the host.

A prompt is the trunk of its option tree. Prompts that begin alike, with a list of classes say,
share that part of their trunk within a row.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from zsg_jax.models.config import CausalConfig
from zsg_jax.records import Request
from zsg_jax.scoring.option_tree import (
    EDGES_PER_SLOT,
    MAX_TREE_SLOTS,
    Answer,
    OptionTree,
    build_trees,
    shared_length,
)
from zsg_jax.scoring.packing import Capacity, Pool, dealt, doubled_to_hold, in_steps

# Attention's cost grows with the row, and short rows pack badly.
SHORTEST_ROW = 256
FEWEST_READOUTS = 32
# Sharing less is not worth the looser packing.
WORTH_SHARING = 12
# A beginning of this many tokens costs more to lay again than a row of the longer size does.
WORTH_LONGER_ROW, LONGER_ROW = 40, 512


class Trees(NamedTuple):
    tokens: Int[np.ndarray, "rows slots"]
    positions: Int[np.ndarray, "rows slots"]
    types: Int[np.ndarray, "rows slots"]
    descendants: Int[np.ndarray, "rows slots"]


class Readouts(NamedTuple):
    """A readout is a slot whose logits are needed, counted through all the rows of its shard. An
    edge names its readout by number. Logits are made a part at a time: with 262,144 tokens in the
    vocabulary, those of a whole step would outgrow a device."""

    readout_slots: Int[np.ndarray, "shards parts readouts"]
    edge_readouts: Int[np.ndarray, "shards edges"]
    edge_tokens: Int[np.ndarray, "shards edges"]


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

    @property
    def row_length(self) -> int:
        return doubled_to_hold(self.slots, SHORTEST_ROW)

    def has_room(self, slots: int, shared: int) -> bool:
        """For so many more, which share a beginning of this length with the last branch."""
        room = max(self.row_length, LONGER_ROW if shared >= WORTH_LONGER_ROW else 0)
        return self.slots + slots <= room


def schedule(
    requests: Iterable[Request], config: CausalConfig, capacity: Capacity
) -> Iterator[Step]:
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
            yield _step(step_rows, length, config, capacity)


def _clusters(ordered: Iterable[Request]) -> list[_Cluster]:
    clusters: list[_Cluster] = []
    previous: tuple[int, ...] = ()
    for request in ordered:
        trunk = request.input[:-1]
        for tree in build_trees(request.options):
            shared = shared_length(previous, trunk)
            alone = len(trunk) + tree.slots
            if shared >= WORTH_SHARING and clusters[-1].has_room(alone - shared, shared):
                clusters[-1].branches.append(_Branch(request, tree, shared))
                clusters[-1].slots += alone - shared
            else:
                clusters.append(_Cluster([_Branch(request, tree, 0)], alone))
            previous = trunk
    return clusters


def _readout_count(row: list[_Branch]) -> int:
    return sum(branch.tree.slots for branch in row)


def _empty_readouts(needed: int, capacity: Capacity) -> Readouts:
    size = min(
        doubled_to_hold(needed, FEWEST_READOUTS), max(capacity.decoder_slots, MAX_TREE_SLOTS)
    )
    parts = math.ceil(needed / size)
    edges = np.zeros((2, capacity.shards, parts * size * EDGES_PER_SLOT), np.int32)
    return Readouts(np.zeros((capacity.shards, parts, size), np.int32), *edges)


def _step(
    rows: list[tuple[int, list[_Branch]]], length: int, config: CausalConfig, capacity: Capacity
) -> Step:
    height = capacity.input_rows(length)
    trees = Trees(*np.zeros((4, capacity.shards * height, length), np.int32))
    needed, used = [0] * capacity.shards, [0] * capacity.shards
    for row, branches in rows:
        needed[row // height] += _readout_count(branches)
    readouts = _empty_readouts(max(needed), capacity)
    readout_slots = readouts.readout_slots.reshape(capacity.shards, -1)
    answers = []
    for row, branches in rows:
        shard, row_in_shard = divmod(row, height)
        slot = 0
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

            readout = used[shard]
            first_edge = readout * EDGES_PER_SLOT
            edges = shard, slice(first_edge, first_edge + len(tree.edge_tokens))
            nodes = row_in_shard * length + np.arange(root, end)
            readout_slots[shard, readout : readout + len(nodes)] = nodes
            readouts.edge_readouts[edges] = tree.edge_nodes + readout
            readouts.edge_tokens[edges] = tree.edge_tokens
            answers.append(Answer(request, tree, shard, first_edge))
            slot, used[shard] = end, readout + tree.slots
    return Step(trees, readouts, answers)
