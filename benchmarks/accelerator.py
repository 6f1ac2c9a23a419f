"""Times the scorer at T0's sizes on an accelerator, with random weights and random token ids.

    python benchmarks/accelerator.py --size xxl [--peak-tflops 989] [--pytorch]

Needs JAX, Flax, jaxtyping and, for the peer, PyTorch with transformers. No data, and no network.
"""

import argparse
import dataclasses
import gc
import time
import zlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from zsg_jax.families.t5 import T5_FAMILY
from zsg_jax.loading import layout as devices
from zsg_jax.models.config import T5Config
from zsg_jax.models.t5 import T5
from zsg_jax.models.weights import with_values
from zsg_jax.records import Request
from zsg_jax.scoring.encoder_decoder import EncoderDecoderEngine
from zsg_jax.scoring.engine import Engine, summed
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


def random_engine(config: T5Config, dtype: str, device: Any = None) -> Engine:
    """On all devices, or on the one given. The weights are the same either way."""
    hardware = devices.hardware_at_hand()
    if device:
        hardware = dataclasses.replace(hardware, devices=1, platform=device.platform)
    layout = devices.choose_layout(
        T5_FAMILY, config, ModelSettings(model="the model", dtype=dtype), hardware
    )
    mesh = Mesh(np.array([[device]]), ("data", "model")) if device else devices.make_mesh(layout)

    def drawn(name: str, wanted: jax.ShapeDtypeStruct) -> jax.Array:
        def draw() -> jax.Array:
            noise = jax.random.normal(jax.random.key(zlib.crc32(name.encode())), wanted.shape)
            value = 1 + noise / 10 if name.endswith("scale") else noise * 0.3 * config.width**-0.5
            return value.astype(wanted.dtype)

        return jax.jit(draw, out_shardings=wanted.sharding)()

    model = with_values(T5(config, dtype, scanned=True), mesh, drawn)
    return EncoderDecoderEngine(model, mesh, layout.capacity).with_arithmetic(layout.arithmetic)


def distance_from_cpu(dtype: str) -> float:
    """How far the default device's scores in `dtype` are from the CPU's in float32."""
    config, scores = T5Config(4096, 512, 8, 64, 1024, 2, 2), []
    for device, its_dtype in ((jax.devices()[0], dtype), (jax.devices("cpu")[0], "float32")):
        engine = random_engine(config, its_dtype, device)
        scores.append(np.concatenate(list(engine.score(random_requests(12, 4096), summed))))
    return float(np.abs(scores[0] - scores[1]).max())


def pytorch_seconds(config: T5Config, requests: Sequence[Request]) -> float:
    """At the best of three batch sizes."""
    import peers
    import torch
    import transformers

    sizes = {"d_model": config.width, "d_kv": config.head_size, "d_ff": config.mlp_width}
    sizes |= {
        "num_heads": config.heads,
        "num_layers": config.encoder_layers,
        "vocab_size": config.vocabulary_size,
    }
    description = transformers.T5Config(**sizes, feed_forward_proj="gated-gelu")
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = transformers.AutoModelForSeq2SeqLM.from_config(
            description, dtype=torch.bfloat16
        ).eval()
    prompts = [{"ids": list(r.input), "option_ids": list(map(list, r.options))} for r in requests]
    return min(
        peers.timed(lambda p, n: peers.pytorch_scores(model, p, n), prompts, size)[0]
        for size in (8, 8, 16, 32)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="xl")
    parser.add_argument("--prompts", type=int, default=6000)
    parser.add_argument(
        "--peak-tflops", type=float, default=989, help="of one device (default: H100)"
    )
    parser.add_argument(
        "--pytorch", action="store_true", help="set XLA_PYTHON_CLIENT_ALLOCATOR=platform too"
    )
    arguments = parser.parse_args()
    config = SIZES[arguments.size]
    print(
        f"{jax.device_count()} x {jax.devices()[0].device_kind}; float32 is within "
        f"{distance_from_cpu('float32'):.1e} of the CPU, and bfloat16 within "
        f"{distance_from_cpu('bfloat16'):.1e}"
    )

    engine = random_engine(config, "bfloat16")
    requests = random_requests(arguments.prompts, config.vocabulary_size)
    for _ in ("compiling", "timing"):
        started = time.perf_counter()
        list(engine.score(requests, summed))
        seconds = time.perf_counter() - started
    rate = sum(T5_FAMILY.request_flops(config, request) for request in requests) / seconds / 1e12
    print(
        f"{len(requests):,} prompts in {seconds:.2f} s: {rate:.3g} TFLOP/s, "
        f"{rate / arguments.peak_tflops / jax.device_count():.0%} of the peak. "
        f"At that rate the suite takes {SUITE_PROMPTS * seconds / len(requests) / 60:.1f} min."
    )
    if arguments.pytorch:
        del engine
        gc.collect()
        sample = requests[: max(1, len(requests) // 10)]
        ratio = pytorch_seconds(config, sample) / len(sample) / (seconds / len(requests))
        print(f"PyTorch takes {ratio:.1f} times as long for each prompt.")


if __name__ == "__main__":
    main()
