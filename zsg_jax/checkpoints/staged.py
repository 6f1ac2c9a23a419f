"""The folder that `zsg stage` writes: a description, and a file of plain values for each tensor.

The axis that a mesh splits comes first in the file. So whatever the mesh, a device's slice is one
range of bytes, and a host reads nothing that it does not keep.
"""

import dataclasses
import hashlib
import json
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
from flax import nnx

from zsg_jax.checkpoints.loading import THREADS, matched_tensors
from zsg_jax.checkpoints.tensors import Checkpoint, StoredTensor, tensor_in_file
from zsg_jax.errors import ZsgError
from zsg_jax.models.config import Config
from zsg_jax.models.layers import without_block
from zsg_jax.models.weights import MESH_AXIS_OF, named_weights
from zsg_jax.observer import Observer
from zsg_jax.storage import as_path, read_bytes, write_bytes, writing

FORMAT = 1
DESCRIPTION, TENSORS = "staged_model.json", "tensors"
CONFIGS = {kind.__name__: kind for kind in get_args(Config)}
# Each is held in memory whole.
TENSORS_AT_ONCE = 4
PIECE_BYTES = 1 << 24


@dataclass(frozen=True)
class TensorFile:
    shape: tuple[int, ...]
    dtype: str
    # In the file this axis comes first, and the others follow in their order.
    first_axis: int

    @property
    def size(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def at(self, path: Path) -> StoredTensor:
        others = [size for axis, size in enumerate(self.shape) if axis != self.first_axis]
        strides = [math.prod(others[axis + 1 :]) for axis in range(len(others))]
        strides.insert(self.first_axis, math.prod(others))
        return tensor_in_file(path, range(self.size), np.dtype(self.dtype), self.shape, strides)


@dataclass(frozen=True)
class Provenance:
    # The name that finds the files which it was made from.
    source: str
    # The hub id of those, or of what they were themselves staged from.
    origin: str | None
    # One of its family's model types. A title-trained model has none.
    model_type: str | None


@dataclass(frozen=True)
class Description:
    format: int
    provenance: Provenance
    config_kind: str
    config: dict[str, object]
    tensors: dict[str, TensorFile]
    # Of one value from each tensor. It tells a source that has been overwritten in the meantime.
    sample_fingerprint: str
    is_complete: bool = False


def read_description(folder: Path) -> Description | None:
    """None for a folder that was not staged."""
    path = folder / DESCRIPTION
    if not path.exists():
        return None
    import msgspec  # Here, as the benchmarks load models where only JAX and Flax are installed.

    try:
        fields = msgspec.json.decode(read_bytes(path), type=dict)
        if fields.get("format") != FORMAT:
            raise ZsgError(f"{path} has format {fields.get('format')}. Upgrade zsg-jax to read it.")
        return msgspec.convert(fields, Description)
    except msgspec.DecodeError as error:
        raise ZsgError(f"{path} is damaged ({error}).") from error


def read_checkpoint(folder: Path, description: Description) -> Checkpoint:
    import msgspec

    if not description.is_complete:
        raise ZsgError(f"{folder} is not complete. Run the same `zsg stage` again to finish it.")
    try:
        config = msgspec.convert(description.config, CONFIGS[description.config_kind])
    except (KeyError, msgspec.ValidationError) as error:
        raise ZsgError(
            f"{folder / DESCRIPTION} has a config that this version cannot read: {error}."
        ) from error
    tensors = {name: file.at(folder / TENSORS / name) for name, file in description.tensors.items()}
    return Checkpoint(config, tensors, _name_of, folder)


class Writer:
    """Describes the copy when it is made, and refuses a folder that holds anything else."""

    def __init__(
        self, folder: Path, model: nnx.Module, checkpoint: Checkpoint, provenance: Provenance
    ):
        self.folder = folder
        self._tensors: dict[str, StoredTensor] = {}
        first_axes = {}
        tensors_of = matched_tensors(model, checkpoint)
        for name, weight in named_weights(model):
            plain_name, first = without_block(name, weight.shape)
            axes = [axis for axis in weight.logical_axes if axis != "layers"]
            split = next((at for at, axis in enumerate(axes) if MESH_AXIS_OF[axis]), 0)
            for layer, tensor in enumerate(tensors_of[name], first):
                self._tensors[_name_of(plain_name, layer)] = tensor
                first_axes[_name_of(plain_name, layer)] = split
        with ThreadPoolExecutor(THREADS) as threads:
            samples = list(threads.map(_middle_value, self._tensors.values()))
        files = {
            name: TensorFile(tuple(tensor.shape), sample.dtype.name, first_axes[name])
            for (name, tensor), sample in zip(self._tensors.items(), samples, strict=True)
        }
        config = checkpoint.config
        digest = hashlib.sha256(b"".join(sample.tobytes() for sample in samples))
        self.description = Description(
            FORMAT,
            provenance,
            type(config).__name__,
            # As it is read again, with lists for tuples.
            json.loads(json.dumps(dataclasses.asdict(config))),
            files,
            digest.hexdigest()[:16],
        )
        self._claim_folder()

    def write_tensors(self, observer: Observer) -> int:
        """Returns how many were not there yet."""
        files = self.description.tensors
        with ThreadPoolExecutor(THREADS) as threads:
            sizes = dict(zip(files, threads.map(self._size_written, files), strict=True))
        lacking = [name for name, file in files.items() if sizes[name] != file.size]
        total = sum(files[name].size for name in lacking)
        threads = ThreadPoolExecutor(TENSORS_AT_ONCE)
        try:
            with observer.progress(f"Writing {self.folder}", total) as advance:
                for size in threads.map(self._write_tensor, lacking):
                    advance(size)
        finally:
            threads.shutdown(cancel_futures=True)
        self._describe(dataclasses.replace(self.description, is_complete=True))
        return len(lacking)

    def _size_written(self, name: str) -> int:
        path: Any = as_path(self.folder / TENSORS / name)
        return int(path.stat().length) if path.exists() else 0

    def _write_tensor(self, name: str) -> int:
        tensor, file = self._tensors[name], self.description.tensors[name]
        values = tensor.read(tuple(slice(0, size) for size in tensor.shape))
        in_order = np.moveaxis(values, file.first_axis, 0)
        with writing(self.folder / TENSORS / name) as out:
            for piece in np.array_split(in_order, 1 + file.size // PIECE_BYTES):
                out.write(piece.tobytes())
        return file.size

    def _claim_folder(self) -> None:
        earlier = read_description(self.folder)
        if earlier is None:
            # A write that was killed leaves a hidden draft.
            children = self.folder.iterdir() if self.folder.exists() else ()
            if any(not child.name.endswith(".part") for child in children):
                raise ZsgError(f"{self.folder} holds other files. Give another --out.")
            self._describe(self.description)
        elif dataclasses.replace(earlier, is_complete=False) != self.description:
            raise ZsgError(
                f"{self.folder} holds other weights or settings, staged from "
                f"{earlier.provenance.source}. To go on with that copy, give the same model and "
                "settings as before. To stage this one, give another --out."
            )

    def _describe(self, description: Description) -> None:
        import msgspec

        content = msgspec.json.format(msgspec.json.encode(description), indent=1)
        write_bytes(self.folder / DESCRIPTION, content)


def _name_of(weight: str, layer: int) -> str:
    return f"{weight}.{layer}"


def _middle_value(tensor: StoredTensor) -> np.ndarray:
    return tensor.read(tuple(slice(size // 2, size // 2 + 1) for size in tensor.shape))
