"""What a report sets side by side: runs under their names. Runs that share one are its seeds."""

import dataclasses
import glob
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from zsg_jax.errors import ZsgError, first_repeated, refuse_unknown
from zsg_jax.results.likeness import difference, ways_of_asking
from zsg_jax.results.run_folder import RESULTS, Run, read_run
from zsg_jax.results.tables import dataset_names, labels_of
from zsg_jax.storage import as_path, is_remote


class Given(NamedTuple):
    """A run, with the user's name for it."""

    run: Run
    name: str | None = None


class Entry(NamedTuple):
    """A model: a row of the table."""

    name: str
    # One for each training seed.
    runs: Sequence[Run]
    # Set where it is one step of a sweep.
    step: int | None = None

    @property
    def label(self) -> str:
        return self.name if self.step is None else f"{self.name}, step {self.step}"


def read_argument(argument: str) -> list[Given]:
    """RUN or NAME=RUN. Both may hold `=`, as lr=0.1 does, so the longest RUN that exists wins."""
    cuts = [at for at, character in enumerate(argument) if character == "="]
    readings = [(None, argument), *((argument[:at], argument[at + 1 :]) for at in cuts)]
    if "://" in argument:  # What comes before gs:// is no part of a path.
        before = argument.partition("://")[0]
        readings = [readings[before.count("=")]]
    for name, place in readings:
        if found := _places(place):
            return [Given(read_run(each), name) for each in found]
    name, place = readings[min(1, len(readings) - 1)]
    return [Given(read_run(place), name)]


def _places(place: str) -> list[str]:
    """A shell expands no pattern after NAME=."""
    if place and as_path(place).exists():
        return [place]
    return [] if is_remote(place) else sorted(glob.glob(os.path.expanduser(place)))


def entries_of(given: Sequence[Given], datasets: Sequence[str] = ()) -> list[Entry]:
    """In the order given. `datasets` narrows the runs to those sets, in that order."""
    if datasets:
        known = dataset_names([each.run for each in given])
        refuse_unknown(datasets, known, "No run has a data set")
    unnamed = labels_of([each.run for each in given if each.name is None])
    default_names, by_name = iter(unnamed), defaultdict(list)
    for run, name in given:
        if name is not None and not name.strip():
            raise ZsgError(f"The name for {run.place} is empty.")
        if name in unnamed:
            raise ZsgError(
                f"{name!r} is also what a run without a name is called. Give that run a name: "
                "the same one if it is another seed."
            )
        by_name[name or next(default_names)].append(narrowed(run, datasets))
    return [_entry(name, runs) for name, runs in by_name.items()]


def narrowed(run: Run, datasets: Sequence[str]) -> Run:
    if not datasets:
        return run
    kept = {name: run.result.datasets[name] for name in datasets if name in run.result.datasets}
    result = dataclasses.replace(run.result, datasets=kept, suites={}, missing={}, seqio_tasks={})
    return Run(run.folder, result, run.file_name).named(run.label)


def _steps_of(run: Run) -> list[Run]:
    """None unless it is a sweep. One step's file stands for that step alone."""
    steps = run.steps() if run.file_name == RESULTS else []
    return steps if len(steps) > 1 else []


def by_step(entries: Iterable[Entry], datasets: Sequence[str] = ()) -> list[Entry]:
    """An entry for each step of each sweep, with the seeds that reached it."""
    found = []
    for entry in entries:
        sweeps = list(map(_steps_of, entry.runs))
        if not any(sweeps):
            found.append(entry)
            continue
        at_step = defaultdict(list)
        for run, steps in zip(entry.runs, sweeps, strict=True):
            for step in steps or [run]:
                named = narrowed(step, datasets).named(run.label)
                at_step[step.result.model.step or 0].append(named)
        found += [Entry(entry.name, runs, step) for step, runs in sorted(at_step.items())]
    return found


def runs_of(entries: Iterable[Entry]) -> list[Run]:
    return [run for entry in entries for run in entry.runs]


def check_seeds(entry: Entry) -> None:
    """A mean and a deviation are of runs that differ in their weights, and in nothing else."""
    first, *others = entry.runs
    refusal = f"The runs named {entry.name!r} cannot count as training seeds"
    weights = [run.result.model.weights_fingerprint for run in entry.runs]
    # Seeds may well start a sweep from the same weights.
    if entry.step is None and (twice := first_repeated(weights)):
        same = [run.place for run, each in zip(entry.runs, weights, strict=True) if each == twice]
        raise ZsgError(
            f"{refusal}: {same[0]} and {same[1]} have the same weights. Seeds are models that "
            "were trained apart."
        )
    for run in others:
        if cause := _seed_difference(run, first):
            raise ZsgError(
                f"{refusal}: against {first.place}, {run.place} has {cause}. Evaluate them alike, "
                "give them different names, or choose data sets with --datasets."
            )


def graded_sets(run: Run) -> list[str]:
    return [name for name, dataset in run.result.datasets.items() if dataset.median is not None]


def _seed_difference(run: Run, first: Run) -> str | None:
    own, usual = graded_sets(run), graded_sets(first)
    for name in dict.fromkeys([*usual, *own]):
        if name not in own:
            return f"no figure for {name}"
        if name not in usual:
            return f"the further data set {name}"
        if cause := difference(name, run, first):
            return f"{cause}, in {name}"
        asked = ways_of_asking(name, first)
        for way, value in ways_of_asking(name, run).items():
            if asked.get(way, value) != value:
                return f"the {way} {value}, not {asked[way]}"
    return None


def _entry(name: str, runs: Sequence[Run]) -> Entry:
    if len(runs) == 1:
        return Entry(name, [runs[0].named(name)])
    return Entry(name, [run.named(f"{name} #{number}") for number, run in enumerate(runs, 1)])
