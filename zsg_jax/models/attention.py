"""The arithmetic that both models share: products, masks, attention and its cache.

Activations are float32 throughout. Only the operands of products take the weights' dtype.
Axis letters: b rows, q queries, m keys, h heads, k head size.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, Int

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
    "silu": jax.nn.silu,
}


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _einsum(equation: str, left: Array, right: Array) -> Array:
    # Unless told otherwise, TPUs and recent GPUs round float32 operands to bfloat16 or TF32.
    precision = jax.lax.Precision.HIGHEST if right.dtype == jnp.float32 else None
    return jnp.einsum(equation, left, right, precision=precision, preferred_element_type="float32")


def _einsum_backward(
    equation: str, operands: tuple[Array, Array], gradient: Array
) -> tuple[Array, Array]:
    """JAX's own rule would multiply in float32, which is the gradient's dtype."""
    left, right = operands
    a, b, out = equation.replace("->", ",").split(",")

    def gradient_for(own: str, other: str, operand: Array) -> Array:
        # A CPU multiplies bfloat16 only if the left factor's summed axes come last, and XLA swaps
        # the factors of a product that is then transposed. So we choose and turn the left one.
        factors = [(out, gradient), (other, operand)]
        leading = next(axis for axis in own if (axis in out) != (axis in other))
        (first, turned), (second, kept) = factors if leading in out else factors[::-1]
        axes = "".join(sorted(first, key=lambda axis: (axis not in own, axis not in second)))
        turned = jax.lax.optimization_barrier(
            jnp.einsum(f"{first}->{axes}", turned).astype(operand.dtype)
        )
        found = _einsum(f"{axes},{second}->{own}", turned, kept.astype(operand.dtype))
        return found.astype(operand.dtype)

    return gradient_for(a, b, right), gradient_for(b, a, left)


_einsum.defvjp(lambda equation, *pair: (_einsum(equation, *pair), pair), _einsum_backward)


def product(equation: str, left: Array, right: Array) -> Array:
    """An einsum in the dtype of `right`, summed in float32."""
    return _einsum(equation, left.astype(right.dtype), right)


def mask_bias(visible: Bool[Array, "b q m"]) -> Float[Array, "b 1 q m"]:
    # Finite, so that padding which sees nothing gets a meaningless value instead of a NaN.
    return jnp.where(visible, 0.0, -1e30)[:, None]


def softmax_parts(
    scores: Float[Array, "b h q m"],
) -> tuple[Float[Array, "b h q m"], Float[Array, "b h q 1"]]:
    """Numerator and denominator: dividing after the values are mixed saves a pass over `scores`."""
    numerator = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    return numerator, numerator.sum(axis=-1, keepdims=True)


def attend(
    queries: Float[Array, "b q h k"],
    keys: Float[Array, "b h m k"],
    values: Float[Array, "b h m k"],
    bias: Float[Array, "b #h q m"],
    kept: Float[Array, "b h q m"] | None = None,
) -> Float[Array, "b q h k"]:
    """`kept` is the dropout mask of training."""
    attention, total = softmax_parts(product("bqhk,bhmk->bhqm", queries, keys) + bias)
    if kept is not None:
        attention *= kept
    return (product("bhqm,bhmk->bhqk", attention, values) / total).swapaxes(1, 2)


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

    def extended(
        self, keys: Float[Array, "b h q k"], values: Float[Array, "b h q k"]
    ) -> tuple["Cache", Float[Array, "b h m k"], Float[Array, "b h m k"]]:
        """Takes the next layer's new keys and values, and gives all of that layer's."""
        places = self.keys.shape[2] // self.layers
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
