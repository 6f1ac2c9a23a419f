"""What every data set offers: its rows, a sample of them, and the templates that make prompts."""

import abc
import hashlib
import heapq
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from zsg_jax.errors import ZsgError, at_place, counted
from zsg_jax.records import Prompt, Row
from zsg_jax.settings import TaskSettings
from zsg_jax.tasks import contents
from zsg_jax.text.spool import Spool, Spooled

ONLY_TEMPLATE = "default"
# Ends the name of the SeqIO task that has a row for each option.
SCORE_EVAL = "_score_eval"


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

    @abc.abstractmethod
    def source(self, settings: TaskSettings, *, download: bool = True) -> Path:
        """Where the rows of `settings.split` are."""

    @abc.abstractmethod
    def rows(self, source: Path, settings: TaskSettings) -> Iterator[Row]: ...

    @abc.abstractmethod
    def templates(
        self, settings: TaskSettings, *, download: bool = True
    ) -> Sequence[PromptMaker]: ...

    def task_name(self, template: str) -> str:
        return clean_name(f"{self.name}_{template}")

    def names_in_data_folder(self, settings: TaskSettings) -> list[str]:
        """The files that it has read from `--data-dir` or from the cache of downloads."""
        return []

    def check_download(self, settings: TaskSettings, file: Path) -> None:
        """Refuses a file that is not the whole split, as far as that is known."""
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
        fields = row.fields
        extras = fields.get("credit"), row.subtask, fields.get("canary")
        return Prompt(fields["input"], fields["options"], row.number, fields["gold"], *extras)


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
    seed: int

    def prompts(self, template: PromptMaker) -> Iterator[Prompt | None]:
        """None for each row that the template skips."""
        for row in self.rows:
            if row.template not in (None, template.name):
                continue
            place = f"{self.dataset.name}, template {template.name!r}, row {row.number}"
            try:
                prompt = template.render(row, self.seed)
            except ZsgError as error:
                raise at_place(f"{place} ({row.place})", error) from error
            yield prompt and prompt._replace(place=place)


def read_examples(dataset: Dataset, settings: TaskSettings) -> Examples:
    if settings.split not in dataset.splits:
        raise ZsgError(
            f"{dataset.name} has no split {settings.split!r}, only {', '.join(dataset.splits)}."
        )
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
    return Examples(dataset, str(source), rows, *counts, content.fingerprint, settings.seed)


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
