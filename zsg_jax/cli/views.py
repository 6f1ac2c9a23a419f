"""What each command prints."""

from __future__ import annotations

import shutil
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from zsg_jax.cli.terminal import say, show_table
from zsg_jax.errors import counted
from zsg_jax.records import NEAR_TIE, Scored, first_best
from zsg_jax.results import tables
from zsg_jax.results.published import published_tables
from zsg_jax.results.tables import percent

if TYPE_CHECKING:
    from zsg_jax.jobs.inspection import CheckedDataset
    from zsg_jax.jobs.planning import Plan
    from zsg_jax.pipeline.scorer import Explanation
    from zsg_jax.results.comparison import Comparison
    from zsg_jax.results.layout import Layout, Shown
    from zsg_jax.results.run_folder import Run

FLIPS_SHOWN = 8
LABELS_SHOWN = 15


def show_runs(runs: Sequence[Run], *, sweeps: bool = True) -> None:
    # These first, so that MMLU's 57 subjects do not push the medians off the screen.
    for name in tables.dataset_names(runs):
        if len(rows := tables.parts_side_by_side(runs, name)) > 1:
            say("\n".join(_aligned(rows, naming=1)) + "\n")
    if tables.dataset_names(runs):
        _show_details(tables.details(runs))
    for run in runs:
        for line in tables.suite_lines(run):
            say(f"{run.label}, {line}." if len(runs) > 1 else f"{line}.")
        for name, task in run.result.seqio_tasks.items():
            say(f"{name}: {', '.join(_metric_text(*metric) for metric in task.metrics.items())}")
        if sweeps and len(runs) == 1:
            _show_sweep(run)
    for published in published_tables(runs):
        say()
        show_table(published.rows)
        if published.description:
            say(textwrap.fill(published.description, 100))


def show_layout(layout: Layout) -> None:
    """In blocks that fit the terminal."""
    from zsg_jax.results.layout import in_blocks

    def plain(cell: Shown) -> str:
        deviation = cell.deviation and f" ± {cell.deviation}"
        marks = f" [{','.join(cell.marks)}]" if cell.marks else ""
        return f"{cell.text}{'*' if cell.is_bold else ''}{deviation}{cell.arrow}{marks}"

    for columns in range(len(layout.rows[0]) - layout.naming, 0, -1):
        blocks = [
            _aligned([list(map(plain, row)) for row in block], naming=len(block[0]))
            for block in in_blocks(layout, columns)
        ]
        if all(len(line) <= _terminal_width() for block in blocks for line in block):
            break
    for block in blocks:
        say("\n" + "\n".join(block))
    legend = " ".join(line.replace("Bold:", "*:", 1) for line in layout.legend)
    say("\n" + textwrap.fill(legend, min(100, _terminal_width())))
    for letter, text in layout.footnotes.items():
        say(f"[{letter}] {text}")


def show_missing(missing: Mapping[str, str], ran: int) -> None:
    if missing:
        say(f"\n{ran} of {ran + len(missing)} data sets are on hand. Missing:")
        for name, advice in missing.items():
            say(f"  {name}: {advice}")


