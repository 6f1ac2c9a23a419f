"""Before anything large is fetched: does a tiny model score on the run's mesh as on a CPU?"""

import dataclasses
import importlib.metadata
import os
import platform
import time
from collections.abc import Sequence
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
from jax.sharding import Mesh

from zsg_jax.checkpoints.tensors import Checkpoint, tensor_in_memory
from zsg_jax.errors import ZsgError
from zsg_jax.families.family import Family
from zsg_jax.loading.layout import Layout, choose_layout, hardware_at_hand, make_mesh
from zsg_jax.loading.load import agreed_layout, load_engine
from zsg_jax.loading.source import ModelSource
from zsg_jax.models.config import Config
from zsg_jax.models.layers import without_block
from zsg_jax.models.weights import named_weights
from zsg_jax.observer import Observer
from zsg_jax.records import Request, Tokens
from zsg_jax.scoring import cluster
from zsg_jax.scoring.engine import Engine
from zsg_jax.settings import ModelSettings

SKIP = "ZSG_SKIP_SELF_TEST"
# How far a token's log-probability may be from the CPU's in float32, in standard deviations of
# those log-probabilities. docs/pods.md has the measurements behind them.
TOLERANCES = {"float32": 0.002, "bfloat16": 0.25}
# One row on each data shard, so that few prompts reach every device.
STEP_TOKENS = 256
# The lengths of an input and of its three options. Words and sentences take different steps, and
# the short input shares a row.
PROMPT_SHAPES = ((200, 2), (150, 20), (45, 3))
NEW_TOKENS, END_ID = 4, 1
PACKAGES = ("zsg-jax", "jax", "jaxlib", "flax", "libtpu", "jax-cuda12-plugin", "jax-cuda13-plugin")


def self_test(source: ModelSource, observer: Observer, *, generates: bool = False) -> None:
    """Raises, on every process, unless the devices agree with the CPU."""
    if jax.device_count() == 1 and jax.default_backend() == "cpu":
        return
    layout = agreed_layout(source)
    cpu = _local_cpu()
    is_skipped = os.environ.get(SKIP, "0") not in ("", "0") or cpu is None
    if not cluster.all_agree(not is_skipped):
        observer.note(f"No self-test: {SKIP} is set, or JAX was started without its CPU platform.")
        return
    if not generates and not source.settings.no_confirm:
        # Confirmation checks the fused kernel on the real model, and can go on without it.
        plain = dataclasses.replace(layout.arithmetic, attention="plain")
        layout = dataclasses.replace(layout, arithmetic=plain)
    mesh, started = make_mesh(layout), time.monotonic()
    if list(mesh.devices.flat) == [cpu]:
        return
    try:
        with observer.progress("Self-test", None):
            deviation = deviation_from_cpu(source.family, source.config, layout, generates)
    except Exception as error:  # Whatever the devices' compiler or runtime raises.
        cause = f"{type(error).__name__}: {str(error)[:2000]}"
        raise _failure(f"a tiny model could not be run ({cause})", source, layout, mesh) from error
    tolerance = TOLERANCES[layout.dtype]
    found = f"{deviation:.2g} standard deviations from the CPU's, where {tolerance} are allowed"
    with cluster.together():
        if not deviation <= tolerance:
            raise _failure(f"a tiny model's scores are up to {found}", source, layout, mesh)
    seconds = time.monotonic() - started
    observer.note(f"Self-test passed in {seconds:.0f} s: a tiny model's scores are up to {found}.")


def deviation_from_cpu(family: Family, config: Config, layout: Layout, generates: bool) -> float:
    """Of a miniature of `config`, on the layout's mesh and in its dtype."""
    checkpoint = random_checkpoint(family, family.miniature(config, max(2, layout.model_shards)))
    requests = random_requests(checkpoint.config, layout.capacity.shards)
    is_fused = layout.arithmetic.attention == "cudnn"
    hardware, cpu = dataclasses.replace(hardware_at_hand(), has_cudnn=is_fused), _local_cpu()

    settings = ModelSettings(dtype=layout.dtype, mesh=layout.mesh_name, step_tokens=STEP_TOKENS)
    on_mesh = choose_layout(family, checkpoint.config, settings, hardware)
    tested = load_engine(family, checkpoint, on_mesh, make_mesh(on_mesh))
    scores = token_scores(tested, requests)
    written = _continuations(tested, requests) if generates else []

    # This host alone, so that the reference depends on no link between hosts.
    one_cpu = dataclasses.replace(hardware, devices=1, platform="cpu", has_cudnn=False)
    settings = ModelSettings(dtype="float32", step_tokens=STEP_TOKENS)
    on_cpu = choose_layout(family, checkpoint.config, settings, one_cpu)
    with jax.default_device(cpu):
        reference = load_engine(family, checkpoint, on_cpu, Mesh([[cpu]], tested.mesh.axis_names))
        expected = token_scores(reference, requests)
        losses = _losses(reference, requests, written) if generates else []
    return float(np.max([*np.abs(scores - expected), *losses]) / expected.std())


