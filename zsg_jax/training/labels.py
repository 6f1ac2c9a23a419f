"""The recipe that carries over: questions that list short labels, each about several texts.

Each follows from the seed and its number, so resuming is exact.
"""

import array
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from zsg_jax.checkpoints.vocabulary import Vocabulary
from zsg_jax.errors import ZsgError, located
from zsg_jax.records import Prompt, fingerprint
from zsg_jax.settings import TrainSettings
from zsg_jax.storage import as_path
from zsg_jax.text.columns import column_key
from zsg_jax.text.prompts import check_input
from zsg_jax.text.questions import (
    BENCHMARK_CLASSES,
    NONE_OF_THE_ABOVE,
    as_prompt,
    question,
    wordings,
)
from zsg_jax.text.tables import read_table
from zsg_jax.training import tone
from zsg_jax.training.corpus import CHARACTERS_PER_TOKEN, HELD_OUT_OPTIONS, Corpus
from zsg_jax.training.labellings import (
    SUBREDDITS_FILE,
    Column,
    Keywords,
    Labelled,
    Labelling,
    Topics,
    one_of,
    read_topics,
)
from zsg_jax.training.words import Rarity, stems, without

USUAL_COLUMNS = ("label", "topic", "category", "subreddit")
MAX_LABEL_CHARACTERS = 60
# Rules look this far into a text, even if the model reads less of it.
LEAST_CHARACTERS = 2000
WORDS_PER_TOKEN = 0.7
# Of the questions about a column that has topics.
BROAD_SHARE, NARROW_SHARE, OWN_SHARE = 0.4, 0.45, 0.15
# The texts that are offered for a question. Its row takes as many as fit.
TEXTS_OFFERED = 24
# Words' rarity is counted in so many documents, which bounds its memory.
COUNTED_DOCUMENTS = 100_000
NAMING_TRIES, QUESTION_TRIES = 8, 100


def _name_key(name: str) -> tuple[str, ...]:
    """The same for names that differ only in case, order, plurals, or "and" for "&"."""
    return tuple(sorted(stems(name)))


def _documents(settings: TrainSettings) -> Iterator[Labelled | None]:
    columns = settings.label_columns or USUAL_COLUMNS
    # A title that is the answer is no part of the text.
    titles = () if "title" in map(column_key, columns) else ("title",)
    optional = titles if settings.label_columns else (*titles, *columns)
    characters = max(LEAST_CHARACTERS, settings.max_text_tokens * CHARACTERS_PER_TOKEN)
    for name in settings.corpus:
        for place, fields, _ in read_table(
            as_path(name), ("text", *settings.label_columns), optional
        ):
            title = str(fields.get("title", "")).strip() if titles else ""
            text = str(fields["text"]).strip()
            with located(place):
                labels = tuple(
                    (column, label)
                    for column in columns
                    for label in _labels_in(fields.get(column, ""), column)
                )
                if text:
                    check_input(
                        " ".join([title, text, *(each for _, each in labels)]), "the document"
                    )
            yield Labelled(title[:characters], text[:characters], labels) if text else None


def _labels_in(cell: object, column: str) -> Iterator[str]:
    for label in cell if isinstance(cell, list) else [cell]:
        if isinstance(label, list | dict | bytes):
            raise ZsgError(f"{column} is {cell!r:.60}, which is neither a label nor a list of them")
        if label is not None and str(label).strip():
            yield " ".join(str(label).split())


class Classes:
    """The documents to train on in each class of a labelling."""

    def __init__(self, labelling: Labelling, members: dict[str, array.array]):
        self.labelling, self.members, self.all = labelling, members, list(members)
        # A large class comes up more often than a small one, but not in proportion.
        roots = np.sqrt([len(each) for each in members.values()])
        self._chances = roots / roots.sum()

    def drawn(self, count: int, draws: Generator) -> list[str]:
        chosen = draws.choice(len(self.all), min(count, len(self.all)), False, self._chances)
        return [self.all[number] for number in chosen]


class Listing(NamedTuple):
    """A question without its text."""

    wording: str
    # The name of each listed class.
    names: dict[str, str]
    options: tuple[str, ...]
    # The stems that its texts lose.
    hidden: frozenset[str]


