"""The jitted steps of an encoder and a decoder, sharded over the mesh, and their engine."""

from collections.abc import Iterator, Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh
from jaxtyping import Bool, Float, Int

from zsg_jax.models.layers import Caches
from zsg_jax.models.t5 import T5
from zsg_jax.models.t5gemma import T5Gemma
from zsg_jax.models.weights import sharding_of
from zsg_jax.records import Request, Tokens
from zsg_jax.scoring.encoder_decoder_schedule import (
    DecoderBatch,
    DecoderStep,
    EncoderBatch,
    Step,
    schedule,
)
from zsg_jax.scoring.engine import Engine, on_devices, padded_in_front
from zsg_jax.scoring.on_device import (
    ancestors,
    by_shard,
    edge_log_probabilities,
    greedy,
    jit_step,
    replicated,
)
from zsg_jax.scoring.option_tree import Answer
from zsg_jax.scoring.packing import Capacity

EncoderDecoder = T5 | T5Gemma


@partial(jax.jit, static_argnames=("capacity", "mesh"))
def empty_memory(
    model: EncoderDecoder, capacity: Capacity, mesh: Mesh
) -> Float[Array, "shards places width"]:
    shape = capacity.shards, capacity.memory_tokens, model.config.width
    zeros = jnp.zeros(shape, model.memory_dtype, device=sharding_of(mesh, "batch"))
    return by_shard(zeros, mesh)


@partial(jit_step, static_argnames="mesh", donate_argnames="memory")
def encode(
    model: EncoderDecoder,
    memory: Float[Array, "shards places width"],
    batch: EncoderBatch,
    memory_start: Int[Array, ""],
    mesh: Mesh,
) -> tuple[Float[Array, "shards places width"], Float[Array, " shards"]]:
    """Writes the encoded rows into `memory`. The second result is only there to be waited for,
    as the memory itself is given away to the next step."""
    tokens, segments = map(jnp.asarray, batch)
    encoded = model.encode(tokens, segments[:, :, None] == segments[:, None, :])
    encoded = encoded.reshape(memory.shape[0], -1, memory.shape[2])
    memory = jax.lax.dynamic_update_slice_in_dim(memory, encoded, memory_start, axis=1)
    return by_shard(memory, mesh), encoded[:, 0, 0]


@partial(jit_step, static_argnames="mesh")
def decode(
    model: EncoderDecoder,
    memory: Float[Array, "shards places width"],
    batch: DecoderBatch,
    mesh: Mesh,
) -> Float[Array, "rows edges"]:
    """The log-probability of each edge of each tree, on every device."""
    tokens, depths, descendants, segments, places, memory_segments, edge_slots, edge_tokens = map(
        jnp.asarray, batch
    )
    inputs = jax.vmap(lambda shard, at: shard[at])(memory, places.reshape(memory.shape[0], -1))
    inputs = by_shard(inputs.reshape(*places.shape, -1), mesh)

    tokens = jnp.where(depths == 0, model.config.start_id, tokens)
    offsets = depths[:, None, :] - depths[:, :, None]
    is_own_input = segments[:, :, None] == memory_segments[:, None, :]
    hidden, _ = model.decode(tokens, offsets, ancestors(descendants), inputs, is_own_input)
    return replicated(edge_log_probabilities(model.logits(hidden), edge_slots, edge_tokens), mesh)


@partial(jax.jit, static_argnames=("most", "end_id", "mesh"))
def generate(
    model: EncoderDecoder,
    tokens: Int[Array, "rows length"],
    is_real: Bool[Array, "rows length"],
    most: int,
    end_id: int,
    mesh: Mesh,
) -> Int[Array, "rows most"]:
    rows = len(tokens)
    memory = model.encode(tokens, is_real[:, :, None] == is_real[:, None, :])

    def next_logits(previous: Int[Array, " rows"], caches: Caches) -> tuple[Array, Caches | None]:
        offsets = (jnp.arange(most) - caches[0].position)[None, None]
        hidden, extended = model.decode(
            previous[:, None], offsets, offsets <= 0, memory, is_real[:, None], caches
        )
        return model.logits(hidden)[:, 0], extended

    first = next_logits(jnp.full(rows, model.config.start_id), model.empty_caches(rows, most))
    return replicated(greedy(next_logits, *first, is_real.any(axis=1), most, end_id), mesh)


class EncoderDecoderEngine(Engine[EncoderDecoder]):
    def longest_input(self, longest_option: int) -> int:
        return self.capacity.longest_row

    def schedule(self, requests: Sequence[Request]) -> list[Step]:
        return list(schedule(requests, self.capacity))

    def launch(self, scheduled: Sequence[Step]) -> Iterator[tuple[list[Answer], jax.Array]]:
        memory = empty_memory(self.model, self.capacity, self.mesh)
        for step in scheduled:
            batch = on_devices(step.batch, self.mesh)
            if isinstance(step, DecoderStep):
                yield step.answers, decode(self.model, memory, batch, self.mesh)
            else:
                memory, done = encode(self.model, memory, batch, step.memory_start, self.mesh)
                yield [], done

    def generate_batch(
        self, inputs: Sequence[Tokens], shape: tuple[int, int], most: int, end_id: int
    ) -> jax.Array:
        batch = on_devices(padded_in_front(inputs, shape), self.mesh)
        return generate(self.model, *batch, most, end_id, self.mesh)
