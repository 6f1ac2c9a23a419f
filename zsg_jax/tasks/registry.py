"""The built-in data sets in SeqIO's registry.

Each template is two tasks, with a row for each example and with a row for each option. Only
importing `zsg_jax.tasks` writes to the registry.
"""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import seqio
import tensorflow as tf

from zsg_jax.errors import ZsgError
from zsg_jax.records import Prompt
from zsg_jax.settings import TaskSettings
from zsg_jax.storage import as_path
from zsg_jax.tasks import bbh, bigbench, mmlu, puri, t0
from zsg_jax.tasks.dataset import SCORE_EVAL, Dataset, read_examples
from zsg_jax.tasks.task_files import YamlTask

SUITES: dict[str, Sequence[Dataset]] = {
    "t0_eval": t0.DATASETS,
    "t0_bigbench": bigbench.DATASETS,
    "flan_eval": (mmlu.WHOLE, bbh.WHOLE),
    "puri_eval": puri.DATASETS,
    "demo": [YamlTask(path) for path in sorted(Path(__file__).with_name("demo").glob("*.yaml"))],
}
# The parts of a data set that can also be run alone.
PARTS: dict[Dataset, Sequence[Dataset]] = {mmlu.WHOLE: mmlu.CATEGORIES, bbh.WHOLE: bbh.TASKS}


@dataclass
class Binding:
    """What `zsg_jax.tasks.configure` sets, and `get_dataset` reads when it is called."""

    settings: TaskSettings = field(default_factory=TaskSettings)
    vocabulary: str | None = None
    # Which draw of shots, from 1.
    draw: int = 1


BOUND = Binding()


class BoundVocabulary(seqio.Vocabulary):
    """Stands in for the vocabulary, which tasks must have before anyone has said where it is."""

    @property
    def eos_id(self) -> int:
        return int(_bound().eos_id) if BOUND.vocabulary else 1

    @property
    def unk_id(self) -> int:
        return 2

    @property
    def _base_vocab_size(self) -> int:
        return int(_bound().vocab_size)

    def _encode(self, text: str) -> Sequence[int]:
        return list(_bound().encode(text))

    def _decode(self, ids: Any) -> str:
        return str(_bound().decode(ids))

    def _encode_tf(self, text: tf.Tensor) -> tf.Tensor:
        return _bound().encode_tf(text)

    def _decode_tf(self, ids: tf.Tensor) -> tf.Tensor:
        return _bound().decode_tf(ids)


def _bound() -> seqio.Vocabulary:
    if not BOUND.vocabulary:
        raise ZsgError("Call zsg_jax.tasks.configure(vocabulary='path/to/spiece.model') first.")
    return _loaded(BOUND.vocabulary)


@functools.cache
def _loaded(name: str) -> seqio.Vocabulary:
    if name == "bytes":
        return seqio.ByteVocabulary()
    if not as_path(name).exists():
        raise ZsgError(f"There is no vocabulary at {name}.")
    return seqio.SentencePieceVocabulary(str(as_path(name)))


Tensors = Mapping[str, tf.Tensor]

_VOCABULARY = BoundVocabulary()
FEATURES = {
    "inputs": seqio.Feature(_VOCABULARY, add_eos=False),
    "targets": seqio.Feature(_VOCABULARY, add_eos=True),
}


class PromptTask(seqio.Task):
    """A task that also says where its prompts come from, so they can be read without tf.data."""

    def __init__(self, dataset: Dataset, template: str, *, by_option: bool):
        self.dataset, self.template = dataset, template
        tokenise = [
            _tokenised_as_in_a_run if dataset.published_shots else seqio.preprocessors.tokenize
        ]
        # The end token goes on before the cut, as in T0. A mixture's features must agree on it.
        if not dataset.has_no_end_token:
            tokenise.append(seqio.preprocessors.append_eos)
        make_rows = _row_for_each_option if by_option else _row_for_each_example
        super().__init__(
            dataset.task_name(template) + (SCORE_EVAL if by_option else ""),
            seqio.FunctionDataSource(self._texts, list(dataset.splits)),
            FEATURES,
            [_with_fitting_shots, make_rows, *tokenise],
            postprocess_fn=_option_row if by_option else _stripped,
            metric_fns=[rank_classification if by_option else exact_match],
        )

    def _texts(self, split: str, shuffle_files: bool, seed: int | None = None) -> tf.data.Dataset:
        settings = dataclasses.replace(BOUND.settings, split=str(split), shot_draws=BOUND.draw)
        templates = {template.name: template for template in self.dataset.templates(settings)}
        if self.template not in templates:
            raise ZsgError(f"The template file of {self.dataset.name} lacks {self.template!r}.")
        examples = read_examples(self.dataset, settings)
        draw = examples.draws[-1] if examples.draws else None
        prompts = list(filter(None, examples.prompts(templates[self.template], draw)))

        def ragged(lists: Sequence[Sequence[Any]], dtype: tf.DType) -> tf.RaggedTensor:
            items = tf.constant([item for items in lists for item in items], dtype)
            return tf.RaggedTensor.from_row_lengths(
                items, tf.constant(list(map(len, lists)), tf.int64)
            )

        return tf.data.Dataset.from_tensor_slices({
            "parts": ragged([_parts(prompt) for prompt in prompts], tf.string),
            "targets": tf.constant([prompt.options[prompt.gold] for prompt in prompts], tf.string),
            "answer_choices": ragged([prompt.options for prompt in prompts], tf.string),
            "is_correct": ragged([[c > 0 for c in prompt.credits] for prompt in prompts], tf.bool),
        })  # fmt: skip


