"""MMLU and BIG-Bench Hard: their prompts, their files, and their published figures."""

import json
import re
import shutil
from collections import Counter

import held_out_rows
import hub_layout
import pytest
from conftest import ROOT, SHARED, needs_shared, read_lines, results_of

import zsg_jax
from zsg_jax.results import published
from zsg_jax.settings import TaskSettings
from zsg_jax.tasks import bbh, mmlu
from zsg_jax.tasks.selection import select

CHOICES = "\nA. the sea\nB. None\nC.  a road\nD. two\r\nlines\nAnswer:"
HEADING = "The following are multiple choice questions (with answers) about  world religions.\n\n"


def prompts_of(tasks, data, **settings):
    selection = select(TaskSettings(tasks, data_dir=data, **settings))
    return [prompt for task in selection.tasks for prompt in task.prompts()]


@pytest.fixture
def data(own_data, tmp_path):
    for name in ("mmlu", "bbh"):
        shutil.copytree(own_data / name, tmp_path / "data" / name)
    return tmp_path / "data"


def test_mmlu_has_the_authors_prompt_on_the_test_split(own_data):
    *_, last = prompts_of("mmlu", own_data)
    shots = "".join(f"Is dev {n} of wor?{CHOICES} {key}\n\n" for n, key in enumerate("ABCDA"))
    assert last.input == f"{HEADING}{shots}Is test 2 of wor?{CHOICES}"
    assert (last.row, last.options, last.gold) == (7, ("A", "B", "C", "D"), 2)
    assert prompts_of("mmlu_humanities", own_data)[-1]._replace(place="") == last._replace(place="")
    *_, bare = prompts_of("mmlu", own_data, shots=0, split="validation")
    assert bare.input == f"{HEADING}Is val 0 of wor?{CHOICES}"


def test_published_shots_that_repeat_are_all_kept(data):
    (data / "mmlu/dev/anatomy_dev.csv").write_text("Again?,a,b,c,d,A\n" * 5)
    assert prompts_of("mmlu_other", data)[0].input.count("Again?") == 5


def test_mmlu_has_wordings_by_letter_and_by_text(own_data):
    prompts = prompts_of("mmlu_other", own_data, templates="all")
    assert len({prompt.input for prompt in prompts}) == 6
    assert [prompt.options[1] for prompt in prompts] == ["B"] * 4 + ["None"] * 2
    assert [bool(prompt.no_end_token) for prompt in prompts] == [True] * 4 + [False] * 2


def test_mmlu_scores_one_token_and_counts_rows_equally(own_data, t5_scorer, zsg, tmp_path):
    run = zsg_jax.evaluate(t5_scorer, "mmlu", data_dir=own_data, shots=1, out="run", quiet=True)
    scored, encode = list(run.scores("mmlu", "authors")), t5_scorer.format.vocabulary.encode
    letters = [encode(letter) for letter in "ABCD"]
    expected = t5_scorer.score_ids([encode(each.prompt.input) for each in scored], [letters] * 8)
    for each, scores in zip(scored, expected, strict=True):
        assert each.log_likelihoods == pytest.approx(scores, abs=1e-3)
    right = [each.prediction == each.prompt.gold for each in scored]
    dataset = run.result.datasets["mmlu"]
    assert dataset.median == sum(right) / 8 and run["provenance"]["throughput"]["prompts"] == 8
    assert {name: (part.correct, part.n) for name, part in dataset.categories.items()} == {
        "other": (sum(right[:1]), 1),
        "stem": (sum(right[1:3]), 2),
        "social_sciences": (sum(right[3:5]), 2),
        "humanities": (sum(right[5:]), 3),
    }
    assert list(dataset.subtasks) == list(held_out_rows.SUBJECTS)
    assert (run["settings"]["split"], run["settings"]["max_input_tokens"]) == ("test", 2048)
    assert re.search(r"^social_sciences +2 ", zsg("report", "run").out, re.M)
    assert zsg_jax.compare(run, run)["datasets"]["mmlu"]["a"] == dataset.median
    assert "ModelSettings.max_input_tokens = None" in (tmp_path / "run/config.gin").read_text()


