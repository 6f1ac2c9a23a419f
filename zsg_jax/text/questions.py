"""The questions of Puri and Catanzaro's method: a wording, a list of choices, then a text."""

import functools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from zsg_jax.text.documents import read_yaml

QUESTIONS_FILE = Path(__file__).with_name("questions.yaml")
NONE_OF_THE_ABOVE = "none of the above"


@functools.cache
def wordings() -> tuple[str, ...]:
    templates = read_yaml(QUESTIONS_FILE)["templates"].values()
    return tuple(text.partition("{{")[0].strip() for text in templates)


def quoted_list(choices: Iterable[str]) -> str:
    return " , ".join(f'" {choice} "' for choice in choices)


def question(wording: str, choices: Sequence[str]) -> str:
    return f"{wording} {quoted_list(choices)}"


def as_prompt(question: str, text: str) -> str:
    """The layout of the templates in `QUESTIONS_FILE`."""
    return f"{question}\nText: {text}\nAnswer:"


def text_span(question: str, text: str) -> tuple[int, int]:
    """Where the text stands in `as_prompt`."""
    start = len(f"{question}\nText: ")
    return start, start + len(text)


def split_prompt(prompt: str, options: Sequence[str]) -> tuple[str, str]:
    """The question and the text. A prompt of another layout is all text, and gets a question."""
    if parts := re.fullmatch(r"(.*)\nText: ((?s:.*))\nAnswer:", prompt):
        return parts[1], parts[2]
    return question(wordings()[0], options), prompt
