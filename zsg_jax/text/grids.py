"""From rows of cells, with or without a header, to records."""

import datetime
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from zsg_jax.errors import ZsgError, counted
from zsg_jax.text.columns import (
    Cells,
    Record,
    Wanted,
    check_distinct,
    column_key,
    count_filled,
    find_header,
    is_blank,
    match_columns,
    trimmed,
)
from zsg_jax.text.decoding import BYTE_ORDER_MARK
from zsg_jax.text.limits import TOP_ROWS

GridRow = tuple[str, Cells]


def grid_records(grid: Iterable[GridRow], wanted: Wanted, *, delimited: bool) -> Iterator[Record]:
    """The rows under the header. In `delimited` text, a row of another width was split wrongly."""
    rows = iter(grid)
    top = list(itertools.islice(rows, TOP_ROWS))
    start = first_row([cells for _, cells in top], wanted)
    first_place, first = top[start]
    if wanted.header:
        names = _header_names(top, start, wanted)
        body = top[start + 1 :]
    else:
        names = _numbered_names(first, first_place)
        body = top[start:]
    width = _width(first, [cells for _, cells in body])
    for place, cells in itertools.chain(body, rows):
        # pandas writes "" for a missing value in a table of one column.
        if not count_filled(cells) and not (cells == [""] and width == 1):
            continue
        surplus = {
            f"column {number}": cell
            for number, cell in enumerate(cells[len(names) :], len(names) + 1)
            if not is_blank(cell)
        }
        if delimited and (len(cells) != width or surplus):
            model = "the header" if wanted.header else "the first row"
            raise ZsgError(
                f"{place}: {counted(len(cells), 'field')}, where {model} has {len(names)}. Every "
                "row needs all its separators and no more. A text that holds the separator or a "
                "line break must be in double quotes."
            )
        if wanted.header and len(names) > 1 and _repeats(first, cells):
            raise ZsgError(f"{place}: the header stands here again. Remove this line.")
        yield place, dict(itertools.zip_longest(names, cells[: len(names)])) | surplus


def named_records(records: Iterable[Record], names: Sequence[str]) -> Iterator[Record]:
    """The records of a table that has no header, with these names for its numbered columns."""
    keys = list(map(column_key, names))
    for place, record in records:
        cells = list(record.values())
        if not record.keys() <= {f"column {number}" for number in range(1, len(cells) + 1)}:
            raise ZsgError(f"{place}: the file names its columns itself. Leave `header` out.")
        if len(cells) < len(names) or count_filled(cells[len(names) :]):
            found = counted(len(cells), "column")
            raise ZsgError(f"{place}: {found}, but `header` names {len(names)}.")
        if list(map(column_key, cells[: len(names)])) == keys:
            raise ZsgError(f"{place} is the file's own header. Leave `header` out.")
        yield place, dict(zip(names, cells, strict=False))


def first_row(top: Sequence[Cells], wanted: Wanted) -> int:
    """Where the table begins. If no row names its columns, where it seems to."""
    written = [at for at, cells in enumerate(top) if count_filled(cells)]
    if not wanted.header:
        return written[0]
    if (header := find_header(top, wanted)) is not None:
        return header
    return next((at for at in written if count_filled(top[at]) > 1), written[0])


def _header_names(top: Sequence[GridRow], start: int, wanted: Wanted) -> list[str]:
    place, cells = top[start]
    names = [
        f"column {number}" if is_blank(cell) else cell_text(cell)
        for number, cell in enumerate(trimmed(cells), 1)
    ]
    if wanted.needed and find_header([cells for _, cells in top], wanted) is None:
        advice = (
            "If the file has no header, give the column's number, from 1, as --column to "
            "`zsg classify`, or write `header: no` in the task file."
        )
        for other_place, other in top[start + 1 :]:
            only_names = not any(cell_text(cell).isdecimal() for cell in other)
            if only_names and wanted.needed_among(other) == len(wanted.needed):
                advice += f" If {other_place} is the header, remove what stands above it."
                break
        try:
            match_columns(names, wanted.needed, (), place)
        except ZsgError as error:
            raise ZsgError(f"{error} {advice}") from error
        if wanted.needed_among(cells):
            raise ZsgError(f"{place}: this looks like a row of data, not a header. {advice}")
    match_columns(names, wanted.needed, (), place)
    check_distinct(names, place)
    return names


def _numbered_names(first: Cells, place: str) -> list[str]:
    numbering = [cell_text(cell) for cell in first if not is_blank(cell)]
    if len(numbering) > 1 and numbering == [str(at) for at in range(len(numbering))]:
        raise ZsgError(
            f"{place}: this row numbers the columns from 0, as pandas does. Put names in its "
            "place and ask for the columns by name, or remove it and count them from 1."
        )
    return [f"column {number}" for number in range(1, len(first) + 1)]


def _repeats(header: Cells, cells: Cells) -> bool:
    """As where files were joined, each perhaps with its byte-order mark."""
    unmarked = [str(cells[0]).removeprefix(BYTE_ORDER_MARK), *cells[1:]]
    return list(trimmed(header)) in (trimmed(cells), trimmed(unmarked))


def _width(header: Cells, body: Sequence[Cells]) -> int:
    """The fields of each row. Some programs end every row with a separator, or only the header."""
    rows = [cells for cells in body if count_filled(cells)]
    if len({len(cells) for cells in rows}) != 1:
        return len(header)
    width = len(rows[0])
    if len(trimmed(header)) <= width <= len(header):
        return width
    if width > len(header) and len(rows) > 1 and not any(map(_has_split_prose, rows)):
        return width
    return len(header)


def _has_split_prose(cells: Cells) -> bool:
    """A comma in a sentence has a space after it."""
    return any(str(cell).startswith(" ") for cell in cells[1:])


def cell_text(value: Any) -> str:
    return str(value.date() if is_midnight(value) else value)


def is_midnight(value: Any) -> bool:
    return isinstance(value, datetime.datetime) and value.time() == datetime.time()
