"""T5X checkpoints, legacy and Orbax, and T5X's names for the weights.

They hold no config, so the model's sizes come from the tensors' shapes.
"""

import math
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from flax import serialization

from zsg_jax.checkpoints.tensors import Checkpoint, Index, StoredTensor, is_weight, tensor_in_memory
from zsg_jax.errors import ZsgError
from zsg_jax.models.config import T5Config
from zsg_jax.storage import absolute, is_remote, read_bytes
from zsg_jax.text.documents import read_json_object

PLACEHOLDER = "PLACEHOLDER://"
LAST_NORM = "decoder/decoder_norm/scale"


def read_tensors(path: Path) -> dict[str, StoredTensor]:
    """The model's weights, without the optimiser's state, from a folder or from one file."""
    folder, packed = path.parent, path
    if path.is_dir():
        folder = path / "state" if (path / "state").is_dir() else path
        packed = folder / "checkpoint"
    leaves = _listed_leaves(folder) if (folder / "_METADATA").exists() else {}
    if packed.exists():
        leaves |= _packed_leaves(packed)
    in_database = (folder / "manifest.ocdbt").exists()
    return {
        name: tensor_in_memory(_as_floats(leaf, name, path))
        if isinstance(leaf, np.ndarray)
        else _zarr(folder, leaf, in_database)
        for name, leaf in leaves.items()
    }


def _as_floats(array: np.ndarray, name: str, path: Path) -> np.ndarray:
    """Until version 3, T5X stored the bits of bfloat16 as uint16."""
    if array.dtype == np.uint16:
        return array.view(ml_dtypes.bfloat16)
    is_weight(path, name, array.dtype.name, is_float="float" in array.dtype.name)
    return array


def _listed_leaves(folder: Path) -> dict[str, np.ndarray | str]:
    entries = read_json_object(folder / "_METADATA").get("tree_metadata", {}).values()
    paths = ([part["key"] for part in entry["key_metadata"]] for entry in entries)
    return {"/".join(path[1:]): ".".join(path) for path in paths if path[0] == "target"}


def _packed_leaves(path: Path) -> dict[str, np.ndarray | str]:
    """Each weight of a msgpack file: its values, or the name of the array that has them."""
    try:
        tree = serialization.msgpack_restore(read_bytes(path))
        return dict(_leaves(tree.get("optimizer", tree)["target"], ()))
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ZsgError(f"{path} is damaged, or is not a T5X checkpoint ({error!r}).") from error


def _leaves(node: Any, path: tuple[str, ...]) -> Iterator[tuple[str, np.ndarray | str]]:
    if isinstance(node, Mapping) and "driver" not in node:
        for key, child in node.items():
            yield from _leaves(child, (*path, key))
    elif isinstance(node, Mapping):
        # A spec names the place where it was written, or a dummy. The array is beside the file.
        stored_at = node["kvstore"].get("path") or node["path"]
        yield "/".join(path), stored_at.rstrip("/").rpartition("/")[2]
    elif isinstance(node, str):
        yield "/".join(path), node.removeprefix(PLACEHOLDER)
    else:
        yield "/".join(path), np.asarray(node)


def _zarr(folder: Path, name: str, in_database: bool) -> StoredTensor:
    import tensorstore

    base: Any = (
        f"{folder}/" if is_remote(folder) else {"driver": "file", "path": f"{absolute(folder)}/"}
    )
    if in_database:
        store = tensorstore.KvStore.open({"driver": "ocdbt", "base": base})
    else:
        store = tensorstore.KvStore.open(base)

    def failure(error: ValueError) -> ZsgError:
        from zsg_jax import buckets

        if is_remote(folder) and buckets.is_bucket_failure(error):
            return buckets.explained("read", folder / name, error)
        cause = re.sub(r" \[\w[\w ]*='.*", "", str(error), flags=re.DOTALL)
        return ZsgError(f"Cannot read {name} in {folder}. Was all of it copied? ({cause})")

    try:
        place = store.result() / f"{name}/"
        driver = "zarr3" if place.read("zarr.json").result().state == "value" else "zarr"
        # By default a chunk that is missing reads as zeros.
        spec = {"driver": driver, "fill_missing_data_reads": False}
        array = tensorstore.open(spec, kvstore=place, read=True).result()
    except ValueError as error:
        raise failure(error) from error

    def read(index: Index) -> np.ndarray:
        try:
            return _as_floats(np.asarray(array[index].read().result()), name, folder)
        except ValueError as error:
            raise failure(error) from error

    return StoredTensor(tuple(array.shape), read)


