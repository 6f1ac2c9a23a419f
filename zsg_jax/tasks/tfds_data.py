"""Data sets that TFDS has already prepared. Nothing is asked of TFDS's own buckets."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from zsg_jax.errors import ZsgError
from zsg_jax.records import Fields
from zsg_jax.storage import as_path


def default_folder() -> str:
    return os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")


def find_prepared(tfds_data_dir: str, name: str) -> Path | None:
    """The folder of `name`, such as `super_glue/cb` or `glue/sst2:2.0.0`, in its latest version."""
    name, _, wanted = name.partition(":")
    folder = as_path(tfds_data_dir) / name
    versions = {
        tuple(map(int, child.name.split("."))): child
        for child in (folder.iterdir() if folder.is_dir() else ())
        if re.fullmatch(r"\d+\.\d+\.\d+", child.name) and wanted in ("", child.name)
    }
    return versions[max(versions)] if versions else None


def read_prepared(folder: Path, split: str) -> Iterator[tuple[str, Fields]]:
    """Each example, with its place, in plain Python values."""
    try:
        builder = tfds.builder_from_directory(str(folder))
        if split not in builder.info.splits:
            raise ZsgError(
                f"{folder} has no split {split!r}, only {', '.join(builder.info.splits)}."
            )
        config = tfds.ReadConfig(try_autocache=False)
        examples = builder.as_dataset(split=split, shuffle_files=False, read_config=config)
        for number, example in enumerate(examples.as_numpy_iterator(), 1):
            yield f"{folder}, example {number}", plain(example)
    except (OSError, ValueError, AssertionError, NotImplementedError, tf.errors.OpError) as error:
        raise ZsgError(f"Cannot read the TFDS data in {folder}: {error}") from error


def class_names(folder: Path, feature: str) -> list[str]:
    features = tfds.builder_from_directory(str(folder)).info.features
    return list(getattr(features[feature], "names", ())) if feature in features else []


def plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key.replace("-", "_"): plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return value.decode(errors="replace") if isinstance(value, bytes) else value
