"""The T5 family: transformers' config and weight names for it, and its costs."""

import dataclasses
import re
from functools import partial
from pathlib import Path

from zsg_jax.checkpoints.tensors import Checkpoint, Tensors, with_ties
from zsg_jax.errors import ZsgError
from zsg_jax.families.family import Family
from zsg_jax.models.config import Activation, T5Config
from zsg_jax.models.t5 import T5
from zsg_jax.pipeline.formats import T5Format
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
SHARED, HEAD = "shared.weight", "lm_head.weight"
OF_ENCODER, OF_DECODER = "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"
# A table of the first T5s that no model ever read, and heads for other purposes than text.
UNUSED = r"decoder\.block\.0\.layer\.1\.EncDecAttention\.relative_.*|(v_head|qa_outputs)\..*"
# Other names that transformers takes for a field.
ALIASES = {
    "hidden_size": "d_model",
    "num_attention_heads": "num_heads",
    "num_hidden_layers": "num_layers",
    "head_dim": "d_kv",
}


def without_aliases(fields: Fields, aliases: dict[str, str]) -> Fields:
    return fields | {name: fields[alias] for alias, name in aliases.items() if alias in fields}


def activation_named(name: str) -> Activation:
    if name not in ACTIVATIONS:
        raise ZsgError(f"the activation {name!r} is not supported")
    return ACTIVATIONS[name]


def _scales_outputs(fields: Fields) -> bool:
    """transformers 5 writes `tie_word_embeddings: true` for every T5. It keeps the scaling in a
    field apart, and never scales an mT5."""
    if fields.get("model_type") == "mt5":
        is_older = str(fields.get("transformers_version", "4")).startswith("4")
        return is_older and bool(fields.get("tie_word_embeddings"))
    return bool(fields.get("scale_decoder_outputs", fields.get("tie_word_embeddings", True)))


def _read_config(fields: Fields) -> T5Config:
    fields = without_aliases(fields, ALIASES)
    family = fields.get("model_type", "t5")
    feed_forward = fields.get("feed_forward_proj", "relu" if family == "t5" else "gated-gelu")
    activation = "gelu_new" if feed_forward == "gated-gelu" else feed_forward.removeprefix("gated-")
    scaled = _scales_outputs(fields)
    start_id = fields.get("decoder_start_token_id")
    if start_id is None:
        start_id = fields.get("pad_token_id") or 0
    if start_id not in range(fields["vocab_size"]):
        raise ZsgError(f"decoder_start_token_id is {start_id!r}, which is no token of the model")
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
        start_id=start_id,
    )


def _in_memory(fields: Fields, stored: Tensors) -> Tensors:
    """A file has a tied tensor under any one of its names, or several."""
    tensors = {name: each for name, each in stored.items() if not re.fullmatch(UNUSED, name)}
    tied = [SHARED, OF_ENCODER, OF_DECODER]
    # A head that is saved may be the model's own, whatever the config says.
    may_be_tied = fields.get("tie_word_embeddings", fields.get("model_type") != "mt5")
    if may_be_tied and (HEAD not in tensors or _scales_outputs(fields)):
        tied.append(HEAD)
    return with_ties(tensors, tied)


def _read_checkpoint(fields: Fields, in_memory: Tensors, folder: Path) -> Checkpoint:
    tables = (SHARED, OF_ENCODER, OF_DECODER)
    tensors = {name: each.transposed() for name, each in in_memory.items() if name not in tables}
    config = dataclasses.replace(_read_config(fields), tied_head=False)
    if OF_ENCODER in in_memory:
        tensors[SHARED] = embedding = in_memory[OF_ENCODER]
        if not in_memory[OF_DECODER].equals(embedding):
            tensors[OF_DECODER] = in_memory[OF_DECODER]
            config = dataclasses.replace(config, own_decoder_embedding=True)
        if in_memory.get(HEAD) is embedding:
            del tensors[HEAD]
            config = dataclasses.replace(config, tied_head=True)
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
            return {"embedding": SHARED, "decoder_embedding": OF_DECODER, "head": HEAD}[weight]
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


def _reduced_numbers(config: T5Config, request: Request) -> int:
    """After the embedding, each attention and each MLP."""
    encoder = len(request.input) * (1 + 2 * config.encoder_layers)
    return config.width * (encoder + node_count(request.options) * (1 + 3 * config.decoder_layers))


def _miniature(config: T5Config, heads: int) -> T5Config:
    return dataclasses.replace(
        config,
        vocabulary_size=128 * heads,
        width=128,
        heads=heads,
        mlp_width=128 * heads,
        encoder_layers=2,
        decoder_layers=2,
    )


def _mlp_weights(config: T5Config) -> int:
    return (3 if config.gated else 2) * config.width * config.mlp_width


T5_FAMILY = Family(
    model_types=("t5", "mt5", "umt5"),
    read_config=_read_config,
    in_memory=_in_memory,
    read_checkpoint=_read_checkpoint,
    usual_end_id=1,
    build=T5,
    engine=EncoderDecoderEngine,
    format=lambda vocabulary, settings, _: T5Format(vocabulary, settings),
    split_sizes=lambda config: {"heads": config.heads, "MLP units": config.mlp_width},
    input_flops=_input_flops,
    request_flops=_request_flops,
    reduced_numbers=_reduced_numbers,
    miniature=_miniature,
)
