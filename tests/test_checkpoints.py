"""Every format gives the scores that PyTorch gives for the same tensors."""

import json
import os
import pickle
import socket

import formats
import ml_dtypes
import numpy as np
import pytest
import tiny
from conftest import EXPECTED, FLAN_SMALL, finish, start
from safetensors.numpy import save_file

import zsg_jax
from zsg_jax import ZsgError
from zsg_jax.checkpoints import tensors
from zsg_jax.loading.finding import find_models
from zsg_jax.loading.load import load
from zsg_jax.settings import ModelSettings

INPUTS, OPTIONS = zip(*tiny.id_prompts(), strict=True)


def assert_scores(folder, variant="t5_1_1", **flags):
    scores = zsg_jax.load(folder, **flags).score_ids(INPUTS[:3], OPTIONS[:3])
    np.testing.assert_allclose(
        np.concatenate(scores), np.concatenate(EXPECTED[variant]["scores"][:3]), atol=5e-4, rtol=0
    )


@pytest.mark.parametrize("style", ["kvstore", "path", "placeholder"])
def test_t5x_in_many_chunks_and_the_latest_of_a_folder(tmp_path, style):
    formats.write_t5x(tmp_path / "checkpoint_900", tiny.t5(seed=1)[1], style)
    formats.write_t5x(tmp_path / "checkpoint_1000", tiny.t5()[1], style)
    (tmp_path / "checkpoint_2000.tmp-17").mkdir()
    assert_scores(tmp_path)


def test_t5x_in_one_file_a_step(tmp_path):
    formats.write_t5x_file(tmp_path / "checkpoint_1", tiny.t5()[1])
    formats.write_t5x_file(tmp_path / "checkpoint_2", tiny.t5(seed=1)[1])
    assert_scores(tmp_path / "checkpoint_1")
    assert [source.step for source in find_models(ModelSettings(model=tmp_path))] == [1, 2]


def test_t5x_with_bfloat16_stored_as_uint16(tmp_path):
    rounded = {name: each.astype(ml_dtypes.bfloat16) for name, each in tiny.t5()[1].items()}
    formats.write_t5x(tmp_path / "bits", {k: v.view(np.uint16) for k, v in rounded.items()})
    formats.write_t5x(tmp_path / "wide", {k: v.astype("f") for k, v in rounded.items()})
    bits, wide = (zsg_jax.load(tmp_path / name) for name in ("bits", "wide"))
    assert bits.weights_fingerprint() == wide.weights_fingerprint()


def test_only_ul2s_last_norm_may_have_no_scale(tmp_path):
    weights = tiny.t5("ul2")[1]
    weights["lm_head.weight"] *= weights["decoder.final_layer_norm.weight"]
    formats.write_t5x_file(tmp_path / "ul2", weights, without="decoder/decoder_norm/scale")
    assert_scores(tmp_path / "ul2", "ul2", activation="silu")
    with pytest.raises(ZsgError, match="lacks the tensor decoder/decoder_norm/scale"):
        zsg_jax.load(tmp_path / "ul2")


def test_the_gin_file_beside_t5xs_checkpoints_is_read(tmp_path):
    formats.write_t5x(tmp_path / "run/checkpoint_1", tiny.t5("ul2")[1])
    gin = "ACTIVATIONS = ('silu', 'linear')\ndense.MlpBlock.activations = %ACTIVATIONS\n"
    (tmp_path / "run/config.gin").write_text(gin)
    assert_scores(tmp_path / "run", "ul2")
    (tmp_path / "run/config.gin").write_text(f"{gin}RelativePositionBiases.max_distance = 64")
    with pytest.raises(ZsgError, match="max_distance = 64"):
        zsg_jax.load(tmp_path / "run")
    (tmp_path / "run/config.gin").write_text("MultiHeadDotProductAttention.rescale_logits = True")
    with pytest.raises(ZsgError, match="rescale_logits: only False"):
        zsg_jax.load(tmp_path / "run")


@pytest.mark.parametrize("variant", ["t5_1_1", "gpt2"])
def test_flaxs_file(tmp_path, variant):
    config, weights = tiny.gpt2() if variant == "gpt2" else tiny.t5()
    (tiny.save(tmp_path, config, weights) / "model.safetensors").unlink()
    formats.write_flax(tmp_path / "flax_model.msgpack", weights)
    assert_scores(tmp_path, variant)


