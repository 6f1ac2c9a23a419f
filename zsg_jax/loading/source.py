"""Finds what a model's name stands for, and tells its format. No weight is read here."""

import dataclasses
import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zsg_jax.checkpoints import hub, huggingface, mesh_tensorflow, staged, t5x, trained
from zsg_jax.checkpoints.tensors import Checkpoint
from zsg_jax.checkpoints.vocabulary import (
    NoVocabulary,
    Vocabulary,
    find_vocabulary,
    read_vocabulary,
)
from zsg_jax.errors import ZsgError, located
from zsg_jax.families import FAMILIES
from zsg_jax.families.family import Family
from zsg_jax.families.gpt2 import TITLES
from zsg_jax.families.t5 import T5_FAMILY
from zsg_jax.loading.known_models import look_up
from zsg_jax.models.config import Config
from zsg_jax.pipeline.preparation import EndToken, PromptFormat
from zsg_jax.records import Fields
from zsg_jax.settings import ModelSettings
from zsg_jax.storage import absolute, as_path
from zsg_jax.text.documents import read_json_object

# As T5X, transformers' Trainer and Mesh TensorFlow name a step.
STEP_NAME = re.compile(r"(?:checkpoint[_-]|model\.ckpt-)(\d+)(?:\.index)?")


@dataclass(frozen=True)
class ModelSource:
    settings: ModelSettings
    # A folder or, for Mesh TensorFlow, the common beginning of its files' names.
    path: Path
    hub_id: str | None = None

    @property
    def name(self) -> str:
        return self.hub_id or str(self.path)

    @property
    def pinned_name(self) -> str:
        """A name that finds these very files again."""
        return f"{self.hub_id}@{self.path.name}" if self.hub_id else absolute(self.path)

    @property
    def origin(self) -> str | None:
        """The hub id of the model, or of what it was staged from."""
        return self.hub_id or (self._staged.provenance.origin if self._staged else None)

    @property
    def step(self) -> int | None:
        match = STEP_NAME.fullmatch(self.path.name)
        return int(match[1]) if match else None

    @functools.cached_property
    def family(self) -> Family:
        if self._staged:
            staged_type = self._staged.provenance.model_type
            return FAMILIES[staged_type] if staged_type else TITLES
        if self._fields is None:
            return TITLES if trained.is_trained(self.path.parent) else T5_FAMILY
        model_type = self._fields.get("model_type", "t5")
        if model_type not in FAMILIES:
            raise ZsgError(
                f"{self.path / 'config.json'}: it describes a {model_type!r} model, "
                f"not one of {', '.join(FAMILIES)}."
            )
        return FAMILIES[model_type]

    @functools.cached_property
    def config(self) -> Config:
        """Needs only `config.json`, where there is one."""
        if self._fields is None or self._staged:
            return self.checkpoint.config
        read_config = self.family.read_config
        with located(str(self.path / "config.json")):
            try:
                config = read_config(self._fields)
            except KeyError as error:
                raise ZsgError(f"it lacks the field {error}") from None
        return self._as_declared(config)

    @functools.cached_property
    def checkpoint(self) -> Checkpoint:
        if self.hub_id:
            hub.fetch_weights(self.hub_id, self.path)
        if self._staged:
            found = staged.read_checkpoint(self.path, self._staged)
        elif self._fields is not None:
            tensors = huggingface.read_tensors(self.path)
            found = self.family.read_checkpoint(self._fields, tensors, self.path)
        elif trained.is_trained(self.path.parent):
            found = trained.read_checkpoint(self.path)
        elif self.path.is_dir():
            found = t5x.checkpoint_from(t5x.read_tensors(self.path), self.path)
        else:
            found = t5x.checkpoint_from(mesh_tensorflow.read_tensors(self.path), self.path)
        return dataclasses.replace(found, config=self._as_declared(found.config))

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        found = read_vocabulary(self.settings.vocabulary) if self.settings.vocabulary else None
        found = found or find_vocabulary(self.path)
        if not found and self.step is not None:
            found = find_vocabulary(self.path.parent)
        if not found:
            return NoVocabulary(
                f"{self.settings.model} holds no vocabulary. Give one with --vocabulary: for T5, "
                "T0 and Flan-T5 it is spiece.model from https://huggingface.co/google-t5/t5-small."
            )
        rows = self.config.vocabulary_size
        # Rows beyond the vocabulary are sentinels and padding, so there are never many.
        if not 0 <= rows - found.size <= 1024:
            return NoVocabulary(
                f"The vocabulary has {found.size:,} tokens, but {self.settings.model} was made "
                f"for {rows:,}. Give the one that it was trained with as --vocabulary."
            )
        return found

    @functools.cached_property
    def format(self) -> PromptFormat:
        """With the end token decided, where that takes no weights."""
        format = self.family.format(self.vocabulary, self.settings, self.config)
        convention = look_up(self.origin).input_eos
        if format.end_token or (self.settings.input_eos == "auto" and convention is None):
            return format
        if self.settings.input_eos == "auto":
            return format.with_end_token(EndToken(bool(convention), "this model's convention"))
        is_added = self.settings.input_eos == "yes"
        is_usual = convention in (None, is_added)
        reason = "as set" if is_usual else "as set, against this model's convention"
        return format.with_end_token(EndToken(is_added, reason))

    @functools.cached_property
    def _fields(self) -> Fields | None:
        file = self.path / "config.json"
        return read_json_object(file) if file.exists() else None

    @functools.cached_property
    def _staged(self) -> staged.Description | None:
        return staged.read_description(self.path)

    def _as_declared(self, config: Config) -> Config:
        for name, declared in self.settings.sizes:
            if getattr(config, name, None) != declared:
                raise ZsgError(
                    f"The gin configuration says {name} = {declared}, "
                    f"but {self.settings.model} has {getattr(config, name, None)}."
                )
        activation: Any = self.settings.activation or config.activation
        return dataclasses.replace(config, activation=activation)


def find_models(settings: ModelSettings) -> list[ModelSource]:
    """One model, or each step in a folder of checkpoints, the latest last."""
    name = settings.model
    path = as_path(name.removesuffix(".index"))
    try:
        if (path.parent / f"{path.name}.index").exists():
            return [ModelSource(settings, path)]
        if path.exists():
            folder = path if path.is_dir() else path.parent
            return [ModelSource(settings, found) for found in _checkpoints_in(folder)]
    except OSError as error:
        raise ZsgError(f"Cannot read {name}: {error}.") from error
    if not hub.is_hub_id(name):
        raise ZsgError(f"There is no model at {name}.")
    return [ModelSource(settings, hub.fetch_description(name), name.partition("@")[0])]


def _checkpoints_in(folder: Path) -> list[Path]:
    names = {child.name for child in folder.iterdir()}
    matches = filter(None, map(STEP_NAME.fullmatch, names))
    steps = {int(match[1]): folder / match[0].removesuffix(".index") for match in matches}
    if staged.DESCRIPTION in names:
        return [folder]
    if "config.json" in names or (not steps and names & {"checkpoint", "state", "_METADATA"}):
        return [folder]
    if not steps:
        raise ZsgError(
            f"{folder} holds no checkpoint: no config.json (Hugging Face), checkpoint_<step> (T5X) "
            "or model.ckpt-<step>.index (Mesh TensorFlow)."
        )
    return [steps[step] for step in sorted(steps)]
