"""Runs the default `classify` and transformers' zero-shot pipeline on the same rows, in turn.

    python benchmarks/classification.py --peers PEERS/bin/python [--rows 36]

Loading and compiling are left out on both sides. Run nothing else meanwhile. Without --peers, it
gives zsg's accuracy and confidence alone.
"""

import argparse
import contextlib
import json
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import class_sets
import numpy as np
from class_sets import ClassSet
from jaxtyping import Float, Int

import zsg_jax
from zsg_jax.classifying.fitting import fitted
from zsg_jax.cli.main import tune_allocation
from zsg_jax.loading.load import LoadedScorer

LABELLED, DRAWS, NEAR = 100, 50, 0.05
# In pairs of a text and a class. The fastest on a few texts is used.
BATCH_SIZES, TRIAL_TEXTS = (6, 18, 72), 12


class Outcome(NamedTuple):
    probabilities: Float[np.ndarray, "rows classes"]
    seconds: float


class Peer:
    def __init__(self, process: subprocess.Popen[str], trial: ClassSet):
        self._process, self.batch_size = process, BATCH_SIZES[0]
        texts = [text for text, _ in trial.rows(TRIAL_TEXTS)[:TRIAL_TEXTS]]
        self.run(texts[:1], trial)
        seconds = {}
        for size in BATCH_SIZES:
            self.batch_size = size
            seconds[size] = self.run(texts, trial).seconds
        self.batch_size = min(seconds, key=seconds.__getitem__)

    def run(self, texts: Sequence[str], classes: ClassSet) -> Outcome:
        assert self._process.stdin and self._process.stdout
        job = {"texts": texts, "names": list(classes.names.values())}
        how = {"hypothesis": classes.hypothesis, "batch_size": self.batch_size}
        print(json.dumps(job | how), file=self._process.stdin, flush=True)
        found = json.loads(self._process.stdout.readline())
        return Outcome(np.array(found["probabilities"]), found["seconds"])


def ours(scorer: LoadedScorer, texts: Sequence[str], names: Sequence[str]) -> Outcome:
    started = time.perf_counter()
    rows = zsg_jax.classify(texts, names, model=scorer, quiet=True).rows
    seconds = time.perf_counter() - started
    # A row without a prediction counts as wrong, with no confidence.
    found = [[row[f"probability_{name}"] for name in names] for row in rows]
    return Outcome(np.array(found, float), seconds)


def graded(
    probabilities: Float[np.ndarray, "rows classes"], labels: Int[np.ndarray, " rows"]
) -> tuple[float, float]:
    """The accuracy and the mean confidence."""
    confidence = np.nan_to_num(probabilities.max(axis=1))
    return np.mean((probabilities.argmax(axis=1) == labels) & (confidence > 0)), confidence.mean()


def with_labels(
    probabilities: Float[np.ndarray, "rows classes"], labels: Int[np.ndarray, " rows"]
) -> str:
    """`classify`'s own fit, on each of many draws of labelled rows, graded on the other rows."""
    draws, found = np.random.default_rng(0), []
    for _ in range(DRAWS):
        is_given = draws.permutation(len(labels)) < LABELLED
        is_fitted = is_given & ~np.isnan(probabilities[:, 0])
        answers = np.eye(probabilities.shape[1], dtype=bool)[labels] & is_fitted[:, None]
        fit = fitted(np.log(probabilities)[:, None], answers[:, None], np.arange(len(labels)))
        assert fit is not None
        found.append(graded(np.exp(fit[~is_given, 0]), labels[~is_given]))
    accuracy, confidence = np.mean(found, axis=0)
    near = sum(abs(right - sure) <= NEAR for right, sure in found)
    return f"{_shown(accuracy, confidence)}, within {NEAR} in {near} of {DRAWS} draws"


def _shown(accuracy: float, confidence: float) -> str:
    return f"accuracy {accuracy:.3f}, mean confidence {confidence:.3f}"


def compare(scorer: LoadedScorer, peer: Peer | None, classes: ClassSet, count: int) -> None:
    names = list(classes.names.values())
    rows = classes.rows(count)[:count]
    texts, labels = [text for text, _ in rows], np.array([names.index(name) for _, name in rows])
    own = ours(scorer, texts, names)
    print(f"  zsg, {len(rows)} rows: {_shown(*graded(own.probabilities, labels))}")
    if len(rows) > LABELLED:
        print(f"  zsg, with {LABELLED} labelled: {with_labels(own.probabilities, labels)}")
    if peer:
        # The first run compiled.
        seconds, other = ours(scorer, texts, names).seconds, peer.run(texts, classes)
        print(
            f"  peer, batches of {peer.batch_size}: {_shown(*graded(other.probabilities, labels))}"
        )
        print(f"  {seconds:.1f} s against {other.seconds:.1f} s: {other.seconds / seconds:.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON", help="with PyTorch and transformers")
    parser.add_argument("--rows", type=int, default=240, help="of each set; 36 is enough for times")
    parser.add_argument("--dtype", default="float32", choices=("float32", "bfloat16"))
    parser.add_argument("--development", action="store_true", help="in place of the test sets")
    given = parser.parse_args()
    tune_allocation()
    scorer = zsg_jax.load(dtype=given.dtype)
    with contextlib.ExitStack() as stack:
        peer = None
        if given.peers:
            command = given.peers, Path(__file__).with_name("classification_peer.py"), given.dtype
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            peer = Peer(stack.enter_context(process), class_sets.DEVELOPMENT["questions 2"])
        sets = class_sets.DEVELOPMENT if given.development else class_sets.TEST
        for title, classes in sets.items():
            print(title, flush=True)
            compare(scorer, peer, classes, given.rows)


if __name__ == "__main__":
    main()
