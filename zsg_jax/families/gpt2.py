"""GPT-2, stock and trained here: transformers' config and weight names for it, and its costs."""

import dataclasses
import re
from pathlib import Path

from zsg_jax.checkpoints.tensors import Checkpoint, Tensors, with_ties
from zsg_jax.checkpoints.vocabulary import Vocabulary
from zsg_jax.errors import ZsgError
from zsg_jax.families.family import Family
from zsg_jax.families.t5 import activation_named, without_aliases
from zsg_jax.models.config import Gpt2Config
from zsg_jax.models.gpt2 import Gpt2
from zsg_jax.pipeline.formats import CausalFormat, TitleFormat
from zsg_jax.pipeline.label_format import LabelFormat
from zsg_jax.records import Fields, Request
from zsg_jax.scoring.causal import CausalEngine
from zsg_jax.scoring.option_tree import node_count
from zsg_jax.settings import ModelSettings

NAMES = {
    "embedding": "wte.weight",
    "positions": "wpe.weight",
    "head": "lm_head.weight",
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
EMBEDDING, HEAD = "transformer.wte.weight", "lm_head.weight"
# Heads for other purposes than text, beside which the language model is whole.
UNUSED = r"(multiple_choice_head|score|classifier|qa_outputs|v_head)\..*"
ALIASES = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}
# The only values that are supported.
FIXED = {
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "add_cross_attention": False,
}


def _read_config(fields: Fields) -> Gpt2Config:
    fields = without_aliases(fields, ALIASES)
    for name, supported in FIXED.items():
        if bool(fields.get(name, supported)) != supported:
            raise ZsgError(f"{name} = {fields[name]} is not supported")
    return Gpt2Config(
        vocabulary_size=fields["vocab_size"],
        width=fields["n_embd"],
        heads=fields["n_head"],
        mlp_width=fields.get("n_inner") or 4 * fields["n_embd"],
        layers=fields["n_layer"],
        positions=fields["n_positions"],
        activation=activation_named(fields.get("activation_function", "gelu_new")),
        norm_epsilon=fields.get("layer_norm_epsilon", 1e-5),
        tied_head=bool(fields.get("tie_word_embeddings", True)),
    )


def _in_memory(fields: Fields, stored: Tensors) -> Tensors:
    tensors = {
        name if name == HEAD else f"transformer.{name.removeprefix('transformer.')}": tensor
        for name, tensor in stored.items()
        if not re.fullmatch(UNUSED, name)
    }
    is_tied = fields.get("tie_word_embeddings", True)
    return with_ties(tensors, (EMBEDDING, HEAD)) if is_tied else tensors


def _read_checkpoint(fields: Fields, in_memory: Tensors, folder: Path) -> Checkpoint:
    tensors = {}
    for name, tensor in in_memory.items():
        name = name.removeprefix("transformer.")
        if ".c_attn." in name:
            for number, part in enumerate(("query", "key", "value")):
                tensors[name.replace("c_attn", f"c_attn.{part}")] = tensor.part(number, 3)
        else:
            tensors[name] = tensor
    is_tied = HEAD in in_memory and in_memory[HEAD] is in_memory.get(EMBEDDING)
    if is_tied:
        del tensors[HEAD]
    config = dataclasses.replace(_read_config(fields), tied_head=is_tied)
    return Checkpoint(config, tensors, _name_of, folder)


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


def _reduced_numbers(config: Gpt2Config, request: Request) -> int:
    """After each attention and each MLP."""
    return 2 * config.layers * config.width * (len(request.input) + node_count(request.options) - 1)


def _miniature(config: Gpt2Config, heads: int) -> Gpt2Config:
    return dataclasses.replace(
        config,
        vocabulary_size=256,
        width=heads * config.head_size,
        heads=heads,
        mlp_width=128 * heads,
        layers=2,
        positions=256,
    )


def _trained_format(
    vocabulary: Vocabulary, settings: ModelSettings, config: Gpt2Config
) -> CausalFormat:
    return (TitleFormat if config.segmented else LabelFormat)(vocabulary, settings, config)


GPT2 = Family(
    model_types=("gpt2",),
    read_config=_read_config,
    in_memory=_in_memory,
    read_checkpoint=_read_checkpoint,
    usual_end_id=50256,
    build=Gpt2,
    engine=CausalEngine,
    format=lambda vocabulary, settings, config: CausalFormat(
        vocabulary, settings, config.positions
    ),
    split_sizes=lambda config: {"heads": config.heads, "MLP units": config.mlp_width},
    input_flops=_input_flops,
    request_flops=_request_flops,
    reduced_numbers=_reduced_numbers,
    miniature=_miniature,
    takes_title_training=True,
    inputs_first=r".*\.c_(attn|proj|fc)",
)
TITLES = dataclasses.replace(
    GPT2, model_types=(), format=_trained_format, takes_title_training=False
)
