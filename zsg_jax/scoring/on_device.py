"""What the jitted steps of both models share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh
from jaxtyping import Bool, Float, Int

from zsg_jax.models.layers import Caches
from zsg_jax.models.weights import sharding_of

# What `greedy` writes in place of a token when the logits are not finite.
NOT_FINITE = -1
# As an option's last token, this stands for whichever token is likeliest there.
LIKELIEST = -1

# Other devices ignore these.
GPU_OPTIONS = {
    # cuBLAS adds a block's output to the residual stream as it multiplies. XLA's own kernels for
    # products leave most of those sums to a further pass through memory.
    "xla_gpu_enable_triton_gemm": False,
    # XLA would merge the products that make queries, keys and values, and then copy the three apart
    # again for the attention kernel.
    "xla_gpu_dot_merger_threshold_mb": 0,
}
jit_step = partial(jax.jit, compiler_options=GPU_OPTIONS)


def by_shard(x: Array, mesh: Mesh) -> Array:
    return _placed(x, sharding_of(mesh, "batch"))


def replicated(x: Array, mesh: Mesh) -> Array:
    """On every device, so that every host can read all of it."""
    return _placed(x, sharding_of(mesh))


def _placed(x: Array, sharding: jax.sharding.Sharding) -> Array:
    with jax.disable_jit(False):  # Or a step that streams its weights would pass over this.
        return jax.lax.with_sharding_constraint(x, sharding)


def ancestors(descendants: Int[Array, "rows slots"]) -> Bool[Array, "rows slots slots"]:
    """Whether the second slot is the first itself, or on the way to it from its tree's root."""
    slot = jnp.arange(descendants.shape[1])
    behind = slot[:, None] - slot[None, :]
    return (behind >= 0) & (behind <= descendants[:, None, :])


def edge_log_probabilities(
    logits: Float[Array, "rows slots vocabulary"],
    edge_slots: Int[Array, "rows edges"],
    edge_tokens: Int[Array, "rows edges"],
) -> Float[Array, "rows edges"]:
    chosen = jax.vmap(lambda row, slots, ids: row[slots, ids])(logits, edge_slots, edge_tokens)
    highest = jax.lax.stop_gradient(logits.max(axis=-1))
    total = jnp.log(jnp.exp(logits - highest[..., None]).sum(axis=-1))
    highest, total = (jnp.take_along_axis(each, edge_slots, axis=1) for each in (highest, total))
    return jnp.where(edge_tokens == LIKELIEST, 0, chosen - highest) - total


def greedy(
    next_logits: Callable[[Int[Array, " rows"], Caches], tuple[Array, Any]],
    logits: Float[Array, "rows vocabulary"],
    caches: Any,
    running: Bool[Array, " rows"],
    most: int,
    end_id: int,
) -> Int[Array, "rows most"]:
    """Takes the likeliest token until every row has ended. After its end, a row has `end_id`."""

    def choose(logits: Array, running: Array) -> Array:
        token = jnp.where(jnp.isfinite(logits.max(axis=-1)), logits.argmax(axis=-1), NOT_FINITE)
        return jnp.where(running, token, end_id)

    def goes_on(state: tuple) -> Array:
        count, written, _ = state
        return (count < most) & (written[:, count - 1] != end_id).any()

    def step(state: tuple) -> tuple:
        count, written, caches = state
        previous = written[:, count - 1]
        logits, caches = next_logits(previous, caches)
        return count + 1, written.at[:, count].set(choose(logits, previous != end_id)), caches

    written = jnp.full((len(running), most), end_id).at[:, 0].set(choose(logits, running))
    return jax.lax.while_loop(goes_on, step, (1, written, caches))[1]
