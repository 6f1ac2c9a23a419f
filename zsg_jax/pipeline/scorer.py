"""A model that ranks options and generates, as Python programs use it."""

import numbers
import operator
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from zsg_jax.checkpoints.fingerprint import weights_fingerprint
from zsg_jax.errors import ZsgError, counted, located
from zsg_jax.pipeline.confirmation import ExactWeights
from zsg_jax.pipeline.end_token import decide
from zsg_jax.pipeline.formats import PromptFormat
from zsg_jax.pipeline.methods import Generate, Method, Rank
from zsg_jax.pipeline.passes import Progress
from zsg_jax.pipeline.preparation import prepare
from zsg_jax.pipeline.running import run
from zsg_jax.records import Cut, Prompt, Request, Scored, Tokens
from zsg_jax.scoring.engine import Engine, NotFiniteError
from zsg_jax.settings import MAX_INPUT_TOKENS, MAX_NEW_TOKENS, MAX_TARGET_TOKENS
from zsg_jax.settings.keywords import in_python_terms
from zsg_jax.text.prompts import check_input, check_texts


class Explanation(NamedTuple):
    prompt: Prompt
    request: Request
    input_pieces: list[str]
    # Each option's pieces, with their log-probabilities.
    options: list[list[tuple[str, float]]]
    cut: Cut | None


class Scorer:
    """A model on its mesh, and the format in which it reads. `zsg_jax.load` makes one."""

    def __init__(self, engine: Engine, format: PromptFormat, exact: ExactWeights | None = None):
        """With `exact`, predictions are confirmed in float32."""
        self.engine, self.format, self.exact = engine, format, exact
        self._weights_fingerprint: str | None = None

    @property
    def dtype(self) -> str:
        return str(self.engine.model.embedding.dtype)

    @property
    def input_eos(self) -> bool:
        """Whether the end token is put on inputs that are given as text."""
        return bool(self.format.end_token and self.format.end_token.is_added)

    def surest_engine(self) -> Engine:
        """For a few prompts on which much depends."""
        return self.exact.engine() if self.exact else self.engine

    def weights_fingerprint(self) -> str:
        """The first call reads every weight."""
        if self._weights_fingerprint is None:
            self._weights_fingerprint = weights_fingerprint(self.engine.model, self.engine.mesh)
        return self._weights_fingerprint

    def score(self, inputs: Iterable[str], options: Iterable[Iterable[str]]) -> list[list[float]]:
        """The log-likelihood of each option of each input."""
        scored = self._run(_text_prompt, inputs, options, Rank())
        return [list(each.log_likelihoods or ()) for each in scored]

    def score_ids(
        self, inputs: Iterable[Iterable[int]], options: Iterable[Iterable[Iterable[int]]]
    ) -> list[list[float]]:
        """The same for token ids, to which nothing is added and from which nothing is cut."""
        scored = self._run(_id_prompt, inputs, options, Rank())
        return [list(each.log_likelihoods or ()) for each in scored]

    def generate(self, inputs: Iterable[str], max_new_tokens: int = 64) -> list[str]:
        """Each input's greedy continuation."""
        scored = self._run(_open_prompt, inputs, None, _generating(max_new_tokens))
        return [self.format.vocabulary.decode(each.generated[0]) for each in scored]

    def generate_ids(
        self, inputs: Iterable[Iterable[int]], max_new_tokens: int = 64
    ) -> list[list[int]]:
        """The same for token ids. The end token is left out."""
        scored = self._run(_id_prompt, inputs, None, _generating(max_new_tokens))
        return [list(each.generated[0]) for each in scored]

    def explain(self, text: str, options: Iterable[str]) -> list[list[tuple[str, float]]]:
        """Each option's tokens with their log-probabilities, which sum to its score."""
        with in_python_terms():
            return self.explained(_text_prompt(text, options)).options

    def explained(self, prompt: Prompt) -> Explanation:
        request, cut = self.format.cut(prompt, self.format.tokenise(prompt))
        try:
            (scores,) = self.surest_engine().score([request], lambda _, by_token: by_token)
        except NotFiniteError as error:
            raise ZsgError(f"The prompt {error}") from error
        piece = self.format.vocabulary.piece
        options = [
            list(zip(map(piece, ids), values, strict=True))
            for ids, values in zip(request.options, scores, strict=True)
        ]
        return Explanation(prompt, request, list(map(piece, request.input)), options, cut)

    def score_fn(self, dataset: Any) -> list[tuple[int, float]]:
        """For `seqio.Evaluator.evaluate`. Rows with the same input share one encoder pass."""
        rows_of: dict[Tokens, dict[int, Tokens]] = defaultdict(dict)
        for index, inputs, targets, _ in _evaluators_rows(dataset):
            rows_of[inputs][index] = targets
        scores = self.score_ids(list(rows_of), [list(rows.values()) for rows in rows_of.values()])
        indices = [index for rows in rows_of.values() for index in rows]
        return sorted(zip(indices, np.concatenate(scores).tolist(), strict=True))

    def predict_fn(self, dataset: Any) -> list[tuple[int, list[int]]]:
        """For `seqio.Evaluator.evaluate`. As in T5X, the targets' padded length is the limit."""
        indices, inputs, _, padded_lengths = zip(*_evaluators_rows(dataset), strict=True)
        generated = self.generate_ids(inputs, min(MAX_NEW_TOKENS, max(padded_lengths)))
        return list(zip(indices, generated, strict=True))

    def check_ids(self, request: Request, new_tokens: int) -> None:
        """For tokens that the format did not make."""
        if not request.options and not new_tokens:
            raise ZsgError("there is no option")
        for number, option in enumerate(request.options):
            self._check_tokens(option, f"option {number}", MAX_TARGET_TOKENS)
        room = self.engine.longest_input(max((new_tokens, *map(len, request.options))))
        self._check_tokens(request.input, "the input", min(MAX_INPUT_TOKENS, room))

    def _check_tokens(self, tokens: Tokens, name: str, longest: int) -> None:
        if not 0 < len(tokens) <= longest:
            raise ZsgError(f"{name} has {len(tokens)} tokens; it must have 1 to {longest}")
        # JAX would take the nearest row of the embedding without a word.
        rows = self.engine.model.config.vocabulary_size
        if min(tokens) < 0 or max(tokens) >= rows:
            raise ZsgError(f"{name} has a token id outside the model's 0 to {rows - 1}")

    def _run(
        self,
        prompt_of: Callable[[Any, Any], Prompt],
        inputs: Iterable[Any],
        options: Iterable[Any] | None,
        method: Method,
    ) -> list[Scored]:
        inputs = _listed(inputs, "inputs")
        options = [()] * len(inputs) if options is None else _listed(options, "options")
        if len(inputs) != len(options):
            raise ZsgError(
                f"There are {counted(len(inputs), 'input')}, but {counted(len(options), 'list')} "
                "of options. Give a list of options for each input."
            )

        def prompts() -> Iterator[Prompt]:
            for number, given in enumerate(zip(inputs, options, strict=True)):
                place = f"Prompt {number}"
                with located(place):
                    prompt = prompt_of(*given)
                yield prompt._replace(place=place)

        with in_python_terms():
            prepared = prepare({"the prompts": prompts()}, self.format)
            if self.format.end_token and self.format.end_token.is_provisional:
                end_token = decide(self.surest_engine(), self.format, prepared)
                self.format = self.format.with_end_token(end_token)
            progress = Progress()
            scored = list(run(self, prepared, method, progress))
        for confirmation in progress.confirmations:
            if confirmation.kernel_fault:
                warnings.warn(confirmation.kernel_fault, stacklevel=3)
        if cut := [each.prompt.place for each in scored if each.cut]:
            warnings.warn(
                f"{len(cut):,} of {len(scored):,} prompts were too long and were cut, first "
                f"{cut[0]}. See max_input_tokens and max_target_tokens.",
                stacklevel=3,
            )
        return scored


