"""`pytorch_model.bin` without PyTorch. Its pickle may describe tensors, and nothing else."""

import collections
import pickle
import struct
import zipfile
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

from zsg_jax.checkpoints.tensors import StoredTensor, is_weight, tensor_in_file
from zsg_jax.errors import ZsgError
from zsg_jax.storage import reading

DTYPE_OF_STORAGE = {
    "DoubleStorage": "float64",
    "FloatStorage": "float32",
    "HalfStorage": "float16",
    "BFloat16Storage": np.dtype(ml_dtypes.bfloat16).name,
    "ByteStorage": "uint8",
    "CharStorage": "int8",
    "IntStorage": "int32",
    "LongStorage": "int64",
    "BoolStorage": "bool",
}


class _View(NamedTuple):
    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _TensorUnpickler(pickle.Unpickler):
    """Where the pickle asks for PyTorch's classes it gets plain descriptions."""

    def __init__(self, file: IO[bytes], path: Path):
        super().__init__(file)
        self.path = path
        self.dtypes: dict[str, np.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return collections.OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda *description: _View(*description[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", storage if storage in DTYPE_OF_STORAGE:
                return DTYPE_OF_STORAGE[storage]
        raise ZsgError(
            f"{self.path} would run {module}.{name} when it is loaded. Only tensors are allowed: "
            "save the model's state_dict() alone."
        )

    def persistent_load(self, description: Any) -> str:
        _, dtype, key, *_ = description
        if dtype not in DTYPE_OF_STORAGE.values():
            raise pickle.UnpicklingError("unknown kind of storage")
        self.dtypes[key] = np.dtype(dtype)
        return str(key)


def read_pytorch(path: Path) -> dict[str, StoredTensor]:
    try:
        with reading(path) as file:
            is_zip = file.read(2) == b"PK"
            file.seek(0)
            views, dtypes, ranges = _read_zip(file, path) if is_zip else _read_stream(file, path)
        tensors = {}
        for name, view in views.items():
            dtype = dtypes[view.storage]
            if not is_weight(path, name, dtype.name, is_float="float" in dtype.name):
                continue
            byte_range = ranges[view.storage][view.offset * dtype.itemsize :]
            tensors[name] = tensor_in_file(path, byte_range, dtype, view.shape, view.strides)
        return tensors
    except ZsgError:
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise ZsgError(
            f"{path} is damaged, or is not a PyTorch file of weights ({error})."
        ) from error


_Contents = tuple[dict[str, _View], dict[str, np.dtype], dict[str, range]]


def _read_zip(file: IO[bytes], path: Path) -> _Contents:
    """Since PyTorch 1.6: a pickle and a member for each storage, none compressed."""
    archive = zipfile.ZipFile(file)
    (pickle_name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
    unpickler = _TensorUnpickler(archive.open(pickle_name), path)
    views = unpickler.load()
    ranges = {}
    for key in unpickler.dtypes:
        member = archive.getinfo(f"{pickle_name.removesuffix('.pkl')}/{key}")
        if member.compress_type != zipfile.ZIP_STORED:
            raise zipfile.BadZipFile("its tensors are compressed")
        # A member's own header is 30 bytes, ending in the lengths of two fields that follow it.
        file.seek(member.header_offset + 26)
        start = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
        ranges[key] = range(start, start + member.file_size)
    return views, unpickler.dtypes, ranges


def _read_stream(file: IO[bytes], path: Path) -> _Contents:
    """Before that: three pickles of preamble, the tensors, the storages' keys, then their bytes."""
    for _ in range(3):
        _TensorUnpickler(file, path).load()
    unpickler = _TensorUnpickler(file, path)
    views = unpickler.load()
    ranges = {}
    for key in _TensorUnpickler(file, path).load():
        (count,) = struct.unpack("<q", file.read(8))
        ranges[key] = range(file.tell(), file.tell() + count * unpickler.dtypes[key].itemsize)
        file.seek(ranges[key].stop)
    return views, unpickler.dtypes, ranges
