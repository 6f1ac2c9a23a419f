"""`zsg classify`, and what it prints."""

from __future__ import annotations

from typing import TYPE_CHECKING

from zsg_jax.cli.command import Argument, Call, command
from zsg_jax.cli.terminal import say
from zsg_jax.errors import ZsgError
from zsg_jax.results import tables
from zsg_jax.settings import (
    ClassifySettings,
    ClusterSettings,
    ModelSettings,
)

if TYPE_CHECKING:
    from zsg_jax.jobs.classification import Classified


@command(
    "classify",
    ClassifySettings,
    ModelSettings,
    ClusterSettings,
    Argument("file", help="a table, or a .txt of lines"),
)
def _classify(call: Call) -> None:
    """label a file of texts with classes that you name"""
    from zsg_jax.jobs.classification import classify

    settings = call.settings[ClassifySettings]
    if not (settings.labels and settings.out):
        raise ZsgError('Give the classes and a file to write: --labels "a,b,c" --out labelled.csv')
    found = classify(call.arguments.file, settings, call.settings[ModelSettings], call.observer)
    if call.speaks:
        say(f"Wrote {len(found.rows):,} rows to {settings.out}.")
        _show_accuracy(found)


def _show_accuracy(found: Classified) -> None:
    if found.accuracy is None:
        return
    say(
        f"Accuracy: {found.accuracy:.1%} of the {found.graded:,} rows that have a label "
        f"(95% interval: {tables.interval_text(found.low, found.high)})."
    )
    say(f"Always giving the commonest label would score {found.majority:.1%}.")
