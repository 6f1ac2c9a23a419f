"""The keys and values of tokens that have already been through a model.

Axis letters: b rows, q queries, m keys, h heads, k head size.
"""

from functools import partial

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, Int


@struct.dataclass
class Cache:
    """The keys and values of the tokens so far, for generation.

    The layers' places follow one another on one axis. With an axis of layers, XLA on a CPU copies
    the whole cache for each new token.
    """

    keys: Float[Array, "b h layers*m k"]
    values: Float[Array, "b h layers*m k"]
    # Where the next tokens go, and which layer is next to bring them.
    position: Int[Array, ""]
    layer: Int[Array, ""]
    layers: int = struct.field(pytree_node=False)

    @classmethod
    def empty(cls, layers: int, shape: tuple[int, int, int, int], dtype: DTypeLike) -> "Cache":
        rows, heads, places, head_size = shape
        zeros = jnp.zeros((rows, heads, layers * places, head_size), dtype)
        return cls(zeros, zeros, jnp.int32(0), jnp.int32(0), layers)

    @property
    def places(self) -> int:
        return self.keys.shape[2] // self.layers

    def extended(
        self, keys: Float[Array, "b h q k"], values: Float[Array, "b h q k"]
    ) -> tuple["Cache", Float[Array, "b h m k"], Float[Array, "b h m k"]]:
        """Takes the next layer's new keys and values, and gives all of that layer's."""
        places = self.places
        start = self.layer * places
        write = partial(
            jax.lax.dynamic_update_slice_in_dim, start_index=start + self.position, axis=2
        )
        read = partial(jax.lax.dynamic_slice_in_dim, start_index=start, slice_size=places, axis=2)
        layer = (self.layer + 1) % self.layers
        position = jnp.where(layer == 0, self.position + keys.shape[2], self.position)
        cache = Cache(
            write(self.keys, keys), write(self.values, values), position, layer, self.layers
        )
        return cache, read(cache.keys), read(cache.values)

    def distances(self, positions: Int[Array, "b q"], keys: int) -> Int[Array, "#b q m"]:
        """From each key that `extended` gives to each new token."""
        own = self.position + jnp.arange(positions.shape[1])
        return (own[:, None] - jnp.arange(keys))[None]

    def spread(self, shifts: Int[Array, " rows"], places: int) -> "Cache":
        """A full cache with a row on each shard, as the beginning of a longer one with many rows.
        Each row has it so many places further on."""
        shards, heads, _, head_size = self.keys.shape
        filled = self.places
        sources = (jnp.arange(places) - shifts.reshape(shards, -1, 1)).clip(0, filled - 1)

        def of_shard(kept: Array, at: Int[Array, "b m"]) -> Array:
            by_layer = kept.reshape(heads, self.layers, filled, head_size)
            return jnp.moveaxis(by_layer[:, :, at], 2, 0)

        keys, values = (
            jax.vmap(of_shard)(kept, sources).reshape(len(shifts), heads, -1, head_size)
            for kept in (self.keys, self.values)
        )
        return Cache(keys, values, self.position, self.layer, self.layers)


@struct.dataclass
class StemCache(Cache):
    """A full cache with a row on each shard, which all rows of the shard read and none writes."""

    def extended(
        self, keys: Float[Array, "b h q k"], values: Float[Array, "b h q k"]
    ) -> tuple["Cache", Float[Array, "b h m k"], Float[Array, "b h m k"]]:
        places = self.places

        def joined(stems: Array, own: Array) -> Array:
            stems = jax.lax.dynamic_slice_in_dim(stems, self.layer * places, places, axis=2)
            return jnp.concatenate([stems.repeat(len(own) // len(stems), axis=0), own], axis=2)

        layer = (self.layer + 1) % self.layers
        cache = StemCache(self.keys, self.values, self.position, layer, self.layers)
        return cache, joined(self.keys, keys), joined(self.values, values)

    def distances(self, positions: Int[Array, "b q"], keys: int) -> Int[Array, "#b q m"]:
        in_stem = jnp.tile(jnp.arange(keys - positions.shape[1]), (len(positions), 1))
        return positions[:, :, None] - jnp.concatenate([in_stem, positions], axis=1)[:, None, :]
