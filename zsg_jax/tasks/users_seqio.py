"""Users' own SeqIO tasks, read through `get_dataset` and graded by their own metric functions."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import seqio
from seqio.metrics import CollectingMetric, ModelOutputType

from zsg_jax.errors import ZsgError
from zsg_jax.records import Fields, Prompt, Request, Scored, fingerprint
from zsg_jax.results.schema import DataSummary, Metrics
from zsg_jax.settings import ModelSettings, TaskSettings
from zsg_jax.tasks.dataset import sample
from zsg_jax.tasks.task import Task, sample_fingerprint
from zsg_jax.tasks.tfds_data import plain
from zsg_jax.text.spool import Spool


class SeqioTask(Task):
    """An example is one row or, in rank classification, a row for each option."""

    method = "rank"

    def __init__(self, task: seqio.Task, settings: TaskSettings, model: ModelSettings):
        self.task, self.name, self.dataset = task, task.name, task.name
        if not {"inputs", "targets"} <= set(task.output_features):
            raise ZsgError(f"The task {task.name} must have the features `inputs` and `targets`.")
        if settings.split not in task.splits:
            splits = ", ".join(task.splits)
            raise ZsgError(
                f"{task.name} has no split {settings.split!r}, only {splits}. Use --split."
            )
        if settings.shots:
            raise ZsgError(
                f"{task.name} makes its own tokens, so --shots cannot apply. Put them in with "
                "seqio.experimental.FewshotDataSource, or use a task file."
            )
        lengths = {"inputs": model.max_input_tokens, "targets": model.max_target_tokens}
        try:
            dataset = task.get_dataset(lengths, settings.split, shuffle=False, seed=settings.seed)
            self.is_ranking = {"idx", "is_correct"} <= set(dataset.element_spec)
            self._examples = Spool[list[Fields]]().add(self._grouped(dataset.as_numpy_iterator()))
        except Exception as error:  # It is the user's code that runs here.
            raise ZsgError(f"Reading the task {task.name} failed: {_cause(error)}") from error
        if not self._examples:
            raise ZsgError(f"The task {task.name} has no rows in its split {settings.split!r}.")
        numbered = ((number, None) for number in range(len(self._examples)))
        self._chosen = sample(numbered, settings.limit, settings.seed)
        self.size = len(self._chosen)
        weights = {
            float(row.get("weight", 1)) for _, rows in self._chosen_examples() for row in rows
        }
        # Our accuracy counts examples equally. Where the task does not, only its own metrics stand.
        self.gets_accuracy = self.is_ranking and len(weights) == 1

    def summary(self, seed: int) -> DataSummary:
        digest = hashlib.sha256()
        for prompt in self.prompts():
            digest.update(repr(prompt.saved()).encode())
        return DataSummary(
            source="SeqIO",
            rows=len(self._examples),
            examples=self.size,
            data_fingerprint=digest.hexdigest()[:16],
            sample_fingerprint=sample_fingerprint(len(self._examples), self.size, seed),
            templates_fingerprint=fingerprint([]),
        )

    def prompts(self) -> Iterator[Prompt]:
        for number, rows in self._chosen_examples():
            inputs = [tuple(row["inputs"].tolist()) for row in rows]
            targets = [tuple(row["targets"].tolist()) for row in rows]
            requests = tuple(Request(i, (t,)) for i, t in zip(inputs, targets, strict=True))
            if len(set(inputs)) == 1:
                requests = (Request(inputs[0], tuple(targets)),)
            texts = self._text(rows[0], "inputs"), tuple(self._text(row, "targets") for row in rows)
            credit = tuple(float(row.get("is_correct", True)) for row in rows)
            place, gold = f"{self.name}, example {number}", credit.index(max(credit))
            yield Prompt(*texts, number, gold, credit, place=place, requests=requests)

    def check_vocabulary(self, encode: Callable[[str], list[int]]) -> None:
        sentence = "Does the task read this as the model does?"
        own = self.task.output_features["inputs"].vocabulary
        has_text = not isinstance(own, seqio.PassThroughVocabulary)
        if has_text and list(own.encode(sentence)) != encode(sentence):
            raise ZsgError(f"The task {self.name} has another vocabulary than the model.")

    def metrics(self, scores: Sequence[float], generate: Callable[[], Iterable[Scored]]) -> Metrics:
        """What `seqio.Evaluator` would compute."""
        rows = [row for _, example in self._chosen_examples() for row in example]
        outputs = {ModelOutputType.SCORE: np.array(scores)}
        # `metric_objs` has the `metric_fns` too.
        metrics, features = self.task.metric_objs, self.task.output_features
        found: Fields = {}
        if any(metric.model_output_type == ModelOutputType.PREDICTION for metric in metrics):
            outputs[ModelOutputType.PREDICTION] = _padded_predictions(generate())
        try:
            for metric in metrics:
                if metric.model_output_type not in outputs:
                    found["not_run"] = "a metric that needs auxiliary values or intermediates"
                    continue
                output = outputs[metric.model_output_type]
                state = metric.from_model_output(rows, output, features, "targets")
                if isinstance(state, CollectingMetric):
                    found.update(state.actual_compute(rows, features, "targets")[0])
                else:
                    found.update(state.compute())
        except Exception as error:
            raise ZsgError(f"A metric of {self.name} failed: {_cause(error)}") from error
        values = {name: plain(getattr(value, "value", value)) for name, value in found.items()}
        return {name: v for name, v in values.items() if isinstance(v, int | float | str)}

    def _grouped(self, rows: Iterator[Fields]) -> Iterator[list[Fields]]:
        if not self.is_ranking:
            yield from ([row] for row in rows)
            return
        seen = set()
        for example, group in itertools.groupby(rows, lambda row: int(np.ravel(row["idx"])[0])):
            if example in seen:
                raise ValueError(f"the rows of example {example} do not follow one another")
            seen.add(example)
            yield list(group)

    def _chosen_examples(self) -> Iterator[tuple[int, list[Fields]]]:
        return ((n, rows) for n, rows in enumerate(self._examples) if n in self._chosen)

    def _text(self, row: Fields, key: str) -> str:
        if f"{key}_pretokenized" in row:
            return str(plain(row[f"{key}_pretokenized"]))
        return str(self.task.output_features[key].vocabulary.decode(row[key].tolist()))


def _padded_predictions(prompts: Iterable[Scored]) -> np.ndarray:
    """One for each of the task's rows, which are the options."""
    predictions = []
    for scored in prompts:
        for request, tokens in zip(scored.prompt.requests, scored.generated, strict=True):
            predictions += [tokens] * len(request.options)
    padded = np.zeros((len(predictions), max(map(len, predictions)) + 1), np.int32)
    for row, tokens in zip(padded, predictions, strict=True):
        row[: len(tokens)] = tokens
    return padded


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
