"""The built-in sets' files: under `--data-dir`, or else downloaded, checked and cached."""

import os
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pooch

from zsg_jax.downloads import DownloadError, HubFile, retrying
from zsg_jax.errors import ZsgError
from zsg_jax.storage import as_path, cache_folder, copy_file
from zsg_jax.tasks.dataset import NotOnHand

# To connect, and between any two packets.
TIMEOUT_SECONDS = (5, 20)
HUB = "https://huggingface.co"

# Raises a ZsgError that says what is wrong with a file that has just come.
Check = Callable[[Path], None]


@dataclass(frozen=True)
class HubCopy:
    """A split in its owners' repository on the Hugging Face hub."""

    repository: str
    commit: str
    # Such as `rte/validation`.
    stem: str

    @property
    def name(self) -> str:
        return f"{self.stem}-00000-of-00001.parquet"

    @property
    def path(self) -> str:
        """Within a data folder."""
        return f"{self.repository.rpartition('/')[2]}/{self.name}"

    @property
    def url(self) -> str:
        return f"{HUB}/datasets/{self.repository}/resolve/{self.commit}/{self.name}"

    def download(self, folder: Path, check: Check) -> Path:
        has_mirror = os.environ.get("ZSG_MIRROR") and not os.environ.get("HF_ENDPOINT")
        mirror = _mirrored(HUB) if has_mirror else None
        file = HubFile(self.repository, self.commit, self.name, "dataset", mirror)
        if not file.cached():
            file.size()
        fetched = file.cached() or file.download()
        try:
            check(fetched)
        except ZsgError:
            # Left in the hub's cache, it would be taken again by every later run.
            fetched.resolve().unlink(missing_ok=True)
            fetched.unlink(missing_ok=True)
            raise
        return copy_file(fetched, folder / self.path)


@dataclass(frozen=True)
class DataFile:
    # The publishers' name for it within a data folder. The cache is such a folder too.
    path: str
    # The publishers' own address, if it is alive and what comes from it can be checked.
    url: str | None
    sha256: str | None = None
    # Its name in the archive at `url`, if that is one.
    member: str | None = None
    other_paths: tuple[str, ...] = ()
    by_request: bool = False
    # Tried before `url`.
    hub: HubCopy | None = None

    def name_in(self, data_dir: str | None) -> str | None:
        """Its path within the data folder, if it is there in any layout."""
        names = [self.path, *self.other_paths]
        if self.hub:
            names.append(self.hub.path)
        return next((name for name in names if (data_folder(data_dir) / name).exists()), None)

    def find(
        self, data_dir: str | None, *, download: bool = True, check: Check = lambda _: None
    ) -> Path:
        folder = data_folder(data_dir)
        if name := self.name_in(data_dir):
            return folder / name
        if data_dir or self.by_request or not download:
            raise NotOnHand(self._advice(folder), downloadable=not self.by_request)
        sources: dict[str, Callable[[Path, Check], Path]] = {}
        if self.hub:
            sources[f"{self.hub.repository} on the hub"] = self.hub.download
        if self.url:
            sources[self.url.split("/")[2]] = self._download
        causes = []
        for source, fetch in sources.items():
            try:
                return fetch(folder, check)
            except (ZsgError, OSError) as error:
                causes.append(f"{source}: {str(error).rstrip('.')}")
        raise NotOnHand(
            f"A download failed ({'; '.join(causes)}). The same command tries again, and keeps "
            f"what is done. Or: {self._advice(folder)}",
            downloadable=True,
        )

    def _advice(self, folder: Path) -> str:
        target = folder / self.path
        if self.by_request:
            return f"Ask for it through the form at {self.url} and save it as {target}"
        ways = []
        if self.url:
            ways.append(f"{f'{self.member} from ' if self.member else ''}{self.url} as {target}")
        if self.hub:
            ways.append(f"{self.hub.url} as {folder / self.hub.path}")
        return f"Save {', or '.join(ways)}"

    def _download(self, folder: Path, check: Check) -> Path:
        url = _mirrored(str(self.url))
        pooch.get_logger().setLevel("ERROR")
        with tempfile.TemporaryDirectory() as scratch:
            # Archives are kept, as several files come from each.
            kept_in = cache_folder() / "archives" if self.member and self.sha256 else Path(scratch)
            downloader = pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)

            def fetch() -> str:
                try:
                    return pooch.retrieve(url, self.sha256, path=kept_in, downloader=downloader)
                except OSError:  # Some errors of requests are ValueErrors too.
                    raise
                except ValueError:
                    raise DownloadError("it has the wrong checksum, and was dropped") from None

            fetched = Path(retrying(url, fetch))
            if self.member:
                fetched = _extract(fetched, self.member, Path(scratch))
            check(fetched)
            return copy_file(fetched, folder / self.path)


def data_folder(data_dir: str | None) -> Path:
    return as_path(data_dir) if data_dir else cache_folder() / "data"


def _mirrored(url: str) -> str:
    mirror = os.environ.get("ZSG_MIRROR")
    return f"{mirror.rstrip('/')}/{url.partition('://')[2]}" if mirror else url


def _extract(archive: Path, member: str, folder: Path) -> Path:
    target = folder / Path(member).name
    try:
        with target.open("wb") as out:
            if zipfile.is_zipfile(archive):
                with zipfile.ZipFile(archive) as zipped:
                    shutil.copyfileobj(zipped.open(member), out)
            else:
                with tarfile.open(archive) as tape:
                    if not (content := tape.extractfile(member)):
                        raise KeyError(member)
                    shutil.copyfileobj(content, out)
    except (KeyError, EOFError, zlib.error, zipfile.BadZipFile, tarfile.TarError) as error:
        raise DownloadError(f"it is no archive with {member} in it, and was dropped") from error
    return target
