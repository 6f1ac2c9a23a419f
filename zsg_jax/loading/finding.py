"""Finds the models that a name stands for: a folder, a file, a hub id, or a sweep's steps."""

import dataclasses
import functools
import re
from collections.abc import Callable
from pathlib import Path

from zsg_jax.checkpoints import hub, huggingface, lora, staged
from zsg_jax.checkpoints.tokenizer_files import optional_json
from zsg_jax.errors import ZsgError
from zsg_jax.loading.source import STEP_NAME, ModelSource
from zsg_jax.settings import ModelSettings
from zsg_jax.storage import absolute, as_path

# One of the files of a Mesh TensorFlow checkpoint, after their common beginning.
MESH_ENDING = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")


def find_models(settings: ModelSettings, is_sweep: bool = False) -> list[ModelSource]:
    """One model, or each step in a folder of checkpoints, the latest last. A folder with a final
    model beside its steps stands for that model, except in a sweep."""

    @functools.cache
    def base_named(name: str) -> ModelSource:
        base = _found(name, settings, is_sweep=False)[-1]
        if _has_adapter(base) or not (base.path / huggingface.CONFIG).exists():
            raise ZsgError(f"{name} is not a whole model in transformers' format.")
        return dataclasses.replace(base, remembers=is_sweep)

    def base_of(adapter: lora.Adapter) -> ModelSource:
        name = settings.adapter_base or adapter.base_name
        if not name:
            raise ZsgError("The adapter names none.")
        if absolute(name) == absolute(adapter.folder) and huggingface.weight_file(adapter.folder):
            return ModelSource(settings, adapter.folder)
        is_pinned = adapter.base_revision and not (settings.adapter_base or as_path(name).exists())
        return base_named(f"{name}@{adapter.base_revision}" if is_pinned else name)

    sources = [
        _on_its_base(source, base_of) if _has_adapter(source) else source
        for source in _found(settings.model, settings, is_sweep)
    ]
    if settings.adapter_base and not any(source.adapter for source in sources):
        raise ZsgError(f"--adapter-base is given, but {settings.model} has no {lora.CONFIG}.")
    return sources


def _has_adapter(source: ModelSource) -> bool:
    is_other_file = source.file and not source.file.startswith("adapter")
    return source.path.is_dir() and lora.is_adapter(source.path) and not is_other_file


def _on_its_base(
    source: ModelSource, base_of: Callable[[lora.Adapter], ModelSource]
) -> ModelSource:
    adapter = lora.read_adapter(source.path, source.file)
    whole = huggingface.weight_file(source.path)
    if whole and not (source.settings.adapter_base or source.file):
        raise ZsgError(
            f"{source.name} holds both {whole.name} and an adapter ({lora.CONFIG}), and nothing "
            f"says whether it is merged already. For the weights alone give --model {whole}, and "
            f"for the adapter on them --adapter-base {whole}."
        )
    try:
        return dataclasses.replace(source, adapter=adapter, base=base_of(adapter))
    except ZsgError as error:
        raise ZsgError(
            f"Cannot find the base of the adapter {source.name}. {error} "
            "Give the base with --adapter-base."
        ) from error


def _found(name: str, settings: ModelSettings, is_sweep: bool) -> list[ModelSource]:
    path = as_path(MESH_ENDING.sub("", name))
    try:
        if (path.parent / f"{path.name}.index").exists():
            return [ModelSource(settings, path)]
        if path.is_dir():
            return _checkpoints_in(path, settings, is_sweep)
        if path.exists():
            return _named_by_file(path, settings, is_sweep)
    except OSError as error:
        raise ZsgError(f"Cannot read {name}: {error}.") from error
    if not hub.is_hub_id(name):
        raise ZsgError(f"There is no model at {name}.")
    return [ModelSource(settings, hub.fetch_description(name), name.partition("@")[0])]


def _named_by_file(path: Path, settings: ModelSettings, is_sweep: bool) -> list[ModelSource]:
    """A file of weights stands for itself, and one that describes a folder for the folder."""
    folder = path.parent
    is_described = (folder / huggingface.CONFIG).exists() or lora.is_adapter(folder)
    if huggingface.is_weight_file(path) and is_described:
        return [ModelSource(settings, folder, file=path.name)]
    if huggingface.is_weight_file(path) and path.suffix != ".msgpack":
        raise ZsgError(f"{path} has no {huggingface.CONFIG} beside it, to say what model it is.")
    if path.name in ("checkpoint", "_METADATA") or path.suffix in (".json", ".gin", ".model"):
        return _checkpoints_in(folder, settings, is_sweep)
    if is_described and not STEP_NAME.fullmatch(path.name):
        raise ZsgError(
            f"{path} is in no format that can be read: {', '.join(huggingface.READERS)}."
        )
    return [ModelSource(settings, path)]


def _checkpoints_in(folder: Path, settings: ModelSettings, is_sweep: bool) -> list[ModelSource]:
    names = {child.name for child in folder.iterdir()}
    matches = filter(None, map(STEP_NAME.fullmatch, names))
    paths = {int(match[1]): folder / match[0].removesuffix(".index") for match in matches}
    steps = [ModelSource(settings, paths[step]) for step in sorted(paths)]
    if staged.DESCRIPTION in names:
        return [ModelSource(settings, folder)]
    if not steps:
        if names & {huggingface.CONFIG, lora.CONFIG, "checkpoint", "state", "_METADATA"}:
            return [ModelSource(settings, folder)]
        raise ZsgError(
            f"{folder} holds no checkpoint: no config.json (Hugging Face), {lora.CONFIG} (LoRA), "
            "checkpoint_<step> (T5X) or model.ckpt-<step>.index (Mesh TensorFlow)."
        )
    is_whole = huggingface.CONFIG in names and huggingface.weight_file(folder)
    if not is_whole and lora.CONFIG not in names:
        return steps
    if not is_sweep:
        return [ModelSource(settings, folder)]
    # The final model is a step of its own only if training went on after the last one. With a best
    # checkpoint, it may be a copy of that.
    state = optional_json(folder / "trainer_state.json")
    if state.get("global_step", 0) > max(paths) and not state.get("best_model_checkpoint"):
        steps.append(ModelSource(settings, folder, given_step=state["global_step"]))
    return steps
