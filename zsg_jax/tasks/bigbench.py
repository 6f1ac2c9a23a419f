"""BIG-bench's multiple-choice `task.json`, and the fourteen such tasks that T0 reports."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from zsg_jax.errors import ZsgError, located
from zsg_jax.records import Fields, Row
from zsg_jax.settings import TaskSettings
from zsg_jax.tasks.dataset import ONLY_TEMPLATE, Dataset, ReadyPrompts, clean_name
from zsg_jax.tasks.files import DataFile
from zsg_jax.text.documents import read_json
from zsg_jax.text.limits import MAX_NESTING
from zsg_jax.text.prompts import check_texts

REPOSITORY = "https://raw.githubusercontent.com/google/BIG-bench/main"
PREFIXES = {
    "task_prefix": "",
    "example_input_prefix": "\nQ: ",
    "choice_prefix": "\n  choice: ",
    "example_output_prefix": "\nA: ",
}


@dataclass(eq=False)
class BigBenchTask(Dataset):
    task: str
    distinct_examples: int | None = None
    # A server does not list its folders.
    subtasks: tuple[str, ...] = ()
    # Of a task that the user names by its file.
    path: Path | None = None

    def __post_init__(self) -> None:
        self.name = clean_name(f"bigbench_{self.task}")
        self.splits = dict.fromkeys(("validation", "test"), self.distinct_examples)
        self.template_names = [ONLY_TEMPLATE]

    def task_name(self, template: str) -> str:
        return self.name

    def templates(self, settings: TaskSettings, *, download: bool = True) -> Sequence[ReadyPrompts]:
        return [ReadyPrompts()]

    def source(self, settings: TaskSettings, *, download: bool = True) -> Path:
        if self.path:
            return self.path
        files = [
            DataFile(name, f"{REPOSITORY}/{name}") for name in self.names_in_data_folder(settings)
        ]
        container, *_ = [file.find(settings.data_dir, download=download) for file in files]
        return container

    def names_in_data_folder(self, settings: TaskSettings) -> list[str]:
        if self.path:
            return []
        folders = (self.task, *(f"{self.task}/{subtask}" for subtask in self.subtasks))
        return [f"bigbench/benchmark_tasks/{folder}/task.json" for folder in folders]

    def rows(self, source: Path, settings: TaskSettings) -> Iterator[Row]:
        for number, (place, fields) in enumerate(_examples(source, ())):
            yield Row(number, place, fields, fields["subtask"])


def _examples(path: Path, subtask: tuple[str, ...]) -> Iterator[tuple[str, Fields]]:
    task = read_json(path)
    if not isinstance(task, dict) or not isinstance(task.get("examples", []), list):
        raise ZsgError(f"{path} is not a BIG-bench task: an object with a list of `examples`.")
    if "examples" not in task:
        children = sorted(
            child for child in path.parent.iterdir() if (child / "task.json").exists()
        )
        if not children or len(subtask) > MAX_NESTING:
            raise ZsgError(f"{path} has neither `examples` nor subfolders with a task.json.")
        for child in children:
            yield from _examples(child / "task.json", (*subtask, child.name))
        return
    seen = set()
    for number, example in enumerate(task["examples"], 1):
        if (key := json.dumps(example, sort_keys=True)) not in seen:
            seen.add(key)
            place = f"{path}, example {number}"
            with located(place):
                fields = _prompt(task, example)
            fields |= {"subtask": "/".join(subtask) or None, "canary": task.get("canary")}
            yield place, fields


def _prompt(task: Fields, example: Any) -> Fields:
    scores = example.get("target_scores") if isinstance(example, dict) else None
    if not isinstance(scores, dict):
        raise ZsgError("it has no `target_scores`. Only multiple-choice tasks can be ranked")
    if not all(isinstance(score, int | float) and 0 <= score <= 1 for score in scores.values()):
        raise ZsgError("its `target_scores` must be numbers from 0 to 1")
    prefix = {name: str(task.get(name, default)) for name, default in PREFIXES.items()}
    question, options = check_texts(example.get("input"), list(scores))
    # BIG-bench tests this by truth, so the text "false" in logic_grid_puzzle means yes.
    if task.get("append_choices_to_input", True):
        ordered = sorted(options)
        order = np.random.RandomState(42).permutation(len(ordered))
        question += "".join(prefix["choice_prefix"] + ordered[at] for at in order)
    credit = tuple(map(float, scores.values()))
    opening = prefix["task_prefix"] + prefix["example_input_prefix"]
    text = opening + question + prefix["example_output_prefix"]
    return {"input": text, "options": options, "gold": credit.index(max(credit)), "credit": credit}


_COMBINATIONS = """contradictions emergent_properties fanciful_fictional_combinations homonyms
invented_words surprising_uncommon_combinations"""

DATASETS = (
    BigBenchTask("code_line_description", 60),
    BigBenchTask("conceptual_combinations", 103, tuple(_COMBINATIONS.split())),
    BigBenchTask("hindu_knowledge", 175),
    BigBenchTask("known_unknowns", 46),
    BigBenchTask("language_identification"),
    BigBenchTask("logic_grid_puzzle", 1000),
    BigBenchTask("logical_deduction", 1500, ("three_objects", "five_objects", "seven_objects")),
    BigBenchTask("misconceptions", 219),
    BigBenchTask("movie_dialog_same_or_different"),
    BigBenchTask("novel_concepts", 32),
    BigBenchTask("strategyqa", 2289),
    BigBenchTask("formal_fallacies_syllogisms_negation", 14200),
    BigBenchTask("vitaminc_fact_verification"),
    BigBenchTask("winowhy", 2862),
)