def _parts(prompt: Prompt) -> list[str]:
    """What stands before the shots, each shot, and what follows them."""
    borders = [0, *(start for start, _ in prompt.shots or ())]
    borders += [prompt.shots[-1][1] if prompt.shots else 0, len(prompt.input)]
    return [prompt.input[start:end] for start, end in itertools.pairwise(borders)]


def _with_fitting_shots(
    dataset: tf.data.Dataset, sequence_length: Mapping[str, int] | None
) -> tf.data.Dataset:
    """As in a run, shots go whole, the last first. SeqIO's own cut would take the question."""
    room = (sequence_length or {}).get("inputs")

    def joined(example: Tensors) -> Tensors:
        parts = example["parts"]

        def text(kept: tf.Tensor) -> tf.Tensor:
            return tf.strings.reduce_join(parts[: kept + 1]) + parts[-1]

        def is_too_long(kept: tf.Tensor) -> tf.Tensor:
            def tokens() -> tf.Tensor:
                return tf.size(_VOCABULARY.encode_tf(text(kept)))

            return tf.cond(kept > 0, lambda: tokens() > room, lambda: False)

        kept = tf.size(parts) - 2
        if room:
            (kept,) = tf.while_loop(is_too_long, lambda kept: (kept - 1,), (kept,))
        return {**example, "inputs": text(kept)}

    return dataset.map(joined)


def _tokenised_as_in_a_run(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """A run of underscores, as MMLU has for a gap, splits into the same pieces in several equally
    likely orders. TensorFlow's SentencePiece may take another than the library itself."""

    def encode(text: bytes) -> np.ndarray:
        return np.array(_VOCABULARY.encode(text.decode()), np.int32)

    def tokenised(row: Tensors) -> Tensors:
        found = dict(row)
        for key in FEATURES:
            found[f"{key}_pretokenized"] = row[key]
            tokens = tf.numpy_function(encode, [row[key]], tf.int32, stateful=False)
            found[key] = tf.ensure_shape(tokens, [None])
        return found

    _bound()  # Within TensorFlow, the advice on a missing vocabulary would be lost.
    return dataset.map(tokenised)


def rank_classification(
    targets: Sequence[tuple[Any, ...]], scores: Sequence[float]
) -> dict[str, float]:
    """Accuracy in percent. Each target is `((example, option), is_correct, weight, length)`."""
    options_of = defaultdict(list)
    for ((example, option), is_correct, weight, _), score in zip(targets, scores, strict=True):
        options_of[int(example)].append(
            (-float(score), int(option), bool(is_correct), float(weight))
        )
    chosen = [min(options) for options in options_of.values()]
    right = np.average([option[2] for option in chosen], weights=[option[3] for option in chosen])
    return {"accuracy": 100 * float(right)}


def exact_match(targets: Sequence[str], predictions: Sequence[str]) -> dict[str, float]:
    right = [a == b for a, b in zip(targets, predictions, strict=True)]
    return {"accuracy": 100 * float(np.mean(right))}


def _row_for_each_example(dataset: tf.data.Dataset) -> tf.data.Dataset:
    return dataset.map(
        lambda row: {key: row[key] for key in ("inputs", "targets", "answer_choices")}
    )


def _row_for_each_option(dataset: tf.data.Dataset) -> tf.data.Dataset:
    def rows(number: tf.Tensor, example: Tensors) -> Tensors:
        each = functools.partial(tf.fill, tf.shape(example["answer_choices"]))
        option = tf.range(tf.size(example["answer_choices"]))
        return {
            "idx": tf.stack([each(tf.cast(number, tf.int32)), option], axis=1),
            "inputs": each(example["inputs"]),
            "targets": example["answer_choices"],
            "is_correct": example["is_correct"],
            "weight": each(1.0),
        }

    return dataset.enumerate().map(rows).unbatch()


def _option_row(score: Any, example: Any = None, is_target: bool = False) -> Any:
    if not is_target:
        return score
    return tuple(example["idx"]), example["is_correct"], example["weight"], len(example["targets"])


def _stripped(text: str, example: Any = None, is_target: bool = False) -> str:
    return text.strip()


def register_all() -> None:
    for suite, datasets in SUITES.items():
        for suffix in ("", SCORE_EVAL):
            members = [name for dataset in datasets for name in _register(dataset, suffix)]
            seqio.MixtureRegistry.add(suite + suffix, members, default_rate=1.0)
    for part in itertools.chain(*PARTS.values()):
        for suffix in ("", SCORE_EVAL):
            _register(part, suffix)


def _register(dataset: Dataset, suffix: str) -> list[str]:
    """Its tasks, and a mixture of them under its own name unless a task has that."""
    if suffix and dataset.is_free_text:  # It has no options, and so one form in both mixtures.
        return [dataset.task_name(template) for template in dataset.template_names]
    tasks = [PromptTask(dataset, t, by_option=bool(suffix)) for t in dataset.template_names]
    for task in tasks:
        seqio.TaskRegistry.add_provider(task.name, task)
    names = [task.name for task in tasks]
    if names != [dataset.name + suffix]:
        seqio.MixtureRegistry.add(dataset.name + suffix, names, default_rate=1.0)
    return names
