"""Data sets, and their SeqIO tasks and mixtures. Importing this registers them all, offline."""

import dataclasses
import os
from typing import Any

from zsg_jax.quiet import import_tensorflow

import_tensorflow()

from zsg_jax.errors import refuse_unknown
from zsg_jax.tasks.registry import BOUND, register_all

__all__ = ["configure"]

register_all()


def configure(
    *, vocabulary: str | os.PathLike[str] | None = None, draw: int | None = None, **settings: Any
) -> None:
    """Says where `get_dataset` finds things. What is not given stays as it was.

    `vocabulary` is a `spiece.model`. `draw` says which draw of shots, from 1. Settings: `data_dir`,
    `tfds_data_dir`, `limit`, `seed`, `shots` and `shots_split`.
    """
    refuse_unknown(settings, vars(BOUND.settings), "There is no setting")
    BOUND.settings = dataclasses.replace(BOUND.settings, **settings)
    if draw is not None:
        BOUND.draw = dataclasses.replace(BOUND.settings, shot_draws=draw).shot_draws
    if vocabulary is not None:
        BOUND.vocabulary = os.fspath(vocabulary)
