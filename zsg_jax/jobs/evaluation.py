"""`zsg eval`: tasks are the pipeline's source, and a run folder is its sink."""

import contextlib
import dataclasses
import gc
import itertools
import re
import time
from collections.abc import Iterator
from pathlib import Path

from zsg_jax.errors import ZsgError, refuse_unknown
from zsg_jax.jobs import provenance
from zsg_jax.jobs.inspection import checks_of, prepare_tasks
from zsg_jax.jobs.t5x_metrics import write_t5x_metrics
from zsg_jax.loading.known_models import look_up
from zsg_jax.loading.load import describe, load
from zsg_jax.loading.self_test import self_test
from zsg_jax.loading.source import ModelSource, find_models
from zsg_jax.observer import Observer
from zsg_jax.outputs import check_output
from zsg_jax.pipeline.end_token import KeptDecisions, decide
from zsg_jax.pipeline.preparation import EndToken
from zsg_jax.pipeline.running import Generate, Method, Progress, method_named, run, scores_key
from zsg_jax.pipeline.scorer import Scorer
from zsg_jax.records import Scored, fingerprint
from zsg_jax.results import run_folder
from zsg_jax.results.report import write_report
from zsg_jax.results.run_folder import Run
from zsg_jax.results.schema import DatasetResult, RunResult, SeqioResult, TemplateResult
from zsg_jax.results.summary import Tally, summarise_dataset, summarise_suite
from zsg_jax.scoring import cluster
from zsg_jax.settings import MAX_NEW_TOKENS, ModelSettings, RunSettings, TaskSettings
from zsg_jax.storage import FILES_READ, as_path, is_remote
from zsg_jax.tasks.selection import BUILT_IN, select, without
from zsg_jax.tasks.task import Task
from zsg_jax.text.prompt_files import json_line

BUILT_IN_NAMES = [dataset.name for dataset in BUILT_IN]


