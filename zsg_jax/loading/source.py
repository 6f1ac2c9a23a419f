"""What a model's files say: its family, config, vocabulary and format."""

import dataclasses
import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zsg_jax.checkpoints import (
    generation_config,
    hub,
    huggingface,
    lora,
    mesh_tensorflow,
    staged,
    t5x,
    trained,
)
from zsg_jax.checkpoints.generation_config import Generation, read_generation
from zsg_jax.checkpoints.tensors import Checkpoint, Tensors
from zsg_jax.checkpoints.vocabulary import NoVocabulary, Vocabulary
from zsg_jax.checkpoints.vocabulary_reading import find_vocabulary, read_vocabulary
from zsg_jax.errors import ZsgError, located
from zsg_jax.families import FAMILIES
from zsg_jax.families.family import Family
from zsg_jax.families.gpt2 import TITLES
from zsg_jax.families.t5 import T5_FAMILY
from zsg_jax.loading.known_models import look_up
from zsg_jax.models.config import Config
from zsg_jax.pipeline.formats import EndToken, PromptFormat
from zsg_jax.records import Fields
from zsg_jax.settings import ModelSettings, t5x_bindings
from zsg_jax.settings.gin_files import GinReader
from zsg_jax.storage import absolute

# As T5X, transformers' Trainer and Mesh TensorFlow name a step.
STEP_NAME = re.compile(r"(?:checkpoint[_-]|model\.ckpt-)(\d+)(?:\.index)?")
# Rows beyond a vocabulary are sentinels, added tokens and padding to a round size.
USUAL_SPARE_ROWS = 1024
# The gin parameters that move scores, and that no tensor of a T5X checkpoint shows.
UNRECORDED = ("mlp_activations", "activations", "max_distance", "rescale_logits", "epsilon")


