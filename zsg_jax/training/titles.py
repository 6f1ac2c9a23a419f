"""The paper's recipe: questions that ask for a document's title.

Each follows from the seed and its number, so resuming is exact.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from zsg_jax.errors import ZsgError, located
from zsg_jax.records import Prompt
from zsg_jax.settings import TrainSettings
from zsg_jax.storage import as_path
from zsg_jax.text.prompts import check_input
from zsg_jax.text.questions import NONE_OF_THE_ABOVE, as_prompt, question, wordings
from zsg_jax.text.tables import read_table
from zsg_jax.training.corpus import CHARACTERS_PER_TOKEN, HELD_OUT_OPTIONS, Corpus


class Document(NamedTuple):
    """A corpus's fingerprint is made of these as they print, names included."""

    title: str
    text: str


def _documents(settings: TrainSettings) -> Iterator[Document | None]:
    for name in settings.corpus:
        for place, fields, _ in read_table(as_path(name), ("title", "text")):
            title = " ".join(str(fields["title"]).split())
            text = str(fields["text"]).strip()
            if title and text and len(title) <= settings.max_title_characters:
                with located(place):
                    check_input(title + text, "the document")
                yield Document(title, text[: settings.max_text_tokens * CHARACTERS_PER_TOKEN])
            else:
                yield None


class TitleQuestions:
    def __init__(self, settings: TrainSettings):
        corpus = Corpus(_documents(settings), lambda document: document.title, settings.held_out)
        distinct = len({corpus.keys[n] for n in corpus.training[: 100 * settings.max_titles]})
        held_out = len({corpus.keys[n] for n in corpus.held_out})
        if distinct < settings.max_titles or held_out < HELD_OUT_OPTIONS:
            raise ZsgError(
                f"The corpus has {len(corpus.keys):,} usable documents. That is too few, or too "
                f"few with different titles, to hold out {settings.held_out} and list "
                f"{settings.max_titles}."
            )
        self.corpus, self.settings, self.fingerprint = corpus, settings, corpus.fingerprint
        self.notes = [
            f"{corpus.summary()}, {corpus.left_out:,} left out as empty or for a long title."
        ]
        self._order = functools.lru_cache(maxsize=2)(self._shuffled)

    def prompts(self, number: int) -> Iterator[Prompt]:
        """A question is about one document, and each epoch takes every document once."""
        epoch, place = divmod(number, len(self.corpus.training))
        draws = np.random.default_rng([self.settings.seed, 1, number])
        count = int(draws.integers(2, self.settings.max_titles + 1))
        with_none = draws.random() < self.settings.none_rate
        document = self.corpus.training[self._order(epoch)[place]]
        yield self._ask(document, self.corpus.training, count, with_none, draws)

    def held_out(self) -> dict[str, list[Prompt]]:
        """The same for every seed: each held-out document among three others' titles."""
        pool = self.corpus.held_out
        prompts = [
            self._ask(n, pool, HELD_OUT_OPTIONS, False, np.random.default_rng(at))
            for at, n in enumerate(pool)
        ]
        return {"title": prompts}

    def _shuffled(self, epoch: int) -> np.ndarray:
        draws = np.random.default_rng([self.settings.seed, 0, epoch])
        return draws.permutation(len(self.corpus.training))

    def _ask(
        self,
        number: int,
        pool: Sequence[int],
        count: int,
        with_none: bool,
        draws: np.random.Generator,
    ) -> Prompt:
        document = self.corpus[number]
        titles = [document.title]
        while len(titles) < count:
            if (other := self.corpus[pool[int(draws.integers(len(pool)))]].title) not in titles:
                titles.append(other)
        if with_none:
            titles[draws.integers(count)] = NONE_OF_THE_ABOVE
        choices = [titles[at] for at in draws.permutation(count)]
        wording = wordings()[draws.integers(len(wordings()))]
        text = as_prompt(question(wording, choices), document.text)
        return Prompt(
            text, tuple(choices), number, choices.index(titles[0]), place=f"Document {number}"
        )