class Evaluation:
    """Reads and checks every prompt when it is made. `run` then loads the weights."""

    def __init__(
        self, model: ModelSettings, tasks: TaskSettings, settings: RunSettings, observer: Observer
    ):
        self.model, self.tasks, self.settings, self.observer = model, tasks, settings, observer
        self.folder = as_path(settings.out or self._default_folder())
        with cluster.together() as facts:
            if cluster.is_leader() and is_remote(self.folder):
                check_output(self.folder / run_folder.RESULTS)
            self.sources = self._chosen(find_models(model, settings.restore == "all"))
            facts["the checkpoints"] = repr([source.step for source in self.sources])
            facts["the method"] = settings.method
        self_test(self.sources[-1], observer, generates=settings.method == "generate")
        with cluster.together():
            self.selection = select(tasks, model)
            names = [*BUILT_IN_NAMES, *self.selection.datasets]
            refuse_unknown(settings.tuned_on, names, "--tuned-on names no data set")
            self.inputs = sorted(FILES_READ)
            format = self.sources[-1].format
            if format.vocabulary.fingerprint:
                for task in self.selection.tasks:
                    task.check_vocabulary(format.vocabulary.encode)
        # The hosts must run the same steps, so a set that one of them lacks is skipped by all.
        self.selection = without(self.selection, cluster.from_any(self.selection.missing))
        if self.selection.missing:
            observer.note(f"Going on without {', '.join(self.selection.missing)}: not on hand.")
        self.prepared = prepare_tasks(self.selection.tasks, format, observer)
        with cluster.together():
            if cluster.is_leader():
                run_folder.refuse_unusable(self.folder)
        self.reads_text = any(prepared.is_text for prepared in self.prepared.values())
        self.end_token: EndToken | None = None

    def run(self) -> Run:
        """The latest checkpoint's run. In a sweep, its `steps()` has them all."""
        # The latest first: it decides on the end token for the whole sweep.
        latest, *_ = [self._evaluate(source) for source in reversed(self.sources)]
        if cluster.is_leader():
            write_report([latest], self.folder / run_folder.REPORT)
        return latest

    def _evaluate(self, source: ModelSource) -> Run:
        if source.vocabulary.fingerprint != self.sources[-1].vocabulary.fingerprint:
            raise ZsgError(f"{source.name} has another vocabulary than the sweep's latest step.")
        gc.collect()  # In a sweep, the last step's weights must leave the devices first.
        scorer = load(source, self.observer)
        if self.reads_text:
            self.end_token = self._end_token(scorer, source)
            scorer.format = scorer.format.with_end_token(self.end_token)
        self.observer.note(describe(source, scorer, self.end_token))
        started = time.monotonic()
        tokens = sum(prepared.tokens for prepared in self.prepared.values())
        with self.observer.progress("Scoring", tokens) as advance:
            progress = Progress(self.folder / run_folder.CACHE, advance)
            tallies = dict(self._score(scorer, progress))
        prompts = sum(map(len, self.prepared.values()))
        seconds = time.monotonic() - started
        self.observer.note(progress.summary(prompts, seconds))
        datasets = dict(self._datasets(source, scorer, tallies))
        is_sweep = len(self.sources) > 1
        suites = self.selection.suites.items()
        result = RunResult(
            model=provenance.model(source, scorer),
            settings=provenance.settings(source, scorer, self.end_token, self.tasks, self.settings),
            suites={name: summarise_suite(members, datasets) for name, members in suites},
            missing=self.selection.missing,
            datasets=datasets,
            seqio_tasks=dict(self._own_metrics(scorer, tallies)),
            sweep=[each.step for each in self.sources] if is_sweep else [],
            provenance=provenance.circumstances(
                scorer, prompts, progress.newly_scored, seconds, self.inputs
            ),
            config=provenance.operative_config(source, scorer, self.tasks, self.settings, is_sweep),
        )
        finished = Run(self.folder, result)
        if cluster.is_leader():
            self._save(finished, source)
        source.release()
        return finished

    def _end_token(self, scorer: Scorer, source: ModelSource) -> EndToken:
        """What the weights had to decide stays with the folder, so that nothing later flips it."""
        if scorer.format.end_token:
            return scorer.format.end_token
        kept = KeptDecisions(self.folder)
        other_steps = [each.pinned_name for each in self.sources if each is not source]
        weights = scorer.weights_fingerprint()
        end_token = self.end_token or kept.find(weights, other_steps)
        end_token = end_token or decide(scorer.engine, scorer.format, list(self.prepared.values()))
        kept.add(weights, source.pinned_name, end_token)
        return end_token

    def _score(self, scorer: Scorer, progress: Progress) -> Iterator[tuple[Task, Tally]]:
        """Writes each task's file of scores. Tasks with one method share their rows and steps."""
        for method, group in itertools.groupby(self.prepared, self._method):
            prepared = {task: self.prepared[task] for task in group}
            with contextlib.closing(run(scorer, prepared.values(), method, progress)) as stream:
                for task, prompts in prepared.items():
                    tally = Tally()
                    with cluster.leader_writing(self.folder / self._file(task, scorer)) as file:
                        for scored in itertools.islice(stream, len(prompts)):
                            tally.add(scored)
                            file.write(json_line({"task": task.name} | scored.saved()))
                    yield task, tally

    def _method(self, task: Task) -> Method:
        name = task.method or self.settings.method
        return method_named(name, self.settings.max_new_tokens, self.prepared[task])

    def _file(self, task: Task, scorer: Scorer) -> str:
        """Its name stands for everything that decides its content."""
        cut = scorer.input_eos, scorer.format.max_input, scorer.format.max_target
        key = fingerprint(
            scores_key(scorer, self._method(task)), self.prepared[task].fingerprint, cut
        )
        return f"scores/{task.name[:150]}.{key}.jsonl"

    def _datasets(
        self, source: ModelSource, scorer: Scorer, tallies: dict[Task, Tally]
    ) -> Iterator[tuple[str, DatasetResult]]:
        def result_of(task: Task) -> TemplateResult:
            before = TemplateResult(**vars(checks_of(self.prepared[task])), task=task.name)
            before.text, before.options = task.text, task.options_text
            before.scores = self._file(task, scorer)
            return tallies[task].result(before)

        for name, data in self.selection.datasets.items():
            tasks = [task for task in tallies if task.dataset == name]
            templates = {task.template: result_of(task) for task in tasks}
            yield (
                name,
                summarise_dataset(
                    data, templates, map(tallies.__getitem__, tasks), self._is_seen(source, name)
                ),
            )

    def _is_seen(self, source: ModelSource, dataset: str) -> bool | None:
        """What is known of a published model is about the built-in sets, and no others."""
        if dataset in self.settings.tuned_on:
            return True
        known = look_up(self.settings.tuned_from or source.origin).trained_on
        return dataset in known if known is not None and dataset in BUILT_IN_NAMES else None

    def _own_metrics(
        self, scorer: Scorer, tallies: dict[Task, Tally]
    ) -> Iterator[tuple[str, SeqioResult]]:
        most = self.settings.max_new_tokens or min(MAX_NEW_TOKENS, self.model.max_target_tokens)
        for task, tally in tallies.items():

            def generate(task: Task = task) -> Iterator[Scored]:
                progress = Progress(self.folder / run_folder.CACHE)
                return run(scorer, [self.prepared[task]], Generate(most), progress)

            if (metrics := task.metrics(tally.log_likelihoods, generate)) is not None:
                yield task.name, SeqioResult(metrics, self._file(task, scorer))

    def _save(self, finished: Run, source: ModelSource) -> None:
        names = [run_folder.step_file(source.step)] if finished.result.sweep else []
        if source is self.sources[-1]:
            names.append(run_folder.RESULTS)
        for name in names:
            if kept := run_folder.save_run(finished, name):
                self.observer.note(
                    f"{self.folder} held results of other weights, settings or tasks. They are "
                    f"kept as {kept.name}."
                )
        write_t5x_metrics(finished)

    def _chosen(self, sources: list[ModelSource]) -> list[ModelSource]:
        if self.settings.restore == "specific" and len(sources) > 1:
            raise ZsgError(
                f"{self.model.model} holds {len(sources)} checkpoints, and the restore mode is "
                "'specific'. Name one of them, or give --restore latest or --restore all."
            )
        return sources if self.settings.restore == "all" else sources[-1:]

    def _default_folder(self) -> Path:
        """The same command finds it again, on any devices."""
        model = dataclasses.replace(self.model, mesh=None, step_tokens=None)
        name = re.sub(r"[^\w.-]+", "_", as_path(model.model.partition("@")[0]).name)
        # Only what differs from the defaults, so that a release with more settings finds it too.
        chosen = [
            (field.name, getattr(settings, field.name))
            for settings in (model, self.tasks, self.settings)
            for field in dataclasses.fields(settings)
            if getattr(settings, field.name) != field.default
        ]
        return Path("runs") / f"{name}-{fingerprint(chosen)[:6]}"
