"""JSON and YAML from users' files: as data only, and within the limits."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from zsg_jax.errors import ZsgError, first_repeated
from zsg_jax.text.decoding import read_lines, read_text
from zsg_jax.text.limits import (
    MAX_NESTING,
    MAX_YAML_ALIASES,
    MAX_YAML_CHARACTERS,
    MAX_YAML_VALUES,
)

PROMPTSOURCE_TAGS = ("!Template", "!TemplateMetadata")


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def read_json_object(path: Path) -> dict[str, Any]:
    if not isinstance(value := read_json(path), dict):
        raise ZsgError(f"{path} must hold an object in braces.")
    return value


def read_json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object with its line's number. Blank lines hold none."""
    for number, line in enumerate(read_lines(path), 1):
        if line.strip():
            record = parse_json(line.rstrip(), path, number, unique_keys=True)
            if not isinstance(record, dict):
                raise ZsgError(f"{path}, line {number}: expected an object in braces.")
            yield number, record


def parse_json(text: str, path: Path, line: int | None = None, *, unique_keys: bool = False) -> Any:
    place = f"{path}, line {line}" if line else str(path)
    too_deep = f"{place}: nested more than {MAX_NESTING} deep."
    try:
        value = json.loads(text, object_pairs_hook=_with_unique_keys if unique_keys else None)
    except json.JSONDecodeError as error:
        where = f"line {line or error.lineno}, column {error.colno}"
        raise ZsgError(f"{path}, {where}: not valid JSON ({error.msg}).") from error
    except ValueError as error:
        raise ZsgError(f"{place}: not valid JSON ({error}).") from error
    except RecursionError:
        raise ZsgError(too_deep) from None
    if deeper_than(value, MAX_NESTING):
        raise ZsgError(too_deep)
    return value


def _with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        raise ValueError(f"the key {first_repeated(key for key, _ in pairs)!r} stands twice")
    return value


def read_yaml(path: Path) -> Any:
    """Every scalar stays the text that was typed: `no`, `null` and `007` too."""
    lines, size = [], 0
    for line in read_lines(path):
        lines.append(line)
        size += len(line)
        if size > MAX_YAML_CHARACTERS:
            raise ZsgError(f"{path} has over {MAX_YAML_CHARACTERS:,} characters.")
    text = "".join(lines)
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        _check_events(yaml.parse(text, loader), path)
        return yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        place, advice = str(path), ""
        if mark := error.problem_mark:
            place = f"{path}, line {mark.line + 1}"
            faulty = lines[mark.line] if mark.line < len(lines) else ""
            if "\t" in faulty:
                advice = " Indent with spaces, not tabs."
            elif "{{" in faulty:
                advice = " Put a text that has {{ or a colon in quotes."
        raise ZsgError(f"{place}: not valid YAML ({error.problem}).{advice}") from error
    except yaml.YAMLError as error:
        raise ZsgError(f"{path} is not valid YAML ({str(error).splitlines()[0]}).") from error


class _Collection:
    """A mapping or a list whose end has not come yet."""

    def __init__(self, event: Any, values_before: int):
        self.anchor = event.anchor
        self.values_before = values_before
        self.is_mapping = isinstance(event, yaml.MappingStartEvent)
        self.children = 0
        self.keys: set[str] = set()

    def add_child(self, event: Any, place: str) -> None:
        is_key = self.is_mapping and self.children % 2 == 0
        self.children += 1
        if is_key and isinstance(event, yaml.ScalarEvent):
            if event.value in self.keys:
                raise ZsgError(f"{place}: {event.value!r} stands twice.")
            self.keys.add(event.value)


def _check_events(events: Iterator[Any], path: Path) -> None:
    """Refuses what should not be built, before anything is."""
    open_collections: list[_Collection] = []
    size_of_anchor: dict[str, int] = {}
    values = aliases = 0
    for event in events:
        if isinstance(event, yaml.CollectionEndEvent):
            ended = open_collections.pop()
            size_of_anchor[ended.anchor] = values - ended.values_before
        if not isinstance(event, yaml.NodeEvent):
            continue
        place = f"{path}, line {event.start_mark.line + 1}"  # type: ignore[union-attr]
        if (tag := getattr(event, "tag", None)) not in (None, "!", *PROMPTSOURCE_TAGS):
            raise ZsgError(f"{place}: the tag {tag} is not allowed. YAML is read as data only.")
        if open_collections:
            open_collections[-1].add_child(event, place)
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append(_Collection(event, values))
        if isinstance(event, yaml.AliasEvent):
            aliases += 1
            values += size_of_anchor.get(str(event.anchor), 1)
        else:
            values += 1
        for count, limit, what in (
            (len(open_collections), MAX_NESTING, "levels of nesting"),
            (aliases, MAX_YAML_ALIASES, "aliases"),
            (values, MAX_YAML_VALUES, "values, counting what aliases stand for"),
        ):
            if count > limit:
                raise ZsgError(f"{place}: over {limit:,} {what}.")


def deeper_than(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    nested = (child for child in children if type(child) in (dict, list))
    return levels == 0 or any(deeper_than(child, levels - 1) for child in nested)
