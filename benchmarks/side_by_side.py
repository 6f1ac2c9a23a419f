"""Times zsg and its peers in turn on the same prompts, checks that they agree, and prints ratios.

    python benchmarks/side_by_side.py --peers PEERS/bin/python [CASE ...]

Loading and compiling are left out on both sides. Run nothing else meanwhile.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import workloads
from workloads import Prompts

import zsg_jax
from zsg_jax.cli.main import tune_allocation
from zsg_jax.loading.finding import find_models
from zsg_jax.models.arithmetic import Arithmetic
from zsg_jax.observer import Observer
from zsg_jax.pipeline.scorer import Scorer
from zsg_jax.records import Prompt, Request
from zsg_jax.settings import ModelSettings, TrainSettings
from zsg_jax.settings.configuration import Configuration
from zsg_jax.training.trainer import Trainer

SMALL, BASE, LARGE = (f"google/flan-t5-{size}" for size in ("small", "base", "large"))
GPT2, SMOLLM2 = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"


class Peer(NamedTuple):
    name: str
    dtype: str
    # The fastest on a sample of the prompts is used.
    batch_sizes: tuple[int, ...]
    # A slow peer runs once, on every so many prompts, and zsg is timed on those too.
    every: int = 1


CTRANSLATE2 = Peer("ctranslate2", "float32", (8, 32))
LM_EVAL = Peer("lm_eval", "float32", (4, 16))
# As T0's own evaluation script does it: a row for each option, and 8 prompts to a batch.
PYTORCH = Peer("pytorch", "float32", (8,))


def ask_peer(python: str, peer: Peer, model: str, prompts: Prompts, **more: Any) -> dict[str, Any]:
    job: dict[str, Any] = {"peer": peer.name, "model": model, "dtype": peer.dtype}
    job |= {
        "batch_sizes": peer.batch_sizes,
        "prompts": prompts,
        "warm_up": True,
        "trial_prompts": max(4, len(prompts) // 16),
        **more,
    }
    command = [python, str(Path(__file__).with_name("peers.py"))]
    done = subprocess.run(command, input=json.dumps(job), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{peer.name} failed:\n{done.stderr[-3000:]}")
    return dict(json.loads(done.stdout.splitlines()[-1]))


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    found = work()
    return time.perf_counter() - started, found


def product_limit(dtype: str) -> float:
    """FLOP/s of XLA's own large matrix product: the best of three shapes, and of ten tries each."""
    multiply, rates = jax.jit(partial(Arithmetic().product, "md,df->mf")), []
    for m, d, f in ((2048, 2048, 2048), (1024, 1024, 4096), (2048, 768, 3072)):
        left = jax.numpy.ones((m, d), dtype)
        right = jax.numpy.ones((d, f), dtype)
        tries = (timed(lambda: multiply(left, right).block_until_ready())[0] for _ in range(10))  # noqa: B023
        rates.append(2 * m * d * f / min(tries))
    return max(rates)


def with_ids(prompts: Prompts, requests: Sequence[Request]) -> Prompts:
    return [
        p | {"ids": r.input, "option_ids": r.options}
        for p, r in zip(prompts, requests, strict=True)
    ]


def compile_shapes(scorer: Scorer, requests: Sequence[Request]) -> None:
    """Runs one step of each shape."""
    engine = scorer.engine
    steps = {
        str(jax.tree.map(np.shape, step[:-1])): step
        for step in engine.schedule(list(set(requests)))
    }
    jax.block_until_ready([output for _, output in engine.launch(list(steps.values()))])


def ranking(
    python: str,
    model: str,
    prompts: Prompts,
    peers: Sequence[Peer],
    dtype: str = "float32",
    rounds: int = 1,
) -> list[list[float]]:
    scorer = zsg_jax.load(model, dtype=dtype, input_eos=False)
    requests = [scorer.format.request(Prompt(p["input"], tuple(p["options"]))) for p in prompts]
    prompts, limit = with_ids(prompts, requests), product_limit(dtype)
    ours: dict[int, list[float]] = {}
    scores: dict[int, list[list[float]]] = {}

    def run_ours(every: int) -> None:
        compile_shapes(scorer, requests[::every])
        texts = [p["input"] for p in prompts[::every]], [p["options"] for p in prompts[::every]]
        seconds, scores[every] = timed(lambda: scorer.score(*texts))
        ours.setdefault(every, []).append(seconds)

    run_ours(1)
    for peer in peers:
        runs = []
        for turn in range(rounds if peer.name == "ctranslate2" else 1):
            if turn or peer.every not in ours:
                run_ours(peer.every)
            runs.append(ask_peer(python, peer, model, prompts[:: peer.every]))
            peer = peer._replace(batch_sizes=(runs[-1]["batch_size"],))
        theirs = statistics.median(run["seconds"] for run in runs)
        own = statistics.median(ours[peer.every])
        print(
            f"  {peer.name} {peer.dtype}, batch {peer.batch_sizes[0]}, {len(scores[peer.every])} "
            f"prompts: {theirs:.1f} s against {own:.1f} s, {theirs / own:.1f} times; "
            + agreement(
                scores[peer.every],
                runs[-1]["found"],
                is_exact=dtype == peer.dtype == "float32" and peer.name != "lm_eval",
            ),
            flush=True,
        )
    seconds = statistics.median(ours[1])
    source = find_models(ModelSettings(model))[-1]
    rate = (
        sum(source.family.request_flops(source.config, request) for request in requests) / seconds
    )
    print(
        f"  zsg {dtype}, {len(prompts)} prompts: {seconds:.1f} s, {rate / 1e9:.0f} GFLOP/s, "
        f"{rate / limit:.0%} of {limit / 1e9:.0f}",
        flush=True,
    )
    return scores[1]


