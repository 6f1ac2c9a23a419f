"""Runs three lm-eval tasks, one for each kind of request, on its `hf` back end and on ours.

    python benchmarks/lm_eval_tasks.py --peers PEERS/bin/python MODEL

Loading and compiling are left out on both sides. Run nothing else meanwhile.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

SHARED = Path(__file__).parents[2] / "shared"
TASKS: dict[str, dict[str, Any]] = {
    "ranking": {
        "output_type": "multiple_choice",
        "doc_to_text": "input",
        "doc_to_choice": "options",
        "doc_to_target": "gold",
        "metric_list": [{"metric": name} for name in ("acc", "acc_norm", "exact_match")],
    },
    "rolling": {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "text"},
    "greedy": {
        "output_type": "generate_until",
        "doc_to_text": "{{sentence}}\nWho or what is _, {{option1}} or {{option2}}?\nAnswer:",
        "doc_to_target": "{{option1 if answer == '1' else option2}}",
        "generation_kwargs": {"until": ["\n", "."], "max_gen_toks": 16, "do_sample": False},
        "metric_list": [{"metric": "exact_match", "regexes_to_ignore": ["^ "]}],
    },
}
# Each task's file, and which of its lines.
ROWS = {
    "ranking": ("reference/t0_mix.jsonl", slice(0, None, 10)),
    "rolling": ("data/titles/wikinews.jsonl", slice(8)),
    "greedy": ("data/winogrande_1.1/dev.jsonl", slice(32)),
}


def evaluate(back_end: str, model: str, batch_size: int) -> None:
    """Prints each task's metrics, seconds and answers as JSON."""
    import lm_eval.api.registry
    import lm_eval.tasks

    if back_end == "zsg":
        import zsg_jax.lm_eval  # noqa: F401
    make = lm_eval.api.registry.get_model(back_end)
    lm = make(pretrained=model, dtype="float32", batch_size=batch_size, device="cpu")
    if back_end == "hf":
        # It ties Flan-T5's head to the embedding under transformers 5, which ruins the scores.
        lm._model = type(lm.model).from_pretrained(model, dtype="float32").eval()
    manager, found = lm_eval.tasks.TaskManager(include_defaults=False), {}
    for name, config in TASKS.items():
        file, chosen = ROWS[name]
        Path(f"{name}.jsonl").write_bytes(
            b"\n".join((SHARED / file).read_bytes().splitlines()[chosen])
        )
        local = {
            "dataset_path": "json",
            "dataset_kwargs": {"data_files": {"test": f"{name}.jsonl"}},
        }
        # The first turn compiles ours, and warms theirs up.
        for limit in (None if back_end == "zsg" else 1, None):
            task = config | local | {"task": name, "test_split": "test"}
            started = time.perf_counter()
            results = lm_eval.simple_evaluate(
                lm, tasks=[task], task_manager=manager, limit=limit, bootstrap_iters=0
            )
            seconds = time.perf_counter() - started
        metrics = {
            key.partition(",")[0]: value
            for key, value in results["results"][name].items()
            if "," in key and "stderr" not in key
        }
        answers = [sample["filtered_resps"] for sample in results["samples"][name]]
        found[name] = {"metrics": metrics, "seconds": seconds, "answers": answers}
    print(json.dumps(found))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--peers", help="the Python of the peers' environment")
    parser.add_argument("--batch-size", type=int, default=4, help="of the hf back end")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.only:
        evaluate(arguments.only, arguments.model, arguments.batch_size)
        return
    sides = []
    for back_end, python in (("zsg", sys.executable), ("hf", os.path.abspath(arguments.peers))):
        command = [python, os.path.abspath(__file__), *sys.argv[1:], "--only", back_end]
        with tempfile.TemporaryDirectory() as folder:
            offline = os.environ | {"HF_DATASETS_OFFLINE": "1", "HF_DATASETS_CACHE": folder}
            done = subprocess.run(command, cwd=folder, env=offline, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{back_end} failed:\n{done.stderr[-3000:]}")
        sides.append(json.loads(done.stdout.splitlines()[-1]))
    for name in TASKS:
        ours, theirs = (side[name] for side in sides)
        slow, fast = theirs["seconds"], ours["seconds"]
        print(f"{name}: hf {slow:.1f} s against {fast:.1f} s, {slow / fast:.1f} times")
        for metric, value in theirs["metrics"].items():
            print(f"  {metric}: {value:.6g} against {ours['metrics'][metric]:.6g}")
    ours, theirs = (side["greedy"]["answers"] for side in sides)
    same = sum(a == b for a, b in zip(ours, theirs, strict=True))
    print(f"  {same} of {len(ours)} generated answers are the same")


if __name__ == "__main__":
    main()
