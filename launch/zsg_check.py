"""Checks zsg's arguments on this machine, with zsg's own code, and finds the files that they name.

No other part of the launchers imports zsg_jax. This one does so inside its functions, so that the
actions which check nothing need only Python.
"""

import argparse
import dataclasses
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import command_line
import user_modules
from command_line import LaunchError
from parcel import Parcel, relative

if TYPE_CHECKING:
    from zsg_jax.settings import TaskSettings
    from zsg_jax.tasks.dataset import Dataset

HUB_TIMEOUT_SECONDS = 8


@dataclass
class Checked:
    """A zsg command as the workers are to run it."""

    arguments: list[str]
    parcel: Parcel = field(default_factory=Parcel)
    variables: dict[str, str] = field(default_factory=dict)
    out: str = ""
    # What the user will want to see first, once the command has succeeded.
    results: list[str] = field(default_factory=list)
    bucket_inputs: list[str] = field(default_factory=list)


def check(options: argparse.Namespace, *, shared_disk: bool) -> Checked:
    """With `shared_disk`, the workers see this machine's files, and so none is sent."""
    sent = [Path(relative(name)) for name in options.send]
    for path in sent:
        if not path.exists():
            raise LaunchError(f"--send is {path}, but there is no such file or folder.")
    if options.no_check:
        return Checked(options.zsg_arguments, Parcel(sent), dict(options.env))
    try:
        from zsg_jax.errors import ZsgError

        try:
            return _Check(options, sent, shared_disk).run()
        except ZsgError as error:
            raise LaunchError(str(error)) from error
    except ModuleNotFoundError as error:
        raise LaunchError(
            f"Checking zsg's arguments needs zsg-jax, and {sys.executable} has no {error.name}. "
            "Use the Python of zsg-jax's environment."
        ) from error


def _is_remote(name: str | os.PathLike[str]) -> bool:
    return "://" in os.fspath(name)


def _is_absolute(name: str | os.PathLike[str]) -> bool:
    return os.path.isabs(os.path.expanduser(name))


def _exists(name: str | os.PathLike[str]) -> bool:
    return os.path.exists(os.path.expanduser(name))


def _flag(setting: str) -> str:
    return f"--{setting.replace('_', '-')}"


