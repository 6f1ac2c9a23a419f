"""`zsg classify`, and what it prints."""

from __future__ import annotations

import dataclasses
import json
import math
from typing import TYPE_CHECKING

from zsg_jax.cli.command import JSON, Argument, Call, command
from zsg_jax.cli.terminal import say, show_table
from zsg_jax.errors import ZsgError, counted
from zsg_jax.results.tables import interval_text, percent
from zsg_jax.settings import (
    ClassifySettings,
    ClusterSettings,
    ModelSettings,
)

if TYPE_CHECKING:
    from zsg_jax.classifying.figures import Figures
    from zsg_jax.jobs.classification import Classified

# With more classes than this, the confusion matrix gives way to its largest errors.
WIDEST_MATRIX, LARGEST_ERRORS = 15, 20


@command(
    "classify",
    ClassifySettings,
    ModelSettings,
    ClusterSettings,
    Argument("file", help="a table, or a .txt of lines"),
    JSON,
)
def _classify(call: Call) -> None:
    """label a file of texts with classes that you name"""
    from zsg_jax.jobs.classification import classify

    settings = call.settings[ClassifySettings]
    if not ((settings.labels or settings.classes) and settings.out):
        raise ZsgError('Give the classes and a file to write: --labels "a,b,c" --out labelled.csv')
    found = classify(call.arguments.file, settings, call.settings[ModelSettings], call.observer)
    if not call.speaks:
        return
    if call.arguments.json:
        both = {"figures": found.figures, "unfitted": found.unfitted}
        print(json.dumps({"rows": len(found.rows), **both}, default=dataclasses.asdict))
        return
    say(f"Wrote {counted(len(found.rows), 'row')} to {settings.out}.")
    if found.figures:
        _show_accuracy(found, found.figures)
        _show_classes(found.figures)
        _show_confusion(found.figures)
        _show_most_confident(found.figures)


def _show_accuracy(found: Classified, figures: Figures) -> None:
    say(
        f"Accuracy: {figures.accuracy:.1%} of the {figures.graded:,} rows that have a label "
        f"(95% interval: {interval_text(figures.low, figures.high)})."
    )
    if figures.confusion is None:
        say("A row counts as right only if its classes are exactly its labels.")
    say(f"Always giving the commonest label would score {figures.majority:.1%}.")
    say(f"The mean confidence on those rows is {figures.mean_confidence:.1%}.")
    if found.unfitted:
        say(
            "The probabilities are fitted on your labels, and each of those rows is graded by a "
            "fit that did not see it. Without the fit, the accuracy is "
            f"{found.unfitted.accuracy:.1%}."
        )


def _show_classes(figures: Figures) -> None:
    rows = [["Class", "Labelled", "Predicted", "Right", "Precision", "Recall", "F1"]]
    for each in figures.classes:
        counts = (f"{count:,}" for count in (each.labelled, each.predicted, each.right))
        rows.append([each.name, *counts, *map(percent, (each.precision, each.recall, each.f1))])
    say()
    show_table(rows)


def _show_confusion(figures: Figures) -> None:
    if figures.confusion is None:
        return
    names = [each.name for each in figures.classes]
    if len(names) <= WIDEST_MATRIX:
        # Numbers head the columns, as names could make the table too wide.
        rows = [["Label, then prediction", *map(str, range(1, len(names) + 1)), "No prediction"]]
        for number, (each, counts) in enumerate(
            zip(figures.classes, figures.confusion, strict=True), 1
        ):
            without = each.labelled - sum(counts)
            rows.append([f"{number} {each.name}", *map(str, counts), str(without or "")])
    else:
        errors = [
            [label, prediction, str(count)]
            for label, counts in zip(names, figures.confusion, strict=True)
            for prediction, count in zip(names, counts, strict=True)
            if count and label != prediction
        ]
        errors.sort(key=lambda error: -int(error[-1]))
        rows = [["Label", "Mistaken for", "Rows"], *errors[:LARGEST_ERRORS]]
    if len(rows) > 1:
        say()
        show_table(rows)


def _show_most_confident(figures: Figures) -> None:
    rows = [["Confidence from", "Rows", "Share", "Accuracy", "95% interval"]]
    for each in figures.most_confident:
        # Rounded down, so that a filter at this value keeps all of these rows.
        least = f"{math.floor(each.confidence * 10_000) / 10_000:.4f}"
        shares = percent(each.share), percent(each.accuracy), interval_text(each.low, each.high)
        rows.append([least, f"{each.rows:,}", *shares])
    if len(rows) > 1:
        say()
        show_table(rows)