def agreement(ours: list[list[float]], theirs: Sequence[float], *, is_exact: bool) -> str:
    """lm-eval follows another protocol, so it is not held to ours."""
    split = np.split(np.array(theirs), np.cumsum(list(map(len, ours)))[:-1])
    changed = sum(np.argmax(a) != np.argmax(b) for a, b in zip(ours, split, strict=True))
    apart = np.abs(np.concatenate(ours) - theirs).max()
    verdict = " (DISAGREES)" if is_exact and apart > 2e-3 else ""
    return f"{changed} predictions differ, scores by at most {apart:.1e}{verdict}"


def small(python: str) -> None:
    prompts = workloads.mix()
    exact = ranking(
        python, SMALL, prompts, [CTRANSLATE2, LM_EVAL._replace(every=4), PYTORCH], rounds=3
    )
    peers = [CTRANSLATE2._replace(dtype="int8"), LM_EVAL._replace(dtype="bfloat16", every=4)]
    rounded = ranking(python, SMALL, prompts, peers, "bfloat16", rounds=3)
    print(
        "  bfloat16 against float32:",
        agreement(exact, np.concatenate(rounded).tolist(), is_exact=False),
    )


def generation(python: str) -> None:
    for model, prompts in ((SMALL, workloads.mix()[::8]), (GPT2, workloads.short()[:64])):
        scorer = zsg_jax.load(model)
        requests = [scorer.format.request(Prompt(p["input"], ())) for p in prompts]
        work = partial(scorer.generate, [p["input"] for p in prompts], 32)
        ours = scorer.generate_ids([request.input for request in requests], 32)
        seconds, _ = timed(work)
        peer = ask_peer(
            python,
            Peer("generation", "float32", (16, 64)),
            model,
            with_ids(prompts, requests),
            new_tokens=32,
            trial_prompts=64,
        )
        same = sum(a == b for a, b in zip(ours, peer["found"], strict=True))
        print(
            f"  {model}, transformers at batch {peer['batch_size']}: {peer['seconds']:.1f} s "
            f"against {seconds:.1f} s, "
            f"{peer['seconds'] / seconds:.1f} times; {same} of {len(ours)} outputs are the same",
            flush=True,
        )


def training(python: str, steps: int = 9, skipped: int = 3) -> None:
    """The small-budget settings. The first steps compile, and are left out."""
    for dtype in ("float32", "bfloat16"):
        clock = StepClock()
        with tempfile.TemporaryDirectory() as folder:
            flags = {
                "gin_file": "train/small_budget.gin",
                "steps": steps + 1,
                "held_out": 4,
                "dtype": dtype,
                "out": folder,
            }
            settings = Configuration(
                [TrainSettings], flags | {"corpus": workloads.SHARED / "data/titles/reddit.jsonl"}
            )[TrainSettings]
            trainer = Trainer(settings, clock)
            requests = [r for step in range(skipped + 1, steps + 1) for r in trainer.requests(step)]
            trainer.run()
        ours = statistics.median(np.diff(clock.times[skipped - 1 : steps]))
        peer = ask_peer(
            python,
            Peer("training", dtype, (settings.batch_size,)),
            GPT2,
            with_ids([{}] * len(requests), requests),
        )
        theirs = peer["seconds"] / (steps - skipped)
        print(
            f"  {dtype}: transformers {theirs:.2f} s a step against {ours:.2f} s, "
            f"{theirs / ours:.1f} times",
            flush=True,
        )


class StepClock(Observer):
    def __init__(self) -> None:
        self.times: list[float] = []

    @contextlib.contextmanager
    def progress(self, title: str, total: float | None) -> Iterator[Callable[[float], None]]:
        yield lambda _: self.times.append(time.perf_counter())


def case(model: str, prompts: Callable[[], Prompts], *peers: Peer) -> Callable[[str], object]:
    return lambda python: ranking(python, model, prompts(), peers)


CASES = {
    "small": small,
    "base": case(BASE, lambda: workloads.mix()[::4], CTRANSLATE2, LM_EVAL, PYTORCH),
    "large": case(LARGE, lambda: workloads.mix()[::20], CTRANSLATE2),
    "short": case(SMALL, workloads.short, CTRANSLATE2),
    "long": case(SMALL, workloads.long, CTRANSLATE2._replace(batch_sizes=(1, 4))),
    "long_options": case(SMALL, workloads.long_options, CTRANSLATE2),
    "many_options": case(SMALL, workloads.many_options, CTRANSLATE2),
    "gpt2": case(
        GPT2,
        lambda: workloads.mix()[::12],
        CTRANSLATE2._replace(batch_sizes=(1, 8)),
        LM_EVAL._replace(batch_sizes=(1, 8)),
    ),
    "gpt2_dbpedia": case(
        GPT2, partial(workloads.many_options, 24), PYTORCH._replace(batch_sizes=(1,))
    ),
    "smollm2": case(
        SMOLLM2,
        lambda: workloads.mix()[::12],
        CTRANSLATE2._replace(batch_sizes=(1, 8)),
        LM_EVAL._replace(batch_sizes=(1, 8)),
    ),
    "generation": generation,
    "training": training,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="the Python of the peers' environment")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of: {', '.join(CASES)}")
    arguments = parser.parse_args()
    tune_allocation()  # As the zsg command does.
    for name in arguments.cases or CASES:
        print(name, flush=True)
        CASES[name](arguments.peers)


if __name__ == "__main__":
    main()
