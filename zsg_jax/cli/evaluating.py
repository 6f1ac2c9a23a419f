"""The commands that read tasks or prompts. Each imports its job only when it runs."""

import dataclasses
import json
import shlex
import textwrap
from typing import TYPE_CHECKING

from zsg_jax.cli import views
from zsg_jax.cli.command import JSON, OUT, Argument, Call, command
from zsg_jax.cli.terminal import say, show_table
from zsg_jax.errors import ZsgError
from zsg_jax.settings import (
    ClusterSettings,
    ModelSettings,
    RunSettings,
    TaskSettings,
)
from zsg_jax.storage import STANDARD_OUTPUT, as_path
from zsg_jax.text.prompts import check_texts

if TYPE_CHECKING:
    from zsg_jax.jobs.inspection import CheckedDataset


@command("eval", ModelSettings, TaskSettings, RunSettings, ClusterSettings)
def _eval(call: Call) -> None:
    """evaluate a model: each data set's median over its templates"""
    from zsg_jax.jobs.evaluation import Evaluation
    from zsg_jax.results.run_folder import REPORT

    given = call.settings
    run = Evaluation(
        given[ModelSettings], given[TaskSettings], given[RunSettings], call.observer
    ).run()
    if not call.speaks:
        return
    say()
    views.show_runs([run])
    views.show_missing(run.result.missing, len(run.result.datasets))
    say(f"\nSaved in {run.folder}. Open {run.folder / REPORT} for the details.")
    if not given.is_set("tasks"):
        words = ["zsg", "eval"]
        for name, value in vars(given[ModelSettings]).items():
            if name == "model" or (given.is_set(name) and isinstance(value, str | int)):
                words += [f"--{name.replace('_', '-')}", str(value)]
        say("\nThat was the small built-in suite. The real one is:")
        say(f"  {shlex.join(words)} --tasks t0_eval")


@command("check", ModelSettings, TaskSettings, JSON)
def _check(call: Call) -> None:
    """render and tokenise every prompt, without loading weights"""
    from zsg_jax.jobs.inspection import check

    found, missing = check(call.settings[TaskSettings], call.settings[ModelSettings], call.observer)
    if call.arguments.json:
        datasets = {name: dataset.as_json() for name, dataset in found.items()}
        print(json.dumps({"datasets": datasets, "missing": missing}, indent=1))
    else:
        for name, dataset in found.items():
            _show_check(name, dataset)
        views.show_missing(missing, len(found))


def _show_check(name: str, dataset: "CheckedDataset") -> None:
    """A prompt with shots is shown by its end, where the question is."""
    example = dataset.example
    if not example or not (example.references or example.shots):
        views.show_checks({name: dataset})
        return
    views.show_checks({name: dataclasses.replace(dataset, example=None)})
    text = example.input if len(example.input) <= 1200 else f"[...] {example.input[-1200:]}"
    say(textwrap.indent(text, "  > ", lambda _: True))
    kind = "References" if example.references else "Options"
    say(f"  {kind}: {' | '.join(example.options):.600}")
    if not example.references:
        say(f"  Right: {example.options[example.gold]:.200}")


@command(
    "plan",
    ModelSettings,
    TaskSettings,
    Argument(
        "--slice", default="v5e-8", help="v4-N, v5e-N, v5p-N, v6e-N or h100-N (default: v5e-8)"
    ),
    JSON,
)
def _plan(call: Call) -> None:
    """memory, work and time on a TPU slice or GPUs, without weights"""
    from zsg_jax.jobs.planning import plan

    given = call.settings
    planned = plan(call.arguments.slice, given[ModelSettings], given[TaskSettings], call.observer)
    if call.arguments.json:
        print(json.dumps(dataclasses.asdict(planned), indent=1))
    else:
        views.show_plan(planned)
        views.show_missing(planned.missing, len(planned.datasets))


