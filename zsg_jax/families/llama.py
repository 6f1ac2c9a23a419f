"""Llama, Mistral, Qwen and Gemma: transformers' weight names for them, and their costs."""

import dataclasses
import math
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from zsg_jax.checkpoints.tensors import Checkpoint, Tensors, with_ties
from zsg_jax.checkpoints.vocabulary import Vocabulary, WithAddedTokens
from zsg_jax.errors import ZsgError
from zsg_jax.families.family import Family
from zsg_jax.families.llama_config import DEFAULTS, read_config
from zsg_jax.models.config import LlamaConfig
from zsg_jax.models.llama import Llama
from zsg_jax.pipeline.formats import CausalFormat
from zsg_jax.records import Fields, Request
from zsg_jax.scoring.causal import CausalEngine
from zsg_jax.scoring.option_tree import node_count
from zsg_jax.settings import ModelSettings

HEAD = "lm_head.weight"
# The parts of a layer.
NAMES = {
    "self_attention.norm": "input_layernorm",
    "self_attention.query": "self_attn.q_proj",
    "self_attention.key": "self_attn.k_proj",
    "self_attention.value": "self_attn.v_proj",
    "self_attention.out": "self_attn.o_proj",
    "self_attention.query_norm": "self_attn.q_norm",
    "self_attention.key_norm": "self_attn.k_norm",
    "mlp.norm": "post_attention_layernorm",
    "mlp.gate": "mlp.gate_proj",
    "mlp.up": "mlp.up_proj",
    "mlp.down": "mlp.down_proj",
}
GEMMA_NAMES = NAMES | {
    "self_attention.output_norm": "post_attention_layernorm",
    "mlp.norm": "pre_feedforward_layernorm",
    "mlp.output_norm": "post_feedforward_layernorm",
}
# Gemma 3's parts for images, and the value head of reinforcement learning. No text reaches them.
UNUSED = r"(model\.)?(vision_tower|multi_modal_projector|v_head)\..*"


def _body(fields: Fields) -> str:
    return "model.language_model" if fields["model_type"] == "gemma3" else "model"


def _in_memory(fields: Fields, stored: Tensors) -> Tensors:
    def whole_name(name: str) -> str:
        # As Gemma 3's published files have it.
        name = re.sub(r"^language_model\.model\.", "language_model.", name)
        name = name.replace("language_model.lm_head", "lm_head")
        return name if name.startswith(("model.", "lm_head.")) else f"model.{name}"

    tensors = {whole_name(name): tensor for name, tensor in stored.items()}
    tied = f"{_body(fields)}.embed_tokens.weight", HEAD
    return with_ties(tensors, tied) if read_config(fields).tied_head else tensors


def _read_checkpoint(fields: Fields, in_memory: Tensors, folder: Path) -> Checkpoint:
    body = _body(fields)
    used = {name: each for name, each in in_memory.items() if not re.fullmatch(UNUSED, name)}
    tensors = in_our_layout(used, HEAD, f"{body}.embed_tokens.weight")
    config = dataclasses.replace(
        read_config(fields), tied_head=HEAD in used and HEAD not in tensors
    )
    return Checkpoint(config, tensors, partial(_name_of, config, body), folder)


def in_our_layout(in_memory: Tensors, head: str, embedding: str) -> Tensors:
    """With inputs before outputs in the layers, and without a head that is the embedding."""
    return {
        name: tensor.transposed() if ".layers." in name else tensor
        for name, tensor in in_memory.items()
        if name != head or tensor is not in_memory.get(embedding)
    }


def _name_of(config: LlamaConfig, body: str, weight: str, layer: int) -> str:
    if "." not in weight:
        return HEAD if weight == "head" else f"{body}.embed_tokens.weight"
    return f"{body}.{name_in_stack(weight, layer, GEMMA_NAMES if config.output_norms else NAMES)}"


def name_in_stack(weight: str, layer: int, names: Mapping[str, str]) -> str:
    """Such as `layers.3.mlp.up_proj.weight` for `decoder.layers.mlp.up.kernel`."""
    _, owner, *part, leaf = weight.split(".")
    module = f"layers.{layer}.{names['.'.join(part)]}" if part else owner
    return f"{module}.{'bias' if leaf == 'bias' else 'weight'}"


def refuse_bare(vocabulary: Vocabulary) -> None:
    """A SentencePiece model would be read as T5's, and these models score far worse that way."""
    if isinstance(vocabulary, WithAddedTokens):
        raise ZsgError(
            "This model needs a tokenizer.json: no other file says whether a start token comes "
            "first. Load the tokenizer in transformers and save it again, which writes one."
        )


def _format(vocabulary: Vocabulary, settings: ModelSettings, config: LlamaConfig) -> CausalFormat:
    refuse_bare(vocabulary)
    return CausalFormat(vocabulary, settings, config.positions)


def stack_flops(config: LlamaConfig, length: int, keys: float) -> int:
    """Of `length` tokens that on average see so many `keys`."""
    attention = 2 * config.head_size * (config.heads + config.key_heads)
    weights = config.width * (attention + 3 * config.mlp_width)
    sliding = len(config.sliding_layers)
    seen = (config.layers - sliding) * keys + sliding * min(keys, config.window)
    return int(2 * length * (config.layers * weights + 2 * seen * config.heads * config.head_size))


def _input_flops(config: LlamaConfig, length: int) -> int:
    return stack_flops(config, length, length / 2)


def _request_flops(config: LlamaConfig, request: Request) -> int:
    nodes = node_count(request.options)
    head = 2 * nodes * config.width * config.vocabulary_size
    return _input_flops(config, len(request.input) + nodes - 1) + head


def _reduced_numbers(config: LlamaConfig, request: Request) -> int:
    """After the embedding, each attention and each MLP."""
    tokens = len(request.input) + node_count(request.options) - 1
    return tokens * config.width * (1 + 2 * config.layers)


def miniature(config: LlamaConfig, heads: int) -> LlamaConfig:
    """Its key heads are split over the mesh, or not, as those of `config` are."""
    sliding_layers = (0, 1) if len(config.sliding_layers) == config.layers else (0,)
    return dataclasses.replace(
        config,
        vocabulary_size=128 * heads,
        width=128,
        heads=heads if config.heads == config.key_heads else 2 * heads,
        key_heads=math.gcd(config.key_heads, heads),
        mlp_width=128 * heads,
        layers=2,
        positions=256,
        sliding_layers=sliding_layers if config.sliding_layers else (),
        window=min(config.window, 64),
    )


LLAMA = Family(
    model_types=(*DEFAULTS, "gemma3"),
    read_config=read_config,
    in_memory=_in_memory,
    read_checkpoint=_read_checkpoint,
    usual_end_id=2,
    build=Llama,
    engine=CausalEngine,
    format=_format,
    split_sizes=lambda config: {"heads": config.heads, "MLP units": config.mlp_width},
    input_flops=_input_flops,
    request_flops=_request_flops,
    reduced_numbers=_reduced_numbers,
    miniature=miniature,
)
