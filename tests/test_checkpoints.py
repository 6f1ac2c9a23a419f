"""Every format gives the scores that PyTorch gives for the same tensors."""

import json
import os
import pickle
import socket

import formats
import huggingface_hub
import ml_dtypes
import numpy as np
import pytest
import tiny
from conftest import EXPECTED, FLAN_SMALL, finish, start
from safetensors.numpy import save_file

import zsg_jax
from zsg_jax import ZsgError
from zsg_jax.checkpoints import tensors
from zsg_jax.checkpoints.vocabulary import read_vocabulary
from zsg_jax.loading.load import load
from zsg_jax.loading.source import find_models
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
            "no place for, such as adapter",
        ),
        (lambda _, weights: weights.update({"shared.weight": np.ones(2, "b")}), "Quantised"),
        (lambda config, _: config.update(d_ff=48), "has the sizes"),
        (lambda config, _: config.update(num_layers=1), "no place for"),
        (lambda config, _: config.update(model_type="bert"), "describes a 'bert' model"),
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
    with pytest.raises(ZsgError, match="--vocabulary"):
        zsg_jax.load(tmp_path / "model").score(["a"], [["b", "c"]])
    big = tiny.save(tmp_path / "big", *tiny.t5(vocabulary_size=32128))
    with pytest.raises(ZsgError, match=r"300 tokens, but .* was made for 32,128"):
        zsg_jax.load(big, vocabulary=spiece).score(["a"], [["b", "c"]])


def test_tokenizer_json_alone_gives_sentencepieces_tokens():
    files = (
        huggingface_hub.hf_hub_download(FLAN_SMALL, name)
        for name in ("spiece.model", "tokenizer.json")
    )
    reference, rebuilt = map(read_vocabulary, files)
    texts = [
        *tiny.demo_sentences(),
        "trailing space ",
        "a </s> b <extra_id_0>",
        "ﬁ ½ 中文\n\t{x}  y",
    ]
    assert list(map(rebuilt.encode, texts)) == list(map(reference.encode, texts))


def test_gpt2s_older_vocabulary_files(gpt2_folder, tmp_path):
    model = json.loads((gpt2_folder / "tokenizer.json").read_text())["model"]
    (tmp_path / "vocab.json").write_text(json.dumps(model["vocab"]))
    (tmp_path / "merges.txt").write_text(
        "\n".join(["#version: 0.2", *map(" ".join, model["merges"])])
    )
    old, new = (
        read_vocabulary(str(file))
        for file in (tmp_path / "vocab.json", gpt2_folder / "tokenizer.json")
    )
    assert old.encode("The ferry runs.") == new.encode("The ferry runs.")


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
