"""Mesh TensorFlow checkpoints, the format in which T0 was trained, under T5X's names."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from zsg_jax.checkpoints.tensors import Index, StoredTensor
from zsg_jax.errors import ZsgError
from zsg_jax.quiet import import_tensorflow

_LAYER = r"(encoder|decoder)/block_0*(\d+)/layer_00"
_NORM = "(?:layer|rms)_norm/scale"
# The first pattern that matches a whole name rewrites it.
RENAMES = {
    "shared/embedding": "token_embedder/embedding",
    "decoder/logits/kernel": "decoder/logits_dense/kernel",
    r"(\w+)/(?:final_layer|rms)_norm/scale": r"\1/\1_norm/scale",
    r"(\w+)/block_000/layer_000/SelfAttention/relative_\w+": r"\1/relpos_bias/rel_embedding",
    rf"{_LAYER}\d/DenseReluDense/(.*)": r"\1/layers_\2/mlp/\3",
    rf"(?=encoder){_LAYER}0/SelfAttention/(\w+)": r"\1/layers_\2/attention/\3/kernel",
    rf"(?=encoder){_LAYER}0/{_NORM}": r"\1/layers_\2/pre_attention_layer_norm/scale",
    rf"(?=encoder){_LAYER}1/{_NORM}": r"\1/layers_\2/pre_mlp_layer_norm/scale",
    rf"{_LAYER}0/SelfAttention/(\w+)": r"\1/layers_\2/self_attention/\3/kernel",
    rf"{_LAYER}1/EncDecAttention/(\w+)": r"\1/layers_\2/encoder_decoder_attention/\3/kernel",
    rf"{_LAYER}0/{_NORM}": r"\1/layers_\2/pre_self_attention_layer_norm/scale",
    rf"{_LAYER}1/{_NORM}": r"\1/layers_\2/pre_cross_attention_layer_norm/scale",
    rf"{_LAYER}2/{_NORM}": r"\1/layers_\2/pre_mlp_layer_norm/scale",
}
PROJECTIONS = {"q": "query", "k": "key", "v": "value", "o": "out"}
# The step, the optimiser's slots, and a table of the first T5s that no model ever read.
NOT_WEIGHTS = r"global_step|.*_slot_v\w*|.*/EncDecAttention/relative_attention_bias"


def read_tensors(prefix: Path) -> dict[str, StoredTensor]:
    """`prefix` is the path of the `.index` file without that ending."""
    tf = import_tensorflow()

    def guarded(action: Any, argument: str) -> Any:
        try:
            return action(argument)
        except (tf.errors.OpError, ValueError, RuntimeError, IndexError) as error:
            raise ZsgError(f"Cannot read {prefix}. Was all of it copied? ({error})") from error

    def read(name: str, index: Index) -> np.ndarray:
        # TensorFlow reads no slices. It is opened for each call, as threads cannot share it.
        opened = guarded(tf.train.load_checkpoint, str(prefix))
        return np.asarray(guarded(opened.get_tensor, name))[index]

    return {
        _t5x_name(name): StoredTensor(tuple(shape), partial(read, name))
        for name, shape in guarded(tf.train.list_variables, str(prefix))
        if not re.fullmatch(NOT_WEIGHTS, name)
    }


def _t5x_name(name: str) -> str:
    for pattern, replacement in RENAMES.items():
        if match := re.fullmatch(pattern, name):
            parts = match.expand(replacement).split("/")
            return "/".join(PROJECTIONS.get(part, part) for part in parts)
    return name
