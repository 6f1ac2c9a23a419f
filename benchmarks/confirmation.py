"""Holds confirmed bfloat16 against float32, and measures what confirming adds to its time.

    python benchmarks/confirmation.py [--models M ...] [--sets mix other] [--keep DIR]

Runs on the default device. On a CPU, "narrow" forces the roundings of GPUs with a model axis.
Reads public data from ../shared. Ends with status 1 if a prediction differs, near ties aside.
"""

import argparse
import dataclasses
import itertools
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import workloads

from zsg_jax.cli.main import tune_allocation
from zsg_jax.loading.finding import find_models
from zsg_jax.loading.layout import Hardware, choose_arithmetic
from zsg_jax.loading.load import load
from zsg_jax.pipeline.methods import Rank
from zsg_jax.pipeline.passes import Progress
from zsg_jax.pipeline.preparation import Prepared, prepare
from zsg_jax.pipeline.running import run
from zsg_jax.pipeline.scorer import Scorer
from zsg_jax.records import NEAR_TIE, Prompt, Scored
from zsg_jax.settings import ModelSettings

MODELS = "google/flan-t5-small", "openai-community/gpt2", "google/flan-t5-base"
SETS = {"mix": workloads.mix, "other": workloads.other}
ON_GPUS = choose_arithmetic(Hardware(2, 0, "gpu"), "bfloat16", model_shards=2)
ARITHMETICS = {"own": None, "narrow": dataclasses.replace(ON_GPUS, attention="xla")}


class Timed(NamedTuple):
    scored: list[Scored]
    progress: Progress
    seconds: float


def timed(scorer: Scorer, prepared: Prepared, cache: Path | None) -> Timed:
    """On a CPU the process's own time counts, which other work on the machine moves less."""
    clock = time.process_time if jax.default_backend() == "cpu" else time.perf_counter
    progress, started = Progress(cache), clock()
    scored = list(run(scorer, [prepared], Rank(), progress))
    return Timed(scored, progress, clock() - started)


def differing(found: list[Scored], expected: list[Scored]) -> int:
    def loss(ours: Scored, theirs: Scored) -> float:
        assert theirs.log_likelihoods and ours.prediction is not None
        return max(theirs.log_likelihoods) - theirs.log_likelihoods[ours.prediction]

    return sum(loss(*pair) >= NEAR_TIE for pair in zip(found, expected, strict=True))


def checked(model: str, name: str, arithmetics: list[str], keep: Path | None) -> Iterator[dict]:
    """The plain pass saves its scores, and the confirming run finds them there. So its time is
    what confirmation adds, but for reading those scores."""
    wide = load(find_models(ModelSettings(model, dtype="float32"))[-1])
    prompts = (Prompt(each["input"], tuple(each["options"])) for each in SETS[name]())
    (prepared,) = prepare({name: prompts}, wide.format)
    expected = timed(wide, prepared, keep).scored
    del wide
    for arithmetic in arithmetics:
        source = find_models(ModelSettings(model, dtype="bfloat16"))[-1]
        scorer = load(source, arithmetic=ARITHMETICS[arithmetic])
        unconfirmed = Scorer(scorer.engine, scorer.format)
        with tempfile.TemporaryDirectory() as cache:
            plain = timed(unconfirmed, prepared, Path(cache))
            confirmed = timed(scorer, prepared, Path(cache))
        yield {
            "model": model,
            "set": name,
            "arithmetic": arithmetic,
            "differ_plain": differing(plain.scored, expected),
            "differ_confirmed": differing(confirmed.scored, expected),
            "seconds_plain": round(plain.seconds, 1),
            "added": round(confirmed.seconds / plain.seconds, 3),
        } | dataclasses.asdict(confirmed.progress.confirmations[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--arithmetics", nargs="+", choices=ARITHMETICS, default=list(ARITHMETICS))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for the float32 scores")
    arguments = parser.parse_args()
    tune_allocation()  # As the zsg command does.
    wrong = 0
    for model, name in itertools.product(arguments.models, arguments.sets):
        for found in checked(model, name, arguments.arithmetics, arguments.keep):
            print(json.dumps(found), flush=True)
            wrong += found["differ_confirmed"]
    raise SystemExit(bool(wrong))


if __name__ == "__main__":
    main()
