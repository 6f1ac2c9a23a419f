"""Whether two runs really differ, paired by example. Every difference is B's figure minus A's."""

import statistics
from dataclasses import asdict, dataclass

import numpy as np

from zsg_jax.errors import ZsgError
from zsg_jax.records import fingerprint
from zsg_jax.results.likeness import other_examples
from zsg_jax.results.run_folder import Run
from zsg_jax.results.schema import DatasetResult
from zsg_jax.results.statistics import LEVEL, holm, interval, p_value, paired_differences
from zsg_jax.results.summary import Tally, aligned

BESIDE = {"f1": "token F1", "accuracy_calibrated": "calibrated accuracy"}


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
    # A's and B's median of each of `BESIDE` that both have. They are not tested.
    beside: dict[str, list[float]]
    p_adjusted: float = 1
    significant: bool = False


@dataclass
class Comparison:
    a: str
    b: str
    step_a: int | None
    step_b: int | None
    datasets: dict[str, DatasetComparison]
    only_in_a: list[str]
    only_in_b: list[str]
    settings_that_differ: dict[str, list[object]]


def compare_runs(a: Run, b: Run) -> Comparison:
    in_a, in_b = _templates(a), _templates(b)
    shared = {name: [t for t in in_a[name] if t in in_b.get(name, ())] for name in in_a}
    names = [name for name, templates in shared.items() if templates]
    if not names:
        lacking = "template" if in_a.keys() & in_b.keys() else "data set"
        raise ZsgError(f"{a.folder} and {b.folder} have no {lacking} in common.")
    for name in names:
        if cause := other_examples(name, shared[name], a, b):
            raise ZsgError(
                f"The runs used different examples of {name}: {cause}. "
                "Run both with the same data, --split, --limit and --seed."
            )
    datasets = {name: _compare_dataset(name, shared[name], a, b) for name in names}
    adjusted = holm([dataset.p for dataset in datasets.values()])
    for dataset, p in zip(datasets.values(), adjusted, strict=True):
        dataset.p_adjusted, dataset.significant = p, p < LEVEL
    of_a, of_b = _circumstances(a, names), _circumstances(b, names)
    pairs = {key: [of_a.get(key), of_b.get(key)] for key in of_a | of_b}
    differing = {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}
    if a.is_imported or b.is_imported:
        known = ("model", "method", "devices", "split", "limit", "seed", "templates of", "shots of")
        differing = {key: pair for key, pair in differing.items() if key.startswith(known)}
    only = _unpaired(in_a, shared), _unpaired(in_b, shared)
    steps = a.result.model.step, b.result.model.step
    return Comparison(str(a.folder), str(b.folder), *steps, datasets, *only, differing)


def _templates(run: Run) -> dict[str, list[str]]:
    datasets = run.result.datasets.items()
    return {name: list(d.graded_templates) for name, d in datasets if d.median is not None}


def _unpaired(own: dict[str, list[str]], shared: dict[str, list[str]]) -> list[str]:
    """Whole data sets, and single templates of the others."""
    found = []
    for name, templates in sorted(own.items()):
        paired = shared.get(name)
        found += [f"{name}: {t}" for t in templates if t not in paired] if paired else [name]
    return found


def _compare_dataset(name: str, shared: list[str], a: Run, b: Run) -> DatasetComparison:
    """Over the templates that both runs have: others would compare wordings, and not models."""
    of_a, of_b = (run.result.datasets[name].graded_templates for run in (a, b))
    tallies = [Tally(run.scores(name, template)) for run in (a, b) for template in shared]
    outcomes = aligned(tallies)
    rows = np.unique(np.concatenate([tally.rows for tally in tallies]))
    earned_a, earned_b = np.split(outcomes.earned, 2)
    templates = {}
    for t, change in zip(shared, earned_b - earned_a, strict=True):
        flips = rows[change > 0].tolist(), rows[change < 0].tolist()
        templates[t] = TemplateComparison(of_a[t], of_b[t], of_b[t] - of_a[t], *flips)
    median_a, median_b = (statistics.median(each[t] for t in shared) for each in (of_a, of_b))
    differences = paired_differences(outcomes, len(shared))
    signs = [np.sign(template.delta) for template in templates.values()]
    figures = median_a, median_b, median_b - median_a, *interval(differences), p_value(differences)
    counts = signs.count(1), signs.count(-1), signs.count(0)
    return DatasetComparison(*figures, *counts, templates, _beside(name, shared, a, b))


def _beside(name: str, shared: list[str], a: Run, b: Run) -> dict[str, list[float]]:
    found = {}
    for figure in BESIDE:
        pairs = [
            [getattr(run.result.datasets[name].templates[t], figure) for run in (a, b)]
            for t in shared
        ]
        if known := [pair for pair in pairs if None not in pair]:
            found[figure] = np.median(known, axis=0).tolist()
    return found


def _circumstances(run: Run, names: list[str]) -> dict[str, object]:
    result = run.result
    return {
        "model": result.model.name,
        "weights": result.model.weights_fingerprint,
        **asdict(result.settings),
        "chat_template": result.settings.chat_template
        and fingerprint(result.settings.chat_template),
        "devices": result.provenance.devices,
        **{f"templates of {name}": result.datasets[name].templates_fingerprint for name in names},
        **{f"shots of {name}": _shots(result.datasets[name]) for name in names},
        **{f"{name} version": version for name, version in result.provenance.versions.items()},
    }


def _shots(dataset: DatasetResult) -> str:
    return f"{dataset.shots} ({dataset.shots_fingerprint})" if dataset.shots else "0"
