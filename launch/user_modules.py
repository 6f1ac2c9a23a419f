"""What users' Python modules need on a worker: their own files, and packages that zsg lacks."""

import ast
import contextlib
import re
import site
import sys
import sysconfig
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import NamedTuple


class LocalModule(NamedTuple):
    file: Path
    # The entry of `sys.path` under which it was found.
    root: Path


def local_modules(imported: Iterable[str]) -> list[LocalModule]:
    """Those of the imported modules that are neither Python's own nor an installed package's."""
    libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    found = []
    for name in imported:
        # Asking the module itself for an attribute would load one that TensorFlow has put off.
        file = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "")
        is_installed = name.startswith("zsg_jax.") or any(map(file.is_relative_to, libraries))
        if file.is_file() and not is_installed:
            depth = name.count(".") + 1 if file.stem == "__init__" else name.count(".")
            found.append(LocalModule(file, file.parents[depth]))
    return found


def lacking_packages(
    named: Iterable[str], modules: Iterable[LocalModule], provided: Iterable[str]
) -> list[str]:
    """Installed packages that are named, or that `modules` import, and that come neither with zsg
    nor with the `provided` requirements."""
    wanted = {name.partition(".")[0] for name in named}
    for module in modules:
        wanted |= _imports_of(module.file)
    present, owners = _with_dependencies(["zsg-jax", *provided]), metadata.packages_distributions()
    return [
        owners[name][0]
        for name in sorted(wanted & owners.keys() & sys.modules.keys())
        if present.isdisjoint(map(_package_name, owners[name]))
    ]


def _imports_of(file: Path) -> set[str]:
    names = []
    for node in ast.walk(ast.parse(file.read_bytes() if file.suffix == ".py" else "")):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return {name.partition(".")[0] for name in names}


def _with_dependencies(requirements: list[str]) -> set[str]:
    names: set[str] = set()
    while requirements:
        name = _package_name(requirements.pop())
        if name and name not in names:
            names.add(name)
            with contextlib.suppress(metadata.PackageNotFoundError):
                requirements += [each for each in metadata.requires(name) or [] if not _extra(each)]
    return names


def _extra(requirement: str) -> bool:
    return "extra" in requirement.partition(";")[2]


def _package_name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()
