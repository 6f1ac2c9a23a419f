"""One engine's pass over prompts, which saves its results as it goes."""

import dataclasses
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zsg_jax.errors import ZsgError
from zsg_jax.models.weights import CentresHead
from zsg_jax.pipeline.methods import Method, Seen
from zsg_jax.pipeline.score_cache import ScoreCache
from zsg_jax.records import Confirmation, Request, fingerprint
from zsg_jax.scoring.engine import Engine, NotFiniteError

if TYPE_CHECKING:
    from zsg_jax.pipeline.scorer import Scorer

# Raise it with any change that moves scores, so that older ones are not used again.
SCORING_VERSION = 3
# A prompt, and the result of each of its requests.
Outcome = tuple[Seen, list[Any]]


@dataclass
class Progress:
    """Where a job keeps its results for resuming, and how far it has come."""

    cache_folder: Path | None = None
    advance: Callable[[float], None] = lambda _: None
    newly_scored: int = 0
    confirmations: list[Confirmation] = field(default_factory=list)

    def summary(self, prompts: int, seconds: float) -> str:
        others = "; the others were saved or repeat" if self.newly_scored < prompts else ""
        scored = f"Scored {self.newly_scored:,} of {prompts:,} prompts in {seconds:.1f} s{others}."
        return " ".join([scored, *(each.summary() for each in self.confirmations)])


class Pass:
    """It may be run on several lots of prompts. Its results are saved as those of the scorer's
    engine or, given `exact`, of the exact weights with that fingerprint."""

    def __init__(self, scorer: "Scorer", method: Method, progress: Progress, exact: str = ""):
        self._format, self._method = scorer.format, method
        folder = progress.cache_folder and progress.cache_folder / scores_key(scorer, method, exact)
        self._cache = ScoreCache(folder, lambda tokens: progress.advance(self._pace * tokens))
        self._pace = 1.0

    @property
    def newly_scored(self) -> int:
        return self._cache.newly_scored

    def run(
        self, engine: Engine, prompts: Iterable[Seen], pace: float = 1.0
    ) -> Generator[Outcome, None, None]:
        """Each prompt with its requests' results. A token advances the progress by `pace`."""
        self._pace = pace
        # The engine reads ahead of its results, on a thread of its own.
        waiting: deque[Seen] = deque()

        def requests() -> Iterator[Request]:
            for seen in prompts:
                waiting.append(seen)
                yield from seen.requests

        try:
            results = self._method.results(engine, self._format, requests(), self._cache)
            for first in results:
                seen = waiting.popleft()
                yield seen, [first, *(next(results) for _ in seen.requests[1:])]
        except NotFiniteError as error:
            places = [seen.prompt.place for seen in waiting if error.request in seen.requests]
            raise ZsgError(f"{(places or [seen.prompt.place])[0]} {error}") from error
        finally:
            self._cache.save()


def scores_key(scorer: "Scorer", method: Method, exact: str = "") -> str:
    """Stands for all that decides a request's result in one pass, apart from its tokens.

    In float32 the arithmetic decides nothing, so a job can resume on other devices."""
    model = scorer.engine.model
    arithmetic = None if exact or scorer.dtype == "float32" else repr(model.arithmetic)
    is_centred = isinstance(model, CentresHead) and model.centred_head is not None
    numbers = dataclasses.asdict(model.config), scorer.dtype, repr(method), scorer.format.end_id
    return fingerprint(
        SCORING_VERSION, scorer.weights_fingerprint(), exact, numbers, arithmetic, is_centred
    )
