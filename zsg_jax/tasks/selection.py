"""From the names after `--tasks` to tasks. SeqIO's registry is read, and never changed."""

import contextlib
import dataclasses
import importlib
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence

import seqio

from zsg_jax.errors import ZsgError, did_you_mean, first_repeated, refuse_unknown
from zsg_jax.records import fingerprint
from zsg_jax.results.schema import DataSummary
from zsg_jax.settings import ModelSettings, TaskSettings
from zsg_jax.settings.values import Usual
from zsg_jax.storage import FILES_READ, as_path
from zsg_jax.tasks.dataset import (
    SCORE_EVAL,
    USUAL_SPLIT,
    Dataset,
    Examples,
    NotOnHand,
    PromptMaker,
    read_examples,
)
from zsg_jax.tasks.registry import BOUND, PARTS, SUITES, PromptTask
from zsg_jax.tasks.shots import Draw
from zsg_jax.tasks.task import Selection, TemplateTask, sample_fingerprint
from zsg_jax.tasks.task_files import read_task_file
from zsg_jax.tasks.users_seqio import SeqioTask

BUILT_IN = [dataset for suite in (*SUITES.values(), *PARTS.values()) for dataset in suite]


def select(
    settings: TaskSettings, model: ModelSettings = ModelSettings(), given: Sequence[Dataset] = ()
) -> Selection:
    """Reads the rows of the chosen tasks. Data sets that are `given` take the place of names."""
    check_folders(settings)
    selection = Selection([], {}, {}, {})
    with set_up_for_users_code(settings, model):
        named, own = _look_up(() if given else settings.tasks)
        named |= {dataset: set(dataset.template_names) for dataset in given}
        if twice := first_repeated(each.name for each in (*named, *own)):
            raise ZsgError(f"Two tasks are named {twice!r}. Rename a file, or give it a `name`.")
        is_limit_set = not isinstance(model.max_input_tokens, Usual)
        _add_datasets(selection, named, settings, is_limit_set, may_be_none=bool(own))
        split = USUAL_SPLIT if settings.split == "auto" else settings.split
        of_own = dataclasses.replace(settings, split=split)
        for task in (SeqioTask(each, of_own, model) for each in own):
            selection.tasks.append(task)
            if task.gets_accuracy:
                selection.datasets[task.name] = task.summary(settings.seed)
    if not selection.tasks:
        raise ZsgError("The chosen tasks and --templates leave nothing to evaluate.")
    _refuse_idle_shot_settings(settings, selection)
    if twice := first_repeated(task.name for task in selection.tasks):
        templates = " and ".join(repr(t.template) for t in selection.tasks if t.name == twice)
        raise ZsgError(f"The templates {templates} would both be the task {twice}. Rename one.")
    for suite, members in SUITES.items():
        if all(dataset in named for dataset in members):
            selection.suites[suite] = [dataset.name for dataset in members]
    return selection


def without(selection: Selection, missing: dict[str, str]) -> Selection:
    """Leaves out further data sets, each with the advice on how to get it."""
    tasks = [task for task in selection.tasks if task.dataset not in missing]
    if not tasks:
        raise _none_on_hand(missing)
    datasets = {name: data for name, data in selection.datasets.items() if name not in missing}
    return Selection(tasks, datasets, missing | selection.missing, selection.suites)


def _refuse_idle_shot_settings(settings: TaskSettings, selection: Selection) -> None:
    has_shots = settings.shots or any(data.shots for data in selection.datasets.values())
    if not has_shots and (settings.shots_split or settings.shot_draws > 1):
        flag = "--shots-split" if settings.shots_split else "--shot-draws"
        raise ZsgError(f"{flag} is given, but no task has shots. Give --shots too.")


def _none_on_hand(missing: dict[str, str]) -> ZsgError:
    advice = "".join(f"\n  {name}: {how}" for name, how in missing.items())
    return ZsgError(f"None of the data sets is on hand.{advice}")


def is_registered(name: str) -> bool:
    """Such a name wins over a file of the same name."""
    return name in seqio.TaskRegistry.names() or name in seqio.MixtureRegistry.names()


def datasets_named(name: str) -> list[Dataset]:
    """What a name after `--tasks` stands for, apart from users' SeqIO tasks. No row is read."""
    return list(_look_up([name])[0])


def check_folders(settings: TaskSettings) -> None:
    folders = {"--data-dir": settings.data_dir, "--tfds_data_dir": settings.tfds_data_dir}
    for flag, folder in folders.items():
        if folder and not as_path(folder).is_dir():
            raise ZsgError(f"{flag} is {folder}, but there is no such folder.")


@contextlib.contextmanager
def set_up_for_users_code(settings: TaskSettings, model: ModelSettings) -> Iterator[None]:
    """A user's task may read TFDS, or build on ours. Afterwards all is as the caller had it."""
    bound, path = dataclasses.replace(BOUND), list(sys.path)
    tfds_folder = seqio.utils._TFDS_DATA_DIR_OVERRIDE
    try:
        BOUND.settings = dataclasses.replace(
            bound.settings,
            data_dir=settings.data_dir or bound.settings.data_dir,
            tfds_data_dir=settings.tfds_data_dir or bound.settings.tfds_data_dir,
        )
        BOUND.vocabulary = model.vocabulary or bound.vocabulary
        seqio.set_tfds_data_dir_override(settings.tfds_data_dir or tfds_folder)
        for module in settings.modules:
            _import(module)
        yield
    finally:
        BOUND.settings, BOUND.vocabulary, sys.path[:] = bound.settings, bound.vocabulary, path
        seqio.set_tfds_data_dir_override(tfds_folder)


