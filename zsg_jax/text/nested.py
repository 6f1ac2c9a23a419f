"""Fields within fields, which users name by a path such as `question.choices.text`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from zsg_jax.errors import ZsgError
from zsg_jax.records import Fields
from zsg_jax.text.cell_lists import data_in_cell
from zsg_jax.text.columns import Record, column_key, match_columns


def columns_for(path: str) -> list[str]:
    """Those that a path may begin with, longest first. A flattened table has dots in its names."""
    steps = path.split(".")
    return [".".join(steps[:length]) for length in range(len(steps), 0, -1)]


def value_at(fields: Fields, path: str) -> Any:
    """A step through a list is taken in each of its items, and gives a list."""
    if path in fields:
        return fields[path]
    column_of = match_columns(list(fields), (), columns_for(path), f"`{path}`")
    if not column_of:
        raise ZsgError(f"no column {path.partition('.')[0]!r}, with which `{path}` begins")
    name, column = next(iter(column_of.items()))
    return _descended(fields[column], path.removeprefix(name).split(".")[1:], path)


def _descended(value: Any, steps: Sequence[str], path: str) -> Any:
    if not steps:
        return value
    value = unpacked(value)
    if isinstance(value, list):
        return [_descended(item, steps, path) for item in value]
    if not isinstance(value, dict):
        raise ZsgError(f"`{path}` looks for {steps[0]!r} in {value!r:.60}, which has no fields")
    keys = [key for key in value if column_key(key) == column_key(steps[0])]
    if steps[0] in keys:
        keys = [steps[0]]
    if len(keys) != 1:
        found = ", ".join(map(repr, value))[:300]
        raise ZsgError(f"`{path}` needs the field {steps[0]!r}, but the fields there are {found}")
    return _descended(value[keys[0]], steps[1:], path)


def unpacked(value: Any) -> Any:
    """The list or the object that a cell spells, or else the value as it is."""
    data = data_in_cell(value) if isinstance(value, str) else None
    return value if data is None else data


def paths_beside(fields: Fields, path: str) -> list[str]:
    """The other fields of the same parent: `choices.label` for `choices.text`."""
    parent, _, _ = path.rpartition(".")
    if not parent:
        return []
    beside = [name for name in fields if name.startswith(f"{parent}.")]
    if not beside:
        holder = unpacked(value_at(fields, parent))
        first = unpacked(holder[0]) if isinstance(holder, list) and holder else holder
        beside = [f"{parent}.{key}" for key in first] if isinstance(first, dict) else []
    return [each for each in beside if column_key(each) != column_key(path)]


def inner_records(records: Iterable[Record], path: str) -> Iterator[Record]:
    """The objects at `path`, each with the fields of those around it. Its own fields win."""
    step, _, rest = path.partition(".")
    for place, record in records:
        column = match_columns(list(record), [step], (), place)[step]
        held = unpacked(record[column])
        around = {name: value for name, value in record.items() if name != column}
        inner = []
        for number, item in enumerate(held if isinstance(held, list) else [held], 1):
            if not isinstance(item, dict):
                raise ZsgError(f"{place}: `rows` needs objects in {step!r}, not {item!r:.60}.")
            inner.append((f"{place}, {step} {number}", around | item))
        yield from inner_records(inner, rest) if rest else inner


def path_to_rows(record: Fields, columns: Iterable[str]) -> str | None:
    """The deepest list of objects within `record` that has one of these columns."""
    for name, value in record.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            if deeper := path_to_rows(value[0], columns):
                return f"{name}.{deeper}"
            if set(map(column_key, columns)).intersection(map(column_key, value[0])):
                return name
    return None
