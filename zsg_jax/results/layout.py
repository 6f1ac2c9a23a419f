"""A table as a reader sees it, with its marks, legend and footnotes, in no format yet."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from zsg_jax.errors import counted
from zsg_jax.results import tables
from zsg_jax.results.entries import Entry, runs_of
from zsg_jax.results.footnotes import Caution, Footnotes
from zsg_jax.results.paper_table import METRICS, Cell, Column, PaperTable
from zsg_jax.results.run_folder import Run
from zsg_jax.results.statistics import LEVEL
from zsg_jax.results.tables import percent

HIGHER, LOWER, NO_FIGURE = "↑", "↓", "\N{EN DASH}"


class Shown(NamedTuple):
    text: str
    # The letters of its footnotes.
    marks: tuple[str, ...] = ()
    is_bold: bool = False
    deviation: str = ""
    arrow: str = ""


class Layout(NamedTuple):
    # The first is the header.
    rows: list[list[Shown]]
    # How many columns name a row. The others hold figures.
    naming: int
    legend: list[str]
    footnotes: dict[str, str]
    # Whether a rule sets the last row apart.
    ends_in_average: bool = False


def models_layout(table: PaperTable, *, turned: bool = False) -> Layout:
    """A caution stands once, on the widest part that it holds for: table, column, row or cell."""
    cells = [cell for column in table.columns for cell in column.cells if cell]
    notes = Footnotes(caution for cell in cells for caution in cell.cautions)
    of_table = _shared(cell for column in table.datasets for cell in column.cells)
    of_columns = [_shared(column.cells, of_table) for column in table.columns]
    header = [
        Shown(column.name, notes.marks(kinds))
        for column, kinds in zip(table.columns, of_columns, strict=True)
    ]
    names, body = [], []
    for row in range(len(table.entries)):
        of_row = _shared((column.cells[row] for column in table.datasets), of_table)
        names.append(notes.marks(of_row))
        body.append(
            [
                _figure(column.cells[row], notes, [*of_table, *of_column, *of_row])
                for column, of_column in zip(table.columns, of_columns, strict=True)
            ]
        )
    legend = list(_legend(table))
    if of_table:
        legend.append(f"For every figure: {'; '.join(map(notes.text, of_table))}.")
    titles, labels = _names(table.entries, turned)
    rows = [[*map(Shown, titles), *header]]
    for (name, *step), marks, figures in zip(labels, names, body, strict=True):
        rows.append([Shown(name, marks), *map(Shown, step), *figures])
    if turned:
        rows = [list(column) for column in zip(*rows, strict=True)]
    return Layout(rows, len(titles), legend, notes.by_letter(), turned and bool(table.average))


def details_layout(runs: Sequence[Run]) -> Layout:
    """Each median with its interval and baselines."""
    details = tables.details(runs)
    cautions = [[Caution(*each) for each in row.items()] for row in details.cautions]
    notes = Footnotes(caution for row in cautions for caution in row)
    rows = [list(map(Shown, row)) for row in details.rows]
    for row, its in zip(rows, cautions, strict=True):
        marks = notes.marks(caution.kind for caution in its)
        row[details.naming] = row[details.naming]._replace(marks=marks)
    legend = [METRICS["median"].legend]
    legend += [f"{run.label}, {line}." for run in runs for line in tables.suite_lines(run)]
    return Layout(rows, details.naming, legend, notes.by_letter())


def parts_layouts(runs: Sequence[Run]) -> Iterator[Layout]:
    """One for each data set that has categories or subtasks."""
    for name in tables.dataset_names(runs):
        if len(rows := tables.parts_side_by_side(runs, name)) > 1:
            legend = [f"Accuracy in percent on each part of {name}."]
            yield Layout([list(map(Shown, row)) for row in rows], 1, legend, {})


def in_blocks(layout: Layout, columns: int) -> list[list[list[Shown]]]:
    """The rows, again for each run of at most `columns` figures. The blocks are about as wide."""
    figures = len(layout.rows[0]) - layout.naming
    blocks = max(1, -(-figures // columns))
    width = max(1, -(-figures // blocks))
    starts = range(layout.naming, layout.naming + max(1, figures), width)
    return [[row[: layout.naming] + row[at : at + width] for row in layout.rows] for at in starts]


def _shared(cells: Iterable[Cell | None], said: Sequence[str] = ()) -> list[str]:
    """The kinds of caution that all of several cells have."""
    kinds = [[caution.kind for caution in cell.cautions] for cell in cells if cell]
    if len(kinds) < 2:
        return []
    common = set(kinds[0]).intersection(*kinds).difference(said)
    return [kind for kind in dict.fromkeys(kinds[0]) if kind in common]


def _figure(cell: Cell | None, notes: Footnotes, said: Sequence[str]) -> Shown:
    if cell is None:
        return Shown(NO_FIGURE)
    arrow = ""
    if cell.is_significant:
        arrow = HIGHER if (cell.lead or 0) > 0 else LOWER
    return Shown(
        percent(cell.mean) if cell.is_alike else f"({percent(cell.mean)})",
        notes.marks(caution.kind for caution in cell.cautions if caution.kind not in said),
        cell.is_best,
        percent(cell.deviation),
        arrow,
    )


def _names(entries: Sequence[Entry], turned: bool) -> tuple[list[str], list[list[str]]]:
    """The titles of the columns that name an entry, and what each entry has in them."""
    if turned:
        return ["Data set"], [[entry.label] for entry in entries]
    if all(entry.step is None for entry in entries):
        return ["Model"], [[entry.name] for entry in entries]
    steps = ["" if entry.step is None else str(entry.step) for entry in entries]
    if len({entry.name for entry in entries}) == 1:
        return ["Step"], [[step] for step in steps]
    return ["Model", "Step"], [[e.name, step] for e, step in zip(entries, steps, strict=True)]


def _legend(table: PaperTable) -> Iterator[str]:
    cells = [cell for column in table.columns for cell in column.cells]
    present = [cell for cell in cells if cell]
    yield METRICS[table.metric].legend
    datasets = [each for run in runs_of(table.entries) for each in run.result.datasets.items()]
    free_text = dict.fromkeys(name for name, dataset in datasets if dataset.f1 is not None)
    if free_text and table.metric in ("median", "mean"):
        yield f"Exact match of generated answers: {', '.join(free_text)}."
    if seeds := _seed_counts(table.entries):
        yield f"±: the mean and standard deviation over training seeds ({seeds})."
    if table.average:
        yield _about_average(table.average, table.datasets)
    if any(cell.is_best for cell in present):
        yield "Bold: the highest figure, whether or not its lead is significant."
    if table.baseline is not None:
        tests = counted(sum(cell.p is not None for cell in present), "test")
        noise = ", and allowing for seeds where there are several" if seeds else ""
        yield (
            f"{HIGHER} {LOWER}: above or below {table.entries[table.baseline].label} at "
            f"p < {LEVEL} (two-sided, paired by example{noise}; Holm's correction for "
            f"the table's {tests})."
        )
        base = table.baseline
        if untested := [column.name for column in table.columns if base not in column.alike()]:
            yield f"Not tested, as the baseline has no comparable figure: {', '.join(untested)}."
    if not all(cell.is_alike for cell in present):
        yield "In parentheses: measured otherwise, and so neither ranked, tested nor averaged."
    if any(None in column.cells for column in table.datasets):
        yield f"{NO_FIGURE}: no figure."


def _seed_counts(entries: Sequence[Entry]) -> str:
    """Such as "3 for Ours". A sweep's steps are named where they have fewer than its others."""
    counts = {}
    for entry in entries:
        most = max(len(each.runs) for each in entries if each.name == entry.name)
        if most > 1:
            counts[entry.name if len(entry.runs) == most else entry.label] = len(entry.runs)
    return "; ".join(f"{count} for {name}" for name, count in counts.items())


def _about_average(average: Column, datasets: Sequence[Column]) -> str:
    said = f"{average.name}: the plain mean of {counted(len(average.covers), 'data set')}"
    if left_out := [column.name for column in datasets if column.name not in average.covers]:
        said += f", without {', '.join(left_out)}"
    if None in average.cells:
        said += ", for the models that have a comparable figure for each"
    return f"{said}."
