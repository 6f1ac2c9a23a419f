"""`zsg eval`: tasks are the pipeline's source, and a run folder is its sink."""

import contextlib
import copy
import dataclasses
import gc
import itertools
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from weakref import WeakKeyDictionary

from zsg_jax.checkpoints.vocabulary import Vocabulary
from zsg_jax.errors import ZsgError, refuse_unknown
from zsg_jax.jobs import provenance
from zsg_jax.jobs.inspection import checks_of, prepare_tasks
from zsg_jax.jobs.t5x_metrics import write_t5x_metrics
from zsg_jax.loading.finding import find_models
from zsg_jax.loading.known_models import look_up
from zsg_jax.loading.load import LoadedScorer, describe, load
from zsg_jax.loading.self_test import self_test
from zsg_jax.loading.source import ModelSource
from zsg_jax.observer import Observer
from zsg_jax.outputs import check_output
from zsg_jax.pipeline.end_token import KeptDecisions, decide
from zsg_jax.pipeline.formats import EndToken
from zsg_jax.pipeline.methods import Generate, Method, method_named
from zsg_jax.pipeline.passes import Progress, scores_key
from zsg_jax.pipeline.preparation import Prepared
from zsg_jax.pipeline.running import run
from zsg_jax.pipeline.scorer import Scorer
from zsg_jax.records import Scored, fingerprint
from zsg_jax.results import run_folder
from zsg_jax.results.report import write_report
from zsg_jax.results.run_folder import Run
from zsg_jax.results.schema import DatasetResult, RunResult, SeqioResult, TemplateResult
from zsg_jax.results.summary import Tally, summarise_dataset, summarise_suite
from zsg_jax.scoring import cluster
from zsg_jax.settings import MAX_NEW_TOKENS, ModelSettings, RunSettings, TaskSettings
from zsg_jax.settings.values import Usual
from zsg_jax.storage import FILES_READ, as_path, is_remote
from zsg_jax.tasks.dataset import USUAL_SPLIT, Dataset
from zsg_jax.tasks.selection import BUILT_IN, datasets_named, is_registered, select, without
from zsg_jax.tasks.task import Selection, Task
from zsg_jax.text.prompt_files import json_line

BUILT_IN_NAMES = [dataset.name for dataset in BUILT_IN]
# What was last prepared for a loaded scorer, which `with_weights` passes on with its vocabulary.
_PREPARED: WeakKeyDictionary[Vocabulary, tuple[str, list[Prepared]]] = WeakKeyDictionary()


