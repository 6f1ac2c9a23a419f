"""The jitted steps of a decoder alone, sharded over the mesh, and their engine."""

from collections.abc import Iterator, Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh
from jaxtyping import Bool, Float, Int

from zsg_jax.models.gpt2 import Gpt2
from zsg_jax.models.layers import Caches
from zsg_jax.models.llama import Llama
from zsg_jax.records import Request, Tokens
from zsg_jax.scoring.causal_schedule import Readouts, Step, Trees, schedule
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

Decoder = Gpt2 | Llama


@partial(jit_step, static_argnames="mesh")
def forward(model: Decoder, trees: Trees, mesh: Mesh) -> Float[Array, "rows slots width"]:
    tokens, positions, types, descendants = map(jnp.asarray, trees)
    return by_shard(model(tokens, positions, types, ancestors(descendants))[0], mesh)


# Apart from `forward`, so that each number of readouts compiles only the head again.
@partial(jax.jit, static_argnames="mesh")
def read_out(
    model: Decoder, hidden: Float[Array, "rows slots width"], readouts: Readouts, mesh: Mesh
) -> Float[Array, "shards edges"]:
    by_slot = by_shard(hidden.reshape(mesh.shape["data"], -1, hidden.shape[2]), mesh)
    readout_slots, edge_readouts, edge_tokens = map(jnp.asarray, readouts)
    _, parts, size = readout_slots.shape

    def with_part(part: Array, found: Array) -> Array:
        chosen = jax.vmap(lambda shard, at: shard[at])(by_slot, readout_slots[:, part])
        logits = model.logits(chosen)
        own = edge_log_probabilities(logits, edge_readouts % size, edge_tokens)
        return jnp.where(edge_readouts // size == part, own, found)

    return replicated(jax.lax.fori_loop(0, parts, with_part, jnp.zeros(edge_tokens.shape)), mesh)


@partial(jax.jit, static_argnames=("most", "end_id", "mesh"))
def generate(
    model: Decoder,
    tokens: Int[Array, "rows length"],
    is_real: Bool[Array, "rows length"],
    positions: Int[Array, "rows length"],
    types: Int[Array, "rows length"],
    most: int,
    end_id: int,
    mesh: Mesh,
) -> Int[Array, "rows most"]:
    """The padding comes first, so that all rows write the same place of the cache."""
    rows, length = tokens.shape
    place = jnp.arange(length + most)
    is_real = jnp.pad(is_real, ((0, 0), (0, most)), constant_values=True)[:, None]

    def run(
        tokens: Array, positions: Array, types: Array, caches: Caches
    ) -> tuple[Array, Caches | None]:
        own_place = caches[0].position + jnp.arange(tokens.shape[1])
        hidden, extended = model(
            tokens, positions, types, is_real & (place <= own_place[:, None]), caches
        )
        return model.logits(hidden[:, -1:])[:, 0], extended

    def next_logits(previous: Int[Array, " rows"], caches: Caches) -> tuple[Array, Caches | None]:
        position = positions[:, -1:] + 1 + caches[0].position - length
        return run(previous[:, None], position, types[:, -1:], caches)

    first = run(tokens, positions, types, model.empty_caches(rows, length + most))
    return replicated(greedy(next_logits, *first, is_real[:, 0, length - 1], most, end_id), mesh)


class CausalEngine(Engine[Decoder]):
    is_causal = True

    def longest_input(self, longest_option: int) -> int:
        return self.model.config.positions + 1 - longest_option

    def schedule(self, requests: Sequence[Request]) -> list[Step]:
        return list(schedule(requests, self.model.config, self.capacity))

    def launch(self, scheduled: Sequence[Step]) -> Iterator[tuple[list[Answer], jax.Array]]:
        for step in scheduled:
            hidden = forward(self.model, on_devices(step.trees, self.mesh), self.mesh)
            readouts = on_devices(step.readouts, self.mesh)
            yield step.answers, read_out(self.model, hidden, readouts, self.mesh)

    def generate_batch(
        self, inputs: Sequence[Tokens], shape: tuple[int, int], most: int, end_id: int
    ) -> jax.Array:
        placed = [self.model.config.positions_and_types(tokens) for tokens in inputs]
        positions, _ = padded_in_front([positions for positions, _ in placed], shape)
        types, _ = padded_in_front([types for _, types in placed], shape)
        batch = *padded_in_front(inputs, shape), positions, types
        return generate(self.model, *on_devices(batch, self.mesh), most, end_id, self.mesh)
