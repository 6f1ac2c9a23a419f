"""`zsg eval`: its run folder, and resuming."""

import errno
import os
import re
import sys

import numpy as np
import pytest
from conftest import finish, results_of, start

import zsg_jax
from zsg_jax import ZsgError
from zsg_jax.loading.known_models import look_up
from zsg_jax.settings import ModelSettings


@pytest.fixture
def evaluate(t5_folder, task_file):
    def call(**flags):
        return zsg_jax.evaluate(
            **{
                "model": t5_folder,
                "tasks": task_file,
                "input_eos": False,
                "out": "run",
                "quiet": True,
            }
            | flags
        )

    return call


def newly_scored(run):
    return run["provenance"]["throughput"]["newly_scored"]


def all_scores(run):
    return np.concatenate(run.to_frame("prompt")["log_likelihoods"])


def test_the_default_runs_the_built_in_suite_quietly(t5_folder):
    shown = finish(
        start(
            "-m",
            "zsg_jax",
            "eval",
            "--model",
            t5_folder,
            TF_CPP_MIN_LOG_LEVEL=None,
            JAX_COMPILATION_CACHE_DIR="compiled",
        )
    )
    assert re.findall(r"^demo_\w+", shown.out, re.M) == [
        f"demo_{kind}" for kind in ("completion", "coreference", "inference", "word_sense")
    ]
    assert "model-labelled" in shown.out and shown.out.rstrip().endswith("--tasks t0_eval")
    assert [
        line.split()[0] for line in shown.err.splitlines() if not line.startswith("Scoring")
    ] == [f"{t5_folder}:", "Scored"]
    assert "End token on inputs: no (chosen by trying both" in shown.err
    assert ModelSettings().model == "google/flan-t5-base"


def test_results_follow_from_each_prompts_scores(evaluate, t5_scorer, tmp_path):
    run, accuracies = evaluate(), []
    assert results_of(tmp_path / "run") == dict(run) and run["format"] == 1
    for name, entry in run["datasets"]["reviews"]["templates"].items():
        records = list(run.scores("reviews", name))
        scores = t5_scorer.score(
            [r.prompt.input for r in records], [r.prompt.options for r in records]
        )
        np.testing.assert_allclose([r.log_likelihoods for r in records], scores, atol=1e-4)
        correct = sum(np.argmax(scores, axis=1) == [1, 0, 1, 0, 1, 0])
        assert (entry["correct"], entry["n"], entry["accuracy"]) == (correct, 6, correct / 6)
        accuracies.append(correct / 6)
    assert run["datasets"]["reviews"]["median"] == sorted(accuracies)[1]
    assert [len(run.to_frame(by)) for by in ("dataset", "template", "prompt")] == [1, 3, 18]
    assert run["provenance"]["versions"]["jax"] and run["model"]["weights_fingerprint"]


def test_the_operative_config_repeats_the_run_from_anywhere(zsg, evaluate, tmp_path, monkeypatch):
    first = evaluate(
        tasks="reviews.yaml",
        limit=4,
        seed=3,
        max_input_tokens=14,
        input_eos=True,
        templates=["plain", "long"],
    )
    expected = all_scores(first)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    zsg("eval", "--gin_file", tmp_path / "run/config.gin", "--out", "again")
    again = zsg_jax.read_run("again")
    assert again["settings"] == first["settings"] and again["config"] == first["config"]
    assert (all_scores(again) == expected).all() and len(expected) == 16


def test_cut_and_skipped_prompts_are_counted_for_each_template(evaluate, task_file):
    task_file.write_text(
        task_file.read_text()
        + "  some: '{% if class_number %}{{ text }}{% endif %}'\n"
        + "  none: '{{ text[:0] }}'\n"
        + "  wordy: '{{ text * 300 }}'\n"
        + "  braces:\n    input: '{{ text }}'\n    options: ['{', '}']\n"
    )
    dataset = evaluate(max_input_tokens=40)["datasets"]["reviews"]
    counts = {
        name: [entry[key] for key in ("n", "skipped", "cut", "collapsed")]
        for name, entry in dataset["templates"].items()
    }
    assert counts == {
        **{name: [6, 0, 0, 0] for name in ("plain", "asked", "long")},
        "some": [3, 3, 0, 0],
        "none": [0, 6, 0, 0],
        "wordy": [6, 0, 6, 0],
        "braces": [6, 0, 0, 6],
    }
    assert dataset["median"] == np.median(
        [entry["accuracy"] for entry in dataset["templates"].values() if entry["n"]]
    )
    assert {"empty_templates", "skipped", "cut", "collapsed", "unknown_tokens", "near_ties"} <= set(
        dataset["cautions"]
    )


def test_a_finished_run_scores_nothing_and_a_new_task_only_itself(evaluate, task_file, tmp_path):
    assert [newly_scored(evaluate(limit=limit)) for limit in (4, 4, None)] == [12, 0, 6]
    assert newly_scored(evaluate(tasks=[task_file, "demo_inference"])) == 60
    assert len(list((tmp_path / "run").glob("results.earlier_*"))) == 1


