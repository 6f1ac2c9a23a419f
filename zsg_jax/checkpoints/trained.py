"""The folder that `zsg train` writes: a description, the tokenizer, and an Orbax folder a step."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zsg_jax.checkpoints import t5x
from zsg_jax.checkpoints.tensors import Checkpoint
from zsg_jax.checkpoints.vocabulary import TokenizerJson
from zsg_jax.errors import ZsgError
from zsg_jax.models.config import Gpt2Config
from zsg_jax.models.layers import without_block
from zsg_jax.storage import write_bytes
from zsg_jax.text.documents import read_json_object

# The first has the paper's layout of a question. The second has a stock GPT-2's, in which a release
# that knows only the first would put markers.
TITLE_FORMAT, LABEL_FORMAT = 1, 2
DESCRIPTION = "title_model.json"


def is_trained(folder: Path) -> bool:
    return (folder / DESCRIPTION).exists()


def write_description(
    folder: Path, config: Gpt2Config, vocabulary: TokenizerJson, training: Mapping[str, object]
) -> None:
    sizes = dataclasses.asdict(config)
    del sizes["tied_head"]  # It always is, and the format has no such field.
    format = TITLE_FORMAT if config.segmented else LABEL_FORMAT
    description = {"format": format, "config": sizes, "training": training}
    write_bytes(folder / DESCRIPTION, json.dumps(description, indent=1).encode())
    for name, content in vocabulary.files().items():
        write_bytes(folder / name, content.encode())


def read_training(folder: Path) -> Mapping[str, object]:
    """The settings that the model was trained with."""
    return dict(_read_description(folder)["training"])


def _read_description(folder: Path) -> dict[str, Any]:
    description = read_json_object(folder / DESCRIPTION)
    if description.get("format") not in (TITLE_FORMAT, LABEL_FORMAT):
        raise ZsgError(
            f"{folder} has format {description.get('format')}. Upgrade zsg-jax to read it."
        )
    return description


def read_checkpoint(step_folder: Path) -> Checkpoint:
    config = Gpt2Config(**_read_description(step_folder.parent)["config"])
    tensors = {}
    for path, tensor in t5x.read_tensors(step_folder).items():
        name, layer = without_block(path.replace("/", "."), tensor.shape)
        # Training has a block for each layer.
        tensors[f"{name}[{layer}]"] = tensor.at(0, 0) if name.startswith("layers.") else tensor
    return Checkpoint(config, tensors, "{}[{}]".format, step_folder)
