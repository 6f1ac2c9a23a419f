"""Gives bfloat16 the predictions of float32, by scoring the close calls again.

A sample is scored both ways, which measures the error of one option's lead over another. That error
grows as the root of the number of tokens in which the two differ, so errors, leads and thresholds
are all divided by that root.
"""

import contextlib
import dataclasses
import math
import random
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from zsg_jax.errors import ZsgError
from zsg_jax.pipeline.methods import Constrained, Lead, Rank, Seen
from zsg_jax.pipeline.passes import Outcome, Pass, Progress
from zsg_jax.pipeline.preparation import Prepared
from zsg_jax.records import NEAR_TIE, Confirmation, Prompt, Request, Scored
from zsg_jax.scoring import cluster
from zsg_jax.scoring.engine import Engine, NotFiniteError
from zsg_jax.text.spool import Spool, Spooled

if TYPE_CHECKING:
    from zsg_jax.pipeline.scorer import Scorer

# The threshold is at least so many times the sample's root-mean-square error, and so many times its
# largest, which shows when some prompts err far more than most. See docs/performance.md.
MARGIN, MARGIN_OVER_LARGEST = 4, 1.5
# The sample is a share of the job, within these sizes, and has some prompts of every group.
SAMPLE_SHARE, SMALLEST_SAMPLE, LARGEST_SAMPLE, FEWEST_OF_A_GROUP = 0.01, 32, 1024, 2
# With fewer prompts that have a lead, nothing is measured, and every lead is confirmed.
FEWEST_MEASURED = 16
# From this error of scores on, a fused kernel is held against plain attention,
# and may err so many times as much.
SUSPECT_ERROR, MOST_TIMES_PLAIN = 0.05, 4
# Of the progress bar.
SHARE_OF_SECOND_PASS = 0.2

# The errors of each of a prompt's leads.
Errors = list[float]


class ExactWeights(NamedTuple):
    """The checkpoint's own values, for a scorer that holds them rounded."""

    # An engine that computes in float32 with them. It may take memory as long as it is kept.
    engine: Callable[[], Engine]
    # How the devices come by them.
    holding: str
    # Tells apart checkpoints that are the same once they are rounded.
    fingerprint: str


class _Trial(NamedTuple):
    """A bfloat16 pass that has scored the sample."""

    first: Pass
    lead_errors: list[Errors]
    # Of the scores themselves, which even a prompt with one option has. The same on every host.
    score_error: float