@command(
    "stage",
    ModelSettings,
    TaskSettings,
    Argument("--out", metavar="FOLDER", required=True, help="such as gs://BUCKET/t0"),
)
def _stage(call: Call) -> None:
    """put a model and its data into a bucket, for a pod to read"""
    from zsg_jax.jobs.staging import stage

    given = call.settings
    done = stage(call.arguments.out, given[ModelSettings], given[TaskSettings], call.observer)
    views.show_missing(done.missing, done.datasets)
    copies = {"model": done.model, "vocabulary": done.vocabulary, "data_dir": done.data_dir}
    flags = {name: value for name, value in call.flags.items() if name not in copies} | copies
    words = ["zsg", "eval"]
    for name, value in sorted(flags.items(), key=lambda flag: not flag[0].startswith("gin_")):
        flag = f"--{name if name.startswith(('gin_', 'tfds_')) else name.replace('_', '-')}"
        for each in value if isinstance(value, list) else filter(None, [value]):
            words += [flag, str(each)]
    say(f"\nEvaluate the copy with:\n  {shlex.join(words)}")


@command("tasks", TaskSettings)
def _tasks(call: Call) -> None:
    """list the data sets, and which are on hand"""
    from zsg_jax.jobs import inspection

    if call.settings.is_set("tasks"):
        show_table(inspection.list_templates(call.settings[TaskSettings]))
        return
    rows, advice = inspection.list_datasets(call.settings[TaskSettings])
    show_table(rows)
    say("\nAny suite or data set goes after --tasks. `zsg tasks --tasks cb` lists its templates.")
    for name, how in advice.items():
        say(f"{name}: {how}")


@command("prompts", TaskSettings, OUT)
def _prompts(call: Call) -> None:
    """write the tasks' prompts as JSON Lines"""
    from zsg_jax.jobs.inspection import write_prompts

    out = call.arguments.out
    count = write_prompts(call.settings[TaskSettings], as_path(out), call.observer)
    if out != STANDARD_OUTPUT:
        say(f"Wrote {count:,} prompts to {out}.")


@command(
    "score",
    ModelSettings,
    ClusterSettings,
    Argument("file", help="JSON Lines with `input` and `options`"),
    OUT,
)
def _score(call: Call) -> None:
    """add log-likelihoods to a file of prompts"""
    from zsg_jax.jobs.file_scoring import score_file

    file, out = call.arguments.file, call.arguments.out
    count = score_file(as_path(file), as_path(out), call.settings[ModelSettings], call.observer)
    if out != STANDARD_OUTPUT:
        call.observer.note(f"Wrote the scores of {count:,} prompts to {out}.")


@command(
    "explain",
    ModelSettings,
    Argument("run", nargs="?", metavar="RUN", help="takes the example and the model from this run"),
    Argument("--dataset", metavar="NAME", help="of the run (default: its first)"),
    Argument("--template", metavar="NAME", help="of the data set (default: its first)"),
    Argument("--row", type=int, metavar="N", help="as in the report (default: the first)"),
    Argument("--input", metavar="TEXT", help="a prompt of your own, in place of a run"),
    Argument("--options", nargs="+", metavar="TEXT", help="its options"),
)
def _explain(call: Call) -> None:
    """show one example's tokens and their log-probabilities"""
    from zsg_jax.jobs.explanation import explain, find_example, model_of
    from zsg_jax.records import Prompt
    from zsg_jax.results.run_folder import read_run

    asked, model = call.arguments, call.settings[ModelSettings]
    if bool(asked.run) == bool(asked.input and asked.options):
        raise ZsgError("Give either a RUN, or --input and --options.")
    run = read_run(asked.run) if asked.run else None
    kept = find_example(run, asked.dataset, asked.template, asked.row) if run else None
    if run and kept:
        prompt = kept.prompt._replace(max_input_tokens=None)
        given = {name: value for name, value in vars(model).items() if call.settings.is_set(name)}
        model = dataclasses.replace(model_of(run, kept.prompt), **given)
    else:
        prompt = Prompt(*check_texts(asked.input, asked.options), place="--input")
    if kept and prompt.references:
        written = [kept.output] if kept.output else []
        prompt = prompt._replace(options=tuple(dict.fromkeys([*written, *prompt.references])))
        views.show_explanation(explain(prompt, model, run, call.observer), None)
        say("\nThose are what the model wrote and the references; 'chosen' marks the likeliest.")
        say(f"Written:    {kept.output!r}")
        say(f"References: {', '.join(map(repr, kept.prompt.references))}")
        say(f"Exact match: {'yes' if kept.earned else 'no'}. Token F1: {kept.f1:.2f}.")
    else:
        views.show_explanation(explain(prompt, model, run, call.observer), kept)
