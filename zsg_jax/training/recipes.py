"""The two recipes: which one a command means, and what it settles."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Protocol

from zsg_jax.checkpoints import trained
from zsg_jax.errors import ZsgError
from zsg_jax.records import Prompt
from zsg_jax.settings import TrainSettings
from zsg_jax.settings.configuration import Configuration
from zsg_jax.settings.training import OWN_SETTINGS, PAPER
from zsg_jax.storage import as_path

# These may change between a run and its resumption. They do not change the weights, or else the
# corpus's fingerprint stands for what they name.
FREE_SETTINGS = (
    "corpus",
    "label_columns",
    "topics",
    "out",
    "evaluate_every",
    "save_every",
    "step_tokens",
)


class Questions(Protocol):
    # Stands for all that the questions are made from.
    fingerprint: str
    # What the user should know of how the corpus was read.
    notes: list[str]

    def prompts(self, number: int) -> Iterator[Prompt]:
        """The question of this number, about each of its texts."""

    def held_out(self) -> dict[str, list[Prompt]]:
        """By their kind of label."""


def chosen_settings(configuration: Configuration) -> TrainSettings:
    """With their recipe's defaults. Unless it is named, the recipe is that of the titles if a
    setting for titles is given, or if the folder's training has it."""
    settings = configuration[TrainSettings]
    given = {name: value for name, value in vars(settings).items() if configuration.is_set(name)}
    recipe = settings.recipe
    if "recipe" not in given:
        if given.keys() & OWN_SETTINGS["titles"]:
            recipe = "titles"
        elif settings.out and has_checkpoints(as_path(settings.out)):
            recipe = str(_recorded_in(as_path(settings.out))["recipe"])
    for name in _of_other_recipes(recipe):
        if name in given:
            raise ZsgError(f"--{name.replace('_', '-')} is no setting of the recipe {recipe!r}.")
    return dataclasses.replace(PAPER, **given) if recipe == "titles" else settings


def record_of(settings: TrainSettings, questions: Questions) -> dict[str, object]:
    """All that decides the weights."""
    left_out = (*FREE_SETTINGS, *_of_other_recipes(settings.recipe))
    kept = {name: value for name, value in vars(settings).items() if name not in left_out}
    return kept | {"corpus": questions.fingerprint}


def refuse_other_training(folder: Path, record: Mapping[str, object]) -> None:
    if not trained.is_trained(folder):
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise ZsgError(f"{folder} holds other files. Choose another --out.")
    elif has_checkpoints(folder):
        before = _recorded_in(folder)
        changed = [name for name, value in record.items() if before.get(name) != value]
        if changed:
            shown = ["recipe"] if "recipe" in changed else changed
            listed = "; ".join(f"{name} was {before.get(name)}" for name in shown)
            raise ZsgError(f"{folder} holds another training ({listed}). Choose another --out.")


def has_checkpoints(folder: Path) -> bool:
    return trained.is_trained(folder) and any(
        child.name.startswith("checkpoint_") for child in folder.iterdir()
    )


def _recorded_in(folder: Path) -> dict[str, object]:
    """A setting that the folder's release lacked was as the paper has it."""
    return vars(PAPER) | dict(trained.read_training(folder))


def _of_other_recipes(recipe: str) -> list[str]:
    return [name for other, names in OWN_SETTINGS.items() if other != recipe for name in names]
