"""LoRA adapters. A base is a tiny model less the adapter's change, worked by hand, so the two
together must give what PyTorch gave for that model."""

import json
import shutil

import numpy as np
import pytest
import tiny
from conftest import results_of
from safetensors.numpy import save_file
from test_checkpoints import INPUTS, OPTIONS, assert_scores

import zsg_jax
from zsg_jax import ZsgError
from zsg_jax.checkpoints import tensors

QUERY = "encoder.block.1.layer.0.SelfAttention.q"
DOWN = "decoder.block.0.layer.2.DenseReluDense.wo"


def factors(module, inputs, outputs, rank):
    """peft's two tensors, and their product with the outputs first."""
    draws = np.random.RandomState(inputs + outputs)
    a, b = (draws.normal(0, 0.2, size).astype("f") for size in ((rank, inputs), (outputs, rank)))
    is_table = module.endswith(("wte", "embed_tokens"))
    names = ("embedding_A", "embedding_B") if is_table else ("A.weight", "B.weight")
    return {f"{module}.lora_{name}": each for name, each in zip(names, (a, b), strict=True)}, b @ a


def save_adapter(folder, base, saved, **fields):
    folder.mkdir(parents=True, exist_ok=True)
    usual = {"peft_type": "LORA", "r": 2, "lora_alpha": 6, "base_model_name_or_path": str(base)}
    (folder / "adapter_config.json").write_text(json.dumps(usual | {"use_dora": False} | fields))
    named = {f"base_model.model.{name}": tensor for name, tensor in saved.items()}
    save_file(named, folder / "adapter_model.safetensors")
    return folder


@pytest.fixture
def adapter(make_t5, tmp_path):
    saved, change = factors(QUERY, 24, 32, 2)

    def take_away(_, weights):
        weights[f"{QUERY}.weight"] -= 3 * change

    return save_adapter(
        tmp_path / "adapter", make_t5(edit=take_away, folder=tmp_path / "base"), saved
    )


def edit(adapter, **fields):
    file = adapter / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


@pytest.mark.parametrize(("use_rslora", "scales"), [(False, (3, 2.5)), (True, (6 / 2**0.5, 5))])
def test_patterns_rslora_and_a_saved_head(tmp_path, use_rslora, scales):
    config, weights = tiny.t5()
    saved = {"lm_head.weight": weights["lm_head.weight"].copy()}
    weights["lm_head.weight"] *= 0.5
    for sizes, scale in zip([(QUERY, 24, 32, 2), (DOWN, 40, 24, 4)], scales, strict=True):
        pair, change = factors(*sizes)
        saved |= pair
        weights[f"{sizes[0]}.weight"] -= scale * change
    fields = {"rank_pattern": {"o": 9, "wo": 4}, "alpha_pattern": {r"layer\.2\..*": 10}}
    fields |= {"use_rslora": use_rslora, "modules_to_save": ["lm_head"]}
    base = tiny.save(tmp_path / "base", config, weights)
    assert_scores(save_adapter(tmp_path / "adapter", base, saved, **fields))


def test_gpt2s_fused_and_square_layers_its_embedding_and_a_bias(tmp_path):
    config, weights = tiny.gpt2()
    saved = {"transformer.h.0.mlp.c_fc.base_layer.bias": weights["h.0.mlp.c_fc.bias"].copy()}
    weights["h.0.mlp.c_fc.bias"] *= 0
    for module, sizes in {"h.0.attn.c_attn": (32, 96), "h.1.attn.c_proj": (32, 32)}.items():
        pair, change = factors(f"transformer.{module}", *sizes, 2)
        saved |= pair
        weights[f"{module}.weight"] -= 3 * change.T
    # The embedding's change does not reach the head that was tied to it, which has its own.
    pair, change = factors("transformer.wte", 384, 32, 2)
    a, b = pair.values()
    saved |= pair | {"lm_head.lora_A.weight": b.T.copy(), "lm_head.lora_B.weight": a.T.copy()}
    weights["wte.weight"] -= 3 * change.T
    base = tiny.save(tmp_path / "base", config, weights)
    assert_scores(save_adapter(tmp_path / "adapter", base, saved), "gpt2")