def test_the_limit_is_2048_unless_it_is_set(data, t5_folder, zsg):
    def kept(*flags):
        flags += "--model", t5_folder, "--vocabulary", "bytes", "--input-eos", "yes"
        shown = zsg("check", "--tasks", "mmlu_other", "--data-dir", data, "--json", *flags).out
        checks = json.loads(shown)["datasets"]["mmlu_other"]["templates"]["authors"]
        assert checks["cut"] == 0
        return checks["shots_kept"].index(1)

    def fill_to(tokens):
        file = data / "mmlu/test/anatomy_test.csv"
        file.write_text("?,a,b,c,d,A\n")
        (prompt,) = prompts_of("mmlu_other", data)
        file.write_text("?" * (tokens - len(prompt.input) + 1) + ",a,b,c,d,A\n")

    fill_to(2047)  # The end token takes the last place.
    assert kept() == 5
    fill_to(2048)
    assert kept() == 4 and kept("--max-input-tokens", 2049) == 5
    fill_to(1024)
    assert kept() == 5 and kept("--max-input-tokens", 1024) == 4


def test_bbh_has_its_shots_without_their_reasoning(own_data):
    first, *_ = prompts_of("bbh_snarks", own_data)
    assert first.input == (
        "Do it.\n\nDo it well.\n\nQ: shot 0\nA: (A)\n\nQ: shot 1\nA: 1.5\n\nQ: shot 2\nA: ] }\n\n"
        "Q: snar 0\nor not?\nA:"
    )
    assert (first.references, first.match) == (("(A)",), "strict")
    assert first.canary == held_out_rows.CANARY
    assert len({prompt.subtask for prompt in prompts_of("bbh", own_data)}) == 27


def test_the_suite_goes_through_a_file_of_prompts_unchanged(own_data, zsg):
    zsg("prompts", "--gin_file", "runs/flan_eval.gin", "--data-dir", own_data, "--out", "p.jsonl")
    lines = read_lines("p.jsonl")
    assert lines[-1]["references"] and not {"options", "gold"} & lines[-1].keys()
    again, direct = prompts_of("p.jsonl", None), prompts_of("flan_eval", own_data)
    assert len(again) == 8 + 29 and prompts_of("flan_eval_score_eval", own_data) == direct
    assert [prompt.saved() for prompt in again] == [prompt.saved() for prompt in direct]


def test_both_are_downloaded_checked_and_staged(web, own_data, monkeypatch, t5_folder, zsg):
    place = "huggingface.co/datasets/cais/mmlu/resolve/c30699e8356da336a370243923dbaf21066bb9fe"
    for split in ("dev", "test"):
        content = hub_layout.parquet(held_out_rows.mmlu_table(split))
        web.files[f"{place}/all/{split}{hub_layout.PARQUET}"] = content
    place = "raw.githubusercontent.com/suzgunmirac/BIG-Bench-Hard/"
    place += "9ee07bd481feebf959a6b59d61ea57bdcf30964d"
    for name, text in held_out_rows.bbh_files("snarks", 3).items():
        web.files[f"{place}/{name}"] = text.encode()
    tasks = ["mmlu", "bbh_snarks"]
    with pytest.raises(zsg_jax.ZsgError, match=r"(?s)8 rows, not 14,042.*3 examples, not 178"):
        prompts_of(tasks, None)
    monkeypatch.setattr(mmlu, "ROWS", {"dev": 20, "test": 8})
    monkeypatch.setitem(bbh.ROWS, "snarks", 3)
    assert prompts_of(tasks, None) == prompts_of(tasks, own_data)
    for out, flags in {"a": (), "b": ("--data-dir", own_data)}.items():
        zsg("stage", "--model", t5_folder, "--tasks", *tasks, "--out", out, *flags)
        assert prompts_of(tasks, f"{out}/data") == prompts_of(tasks, own_data)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "mmlu/test/anatomy_test.csv",
            b"q,a,b,c,d,answer\n",
            r"anatomy_test.csv, line 1: expected",
        ),
        ("mmlu/test/anatomy_test.csv", b"q,a,b,c,d,A\nq;a;b;c;d;A\n", "line 2: expected"),
        ("mmlu/test/anatomy_test.csv", b"q,a,,c,d,A\n", "line 1: option 1 is empty"),
        ("mmlu/test/anatomy_test.csv", b"caf\xe9,a,b,c,d,A\n", "is not UTF-8"),
        ("mmlu/test/anatomy_test.csv", b"", "anatomy_test.csv is empty"),
        ("mmlu/test/anatomie_test.csv", b"q,a,b,c,d,A\n", "Did you mean 'anatomy'"),
        ("mmlu/dev/anatomy_dev.csv", b"q,a,b,c,d,A\n", "only 1 example of anatomy"),
        ("bbh/bbh/snarks.json", b'{"examples": [{"input": "a"}]}', "example 1: `target` must be"),
        ("bbh/bbh/snarks.json", b"{}", "no list of `examples`"),
        ("bbh/cot-prompts/snarks.txt", b"-----\nDo.\n\nQ: a\nA: b", "shot 1 does not end in"),
        ("bbh/cot-prompts/snarks.txt", b"Do.", "must have a line"),
    ],
)
def test_a_faulty_file_is_named(data, name, content, message):
    (data / name).write_bytes(content)
    with pytest.raises(zsg_jax.ZsgError, match=message):
        prompts_of("flan_eval", data)


