"""A model back end for lm-eval. Importing this registers it under the name `zsg`.

    python -m zsg_jax.lm_eval --model zsg --model_args pretrained=openai-community/gpt2 --tasks piqa

It tokenises and cuts as lm-eval's own `hf` back end does, and not by T0's protocol.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from lm_eval import utils
from lm_eval.api.instance import Instance
from lm_eval.api.model import TemplateLM
from lm_eval.api.registry import register_model
from lm_eval.models.utils import normalize_gen_kwargs, postprocess_generated_text

from zsg_jax.errors import ZsgError
from zsg_jax.loading.finding import find_models
from zsg_jax.loading.load import load
from zsg_jax.records import Request, Tokens
from zsg_jax.scoring.on_device import LIKELIEST
from zsg_jax.settings import MAX_INPUT_TOKENS, ModelSettings
from zsg_jax.settings.configuration import Configuration

# lm-eval's, for a model whose config names no length.
USUAL_LENGTH, USUAL_NEW_TOKENS = 2048, 256
# Most answers reach their stop text early, so only those that do not get the whole allowance.
FIRST_NEW_TOKENS = 32
# Long continuations may be split among several trees, whose sums are rounded differently.
ROUNDING = 1e-4
# lm-eval passes these to every back end. Here rows are packed, on JAX's devices.
NOT_NEEDED = ("batch_size", "max_batch_size", "device")

Pair = tuple[Tokens, Tokens]


@register_model("zsg")
class ZsgLM(TemplateLM):
    """Other keywords are those of `zsg_jax.load`. Results are float32's on any device, unless
    `dtype="bfloat16"` or `no_confirm` asks for speed."""

    def __init__(self, pretrained: str, max_length: int | None = None, **keywords: Any):
        super().__init__()
        flags = {name: value for name, value in keywords.items() if name not in NOT_NEEDED}
        flags |= {"model": pretrained}
        described = find_models(Configuration([ModelSettings], flags)[ModelSettings])[-1]
        if described.settings.dtype == "bfloat16":
            flags |= {"no_confirm": True}
        longest = max_length or described.stated_length or USUAL_LENGTH
        self.max_length = min(longest, MAX_INPUT_TOKENS)
        flags |= {"max_input_tokens": self.max_length}
        scorer = load(find_models(Configuration([ModelSettings], flags)[ModelSettings])[-1])
        # A task may compare scores in any way: across contexts, by length, or in its own code. So
        # no one here can tell the close calls, and everything is computed as they would be.
        self.engine, self.vocabulary = scorer.surest_engine(), scorer.format.vocabulary
        self._streams_weights = bool(scorer.exact and scorer.exact.holding == "streamed")
        self.backend = "causal" if self.engine.is_causal else "seq2seq"
        if flag := scorer.format.frame.flag:
            raise ZsgError(f"{flag} does not apply here: lm-eval makes its own prompts.")
        ends = {"auto": self.vocabulary.ends_texts, "yes": True, "no": False}
        self._ends_inputs = not self.engine.is_causal and ends[scorer.source.settings.input_eos]

    @property
    def eot_token_id(self) -> int:
        return self.vocabulary.end_id

    @property
    def prefix_token_id(self) -> int:
        return next(iter(self.vocabulary.start_ids), self.eot_token_id)

    def tok_encode(
        self, string: str, add_special_tokens: bool | None = None, **_: Any
    ) -> list[int]:
        ids = self.vocabulary.encode(string)
        if add_special_tokens is False:
            return ids
        ending = [self.eot_token_id] if self._ends_inputs else []
        return [*self.vocabulary.start_ids, *ids, *ending]

    def _loglikelihood_tokens(self, requests: Sequence[Any], **_: Any) -> list[tuple[float, bool]]:
        pairs = [self._fitted(context, continuation) for _, context, continuation in requests]
        # A continuation is greedy if no token is likelier than its own at any place. Those
        # questions are further edges of its option tree, and take no further slots.
        rivals = {
            (context, (*continuation[:place], LIKELIEST))
            for context, continuation in pairs
            for place in range(len(continuation))
        }
        scores = self._token_scores([*pairs, *sorted(rivals)])

        def is_greedy(context: Tokens, continuation: Tokens) -> bool:
            return all(
                score + ROUNDING >= scores[context, (*continuation[:place], LIKELIEST)][-1]
                for place, score in enumerate(scores[context, continuation])
            )

        return [(math.fsum(scores[pair]), is_greedy(*pair)) for pair in pairs]

    def loglikelihood_rolling(self, requests: Sequence[Instance], **_: Any) -> list[float]:
        def windows(text: str) -> list[Pair]:
            ids, prefix = self.tok_encode(text), self.prefix_token_id
            rolling = utils.get_rolling_token_windows(ids, prefix, self.max_length, context_len=1)
            return [self._fitted(*utils.make_disjoint_window(window)) for window in rolling]

        by_text = [windows(request.args[0]) for request in requests]
        scores = self._token_scores([pair for pairs in by_text for pair in pairs])
        return [math.fsum(score for pair in pairs for score in scores[pair]) for pairs in by_text]

    def generate_until(self, requests: Sequence[Instance], **_: Any) -> list[str]:
        settings = [normalize_gen_kwargs(each.args[1], USUAL_NEW_TOKENS) for each in requests]
        if any(each.get("do_sample") or each.get("num_beams", 1) > 1 for each in settings):
            raise ZsgError("This task samples or uses beams, and zsg only decodes greedily.")
        if self._streams_weights:
            raise ZsgError(
                "This task generates, and the devices have no room for the model's float32 "
                "weights. Use more devices, or add dtype=bfloat16, which may change some answers."
            )
        by_allowance = defaultdict(list)
        for number, each in enumerate(settings):
            by_allowance[each["max_gen_toks"]].append(number)
        answers: dict[int, str] = {}
        for allowance, waiting in by_allowance.items():
            room = self.max_length - allowance if self.engine.is_causal else self.max_length
            if room < 1:
                raise ZsgError(f"{allowance} new tokens leave no room in {self.max_length}.")
            inputs = {n: tuple(self.tok_encode(requests[n].args[0])[-room:]) for n in waiting}
            for most in sorted({min(FIRST_NEW_TOKENS, allowance), allowance}):
                waiting = [number for number in waiting if number not in answers]
                asked = (Request(inputs[number], ()) for number in waiting)
                generated = self.engine.generate(asked, most, self.eot_token_id)
                for number, tokens in zip(waiting, generated, strict=True):
                    whole = self.vocabulary.decode(tokens)
                    text = postprocess_generated_text(whole, settings[number]["until"], None)
                    if text != whole or len(tokens) < most or most == allowance:
                        answers[number] = text
        return [answers[number] for number in range(len(requests))]

    def _fitted(self, context: Sequence[int], continuation: Sequence[int]) -> Pair:
        if not 0 < len(continuation) <= self.max_length:
            raise ZsgError(
                f"A continuation has {len(continuation)} tokens, not 1 to {self.max_length}."
            )
        room = self.max_length + 1 - len(continuation) if self.engine.is_causal else self.max_length
        return tuple(context[-room:]), tuple(continuation)

    def _token_scores(self, pairs: Sequence[Pair]) -> dict[Pair, list[float]]:
        """The continuations of one context are one request, so that it is read once."""
        continuations = defaultdict(list)
        for context, continuation in dict.fromkeys(pairs):
            continuations[context].append(continuation)
        requests = [Request(context, tuple(each)) for context, each in continuations.items()]
        results = self.engine.score(requests, lambda _, by_token: by_token)
        return {
            (request.input, option): scores
            for request, result in zip(requests, results, strict=True)
            for option, scores in zip(request.options, result, strict=True)
        }


if __name__ == "__main__":
    from lm_eval.__main__ import cli_evaluate

    cli_evaluate()
