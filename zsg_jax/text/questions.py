"""The questions of Puri and Catanzaro's method: a wording, a list of choices, then a text."""

import functools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from zsg_jax.text.documents import read_yaml

QUESTIONS_FILE = Path(__file__).with_name("questions.yaml")
NONE_OF_THE_ABOVE = "none of the above"
BEFORE_TEXT, BEFORE_ANSWER = "\nText:", "\nAnswer:"


def split_names(listed: str) -> tuple[str, ...]:
    return tuple(" ".join(name.split()) for name in listed.split(","))


# The paper's class names, in the order of each file's labels, which is not the paper's order.
BENCHMARK_CLASSES = {
    "sst2": split_names("Negative Sentiment, Positive Sentiment"),
    "ag_news": split_names("World News, Sports, Business, Science & Technology"),
    "dbpedia": split_names("""Company, Educational Institution, Artist, Athlete, Office Holder,
        Mean Of Transportation, Building, Natural Place, Village, Animal, Plant, Album, Film,
        Written Work"""),
    "yahoo_answers": split_names("""Society & Culture, Science & Mathematics, Health,
        Education & Reference, Computers & Internet, Sports, Business & Finance,
        Entertainment & Music, Family & Relationships, Politics & Government"""),
    "amazon_polarity": split_names("Negative polarity, Positive polarity"),
    "yelp_polarity": split_names("Negative polarity, Positive polarity"),
}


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
    return f"{question}{BEFORE_TEXT} {text}{BEFORE_ANSWER}"


def text_span(question: str, text: str) -> tuple[int, int]:
    """Where the text stands in `as_prompt`."""
    start = len(f"{question}{BEFORE_TEXT} ")
    return start, start + len(text)


def split_prompt(prompt: str, options: Sequence[str]) -> tuple[str, str]:
    """The question and the text. A prompt of another layout is all text, and gets a question."""
    if parts := re.fullmatch(f"(.*){BEFORE_TEXT} ((?s:.*)){BEFORE_ANSWER}", prompt):
        return parts[1], parts[2]
    return question(wordings()[0], options), prompt