@dataclass(frozen=True)
class ModelSource:
    settings: ModelSettings
    # A folder, T5X's one file or, for Mesh TensorFlow, the common beginning of its files' names.
    path: Path
    hub_id: str | None = None
    # The file of weights in that folder, if one was named.
    file: str | None = None
    # Where the folder holds an adapter: it, and the model under it.
    adapter: lora.Adapter | None = None
    base: "ModelSource | None" = None
    # Of a model that has none in its name, such as a Trainer's final one.
    given_step: int | None = None
    # The base of a sweep of adapters keeps in memory what it reads.
    remembers: bool = False
    # A program has given other weights than the files'. The files still describe the model.
    is_in_memory: bool = False

    @property
    def name(self) -> str:
        name = self.hub_id or str(self.path / (self.file or ""))
        return f"{name} (weights in memory)" if self.is_in_memory else name

    @property
    def pinned_name(self) -> str:
        """A name that finds these very files again."""
        if self.is_in_memory:
            return self.name
        return f"{self.hub_id}@{self.path.name}" if self.hub_id else absolute(self.name)

    @property
    def origin(self) -> str | None:
        """The hub id of the model, or of what it was staged from."""
        if self.is_in_memory:
            return None
        return self.hub_id or (self._staged.provenance.origin if self._staged else None)

    @property
    def step(self) -> int | None:
        match = STEP_NAME.fullmatch(self.path.name)
        return int(match[1]) if match and self.given_step is None else self.given_step

    @property
    def stated_length(self) -> int | None:
        """The longest sequence that config.json names."""
        names = "n_positions", "max_position_embeddings", "n_ctx"
        return next(filter(None, map((self._fields or {}).get, names)), None)

    def changed(self, **changes: Any) -> "ModelSource":
        """Without reading any file again."""
        copy = dataclasses.replace(self, **changes)
        vars(copy).update(vars(self) | changes)
        return copy

    def checkpoint_of(self, tensors: Tensors) -> Checkpoint:
        """Other weights for this model, under transformers' names or T5X's."""
        place = Path("The mapping of weights")
        if "token_embedder/embedding" in tensors:
            return t5x.checkpoint_from(tensors, place, self.config.activation)
        if self._fields is None:
            raise ZsgError(
                f"{self.name} has no config.json, so its weights must be a T5X parameter tree."
            )
        whole = self.family.in_memory(self._fields, tensors)
        return self.family.read_checkpoint(self._fields, whole, place)

    @functools.cached_property
    def family(self) -> Family:
        if self._staged:
            staged_type = self._staged.provenance.model_type
            return FAMILIES[staged_type] if staged_type else TITLES
        if self._fields is None:
            return TITLES if trained.is_trained(self.path.parent) else T5_FAMILY
        model_type = self._fields["model_type"]
        if model_type not in FAMILIES:
            raise ZsgError(
                f"{self.config_file}: it describes a {model_type!r} model, "
                f"not one of {', '.join(FAMILIES)}."
            )
        return FAMILIES[model_type]

    @functools.cached_property
    def config(self) -> Config:
        """Needs only `config.json`, where there is one."""
        if self._fields is None or self._staged:
            return self.checkpoint.config
        read_config = self.family.read_config
        with located(str(self.config_file)):
            try:
                config = read_config(self._fields)
            except KeyError as error:
                raise ZsgError(f"it lacks the field {error}") from None
            except (TypeError, AttributeError) as error:
                raise ZsgError(f"a field has a value of the wrong type ({error})") from None
        return self._as_declared(config)

    @functools.cached_property
    def checkpoint(self) -> Checkpoint:
        activation = self._declared_activation
        if self._staged:
            found = staged.read_checkpoint(self.path, self._staged)
        elif self._fields is not None:
            found = self.family.read_checkpoint(self._fields, self._tensors, self.path)
        elif trained.is_trained(self.path.parent):
            found = trained.read_checkpoint(self.path)
        elif self.path.exists():
            found = t5x.checkpoint_from(t5x.read_tensors(self.path), self.path, activation)
        else:
            tensors = mesh_tensorflow.read_tensors(self.path)
            found = t5x.checkpoint_from(tensors, self.path, activation)
        return dataclasses.replace(found, config=self._as_declared(found.config))

    def release(self) -> None:
        """Lets go of the tensors, which some formats hold in memory."""
        for name in ("checkpoint", "_tensors"):
            vars(self).pop(name, None)

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        stop_ids, given = self._generation.stop_ids, self.settings.vocabulary
        end_id = next(iter(stop_ids), self.family.usual_end_id)
        own = (find_vocabulary(folder, stop_ids) for folder in self.folders)
        found = read_vocabulary(given, stop_ids) if given else next(filter(None, own), None)
        if not found:
            return NoVocabulary(
                f"{self.settings.model} holds no vocabulary. Give one with --vocabulary: for T5, "
                "T0 and Flan-T5 it is spiece.model from https://huggingface.co/google-t5/t5-small.",
                end_id,
            )
        found.rows = rows = self.config.vocabulary_size
        added = {token.id for token in found.added}
        is_too_large = found.end_id >= rows or not added.issuperset(range(rows, found.size))
        # A checkpoint's own is trusted. One from elsewhere that leaves most rows unused is not its.
        is_too_small = given and rows - found.size > max(USUAL_SPARE_ROWS, found.size)
        if is_too_large or is_too_small:
            return NoVocabulary(
                f"The vocabulary has {found.size:,} tokens, but {self.settings.model} was made "
                f"for {rows:,}. Give the one that it was trained with as --vocabulary.",
                end_id,
            )
        return found

    @functools.cached_property
    def format(self) -> PromptFormat:
        """With the end token decided, where that takes no weights."""
        format = self.family.format(self.vocabulary, self.settings, self.config)
        stop_ids = self._generation.stop_ids + format.frame.stop_ids
        format.generation = self._generation._replace(stop_ids=stop_ids)
        convention = look_up(self.origin).input_eos
        if format.end_token or (self.settings.input_eos == "auto" and convention is None):
            return format
        if self.settings.input_eos == "auto":
            return format.with_end_token(EndToken(bool(convention), "this model's convention"))
        is_added = self.settings.input_eos == "yes"
        is_usual = convention in (None, is_added)
        reason = "as set" if is_usual else "as set, against this model's convention"
        return format.with_end_token(EndToken(is_added, reason))

    @property
    def folders(self) -> list[Path]:
        """Those whose files describe this model, the nearest first."""
        folders = [self.path] if self.path.is_dir() else []
        if STEP_NAME.fullmatch(self.path.name) or not folders:
            folders.append(self.path.parent)
        return folders + (self.base.folders if self.base else [])

    @property
    def config_file(self) -> Path:
        return (self.base or self).path / huggingface.CONFIG

    @functools.cached_property
    def _fields(self) -> Fields | None:
        """Those of config.json, with what the other files add to them."""
        if not self.config_file.parent.is_dir() or not self.config_file.exists():
            return None
        folder = self.config_file.parent
        fields = huggingface.read_fields(folder)
        fields["decoder_start_token_id"] = read_generation(folder, fields).start_id
        if self.adapter and self.adapter.rows:
            fields["vocab_size"] = self.adapter.rows
        return fields

    @functools.cached_property
    def _generation(self) -> Generation:
        if self._fields is None:
            return Generation()
        own = (folder for folder in self.folders if (folder / generation_config.FILE).exists())
        return read_generation(next(own, self.config_file.parent), self._fields)

    @functools.cached_property
    def _tensors(self) -> Tensors:
        """Those of transformers' model in memory."""
        assert self._fields is not None
        if self.adapter and self.base:
            return self.adapter.merged(self.base._tensors, self.family.inputs_first)
        if self.hub_id:
            hub.fetch_weights(self.hub_id, self.path)
        file = self.file or self._fields.get("transformers_weights")
        stored = huggingface.read_tensors(self.path, file)
        if self.remembers:
            stored = {name: tensor.remembered() for name, tensor in stored.items()}
        return self.family.in_memory(self._fields, stored)

    @functools.cached_property
    def _trained_with(self) -> ModelSettings:
        """What the config.gin that T5X leaves beside its checkpoints says of the model."""
        files = [f / "config.gin" for f in self.folders if (f / "config.gin").exists()]
        if self._fields is not None or not files:
            return ModelSettings()
        reader = GinReader()
        reader.read_file(str(files[0]))
        activation, sizes = None, dict[str, int]()
        for binding in reader.bindings.values():
            translate = t5x_bindings.translation_of(binding)
            if translate and binding.parameter in UNRECORDED:
                value = reader.resolved(binding.value, binding.place)
                try:
                    said = translate(value)
                except ValueError as error:
                    raise ZsgError(f"{binding.place}: {binding.name}: {error}.") from None
                activation = said.get("activation", activation)
                sizes |= said.get("sizes", {})
        return ModelSettings(activation=activation, sizes=tuple(sizes.items()))

    @property
    def _declared_activation(self) -> str | None:
        return self.settings.activation or self._trained_with.activation

    @functools.cached_property
    def _staged(self) -> staged.Description | None:
        return staged.read_description(self.path)

    def _as_declared(self, config: Config) -> Config:
        for name, declared in (*self._trained_with.sizes, *self.settings.sizes):
            if getattr(config, name, None) != declared:
                raise ZsgError(
                    f"The gin configuration says {name} = {declared}, "
                    f"but {self.settings.model} has {getattr(config, name, None)}."
                )
        activation: Any = self._declared_activation or config.activation
        return dataclasses.replace(config, activation=activation)
