"""For whoever has a GPU: checks every path against the CPU, and then times T0_3B's and T0's sizes
beside the best PyTorch and beside the bound. It ends within ten minutes.

    python benchmarks/accelerator.py [--peers PYTHON] [--peak-tflops 989]

Weights and token ids are random. Needs JAX, Flax and jaxtyping, and for the peer PyTorch with
transformers, but no data and no network. Ends with status 1 if a part fails or runs out of time.
"""

import argparse
import dataclasses
import importlib.util
import json
import subprocess
import sys
import time
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from accelerator_checks import run_checks

from zsg_jax.families.t5 import T5_FAMILY
from zsg_jax.loading import layout as devices
from zsg_jax.loading.exact_weights import choose_exact_layout
from zsg_jax.models.arithmetic import with_arithmetic
from zsg_jax.models.config import T5Config
from zsg_jax.models.t5 import T5
from zsg_jax.models.weights import with_values
from zsg_jax.records import Request
from zsg_jax.scoring.compiled_steps import keep_compiled_steps
from zsg_jax.scoring.encoder_decoder import EncoderDecoderEngine
from zsg_jax.scoring.engine import Engine, in_windows, summed
from zsg_jax.settings import ModelSettings

SIZES = {
    "tiny": T5Config(512, 64, 4, 16, 128, 2, 2),
    "xl": T5Config(32128, 2048, 32, 64, 5120, 24, 24),
    "xxl": T5Config(32128, 4096, 64, 64, 10240, 24, 24),
}
# For each data set: its prompts, the median length of an input, its options and their length, as in
# t0_mix.jsonl. That has no Story Cloze, and little of HellaSwag's longer WikiHow part.
SUITE = {
    "rte": (2770, 72, 2, 2),
    "cb": (840, 99, 3, 2),
    "anli": (48000, 111, 3, 2),
    "wsc": (1040, 56, 2, 2),
    "winogrande": (6335, 41, 2, 2),
    "copa": (1000, 37, 2, 7),
    "story_cloze": (9355, 70, 2, 10),
    "hellaswag": (40168, 116, 4, 15),
    "wic": (6380, 45, 2, 2),
}
SUITE_PROMPTS = sum(prompts for prompts, *_ in SUITE.values())
# The most of an H100's peak that the compiled steps allow. tests/compiled_for_gpu.py holds these to
# what `compile_for_gpu.py` finds.
BOUNDS = {"xl": 0.577, "xxl": 0.651}
H100_FLOPS = 989e12
# The share of the prompts on which confirming is timed.
CONFIRMED = 0.1
# A part is stopped when it would leave less than this to each part that follows.
SECONDS_KEPT_FOR_A_PART = 60


def random_requests(count: int, vocabulary_size: int) -> list[Request]:
    draws, kinds = np.random.default_rng(0), list(SUITE.values())

    def ids(median: int) -> tuple[int, ...]:
        length = min(1024, max(1, round(draws.lognormal(np.log(median), 0.3))))
        return tuple(draws.integers(2, vocabulary_size, length).tolist())

    chosen = draws.choice(len(kinds), count, p=[kind[0] / SUITE_PROMPTS for kind in kinds])
    return [
        Request(ids(length), tuple((*ids(option - 1), 1) for _ in range(options)))
        for _, length, options, option in (kinds[at] for at in chosen)
    ]


def random_engine(config: T5Config) -> Engine:
    """In bfloat16, as the loader would lay it out."""
    settings = ModelSettings(model="the model", dtype="bfloat16")
    layout = devices.choose_layout(T5_FAMILY, config, settings, devices.hardware_at_hand())
    mesh = devices.make_mesh(layout)

    def drawn(name: str, wanted: jax.ShapeDtypeStruct) -> jax.Array:
        def draw() -> jax.Array:
            noise = jax.random.normal(jax.random.key(zlib.crc32(name.encode())), wanted.shape)
            value = 1 + noise / 10 if name.endswith("scale") else noise * 0.3 * config.width**-0.5
            return value.astype(wanted.dtype)

        return jax.jit(draw, out_shardings=wanted.sharding)()

    model = with_values(T5(config, layout.dtype, scanned=True), mesh, drawn)
    return EncoderDecoderEngine(model, mesh, layout.capacity).with_arithmetic(layout.arithmetic)


def seconds_of(engine: Engine, requests: Sequence[Request]) -> float:
    """With packing and transfers. One step of each shape runs before, so that none is compiled."""
    windows = in_windows(requests, engine.window_tokens)
    steps = (step for window in windows for step in engine.schedule(window))
    by_shape = {tuple(each.shape for each in step.batch): step for step in steps}
    jax.block_until_ready([output for _, output in engine.launch(list(by_shape.values()))])
    started = time.perf_counter()
    list(engine.score(requests, summed))
    return time.perf_counter() - started


