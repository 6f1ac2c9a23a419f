"""The report as one page, without scripts or links to the network."""

import shlex
from pathlib import Path

import jinja2

from zsg_jax.errors import counted
from zsg_jax.results import figures, mistakes, tables
from zsg_jax.results.entries import runs_of
from zsg_jax.results.layout import Layout
from zsg_jax.results.paper_table import PaperTable
from zsg_jax.results.published import published_tables

PAGE = Path(__file__).with_name("report.html.jinja")


def as_page(latest: PaperTable, sweeps: PaperTable | None, layout: Layout | None) -> str:
    """`layout` is the table at its top."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        percent=tables.percent,
        excerpt=_excerpt,
        margin=mistakes.margin,
        answer=mistakes.answer_of,
        counted=counted,
        quoted=shlex.quote,
    )
    runs, canaries = runs_of(latest.entries), set[str]()

    def findings(dataset: str) -> mistakes.Findings:
        """One data set's at a time, so that only those are in memory."""
        found = mistakes.findings(runs, dataset)
        canaries.update(*(each.canaries for its in found.templates.values() for each in its))
        return found

    has_shots = any(each.shots for run in runs for each in run.result.datasets.values())
    return environment.from_string(PAGE.read_text("utf-8")).render(
        title="Results" if has_shots else "Zero-shot results",
        latest=latest,
        sweeps=sweeps,
        layout=layout,
        runs=runs,
        colours={
            run.label: figures.colour_of(number)
            for number, entry in enumerate(latest.entries)
            for run in entry.runs
        },
        published=published_tables(runs),
        figures=figures,
        tables=tables,
        findings=findings,
        canaries=canaries,
    )


def _excerpt(text: str, most: int = 700) -> str:
    return text if len(text) <= most else f"{text[: most // 2]} […] {text[-most // 2 :]}"
