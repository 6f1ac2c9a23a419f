"""Passages of praise and of complaint, which a rule finds in any English text.

Topics alone teach a model nothing about opinions, and few corpora have labels for those.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from numpy.random import Generator

from zsg_jax.text.documents import read_yaml
from zsg_jax.training.labellings import Labelled, Labelling, one_of
from zsg_jax.training.words import WORD, stem, without

TONE_FILE = Path(__file__).with_name("tone.yaml")
PRAISE, COMPLAINT = "praise", "complaint"
STRONG, MILD = 2, 1
NEGATION_REACH = 3
MOST_SENTENCES, FEWEST_WORDS = 4, 4
# A passage's cues for its own tone outweigh the others so many times.
CLEAR_LEAD = 3
HIDDEN_CUE_RATE = 0.3


class Rule(NamedTuple):
    # Above zero for praise.
    weights: dict[str, int]
    negations: frozenset[str]
    wishes: frozenset[str]
    nouns: list[list[str]]
    adjectives: list[list[str]]
    after_adjectives: list[str]


@functools.cache
def rule() -> Rule:
    listed = read_yaml(TONE_FILE)
    weights = {
        word: sign * weight
        for tone, sign in ((PRAISE, 1), (COMPLAINT, -1))
        for strength, weight in (("strong", STRONG), ("mild", MILD))
        for word in listed[tone][strength].split()
    }
    return Rule(
        weights,
        frozenset(listed["negations"].split()),
        frozenset(listed["wishes"].split()),
        listed["nouns"],
        listed["adjectives"],
        listed["after_adjectives"].split(),
    )


class Cue(NamedTuple):
    word: str
    weight: int


class Passage(NamedTuple):
    text: str
    tone: str
    cues: list[Cue]


def cues_of(sentence: str) -> list[Cue] | None:
    """None for a question or a wish, whose words of praise are no opinion."""
    words = WORD.findall(sentence.casefold().replace("\u2019", "'"))
    if "?" in sentence or rule().wishes.intersection(words):
        return None
    while "but" in words:  # What follows it is the verdict.
        words = words[words.index("but") + 1 :]
    cues, weights = [], rule().weights
    for at, word in enumerate(words):
        if word not in weights:
            continue
        if not rule().negations.intersection(words[max(0, at - NEGATION_REACH) : at]):
            cues.append(Cue(word, weights[word]))
        elif weights[word] > 0:
            cues.append(Cue(word, -STRONG))
    return cues


def passages(document: Labelled, most_words: int) -> Iterator[Passage]:
    """Each run of a few sentences whose tone is clear."""
    sentences = re.split(r"(?<=[.!?])\s+|\s*\n\s*", f"{document.title}\n{document.text}".strip())
    found = [(sentence.split(), cues_of(sentence)) for sentence in sentences]
    for first in range(len(found)):
        words: list[str] = []
        cues: list[Cue] = []
        for its_words, its_cues in found[first : first + MOST_SENTENCES]:
            if its_cues is None or len(words) + len(its_words) > most_words:
                break
            words, cues = words + its_words, cues + its_cues
            praise = sum(cue.weight for cue in cues if cue.weight > 0)
            complaint = -sum(cue.weight for cue in cues if cue.weight < 0)
            is_clear = max(praise, complaint) >= max(STRONG, CLEAR_LEAD * min(praise, complaint))
            if is_clear and len(words) >= FEWEST_WORDS:
                yield Passage(" ".join(words), PRAISE if praise > complaint else COMPLAINT, cues)


class Tone(Labelling):
    name = "tone"

    def __init__(self, most_words: int):
        self._most_words = most_words

    def classes_of(self, document: Labelled) -> Sequence[str]:
        tones = {passage.tone for passage in passages(document, self._most_words)}
        # A document with both is less sure to mean either.
        return list(tones) if len(tones) == 1 else []

    def names(
        self, classes: Sequence[str], members: Sequence[Labelled], draws: Generator
    ) -> list[str]:
        pair = one_of(rule().nouns + rule().adjectives + rule().adjectives, draws)
        if pair in rule().adjectives and draws.random() < 0.7:
            noun = one_of(rule().after_adjectives, draws)
            pair = [f"{adjective} {noun}" for adjective in pair]
        return [pair[(PRAISE, COMPLAINT).index(tone)] for tone in classes]

    def text(self, document: Labelled, most_words: int, draws: Generator) -> str:
        """Of two passages, the one with more cues for its length. It may lose one of its cues, so
        that the words around them come to count too."""
        found = list(passages(document, self._most_words))
        drawn = one_of(found, draws), one_of(found, draws)
        text, _, cues = max(drawn, key=lambda each: len(each.cues) ** 2 / len(each.text))
        if len({cue.word for cue in cues}) > 1 and draws.random() < HIDDEN_CUE_RATE:
            return without(text, {stem(one_of(cues, draws).word)})
        return text
