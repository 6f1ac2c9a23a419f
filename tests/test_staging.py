"""`zsg stage`, into folders and into a stand-in for a bucket."""

import json
import shlex
import shutil

import fake_bucket
import formats
import hub_layout
import numpy as np
import pytest
import tiny
from conftest import ROOT, SHARED, finish, needs_shared, results_of, start

import zsg_jax
from zsg_jax.checkpoints import tensors
from zsg_jax.loading.finding import find_models
from zsg_jax.models.weights import MESH_AXIS_OF, named_weights
from zsg_jax.settings import ModelSettings

FLAN = "google/flan-t5-tiny"


def advised(shown):
    return shlex.split(shown.splitlines()[-1])[1:]


def test_a_hub_model_and_its_data_go_into_a_bucket_and_run_from_there(
    web, t5_folder, own_data, tmp_path, zsg
):
    web.add_model(FLAN, t5_folder)
    data = hub_layout.write(hub_layout.t0_tables(own_data), tmp_path / "cache/data")
    shutil.copytree(own_data / "promptsource", data / "promptsource")
    flags = ["--model", FLAN, "--tasks", "cb", "story_cloze", "copa"]
    code = """import contextlib, io, shlex, sys
from zsg_jax.cli.main import run
with contextlib.redirect_stdout(io.StringIO()) as shown:
    assert run(sys.argv[1:]) == run(sys.argv[1:]) == 0
print(shown.getvalue())
assert run([*shlex.split(shown.getvalue().splitlines()[-1])[1:], "--out", "run"]) == 0"""
    objects = {}
    with fake_bucket.serving(objects) as environment:
        process = start("-c", code, "stage", *flags, "--out", "gs://bucket/t0", **environment)
        _, shown, said = finish(process)
    assert "--model gs://bucket/t0/model --data-dir gs://bucket/t0/data" in shown
    assert "story_cloze: Ask for it" in shown and "wrote 4 of 4" in said and "wrote 0 of 4" in said
    assert "t0/data/super_glue/cb/validation-00000-of-00001.parquet" in objects
    assert not list(tmp_path.glob("hub/**/*.safetensors")), "The weights take no room on the disk."
    zsg("eval", *flags, "--out", "direct")
    staged, direct = results_of(tmp_path / "run"), results_of(tmp_path / "direct")
    assert staged["settings"]["input_eos_reason"] == "this model's convention"
    for name in ("weights_fingerprint", "vocabulary_fingerprint", "config"):
        assert staged["model"][name] == direct["model"][name]
    for name, expected in direct["datasets"].items():
        assert "seen_in_training" in expected["cautions"]
        assert staged["datasets"][name] | {"source": ""} == expected | {"source": ""}


def test_the_headline_file_stages_all_ten_sets(
    zsg, web, t5_folder, own_data, monkeypatch, tmp_path
):
    hub_layout.serve_t0(web, own_data, monkeypatch, is_official=False)
    shown = zsg("stage", "--gin_file", "runs/t0.gin", "--model", t5_folder, "--out", "t0").out
    copies = ["--model", f"{tmp_path}/t0/model", "--data-dir", f"{tmp_path}/t0/data"]
    assert advised(shown) == ["eval", "--gin_file", "runs/t0.gin", *copies]
    shutil.rmtree(tmp_path / "cache")
    assert len(json.loads(zsg("check", *advised(shown)[1:], "--json").out)["datasets"]) == 10


@pytest.mark.parametrize("kind", ["t5x", "gpt2", "titles", "bfloat16"])
def test_every_kind_of_model_keeps_its_scores(zsg, kind, make_t5, gpt2_folder, spiece, tmp_path):
    settings = {"input_eos": "no"}
    if kind == "t5x":
        model = tmp_path / "t5x"
        formats.write_t5x(model / "checkpoint_7", tiny.t5()[1])
        settings |= {"vocabulary": str(spiece), "activation": "silu"}
    elif kind == "bfloat16":
        model = make_t5(edit=lambda _, t: t.update({k: v.astype("bfloat16") for k, v in t.items()}))
    else:
        settings = {}
        model = gpt2_folder if kind == "gpt2" else ROOT / "tests/released/title_model_1"
    flags = [f"--{name}={value}" for name, value in settings.items()]
    words = advised(zsg("stage", "--model", model, *flags, "--out", "out").out)
    given = {
        flag[2:].replace("-", "_"): v for flag, v in zip(words[1::2], words[2::2], strict=True)
    }
    assert given.get("vocabulary", str(tmp_path)).startswith(str(tmp_path))
    copy, original = zsg_jax.load(**given), zsg_jax.load(model, **settings)
    assert copy.weights_fingerprint() == original.weights_fingerprint()
    prompt = ["The cat"], [["sat", "ran"]]
    np.testing.assert_array_equal(copy.score(*prompt), original.score(*prompt))


