"""What every data set offers: its rows, a sample of them, and the templates that make prompts."""

import abc
import dataclasses
import hashlib
import heapq
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from zsg_jax.errors import ZsgError, at_place, counted
from zsg_jax.records import Prompt, Row
from zsg_jax.settings import TaskSettings
from zsg_jax.tasks import contents
from zsg_jax.tasks.shots import Draw, ShotWriter, draw_shots
from zsg_jax.text.spool import Spool, Spooled

ONLY_TEMPLATE = "default"
# Ends the name of the SeqIO task that has a row for each option.
SCORE_EVAL = "_score_eval"
USUAL_SPLIT = "validation"
# Shots come from the first of these that has other rows, and else from any split that has.
SPLITS_FOR_SHOTS = ("train", "validation")


class NotOnHand(ZsgError):
    """A data set that a run names and goes on without. The message says how to get it."""

    def __init__(self, advice: str, *, downloadable: bool):
        super().__init__(advice)
        self.downloadable = downloadable


class PromptMaker(Protocol):
    name: str
    text: str
    options_text: str
    # Whether it counts by default.
    original: bool

    def render(self, row: Row, seed: int) -> Prompt | None: ...


class Dataset(abc.ABC):
    name: str
    # With the number of rows that the publishers' file has, where that is known.
    splits: dict[str, int | None]
    # The templates that count by default. Known without any file, so that tasks can be registered.
    template_names: Sequence[str]
    note: str | None = None
    # The fields that make up its content, where some layouts have more. None stands for all.
    content_fields: Collection[str] | None = None
    # What its published procedure has, and a run takes unless it is told otherwise.
    usual_split = USUAL_SPLIT
    published_shots = 0
    max_input_tokens: int | None = None
    # What a built-in set's SeqIO tasks must know before they have read a prompt.
    is_free_text = has_no_end_token = False

    @abc.abstractmethod
    def source(self, settings: TaskSettings, *, download: bool = True) -> Path:
        """Where the rows of `settings.split` are."""

    @abc.abstractmethod
    def rows(self, source: Path, settings: TaskSettings) -> Iterator[Row]: ...

    @abc.abstractmethod
    def templates(
        self, settings: TaskSettings, *, download: bool = True
    ) -> Sequence[PromptMaker]: ...

    def settled(self, settings: TaskSettings) -> TaskSettings:
        """With its own split and number of shots, where those are left open. Its other methods
        expect such settings."""
        return dataclasses.replace(
            settings,
            split=self.usual_split if settings.split == "auto" else settings.split,
            shots=self.published_shots if settings.shots is None else settings.shots,
        )

    def published_shot_rows(self, settings: TaskSettings) -> tuple[Path, Iterator[Row]] | None:
        """Where it comes with shots of its own: their source, and their rows in order."""
        return None

    def splits_for_shots(self, settings: TaskSettings) -> list[str]:
        """Those that shots may come from, the best first. `--shots` needs no more than that a
        data set has another split."""
        if settings.shots_split:
            _check_split(self, settings.shots_split)
            return [settings.shots_split]
        ordered = dict.fromkeys((*SPLITS_FOR_SHOTS, *self.splits))
        return [split for split in ordered if split in self.splits and split != settings.split]

    def task_name(self, template: str) -> str:
        return clean_name(f"{self.name}_{template}")

    def names_in_data_folder(self, settings: TaskSettings) -> list[str]:
        """The files that it has read from `--data-dir` or from the cache of downloads."""
        return []

    def check_download(self, settings: TaskSettings, file: Path) -> None:
        """Refuses a file that is not the whole split, as far as that is known."""
        settings = self.settled(settings)
        content = contents.Content(self.content_fields)
        for row in self.rows(file, settings):
            content.add(row)
        official = self.splits[settings.split]
        if official not in (None, content.rows):
            raise ZsgError(f"it has {counted(content.rows, 'row')}, not {official:,}")
        pinned = contents.PINNED.get((self.name, settings.split))
        if pinned not in (None, content.fingerprint):
            raise ZsgError(f"its content has the fingerprint {content.fingerprint}, not {pinned}")


class ReadyPrompts:
    """Stands for the template of a data set whose rows are prompts already."""

    text, options_text, original = "", "", True

    def __init__(self, name: str = ONLY_TEMPLATE):
        self.name = name

    def render(self, row: Row, seed: int) -> Prompt:
        """The row's fields are named as a prompt's."""
        return Prompt(**row.fields, row=row.number)


def clean_name(text: str) -> str:
    return re.sub(r"[^\w.]+", "_", text)


