"""The right answers of a row whose answer the model writes."""

from collections.abc import Iterator, Sequence
from typing import Any

from zsg_jax.errors import ZsgError
from zsg_jax.records import Fields
from zsg_jax.text.columns import is_blank
from zsg_jax.text.nested import unpacked, value_at
from zsg_jax.text.prompts import check_input


def answers_of(fields: Fields, paths: Sequence[str], no_answer: str) -> tuple[str, ...]:
    """All that stand at these paths, each once. `no_answer` is that of a row which has none."""
    found = [text for path in paths for text in _texts(_as_meant(value_at(fields, path)), path)]
    if not found and not no_answer:
        raise ZsgError(
            f"`{paths[0]}` has no answer. If the question has none, say in the task file what the "
            "model should write then, as in `no_answer: unanswerable`"
        )
    return tuple(dict.fromkeys(found or [no_answer]))


def _as_meant(value: Any) -> Any:
    """A cell that spells a list of texts holds several answers. [0, 1] and {} are one each."""
    data = unpacked(value)
    if isinstance(data, dict) and isinstance(value, str):
        is_like_squad = any(isinstance(part, list) for part in data.values())
        return data if is_like_squad else value
    if isinstance(data, list) and all(isinstance(item, str | dict) for item in data):
        return data
    return value


def _texts(value: Any, path: str) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _texts(item, path)
    elif isinstance(value, dict):
        field = "text" if "text" in value else next(iter(value), "text")
        raise ZsgError(
            f"`{path}` has the fields {', '.join(map(str, value))[:200]}. Name the one with the "
            f"answers' texts, as in `answers: {path}.{field}`"
        )
    elif isinstance(value, float) and value.is_integer():  # pandas makes 1.0 of 1.
        yield str(int(value))
    elif not is_blank(value):
        yield check_input(value if isinstance(value, bytes) else str(value), "an answer").strip()
