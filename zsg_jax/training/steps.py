"""The model to be trained, its loss and its update."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.sharding import Mesh

from zsg_jax.models.config import Gpt2Config
from zsg_jax.models.gpt2 import Dropout, Gpt2
from zsg_jax.models.weights import named_weights, with_values
from zsg_jax.scoring.on_device import ancestors, edge_log_probabilities
from zsg_jax.settings import TrainSettings
from zsg_jax.training.batches import Batch

# By their dotted names, in float32.
Weights = dict[str, Array]


def segmented(stock: Gpt2) -> tuple[Gpt2Config, Weights]:
    """The config and first weights of a GPT-2 with markers, types and a second position table."""
    config = dataclasses.replace(
        stock.config, vocabulary_size=stock.config.vocabulary_size + 3, segmented=True
    )
    weights = {name: weight[...] for name, weight in named_weights(stock)}
    embedding, positions = weights["embedding"], weights["positions"]
    # The mean embedding leaves the model's predictions nearly as they were.
    markers = jnp.tile(embedding.mean(axis=0), (3, 1))
    return config, weights | {
        "embedding": jnp.concatenate([embedding, markers]),
        "positions": jnp.concatenate([positions, positions]),
        "types": jnp.zeros_like(markers),
    }


def model_with(skeleton: Gpt2, weights: Weights, mesh: Mesh) -> Gpt2:
    """`skeleton` is the model without values. Products take its dtype."""
    return with_values(skeleton, mesh, lambda name, wanted: weights[name].astype(wanted.dtype))


def make_optimiser(settings: TrainSettings) -> optax.GradientTransformation:
    warmup = min(max(1, round(settings.warmup * settings.steps)), settings.steps - 1)
    peak = settings.learning_rate
    rate = optax.warmup_cosine_decay_schedule(peak / (warmup + 1), peak, warmup, settings.steps)

    def decays(weights: Weights) -> dict[str, bool]:
        return {name: not name.endswith(("bias", "scale")) for name in weights}

    adamw = optax.adamw(rate, weight_decay=settings.weight_decay, mask=decays)
    return optax.chain(optax.clip_by_global_norm(settings.clip_norm), adamw)


def make_steps(
    skeleton: Gpt2, optimiser: optax.GradientTransformation, dropout_rate: float, mesh: Mesh
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """`accumulate` adds a batch's loss and gradient to a total, and `update` applies that."""

    def loss(weights: Weights, batch: Batch, key: Array) -> Array:
        model = model_with(skeleton, weights, mesh)
        tokens, positions, types, descendants, readouts, targets, shares = map(jnp.asarray, batch)
        dropout = Dropout(dropout_rate, key) if dropout_rate else None
        hidden, _ = model(tokens, positions, types, ancestors(descendants), dropout=dropout)
        logits = model.logits(jax.vmap(lambda row, at: row[at])(hidden, readouts))
        own = jnp.broadcast_to(jnp.arange(targets.shape[1]), targets.shape)
        return -(edge_log_probabilities(logits, own, targets) * shares).sum()

    @partial(jax.jit, donate_argnames="total")
    def accumulate(weights: Weights, batch: Batch, key: Array, total: Any) -> Any:
        return jax.tree.map(jnp.add, total, jax.value_and_grad(loss)(weights, batch, key))

    @partial(jax.jit, donate_argnames=("weights", "state", "total"))
    def update(weights: Weights, state: Any, total: Any) -> tuple[Weights, Any, Any, Array]:
        changes, state = optimiser.update(total[1], state, weights)
        # The total's buffers come back as zeros: fresh ones would cost a page fault for each page.
        zeros = jax.tree.map(jnp.zeros_like, total)
        return optax.apply_updates(weights, changes), state, zeros, total[0]  # type: ignore[return-value]

    return accumulate, update
