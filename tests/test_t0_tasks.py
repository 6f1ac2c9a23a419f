"""The T0 data sets as SeqIO tasks: their fields, their sources and their tokens."""

import re
import shutil

import numpy as np
import own_rows
import pytest
from conftest import read_lines, results_of, write_lines

import zsg_jax.tasks
from zsg_jax.jobs.inspection import prepare_tasks
from zsg_jax.observer import Observer
from zsg_jax.settings import TaskSettings
from zsg_jax.tasks.dataset import sample
from zsg_jax.tasks.selection import select

# After zsg_jax.tasks, which keeps TensorFlow quiet.
import seqio  # isort: skip
import tensorflow_datasets as tfds  # isort: skip

TEMPLATES = {"rte": 10, "cb": 15, "anli_r1": 15, "anli_r2": 15, "anli_r3": 15, "wsc": 10}
TEMPLATES |= {"winogrande": 5, "copa": 12, "story_cloze": 5, "hellaswag": 4, "wic": 10}


def assert_direct_read_equals_get_dataset(format, settings, vocabulary):
    """Returns the number of tasks that it compared."""
    zsg_jax.tasks.configure(data_dir=settings.data_dir, vocabulary=vocabulary, limit=settings.limit)
    lengths = {"inputs": format.max_input, "targets": format.max_target}
    try:
        tasks = prepare_tasks(select(settings).tasks, format, Observer())
        for task in tasks:
            rows = seqio.get_mixture_or_task(task.name).get_dataset(
                lengths, "validation", shuffle=False
            )
            from_seqio = [
                (
                    *row["idx"],
                    tuple(row["inputs"]),
                    tuple(row["targets"]),
                    row["is_correct"],
                    row["weight"],
                )
                for row in rows.as_numpy_iterator()
            ]
            requests = (
                (prompt, format.cut(prompt, request)[0]) for prompt, (request,) in tasks[task].items
            )
            direct = [
                (number, at, request.input, option, at == prompt.gold, 1)
                for number, (prompt, request) in enumerate(requests)
                for at, option in enumerate(request.options)
            ]
            assert direct and direct == from_seqio, task.name
    finally:
        zsg_jax.tasks.configure(data_dir=None, limit=None)
    return len(tasks)


def test_all_116_tasks_are_registered_in_both_forms_under_the_papers_names():
    for suffix in ("", "_score_eval"):
        counts = {
            name: len(seqio.get_subtasks(seqio.get_mixture_or_task(name + suffix)))
            for name in TEMPLATES
        }
        names = {task.name for task in seqio.get_mixture_or_task(f"t0_eval{suffix}").tasks}
        assert counts == TEMPLATES and len(names) == 116
        papers = (
            "super_glue_cb_GPT_3_style",
            "anli_can_we_infer_r2",
            "super_glue_wsc.fixed_p_is_are_r",
            "super_glue_copa__why_C1_or_C2",
            "story_cloze_2016_Novel_Correct_Ending",
        )
        assert {name + suffix for name in papers} <= names


def test_the_direct_read_gives_seqios_tokens_cut_alike(own_data, t5_folder, spiece):
    format = zsg_jax.load(
        t5_folder, input_eos=False, max_input_tokens=24, max_target_tokens=6
    ).format
    settings = TaskSettings(
        tasks=["t0_eval"],
        templates=[
            "GPT-3 style",
            "exercise",
            "Replace",
            "Choose Story Ending",
            "Randomized prompts template",
        ],
        data_dir=own_data,
    )
    assert assert_direct_read_equals_get_dataset(format, settings, spiece) == 9


def test_the_form_with_a_row_for_each_example(own_data, spiece, t5_scorer):
    zsg_jax.tasks.configure(data_dir=own_data, vocabulary=spiece)
    task = seqio.get_mixture_or_task("super_glue_cb_GPT_3_style")
    rows = list(task.get_dataset(None, "validation", shuffle=False).as_numpy_iterator())
    assert [row["targets_pretokenized"] for row in rows] == [b"Yes", b"No", b"Maybe"]
    assert rows[0]["targets"][-1] == 1 and 1 not in rows[0]["inputs"]


def test_each_set_has_the_fields_and_label_order_that_templates_expect(zsg, own_data):
    zsg("prompts", "--tasks", "t0_eval_score_eval", "--data-dir", own_data, "--out", "p.jsonl")
    first = {}
    for line in read_lines("p.jsonl"):
        first.setdefault(line["dataset"], {}).setdefault(line["row"], line)
    answers = {
        name: [line["options"][line["gold"]] for line in rows.values()]
        for name, rows in first.items()
    }
    assert answers == {
        "rte": ["Yes", "No", "No"],
        **{name: ["Yes", "No", "Maybe"] for name in ("cb", "anli_r1", "anli_r2", "anli_r3")},
        "wsc": ["No", "Yes"],
        "winogrande": ["Bo", "Ida"],
        "copa": ["It got wet.", "He was tired."],
        "story_cloze": ["She ate beans.", "He laughed."],
        "hellaswag": ["tastes it."] * 2,
        "wic": ["No", "Yes"],
    }
    assert list(first) == list(TEMPLATES)
    assert first["wsc"][0]["input"].endswith("[The cat]?")


