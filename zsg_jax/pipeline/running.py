"""From prepared prompts to `Scored`, by one of three methods, saving as it goes."""

import dataclasses
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zsg_jax.errors import ZsgError, at_place, located
from zsg_jax.pipeline.preparation import Prepared
from zsg_jax.pipeline.score_cache import ScoreCache
from zsg_jax.records import Cut, Prompt, Request, Scored, fingerprint, first_best
from zsg_jax.scoring import cluster
from zsg_jax.scoring.engine import Hooks, NotFiniteError, TokenScores, summed
from zsg_jax.scoring.packing import doubled_to_hold
from zsg_jax.settings import MAX_NEW_TOKENS

if TYPE_CHECKING:
    from zsg_jax.pipeline.scorer import Scorer

# Raise it with any change that moves scores, so that older ones are not used again.
SCORING_VERSION = 2


@dataclass
class _Seen:
    """A prompt, and what the model sees of it."""

    prompt: Prompt
    requests: Sequence[Request]
    cut: Cut | None


@dataclass(frozen=True)
class Rank:
    """The option with the highest log-likelihood."""

    new_tokens = 0

    def results(self, scorer: "Scorer", requests: Iterable[Request], hooks: Hooks) -> Iterator[Any]:
        return scorer.engine.score(requests, summed, hooks)

    def scored(self, scorer: "Scorer", seen: _Seen, results: list[Any]) -> Scored:
        scores = [score for result in results for score in result]
        lengths = [len(option) for request in seen.requests for option in request.options]
        return Scored(seen.prompt, first_best(scores), scores, lengths, cut=seen.cut)


@dataclass(frozen=True)
class Constrained:
    """The option that greedy decoding spells when it may only take tokens that continue one."""

    new_tokens = 0

    def results(self, scorer: "Scorer", requests: Iterable[Request], hooks: Hooks) -> Iterator[Any]:
        return scorer.engine.score(requests, constrained_choice, hooks)

    def scored(self, scorer: "Scorer", seen: _Seen, results: list[Any]) -> Scored:
        return Scored(seen.prompt, results[0], cut=seen.cut)


@dataclass(frozen=True)
class Generate:
    """The option that greedy decoding writes, if it writes one."""

    new_tokens: int

    def results(self, scorer: "Scorer", requests: Iterable[Request], hooks: Hooks) -> Iterator[Any]:
        if refusal := scorer.format.generation.refusal:
            raise ZsgError(refusal)
        return scorer.engine.generate(requests, self.new_tokens, scorer.format.end_id, hooks)

    def scored(self, scorer: "Scorer", seen: _Seen, results: list[Any]) -> Scored:
        stop_ids = scorer.format.generation.stop_ids
        results = [list(itertools.takewhile(lambda t: t not in stop_ids, ids)) for ids in results]
        scored = Scored(seen.prompt, None, generated=results, cut=seen.cut)
        if seen.prompt.requests:  # Their source reads the tokens itself.
            return scored
        output = scorer.format.answer(results[0])
        prediction, invalid = match_output(output, seen.prompt.options)
        return scored._replace(prediction=prediction, output=output, invalid=invalid)


Method = Rank | Constrained | Generate


def method_named(name: str, new_tokens: int | None, prepared: Prepared) -> Method:
    """By default, generation has room for twice the longest option."""
    room = min(MAX_NEW_TOKENS, doubled_to_hold(2 * prepared.longest_option, 8))
    methods: dict[str, Method] = {
        "rank": Rank(),
        "constrained": Constrained(),
        "generate": Generate(new_tokens or room),
    }
    return methods[name]


@dataclass
class Progress:
    """Where a job keeps its results for resuming, and how far it has come."""

    cache_folder: Path | None = None
    advance: Callable[[float], None] = lambda _: None
    newly_scored: int = 0

    def summary(self, prompts: int, seconds: float) -> str:
        others = "; the others were saved or repeat" if self.newly_scored < prompts else ""
        return f"Scored {self.newly_scored:,} of {prompts:,} prompts in {seconds:.1f} s{others}."


def run(
    scorer: "Scorer", prepared: Iterable[Prepared], method: Method, progress: Progress | None = None
) -> Generator[Scored, None, None]:
    """A `Scored` for each prompt, in order. Rows are packed across the groups."""
    progress = progress or Progress()
    with cluster.together() as facts:
        facts["the method"] = repr(method)
    folder = progress.cache_folder and progress.cache_folder / scores_key(scorer, method)
    cache = ScoreCache(folder, progress.advance)
    # The engine reads ahead of its results, on a thread of its own.
    waiting: deque[_Seen] = deque()

    def requests() -> Iterator[Request]:
        for group in prepared:
            for prompt, tokenised in group.items:
                seen = _seen_by(scorer, prompt, tokenised, method)
                waiting.append(seen)
                yield from seen.requests

    try:
        results = method.results(scorer, requests(), cache)
        for first in results:
            seen = waiting.popleft()
            yield method.scored(scorer, seen, [first, *(next(results) for _ in seen.requests[1:])])
    except NotFiniteError as error:
        places = [seen.prompt.place for seen in waiting if error.request in seen.requests]
        raise ZsgError(f"{(places or [seen.prompt.place])[0]} {error}") from error
    finally:
        progress.newly_scored += cache.newly_scored
        cache.save()


def scores_key(scorer: "Scorer", method: Method) -> str:
    """Stands for all that decides a request's result, apart from its tokens."""
    model = scorer.engine.model
    numbers = dataclasses.asdict(model.config), scorer.dtype, repr(method), scorer.format.end_id
    return fingerprint(SCORING_VERSION, scorer.weights_fingerprint(), numbers)


def _seen_by(
    scorer: "Scorer", prompt: Prompt, tokenised: Sequence[Request], method: Method
) -> _Seen:
    if prompt.requests:
        with located(prompt.place):
            for request in tokenised:
                scorer.check_ids(request, method.new_tokens)
        return _Seen(prompt, tokenised, None)
    try:
        request, cut = scorer.format.cut(prompt, tokenised[0], method.new_tokens)
    except ZsgError as error:
        raise at_place(prompt.place, error) from error
    return _Seen(prompt, (request,), cut)


def constrained_choice(request: Request, scores: TokenScores) -> int:
    """The option tree has scored every token that continues an option, so this takes no step."""
    options, candidates, depth = request.options, list(range(len(scores))), 0
    while going_on := [number for number in candidates if depth < len(options[number])]:
        best = max(going_on, key=lambda number: scores[number][depth])
        candidates = [n for n in going_on if options[n][depth] == options[best][depth]]
        depth += 1
    return candidates[0]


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
