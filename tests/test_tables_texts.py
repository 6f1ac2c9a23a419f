"""The texts that `classify` is given, in a file or a Python object, and lists in cells."""

import numpy as np
import pandas
import pyarrow
import pytest
from conftest import SHARED, finish, needs_shared, start

from zsg_jax import ZsgError
from zsg_jax.text.cell_lists import list_in_cell
from zsg_jax.text.tables import read_texts


def pairs(source, column=None, label_column=None):
    rows = read_texts(source, column, label_column)
    return [(row.fields["text"], row.fields["label"]) for row in rows]


@pytest.mark.parametrize("name", ["a.txt", "a"])
@pytest.mark.parametrize(
    "lines",
    [
        ["Late, again", "Fine, thanks", "Broken, sadly"],
        ['"Late', "", "text", "call,text,write", "Fine"],
        ["One\ttab", "none", "none"],
        ["\tIndented", "\tIndented too"],
        ["Please, text, me", "Fine"],
    ],
)
def test_plain_lines(tmp_path, name, lines):
    (tmp_path / name).write_text("\n".join(lines) + "\n")
    assert pairs(tmp_path / name) == [(line, "") for line in lines]


@pytest.mark.parametrize("name", ["a.txt", "a"])
@pytest.mark.parametrize("separator", ["\t", ",", ", ", ";"])
@pytest.mark.parametrize("title", ["", "Tickets\n\n"])
def test_a_text_file_that_is_a_table(tmp_path, name, separator, title):
    content = f"{title}Text|label\nLate|post\nTwice|bill\n".replace("|", separator)
    (tmp_path / name).write_text(content, encoding="utf-16")
    assert pairs(tmp_path / name) == [("Late", "post"), ("Twice", "bill")]


