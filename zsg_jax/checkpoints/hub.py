"""Models from the Hugging Face hub. Only the files that are needed are downloaded.

Files are asked for one by one, since listing a repository has no timeout. Only `config.json` is
looked up by branch: the others are taken from its commit, and need no network once they are cached.
A model's `folder` is that commit's, in the hub's cache.
"""

import contextlib
import io
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path, PosixPath
from typing import Any

from zsg_jax.checkpoints import generation_config, lora, tokenizer_files
from zsg_jax.checkpoints.huggingface import WEIGHT_FILES, shard_names
from zsg_jax.downloads import DownloadError, HubFile
from zsg_jax.errors import ZsgError
from zsg_jax.observer import Observer

CONFIG = "config.json"
# The first that is there is enough.
VOCABULARY_FILES = (["tokenizer.json"], ["spiece.model"], ["vocab.json", "merges.txt"])
# Each is taken if it is there.
OTHER_FILES = (
    "spiece.model",
    *tokenizer_files.FILES,
    *tokenizer_files.CHAT_FILES,
    generation_config.FILE,
    lora.CONFIG,
)
# A download that fails starts anew, so a larger file is taken only where there are no shards.
HUGE_BYTES = 5 * 10**9
# Their main branch is one file of over 40 GB. Hugging Face put the same weights, in shards, on the
# branch `sharded` (github.com/huggingface/transformers/issues/16884).
WITH_SHARDED_BRANCH = r"bigscience/t0(p|pp|_single_prompt|_original_task_only)?|(google-t5/)?t5-11b"
DOWNLOADS_AT_ONCE = 4
# A download that nothing has written to for this long belongs to a process that was killed.
ABANDONED_SECONDS = 3600
LEAST_READ_BYTES, MOST_READ_BYTES = 1 << 16, 1 << 26


def is_hub_id(name: str) -> bool:
    pattern = r"\w([\w.-]{0,94}\w)?(/\w([\w.-]{0,94}\w)?)?(@[\w./-]+)?"
    return bool(re.fullmatch(pattern, name, re.ASCII)) and not re.search(r"--|\.\.|\.git\b", name)


def fetch_description(name: str) -> Path:
    """The model's folder in the hub's cache, with its config and its vocabulary."""
    repository, _, revision = name.partition("@")
    with _explaining(repository):
        try:
            folder, hub_answers = _fetch_config(repository, revision or None)
        except DownloadError as error:
            adapter = HubFile(repository, revision or None, lora.CONFIG)
            if not (error.is_not_found or adapter.cached()):
                raise
            folder, hub_answers = _fetch_config(repository, revision or None, lora.CONFIG)
    has_vocabulary = any(all((folder / f).exists() for f in files) for files in VOCABULARY_FILES)
    if hub_answers or not has_vocabulary:
        for files in VOCABULARY_FILES:
            if all(fetch_if_there(repository, folder, file) for file in files):
                break
        for file in OTHER_FILES:
            fetch_if_there(repository, folder, file)
    if lora.is_adapter(folder):
        any(fetch_if_there(repository, folder, file) for file in lora.WEIGHT_FILES)
    return folder


def fetch_if_there(repository: str, folder: Path, file: str) -> bool:
    """Whether the model has this file, which is then in `folder`."""
    from huggingface_hub import constants

    # The client notes only the hub's own "not found", and not that of a mirror.
    noted_absent = folder.parents[1] / ".zsg_absent" / folder.name / file
    if (folder / file).exists():
        return True
    if noted_absent.exists() or constants.HF_HUB_OFFLINE:
        return False
    with _explaining(repository):
        if _size(repository, folder, file) is not None:
            HubFile(repository, folder.name, file).download()
            return True
    with contextlib.suppress(OSError):  # The cache may be read-only.
        noted_absent.parent.mkdir(parents=True, exist_ok=True)
        noted_absent.touch()
    return False


def fetch_weights(repository: str, folder: Path, observer: Observer | None = None) -> None:
    """Without an `observer`, the hub's client shows the progress."""
    with _explaining(repository):
        if not (sizes := _weights_to_download(repository, folder)):
            return
        total = sum(sizes.values())
        _refuse_full_disk(repository, folder, total)
        files = [HubFile(repository, folder.name, name) for name in sizes]
        if observer is None:
            _download_all(files, None)
            return
        observer.note(f"Downloading {_in_units(total)} of {repository}.")
        with observer.progress(f"Downloading {repository}", total) as advance:
            _download_all(files, advance)


def download_bytes(repository: str, folder: Path) -> int | None:
    """The size of the weights that are not in the cache yet. None if the hub does not tell."""
    try:
        sizes = _weights_to_download(repository, folder)
    except DownloadError:
        return None
    return sum(sizes.values()) if all(sizes.values()) else None


def streamed(repository: str, folder: Path) -> Path:
    """`folder` as if it had its weights. What is read of them comes straight from the hub."""
    with _explaining(repository):
        sizes = _weights_to_download(repository, folder)
    remote = {str(folder / name): name for name in sizes}

    class Streamed(PosixPath):
        def exists(self, **options: Any) -> bool:
            return str(self) in remote or super().exists(**options)

        def open(self, *arguments: Any, **options: Any) -> Any:
            if name := remote.get(str(self)):
                file = _RemoteFile(HubFile(repository, folder.name, name), sizes[name])
                return io.BufferedReader(file, LEAST_READ_BYTES)
            return super().open(*arguments, **options)

    return Streamed(folder)


