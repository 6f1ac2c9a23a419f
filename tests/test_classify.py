"""`zsg classify`."""

import csv
from pathlib import Path

import numpy as np
import pandas
import pytest
from conftest import SHARED, needs_shared

import zsg_jax
from zsg_jax.text.questions import wordings

TEXTS = ["The soup was hot.", "=the bus", "", "NA"]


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
    prompts = [
        f'{wordings()[0]} " good " , " so, so " , " none of the above "\nText: {text}\nAnswer:'
        for text in TEXTS
        if text
    ]
    odds = np.exp(scorer.score(prompts, [labels] * 3))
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


def test_a_long_text_loses_its_end_and_the_question_stays(t5_folder, t5_scorer):
    text, flags = "The soup was hot. " * 90, {"model": t5_folder, "input_eos": False, "quiet": True}
    long, longer = zsg_jax.classify(
        [text, text + "But the bus was late."], "a,b", max_input_tokens=150, **flags
    ).rows
    assert long["probability_a"] == pytest.approx(longer["probability_a"], abs=1e-3)
    assert 0 < long["tokens_cut"] < longer["tokens_cut"]
    with pytest.raises(
        zsg_jax.ZsgError, match=r"too little room for the text\. Raise `max_input_tokens`"
    ):
        zsg_jax.classify([text], [f"the kind {n}" for n in range(171)], **flags)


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