class _Check:
    def __init__(self, options: argparse.Namespace, sent: list[Path], shared_disk: bool):
        from zsg_jax.cli.arguments import parse
        from zsg_jax.settings.configuration import Configuration

        self.options, self.shared_disk = options, shared_disk
        self.sent_on_request, self.sent = sent, list(sent)
        self.checked = Checked(list(options.zsg_arguments), variables=dict(options.env))
        # The workers' names for the files that are named by an absolute path here.
        self.renamed: dict[str, str] = {}
        command, flags, own = parse(options.zsg_arguments)
        self.command = command.name
        self.flags: dict[str, Any] = dict(flags)
        self.configuration = Configuration(command.settings, flags)
        self.values = dict(vars(own))
        for kind in command.settings:
            self.values |= dataclasses.asdict(self.configuration[kind])

    def run(self) -> Checked:
        from zsg_jax.settings import TaskSettings

        for note in self.configuration.notes:
            command_line.say(note)
        self._check_gin_files()
        self._check_out()
        for setting in ("data_dir", "tfds_data_dir"):
            if folder := self.values.get(setting):
                self._check_folder(_flag(setting), folder)
        if self.values.get("vocabulary") not in (None, "bytes"):
            self._check_file("--vocabulary", self.values["vocabulary"])
        if "file" in self.values:
            self._check_file(f"The file to {self.command}", self.values["file"])
        if name := self.values.get("classes"):
            self._check_file("--classes", name)
        for name in self.values.get("corpus", ()):
            self._check_file("--corpus", name)
        if self.configuration.is_set("model"):
            self._check_model(self.values["model"])
        # Importing SeqIO takes seconds, and the defaults need no check.
        if any(map(self.configuration.is_set, ("tasks", "modules", "split", "templates"))):
            self._check_tasks(self.configuration[TaskSettings])
        if not self.shared_disk:
            self.checked.parcel = Parcel(self.sent)
            self.checked.arguments = self._renamed_arguments()
        return self.checked

    def _is_on_workers(self, name: str | os.PathLike[str]) -> bool:
        return _is_absolute(name) and any(map(Path(name).is_relative_to, self.options.on_workers))

    def _is_here(self, name: str | os.PathLike[str]) -> bool:
        """Whether the name is meant for this machine's disk. Those in buckets are noted."""
        if os.fspath(name).startswith("gs://"):
            self.checked.bucket_inputs.append(os.fspath(name))
        return not (_is_remote(name) or self._is_on_workers(name))

    def _renamed(self, name: str) -> str:
        """The workers' name for it, which also takes its place in the arguments."""
        if _is_absolute(name):
            self.renamed[name] = relative(name)
        return self.renamed.get(name, name)

    def _send(self, name: str) -> None:
        self.sent.append(Path(self._renamed(name)))

    def _check_file(self, place: str, name: str) -> None:
        if self._is_here(name):
            if not os.path.isfile(os.path.expanduser(name)):
                raise LaunchError(f"{place} is {name}, but there is no such file.")
            self._send(name)

    def _check_folder(self, place: str, name: str) -> None:
        if self._is_here(name):
            if not os.path.isdir(os.path.expanduser(name)):
                raise LaunchError(f"{place} is {name}, but there is no such folder.")
            self._refuse_unless_sent(place, name)

    def _refuse_unless_sent(self, place: str, name: str) -> None:
        """Models and data folders can be huge, so they travel only on request."""
        path = Path(os.path.abspath(os.path.expanduser(name)))
        requested = map(os.path.abspath, self.sent_on_request)
        if not (self.shared_disk or any(map(path.is_relative_to, requested))):
            raise LaunchError(
                f"{place} is {name}, which is only on this machine. Copy it to a bucket and give "
                f"that gs:// path or, if it is small, add `--send {name}` before `--`."
            )
        self._renamed(name)

    def _refuse_absolute(self, name: str | os.PathLike[str], place: str) -> None:
        if _is_absolute(name) and not self.shared_disk:
            raise LaunchError(
                f"{place} names {name}, a path that the workers do not have. Write it relative "
                "to that file, and it is sent along."
            )

    def _check_gin_files(self) -> None:
        for file in self.configuration.gin_files:
            if file.is_shipped or not self._is_here(file.path):
                continue
            if file.includer:
                self._refuse_absolute(file.name, str(file.includer))
            self._send(str(file.path))
            if _is_absolute(file.path) and not file.includer:
                self.renamed[file.name] = relative(file.path)
        for listed in self.flags["gin_search_paths"] or ():
            self.renamed[listed] = ",".join(
                relative(each) if _is_absolute(each) and not self._is_on_workers(each) else each
                for each in listed.split(",")
            )

    def _check_out(self) -> None:
        from zsg_jax.results.run_folder import REPORT, RESULTS

        out = self.checked.out = self.values["out"] or ""
        if self.command == "train" and not (out and self.values["corpus"]):
            raise LaunchError("Training needs --corpus and --out.")
        if self.command == "classify" and not (
            out and (self.values["labels"] or self.values["classes"])
        ):
            raise LaunchError(
                "Classifying needs --labels and --out. --classes can replace --labels."
            )
        if not (self.shared_disk or out.startswith("gs://") or self._is_on_workers(out)):
            given = "There is no --out" if out in ("", "-") else f"--out is {out}"
            raise LaunchError(
                f"{given}, so the results would be lost with the slice. Give --out gs://BUCKET/..."
            )
        if self.command == "eval":
            self.checked.results = [f"{out.rstrip('/')}/{name}" for name in (REPORT, RESULTS)]
        elif self.command in ("score", "classify"):
            self.checked.results = [out]

    def _check_model(self, name: str) -> None:
        from zsg_jax.checkpoints.hub import is_hub_id

        if not self._is_here(name):
            return
        if _exists(name) or _exists(f"{name}.index"):
            self._refuse_unless_sent("The model", name)
        elif is_hub_id(name):
            # A new slice has no login, whatever this machine has.
            is_job = self.options.action == "job"
            _check_hub_model(
                name, self.checked.variables.get("HF_TOKEN", False if is_job else None)
            )
        else:
            raise LaunchError(f"There is no model at {name}.")

    def _check_tasks(self, settings: "TaskSettings") -> None:
        from zsg_jax.settings import ModelSettings
        from zsg_jax.tasks.selection import set_up_for_users_code

        # No data folder is opened here: a bucket would need credentials.
        settings = dataclasses.replace(settings, data_dir=None, tfds_data_dir=None)
        modules = [name for name in settings.modules if not self._is_on_workers(name)]
        before = set(sys.modules)
        with set_up_for_users_code(
            dataclasses.replace(settings, modules=tuple(modules)), self.configuration[ModelSettings]
        ):
            if modules and not self.shared_disk:
                self._send_modules(modules, set(sys.modules) - before)
            self._check_task_names(settings, has_all_modules=len(modules) == len(settings.modules))

    def _check_task_names(self, settings: "TaskSettings", *, has_all_modules: bool) -> None:
        from zsg_jax.tasks.selection import datasets_named, is_registered

        datasets: list[Dataset] = []
        names = [name for name in settings.tasks if self._is_here(name)]
        if not has_all_modules:
            # Any other name may be one that a module on the workers registers.
            names = list(filter(_exists, names))
        for name in names:
            is_file = _exists(name) and not is_registered(name)
            named = datasets_named(self._renamed(name) if is_file else name)
            for dataset in named:
                own = dataset.settled(settings)
                if own.split not in dataset.splits:
                    raise LaunchError(
                        f"{dataset.name} has no split {own.split!r}, only "
                        f"{', '.join(dataset.splits)}."
                    )
                if is_file:
                    self._check_task_file(name, dataset, own)
            datasets += named
        if len(names) == len(settings.tasks):
            _check_templates(datasets, settings)

    def _check_task_file(self, name: str, dataset: "Dataset", settings: "TaskSettings") -> None:
        from zsg_jax.tasks.dataset import read_examples

        path = Path(self._renamed(name))
        is_readable = not getattr(dataset, "tfds_name", "")
        for file in _files_of(path, dataset, settings):
            if self._is_here(file):
                self._refuse_absolute(file, name)
                self.sent.append(Path(file))
            else:
                is_readable = False
        if is_readable:
            read_examples(dataset, settings)
        elif getattr(dataset, "tfds_name", "") and not (
            self.shared_disk or self.values["tfds_data_dir"]
        ):
            raise LaunchError(f"{name} reads TFDS data. Give their bucket as --tfds_data_dir.")

    def _send_modules(self, named: Sequence[str], imported: set[str]) -> None:
        modules = user_modules.local_modules(imported)
        self.sent += [Path(relative(module.file)) for module in modules]
        files = [self._renamed(name) for name in named if name.endswith(".py")]
        dotted = [name for name in named if not name.endswith(".py")]
        # zsg looks in these folders by itself.
        searched = {relative(Path(file).parent) for file in files}
        if dotted:
            searched.add(os.curdir)
        if roots := {relative(module.root) for module in modules} - searched:
            self.checked.variables.setdefault("PYTHONPATH", ":".join(sorted(roots)))
        provided = [*self.options.on_workers, *self.options.pip]
        if lacking := user_modules.lacking_packages(dotted, modules, provided):
            remedy = f"Install it on the workers, and add `--on-workers {lacking[0]}`"
            if self.options.action == "job":
                remedy = f"Add `--pip {lacking[0]}`"
            raise LaunchError(
                f"--modules needs the package {lacking[0]}, which does not come with zsg. {remedy}."
            )

    def _renamed_arguments(self) -> list[str]:
        arguments = []
        for argument in self.options.zsg_arguments:
            flag, equals, value = argument.partition("=")
            if flag.startswith("--") and equals:
                arguments.append(f"{flag}={self.renamed.get(value, value)}")
            else:
                arguments.append(self.renamed.get(argument, argument))
        # A path that stands in a gin file is replaced through a flag, which wins over it.
        overrides = []
        for setting, value in self.values.items():
            names = value if isinstance(value, tuple) else (value,)
            is_from_gin = self.configuration.is_set(setting) and not self.flags.get(setting)
            if is_from_gin and any(name in self.renamed for name in names):
                overrides += [f"{_flag(setting)}={self.renamed.get(name, name)}" for name in names]
        return command_line.with_flags(arguments, *overrides)


