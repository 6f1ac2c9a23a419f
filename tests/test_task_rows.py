"""What a task file's templates see of a row, which option is right, and what a cut spares."""

import json
import re
import shutil
from pathlib import Path

import pytest
from conftest import SHARED, needs_shared, read_lines, write_lines

import zsg_jax

ROWS = [{"text": "Wet?", "a": "rain", "b": "sand"}, {"text": "Hot?", "a": "snow", "b": "fire"}] * 2
FILLER = "The ferry left the harbour in the morning. "


def task(labels, classes, body, options="{{ a }} ||| {{ b }}", file="rows.csv", column="right"):
    rows = [row | {column: label} for row, label in zip(ROWS, labels, strict=False)]
    if file.endswith("csv"):
        lines = [rows[0], *(map(str, row.values()) for row in rows)]
        Path(file).write_text("".join(",".join(line) + "\n" for line in lines))
    else:
        write_lines(Path(file), rows)
    spec = {"data": file, "templates": {"t": {"input": "{{ text }} " + body, "options": options}}}
    Path("t.yaml").write_text(
        json.dumps(spec | ({"label": column, "classes": classes} if classes else {}))
    )
    return "t.yaml"


def prompts_of(zsg, file):
    return [json.loads(line) for line in zsg("prompts", "--tasks", file).out.splitlines()]


@pytest.mark.parametrize("file", ["rows.csv", "rows.jsonl"])
@pytest.mark.parametrize(
    ("labels", "classes", "target"),
    [
        ([1, 2], [1, 2], "answer_choices[right - 1]"),
        ([1.0, 2.0], [1, 2], "answer_choices[right | int - 1]"),
        (["1", "2"], [1, 2], "a if right == '1' else b"),
        ([1, 2], [2, 1], "a if right == 1 else b"),
        ([0, 1], [0, 1], "answer_choices[right]"),
        ([1, 0], [0, 1], "a if right else b"),
        ([1, 0], [0, 1], "answer_choices[1 - right]"),
        (["A", "B"], ["A", "B"], "answer_choices['AB'.index(right)]"),
        (["A", "B"], ["A", "B"], "answer_choices[right]"),
        (["A", "B"], ["A", "B"], "answer_choices[class_number]"),
        (["A", "B"], ["A", "B"], "answer_choices[label]"),
        (["rain", "fire"], None, "right"),
    ],
)
def test_a_template_sees_the_label_as_the_file_has_it(zsg, file, labels, classes, target):
    found = prompts_of(zsg, task(labels, classes, "||| {{ " + target + " }}", file=file))
    assert [prompt["options"][prompt["gold"]] for prompt in found] == ["rain", "fire"]


def test_a_column_named_label_is_not_renumbered(zsg):
    found = prompts_of(zsg, task([7, 3], [7, 3], "{{ label }} {{ class_number }}", column="label"))
    assert [(prompt["input"], prompt["gold"]) for prompt in found] == [
        ("Wet? 7 0", 0),
        ("Hot? 3 1", 1),
    ]


@pytest.mark.parametrize(
    ("labels", "classes", "target", "options", "message"),
    [
        # A number is never equal to a text, so the second option would always be right.
        ([1, 2], [1, 2], "a if right == '1' else b", None, "row 1 .*in row 0 '1' gave option 2"),
        ([0, 1, 0, 0], [0, 1], "a if text == 'Wet?' else b", None, "row 3 .*disagree"),
        (
            ["A", "B"],
            ["A", "B"],
            "'B'",
            "A ||| B",
            "row 0 .*`right` is 'A' and the target is option 2",
        ),
        ([0, 1], [0, 1], "answer_choices[right - 1]", None, "asks for option -1"),
        (["A", "B"], ["A", "B"], "a if right == 0 else b", None, "compares the label 'A' with 0"),
    ],
)
def test_a_target_that_disagrees_with_the_label_is_refused(
    zsg, labels, classes, target, options, message
):
    file = task(
        labels, classes, "||| {{ " + target + " }}", options or "{{ a }} ||| {{ b }}", "r.jsonl"
    )
    assert re.search(message, zsg("prompts", "--tasks", file, status=2).err)


