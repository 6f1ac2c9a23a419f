"""Tiny models of Llama's relatives, with every feature in force and windows shorter than inputs.

`make_expected_llamas.py` gives the same folders to PyTorch.
"""

import copy

import numpy as np
import tiny

SIZES = {"vocab_size": tiny.VOCABULARY_SIZE, "hidden_size": 32, "intermediate_size": 48}
SIZES |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
SIZES |= {"max_position_embeddings": 512, "bos_token_id": 2, "eos_token_id": 1, "pad_token_id": 0}
GEMMA = SIZES | {"head_dim": 12, "query_pre_attn_scalar": 7, "sliding_window": 6}
CAPS = {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 4.0}
LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 128}
LLAMA_3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
# As transformers 4 wrote them. The expected values include what transformers 5 writes for each.
CONFIGS = {
    "llama": SIZES
    | {"rope_theta": 500.0, "rope_scaling": LLAMA_3, "attention_bias": True, "mlp_bias": True}
    | {"rms_norm_eps": 0.01, "pretraining_tp": 1, "rope_interleaved": False},
    # One key head is fewer than a mesh's two shards, and two do not divide its rows.
    "mistral": SIZES | {"sliding_window": 6, "num_key_value_heads": 1, "vocab_size": 385},
    # Nor do they divide three key heads.
    "qwen2": SIZES
    | {"hidden_size": 36, "num_attention_heads": 6, "num_key_value_heads": 3}
    | {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1}
    | {"tie_word_embeddings": True},
    "qwen3": SIZES | {"head_dim": 12, "rope_theta": 1e6, "sliding_window": 6},
    "gemma2": GEMMA | CAPS | {"hidden_act": "gelu_pytorch_tanh", "cache_implementation": "hybrid"},
    "gemma3_text": GEMMA
    | {"num_hidden_layers": 3, "sliding_window_pattern": 3, "num_key_value_heads": 1}
    | {"rope_local_base_freq": 50.0, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "t5gemma": {
        "encoder": GEMMA | CAPS | {"hidden_size": 40, "sliding_window": 5, "rope_theta": 300.0},
        "decoder": GEMMA | CAPS | {"num_key_value_heads": 1, "sliding_window": 4},
        "is_encoder_decoder": True,
        # A tied head would repeat one token, and so test little of generation.
        "tie_word_embeddings": False,
        "eos_token_id": 1,
    },
}
# The sizes of Llama 3.1 8B.
LLAMA_8B = {"model_type": "llama", "vocab_size": 128256, "intermediate_size": 14336}
LLAMA_8B |= {"num_key_value_heads": 8, "max_position_embeddings": 131072, "rope_theta": 500000.0}
LLAMA_8B["rope_scaling"] = LLAMA_3 | {"original_max_position_embeddings": 8192}


def model(kind, seed=0):
    """The config and the tensors."""
    config = {"model_type": kind} | copy.deepcopy(CONFIGS[kind])
    if kind == "t5gemma":
        shapes = _stack("model.encoder", kind, config["encoder"])
        shapes |= _stack("model.decoder", kind, config["decoder"], config["encoder"]["hidden_size"])
    else:
        shapes = _stack("model", kind, config)
    if not config.get("tie_word_embeddings", "gemma" in kind):
        head = "lm_head.out_proj.weight" if kind == "t5gemma" else "lm_head.weight"
        shapes[head] = [shape for name, shape in shapes.items() if "embed" in name][-1]
    draws = np.random.RandomState(seed)

    def tensor(name, shape):
        mean = float("norm" in name and "gemma" not in kind)
        if "post_cross_attn" in name:
            mean = -0.7  # Or the input would decide every token of an output alike.
        # Smaller, or a Gemma's tied head would only ever repeat the last token.
        is_scaled_up = "embed" in name and kind.startswith("gemma")
        return draws.normal(mean, 0.1 if is_scaled_up else 0.25, shape).astype(np.float32)

    return config, {name: tensor(name, shape) for name, shape in shapes.items()}


def _stack(body, kind, config, memory_width=None):
    width, mlp = config["hidden_size"], config["intermediate_size"]
    head = config.get("head_dim", width // config["num_attention_heads"])
    inner, of_keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    parts = {"mlp.gate_proj": (mlp, width), "mlp.up_proj": (mlp, width)}
    parts["mlp.down_proj"] = (width, mlp)
    sources = {"self_attn": width} | ({"cross_attn": memory_width} if memory_width else {})
    for name, source in sources.items():
        parts |= {f"{name}.q_proj": (inner, width), f"{name}.o_proj": (width, inner)}
        parts |= {f"{name}.k_proj": (of_keys, source), f"{name}.v_proj": (of_keys, source)}
    biased = {"llama": list(parts), "qwen2": [f"self_attn.{each}_proj" for each in "qkv"]}
    norms = ["input", "post_attention"]
    if kind == "t5gemma":
        norms = [f"{side}_{name}" for side in ("pre", "post") for name in sources]
    if "gemma" in kind:
        norms += ["pre_feedforward", "post_feedforward"]
    parts |= {f"{name}_layernorm": (width,) for name in norms}
    if kind in ("qwen3", "gemma3_text"):
        parts |= {"self_attn.q_norm": (head,), "self_attn.k_norm": (head,)}
    shapes = {"embed_tokens.weight": (config["vocab_size"], width), "norm.weight": (width,)}
    for layer in range(config["num_hidden_layers"]):
        shapes |= {f"layers.{layer}.{name}.weight": shape for name, shape in parts.items()}
        shapes |= {f"layers.{layer}.{name}.bias": parts[name][:1] for name in biased.get(kind, ())}
    return {f"{body}.{name}": shape for name, shape in shapes.items()}


def id_prompts():
    """Those of the other tiny models that fit one shape of step, which keeps compiling short."""
    return [tiny.id_prompts()[n] for n in (0, 1, 2, 4, 5, 6)] + [
        (tiny.id_prompts()[3][0][:30], [option[:20] for option in tiny.id_prompts()[3][1]])
    ]


SMOLLM2, INSTRUCT = "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT_PROMPTS = [
    ("The kettle had boiled, so she made", ["a cup of tea", "a cup of sand", "the bed"]),
    ("Is a whale a fish? Answer yes or no.", ["Yes", "No"]),
    ("\nZoë paid 1,250 € for  two bicycles.\n\nWhat did she buy?", ["Bicycles", "12 eggs"]),
]
