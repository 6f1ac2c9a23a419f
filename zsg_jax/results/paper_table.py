"""The figures of a paper's table: models by data sets, and which of them may be compared."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from zsg_jax.errors import ZsgError, did_you_mean
from zsg_jax.records import Scored
from zsg_jax.results import significance
from zsg_jax.results.entries import Entry, check_seeds, graded_sets, runs_of
from zsg_jax.results.footnotes import Caution
from zsg_jax.results.likeness import difference, ways_of_asking
from zsg_jax.results.run_folder import Run
from zsg_jax.results.statistics import LEVEL, holm
from zsg_jax.results.summary import Tally, aligned
from zsg_jax.results.tables import dataset_names, percent

AVERAGE = "Average"
INCLUDES_SEEN = Caution("includes_seen", "includes sets seen in training")


class Metric(NamedTuple):
    name: str
    over_templates: str = "median"
    has_chance: bool = True

    @property
    def legend(self) -> str:
        return f"{self.name} in percent: the {self.over_templates} over each data set's templates."


# What a table can show. Each is a field of a data set's result.
METRICS = {
    "median": Metric("Accuracy"),
    "mean": Metric("Accuracy", over_templates="mean"),
    "accuracy_calibrated": Metric("Calibrated accuracy"),
    "f1": Metric("Token F1", has_chance=False),
    "macro_f1": Metric("Macro-F1", has_chance=False),
}
# Those that can be tested, with how each sums up the templates.
TESTED: dict[str, Callable[..., np.ndarray]] = {
    "median": np.median,
    "mean": np.mean,
    "f1": np.median,
}


@dataclass
class Cell:
    # One for each seed.
    figures: list[float]
    cautions: list[Caution]
    # Whether it measures what most of its column does. If not, it is compared with nothing.
    is_alike: bool = True
    is_best: bool = False
    # Where it was tested: its lead over the baseline, and how sure that is.
    lead: float | None = None
    p: float | None = None
    p_adjusted: float | None = None

    @property
    def mean(self) -> float:
        return statistics.fmean(self.figures)

    @property
    def deviation(self) -> float | None:
        return statistics.stdev(self.figures) if len(self.figures) > 1 else None

    @property
    def is_significant(self) -> bool:
        return self.p_adjusted is not None and self.p_adjusted < LEVEL


@dataclass
class Column:
    name: str
    # One for each entry. None where it has no figure.
    cells: list[Cell | None]
    # Of the average: the data sets that it covers.
    covers: list[str] = field(default_factory=list)

    def alike(self) -> dict[int, Cell]:
        """The cells that may be compared, by their entries' numbers."""
        return {row: cell for row, cell in enumerate(self.cells) if cell and cell.is_alike}


@dataclass
class PaperTable:
    entries: Sequence[Entry]
    datasets: list[Column]
    average: Column | None
    metric: str
    # The number of its entry.
    baseline: int | None

    @property
    def columns(self) -> list[Column]:
        return [*self.datasets, self.average] if self.average else self.datasets


def paper_table(
    entries: Sequence[Entry], baseline: str | None = None, metric: str = "median"
) -> PaperTable:
    if metric not in METRICS:
        raise ZsgError(f"--metric is {metric!r}, but must be one of {', '.join(METRICS)}.")
    if baseline is not None and metric not in TESTED:
        raise ZsgError(f"--baseline cannot test {metric}, only {', '.join(TESTED)}.")
    for entry in entries:
        check_seeds(entry)
    base = None if baseline is None else _baseline_row(entries, baseline)
    columns = [_column(name, entries, metric, base) for name in dataset_names(runs_of(entries))]
    if metric != "median" and not any(column.alike() for column in columns):
        raise ZsgError(f"--metric is {metric}, but no data set of these runs has that figure.")
    table = PaperTable(entries, columns, _average(columns, entries), metric, base)
    for column in table.columns:
        _mark_best(list(column.alike().values()))
    if base is not None:
        _test(table, base)
    return table


def _baseline_row(entries: Sequence[Entry], baseline: str) -> int:
    """By its label, its step or its run's folder."""
    labels = [entry.label for entry in entries]
    if baseline in labels:
        return labels.index(baseline)
    rows = [
        row
        for row, entry in enumerate(entries)
        if baseline == str(entry.step) or baseline.rstrip("/") in [run.place for run in entry.runs]
    ]
    if len(rows) != 1:
        listed = ", ".join(map(repr, labels))
        raise ZsgError(
            f"--baseline is {baseline!r}, but must be one of {listed:.400}."
            + did_you_mean(baseline, labels)
        )
    return rows[0]


def _column(name: str, entries: Sequence[Entry], metric: str, baseline: int | None) -> Column:
    cells = [_cell(name, entry, metric) for entry in entries]
    firsts = {row: entries[row].runs[0] for row, cell in enumerate(cells) if cell}
    kinds: list[list[int]] = []
    for row, run in firsts.items():
        if kind := next((k for k in kinds if not difference(name, run, firsts[k[0]])), None):
            kind.append(row)
        else:
            kinds.append([row])
    usual = max(kinds, key=lambda kind: (len(kind), baseline in kind), default=[])
    for row, cell in enumerate(cells):
        if cell and row not in usual:
            cause = difference(name, firsts[row], firsts[usual[0]])
            cell.is_alike = False
            cell.cautions.insert(0, Caution("unlike", f"not comparable: {cause}"))
        if cell:
            cell.cautions += _circumstances(name, entries[row], list(firsts.values()))
    return Column(name, cells)


