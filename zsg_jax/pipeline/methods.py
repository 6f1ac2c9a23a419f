"""The three ways from a model's results to a prediction."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from zsg_jax.errors import ZsgError
from zsg_jax.pipeline.preparation import Prepared, PromptFormat
from zsg_jax.records import Cut, Prompt, Request, Scored, Tokens, first_best
from zsg_jax.scoring.engine import Engine, Hooks, TokenScores, summed
from zsg_jax.scoring.option_tree import shared_length
from zsg_jax.scoring.packing import doubled_to_hold
from zsg_jax.settings import MAX_NEW_TOKENS

# What float32 can tell from zero, after a subtraction from one.
LEAST_PROBABILITY = 1e-7


class Seen(NamedTuple):
    """A prompt, and what the model sees of it."""

    prompt: Prompt
    requests: Sequence[Request]
    cut: Cut | None


class Lead(NamedTuple):
    """By how much a choice beats one rival, and how many tokens' scores make up that difference."""

    size: float
    tokens: int


@dataclass(frozen=True)
class Rank:
    """The option with the highest log-likelihood."""

    name = "rank"
    new_tokens = 0

    def results(
        self, engine: Engine, format: PromptFormat, requests: Iterable[Request], hooks: Hooks
    ) -> Iterator[Any]:
        return engine.score(requests, summed, hooks)

    def scored(self, format: PromptFormat, seen: Seen, results: list[Any]) -> Scored:
        scores = _joined(results)
        lengths = [len(option) for request in seen.requests for option in request.options]
        return Scored(seen.prompt, first_best(scores), scores, lengths, cut=seen.cut)

    def leads(self, seen: Seen, results: list[Any], choosing: list[Any]) -> Iterator[Lead]:
        """In `results`, of the option that `choosing` makes the best. A beginning that two options
        share is scored once, so options with the same tokens tie in any arithmetic."""
        options = [(request.input, each) for request in seen.requests for each in request.options]
        scores, best = _joined(results), first_best(_joined(choosing))
        own_input, own = options[best]
        for (rival_input, rival), score in zip(options, scores, strict=True):
            shared = shared_length(own, rival) if rival_input == own_input else 0
            if tokens := len(own) + len(rival) - 2 * shared:
                yield Lead(scores[best] - score, tokens)

    def likelihoods(self, seen: Seen, results: list[Any]) -> list[Lead]:
        """Each option's lead over a score of zero."""
        lengths = (len(option) for request in seen.requests for option in request.options)
        return list(map(Lead, _joined(results), lengths))


@dataclass(frozen=True)
class Constrained:
    """The option that greedy decoding spells when it may only take tokens that continue one."""

    name = "constrained"
    new_tokens = 0

    def results(
        self, engine: Engine, format: PromptFormat, requests: Iterable[Request], hooks: Hooks
    ) -> Iterator[Any]:
        return engine.score(requests, lambda _, by_token: by_token, hooks)

    def scored(self, format: PromptFormat, seen: Seen, results: list[Any]) -> Scored:
        return Scored(seen.prompt, constrained_choice(seen.requests[0], results[0]), cut=seen.cut)

    def leads(self, seen: Seen, results: list[Any], choosing: list[Any]) -> Iterator[Lead]:
        """In `results`, of each token that `choosing` takes, over each other that it could take."""
        options, scores = seen.requests[0].options, results[0]
        for depth, (best, still_open) in enumerate(_greedy_turns(options, choosing[0])):
            rivals = _moves(options, scores, still_open, depth)
            taken = rivals.pop(_move(options[best], depth))
            yield from (Lead(taken - score, 2) for score in rivals.values())

    def likelihoods(self, seen: Seen, results: list[Any]) -> list[Lead]:
        """Each token's lead over a score of zero."""
        return [Lead(score, 1) for score in _joined(results[0])]


@dataclass(frozen=True)
class Generate:
    """The option that greedy decoding writes, if it writes one."""

    name = "generate"
    new_tokens: int

    def results(
        self, engine: Engine, format: PromptFormat, requests: Iterable[Request], hooks: Hooks
    ) -> Iterator[Any]:
        if refusal := format.generation.refusal:
            raise ZsgError(refusal)
        return engine.generate(requests, self.new_tokens, format.end_id, hooks)

    def scored(self, format: PromptFormat, seen: Seen, results: list[Any]) -> Scored:
        stop_ids = format.generation.stop_ids
        results = [list(itertools.takewhile(lambda t: t not in stop_ids, ids)) for ids in results]
        scored = Scored(seen.prompt, None, generated=results, cut=seen.cut)
        if seen.prompt.requests:  # Their source reads the tokens itself.
            return scored
        output = format.answer(results[0])
        prediction, invalid = match_output(output, seen.prompt.options)
        return scored._replace(prediction=prediction, output=output, invalid=invalid)


Method = Rank | Constrained | Generate


def method_named(name: str, new_tokens: int | None, prepared: Prepared) -> Method:
    """By default, generation has room for twice the longest option."""
    room = min(MAX_NEW_TOKENS, doubled_to_hold(2 * prepared.longest_option, 8))
    methods: list[Method] = [Rank(), Constrained(), Generate(new_tokens or room)]
    return next(method for method in methods if method.name == name)


def constrained_choice(request: Request, scores: TokenScores) -> int:
    """The option tree has scored every token that continues an option, so this takes no step."""
    *_, (best, _) = _greedy_turns(request.options, scores)
    return best


def _greedy_turns(
    options: Sequence[Tokens], scores: TokenScores
) -> Iterator[tuple[int, list[int]]]:
    """For each move: the first option that makes the likeliest one, and all that were open."""
    still_open, depth = list(range(len(scores))), 0
    while any(depth < len(options[number]) for number in still_open):
        moves = _moves(options, scores, still_open, depth)
        taken = max(moves, key=moves.__getitem__)
        takers = [number for number in still_open if _move(options[number], depth) == taken]
        yield takers[0], still_open
        still_open, depth = takers, depth + 1


def _move(option: Tokens, depth: int) -> int | None:
    """The option's next token, or None to stop."""
    return option[depth] if depth < len(option) else None


def _moves(
    options: Sequence[Tokens], scores: TokenScores, still_open: Sequence[int], depth: int
) -> dict[int | None, float]:
    """The log-probability of each move. Without an end token, to stop is to write any token that
    continues no option."""
    going_on = [number for number in still_open if depth < len(options[number])]
    moves: dict[int | None, float] = {options[n][depth]: scores[n][depth] for n in going_on}
    if len(going_on) < len(still_open):
        rest = 1 - math.fsum(map(math.exp, moves.values()))
        moves[None] = math.log(max(rest, LEAST_PROBABILITY))
    return moves


def _joined(results: list[list[float]]) -> list[float]:
    return [score for result in results for score in result]


def match_output(output: str, options: Sequence[str]) -> tuple[int | None, str | None]:
    """The option that `output` is, spacing aside, or else the kind of invalid output that it is."""
    words, words_of = output.split(), [option.split() for option in options]
    if words in words_of:
        return words_of.index(words), None
    if not words:
        return None, "empty"
    if sorted(words) in map(sorted, words_of):
        return None, "reordered"
    from_options = set(words) <= {word for option in words_of for word in option}
    from_one = any(set(words) <= set(option) for option in words_of)
    return None, "blended" if from_options and not from_one else "other"