def _local_cpu() -> jax.Device | None:
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


def random_checkpoint(family: Family, config: Config) -> Checkpoint:
    """The same on every host. bfloat16 holds each value exactly, so only arithmetic can differ."""
    random, tensors = np.random.default_rng(0), {}
    for name, weight in named_weights(family.build(config, "float32", False)):
        plain_name, layer = without_block(name, weight.shape)
        shape = weight.shape[1:] if weight.logical_axes[0] == "layers" else weight.shape
        values = random.standard_normal(shape) * config.width**-0.5
        if name.endswith("scale"):
            values += 1
        elif "head_size" in weight.logical_axes:
            values /= 2  # Attention that is too sharp would magnify honest rounding.
        elif "buckets" in weight.logical_axes:
            values *= config.width**0.5  # Biases that are too faint would go untested.
        exact = values.astype(ml_dtypes.bfloat16).astype(np.float32)
        tensors[f"{plain_name}[{layer}]"] = tensor_in_memory(exact)
    return Checkpoint(config, tensors, "{}[{}]".format, Path("the self-test's model"))


def random_requests(config: Config, data_shards: int) -> list[Request]:
    random = np.random.default_rng(0)

    def tokens(count: int) -> Tokens:
        # The first and the last few ids have special meanings.
        return tuple(random.integers(3, config.vocabulary_size - 3, count).tolist())

    return [
        Request(tokens(input_length), tuple(tokens(option_length) for _ in range(3)))
        for input_length, option_length in PROMPT_SHAPES
        for _ in range(data_shards)
    ]


def token_scores(engine: Engine, requests: Sequence[Request]) -> np.ndarray:
    return np.concatenate(list(engine.score(requests, lambda _, scores: np.concatenate(scores))))


def _continuations(engine: Engine, requests: Sequence[Request]) -> list[Tokens]:
    generated = engine.generate(requests, NEW_TOKENS, END_ID)
    return [(*tokens, END_ID)[:NEW_TOKENS] for tokens in generated]


def _losses(reference: Engine, requests: Sequence[Request], written: list[Tokens]) -> list[float]:
    """Where the devices first wrote another token than the CPU: how much less likely it is.

    Rounding may break a near tie the other way, so the tokens themselves need not agree.
    """
    parted = []
    for request, ours, best in zip(
        requests, written, _continuations(reference, requests), strict=True
    ):
        if ours != best:
            length = 1 + next(at for at in range(NEW_TOKENS) if ours[at] != best[at])
            parted.append(Request(request.input, (ours[:length], best[:length])))
    return list(reference.score(parted, lambda _, scores: scores[1][-1] - scores[0][-1]))


def _failure(cause: str, source: ModelSource, layout: Layout, mesh: Mesh) -> ZsgError:
    installed = {each.name: each.version for each in importlib.metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    device = mesh.devices.flat[0]
    runtime = " ".join(device.client.platform_version.split())
    flags = {name: os.environ.get(name, "") for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS")}
    return ZsgError(
        f"The self-test failed: {cause}. Scores from these devices cannot be trusted, so no "
        "weights were fetched. Please send us this whole message, in an issue of zsg-jax.\n"
        f"  Devices:  {mesh.size} x {device.device_kind} ({runtime})\n"
        f"  Layout:   {layout.mesh_name}, {layout.dtype}, processes: {jax.process_count()}\n"
        f"  Model:    {source.config}\n"
        f"  Versions: Python {platform.python_version()}, {versions}\n"
        f"  Flags:    {flags}\n"
        f"Meanwhile, try other machines, --dtype or --mesh. {SKIP}=1 runs without the test."
    )
