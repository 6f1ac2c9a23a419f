"""T5Gemma: transformers' config and weight names for it, and its costs."""

import dataclasses
from pathlib import Path

from zsg_jax.checkpoints.tensors import Checkpoint, Tensors, with_ties
from zsg_jax.checkpoints.vocabulary import Vocabulary
from zsg_jax.errors import ZsgError, located
from zsg_jax.families import llama, llama_config
from zsg_jax.families.family import Family
from zsg_jax.models.config import LlamaConfig, T5GemmaConfig
from zsg_jax.models.t5gemma import T5Gemma
from zsg_jax.pipeline.formats import T5GemmaFormat
from zsg_jax.records import Fields, Request
from zsg_jax.scoring.encoder_decoder import EncoderDecoderEngine
from zsg_jax.scoring.option_tree import node_count
from zsg_jax.settings import ModelSettings

HEAD, OF_DECODER = "lm_head.out_proj.weight", "model.decoder.embed_tokens.weight"
TABLES = {
    "embedding": "model.encoder.embed_tokens.weight",
    "decoder_embedding": OF_DECODER,
    "head": HEAD,
}
NAMES = llama.GEMMA_NAMES | {
    "self_attention.norm": "pre_self_attn_layernorm",
    "self_attention.output_norm": "post_self_attn_layernorm",
    "cross_attention.norm": "pre_cross_attn_layernorm",
    "cross_attention.query": "cross_attn.q_proj",
    "cross_attention.key": "cross_attn.k_proj",
    "cross_attention.value": "cross_attn.v_proj",
    "cross_attention.out": "cross_attn.o_proj",
    "cross_attention.output_norm": "post_cross_attn_layernorm",
}
USUAL_START_ID = 2


def _read_config(fields: Fields) -> T5GemmaConfig:
    if not fields.get("is_encoder_decoder", True):
        raise ZsgError("is_encoder_decoder is false: an encoder alone cannot score text")
    encoder, decoder = _half(fields, "encoder"), _half(fields, "decoder")
    for name, of in (("vocab_size", "vocabulary_size"), ("hidden_activation", "activation")):
        if getattr(encoder, of) != getattr(decoder, of):
            raise ZsgError(f"an encoder and a decoder that differ in {name} are not supported")
    # Training starts the decoder with this token, whatever the settings for generation say.
    start_id = fields["decoder"].get("bos_token_id", USUAL_START_ID)
    if start_id not in range(decoder.vocabulary_size):
        raise ZsgError(f"decoder.bos_token_id is {start_id!r}, which is no token of the model")
    if fields.get("decoder_start_token_id") not in (None, start_id):
        raise ZsgError("decoder_start_token_id and decoder.bos_token_id differ")
    # This window, unlike a decoder's, includes the token that is as far away as its size.
    encoder = dataclasses.replace(encoder, window=encoder.window + 1)
    return T5GemmaConfig(encoder, decoder, decoder.activation, start_id)


def _half(fields: Fields, name: str) -> LlamaConfig:
    is_tied = fields.get("tie_word_embeddings", True)
    own = fields[name] | {"model_type": "gemma2", "tie_word_embeddings": is_tied}
    with located(f"in its {name}"):
        return llama_config.read_config(own)


def _in_memory(fields: Fields, stored: Tensors) -> Tensors:
    is_tied = fields.get("tie_word_embeddings", True)
    return with_ties(stored, (OF_DECODER, HEAD)) if is_tied else stored


def _read_checkpoint(fields: Fields, in_memory: Tensors, folder: Path) -> Checkpoint:
    config, tensors = _read_config(fields), llama.in_our_layout(in_memory, HEAD, OF_DECODER)
    is_tied = HEAD in in_memory and HEAD not in tensors
    decoder = dataclasses.replace(config.decoder, tied_head=is_tied)
    return Checkpoint(dataclasses.replace(config, decoder=decoder), tensors, _name_of, folder)


def _name_of(weight: str, layer: int) -> str:
    if weight in TABLES:
        return TABLES[weight]
    return f"model.{weight.partition('.')[0]}.{llama.name_in_stack(weight, layer, NAMES)}"


def _format(vocabulary: Vocabulary, settings: ModelSettings, _: T5GemmaConfig) -> T5GemmaFormat:
    llama.refuse_bare(vocabulary)
    return T5GemmaFormat(vocabulary, settings)


def _split_sizes(config: T5GemmaConfig) -> dict[str, int]:
    return {
        "encoder heads": config.encoder.heads,
        "encoder MLP units": config.encoder.mlp_width,
        "decoder heads": config.decoder.heads,
        "decoder MLP units": config.decoder.mlp_width,
    }


def _input_flops(config: T5GemmaConfig, length: int) -> int:
    return llama.stack_flops(config.encoder, length, length)


def _request_flops(config: T5GemmaConfig, request: Request) -> int:
    decoder, length, nodes = config.decoder, len(request.input), node_count(request.options)
    inner = decoder.heads * decoder.head_size
    projected = length * (config.width * decoder.key_heads * decoder.head_size + nodes * inner)
    folded = nodes * config.width * (inner + decoder.heads * length)
    across = 4 * decoder.layers * (nodes * decoder.width * inner + min(projected, folded))
    head = 2 * nodes * decoder.width * decoder.vocabulary_size
    return _input_flops(config, length) + llama.stack_flops(decoder, nodes, 0) + across + head


def _reduced_numbers(config: T5GemmaConfig, request: Request) -> int:
    """After the embeddings, each attention and each MLP."""
    encoder, decoder = config.encoder, config.decoder
    of_input = len(request.input) * encoder.width * (1 + 2 * encoder.layers)
    return of_input + node_count(request.options) * decoder.width * (1 + 3 * decoder.layers)


def _miniature(config: T5GemmaConfig, heads: int) -> T5GemmaConfig:
    encoder, decoder = (llama.miniature(half, heads) for half in (config.encoder, config.decoder))
    return T5GemmaConfig(encoder, decoder, config.activation, USUAL_START_ID)


T5GEMMA = Family(
    model_types=("t5gemma",),
    read_config=_read_config,
    in_memory=_in_memory,
    read_checkpoint=_read_checkpoint,
    usual_end_id=1,
    build=T5Gemma,
    engine=EncoderDecoderEngine,
    format=_format,
    split_sizes=_split_sizes,
    input_flops=_input_flops,
    request_flops=_request_flops,
    reduced_numbers=_reduced_numbers,
    miniature=_miniature,
)
