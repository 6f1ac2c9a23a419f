"""Writes rows in the table format that a file's name asks for. Values keep their types."""

import csv
import datetime
import decimal
import io
import itertools
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

from zsg_jax.errors import ZsgError
from zsg_jax.storage import writing
from zsg_jax.text.columns import is_missing
from zsg_jax.text.prompt_files import json_line
from zsg_jax.text.structured import TypedName

Rows = Iterable[dict[str, Any]]
XLSX_ROWS, XLSX_CHARACTERS, XLSX_DIGITS, XLSX_FIRST_YEAR = 1_048_576, 32_767, 15, 1900
NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
SIGNED_NUMBER = re.compile(r"\s*[+-][\d.,]*(\d[eE][+-]?\d+)?\s*")


def as_spreadsheet_text(value: Any) -> Any:
    """A spreadsheet would run a text that starts like a formula. An apostrophe stops that."""
    if is_missing(value):
        return None
    if isinstance(value, dict | list):
        return _as_text(value)
    starts_like_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    if starts_like_formula and not SIGNED_NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def check_writable(path: Path, rows: Rows) -> None:
    """Before any compute is spent. `rows` is read once."""
    suffix = path.suffix.lower()
    if suffix not in WRITERS:
        raise ZsgError(f"{path}: the name must end in one of {', '.join(WRITERS)}.")
    if suffix == ".parquet":
        with open(os.devnull, "wb") as nowhere:
            for batch in _batches(rows):
                columns = list(dict.fromkeys(name for row in batch for name in row))
                _write_parquet(nowhere, columns, batch)
    if suffix == ".xlsx":
        for number, row in enumerate(rows, 2):
            longest = max((len(_xlsx_text(value)) for value in row.values()), default=0)
            if number > XLSX_ROWS or longest > XLSX_CHARACTERS:
                raise ZsgError(
                    f"{path}: row {number} is more than xlsx can hold. Write .csv instead."
                )


def write_table(path: Path, columns: Sequence[str], rows: Rows) -> None:
    """`rows` must be readable more than once."""
    with writing(path) as file:
        WRITERS[path.suffix.lower()](file, columns, rows)


def _write_delimited(delimiter: str, file: IO[bytes], columns: Sequence[str], rows: Rows) -> None:
    text = io.TextIOWrapper(file, encoding="utf-8", errors="backslashreplace", newline="")
    writer = csv.writer(text, delimiter=delimiter)
    for cells in _grid(columns, rows):
        writer.writerow(map(as_spreadsheet_text, cells))
    text.detach()


def _write_json_lines(file: IO[bytes], columns: Sequence[str], rows: Rows) -> None:
    for row in rows:
        file.write(json_line(_json_value(row)))


def _write_json(file: IO[bytes], columns: Sequence[str], rows: Rows) -> None:
    file.write(b"[\n")
    for number, row in enumerate(rows):
        if number:
            file.write(b",")
        file.write(json_line(_json_value(row)))
    file.write(b"]\n")


def _json_value(value: Any) -> Any:
    """JSON has no NaN and no infinity."""
    if isinstance(value, dict):
        return {str(key): _json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def _write_parquet(file: IO[bytes], columns: Sequence[str], rows: Rows) -> None:
    import pyarrow.parquet

    try:
        schema = _schema(columns, rows)
        with pyarrow.parquet.ParquetWriter(file, schema) as writer:
            for batch in _batches(rows):
                arrays = [_array(field, [row.get(field.name) for row in batch]) for field in schema]
                writer.write_table(pyarrow.Table.from_arrays(arrays, schema=schema))
    except (pyarrow.ArrowException, UnicodeEncodeError) as error:
        raise ZsgError(f"Parquet cannot hold the rows ({error}). Write .jsonl instead.") from error


def _schema(columns: Sequence[str], rows: Rows) -> Any:
    """A column has the type that it was read with, or that of its values."""
    import pyarrow

    types = dict.fromkeys(columns, pyarrow.null())
    for batch in _batches(rows):
        declared: dict[str, Any] = {
            name: name.arrow_type for row in batch for name in row if isinstance(name, TypedName)
        }
        for name in columns:
            if name in declared:
                types[name] = declared[name]
            else:
                types[name] = _common_type(types[name], [row.get(name) for row in batch])
    return pyarrow.schema(types.items())


def _common_type(so_far: Any, values: list[Any]) -> Any:
    """Text, where values are of several kinds: Parquet has one type for each column."""
    import pyarrow

    kinds = {type(value) for value in values if not is_missing(value)}
    if len(kinds) > 1 and kinds != {int, float}:
        return pyarrow.string()
    try:
        both = (so_far, pyarrow.array(values, from_pandas=True).type)
        schemas = [pyarrow.schema({"column": each}) for each in both]
        return pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
    except (pyarrow.ArrowException, OverflowError):
        return pyarrow.string()


def _array(field: Any, values: list[Any]) -> Any:
    import pyarrow

    if field.type == pyarrow.string():
        values = [None if is_missing(value) else _as_text(value) for value in values]
    elif not pyarrow.types.is_floating(field.type):
        values = [None if is_missing(value) else value for value in values]
    return pyarrow.array(values, field.type)


def _write_xlsx(file: IO[bytes], columns: Sequence[str], rows: Rows) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        if is_missing(value):
            return None
        if _xlsx_can_hold(value):
            return value
        text = openpyxl.cell.WriteOnlyCell(sheet, _xlsx_text(value))
        text.data_type = "s"  # Never a formula.
        return text

    for cells in _grid(columns, rows):
        sheet.append([cell(value) for value in cells])
    book.save(file)


def _xlsx_can_hold(value: Any) -> bool:
    """Whether a spreadsheet has a type other than text for this, and would lose nothing."""
    if isinstance(value, int):
        return abs(value) < 10**XLSX_DIGITS
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, decimal.Decimal):
        return value.is_finite() and len(value.as_tuple().digits) <= XLSX_DIGITS
    if getattr(value, "tzinfo", None):
        return False
    if isinstance(value, datetime.date):
        return value.year >= XLSX_FIRST_YEAR
    return isinstance(value, datetime.time | datetime.timedelta)


def _xlsx_text(value: Any) -> str:
    # The format's own escape for the characters that XML forbids.
    return NOT_IN_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", _as_text(value))


def _as_text(value: Any) -> str:
    if isinstance(value, dict | list):
        return json.dumps(_json_value(value), ensure_ascii=False, default=str)
    return str(value)


def _grid(columns: Sequence[str], rows: Rows) -> Iterator[Sequence[Any]]:
    yield columns
    for row in rows:
        yield [row.get(name) for name in columns]


def _batches(rows: Rows) -> Iterator[list[dict[str, Any]]]:
    remaining = iter(rows)
    while batch := list(itertools.islice(remaining, 4096)):
        yield batch


WRITERS: dict[str, Callable[[IO[bytes], Sequence[str], Rows], None]] = {
    ".csv": partial(_write_delimited, ","),
    ".tsv": partial(_write_delimited, "\t"),
    ".jsonl": _write_json_lines,
    ".json": _write_json,
    ".parquet": _write_parquet,
    ".xlsx": _write_xlsx,
}
