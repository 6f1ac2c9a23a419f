"""`zsg classify`."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas
import pytest
from conftest import FLAN_SMALL, SHARED, needs_shared, read_lines
from scipy.special import expit, softmax

import zsg_jax
from zsg_jax.classifying.asking import NEUTRAL_TEXTS
from zsg_jax.text.questions import wordings

TEXTS = ["The soup was hot.", "=the bus", "", "NA"]


def scores_of(scorer, texts, options, listed=None):
    listed = listed or " , ".join(f'" {name} "' for name in options)
    prompts = [f"{wordings()[0]} {listed}\nText: {text}\nAnswer:" for text in texts]
    return np.array(scorer.score(prompts, [options] * len(prompts)))


def corrected(scorer, texts, *asked):
    """As the manual has it, but for the head start of "none of the above"."""
    bias = scores_of(scorer, NEUTRAL_TEXTS, *asked).mean(axis=0)
    return (scores_of(scorer, texts, *asked) - bias) / 2


def probabilities(found):
    return found.to_frame().filter(like="probability_").to_numpy(float)


@pytest.mark.parametrize("family", ["t5", "gpt2"])
def test_rows_keep_their_order_and_gain_a_prediction_and_probabilities(zsg, request, family):
    folder, scorer = (request.getfixturevalue(f"{family}_{kind}") for kind in ("folder", "scorer"))
    Path("in.csv").write_text(
        "id;Review;Label\n" + "".join(f"00{n};{text};GOOD\n" for n, text in enumerate(TEXTS))
    )
    shown = zsg(
        "classify",
        "in.csv",
        "--labels",
        'good, "so, so"',
        "--column",
        "review",
        "--none-of-the-above",
        "--model",
        folder,
        "--out",
        "out.csv",
    ).out
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    labels = ["good", "so, so", "none of the above"]
    assert [(row["id"], row["Review"]) for row in rows] == [
        ("000", TEXTS[0]),
        ("001", "'=the bus"),
        ("002", ""),
        ("003", "NA"),
    ]
    assert rows.pop(2)["prediction"] == ""
    odds = np.exp(corrected(scorer, filter(None, TEXTS), labels) + np.array([0, 0, 1.5]))
    np.testing.assert_allclose(
        [[float(row[f"probability_{label}"]) for label in labels] for row in rows],
        odds / odds.sum(1, keepdims=True),
        rtol=1e-3,
    )
    assert [row["prediction"] for row in rows] == [labels[at] for at in odds.argmax(1)]
    assert f"Accuracy: {(odds.argmax(1) == 0).sum() / 4:.1%} of the 4 rows" in shown


def test_plain_lines_and_a_list_give_the_same(t5_folder):
    Path("in.txt").write_text("\n".join(TEXTS) + "\n")
    from_file, from_list = (
        zsg_jax.classify(texts, ["good", "bad"], model=t5_folder, quiet=True)
        for texts in ("in.txt", TEXTS)
    )
    assert (
        list(from_file.rows) == list(from_list.rows) and list(from_list.to_frame()["text"]) == TEXTS
    )
    assert [prediction is None for prediction in from_list.predictions] == [
        False,
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("text\na", ["--out", "./in.csv"], "--out is the input"),
        ("text\na", ["--out", "link.csv"], "--out is the input"),
        ("text\na", ["--out", "out.doc"], "must end in one of"),
        ("text\na", ["--labels", "a,A"], "all different"),
        ("text\na", ["--classes", "in.csv"], "not in both"),
        ("text\na", ["--multi-label", "--none-of-the-above"], "Leave out --none-of-the-above"),
        ("text,k\na,a;c", ["--multi-label", "--label-column", "k"], "line 2: the label 'c' is not"),
        ("text,prediction\na,b", [], "already has a column 'prediction'"),
        ("body,id\na,1", [], "no column 'text' among 'body', 'id'"),
        ("text,kind\na,c", ["--label-column", "kind"], "line 2: the label 'c' is not among"),
    ],
)
def test_what_is_refused_leaves_the_input_alone(zsg, content, flags, message):
    Path("in.csv").write_text(content)
    Path("link.csv").symlink_to("in.csv")
    assert (
        message
        in zsg(
            "classify",
            "in.csv",
            "--labels",
            "a,b",
            "--out",
            "out.csv",
            "--model",
            "./none",
            *flags,
            status=2,
        ).err
    )
    assert Path("in.csv").read_text() == content


def test_a_data_frame_gives_its_texts_and_keeps_its_other_columns(t5_folder):
    frame = pandas.DataFrame({"id": [7, 8, 9], "text": ["The soup.", None, "The bus."]})
    found = zsg_jax.classify(frame, np.array(["bad", "good"]), model=t5_folder, quiet=True)
    alone = zsg_jax.classify(
        iter(["The soup.", "The bus."]), {"good", "bad"}, model=t5_folder, quiet=True
    )
    table = found.to_frame()
    assert list(table["id"]) == [7, 8, 9] and table["no_prediction_because"][1] == "no text"
    assert list(table["probability_good"][::2]) == pytest.approx(
        list(alone.to_frame()["probability_good"])
    )


def test_a_text_that_the_model_cannot_read_gets_no_prediction_and_the_reason(t5_folder):
    texts = [
        "包裹还没有到。",
        "The parcel: 包裹还没有到我家门口请帮我查一下",
        "The parcel is late 包",
        "\u200b",
    ]
    rows = list(zsg_jax.classify(texts, "good,bad", model=t5_folder, quiet=True).rows)
    assert [row["prediction"] is None for row in rows] == [True, True, False, True]
    assert "vocabulary lacks" in rows[0]["no_prediction_because"]


def test_a_long_text_is_read_to_its_end_unless_the_pieces_are_limited(t5_folder, t5_scorer):
    pieces = [" ".join([sentence] * 5) for sentence in ("The soup was hot.", "The bus was late.")]
    encode = t5_scorer.format.vocabulary.encode
    asked = len(encode(f'{wordings()[0]} " a " , " b "\nText: \nAnswer:'))
    limit = asked + int(0.75 * len(encode(" ".join(pieces))))
    flags = {"model": t5_folder, "input_eos": False, "max_input_tokens": limit, "quiet": True}
    scores = corrected(t5_scorer, pieces, ["a", "b"])
    for most, read, cut in ((None, scores, 0), (1, scores[:1], len(encode(pieces[1])))):
        texts = ["", "\n\n".join(pieces), pieces[1]]
        found = zsg_jax.classify(texts, "a,b", max_pieces=most, **flags)
        expected = softmax([read.mean(axis=0), scores[1]], axis=1)
        np.testing.assert_allclose(probabilities(found)[1:], expected, atol=1e-4)
        assert [row["tokens_cut"] for row in found.rows] == [None, cut, 0]
    with pytest.raises(
        zsg_jax.ZsgError, match=r"too little room for the text\. Raise `max_input_tokens`"
    ):
        zsg_jax.classify(pieces, [f"the kind {n}" for n in range(171)], **flags)


def test_descriptions_are_read_but_only_names_are_scored(t5_scorer):
    Path("c.yaml").write_text("good: |\n  hot\n  soup\nbad:\n")
    listed = '" good " (hot soup) , " bad "'
    expected = softmax(corrected(t5_scorer, ["The bus."], ["good", "bad"], listed), axis=1)
    for given in ({"classes": "c.yaml"}, {"labels": {"good": "hot soup", "bad": None}}):
        found = zsg_jax.classify(["The bus."], model=t5_scorer, quiet=True, **given)
        np.testing.assert_allclose(probabilities(found), expected, atol=1e-4)
    Path("c.csv").write_text("class\na\nb\n")
    with pytest.raises(zsg_jax.ZsgError, match="is the input"):
        zsg_jax.classify(["The bus."], classes="c.csv", out="c.csv", model=t5_scorer)


def test_without_the_correction_the_probabilities_are_the_models_own(t5_scorer):
    found = zsg_jax.classify(["The bus."], "a,b", model=t5_scorer, no_correction=True, quiet=True)
    expected = softmax(scores_of(t5_scorer, ["The bus."], ["a", "b"]), axis=1)
    np.testing.assert_allclose(probabilities(found), expected, atol=1e-4)


def test_a_row_without_labels_does_not_depend_on_the_others(t5_scorer):
    alone, among = (
        probabilities(zsg_jax.classify(texts, "a,b", model=t5_scorer, quiet=True))[0]
        for texts in (["The bus."], ["The bus.", *(f"The soup {n}." for n in range(9))])
    )
    np.testing.assert_allclose(alone, among, atol=1e-4)


def test_several_labels_each_have_their_own_probability(zsg, t5_folder, t5_scorer):
    Path("in.csv").write_text("text,label\nThe bus.,a; b\nThe soup.,none\n,none\nNo.,\n")
    flags = "--labels a,b --multi-label --input-eos no --json --out o.jsonl".split()
    figures = json.loads(zsg("classify", "in.csv", "--model", t5_folder, *flags).out)["figures"]
    rows = read_lines("o.jsonl")
    assert rows.pop(2)["prediction"] is None
    scores = corrected(t5_scorer, ["The bus.", "The soup.", "No."], ["a", "b", "none of the above"])
    expected = expit(scores[:, :2] - scores[:, 2:] - 1.5)
    for row, (a, b) in zip(rows, expected, strict=True):
        assert (row["probability_a"], row["probability_b"]) == pytest.approx((a, b), abs=1e-4)
        assert row["prediction"] == [name for name, p in (("a", a), ("b", b)) if p > 0.5]
        assert row["prediction_confidence"] == pytest.approx(max(a, 1 - a) * max(b, 1 - b), 1e-3)
    right = (rows[0]["prediction"] == ["a", "b"]) + (rows[1]["prediction"] == [])
    assert (figures["graded"], figures["accuracy"]) == (3, right / 3)
    assert [each["labelled"] for each in figures["classes"]] == [1, 1]


@pytest.mark.parametrize("several", [False, True])
def test_labelled_rows_teach_the_others(t5_scorer, several):
    """The tiny model knows nothing, so only the labels can say that most rows are `b`."""
    labels = ["a", *["b"] * 29, *[None] * 4, "a"]
    table = {"text": [*(f"The soup {n}." for n in range(34)), ""], "label": labels}
    flags = {"model": t5_scorer, "multi_label": several, "quiet": True}
    found, plain = (zsg_jax.classify(table, "a,b", no_fit=no, **flags) for no in (False, True))
    assert found.predictions[30:] == [*[["b"] if several else "b"] * 4, None]
    assert probabilities(found)[30:34, 1].mean() > probabilities(plain)[30:34, 1].mean() + 0.05
    assert found.unfitted == plain.figures and plain.unfitted is None and found.graded == 31


@pytest.mark.parametrize("classes", [2, 16])
def test_the_command_shows_what_to_check_by_hand(zsg, t5_folder, classes):
    Path("in.csv").write_text("text,label\nThe bus.,a\nThe bus.,b\nThe bus.,b\n,a\n")
    names = ",".join("abcdefghiklmnops"[:classes])
    shown = zsg("classify", "in.csv", "--labels", names, "--model", t5_folder, "--out", "o.jsonl")
    lines = [" ".join(line.split()) for line in shown.out.splitlines()]
    given = read_lines("o.jsonl")[0]["prediction"]
    right = {"a": 1, "b": 2}.get(given, 0)
    assert "are not fitted" in shown.err
    assert any(line.startswith(f"{given} {2 if right else 0} 3 {right} ") for line in lines)
    assert lines[-1].split()[1:4] == ["3", "75.0", f"{100 * right / 3:.1f}"]
    if classes == 2:
        assert ("1 a 1 0 1" if given == "a" else "1 a 0 1 1") in lines
    else:
        assert ("a b 1" if given == "b" else f"b {given} 2") in lines


def test_a_real_model_is_not_sure_about_gibberish():
    texts = ["My parcel has not arrived.", "qwe rty uio", "zzkx 48fj qqq", "mmmmmmmm", "glorp fnee"]
    classes = "billing,delivery,software"
    found = zsg_jax.classify(texts, classes, model=FLAN_SMALL, none_of_the_above=True, quiet=True)
    assert found.predictions[0] == "delivery" and probabilities(found)[1:, :3].max() < 0.9


def test_the_accuracy_has_its_interval_and_baseline(t5_folder):
    flags = {"model": t5_folder, "quiet": True}
    (given,) = zsg_jax.classify(["The soup."], "a,b", **flags).predictions
    labels = [given] * 2 + ["b" if given == "a" else "a"] * 8
    found = zsg_jax.classify({"text": ["The soup."] * 10, "label": labels}, "a,b", **flags)
    # Wilson's interval for 2 of 10.
    figures = found.accuracy, found.low, found.high, found.majority
    assert figures == pytest.approx((0.2, 0.0567, 0.5098, 0.8), abs=1e-4)


def test_classes_that_the_model_cannot_tell_apart_are_refused(t5_folder):
    with pytest.raises(zsg_jax.ZsgError, match="cannot tell the classes '好' and '坏' apart"):
        zsg_jax.classify(["The soup."], ["好", "坏"], model=t5_folder, quiet=True)


@needs_shared
@pytest.mark.parametrize(
    ("name", "flags", "expected"),
    [
        ("excel_windows.csv", {}, 3),
        ("excel_unicode.txt", {}, 3),
        ("rows.jsonl.gz", {}, 3),
        ("excel_tab_delimited.txt", {"label_column": "team"}, 12),
        ("pandas_default.json", {}, 12),
        ("no_header.csv", {"column": 3}, 3),
        ("nan.jsonl", {}, 2),
        ("other_scripts.csv", {}, 0),
        ("no_text_column.csv", {}, "no column 'text' among 'id', 'kind', 'message'"),
        ("hidden_sheet.xlsx", {}, "no column 'text'"),
        ("unquoted_comma.csv", {}, "line 2"),
        ("unquoted_line_break.csv", {}, "line 3"),
    ],
)
def test_the_shared_tables(t5_scorer, name, flags, expected):
    """`expected` is the number of predictions, or the error."""
    arguments = SHARED / "cases/tables" / name, "billing,delivery,software"
    flags = flags | {"model": t5_scorer, "out": "out.csv", "quiet": True}
    if isinstance(expected, str):
        with pytest.raises(zsg_jax.ZsgError, match=expected):
            zsg_jax.classify(*arguments, **flags)
    else:
        assert sum(map(bool, zsg_jax.classify(*arguments, **flags).predictions)) == expected
