"""Paths on a disk or in a bucket. Files are written whole, as buckets neither append nor rename."""

import contextlib
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

from zsg_jax.errors import ZsgError

if TYPE_CHECKING:
    from zsg_jax.buckets import BucketPath

# Left alone, epath imports TensorFlow to reach a bucket.
os.environ.setdefault("EPATH_USE_TF", "false")

STANDARD_OUTPUT = "-"
# Since the current command began. No output may replace one of them.
FILES_READ: set[str] = set()
STANDARD_OUTPUTS = (STANDARD_OUTPUT, "/dev/stdout")


def as_path(name: str | os.PathLike[str]) -> Path:
    from etils import epath

    if is_remote(name):
        return _in_bucket(name)  # type: ignore[return-value]
    return epath.Path(os.path.expanduser(name))  # type: ignore[return-value]


def is_remote(path: str | os.PathLike[str]) -> bool:
    return "://" in os.fspath(path)


def is_stream(path: Path) -> bool:
    """Standard output, a pipe or a device, which can be written but not replaced."""
    return str(path) in STANDARD_OUTPUTS or (os.path.exists(path) and not os.path.isfile(path))


def absolute(name: str | os.PathLike[str]) -> str:
    return os.fspath(name) if is_remote(name) else os.path.abspath(os.path.expanduser(name))


def cache_folder() -> Path:
    """Where downloads and compiled steps are kept."""
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.environ.get("ZSG_CACHE") or f"{home}/zsg-jax").expanduser()


@contextlib.contextmanager
def reading(path: Path) -> Iterator[IO[bytes]]:
    FILES_READ.add(absolute(path))
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise ZsgError(f"Cannot read {path}: {error.strerror or type(error).__name__}.") from error


def read_bytes(path: Path) -> bytes:
    with reading(path) as file:
        return file.read()


def read_range(path: Path, start: int, length: int) -> bytes:
    if not is_remote(path):
        with reading(path) as file:
            file.seek(start)
            return file.read(length)
    try:
        return _in_bucket(path).read_range(start, length)
    except FileNotFoundError as error:
        raise ZsgError(f"Cannot read {path}: {error.strerror}.") from error


@contextlib.contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is complete, and never before."""
    if str(path) in STANDARD_OUTPUTS:
        yield sys.stdout.buffer
        sys.stdout.flush()
        return
    if is_remote(path):
        draft = _uploading(path)  # A bucket shows no object until its upload ends.
    elif is_stream(path):
        draft = _streaming(path)
    else:
        draft = _renaming(Path(path).resolve())
    try:
        with draft as file:
            yield file
    except OSError as error:
        raise ZsgError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_bytes(path: Path, content: bytes) -> None:
    with writing(path) as file:
        file.write(content)


def copy_file(source: Path, target: Path) -> Path:
    with writing(target) as out, reading(source) as file:
        shutil.copyfileobj(file, out)
    return target


def _in_bucket(name: str | os.PathLike[str]) -> "BucketPath":
    from zsg_jax.buckets import bucket_path

    return bucket_path(os.fspath(name))


@contextlib.contextmanager
def _uploading(path: Path) -> Iterator[IO[bytes]]:
    with tempfile.NamedTemporaryFile() as draft:
        yield draft
        draft.flush()
        _in_bucket(path).upload(draft.name)


@contextlib.contextmanager
def _streaming(path: Path) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as draft:
        yield draft
        draft.seek(0)
        with path.open("wb") as file:
            shutil.copyfileobj(draft, file)


@contextlib.contextmanager
def _renaming(path: Path) -> Iterator[IO[bytes]]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
