"""Reads gin files as data, with gin's own parser. Their imports are never run."""

import io
import os
import re
import tokenize
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from zsg_jax.errors import ZsgError, did_you_mean
from zsg_jax.storage import as_path
from zsg_jax.text.documents import read_lines
from zsg_jax.text.limits import MAX_NESTING

_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, and beside it in a checkout.
SHIPPED = _PACKAGE / "gin" if (_PACKAGE / "gin").is_dir() else _PACKAGE.parent / "gin"


@dataclass(frozen=True)
class Macro:
    name: str


@dataclass(frozen=True)
class Reference:
    name: str


REQUIRED = Macro("gin.REQUIRED")


class Binding(NamedTuple):
    """A macro has no parameter."""

    scope: str
    selector: str
    parameter: str
    value: Any
    place: str

    @property
    def name(self) -> str:
        return ".".join(
            filter(None, (f"{self.scope}/" * bool(self.scope) + self.selector, self.parameter))
        )


class GinFile(NamedTuple):
    """A file that was read. A launcher sends those along that do not come with zsg."""

    name: str
    path: Path
    includer: Path | None

    @property
    def is_shipped(self) -> bool:
        return not os.path.isabs(self.name) and Path(self.path).is_relative_to(SHIPPED)


@dataclass
class GinReader:
    search_paths: Sequence[str] = ()
    # By name, in the order of their last assignment.
    bindings: dict[str, Binding] = field(default_factory=dict)
    used_macros: set[str] = field(default_factory=set)
    absent_t5x_files: list[str] = field(default_factory=list)
    files: list[GinFile] = field(default_factory=list)

    def read_file(self, name: str, includers: tuple[Path, ...] = ()) -> None:
        folders: list[str | Path] = [
            *self.search_paths,
            *(path.parent for path in includers[-1:]),
            SHIPPED,
            SHIPPED.parent,
        ]
        candidates = [as_path(name)] + [as_path(folder) / name for folder in folders]
        path = next((path for path in candidates if path.exists() and not path.is_dir()), None)
        if path is None and re.search(r"(^|/)t5x/(examples|configs)/", name):
            self.absent_t5x_files.append(name)
        elif path is None:
            shipped = (os.path.relpath(file, SHIPPED) for file in SHIPPED.rglob("*.gin"))
            included = f", which {includers[-1]} includes" if includers else ""
            raise ZsgError(f"There is no gin file {name}{included}.{did_you_mean(name, shipped)}")
        elif path in includers or len(includers) > MAX_NESTING:
            raise ZsgError(f"{path} includes itself.")
        else:
            self.files.append(GinFile(name, path, includers[-1] if includers else None))
            self._read("".join(read_lines(path)), (*includers, path))

    def read_binding(self, text: str) -> None:
        name, _, value = text.partition("=")
        # A shell takes away one pair of quotes, so a bare word or path is taken as a text.
        if re.fullmatch(
            r"(?!(True|False|None|[-+]?[\d.]+(e-?\d+)?)$)[\w./~][^\n'\"]*", value.strip()
        ):
            text = f"{name}={value.strip()!r}"
        self._read(text, ())

    def resolved(self, value: Any, place: str, depth: int = 0) -> Any:
        """`value` with what its macros stand for."""
        if depth > MAX_NESTING:
            raise ZsgError(f"{place}: a macro is defined in terms of itself.")
        if isinstance(value, Macro) and value != REQUIRED:
            if value.name not in self.bindings:
                raise ZsgError(
                    f"{place}: the macro {value.name} is never set."
                    f"{did_you_mean(value.name, self.bindings)}"
                )
            self.used_macros.add(value.name)
            return self.resolved(self.bindings[value.name].value, place, depth + 1)
        if isinstance(value, list | tuple):
            return [self.resolved(item, place, depth + 1) for item in value]
        if isinstance(value, dict):
            return {key: self.resolved(item, place, depth + 1) for key, item in value.items()}
        return value

    def _read(self, text: str, files: tuple[Path, ...]) -> None:
        import gin.config_parser as config_parser

        class Placeholders(config_parser.ParserDelegate):
            def configurable_reference(self, name: str, evaluate: bool) -> Reference:
                return Reference(name)

            def macro(self, name: str) -> Macro:
                return Macro(name)

        def place(line: object) -> str:
            return f"{files[-1]}, line {line}" if files else f"The binding {text!r}"

        try:
            statements = list(config_parser.ConfigParser(io.StringIO(text), Placeholders()))
        except (SyntaxError, tokenize.TokenError, ValueError, TypeError, RecursionError) as error:
            cause = str(getattr(error, "msg", error)).partition("\n")[0].rstrip(".")
            raise ZsgError(
                f"{place(getattr(error, 'lineno', '?'))}: not valid gin ({cause}). Texts need "
                "quotes."
            ) from error
        for statement in statements:
            if isinstance(statement, config_parser.IncludeStatement):
                self.read_file(statement.filename, files)
            elif isinstance(statement, config_parser.BindingStatement):
                binding = Binding._make((*statement[:4], place(statement.location.line_num)))
                self.bindings.pop(binding.name, None)
                self.bindings[binding.name] = binding
