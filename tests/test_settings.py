"""Settings from gin, flags and keywords, and what a slip in them gets."""

import ast
import re

import pytest
from conftest import ROOT

import zsg_jax
from zsg_jax import ZsgError
from zsg_jax.cli.commands import COMMANDS
from zsg_jax.settings import ModelSettings, RunSettings, TaskSettings, TrainSettings
from zsg_jax.settings.configuration import Configuration


def configured(**flags):
    return Configuration(COMMANDS["eval"].settings, flags)


def test_a_later_binding_wins_and_a_flag_wins_over_all(tmp_path):
    (tmp_path / "a.gin").write_text(
        "N = 5\nTaskSettings.limit = %N\nTaskSettings:\n  seed = 1\n  split = 'test'\n"
    )
    (tmp_path / "more").mkdir()
    (tmp_path / "more/b.gin").write_text("include 'a.gin'\nTaskSettings.seed = 2")
    chosen = configured(
        gin_file=["b.gin"],
        gin_search_paths=["x,more"],
        gin_bindings=["N=7", "TaskSettings.data_dir=/a/b"],
        split="dev",
    )
    assert chosen[TaskSettings] == TaskSettings(
        limit=7, seed=2, split="validation", data_dir="/a/b"
    )


@pytest.mark.parametrize(
    "file",
    sorted(path.relative_to(ROOT / "gin") for path in (ROOT / "gin").rglob("*.gin")),
    ids=str,
)
def test_each_shipped_gin_file_sets_what_it_says(file):
    kinds = [TrainSettings] if "train" in file.parts else COMMANDS["eval"].settings
    flags = {"model": "m", "tasks": "t"} if file.name == "eval.gin" else {}
    chosen = Configuration(kinds, {"gin_file": file, **flags})
    assert chosen.notes == []
    # Whatever the file itself binds to a word or a number has arrived.
    text = (ROOT / "gin" / file).read_text()
    bound = re.findall(r"^(\w+Settings)\.(\w+) = ([^\s{]+)$", text, re.M)
    assert bound or re.search(r"^include |sizes = |REQUIRED", text, re.M)
    for kind, name, literal in bound:
        value = ast.literal_eval(literal)
        found = getattr(chosen[getattr(zsg_jax.settings, kind)], name)
        assert found == (tuple(value) if isinstance(value, list) else value)
    if file.parts[0] == "sizes" or "include 'sizes/" in text:
        assert dict(chosen[ModelSettings].sizes)["width"] == (
            4096 if "xxl" in f"{file}{text}" else 2048
        )


def test_the_papers_run_file():
    chosen = configured(gin_file="gin/runs/t0_3b.gin")
    model = chosen[ModelSettings]
    assert (model.model, model.input_eos, model.max_input_tokens, model.max_target_tokens) == (
        "bigscience/T0_3B",
        "no",
        1024,
        256,
    )
    assert (chosen[TaskSettings].tasks, chosen[RunSettings].method, dict(model.sizes)["width"]) == (
        ("t0_eval",),
        "rank",
        2048,
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evl"], "Did you mean 'eval'"),
        (["eval", "--limt", "5"], "Did you mean '--limit'"),
        (["eval", "--limit", "five"], "--limit is 'five', but it must be a whole number"),
        (["eval", "--mesh", "2x2"], "must look like data=4,model=2"),
        (["eval", "--model", "./nowhere"], "There is no model at ./nowhere"),
        (["prompts", "--tasks", "hellaswg"], "Did you mean 'hellaswag'"),
        (["prompts", "--templates", "nxt"], "Did you mean 'next'"),
        (["prompts", "--split", "train"], "has no split 'train'"),
        (["prompts", "--data-dir", "nowhere"], "no such folder"),
        (["eval", "--gin.TaskSettings.limt=5"], "Did you mean 'limit'"),
        (["eval", "--gin.TaskSetings.limit=5"], "Did you mean TaskSettings.limit"),
        (["eval", "--gin.limit=5"], "Did you mean TaskSettings.limit"),
        (["eval", "--gin.LIMT=5"], "Did you mean TaskSettings.limit"),
        (["eval", "--gin.EvalSettings.limt=5"], "Did you mean TaskSettings.limit"),
        (["eval", "--gin.CHECKPOINT_PTH='x'"], "Did you mean CHECKPOINT_PATH"),
        (["eval", "--gin.TaskSettings.limit=[5"], "not valid gin"),
        (["eval", "--gin.TaskSettings.limit=%N"], "the macro N is never set"),
        (["eval", "--gin_file", "models/t03b.gin"], "Did you mean 'models/t0_3b.gin'"),
        (["eval", "--gin_file", "runs/eval.gin"], "MIXTURE_OR_TASK_NAME is required"),
        (["report", "nowhere"], "no finished run at nowhere"),
        (["score", "nowhere.jsonl"], "Cannot read nowhere.jsonl"),
    ],
)
def test_a_slip_gets_one_line_that_helps(zsg, arguments, message):
    error = zsg(*arguments, status=2).err
    assert message in error and error.count("\n") == 1


def test_the_offered_command_loads_the_same_model(zsg, t5_folder, spiece):
    flags = ["--model", str(t5_folder), "--vocabulary", str(spiece), "--input-eos", "no"]
    offered = zsg("eval", *flags, "--limit", 1).out.splitlines()[-1]
    assert offered.split() == ["zsg", "eval", *flags, "--tasks", "t0_eval"]


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(ZsgError, match="Did you mean 'input_eos'"):
        zsg_jax.load("m", input_eso=True)
