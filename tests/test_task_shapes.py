"""Task files for rows that bring their own options or answers, in the layouts that people have."""

import csv
import json
from pathlib import Path

import pandas
import pytest
from conftest import SHARED, needs_shared, write_lines

import zsg_jax
from zsg_jax import ZsgError
from zsg_jax.settings import TaskSettings
from zsg_jax.tasks.dataset import read_examples
from zsg_jax.tasks.task_files import YamlTask
from zsg_jax.text.labels import option_letter

# A question, its options, their keys, and the right key. The last row's keys are out of order.
QUIZ = [
    ("What melts?", ["stone", "ice", "glass, cold"], ["A", "B", "C"], "B"),
    ("Two and two?", ["4", "1", "2", "3"], ["1", "2", "3", "4"], "1"),
    ("Which is a vowel?", ["B", "C", "D", "F", "A"], ["A", "B", "C", "D", "E"], "E"),
    ("What flies?", ["a bee", "a cow"], ["B", "A"], "B"),
]
RIGHT = ["ice", "4", "A", "a bee"]


def prompts_of(data, templates="{{ question }}", **keys):
    if isinstance(data, list):
        data = write_lines(Path("rows.jsonl"), data)
    spec = {"data": str(data), "templates": {"t": templates}, **keys}
    Path("t.yaml").write_text(json.dumps(spec))
    task, settings = YamlTask(Path("t.yaml")), TaskSettings()
    (template,) = task.templates(settings)
    return list(read_examples(task, settings).prompts(template))


def right(prompts):
    return [prompt.options[prompt.gold] for prompt in prompts]


def listed(*rows):
    return [{"question": "Which?", "choices": choices, "label": label} for choices, label in rows]


@pytest.mark.parametrize("keys", [{}, {"keys": "choices.label"}])
@pytest.mark.parametrize("form", ["jsonl", "parquet", "csv", "csv from Arrow", "flattened"])
def test_arc_as_the_hub_has_it(form, keys):
    rows = [
        {"question": question, "choices": {"text": texts, "label": labels}, "answerKey": key}
        for question, texts, labels, key in QUIZ
    ]
    pandas.DataFrame(rows).to_parquet("rows.parquet")
    frames = {
        "csv": pandas.DataFrame(rows),
        "csv from Arrow": pandas.read_parquet("rows.parquet"),
        "flattened": pandas.json_normalize(rows),
    }
    data = {"jsonl": rows, "parquet": "rows.parquet"}.get(form, "rows.csv")
    if form in frames:
        frames[form].to_csv(data, index=False)
    found = prompts_of(data, options="choices.text", label="answerKey", **keys)
    assert [list(prompt.options) for prompt in found] == [texts for _, texts, _, _ in QUIZ]
    assert right(found) == RIGHT


def test_arc_as_its_authors_have_it_by_letters():
    rows = []
    for stem, texts, labels, key in QUIZ:
        choices = [{"text": t, "label": label} for t, label in zip(texts, labels, strict=True)]
        rows.append({"question": {"stem": stem, "choices": choices}, "answerKey": key})
    template = {"input": "{{ question.stem }}\n{{ lettered_options }}", "options": "letters"}
    found = prompts_of(rows, template, options="question.choices.text", label="answerKey")
    assert found[0].input == "What melts?\nA. stone\nB. ice\nC. glass, cold"
    assert right(found) == ["B", "A", "E", "A"] and found[2].options == tuple("ABCDE")
    # A cut may take from the question, and not from the options.
    assert found[0].values == ((0, len("What melts?")),)


@pytest.mark.parametrize(
    "keys",
    [
        {"header": ["question", *"ABCD", "answer"], "options": list("ABCD"), "label": "answer"},
        {"header": "no", "options": [f"column {n}" for n in "2345"], "label": "column 6"},
    ],
)
def test_mmlus_files_have_no_header(keys):
    Path("r.csv").write_text('"Of 1, 2 and 3,\nthe least?",3,None,1,2,C\nA or B?,B,A,,,A\n')
    body = "{{ column_1 }}" if keys["header"] == "no" else "{{ question }}"
    found = prompts_of("r.csv", body, keys="letters", **keys)
    assert [prompt.options for prompt in found] == [("3", "None", "1", "2"), ("B", "A")]
    assert right(found) == ["1", "B"] and found[0].input == "Of 1, 2 and 3,\nthe least?"


