"""Columns that only pass through keep their types."""

import datetime
import decimal
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from zsg_jax import ZsgError
from zsg_jax.text.spool import Spool
from zsg_jax.text.table_writing import check_writable, write_table
from zsg_jax.text.tables import read_texts

DAY = datetime.datetime(2025, 6, 1)
NOON = datetime.datetime(2025, 6, 1, 12)


def pass_through(source, out):
    rows = Spool().add({**row.record, "prediction": "x"} for row in read_texts(source, None, None))
    check_writable(out, iter(rows))
    write_table(out, list(dict.fromkeys(name for row in rows for name in row)), rows)
    return out


def sheet_values(path):
    return [list(row) for row in openpyxl.load_workbook(path).active.values]


def test_xlsx_to_xlsx_and_csv(tmp_path):
    header = ["text", "n", "price", "day", "at", "time", "paid", "digits", "none", "code"]
    values = [12, 7, 2.5, DAY, NOON, NOON.time(), True, "42", None]
    book = openpyxl.Workbook()
    book.active.append(header)
    book.active.append([*values, 7])
    book.active["D2"].number_format, book.active["J2"].number_format = "DD/MM/YYYY", "000"
    book.save(tmp_path / "a.xlsx")
    written = sheet_values(pass_through(tmp_path / "a.xlsx", tmp_path / "b.xlsx"))
    assert written == [[*header, "prediction"], [*values, "007", "x"]]
    assert list(map(type, written[1][:9])) == list(map(type, values))
    lines = pass_through(tmp_path / "a.xlsx", tmp_path / "b.csv").read_text().splitlines()
    assert lines[1] == "12,7,2.5,2025-06-01,2025-06-01 12:00:00,12:00:00,True,42,,007,x"


def test_parquet_to_parquet(tmp_path):
    table = pa.table(
        {
            "text": pa.array(["a", "b"], pa.large_string()),
            "small": pa.array([1, None], pa.int8()),
            "huge": pa.array([2**64 - 1, 0], pa.uint64()),
            "single": pa.array([0.1, None], pa.float32()),
            "empty": pa.array([None, None], pa.int32()),
            "kind": pa.array(["x", "y"]).dictionary_encode(),
            "at": pa.array([1, 10**18 + 1], pa.timestamp("ns", "Europe/Paris")),
            "day": pa.array([DAY.date(), None]),
            "price": pa.array([decimal.Decimal("1.50"), None], pa.decimal128(9, 2)),
            "bytes": pa.array([b"\xff", b""]),
            "list": pa.array([[1], []], pa.list_(pa.int16())),
            "map": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int32())),
            "struct": pa.array([{"a": 1}, None], pa.struct({"a": pa.int8()})),
        }
    )
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    out = pass_through(tmp_path / "a.parquet", tmp_path / "b.parquet")
    written = pyarrow.parquet.read_table(out).drop_columns("prediction")
    assert written.equals(pyarrow.parquet.read_table(tmp_path / "a.parquet"))
    for name in ("b.xlsx", "b.csv", "b.jsonl"):
        out = pass_through(tmp_path / "a.parquet", tmp_path / name)
        huge = next(read_texts(out, None, None)).record["huge"]
        assert int(huge) == 2**64 - 1


@pytest.mark.parametrize("name", ["b.json", "b.jsonl"])
def test_json_to_json_is_valid_json(tmp_path, name):
    kept = {"text": 5, "id": 10**20, "x": 1.0, "ok": False, "deep": {"a": [1, None]}, "s": "1"}
    (tmp_path / "a.jsonl").write_text(json.dumps(kept | {"gap": [float("nan")]}))
    written = pass_through(tmp_path / "a.jsonl", tmp_path / name).read_text()
    assert json.dumps(kept | {"gap": [None], "prediction": "x"}) == written.strip("[]\n")


def test_parquet_takes_a_column_of_several_kinds_as_text(tmp_path):
    rows = [{"text": "a", "mixed": 1, "late": 1, "number": 1, "when": DAY.date()}] * 4096
    rows = [rows[0] | {"mixed": "n/a", "when": NOON}, *rows, {"text": "b", "late": "x"}]
    rows.append({"text": float("nan"), "number": 0.5})
    table = pyarrow.parquet.read_table(pass_through(rows, tmp_path / "b.parquet")).to_pydict()
    assert table["mixed"][:2] == ["n/a", "1"] and table["late"][-3:] == ["1", "x", None]
    assert table["when"][:2] == ["2025-06-01 12:00:00", "2025-06-01"]
    assert table["number"][-3:] == [1.0, None, 0.5] and table["text"][-1] is None


def test_what_xlsx_has_no_type_for_is_text(tmp_path):
    row = {"text": "a\x07b", "id": 10**17 + 1, "at": NOON.replace(tzinfo=datetime.UTC)}
    row |= {"list": ["é"], "gap": float("nan"), "old": datetime.date(1850, 1, 1)}
    out = pass_through([row], tmp_path / "b.xlsx")
    expected = ["100000000000000001", "2025-06-01 12:00:00+00:00", '["é"]', None, "1850-01-01"]
    assert sheet_values(out)[1][1:-1] == expected
    assert next(read_texts(out, None, None)).fields["text"] == "a\x07b"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("b.xlsx", "x" * 40_000, "row 2 is more than xlsx can hold"),
        ("b.parquet", {}, "Parquet cannot hold"),
        ("b.parquet", "\ud83d", "Parquet cannot hold"),
    ],
    ids=["long", "empty object", "surrogate"],
)
def test_what_cannot_be_written_is_found_beforehand(tmp_path, name, value, message):
    with pytest.raises(ZsgError, match=message):
        check_writable(tmp_path / name, [{"note": value}])
