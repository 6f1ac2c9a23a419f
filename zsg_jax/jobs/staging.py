"""`zsg stage`: a model and the tasks' data, put once where every host of a pod can read them."""

import dataclasses
import itertools
from dataclasses import dataclass
from pathlib import Path

from zsg_jax.checkpoints import generation_config, hub, staged, tokenizer_files, vocabulary_reading
from zsg_jax.errors import ZsgError, counted
from zsg_jax.loading.finding import find_models
from zsg_jax.loading.source import ModelSource
from zsg_jax.observer import Observer
from zsg_jax.settings import ModelSettings, TaskSettings
from zsg_jax.storage import absolute, as_path, copy_file
from zsg_jax.tasks.files import data_folder
from zsg_jax.tasks.selection import BUILT_IN, select
from zsg_jax.tasks.task import Selection

# All that a vocabulary may be read from.
VOCABULARY_FILES = {
    hub.CONFIG,
    *itertools.chain(*hub.VOCABULARY_FILES),
    *vocabulary_reading.FILES,
    *tokenizer_files.FILES,
    *tokenizer_files.CHAT_FILES,
}


@dataclass(frozen=True)
class Staged:
    # The settings that a run now needs in place of those that were given.
    model: str
    vocabulary: str | None
    data_dir: str | None
    datasets: int
    missing: dict[str, str]


def stage(out: str, model: ModelSettings, tasks: TaskSettings, observer: Observer) -> Staged:
    """What is there already is kept, so the same call finishes one that was cut short."""
    folder = as_path(absolute(out))
    source, selection = find_models(model)[-1], select(tasks, model)
    # The data first: they are small, and show at once whether the folder can be written.
    data_dir = _stage_data(selection, tasks, model, folder / "data", observer)
    own_vocabulary = _stage_model(source, folder / "model", observer)
    count = len(selection.datasets)
    return Staged(str(folder / "model"), own_vocabulary, data_dir, count, selection.missing)


def _stage_data(
    selection: Selection,
    tasks: TaskSettings,
    model: ModelSettings,
    folder: Path,
    observer: Observer,
) -> str | None:
    chosen = [dataset for dataset in BUILT_IN if dataset.name in selection.datasets]
    names = set()
    for dataset in chosen:
        own = dataset.settled(tasks)
        for split in {own.split, selection.datasets[dataset.name].shots_split or own.split}:
            names.update(dataset.names_in_data_folder(dataclasses.replace(own, split=split)))
    if not names:
        return tasks.data_dir
    lacking = [name for name in sorted(names) if not (folder / name).exists()]
    for name in lacking:
        copy_file(data_folder(tasks.data_dir) / name, folder / name)
    copied = select(dataclasses.replace(tasks, data_dir=str(folder)), model).datasets
    for name, data in selection.datasets.items():
        if name not in copied or dataclasses.replace(copied[name], source=data.source) != data:
            raise ZsgError(
                f"{folder} already held other rows or templates of {name} than {data.source} "
                "comes with. Remove those, or give another --out."
            )
    observer.note(f"{folder}: wrote {len(lacking):,} of {counted(len(names), 'file')}.")
    return str(folder)


def _stage_model(source: ModelSource, folder: Path, observer: Observer) -> str | None:
    """Returns what `--vocabulary` has to be for the copy."""
    readable = source
    if source.hub_id and not source.adapter:
        # As a mere folder it downloads nothing. Whatever the cache lacks passes through memory.
        path = hub.streamed(source.hub_id, source.path)
        readable = dataclasses.replace(source, path=path, hub_id=None)
    family = source.family
    with observer.progress(f"Reading {source.name}", None):
        checkpoint = readable.checkpoint
        model_type = family.model_types[0] if family.model_types else None
        provenance = staged.Provenance(source.pinned_name, source.origin, model_type)
        model = family.build(checkpoint.config, "float32", True)
        writer = staged.Writer(folder, model, checkpoint, provenance)
    own_vocabulary = _stage_vocabulary(source, folder)
    written = writer.write_tensors(observer)
    files = writer.description.tensors.values()
    size = sum(file.size for file in files) / 1e9
    observer.note(
        f"{folder}: wrote {written:,} of {counted(len(files), 'tensor')}, {size:.2f} GB in all."
    )
    settings = dataclasses.replace(source.settings, model=str(folder), vocabulary=own_vocabulary)
    if ModelSource(settings, folder).vocabulary.fingerprint != source.vocabulary.fingerprint:
        raise ZsgError(
            f"The weights are in {folder}, but not all of their vocabulary. Give it as "
            "--vocabulary, and run the command again."
        )
    return own_vocabulary


def _stage_vocabulary(source: ModelSource, folder: Path) -> str | None:
    # A step without a vocabulary has that of the folder above, and an adapter its base's.
    owners = filter(vocabulary_reading.find_vocabulary, source.folders)
    _copy_vocabulary(next(owners, source.folders[0]), folder)
    for name in (hub.CONFIG, generation_config.FILE):
        if files := [each / name for each in source.folders if (each / name).exists()]:
            copy_file(files[0], folder / name)
    given = source.settings.vocabulary
    if given in (None, "bytes"):
        return given
    path, beside = as_path(str(given)), folder / "vocabulary"
    if path.is_dir():
        _copy_vocabulary(path, beside)
        return str(beside)
    if path.suffix == ".json" or path.name in vocabulary_reading.FILES:
        _copy_vocabulary(path.parent, beside)
    return str(copy_file(path, beside / path.name))


def _copy_vocabulary(origin: Path, folder: Path) -> None:
    for name in sorted(VOCABULARY_FILES):
        if (origin / name).exists():
            copy_file(origin / name, folder / name)