@pytest.mark.parametrize("name", ["pytorch_model.bin", "best.safetensors"])
def test_a_named_file_is_read_and_not_its_neighbour(make_t5, name):
    file = make_t5(seed=1) / name
    weights = tiny.t5()[1]
    formats.write_pytorch(file, weights) if "bin" in name else save_file(weights, file)
    assert_scores(file)
    assert find_models(ModelSettings(model=file))[0].pinned_name == str(file)


def test_a_named_file_of_another_format_is_refused(make_t5):
    (file := make_t5() / "tf_model.h5").touch()
    with pytest.raises(ZsgError, match=r"tf_model\.h5 is in no format"):
        zsg_jax.load(file)


def test_a_trainers_steps_beside_its_final_model(make_t5):
    folder = make_t5()
    for step in (5, 10):
        make_t5(folder=folder / f"checkpoint-{step}")

    def found(is_sweep):
        return [(s.path.name, s.step) for s in find_models(ModelSettings(model=folder), is_sweep)]

    assert found(False) == [("tiny", None)]
    assert found(True) == [("checkpoint-5", 5), ("checkpoint-10", 10)]
    (folder / "trainer_state.json").write_text('{"global_step": 12}')
    assert found(True)[2:] == [("tiny", 12)]


def test_gpt2_with_masks_another_head_and_its_tied_tensor_under_the_heads_name(tmp_path):
    config, weights = tiny.gpt2()
    weights["lm_head.weight"] = weights.pop("wte.weight")
    weights["h.0.attn.bias"] = np.tri(512, dtype=bool)[None, None]
    weights["transformer.h.1.attn.bias"] = np.tri(512, dtype=np.uint8)[None, None]
    weights["score.weight"] = np.ones((2, 32), "f")
    assert_scores(tiny.save(tmp_path, config, weights), "gpt2")


@pytest.mark.parametrize("is_said_to_be_tied", [False, True])
def test_gpt2_with_a_head_of_its_own(tmp_path, is_said_to_be_tied):
    config, weights = tiny.gpt2()
    # The norm takes away what is added to all of a row, and only the embedding comes before one.
    weights["lm_head.weight"] = weights["wte.weight"].copy()
    weights["wte.weight"][100:] += 1
    config["tie_word_embeddings"] = is_said_to_be_tied
    assert_scores(tiny.save(tmp_path, config, weights), "gpt2")


def test_a_decoder_with_its_own_embedding_and_start_token(make_t5):
    def edit(config, weights):
        # The same model: the decoder finds the usual start token's row at the id 1, an end token
        # that it never reads.
        own = weights["decoder.embed_tokens.weight"] = weights["shared.weight"].copy()
        own[[0, 1]] = own[[1, 0]]
        config["decoder_start_token_id"] = 1

    folder = make_t5(edit=edit)
    assert_scores(folder)
    edited, plain = (zsg_jax.load(each, input_eos=False) for each in (folder, make_t5()))
    assert edited.generate_ids(INPUTS[:2], 4) == plain.generate_ids(INPUTS[:2], 4)


def test_added_rows_that_no_mesh_divides(make_t5):
    def add_rows(config, weights):
        config["vocab_size"] += 1501
        for name in ("shared.weight", "lm_head.weight"):
            weights[name] = np.pad(weights[name], ((0, 1501), (0, 0)))

    code = f"""import zsg_jax
for mesh in ("model=1,data=1", "model=2"):
    scorer = zsg_jax.load({str(make_t5(edit=add_rows))!r}, mesh=mesh, input_eos=False)
    print(scorer.score(["The bus was late."], [["yes", "no"]])[0][0])"""
    whole, split = map(float, finish(start("-c", code, JAX_NUM_CPU_DEVICES="2")).out.split())
    assert whole == pytest.approx(split, abs=1e-3)


def test_the_family_of_a_config_without_a_model_type(make_t5):
    def as_published(config, _):
        del config["model_type"]
        config["architectures"] = ["UMT5ForConditionalGeneration"]

    assert_scores(make_t5("umt5", edit=as_published), "umt5")


def test_generation_stops_where_the_config_says_and_needs_no_vocabulary(tmp_path):
    folder = tiny.save(tmp_path, *tiny.gpt2())
    (tokens,) = zsg_jax.load(folder).generate_ids(INPUTS[1:2], 8)
    later = next(token for token in tokens if token != tokens[0])
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [0, later]}))
    assert zsg_jax.load(folder).generate_ids(INPUTS[1:2], 8) == [tokens[: tokens.index(later)]]
    (folder / "generation_config.json").write_text('{"repetition_penalty": 1.3}')
    assert_scores(folder, "gpt2")
    with pytest.raises(ZsgError, match="sets repetition_penalty"):
        zsg_jax.load(folder).generate_ids(INPUTS[1:2], 8)