class ConfirmedRun:
    """The sample, then every other prompt in bfloat16, then the close calls in float32.

    Each pass saves its own results. The sample depends only on the prompts, so a job that resumes
    finds the same errors among those results, and with them the same threshold.
    """

    def __init__(
        self,
        scorer: "Scorer",
        exact: ExactWeights,
        groups: Sequence[Prepared],
        see: Callable[[Prompt, Sequence[Request]], Seen],
        method: Rank | Constrained,
        progress: Progress,
    ):
        self.scorer, self.exact, self.groups, self.see = scorer, exact, groups, see
        self.method, self.progress = method, progress
        sizes = list(map(len, groups))
        self.group_of = np.repeat(np.arange(len(groups), dtype=np.int32), sizes)
        self.is_sampled = draw_sample(sizes)
        self.second = Pass(scorer, method, progress, exact.fingerprint)
        self.record = Confirmation(
            method=method.name, prompts=sum(sizes), confirmed=sum(sizes), weights=exact.holding
        )

    def scored(self) -> Iterator[Scored]:
        # Scoring so few prompts twice would cost more than it saves.
        is_small = 2 * self.is_sampled.sum() >= len(self.is_sampled)
        if is_small:
            first = self._spooled(self.second.run(self.exact.engine(), self._prompts()))
            self.progress.newly_scored += self.second.newly_scored
            found: Iterable[tuple[Seen, list[Any], bool]] = ((*each, True) for each in first)
        else:
            found = self._in_two_passes()
        self.progress.confirmations.append(self.record)
        for seen, results, is_exact in found:
            yield self.method.scored(self.scorer.format, seen, results)._replace(confirmed=is_exact)

    def _in_two_passes(self) -> Iterator[tuple[Seen, list[Any], bool]]:
        sample = list(self._prompts(self.is_sampled))
        exact_sample = list(self.second.run(self.exact.engine(), sample, pace=1))
        first, errors, _ = self._checked_first_pass(exact_sample)
        thresholds = self._thresholds(errors)

        others = self._prompts(~self.is_sampled)
        rounded = self._spooled(first.run(self.scorer.engine, others, 1 - SHARE_OF_SECOND_PASS))
        self.progress.newly_scored += first.newly_scored
        groups = self.group_of[~self.is_sampled]
        is_close = bytes(
            self._is_close(*each, thresholds[group])
            for each, group in zip(rounded, groups, strict=True)
        )
        # Hosts whose scores differed in the last bit would run different steps.
        is_close = cluster.from_leader(is_close)
        self.record.sample, self.record.confirmed = len(sample), len(sample) + sum(is_close)

        close = (seen for (seen, _), chosen in zip(rounded, is_close, strict=True) if chosen)
        pace = SHARE_OF_SECOND_PASS * len(is_close) / max(1, sum(is_close))
        exact = self._spooled(self.second.run(self.exact.engine(), close, pace))
        return _merged(self.is_sampled, exact_sample, is_close, rounded, exact)

    def _checked_first_pass(self, sample: list[Outcome]) -> _Trial:
        """If the fused kernel is at fault, the scorer gets plain attention from now on."""
        scorer, fused = self.scorer, self.scorer.engine
        arithmetic = fused.model.arithmetic
        if arithmetic.attention == "plain":
            return self._sampled(sample)
        fault, fused_error = None, math.inf
        try:
            with_kernel = self._sampled(sample)
            fused_error = with_kernel.score_error
            if fused_error < SUSPECT_ERROR:
                return with_kernel
        except RuntimeError as error:  # JAX's own errors, and its refusals to call cuDNN.
            cause = str(error).partition("\n")[0][:200]
            fault = f"failed ({cause})"
        except ZsgError as error:
            if not isinstance(error.__cause__, NotFiniteError):
                raise
            fault = "gave a score that is not finite"
        scorer.engine = fused.with_arithmetic(dataclasses.replace(arithmetic, attention="plain"))
        plain = self._sampled(sample)
        plain_error = plain.score_error
        if fused_error <= MOST_TIMES_PLAIN * plain_error:
            scorer.engine = fused
            return with_kernel
        fault = (
            fault or f"erred by {fused_error:.2g}, where plain attention erred by {plain_error:.2g}"
        )
        self.record.kernel_fault = f"The fused attention kernel {fault}. Plain attention was used."
        return plain

    def _sampled(self, sample: list[Outcome]) -> _Trial:
        method, first = self.method, Pass(self.scorer, self.method, self.progress)
        found = list(first.run(self.scorer.engine, [seen for seen, _ in sample], pace=0))
        of_leads, of_scores = [], []
        for (seen, rounded), (_, exact) in zip(found, sample, strict=True):
            of_leads.append(
                _errors(*(method.leads(seen, each, exact) for each in (rounded, exact)))
            )
            of_scores.append(
                _errors(*(method.likelihoods(seen, each) for each in (rounded, exact)))
            )
        score_error = float(cluster.from_leader(repr(_typical(of_scores)).encode()))
        return _Trial(first, of_leads, score_error)

    def _thresholds(self, errors: list[Errors]) -> list[float]:
        """Each group's. One that errs more than the whole job has a higher one, but none has a
        lower one, as a group's few prompts may have been lucky."""
        if sum(map(bool, errors)) < FEWEST_MEASURED:
            return [math.inf] * len(self.groups)
        by_group: list[list[Errors]] = [[] for _ in self.groups]
        for group, of_prompt in zip(self.group_of[self.is_sampled], errors, strict=True):
            by_group[group].append(of_prompt)
        error = _typical(errors)
        largest = max(abs(each) for of_prompt in errors for each in of_prompt)
        common = max(MARGIN * error, MARGIN_OVER_LARGEST * largest)
        thresholds = [max(common, MARGIN * _typical(of_group)) for of_group in by_group]
        self.record.error, self.record.threshold = error, common
        self.record.highest_threshold = max(thresholds)
        return thresholds

    def _is_close(self, seen: Seen, results: list[Any], threshold: float) -> bool:
        """Whatever float32 might call a near tie is close too, so that all of them are counted."""
        leads = self.method.leads(seen, results, results)
        return any(lead.size < threshold * lead.tokens**0.5 + NEAR_TIE for lead in leads)

    def _prompts(self, is_wanted: np.ndarray | None = None) -> Iterator[Seen]:
        items = (item for group in self.groups for item in group.items)
        for number, (prompt, tokenised) in enumerate(items):
            if is_wanted is None or is_wanted[number]:
                yield self.see(prompt, tokenised)

    def _spooled(self, found: Generator[Outcome, None, None]) -> Spooled[Outcome]:
        with contextlib.closing(found):
            return Spool[Outcome]().add(found)


def draw_sample(sizes: Sequence[int]) -> np.ndarray:
    """Whether each prompt of groups of these sizes is in the sample. The same on every host."""
    total, draws = sum(sizes), random.Random(0)
    wanted = min(max(SAMPLE_SHARE * total, SMALLEST_SAMPLE), LARGEST_SAMPLE)
    is_sampled, start = np.zeros(total, bool), 0
    for size in filter(None, sizes):
        count = min(size, max(FEWEST_OF_A_GROUP, round(wanted * size / total)))
        # One from each stretch of the group, as a file's prompts may be sorted by kind.
        for stretch in np.array_split(np.arange(start, start + size), count):
            is_sampled[stretch[int(draws.random() * len(stretch))]] = True
        start += size
    return is_sampled


def _typical(errors: Iterable[Errors]) -> float:
    """The root mean square, in which a prompt counts once however many leads it has."""
    squares = [np.square(of_prompt).mean() for of_prompt in errors if of_prompt]
    return math.sqrt(sum(squares) / max(1, len(squares)))


def _errors(rounded: Iterable[Lead], exact: Iterable[Lead]) -> Errors:
    return [(a.size - b.size) / a.tokens**0.5 for a, b in zip(rounded, exact, strict=True)]


def _merged(
    is_sampled: np.ndarray,
    sample: Iterable[Outcome],
    is_close: bytes,
    rounded: Iterable[Outcome],
    exact: Iterable[Outcome],
) -> Iterator[tuple[Seen, list[Any], bool]]:
    """Every prompt in the job's order, with whether its results are float32's."""
    sampled, confirmed = iter(sample), iter(exact)
    others = zip(rounded, is_close, strict=True)
    for in_sample in is_sampled:
        if in_sample:
            yield *next(sampled), True
            continue
        found, was_close = next(others)
        yield *(next(confirmed) if was_close else found), bool(was_close)
