"""Requests as packed rows of tokens."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from zsg_jax.models.config import Gpt2Config
from zsg_jax.records import Request
from zsg_jax.scoring.packing import Capacity, Pool, dealt, doubled_to_hold, in_steps
from zsg_jax.settings import TrainSettings


class Batch(NamedTuple):
    """Readouts are the places whose next token counts. Their weights sum to 1 over an update."""

    tokens: Int[np.ndarray, "rows length"]
    positions: Int[np.ndarray, "rows length"]
    types: Int[np.ndarray, "rows length"]
    # Each sequence is a tree without branches.
    descendants: Int[np.ndarray, "rows length"]
    readouts: Int[np.ndarray, "rows readouts"]
    targets: Int[np.ndarray, "rows readouts"]
    weights: Float[np.ndarray, "rows readouts"]


def batches(
    requests: Sequence[Request],
    length: int,
    config: Gpt2Config,
    settings: TrainSettings,
    capacity: Capacity,
) -> Iterator[Batch]:
    """One update's sequences, in as many batches as the devices need. Each has its answer as its
    only option, and is fed without its last token."""

    def counted(request: Request) -> int:
        return len(request.options[0]) if settings.loss == "answer" else request.size - 1

    rows = Pool(requests, lambda request: (request.size - 1,)).rows((length,))
    weight = 1 / sum(map(counted, requests))
    # The fewest batches that hold a shard's rows, all of one height.
    needed = math.ceil(len(rows) / capacity.shards)
    height = math.ceil(needed / math.ceil(needed / capacity.input_rows(length)))
    for step_rows in in_steps(dealt(rows, capacity.shards), height):
        fullest = max(sum(map(counted, row)) for _, row in step_rows)
        readouts = min(length, doubled_to_hold(fullest, 64))
        total_rows = capacity.shards * height
        whole_numbers = (np.zeros((total_rows, n), np.int32) for n in [length] * 4 + [readouts] * 2)
        batch = Batch._make((*whole_numbers, np.zeros((total_rows, readouts), np.float32)))
        for row, sequences in step_rows:
            end = read = 0
            for request in sequences:
                whole = request.input + request.options[0]
                count = counted(request)
                start, end = end, end + len(whole) - 1
                fed = (row, slice(start, end))
                reading = (row, slice(read, read + count))
                batch.tokens[fed] = whole[:-1]
                batch.positions[fed], batch.types[fed] = config.positions_and_types(whole[:-1])
                batch.descendants[fed] = np.arange(end - start)[::-1]
                batch.readouts[reading] = np.arange(end - count, end)
                batch.targets[reading] = whole[-count:]
                batch.weights[reading] = weight
                read += count
        yield batch
