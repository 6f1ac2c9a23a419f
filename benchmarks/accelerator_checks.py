"""Every way in which a device computes, on tiny random models, against the CPU in float32.

`accelerator.py` runs this first. A deviation is in standard deviations of the log-probabilities.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from zsg_jax.checkpoints.tensors import Checkpoint, StoredTensor, tensor_in_memory
from zsg_jax.families import FAMILIES
from zsg_jax.loading import self_test
from zsg_jax.loading.exact_weights import Holding, exact_weights
from zsg_jax.loading.layout import Hardware, Layout, choose_layout, hardware_at_hand, make_mesh
from zsg_jax.loading.load import load_engine
from zsg_jax.models.config import Config, Gpt2Config, T5Config
from zsg_jax.models.gpt2 import Gpt2
from zsg_jax.records import Request
from zsg_jax.scoring.engine import Engine, on_devices
from zsg_jax.settings import ModelSettings, TrainSettings
from zsg_jax.training import steps as training
from zsg_jax.training.batches import Tree, batches

BLOCKS = {"vocab_size": 256, "hidden_size": 128, "intermediate_size": 256, "head_dim": 64}
BLOCKS |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
WINDOWED = BLOCKS | {"sliding_window": 64}
# By their families' model types.
MODELS: dict[str, Config] = {
    "t5": T5Config(256, 128, 2, 64, 256, 2, 2),
    "gpt2": Gpt2Config(256, 128, 2, 256, 2, positions=256),
    "llama": FAMILIES["llama"].read_config(BLOCKS | {"model_type": "llama"}),
    "t5gemma": FAMILIES["t5gemma"].read_config(
        {"model_type": "t5gemma", "encoder": WINDOWED, "decoder": WINDOWED}
    ),
}
# What differs from family to family. The other paths are the same code for all, and each takes some
# of the ten minutes to compile, so only the first model takes those unless they are asked for.
OF_EVERY_MODEL = "bfloat16", "generation", "confirming-remainders", "training"
FLOAT32, BFLOAT16 = self_test.TOLERANCES["float32"], self_test.TOLERANCES["bfloat16"]
# Of a gradient's length.
GRADIENT = 0.05


class Check(NamedTuple):
    deviation: Callable[[], float]
    allowed: float


class Subject:
    """One model, and what the CPU makes of it."""

    def __init__(self, model_type: str):
        self.family, self.config = FAMILIES[model_type], MODELS[model_type]
        self.hardware = hardware_at_hand()
        self.exact = self_test.random_checkpoint(self.family, self.config)
        tensors = {name: _nudged(tensor) for name, tensor in self.exact.tensors.items()}
        self.inexact = dataclasses.replace(self.exact, tensors=tensors)
        self.requests = self_test.random_requests(self.config, self.hardware.devices)

    def checks(self) -> dict[str, Check]:
        checks = {
            "bfloat16": Check(partial(self.scoring, "bfloat16"), BFLOAT16),
            "plain-attention": Check(partial(self.scoring, "bfloat16", plain=True), BFLOAT16),
            "float32": Check(partial(self.scoring, "float32"), FLOAT32),
            "generation": Check(self.generation, BFLOAT16),
        }
        holdings: tuple[Holding, ...] = "shared", "copied", "remainders", "streamed"
        for holding in holdings:
            checks[f"confirming-{holding}"] = Check(partial(self.confirming, holding), FLOAT32)
        if self.family.takes_title_training:
            checks["training"] = Check(self.training, GRADIENT)
        return checks

    def scoring(self, dtype: str, plain: bool = False) -> float:
        engine = self._on_devices(self.inexact, dtype)
        if plain:
            arithmetic = dataclasses.replace(engine.model.arithmetic, attention="plain")
            engine = engine.with_arithmetic(arithmetic)
        return self._deviation(engine, self.inexact)

    def generation(self) -> float:
        layout = self._layout("bfloat16", self.hardware)
        return self_test.deviation_from_cpu(self.family, self.config, layout, generates=True)

    def confirming(self, holding: Holding) -> float:
        checkpoint = self.exact if holding == "shared" else self.inexact
        narrow = self._on_devices(checkpoint, "bfloat16")
        exact = exact_weights(
            self.family, narrow, checkpoint, ModelSettings(), self.hardware, holding
        )
        return self._deviation(exact.engine(), checkpoint)

    def training(self) -> float:
        found = self._gradient(self._on_devices(self.inexact, "float32", False), "bfloat16")
        with jax.default_device(self._cpu):
            expected = self._gradient(self._on_cpu(self.inexact), "float32")
        return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))

    def _gradient(self, stock: Engine, dtype: str) -> np.ndarray:
        skeleton, settings = (
            Gpt2(stock.model.config, dtype, False),
            TrainSettings(loss="sequence", choice_share=0),
        )
        steps = training.Steps(skeleton, settings, stock.mesh)
        weights = training.weights_of(stock.model)
        _, total = steps.start(weights)
        answered = [Tree([Request(each.input, each.options[:1])]) for each in self.requests]
        for batch in batches(answered, 256, skeleton.config, settings, stock.capacity):
            sent = on_devices(batch, stock.mesh)
            total = steps.accumulate(weights, {}, sent, jax.random.key(0), total)
        return np.concatenate([np.ravel(each) for each in total.gradient.values()])

    def _deviation(self, engine: Engine, checkpoint: Checkpoint) -> float:
        found = self_test.token_scores(engine, self.requests)
        with jax.default_device(self._cpu):
            expected = self_test.token_scores(self._on_cpu(checkpoint), self.requests)
        return float(np.abs(found - expected).max() / expected.std())

    @cached_property
    def _cpu(self) -> jax.Device:
        return jax.local_devices(backend="cpu")[0]

    def _layout(self, dtype: str, hardware: Hardware) -> Layout:
        settings = ModelSettings(dtype=dtype, step_tokens=self_test.STEP_TOKENS)
        return choose_layout(self.family, self.config, settings, hardware)

    def _on_devices(self, checkpoint: Checkpoint, dtype: str, scanned: bool = True) -> Engine:
        layout = dataclasses.replace(self._layout(dtype, self.hardware), scanned=scanned)
        return load_engine(self.family, checkpoint, layout, make_mesh(layout))

    def _on_cpu(self, checkpoint: Checkpoint) -> Engine:
        layout = self._layout("float32", Hardware(1, self.hardware.bytes_per_device, "cpu"))
        return load_engine(self.family, checkpoint, layout, Mesh([[self._cpu]], ("data", "model")))


def _nudged(tensor: StoredTensor) -> StoredTensor:
    """By less than bfloat16 can tell, so that a path which loses the remainders fails."""
    values = tensor.read(tuple(slice(None) for _ in tensor.shape))
    return tensor_in_memory(values * np.float32(1 + 0.9 * 2**-9))


def run_checks(wanted: Sequence[str]) -> Iterator[tuple[bool, str]]:
    """Whether each passed, and its line. `wanted` has parts of names; none means the usual."""
    for number, model_type in enumerate(MODELS):
        for path, check in Subject(model_type).checks().items():
            name = f"{model_type}/{path}"
            is_usual = number == 0 or path in OF_EVERY_MODEL
            if not (any(part in name for part in wanted) if wanted else is_usual):
                continue
            try:
                found = check.deviation()
            except Exception as error:  # Whatever the device's compiler or runtime raises.
                yield False, f"{name}: FAILED with {type(error).__name__}: {str(error)[:500]}"
                continue
            passed = found <= check.allowed
            verdict = "ok" if passed else "FAILED"
            yield passed, f"{name}: {verdict}, {found:.1e} from the CPU ({check.allowed} allowed)"
