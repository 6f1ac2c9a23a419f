"""A run's folder. docs/results.md describes its format.

Files of scores are named after all that decides their content, and the results file, which lists
them, is written last. So whenever a run stops, the results on disk and their scores agree.
"""

import copy
import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from zsg_jax.errors import ZsgError
from zsg_jax.records import Scored
from zsg_jax.results.schema import FORMAT, RunResult
from zsg_jax.storage import as_path, read_bytes, reading, write_bytes
from zsg_jax.text.documents import read_json, read_json_lines

if TYPE_CHECKING:
    import pandas

RESULTS, CONFIG, REPORT, CACHE = "results.json", "config.gin", "report.html", "cache"
# Stands for the devices of a run whose scores were imported.
OTHER_TOOL = "another tool's"


class Run(Mapping[str, Any]):
    """A `RunResult`, and the way to its scores. To users' programs it reads like `results.json`."""

    def __init__(self, folder: Path, result: RunResult, file_name: str = RESULTS):
        self.folder, self.result, self.file_name = folder, result, file_name
        self._name: str | None = None
        self._content = dataclasses.asdict(result)

    def __getitem__(self, key: str) -> Any:
        return self._content[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._content)

    def __len__(self) -> int:
        return len(self._content)

    def __repr__(self) -> str:
        medians = {name: dataset.median for name, dataset in self.result.datasets.items()}
        return f"Run({str(self.folder)!r}, medians={medians})"

    @property
    def label(self) -> str:
        of_model = self.result.model.name.rstrip("/").rpartition("/")[2].partition("@")[0]
        return self._name or of_model

    @property
    def place(self) -> str:
        """What a command takes for this run."""
        return str(self.folder if self.file_name == RESULTS else self.folder / self.file_name)

    @property
    def is_imported(self) -> bool:
        return self.result.provenance.devices == OTHER_TOOL

    def named(self, name: str) -> "Run":
        named = copy.copy(self)
        named._name = name
        return named

    def scores(self, dataset: str, template: str) -> Iterator[Scored]:
        """Each prompt of a template, with its scores and its prediction."""
        entry = self.result.datasets[dataset].templates[template]
        path, count = self.folder / entry.scores, 0
        for _, line in read_json_lines(path):
            count += 1
            yield Scored.from_saved(line)
        if count != entry.n:
            raise ZsgError(f"{path} has {count} prompts, not {entry.n}. Run the evaluation again.")

    def scores_at(self, dataset: str, template: str, positions: Collection[int]) -> list[Scored]:
        """A few of what `scores` gave, by their places from 0. No other line is parsed."""
        path = self.folder / self.result.datasets[dataset].templates[template].scores
        with reading(path) as file:
            lines = enumerate(line for line in file if line.strip())
            return [Scored.from_saved(json.loads(line)) for at, line in lines if at in positions]

    def inputs(self) -> list[str]:
        """The files that it was made from. Release 0.1.0 recorded only each data set's source."""
        sources = [dataset.source for dataset in self.result.datasets.values()]
        task_files = re.findall(r"'(/[^']*)/[^'/]*\.ya?ml'", self.result.config)
        beside = [os.path.join(f, os.path.basename(s)) for f in task_files for s in sources]
        return self.result.provenance.inputs or [*sources, *beside]

    def steps(self) -> list["Run"]:
        """A sweep's runs that have finished, in order."""
        files = (self.folder / step_file(step) for step in self.result.sweep)
        return [read_run(file) for file in files if file.exists()]

    def to_frame(self, by: str = "template") -> "pandas.DataFrame":
        """A row for each `"dataset"`, `"template"` or `"prompt"`."""
        import pandas

        if by not in ("dataset", "template", "prompt"):
            raise ZsgError(f"by is {by!r}, but must be 'dataset', 'template' or 'prompt'.")
        rows = []
        for name, dataset in self.result.datasets.items():
            if by == "dataset":
                rows.append({"dataset": name} | _scalars(dataset))
                continue
            for template, entry in dataset.templates.items():
                names = {"dataset": name, "template": template, "task": entry.task}
                if by == "template":
                    rows.append(names | _scalars(entry))
                else:
                    rows += (names | scored.saved() for scored in self.scores(name, template))
        return pandas.DataFrame(rows)


def read_run(path: str | Path) -> Run:
    """From a run folder, or from one of the results files in it."""
    file = as_path(path) / RESULTS if as_path(path).is_dir() else as_path(path)
    if not file.exists():
        raise ZsgError(f"There is no finished run at {path}: {file} does not exist.")
    content = read_json(file)
    if isinstance(content, dict) and content.get("format", FORMAT) != FORMAT:
        raise ZsgError(f"{file} has format {content['format']}. Upgrade zsg-jax to read it.")
    try:
        return Run(file.parent, msgspec.convert(content, RunResult), file.name)
    except msgspec.ValidationError as error:
        raise ZsgError(f"{file} does not hold the results of a run ({error}).") from error


def step_file(step: int | None) -> str:
    return f"results.step_{step or 0}.json"


def saved_steps(folder: Path) -> list[int]:
    names = (file.name for file in folder.iterdir()) if folder.is_dir() else ()
    matches = (re.fullmatch(r"results\.step_(\d+)\.json", name) for name in names)
    return [int(match[1]) for match in matches if match]


def refuse_unusable(folder: Path) -> None:
    """Before any compute is spent."""
    if folder.exists() and not folder.is_dir():
        raise ZsgError(f"{folder} is a file. --out names a folder.")
    if (folder / RESULTS).exists():
        read_run(folder)
    elif (folder / REPORT).exists():  # Then it is not ours.
        _keep(folder / REPORT, "report")
    write_bytes(folder / CACHE / "README.txt", b"Scores kept for resuming. Safe to delete.\n")


def save_run(run: Run, name: str) -> Path | None:
    """Results that the new ones do not include are kept under another name, which is returned."""
    file, config, kept = run.folder / name, run.folder / CONFIG, None
    earlier = read_run(file).result if file.exists() else None
    # As a sweep grows, the step that was its latest stays in a file of its own.
    has_grown = earlier and earlier.model.step != run.result.model.step and run.result.sweep
    stays = has_grown and earlier and earlier.sweep
    if earlier and not stays and not _score_files(earlier) <= _score_files(run.result):
        kept = _keep(file, "results")
    if name == RESULTS:
        # Our own earlier one stands in its results. This may be a T5X run's folder, though.
        if config.exists() and not (earlier and earlier.config.encode() == read_bytes(config)):
            _keep(config, "config")
        write_bytes(config, run.result.config.encode())
    write_bytes(file, json.dumps(dict(run), indent=1).encode() + b"\n")
    return kept


def _keep(file: Path, stem: str) -> Path:
    content = read_bytes(file)
    kept = file.parent / f"{stem}.earlier_{hashlib.sha256(content).hexdigest()[:8]}{file.suffix}"
    write_bytes(kept, content)
    return kept


def _score_files(result: RunResult) -> set[str]:
    files = {t.scores for dataset in result.datasets.values() for t in dataset.templates.values()}
    return files | {task.scores for task in result.seqio_tasks.values()}


def _scalars(record: Any) -> dict[str, object]:
    """By its fields, as `vars` would lack those that an earlier release did not write."""
    values = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    return {key: value for key, value in values.items() if not isinstance(value, dict | list)}