@needs_shared
@pytest.mark.parametrize("name", ["bin_legacy", "bin_zip", "bin_sharded"])
def test_pytorchs_files_are_read_straight_from_the_hub(zsg, web, name, tmp_path):
    web.add_model(FLAN, SHARED / "reference/hf" / name)
    zsg("stage", "--model", FLAN, "--out", "out")
    assert not list(tmp_path.glob("hub/**/*.bin"))
    copy, original = (zsg_jax.load(model) for model in ("out/model", FLAN))
    assert copy.weights_fingerprint() == original.weights_fingerprint()


def test_a_slice_along_any_split_axis_reads_no_other_byte(zsg, t5_folder, monkeypatch):
    zsg("stage", "--model", t5_folder, "--out", "out")
    (source,) = find_models(ModelSettings(model="out/model"))
    lengths, read_range, positions = [], tensors.read_range, set()
    monkeypatch.setattr(tensors, "read_range", lambda *at: lengths.append(at[2]) or read_range(*at))
    for name, weight in named_weights(source.family.build(source.config, "float32", True)):
        tensor = source.checkpoint.tensors[f"{name.replace('blocks.0.', '')}.0"]
        axes = [axis for axis in weight.logical_axes if axis != "layers"]
        for position in (at for at, axis in enumerate(axes) if MESH_AXIS_OF[axis]):
            index = [slice(None)] * len(tensor.shape)
            index[position] = slice(tensor.shape[position] // 2, None)
            assert tensor.read(tuple(index)).nbytes == lengths.pop() and not lengths
            positions.add(position)
    assert positions == {0, 1}


def test_staging_that_breaks_off_is_refused_and_then_finished(
    zsg, web, t5_folder, t5_scorer, monkeypatch
):
    web.add_model(FLAN, t5_folder)
    command = "stage", "--model", FLAN, "--out", "out"
    web.fail("GET .*safetensors", "break", times=2)
    writing, calls = zsg_jax.checkpoints.staged.writing, []

    def until_the_hub_fails(path):
        if len(calls) == 10:
            web.fail("GET .*safetensors", 503)
        calls.append(path)
        return writing(path)

    monkeypatch.setattr("zsg_jax.checkpoints.staged.writing", until_the_hub_fails)
    assert "HTTP 503" in zsg(*command, status=2).err
    assert "same `zsg stage` again" in zsg("eval", "--model", "out/model", status=2).err
    web.faults.clear()
    zsg(*command)
    assert len(calls) == len(set(calls)), "No tensor is written twice."
    calls[0].write_bytes(b"cut short")
    assert "wrote 1 of" in zsg(*command).err
    zsg("stage", "--model", "out/model", "--out", "again")
    assert find_models(ModelSettings(model="again/model"))[0].origin == FLAN
    assert zsg_jax.load("again/model").weights_fingerprint() == t5_scorer.weights_fingerprint()


def test_nothing_in_the_folder_is_overwritten_or_mixed(zsg, make_t5, own_data, tmp_path):
    model, data = make_t5(folder=tmp_path / "mine/model"), shutil.copytree(own_data, tmp_path / "d")
    assert "holds other files" in zsg("stage", "--model", model, "--out", "mine", status=2).err
    command = "stage", "--model", model, "--tasks", "cb", "--data-dir", data, "--out", "out"
    zsg(*command)
    assert find_models(ModelSettings(model="out/model"))[0].origin is None
    make_t5(seed=1, folder=model)
    assert "holds other weights" in zsg(*command, status=2).err
    rows = data / "super_glue/CB/val.jsonl"
    rows.write_text(rows.read_text().replace("ferry", "bus"))
    assert "held other rows or templates of cb" in zsg(*command, status=2).err