@needs_shared
def test_mmlus_own_files():
    keys = {"header": ["question", *"ABCD", "answer"], "options": list("ABCD"), "label": "answer"}
    for path in sorted((SHARED / "data/mmlu/dev").glob("*.csv")):
        with path.open(newline="", encoding="utf-8") as file:
            expected = [row[1 + "ABCD".index(row[5])].strip() for row in csv.reader(file)]
        assert right(prompts_of(path, **keys)) == expected


@pytest.mark.parametrize(
    ("labels", "keys"),
    [
        (["A", "C"], None),
        (["(a)", " C. "], None),
        ([0, 2], None),
        (["0", 2.0], None),
        ([1, 3], None),
        (["ice", "Fire "], None),
        ([["ice"], ["fire"]], None),
        ([[1, 0], [False, False, True]], None),
        ([1, 3], "from 1"),
        (["ice", "fire"], "texts"),
    ],
)
def test_a_label_is_a_letter_a_number_or_a_text(labels, keys):
    rows = listed(*zip((["ice", "sand"], ["snow", "rain", "fire"]), labels, strict=True))
    found = prompts_of(rows, options="choices", **({"keys": keys} if keys else {}))
    assert right(found) == ["ice", "fire"]


@pytest.mark.parametrize(
    ("rows", "readings"),
    [
        ([(["a", "b", "c"], 1), (["d", "e", "f"], 2)], {"from 0": "bf", "from 1": "ae"}),
        ([([2, 1], 2), ([1, 2], 1)], {"from 1": "11", "texts": "21"}),
        ([(["B", "A"], "A"), (["A", "B"], "B")], {"letters": "BB", "texts": "AB"}),
        ([({"B": "x", "A": "y"}, "A")], {"letters": "x", "names": "y"}),
    ],
)
def test_labels_that_can_be_read_in_two_ways_need_keys(rows, readings):
    with pytest.raises(ZsgError, match="line 1: .*`keys: {}` or `keys: {}`".format(*readings)):
        prompts_of(listed(*rows), options="choices")
    for keys, expected in readings.items():
        assert right(prompts_of(listed(*rows), options="choices", keys=keys)) == list(expected)


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        ([(["x", "y"], "A"), (["x", "y"], "B"), (["x", "y"], "2")], {}, "line 3.*2 of 3 rows"),
        ([(["x", "y"], 0), (["x", "y"], 2)], {}, "line 2.*counted from 0, but not in this one"),
        ([([2, 1], 2), ([2, 1], 1), ([7, 8], 2)], {}, "`keys: from 1` or `keys: texts`"),
        ([(["x", "y"], "z")], {}, "must be an option's letter, its number or its text"),
        ([(["x", "y"], -1)], {"keys": "from 0"}, "is -1 .*not an option's number"),
        ([(["x", "y"], True)], {"keys": "from 0"}, "is True .*not an option's number"),
        ([(["x", "y"], "C")], {"keys": "letters"}, "not an option's letter"),
        ([(["x", "y"], None)], {}, "`label` is empty"),
        ([(["x", "y", "x"], "x")], {}, "could mean option 1 or option 3"),
        ([(["x", "y"], [1, 1])], {}, "could mean option 1 or option 2"),
        ([(["x", None, "y"], 0)], {}, "option 2 is empty"),
        ([(["x"], 0)], {}, "2 to 10,000 options, not 1"),
        ([("x;y", 0)], {}, "'x;y', and not a list"),
        ([([{"text": "x"}, {"text": "y"}], 0)], {}, "`options: choices.text`"),
        ([({"text": ["x", "y"]}, 0)], {"options": "choices.txt"}, "the fields there are 'text'"),
        ([(["x", "y"], 0)], {"options": "choice.text"}, "no column 'choice'"),
        ([(["x", "y"], 0)], {"keys": "numbers"}, "`keys` must be letters, from 0"),
        ([(["x", "y"], 0)], {"classes": [0, 1]}, "both `classes` and `options`"),
        ([(["x", "y"], 0)], {"options": {"a": "b"}}, "`options` must name a column"),
        ([(["x", "y"], 0)], {"header": ["a", "b", "c"]}, "names its columns itself"),
    ],
)
def test_rows_without_one_right_option_are_refused(rows, keys, message):
    with pytest.raises(ZsgError, match=message):
        prompts_of(listed(*rows), **{"options": "choices"} | keys)


