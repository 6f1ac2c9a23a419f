"""Run folders with chosen outcomes, made without a model."""

import dataclasses
from pathlib import Path

from conftest import write_lines

from zsg_jax.records import Prompt, Scored, fingerprint
from zsg_jax.results import run_folder, schema
from zsg_jax.results.summary import Tally, summarise_dataset

OPTIONS = ("yes", "no")


def choice(row, is_right, margin=1.0, **more):
    """Even rows are "yes"."""
    gold = row % 2
    picked = gold if is_right else 1 - gold
    scores = [-1.0 if at == picked else -1.0 - margin for at in (0, 1)]
    return Scored(Prompt(f"Question {row}?", OPTIONS, row, gold, **more), picked, scores, [1, 1])


def right(count, of=100, **more):
    """A template that gets its first rows right."""
    return [choice(row, row < count, **more) for row in range(of)]


def make_run(folder, datasets, *, step=None, sweep=(), data=None, seen=False, **settings):
    """Each data set is a number of right rows in 100, one template's prompts, or several's by name.

    `data` changes the summaries of the sets that it names.
    """
    folder, results = Path(folder), {}
    for name, templates in datasets.items():
        templates = right(templates) if isinstance(templates, int) else templates
        templates = templates if isinstance(templates, dict) else {"only": templates}
        rows = max(map(len, templates.values()))
        summary = schema.DataSummary(
            source=f"{name}.csv",
            rows=rows,
            examples=rows,
            data_fingerprint=name,
            sample_fingerprint=str(rows),
            templates_fingerprint=fingerprint(list(templates)),
        )
        summary = dataclasses.replace(summary, **(data or {}).get(name, {}))
        tallies, entries = [], {}
        for template, scores in templates.items():
            file = f"scores/{fingerprint(name, template, step)}.jsonl"
            write_lines(folder / file, [scored.saved() for scored in scores])
            tallies.append(Tally(scores))
            entries[template] = tallies[-1].result(
                schema.TemplateResult(n=len(scores), scores=file)
            )
        results[name] = summarise_dataset(summary, entries, tallies, seen)
    usual = schema.SettingsSummary(
        "rank", "float32", "no", None, 1024, 256, None, None, "gelu", "validation", None, 0
    )
    result = schema.RunResult(
        model=schema.ModelSummary(folder.name, "", step, fingerprint(str(folder), step), None, {}),
        settings=dataclasses.replace(usual, **settings),
        suites={},
        missing={},
        datasets=results,
        seqio_tasks={},
        sweep=list(sweep),
        provenance=schema.Provenance({}, "1 CPU", 1, "1x1", "", schema.Throughput(0, 0, 0, 0)),
        config="",
    )
    run = run_folder.Run(folder, result)
    if sweep:
        run_folder.save_run(run, run_folder.step_file(step))
    if not sweep or step == sweep[-1]:
        run_folder.save_run(run, run_folder.RESULTS)
    return str(folder)


def make_sweep(folder, by_step, **more):
    for step, datasets in by_step.items():
        make_run(folder, datasets, step=step, sweep=list(by_step), **more)
    return str(folder)
