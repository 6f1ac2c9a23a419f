"""Whether two runs really differ, paired by example. Every difference is B's figure minus A's."""

import statistics
from dataclasses import dataclass

import numpy as np

from zsg_jax.errors import ZsgError
from zsg_jax.results.run_folder import Run
from zsg_jax.results.statistics import holm, interval, p_value, paired_differences
from zsg_jax.results.summary import Tally, aligned

LEVEL = 0.05


@dataclass
class TemplateComparison:
    a: float
    b: float
    delta: float
    rows_gained: list[int]
    rows_lost: list[int]


@dataclass
class DatasetComparison:
    a: float
    b: float
    delta: float
    low: float
    high: float
    p: float
    wins: int
    losses: int
    draws: int
    templates: dict[str, TemplateComparison]
    p_adjusted: float = 1
    significant: bool = False


@dataclass
class Comparison:
    a: str
    b: str
    datasets: dict[str, DatasetComparison]
    only_in_a: list[str]
    only_in_b: list[str]
    settings_that_differ: dict[str, list[object]]


def compare_runs(a: Run, b: Run) -> Comparison:
    in_a, in_b = (
        [name for name, dataset in run.result.datasets.items() if dataset.median is not None]
        for run in (a, b)
    )
    names = [name for name in in_a if name in in_b]
    if not names:
        raise ZsgError(f"{a.folder} and {b.folder} have no data set in common.")
    for name in names:
        _refuse_other_examples(name, a, b)
    datasets = {name: _compare_dataset(name, a, b) for name in names}
    adjusted = holm([dataset.p for dataset in datasets.values()])
    for dataset, p in zip(datasets.values(), adjusted, strict=True):
        dataset.p_adjusted, dataset.significant = p, p < LEVEL
    of_a, of_b = _circumstances(a, names), _circumstances(b, names)
    pairs = {key: [of_a.get(key), of_b.get(key)] for key in of_a | of_b}
    differing = {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}
    only_in_a, only_in_b = (sorted(set(side) - set(names)) for side in (in_a, in_b))
    return Comparison(str(a.folder), str(b.folder), datasets, only_in_a, only_in_b, differing)


def _refuse_other_examples(name: str, a: Run, b: Run) -> None:
    of_a, of_b = a.result.datasets[name], b.result.datasets[name]
    if of_a.data_fingerprint != of_b.data_fingerprint:
        cause = f"their data differ ({of_a.source} and {of_b.source})"
    elif of_a.sample_fingerprint != of_b.sample_fingerprint:
        seeds = f"{a.result.settings.seed} and {b.result.settings.seed}"
        cause = f"they took {of_a.examples:,} and {of_b.examples:,} rows, with the seeds {seeds}"
    else:
        return
    raise ZsgError(
        f"The runs used different examples of {name}: {cause}. "
        "Run both with the same data, --split, --limit and --seed."
    )


def _compare_dataset(name: str, a: Run, b: Run) -> DatasetComparison:
    of_a, of_b = (run.result.datasets[name].graded_templates for run in (a, b))
    tallies = [Tally(a.scores(name, t)) for t in of_a] + [Tally(b.scores(name, t)) for t in of_b]
    outcomes = aligned(tallies)
    rows = np.unique(np.concatenate([tally.rows for tally in tallies]))
    earned_a = dict(zip(of_a, outcomes.earned[: len(of_a)], strict=True))
    earned_b = dict(zip(of_b, outcomes.earned[len(of_a) :], strict=True))
    templates = {}
    for t in (template for template in of_a if template in of_b):
        change = earned_b[t] - earned_a[t]
        flips = rows[change > 0].tolist(), rows[change < 0].tolist()
        templates[t] = TemplateComparison(of_a[t], of_b[t], of_b[t] - of_a[t], *flips)
    median_a, median_b = statistics.median(of_a.values()), statistics.median(of_b.values())
    differences = paired_differences(outcomes, len(of_a))
    signs = [np.sign(template.delta) for template in templates.values()]
    figures = median_a, median_b, median_b - median_a, *interval(differences), p_value(differences)
    return DatasetComparison(*figures, signs.count(1), signs.count(-1), signs.count(0), templates)


def _circumstances(run: Run, names: list[str]) -> dict[str, object]:
    result = run.result
    return {
        "model": result.model.name,
        "weights": result.model.weights_fingerprint,
        **vars(result.settings),
        "devices": result.provenance.devices,
        **{f"templates of {name}": result.datasets[name].templates_fingerprint for name in names},
        **{f"{name} version": version for name, version in result.provenance.versions.items()},
    }