def show_comparison(comparison: Comparison) -> None:
    from zsg_jax.results.comparison import BESIDE

    sides = ("A", comparison.a, comparison.step_a), ("B", comparison.b, comparison.step_b)
    for side, folder, step in sides:
        say(f"{side}: {folder}" if step is None else f"{side}: {folder}, step {step}")
    say()
    header = "Data set", "A", "B", "B - A", "95% interval", "p", "Adjusted", "Won/lost/drawn"
    rows = [[*header, "Verdict"]]
    for name, entry in comparison.datasets.items():
        medians = percent(entry.a), percent(entry.b), f"{100 * entry.delta:+z.1f}"
        test = (
            tables.interval_text(entry.low, entry.high),
            *map(_p_text, (entry.p, entry.p_adjusted)),
        )
        better = "B is better" if entry.delta > 0 else "A is better"
        tally = f"{entry.wins}/{entry.losses}/{entry.draws}"
        rows.append([name, *medians, *test, tally, better if entry.significant else "unclear"])
    show_table(rows)
    for name, entry in comparison.datasets.items():
        for figure, (a, b) in entry.beside.items():
            say(f"{name}, {BESIDE[figure]}, not tested: {percent(a)} in A, {percent(b)} in B.")
    say("\nWon, lost and drawn count B's templates. Rows that flipped under most templates:")
    for name, entry in comparison.datasets.items():
        gained = _flips((template.rows_gained for template in entry.templates.values()), "gained")
        lost = _flips((template.rows_lost for template in entry.templates.values()), "lost")
        say(f"  {name}: {gained}; {lost}")
    for side, only in (("A", comparison.only_in_a), ("B", comparison.only_in_b)):
        if only:
            say(f"Left out, as only {side} has them: {'; '.join(only)}")
    if differing := comparison.settings_that_differ.items():
        say()
        show_table([["Differs", "A", "B"], *([name, str(a), str(b)] for name, (a, b) in differing)])


def show_checks(datasets: Mapping[str, CheckedDataset]) -> None:
    for name, dataset in datasets.items():
        cautions = "; ".join(dataset.cautions.values())
        say(f"\n{name} ({cautions})" if cautions else f"\n{name}")
        rows = [["Template", "Rows", "Skipped", "Cut", "Unknown", "Same tokens", "Labels"]]
        for template, found in dataset.templates.items():
            labels = list(map(str, found.label_counts))
            if len(labels) > LABELS_SHOWN:
                labels[LABELS_SHOWN:] = ["..."]
            counts = map(str, (found.n, found.skipped, found.cut))
            tokens = f"{found.unknown_token_share:.2%}", str(found.collapsed)
            rows.append([template, *counts, *tokens, "/".join(labels)])
        show_table(rows)
        if example := dataset.example:
            say(_quoted(example.input.strip()[:1200], "  > "))
            say(f"  Options: {' | '.join(example.options):.600}")
            say(f"  Right: {example.options[example.gold]:.200}")


def show_plan(plan: Plan) -> None:
    weights, working = plan.weight_bytes_per_chip / 1e9, plan.working_bytes_per_chip / 1e9
    say(f"Slice:    {plan.slice}, {counted(plan.chips, 'chip')} of {plan.chip_bytes / 1e9:.2f} GB")
    say(f"Mesh:     {plan.mesh}, in {plan.dtype}")
    say(f"Per chip: {weights:.2f} GB of weights, and about {working:.2f} GB to work in")
    tokens = counted(plan.input_tokens, "input token")
    say(f"Work:     {counted(plan.prompts, 'prompt')}, {tokens}, {plan.flops:.3g} FLOPs")
    stored = f"{'assuming' if plan.is_stored_dtype_assumed else 'in'} {plan.stored_dtype}"
    say(f"Weights:  {plan.parameters:,} parameters, {plan.stored_bytes / 1e9:.1f} GB {stored}")
    say(f"Download: {plan.download_bytes / 1e9:.1f} GB to each host")
    say(f"Time:     about {_duration(plan.seconds)}, or {plan.chip_hours:.2f} chip-hours")
    for name, part in plan.parts.items():
        say(f"  {name:<12}{_duration(part.seconds):>9}  assuming {part.assumption}")
    say("No rate was measured on this hardware. Setting up and preparing prompts are extra.")
    if plan.partial:
        say(f"Partial:  {', '.join(plan.partial)}; only the rows on hand are counted.")