@pytest.mark.parametrize("is_copy", [False, True])
def test_a_saved_embedding_keeps_its_ties_unless_it_is_a_module_to_save(tmp_path, is_copy):
    config, weights = tiny.t5("t5_1_0")
    table = weights["shared.weight"]
    if is_copy:
        saved = {"shared.weight": table * 2}  # No layer reads this copy.
    else:  # The base had fewer rows.
        saved, weights["shared.weight"], config["vocab_size"] = (
            {"shared.weight": table},
            table[:9],
            9,
        )
    base = tiny.save(tmp_path / "base", config, weights)
    fields = {"modules_to_save": ["shared"] if is_copy else None}
    assert_scores(save_adapter(tmp_path / "adapter", base, saved, **fields), "t5_1_0")


def test_a_base_that_has_moved_is_given_by_a_flag(adapter, tmp_path, task_file, zsg):
    moved = (tmp_path / "base").rename(tmp_path / "moved")
    with pytest.raises(ZsgError, match=r"no model at .*base.*`adapter_base`"):
        zsg_jax.load(adapter)
    assert_scores(adapter, adapter_base=moved)
    zsg("eval", "--model", adapter, "--adapter-base", moved, "--tasks", task_file, "--out", "run")
    assert results_of(tmp_path / "run")["model"]["adapter_base"] == str(moved)
    with pytest.raises(ZsgError, match=r"has no adapter_config\.json"):
        zsg_jax.load(moved, adapter_base=moved)


def test_an_adapter_beside_weights_needs_a_choice(adapter, tmp_path):
    shutil.copytree(tmp_path / "base", adapter, dirs_exist_ok=True)
    with pytest.raises(ZsgError, match=r"both model\.safetensors and an adapter"):
        zsg_jax.load(adapter)
    assert_scores(adapter, adapter_base=adapter / "model.safetensors")
    alone, base = (
        zsg_jax.load(each) for each in (adapter / "model.safetensors", tmp_path / "base")
    )
    assert alone.score_ids(INPUTS[:2], OPTIONS[:2]) == base.score_ids(INPUTS[:2], OPTIONS[:2])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"peft_type": "IA3"}, "peft_type = 'IA3'"),
        ({"use_dora": True}, "use_dora"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"task_type": "SEQ_CLS"}, "SEQ_CLS"),
        ({"a_later_kind": [1]}, "a_later_kind"),
        ({"r": 4}, "its rank is 4"),
    ],
)
def test_other_kinds_are_refused_by_name(adapter, fields, message):
    edit(adapter, **fields)
    with pytest.raises(ZsgError, match=message):
        zsg_jax.load(adapter)


def test_an_adapter_of_another_base_is_refused(adapter, gpt2_folder):
    with pytest.raises(ZsgError, match=r"SelfAttention\.q\.weight, but the base model has no such"):
        zsg_jax.load(adapter, adapter_base=gpt2_folder)


def test_a_sweep_reads_its_base_once(adapter, tmp_path, task_file, monkeypatch):
    for step in (1, 2, 3):
        edit(shutil.copytree(adapter, tmp_path / f"steps/checkpoint-{step}"), lora_alpha=step)
    reads, read_range = [], tensors.read_range
    monkeypatch.setattr(tensors, "read_range", lambda *at: reads.append(at) or read_range(*at))
    zsg_jax.evaluate(tmp_path / "steps", task_file, restore="all", out="run", input_eos=False)
    of_base = [at for at in reads if at[0].name == "model.safetensors"]
    assert len(of_base) == len(set(of_base)) > 0
    steps = (json.loads(file.read_text()) for file in tmp_path.glob("run/results.step_*.json"))
    assert len({step["model"]["weights_fingerprint"] for step in steps}) == 3


def test_an_adapter_and_its_base_from_the_hub_and_staged(adapter, tmp_path, task_file, web, zsg):
    edit(adapter, base_model_name_or_path="someone/base")
    web.add_model("someone/base", tmp_path / "base")
    web.add_model("someone/adapter", adapter)
    assert_scores("someone/adapter")
    zsg("stage", "--model", "someone/adapter", "--tasks", task_file, "--out", "copy")
    assert_scores(tmp_path / "copy/model")
