"""The accuracies of docs/training.md: generating, constrained and calibrated, all from one pass.

    python benchmarks/trained_accuracy.py MODEL --data-dir DATA --limit 500 --out six.json

`zsg eval` needs a pass for each. Here each token of each option is scored once, and so is the
likeliest token at each place. Greedy generation writes an option if all its tokens are the
likeliest. That counts as invalid an option that the model would spell with other tokens.
"""

import argparse
import json
import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import zsg_jax
from zsg_jax.cli.main import tune_allocation
from zsg_jax.pipeline.methods import constrained_choice
from zsg_jax.pipeline.scorer import Scorer
from zsg_jax.records import Prompt, Request
from zsg_jax.scoring.on_device import LIKELIEST
from zsg_jax.settings import TaskSettings
from zsg_jax.tasks.selection import select

WORDINGS = ("question 01", "question 02", "question 03")
METHODS = ("generating", "constrained", "ranked", "calibrated")


def with_likeliest(request: Request) -> Request:
    places = {option[:at] for option in request.options for at in range(len(option))}
    return Request(request.input, (*request.options, *((*p, LIKELIEST) for p in sorted(places))))


def predictions(scorer: Scorer, prompts: Sequence[Prompt]) -> dict[str, list[int | None]]:
    """By method. Only a model whose options have an end token is known to stop after one."""
    requests = [scorer.format.request(prompt) for prompt in prompts]
    extended = list(map(with_likeliest, requests))
    found: dict[str, list[int | None]] = defaultdict(list)
    sums = []
    results = scorer.engine.score(extended, lambda _, by_token: by_token)
    for request, whole, by_token in zip(requests, extended, results, strict=True):
        scores, of = (
            by_token[: len(request.options)],
            dict(zip(whole.options, by_token, strict=True)),
        )
        choice = constrained_choice(request, scores)
        option = request.options[choice]
        found["constrained"].append(choice)
        if option[-1] == scorer.format.end_id:
            highest = [of[(*option[:at], LIKELIEST)][-1] for at in range(len(option))]
            found["generating"].append(choice if scores[choice] == highest else None)
        sums.append([sum(each) for each in scores])
    found["ranked"] = np.argmax(sums, axis=1).tolist()
    found["calibrated"] = np.argmax(sums - np.mean(sums, axis=0), axis=1).tolist()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--tasks", nargs="+", default=["puri_eval"])
    parser.add_argument("--templates", nargs="+", default=WORDINGS)
    parser.add_argument("--data-dir")
    parser.add_argument("--limit", type=int, default=500)
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--out", type=Path, help="a file for every prediction")
    flags = parser.parse_args()
    tune_allocation()
    settings = TaskSettings(
        flags.tasks, flags.data_dir, templates=flags.templates, limit=flags.limit
    )
    scorer = zsg_jax.load(flags.model, dtype=flags.dtype, no_confirm=True)
    saved = {}
    accuracies: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    # A wording at a time, so that the file of a run that is stopped has every set.
    for task in sorted(select(settings).tasks, key=lambda task: task.template):
        prompts = [prompt for prompt in task.prompts() if prompt]
        found, golds = predictions(scorer, prompts), [prompt.gold for prompt in prompts]
        for method, predicted in found.items():
            accuracies[method][task.dataset].append(100 * np.mean(np.array(predicted) == golds))
        saved[task.name] = {"rows": [prompt.row for prompt in prompts], "gold": golds, **found}
        if flags.out:
            flags.out.write_text(json.dumps(saved))
    print("| Accuracy, % |", " | ".join(accuracies["ranked"]), "| Mean |")
    for method in filter(accuracies.__contains__, METHODS):
        medians = [statistics.median(each) for each in accuracies[method].values()]
        cells = " | ".join(f"{each:.1f}" for each in (*medians, statistics.fmean(medians)))
        print(f"| {method} | {cells} |")


if __name__ == "__main__":
    main()
