"""Several processes as one. They must run the same steps in the same order, or they hang."""

import contextlib
import json
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO

import jax
import numpy as np
from jax.experimental import multihost_utils

from zsg_jax.errors import ZsgError
from zsg_jax.settings import ClusterSettings
from zsg_jax.storage import writing

LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


def join(settings: ClusterSettings) -> None:
    """Joins the other processes, if there are any, and starts the devices."""
    platforms = jax.config.values["jax_platforms"]
    if platforms and "cpu" not in platforms.split(","):
        # The self-test compares with it. The first of the list stays the default.
        jax.config.update("jax_platforms", f"{platforms},cpu")
    _meet_others(settings)
    try:
        jax.devices()
    except RuntimeError as error:
        raise ZsgError(f"JAX could not start its devices: {error}") from error
    _take_back_sigterm()


def _take_back_sigterm() -> None:
    """libtpu installs a handler as it starts, which ends the process with nothing saved. Python
    does not notice, and still names the one that the `zsg` command had set."""
    is_ours = signal.getsignal(signal.SIGTERM) is signal.default_int_handler
    if is_ours and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)


def _meet_others(settings: ClusterSettings) -> None:
    address = settings.coordinator_address
    if not (settings.distributed or address) or jax.distributed.is_initialized():
        return
    # JAX's own listener would swallow the SIGTERM that announces a pre-emption.
    jax.config.update("jax_enable_preemption_service", False)
    is_explicit = None not in (address, settings.process_count, settings.process_index)
    is_local = address is not None and address.rpartition(":")[0] in LOOPBACK
    failures: list[Exception] = []

    def initialise() -> None:
        try:
            jax.distributed.initialize(
                address,
                settings.process_count,
                settings.process_index,
                # Detection asks a metadata server. By default the coordinator listens everywhere.
                cluster_detection_method="deactivate" if is_explicit else None,
                coordinator_bind_address=address if is_local else None,
                # When its own time is up, JAX aborts the process. Ours is up first.
                initialization_timeout=settings.join_timeout + 60,
            )
        except Exception as error:
            failures.append(error)

    joining = threading.Thread(target=initialise, daemon=True)
    joining.start()
    joining.join(settings.join_timeout)
    if joining.is_alive():
        raise ZsgError(
            f"The other processes did not all join within {settings.join_timeout} s. Start the "
            "same command on every host (with gcloud: --worker=all), and check that each can "
            f"reach {address or 'the coordinator'}."
        )
    if failures:
        raise ZsgError(
            f"Could not join a cluster ({failures[0]}). Outside a TPU pod or a Slurm job, "
            "give --coordinator-address, --process-count and --process-index."
        )


def is_leader() -> bool:
    """The one process that writes."""
    return jax.process_index() == 0


@contextlib.contextmanager
def together() -> Iterator[dict[str, str]]:
    """Work that each process does for itself. If one fails, or the facts that they put in the dict
    differ, all stop with the reason."""
    facts: dict[str, str] = {}
    if not jax.distributed.is_initialized():
        yield facts
        return
    failure = None
    try:
        yield facts
    except ZsgError as error:
        failure = str(error)
    reports = [json.loads(report) for report in _gathered(json.dumps([failure, facts]).encode())]
    for process, (its_failure, _) in enumerate(reports):
        if its_failure:
            raise ZsgError(f"Process {process} of {len(reports)}: {its_failure}")
    first = reports[0][1]
    for process, (_, other) in enumerate(reports):
        differing = [name for name in first | other if first.get(name) != other.get(name)]
        if differing:
            raise ZsgError(
                f"Processes 0 and {process} differ in: {', '.join(differing[:8])}. Give every host "
                "the same command, data and checkpoint, best from one bucket."
            )


@contextlib.contextmanager
def explaining_failures() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0][:300]
        if "RESOURCE_EXHAUSTED" in cause:
            raise ZsgError(
                f"A device ran out of memory. Try a smaller --step-tokens. ({cause})"
            ) from error
        if jax.distributed.is_initialized() and (
            not isinstance(error, ValueError) or "gloo" in cause.lower()
        ):
            raise ZsgError(
                f"Another process has stopped. Start all of them again to resume. ({cause})"
            ) from error
        raise


def leader_writing(path: Path) -> AbstractContextManager[IO[bytes]]:
    """What the other processes write here goes nowhere."""
    return writing(path) if is_leader() else open(os.devnull, "wb")


def from_leader(content: bytes) -> bytes:
    if jax.process_count() == 1:
        return content
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(content))))
    received = multihost_utils.broadcast_one_to_all(_padded(content[:size], size))
    return received.astype(np.uint8).tobytes()[:size]


def from_any(entries: dict[str, str]) -> dict[str, str]:
    """The entries of all processes. One that process 0 lacks says whose it is."""
    if jax.process_count() == 1:
        return entries
    merged: dict[str, str] = {}
    for process, report in enumerate(_gathered(json.dumps(entries).encode())):
        for name, text in json.loads(report).items():
            merged.setdefault(name, f"On process {process}: {text}" if process else text)
    return merged


def all_agree(is_so: bool) -> bool:
    """Whether it is so on every process."""
    if jax.process_count() == 1:
        return is_so
    return bool(multihost_utils.process_allgather(np.int32(is_so)).all())


def _gathered(content: bytes) -> list[bytes]:
    sizes = multihost_utils.process_allgather(np.int32(len(content)))
    contents = multihost_utils.process_allgather(_padded(content, int(sizes.max())))
    return [row.tobytes()[:size] for row, size in zip(contents, sizes, strict=True)]


def _padded(content: bytes, size: int) -> np.ndarray:
    """To a power of two, so that few shapes are compiled."""
    return np.frombuffer(content.ljust(1 << max(10, size.bit_length()), b"\0"), np.uint8)
