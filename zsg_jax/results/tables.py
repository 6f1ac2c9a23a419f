"""Figures and runs' names as text, and the table of medians with their details."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from zsg_jax.errors import counted
from zsg_jax.results.run_folder import Run
from zsg_jax.results.schema import DatasetResult, SubtaskResult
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
OPTIONAL = ("F1", "Calibrated", "Shots")


class Details(NamedTuple):
    """A header, then a row for each data set and run."""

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
        for run in runs:
            if dataset := run.result.datasets.get(name):
                rows.append([name, run.label, *_figures(dataset)])
                cautions.append(dataset.cautions)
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


def parts_side_by_side(runs: Sequence[Run], name: str) -> Rows:
    """A header, and a row for each part of a data set, with a column for each run."""
    labels = [run.label for run in runs] if len(runs) > 1 else ["Accuracy"]
    rows = [[name, *labels, "Rows"]]
    for part, found in _parts(runs, name).items():
        sizes = "/".join(dict.fromkeys(str(each.n) for each in found.values()))
        figures = (percent(found[r.label].accuracy) if r.label in found else "" for r in runs)
        rows.append([f"  {part}", *figures, sizes])
    return rows


def _parts(runs: Sequence[Run], name: str) -> dict[str, dict[str, SubtaskResult]]:
    """A data set's categories, then its subtasks, each by the labels of the runs that have it."""
    found: dict[str, dict[str, SubtaskResult]] = defaultdict(dict)
    for run in runs:
        if dataset := run.result.datasets.get(name):
            categories = {f"{part} (category)": each for part, each in dataset.categories.items()}
            for part, result in (categories | dataset.subtasks).items():
                found[part][run.label] = result
    return found
