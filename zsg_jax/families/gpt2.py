"""GPT-2, stock and title-trained: transformers' config and weight names for it, and its costs."""

import dataclasses
import re
from pathlib import Path

import numpy as np

from zsg_jax.checkpoints.tensors import Checkpoint, StoredTensor
from zsg_jax.errors import ZsgError
from zsg_jax.families.family import Family
from zsg_jax.families.t5 import activation_named
from zsg_jax.models.config import Gpt2Config
from zsg_jax.models.gpt2 import Gpt2
from zsg_jax.pipeline.preparation import CausalFormat, TitleFormat
from zsg_jax.records import Fields, Request
from zsg_jax.scoring.causal import CausalEngine
from zsg_jax.scoring.option_tree import node_count

NAMES = {
    "embedding": "wte.weight",
    "positions": "wpe.weight",
    "norm": "ln_f",
    "attention_norm": "ln_1",
    "query": "attn.c_attn.query",
    "key": "attn.c_attn.key",
    "value": "attn.c_attn.value",
    "out": "attn.c_proj",
    "mlp_norm": "ln_2",
    "up": "mlp.c_fc",
    "down": "mlp.c_proj",
}


def _read_config(fields: Fields) -> Gpt2Config:
    if fields.get("scale_attn_by_inverse_layer_idx") or not fields.get("scale_attn_weights", True):
        raise ZsgError("its attention is scaled otherwise than GPT-2's, which is not supported")
    return Gpt2Config(
        vocabulary_size=fields["vocab_size"],
        width=fields["n_embd"],
        heads=fields["n_head"],
        mlp_width=fields.get("n_inner") or 4 * fields["n_embd"],
        layers=fields["n_layer"],
        positions=fields["n_positions"],
        activation=activation_named(fields.get("activation_function", "gelu_new")),
        norm_epsilon=fields.get("layer_norm_epsilon", 1e-5),
    )


def _read_checkpoint(fields: Fields, stored: dict[str, StoredTensor], folder: Path) -> Checkpoint:
    tensors = {}
    for name, tensor in stored.items():
        name = name.removeprefix("transformer.")
        if ".c_attn." in name:
            for number, part in enumerate(("query", "key", "value")):
                tensors[name.replace("c_attn", f"c_attn.{part}")] = tensor.part(number, 3)
        elif not re.fullmatch(r"h\.\d+\.attn\.(masked_)?bias", name):  # The causal mask.
            tensors[name] = tensor
    # Some files hold the tied head again. One that differs stays, and is refused as unknown.
    names = tensors.keys() & {"lm_head.weight", "wte.weight"}
    starts = [tensors[name].read((slice(64), slice(None))) for name in names]
    if len(starts) == 2 and np.array_equal(starts[0], starts[1]):
        del tensors["lm_head.weight"]
    return Checkpoint(_read_config(fields), tensors, _name_of, folder)


def _name_of(weight: str, layer: int) -> str:
    *owners, leaf = weight.split(".")
    if not owners:
        return NAMES[leaf]
    block = f"h.{layer}." if owners[0] == "layers" else ""
    return f"{block}{NAMES[owners[-1]]}.{'bias' if leaf == 'bias' else 'weight'}"


def _input_flops(config: Gpt2Config, length: int) -> int:
    weights = config.width * (4 * config.width + 2 * config.mlp_width)
    # On average a token sees half of the others.
    return 2 * config.layers * length * (weights + length * config.width)


def _request_flops(config: Gpt2Config, request: Request) -> int:
    nodes = node_count(request.options)
    head = 2 * nodes * config.width * config.vocabulary_size
    return _input_flops(config, len(request.input) + nodes - 1) + head


GPT2 = Family(
    model_types=("gpt2",),
    read_config=_read_config,
    read_checkpoint=_read_checkpoint,
    build=Gpt2,
    engine=CausalEngine,
    format=lambda vocabulary, settings, config: CausalFormat(
        vocabulary, settings, config.positions
    ),
    split_sizes=lambda config: {"heads": config.heads, "MLP units": config.mlp_width},
    input_flops=_input_flops,
    request_flops=_request_flops,
    takes_title_training=True,
)
TITLES = dataclasses.replace(GPT2, model_types=(), format=TitleFormat, takes_title_training=False)
