"""The model to be trained, its loss and its update."""

import dataclasses
import re
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from zsg_jax.models.config import Gpt2Config
from zsg_jax.models.gpt2 import Dropout, Gpt2
from zsg_jax.models.weights import named_weights, sharding_of, with_values
from zsg_jax.scoring.on_device import ancestors
from zsg_jax.settings import TrainSettings
from zsg_jax.training.batches import NO_RIVAL, Batch

# By their dotted names, in float32.
Weights = dict[str, Array]


def weights_of(model: Gpt2) -> Weights:
    return {name: weight[...] for name, weight in named_weights(model)}


def segmented(stock: Gpt2) -> tuple[Gpt2Config, Weights]:
    """The config and first weights of a GPT-2 with markers, types and a second position table."""
    config = dataclasses.replace(
        stock.config, vocabulary_size=stock.config.vocabulary_size + 3, segmented=True
    )
    weights = weights_of(stock)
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
    model = with_values(skeleton, mesh, lambda name, wanted: weights[name].astype(wanted.dtype))
    if model.embedding.dtype == jnp.bfloat16:
        rows = weights["embedding"]
        model.centred_head = nnx.data((rows - rows.mean(axis=0)).astype(jnp.bfloat16))
    return model


def make_optimiser(settings: TrainSettings) -> optax.GradientTransformation:
    warmup = min(max(1, round(settings.warmup * settings.steps)), settings.steps - 1)
    peak = settings.learning_rate
    rate = optax.warmup_cosine_decay_schedule(peak / (warmup + 1), peak, warmup, settings.steps)

    def decays(weights: Weights) -> dict[str, bool]:
        return {name: not name.endswith(("bias", "scale")) for name in weights}

    adamw = optax.adamw(rate, weight_decay=settings.weight_decay, mask=decays)
    return optax.chain(optax.clip_by_global_norm(settings.clip_norm), adamw)


def split(weights: Weights, layers: int, settings: TrainSettings) -> tuple[Weights, Weights]:
    """The weights that training changes, and the frozen ones. No gradient is computed below the
    lowest that changes."""
    frozen_layers = min(round(settings.frozen_share * layers), layers - 1)

    def changes(name: str) -> bool:
        in_layer = re.fullmatch(r"layers\.blocks\.(\d+)\.(\w+)\.\w+", name)
        if not in_layer:
            return settings.tuned == "all" or name.startswith("norm.")
        is_tuned = settings.tuned != "attention" or in_layer[2] not in ("up", "down")
        return is_tuned and int(in_layer[1]) >= frozen_layers

    tuned = {name: weight for name, weight in weights.items() if changes(name)}
    return tuned, {name: weight for name, weight in weights.items() if name not in tuned}


def spread(shape: tuple[int, ...], mesh: Mesh) -> NamedSharding:
    """For a gradient or a moment: split over the devices on the first axis that they divide."""
    for axis, size in enumerate(shape):
        if size % mesh.shape["data"] == 0:
            return NamedSharding(mesh, PartitionSpec(*[None] * axis, "data"))
    return sharding_of(mesh)


def _spread_out(tree: Any, mesh: Mesh) -> Any:
    return jax.tree.map(lambda x: jax.lax.with_sharding_constraint(x, spread(x.shape, mesh)), tree)


class Total(NamedTuple):
    """Over the batches of an update."""

    loss: Array
    gradient: Weights


class Steps:
    """Each device holds all the weights, but only its share of the gradient and of the optimiser's
    state. It updates that share of the weights, and gets the rest from the others."""

    def __init__(self, skeleton: Gpt2, settings: TrainSettings, mesh: Mesh):
        self._skeleton, self._settings, self._mesh = skeleton, settings, mesh
        self._optimiser = make_optimiser(settings)
        self.start = jax.jit(self._start)
        self.accumulate = jax.jit(self._accumulate, donate_argnames="total")
        self.update = jax.jit(self._update, donate_argnames=("tuned", "state", "total"))

    def _start(self, tuned: Weights) -> tuple[optax.OptState, Total]:
        no_total = Total(jnp.float32(0), jax.tree.map(jnp.zeros_like, tuned))
        return _spread_out((self._optimiser.init(tuned), no_total), self._mesh)

    def _loss(self, tuned: Weights, frozen: Weights, batch: Batch, key: Array) -> Array:
        model = model_with(self._skeleton, tuned | frozen, self._mesh)
        batch = jax.tree.map(jnp.asarray, batch)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, batch.row_numbers)
        dropout = Dropout(self._settings.dropout, keys) if self._settings.dropout else None
        tokens, positions, types, descendants = map(jnp.asarray, batch[:4])
        hidden, _ = model(tokens, positions, types, ancestors(descendants), dropout=dropout)
        logits = model.logits(jax.vmap(lambda row, at: row[at])(hidden, batch.readouts))
        listed = jnp.concatenate([batch.targets[..., None], batch.rivals], axis=-1)
        of_listed = jnp.where(listed == NO_RIVAL, -jnp.inf, jnp.take_along_axis(logits, listed, -1))
        among_all = jax.nn.logsumexp(logits, axis=-1) - of_listed[..., 0]
        among_listed = jax.nn.logsumexp(of_listed, axis=-1) - of_listed[..., 0]
        share = self._settings.choice_share
        return ((share * among_listed + (1 - share) * among_all) * batch.weights).sum()

    def _accumulate(
        self, tuned: Weights, frozen: Weights, batch: Batch, key: Array, total: Total
    ) -> Total:
        """Adds a batch's loss and gradient to the total."""
        found = Total(*jax.value_and_grad(self._loss)(tuned, frozen, batch, key))
        return _spread_out(jax.tree.map(jnp.add, total, found), self._mesh)

    def _update(
        self, tuned: Weights, state: optax.OptState, total: Total
    ) -> tuple[Weights, optax.OptState, Total, Array]:
        """Applies the total, and also gives its loss."""
        changes, state = self._optimiser.update(total.gradient, state, tuned)
        changed = _spread_out(optax.apply_updates(tuned, changes), self._mesh)
        # The total's buffers come back as zeros: fresh ones would cost a page fault for each page.
        state, zeros = _spread_out((state, jax.tree.map(jnp.zeros_like, total)), self._mesh)
        whole = jax.lax.with_sharding_constraint(changed, sharding_of(self._mesh))
        return whole, state, zeros, total.loss
