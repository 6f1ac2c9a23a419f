"""Checks an output before the work that it is for: it can be written, and it replaces no input."""

import os
import uuid
from collections.abc import Iterable
from pathlib import Path

from zsg_jax.errors import ZsgError
from zsg_jax.storage import FILES_READ, absolute, is_stream, write_bytes


def check_output(path: Path, other_inputs: Iterable[str] = ()) -> None:
    """Call it once the command has read its inputs."""
    if os.path.isdir(path):
        raise ZsgError(f"--out is {path}, which is a folder. Name a file.")
    if is_stream(path):
        return
    refuse_inputs(path, other_inputs)
    trial = path.parent / f".{uuid.uuid4().hex}.trial"
    try:
        write_bytes(trial, b"Safe to delete.\n")
    except ZsgError as error:
        raise ZsgError(str(error).replace(str(trial), str(path))) from error
    trial.unlink()


def refuse_inputs(path: Path, other_inputs: Iterable[str] = ()) -> None:
    for file in (*FILES_READ, *other_inputs):
        both_exist = os.path.isfile(path) and os.path.isfile(file)
        if os.path.samefile(path, file) if both_exist else absolute(path) == absolute(file):
            raise ZsgError(f"--out is the input {file}. Choose another name.")
