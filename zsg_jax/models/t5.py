"""T5 1.0 and 1.1 for inference on packed rows. The caller says which token sees which.

The parts of a layer hold the weights of several layers, on a leading axis that `Layers` strips.

Axis letters: b rows, q queries, n and m keys, d width, h heads, k head size, f MLP width,
v vocabulary.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, Int

from zsg_jax.models.arithmetic import ACTIVATIONS, Computing
from zsg_jax.models.attention import (
    Mask,
    Memory,
    attend,
    attend_folded,
    band_offsets,
    block_size,
    folding_pays,
)
from zsg_jax.models.cache import Cache
from zsg_jax.models.config import T5Config
from zsg_jax.models.layers import Caches, Layers
from zsg_jax.models.weights import declare


class Norm(nnx.Module):
    """Root-mean-square normalisation."""

    def __init__(self, config: T5Config, **layers: int):
        self.scale = declare(jnp.float32, **layers, width=config.width)
        self.epsilon = config.norm_epsilon

    def __call__(self, x: Float[Array, "b q d"]) -> Float[Array, "b q d"]:
        mean_square = jnp.square(x).mean(axis=-1, keepdims=True)
        return x * jax.lax.rsqrt(mean_square + self.epsilon) * self.scale[...]


class Mlp(Computing):
    def __init__(self, config: T5Config, dtype: DTypeLike, layers: int):
        widening = partial(declare, dtype, layers=layers, width=config.width, mlp=config.mlp_width)
        self.norm = Norm(config, layers=layers)
        self.gate = widening() if config.gated else None
        self.up = widening()
        self.down = declare(dtype, layers=layers, mlp=config.mlp_width, width=config.width)
        self.activation = config.activation

    def __call__(self, x: Float[Array, "b q d"]) -> Float[Array, "b q d"]:
        x = self.norm(x)
        activate = ACTIVATIONS[self.activation]
        hidden = self.arithmetic.inner_product("bqd,df->bqf", x, self.up[...])
        if self.gate is None:
            hidden = activate(hidden)
        else:
            hidden *= activate(self.arithmetic.inner_product("bqd,df->bqf", x, self.gate[...]))
        return self.arithmetic.output_product("bqf,fd->bqd", hidden, self.down[...])


class Attention(Computing):
    """Attention as T5 has it: the scores are not divided by the root of the head size."""

    def __init__(self, config: T5Config, dtype: DTypeLike, layers: int):
        heads = {"heads": config.heads, "head_size": config.head_size}
        projection = partial(declare, dtype, layers=layers, width=config.width, **heads)
        self.norm = Norm(config, layers=layers)
        self.query = projection()
        self.key = projection()
        self.value = projection()
        self.out = declare(dtype, layers=layers, **heads, width=config.width)

    def to_itself(
        self, x: Float[Array, "b q d"], mask: Mask, cache: Cache | None
    ) -> tuple[Float[Array, "b q d"], Cache | None]:
        x = self.norm(x)
        queries = self._project(x, self.query)
        keys, values = self._keys_and_values(x)
        if cache is not None:
            cache, keys, values = cache.extended(keys, values)
        return self._output(attend(self.arithmetic, queries, keys, values, mask)), cache

    def to_memory(
        self, x: Float[Array, "b q d"], memory: Float[Array, "b m d"], mask: Mask
    ) -> Float[Array, "b q d"]:
        queries = self._project(self.norm(x), self.query)
        if folding_pays(queries.shape, memory.shape, self.arithmetic.flops_per_byte):
            key, value = self.key[...], self.value[...]
            return self._output(attend_folded(self.arithmetic, queries, memory, key, value, mask))
        return self._output(attend(self.arithmetic, queries, *self._keys_and_values(memory), mask))

    def _project(self, x: Float[Array, "b q d"], weight: nnx.Param) -> Float[Array, "b q h k"]:
        return self.arithmetic.inner_product("bqd,dhk->bqhk", x, weight[...])

    def _output(self, mixed: Float[Array, "b q h k"]) -> Float[Array, "b q d"]:
        return self.arithmetic.output_product("bqhk,hkd->bqd", mixed, self.out[...])

    def _keys_and_values(
        self, x: Float[Array, "b m d"]
    ) -> tuple[Float[Array, "b h m k"], Float[Array, "b h m k"]]:
        dtype = self.arithmetic.operand_dtype(self.key.dtype)
        keys, values = (
            self._project(x, weight).swapaxes(1, 2).astype(dtype)
            for weight in (self.key, self.value)
        )
        return keys, values


class PositionBias(Computing):
    def __init__(self, config: T5Config, **layers: int):
        self.table = declare(
            jnp.float32, **layers, heads=config.heads, buckets=config.position_buckets
        )

    def __call__(self, buckets: Int[Array, "b q n"]) -> Float[Array, "b h q n"]:
        table = self.table[...]
        if self.arithmetic.one_hot_bias:
            chosen = jax.nn.one_hot(buckets, table.shape[1])
            return jnp.einsum("bqnt,ht->bhqn", chosen, table, precision="highest")
        return table[:, buckets].swapaxes(0, 1)


class Layer(nnx.Module):
    def __init__(self, config: T5Config, dtype: DTypeLike, layers: int, *, decoder: bool):
        self.position_bias = PositionBias(config, layers=layers) if config.bias_per_layer else None
        self.self_attention = Attention(config, dtype, layers)
        self.cross_attention = Attention(config, dtype, layers) if decoder else None
        self.mlp = Mlp(config, dtype, layers)

    def __call__(
        self,
        x: Float[Array, "b q d"],
        cache: Cache | None,
        number: Int[Array, ""],
        buckets: Int[Array, "#b q n"],
        mask: Mask,
        memory: Memory | None,
    ) -> tuple[Float[Array, "b q d"], Cache | None]:
        if self.position_bias is not None:
            mask = Mask(mask.visible, self.position_bias(buckets))
        attended, cache = self.self_attention.to_itself(x, mask, cache)
        x += attended
        if self.cross_attention is not None and memory is not None:
            x += self.cross_attention.to_memory(x, *memory)
        return x + self.mlp(x), cache


class Stack(Computing):
    """The encoder or the decoder."""

    def __init__(self, config: T5Config, dtype: DTypeLike, scanned: bool, *, decoder: bool):
        layers = config.decoder_layers if decoder else config.encoder_layers
        self.position_bias = None if config.bias_per_layer else PositionBias(config)
        self.layers = Layers(partial(Layer, config, dtype, decoder=decoder), layers, scanned)
        self.norm = Norm(config)

    def __call__(
        self,
        x: Float[Array, "b q d"],
        buckets: Int[Array, "#b q n"],
        visible: Bool[Array, "#b q n"],
        memory: Memory | None = None,
        caches: Caches | None = None,
    ) -> tuple[Float[Array, "b q d"], Caches | None]:
        mask = Mask(visible)
        if self.position_bias is not None:
            mask = Mask(visible, self.position_bias(buckets)).for_all_layers(self.arithmetic)
        x, caches = self.layers(x, caches, buckets, mask, memory)
        return self.norm(x), caches


class T5(Computing):
    """Built without values: `zsg_jax.models.weights.with_values` supplies them."""

    def __init__(self, config: T5Config, dtype: DTypeLike, scanned: bool):
        width, tokens = config.width, config.token_axis
        self.config = config
        self.embedding = declare(dtype, **tokens, width=width)
        own = config.own_decoder_embedding
        self.decoder_embedding = declare(dtype, **tokens, width=width) if own else None
        self.encoder = Stack(config, dtype, scanned, decoder=False)
        self.decoder = Stack(config, dtype, scanned, decoder=True)
        self.head = None if config.tied_head else declare(dtype, width=width, **tokens)

    @property
    def memory_dtype(self) -> jnp.dtype:
        return self.arithmetic.operand_dtype(self.embedding.dtype)

    def encode(
        self, tokens: Int[Array, "b m"], visible: Bool[Array, "b m m"]
    ) -> Float[Array, "b m d"]:
        """Positions are relative, so inputs that share a row need none of their own."""
        rows, length = tokens.shape
        size = block_size(self.arithmetic, rows * self.config.heads, length, length)
        buckets = self._buckets(band_offsets(size, length), bidirectional=True)
        return self.encoder(self._embed(tokens), buckets, visible)[0].astype(self.memory_dtype)

    def decode(
        self,
        tokens: Int[Array, "b q"],
        offsets: Int[Array, "#b q n"],
        visible: Bool[Array, "#b q n"],
        memory: Float[Array, "b m d"],
        memory_visible: Bool[Array, "b q m"],
        caches: Caches | None = None,
    ) -> tuple[Float[Array, "b q d"], Caches | None]:
        """`offsets` are each key's position minus its query's. The keys are the tokens themselves
        or, with caches, their places."""
        buckets = self._buckets(offsets, bidirectional=False)
        encoded = memory, Mask(memory_visible)
        embedded = self._embed(tokens, self.decoder_embedding)
        return self.decoder(embedded, buckets, visible, encoded, caches)

    def logits(self, x: Float[Array, "b q d"]) -> Float[Array, "b q v"]:
        if self.config.scale_outputs:
            x *= self.config.width**-0.5
        if self.head is None:
            return self.arithmetic.product("bqd,vd->bqv", x, self.embedding[...])
        return self.arithmetic.product("bqd,dv->bqv", x, self.head[...])

    def empty_caches(self, rows: int, places: int) -> Caches:
        shape = rows, self.config.heads, places, self.config.head_size
        return self.decoder.layers.empty_caches(shape, self.memory_dtype)

    def _embed(
        self, tokens: Int[Array, "b q"], table: nnx.Param | None = None
    ) -> Float[Array, "b q d"]:
        return (self.embedding if table is None else table)[...][tokens].astype(jnp.float32)

    def _buckets(self, offsets: Int[Array, "b q n"], *, bidirectional: bool) -> Int[Array, "b q n"]:
        reach = self.config.max_distance
        table = bucket_of(
            np.arange(-reach, reach + 1),
            buckets=self.config.position_buckets,
            max_distance=reach,
            bidirectional=bidirectional,
        )
        # A sum of the table's few steps, as a gather is slow on a TPU.
        steps = np.diff(table)
        (borders,) = steps.nonzero()
        return table[0] + ((offsets[..., None] > borders - reach) * steps[borders]).sum(axis=-1)


def bucket_of(
    offset: Int[np.ndarray, "*shape"], *, buckets: int, max_distance: int, bidirectional: bool
) -> Int[np.ndarray, "*shape"]:
    """The bucket of each key's position minus its query's: exact if near, logarithmic if far."""
    if bidirectional:
        buckets //= 2
        first_bucket = np.where(offset > 0, buckets, 0)
        distance = np.abs(offset)
    else:
        first_bucket, distance = np.zeros_like(offset), np.maximum(-offset, 0)
    exact = buckets // 2
    # On the host, so that every device draws the same borders. Distances such as 16 and 64 lie
    # right on one, and the nudge keeps rounding from moving them a bucket down.
    share = np.log(np.maximum(distance, exact) / exact) / np.log(max_distance / exact)
    far = exact + np.floor(share * (buckets - exact) + 1e-9).astype(offset.dtype)
    return first_bucket + np.where(distance < exact, distance, np.minimum(far, buckets - 1))
