"""A model as transformers saves it: its config, and weights that are whole or have an index.

A safetensors file is the length of a JSON header, the header, then the tensors' bytes. Its own
library opens only local files, and maps them into memory.
"""

import json
import re
from pathlib import Path

import ml_dtypes
import numpy as np
from flax import serialization, traverse_util

from zsg_jax.checkpoints.pytorch_file import read_pytorch
from zsg_jax.checkpoints.tensors import Tensors, is_weight, tensor_in_file, tensor_in_memory
from zsg_jax.errors import ZsgError
from zsg_jax.records import Fields
from zsg_jax.storage import read_bytes, reading
from zsg_jax.text.documents import read_json_object

CONFIG = "config.json"
INDEX = ".index.json"
# In order of preference.
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin", "flax_model.msgpack")
MAX_HEADER_BYTES = 100_000_000
DTYPES = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}
# What any model's config may say, and no model here can do.
UNSUPPORTED = {
    "auto_map": "the model needs custom code, and zsg runs no code from a checkpoint",
    "quantization_config": "quantised weights are not supported",
    "pruned_heads": "layers with some heads taken out are not supported",
}


def read_fields(folder: Path) -> Fields:
    """Those of config.json, always with a `model_type`."""
    fields = read_json_object(folder / CONFIG)
    for name, reason in UNSUPPORTED.items():
        if fields.get(name):
            raise ZsgError(f"{folder / CONFIG} sets {name}: {reason}.")
    if not fields.get("model_type"):
        (architecture, *_) = fields.get("architectures") or ["T5"]
        family, *_ = re.split("For|With|LMHead|Double|Encoder|Model", architecture)
        fields["model_type"] = family.lower()
    return fields


def read_safetensors(path: Path) -> Tensors:
    try:
        with reading(path) as file:
            header_bytes = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(header_bytes if header_bytes < MAX_HEADER_BYTES else 0))
        header.pop("__metadata__", None)
        tensors, start = {}, 8 + header_bytes
        for name, entry in header.items():
            dtype = entry["dtype"]
            if is_weight(path, name, dtype, is_float=dtype in DTYPES):
                first, end = entry["data_offsets"]
                place = range(start + first, start + end)
                tensors[name] = tensor_in_file(path, place, np.dtype(DTYPES[dtype]), entry["shape"])
        return tensors
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        raise ZsgError(
            f"{path} is not a safetensors file. If it came with a git clone, run `git lfs pull`."
        ) from error


def read_flax(path: Path) -> Tensors:
    """Under PyTorch's names and in its layout, in which every kernel is the transpose of Flax's."""
    try:
        leaves = traverse_util.flatten_dict(serialization.msgpack_restore(read_bytes(path)))
        tensors = {}
        for (*module, leaf), array in leaves.items():
            name = ".".join((*module, "bias" if leaf == "bias" else "weight"))
            if is_weight(path, name, array.dtype.name, is_float="float" in array.dtype.name):
                tensors[name] = tensor_in_memory(array.T if leaf == "kernel" else array)
        return tensors
    except (ValueError, TypeError, AttributeError, AssertionError) as error:
        raise ZsgError(f"{path} is damaged, or is not a Flax file of weights ({error}).") from error


READERS = {
    ".safetensors": read_safetensors,
    ".msgpack": read_flax,
    **dict.fromkeys((".bin", ".pt", ".pth"), read_pytorch),
}


def shard_names(index: Path) -> list[str]:
    return sorted(set(read_json_object(index).get("weight_map", {}).values()))


def is_weight_file(path: Path) -> bool:
    return path.suffix in READERS or path.name.endswith(INDEX)


def weight_file(folder: Path) -> Path | None:
    """The file or the index that transformers would take."""
    paths = (folder / f"{name}{ending}" for name in WEIGHT_FILES for ending in ("", INDEX))
    return next((path for path in paths if path.exists()), None)


def read_tensors(folder: Path, named: str | None = None) -> Tensors:
    """From the file that is `named`, or else the folder's usual one. A shard stands for all."""
    path = folder / named if named else weight_file(folder)
    if path is None:
        raise ZsgError(f"{folder} has no weights: none of {', '.join(WEIGHT_FILES)}.")
    if shard := re.fullmatch(r"(.*)-\d+-of-\d+(\.\w+)", path.name):
        path = folder / f"{shard[1]}{shard[2]}{INDEX}"
    suffix = Path(path.name.removesuffix(INDEX)).suffix
    if suffix not in READERS:
        raise ZsgError(f"{path} is in no format that can be read: {', '.join(READERS)}.")
    parts = shard_names(path) if path.name.endswith(INDEX) else [path.name]
    return {name: each for part in parts for name, each in READERS[suffix](folder / part).items()}