class LabelQuestions:
    def __init__(self, settings: TrainSettings, vocabulary: Vocabulary):
        self.settings, self._vocabulary = settings, vocabulary
        self.corpus = Corpus(_documents(settings), lambda each: each.text, settings.held_out)
        self._most_words = max(1, round(settings.max_text_tokens * WORDS_PER_TOKEN))
        self._topics = read_topics(as_path(settings.topics or SUBREDDITS_FILE))
        self.fingerprint = fingerprint(self.corpus.fingerprint, self._topics, tone.rule().weights)
        self._barred = {_name_key(NONE_OF_THE_ABOVE)}
        if not settings.keep_benchmark_names:
            self._barred |= {_name_key(n) for names in BENCHMARK_CLASSES.values() for n in names}
        self.notes = [f"{self.corpus.summary()}, {self.corpus.left_out:,} left out as empty."]
        if len(self.corpus.training) < 2:
            raise ZsgError(
                f"The corpus has {len(self.corpus.keys):,} usable documents. That is too few, or "
                f"too few different ones, to hold out {settings.held_out} and train on the rest."
            )
        self.shares = self._mixture()
        listed = (
            f"{share:.0%} {classes.labelling.name} ({len(classes.all):,} classes)"
            for classes, share in self.shares.items()
        )
        self.notes.append(f"Questions: {', '.join(listed)}.")

    def prompts(self, number: int) -> Iterator[Prompt]:
        """One question, about one text after another. Each listed class is as likely as the next,
        so that nothing is gained by favouring a name."""
        draws = np.random.default_rng([self.settings.seed, 1, number])
        for _ in range(QUESTION_TRIES):
            prompts = self._drawn_question(draws)
            if first := next(prompts, None):
                return itertools.chain([first], prompts)
        raise ZsgError(
            "The corpus gives no question with one right answer. Its labels are too alike, or its "
            "texts have all of them, or nothing but their words."
        )

    def _drawn_question(self, draws: Generator) -> Iterator[Prompt]:
        classes = list(self.shares)[draws.choice(len(self.shares), p=list(self.shares.values()))]
        drawn = classes.drawn(int(draws.integers(2, self.settings.max_labels + 1)), draws)
        # It takes the place of the last class.
        with_none = len(drawn) > 2 and draws.random() < self.settings.none_rate
        listing = self._listing(classes, drawn[:-1] if with_none else drawn, with_none, draws)
        answers = [*listing.names, drawn[-1]] if with_none else list(listing.names)
        asked = set()
        for _ in range(TEXTS_OFFERED if len(listing.options) > 1 else 0):
            document = one_of(classes.members[one_of(answers, draws)], draws)
            if document not in asked and (prompt := self._about(document, classes, listing, draws)):
                asked.add(document)
                yield prompt

    def held_out(self) -> dict[str, list[Prompt]]:
        """The same for every seed. The labellings take turns at the documents, and each lists a
        document's class among three others."""
        found: dict[str, list[Prompt]] = {classes.labelling.name: [] for classes in self.shares}
        for at, number in enumerate(self.corpus.held_out):
            draws = np.random.default_rng(at)
            for classes in sorted(self.shares, key=lambda each: len(found[each.labelling.name])):
                its_own = classes.labelling.classes_of(self.corpus[number])
                known = [each for each in its_own if each in classes.members][:1]
                if not known:
                    continue
                others = [c for c in classes.drawn(HELD_OUT_OPTIONS + 2, draws) if c not in its_own]
                listing = self._listing(classes, (known + others)[:HELD_OUT_OPTIONS], False, draws)
                prompt = self._about(number, classes, listing, draws)
                if prompt and len(prompt.options) > 1:
                    found[classes.labelling.name].append(prompt)
                    break
        return {name: prompts for name, prompts in found.items() if prompts}

    def _listing(
        self, classes: Classes, listed: Sequence[str], with_none: bool, draws: Generator
    ) -> Listing:
        names = self._names(classes, listed, draws)
        options = [*names.values(), NONE_OF_THE_ABOVE] if with_none else list(names.values())
        hides = classes.labelling.always_hides or draws.random() < self.settings.hide_rate
        # Those of all the names, so that none overlaps with the text more than another.
        hidden = frozenset(stems(" ".join(names.values())) if hides else ())
        shuffled = tuple(options[at] for at in draws.permutation(len(options)))
        return Listing(one_of(wordings(), draws), names, shuffled, hidden)

    def _names(self, classes: Classes, listed: Sequence[str], draws: Generator) -> dict[str, str]:
        """Without the classes whose names keep being barred, or the same as another's."""
        members = [self.corpus[one_of(classes.members[each], draws)] for each in listed]
        in_case = one_of((_capitalised, _capitalised, str.lower, str), draws)
        for _ in range(NAMING_TRIES):
            names, taken = {}, set(self._barred)
            for each, name in zip(
                listed, classes.labelling.names(listed, members, draws), strict=True
            ):
                if _name_key(name) not in taken:
                    names[each] = in_case(name)
                    taken.add(_name_key(name))
            if len(names) == len(listed):
                break
        return names

    def _about(
        self, number: int, classes: Classes, listing: Listing, draws: Generator
    ) -> Prompt | None:
        """None unless just one option is right."""
        document, labelling = self.corpus[number], classes.labelling
        right = {listing.names[c] for c in labelling.classes_of(document) if c in listing.names}
        if not right and NONE_OF_THE_ABOVE in listing.options:
            right = {NONE_OF_THE_ABOVE}
        text = without(labelling.text(document, self._most_words, draws), listing.hidden)
        if len(right) != 1 or not text:
            return None
        text = self._vocabulary.decode(
            self._vocabulary.encode(text)[: self.settings.max_text_tokens]
        )
        asked = as_prompt(question(listing.wording, listing.options), text)
        gold = listing.options.index(right.pop())
        return Prompt(asked, listing.options, number, gold, place=f"Document {number}")

    def _mixture(self) -> dict[Classes, float]:
        """Each labelling's share of the questions. That of one which the corpus cannot supply
        goes to the others."""
        settings = self.settings
        for_columns = 1 - settings.keyword_rate - settings.tone_rate
        if for_columns <= 0:
            raise ZsgError("--keyword-rate and --tone-rate must add up to less than 1.")
        columns = [self._of_column(name) for name in settings.label_columns or USUAL_COLUMNS]
        columns = [column for column in columns if column]
        if settings.topics and not any(
            isinstance(c.labelling, Topics) for each in columns for c in each
        ):
            raise ZsgError(f"{settings.topics} does not put the corpus's labels into two topics.")
        shares = {
            classes: for_columns / len(columns) * share / sum(column.values())
            for column in columns
            for classes, share in column.items()
        }
        if settings.keyword_rate:
            counted = map(self.corpus.__getitem__, self.corpus.training[:COUNTED_DOCUMENTS])
            keywords = Keywords(Rarity(document.text for document in counted))
            # In a large corpus, a word that is the keyword of few documents is a name or a slip.
            fewest = min(3, 1 + len(self.corpus.training) // 5000)
            if classes := self._sorted_by(keywords, fewest):
                shares[classes] = settings.keyword_rate
        if settings.tone_rate and (classes := self._sorted_by(tone.Tone(self._most_words))):
            shares[classes] = settings.tone_rate
        if not shares:
            raise ZsgError(
                "The corpus has no labels, keywords or opinions to ask about. Name its columns of "
                "labels with --label-columns, or train on its titles with --recipe titles."
            )
        return {classes: share / sum(shares.values()) for classes, share in shares.items()}

    def _of_column(self, column: str) -> dict[Classes, float]:
        labellings: dict[Labelling, float] = {Column(column): OWN_SHARE}
        if self.settings.topics or column_key(column) == "subreddit":
            labellings[Topics(f"broad topic of {column}", column, self._topics.broad)] = BROAD_SHARE
            labellings[Topics(f"topic of {column}", column, self._topics.narrow)] = NARROW_SHARE
        found = {self._sorted_by(labelling): share for labelling, share in labellings.items()}
        if self.settings.label_columns and not any(found):
            raise ZsgError(
                f"The column {column!r} has fewer than two labels to train on. A label is a name "
                f"in words, of at most {MAX_LABEL_CHARACTERS} characters, that no benchmark has."
            )
        return {classes: share for classes, share in found.items() if classes}

    def _sorted_by(self, labelling: Labelling, fewest: int = 1) -> Classes | None:
        members: dict[str, array.array] = defaultdict(lambda: array.array("q"))
        for number in self.corpus.training:
            for each in labelling.classes_of(self.corpus[number]):
                members[each].append(number)
        kept = {each: numbers for each, numbers in members.items() if len(numbers) >= fewest}
        if isinstance(labelling, Column):
            self._leave_out_labels(kept, labelling.name)
        return Classes(labelling, kept) if len(kept) > 1 else None

    def _leave_out_labels(self, members: dict[str, array.array], column: str) -> None:
        left_out = defaultdict(list)
        for label in list(members):
            if reason := self._reason_against(label):
                left_out[reason].append(f"{label!r:.40}")
                del members[label]
        for reason, labels in left_out.items():
            shown = ", ".join(labels[:5])
            self.notes.append(f"Left out of {column}: {len(labels):,} {reason} ({shown}).")

    def _reason_against(self, label: str) -> str | None:
        if not re.search(r"[^\W\d_]", label):
            return "without a letter"
        if len(label) > MAX_LABEL_CHARACTERS:
            return f"of over {MAX_LABEL_CHARACTERS} characters"
        return "named like a benchmark's class" if _name_key(label) in self._barred else None


def _capitalised(name: str) -> str:
    return " ".join(word if word == "and" else word[0].upper() + word[1:] for word in name.split())