@pytest.mark.parametrize(
    ("content", "message"),
    [("Question,a,b,label\n", "the file's own header"), ("Q?,x,y,z,A\n", "`header` names 4")],
)
def test_names_for_columns_must_fit_the_file(content, message):
    Path("r.csv").write_text(content)
    with pytest.raises(ZsgError, match=message):
        prompts_of("r.csv", header=["question", "a", "b", "label"], options=["a", "b"])


def test_texts_that_differ_only_in_case_and_options_that_repeat():
    assert right(prompts_of(listed((["Co", "CO"], "CO")), options="choices")) == ["CO"]
    rows = listed((["x", "y", "x"], "C"))
    assert prompts_of(rows, options="choices")[0].gold == 0
    lettered = {"input": "{{ lettered_options }}", "options": "letters"}
    assert prompts_of(rows, lettered, options="choices")[0].gold == 2


def test_any_number_of_options_has_letters():
    assert list(map(option_letter, (0, 25, 26, 27, 701, 702))) == "A Z AA AB ZZ AAA".split()
    rows = listed(([f"no. {n} ||| {{{{ 1 }}}}" for n in range(30)], "AB"))
    assert right(prompts_of(rows, options="choices")) == ["no. 27 ||| {{ 1 }}"]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ({"input": "{{ question }}", "options": ["A", "B"]}, "has 2 options, but the row has 3"),
        ("{{ question }} ||| {{ answer_choices[label] }}", "means 'x', and the target is 'y'"),
        ("Which?", "read no column"),
    ],
)
def test_a_template_must_fit_the_rows_options(template, message):
    with pytest.raises(ZsgError, match=message):
        prompts_of(listed((["x", "y", "z"], 1)), template, options="choices", keys="from 1")


def test_classes_can_be_lettered_too():
    template = {"input": "{{ question }} {{ lettered_options }}", "options": "letters"}
    rows = [{"question": "How?", "meta": {"mood": "good"}}]
    (found,) = prompts_of(rows, template, classes=["bad", "good"], label="meta.mood")
    assert (found.input, found.options, found.gold) == ("How? A. bad\nB. good", ("A", "B"), 1)


def test_a_template_that_names_its_target_needs_no_classes():
    Path("r.csv").write_text("question,a,b,answer\nWet?,rain,sand,1\nHot?,snow,fire,2.0\n")
    template = {"input": "{{ question }} ||| {{ [a, b][answer - 1] }}", "options": "{{a}}|||{{b}}"}
    assert right(prompts_of("r.csv", template, label="answer")) == ["rain", "fire"]
    template["input"] = "{{ question }} ||| {{ answer_choices[answer] }}"
    with pytest.raises(ZsgError, match="Name its column as the task's `label`"):
        prompts_of("r.csv", template)


def test_what_is_right_belongs_to_the_datas_fingerprint():
    found = set()
    for keys in ("from 0", "from 1"):
        prompts_of(listed((["x", "y"], 1)), options="choices", keys=keys)
        found.add(read_examples(YamlTask(Path("t.yaml")), TaskSettings()).fingerprint)
    assert len(found) == 2


PASSAGES = {
    "The ferry leaves Oban at six.": {"When?": ["six", "at six", "six"], "From where?": ["Oban"]},
    "Ida keeps bees.": {"What is kept?": ["bees"], "Who keeps cows?": []},
}
ASKED = [
    ("The ferry leaves Oban at six. When?", ("six", "at six")),
    ("The ferry leaves Oban at six. From where?", ("Oban",)),
    ("Ida keeps bees. What is kept?", ("bees",)),
    ("Ida keeps bees. Who keeps cows?", ("none",)),
]


def squad(form):
    """As the hub has it, or in its authors' one nested object."""
    flat, paragraphs = [], []
    for context, questions in PASSAGES.items():
        paragraphs.append({"context": context, "qas": []})
        for question, texts in questions.items():
            starts = [context.index(text) for text in texts]
            answers = {"text": texts, "answer_start": starts}
            flat.append({"context": context, "question": question, "answers": answers})
            spans = [{"answer_start": context.index(text), "text": text} for text in texts]
            paragraphs[-1]["qas"].append({"question": question, "answers": spans})
    if form == "nested":
        articles = [{"title": "Coast", "paragraphs": paragraphs}]
        Path("r.json").write_text(json.dumps({"version": "2", "data": articles}))
        return "r.json"
    pandas.DataFrame(flat).to_parquet("r.parquet")
    pandas.read_parquet("r.parquet").to_csv("r.csv", index=False)
    return flat if form == "jsonl" else f"r.{form}"


