"""`zsg import`: another tool's scores for the output of `zsg prompts`."""

import json
from pathlib import Path

import pandas
import pytest
from conftest import read_lines, write_lines

import zsg_jax
from zsg_jax import ZsgError


@pytest.fixture
def lines(zsg, task_file):
    """Each of the three templates gets the first four of its six rows right."""
    zsg("prompts", "--tasks", task_file, "--out", "prompts.jsonl")
    lines = read_lines("prompts.jsonl")
    for line in lines:
        picked = line["gold"] if line["row"] < 4 else 1 - line["gold"]
        line["log_likelihoods"] = [-0.5 if at == picked else -2.25 for at in (0, 1)]
    return lines


def imported(scores, tasks="reviews.yaml", **flags):
    flags = {"model": "theirs", "out": "run", "quiet": True} | flags
    return zsg_jax.import_scores(scores, tasks, **flags)


def picked(line):
    return line["log_likelihoods"].index(-0.5)


def keyed(line, **answer):
    return {"task": line["task"], "row": line["row"], **answer}


def test_our_own_scores_come_back_as_the_run_that_eval_makes(zsg, t5_folder, task_file):
    tasks, model = ["--tasks", task_file, "--limit", 5], ["--model", t5_folder, "--input-eos", "no"]
    zsg("prompts", *tasks, "--out", "prompts.jsonl")
    zsg("score", "prompts.jsonl", *model, "--out", "scores.jsonl")
    zsg("eval", *tasks, *model, "--out", "ours")
    shown = zsg("import", "scores.jsonl", *tasks, "--model", "theirs", "--out", "theirs").out
    assert "scored by another tool" in " ".join(shown.split())
    ours, theirs = (zsg_jax.read_run(name).to_frame() for name in ("ours", "theirs"))
    unknown = ["accuracy_per_token", "shortest_option_wins"]
    assert theirs[unknown].isna().all().all()
    unknown += ["scores", "unknown_token_share"]
    pandas.testing.assert_frame_equal(ours.drop(columns=unknown), theirs.drop(columns=unknown))
    compared = zsg_jax.compare("ours", "theirs")
    assert compared["datasets"]["reviews"]["draws"] == 3
    assert set(compared["settings_that_differ"]) == {"model", "devices"}
    zsg("report", "ours", "theirs", "--baseline", "theirs", "--out", "t.md", "t.html")
    assert "not comparable" not in Path("t.md").read_text()
    assert "is the input" in zsg("report", "theirs", "--out", "reviews.csv", status=2).err


FORMS = {
    "reordered": lambda lines: lines[::-1],
    "doubled": lambda lines: [*lines, lines[0] | {"log_likelihoods": [-2.2501, -0.5]}],
    "bare": lambda lines: [keyed(n, log_likelihoods=n["log_likelihoods"]) for n in lines],
    "numbers": lambda lines: [keyed(n, prediction=picked(n)) for n in lines],
    "texts": lambda lines: [keyed(n, prediction=n["options"][picked(n)]) for n in lines],
    "written": lambda lines: [keyed(n, Output=f" {n['options'][picked(n)]}\n") for n in lines],
    "frame": pandas.DataFrame,
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_the_same_answers(lines, form):
    templates = imported(FORMS[form](lines))["datasets"]["reviews"]["templates"]
    assert [(each["correct"], each["n"]) for each in templates.values()] == [(4, 6)] * 3


@pytest.mark.parametrize("file", ["s.csv", "s.json", "s.parquet"])
def test_files_that_a_script_saves(lines, file):
    frame = pandas.DataFrame(lines)
    frame.to_csv("s.csv")
    frame.to_parquet("s.parquet")
    Path("s.json").write_text(json.dumps(lines, indent=2))
    assert imported(file).to_frame("prompt")["log_likelihoods"].tolist() == [
        line["log_likelihoods"] for line in lines
    ]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"row": 9}, "line 2: row 9 is not among the 6 prompts of reviews_plain"),
        ({"row": 1.5}, "line 2: `row` is 1.5"),
        ({"row": 0}, "line 2: row 0 of reviews_plain_score_eval stands twice.*line 1"),
        ({"task": "reviews_plain"}, "line 2: no prompt has the task 'reviews_plain'. Did you mean"),
        ({"input": "Other"}, "line 2: `input` is not that of row 1"),
        ({"options": ["good", "bad"]}, "line 2: `options` is not that of row 1"),
        ({"gold": 1}, "line 2: `gold` is not that of row 1"),
        ({"log_likelihoods": [-1]}, "line 2: `log_likelihoods` has 1 number, for 2 options"),
        ({"log_likelihoods": [0.5, 2.25]}, "line 2: .* Negate losses"),
        ({"log_likelihoods": [-1, float("nan")]}, "line 2: .* nan, which is no finite number"),
        ({"log_likelihoods": [-1, None]}, "line 2: .* a number for each option"),
        ({"log_likelihoods": None}, "line 2: it has none of"),
        ({"prediction": 1}, "line 2: `prediction` is 1, but option 0 has the highest"),
        ({"prediction": 2}, "line 2: `prediction` is 2; it must be"),
        ({"prediction": True}, "line 2: `prediction` is True; it must be"),
        ({"output": "bad"}, "line 2: it has both"),
        ({"option_tokens": [0, 1]}, "line 2: .* at least one token"),
        ({"shots_kept": 1}, "line 2: `shots_kept` is 1, but the prompt has 0 shots"),
        ({"cut": "yes"}, "line 2: `cut` is"),
        ({"log_likelihoods": None, "prediction": 0}, "`prediction` for row 1 of .* in one way"),
    ],
)
def test_a_faulty_line_is_named_and_nothing_is_written(lines, change, cause):
    lines[1] |= change
    with pytest.raises(ZsgError, match=cause):
        imported(write_lines(Path("s.jsonl"), lines))
    assert not Path("run").exists()