@pytest.mark.parametrize(
    ("name", "content", "column", "message"),
    [
        ("a.txt", "body\tteam\nLate\tpost\n", None, "no column 'text' among 'body', 'team'"),
        ("a.txt", "Late,post\nTwice,bill\n", None, "as --column"),
        ("a.csv", "id,text\n1,Late\n", "2", "line 1 is a header"),
        ("a.csv", "0,1\nLate,post\n", "1", "numbers the columns from 0"),
        ("a.csv", "Late,post\nTwice, again,bill\nA, b, c,post\n", "1", "line 2: 3 fields"),
        ("a.jsonl", '{"text": ["a"]}', None, r"line 1: text is \['a'\], which is not a text"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, name, content, column, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(ZsgError, match=message):
        pairs(tmp_path / name, column)


def test_a_column_by_its_number_and_a_year_as_a_name(tmp_path):
    (tmp_path / "a.csv").write_text("2,Up,Prices rose.\n1,Down,Prices fell.\n")
    assert pairs(tmp_path / "a.csv", "3", "1") == [("Prices rose.", "2"), ("Prices fell.", "1")]
    (tmp_path / "a.csv").write_text("2023,2024\na,b\n")
    assert pairs(tmp_path / "a.csv", "2024") == [("b", "")]


@pytest.mark.parametrize("form", ["csv", "json", "parquet"])
def test_a_missing_text_keeps_its_row_in_a_table_of_one_column(tmp_path, form):
    frame = pandas.DataFrame({"text": ["a", None, "c"]})
    options = {"index": False} if form == "csv" else {}
    getattr(frame, f"to_{form}")(tmp_path / f"a.{form}", **options)
    assert pairs(tmp_path / f"a.{form}") == [("a", ""), ("", ""), ("c", "")]


@pytest.mark.parametrize(
    "source",
    [
        ("a", None, "c"),
        iter(["a", float("nan"), "c"]),
        np.array(["a", "", "c"]),
        ["a", pandas.NA, "c"],
        pandas.Series(["a", None, "c"], [5, 3, 4], "string", name="review"),
        pandas.DataFrame({"id": [1, 2, 3], "Text": ["a", np.nan, "c"]}),
        pyarrow.table({"text": ["a", None, "c"]}),
        {"text": ["a", None, "c"]},
        ({"text": text} for text in ("a", None, "c")),
    ],
    ids=lambda source: type(source).__name__,
)
def test_python_objects(source):
    found = pairs(source)
    assert found == [("a", ""), ("", ""), ("c", "")]
    assert {type(text) for text, _ in found} == {str}


def test_a_data_frame_keeps_its_columns_and_a_named_index():
    frame = pandas.DataFrame(
        {0: ["a", 7], "team": pandas.array([1, None], "Int64"), "v": [np.arange(2)] * 2},
        pandas.Index(["x", "y"], name="id"),
    )
    assert pairs(frame, "0", "team") == [("a", 1), ("7", "")]
    assert [row.record for row in read_texts(frame, "0", None)] == [
        {"id": "x", "0": "a", "team": 1, "v": [0, 1]},
        {"id": "y", "0": 7, "team": None, "v": [0, 1]},
    ]


@pytest.mark.parametrize(
    ("source", "label_column", "message"),
    [
        (["a", 1], None, "Text 1 is 1, which is not a text"),
        (np.array([["a", "b"]]), None, "Text 0 .* is not a text"),
        ({"a"}, "team", "no column 'team'"),
        (pandas.DataFrame({"body": ["a"]}), None, "no column 'text' among 'body'"),
        (pandas.DataFrame([["a", "b"]], columns=["text", "text"]), None, "stands twice"),
        (7, None, "Expected a path"),
    ],
)
def test_objects_that_hold_no_texts(source, label_column, message):
    with pytest.raises(ZsgError, match=message):
        pairs(source, None, label_column)


def test_a_pipe_and_a_list_are_read_without_pandas():
    code = """import os, sys
from zsg_jax.text.tables import read_texts
source, sink = os.pipe()
os.write(sink, b"caf\\xe9\\n")
os.close(sink)
for texts in (f"/dev/fd/{source}", ["caf\\xe9"]):
    assert [row.fields["text"] for row in read_texts(texts, None, None)] == ["caf\\xe9"]
assert "pandas" not in sys.modules"""
    finish(start("-c", code))


@needs_shared
@pytest.mark.parametrize("name", ["excel_windows.csv", "excel_unicode.txt", "rows.jsonl.gz"])
def test_shared_tables(name):
    found = pairs(SHARED / "cases" / "tables" / name)
    assert len(found) == 3 and found[0] == ("Café bill was “wrong”", "billing")


@pytest.mark.parametrize(
    "items",
    [
        ["yes", "no"],
        ["it's", 'a "b"', "c, d", "e' 'f", "g\nh\\", "é\xa0😀", ""],
        [f"option {number}" for number in range(40)],
        [1, -20, 3],
        [0.5, -1.0],
        [True, False],
        [["a", "b"], ["c", "d"]],
        [],
    ],
)
def test_lists_as_python_and_numpy_print_them(items):
    assert list_in_cell(str(items)) == items
    assert list_in_cell(f" {np.array(items)} ") == items
    if np.array(items).ndim == 1 and items != [True, False]:
        assert list_in_cell(str(list(np.array(items)))) == items


def test_lists_in_json_and_with_objects():
    assert list_in_cell('["a\\/b", "\\ud83d\\ude00", null]') == ["a/b", "😀", None]
    assert list_in_cell("[{'a': 1, 'b': None} {'a': nan}]") == [{"a": 1, "b": None}, {"a": None}]


@pytest.mark.parametrize(
    "text",
    [
        "yes, no",
        "[citation needed]",
        "[1] and [2]",
        "[1], [2]",
        "[1 2 ... 9]",
        "['it''s']",
        "[print('a')]",
        "[{'a', 'b'}]",
        "[{[1]: 2}]",
        "[" * 40 + "]" * 40,
        "[" * 100_000 + "]" * 100_000,
    ],
    ids=lambda text: text[:20],
)
def test_what_is_no_list(text):
    assert list_in_cell(text) is None