def show_explanation(explanation: Explanation, kept: Scored | None) -> None:
    """`kept` is what a run made of the prompt."""
    prompt = explanation.prompt
    say(_quoted(prompt.input, "> ") + "\n")
    if prompt.shortened:
        say("The template has cut a value of over 2,048 characters, as P3's templates do.\n")
    if cut := explanation.cut:
        say(f"Tokens cut: {cut.input_tokens:,} of the input, {cut.option_tokens:,} of options.")
        if cut.input_tokens:
            say(f"The model reads:\n{_quoted(cut.kept_input, '> ')}")
        say()
    tokens = zip(explanation.input_pieces, explanation.request.input, strict=True)
    say(f"The input's {counted(len(explanation.input_pieces), 'token')}, each with its id:")
    say(" ".join(f"{piece!r}:{token_id}" for piece, token_id in tokens) + "\n")
    totals = [sum(value for _, value in option) for option in explanation.options]
    rows = [["Option", "Id", "Token", "Log-probability"]]
    for number, (option, pieces) in enumerate(
        zip(prompt.options, explanation.options, strict=True)
    ):
        marks = ["chosen"] if number == first_best(totals) else []
        if kept and number == prompt.gold:
            marks.append("right")
        name = f"{option} ({', '.join(marks)})" if marks else option
        rows.append([name, "", "sum", f"{totals[number]:.4f}"])
        for token_id, (piece, value) in zip(
            explanation.request.options[number], pieces, strict=True
        ):
            rows.append(["", str(token_id), repr(piece), f"{value:.4f}"])
    show_table(rows)
    scores = kept and kept.log_likelihoods
    if scores and any(abs(a - b) > NEAR_TIE for a, b in zip(scores, totals, strict=True)):
        why = " (in bfloat16, as it was no close call)" if kept and kept.confirmed is False else ""
        say(f"\nThe run kept these sums{why}: {', '.join(f'{score:.4f}' for score in scores)}.")


def _show_sweep(run: Run) -> None:
    names, steps = list(run.result.datasets), [step.result for step in run.steps()]
    if len(steps) > 1 and names:
        rows = [["Step", *names]]
        for step in steps:
            medians = {name: dataset.median for name, dataset in step.datasets.items()}
            rows.append([str(step.model.step), *(percent(medians.get(name)) for name in names)])
        say()
        show_table(rows)


def _show_details(details: tables.Details) -> None:
    """Cautions go under their row, so that the figures fit any terminal."""
    header, rule, *lines = _aligned(details.rows, details.naming)
    say(f"{header}\n{rule}")
    for line, cautions in zip(lines, details.cautions[1:], strict=True):
        say(line)
        if remark := "; ".join(cautions.values()):
            width = _terminal_width()
            say(textwrap.fill(remark, width, initial_indent="  ! ", subsequent_indent="    "))


def _aligned(rows: tables.Rows, naming: int) -> list[str]:
    """With a rule under the header. The first `naming` columns are flush left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    header, *lines = (
        "  ".join(
            cell.ljust(width) if at < naming else cell.rjust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )
    return [header, "-" * (sum(widths) + 2 * len(widths) - 2), *lines]


def _terminal_width() -> int:
    return max(60, shutil.get_terminal_size((200, 0)).columns)


def _duration(seconds: float) -> str:
    return f"{seconds / 60:.1f} min" if seconds >= 120 else f"{seconds:.1f} s"


def _quoted(text: str, mark: str) -> str:
    return textwrap.indent(text, mark, lambda _: True)


def _metric_text(name: str, value: float | str) -> str:
    return f"{name} {value:.6g}" if isinstance(value, float) else f"{name} {value}"


def _p_text(value: float) -> str:
    return f"{value:.3f}" if value >= 0.001 else "<0.001"


def _flips(by_template: Iterable[list[int]], direction: str) -> str:
    rows = Counter(row for flipped in by_template for row in flipped)
    commonest = ", ".join(str(row) for row, _ in rows.most_common(FLIPS_SHOWN))
    return f"{counted(rows.total(), 'prompt')} {direction}" + (
        f" (rows {commonest})" if rows else ""
    )
