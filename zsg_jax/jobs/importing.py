"""`zsg import`: another tool's scores become a run.

The prompts are made again from the tasks. So each line is checked against its prompt, none can be
missing unnoticed, and the run has the fingerprints by which it is compared with ours.
"""

import datetime
import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from zsg_jax.errors import ZsgError, counted
from zsg_jax.grading import grade
from zsg_jax.loading.known_models import look_up
from zsg_jax.observer import Observer
from zsg_jax.pipeline.methods import match_output
from zsg_jax.records import Scored, fingerprint
from zsg_jax.results import run_folder, schema
from zsg_jax.results.other_scores import OtherScores
from zsg_jax.results.report import write_report
from zsg_jax.results.run_folder import OTHER_TOOL, Run
from zsg_jax.results.summary import Tally, as_counts, summarise_dataset, summarise_suite
from zsg_jax.settings import TaskSettings
from zsg_jax.settings.configuration import as_gin
from zsg_jax.storage import FILES_READ, writing
from zsg_jax.tasks.selection import BUILT_IN, select
from zsg_jax.tasks.task import Task
from zsg_jax.text.prompt_files import json_line
from zsg_jax.text.spool import Spool, Spooled
from zsg_jax.version import __version__

UNKNOWN = "unknown"
# The field that a line's answer is in, for each method.
FIELDS = {"rank": "log_likelihoods", "generate": "output", "given": "prediction"}


def import_scores(
    source: Any, model: str, folder: Path, settings: TaskSettings, observer: Observer
) -> Run:
    """Nothing is written unless every prompt has its line, and every line its prompt."""
    if not model.strip():
        raise ZsgError("--model is empty. Name the model that was scored.")
    lines, selection, spool = OtherScores(source), select(settings), Spool[Scored]()
    skipped: Counter[Task] = Counter()
    scores = {task: spool.add(_scores_of(task, lines, skipped)) for task in selection.tasks}
    lines.refuse_mismatch()
    method, inputs = _method(scores, lines.name), sorted(FILES_READ)
    if lines.doubled:
        observer.note(f"{counted(lines.doubled, 'line')} only repeated another, and counted once.")
    run_folder.refuse_unusable(folder)
    datasets = {}
    for name, data in selection.datasets.items():
        tasks = [task for task in scores if task.dataset == name]
        if any(scores[task] for task in tasks):
            saved = {t.template: _saved(t, scores[t], skipped[t], folder) for t in tasks}
            if not lines.tells_shots_kept:
                for template, _ in saved.values():
                    template.shots_kept = []
            datasets[name] = _summarised(name, data, saved, model)
    files = [each.scores for dataset in datasets.values() for each in dataset.templates.values()]
    prompts = sum(map(len, scores.values()))
    result = schema.RunResult(
        # Its scores are all that we know of its weights.
        model=schema.ModelSummary(model, model, None, fingerprint(files), None, {}),
        settings=_settings(method, settings, datasets.values()),
        suites={name: summarise_suite(its, datasets) for name, its in selection.suites.items()},
        missing=selection.missing,
        datasets=datasets,
        seqio_tasks={},
        sweep=[],
        provenance=schema.Provenance(
            versions={"zsg-jax": __version__},
            devices=OTHER_TOOL,
            processes=0,
            mesh=UNKNOWN,
            finished=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            throughput=schema.Throughput(prompts, 0, 0, 0),
            inputs=inputs,
        ),
        config="# The prompts that another tool scored.\n\n" + as_gin(settings),
    )
    run = Run(folder, result)
    if kept := run_folder.save_run(run, run_folder.RESULTS):
        observer.note(f"{folder} held other results. They are kept as {kept.name}.")
    write_report([run], folder / run_folder.REPORT)
    return run


def _scores_of(task: Task, lines: OtherScores, skipped: Counter[Task]) -> Iterator[Scored]:
    names = {"dataset": task.dataset, "template": task.template}
    for prompt in task.prompts():
        if prompt is None:
            skipped[task] += 1
        elif prompt.requests:  # It has tokens, so `zsg prompts` has left it out.
            return
        elif scored := lines.take(task.name, names, prompt):
            yield scored if scored.output is None else _graded(task, scored, scored.output)


