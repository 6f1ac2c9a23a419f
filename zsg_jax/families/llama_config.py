"""The config.json of Llama and its relatives, as transformers 4 and 5 write it."""

import re

from zsg_jax.errors import ZsgError
from zsg_jax.families.t5 import activation_named
from zsg_jax.models.config import LlamaConfig, Rotary
from zsg_jax.records import Fields

FULL, SLIDING = "full_attention", "sliding_attention"
# The fields that each model type has in transformers, with the values that a file may leave out.
_LLAMA: Fields = {
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": None,
    "head_dim": None,
    "hidden_act": "silu",
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
    "layer_types": None,
    "rope_theta": 10_000.0,
    "rope_scaling": None,
    "rope_parameters": None,
}
_MISTRAL = _LLAMA | {
    "intermediate_size": 14336,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "sliding_window": 4096,
}
_QWEN = _LLAMA | {
    "vocab_size": 151936,
    "intermediate_size": 22016,
    "num_key_value_heads": 32,
    "max_position_embeddings": 32768,
    "use_sliding_window": False,
    "sliding_window": 4096,
    "max_window_layers": 28,
}
_GEMMA = _LLAMA | {
    "vocab_size": 256000,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
    "attention_bias": False,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
    "final_logit_softcapping": None,
}
DEFAULTS: dict[str, Fields] = {
    "llama": _LLAMA | {"attention_bias": False, "mlp_bias": False},
    "mistral": _MISTRAL,
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"head_dim": 128, "attention_bias": False},
    "gemma2": _GEMMA | {"final_logit_softcapping": 30.0, "attn_logit_softcapping": 50.0},
    "gemma3_text": _GEMMA
    | {
        "vocab_size": 262208,
        "max_position_embeddings": 131072,
        "sliding_window_pattern": 6,
        "rope_theta": 1_000_000.0,
        "rope_local_base_freq": 10_000.0,
    },
}
# Files also carry notes from all kinds of tools. Another field is refused if it is set and its name
# speaks of the computation, unless it is about training or kernels, or repeats what we read.
COMPUTATION = re.compile(
    "alibi|att(entio)?n|bias|cap|clip|embed|expert|head|layer|logit|mlp|moe|multiplier|norm|"
    "parallel|qk|residual|rope|rotary|scal|window|activation"
)
HARMLESS = re.compile(
    r"_.*|output_.*|.*(dropout|flash|implementation|_id|_path).*|sliding_window_size|"
    "cross_attention_hidden_size"
)
# The only values that are supported.
FIXED = {"is_causal": True, "partial_rotary_factor": 1}
ROTARY_FIELDS = {
    "default": set(),
    "linear": {"factor"},
    "llama3": {"factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"},
}


