"""What each device holds when a GPT-2 trains by the paper's recipe. Nothing is computed.

    JAX_NUM_CPU_DEVICES=8 python benchmarks/training_memory.py openai-community/gpt2-medium

The update is compiled at the stock model's sizes, and the shares are those that it writes.
"""

import argparse
import math
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from zsg_jax.loading.finding import find_models
from zsg_jax.models.config import Gpt2Config
from zsg_jax.models.gpt2 import Gpt2
from zsg_jax.models.weights import named_weights, sharding_of
from zsg_jax.settings import ModelSettings
from zsg_jax.settings.training import PAPER
from zsg_jax.training.steps import Steps


def gigabytes(arrays: Any) -> str:
    shards = (math.prod(x.sharding.shard_shape(x.shape)) for x in jax.tree.leaves(arrays))
    return f"{4 * sum(shards) / 1e9:.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    config = find_models(ModelSettings(parser.parse_args().model))[-1].config
    assert isinstance(config, Gpt2Config)
    mesh = Mesh(np.reshape(jax.devices(), (-1, 1)), ("data", "model"))
    skeleton = Gpt2(config, "bfloat16", False)
    steps = Steps(skeleton, PAPER, mesh)
    weights = {
        name: jax.ShapeDtypeStruct(weight.shape, "float32", sharding=sharding_of(mesh))
        for name, weight in named_weights(skeleton)
    }
    state, total = steps.start.lower(weights).compile().out_info
    weights, state, total, _ = steps.update.lower(weights, state, total).compile().out_info
    print(
        f"After an update, each of {mesh.size} devices holds {gigabytes(weights)} of weights, "
        f"{gigabytes(state)} of the optimiser's state and {gigabytes(total)} of the gradient."
    )


if __name__ == "__main__":
    main()
