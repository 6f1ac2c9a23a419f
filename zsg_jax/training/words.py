"""The words that a label shares with a text: hiding them, and how far counting them gets."""

import functools
import math
import re
import statistics
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from zsg_jax.records import Prompt
from zsg_jax.text.questions import split_prompt

WORD = re.compile(r"[^\W_]+(?:['\u2019][^\W_]+)?")
# No label is recognised by these, and a text without them is hard to read.
LITTLE_WORDS = frozenset("a an and at for in it of on or the to with".split())


@functools.lru_cache(maxsize=1 << 17)
def stem(word: str) -> str:
    """The same for a word in either case, and for most English plurals and possessives."""
    word = re.sub(r"['\u2019]s$", "", word.casefold())
    if len(word) > 4 and word.endswith("ies"):
        word = f"{word[:-3]}y"
    elif len(word) > 3 and word.endswith("s") and not word.endswith("ss"):
        word = word[:-1]
    return f"{word[:-2]}y" if word.endswith("ie") else word


def stems(text: str) -> list[str]:
    return [each for each in map(stem, WORD.findall(text)) if each not in LITTLE_WORDS]


def without(text: str, hidden: Collection[str]) -> str:
    """The text without the words that have these stems."""
    kept = WORD.sub(lambda word: "" if stem(word[0]) in hidden else word[0], text)
    return re.sub(r" (?=[,.!?])", "", " ".join(kept.split()))


class Rarity:
    """How few texts have each stem."""

    def __init__(self, texts: Iterable[str]):
        self.texts = 0
        self.having: Counter[str] = Counter()
        for text in texts:
            self.texts += 1
            self.having.update(set(stems(text)))

    def __getitem__(self, stem: str) -> float:
        return math.log((1 + self.texts) / (1 + self.having[stem]))


def overlap_accuracy(prompts: Sequence[Prompt]) -> float:
    """Of choosing the option that shares the most words with the text, the rarer the better.
    Options that tie share the point."""
    texts = [split_prompt(prompt.input, prompt.options)[1] for prompt in prompts]
    rarity = Rarity(texts)

    def earned(prompt: Prompt, text: str) -> float:
        in_text = set(stems(text))
        shared = (in_text.intersection(stems(option)) for option in prompt.options)
        scores = [math.fsum(rarity[each] for each in found) for found in shared]
        return 1 / scores.count(max(scores)) if scores[prompt.gold] == max(scores) else 0

    return statistics.fmean(map(earned, prompts, texts))
