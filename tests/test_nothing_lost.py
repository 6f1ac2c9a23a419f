"""No output replaces an input, and no trouble with an output or a terminal costs finished work."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import read_lines, write_lines

import zsg_jax
from zsg_jax.scoring.engine import Engine

PROMPT = {"input": "The cat", "options": ["sat", "ran"], "text": "a"}


@pytest.mark.parametrize(
    ("command", "victim"),
    [
        ("prompts --tasks reviews.yaml --out reviews.csv", "reviews.csv"),
        ("prompts --tasks reviews.yaml --out ./reviews.yaml", "reviews.yaml"),
        ("prompts --gin_file my.gin --out my.gin", "my.gin"),
        (
            "prompts --tasks reviews.yaml --modules mine_to_keep.py --out mine_to_keep.py",
            "mine_to_keep.py",
        ),
        ("score in.jsonl --model model --out link.jsonl", "in.jsonl"),
        ("score in.jsonl --model model --out model/config.json", "model/config.json"),
        ("score in.jsonl --model model --out model/model.safetensors", "model/model.safetensors"),
        (
            "classify in.jsonl --labels a,b --model model --out model/config.json",
            "model/config.json",
        ),
    ],
)
def test_no_output_replaces_an_input_of_the_command(zsg, task_file, t5_folder, command, victim):
    shutil.copytree(t5_folder, "model")
    Path("link.jsonl").symlink_to(write_lines(Path("in.jsonl"), [PROMPT]))
    Path("my.gin").write_text("TaskSettings.tasks = 'reviews.yaml'")
    Path("mine_to_keep.py").write_text("# Mine.")
    before = Path(victim).read_bytes()
    assert "--out is the input" in zsg(*command.split(), status=2).err
    assert Path(victim).read_bytes() == before


def test_no_report_replaces_an_input_of_its_run(zsg, task_file, t5_folder, tmp_path, monkeypatch):
    zsg("eval", "--model", t5_folder, "--tasks", "reviews.yaml", "--out", "run")
    before = Path("reviews.csv").read_text()
    monkeypatch.chdir("run")
    assert "is the input" in zsg("report", ".", "--out", "a.md", "../reviews.csv", status=2).err
    with pytest.raises(zsg_jax.ZsgError, match="`out` is the input"):
        zsg_jax.report(".", out="../reviews.csv")
    assert (tmp_path / "reviews.csv").read_text() == before and not Path("a.md").exists()


def test_someone_elses_page_in_the_run_folder_is_kept(task_file, t5_folder):
    Path("report.html").write_text("Mine.")
    zsg_jax.evaluate(t5_folder, task_file, out=".", quiet=True)
    assert [path.read_text() for path in Path().glob("report.earlier_*")] == ["Mine."]


@pytest.mark.parametrize("command", ["score in.jsonl", "classify in.jsonl --labels a,b"])
@pytest.mark.parametrize(
    ("out", "message"),
    [("in.jsonl/o.jsonl", "Cannot write in.jsonl/o.jsonl"), ("d.jsonl", "a folder")],
)
def test_an_output_that_cannot_be_written_is_found_first(
    zsg, t5_folder, monkeypatch, command, out, message
):
    write_lines(Path("in.jsonl"), [PROMPT])
    Path("d.jsonl").mkdir()
    monkeypatch.setattr(Engine, "score", lambda *_: pytest.fail("It began to score."))
    assert message in zsg(*command.split(), "--model", t5_folder, "--out", out, status=2).err


@pytest.mark.parametrize("how", ["closed", "a broken pipe"])
def test_a_closed_stderr_does_not_cost_the_results(task_file, t5_folder, how):
    write_lines(Path("in.jsonl"), [PROMPT])
    reading, writing = os.pipe()
    os.close(reading)
    ending = " 2>&-" if how == "closed" else ""
    arguments = "eval --tasks reviews.yaml --out run" if ending else "score in.jsonl --out o.jsonl"
    command = f"{sys.executable} -m zsg_jax {arguments} --model {t5_folder}{ending}"
    assert (
        subprocess.run(command, shell=True, stderr=writing, stdout=subprocess.PIPE).returncode == 0
    )
    os.close(writing)
    if ending:
        assert len(zsg_jax.read_run("run").to_frame("prompt")) == 18
    else:
        assert len(read_lines("o.jsonl")[0]["log_likelihoods"]) == 2
