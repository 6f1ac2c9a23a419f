"""Tables that are rows of cells, with or without a header: delimited text and spreadsheets."""

import datetime
import importlib.util
import itertools
import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from zsg_jax.errors import ZsgError, counted
from zsg_jax.storage import reading
from zsg_jax.text.columns import (
    Cells,
    Record,
    Wanted,
    check_distinct,
    count_filled,
    find_header,
    is_blank,
    match_columns,
    trimmed,
)
from zsg_jax.text.decoding import read_lines
from zsg_jax.text.limits import MAX_FIELD_CHARACTERS, TOP_ROWS

GridRow = tuple[str, Cells]

# Those that are rarer in texts come first, and win a tie.
SEPARATORS = "\t;|,"
# For a file of one column, where a comma outside quotes is text.
NO_SEPARATOR = "\x1f"


def _own_csv_module() -> Any:
    """The csv module's limit holds for the whole process. A second instance has its own."""
    spec: Any = importlib.util.find_spec("_csv")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_FIELD_CHARACTERS)
    return module


_csv = _own_csv_module()


class Unreadable(str):
    """An error value of a spreadsheet, or a formula that was saved without its result."""


def grid_records(grid: Iterable[GridRow], wanted: Wanted, *, delimited: bool) -> Iterator[Record]:
    """The rows under the header. In `delimited` text, a row of another width was split wrongly."""
    rows = iter(grid)
    top = list(itertools.islice(rows, TOP_ROWS))
    start = _first_row([cells for _, cells in top], wanted)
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
        if wanted.header and len(names) > 1 and trimmed(cells) == trimmed(first):
            raise ZsgError(f"{place}: the header stands here again. Remove this line.")
        yield place, dict(itertools.zip_longest(names, cells[: len(names)])) | surplus


def _first_row(top: Sequence[Cells], wanted: Wanted) -> int:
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
            if wanted.needed_among(other) == len(wanted.needed):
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


class _Split(NamedTuple):
    """A file's first rows, as one separator divides them."""

    separator: str
    rows: list[list[str]]
    # For each row, how many lines stand above it.
    lines_above: list[int]

    @classmethod
    def of(cls, lines: Sequence[str], separator: str) -> "_Split":
        split = cls(separator, [], [])
        reader = _csv.reader(lines, delimiter=separator)
        above = 0
        try:
            for cells in reader:
                split.rows.append(cells)
                split.lines_above.append(above)
                above = reader.line_num
        except _csv.Error:
            pass  # A field is too long. Reading the rows will name it.
        return split

    def usual_width(self) -> tuple[float, int]:
        """The share of the rows that have the commonest width above 1, and that width."""
        widths = [len(cells) for cells in self.rows if count_filled(cells)]
        commonest = Counter(width for width in widths if width > 1).most_common(1)
        if not commonest:
            return 0, 1
        width, count = commonest[0]
        return count / len(widths), width


def read_delimited(path: Path, wanted: Wanted) -> Iterator[Record]:
    if Path(path).is_fifo():
        raise ZsgError(f"{path}: a table cannot be read from a pipe. Save it as a file.")
    lines = read_lines(path)
    top = list(itertools.islice(lines, TOP_ROWS))
    split = _best_split(top, wanted)
    if not any(map(count_filled, split.rows)):
        raise ZsgError(f"{path} is empty, or its first {TOP_ROWS} lines hold no row.")
    start = _first_row(split.rows, wanted)
    above, first, separator = split.lines_above[start], split.rows[start], split.separator
    if wanted.header and find_header(split.rows, wanted) is not None:
        lines = itertools.chain(top[above:], lines)
    else:
        above, lines = 0, itertools.chain(top, lines)
    if separator == "\t" and len(first) > 1 and _has_a_row_a_line(path, above, len(first)):
        grid = _tabbed_rows(path, lines, above)
    else:
        spaced = len(first) > 1 and all(cell.startswith(" ") for cell in first[1:])
        grid = quoted_rows(path, lines, above, delimiter=separator, skipinitialspace=spaced)
    return grid_records(grid, wanted, delimited=True)


def _best_split(top: Sequence[str], wanted: Wanted) -> _Split:
    """By the separator that gives the needed columns, or else rows of one width."""
    splits = [_Split.of(top, separator) for separator in (NO_SEPARATOR, *SEPARATORS)]

    def header_rank(split: _Split) -> tuple[int, int, int]:
        at = find_header(split.rows, wanted)
        if at is None:
            return 0, 0, 0
        return wanted.needed_among(split.rows[at]), -split.lines_above[at], len(split.rows[at])

    if wanted.header and any(header_rank(best := max(splits, key=header_rank))):
        return best

    def evenness(split: _Split) -> tuple[float, bool, int]:
        share, width = split.usual_width()
        return share, split.separator == "\t", width

    best = max(splits, key=evenness)
    share, _ = best.usual_width()
    return best if share >= 0.5 else splits[0]


def looks_like_table(top: Sequence[str], wanted: Wanted) -> bool:
    """Whether these first lines of a file are a table's, and not a text each."""
    split = _best_split(top, wanted)
    header = find_header(split.rows, wanted)
    share, width = split.usual_width()
    if split.separator == NO_SEPARATOR:
        return header is not None and not any(map(count_filled, split.rows[:header]))
    rows = [cells for cells in split.rows if len(cells) == width]
    if header is not None and not _has_split_prose(split.rows[header]):
        return True
    if len(rows) < 2 or count_filled(rows[0]) < 2:
        return False
    if header is not None:
        return len(split.rows[header]) == width
    return share > 0.75 and not _has_split_prose(rows[0])


def _has_a_row_a_line(path: Path, above: int, width: int) -> bool:
    lines = itertools.islice(read_lines(path), above, None)
    return all(line.count("\t") == width - 1 for line in lines if line.strip())


def _tabbed_rows(path: Path, lines: Iterable[str], above: int) -> Iterator[GridRow]:
    """As in GLUE's files, a lone quotation mark is text, and opens no field."""
    for number, line in enumerate(lines, above + 1):
        cells = line.removesuffix("\n").split("\t")
        yield f"{path}, line {number}", [_unquoted(cell) for cell in cells]


def _unquoted(cell: str) -> str:
    if len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1].replace('""', ""):
        return cell[1:-1].replace('""', '"')
    return cell


def quoted_rows(
    path: Path, lines: Iterable[str], above: int = 0, **dialect: Any
) -> Iterator[tuple[str, list[str]]]:
    reader = _csv.reader(lines, strict=True, **dialect)
    first_line = above + 1
    try:
        for cells in reader:
            yield f"{path}, line {first_line}", cells
            first_line = above + reader.line_num + 1
    except _csv.Error as error:
        cause = "a double quote is not closed, or one inside a quoted text is not doubled"
        if "limit" in str(error):
            cause = (
                f"a field has over {MAX_FIELD_CHARACTERS:,} characters, or its quote is not closed"
            )
        raise ZsgError(f"{path}, line {first_line}: {cause}.") from error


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
        title: wanted.needed_among(top[_first_row(top, wanted)]) if wanted.header else 0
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
    if _is_midnight(value) and "h" not in result.number_format.lower():
        return value.date()
    return value


def cell_text(value: Any) -> str:
    return str(value.date() if _is_midnight(value) else value)


def _is_midnight(value: Any) -> bool:
    return isinstance(value, datetime.datetime) and value.time() == datetime.time()