def test_missing_lines_are_named(lines):
    with pytest.raises(ZsgError, match=r"lacks 3 of 18 prompts. The first is row 2 of reviews_pl"):
        imported([line for line in lines if line["row"] != 2])
    with pytest.raises(ZsgError, match=r"lacks 6 of 18 prompts.*`templates`"):
        imported(lines[:12])
    assert list(imported(lines[:6], templates="plain")["datasets"]["reviews"]["templates"]) == [
        "plain"
    ]


def test_a_prediction_that_could_be_two_options_is_refused():
    write_lines(Path("n.jsonl"), [{"input": "One or two?", "options": ["1", "2"], "gold": 0}])
    line = {"task": "n_default_score_eval", "row": 0}
    with pytest.raises(ZsgError, match="one option's text and another's number"):
        imported([line | {"prediction": "1"}], "n.jsonl")
    assert imported([line | {"prediction": 1}], "n.jsonl")["datasets"]["n"]["median"] == 0


def test_free_text_is_graded(zsg):
    prompts = [{"input": f"Where is {n}?", "references": ["the red barn"]} for n in range(3)]
    zsg("prompts", "--tasks", write_lines(Path("qa.jsonl"), prompts), "--out", "p.jsonl")
    lines = read_lines("p.jsonl")
    with pytest.raises(ZsgError, match="free text, so it needs `output`"):
        imported([line | {"prediction": 0} for line in lines], "qa.jsonl")
    outputs = zip(lines, ("Red barn.", "a barn", ""), strict=True)
    result = imported([line | {"output": text} for line, text in outputs], "qa.jsonl")["datasets"]
    assert (result["qa"]["median"], result["qa"]["f1"]) == pytest.approx((1 / 3, (1 + 2 / 3) / 3))
    assert result["qa"]["cautions"]["invalid"] == "invalid outputs: 1 empty"


def test_shots_are_checked_and_those_kept_are_counted(zsg, task_file):
    flags = ["--shots", 2, "--shots-split", "validation", "--templates", "plain"]
    zsg("prompts", "--tasks", task_file, *flags, "--out", "p.jsonl")
    lines = [line | {"prediction": 0} for line in read_lines("p.jsonl")]
    with pytest.raises(ZsgError, match="`input` is not that of row 0"):
        imported(lines, templates="plain")

    def kept():
        run = imported(lines, templates="plain", shots=2, shots_split="validation")
        return run["datasets"]["reviews"]["templates"]["plain"]["shots_kept"]

    assert kept() == []
    lines[0]["shots_kept"] = 1
    assert kept() == [0, 1, 5]


def test_a_known_models_training_is_said_and_earlier_results_are_kept(zsg, own_data):
    zsg("prompts", "--tasks", "wic", "--data-dir", own_data, "--out", "p.jsonl")
    flags = {"data_dir": own_data, "model": "google/flan-t5-xl"}
    for prediction in (0, 1):
        lines = [line | {"prediction": prediction} for line in read_lines("p.jsonl")]
        assert imported(lines, "wic", **flags)["datasets"]["wic"]["seen_in_training"]
    (earlier,) = Path("run").glob("results.earlier_*.json")
    assert set(zsg_jax.read_run(earlier).to_frame("prompt")["prediction"]) == {0}