def test_orbax(tmp_path):
    formats.write_orbax(tmp_path / "checkpoint_1", tiny.t5()[1])
    assert_scores(tmp_path / "checkpoint_1")


@pytest.mark.parametrize("name", ["", "model.ckpt-5", "model.ckpt-5.index"])
def test_mesh_tensorflow(tmp_path, name):
    formats.write_mesh_tensorflow(tmp_path / "mesh", tiny.t5()[1])
    assert_scores(tmp_path / "mesh" / name)


def test_ul2s_activation_comes_from_a_flag_or_t5xs_gin(tmp_path):
    formats.write_t5x(tmp_path / "ul2", tiny.t5("ul2")[1])
    assert_scores(tmp_path / "ul2", "ul2", activation="silu")
    assert_scores(
        tmp_path / "ul2",
        "ul2",
        gin_bindings=["network.T5Config.mlp_activations = ('silu', 'linear')"],
    )


def test_a_missing_chunk_is_an_error_and_not_zeros(tmp_path):
    formats.write_t5x(tmp_path / "model", tiny.t5()[1])
    (tmp_path / "model/target.token_embedder.embedding/1.0").unlink()
    with pytest.raises(ZsgError, match=r"token_embedder.*Was all of it copied"):
        zsg_jax.load(tmp_path / "model")


@pytest.mark.parametrize("layout", ["zip", "stream", "sharded bin", "sharded safetensors"])
def test_hugging_faces_layouts(make_t5, layout):
    (folder := make_t5()).joinpath("model.safetensors").unlink()
    weights = tiny.t5()[1]
    if "sharded" not in layout:
        formats.write_pytorch(folder / "pytorch_model.bin", weights, layout == "zip")
    else:
        whole = "pytorch_model.bin" if "bin" in layout else "model.safetensors"
        for part in ("0", "1"):
            half = dict(list(weights.items())[int(part) :: 2])
            formats.write_pytorch(folder / part, half) if "bin" in layout else save_file(
                half, folder / part
            )
        index = {"weight_map": {name: str(n % 2) for n, name in enumerate(weights)}}
        (folder / f"{whole}.index.json").write_text(json.dumps(index))
    assert_scores(folder)


def test_a_pickle_runs_no_code(make_t5, tmp_path):
    class Intruder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (folder := make_t5()).joinpath("model.safetensors").unlink()
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps(Intruder()))
    with pytest.raises(ZsgError, match="Only tensors are allowed"):
        zsg_jax.load(folder)
    assert not (tmp_path / "made").exists()


def test_a_head_of_its_own_as_transformers_5_saves_it(make_t5):
    def resave(config, weights):
        config |= {"tie_word_embeddings": True, "scale_decoder_outputs": False}
        weights["encoder.embed_tokens.weight"] = weights.pop("shared.weight")

    assert_scores(make_t5(edit=resave))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda _, weights: weights.pop("lm_head.weight"), "lacks the tensor lm_head.weight"),
        (lambda _, weights: weights.pop("shared.weight"), "lacks the tensor shared.weight"),
        (
            lambda _, weights: weights.update(adapter=np.ones(2, "f")),
            "does not use, such as adapter",
        ),
        (lambda _, weights: weights.update({"shared.weight": np.ones(2, "b")}), "Quantised"),
        (lambda config, _: config.update(d_ff=48), "has the sizes"),
        (lambda config, _: config.update(num_layers=1), "does not use"),
        (lambda config, _: config.update(model_type="bert"), "describes a 'bert' model"),
        (lambda config, _: config.update(auto_map={"AutoModel": "own.T5"}), "sets auto_map"),
        (lambda config, _: config.update(pruned_heads={"0": [1]}), "sets pruned_heads"),
        (lambda config, _: config.update(decoder_start_token_id=999), "decoder_start_token_id"),
        (lambda config, _: config.pop("d_kv"), "lacks the field 'd_kv'"),
    ],
)
def test_a_checkpoint_that_does_not_add_up_is_refused(make_t5, edit, message):
    with pytest.raises(ZsgError, match=message):
        zsg_jax.load(make_t5(edit=edit))


