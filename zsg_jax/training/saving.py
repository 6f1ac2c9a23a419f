"""Training's state in Orbax checkpoints, which `zsg_jax.checkpoints.trained` reads as models."""

from pathlib import Path
from typing import Any

import orbax.checkpoint as ocp
from flax import traverse_util

from zsg_jax.errors import ZsgError
from zsg_jax.storage import absolute
from zsg_jax.training.steps import Weights

KEPT = 2


class Saver:
    def __init__(self, folder: Path):
        options = ocp.CheckpointManagerOptions(
            step_prefix="checkpoint",
            max_to_keep=KEPT,
            enable_async_checkpointing=False,
            cleanup_tmp_directories=True,
        )
        self.folder = folder
        self._manager = ocp.CheckpointManager(absolute(folder), options=options)

    @property
    def latest_step(self) -> int:
        return self._manager.latest_step() or 0

    def save(self, step: int, weights: Weights, state: Any) -> None:
        args = ocp.args.Composite(state=ocp.args.StandardSave(_tree(weights, state)))
        try:
            self._manager.save(step, args=args)
        except (OSError, ValueError) as error:
            raise ZsgError(f"Cannot save step {step} in {self.folder}: {error}") from error

    def restore(self, weights: Weights, state: Any) -> tuple[Weights, Any]:
        """The latest step, placed as the arguments are."""
        args = ocp.args.Composite(state=ocp.args.StandardRestore(_tree(weights, state)))
        tree = self._manager.restore(self.latest_step, args=args)["state"]
        return traverse_util.flatten_dict(tree["target"], sep="."), tree["state"]


def _tree(weights: Weights, state: Any) -> dict[str, Any]:
    """T5X's layout: the weights under `target`, and the optimiser's under `state`."""
    return {"target": traverse_util.unflatten_dict(weights, sep="."), "state": state}