class _RemoteFile(io.RawIOBase):
    def __init__(self, file: HubFile, size: int):
        self._file, self._size, self._position = file, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._size - self._position, MOST_READ_BYTES)
        if length <= 0:
            return 0
        with _explaining(self._file.repository):
            buffer[:length] = self._file.read(self._position, length)
        self._position += length
        return length


def _fetch_config(repository: str, revision: str | None, file: str = CONFIG) -> tuple[Path, bool]:
    """The folder, and whether the hub answered."""
    config = HubFile(repository, revision, file)
    cached = config.cached()
    has_branch = re.fullmatch(WITH_SHARDED_BRANCH, repository, re.IGNORECASE)
    if has_branch and not revision and not (cached and _has_weights(cached.parent)):
        try:
            return _fetch_config(repository, "sharded")
        except DownloadError as error:
            # A mirror may have only the main branch, and so may the cache.
            if not (error.is_not_found or cached):
                raise
    try:
        config.size(once=cached is not None)
    except DownloadError:
        if cached:
            return cached.parent, False
        raise
    return config.download().parent, True


def _size(repository: str, folder: Path, file: str) -> int | None:
    """None for a file that the model does not have."""
    try:
        return HubFile(repository, folder.name, file).size()
    except DownloadError as error:
        if error.is_not_found:
            return None
        raise DownloadError(f"{file}: {error}", error.status) from error


def _has_weights(folder: Path) -> bool:
    """Whether those that would be read from `folder` are all there."""
    for name in WEIGHT_FILES:
        if (folder / name).exists():
            return True
        if (index := folder / f"{name}.index.json").exists():
            return all((folder / shard).exists() for shard in shard_names(index))
    return False


def _weights_to_download(repository: str, folder: Path) -> dict[str, int]:
    """With the size of each. An index of shards is fetched on the way."""
    if _has_weights(folder):
        return {}
    huge: dict[str, int] = {}
    for name in WEIGHT_FILES:
        if (folder / name).exists():
            return {}
        if (size := _size(repository, folder, name)) is not None:
            if size <= HUGE_BYTES:
                return {name: size}
            huge = huge or {name: size}
        index = f"{name}.index.json"
        if _size(repository, folder, index) is None:
            continue
        shards = shard_names(HubFile(repository, folder.name, index).download())
        lacking = [shard for shard in shards if not (folder / shard).exists()]
        sizes = {shard: _size(repository, folder, shard) for shard in lacking}
        found = {shard: size for shard, size in sizes.items() if size is not None}
        if len(found) == len(lacking):
            return found
        (folder / index).unlink()  # It outlived its shards, and would hide the other weights.
    if not huge:
        raise DownloadError(f"it has no {' or '.join(WEIGHT_FILES)}, whole or with all its shards")
    return huge


def _refuse_full_disk(repository: str, folder: Path, needed: int) -> None:
    for leftover in (folder.parents[1] / "blobs").glob("*.*.incomplete"):
        with contextlib.suppress(OSError):
            if time.time() - leftover.stat().st_mtime > ABANDONED_SECONDS:
                leftover.unlink()
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise ZsgError(
            f"{repository} needs {_in_units(needed)} more in {folder.parents[2]}, where "
            f"{_in_units(free)} are free. Remove other models with `hf cache rm`, set HF_HUB_CACHE "
            "to a larger disk, or copy the model straight to a bucket with `zsg stage`."
        )


def _download_all(files: list[HubFile], advance: Callable[[float], None] | None) -> None:
    given_up = threading.Event()

    def download(file: HubFile) -> None:
        def count(amount: float) -> None:
            if given_up.is_set():
                raise DownloadError("stopped")
            if advance:
                advance(amount)

        try:
            file.download(count if advance else None)
        except DownloadError as error:
            raise DownloadError(f"{file.name}: {error}", error.status) from error

    threads = ThreadPoolExecutor(DOWNLOADS_AT_ONCE)
    try:
        for finished in as_completed([threads.submit(download, file) for file in files]):
            finished.result()
    except KeyboardInterrupt:
        given_up.set()
        raise
    finally:
        # After a failure the shards under way are finished, and serve the next run.
        threads.shutdown(wait=not given_up.is_set(), cancel_futures=True)


def _in_units(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


@contextlib.contextmanager
def _explaining(repository: str) -> Iterator[None]:
    try:
        yield
    except DownloadError as error:
        if error.status in (401, 403, 404):
            raise ZsgError(
                f"{repository!r} is neither a folder nor a model on the Hugging Face hub that you "
                f"may read ({error}). Check the spelling and the revision, or run `hf auth login`."
            ) from error
        raise ZsgError(
            f"{repository!r} is not a folder, and the Hugging Face hub did not supply it "
            f"({error}). Check the spelling and the network, or put config.json, spiece.model and "
            f"the weights from https://huggingface.co/{repository} in a folder and give that as "
            "the model."
        ) from error
