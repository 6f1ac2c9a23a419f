"""Finds the columns that a caller asks for, and the row of a grid that names them."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from zsg_jax.errors import ZsgError, did_you_mean, first_repeated

Cells = Sequence[Any]
# A row's place, such as "reviews.csv, line 7", and its values by column.
Record = tuple[str, dict[str, Any]]

# A comment, or Excel's line that names the separator.
NOTE = re.compile(r"#+ \S|sep=.?$")


class Wanted(NamedTuple):
    """What a caller asks of a table."""

    needed: Collection[str]
    optional: Collection[str] = ()
    header: bool = True

    def needed_among(self, cells: Iterable[Any]) -> int:
        return _count_among(self.needed, cells)

    def known_among(self, cells: Iterable[Any]) -> int:
        return _count_among([*self.needed, *self.optional], cells)


def _count_among(names: Iterable[str], cells: Iterable[Any]) -> int:
    return len(set(map(column_key, names)).intersection(map(column_key, cells)))


def column_key(name: object) -> str:
    return re.sub(r"[\s_-]+", "_", str(name).strip()).casefold()


def match_columns(
    columns: Sequence[str], needed: Collection[str], optional: Collection[str], place: str
) -> dict[str, str]:
    """The column for each name, whatever its case and spacing."""
    column_of = {}
    for name in (*needed, *optional):
        alike = [column for column in columns if column_key(column) == column_key(name)]
        if name in alike:
            column_of[name] = name
        elif len(alike) == 1:
            column_of[name] = alike[0]
        elif alike:
            raise ZsgError(
                f"{place}: both {alike[0]!r} and {alike[1]!r} could be the column {name!r}."
            )
        elif name in needed:
            found = ", ".join(map(repr, columns))[:300]
            raise ZsgError(
                f"{place}: no column {name!r} among {found}.{did_you_mean(name, columns)}"
            )
    return column_of


def check_distinct(columns: Sequence[str], place: str) -> None:
    if (twice := first_repeated(columns)) is not None:
        raise ZsgError(f"{place}: the column {twice!r} stands twice.")


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return is_missing(value)


def is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float) and value != value)


def count_filled(cells: Cells) -> int:
    return sum(not is_blank(cell) for cell in cells)


def trimmed(cells: Cells) -> Cells:
    """Without the blank cells at the end."""
    end = len(cells)
    while end and is_blank(cells[end - 1]):
        end -= 1
    return cells[:end]


def find_header(top: Sequence[Cells], wanted: Wanted) -> int | None:
    """Which of a grid's first rows names most of the needed columns and is not a row of data."""
    best, most = None, 0
    for at, cells in enumerate(top):
        named = wanted.needed_among(cells)
        if (
            named > most
            and _is_title(top[:at], cells, wanted)
            and not _is_data(cells, top[at + 1 :], wanted)
        ):
            best, most = at, named
    return best


def _is_title(above: Sequence[Cells], header: Cells, wanted: Wanted) -> bool:
    """Whether the rows above can be left out, as no part of the table."""
    written = [cells for cells in above if count_filled(cells)]
    if all(count_filled(cells) == 1 and NOTE.match(str(cells[0])) for cells in written):
        return True
    set_apart = not count_filled(above[-1])
    wide = [cells for cells in written if count_filled(cells) > 1]
    if count_filled(header) == 1:
        return set_apart and len(written) == 1 and not wide
    if not wide:
        return True
    # Lines such as "Exported, 4 March" may as well be the real header, so one sign is not enough.
    narrower = all(len(trimmed(cells)) < len(trimmed(header)) for cells in wide)
    names_several = wanted.known_among(header) > 1
    return [set_apart, narrower, names_several].count(True) >= 2


def _is_data(cells: Cells, below: Sequence[Cells], wanted: Wanted) -> bool:
    """Whether a row only happens to hold a column's name, as "1,text,Hello" does."""
    numbers = {
        at: int(cell) for at, cell in enumerate(cells) if re.fullmatch(r"\d{1,18}", str(cell))
    }
    rows = [row for row in below if len(row) == len(cells) and row != cells]
    if not numbers or not rows or wanted.known_among(cells) > 1:
        return False
    counts_on = any(str(rows[0][at]) == str(number + 1) for at, number in numbers.items())
    name_at = next(at for at, cell in enumerate(cells) if wanted.needed_among([cell]))
    return counts_on or any(row[name_at] == cells[name_at] for row in rows)