def _cell(name: str, entry: Entry, metric: str) -> Cell | None:
    if name not in graded_sets(entry.runs[0]):
        return None
    datasets = [run.result.datasets[name] for run in entry.runs]
    figures = [getattr(dataset, metric) for dataset in datasets]
    if None in figures:
        return None
    cautions = []
    for dataset in datasets:
        for key, text in dataset.cautions.items():
            is_of_all = all(key in each.cautions for each in datasets)
            if key in ("chance", "majority") and metric != "median":
                text = f"the median accuracy is {text}"
            cautions.append(Caution(key, text if is_of_all else f"in some seeds, {text}"))
    return Cell(figures, list(dict.fromkeys(cautions)))


def _average(columns: Sequence[Column], entries: Sequence[Entry]) -> Column | None:
    """Over the sets on which models can be compared. A model that lacks one of them has none."""
    covered = [column for column in columns if len(column.alike()) >= min(2, len(entries))]
    # mmlu_stem beside mmlu would count twice.
    parts = {part for column in covered for part in _parts(column, entries)}
    covered = [column for column in covered if column.name not in parts]
    if len(covered) < 2:
        return None
    cells: list[Cell | None] = []
    for row in range(len(entries)):
        own = [cell for column in covered if (cell := column.alike().get(row))]
        if len(own) < len(covered):
            cells.append(None)
            continue
        by_seed = np.mean([cell.figures for cell in own], axis=0).tolist()
        keys = {caution.key for cell in own for caution in cell.cautions}
        cells.append(Cell(by_seed, [INCLUDES_SEEN] if "seen_in_training" in keys else []))
    return Column(AVERAGE, cells, [column.name for column in covered]) if any(cells) else None


def _parts(column: Column, entries: Sequence[Entry]) -> list[str]:
    """The names that its categories and subtasks have when they are run alone."""
    dataset = entries[min(column.alike())].runs[0].result.datasets[column.name]
    return [f"{column.name}_{part}" for part in (*dataset.categories, *dataset.subtasks)]


def _circumstances(name: str, entry: Entry, column: Sequence[Run]) -> list[Caution]:
    """Runs that differ in these are compared, as that may be the paper's point. But it is said."""
    said, ways = [], [ways_of_asking(name, run) for run in column]
    if shots := entry.runs[0].result.datasets[name].shots:
        said.append(f"{shots}-shot")
    for way, value in ways_of_asking(name, entry.runs[0]).items():
        ((usual, _),) = Counter(each[way] for each in ways if way in each).most_common(1)
        if value != usual:
            said.append(f"{way}: {value}, not {usual}")
    models = [run.result.model for run in entry.runs]
    if any(model.config != models[0].config for model in models):
        said.append("its seeds differ in their architecture")
    if len(steps := sorted({model.step for model in models if model.step is not None})) > 1:
        said.append(f"its seeds are at different steps: {', '.join(map(str, steps))}")
    return [Caution("setting", text) for text in said]


def _mark_best(cells: Sequence[Cell]) -> None:
    """Figures that are printed alike are marked alike."""
    if len(cells) > 1:
        best = percent(max(cell.mean for cell in cells))
        for cell in cells:
            cell.is_best = percent(cell.mean) == best


def _test(table: PaperTable, baseline: int) -> None:
    found = {column.name: _differences(table, column, baseline) for column in table.datasets}
    tests = [
        (column.alike()[row], each)
        for column in table.datasets
        for row, each in found[column.name].items()
    ]
    if (average := table.average) and baseline in average.alike():
        tests += [
            (cell, significance.averaged([found[name][row] for name in average.covers]))
            for row, cell in average.alike().items()
            if row != baseline
        ]
    if not tests:
        raise ZsgError(
            f"No other model has the same rows, templates and shots as "
            f"{table.entries[baseline].label} on any data set, so nothing can be tested against "
            "it. Without --baseline, the table says what differs."
        )
    p_values = [significance.p_value(each) for _, each in tests]
    for (cell, each), p, adjusted in zip(tests, p_values, holm(p_values), strict=True):
        cell.lead, cell.p, cell.p_adjusted = each.size, p, adjusted


def _differences(
    table: PaperTable, column: Column, baseline: int
) -> dict[int, significance.Difference]:
    if baseline not in column.alike():
        return {}
    base = table.entries[baseline].runs
    templates = base[0].result.datasets[column.name].graded_templates

    def tallies(runs: Sequence[Run]) -> list[Tally]:
        return [_tally(run.scores(column.name, t), table.metric) for run in runs for t in templates]

    of_baseline, found = tallies(base), {}
    for row in column.alike():
        if row != baseline:
            runs = table.entries[row].runs
            outcomes = aligned([*tallies(runs), *of_baseline])
            found[row] = significance.difference_of(
                outcomes, len(runs), len(base), TESTED[table.metric]
            )
    return found


def _tally(scores: Iterable[Scored], metric: str) -> Tally:
    tally = Tally()
    for scored in scores:
        tally.add(scored)
        if metric == "f1":
            tally.earned[-1] = scored.f1 or 0
    return tally
