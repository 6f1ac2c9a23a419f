"""The commands that read finished runs."""

import dataclasses
import json

from zsg_jax.cli import views
from zsg_jax.cli.command import JSON, Argument, Call, command
from zsg_jax.cli.terminal import say
from zsg_jax.storage import as_path


@command(
    "report",
    Argument("runs", nargs="+", metavar="RUN"),
    Argument(
        "--out",
        nargs="+",
        metavar="FILE",
        help=".html, .md, .tex, .csv, .svg, .pdf or .png (default: a page in the first run)",
    ),
)
def _report(call: Call) -> None:
    """write runs as a page, a table or a figure"""
    from zsg_jax.results.report import write_reports
    from zsg_jax.results.run_folder import REPORT, read_run

    runs = list(map(read_run, call.arguments.runs))
    page = runs[0].folder / (REPORT if len(runs) == 1 else "side_by_side.html")
    files = call.arguments.out or [page]
    write_reports(runs, list(map(as_path, files)))
    views.show_runs(runs)
    say(f"\nWrote {', '.join(map(str, files))}.")


@command(
    "compare",
    Argument("a", metavar="RUN_A"),
    Argument("b", metavar="RUN_B", help="differences are B minus A"),
    JSON,
)
def _compare(call: Call) -> None:
    """test whether two runs differ, paired by example"""
    from zsg_jax.results.comparison import compare_runs
    from zsg_jax.results.run_folder import read_run

    comparison = compare_runs(read_run(call.arguments.a), read_run(call.arguments.b))
    if call.arguments.json:
        print(json.dumps(dataclasses.asdict(comparison)))
    else:
        views.show_comparison(comparison)
