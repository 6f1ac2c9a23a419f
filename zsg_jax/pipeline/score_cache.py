"""Results saved as a job goes, so that it can be resumed."""

import contextlib
import json
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from zsg_jax.records import Request
from zsg_jax.scoring import cluster
from zsg_jax.scoring.engine import Hooks
from zsg_jax.storage import read_bytes, write_bytes

SAVE_EVERY_SECONDS = 10


class ScoreCache(Hooks):
    """A folder of files that are never changed once written, so several jobs may share it.

    Its name stands for the weights and the numeric settings, and each line's key for the tokens.
    Without a folder, nothing is saved.
    """

    def __init__(self, folder: Path | None, advance: Callable[[float], None]):
        self.newly_scored = 0
        self._advance = advance
        self._folder = folder if cluster.is_leader() else None
        self._unsaved: list[str] = []
        self._saved_at = time.monotonic()
        # Only what was there at the start, which is the same on every host.
        self._known: dict[str, Any] = {}
        for line in cluster.from_leader(self._read()).splitlines():
            with contextlib.suppress(ValueError, TypeError):  # A torn line is only scored again.
                digest, result = json.loads(line)
                self._known[digest] = result

    def known(self, request: Request) -> Any | None:
        return self._known.get(request.digest()) if self._known else None

    def finished(self, request: Request, result: Any) -> None:
        self.newly_scored += 1
        if self._folder:
            self._unsaved.append(json.dumps([request.digest(), result]) + "\n")

    def advance(self, tokens: float) -> None:
        if self._unsaved and time.monotonic() - self._saved_at >= SAVE_EVERY_SECONDS:
            self.save()
        self._advance(tokens)

    def save(self) -> None:
        if self._folder and self._unsaved:
            write_bytes(self._folder / f"{uuid.uuid4().hex}.jsonl", "".join(self._unsaved).encode())
        self._unsaved, self._saved_at = [], time.monotonic()

    def _read(self) -> bytes:
        files = sorted(self._folder.iterdir()) if self._folder and self._folder.exists() else []
        return b"\n".join(read_bytes(file) for file in files if file.suffix == ".jsonl")