def _files_of(path: Path, dataset: "Dataset", settings: "TaskSettings") -> Iterator[Path]:
    """The task file with its table and templates, or a BIG-bench task with its parts."""
    from zsg_jax.tasks.task_files import YamlTask

    file = path / "task.json" if path.is_dir() else path
    yield file
    if isinstance(dataset, YamlTask):
        if dataset.files:
            of_shots = dataset.splits_for_shots(settings) if settings.shots else []
            yield from dict.fromkeys(dataset.files[split] for split in (settings.split, *of_shots))
        if dataset.template_file:
            yield dataset.template_file
    elif file.suffix.lower() == ".json":
        yield from _subtasks_in(file.parent)


def _subtasks_in(folder: Path) -> Iterator[Path]:
    for file in folder.glob("*/task.json"):
        yield file
        yield from _subtasks_in(file.parent)


def _check_templates(datasets: Sequence["Dataset"], settings: "TaskSettings") -> None:
    from zsg_jax.errors import ZsgError, did_you_mean

    known = {"original", "all", *(name for each in datasets for name in each.template_names)}
    if known.issuperset(settings.templates):
        return
    try:  # The names of the other templates stand in files that may have to be downloaded.
        known |= {template.name for each in datasets for template in each.templates(settings)}
    except ZsgError as error:
        command_line.say(f"--templates is not checked. {error}")
        return
    for name in settings.templates:
        if name not in known:
            raise LaunchError(f"No chosen task has a template {name!r}.{did_you_mean(name, known)}")


def _check_hub_model(name: str, token: str | bool | None) -> None:
    import huggingface_hub as hub
    from huggingface_hub import errors

    repository, _, revision = name.partition("@")
    try:
        url = hub.hf_hub_url(repository, "config.json", revision=revision or None)
        hub.get_hf_file_metadata(url, token=token, timeout=HUB_TIMEOUT_SECONDS)
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
        raise LaunchError(
            f"{name!r} is neither a folder nor a model on the Hugging Face hub that the workers "
            "may read."
        ) from error
    except Exception as error:  # The hub's client lets its HTTP library's errors through.
        command_line.say(f"The name {name} is not checked: the hub gave {type(error).__name__}.")
