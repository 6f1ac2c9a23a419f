"""Local files that travel to the workers, where each keeps its place beside the others."""

import os
import tarfile
from collections.abc import Iterable
from pathlib import Path

from command_line import LaunchError

# Kubernetes cannot mount an empty folder, so a folder that has to exist gets this empty file.
PLACEHOLDER = ".keep"


def relative(path: str | os.PathLike[str]) -> str:
    """The name under which a worker finds a file that is sent."""
    return os.path.relpath(os.path.expanduser(path))


def files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [
        Path(folder, name)
        for folder, _, names in os.walk(path, followlinks=True)
        if "__pycache__" not in Path(folder).parts
        for name in names
    ]


class Parcel:
    """A copy of part of this machine's tree. zsg starts in the copy of the current folder, so
    relative paths hold there, those with `..` too."""

    def __init__(self, paths: Iterable[Path] = ()):
        """`paths` are relative to the current folder."""
        self.files = sorted({file for path in paths for file in files_under(path)})
        folders = {os.path.abspath(folder) for file in self.files for folder in file.parents}
        # The top folder keeps its name, after which a BIG-bench task is called.
        root = os.path.dirname(os.path.commonpath([os.getcwd(), *folders]))
        self.start_folder = os.path.relpath(os.getcwd(), root)
        # From each name in the parcel to the file that has its content.
        self.sources = {os.path.relpath(file, root): file for file in self.files}
        for folder in sorted(folders):
            if not any(Path(root, name).is_relative_to(folder) for name in self.sources):
                self.sources[os.path.relpath(Path(folder, PLACEHOLDER), root)] = Path(os.devnull)

    def refuse_above(self, limit: int, described: str) -> None:
        sizes = {file: file.stat().st_size for file in self.files}
        if sum(sizes.values()) > limit:
            largest = max(sizes, key=sizes.__getitem__)
            raise LaunchError(
                f"The files to send have {sum(sizes.values()):,} bytes, and the limit is "
                f"{described}. The largest is {largest}: put it in a bucket, and name it there."
            )

    def pack(self, archive: Path) -> None:
        with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
            for name, source in self.sources.items():
                # The content alone: a link would lead nowhere, and the owner means nothing there.
                member = tarfile.TarInfo(name)
                member.size, member.mtime = source.stat().st_size, int(source.stat().st_mtime)
                with source.open("rb") as file:
                    tar.addfile(member, file)
