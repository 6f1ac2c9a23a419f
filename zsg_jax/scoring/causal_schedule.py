"""From requests to the steps of a decoder alone, on the host.

A prompt is the trunk of its option tree. Prompts that begin alike, with a list of classes say,
share that part of their trunk within a row. If it is long and they are many, it becomes a stem.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from zsg_jax.models.config import CausalConfig
from zsg_jax.records import Request, Tokens
from zsg_jax.scoring.option_tree import (
    EDGES_PER_SLOT,
    MAX_TREE_SLOTS,
    Answer,
    OptionTree,
    build_trees,
    shared_length,
)
from zsg_jax.scoring.packing import (
    WORTH_COMPILING,
    Capacity,
    Pool,
    dealt,
    doubled_row_for,
    doubled_to_hold,
    in_steps,
    padded_length,
    row_lengths,
)
from zsg_jax.scoring.stems import Group, groups_by_stem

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
    # A row for each shard, if the step has stems, and how much of it each slot of the trees sees.
    stems: Trees | None
    in_stem: Int[np.ndarray, "rows slots"]
    answers: list[Answer]


class _Branch(NamedTuple):
    """An option tree, whose root is the input's last token, and the trunk that leads to it."""

    request: Request
    tree: OptionTree
    # How much of the trunk is in the stem, and how much more the branch before has already laid.
    in_stem: int
    shared: int


@dataclass
class _Cluster:
    branches: list[_Branch]
    slots: int

    @property
    def row_length(self) -> int:
        return doubled_row_for(self.slots)

    def has_room(self, slots: int, shared: int) -> bool:
        """For so many more, which share a beginning of this length with the last branch."""
        room = max(self.row_length, LONGER_ROW if shared >= WORTH_LONGER_ROW else 0)
        return self.slots + slots <= room


class _Load(NamedTuple):
    """What one shard does in a step."""

    stem: Tokens
    rows: list[list[_Branch]]


def schedule(
    requests: Sequence[Request], config: CausalConfig, capacity: Capacity
) -> Iterator[Step]:
    *groups, (_, others) = groups_by_stem(requests)
    by_shape: dict[tuple[int, int], list[_Load]] = defaultdict(list)
    for group in groups:
        length, loads = _loads(group, capacity)
        # The last load may be nearly empty. A request with several trees may span two loads.
        is_one_tree = all(len(build_trees(request.options)) == 1 for request in group.requests)
        if is_one_tree and _saving(loads[-1:], length, capacity) < 0:
            others += _requests_in([loads.pop()])
        by_shape[_stem_places(len(group.stem), capacity), length] += loads
    for (places, length), loads in by_shape.items():
        # Each shard takes a stretch of them, and so seldom changes its stem.
        steps = math.ceil(len(loads) / capacity.shards)
        loads += [_Load((), [])] * (steps * capacity.shards - len(loads))
        stems = sum(len(stem) for stem in {load.stem for load in loads})
        if _saving(loads, length, capacity) - stems < WORTH_COMPILING:
            others += _requests_in(loads)
            continue
        for number in range(steps):
            yield _step_with_stems(loads[number::steps], places, length, config, capacity)
    yield from _steps_without_stems(sorted(others), config, capacity)


def _steps_without_stems(
    ordered: Sequence[Request], config: CausalConfig, capacity: Capacity
) -> Iterator[Step]:
    clusters = _clusters(ordered)
    pool = Pool(clusters, lambda cluster: (cluster.slots,))
    row_for = row_lengths([cluster.slots for cluster in clusters], capacity)
    for length in sorted(set(row_for.values()), reverse=True):
        height = capacity.input_rows(length)
        packed = pool.rows((length,), lambda slots: (row_for[slots],), capacity.shards * height)
        rows = sorted(map(_branches_of, packed), key=_readout_count)
        for step_rows in in_steps(dealt(rows, capacity.shards), height):
            yield _step(step_rows, length, config, capacity)


def _loads(group: Group, capacity: Capacity) -> tuple[int, list[_Load]]:
    """And the length of their rows."""
    clusters = _clusters(group.requests, group.stem)
    length = max(cluster.row_length for cluster in clusters)
    packed = Pool(clusters, lambda cluster: (cluster.slots,)).rows((length,))
    rows, height = list(map(_branches_of, packed)), capacity.input_rows(length)
    starts = range(0, len(rows), height)
    return length, [_Load(group.stem, rows[first : first + height]) for first in starts]


def _saving(loads: Sequence[_Load], length: int, capacity: Capacity) -> int:
    """How many more slots the same work would take without stems."""
    without = sum(cluster.slots for cluster in _clusters(sorted(_requests_in(loads))))
    return without - len(loads) * capacity.input_rows(length) * length


def _requests_in(loads: Iterable[_Load]) -> list[Request]:
    branches = (branch for load in loads for row in load.rows for branch in row)
    return list(dict.fromkeys(branch.request for branch in branches))


def _branches_of(row: Iterable[_Cluster]) -> list[_Branch]:
    return [branch for cluster in row for branch in cluster.branches]


def _stem_places(length: int, capacity: Capacity) -> int:
    return padded_length(length) if capacity.has_fine_rows else doubled_row_for(length)


def _clusters(ordered: Iterable[Request], stem: Tokens = ()) -> list[_Cluster]:
    clusters: list[_Cluster] = []
    previous: Tokens = ()
    for request in ordered:
        trunk = request.input[:-1]
        in_stem = shared_length(stem, trunk)
        for tree in build_trees(request.options):
            shared = shared_length(previous, trunk) - in_stem
            alone = len(trunk) - in_stem + tree.slots
            if shared >= WORTH_SHARING and clusters[-1].has_room(alone - shared, shared):
                clusters[-1].branches.append(_Branch(request, tree, in_stem, shared))
                clusters[-1].slots += alone - shared
            else:
                clusters.append(_Cluster([_Branch(request, tree, in_stem, 0)], alone))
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
    in_stems = np.zeros_like(trees.tokens)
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
        for request, tree, in_stem, shared in branches:
            positions, types = config.positions_and_types(request.input)
            laid = in_stem + shared
            root = slot + len(request.input) - 1 - laid
            end = root + len(tree.tokens)
            trees.tokens[row, slot:end] = (*request.input[laid:], *tree.tokens[1:])
            in_stems[row, slot:end] = in_stem
            trees.positions[row, slot:root] = positions[laid:-1]
            trees.positions[row, root:end] = positions[-1] + tree.depths
            trees.types[row, slot:root] = types[laid:-1]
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
    return Step(trees, readouts, None, in_stems, answers)


def _step_with_stems(
    loads: Sequence[_Load], places: int, length: int, config: CausalConfig, capacity: Capacity
) -> Step:
    (rows,) = in_steps([load.rows for load in loads], capacity.input_rows(length))
    stems = Trees(*np.zeros((4, capacity.shards, places), np.int32))
    for shard, (stem, _) in enumerate(loads):
        at = shard, slice(len(stem))
        stems.tokens[at] = stem
        if stem:
            stems.positions[at], stems.types[at] = config.positions_and_types(stem)
        stems.descendants[at] = np.arange(len(stem))[::-1]
    return _step(rows, length, config, capacity)._replace(stems=stems)