@pytest.mark.parametrize(("kept", "message"), [(-100, "cut short"), (20, "not a safetensors file")])
def test_a_file_that_is_cut_short_is_refused(make_t5, kept, message):
    file = make_t5() / "model.safetensors"
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(ZsgError, match=message):
        zsg_jax.load(file.parent)


def test_a_model_that_cannot_fit_is_refused_before_it_is_read(make_t5):
    folder = make_t5(
        edit=lambda config, _: config.update(d_model=65536, d_ff=262144, num_layers=200)
    )
    with pytest.raises(
        ZsgError, match=r"does not fit.*needs [\d.]+ GB on each device \([\d,]+ bytes"
    ):
        zsg_jax.load(folder)


def test_only_the_bytes_of_a_slice_are_read(tmp_path):
    whole = np.arange(48, dtype="f").reshape(6, 8)
    (tmp_path / "rows").write_bytes(whole[:4].tobytes())  # The last two rows are not even there.
    stored = tensors.tensor_in_file(tmp_path / "rows", range(192), whole.dtype, whole.shape)
    assert (stored.transposed().read((slice(2, 6), slice(1, 4))) == whole.T[2:6, 1:4]).all()


def test_the_fingerprint_follows_the_weights_and_nothing_else(make_t5, tmp_path):
    def fingerprint(folder, scanned=False):
        (source,) = find_models(ModelSettings(model=folder))
        return load(source, scanned=scanned).weights_fingerprint()

    def nudge(_, weights):
        weights["lm_head.weight"][5, 5] = np.nextafter(
            weights["lm_head.weight"][5, 5], np.float32(9)
        )

    def swap(_, weights):
        weights["shared.weight"][[3, 4]] = weights["shared.weight"][[4, 3]]

    formats.write_t5x(tmp_path / "t5x", tiny.t5()[1])
    assert (
        fingerprint(make_t5())
        == fingerprint(tmp_path / "t5x")
        == fingerprint(make_t5(), scanned=True)
    )
    assert len({fingerprint(make_t5(edit=edit)) for edit in (None, nudge, swap)}) == 3


def test_weights_stored_in_bfloat16(make_t5):
    def rounded(dtype):
        return make_t5(
            edit=lambda _, w: w.update(
                {k: v.astype(ml_dtypes.bfloat16).astype(dtype) for k, v in w.items()}
            )
        )

    narrow, wide = (
        zsg_jax.load(rounded(dtype)).score_ids(INPUTS[:2], OPTIONS[:2])
        for dtype in (ml_dtypes.bfloat16, "f")
    )
    assert narrow == wide


def test_byt5_reads_bytes(make_t5):
    folder = make_t5(edit=lambda config, _: config.update(tokenizer_class="ByT5Tokenizer"))
    (folder / "spiece.model").unlink()
    scorer = zsg_jax.load(folder, input_eos=False)
    assert scorer.score(["aé"], [["b", "{"]]) == scorer.score_ids(
        [[100, 198, 172]], [[[101, 1], [126, 1]]]
    )


def test_a_vocabulary_is_asked_for_and_must_fit(tmp_path, spiece):
    formats.write_t5x(tmp_path / "model", tiny.t5()[1])
    with pytest.raises(ZsgError, match="Give one with `vocabulary`"):
        zsg_jax.load(tmp_path / "model").score(["a"], [["b", "c"]])
    big = tiny.save(tmp_path / "big", *tiny.t5(vocabulary_size=32128))
    with pytest.raises(ZsgError, match=r"400 tokens, but .* was made for 32,128"):
        zsg_jax.load(big, vocabulary=spiece).score(["a"], [["b", "c"]])


def test_an_unreachable_hub_says_what_to_put_where():
    process = start(
        "-m",
        "zsg_jax",
        "explain",
        "--input",
        "a",
        "--options",
        "b",
        "c",
        "--model",
        "nobody/nothing",
        HF_ENDPOINT="http://127.0.0.1:9",
    )
    error = finish(process, 2).err
    assert "put config.json, spiece.model and the weights" in error and "Traceback" not in error


def test_a_hub_that_never_answers_leaves_a_cached_model_usable():
    expected = find_models(ModelSettings(model=FLAN_SMALL))[0].pinned_name
    code = f"""from zsg_jax.checkpoints import hub
print(hub.fetch_description({FLAN_SMALL!r}).name)"""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        process = start("-c", code, HF_ENDPOINT=address, HF_HUB_ETAG_TIMEOUT="1")
        assert expected.endswith("@" + finish(process).out.strip())
