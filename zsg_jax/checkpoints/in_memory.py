"""Weights that a program holds as arrays, as a training loop does."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from zsg_jax.checkpoints.loading import load_weights, matched_tensors
from zsg_jax.checkpoints.tensors import BUFFER, Checkpoint, Index, StoredTensor, Tensors
from zsg_jax.errors import ZsgError
from zsg_jax.models.weights import Model, named_weights, sharding_of, with_values

# A T5X or Flax state has its weights under one of these.
WRAPPERS = ("optimizer", "target", "params")


def tensors_of(weights: object, mesh: Mesh) -> Tensors:
    """Under the mapping's own names. Those of a tree are joined by slashes."""
    if not isinstance(weights, Mapping):
        raise ZsgError(f"The weights must be a mapping of names to arrays, not {type(weights)}.")
    for wrapper in WRAPPERS:
        weights = weights.get(wrapper, weights)  # type: ignore[attr-defined]
    leaves = _leaves(weights, "")
    return {name: _tensor(name, leaf, mesh) for name, leaf in leaves if not BUFFER.fullmatch(name)}


def place_weights(model: Model, checkpoint: Checkpoint, mesh: Mesh) -> Model:
    """A copy of each weight, as a training loop may give its own away at its next step."""
    matched = matched_tensors(model, checkpoint)
    first = next(iter(matched.values()))[0]
    if not isinstance(first.read(tuple(slice(1) for _ in first.shape)), jax.Array):
        return load_weights(model, checkpoint, mesh)
    axes_of = {name: weight.logical_axes for name, weight in named_weights(model)}

    def placed(name: str, wanted: jax.ShapeDtypeStruct) -> jax.Array:
        is_stacked = axes_of[name][0] == "layers"
        shape = wanted.shape[1:] if is_stacked else wanted.shape
        spec = wanted.sharding.spec
        sharding = NamedSharding(mesh, PartitionSpec(*(spec[1:] if is_stacked else spec)))
        layers = []
        for tensor in matched[name]:
            values = jnp.asarray(tensor.read(tuple(slice(None) for _ in tensor.shape)))
            layers.append(_resharded(values.reshape(shape).astype(wanted.dtype), sharding))
        return _resharded(jnp.stack(layers) if is_stacked else jnp.copy(layers[0]), wanted.sharding)

    return with_values(model, mesh, placed)


def _leaves(node: Any, path: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(node, Mapping):
        yield path, node
        return
    for key, child in node.items():
        yield from _leaves(child, f"{path}/{key}" if path else str(key))


def _tensor(name: str, leaf: Any, mesh: Mesh) -> StoredTensor:
    try:
        array = leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)
    except (TypeError, RuntimeError) as error:
        raise ZsgError(f"{name} cannot be read as an array ({error}).") from error
    if not jnp.issubdtype(array.dtype, jnp.floating):
        raise ZsgError(f"{name} is of type {array.dtype}, and not an array of floats.")
    if not isinstance(array, jax.Array):
        return StoredTensor(array.shape, array.__getitem__, id(leaf))

    def read(index: Index) -> Any:
        """A JAX array stands in for NumPy's, so that the values stay on the devices."""
        return _on_every_device(array, mesh)[index]

    return StoredTensor(array.shape, read, id(leaf))


def _on_every_device(array: jax.Array, mesh: Mesh) -> jax.Array:
    """Gathered on the caller's own mesh first, which may have other devices or another order."""
    if isinstance(array.sharding, NamedSharding):
        array = _resharded(array, NamedSharding(array.sharding.mesh, PartitionSpec()))
    return jax.device_put(array, sharding_of(mesh))


def _resharded(array: jax.Array, sharding: Any) -> jax.Array:
    """`jax.device_put` would take it through the host."""
    return _sending_to(sharding)(array)


@functools.cache
def _sending_to(sharding: Any) -> Callable[[jax.Array], jax.Array]:
    return jax.jit(lambda array: array, out_shardings=sharding)
