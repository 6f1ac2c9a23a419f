"""Writes runs as one self-contained page, a table or a figure, by the ending of the file's name."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from zsg_jax.errors import ZsgError
from zsg_jax.outputs import check_output
from zsg_jax.results import figures
from zsg_jax.results.entries import Entry, Given, by_step, entries_of, runs_of
from zsg_jax.results.latex import as_latex
from zsg_jax.results.layout import Layout, details_layout, models_layout, parts_layouts
from zsg_jax.results.page import as_page
from zsg_jax.results.paper_table import PaperTable, paper_table
from zsg_jax.results.run_folder import Run
from zsg_jax.results.table_formats import as_markdown, models_csv, templates_csv
from zsg_jax.storage import write_bytes

FIGURES = (".svg", ".pdf", ".png")
ENDINGS = (".html", ".md", ".tex", ".csv", *FIGURES)
TABLES = ("models", "datasets", "details")
STEPS = ("all", "latest")


@dataclass(frozen=True, kw_only=True)
class Choices:
    """The flags of `zsg report`. None is for one that was not given."""

    baseline: str | None = None
    table: str | None = None
    steps: str | None = None
    metric: str | None = None
    datasets: Sequence[str] | None = None
    columns: int | None = None

    def __post_init__(self) -> None:
        for flag, value, words in (("--table", self.table, TABLES), ("--steps", self.steps, STEPS)):
            if value not in (None, *words):
                raise ZsgError(f"{flag} is {value!r}, but must be one of {', '.join(words)}.")
        if self.columns is not None and not (isinstance(self.columns, int) and self.columns > 0):
            raise ZsgError(f"--columns is {self.columns!r}, but must be a whole number from 1.")
        if self.table == "details" and (self.baseline or self.metric):
            raise ZsgError("--table details takes neither --baseline nor --metric.")


class Report:
    def __init__(self, given: Sequence[Given], choices: Choices = Choices()):
        self.given, self.choices = given, choices
        self.entries = entries_of(given, choices.datasets or ())
        self.runs = runs_of(self.entries)
        self._steps = by_step(self.entries, choices.datasets or ())
        self._has_sweep = any(entry.step is not None for entry in self._steps)
        if choices.steps == "all" and not self._has_sweep:
            raise ZsgError("--steps is all, but no run is a sweep's folder.")
        # Several sweeps are mostly there for their last steps.
        wanted = choices.steps or ("all" if len(self.entries) == 1 else "latest")
        self.shows_steps = self._has_sweep and wanted == "all"
        self._latest = self._table_of(self.entries, is_shown=not self.shows_steps)
        self.table = self._sweeps if self.shows_steps else self._latest

    @property
    def layout(self) -> Layout:
        if self.choices.table == "details":
            return details_layout(self._detailed_runs())
        return models_layout(self.table, turned=self.choices.table == "datasets")

    @property
    def compares(self) -> bool:
        """Whether its table says more than a single run's medians do."""
        return bool(self.table.datasets) and len(runs_of(self.table.entries)) > 1

    def write(self, paths: Sequence[Path]) -> None:
        """None is written unless all can be."""
        for path in paths:
            if path.suffix.lower() not in ENDINGS:
                raise ZsgError(f"{path}: the name must end in one of {', '.join(ENDINGS)}.")
            if path.suffix.lower() != ".html" and not self.table.datasets:
                raise ZsgError(f"{path} would be empty, as no run has a data set with an accuracy.")
            check_output(path, [file for run, _ in self.given for file in run.inputs()])
        contents = [self.content(path.suffix.lower()) for path in paths]
        for path, content in zip(paths, contents, strict=True):
            write_bytes(path, content)

    def content(self, ending: str) -> bytes:
        if ending in FIGURES:
            draw = figures.curves if self.shows_steps else figures.overview
            return draw(self.table, ending[1:])
        if ending == ".html":
            sweeps = self._sweeps if self._has_sweep else None
            return as_page(self._latest, sweeps, self.layout if self.compares else None).encode()
        if ending == ".csv":
            return self._csv().encode()
        write = as_latex if ending == ".tex" else as_markdown
        layouts = [self.layout]
        if self.choices.table == "details":
            layouts += parts_layouts(self._detailed_runs())
        return "\n".join(write(layout, self.choices.columns) for layout in layouts).encode()

    @functools.cached_property
    def _sweeps(self) -> PaperTable:
        return self._table_of(self._steps, self.shows_steps)

    def _table_of(self, entries: Sequence[Entry], is_shown: bool) -> PaperTable:
        baseline = self.choices.baseline if is_shown else None
        return paper_table(entries, baseline, self.choices.metric or "median")

    def _csv(self) -> str:
        """With no name and no flag, nothing says that it is for a paper, so it has every figure."""
        is_bare = self.choices == Choices() and not any(name for _, name in self.given)
        if is_bare or self.choices.table == "details":
            return templates_csv(runs_of(self.table.entries))
        return models_csv(self.table, turned=self.choices.table == "datasets")

    def _detailed_runs(self) -> list[Run]:
        return [
            run if entry.step is None else run.named(f"{run.label}, step {entry.step}")
            for entry in self.table.entries
            for run in entry.runs
        ]


def write_report(runs: Sequence[Run], path: Path) -> None:
    """As `zsg report` does without names or flags."""
    write_bytes(path, Report(list(map(Given, runs))).content(path.suffix))
