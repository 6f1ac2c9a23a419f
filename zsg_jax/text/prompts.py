"""What a prompt may hold."""

from collections.abc import Iterable, Mapping

from zsg_jax.errors import ZsgError
from zsg_jax.text.limits import MAX_FIELD_CHARACTERS, MAX_OPTIONS


def check_texts(text: object, options: object) -> tuple[str, tuple[str, ...]]:
    """Refuses what cannot be ranked. An empty option would win with hardly a token to pay for."""
    if isinstance(options, str | bytes | Mapping) or not isinstance(options, Iterable):
        raise ZsgError("the options must be a list of texts")
    listed = tuple(options)
    if not 2 <= len(listed) <= MAX_OPTIONS:
        raise ZsgError(f"there must be 2 to {MAX_OPTIONS:,} options, not {len(listed):,}")
    checked = tuple(check_input(option, f"option {n}") for n, option in enumerate(listed))
    return check_input(text), checked


def check_input(text: object, name: str = "the input") -> str:
    if not isinstance(text, str):
        raise ZsgError(f"{name} must be a text, not {text!r:.60}")
    if not text or text.isspace():
        raise ZsgError(f"{name} is empty")
    if len(text) > MAX_FIELD_CHARACTERS:
        raise ZsgError(
            f"{name} has {len(text):,} characters; the limit is {MAX_FIELD_CHARACTERS:,}"
        )
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ZsgError(f"{name} has half of a surrogate pair at character {error.start}") from None
    return str(text)  # NumPy's texts are of a subclass.
