"""Tiny models with seeded random weights, in transformers' layout. Needs only NumPy to make them.

`make_expected.py` gives the same folders to PyTorch, and records what that makes of them.
"""

import json
from pathlib import Path

import numpy as np

VOCABULARY_SIZE = 384
T5_VARIANTS = {
    "t5_1_1": {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
    "t5_1_0": {"feed_forward_proj": "relu"},
    "ul2": {"feed_forward_proj": "gated-silu", "tie_word_embeddings": False},
    "mt5": {"model_type": "mt5", "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
    "umt5": {"model_type": "umt5", "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
}
DEMO = Path(__file__).parents[1] / "zsg_jax/tasks/demo"


def t5(variant="t5_1_1", seed=0, vocabulary_size=VOCABULARY_SIZE):
    """The config and the tensors."""
    sizes = {"d_model": 24, "num_heads": 4, "d_kv": 8, "d_ff": 40, "num_layers": 2}
    config = {"model_type": "t5", "vocab_size": vocabulary_size, "num_decoder_layers": 3}
    config |= sizes | {"decoder_start_token_id": 0} | T5_VARIANTS[variant]
    shapes = {"shared": (vocabulary_size, 24)}
    if variant != "t5_1_0":
        shapes["lm_head"] = (vocabulary_size, 24)
    for stack, layers in (("encoder", 2), ("decoder", 3)):
        shapes[f"{stack}.final_layer_norm"] = (24,)
        parts = ["SelfAttention", *["EncDecAttention"] * (stack == "decoder"), "DenseReluDense"]
        for layer in range(layers):
            for number, part in enumerate(parts):
                at = f"{stack}.block.{layer}.layer.{number}"
                shapes[f"{at}.layer_norm"] = (24,)
                if part == "DenseReluDense":
                    inputs = ["wi"] if variant == "t5_1_0" else ["wi_0", "wi_1"]
                    matrices = dict.fromkeys(inputs, (40, 24)) | {"wo": (24, 40)}
                else:
                    matrices = dict.fromkeys("qkv", (32, 24)) | {"o": (24, 32)}
                if number == 0 and (layer == 0 or variant == "umt5"):
                    matrices["relative_attention_bias"] = (32, 4)
                shapes |= {f"{at}.{part}.{name}": shape for name, shape in matrices.items()}
    return config, _drawn({f"{name}.weight": shape for name, shape in shapes.items()}, seed)


def gpt2(seed=0):
    config = {"model_type": "gpt2", "vocab_size": VOCABULARY_SIZE, "n_positions": 512}
    config |= {"n_embd": 32, "n_head": 4, "n_layer": 2, "bos_token_id": 0, "eos_token_id": 0}
    shapes = {"wte.weight": (VOCABULARY_SIZE, 32), "wpe.weight": (512, 32)}
    linears = {
        "attn.c_attn": (32, 96),
        "attn.c_proj": (32, 32),
        "mlp.c_fc": (32, 128),
        "mlp.c_proj": (128, 32),
    }
    parts = {
        f"h.{n}.{name}": shape
        for n in (0, 1)
        for name, shape in (linears | {"ln_1": (32,), "ln_2": (32,)}).items()
    }
    for name, shape in (parts | {"ln_f": (32,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return config, _drawn(shapes, seed)


def save(folder, config, tensors):
    from safetensors.numpy import save_file  # The environment that compiles for GPUs lacks it.

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def id_prompts():
    """Inputs past 128 tokens and options past 32, options that share a beginning, and one that is
    the beginning of another."""
    draws = np.random.RandomState(7)

    def ids(length):
        return draws.randint(2, VOCABULARY_SIZE, length).tolist()

    stem, trunk = ids(5), ids(60)
    return [
        (ids(1), [[1]]),
        (ids(9), [[*ids(1), 1], [*ids(2), 1], ids(1)]),
        (ids(140), [[*stem, 1], stem, [*stem, *ids(4), 1], stem[:2] + ids(3)]),
        (ids(300), [ids(40), ids(150)]),
        (trunk + ids(10), [ids(2), ids(3)]),
        (trunk + ids(20), [ids(2), ids(3)]),
        (trunk, [ids(2), ids(3)]),
    ]


def title_tables():
    """What title training adds: three markers, three types, and the answer's positions."""
    draws = np.random.RandomState(3)
    return [draws.normal(0, 0.2, (rows, 32)).astype(np.float32) for rows in (3, 3, 512)]


def title_prompts():
    """A question and a text between their markers, and two answers."""
    draws = np.random.RandomState(8)

    def ids(length):
        return [*draws.randint(1, VOCABULARY_SIZE, length).tolist(), 0]

    return [([384, *ids(n), 385, *ids(2 * n), 386], [ids(3), ids(1)]) for n in (2, 9, 14, 16)]


def demo_sentences():
    lines = (
        line
        for name in ("completion", "inference", "word_sense")
        for line in (DEMO / f"{name}.csv").read_text().splitlines()[1:]
    )
    return list(
        dict.fromkeys(
            cell
            for line in lines
            for cell in line.split(",")
            if cell.endswith(".") and cell[0].isupper()
        )
    )


def generation_prompts():
    frames = (
        "{}",
        "translate English to German: {}",
        "{} What happened next?",
        "Question: {} Why?\nAnswer:",
        "Summary: {} And",
    )
    return [frames[n % 5].format(sentence) for n, sentence in enumerate(demo_sentences()[::2][:50])]


def _drawn(shapes, seed):
    # RandomState's stream is frozen, unlike that of NumPy's newer generators.
    draws = np.random.RandomState(seed)

    def tensor(name, shape):
        if len(shape) == 1:
            return draws.normal(name.endswith("weight"), 0.2, shape)
        return draws.normal(0, 1 if "shared" in name or "relative" in name else 0.2, shape)

    return {name: tensor(name, shape).astype(np.float32) for name, shape in shapes.items()}
