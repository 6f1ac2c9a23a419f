"""A model's layers, held in blocks whose weights have a leading axis of layers."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import DTypeLike

from zsg_jax.models.cache import Cache
from zsg_jax.models.weights import named_weights

Caches = tuple[Cache, ...]
# What `remainder_of` makes of some of a block's weights, by their names within the block.
Remainders = dict[str, Array]


@dataclass(frozen=True, eq=False)
class StreamedRemainders:
    # For each block: sends the devices the remainders of its layer of this number.
    of_layer: Sequence[Callable[[int], Remainders]]


class Layers(nnx.Module):
    """Accelerators scan one block of all the layers, and so compile only one layer.

    On a CPU each layer is a block of its own: there, a scan copies every layer's weights out of the
    stack each time, and widens bfloat16 to float32 on the way.

    With remainders, each layer gets its float32 weights back while it runs. They are held for every
    block, or else streamed.
    """

    remainders: list[Remainders] | None = None
    streamed: StreamedRemainders | None = None

    def __init__(self, make_block: Callable[[int], nnx.Module], layers: int, scanned: bool):
        self.block_size = layers if scanned else 1
        self.blocks = nnx.List(
            [make_block(self.block_size) for _ in range(layers // self.block_size)]
        )

    def __call__(
        self, x: Array, caches: Caches | None, *shared: Any
    ) -> tuple[Array, Caches | None]:
        """Calls each `layer(x, cache, its number, *shared)`, which returns `x` and the cache."""
        updated = []
        for number, block in enumerate(self.blocks):
            numbers = number * self.block_size + jnp.arange(self.block_size)
            cache = caches[number] if caches else None
            if self.streamed:
                of_layer = self.streamed.of_layer[number]
                x, cache = _streamed_through_block(block, of_layer, x, cache, numbers, shared)
            else:
                remainders = self.remainders[number] if self.remainders else {}
                x, cache = _through_block(block, remainders, x, cache, numbers, shared)
            updated.append(cache)
        return x, caches and tuple(updated)

    def empty_caches(self, shape: tuple[int, int, int, int], dtype: DTypeLike) -> Caches:
        """`shape` is rows, heads, places and head size."""
        return tuple(Cache.empty(self.block_size, shape, dtype) for _ in self.blocks)


@jax.jit  # Traced once, however many blocks there are.
def _through_block(
    block: Any, remainders: Remainders, x: Array, cache: Cache | None, numbers: Array, shared: tuple
) -> tuple:
    def apply(carried: tuple, numbered: tuple[Array, Any, Remainders]) -> tuple[tuple, None]:
        number, layer, its_remainders = numbered
        if its_remainders:
            layer = _restored(layer, its_remainders)
        return layer(*carried, number, *shared), None

    layers = numbers, block, remainders
    return jax.lax.scan(apply, (x, cache), layers, unroll=len(numbers) == 1)[0]


def _streamed_through_block(
    block: Any,
    remainders_of: Callable[[int], Remainders],
    x: Array,
    cache: Cache | None,
    numbers: Array,
    shared: tuple,
) -> tuple:
    """The host has to act between layers, so the caller runs with `jax.jit` turned off."""
    with jax.disable_jit(False):
        for at in range(len(numbers)):
            remainders = remainders_of(at)  # While the layer before still runs.
            x.block_until_ready()  # Or the remainders of all layers might pile up on the devices.
            x, cache = through_layer(block, at, remainders, x, cache, numbers, shared)
    return x, cache


@jax.jit
def through_layer(
    block: Any,
    at: int,
    remainders: Remainders,
    x: Array,
    cache: Cache | None,
    numbers: Array,
    shared: tuple,
) -> tuple:
    """One layer of a block, with the remainders of that layer alone."""
    layer, numbers = jax.tree.map(
        lambda stacked: jax.lax.dynamic_slice_in_dim(stacked, at, 1), (block, numbers)
    )
    return _through_block(layer, remainders, x, cache, numbers, shared)


def remainder_of(values: np.ndarray) -> np.ndarray:
    """How many steps of float32 lie between each value and its bfloat16 rounding, in 16 bits. A
    value exactly half-way may lie one further, and then comes back one step off."""
    # Only the arrays' own methods, so that a JAX array stays on its devices.
    exact = values.astype(np.float32, copy=False)
    rounded = values.astype(jnp.bfloat16).astype(np.float32)
    steps = exact.view(np.int32) - rounded.view(np.int32)
    return steps.clip(max=np.iinfo(np.int16).max).astype(np.int16)


def _restored(layer: nnx.Module, remainders: Remainders) -> nnx.Module:
    layer = nnx.clone(layer)
    for name, weight in named_weights(layer):
        if name in remainders:
            bits = jax.lax.bitcast_convert_type(weight[...], jnp.int16).astype(jnp.int32) << 16
            weight.set_value(jax.lax.bitcast_convert_type(bits + remainders[name], jnp.float32))
    return layer


def is_streamed(model: nnx.Module) -> bool:
    return any(isinstance(part, Layers) and part.streamed for _, part in nnx.iter_graph(model))


def without_block(name: str, shape: tuple[int, ...]) -> tuple[str, int]:
    """`layers.blocks.3.up` as `layers.up`, and the number of the block's first layer."""
    if match := re.search(r"blocks\.(\d+)\.", name):
        return name.replace(match[0], ""), int(match[1]) * shape[0]
    return name, 0
