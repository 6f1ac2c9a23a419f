"""Imports TensorFlow for reading data: without its chatter, and without a claim on the GPU."""

import functools
import os
import sys
import tempfile
from typing import Any


@functools.cache
def import_tensorflow() -> Any:
    if "tensorflow" in sys.modules:  # The program that imported it has set it up as it wants.
        return sys.modules["tensorflow"]
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Its C++ libraries write to the descriptor before they have read that setting.
    if not sys.stderr or sys.stderr.closed:
        return _imported()
    sys.stderr.flush()
    terminal = os.dup(2)
    try:
        with tempfile.TemporaryFile() as chatter:
            os.dup2(chatter.fileno(), 2)
            return _imported()
    finally:
        os.dup2(terminal, 2)
        os.close(terminal)


def _imported() -> Any:
    import tensorflow as tf

    # It would take nearly all of the GPU's memory, which is JAX's.
    tf.config.set_visible_devices([], "GPU")
    return tf
