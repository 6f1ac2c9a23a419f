"""Weights and prompts that a program holds, as in a training loop."""

import runpy
from pathlib import Path

import formats
import jax
import jax.numpy as jnp
import numpy as np
import pandas
import pytest
import tiny
from conftest import EXPECTED, ROOT, write_lines
from flax import traverse_util

import zsg_jax
from zsg_jax import ZsgError
from zsg_jax.pipeline.formats import PromptFormat

INPUTS, OPTIONS = zip(*tiny.id_prompts()[:3], strict=True)
PROMPTS = [
    {"input": text, "options": ["yes", "no"], "gold": 0} for text in tiny.demo_sentences()[:4]
]


def assert_scores(scorer, name):
    np.testing.assert_allclose(
        np.concatenate(scorer.score_ids(INPUTS, OPTIONS)),
        np.concatenate(EXPECTED[name]["scores"][:3]),
        atol=1e-3,
        rtol=0,
    )


@pytest.fixture(scope="module")
def other(make_t5):
    """Its own weights are not those that the expected scores are of."""
    return zsg_jax.load(make_t5(seed=1), input_eos=False)


@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
def test_arrays_under_hugging_faces_names_and_t5xs_tree(other, gpt2_scorer, convert):
    tensors, before = tiny.t5()[1], other.score_ids(INPUTS, OPTIONS)
    assert_scores(other.with_weights(jax.tree.map(convert, tensors)), "t5_1_1")
    tree = traverse_util.unflatten_dict(formats.t5x_tree(tensors), sep="/")
    assert_scores(other.with_weights({"target": jax.tree.map(convert, tree)}), "t5_1_1")
    assert other.score_ids(INPUTS, OPTIONS) == before
    changed = gpt2_scorer.with_weights(tiny.gpt2(seed=1)[1])
    assert_scores(changed.with_weights(jax.tree.map(convert, tiny.gpt2()[1])), "gpt2")


def test_a_second_call_compiles_nothing_and_keeps_its_own_copy(other, caplog):
    first, second = (jax.tree.map(jnp.array, tiny.t5(seed=seed)[1]) for seed in (2, 0))
    other.with_weights(first).score_ids(INPUTS, OPTIONS)
    with jax.log_compiles():
        scorer = other.with_weights(second)
        for array in second.values():
            array.delete()
        assert_scores(scorer, "t5_1_1")
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(np.ones(3))
    assert "Compiling" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shared.weight": np.ones((3, 3), "f")}, "shared.weight has the sizes"),
        ({"extra": np.ones(3, "f")}, "does not use, such as extra"),
        ({"shared.weight": "text"}, "shared.weight is of type"),
    ],
)
def test_weights_that_do_not_fit_are_refused(other, change, message):
    with pytest.raises(ZsgError, match=message):
        other.with_weights(tiny.t5()[1] | change)


def test_steps_make_a_sweep_whose_prompts_are_tokenised_once(
    other, task_file, t5_folder, monkeypatch
):
    calls, tokenise = [], PromptFormat.tokenise
    monkeypatch.setattr(PromptFormat, "tokenise", lambda *both: calls.append(1) or tokenise(*both))
    for step, seed in ((0, 1), (20, 0), (10, 2)):
        zsg_jax.evaluate(
            other.with_weights(tiny.t5(seed=seed)[1]), task_file, step=step, out="run", quiet=True
        )
    assert len(calls) == 18
    run = zsg_jax.read_run("run")
    assert run["sweep"] == [each["model"]["step"] for each in run.steps()] == [0, 10, 20]
    from_files = zsg_jax.evaluate(t5_folder, task_file, input_eos=False, out="files", quiet=True)
    assert run.to_frame("prompt").equals(from_files.to_frame("prompt"))
    assert (
        not list(Path("run").glob("*earlier*"))
        and 'class="sweep"' in Path("run/report.html").read_text()
    )
    task_file.write_text(task_file.read_text().replace("It was", "It is"))
    changed = zsg_jax.evaluate(other, task_file, quiet=True)
    assert next(changed.scores("reviews", "plain")).prompt.input.endswith("It is")


def test_a_run_of_weights_in_memory_is_not_repeated_on_the_files_weights(zsg, other, task_file):
    zsg_jax.evaluate(other.with_weights(tiny.t5()[1]), task_file, out="run", quiet=True)
    assert "(weights in memory)" in zsg("eval", "--gin_file", "run/config.gin", status=2).err


def test_classify_takes_a_scorer_but_no_settings_for_it(other, t5_folder):
    scorer = other.with_weights(tiny.t5()[1])
    own, from_files = (
        zsg_jax.classify(["The bus."], "a,b", quiet=True, **flags).rows
        for flags in ({"model": scorer}, {"model": t5_folder, "input_eos": False})
    )
    assert list(own) == list(from_files)
    with pytest.raises(ZsgError, match=r"Give `dtype` to zsg_jax\.load"):
        zsg_jax.classify(["The bus."], "a,b", model=scorer, dtype="bfloat16")


@pytest.mark.parametrize("form", [list, iter, pandas.DataFrame])
def test_prompts_in_memory_are_a_task_like_their_file(t5_scorer, form):
    from_file = zsg_jax.evaluate(t5_scorer, write_lines(Path("prompts.jsonl"), PROMPTS), quiet=True)
    run = zsg_jax.evaluate(t5_scorer, form(PROMPTS), quiet=True)
    assert run.to_frame("prompt").equals(from_file.to_frame("prompt"))
    with pytest.raises(ZsgError, match="Row 1: `gold` is 2"):
        zsg_jax.evaluate(t5_scorer, form([PROMPTS[0], PROMPTS[1] | {"gold": 2}]), quiet=True)


def test_the_worked_example_makes_a_curve(gpt2_folder):
    runpy.run_path(str(ROOT / "examples/learning_curve.py"))["main"](str(gpt2_folder))
    steps = zsg_jax.read_run("runs/curve").steps()
    assert [step["model"]["step"] for step in steps] == [0, 4, 8, 12]
    assert len({step["model"]["weights_fingerprint"] for step in steps}) == 4
