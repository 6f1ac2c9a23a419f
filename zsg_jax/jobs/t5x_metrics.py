"""The files that T5X's users read: a line a step with accuracy in percent, and TensorBoard's."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from zsg_jax.quiet import import_tensorflow
from zsg_jax.results.run_folder import Run
from zsg_jax.results.schema import Metrics
from zsg_jax.storage import write_bytes
from zsg_jax.text.documents import read_json_lines
from zsg_jax.text.prompt_files import json_line


def write_t5x_metrics(run: Run) -> None:
    folder, step = run.folder / "inference_eval", run.result.model.step or 0
    by_task: dict[str, Metrics] = {}
    for name, dataset in run.result.datasets.items():
        if dataset.median is not None:
            by_task[name] = {"median_accuracy": 100 * dataset.median}
        for template, accuracy in dataset.graded_templates.items():
            entry = dataset.templates[template]
            by_task.setdefault(entry.task, {})["accuracy"] = 100 * accuracy
            if entry.f1 is not None:
                by_task[entry.task]["f1"] = 100 * entry.f1
    by_task |= {name: task.metrics for name, task in run.result.seqio_tasks.items()}

    def write(task: str) -> None:
        _write_line(folder / f"{task}-metrics.jsonl", step, by_task[task])
        _write_events(folder / task, step, by_task[task])

    with ThreadPoolExecutor(16) as threads:  # Hundreds of small files, perhaps to a bucket.
        list(threads.map(write, by_task))


def _write_line(path: Path, step: int, metrics: Metrics) -> None:
    """Other steps' lines stay, as they would under T5X."""
    earlier = read_json_lines(path) if path.exists() else ()
    lines = {line.get("step", 0): line for _, line in earlier} | {step: {"step": step, **metrics}}
    write_bytes(path, b"".join(json_line(lines[at]) for at in sorted(lines)))


def _write_events(folder: Path, step: int, metrics: Metrics) -> None:
    """Laid out as by SeqIO's logger, but with a file for each step: a bucket cannot append."""
    tf = import_tensorflow()
    summary = tf.compat.v1.Summary()
    for name, value in metrics.items():
        if isinstance(value, int | float):
            summary.value.add(tag=f"eval/{name}", simple_value=value)
    with tempfile.NamedTemporaryFile() as draft:
        with tf.io.TFRecordWriter(draft.name) as writer:
            for content in ({"file_version": "brain.Event:2"}, {"step": step, "summary": summary}):
                event = tf.compat.v1.Event(wall_time=time.time(), **content)
                writer.write(event.SerializeToString())
        write_bytes(folder / f"events.out.tfevents.{step:010}.zsg", Path(draft.name).read_bytes())
