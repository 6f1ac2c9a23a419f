"""Strip plots, with a dot for each template, and a sweep's curves."""

import io
import re
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from zsg_jax.results.entries import Entry, runs_of
from zsg_jax.results.paper_table import METRICS, Cell, Column, PaperTable

# Told apart with the common kinds of colour blindness, and on white as on black.
COLOURS = ("#2b83d6", "#e0810f", "#1fa187", "#cc6fa8", "#8f7ee6", "#a39a2e")
# With the colours, these tell 30 models apart, and five on paper without colour.
MARKERS = "os^Dv"
# In inches, as wide as a paper's text.
WIDTH = 7
# Up to this many steps each get a label, if there is room between them.
LABELLED_STEPS = 8
# A page swaps this for its text's colour, so that the figure follows light and dark.
INK = "#1d1d1e"
STYLE: Any = {
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    **dict.fromkeys(
        ("text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), INK
    ),
}


def colour_of(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def overview(table: PaperTable, file_format: str) -> bytes:
    """Every data set in one figure, for a paper."""
    count = len(table.datasets)
    with matplotlib.rc_context(STYLE):
        strips = count * (1 + len(runs_of(table.entries)))
        # Strips get thinner to keep to a page, as far as their dots allow.
        height = 1.2 + max(min(0.2 * strips, 7.8), 0.08 * strips)
        figure = Figure(figsize=(WIDTH, height), layout="constrained")
        axes = figure.subplots()
        for place, column in enumerate(table.datasets):
            _draw_strips(axes, table, column, place)
        axes.set_yticks(range(count), [column.name for column in table.datasets])
        axes.set(
            ylim=(count - 0.5, -0.5),
            xlim=(-1, 101),
            xlabel="Accuracy, % (dots: templates; bar: median; band: its 95% interval)",
        )
        _add_legend(figure, table, {"chance": ":", "majority": "--"})
        return _saved(figure, file_format)


def curves(table: PaperTable, file_format: str) -> bytes:
    """A panel for each data set of a table of steps, and one for their average."""
    count = len(table.columns)
    across = count if count <= 3 else 2 if count == 4 else 3
    down = -(-count // across)
    with matplotlib.rc_context(STYLE | {"font.size": 10 if count == 1 else 8}):
        height = 4.3 if count == 1 else 0.8 + down * 5.2 / across
        figure = Figure(figsize=(WIDTH, height), layout="constrained")
        for number, column in enumerate(table.columns, 1):
            axes = figure.add_subplot(down, across, number)
            _draw_curve(axes, table, column, labels=LABELLED_STEPS if count == 1 else 5)
            axes.set_title(column.name)
        bands = ["the 95% interval"] if table.metric == "median" else []
        if any(len(entry.runs) > 1 for entry in table.entries):
            bands.append("for seeds, their standard deviation")
        about = f" (band: {'; '.join(bands)})" if bands else ""
        figure.supxlabel(f"Training step{about}", fontsize="medium")
        figure.supylabel(f"{METRICS[table.metric].name}, %", fontsize="medium")
        _add_legend(figure, table, {"chance": ":"} if METRICS[table.metric].has_chance else {})
        return _saved(figure, file_format)


def strip_plot(table: PaperTable, column: Column) -> str:
    def draw(axes: Axes) -> None:
        _draw_strips(axes, table, column, 0)
        axes.set(ylim=(0.5, -0.5), xlim=(-2, 102), yticks=[])
        axes.spines["left"].set_visible(False)

    height = 0.65 + 0.35 * len(runs_of(table.entries))
    return _inline(draw, height, f"strip {column.name}", left=0.03)


def sweep_plot(table: PaperTable, column: Column) -> str:
    def draw(axes: Axes) -> None:
        _draw_curve(axes, table, column, labels=5)

    return _inline(draw, 2.8, f"sweep {column.name}", left=0.1)


def _draw_strips(axes: Axes, table: PaperTable, column: Column, place: int) -> None:
    runs = [(number, run) for number, entry in enumerate(table.entries) for run in entry.runs]
    height = 0.84 / len(runs)
    baselines: dict[Any, float] = {}
    for line, (number, run) in enumerate(runs):
        dataset, cell = run.result.datasets.get(column.name), column.cells[number]
        if dataset is None or dataset.median is None:
            continue
        is_alike = cell is None or cell.is_alike
        figures = dataset.median, dataset.low, dataset.high, dataset.chance, dataset.majority
        median, low, high, chance, majority = 100 * np.array(figures, float)
        accuracies = 100 * np.array(list(dataset.graded_templates.values()))
        middle, colour = place - 0.42 + (line + 0.5) * height, colour_of(number)
        # The golden ratio spreads any number of dots evenly, and the same way each time.
        dots = middle + ((np.arange(len(accuracies)) * 0.618 + 0.5) % 1 - 0.5) * 0.6 * height
        span = middle - 0.45 * height, middle + 0.45 * height
        axes.fill_betweenx(span, low, high, color=colour, alpha=0.2, linewidth=0)
        axes.plot(accuracies, dots, linestyle="", alpha=0.8, **_dots(number, is_alike))
        axes.vlines(median, *span, color=INK, linewidth=2)
        if is_alike:
            baselines = {":": chance, "--": majority}
    for style, value in baselines.items():
        axes.vlines(value, place - 0.48, place + 0.48, INK, style, linewidth=0.9, alpha=0.7)


def _draw_curve(axes: Axes, table: PaperTable, column: Column, labels: int) -> None:
    """A model that is no sweep is a level line. What was measured otherwise joins no line."""
    for number, name in enumerate(_names(table)):
        points, colour = [], colour_of(number)
        for entry, cell in zip(table.entries, column.cells, strict=True):
            if entry.name != name or cell is None:
                continue
            if entry.step is None:
                if cell.is_alike:
                    axes.axhline(100 * cell.mean, color=colour, linestyle="--", linewidth=1.2)
            elif cell.is_alike:
                points.append((entry.step, cell.mean, *_band(table, column, entry, cell)))
            else:
                axes.plot(entry.step, 100 * cell.mean, **_dots(number, is_alike=False))
        steps, mean, low, high = (np.array(points).reshape(-1, 4) * [1, 100, 100, 100]).T
        axes.fill_between(steps, low, high, color=colour, alpha=0.2, linewidth=0)
        axes.plot(steps, mean, **_dots(number))
    if (chance := _chance(table, column)) is not None:
        axes.axhline(100 * chance, color=INK, linestyle=":", linewidth=1)
    _label_steps(axes, sorted({e.step for e in table.entries if e.step is not None}), labels)


def _band(table: PaperTable, column: Column, entry: Entry, cell: Cell) -> tuple[float, float]:
    if cell.deviation is not None:
        return cell.mean - cell.deviation, cell.mean + cell.deviation
    if column is table.average or table.metric != "median":
        return cell.mean, cell.mean
    dataset = entry.runs[0].result.datasets[column.name]
    return dataset.low or 0, dataset.high or 0


def _chance(table: PaperTable, column: Column) -> float | None:
    row = next(iter(column.alike()), None)
    if row is None or not METRICS[table.metric].has_chance:
        return None
    datasets = table.entries[row].runs[0].result.datasets
    # Nothing is right by chance where the answer is free text.
    chances = [datasets[name].chance or 0 for name in column.covers or [column.name]]
    return statistics.fmean(chances) or None


def _label_steps(axes: Axes, steps: Sequence[int], most: int) -> None:
    """Labels are steps that were evaluated, in full: never an offset, a power of ten or 2.5."""
    longest = len(f"{steps[-1]:,}")
    room = (steps[-1] - steps[0]) / most * max(0.7, longest / 5)
    labelled = [steps[-1]]
    for step in reversed(steps[:-1]):
        is_clear_of_first = step == steps[0] or step - steps[0] >= room
        if labelled[-1] - step >= room and is_clear_of_first:
            labelled.append(step)
    axes.set_xticks(steps, minor=True)
    axes.set_xticks(labelled, [f"{step:,}" for step in labelled])


def _names(table: PaperTable) -> list[str]:
    return list(dict.fromkeys(entry.name for entry in table.entries))


def _dots(number: int, is_alike: bool = True) -> dict[str, Any]:
    colour = colour_of(number)
    return {
        "color": colour,
        "marker": MARKERS[number % len(MARKERS)],
        "markersize": 3.5,
        "markerfacecolor": colour if is_alike else "none",
    }


def _add_legend(figure: Figure, table: PaperTable, lines: dict[str, Any]) -> None:
    sweeps = {entry.name for entry in table.entries if entry.step is not None}
    keys = []
    for number, name in enumerate(_names(table)):
        if sweeps and name not in sweeps:
            keys.append(Line2D([], [], color=colour_of(number), linestyle="--"))
        else:
            keys.append(Line2D([], [], linestyle="-" if sweeps else "", **_dots(number)))
    keys += [Line2D([], [], color=INK, linewidth=1, linestyle=style) for style in lines.values()]
    labels = [*_names(table), *lines]
    if any(cell and not cell.is_alike for column in table.datasets for cell in column.cells):
        keys.append(Line2D([], [], color=INK, linestyle="", marker="o", markerfacecolor="none"))
        labels.append("not comparable")
    across = max(1, min(4, 80 // (6 + max(map(len, labels)))))
    figure.legend(keys, labels, loc="outside upper center", ncols=across, frameon=False)


def _saved(figure: Figure, file_format: str) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=file_format, dpi=130)
    return content.getvalue()


def _inline(draw: Callable[[Axes], None], height: float, salt: str, left: float) -> str:
    # The salt keeps the ids of a page's several figures apart.
    with matplotlib.rc_context(STYLE | {"svg.hashsalt": salt}):
        figure = Figure(figsize=(4.4, height))
        draw(figure.add_axes((left, 0.3 / height, 0.95 - left, 1 - 0.36 / height)))
        text = io.StringIO()
        figure.savefig(text, format="svg", transparent=True)
    svg = text.getvalue()[text.getvalue().index("<svg") :]
    return re.sub(
        r"<metadata>.*?</metadata>| xmlns(:\w+)?=\"[^\"]*\"", "", svg, flags=re.DOTALL
    ).replace(INK, "currentColor")
