"""The one reader for users' tables, in any format. docs/tables.md says what it accepts.

The caller names the columns that it needs. They tell the header from a title above it, and the
separator from punctuation.
"""

import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from zsg_jax.errors import ZsgError
from zsg_jax.records import Fields
from zsg_jax.storage import as_path
from zsg_jax.text import delimited, grids, nested, sheets, structured
from zsg_jax.text.columns import Record, Wanted, column_key, count_filled, is_missing, match_columns
from zsg_jax.text.decoding import DECOMPRESSORS, format_suffix, read_lines
from zsg_jax.text.limits import MAX_FIELD_CHARACTERS, TOP_ROWS

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".json", ".jsonl", ".ndjson")
ARROW_SUFFIXES = (".parquet", ".arrow", ".feather")
# A longer one, such as a year, is a name.
COLUMN_NUMBER = re.compile("[1-9][0-9]{0,2}")


class TableRow(NamedTuple):
    # Such as "reviews.csv, line 7".
    place: str
    # The columns that were asked for, under the names by which they were asked for.
    fields: Fields
    # Every column, as the file has it.
    record: Fields


def read_table(
    path: Path,
    needed: Collection[str],
    optional: Collection[str] = (),
    *,
    header: bool | Sequence[str] = True,
    rows_at: str = "",
) -> Iterator[TableRow]:
    """Every row that is not blank. A missing value in a column is an empty text.

    Without a `header` the columns are "column 1", "column 2" and so on, or just "1" and "2". A
    list gives them names instead. `rows_at` is the path to rows that are nested in the file's own.
    """
    wanted = Wanted(needed, optional, header is True)
    outer = Wanted(rows_at.split(".")[:1], (), wanted.header) if rows_at else wanted
    records: Iterable[Record] = (
        (place, record)
        for place, record in _file_records(path, outer)
        if count_filled(list(record.values()))
    )
    if not isinstance(header, bool):
        records = grids.named_records(records, header)
    if rows_at:
        records = nested.inner_records(records, rows_at)
    return _rows(records, wanted, as_text=format_suffix(path) == ".xlsx")


def read_texts(source: Any, column: str | None, label_column: str | None) -> Iterator[TableRow]:
    """The rows of a file or of a Python object, with the fields "text" and "label".

    A number as `column` means that the file has no header.
    """
    text_name, label_name = column or "text", label_column or "label"
    header = not COLUMN_NUMBER.fullmatch(text_name)
    if label_column:
        wanted = Wanted((text_name, label_name), (), header)
    else:
        wanted = Wanted((text_name,), (label_name,), header)
    if isinstance(source, str | os.PathLike):
        path = as_path(source)
        may_be_lines = format_suffix(path) in ("", ".txt") and not (column or label_column)
        read = _lines_or_table if may_be_lines and not path.is_dir() else _file_records
        rows = _rows(read(path, wanted), wanted, as_text=format_suffix(path) == ".xlsx")
    else:
        rows = _rows(structured.object_records(source, wanted), wanted, as_text=False)
    for number, (place, fields, record) in enumerate(rows):
        text = fields[text_name]
        if number == 0 and not header and column_key(text) == "text":
            raise ZsgError(f"{place} is a header. Name the column, in place of its number.")
        if isinstance(text, list | dict | bytes):
            raise ZsgError(f"{place}: {text_name} is {text!r:.60}, which is not a text.")
        yield TableRow(place, {"text": str(text), "label": fields.get(label_name, "")}, record)


def _lines_or_table(path: Path, wanted: Wanted) -> Iterator[Record]:
    lines = read_lines(path)
    top = list(itertools.islice(lines, TOP_ROWS))
    if delimited.looks_like_table(top, wanted):
        yield from delimited.read_delimited(path, wanted)
        return
    for number, line in enumerate(itertools.chain(top, lines), 1):
        yield f"{path}, line {number}", {"text": line.removesuffix("\n")}


def _file_records(path: Path, wanted: Wanted) -> Iterator[Record]:
    suffix = format_suffix(path)
    if suffix in (".jsonl", ".ndjson"):
        return structured.json_lines_records(path)
    if suffix == ".json":
        return structured.json_records(path, wanted)
    if suffix in ARROW_SUFFIXES:
        return structured.arrow_records(path, suffix)
    if suffix == ".xlsx":
        return sheets.read_sheet(path, wanted)
    if suffix not in TEXT_SUFFIXES and path.is_dir():
        return structured.saved_dataset_records(path)
    if suffix in ("", *TEXT_SUFFIXES):
        return delimited.read_delimited(path, wanted)
    raise ZsgError(
        f"{path}: the name must end in one of {', '.join(TEXT_SUFFIXES)}, with or without "
        f"{', '.join(DECOMPRESSORS)}, or in {', '.join(ARROW_SUFFIXES)} or .xlsx."
    )


def _rows(source: Iterable[Record], wanted: Wanted, *, as_text: bool) -> Iterator[TableRow]:
    """`as_text` gives a spreadsheet the fields that it would have if it were saved as CSV."""
    known_names = None
    for place, record in source:
        if not record:
            continue
        if (names := list(record)) != known_names:
            known_names = names
            column_of = _find_columns(record, wanted, place)
        fields = {}
        for name, column in column_of.items():
            value = record[column]
            if is_missing(value):
                value = ""
            elif isinstance(value, sheets.Unreadable):
                raise ZsgError(
                    f"{place}: {name} is {value:.60}, an error or a formula without its result. "
                    "Open the workbook, check the cell and save it."
                )
            elif isinstance(value, str) and len(value) > MAX_FIELD_CHARACTERS:
                raise ZsgError(f"{place}: {name} has over {MAX_FIELD_CHARACTERS:,} characters.")
            fields[name] = grids.cell_text(value) if as_text else value
        yield TableRow(place, fields, record)


def _find_columns(record: Fields, wanted: Wanted, place: str) -> dict[str, str]:
    columns, numbered = list(record), {}
    if not wanted.header:
        names = (*wanted.needed, *wanted.optional)
        numbered = {name: f"column {name}" for name in names if f"column {name}" in columns}
    needed = [name for name in wanted.needed if name not in numbered]
    try:
        return match_columns(columns, needed, wanted.optional, place) | numbered
    except ZsgError as error:
        missing = [name for name in needed if column_key(name) not in map(column_key, columns)]
        if path := nested.path_to_rows(record, missing):
            advice = f"It stands deeper. A task file reaches it with `rows: {path}`."
            raise ZsgError(f"{error} {advice}") from error
        raise