class Evaluation:
    """Reads and checks every prompt when it is made. `run` then loads the weights, unless the
    model is a scorer already. `given` are a program's own prompts."""

    def __init__(
        self,
        model: ModelSettings | LoadedScorer,
        tasks: TaskSettings,
        settings: RunSettings,
        observer: Observer,
        given: Sequence[Dataset] = (),
    ):
        self.loaded = model if isinstance(model, LoadedScorer) else None
        self.model = model.source.settings if isinstance(model, LoadedScorer) else model
        self.tasks, self.settings, self.observer = tasks, settings, observer
        with cluster.together() as facts:
            self.folder = as_path(settings.out or self._default_folder())
            if cluster.is_leader() and is_remote(self.folder):
                check_output(self.folder / run_folder.RESULTS)
            self.sources = self._sources()
            facts["the checkpoints"] = repr([source.step for source in self.sources])
            facts["the method"] = settings.method
        if not self.loaded:
            self_test(self.sources[-1], observer, generates=settings.method == "generate")
        self.selection = self._selection(given)
        self.inputs = sorted(FILES_READ)
        self.prepared = self._prepared()
        has_free_text = any(prepared.longest_reference for prepared in self.prepared.values())
        if has_free_text and not self.loaded and settings.method != "generate":
            self_test(self.sources[-1], observer, generates=True)
        with cluster.together():
            if cluster.is_leader():
                run_folder.refuse_unusable(self.folder)
        self.reads_text = any(prepared.is_text for prepared in self.prepared.values())
        self.end_token: EndToken | None = None
        self.files: dict[Task, str] = {}

    def run(self) -> Run:
        """The latest checkpoint's run. In a sweep, its `steps()` has them all."""
        # The latest first: it decides on the end token for the whole sweep.
        latest, *_ = [self._evaluate(source) for source in reversed(self.sources)]
        if cluster.is_leader():
            write_report([run_folder.read_run(self.folder)], self.folder / run_folder.REPORT)
        return latest

    def _selection(self, given: Sequence[Dataset]) -> Selection:
        with cluster.together():
            selection = select(self.tasks, self.model, given)
            names = [*BUILT_IN_NAMES, *selection.datasets]
            refuse_unknown(self.settings.tuned_on, names, "--tuned-on names no data set")
            vocabulary = self.sources[-1].format.vocabulary
            if vocabulary.fingerprint:
                for task in selection.tasks:
                    task.check_vocabulary(vocabulary.encode)
        # The hosts must run the same steps, so a set that one of them lacks is skipped by all.
        selection = without(selection, cluster.from_any(selection.missing))
        if selection.missing:
            self.observer.note(f"Going on without {', '.join(selection.missing)}: not on hand.")
        return selection

    def _prepared(self) -> dict[Task, Prepared]:
        """A training loop asks for the same prompts at each of its steps."""
        format, tasks = self.sources[-1].format, self.selection.tasks
        content = repr((self.tasks, self.selection.datasets, format.max_input))
        last_content, last = _PREPARED.get(format.vocabulary, (None, []))
        if content == last_content:
            return dict(zip(tasks, last, strict=True))
        prepared = prepare_tasks(tasks, format, self.observer)
        # Only a data set's summary shows that its rows and templates are still the same.
        if self.loaded and all(task.dataset in self.selection.datasets for task in tasks):
            _PREPARED[format.vocabulary] = content, list(prepared.values())
        return prepared

    def _evaluate(self, source: ModelSource) -> Run:
        if source.vocabulary.fingerprint != self.sources[-1].vocabulary.fingerprint:
            raise ZsgError(f"{source.name} has another vocabulary than the sweep's latest step.")
        gc.collect()  # In a sweep, the last step's weights must leave the devices first.
        scorer = self._scorer(source)
        if self.reads_text:
            self.end_token = self._end_token(scorer, source)
            scorer.format = scorer.format.with_end_token(self.end_token)
        self.observer.note(describe(source, scorer, self.end_token))
        # Now, as a faulty kernel would change the scorer's arithmetic on the way.
        self.files = {task: self._file(task, scorer) for task in self.prepared}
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
            settings=provenance.settings(
                source, scorer, self.end_token, self.tasks, self.settings, datasets.values()
            ),
            suites={name: summarise_suite(members, datasets) for name, members in suites},
            missing=self.selection.missing,
            datasets=datasets,
            seqio_tasks=dict(self._own_metrics(scorer, tallies)),
            sweep=self._sweep(),
            confirmations=progress.confirmations,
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

    def _scorer(self, source: ModelSource) -> LoadedScorer:
        """With room on the devices for the data sets' own limits of length."""
        own_limit = max(prepared.own_limit for prepared in self.prepared.values())
        if not self.loaded:
            longest = max(own_limit, source.settings.max_input_tokens)
            settings = dataclasses.replace(source.settings, max_input_tokens=longest)
            scorer = load(source.changed(settings=settings), self.observer)
            scorer.format = source.format
            return scorer
        engine = self.loaded.engine
        if not engine.is_causal and engine.longest_input(1) < own_limit:
            raise ZsgError(
                f"The tasks have inputs of up to {own_limit:,} tokens, and the scorer has no room "
                f"for them. Give max_input_tokens={own_limit} to zsg_jax.load."
            )
        return copy.copy(self.loaded)

    def _end_token(self, scorer: Scorer, source: ModelSource) -> EndToken:
        """What the weights had to decide stays with the folder, so that nothing later flips it."""
        if settled := scorer.format.settled_end_token:
            return settled
        kept = KeptDecisions(self.folder)
        other_steps = [each.pinned_name for each in self.sources if each is not source]
        if self.settings.step is not None:
            other_steps.append(source.pinned_name)
        weights = scorer.weights_fingerprint()
        end_token = self.end_token or kept.find(weights, other_steps)
        end_token = end_token or decide(
            scorer.surest_engine(), scorer.format, list(self.prepared.values())
        )
        kept.add(weights, source.pinned_name, end_token)
        return end_token

    def _score(self, scorer: Scorer, progress: Progress) -> Iterator[tuple[Task, Tally]]:
        """Writes each task's file of scores. Tasks with one method share their rows and steps."""
        for method, group in itertools.groupby(self.prepared, self._method):
            prepared = {task: self.prepared[task] for task in group}
            with contextlib.closing(run(scorer, prepared.values(), method, progress)) as stream:
                for task, prompts in prepared.items():
                    tally = Tally()
                    with cluster.leader_writing(self.folder / self.files[task]) as file:
                        for scored in itertools.islice(stream, len(prompts)):
                            tally.add(scored)
                            file.write(json_line({"task": task.name} | scored.saved()))
                    yield task, tally

    def _method(self, task: Task) -> Method:
        name, most = task.method or self.settings.method, self.sources[-1].format.max_target
        return method_named(name, self.settings.max_new_tokens, self.prepared[task], most)

    def _file(self, task: Task, scorer: Scorer) -> str:
        """Its name stands for everything that decides its content."""
        cut = scorer.input_eos, scorer.format.max_input, scorer.format.max_target
        method = self._method(task)
        key = fingerprint(scores_key(scorer, method), self.prepared[task].fingerprint, cut)
        if isinstance(method, Generate) and method.fewer:
            key = fingerprint(key, method.fewer)
        if scorer.exact:  # Which prompts are confirmed depends on the whole job's sample.
            job = [prepared.fingerprint for prepared in self.prepared.values()]
            key = fingerprint(key, scorer.exact.fingerprint, job)
        return f"scores/{task.name[:150]}.{key}.jsonl"

    def _datasets(
        self, source: ModelSource, scorer: Scorer, tallies: dict[Task, Tally]
    ) -> Iterator[tuple[str, DatasetResult]]:
        def result_of(task: Task) -> TemplateResult:
            before = TemplateResult(**vars(checks_of(self.prepared[task])), task=task.name)
            before.text, before.options = task.text, task.options_text
            before.scores = self.files[task]
            return tallies[task].result(before)

        for name, data in self.selection.datasets.items():
            tasks = [task for task in tallies if task.dataset == name]
            templates = {task.template: result_of(task) for task in tasks}
            its_tallies, is_seen = [tallies[task] for task in tasks], self._is_seen(source, name)
            result = summarise_dataset(data, templates, its_tallies, is_seen)
            is_generated = any(isinstance(self._method(task), Generate) for task in tasks)
            if scorer.dtype == "bfloat16" and (is_generated or not scorer.exact):
                how = "generated" if is_generated else "scored"
                result.cautions["unconfirmed"] = f"{how} in bfloat16, not confirmed in float32"
            yield name, result

    def _is_seen(self, source: ModelSource, dataset: str) -> bool | None:
        """What is known of a published model is about the built-in sets, and no others."""
        if dataset in self.settings.tuned_on:
            return True
        known = look_up(self.settings.tuned_from or source.origin).trained_on
        if known is not None and dataset in BUILT_IN_NAMES:
            return dataset in known
        # An adapter has seen what its base has, and nobody has said what else.
        of_base = look_up(source.base.origin).trained_on if source.base else None
        return True if dataset in (of_base or ()) else None

    def _own_metrics(
        self, scorer: Scorer, tallies: dict[Task, Tally]
    ) -> Iterator[tuple[str, SeqioResult]]:
        most = self.settings.max_new_tokens or min(MAX_NEW_TOKENS, self.model.max_target_tokens)
        for task, tally in tallies.items():

            def generate(task: Task = task) -> Iterator[Scored]:
                progress = Progress(self.folder / run_folder.CACHE)
                return run(scorer, [self.prepared[task]], Generate(most), progress)

            if (metrics := task.metrics(tally.log_likelihoods, generate)) is not None:
                yield task.name, SeqioResult(metrics, self.files[task])

    def _save(self, finished: Run, source: ModelSource) -> None:
        sweep = finished.result.sweep
        names = [run_folder.step_file(source.step)] if sweep else []
        if not sweep or source.step == sweep[-1]:
            names.append(run_folder.RESULTS)
        for name in names:
            if kept := run_folder.save_run(finished, name):
                self.observer.note(
                    f"{self.folder} held results of other weights, settings or tasks. They are "
                    f"kept as {kept.name}."
                )
        if run_folder.RESULTS not in names and self.settings.step is not None:
            # An earlier step came late. The latest one's results list the sweep.
            latest = run_folder.read_run(self.folder / run_folder.step_file(sweep[-1])).result
            listing = Run(self.folder, dataclasses.replace(latest, sweep=sweep))
            run_folder.save_run(listing, run_folder.RESULTS)
        write_t5x_metrics(finished)

    def _sweep(self) -> list[int | None]:
        if self.settings.step is not None:
            return [*sorted({*run_folder.saved_steps(self.folder), self.settings.step})]
        return [source.step for source in self.sources] if len(self.sources) > 1 else []

    def _sources(self) -> list[ModelSource]:
        is_sweep = self.settings.restore == "all"
        sources = [self.loaded.source] if self.loaded else find_models(self.model, is_sweep)
        if is_sweep and self.settings.step is not None:
            raise ZsgError("--step names the step of one model, and --restore all takes several.")
        if self.settings.restore == "specific" and len(sources) > 1:
            raise ZsgError(
                f"{self.model.model} holds {len(sources)} checkpoints, and the restore mode is "
                "'specific'. Name one of them, or give --restore latest or --restore all."
            )
        if self.settings.step is not None:
            return [sources[-1].changed(given_step=self.settings.step)]
        return sources if is_sweep else sources[-1:]

    def _default_folder(self) -> Path:
        """The same command finds it again, on any devices."""
        model = dataclasses.replace(self.model, mesh=None, step_tokens=None)
        name = re.sub(r"[^\w.-]+", "_", as_path(model.model.partition("@")[0]).name)
        tasks = self.tasks
        named = [
            each for task in filter(is_registered, tasks.tasks) for each in datasets_named(task)
        ]
        if tasks.split == USUAL_SPLIT and all(each.usual_split == USUAL_SPLIT for each in named):
            tasks = dataclasses.replace(tasks, split="auto")
        # Only what differs from the defaults, so that a release with more settings finds it too.
        chosen = [
            (field.name, getattr(settings, field.name))
            for settings in (model, tasks, dataclasses.replace(self.settings, step=None))
            for field in dataclasses.fields(settings)
            if getattr(settings, field.name) != field.default
        ]
        if any(each.max_input_tokens for each in named):
            chosen.append(("own limits", isinstance(model.max_input_tokens, Usual)))
        in_memory = "-in-memory" if self.loaded and self.loaded.source.is_in_memory else ""
        return Path("runs") / f"{name}{in_memory}-{fingerprint(chosen)[:6]}"
