"""The rows of an xlsx workbook."""

import itertools
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from zsg_jax.errors import ZsgError
from zsg_jax.storage import reading
from zsg_jax.text.columns import (
    Record,
    Wanted,
    count_filled,
    trimmed,
)
from zsg_jax.text.grids import first_row, grid_records, is_midnight
from zsg_jax.text.limits import TOP_ROWS


class Unreadable(str):
    """An error value of a spreadsheet, or a formula that was saved without its result."""


def read_sheet(path: Path, wanted: Wanted) -> Iterator[Record]:
    import openpyxl

    with reading(path) as file:
        try:
            with warnings.catch_warnings(action="ignore"):  # About styles, which are not read.
                book = openpyxl.load_workbook(file, read_only=True)
                results = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = {
                sheet.title: _sheet_rows(sheet, results[sheet.title])
                for sheet in book.worksheets
                if sheet.sheet_state == "visible"
            }
            tops = {title: list(itertools.islice(rows, TOP_ROWS)) for title, rows in sheets.items()}
            title = _choose_sheet(path, tops, wanted)
            place = f"{path}, sheet {title!r}" if len(book.worksheets) > 1 else str(path)
            width = max(len(trimmed(cells)) for cells in tops[title])
            grid = (
                (f"{place}, row {number}", cells + [None] * (width - len(cells)))
                for number, cells in enumerate(itertools.chain(tops[title], sheets[title]), 1)
            )
            yield from grid_records(grid, wanted, delimited=False)
        except (zipfile.BadZipFile, zlib.error, LookupError, ValueError, SyntaxError) as error:
            raise ZsgError(f"{path} is damaged, or is not an xlsx workbook ({error}).") from error


def _choose_sheet(path: Path, tops: dict[str, list[list[Any]]], wanted: Wanted) -> str:
    named = {
        title: wanted.needed_among(top[first_row(top, wanted)]) if wanted.header else 0
        for title, top in tops.items()
        if any(map(count_filled, top))
    }
    if not named:
        raise ZsgError(f"{path} is empty: no visible sheet has a row among its first {TOP_ROWS}.")
    most = max(named.values())
    best = [title for title, count in named.items() if count == most]
    if len(best) > 1 and (most or not wanted.header):
        raise ZsgError(f"{path}: the sheets {' and '.join(best)} have these columns. Keep one.")
    return best[0]


def _sheet_rows(sheet: Any, results: Any) -> Iterator[list[Any]]:
    """openpyxl reads formulas or their results, so `results` follows where there is a formula."""
    for each in (sheet, results):
        each.reset_dimensions()  # Some programs write a wrong size, which would hide rows.
    result_rows = enumerate(results.iter_rows())
    for number, row in enumerate(sheet.iter_rows()):
        result_row = row
        if any(cell.data_type == "f" for cell in row):
            result_row = next(cells for at, cells in result_rows if at == number)
        yield list(trimmed(list(map(_cell_value, row, result_row))))


def _cell_value(cell: Any, result: Any) -> Any:
    value = result.value
    if cell.data_type == "f" and value is None and result.data_type == "n":
        return Unreadable(getattr(cell.value, "text", cell.value))
    if result.data_type == "e":
        return Unreadable(value)
    if isinstance(value, str):
        # The format's own escape for control characters.
        return re.sub("_x(00[01][0-9A-F])_", lambda match: chr(int(match[1], 16)), value)
    if type(value) is int and re.fullmatch("00+", result.number_format):
        return str(value).zfill(len(result.number_format))  # A code such as 007.
    if is_midnight(value) and "h" not in result.number_format.lower():
        return value.date()
    return value
