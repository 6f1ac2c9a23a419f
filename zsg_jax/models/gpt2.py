"""GPT-2 on packed rows. The caller says where each token stands and which tokens it sees.

Axis letters: b rows, q and m positions, d width, h heads, k head size, f MLP width, v vocabulary.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, Int

from zsg_jax.models.arithmetic import ACTIVATIONS, Computing
from zsg_jax.models.attention import Mask, attend
from zsg_jax.models.cache import Cache
from zsg_jax.models.config import Gpt2Config
from zsg_jax.models.layers import Caches, Layers
from zsg_jax.models.weights import CentresHead, declare


class Dropout(NamedTuple):
    rate: float
    # One for each row, which so loses the same units on whichever device it lies.
    keys: Array

    def at(self, site: int | Array) -> "Dropout":
        return Dropout(self.rate, jax.vmap(jax.random.fold_in, (0, None))(self.keys, site))

    def mask(self, site: int, shape: Sequence[int]) -> Array:
        of_row = partial(jax.random.bernoulli, p=1 - self.rate, shape=shape[1:])
        return jax.vmap(of_row)(self.at(site).keys) / (1 - self.rate)


def _dropped(x: Array, dropout: Dropout | None, site: int) -> Array:
    return x if dropout is None else x * dropout.mask(site, x.shape)


class Norm(nnx.Module):
    def __init__(self, config: Gpt2Config, **layers: int):
        self.scale = declare(jnp.float32, **layers, width=config.width)
        self.bias = declare(jnp.float32, **layers, width=config.width)
        self.epsilon = config.norm_epsilon

    def __call__(self, x: Float[Array, "b q d"]) -> Float[Array, "b q d"]:
        x -= x.mean(axis=-1, keepdims=True)
        variance = jnp.square(x).mean(axis=-1, keepdims=True)
        return x * jax.lax.rsqrt(variance + self.epsilon) * self.scale[...] + self.bias[...]


class Linear(Computing):
    def __init__(
        self, dtype: DTypeLike, layers: int, inputs: dict[str, int], outputs: dict[str, int]
    ):
        self.kernel = declare(dtype, layers=layers, **inputs, **outputs)
        self.bias = declare(jnp.float32, layers=layers, **outputs)

    def __call__(self, equation: str, x: Array) -> Array:
        return self.arithmetic.inner_product(equation, x, self.kernel[...]) + self.bias[...]


class OutputLinear(Linear):
    def __call__(self, equation: str, x: Array) -> Array:
        return self.arithmetic.output_product(equation, x, self.kernel[...]) + self.bias[...]


class Layer(Computing):
    """Holds the weights of several layers, on a leading axis that `Layers` strips."""

    def __init__(self, config: Gpt2Config, dtype: DTypeLike, layers: int):
        linear = partial(Linear, dtype, layers)
        width, mlp = {"width": config.width}, {"mlp": config.mlp_width}
        heads = {"heads": config.heads, "head_size": config.head_size}
        self.attention_norm = Norm(config, layers=layers)
        self.query, self.key, self.value = (linear(width, heads) for _ in range(3))
        self.out = OutputLinear(dtype, layers, heads, width)
        self.mlp_norm = Norm(config, layers=layers)
        self.up, self.down = linear(width, mlp), OutputLinear(dtype, layers, mlp, width)
        self.activation = config.activation

    def __call__(
        self,
        x: Float[Array, "b q d"],
        cache: Cache | None,
        number: Int[Array, ""],
        mask: Mask,
        dropout: Dropout | None,
    ) -> tuple[Float[Array, "b q d"], Cache | None]:
        dropout = dropout and dropout.at(number + 1)
        normed = self.attention_norm(x)
        queries, keys, values = (
            linear("bqd,dhk->bqhk", normed) for linear in (self.query, self.key, self.value)
        )
        dtype = self.arithmetic.operand_dtype(self.key.kernel.dtype)
        keys, values = (each.swapaxes(1, 2).astype(dtype) for each in (keys, values))
        if cache is not None:
            cache, keys, values = cache.extended(keys, values)
        kept = dropout and dropout.mask(0, (*keys.shape[:2], x.shape[1], keys.shape[2]))
        queries *= queries.shape[-1] ** -0.5
        mixed = attend(self.arithmetic, queries, keys, values, mask, kept=kept)
        x += _dropped(self.out("bqhk,hkd->bqd", mixed), dropout, 1)
        hidden = ACTIVATIONS[self.activation](self.up("bqd,df->bqf", self.mlp_norm(x)))
        return x + _dropped(self.down("bqf,fd->bqd", hidden), dropout, 2), cache


class Gpt2(Computing, CentresHead):
    """Built without values: `zsg_jax.models.weights.with_values` supplies them."""

    def __init__(self, config: Gpt2Config, dtype: DTypeLike, scanned: bool):
        table = partial(declare, jnp.float32)
        self.config = config
        self.embedding = declare(dtype, rows=config.vocabulary_size, width=config.width)
        position_tables = 2 if config.segmented else 1
        self.positions = table(rows=position_tables * config.positions, width=config.width)
        self.types = table(rows=3, width=config.width) if config.segmented else None
        self.layers = Layers(partial(Layer, config, dtype), config.layers, scanned)
        self.norm = Norm(config)
        rows, width = config.vocabulary_size, config.width
        self.head = None if config.tied_head else declare(dtype, rows=rows, width=width)

    def empty_caches(self, rows: int, places: int) -> Caches:
        shape = rows, self.config.heads, places, self.config.head_size
        return self.layers.empty_caches(shape, self.arithmetic.operand_dtype(self.embedding.dtype))

    def __call__(
        self,
        tokens: Int[Array, "b q"],
        positions: Int[Array, "b q"],
        types: Int[Array, "b q"],
        visible: Bool[Array, "b q m"],
        caches: Caches | None = None,
        dropout: Dropout | None = None,
    ) -> tuple[Float[Array, "b q d"], Caches | None]:
        x = self.embedding[...][tokens] + self.positions[...][positions]
        if self.types is not None:
            x += self.types[...][types]
        mask = Mask(visible).for_all_layers(self.arithmetic)
        x, caches = self.layers(_dropped(x, dropout, 0), caches, mask, dropout)
        return self.norm(x), caches

    def head_weight(self) -> nnx.Param:
        return self.embedding if self.head is None else self.head

    def logits(self, x: Float[Array, "b q d"]) -> Float[Array, "b q v"]:
        return self.arithmetic.product("bqd,vd->bqv", x, self.head_values())
