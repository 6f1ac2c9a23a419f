"""Title-prediction questions, from any tables of titles and texts.

Each follows from the seed and its number, so resuming is exact.
"""

import array
import functools
import hashlib
import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from zsg_jax.errors import ZsgError, located
from zsg_jax.records import Prompt
from zsg_jax.settings import TrainSettings
from zsg_jax.storage import as_path
from zsg_jax.text.prompts import check_input
from zsg_jax.text.questions import NONE_OF_THE_ABOVE, as_prompt, question, wordings
from zsg_jax.text.spool import Spool
from zsg_jax.text.tables import read_table

# A text is cut to tokens later. No token of GPT-2's is anywhere near this long on average.
CHARACTERS_PER_TOKEN = 16
HELD_OUT_TITLES = 4


class Document(NamedTuple):
    title: str
    text: str


class Corpus:
    """Takes 16 bytes of memory for each document, however long."""

    def __init__(self, settings: TrainSettings):
        self._spool: Spool[Document] = Spool()
        self.left_out = 0
        digest = hashlib.sha256()
        starts = array.array("q")
        keys = array.array("q")
        for document in self._documents(settings):
            digest.update(repr(document).encode())
            keys.append(_title_key(document.title))
            starts.append(self._spool.write([document]).start)
        starts.append(self._spool.write([]).start)
        self._starts, self.fingerprint = starts, digest.hexdigest()[:16]
        # By the title's hash, so that no held-out title is trained on, whatever the seed.
        self.held_out = heapq.nsmallest(settings.held_out, range(len(keys)), keys.__getitem__)
        border = max((keys[number] for number in self.held_out), default=0)
        self.training = array.array("q", (n for n, key in enumerate(keys) if key > border))
        distinct = len({keys[number] for number in self.training[: 100 * settings.max_titles]})
        if distinct < settings.max_titles or len({keys[n] for n in self.held_out}) < 4:
            raise ZsgError(
                f"The corpus has {len(keys):,} usable documents. That is too few, or too few with "
                f"different titles, to hold out {settings.held_out} and list {settings.max_titles}."
            )

    def __getitem__(self, number: int) -> Document:
        return self._spool.read(range(self._starts[number], self._starts[number + 1]))[0]

    def _documents(self, settings: TrainSettings) -> Iterator[Document]:
        for name in settings.corpus:
            for place, fields, _ in read_table(as_path(name), ("title", "text")):
                title = " ".join(str(fields["title"]).split())
                text = str(fields["text"]).strip()
                if title and text and len(title) <= settings.max_title_characters:
                    with located(place):
                        check_input(title + text, "the document")
                    yield Document(title, text[: settings.max_text_tokens * CHARACTERS_PER_TOKEN])
                else:
                    self.left_out += 1


def _title_key(title: str) -> int:
    return int.from_bytes(hashlib.sha256(title.casefold().encode(errors="replace")).digest()[:7])


class Sampler:
    def __init__(self, corpus: Corpus, settings: TrainSettings):
        self.corpus, self.settings = corpus, settings
        self._order = functools.lru_cache(maxsize=2)(self._shuffled)

    def prompt(self, number: int) -> Prompt:
        """Each epoch takes every document once."""
        epoch, place = divmod(number, len(self.corpus.training))
        draws = np.random.default_rng([self.settings.seed, 1, number])
        count = int(draws.integers(2, self.settings.max_titles + 1))
        with_none = draws.random() < self.settings.none_rate
        document = self.corpus.training[self._order(epoch)[place]]
        return self._ask(document, self.corpus.training, count, with_none, draws)

    def held_out(self) -> list[Prompt]:
        """The same for every seed: each held-out document among three others' titles."""
        pool = self.corpus.held_out
        return [
            self._ask(n, pool, HELD_OUT_TITLES, False, np.random.default_rng(at))
            for at, n in enumerate(pool)
        ]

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
