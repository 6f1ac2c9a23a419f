"""Figures and runs' names as text, and the table of medians with their details."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from zsg_jax.errors import counted
from zsg_jax.results.run_folder import Run
from zsg_jax.results.schema import DatasetResult
from zsg_jax.storage import absolute, as_path

Rows = list[list[str]]

FIGURES = (
    "Median",
    "95% interval",
    "IQR",
    "F1",
    "Calibrated",
    "Chance",
    "Majority",
    "Shots",
    "Templates",
    "Rows",
)
OPTIONAL = ("F1", "Calibrated", "Chance", "Shots")


class Details(NamedTuple):
    """A header, then a row for each data set and run, with subtasks under their mean."""

    rows: Rows
    # One for each row.
    cautions: list[dict[str, str]]
    # How many columns name a row.
    naming: int


def percent(value: float | None) -> str:
    return "" if value is None else f"{100 * value:.1f}"


def interval_text(low: float | None, high: float | None) -> str:
    return "" if low is None else f"{percent(low)} to {percent(high)}"


def shots_kept(prompts_by_shots: Sequence[int]) -> str:
    """Such as "5 in 90 prompts, 4 in 1 prompt"."""
    counts = reversed(list(enumerate(prompts_by_shots)))
    return ", ".join(f"{shots} in {counted(count, 'prompt')}" for shots, count in counts if count)


def labels_of(runs: Sequence[Run]) -> list[str]:
    """The models' names where those tell the runs apart, and else the folders' or the steps'."""
    folders = [as_path(absolute(run.folder)).name for run in runs]
    steps = [
        folder if run.result.model.step is None else f"{folder}, step {run.result.model.step}"
        for folder, run in zip(folders, runs, strict=True)
    ]
    for labels in ([run.label for run in runs], folders, steps, [run.place for run in runs]):
        if len(set(labels)) == len(runs):
            return labels
    return [f"{number}: {run.label}" for number, run in enumerate(runs, 1)]


def dataset_names(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(name for run in runs for name in run.result.datasets))


def suite_lines(run: Run) -> list[str]:
    return [
        f"{name}: mean of medians {percent(s.mean_of_medians)}, over {s.sets} of {s.of} sets"
        for name, s in run.result.suites.items()
        if s.sets
    ]


def details(runs: Sequence[Run]) -> Details:
    """A column that applies to no row is left out, and so is that of a single run's name."""
    rows, cautions = [["Data set", "Run", *FIGURES]], [dict[str, str]()]
    for name in dataset_names(runs):
        its = {run.label: run.result.datasets[name] for run in runs if name in run.result.datasets}
        for label, dataset in its.items():
            rows.append([name, label, *_figures(dataset)])
            cautions.append(dataset.cautions)
        for row in _part_rows(its):
            rows.append(row)
            cautions.append({})
    columns = [
        column for column in zip(*rows, strict=True) if column[0] not in OPTIONAL or any(column[1:])
    ]
    if len(runs) == 1:
        del columns[1]
    return Details(list(map(list, zip(*columns, strict=True))), cautions, min(2, len(runs)))


def _figures(dataset: DatasetResult) -> list[str]:
    beside = dataset.f1, dataset.accuracy_calibrated, dataset.chance, dataset.majority
    return [
        percent(dataset.median),
        interval_text(dataset.low, dataset.high),
        percent(dataset.iqr),
        *map(percent, beside),
        str(dataset.shots or ""),
        str(len(dataset.graded_templates)),
        str(dataset.examples),
    ]


def _part_rows(datasets: Mapping[str, DatasetResult]) -> Iterator[list[str]]:
    """Categories, then subtasks. The runs' figures for each stand together."""
    parts = {
        label: {f"{name} (category)": part for name, part in dataset.categories.items()}
        | dataset.subtasks
        for label, dataset in datasets.items()
    }
    between = ["" for _ in FIGURES[1:-1]]
    for name in dict.fromkeys(name for its in parts.values() for name in its):
        for label, its in parts.items():
            if part := its.get(name):
                yield [f"  {name}", label, percent(part.accuracy), *between, str(part.n)]