@pytest.mark.parametrize(
    ("form", "keys"),
    [
        *((form, {}) for form in ("jsonl", "parquet", "csv")),
        ("nested", {"rows": "paragraphs.qas"}),
        ("nested", {"rows": "data.paragraphs.qas"}),
    ],
)
def test_squads_layouts(form, keys):
    body = "{{ context }} {{ question }}"
    found = prompts_of(squad(form), body, answers="answers.text", no_answer="none", **keys)
    assert [(prompt.input, prompt.references) for prompt in found] == ASKED


@pytest.mark.parametrize(
    ("form", "keys", "message"),
    [
        ("nested", {}, "no column 'question'.*`rows: paragraphs.qas`"),
        ("nested", {"rows": "paragraphs.qas"}, "item 1, paragraphs 2, qas 2: .*`no_answer: "),
        ("nested", {"rows": "paragraphs.context"}, "needs objects in 'context'"),
        ("jsonl", {"answers": "answers"}, "line 1: .*`answers: answers.text`"),
        ("csv", {"answers": "answers"}, "line 2: .*`answers: answers.text`"),
        ("jsonl", {"label": "answers"}, "both `label` and `answers`"),
        ("jsonl", {"keys": "texts"}, "nothing without `options`"),
        ("jsonl", {"match": "loose"}, "must be squad or strict"),
        ("jsonl", {"shots_from": "train"}, "the splits are validation, test"),
        ("jsonl", {"templates": {"input": "{{ question }}", "options": ["a", "b"]}}, "free text"),
    ],
)
def test_answers_that_cannot_be_found_are_refused(form, keys, message):
    with pytest.raises(ZsgError, match=message):
        prompts_of(squad(form), **{"answers": "answers.text"} | keys)


@pytest.mark.parametrize(
    ("answer", "other", "expected"),
    [
        (" Oban ", None, ("Oban",)),
        (1984.0, 0, ("1984", "0")),
        ("['Oban', 'the port']", ["", "Oban", "town"], ("Oban", "the port", "town")),
        ("[0, 1]", '{"a": 1}', ("[0, 1]", '{"a": 1}')),
    ],
)
def test_answers_from_several_columns(answer, other, expected):
    rows = [{"question": "What?", "answer": answer, "other": other}]
    (found,) = prompts_of(rows, answers=["answer", "other"], match="strict")
    assert (found.references, found.match) == (expected, "strict")


def test_a_target_that_is_no_answer_takes_their_place():
    rows = [{"question": "When?", "answers": ["six", "at six"]}]
    (same,) = prompts_of(rows, "{{ question }} ||| {{ answers[1] }}", answers="answers")
    (other,) = prompts_of(rows, "Ask for {{ answers[0] }} ||| {{ question }}", answers="answers")
    assert (same.references, other.references) == (("six", "at six"), ("When?",))


def test_written_answers_are_graded_against_every_reference(t5_folder, t5_scorer):
    questions = ["The ferry left.", "The cat sat."]
    first, _ = (text.strip() for text in t5_scorer.generate(questions, 8))
    rows = [
        {"question": questions[0], "answers": ["a zebra", first.upper()]},
        {"question": questions[1], "answers": ["a zebra"]},
    ]
    prompts_of(rows, answers="answers")
    run = zsg_jax.evaluate(t5_folder, "t.yaml", input_eos=False, max_new_tokens=8, quiet=True)
    assert [(each.earned, each.f1) for each in run.scores("t", "t")] == [(1, 1), (0, 0)]


def test_shots_come_from_the_split_that_the_file_names(zsg):
    for split in ("train", "dev", "test"):
        write_lines(Path(f"{split}.jsonl"), [{"q": f"{split}?", "c": ["x", "y"], "label": "B"}])
    Path("t.yaml").write_text(
        "data: {train: train.jsonl, dev: dev.jsonl, test: test.jsonl}\nshots_from: dev\n"
        "options: c\ntemplates: {t: {input: '{{ q }}', options: letters}}"
    )
    for flags, shot in (([], "dev"), (["--shots-split", "train"], "train")):
        found = json.loads(zsg("prompts", "--tasks", "t.yaml", "--shots", 1, *flags).out)
        assert found["input"] == f"{shot}? B\n\ntest?"
