"""Tables in Markdown and CSV."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from zsg_jax.results.layout import Layout, Shown, in_blocks
from zsg_jax.results.paper_table import Cell, PaperTable
from zsg_jax.results.run_folder import Run
from zsg_jax.text.table_writing import as_spreadsheet_text

CSV_OF_DATASET = "median low high iqr".split()
CSV_OF_TEMPLATE = """accuracy correct n standard_error chance majority macro_f1 accuracy_per_token
accuracy_per_character accuracy_calibrated f1""".split()
CSV_OF_CELL = "deviation comparable best lead p p_adjusted significant cautions".split()


def as_markdown(layout: Layout, columns: int | None = None) -> str:
    parts = []
    for block in in_blocks(layout, columns or len(layout.rows[0]) + 1):
        header, *body = [list(map(_in_markdown, row)) for row in block]
        rule = ["---" if at < layout.naming else "---:" for at in range(len(header))]
        parts.append("\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body)))
    parts.append("\n".join(map(_escaped, layout.legend)))
    if layout.footnotes:
        notes = layout.footnotes.items()
        parts.append("\n".join(f"- <sup>{letter}</sup> {_escaped(text)}" for letter, text in notes))
    return "\n\n".join(parts) + "\n"


def models_csv(table: PaperTable, *, turned: bool = False) -> str:
    """The figures come first, in percent. What marks and footnotes say has columns after them."""
    grid = [column.cells for column in table.columns]
    if turned:
        titles, across = ["dataset"], [entry.label for entry in table.entries]
        names: list[list[object]] = [[column.name] for column in table.columns]
    else:
        titles, across = ["model", "step", "seeds"], [column.name for column in table.columns]
        names = [[entry.name, entry.step, len(entry.runs)] for entry in table.entries]
        grid = [[cells[row] for cells in grid] for row in range(len(table.entries))]
    rows: list[Sequence[object]] = [
        [*titles, *across, *(f"{name} {fact}" for name in across for fact in CSV_OF_CELL)]
    ]
    for name, cells in zip(names, grid, strict=True):
        figures = [cell and _in_percent(cell.mean) for cell in cells]
        rows.append([*name, *figures, *(fact for cell in cells for fact in _facts(cell))])
    return _as_csv(rows)


def templates_csv(runs: Sequence[Run]) -> str:
    """A row for each template, in full precision, with its data set's figures beside it."""
    header = ["run", "dataset", *CSV_OF_DATASET, "cautions", "template", *CSV_OF_TEMPLATE]
    rows: list[Sequence[object]] = [[*header, "shots", "step"]]
    for run in runs:
        for name, dataset in run.result.datasets.items():
            figures = [getattr(dataset, column) for column in CSV_OF_DATASET]
            shared = [run.label, name, *figures, "; ".join(dataset.cautions.values())]
            for template, entry in dataset.templates.items():
                own = [getattr(entry, column) for column in CSV_OF_TEMPLATE]
                rows.append([*shared, template, *own, dataset.shots, run.result.model.step])
    return _as_csv(rows)


def _facts(cell: Cell | None) -> Sequence[object]:
    if cell is None:
        return [None for _ in CSV_OF_CELL]
    test = _in_percent(cell.lead), cell.p, cell.p_adjusted
    is_significant = None if cell.p is None else cell.is_significant
    cautions = "; ".join(caution.text for caution in cell.cautions)
    return _in_percent(cell.deviation), cell.is_alike, cell.is_best, *test, is_significant, cautions


def _in_percent(share: float | None) -> float | None:
    return None if share is None else round(100 * share, 10)


def _as_csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(as_spreadsheet_text, row) for row in rows)
    return text.getvalue()


def _in_markdown(cell: Shown) -> str:
    text = f"**{_escaped(cell.text)}**" if cell.is_bold else _escaped(cell.text)
    deviation = cell.deviation and f" ± {cell.deviation}"
    marks = f"<sup>{','.join(cell.marks)}</sup>" if cell.marks else ""
    return f"{text}{deviation}{cell.arrow}{marks}"


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~!#^@])", r"\\\1", " ".join(text.split()))