def _graded(task: Task, scored: Scored, output: str) -> Scored:
    """As what our own models write is."""
    prompt = scored.prompt
    if prompt.match:
        matched, f1 = grade(output, prompt.references, prompt.match)
        return scored._replace(prediction=matched, f1=f1, invalid=None if output else "empty")
    prediction, invalid = match_output(output, prompt.options)
    if scored.prediction not in (None, prediction):
        raise ZsgError(
            f"Row {prompt.row} of {task.name} has a `prediction` that is not its `output`, "
            f"{output!r:.60}. Keep the one to be graded."
        )
    return scored._replace(prediction=prediction, invalid=invalid)


def _method(scores: dict[Task, Spooled[Scored]], source: str) -> str:
    """How options were chosen. An accuracy over prompts that were answered in different ways
    would be that of no method."""
    examples: dict[str, str] = {}
    for task, its in scores.items():
        for scored in its:
            if not scored.prompt.references:
                method = "given" if scored.output is None else "generate"
                method = "rank" if scored.log_likelihoods else method
                examples.setdefault(method, f"row {scored.prompt.row} of {task.name}")
    if len(examples) > 1:
        found = ", and ".join(f"`{FIELDS[method]}` for {row}" for method, row in examples.items())
        raise ZsgError(f"{source} has {found}. Answer all prompts with options in one way.")
    return next(iter(examples), "rank")


def _saved(
    task: Task, scores: Spooled[Scored], skipped: int, folder: Path
) -> tuple[schema.TemplateResult, Tally]:
    tally, digest, golds, has_tokens = Tally(), hashlib.sha256(), Counter[int](), True
    for scored in scores:
        digest.update(json_line(scored.saved()))
        if not scored.prompt.references:
            golds[scored.prompt.gold] += 1
        # The tally reads log-likelihoods only where it has their numbers of tokens.
        has_tokens = has_tokens and bool(scored.option_tokens)
        stand_in = [1 for _ in scored.prompt.options]
        tally.add(scored._replace(option_tokens=scored.option_tokens or stand_in))
    before = schema.TemplateResult(n=len(scores), skipped=skipped, label_counts=as_counts(golds))
    before.task, before.text, before.options = task.name, task.text, task.options_text
    before.scores = f"scores/{task.name[:150]}.{digest.hexdigest()[:16]}.jsonl"
    with writing(folder / before.scores) as file:
        file.writelines(json_line({"task": task.name} | scored.saved()) for scored in scores)
    result = tally.result(before)
    if not has_tokens:
        result.accuracy_per_token = result.shortest_option_wins = None
    return result, tally


def _summarised(
    name: str,
    data: schema.DataSummary,
    saved: dict[str, tuple[schema.TemplateResult, Tally]],
    model: str,
) -> schema.DatasetResult:
    trained_on = look_up(model.partition("@")[0]).trained_on
    is_built_in = any(dataset.name == name for dataset in BUILT_IN)
    seen = name in trained_on if trained_on is not None and is_built_in else None
    templates = {template: result for template, (result, _) in saved.items()}
    dataset = summarise_dataset(data, templates, [tally for _, tally in saved.values()], seen)
    dataset.cautions["imported"] = "scored by another tool"
    return dataset


def _settings(
    method: str, tasks: TaskSettings, datasets: Iterable[schema.DataSummary]
) -> schema.SettingsSummary:
    splits = {dataset.split or tasks.split for dataset in datasets}
    return schema.SettingsSummary(
        method=method,
        dtype=UNKNOWN,
        input_eos=UNKNOWN,
        input_eos_reason=None,
        max_input_tokens=0,
        max_target_tokens=0,
        max_new_tokens=None,
        vocabulary=None,
        activation=UNKNOWN,
        split=splits.pop() if len(splits) == 1 else tasks.split,
        limit=tasks.limit,
        seed=tasks.seed,
        shots=tasks.shots,
        shot_draws=tasks.shot_draws,
    )
