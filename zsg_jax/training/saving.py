"""Training's state in Orbax checkpoints, which `zsg_jax.checkpoints.trained` reads as models."""

import contextlib
import logging
import re
import sys
import traceback
import uuid
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import Any

import orbax.checkpoint as ocp
from etils import epath
from flax import traverse_util

from zsg_jax.errors import ZsgError
from zsg_jax.observer import Observer
from zsg_jax.scoring import cluster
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

    def save(self, step: int, weights: Weights, state: Any) -> None:
        args = ocp.args.Composite(state=ocp.args.StandardSave(_tree(weights, state)))
        try:
            with _without_orbaxs_log():
                self._manager.save(step, args=args)
        except (OSError, ValueError) as error:
            # TensorStore's message goes on for lines, with the system's own words in it.
            cause = re.search(
                r"No space left on device|Disk quota exceeded|File too large", str(error)
            )
            raise ZsgError(
                f"Cannot save step {step} in {self.folder}: {cause[0] if cause else error}. "
                "Earlier checkpoints are unharmed, and the same command goes on from the last."
            ) from error

    def restore(self, weights: Weights, state: Any, observer: Observer) -> tuple[int, Weights, Any]:
        """The latest step that is whole, placed as the arguments are. Without any, step 0."""
        args = ocp.args.StandardRestore(_tree(weights, state))
        damaged: dict[int, str] = {}
        for step in sorted(self._manager.all_steps(), reverse=True):
            try:
                with cluster.together():
                    tree = self._read(step, args)
            except ZsgError as error:
                damaged[step] = str(error)
                continue
            for later in damaged:
                observer.note(
                    f"Step {later:,} cannot be read, and is kept as {self._set_aside(later)}."
                )
            return step, traverse_util.flatten_dict(tree["target"], sep="."), tree["state"]
        if damaged:
            raise ZsgError(
                f"No checkpoint in {self.folder} can be read ({damaged[max(damaged)]}). To start "
                "again, choose another --out."
            )
        return 0, weights, state

    def _read(self, step: int, args: ocp.args.StandardRestore) -> Any:
        """Not through the manager, in which the other processes would wait for one that failed."""
        try:
            with _without_orbaxs_log():
                folder = epath.Path(absolute(self.folder)) / f"checkpoint_{step}" / "state"
                return ocp.StandardCheckpointHandler().restore(folder, args=args)
        except Exception as error:  # Damaged files make Orbax raise nearly anything.
            raise ZsgError(str(error).partition("\n")[0][:200] or repr(error)) from None

    def _set_aside(self, step: int) -> str:
        """So that the step can be saved again."""
        name = f"damaged_{step}_{uuid.uuid4().hex[:6]}"
        with cluster.together():
            if cluster.is_leader():
                (self.folder / f"checkpoint_{step}").rename(self.folder / name)
        self._manager.reload()
        return name


@contextlib.contextmanager
def _without_orbaxs_log() -> Iterator[None]:
    """It logs a traceback for each failure that it then raises.

    At its first failure it also closes its event loop, with the other reads or writes still under
    way. Each of those complains when it ends or is collected, at any later time. So after a
    failure, those complaints stay filtered out."""
    earlier, hook = logging.root.manager.disable, sys.unraisablehook

    def unless_abandoned(unraisable: "sys.UnraisableHookArgs") -> None:
        is_late = str(unraisable.exc_value) == "Event loop is closed"
        if not (is_late or _is_orbaxs(unraisable.exc_traceback)):
            hook(unraisable)

    logging.disable(logging.CRITICAL)
    sys.unraisablehook = unless_abandoned
    try:
        yield
    except Exception:
        logging.getLogger("asyncio").addFilter(_is_about_other_tasks)
        raise
    finally:
        logging.disable(earlier)
    sys.unraisablehook = hook


def _is_about_other_tasks(record: logging.LogRecord) -> bool:
    frames = record.exc_info[2] if record.exc_info else None
    # The reads that Orbax left to TensorStore fail without any frame of its own.
    is_named = any(name in record.getMessage() for name in ("orbax", "tensorstore", "OCDBT"))
    return not (is_named or _is_orbaxs(frames))


def _is_orbaxs(frames: TracebackType | None) -> bool:
    return any("orbax" in frame.f_code.co_filename for frame, _ in traceback.walk_tb(frames))


def _tree(weights: Weights, state: Any) -> dict[str, Any]:
    """T5X's layout: the weights under `target`, and the optimiser's under `state`."""
    return {"target": traverse_util.unflatten_dict(weights, sep="."), "state": state}
