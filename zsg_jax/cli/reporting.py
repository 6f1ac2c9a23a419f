"""The commands that read finished runs, or take one in."""

import dataclasses
import json

from zsg_jax.cli import views
from zsg_jax.cli.command import JSON, Argument, Call, command
from zsg_jax.cli.terminal import say
from zsg_jax.settings import TaskSettings
from zsg_jax.storage import as_path


@command(
    "report",
    Argument(
        "runs",
        nargs="+",
        metavar="[NAME=]RUN",
        help="a run's folder. Runs with the same NAME are one model's training seeds",
    ),
    Argument(
        "--out",
        nargs="+",
        action="extend",
        metavar="FILE",
        help=".html, .md, .tex, .csv, .svg, .pdf or .png (default: a page in the first run)",
    ),
    Argument("--baseline", metavar="NAME", help="mark what differs significantly from this model"),
    Argument(
        "--table",
        metavar="models|datasets|details",
        help="a row for each model (default), for each data set, or with intervals and subtasks",
    ),
    Argument(
        "--steps",
        metavar="all|latest",
        help="of sweeps. With all, a figure is their curve (default: all if there is one model)",
    ),
    Argument(
        "--metric",
        metavar="NAME",
        help="median (default), mean, accuracy_calibrated, f1 or macro_f1",
    ),
    Argument(
        "--datasets", nargs="+", action="extend", metavar="NAME", help="only these, in this order"
    ),
    Argument(
        "--columns",
        type=int,
        metavar="N",
        help="the most figures side by side (default: in LaTeX, as many as fit a page)",
    ),
)
def _report(call: Call) -> None:
    """write runs as a page, a paper's table or a figure"""
    from zsg_jax.results.entries import read_argument
    from zsg_jax.results.report import Choices, Report
    from zsg_jax.results.run_folder import REPORT

    flags = dict(vars(call.arguments))
    places, files = flags.pop("runs"), flags.pop("out")
    choices = Choices(**flags)
    report = Report([given for place in places for given in read_argument(place)], choices)
    runs = report.runs
    files = files or [runs[0].folder / (REPORT if len(runs) == 1 else "side_by_side.html")]
    report.write(list(map(as_path, files)))
    views.show_runs(runs, sweeps=not report.shows_steps)
    if report.compares and choices.table != "details":
        views.show_layout(report.layout)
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


@command(
    "import",
    TaskSettings,
    Argument("file", help="what another tool made of the output of `zsg prompts`"),
    Argument("--model", metavar="NAME", required=True, help="what was scored: a name or a hub id"),
    Argument("--out", metavar="FOLDER", required=True, help="the run's folder"),
)
def _import(call: Call) -> None:
    """take in another tool's scores as a run. Give the flags that `zsg prompts` had"""
    from zsg_jax.jobs.importing import import_scores
    from zsg_jax.results.run_folder import REPORT

    given = call.arguments
    tasks = call.settings[TaskSettings]
    run = import_scores(given.file, given.model, as_path(given.out), tasks, call.observer)
    views.show_runs([run])
    views.show_missing(run.result.missing, len(run.result.datasets))
    say(f"\nSaved in {run.folder}. Open {run.folder / REPORT} for the details.")
