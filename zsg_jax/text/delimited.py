"""The rows of CSV, TSV and other delimited text."""

import importlib.util
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from zsg_jax.errors import ZsgError
from zsg_jax.text.columns import (
    Record,
    Wanted,
    count_filled,
    find_header,
)
from zsg_jax.text.decoding import read_lines
from zsg_jax.text.grids import GridRow, first_row, grid_records
from zsg_jax.text.limits import MAX_FIELD_CHARACTERS, TOP_ROWS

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


class _Split(NamedTuple):
    """A file's first rows, as one separator divides them."""

    separator: str
    lines: Sequence[str]
    rows: list[list[str]]
    # For each row, how many lines stand above it.
    lines_above: list[int]

    @classmethod
    def of(cls, lines: Sequence[str], separator: str) -> "_Split":
        split = cls(separator, lines, [], [])
        reader = _csv.reader(lines, delimiter=separator, skipinitialspace=True)
        above = 0
        try:
            for cells in reader:
                split.rows.append(cells)
                split.lines_above.append(above)
                above = reader.line_num
        except _csv.Error:
            pass  # A field is too long. Reading the rows will name it.
        return split

    def is_spaced(self, row: int) -> bool:
        """Whether a space follows each separator of the row, as in a sentence."""
        line = self.lines[self.lines_above[row]]
        return line.count(f"{self.separator} ") == line.count(self.separator) > 0

    def widths(self, start: int = 0) -> list[int]:
        return [len(cells) for cells in self.rows[start:] if count_filled(cells)]

    def usual_width(self) -> tuple[float, int]:
        """The share of the rows that have the commonest width above 1, and that width."""
        widths = self.widths()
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
    start = first_row(split.rows, wanted)
    above, first, separator = split.lines_above[start], split.rows[start], split.separator
    if wanted.header and find_header(split.rows, wanted) is not None:
        lines = itertools.chain(top[above:], lines)
    else:
        above, lines = 0, itertools.chain(top, lines)
    if separator == "\t" and len(first) > 1 and _has_a_row_a_line(path, above, len(first)):
        grid = _tabbed_rows(path, lines, above)
    else:
        spaced = split.is_spaced(start)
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

    best = max(splits, key=header_rank)
    if wanted.header and find_header(best.rows, wanted) is not None:
        return best

    def evenness(split: _Split) -> tuple[float, bool, int]:
        share, width = split.usual_width()
        return share, split.separator == "\t", width

    best = max(splits, key=evenness)
    widths = best.widths()
    return splits[0] if widths.count(1) > len(widths) / 2 else best


def looks_like_table(top: Sequence[str], wanted: Wanted) -> bool:
    """Whether these first lines of a file are a table's, and not a text each."""
    split = _best_split(top, wanted)
    header = find_header(split.rows, wanted)
    if header is None:
        share, width = split.usual_width()
        rows = [at for at, cells in enumerate(split.rows) if len(cells) == width]
        if share <= 0.75 or len(rows) < 2:
            return False
        return count_filled(split.rows[rows[0]]) > 1 and not split.is_spaced(rows[0])
    is_first = not any(map(count_filled, split.rows[:header]))
    if is_first and not split.is_spaced(header):
        return True
    width, *below = split.widths(header)
    return width > 1 and below.count(width) > len(below) / 2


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
