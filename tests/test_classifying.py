"""The parts of `zsg classify` that need no model. Expected values were worked out by hand."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax

from zsg_jax import ZsgError
from zsg_jax.classifying.asking import CorrectedRank, Question
from zsg_jax.classifying.classes import Class, labels_in, read_classes
from zsg_jax.classifying.figures import figures_of
from zsg_jax.classifying.fitting import fitted
from zsg_jax.classifying.pieces import pieces_of
from zsg_jax.pipeline.methods import Seen
from zsg_jax.records import Prompt, Request
from zsg_jax.text.labels import Classes
from zsg_jax.text.questions import split_prompt


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.csv", 'class,description\nno,"late, or lost"\n7,\n'),
        (
            "c.csv",
            "\ufeffOur classes\r\n\r\nDescription;Class\r\nlate, or lost ; no\r\n;7\r\n;\r\n",
        ),
        ("c.yaml", "no: late,\xa0or  lost\n7:\n"),
        ("c.json", '{"no": "late, or lost", "7": null}'),
        ("c.json", '[{"class": "no", "description": "late, or lost"}, {"class": 7}]'),
    ],
)
def test_files_of_classes(name, content):
    Path(name).write_text(content)
    assert read_classes(Path(name)) == [("no", "late, or lost"), ("7", "")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", "class,descripton\na,b\n", "line 2: no column 'description'.*'descripton'"),
        ("c.csv", "name,description\na,b\n", "no column 'class'"),
        ("c.csv", "class,description\na,b\n,c\n", "line 3: a class is empty"),
        ("c.yaml", "a: b\na: c\n", "'a' stands twice"),
        ("c.yaml", "a: [b, c]\n", "the description of 'a' must be a text"),
        ("c.yaml", "just words\n", "`name: description`"),
        ("c.json", '{"a": "b", "a": "c"}', "'a' stands twice"),
    ],
)
def test_files_of_classes_that_are_refused(name, content, message):
    Path(name).write_text(content)
    with pytest.raises(ZsgError, match=message):
        read_classes(Path(name))


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (" ", None),
        ("None", []),
        ("[]", []),
        ([], []),
        ("C; a;", [2, 0]),
        ("so, so", [1]),
        ("a, so, so|c", [0, 1, 2]),
        ("['so, so' 'a']", [1, 0]),
        (np.array(["c", "a"]), [2, 0]),
        ({"c"}, [2]),
    ],
)
def test_cells_with_several_labels(cell, expected):
    assert labels_in(cell, Classes(["a", "so, so", "c"]), several=True) == expected


def test_a_title_trained_model_finds_the_question_and_the_text():
    prompt = Question("Which?", [Class("a", "two\nlines"), Class("b")]).about("One.\nTwo.")
    found = split_prompt(prompt.input, prompt.options)
    assert found == ('Which? " a " (two lines) , " b "', "One.\nTwo.")


def test_pieces_end_with_sentences():
    text = "One two three four five. Six seven eight nine ten."
    assert pieces_of(text, 50, len) == [text]
    assert pieces_of(text, 30, len) == ["One two three four five.", "Six seven eight nine ten."]


@given(st.text("ab .\n字", min_size=1, max_size=300).map(str.strip), st.integers(3, 40))
def test_pieces_fit_and_lose_only_white_space(text, room):
    pieces = pieces_of(text, room, lambda piece: len(piece.encode()))
    assert all(len(piece.encode()) <= room for piece in pieces)
    assert "".join("".join(pieces).split()) == "".join(text.split())


def test_one_class_is_judged_by_all_pieces_and_several_by_their_best():
    scores = np.array([[5.0, 0, 0], [1, 2, 0]])
    one, several = (CorrectedRank(each, np.array([1.0, 0, 0]), 2) for each in (False, True))
    odds = np.exp([1, 0.5, 0])
    np.testing.assert_allclose(np.exp(one.log_probabilities(scores)), [odds / odds.sum()])
    yes = np.exp(several.log_probabilities(scores))[:, 0]
    np.testing.assert_allclose(yes, [0.8808, 0.7311], atol=1e-4)


@pytest.mark.parametrize(("several", "expected"), [(False, [0.25, 7]), (True, [7, 6.75])])
def test_calls_are_close_by_their_corrected_scores(several, expected):
    seen = Seen(Prompt("", ()), [Request((1,), ((2,), (3,), (4,)))], None)
    scores = [[-1, -5.25, -12]]
    leads = CorrectedRank(several, np.array([4.0, 0, 0])).leads(seen, scores, scores)
    assert [lead.size for lead in leads] == expected


def drawn(rows, factor, offsets):
    """Scores, and labels whose true probabilities are those of the factor and the offsets."""
    draws = np.random.default_rng(1)
    scores = log_softmax(3 * draws.normal(size=(rows, 1, len(offsets))), axis=-1)
    truth = softmax(factor * scores + offsets, axis=-1)
    return scores, draws.multinomial(1, truth).astype(bool), truth


def test_the_fit_finds_the_true_probabilities_of_rows_without_labels():
    scores, answers, truth = drawn(2000, 0.4, [2, 0, -1])
    answers[1500:] = False
    found = np.exp(fitted(scores, answers, np.arange(2000)))
    assert abs(found - truth)[1500:].mean() < 0.015 and abs(np.exp(scores) - truth).mean() > 0.15


def test_no_row_is_fitted_on_its_own_label_or_on_that_of_its_twin():
    scores, answers, _ = drawn(40, 1, [0, 0, 0])
    texts, changed = np.arange(40) // 2, answers.copy()
    changed[:2] = np.roll(answers[:2], 1, axis=-1)
    before, after = (fitted(scores, each, texts) for each in (answers, changed))
    assert (before[:2] == after[:2]).all() and (before != after).any(axis=(1, 2)).sum() == 36


def test_labels_that_are_few_or_all_alike_are_not_fitted():
    scores, answers, _ = drawn(40, 1, [0, 0, 0])
    assert fitted(scores, answers, np.arange(40) % 19) is None
    assert fitted(scores, answers[[0] * 40], np.arange(40)) is None


def test_a_class_that_nobody_labelled_gets_no_offset():
    scores, answers = np.full((41, 1, 3), -np.log(3)), np.zeros((41, 1, 3), bool)
    answers[:20, 0, 0] = answers[20:40, 0, 1] = True
    np.testing.assert_allclose(np.exp(fitted(scores, answers, np.arange(41))[40]), 1 / 3, atol=1e-4)


def test_figures():
    of_class = np.eye(4, dtype=bool)[:, :3]  # The fourth is no prediction.
    labels, predictions = of_class[[0, 0, 0, 1, 1]], of_class[[0, 0, 1, 1, 3]]
    confidence = np.array([0.9, 0.6, 0.6, 0.5, np.nan])
    found = figures_of("abc", labels, predictions, confidence, several=False)
    assert (found.accuracy, found.majority, found.mean_confidence) == pytest.approx(
        (0.6, 0.6, 0.52)
    )
    assert found.confusion == [[2, 1, 0], [0, 1, 0], [0, 0, 0]]
    assert [(each.precision, each.recall, each.f1) for each in found.classes] == [
        (1, 2 / 3, 0.8),
        (0.5, 0.5, 0.5),
        (None, None, None),
    ]
    assert [(each.confidence, each.share, each.accuracy) for each in found.most_confident] == [
        (0.9, 0.2, 1),
        (0.6, 0.6, 2 / 3),
        (0.5, 0.8, 0.75),
    ]