@pytest.mark.parametrize(
    ("arguments", "count"),
    [
        (["cb"], 15),
        (["cb", "--templates", "all"], 16),
        (["cb", "rte", "--templates", "extra", "can we infer"], 4),
        (["super_glue_cb_GPT_3_style_score_eval", "super_glue_cb_GPT_3_style"], 1),
    ],
)
def test_choosing_templates(zsg, own_data, arguments, count):
    zsg("prompts", "--data-dir", own_data, "--out", "p.jsonl", "--tasks", *arguments)
    assert len({line["task"] for line in read_lines("p.jsonl")}) == count


def test_a_sample_is_seeded_nested_and_the_same_for_every_template(zsg, own_data):
    rows = [(n, None) for n in range(500)]
    assert sample(rows, 10, 0) < sample(rows, 50, 0) != sample(rows, 50, 1)
    assert 150 < np.mean(list(sample(rows, 50, 0))) < 350
    zsg("prompts", "--tasks", "cb", "--data-dir", own_data, "--limit", 2, "--out", "p.jsonl")
    assert [line["row"] for line in read_lines("p.jsonl")] == sorted(sample(rows[:3], 2, 0)) * 15


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": -1}, "template 'can we infer', row 1 .*no label"),
        ({"label": "neutrl"}, "row 1 .*line 2.*Did you mean 'neutral'"),
    ],
)
def test_a_bad_label_names_its_row(zsg, own_data, tmp_path, change, message):
    data = shutil.copytree(own_data, tmp_path / "data")
    rows = own_rows.ROWS["super_glue/CB/val.jsonl"]
    write_lines(data / "super_glue/CB/val.jsonl", [rows[0], rows[1] | change])
    assert re.search(message, zsg("prompts", "--tasks", "cb", "--data-dir", data, status=2).err)


def test_without_story_cloze_the_others_run_and_partial_files_are_marked(
    zsg, own_data, t5_folder, tmp_path
):
    data = shutil.copytree(own_data, tmp_path / "data")
    (data / own_rows.STORY_CLOZE).unlink()
    shown = zsg(
        "eval", "--model", t5_folder, "--tasks", "t0_eval", "--data-dir", data, "--out", "run"
    ).out
    results = results_of(tmp_path / "run")
    assert "10 of 11" in shown and "rocstories" in shown and "partial: 3 of 277 rows" in shown
    assert list(results["missing"]) == ["story_cloze"] and results["datasets"]["rte"]["partial"]
    medians = [dataset["median"] for dataset in results["datasets"].values()]
    assert results["suites"]["t0_eval"] == {
        "mean_of_medians": pytest.approx(np.mean(medians)),
        "sets": 10,
        "of": 11,
    }
    listed = zsg("tasks", "--data-dir", data).out
    assert "partial: 3 rows" in listed and "story_cloze: Ask for it" in listed


def write_tfds(folder, name, config, features, rows):
    features = tfds.features.FeaturesDict(features)
    builder = type(name, (tfds.core.GeneratorBasedBuilder,), {
        "name": name,
        "VERSION": tfds.core.Version("1.0.2"),
        "BUILDER_CONFIGS": [tfds.core.BuilderConfig(name=config)] if config else [],
        "_info": lambda self: tfds.core.DatasetInfo(builder=self, features=features),
        "_split_generators": lambda self, _: {"validation": self._generate_examples()},
        "_generate_examples": lambda self: enumerate(rows),
        "__module__": __name__,
    })  # fmt: skip
    builder(data_dir=folder).download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )


def test_prepared_tfds_data_gives_the_same_prompts(zsg, own_data, tmp_path):
    text, label = tfds.features.Text, tfds.features.ClassLabel
    with tfds.core.registered.skip_registration():
        features = {
            "premise": text(),
            "hypothesis": text(),
            "idx": np.int32,
            "label": label(names=["entailment", "contradiction", "neutral"]),
        }
        write_tfds(
            tmp_path / "tfds",
            "super_glue",
            "cb",
            features,
            own_rows.ROWS["super_glue/CB/val.jsonl"],
        )
        rows = [
            {key: row[key] for key in ("sentence", "option1", "option2")}
            | {"label": str(row["answer"])}
            for row in own_rows.ROWS["winogrande_1.1/dev.jsonl"]
        ]
        write_tfds(
            tmp_path / "tfds",
            "winogrande",
            None,
            dict.fromkeys(rows[0], text()) | {"label": label(names=["1", "2"])},
            rows,
        )
    shutil.copytree(own_data / "promptsource", tmp_path / "templates/promptsource")

    def prompts(name, *flags):
        zsg("prompts", "--tasks", name, "--out", "p.jsonl", *flags)
        return read_lines("p.jsonl")

    flags = "--data-dir", tmp_path / "templates", "--tfds_data_dir", tmp_path / "tfds"
    assert prompts("cb", *flags) == prompts("cb", "--data-dir", own_data)
    from_tfds, from_files = (
        {(p["input"], p["gold"]) for p in each}
        for each in (prompts("winogrande", *flags), prompts("winogrande", "--data-dir", own_data))
    )
    assert from_tfds == from_files
    (tmp_path / "own.yaml").write_text(
        "tfds: super_glue/cb\nclasses: [neutral, entailment, contradiction]\ntemplates: {one: '{{ "
        "premise }}'}"
    )
    own = prompts(tmp_path / "own.yaml", "--tfds_data_dir", tmp_path / "tfds")
    assert {p["input"]: p["gold"] for p in own} == dict(
        zip(dict(own_rows.PAIRS), (1, 2, 0), strict=True)
    )
    seqio.set_tfds_data_dir_override(None)
