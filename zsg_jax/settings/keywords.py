"""Messages are written with the command's flags. For Python, they get its keywords."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator

from zsg_jax.errors import ZsgError
from zsg_jax.settings.configuration import GIN_OPTIONS, KINDS

# The words that each keyword takes, where it takes one of a few.
CHOICES = {name: [name] for name in GIN_OPTIONS} | {
    field.name: field.metadata["metavar"].split("|")
    for kind in KINDS.values()
    for field in dataclasses.fields(kind)
}


@contextlib.contextmanager
def in_python_terms() -> Iterator[None]:
    try:
        yield
    except ZsgError as error:
        error.args = (re.sub(r"(?<![\w/=-])--([a-z][\w-]*)( \w+)?", _as_keyword, str(error)),)
        raise


def _as_keyword(flag: re.Match[str]) -> str:
    name, after = flag[1].replace("-", "_"), flag[2] or ""
    if name not in CHOICES:
        return flag[0]
    return f"{name}={after[1:]!r}" if after and after[1:] in CHOICES[name] else f"`{name}`{after}"
