"""Writes the tiny T5's tensors in the other checkpoint formats."""

import collections
import io
import pickle
import re
import sys
import types
import zipfile
from unittest import mock

import numpy as np
import tensorstore
from flax import serialization, traverse_util

PROJECTIONS = {"q": "query", "k": "key", "v": "value", "o": "out"}


def t5x_tree(tensors):
    """From transformers' names and layout to T5X's."""
    tree = {
        "token_embedder/embedding": tensors["shared.weight"],
        "decoder/logits_dense/kernel": tensors["lm_head.weight"].T,
    }
    for name, tensor in tensors.items():
        stack, own = name.split(".")[0], "attention" if name.startswith("enc") else "self_attention"
        if "final_layer_norm" in name:
            tree[f"{stack}/{stack}_norm/scale"] = tensor
        elif "relative" in name:
            tree[f"{stack}/relpos_bias/rel_embedding"] = tensor.T
        elif match := re.fullmatch(r"\w+\.block\.(\d)\.layer\.(\d)\.(\w+)\.?(\w*)\.weight", name):
            layer, number, part, matrix = match.groups()
            norm = [own, *["cross_attention"] * (stack == "decoder"), "mlp"][int(number)]
            leaf = {
                "layer_norm": f"pre_{norm}_layer_norm/scale",
                "SelfAttention": f"{own}/{PROJECTIONS.get(matrix)}/kernel",
                "EncDecAttention": f"encoder_decoder_attention/{PROJECTIONS.get(matrix)}/kernel",
                "DenseReluDense": f"mlp/{matrix}/kernel",
            }[part]
            tree[f"{stack}/layers_{layer}/{leaf}"] = tensor.T
    return tree


def write_t5x(folder, tensors, style="kvstore"):
    """Matrices as zarr arrays in many chunks, and vectors inline."""
    leaves = {}
    folder = folder / "state" if style == "placeholder" else folder
    for name, tensor in t5x_tree(tensors).items():
        stored = f"target.{name.replace('/', '.')}"
        if tensor.ndim == 2:
            metadata = {"chunks": [min(50, tensor.shape[0] // 2), 16], "compressor": {"id": "gzip"}}
            spec = {"driver": "zarr", "kvstore": f"file://{folder}/{stored}/", "metadata": metadata}
            tensorstore.open(
                spec, create=True, dtype=tensor.dtype.name, shape=tensor.shape
            ).result()[...] = tensor
        leaves[name] = (
            {
                "kvstore": {
                    "driver": "zarr",
                    "kvstore": {"driver": "gfile", "path": f"/elsewhere/{stored}/"},
                },
                "path": {
                    "driver": "zarr",
                    "kvstore": {"driver": "gcs", "bucket": "dummy"},
                    "path": stored,
                },
                "placeholder": f"PLACEHOLDER://{stored}",
            }[style]
            if tensor.ndim == 2
            else tensor
        )
    optimizer = {
        "target": traverse_util.unflatten_dict(leaves, sep="/"),
        "state": {"step": np.int32(1)},
    }
    content = optimizer if style == "placeholder" else {"version": 3, "optimizer": optimizer}
    (folder / "checkpoint").write_bytes(serialization.msgpack_serialize(content))


def write_t5x_file(path, tensors, without=None):
    """With every array inline, as small models and Flax's own saver have it."""
    leaves = {name: leaf for name, leaf in t5x_tree(tensors).items() if name != without}
    tree = {"optimizer": {"target": traverse_util.unflatten_dict(leaves, sep="/")}}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(serialization.msgpack_serialize(tree))


def write_flax(path, tensors):
    """As transformers' Flax models name and lay out their weights."""
    leaves = {}
    for name, tensor in tensors.items():
        module, _, leaf = name.rpartition(".")
        if re.search("shared|relative|wte|wpe", module):
            leaf = "embedding"
        elif tensor.ndim == 2:
            leaf, tensor = "kernel", tensor.T
        elif "ln_" in module and leaf == "weight":
            leaf = "scale"
        leaves[f"{module}.{leaf}"] = tensor
    path.write_bytes(serialization.msgpack_serialize(traverse_util.unflatten_dict(leaves, sep=".")))


def write_orbax(folder, tensors):
    import orbax.checkpoint as ocp

    tree = {name: np.ascontiguousarray(tensor) for name, tensor in t5x_tree(tensors).items()}
    with ocp.StandardCheckpointer() as saver:
        saver.save(
            folder / "state",
            {"target": traverse_util.unflatten_dict(tree, sep="/"), "state": {"step": np.ones(1)}},
        )


def write_mesh_tensorflow(folder, tensors):
    from zsg_jax.quiet import import_tensorflow

    renamed = {"global_step": np.int64(5), "shared/embedding_slot_v": np.ones(3, "f")}
    for name, tensor in tensors.items():
        name = (
            re.sub(r"(block|layer)\.(\d)", r"\1_00\2", name)
            .removesuffix(".weight")
            .replace(".", "/")
        )
        name = {"shared": "shared/embedding", "lm_head": "decoder/logits/kernel"}.get(name, name)
        name += "/scale" if name.endswith("norm") else "/kernel" if "Dense" in name else ""
        renamed[name] = tensor if name == "shared/embedding" else tensor.T
    folder.mkdir()
    import_tensorflow().raw_ops.SaveV2(
        prefix=str(folder / "model.ckpt-5"),
        tensor_names=list(renamed),
        shape_and_slices=[""] * len(renamed),
        tensors=list(renamed.values()),
    )


def write_pytorch(path, tensors, as_zip=True):
    """Pickles stand-ins under PyTorch's names. Each tensor is a transposed view, past an offset."""
    torch, utils = types.ModuleType("torch"), types.ModuleType("torch._utils")
    torch.FloatStorage = type("FloatStorage", (), {"__module__": "torch"})
    utils._rebuild_tensor_v2 = type("_rebuild_tensor_v2", (), {"__module__": "torch._utils"})
    storages = {
        str(n): np.append(np.zeros(3, "f"), tensor.T) for n, tensor in enumerate(tensors.values())
    }

    class Tensor:
        def __init__(self, key, shape):
            self.view = bytearray(key.encode()), 3, shape, (1, shape[0])[: len(shape)], False, {}

        def __reduce__(self):
            return utils._rebuild_tensor_v2, self.view

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return (
                ("storage", torch.FloatStorage, value.decode(), "cpu", 0)
                if isinstance(value, bytearray)
                else None
            )

    content = io.BytesIO()
    with mock.patch.dict(sys.modules, {"torch": torch, "torch._utils": utils}):
        views = (
            (name, Tensor(str(n), tensor.shape)) for n, (name, tensor) in enumerate(tensors.items())
        )
        Pickler(content, 2).dump(collections.OrderedDict(views))
    if as_zip:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("model/data.pkl", content.getvalue())
            for key, storage in storages.items():
                archive.writestr(f"model/data/{key}", storage.tobytes())
    else:
        preamble = b"".join(pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {}))
        data = b"".join(
            np.int64(storage.size).tobytes() + storage.tobytes() for storage in storages.values()
        )
        path.write_bytes(preamble + content.getvalue() + pickle.dumps(list(storages), 2) + data)
