"""Writes runs as one self-contained page, a table or a figure, by the ending of the file's name."""

import heapq
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from zsg_jax.errors import ZsgError
from zsg_jax.outputs import check_output
from zsg_jax.records import Scored
from zsg_jax.results import figures, tables
from zsg_jax.results.published import published_tables
from zsg_jax.results.run_folder import Run
from zsg_jax.results.summary import Tally
from zsg_jax.storage import write_bytes

PAGE = Path(__file__).with_name("report.html.jinja")
FIGURES = (".svg", ".pdf", ".png")
MISTAKES_SHOWN = 3
LARGEST_CONFUSION_MATRIX = 15


class _Details(NamedTuple):
    """Of a template."""

    mistakes: list[Scored]
    classes: Sequence[str]
    tally: Tally


def write_reports(runs: Sequence[Run], paths: Sequence[Path]) -> None:
    """None is written unless all can be."""
    for path in paths:
        if path.suffix.lower() not in (*WRITERS, *FIGURES):
            raise ZsgError(
                f"{path}: the name must end in one of {', '.join((*WRITERS, *FIGURES))}."
            )
        check_output(path, [file for run in runs for file in run.inputs()])
    for path in paths:
        write_report(runs, path)


def write_report(runs: Sequence[Run], path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix in WRITERS:
        write_bytes(path, WRITERS[suffix](runs).encode())
    else:
        write_bytes(path, figures.overview(runs, suffix[1:]))


def _page(runs: Sequence[Run]) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(percent=tables.percent, excerpt=_excerpt, margin=_margin)
    template = environment.from_string(PAGE.read_text("utf-8"))
    sweeps, names = [run.steps() for run in runs], tables.dataset_names(runs)
    canaries: set[str] = set()
    return template.render(
        runs=runs,
        names=names,
        labels=tables.labels_of(runs),
        published=published_tables(runs),
        sweeps=sweeps if any(len(steps) > 1 for steps in sweeps) else None,
        figures=figures,
        tables=tables,
        details=lambda run, name, template: _details(run, name, template, canaries),
        canaries=canaries,
    )


def _details(run: Run, name: str, template: str, canaries: set[str]) -> _Details:
    tally = Tally()

    def is_mistake(scored: Scored) -> bool:
        tally.add(scored)
        if scored.prompt.canary:
            canaries.add(scored.prompt.canary)
        return scored.earned < max(scored.prompt.credits)

    mistakes = heapq.nlargest(
        MISTAKES_SHOWN, filter(is_mistake, run.scores(name, template)), _margin
    )
    size = 1 + max((at for pair in tally.confusion for at in pair if at is not None), default=-1)
    classes = tally.fixed_options or [f"option {number + 1}" for number in range(size)]
    return _Details(mistakes, classes if len(classes) <= LARGEST_CONFUSION_MATRIX else [], tally)


def _margin(scored: Scored) -> float:
    """By how much the chosen option beat the right one. Generation has no such figure."""
    scores = scored.log_likelihoods
    return max(scores) - scores[scored.prompt.gold] if scores else 0.0


def _excerpt(text: str, most: int = 700) -> str:
    return text if len(text) <= most else f"{text[: most // 2]} […] {text[-most // 2 :]}"


WRITERS = {
    ".html": _page,
    ".md": tables.as_markdown,
    ".tex": tables.as_latex,
    ".csv": tables.as_csv,
}
