"""What a line of `zsg prompts` says about how its prompt is run."""

import itertools
from typing import Annotated

import msgspec

from zsg_jax.errors import ZsgError
from zsg_jax.records import MAX_INPUT_TOKENS, Fields, Spans


class _Procedure(msgspec.Struct):
    subject: str | None = None
    category: str | None = None
    shots: Spans | None = None
    max_input_tokens: Annotated[int, msgspec.Meta(ge=2, le=MAX_INPUT_TOKENS)] | None = None
    no_end_token: bool | None = None


def procedure_in(line: Fields, text: str) -> Fields:
    """The fields of a prompt that say how it is run, from a line of `zsg prompts` whose input is
    `text`. Other lines, which lack `template`, may mean anything by those keys."""
    if "template" not in line:
        return {}
    try:
        found = msgspec.convert(dict(line), _Procedure)
    except msgspec.ValidationError as error:
        raise ZsgError(f"it is not as `zsg prompts` writes it ({error})") from None
    borders = [0, *itertools.chain(*found.shots or ()), len(text) - 1]
    if borders != sorted(borders) or borders[2:-2:2] != borders[3:-2:2]:
        raise ZsgError("`shots` must have the start and end of parts of the input that adjoin")
    return {
        name: value for name, value in msgspec.structs.asdict(found).items() if value is not None
    }
