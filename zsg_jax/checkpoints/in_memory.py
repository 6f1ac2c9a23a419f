"""Weights that a program holds as arrays, as a training loop does."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from zsg_jax.checkpoints.loading import load_weight
from zsg_jax.checkpoints.tensors import BUFFER, Index, StoredTensor, Tensors
from zsg_jax.errors import ZsgError
from zsg_jax.models.weights import sharding_of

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


def place_weight(
    tensors: Sequence[StoredTensor], axes: Sequence[str], wanted: jax.ShapeDtypeStruct
) -> jax.Array:
    """A copy, as a training loop may give its own away at its next step."""
    if not is_on_devices(tensors[0]):
        return load_weight(tensors, axes, wanted)
    is_stacked = axes[0] == "layers"
    shape = wanted.shape[1:] if is_stacked else wanted.shape
    mesh, spec = wanted.sharding.mesh, wanted.sharding.spec
    sharding = NamedSharding(mesh, PartitionSpec(*(spec[1:] if is_stacked else spec)))
    layers = []
    for tensor in tensors:
        values = jnp.asarray(tensor.read(tuple(slice(None) for _ in tensor.shape)))
        layers.append(_resharded(values.reshape(shape).astype(wanted.dtype), sharding))
    return _resharded(jnp.stack(layers) if is_stacked else jnp.copy(layers[0]), wanted.sharding)


def is_on_devices(tensor: StoredTensor) -> bool:
    return isinstance(tensor.read(tuple(slice(0, 1) for _ in tensor.shape)), jax.Array)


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
