"""Tables as people save them give the clean file's rows, or a message with the cause and the
line."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import zipfile

import openpyxl
import pandas
import pyarrow.ipc
import pyarrow.parquet
import pytest
from conftest import finish, start

from zsg_jax import ZsgError
from zsg_jax.text.labels import Classes
from zsg_jax.text.table_writing import write_table
from zsg_jax.text.tables import read_table

ROWS = [
    ["NA", "good"],
    ["null", "bad"],
    ["007", "good"],
    ['two\nlines, "quoted"; and\ttabbed', "bad"],
    [" café ", "good"],
]
CLEAN = [{"text": text, "label": label} for text, label in ROWS]
HEADER = ["text", "label"]
GRIDS = {
    "clean": [HEADER, *ROWS],
    "blank rows": [[], HEADER, ROWS[0], [], ["", ""], *ROWS[1:], [" ", ""], []],
    "title": [["Reviews of 2026, by label"], [], HEADER, *ROWS],
    "other case": [[" TEXT ", "Label "], *ROWS],
    "more columns": [
        ["", "label", "note", "text", ""],
        *([str(n), label, "", text, ""] for n, (text, label) in enumerate(ROWS)),
    ],
}


def fields(path):
    return [row.fields for row in read_table(path, HEADER)]


def write_sheet(path, grid):
    book = openpyxl.Workbook()
    for row in grid:
        book.active.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("form", GRIDS)
@pytest.mark.parametrize(
    ("name", "separator"),
    [("a.csv", ","), ("a.CSV", ";"), ("a.csv", "\t"), ("a.tsv", "\t"), ("a.txt", "|")],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_delimited_text(tmp_path, form, name, separator, encoding, newline):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(GRIDS[form])
    (tmp_path / name).write_text(text.getvalue(), encoding=encoding, newline=newline)
    assert fields(tmp_path / name) == CLEAN


@pytest.mark.parametrize("form", GRIDS)
def test_xlsx(tmp_path, form):
    assert fields(write_sheet(tmp_path / "a.xlsx", GRIDS[form])) == CLEAN


@pytest.mark.parametrize("keys", [HEADER, [" TEXT ", "Label"]])
@pytest.mark.parametrize("form", ["list", "wrapped", "lines", "lines as .json", "parquet"])
def test_formats_with_keys(tmp_path, keys, form):
    records = [dict(zip(keys, row, strict=True)) for row in [*ROWS, [None, ""]]]
    path = tmp_path / {"lines": "a.jsonl", "parquet": "a.parquet"}.get(form, "a.json")
    if form == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    else:
        whole = json.dumps(records if form == "list" else {"version": 1, "data": records}, indent=1)
        text = "\n\n".join(map(json.dumps, records)) if "lines" in form else whole
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert fields(path) == CLEAN


def test_a_lone_quote_in_a_tsv_swallows_no_row(tmp_path):
    (tmp_path / "a.tsv").write_text('text\tlabel\n"So he said\tgood\nand left"\tbad\n')
    assert [row["text"] for row in fields(tmp_path / "a.tsv")] == ['"So he said', 'and left"']


def test_spaces_after_the_separator_and_a_single_column(tmp_path):
    (tmp_path / "a.csv").write_text('label, text\ngood, "a, b"\n')
    assert fields(tmp_path / "a.csv") == [{"text": "a, b", "label": "good"}]
    (tmp_path / "b.csv").write_text('text\na, b; c\n"d, e"\n')
    assert [row.fields["text"] for row in read_table(tmp_path / "b.csv", ["text"])] == [
        "a, b; c",
        "d, e",
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"text,label\na,good\nb, c,bad\n", "line 3: 3 field.*header has 2"),
        ("a.csv", b"text,label\na\nb,bad\n", "line 2: 1 field"),
        ("a.csv", b'text,label\na,good\n"b,bad\nc,good\n', "line 3: a double quote is not closed"),
        ("a.csv", b"\xef\xbb\xbftext,label\ncaf\xe9,good\n", "line 2: bytes that are not text"),
        ("a.csv", "text,label\n".encode("utf-16-le"), "line 1: a NUL character"),
        ("a.csv", "text,label\n".encode("utf-16")[:-1], "is damaged"),
        ("a.csv.gz", gzip.compress(b"text,label\na,b\n")[:-9], "is damaged"),
        ("a.csv.gz", b"text,label\n", "is not what its name says"),
        ("a.csv.xz", b"text,label\na,good\n", "is not what its name says"),
        ("a.csv", b"label,text,note\n1,Cheap, but slow,\n0,Slow,\n", "line 2: 4 fields"),
        ("a.csv", b"label,text,note\n1,Cheap, but slow,\n0,Slow, too,\n", "line 2: 4 fields"),
        ("a.csv", b"label,text,note\n1,It cost 1,000,\n", "line 2: 4 fields"),
        ("a.csv", b"label,text,note\n1,Cheap\nbut slow,x\n", "line 2: 2 fields"),
        ("a.csv", b"label,text,\n1,Cheap, but slow\n0,Slow,\n", "line 2: 3 fields"),
        ("a.jsonl", b'{"text": "a", "label": 1, "text": "b"}', "line 1: .*'text' stands twice"),
        ("a.json", b'{"text": ["a", "b"], "label": [1]}', "text has 2, label has 1"),
        ("a.json", b'{"train": [{"text": 1}], "test": [{"text": 2}]}', "both 'train' and 'test'"),
        ("a.json", b'{"columns": ["text", "label"], "data": [[1]]}', "item 1: expected a value"),
        ("a.json", b'[["a", "good"]]', "no column 'text'.*has no header"),
        ("a.json", b"[[]]", "is empty"),
        ("a.arrow", b"text,label", "not an Arrow file"),
        ("a.csv", b"txt,label\na,good\n", "line 1: no column 'text'.*Did you mean 'txt'"),
        ("a.csv", b"Text,TEXT,label\na,b,good\n", "both 'Text' and 'TEXT'"),
        ("a.csv", b"text,label,text\na,b,c\n", "'text' stands twice"),
        ("a.csv", b"text,label\na,good\ntext,label\n", "line 3: the header stands here again"),
        ("a.csv", "text,label\na,b\n".encode("utf-8-sig") * 2, "line 3: the header stands here"),
        ("a.csv", b"\n\n", "is empty"),
        (
            "a.csv",
            b"text,label\n" + b"x" * 1_000_001 + b",good\n",
            "line 2: .*over 1,000,000 characters",
        ),
        ("a.jsonl", b'{"text": "a", "label": 1}\n{"text": "b"}\n', "line 2: no column 'label'"),
        ("a.jsonl", b'{"text": "a", "label": 1}\n{"text": \n', "line 2, column 9: not valid JSON"),
        ("a.json", b'[1, {"text": "a"}]', "item 1: expected an object"),
        ("a.parquet", b"text,label", "not a Parquet file"),
        ("a.xlsx", b"text,label", "not an xlsx workbook"),
        ("a.xls", b"", "must end in"),
    ],
    ids=lambda value: None if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ZsgError, match=message):
        fields(tmp_path / name)


def test_the_sheet_with_the_columns_is_found_unless_there_are_two(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes", "about this"])
    for row in (HEADER, ["a", 1]):
        (book["Data"] if "Data" in book else book.create_sheet("Data")).append(row)
    book.save(tmp_path / "a.xlsx")
    assert fields(tmp_path / "a.xlsx") == [{"text": "a", "label": "1"}]
    book.copy_worksheet(book["Data"])
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(ZsgError, match="the sheets Data and Data Copy"):
        fields(tmp_path / "a.xlsx")


def test_labels_match_whatever_their_case_and_spaces():
    classes = Classes(["Very good", "1", "true", "007"])
    assert [classes.number_of(label) for label in (" very  GOOD", 1.0, "1.0", True, "007")] == [
        0,
        1,
        1,
        2,
        3,
    ]
    with pytest.raises(ZsgError, match="the label '7' is not among"):
        classes.number_of("7")


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl", "a.json", "a.parquet", "a.xlsx"])
def test_what_is_written_reads_back_and_is_no_formula(tmp_path, name):
    rows = [*CLEAN, {"text": "=cmd()", "label": "-1.5"}]
    write_table(tmp_path / name, HEADER, rows)
    guard = "'" * name.endswith("sv")
    assert fields(tmp_path / name) == [*CLEAN, {"text": f"{guard}=cmd()", "label": "-1.5"}]


@pytest.mark.parametrize(("ending", "module"), [("GZ", gzip), ("bz2", bz2), ("xz", lzma)])
@pytest.mark.parametrize("name", ["a.tsv", "a.jsonl", "a.json"])
def test_compressed_files(tmp_path, name, ending, module):
    write_table(tmp_path / name, HEADER, CLEAN)
    (tmp_path / f"{name}.{ending}").write_bytes(module.compress((tmp_path / name).read_bytes()))
    assert fields(tmp_path / f"{name}.{ending}") == CLEAN


@pytest.mark.parametrize("orient", ["columns", "index", "records", "split", "table"])
@pytest.mark.parametrize("indent", [0, 2])
@pytest.mark.parametrize("index", [[0, 1, 2], [10, 2, 7], ["x", "y", "z"]])
def test_pandas_json(tmp_path, orient, indent, index):
    frame = pandas.DataFrame({"text": ["a", None, "c"], "label": [1, 2, 3]}, index)
    frame.to_json(tmp_path / "a.json", orient=orient, indent=indent)
    rows = list(read_table(tmp_path / "a.json", HEADER))
    assert [list(row.fields.values()) for row in rows] == [["a", 1], ["", 2], ["c", 3]]
    if orient != "records" and index[0] != 0:
        assert [str(row.record["index"]) for row in rows] == list(map(str, index))


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ({"text": ["a", "b"], "label": [0, 1]}, ["a", "b"]),
        ({"text": "a", "label": 0, "spans": [{"text": "b", "label": 1}]}, ["a"]),
        ({"authors": [{"name": "x"}], "rows": [{"text": "a", "label": 0}]}, ["a"]),
        ([["label", "text"], [0, "a"]], ["a"]),
        ([{"text": float("nan"), "label": 0}], [""]),
    ],
)
def test_other_shapes_of_json(tmp_path, content, texts):
    (tmp_path / "a.json").write_text(json.dumps(content))
    assert [row["text"] for row in fields(tmp_path / "a.json")] == texts


@pytest.mark.parametrize("writer", [pyarrow.ipc.new_stream, pyarrow.ipc.new_file])
def test_arrow_files_and_a_saved_dataset(tmp_path, writer):
    table = pyarrow.Table.from_pylist(CLEAN)
    with writer(tmp_path / "data-0.arrow", table.schema) as file:
        file.write_table(table, max_chunksize=2)
    assert fields(tmp_path / "data-0.arrow") == CLEAN
    with pytest.raises(ZsgError, match="is a folder"):
        fields(tmp_path)
    (tmp_path / "state.json").write_text('{"_data_files": [{"filename": "data-0.arrow"}]}')
    assert fields(tmp_path) == CLEAN


def write_grid(path, grid):
    if path.suffix == ".xlsx":
        return write_sheet(path, grid)
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",").writerows(grid)
    return path


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.xlsx"])
@pytest.mark.parametrize(
    "grid",
    [
        [["kind", "body"], ["photo", "a"], ["text", "b"], ["photo", "c"]],
        [["kind", "body"], [], ["text", "b"], [], ["photo", "c"]],
        [["Messages"], [], ["kind", "body"], ["text", "b"], ["photo", "c"]],
        [["kind", "body"], ["text", "b", "more"], ["photo", "c", "more"]],
        [["", "body"], [0, "text"], [1, "b"]],
        [["word"], ["apple"], ["text"], ["pear"]],
        [["word"], ["apple"], [], ["text"], ["pear"]],
        [[7, "text", "a"], [8, "photo", "b"]],
        [[70, "text", "a"], [12, "text", "b"]],
    ],
)
def test_a_row_of_data_is_never_the_header(tmp_path, name, grid):
    with pytest.raises(ZsgError, match=r"number, from 1, as --column.*`header: no`"):
        list(read_table(write_grid(tmp_path / name, grid), ["text"], ["label"]))


@pytest.mark.parametrize(
    "content",
    [
        "Exported,4 March\nBy,me\n\nid,text,team\n1,a,x\n2,text,y\n",
        "Tickets, March\n\ntext,label\na,x\ntext,y\n",
        "# Exported on 4 March\nsep=,\ntext\na\ntext\n",
        "Tickets\n\ntext\na\ntext\n",
        "text,2024\na,5\nTEXT,6\n",
        'id, "text"\n1, "a"\n2, text\n',
        'text,"two\nlines"\na,x\ntext,y\n',
        "text,team\na,x,\ntext,y,\n",
        "text,team,\na,x\ntext,y\n",
    ],
)
def test_headers_that_are_found(tmp_path, content):
    (tmp_path / "a.csv").write_text(content)
    rows = read_table(tmp_path / "a.csv", ["text"], ["label"])
    assert [row.fields["text"].lower() for row in rows] == ["a", "text"]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.xlsx", "a.json"])
def test_without_a_header(tmp_path, name):
    grid = [["3", "text", "Up; down, up"], ["1", "", "Flat"]]
    if name == "a.json":
        (tmp_path / name).write_text(json.dumps(grid))
    else:
        write_grid(tmp_path / name, grid)
    first, second = read_table(tmp_path / name, ["3", "column_1"], ["2", "9"], header=False)
    assert first.fields == {"3": "Up; down, up", "column_1": "3", "2": "text"}
    assert second.fields == {"3": "Flat", "column_1": "1", "2": ""}
    assert list(first.record) == ["column 1", "column 2", "column 3"]
    with pytest.raises(ZsgError, match="no column '4' among 'column 1'"):
        list(read_table(tmp_path / name, ["4"], header=False))


@pytest.mark.parametrize(
    ("content", "first_column"),
    [("1,5;a\n2,5;b\n", ["1,5", "2,5"]), ("a, b\nc\nd\n", ["a, b", "c", "d"])],
)
def test_the_separator_without_a_header(tmp_path, content, first_column):
    (tmp_path / "a.csv").write_text(content)
    rows = read_table(tmp_path / "a.csv", ["1"], header=False)
    assert [row.fields["1"] for row in rows] == first_column


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_never_read(tmp_path, state):
    book = openpyxl.Workbook()
    old, new = book.active, book.create_sheet("New")
    for sheet, rows in ((old, [HEADER, ["old", "x"]]), (new, [["body", "label"], ["new", "x"]])):
        for row in rows:
            sheet.append(row)
    old.sheet_state, book.active = state, new
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(ZsgError, match="sheet 'New', row 1: no column 'text' among 'body'"):
        fields(tmp_path / "a.xlsx")
    new["A1"] = "text"
    book.save(tmp_path / "a.xlsx")
    assert fields(tmp_path / "a.xlsx") == [{"text": "new", "label": "x"}]


def test_a_formula_gives_its_result_or_an_error(tmp_path):
    unsaved = write_sheet(tmp_path / "a.xlsx", [HEADER, ["a", 1], [], ["b", "=1+1"], ["c", 3]])
    with pytest.raises(ZsgError, match=r"row 4: label is =1\+1, .*without its result"):
        fields(unsaved)
    with zipfile.ZipFile(unsaved) as source, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as saved:
        for name in source.namelist():
            saved.writestr(name, re.sub(rb"</f><v( ?/>|></v>)", b"</f><v>2</v>", source.read(name)))
    assert [row["label"] for row in fields(tmp_path / "b.xlsx")] == ["1", "2", "3"]
    with pytest.raises(ZsgError, match="row 2: text is #N/A"):
        fields(write_sheet(tmp_path / "c.xlsx", [HEADER, ["#N/A", 1]]))


def test_a_long_field_leaves_the_limit_of_the_csv_module_alone(tmp_path):
    (tmp_path / "a.csv").write_text(f"text,label\n{'x' * 200_000},a\n")
    assert len(fields(tmp_path / "a.csv")[0]["text"]) == 200_000
    code = """import csv
before = csv.field_size_limit()
import zsg_jax.text.tables
assert csv.field_size_limit() == before"""
    finish(start("-c", code))
