"""Users' tasks in YAML, as prompts and in BIG-bench's format."""

import json
import re
import shutil

import pytest
from conftest import ROOT, read_lines, results_of, write_lines

import zsg_jax


@pytest.fixture
def prompts(zsg):
    def call(*arguments):
        zsg("prompts", "--out", "prompts.jsonl", "--tasks", *arguments)
        return read_lines("prompts.jsonl")

    return call


def test_labels_columns_and_words_for_the_classes(prompts, tmp_path):
    (tmp_path / "t.csv").write_text("Export\n\nReview Text;Stars\nNA; 5 \n007;1.0\n")
    (tmp_path / "t.yaml").write_text(
        "data: {test: t.csv}\nlabel: stars\nclasses: {1: no, 5: yes}\ntemplates: ['{{ review_text "
        "}}?']"
    )
    assert [
        (p["input"], p["options"], p["gold"], p["row"])
        for p in prompts("t.yaml", "--split", "test")
    ] == [
        ("NA?", ["no", "yes"], 1, 0),
        ("007?", ["no", "yes"], 0, 1),
    ]


def test_templates_from_a_promptsource_file_or_the_questions(prompts, own_data, tmp_path):
    shutil.copy(own_data / "promptsource/templates/super_glue/rte/templates.yaml", tmp_path)
    (tmp_path / "t.csv").write_text("premise,hypothesis,text,label\nA.,B.,C.,no\n")
    (tmp_path / "t.yaml").write_text("data: t.csv\nclasses: [yes, no]\ntemplates: templates.yaml")
    assert [(p["input"], p["gold"]) for p in prompts("t.yaml")] == [
        (f"{n} A. So B.", 1) for n in range(10)
    ]
    (tmp_path / "t.yaml").write_text("data: t.csv\nclasses: [yes, no]\ntemplates: questions")
    asked = [p["input"] for p in prompts("t.yaml")]
    assert len({text.partition('"')[0] for text in asked}) == 26
    assert {text[text.index('"') :] for text in asked} == {
        f'" {a} " , " {b} "\nText: C.\nAnswer:' for a, b in (("yes", "no"), ("no", "yes"))
    }


def test_the_worked_example(zsg, t5_folder):
    shown = zsg("check", "--model", t5_folder, "--tasks", ROOT / "examples/tickets.yaml").out
    assert len(re.findall(r" 12 +0 +0 +\S+% +\d+ +4/4/4", shown)) == 3 and "  > " in shown


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("classes", "clases", "Did you mean 'classes'"),
        ("[bad, good]", "[bad, fine]", "reviews.csv, line 2: the label 'good' is not among"),
        ("[bad, good]", "bad", "`classes` must list"),
        ("{{ text }} It", "{{ txt }} It", "no column 'txt'.*Did you mean 'text'"),
        ("reviews.csv", "other.csv", "Cannot read .*other.csv"),
        ("options: [no, yes]", "option: [no, yes]", "template 'asked'.*Did you mean 'options'"),
        ("options: [no, yes]", "options: [no]", "template 'asked', row 0 .*2 to 10,000 options"),
        ("{{ text }} It", "{{ text.__class__ }} It", "template 'plain', row 0 .*refused"),
        ("asked:", "plain!: '{{ text }}'\n  plain?:", "would both be the task"),
    ],
)
def test_a_fault_stops_the_run_before_any_weight_is_read(
    zsg, make_t5, task_file, old, new, message
):
    (folder := make_t5()).joinpath("model.safetensors").unlink()
    task_file.write_text(task_file.read_text().replace(old, new))
    assert re.search(message, zsg("eval", "--model", folder, "--tasks", task_file, status=2).err)


def test_written_prompts_are_a_task_with_the_same_results(prompts, task_file, t5_folder):
    prompts(task_file)
    run = zsg_jax.evaluate(t5_folder, [task_file, "prompts.jsonl"], quiet=True)
    original, copy = (
        [entry["correct"] for entry in d["templates"].values()]
        for d in sorted(run["datasets"].values(), key=lambda d: d["source"])
    )
    assert original == copy and len(copy) == 3
    assert (
        len(prompts(shutil.copy("prompts.jsonl", "copy.jsonl"), "--limit", 2))
        == len(prompts(task_file, "--limit", 2))
        == 6
    )


