"""A dot for each template, with the median, its interval and the baselines."""

import io
import re
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from zsg_jax.results.run_folder import Run
from zsg_jax.results.tables import dataset_names, labels_of

# Told apart with the common kinds of colour blindness, and on white as on black.
COLOURS = ("#2b83d6", "#e0810f", "#1fa187", "#cc6fa8", "#8f7ee6", "#a39a2e")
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


def overview(runs: Sequence[Run], file_format: str) -> bytes:
    """Every data set in one figure, for a paper."""
    names = dataset_names(runs)
    with matplotlib.rc_context(STYLE):
        figure = Figure(
            figsize=(7, 1.2 + len(names) * (0.2 + 0.2 * len(runs))), layout="constrained"
        )
        axes = figure.subplots()
        for place, name in enumerate(names):
            _draw_strips(axes, runs, name, place)
        axes.set_yticks(range(len(names)), names)
        axes.set(
            ylim=(len(names) - 0.5, -0.5),
            xlim=(-1, 101),
            xlabel="Accuracy, % (dots: templates; bar: median; band: its 95% interval)",
        )
        keys = [
            Line2D([], [], color=colour_of(n), marker="o", linestyle="") for n in range(len(runs))
        ]
        keys += [Line2D([], [], color=INK, linewidth=1, linestyle=style) for style in (":", "--")]
        figure.legend(
            keys,
            [*labels_of(runs), "chance", "majority"],
            loc="outside upper center",
            ncols=4,
            frameon=False,
        )
        content = io.BytesIO()
        figure.savefig(content, format=file_format, dpi=130)
    return content.getvalue()


def strip_plot(runs: Sequence[Run], name: str) -> str:
    def draw(axes: Axes) -> None:
        _draw_strips(axes, runs, name, 0)
        axes.set(ylim=(0.5, -0.5), xlim=(-2, 102), yticks=[])
        axes.spines["left"].set_visible(False)

    return _inline(draw, 0.65 + 0.35 * len(runs), f"strip {name}", left=0.03)


def sweep_plot(sweeps: Sequence[Sequence[Run]], name: str) -> str:
    def draw(axes: Axes) -> None:
        for number, steps in enumerate(sweeps):
            results = [run.result for run in steps if name in run.result.datasets]
            at = np.array([result.model.step for result in results], float)
            datasets = [result.datasets[name] for result in results]
            figures = np.array([(d.median, d.low, d.high) for d in datasets], float)
            median, low, high = 100 * figures.reshape(-1, 3).T
            axes.fill_between(at, low, high, color=colour_of(number), alpha=0.2, linewidth=0)
            axes.plot(at, median, "o-", color=colour_of(number), markersize=4)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))

    return _inline(draw, 1.9, f"sweep {name}", left=0.12)


def _draw_strips(axes: Axes, runs: Sequence[Run], name: str, place: int) -> None:
    height = 0.84 / len(runs)
    baselines: dict[Any, float] = {}
    for number, run in enumerate(runs):
        dataset = run.result.datasets.get(name)
        if dataset is None or dataset.median is None:
            continue
        figures = dataset.median, dataset.low, dataset.high, dataset.chance, dataset.majority
        median, low, high, chance, majority = 100 * np.array(figures)
        accuracies = 100 * np.array(list(dataset.graded_templates.values()))
        middle, colour = place - 0.42 + (number + 0.5) * height, colour_of(number)
        # The golden ratio spreads any number of dots evenly, and the same way each time.
        dots = middle + ((np.arange(len(accuracies)) * 0.618 + 0.5) % 1 - 0.5) * 0.6 * height
        span = middle - 0.45 * height, middle + 0.45 * height
        axes.fill_betweenx(span, low, high, color=colour, alpha=0.2, linewidth=0)
        axes.scatter(accuracies, dots, 16, colour, alpha=0.8, linewidths=0, zorder=3)
        axes.vlines(median, *span, color=INK, linewidth=2)
        baselines = {":": chance, "--": majority}
    for style, value in baselines.items():
        axes.vlines(value, place - 0.48, place + 0.48, INK, style, linewidth=0.9, alpha=0.7)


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
