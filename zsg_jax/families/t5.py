"""The T5 family: transformers' config and weight names for it, and its costs."""

import dataclasses
import re
from functools import partial
from pathlib import Path

from zsg_jax.checkpoints.tensors import Checkpoint, StoredTensor
from zsg_jax.errors import ZsgError
from zsg_jax.families.family import Family
from zsg_jax.models.config import Activation, T5Config
from zsg_jax.models.t5 import T5
from zsg_jax.pipeline.preparation import T5Format
from zsg_jax.records import Fields, Request
from zsg_jax.scoring.encoder_decoder import EncoderDecoderEngine
from zsg_jax.scoring.option_tree import node_count

ACTIVATIONS: dict[str, Activation] = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "silu": "silu",
    "swish": "silu",
}
EMBEDDINGS = ("shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
# The first T5 checkpoints carry this table, which no model ever read.
UNUSED = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"


def activation_named(name: str) -> Activation:
    if name not in ACTIVATIONS:
        raise ZsgError(f"the activation {name!r} is not supported")
    return ACTIVATIONS[name]


def _read_config(fields: Fields) -> T5Config:
    family = fields.get("model_type", "t5")
    feed_forward = fields.get("feed_forward_proj", "relu" if family == "t5" else "gated-gelu")
    activation = "gelu_new" if feed_forward == "gated-gelu" else feed_forward.removeprefix("gated-")
    # transformers 5 writes `tie_word_embeddings: true` for every T5, and keeps the scaling apart.
    scaled = fields.get("scale_decoder_outputs", fields.get("tie_word_embeddings", True))
    scaled = bool(scaled) and family != "mt5"
    return T5Config(
        vocabulary_size=fields["vocab_size"],
        width=fields["d_model"],
        heads=fields["num_heads"],
        head_size=fields["d_kv"],
        mlp_width=fields["d_ff"],
        encoder_layers=fields["num_layers"],
        decoder_layers=fields.get("num_decoder_layers") or fields["num_layers"],
        activation=activation_named(fields.get("dense_act_fn", activation)),
        gated=fields.get("is_gated_act", feed_forward.startswith("gated-")),
        tied_head=scaled,
        scale_outputs=scaled,
        bias_per_layer=family == "umt5",
        position_buckets=fields.get("relative_attention_num_buckets", 32),
        max_distance=fields.get("relative_attention_max_distance", 128),
        norm_epsilon=fields.get("layer_norm_epsilon", 1e-6),
    )


def _read_checkpoint(fields: Fields, stored: dict[str, StoredTensor], folder: Path) -> Checkpoint:
    stored.pop(UNUSED, None)
    embeddings = [stored.pop(name) for name in EMBEDDINGS if name in stored]
    tensors = {name: tensor.transposed() for name, tensor in stored.items()}
    if embeddings:
        tensors["shared.weight"] = embeddings[0]
    # The head comes from the tensors. It is missing only if the config says that it is not tied.
    tied = fields.get("tie_word_embeddings", True) and "lm_head.weight" not in tensors
    config = dataclasses.replace(_read_config(fields), tied_head=tied)
    return Checkpoint(config, tensors, partial(_name_of, config), folder)


def _name_of(config: T5Config, weight: str, layer: int) -> str:
    stack, _, rest = weight.partition(".")
    block = f"{stack}.block.{layer}.layer"
    mlp = f"{block}.{1 if stack == 'encoder' else 2}"
    attention = {
        "self_attention": f"{block}.0.SelfAttention",
        "cross_attention": f"{block}.1.EncDecAttention",
    }
    match rest.split("."):
        case [""]:
            name = {"embedding": "shared", "head": "lm_head"}[weight]
        case ["norm", "scale"]:
            name = f"{stack}.final_layer_norm"
        case [*_, "position_bias", "table"]:
            name = f"{attention['self_attention']}.relative_attention_bias"
        case ["layers", "mlp", "norm", "scale"]:
            name = f"{mlp}.layer_norm"
        case ["layers", "mlp", part]:
            matrices = {"gate": "wi_0", "up": "wi_1" if config.gated else "wi", "down": "wo"}
            name = f"{mlp}.DenseReluDense.{matrices[part]}"
        case ["layers", kind, "norm", "scale"]:
            name = re.sub(r"\w+$", "layer_norm", attention[kind])
        case ["layers", kind, part]:
            name = f"{attention[kind]}.{part[0]}"
    return f"{name}.weight"


def _input_flops(config: T5Config, length: int) -> int:
    inner = config.heads * config.head_size
    per_token = 4 * config.width * inner + _mlp_weights(config) + 2 * length * inner
    return 2 * config.encoder_layers * length * per_token


def _request_flops(config: T5Config, request: Request) -> int:
    length, nodes = len(request.input), node_count(request.options)
    width, inner = config.width, config.heads * config.head_size
    per_node = 6 * width * inner + _mlp_weights(config)
    projected = 2 * length * inner * (width + nodes)
    folded = 2 * nodes * width * (inner + config.heads * length)
    decoder = 2 * config.decoder_layers * (nodes * per_node + min(projected, folded))
    return _input_flops(config, length) + decoder + 2 * nodes * width * config.vocabulary_size


def _mlp_weights(config: T5Config) -> int:
    return (3 if config.gated else 2) * config.width * config.mlp_width


T5_FAMILY = Family(
    model_types=("t5", "mt5", "umt5"),
    read_config=_read_config,
    read_checkpoint=_read_checkpoint,
    build=T5,
    engine=EncoderDecoderEngine,
    format=lambda vocabulary, settings, _: T5Format(vocabulary, settings),
    split_sizes=lambda config: {
        "heads": config.heads,
        "MLP units": config.mlp_width,
        "vocabulary rows": config.vocabulary_size,
    },
    input_flops=_input_flops,
    request_flops=_request_flops,
)