def test_prompts_of_several_data_sets_get_a_median_each(prompts, task_file, t5_folder):
    prompts(task_file, "demo_inference", "--limit", 2)
    run = zsg_jax.evaluate(t5_folder, "prompts.jsonl", quiet=True)
    counts = {name: len(dataset["templates"]) for name, dataset in run["datasets"].items()}
    assert counts == {"prompts_reviews": 3, "prompts_demo_inference": 3}


@pytest.mark.parametrize("gold", [-1, 2, "c", None, True])
def test_a_gold_that_is_no_option_is_refused(zsg, tmp_path, gold):
    file = write_lines(
        tmp_path / "p.jsonl",
        [{"input": "x", "options": ["a", "b"], "gold": each} for each in ("b", gold)],
    )
    assert "p.jsonl, line 2: `gold` is" in zsg("prompts", "--tasks", file, status=2).err


def write_task(folder, examples, **fields):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "task.json").write_text(
        json.dumps({"canary": "TWEET", **({"examples": examples} if examples else {}), **fields})
    )
    return folder / "task.json"


def test_bigbench_formatting(prompts, tmp_path):
    example = {"input": "Why?", "target_scores": {"c": 0, "a": 1, "e": 0.5, "b": 0, "d": 0}}
    (prompt,) = prompts(
        write_task(
            tmp_path / "why", [example, example], task_prefix="Go.", append_choices_to_input="false"
        )
    )
    # numpy.random.RandomState(42).permutation(5) is 1 4 2 0 3.
    assert (
        prompt["input"] == "Go.\nQ: Why?" + "".join(f"\n  choice: {c}" for c in "becad") + "\nA: "
    )
    assert (prompt["options"], prompt["credit"], prompt["canary"]) == (
        list("caebd"),
        [0, 1, 0.5, 0, 0],
        "TWEET",
    )


def test_a_bigbench_task_is_the_mean_of_its_subtasks(zsg, t5_folder, tmp_path):
    folder = tmp_path / "data/bigbench/benchmark_tasks/logical_deduction"
    write_task(folder, None, task_prefix="Not inherited.")
    # Whatever the model picks earns the same.
    for name, share, count in (
        ("three_objects", 1, 1),
        ("five_objects", 0.5, 2),
        ("seven_objects", 0, 5),
    ):
        write_task(
            folder / name,
            [{"input": f"{n}?", "target_scores": {"a": share, "b": share}} for n in range(count)],
        )
    shown = zsg(
        "eval", "--model", t5_folder, "--tasks", "t0_bigbench", "--data-dir", "data", "--out", "run"
    ).out
    results = results_of(tmp_path / "run")
    task = results["datasets"]["bigbench_logical_deduction"]
    assert (
        task["median"],
        task["templates"]["default"]["correct"],
        task["templates"]["default"]["n"],
    ) == (0.5, 2, 8)
    assert (
        len(results["missing"]) == 13
        and "1 of 14" in shown
        and re.search(r"  five_objects +50.0", shown)
    )
    stored = [*(tmp_path / "run/scores").iterdir(), tmp_path / "run/report.html"]
    assert all(
        "TWEET" in path.read_text() and "Not inherited" not in path.read_text() for path in stored
    )
    limited = zsg_jax.evaluate(
        t5_folder, "bigbench_logical_deduction", data_dir="data", limit=3, quiet=True
    )
    assert [
        part["n"] for part in limited["datasets"]["bigbench_logical_deduction"]["subtasks"].values()
    ] == [1, 1, 1]


def test_a_generative_bigbench_task_is_refused(zsg, tmp_path):
    file = write_task(tmp_path / "sums", [{"input": "1+1", "target": "2"}])
    assert "example 1: it has no `target_scores`" in zsg("prompts", "--tasks", file, status=2).err
