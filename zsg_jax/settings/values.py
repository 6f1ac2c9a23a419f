"""Checks a setting and brings it to one form, whether it came from a flag, gin or Python."""

import csv
import dataclasses
import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

from zsg_jax.errors import ZsgError

Parser = Callable[[Any], Any]


class Usual(int):
    """A default that gives way to a data set's own number. The same number, if set, does not."""


def setting(default: Any, parse: Parser, metavar: str, help: str) -> Any:
    metadata = {"parse": parse, "metavar": metavar, "help": help}
    return dataclasses.field(default=default, metadata=metadata)


def parsed(field: dataclasses.Field, value: object, place: str) -> Any:
    if value is None:
        return field.default
    if isinstance(value, Usual):
        return value
    try:
        return field.metadata["parse"](value)
    except ValueError as error:
        raise ZsgError(f"{place} is {value!r}, but {error}.") from None


@dataclasses.dataclass(frozen=True)
class Settings:
    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = parsed(field, getattr(self, field.name), field.name)
            object.__setattr__(self, field.name, value)


def text(value: object) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ValueError("it must be a text that is not empty")
    return str(os.fspath(value))


def column(value: object) -> str:
    """A name, or a number."""
    return str(value) if isinstance(value, numbers.Integral) else text(value)


def texts(value: object) -> tuple[str, ...]:
    is_one = isinstance(value, str | bytes | os.PathLike | Mapping)
    if is_one or not isinstance(value, Iterable):
        return (text(value),)
    # A set's own order changes from one run of Python to the next.
    return tuple(sorted(map(text, value)) if isinstance(value, Set) else map(text, value))


def labels(value: object) -> tuple[str, ...]:
    listed = (
        next(csv.reader([value], skipinitialspace=True), []) if isinstance(value, str) else value
    )
    return tuple(label.strip() for label in texts(listed))


def whole_number(least: int, most: int | None = None) -> Parser:
    def parse(value: object) -> int:
        number = int(str(value)) if re.fullmatch(r"-?\d+", str(value)) else None
        if number is None or number < least or (most is not None and number > most):
            span = f"from {least} to {most}" if most else f"of at least {least}"
            raise ValueError(f"it must be a whole number {span}")
        return number

    return parse


def positive_number(value: Any) -> float:
    if not isinstance(value, str | numbers.Real) or not 0 < float(value) < math.inf:
        raise ValueError("it must be a number above 0")
    return float(value)


def fraction(value: Any) -> float:
    if not isinstance(value, str | numbers.Real) or not 0 <= float(value) < 1:
        raise ValueError("it must be at least 0 and below 1")
    return float(value)


def switch(value: object) -> bool:
    return one_of("true", "false")(value) == "true"


def one_of(*choices: str) -> Parser:
    def parse(value: object) -> str:
        if str(value).lower() not in choices:
            raise ValueError(f"it must be one of {', '.join(choices)}")
        return str(value).lower()

    return parse


def yes_no_auto(value: object) -> str:
    word = {"true": "yes", "false": "no"}.get(str(value).lower(), value)
    return one_of("auto", "yes", "no")(word)


def dtype(value: object) -> str:
    name = str(getattr(value, "__name__", value)).lower()
    if name in ("float16", "fp16", "half"):
        raise ValueError("T5 overflows in float16: use bfloat16")
    return one_of("auto", "float32", "bfloat16")(
        {"fp32": "float32", "bf16": "bfloat16"}.get(name, name)
    )


def split(value: object) -> str:
    return {"dev": "validation", "val": "validation"}.get(text(value), text(value))


def mesh_sizes(value: object) -> dict[str, int]:
    if isinstance(value, dict):
        value = ",".join(f"{axis}={size}" for axis, size in value.items())
    parts = [
        re.fullmatch(r"(data|model)=([1-9]\d*)", p)
        for p in re.sub(r"\s", "", str(value)).split(",")
    ]
    sizes = {part[1]: int(part[2]) for part in parts if part}
    if len(sizes) != len(parts):
        raise ValueError("it must look like data=4,model=2 (either axis may be left out)")
    return sizes


def mesh(value: object) -> str:
    return ",".join(f"{axis}={size}" for axis, size in sorted(mesh_sizes(value).items()))


SIZES = (
    "vocabulary_size width heads head_size mlp_width encoder_layers decoder_layers gated tied_head"
    " max_distance"
)


def sizes(value: Any) -> tuple[tuple[str, int], ...]:
    named = dict(value) if isinstance(value, dict | tuple) else {"": 0}
    if any(name not in SIZES.split() or not isinstance(n, int) for name, n in named.items()):
        raise ValueError(f"it must be a dict of whole numbers, with keys among: {SIZES}")
    return tuple(named.items())
