"""`zsg tasks`, `zsg prompts` and `zsg check`: looking at tasks without loading weights."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from zsg_jax.errors import ZsgError
from zsg_jax.loading.finding import find_models
from zsg_jax.observer import Observer
from zsg_jax.outputs import check_output
from zsg_jax.pipeline.formats import PromptFormat
from zsg_jax.pipeline.preparation import Prepared, prepare
from zsg_jax.records import Prompt
from zsg_jax.results.schema import Checks, DataSummary, TemplateResult
from zsg_jax.results.summary import as_counts, summarise_dataset
from zsg_jax.settings import ModelSettings, TaskSettings
from zsg_jax.storage import writing
from zsg_jax.tasks.dataset import SCORE_EVAL, Dataset, NotOnHand
from zsg_jax.tasks.registry import SUITES
from zsg_jax.tasks.selection import check_folders, select
from zsg_jax.tasks.task import Task
from zsg_jax.text.prompt_files import json_line

Rows = list[list[str]]


@dataclass
class CheckedDataset:
    templates: dict[str, Checks]
    example: Prompt | None = None
    # None for a SeqIO task that does not rank.
    data: DataSummary | None = None
    cautions: dict[str, str] = dataclasses.field(default_factory=dict)

    def as_json(self) -> dict[str, object]:
        return (vars(self.data) if self.data else {}) | {
            "templates": {name: vars(checks) for name, checks in self.templates.items()},
            "example": self.example and self.example.saved(),
            "cautions": self.cautions,
        }


def prepare_tasks(
    tasks: Sequence[Task], format: PromptFormat, observer: Observer
) -> dict[Task, Prepared]:
    prompts = {f"the prompts of {task.name}": task.prompts() for task in tasks}
    with observer.progress("Reading prompts", sum(task.size for task in tasks)) as advance:
        prepared = prepare(prompts, format, advance)
    if not any(prepared):
        raise ZsgError("Every template skips every row, so there is nothing to evaluate.")
    for task, group in zip(tasks, prepared, strict=True):
        if format.frame.flag and group and not group.is_text:
            raise ZsgError(
                f"{task.name} makes its own tokens, so {format.frame.flag} cannot apply."
            )
    return dict(zip(tasks, prepared, strict=True))


def checks_of(prepared: Prepared) -> Checks:
    return Checks(
        n=len(prepared),
        skipped=prepared.skipped,
        cut=prepared.cut,
        unknown_token_share=prepared.unknown_token_share,
        collapsed=prepared.collapsed,
        label_counts=as_counts(prepared.golds),
        shots_kept=as_counts(prepared.shots_kept),
        unwritable=prepared.unwritable,
    )


def check(
    settings: TaskSettings, model: ModelSettings, observer: Observer
) -> tuple[dict[str, CheckedDataset], dict[str, str]]:
    """The counts for each data set, and how to get those that are missing."""
    selection, found = select(settings, model), dict[str, CheckedDataset]()
    format = find_models(model)[-1].format
    for task, prepared in prepare_tasks(selection.tasks, format, observer).items():
        dataset = found.setdefault(task.dataset, CheckedDataset({}))
        dataset.templates[task.template] = checks_of(prepared)
        dataset.example = dataset.example or next((prompt for prompt, _ in prepared.items), None)
    for name, data in selection.datasets.items():
        unscored = {t: TemplateResult(**vars(each)) for t, each in found[name].templates.items()}
        found[name].data = data
        found[name].cautions = summarise_dataset(data, unscored, (), seen=False).cautions
    return found, selection.missing


def list_datasets(settings: TaskSettings) -> tuple[Rows, dict[str, str]]:
    """A table, and how to get the sets that will not be downloaded. Nothing is downloaded here."""
    check_folders(settings)
    rows = [["Suite", "Data set", "Templates", "Official rows", "On hand"]]
    advice = {}
    for suite, datasets in SUITES.items():
        for dataset in datasets:
            own = dataset.settled(settings)
            try:
                state = _on_hand(dataset, own)
            except NotOnHand as absence:
                state = "no, but downloads when needed"
                if settings.data_dir or not absence.downloadable:
                    state, advice[dataset.name] = "no", str(absence)
            official = dataset.splits.get(own.split)
            counts = str(len(dataset.template_names)), f"{official:,}" if official else ""
            rows.append([suite if dataset is datasets[0] else "", dataset.name, *counts, state])
    return rows, advice


def list_templates(settings: TaskSettings) -> Rows:
    rows = [["Data set", "Template", "By default", "SeqIO task"]]
    for task in select(dataclasses.replace(settings, templates=("all",))).tasks:
        by_default = "yes" if task.original else "no"
        rows.append([task.dataset, task.template, by_default, task.name.removesuffix(SCORE_EVAL)])
    return rows


def write_prompts(settings: TaskSettings, out: Path, observer: Observer) -> int:
    selection, count = select(settings), 0
    check_output(out)
    with writing(out) as file:
        for task in selection.tasks:
            names = {"task": task.name, "dataset": task.dataset, "template": task.template}
            for prompt in filter(None, task.prompts()):
                if prompt.requests:
                    observer.note(f"{task.name} is left out, as it has tokens and not prompts.")
                    break
                file.write(json_line(names | prompt.saved()))
                count += 1
    for name, advice in selection.missing.items():
        observer.note(f"{name} is not on hand. {advice}")
    return count


def _on_hand(dataset: Dataset, settings: TaskSettings) -> str:
    if settings.split not in dataset.splits:
        return f"has no split {settings.split}"
    source = dataset.source(settings, download=False)
    dataset.templates(settings, download=False)
    rows = sum(1 for _ in dataset.rows(source, settings))
    official = dataset.splits[settings.split]
    return f"partial: {rows:,} rows" if official and rows < official else f"{rows:,} rows"
