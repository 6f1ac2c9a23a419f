"""Weights as transformers saves them: safetensors or PyTorch's files, whole or with an index.

A safetensors file is the length of a JSON header, the header, then the tensors' bytes. Its own
library opens only local files, and maps them into memory.
"""

import json
from pathlib import Path

import ml_dtypes
import numpy as np

from zsg_jax.checkpoints.pytorch_file import read_pytorch
from zsg_jax.checkpoints.tensors import StoredTensor, tensor_in_file
from zsg_jax.errors import ZsgError
from zsg_jax.storage import reading
from zsg_jax.text.documents import read_json_object

MAX_HEADER_BYTES = 100_000_000
DTYPES = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}


def read_safetensors(path: Path) -> dict[str, StoredTensor]:
    try:
        with reading(path) as file:
            header_bytes = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(header_bytes if header_bytes < MAX_HEADER_BYTES else 0))
        header.pop("__metadata__", None)
        return {name: _tensor(path, name, 8 + header_bytes, **at) for name, at in header.items()}
    except (ValueError, TypeError, AttributeError) as error:
        raise ZsgError(
            f"{path} is not a safetensors file. If it came with a git clone, run `git lfs pull`."
        ) from error


def _tensor(
    path: Path, name: str, start: int, dtype: str, shape: list[int], data_offsets: list[int]
) -> StoredTensor:
    if dtype not in DTYPES:
        raise ZsgError(f"{path}: {name} is of type {dtype}. Quantised weights are not supported.")
    first, end = data_offsets
    return tensor_in_file(path, range(start + first, start + end), np.dtype(DTYPES[dtype]), shape)


# In order of preference.
WEIGHT_FILES = {"model.safetensors": read_safetensors, "pytorch_model.bin": read_pytorch}


def shard_names(index: Path) -> list[str]:
    return sorted(set(read_json_object(index).get("weight_map", {}).values()))


def read_tensors(folder: Path) -> dict[str, StoredTensor]:
    for name, read in WEIGHT_FILES.items():
        if (folder / name).exists():
            return read(folder / name)
        if (index := folder / f"{name}.index.json").exists():
            parts = shard_names(index)
            return {key: tensor for part in parts for key, tensor in read(folder / part).items()}
    raise ZsgError(f"{folder} has no weights: neither {' nor '.join(WEIGHT_FILES)}.")
