"""`--shots`: which rows they are, how they go when the input is too long, and SeqIO's tokens."""

import re
import shutil

import pytest
from conftest import FLAN_SMALL, SHARED, needs_shared, read_lines, write_lines

import zsg_jax.tasks
from zsg_jax.jobs.inspection import prepare_tasks
from zsg_jax.loading.finding import find_models
from zsg_jax.observer import Observer
from zsg_jax.records import Prompt
from zsg_jax.settings import ModelSettings, TaskSettings
from zsg_jax.tasks.selection import select

# After zsg_jax.tasks, which keeps TensorFlow quiet.
import seqio  # isort: skip


@pytest.fixture
def task(tmp_path):
    """Even numbers are good. Row 0 of the evaluated split is among the others too, and one
    of those stands twice."""
    for name, numbers in {"train": (*range(12), 5), "dev": (0, 21, 22)}.items():
        rows = "".join(f"day {n},{['good', 'bad'][n % 2]}\n" for n in numbers)
        (tmp_path / f"{name}.csv").write_text(f"text,label\n{rows}")
    (tmp_path / "days.yaml").write_text(
        "data: {train: train.csv, validation: dev.csv}\nclasses: [bad, good]\ntemplates:\n"
        "  plain: '{{ text }} was'\n  asked:\n    input: 'Is {{ text }} good?'\n"
        "    options: ['no', 'yes']\n"
    )
    return tmp_path / "days.yaml"


def days(file, **settings):
    """For each template, the numbers in each prompt: those of its shots, then its own."""
    return {
        task.template: [list(map(int, re.findall(r"\d+", p.input))) for p in task.prompts()]
        for task in select(TaskSettings(file, **settings)).tasks
    }


def format_of(model, **settings):
    return find_models(ModelSettings(model, **settings))[-1].format


def test_shots_are_solved_in_the_templates_words(task):
    _, asked = select(TaskSettings(task, shots=2)).tasks
    *_, prompt = asked.prompts()
    shots = days(task, shots=2)["asked"][2][:2]
    solved = [f"Is day {n} good? {['yes', 'no'][n % 2]}\n\n" for n in shots]
    assert prompt.input == "".join(solved) + "Is day 22 good?"
    assert [prompt.input[a:b] for a, b in (*prompt.shots, *prompt.values)] == [*solved, "day 22"]


def test_a_draw_is_seeded_shared_and_never_has_the_row(task):
    found = days(task, shots=11, shot_draws=2)
    assert list(found) == ["plain", "plain, draw 2", "asked", "asked, draw 2"]
    assert found["plain"] == found["asked"] != found["asked, draw 2"]
    repeated, second, third = found["plain"]
    assert second[:-1] == third[:-1] != sorted(third[:-1]) and 0 in third
    assert sorted(repeated[:-1]) == list(range(1, 12))
    assert days(task, shots=3)["plain"][1][:3] == second[:3]
    assert days(task, shots=11, seed=1)["plain"][1] != second
    assert days(task, shots=11, limit=1)["plain"][0] in found["plain"]
    within = days(task, shots=2, shots_split="validation")["plain"]
    assert [sorted(numbers) for numbers in within] == [[0, 21, 22]] * 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shots": 13}, r"--shots is 13, but .*train.csv has only 12 examples"),
        ({"shots": 1, "shots_split": "test"}, "days has no split 'test'"),
        ({"shot_draws": 2}, "--shot-draws is given, but no task has shots"),
    ],
)
def test_what_cannot_be_drawn_is_refused(task, settings, message):
    with pytest.raises(zsg_jax.ZsgError, match=message):
        days(task, **settings)


def test_one_file_under_two_names_is_no_other_split(task_file):
    with pytest.raises(zsg_jax.ZsgError, match="reviews has no other split than validation"):
        days(task_file, shots=1)


def test_a_set_whose_shots_are_not_on_hand_is_named(own_data):
    found = select(TaskSettings(["cb", "mmlu"], data_dir=own_data, shots=1))
    assert re.match("Its shots come from its train split.*CB/train.jsonl", found.missing["cb"])


@pytest.mark.parametrize(
    ("limit", "read"),
    [
        (23, "Top one. two. last one?"),
        (22, "Top one. last one?"),
        (18, "Top one. last one?"),
        (17, "Top last one?"),
        (12, "Top last on?"),
    ],
)
def test_shots_go_whole_and_last_first_before_anything_is_cut(t5_folder, limit, read):
    format = format_of(t5_folder, vocabulary="bytes", input_eos=False, max_input_tokens=limit)
    prompt = Prompt("Top last one?", ("a", "b"), values=((4, 12),), heading=4)
    prompt = prompt.with_shots(["one. ", "two. "])
    request, cut = format.cut(prompt, format.tokenise(prompt))
    assert format.vocabulary.decode(request.input) == read and bool(cut) == (limit == 12)