@pytest.mark.parametrize(
    ("templates", "message"),
    [
        ("a: '{text} Why?'\n  b: Case #1 is {{ text }}", "read no column.*'a' is .*'b' is 'Case'"),
        ("a: 'Why? ||| {{ label }}'", "read no column"),
        ("a: '{{ text }} {note}'", r"\{note\} needs two braces"),
        (
            "a: {input: '{{ text }}', options: ['{{ note[0] }}', '{{ note[1] }}']}",
            "'x;y' for a list",
        ),
    ],
)
def test_slips_in_a_template_are_refused(zsg, templates, message):
    Path("r.csv").write_text("text,note,label\nHello,x;y,a\n")
    Path("t.yaml").write_text(f"data: r.csv\nclasses: [a, b]\ntemplates:\n  {templates}\n")
    assert re.search(message, zsg("prompts", "--tasks", "t.yaml", status=2).err)


@pytest.mark.parametrize("cell", ["['no', 'yes']", '["no", "yes"]', "['no' 'yes']"])
def test_a_list_in_a_cell_of_a_file_without_a_header(zsg, cell):
    Path("r.tsv").write_text(f"Cold?\t{cell}\t1\n")
    Path("t.yaml").write_text(
        "data: r.tsv\nheader: no\nlabel: column 3\nclasses: [0, 1]\ntemplates:\n  t:\n"
        "    input: '{{ column_1 }} {{ column_2 | length }} {{ column_2 }} {{ column_3 }}'\n"
        "    options: \"{{ column_2 | join('|||') }}\"\n"
    )
    (found,) = prompts_of(zsg, "t.yaml")
    assert (found["input"], found["options"], found["gold"]) == (
        f"Cold? 2 {cell} 1",
        ["no", "yes"],
        1,
    )


def long_task(body, **columns):
    write_lines(Path("r.jsonl"), [columns | {"label": "near"}])
    spec = {"data": "r.jsonl", "classes": ["near", "far"], "templates": {"t": body}}
    Path("t.yaml").write_text(json.dumps(spec))
    return "t.yaml"


@pytest.mark.parametrize("family", ["t5", "gpt2"])
def test_the_longest_values_lose_their_ends_and_nothing_else_is_cut(zsg, request, family):
    folder, scorer = (request.getfixturevalue(f"{family}_{kind}") for kind in ("folder", "scorer"))
    body = "Read: {{ a }} | {{ b }} | {{ q }} {{ answer_choices | join(' or ') }}?"
    file = long_task(body, a="First. " + FILLER * 60, b="Second. " + FILLER * 9, q="Where is it?")
    run = zsg_jax.evaluate(
        folder, file, max_input_tokens=120, input_eos="no", out="run", quiet=True
    )
    (scored,) = run.scores("t", "t")
    a, b = re.fullmatch(
        r"Read: (First.*) \| (Second.*) \| Where is it\? near or far\?", scored.cut.kept_input
    ).groups()
    assert len(a) == len(b) and scored.prompt.input.startswith(f"Read: {a.strip()}")
    whole, kept = map(scorer.format.vocabulary.encode, (scored.prompt.input, scored.cut.kept_input))
    assert 116 <= len(kept) <= 120 and scored.cut.input_tokens == len(whole) - len(kept)
    (expected,) = scorer.score([scored.cut.kept_input], [["near", "far"]])
    assert scored.log_likelihoods == pytest.approx(expected, abs=1e-4)
    shown = zsg("explain", "run").out
    assert (
        f"> {scored.cut.kept_input}\n" in shown
        and f"Tokens cut: {scored.cut.input_tokens:,}" in shown
    )
    assert [int(n) for n in re.findall(r"['\"]:(\d+)", shown)] == kept