def _listed(values: Iterable[Any], name: str) -> list[Any]:
    """A data frame or a dictionary would give its column names."""
    is_table = isinstance(values, Mapping) or hasattr(values, "columns")
    if is_table or isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise ZsgError(f"{name} must be a list, not a {type(values).__name__}.")
    return list(values)


def _text_prompt(text: str, options: Iterable[str]) -> Prompt:
    return Prompt(*check_texts(text, options))


def _open_prompt(text: str, _: object) -> Prompt:
    return Prompt(check_input(text), ())


def _generating(most: int) -> Generate:
    if not isinstance(most, numbers.Integral) or not 1 <= most <= MAX_NEW_TOKENS:
        raise ZsgError(f"max_new_tokens is {most!r}, but must be 1 to {MAX_NEW_TOKENS}.")
    return Generate(int(most))


def _id_prompt(ids: Iterable[int], options: Iterable[Iterable[int]]) -> Prompt:
    try:
        parts = [tuple(map(operator.index, part)) for part in (ids, *options)]
    except TypeError:
        raise ZsgError("the input and each option must be a sequence of token ids") from None
    return Prompt("", (), requests=(Request(parts[0], tuple(parts[1:])),))


def _evaluators_rows(dataset: Any) -> Iterator[tuple[int, Tokens, Tokens, int]]:
    """`seqio.Evaluator` hands over padded rows of `(index, features)`."""
    for index, features in dataset.as_numpy_iterator():
        if "encoder_input_tokens" not in features or "encoder_segment_ids" in features:
            raise ZsgError(
                "Give seqio.Evaluator the converter seqio.EncDecFeatureConverter(pack=False)."
            )
        inputs, targets = features["encoder_input_tokens"], features["decoder_target_tokens"]
        yield int(index), _unpadded(inputs), _unpadded(targets), len(targets)


def _unpadded(ids: np.ndarray) -> Tokens:
    return tuple(np.trim_zeros(ids, "b").tolist())