def test_a_run_reports_the_shots_kept_and_reuses_no_other_scores(task, t5_folder, t5_scorer, zsg):
    def evaluate(model=t5_scorer, **flags):
        run = zsg_jax.evaluate(model, task, templates="plain", out="run", quiet=True, **flags)
        return run, run["provenance"]["throughput"]["newly_scored"]

    assert [evaluate(shots=shots)[1] for shots in (0, 2, 3, 2)] == [3, 3, 3, 0]
    run, newly_scored = evaluate(shots=3, shot_draws=3)
    dataset = run.result.datasets["days"]
    assert newly_scored == 6 and dataset.median == sorted(dataset.graded_templates.values())[1]
    assert [t.shots_kept for t in dataset.templates.values()] == [[0, 0, 0, 3]] * 3
    assert (dataset.shots, dataset.shot_draws, dataset.shots_split) == (3, 3, "train")

    two = [each.prompt.input for each in evaluate(shots=2)[0].scores("days", "plain")]
    limit = max(len(t5_scorer.format.vocabulary.encode(text)) for text in two)
    run, newly_scored = evaluate(t5_folder, shots=5, max_input_tokens=limit, input_eos=False)
    assert [each.prompt.input for each in run.scores("days", "plain")] == two and not newly_scored
    cautions = run.result.datasets["days"].cautions
    assert cautions["fewer_shots"] == "3 prompts with fewer than 5 shots (2.00 kept on average)"
    assert "cut" not in cautions and "The run kept" not in zsg("explain", "run").out

    zsg("prompts", "--tasks", task, "--templates", "plain", "--shots", 5, "--out", "p.jsonl")
    flags = "--model", t5_folder, "--input-eos", "no", "--max-input-tokens", limit
    zsg("score", "p.jsonl", "--out", "s.jsonl", *flags)
    for line, scored in zip(read_lines("s.jsonl"), run.scores("days", "plain"), strict=True):
        assert line["log_likelihoods"] == pytest.approx(scored.log_likelihoods, abs=1e-3)
        assert line["shots_kept"] == 2


@pytest.mark.parametrize("shots", [[[0, 9]], [[0, 1], [2, 3]], [[2, 1]], 5])
def test_faulty_shots_in_a_file_of_prompts_are_refused(tmp_path, shots):
    line = {"input": "a b c", "options": ["a", "b"], "gold": 0, "template": "t", "shots": shots}
    with pytest.raises(zsg_jax.ZsgError, match=r"line 1: .*shots"):
        days(write_lines(tmp_path / "p.jsonl", [line]))


def shots_kept_as_in_get_dataset(model, vocabulary, length, names, draw=1, **settings):
    """Holds each task's scored tokens equal to SeqIO's. Returns the numbers of shots it met."""
    given = ModelSettings(model, vocabulary=vocabulary, input_eos=False, max_input_tokens=length)
    format, kept = find_models(given)[-1].format, set()
    template = settings.pop("templates", "original")
    selection = select(TaskSettings(names, templates=template, shot_draws=draw, **settings), given)
    zsg_jax.tasks.configure(vocabulary=vocabulary, draw=draw, **settings)
    try:
        tasks = selection.tasks[draw - 1 :: draw]
        for task, prepared in prepare_tasks(tasks, format, Observer()).items():
            rows = seqio.get_mixture_or_task(task.name.replace(f"_draw_{draw}", "")).get_dataset(
                {"inputs": length, "targets": 256},
                selection.datasets[task.dataset].split,
                shuffle=False,
            )
            theirs = [(tuple(r["inputs"]), tuple(r["targets"])) for r in rows.as_numpy_iterator()]
            ours = []
            for prompt, (tokenised,) in prepared.items:
                request, _ = format.cut(prompt, tokenised)
                ours += [(request.input, option) for option in request.options or tokenised.options]
                kept.add(len(prompt.shots or ()))
            assert ours and ours == theirs, task.name
    finally:
        zsg_jax.tasks.configure(draw=1, **dict.fromkeys(settings))
    return kept


def test_the_scored_tokens_are_get_datasets(own_data, t5_folder, spiece, tmp_path):
    def kept(limit, names, data_dir=own_data, **settings):
        return shots_kept_as_in_get_dataset(
            t5_folder, spiece, limit, names, data_dir=data_dir, **settings
        )

    both = ["mmlu", "bbh_snarks"]
    assert kept(2048, both, shots=0) == {0} and kept(2048, both) == {3, 5}
    assert 0 < max(kept(200, "mmlu", draw=2)) < 5
    data = shutil.copytree(own_data, tmp_path / "data")
    rows = read_lines(data / "super_glue/CB/val.jsonl")
    write_lines(data / "super_glue/CB/train.jsonl", [r | {"premise": "So."} for r in rows])
    assert kept(1024, "cb", data, templates="GPT-3 style", shots=2) == {2}
    assert kept(16, "cb", data, templates="GPT-3 style", shots=2) == {0}


def test_the_suite_can_be_read_as_one_mixture(own_data, spiece):
    zsg_jax.tasks.configure(vocabulary=spiece, data_dir=own_data)
    mixture = seqio.get_mixture_or_task("flan_eval")
    rows = mixture.get_dataset({"inputs": 2048, "targets": 64}, "test", shuffle=False, num_epochs=1)
    ends = {(row["targets"][-1] == 1, 1 in row["inputs"]) for row in rows.as_numpy_iterator()}
    assert ends == {(False, False), (True, False)}  # Only BBH's targets have the end token.
    zsg_jax.tasks.configure(data_dir=None)


@needs_shared
def test_so_they_are_on_the_public_data_with_t5s_vocabulary():
    import huggingface_hub

    spiece = huggingface_hub.hf_hub_download(FLAN_SMALL, "spiece.model")
    settings = {"data_dir": SHARED / "data", "limit": 100}
    kept = shots_kept_as_in_get_dataset(FLAN_SMALL, spiece, 2048, "flan_eval", **settings)
    assert {3, 4, 5} <= kept
