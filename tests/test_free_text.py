"""Answers that are generated, and graded against references."""

import json

import pytest
from conftest import read_lines, results_of, write_lines

import zsg_jax
from zsg_jax.grading import grade
from zsg_jax.pipeline.methods import Generate, Seen, method_named
from zsg_jax.pipeline.preparation import prepare
from zsg_jax.records import Prompt, Scored
from zsg_jax.results.schema import TemplateResult
from zsg_jax.results.summary import Tally

QUESTIONS = ["Who came late?", "What was hot?", "Where is the bus?"]


@pytest.mark.parametrize(
    ("output", "references", "match", "matched", "f1"),
    [
        ("The  Red-Sea!", ["blue", "redsea"], "squad", 1, 1),
        ("in the old old town", ["old town hall", "town"], "squad", None, 4 / 7),
        ("caf\u00e9", ["cafe\u0301"], "strict", 0, 1),
        ("theatre", ["atre"], "squad", None, 0),
        ("“Oslo”", ["Oslo"], "squad", None, 0),
        ("", ["A"], "squad", None, 0),
        ("the", ["A"], "squad", None, 0),
        ("a", ["A"], "squad", 0, 1),
        (" (A) ", ["(A)"], "strict", 0, 1),
        ("A", ["(A)"], "strict", None, 0),
        ("yes", ["Yes"], "strict", None, 0),
        ("] )", [") ]"], "strict", None, 1),
    ],
)
def test_grades_by_hand(output, references, match, matched, f1):
    assert grade(output, references, match) == (matched, pytest.approx(f1))


def test_subtasks_of_one_row_have_no_majority_or_certainty_of_their_own():
    tally = Tally(
        Scored(Prompt.free_text("Q", [answer], row)._replace(subtask=str(row)), 0 if row else None)
        for row, answer in enumerate("abca")
    )
    found = tally.result(TemplateResult(n=4))
    assert (found.accuracy, found.majority) == (0.75, 0.5)
    assert found.standard_error == pytest.approx((0.75 * 0.25 / 4) ** 0.5)


def test_a_decoders_answer_is_its_first_line(gpt2_scorer):
    format, prompt = gpt2_scorer.format, Prompt.free_text("Q: Who?\nA:", ["x", "the bus"])
    written = format.vocabulary.encode(" A bus.\n\nQ: Why?")
    scored = Generate(16).scored(format, Seen(prompt, (), None), [written])
    assert (scored.output, scored.prediction, scored.earned, scored.f1) == ("A bus.", 1, 1, 1)


def test_the_model_sees_nothing_of_the_references(gpt2_scorer):
    format, text = gpt2_scorer.format, "The soup was hot. " * 200
    short, long = (Prompt.free_text(text, [answer]) for answer in ("a", "a " * 400))
    assert format.request(short) == format.request(long) and not format.request(long).options


def test_each_subtask_has_room_for_twice_its_longest_reference(t5_scorer):
    assert len(t5_scorer.format.vocabulary.encode("the")) == 1
    prompts = [
        Prompt.free_text("Who?", ["the", "the " * words])._replace(subtask=subtask)
        for subtask, words in [("a", 1), ("b", 15), ("b", 1), ("c", 16), ("d", 300)]
    ]
    (prepared,) = prepare({"prompts": prompts}, t5_scorer.format)
    method = method_named("rank", None, prepared)
    assert [method.for_prompt(each).new_tokens for each in prompts] == [16, 32, 32, 64, 256]
    assert method_named("rank", 5, prepared).for_prompt(prompts[0]) == Generate(5)


def test_a_run_from_check_to_explain(t5_folder, t5_scorer, zsg, tmp_path):
    written = [text.strip() for text in t5_scorer.generate(QUESTIONS, 16)]
    references = [["no", written[0]], [f"{written[1]} more"], ["{"]]
    lines = [
        {"input": question, "references": answers, "match": "strict"}
        for question, answers in zip(QUESTIONS, references, strict=True)
    ]
    flags = "--tasks", write_lines(tmp_path / "qa.jsonl", lines), "--model", t5_folder
    flags += "--input-eos", "no"
    shown = zsg("check", *flags).out
    assert "cannot write" in shown and f"References: no | {written[0]}" in shown

    flags += "--out", "run", "--max-new-tokens"
    zsg("eval", *flags, 16)
    dataset, words = results_of(tmp_path / "run")["datasets"]["qa"], len(written[1].split())
    assert dataset["median"] == pytest.approx(1 / 3) and dataset["chance"] is None
    assert dataset["f1"] == pytest.approx((1 + 2 * words / (2 * words + 1)) / 3)
    saved = read_lines(tmp_path / "run" / dataset["templates"]["default"]["scores"])
    assert [(line["output"], line["prediction"]) for line in saved] == list(
        zip(written, [1, None, None], strict=True)
    )
    (for_t5x,) = read_lines(tmp_path / "run/inference_eval/qa_default_score_eval-metrics.jsonl")
    assert for_t5x["f1"] == pytest.approx(100 * dataset["f1"])
    assert "Exact match: yes. Token F1: 1.00." in zsg("explain", "run", "--row", 0).out
    assert json.loads(zsg("compare", "run", "run", "--json").out)["datasets"]["qa"]["delta"] == 0
    assert "Scored 0 of 3" in zsg("eval", *flags, 16).err
    assert "Scored 3 of 3" in zsg("eval", *flags, 32).err


def test_subtasks_with_different_room_keep_their_order(t5_scorer):
    rows = [
        {"input": question, "references": "the " * words, "subtask": f"of {words}"}
        for question, words in zip(QUESTIONS, [1, 10, 1], strict=True)
    ]
    run = zsg_jax.evaluate(t5_scorer, rows, quiet=True)
    short, long = (t5_scorer.generate(QUESTIONS, most) for most in (16, 32))
    outputs = [scored.output for scored in run.scores("prompts", "default")]
    assert short != long and outputs == [text.strip() for text in (short[0], long[1], short[2])]
    # The same largest room for all is another run, whose scores must not take this one's file.
    even = zsg_jax.evaluate(t5_scorer, rows, max_new_tokens=32, quiet=True)
    files = {each["datasets"]["prompts"]["templates"]["default"]["scores"] for each in (run, even)}
    assert len(files) == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"references": []}, "Row 1: there must be 1 to"),
        ({"references": ["a", " "]}, "reference 1 is empty"),
        ({"references": 7}, "reference 0 must be a text"),
        ({"references": "a", "match": "loose"}, "must be squad or strict"),
        ({"options": ["a", "b"], "gold": 0}, "row 1: a template's prompts must all have options"),
    ],
)
def test_faulty_references_are_refused(t5_scorer, line, message):
    rows = [{"input": "Who?", "references": "a"}, {"input": "Why?"} | line]
    with pytest.raises(zsg_jax.ZsgError, match=message):
        zsg_jax.evaluate(t5_scorer, rows, quiet=True)