def test_the_same_command_finds_its_folder_again(evaluate):
    first, again = evaluate(out=None), evaluate(out=None, step_tokens=512)
    assert first.folder == again.folder != evaluate(out=None, limit=2).folder
    assert newly_scored(again) == 0


def test_a_torn_record_is_scored_again(evaluate, tmp_path):
    expected = all_scores(evaluate())
    (saved,) = (tmp_path / "run/cache").glob("*/*.jsonl")
    saved.write_bytes(saved.read_bytes()[:-9])
    resumed = evaluate()
    assert newly_scored(resumed) == 1
    np.testing.assert_allclose(all_scores(resumed), expected, atol=1e-4)


@pytest.mark.parametrize("change", ["weights", "dtype", "template", "length", "end token"])
def test_another_run_in_the_folder_gets_no_old_scores_and_overwrites_nothing(
    zsg, evaluate, make_t5, task_file, tmp_path, change
):
    folder = make_t5(folder=tmp_path / "model")
    task_file.write_text(task_file.read_text().replace("{{ text }}", "{{ text * 4 }}"))
    before = all_scores(evaluate(model=folder))
    if change == "weights":
        make_t5(seed=1, folder=folder)
    if change == "template":
        task_file.write_text(task_file.read_text().replace("It was", "It is"))
    flags = {
        "dtype": ["--dtype", "bfloat16", "--no-confirm"],
        "length": ["--max-input-tokens", 20],
        "end token": ["--input-eos", "yes"],
    }.get(change, [])
    said = zsg(
        "eval", "--model", folder, "--tasks", task_file, "--input-eos", "no", "--out", "run", *flags
    ).err
    assert (all_scores(zsg_jax.read_run("run"))[:12] != before[:12]).all()
    kept = re.search(r"They are kept as (\S+json)", said)[1]
    assert (all_scores(zsg_jax.read_run(f"run/{kept}")) == before).all()