def read_config(given: Fields) -> LlamaConfig:
    if given["model_type"] == "gemma3":
        return _text_model(given)
    kind = given["model_type"]
    _refuse_others(given, DEFAULTS[kind])
    fields = DEFAULTS[kind] | {name: given[name] for name in DEFAULTS[kind] if name in given}
    is_gemma, has_biases = kind.startswith("gemma"), bool(fields.get("attention_bias"))
    width, heads = _count(fields, "hidden_size"), _count(fields, "num_attention_heads")
    key_heads = _count(fields, "num_key_value_heads", heads)
    head_size = _count(fields, "head_dim", width // heads)
    if heads % key_heads:
        raise ZsgError(f"num_key_value_heads, {key_heads}, does not divide the {heads} heads")
    if head_size % 2:
        raise ZsgError(f"head_dim is {head_size}, but rotary positions need an even number")
    sliding_layers = _sliding_layers(kind, fields)
    return LlamaConfig(
        vocabulary_size=_count(fields, "vocab_size"),
        width=width,
        heads=heads,
        key_heads=key_heads,
        head_size=head_size,
        mlp_width=_count(fields, "intermediate_size"),
        layers=_count(fields, "num_hidden_layers"),
        positions=_count(fields, "max_position_embeddings"),
        query_scale=(_number(fields, "query_pre_attn_scalar") if is_gemma else head_size) ** -0.5,
        activation=activation_named(fields["hidden_activation" if is_gemma else "hidden_act"]),
        norm_epsilon=_number(fields, "rms_norm_eps"),
        tied_head=bool(fields["tie_word_embeddings"]),
        rotary=_rotary(kind, fields, FULL),
        sliding_layers=sliding_layers,
        window=_count(fields, "sliding_window") if sliding_layers else 0,
        sliding_rotary=_rotary(kind, fields, SLIDING) if kind == "gemma3_text" else None,
        projection_biases=has_biases or kind == "qwen2",
        output_bias=has_biases,
        mlp_biases=bool(fields.get("mlp_bias")),
        head_norms=kind in ("qwen3", "gemma3_text"),
        output_norms=is_gemma,
        norms_add_one=is_gemma,
        scales_embedding=is_gemma,
        attention_cap=_cap(fields, "attn_logit_softcapping"),
        logit_cap=_cap(fields, "final_logit_softcapping"),
    )


def _text_model(given: Fields) -> LlamaConfig:
    """That of a Gemma 3 which also reads images."""
    text = given.get("text_config") or {}
    if text.get("final_logit_softcapping"):
        raise ZsgError("text_config.final_logit_softcapping is not supported in a gemma3 model")
    is_tied = given.get("tie_word_embeddings", True)
    return read_config(text | {"model_type": "gemma3_text", "tie_word_embeddings": is_tied})


def _refuse_others(given: Fields, known: Fields) -> None:
    for name, value in given.items():
        if name in FIXED:
            is_refused = value not in (None, FIXED[name])
        else:
            is_other = name not in known and not HARMLESS.fullmatch(name)
            is_refused = bool(value and is_other and COMPUTATION.search(name))
        if is_refused:
            raise ZsgError(f"{name} = {value!r:.80} is not supported in this kind of model")


def _sliding_layers(kind: str, fields: Fields) -> tuple[int, ...]:
    layers = range(_count(fields, "num_hidden_layers"))
    has_window = fields.get("sliding_window") and fields.get("use_sliding_window", True)
    if (types := fields["layer_types"]) is not None:
        supported = (FULL, SLIDING) if has_window else (FULL,)
        if others := [each for each in types if each not in supported]:
            raise ZsgError(
                f"layer_types has {others[0]!r}, but with these settings only "
                f"{' and '.join(supported)} is supported"
            )
        if len(types) != len(layers):
            raise ZsgError(f"layer_types names {len(types)} layers, but there are {len(layers)}")
        return tuple(layer for layer in layers if types[layer] == SLIDING)
    if not has_window:
        return ()
    if kind.startswith("gemma"):
        period = _count(fields, "sliding_window_pattern", 2)
        return tuple(layer for layer in layers if (layer + 1) % period)
    return tuple(layer for layer in layers if layer >= fields.get("max_window_layers", 0))


def _rotary(kind: str, fields: Fields, layer_type: str) -> Rotary:
    """transformers 4 has `rope_theta` and `rope_scaling`, and 5 both in `rope_parameters`."""
    newer, older = fields["rope_parameters"] or {}, fields["rope_scaling"] or {}
    if kind != "gemma3_text":
        own = older or newer
        if older and newer and older | newer != newer:
            raise ZsgError("rope_scaling and rope_parameters disagree. Keep one of them")
        own = {"rope_theta": fields["rope_theta"]} | newer | own
    elif others := newer.keys() - {FULL, SLIDING}:
        raise ZsgError(f"rope_parameters has {min(others)}, where Gemma 3 has a kind of layer")
    elif layer_type == FULL:
        own = {"rope_theta": fields["rope_theta"]} | (newer.get(FULL) or {}) | older
    else:
        own = {"rope_theta": fields["rope_local_base_freq"]} | (newer.get(SLIDING) or {})
    place = "rope_scaling" if older else "rope_parameters"
    scaling = own.get("rope_type", own.get("type", "default"))
    if scaling not in ROTARY_FIELDS:
        raise ZsgError(
            f"{place} has the rope_type {scaling!r}, which is not supported. "
            f"These are: {', '.join(ROTARY_FIELDS)}"
        )
    for name in sorted(own.keys() - ROTARY_FIELDS[scaling] - {"rope_type", "type", "rope_theta"}):
        if own[name] not in (None, FIXED.get(name)):
            raise ZsgError(f"{name} = {own[name]!r:.80} in {place} is not supported")
    base = _number(own, "rope_theta")
    if scaling == "default":
        return Rotary(base)
    if scaling == "linear":
        return Rotary(base, _number(own, "factor"))
    turns = _number(own, "low_freq_factor"), _number(own, "high_freq_factor")
    if turns[0] > turns[1]:
        raise ZsgError(f"{place} has a low_freq_factor above its high_freq_factor")
    trained = _count(own, "original_max_position_embeddings", fields["max_position_embeddings"])
    return Rotary(base, _number(own, "factor"), turns, trained)


def _cap(fields: Fields, name: str) -> float | None:
    return None if fields.get(name) is None else _number(fields, name)


def _number(fields: Fields, name: str) -> float:
    if type(fields[name]) not in (int, float) or not fields[name] > 0:
        raise ZsgError(f"{name} is {fields[name]!r:.80}, and not a number above 0")
    return float(fields[name])


def _count(fields: Fields, name: str, usual: int | None = None) -> int:
    value = usual if fields.get(name) is None else fields[name]
    if type(value) is not int or value < 1:
        raise ZsgError(f"{name} is {value!r:.80}, and not a whole number above 0")
    return value
