"""The classes that a user names and describes, and the labels that some rows have already."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from zsg_jax.errors import ZsgError, did_you_mean, located
from zsg_jax.text.cell_lists import list_in_cell
from zsg_jax.text.columns import is_blank
from zsg_jax.text.decoding import format_suffix, read_text
from zsg_jax.text.documents import parse_json, read_yaml
from zsg_jax.text.labels import Classes, label_key
from zsg_jax.text.prompts import check_input
from zsg_jax.text.tables import read_table


class Class(NamedTuple):
    # It is scored, and written to the output.
    name: str
    # The model only reads it.
    description: str = ""


def read_classes(path: Path) -> list[Class]:
    """From a table with `class` and `description`, or YAML or JSON that maps one to the other."""
    suffix = format_suffix(path)
    if suffix in (".yaml", ".yml"):
        return _of_document(read_yaml(path), path)
    if suffix == ".json":
        document = parse_json(read_text(path), path, unique_keys=True)
        if _is_plain(document):
            return _of_document(document, path)
    return list(_of_table(path))


def described_classes(pairs: Iterable[tuple[object, object]], place: str) -> list[Class]:
    return [_checked(name, description, place) for name, description in pairs]


def _is_plain(document: object) -> bool:
    """Whether it holds names and descriptions, and not a table's rows or columns."""
    values = list(document.values()) if isinstance(document, dict) else document
    return isinstance(values, list) and not any(isinstance(each, dict | list) for each in values)


def _of_document(document: object, path: Path) -> list[Class]:
    if isinstance(document, dict):
        return described_classes(document.items(), str(path))
    if isinstance(document, list) and _is_plain(document):
        return [_checked(name, "", str(path)) for name in document]
    raise ZsgError(f"{path} must have a line `name: description` for each class.")


def _of_table(path: Path) -> Iterator[Class]:
    for row in read_table(path, ["class"], ["description"]):
        others = [name for name, value in row.record.items() if not is_blank(value)]
        if "description" not in row.fields and len(others) > 1:
            raise ZsgError(
                f"{row.place}: no column 'description' among {', '.join(map(repr, others))}."
                f"{did_you_mean('description', others)}"
            )
        yield _checked(row.fields["class"], row.fields.get("description"), row.place)


def _checked(name: object, description: object, place: str) -> Class:
    with located(place):
        name = check_input(str(name) if type(name) is int else name, "a class").strip()
        if is_blank(description):
            return Class(name)
        words = check_input(description, f"the description of {name!r}").split()
        return Class(name, " ".join(words))


def labels_in(cell: object, classes: Classes, *, several: bool) -> list[int] | None:
    """The numbers of the classes that a cell of the label column names, or None if it is empty."""
    if is_blank(cell):
        return None
    if not several:
        return [classes.number_of(cell)]
    if isinstance(cell, Iterable) and not isinstance(cell, str | dict):
        return list(map(classes.number_of, cell))
    return list(map(classes.number_of, _names_in(str(cell), classes)))


def _names_in(text: str, classes: Classes) -> Sequence[object]:
    """A class's own name may hold a separator, so the parts that make one are kept together."""
    known = set(map(label_key, classes.labels))
    if label_key(text) in known:
        return [text]
    if label_key(text) == "none":
        return []
    if (listed := list_in_cell(text)) is not None:
        return listed
    # Names stand at the even places, and separators at the odd ones.
    parts = re.split(r"([,;|\n])", text)
    longest = max(len(re.split(r"([,;|\n])", label)) for label in classes.labels)
    names, start = [], 0
    while start < len(parts):
        ends = range(start + longest, start, -2)
        end = next((e for e in ends if label_key("".join(parts[start:e])) in known), start + 1)
        names.append("".join(parts[start:end]).strip())
        start = end + 1
    return [name for name in names if name]