@dataclass(frozen=True)
class Examples:
    """A split, or the sample of it that `--limit` asks for."""

    dataset: Dataset
    source: str
    rows: Spooled[Row]
    in_source: int
    sampled: int
    fingerprint: str
    # As the data set has settled them.
    settings: TaskSettings
    # Empty without shots.
    draws: Sequence[Draw] = ()

    def prompts(self, template: PromptMaker, draw: Draw | None = None) -> Iterator[Prompt | None]:
        """None for each row that the template skips."""
        writer = draw and ShotWriter(draw, partial(self._rendered, template, "shot"))
        for row in self.rows:
            if row.template not in (None, template.name):
                continue
            prompt = self._rendered(template, "row", row)
            if prompt and writer:
                prompt = writer.with_shots(prompt, row)
            yield prompt

    def _rendered(self, template: PromptMaker, kind: str, row: Row) -> Prompt | None:
        place = f"{self.dataset.name}, template {template.name!r}, {kind} {row.number}"
        try:
            prompt = template.render(row, self.settings.seed)
        except ZsgError as error:
            raise at_place(f"{place} ({row.place})", error) from error
        return prompt and prompt._replace(place=place)


def read_examples(dataset: Dataset, settings: TaskSettings) -> Examples:
    settings = dataset.settled(settings)
    _check_split(dataset, settings.split)
    source = dataset.source(settings)
    content = contents.Content(dataset.content_fields)
    subtask_of: dict[int, str | None] = {}

    def noted(row: Row) -> Row:
        content.add(row)
        subtask_of[row.number] = row.subtask
        return row

    spool: Spool[Row] = Spool()
    rows = spool.add(map(noted, dataset.rows(source, settings)))
    if not rows:
        raise ZsgError(f"{source} has no rows.")
    chosen = sample(subtask_of.items(), settings.limit, settings.seed)
    if len(chosen) < len(subtask_of):
        rows = spool.add(row for row in rows if row.number in chosen)
    counts = len(subtask_of), len(chosen)
    draws = _draws(dataset, settings, content.fingerprint) if settings.shots else ()
    return Examples(dataset, str(source), rows, *counts, content.fingerprint, settings, draws)


def _check_split(dataset: Dataset, split: str) -> None:
    if split not in dataset.splits:
        raise ZsgError(f"{dataset.name} has no split {split!r}, only {', '.join(dataset.splits)}.")


def _draws(dataset: Dataset, settings: TaskSettings, evaluated: str) -> list[Draw]:
    """The first draw of a set's own shots is the published one."""
    published = None if settings.shots_split else dataset.published_shot_rows(settings)
    if published:
        split, source, rows = None, published[0], Spool[Row]().add(published[1])
    else:
        split, source, rows = _other_split(dataset, settings, evaluated)
    draw = partial(draw_shots, rows, split, str(source), settings.shots or 0, settings.seed)
    numbers = range(1, settings.shot_draws + 1)
    return [draw(number, in_order=bool(published) and number == 1) for number in numbers]


def _other_split(
    dataset: Dataset, settings: TaskSettings, evaluated: str
) -> tuple[str, Path, Spooled[Row]]:
    """Some data sets have the same rows under two names, which `evaluated`, the fingerprint of the
    evaluated split, shows. Only a user who names such a split gets shots from it."""
    for split in dataset.splits_for_shots(settings):
        of_split = dataclasses.replace(settings, split=split)
        try:
            source = dataset.source(of_split)
        except NotOnHand as absence:
            advice = f"Its shots come from its {split} split. {absence}"
            raise NotOnHand(advice, downloadable=absence.downloadable) from absence
        rows = Spool[Row]().add(dataset.rows(source, of_split))
        content = contents.Content(dataset.content_fields)
        for row in rows:
            content.add(row)
        if settings.shots_split or content.fingerprint != evaluated:
            return split, source, rows
    raise ZsgError(
        f"{dataset.name} has no other split than {settings.split} to draw --shots from. To draw "
        f"them from its other rows, give --shots-split {settings.split}."
    )


def sample(examples: Iterable[tuple[int, str | None]], limit: int | None, seed: int) -> set[int]:
    """The numbers of `limit` examples, spread evenly over their subtasks.

    Ranking by a hash gives the same sample under any version of Python or NumPy, and makes a small
    sample part of every larger one, whose run can then use its scores.
    """
    if limit is None:
        return {number for number, _ in examples}
    by_subtask = defaultdict(list)
    for number, subtask in examples:
        by_subtask[subtask].append((hashlib.sha256(f"{seed}/{number}".encode()).digest(), number))
    ranked = (
        (rank, *drawn)
        for draws in by_subtask.values()
        for rank, drawn in enumerate(heapq.nsmallest(limit, draws))
    )
    return {number for _, _, number in heapq.nsmallest(limit, ranked)}
