"""What there is to know about a family of models."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from flax import nnx

from zsg_jax.checkpoints.tensors import Checkpoint, StoredTensor
from zsg_jax.checkpoints.vocabulary import Vocabulary
from zsg_jax.models.config import Config
from zsg_jax.pipeline.preparation import PromptFormat
from zsg_jax.records import Fields, Request
from zsg_jax.scoring.engine import Engine
from zsg_jax.settings import ModelSettings

OwnConfig = TypeVar("OwnConfig", bound=Config)


@dataclass(frozen=True)
class Family(Generic[OwnConfig]):
    # As transformers' config.json names them.
    model_types: tuple[str, ...]
    # From the fields of a config.json, and from those with the tensors under transformers' names.
    read_config: Callable[[Fields], OwnConfig]
    read_checkpoint: Callable[[Fields, dict[str, StoredTensor], Path], Checkpoint]
    # The model without values, from its config, its dtype and whether its layers are scanned.
    build: Callable[[OwnConfig, str, bool], nnx.Module]
    engine: type[Engine]
    format: Callable[[Vocabulary, ModelSettings, OwnConfig], PromptFormat]
    # What the mesh's model axis has to divide, by the name that a message gives it.
    split_sizes: Callable[[OwnConfig], dict[str, int]]
    # The FLOPs of an input of some length, and those that a prompt needs on its own: with no
    # padding, and no option's prefix twice.
    input_flops: Callable[[OwnConfig, int], int]
    request_flops: Callable[[OwnConfig, Request], int]
    takes_title_training: bool = False