def checkpoint_from(
    stored: Mapping[str, StoredTensor], folder: Path, activation: str | None
) -> Checkpoint:
    """`activation` is the one that a flag or a gin file declares."""
    tensors = _unscanned(stored)
    try:
        config = _config_from_shapes({name: tensor.shape for name, tensor in tensors.items()})
    except KeyError as error:
        raise ZsgError(f"{folder} lacks the tensor {error}. Is it a T5?") from None
    if LAST_NORM not in tensors:
        if activation != "silu":
            raise ZsgError(
                f"{folder} lacks the tensor {LAST_NORM}. If it is UL2, whose last norm has no "
                "scale, give --activation silu."
            )
        tensors[LAST_NORM] = tensor_in_memory(np.ones(config.width, np.float32))
    return Checkpoint(config, tensors, partial(_name_of, config), folder)


def _unscanned(stored: Mapping[str, StoredTensor]) -> dict[str, StoredTensor]:
    """A scanned checkpoint has `encoder/encoder/...`, with the layers on axis 1."""
    tensors = {}
    for name, tensor in stored.items():
        if scanned := re.fullmatch(r"(encoder|decoder)/\1/(.*)", name):
            for layer in range(tensor.shape[1]):
                tensors[f"{scanned[1]}/layers_{layer}/{scanned[2]}"] = tensor.at(1, layer)
        else:
            tensors[name] = tensor
    return tensors


def _config_from_shapes(shapes: Mapping[str, tuple[int, ...]]) -> T5Config:
    def layers(stack: str) -> int:
        return len({name.split("/")[1] for name in shapes if name.startswith(f"{stack}/layers_")})

    vocabulary_size, width = shapes["token_embedder/embedding"]
    bias_per_layer = "encoder/layers_0/relpos_bias/rel_embedding" in shapes
    owner = "encoder/layers_0" if bias_per_layer else "encoder"
    heads, buckets = shapes[f"{owner}/relpos_bias/rel_embedding"]
    gated = "encoder/layers_0/mlp/wi_0/kernel" in shapes
    tied = "decoder/logits_dense/kernel" not in shapes
    return T5Config(
        vocabulary_size=vocabulary_size,
        width=width,
        heads=heads,
        head_size=math.prod(shapes["encoder/layers_0/attention/query/kernel"][1:]) // heads,
        mlp_width=shapes["encoder/layers_0/mlp/wo/kernel"][0],
        encoder_layers=layers("encoder"),
        decoder_layers=layers("decoder"),
        activation="gelu_tanh" if gated else "relu",
        gated=gated,
        tied_head=tied,
        scale_outputs=tied,
        bias_per_layer=bias_per_layer,
        position_buckets=buckets,
    )


def _name_of(config: T5Config, weight: str, layer: int) -> str:
    stack, _, rest = weight.partition(".")
    block = f"{stack}/layers_{layer}"
    own = "attention" if stack == "encoder" else "self_attention"
    match rest.split("."):
        case ["norm", "scale"]:
            return f"{stack}/{stack}_norm/scale"
        case [*_, "position_bias", "table"]:
            return f"{block if config.bias_per_layer else stack}/relpos_bias/rel_embedding"
        case ["layers", kind, "norm", "scale"]:
            return f"{block}/pre_{own if kind == 'self_attention' else kind}_layer_norm/scale"
        case ["layers", "mlp", part]:
            matrices = {"gate": "wi_0", "up": "wi_1" if config.gated else "wi", "down": "wo"}
            return f"{block}/mlp/{matrices[part]}/kernel"
        case ["layers", kind, part]:
            attention = own if kind == "self_attention" else "encoder_decoder_attention"
            return f"{block}/{attention}/{part}/kernel"
    return {"embedding": "token_embedder/embedding", "head": "decoder/logits_dense/kernel"}[weight]
