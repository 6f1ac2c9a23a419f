"""Times the same jobs through the `zsg` command and through Python, each in a process of its own.

    python benchmarks/interfaces.py [JOB ...]

The times are from start to exit. Each job first runs once untimed, which fills the cache of
compiled steps. Run nothing else meanwhile.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import workloads

SMALL, GPT2, SMOLLM2 = "google/flan-t5-small", "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"
DATA = str(workloads.SHARED / "data")
ROUNDS = int(os.environ.get("ROUNDS", "3"))
CALL = "import json, sys, zsg_jax; zsg_jax.evaluate(**json.loads(sys.argv[1]))"


class Job(NamedTuple):
    model: str
    tasks: str
    limit: int
    dtype: str = "float32"


JOBS = {
    "t0": Job(SMALL, "t0_eval", 5),
    "t0_bfloat16": Job(SMALL, "t0_eval", 5, "bfloat16"),
    "mmlu": Job(SMALL, "mmlu", 100),
    "bbh": Job(SMALL, "bbh", 54),
    "gpt2": Job(GPT2, "rte", 20),
    "smollm2": Job(SMOLLM2, "rte", 12),
}


def seconds_of(job: Job, *, by_command: bool) -> float:
    with tempfile.TemporaryDirectory() as folder:
        keywords = job._asdict() | {"data_dir": DATA, "out": str(Path(folder) / "run")}
        arguments = ["-c", CALL, json.dumps(keywords)]
        if by_command:
            flags = (f"--{name.replace('_', '-')}={value}" for name, value in keywords.items())
            arguments = ["-m", "zsg_jax", "eval", *flags]
        started = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return time.perf_counter() - started


def main() -> None:
    for name in sys.argv[1:] or JOBS:
        job = JOBS[name]
        seconds_of(job, by_command=True)
        rounds = [
            (seconds_of(job, by_command=True), seconds_of(job, by_command=False))
            for _ in range(ROUNDS)
        ]
        command, python = map(statistics.median, zip(*rounds, strict=True))
        longer = python / command - 1
        print(
            f"{name}: the command {command:.1f} s, Python {python:.1f} s, {longer:+.0%}", flush=True
        )


if __name__ == "__main__":
    main()