def test_a_full_disk_leaves_the_earlier_run_whole(evaluate, monkeypatch, tmp_path):
    before = all_scores(evaluate())
    real_fsync = os.fsync
    for writes_left in range(5):
        remaining = iter(range(writes_left))

        def fsync(descriptor, remaining=remaining):
            if next(remaining, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            real_fsync(descriptor)

        monkeypatch.setattr(os, "fsync", fsync)
        with pytest.raises(ZsgError, match="No space left"):
            evaluate(input_eos=True)
        assert (all_scores(zsg_jax.read_run("run")) == before).all()
    assert not list(tmp_path.rglob("*.part"))


def test_other_peoples_files_in_the_folder_are_kept(evaluate, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/config.gin").write_text("TRAIN_STEPS = 5")
    evaluate()
    assert [path.read_text() for path in (tmp_path / "run").glob("config.earlier*")] == [
        "TRAIN_STEPS = 5"
    ]
    (tmp_path / "run/results.json").write_text('{"mine": 1}')
    with pytest.raises(ZsgError, match="does not hold the results of a run"):
        evaluate()


def test_a_later_format_is_refused(evaluate, tmp_path):
    evaluate()
    file = tmp_path / "run/results.json"
    file.write_text(file.read_text().replace('"format": 1', '"format": 99'))
    with pytest.raises(ZsgError, match=r"format 99\. Upgrade"):
        zsg_jax.read_run("run")


def test_generation_is_graded_by_exact_match(evaluate, t5_scorer):
    run = evaluate(method="generate", max_new_tokens=4)
    records = list(run.scores("reviews", "plain"))
    assert [r.output for r in records] == [
        text.strip() for text in t5_scorer.generate([r.prompt.input for r in records], 4)
    ]
    entry = run["datasets"]["reviews"]["templates"]["plain"]
    assert sum(entry["invalid"].values()) == 6 and entry["accuracy"] == 0
    assert "invalid" in run["datasets"]["reviews"]["cautions"]


def test_constrained_decoding_follows_the_first_token_that_differs(
    evaluate, gpt2_folder, gpt2_scorer
):
    for record in evaluate(model=gpt2_folder, method="constrained").scores("reviews", "long"):
        pairs = zip(*gpt2_scorer.explain(record.prompt.input, record.prompt.options), strict=False)
        first, second = next((a, b) for a, b in pairs if a[0] != b[0])
        assert record.prediction == (second[1] > first[1])


def test_explain_shows_an_example_of_a_run(zsg, evaluate):
    record = list(evaluate(input_eos=True).scores("reviews", "asked"))[2]
    shown = zsg("explain", "run", "--template", "asked", "--row", 2).out
    assert record.prompt.input in shown and "'</s>'" in shown
    assert list(map(float, re.findall(r"sum +(\S+)", shown))) == pytest.approx(
        record.log_likelihoods, abs=2e-4
    )


def test_a_run_leaves_what_configure_set(evaluate, own_data, spiece, tmp_path):
    import zsg_jax.tasks

    zsg_jax.tasks.configure(data_dir=own_data, vocabulary=spiece)
    path = list(sys.path)
    (tmp_path / "nothing.py").write_text("")
    evaluate(data_dir=tmp_path, modules=tmp_path / "nothing.py")
    import seqio

    rows = seqio.get_mixture_or_task("super_glue_cb_can_we_infer").get_dataset(None, "validation")
    assert len(list(rows)) == 3 and sys.path == path


def test_a_task_file_leaves_seqios_registry_alone(evaluate, task_file):
    import zsg_jax.tasks  # noqa: F401

    import seqio  # isort: skip

    source = seqio.FunctionDataSource(lambda split, shuffle_files: None, ["validation"])
    mine = seqio.TaskRegistry.add("reviews_plain", source, {})
    names = set(seqio.TaskRegistry.names()), set(seqio.MixtureRegistry.names())
    try:
        assert list(evaluate()["datasets"]) == ["reviews"]
        assert seqio.TaskRegistry.get("reviews_plain") is mine
        assert (set(seqio.TaskRegistry.names()), set(seqio.MixtureRegistry.names())) == names
    finally:
        seqio.TaskRegistry.remove("reviews_plain")


def test_a_column_named_subtask_is_only_a_column(zsg, tmp_path):
    def sampled(column):
        rows = "".join(f"{n},a,{'rare' if n < 2 else 'common'}\n" for n in range(200))
        (tmp_path / "t.csv").write_text(f"text,label,{column}\n{rows}")
        template = "{{ text }} {{ " + column + " }}"
        (tmp_path / "t.yaml").write_text(f"data: t.csv\nclasses: [a, b]\ntemplates: ['{template}']")
        return zsg("prompts", "--tasks", "t.yaml", "--limit", 6).out

    assert sampled("subtask") == sampled("kind")


def test_explain_refuses_other_weights_than_the_runs(zsg, evaluate, make_t5, tmp_path):
    evaluate(model=make_t5(folder=tmp_path / "model"), dtype="bfloat16")
    zsg("explain", "run", "--model", make_t5(), "--dtype", "float32")
    make_t5(seed=1, folder=tmp_path / "model")
    for flags in ([], ["--dtype", "float32"]):
        assert "are not those that run was made with" in zsg("explain", "run", *flags, status=2).err


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, [None, None, None]),
        ({"tuned_on": ["wic", "reviews"]}, [None, True, True]),
        ({"tuned_from": "google/t5-xl-lm-adapt"}, [False, False, None]),
        ({"tuned_from": "bigscience/T0", "tuned_on": "copa"}, [True, False, None]),
        ({"tuned_from": "google/flan-t5-xl"}, [True, True, None]),
    ],
)
def test_what_a_folder_has_seen_is_unknown_unless_the_user_says(
    evaluate, task_file, own_data, flags, expected
):
    run = evaluate(tasks=["copa", "wic", task_file], data_dir=own_data, limit=1, **flags)
    assert [dataset["seen_in_training"] for dataset in run["datasets"].values()] == expected
    assert ("training_unknown" in run["datasets"]["copa"]["cautions"]) == (expected[0] is None)


@pytest.mark.parametrize("name", ["T0", "T0_3B", "T0p", "T0pp"])
def test_every_t0_has_seen_five_of_the_classification_sets(name):
    seen = look_up(f"bigscience/{name}").trained_on
    assert seen >= {"ag_news", "dbpedia", "amazon_polarity", "yelp_polarity", "sst2"}
    assert not seen & {"yahoo_answers", "rte"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"limit": "five"}, "^`limit` is 'five'"),
        ({"data_dir": "nowhere"}, "^`data_dir` is nowhere"),
        ({"tuned_on": "cbb"}, "`tuned_on` names no data set 'cbb'. Did you mean 'cb'"),
    ],
)
def test_pythons_errors_speak_of_keywords(evaluate, flags, message):
    with pytest.raises(ZsgError, match=message):
        evaluate(**flags)


def test_python_takes_sets_arrays_and_generators(evaluate, task_file, t5_scorer):
    run = evaluate(tasks=iter([task_file]), templates={"plain", "long"}, limit=np.int64(2))
    assert len(all_scores(run)) == 8
    texts, options = ["The cat", "The bus"], [["a", "b"], ["c", "d"]]
    expected = t5_scorer.score(texts, options)
    assert t5_scorer.score(np.array(texts), np.array(options)) == expected
    assert t5_scorer.score(iter(texts), map(iter, options)) == expected
    assert t5_scorer.generate(iter(texts), np.int64(2)) == t5_scorer.generate(texts, 2)
    with pytest.raises(ZsgError, match="inputs must be a list, not a dict"):
        t5_scorer.score({"text": texts}, options)