def test_a_value_that_fits_is_whole_however_many_characters_it_has(t5_folder):
    file = long_task("{{ a }} Where?", a=FILLER * 60)
    run = zsg_jax.evaluate(t5_folder, file, max_input_tokens=2048, quiet=True)
    (scored,) = run.scores("t", "t")
    assert scored.prompt.input == FILLER * 60 + " Where?" and not scored.cut


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-input-tokens", 40], "row 0: the wording .* too little room for the text. Raise"),
        (["--max-target-tokens", 1], "row 0: an option has . tokens.*Raise --max-target-tokens"),
    ],
)
def test_what_cannot_fit_is_refused_before_the_weights_are_read(zsg, make_t5, flags, message):
    (folder := make_t5()).joinpath("model.safetensors").unlink()
    file = long_task(FILLER * 3 + "{{ a }}", a=FILLER)
    assert re.search(message, zsg("eval", "--model", folder, "--tasks", file, *flags, status=2).err)


@needs_shared
@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("label_counted_from_one", ["rain", "fire"]),
        ("label_letter", ["A", "B"]),
        ("own_label_column", ["dog", "bee"]),
        ("list_in_a_cell", ["yes", "no"]),
    ],
)
def test_the_shared_cases_golds(zsg, case, expected):
    found = prompts_of(zsg, SHARED / "cases/tasks" / case / "task.yaml")
    assert [prompt["options"][prompt["gold"]] for prompt in found] == expected


@needs_shared
def test_the_other_shared_cases(zsg):
    cases = SHARED / "cases/tasks"
    (named,) = prompts_of(zsg, cases / "names_that_jinja_has/task.yaml")
    assert named["input"].endswith("ZIP 94107, two lamps")
    error = zsg("prompts", "--tasks", cases / "reads_no_column/task.yaml", status=2).err
    assert "'braces'" in error and "'hash'" in error
    files = [
        shutil.copytree(cases / name, Path(name)) / f"{name}.yaml"
        for name in ("long_value", "question_after_long_text")
    ]
    for file in files:
        shutil.copy(file.with_name("task.yaml"), file)
    run = zsg_jax.evaluate("google/flan-t5-small", files, quiet=True)
    first, second = run.scores("long_value", "where")
    assert first.prompt.input != second.prompt.input and not first.cut and not second.cut
    for scored in run.scores("question_after_long_text", "where"):
        assert scored.cut.kept_input.endswith("Where did the crate go?")


@needs_shared
@pytest.mark.parametrize("file", ["rows.csv", "rows.jsonl"])
def test_p3s_winogrande_templates_on_rows_of_our_own(zsg, file):
    rows = [("Ida fed _.", "the cat", "the dog", "1"), ("_ is tall.", "Bo", "Al", "2")]
    header = "sentence", "option1", "option2", "answer"
    Path("rows.csv").write_text("".join(",".join(row) + "\n" for row in (header, *rows)))
    write_lines(Path("rows.jsonl"), [dict(zip(header, row, strict=True)) for row in rows])
    templates = SHARED / "data/promptsource/templates/winogrande/winogrande_xl/templates.yaml"
    Path("t.yaml").write_text(
        f"data: {file}\nlabel: answer\nclasses: [1, 2]\ntemplates: {templates}"
    )
    zsg("prompts", "--tasks", "t.yaml", "--out", "p.jsonl")
    assert [p["options"][p["gold"]] for p in read_lines("p.jsonl")] == ["the cat", "Al"] * 5


@pytest.mark.parametrize(
    "body",
    [
        "{{ 'Read: ' ~ a ~ ' Where?' }}",
        "{{ 'Read: %s Where?' % a }}",
        "{% set all %}Read: {{ a | lower }} Where?{% endset %}{{ all }}",
        "{% for part in a.split('!') %}{{ part }}{% endfor %} Where?",
    ],
)
def test_the_question_stays_however_the_text_is_printed(t5_folder, body):
    run = zsg_jax.evaluate(
        t5_folder, long_task(body, a=FILLER * 30), max_input_tokens=99, quiet=True
    )
    (scored,) = run.scores("t", "t")
    assert scored.cut.kept_input.endswith(" Where?")