@pytest.fixture
def table_of(tmp_path):
    """Dresses up a released run as flan-t5-base's on the whole of MMLU, and changes it."""

    def table(part="model", **changes):
        results = results_of(ROOT / "tests/released/run_1")
        whole = results["datasets"].pop("tickets")
        template = next(iter(whole["templates"].values())) | {"accuracy": 0.35, "n": 14042}
        template["categories"] = {"stem": {"accuracy": 0.25, "correct": 1, "n": 3018}}
        whole |= dict.fromkeys(["rows", "examples", "official_rows"], 14042)
        whole |= {"shots": 5, "split": "test", "max_input_tokens": 2048}
        results["datasets"]["mmlu"] = whole | {"templates": {"authors": template}}
        results["model"]["name"] = "google/flan-t5-base"
        results["settings"]["input_eos"] = "yes"
        (results["datasets"]["mmlu"] if part == "mmlu" else results[part]).update(changes)
        (tmp_path / "results.json").write_text(json.dumps(results))
        (found,) = published.published_tables([zsg_jax.read_run(tmp_path)])
        return found.rows[1:]

    return table


def test_published_figures_stand_only_beside_their_procedure(table_of):
    assert table_of() == [
        ["all", "14,042", "35.00", "34.2", "+0.80"],
        ["stem", "3,018", "25.00", "27.6", "-2.60"],
    ]
    others = [("model", {"name": "mine"}), ("settings", {"input_eos": "no"})]
    others += [("settings", {"method": "generate"}), ("mmlu", {"shots": 0})]
    others += [("mmlu", {"examples": 9}), ("mmlu", {"max_input_tokens": None})]
    others += [("mmlu", {"split": "validation"}), ("mmlu", {"shots_split": "validation"})]
    for part, change in others:
        assert table_of(part, **change) == [["all", "14,042", "35.00"], ["stem", "3,018", "25.00"]]


@needs_shared
def test_the_figures_are_those_of_the_source():
    text = (SHARED / "PUBLISHED.md").read_text()

    def row(name):
        return tuple(map(float, re.search(rf"^\| {name} \|(.*)\|$", text, re.M)[1].split("|")))

    by_model = zip(published.MMLU.whole, *published.MMLU.parts.values(), strict=True)
    assert list(by_model) == [row(name.partition("/")[2]) for name in published.FLAN_MODELS]
    assert {task: row(task) for task in bbh.ROWS} == published.BBH.parts


@needs_shared
def test_the_public_files_give_every_prompt_with_all_its_shots():
    names = ["bbh", *(each.name for each in mmlu.CATEGORIES)]
    selection = select(TaskSettings(names, data_dir=SHARED / "data"))
    assert all(data.rows == data.official_rows for data in selection.datasets.values())
    shots = Counter(len(prompt.shots) for task in selection.tasks for prompt in task.prompts())
    assert shots == {5: 14042, 3: 6511}