def _import(module: str) -> None:
    # As under `python -m`, a module in the current folder is found.
    folder, name = os.path.split(module[:-3]) if module.endswith(".py") else ("", module)
    sys.path.append(os.path.abspath(folder))
    try:
        imported = importlib.import_module(name)
    except Exception as error:  # It is the user's code that runs here.
        raise ZsgError(f"Importing {module} failed: {type(error).__name__}: {error}") from error
    file = os.path.realpath(str(imported.__file__))
    if module.endswith(".py") and os.path.realpath(module) != file:
        raise ZsgError(f"{module} has the name of another module, {file}. Rename it.")
    FILES_READ.add(file)


def _look_up(names: Sequence[str]) -> tuple[dict[Dataset, set[str]], list[seqio.Task]]:
    """The templates that are named of each data set, and the user's own SeqIO tasks."""
    registered = [*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()]
    named: dict[Dataset, set[str]] = defaultdict(set)
    own: list[seqio.Task] = []
    for name in dict.fromkeys(names):
        if is_registered(name):
            tasks = seqio.get_subtasks(seqio.get_mixture_or_task(name))
            own += [task for task in tasks if not isinstance(task, PromptTask) and task not in own]
            ours = [task for task in tasks if isinstance(task, PromptTask)]
            # SeqIO sorts a mixture by name. The paper's order reads better.
            for task in sorted(ours, key=lambda task: BUILT_IN.index(task.dataset)):
                named[task.dataset].add(task.template)
        elif as_path(name).exists():
            for dataset in read_task_file(as_path(name)):
                if not dataset.template_names:
                    raise ZsgError(f"{name} has no template for the original task.")
                if dataset.name in (*SUITES, *(each.name for each in BUILT_IN)):
                    dataset.name += "_file"
                named[dataset] = set(dataset.template_names)
        else:
            alike = (known for known in registered if SCORE_EVAL in name or SCORE_EVAL not in known)
            hint = did_you_mean(name, alike) or " `zsg tasks` lists them."
            raise ZsgError(f"{name!r} is neither a task nor a file.{hint}")
    return named, own


def _add_datasets(
    selection: Selection,
    named: dict[Dataset, set[str]],
    settings: TaskSettings,
    is_limit_set: bool,
    may_be_none: bool,
) -> None:
    on_offer = ["original", "all"]
    for dataset, templates in named.items():
        try:
            examples = read_examples(dataset, settings)
            offered = dataset.templates(examples.settings)
        except NotOnHand as absence:
            selection.missing[dataset.name] = str(absence)
            on_offer += dataset.template_names
            continue
        on_offer += [template.name for template in offered]
        if chosen := _chosen(dataset, offered, templates, settings.templates):
            draws: Sequence[Draw | None] = examples.draws or [None]
            selection.tasks.extend(
                TemplateTask(examples, template, draw, is_limit_set)
                for template in chosen
                for draw in draws
            )
            selection.datasets[dataset.name] = _summary(examples, chosen, is_limit_set)
    if len(selection.missing) == len(named) and not may_be_none:
        raise _none_on_hand(selection.missing)
    refuse_unknown(settings.templates, on_offer, "No chosen task has a template")


def _chosen(
    dataset: Dataset, offered: Sequence[PromptMaker], named: set[str], wanted: Sequence[str]
) -> list[PromptMaker]:
    if lacking := named - {template.name for template in offered}:
        raise ZsgError(f"The template file of {dataset.name} lacks {min(lacking)!r}.")
    # Naming some of a set's tasks narrows the choice to them.
    if not named >= set(dataset.template_names):
        offered = [template for template in offered if template.name in named]
    if "all" in wanted:
        return list(offered)
    names = {*wanted, *named} if "original" in wanted else set(wanted)
    return [template for template in offered if template.name in names]


def _summary(examples: Examples, chosen: list[PromptMaker], is_limit_set: bool) -> DataSummary:
    settings, draws = examples.settings, examples.draws
    official = examples.dataset.splits[settings.split]
    shots = [[row.fields for row in rows] for draw in draws for rows in draw.candidates.values()]
    return DataSummary(
        source=examples.source,
        rows=examples.in_source,
        official_rows=official,
        partial=official is not None and examples.in_source < official,
        examples=examples.sampled,
        data_fingerprint=examples.fingerprint,
        sample_fingerprint=sample_fingerprint(examples.in_source, examples.sampled, settings.seed),
        templates_fingerprint=fingerprint([(t.name, t.text, t.options_text) for t in chosen]),
        note=examples.dataset.note,
        split=settings.split,
        max_input_tokens=None if is_limit_set else examples.dataset.max_input_tokens,
        shots=settings.shots or 0,
        shot_draws=len(draws) or 1,
        shots_split=draws[0].split if draws else None,
        shots_fingerprint=fingerprint(repr(shots)) if draws else None,
    )