def time_size(size: str, prompts: int, peak_flops: float) -> None:
    """Its line of JSON is for `run_all`."""
    keep_compiled_steps()
    config = SIZES[size]
    engine, requests = random_engine(config), random_requests(prompts, config.vocabulary_size)
    seconds = seconds_of(engine, requests)
    flops = sum(T5_FAMILY.request_flops(config, request) for request in requests)
    measured = {"seconds": seconds, "devices": engine.mesh.size, "platform": jax.default_backend()}
    print(json.dumps(measured), flush=True)
    say(
        f"{size}: {prompts:,} prompts in {seconds:.2f} s, {flops / seconds / 1e12:.3g} TFLOP/s, "
        f"{flops / seconds / peak_flops / engine.mesh.size:.1%} of the peak. At that rate the "
        f"suite takes {SUITE_PROMPTS * seconds / prompts / 60:.1f} min."
    )
    if size in BOUNDS:
        least = flops / H100_FLOPS / BOUNDS[size]
        say(f"  The bound for one H100 is {least:.2f} s, {BOUNDS[size]:.1%} of its peak.")

    layout = choose_exact_layout(T5_FAMILY, engine, [], ModelSettings(), devices.hardware_at_hand())
    exact = with_arithmetic(engine.model, layout.arithmetic)
    confirming = EncoderDecoderEngine(exact, engine.mesh, layout.capacity)
    added = seconds_of(confirming, requests[:: round(1 / CONFIRMED)]) / seconds
    say(f"  Confirming {CONFIRMED:.0%} of the prompts adds {added:.0%}.")


def check(wanted: Sequence[str]) -> None:
    keep_compiled_steps()
    say(f"{jax.device_count()} x {jax.devices()[0].device_kind}, JAX {jax.__version__}")
    all_passed = True
    for passed, line in run_checks(wanted):
        say(line)
        all_passed &= passed
    raise SystemExit(not all_passed)


def pytorch_job(size: str, prompts: int, platform: str) -> str:
    config = SIZES[size]
    sizes = {"d_model": config.width, "d_kv": config.head_size, "d_ff": config.mlp_width}
    sizes |= {"num_heads": config.heads, "num_layers": config.encoder_layers}
    sizes |= {"vocab_size": config.vocabulary_size}
    requests = random_requests(prompts, config.vocabulary_size)
    listed = [{"ids": request.input, "option_ids": request.options} for request in requests]
    return json.dumps({"sizes": sizes, "prompts": listed, "platform": platform})


@dataclasses.dataclass
class Parts:
    """Each runs in a process of its own, which gives the GPU's memory back and can be stopped."""

    deadline: float
    left: int
    all_passed: bool = True

    def run(self, name: str, command: Sequence[str], given: str = "") -> Any:
        """Shows what the part prints, and returns its line of JSON, if it got that far."""
        self.left -= 1
        remaining = self.deadline - time.monotonic()
        limit = max(remaining - self.left * SECONDS_KEPT_FOR_A_PART, remaining / (self.left + 1))
        try:
            done = subprocess.run(
                command, input=given.encode(), stdout=subprocess.PIPE, timeout=limit
            )
            printed, fault = done.stdout, "FAILED" if done.returncode else None
        except subprocess.TimeoutExpired as late:
            printed, fault = late.stdout or b"", f"stopped after {limit:.0f} s; raise --minutes"
        figures = None
        for line in printed.decode().splitlines():
            if line.startswith("{"):
                figures = json.loads(line)
            else:
                say(line)
        if fault:
            say(f"{name}: {fault}")
            self.all_passed = False
        return figures


def say(line: str) -> None:
    print(line, flush=True)


def run_all(arguments: argparse.Namespace) -> None:
    """This process leaves the devices alone."""
    sizes, peers = arguments.size, arguments.peers
    if not peers and all(map(importlib.util.find_spec, ("torch", "transformers"))):
        peers = sys.executable
    count = 1 + len(sizes) * (2 if peers else 1)
    parts = Parts(time.monotonic() + 60 * arguments.minutes - 5, count)
    own = [sys.executable, __file__, *sys.argv[1:], "--part"]
    parts.run("The checks", [*own, "checks"])
    ours = {size: parts.run(size, [*own, size]) for size in sizes}
    if not peers:
        say("PyTorch was not timed. Install it with transformers, or give --peers.")
    for size, measured in ours.items() if peers else ():
        job = pytorch_job(size, arguments.prompts, measured["platform"] if measured else "gpu")
        script = str(Path(__file__).with_name("best_pytorch.py"))
        theirs = parts.run(f"PyTorch on {size}", [peers, script], job)
        if theirs and measured:
            ratio = theirs["seconds"] / measured["seconds"] / measured["devices"]
            say(
                f"{size}: PyTorch takes {theirs['seconds']:.2f} s on one device, {ratio:.2f} times "
                f"zsg's unconfirmed time for each device, with {theirs['attention']} attention and "
                f"{theirs['batch_tokens']:,} tokens a batch."
            )
    raise SystemExit(not parts.all_passed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, nargs="+", default=list(BOUNDS))
    parser.add_argument("--prompts", type=int, default=8000)
    parser.add_argument(
        "--peak-tflops", type=float, default=H100_FLOPS / 1e12, help="of one device (default: H100)"
    )
    parser.add_argument("--peers", metavar="PYTHON", help="one with PyTorch (default: this one)")
    parser.add_argument(
        "--checks", nargs="+", default=(), help="only those with this in their name"
    )
    parser.add_argument("--minutes", type=float, default=10, help="for everything")
    parser.add_argument("--part", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.part:
        run_all(arguments)
    elif arguments.part == "checks":
        check(arguments.checks)
    else:
        time_size(arguments.part, arguments.prompts, arguments.peak_tflops * 1e12)


if __name__ == "__main__":
    main()
