"""Whether a model differs from a baseline by more than examples and training seeds would make it.

docs/paper.md states the test, and tests/test_significance.py checks its level by simulation.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from zsg_jax.results.statistics import RESAMPLES, SEED, Outcomes

# The p-values that can come out, each 0.5% above the one before.
LEVELS = np.geomspace(1e-12, 1, 5500)


class Difference(NamedTuple):
    """Between a model and the baseline, on one data set or on the average of several."""

    # The figure of each seed.
    own: Float[np.ndarray, " seeds"]
    baseline: Float[np.ndarray, " baseline_seeds"]
    # Of the difference of their means, over the choice of examples, if the two were equally good.
    variance: float

    @property
    def size(self) -> float:
        return float(self.own.mean() - self.baseline.mean())


def difference_of(
    outcomes: Outcomes,
    seeds: int,
    baseline_seeds: int,
    over_templates: Callable[..., np.ndarray] = np.median,
    resamples: int = RESAMPLES,
) -> Difference:
    """`outcomes` has the same templates for each seed in turn, the baseline's last."""
    accuracies, covariance = _moments(outcomes)
    noise = np.random.default_rng(SEED).multivariate_normal(
        np.zeros(len(accuracies)), covariance, resamples, method="eigh"
    )

    def by_side(of_templates: np.ndarray) -> list[np.ndarray]:
        by_run = of_templates.reshape(len(of_templates), seeds + baseline_seeds, -1)
        return np.split(over_templates(by_run, axis=2), [seeds], axis=1)

    def variance_at(scale: float) -> float:
        own, baseline = by_side(accuracies + scale * noise)
        return float((own.mean(axis=1) - baseline.mean(axis=1)).var()) / scale**2

    (own,), (baseline,) = by_side(accuracies[None])
    # Where templates swap places, a median seems steadier than it is. At a tiny scale none do.
    variance = max(variance_at(1), variance_at(1e-6))
    # The spread around zero, not around what was seen. For one template that is McNemar's
    # variance, and it keeps three rows that all flipped from counting as certain.
    variance += (own.mean() - baseline.mean()) ** 2 / outcomes.earned.shape[1]
    return Difference(own, baseline, float(variance))


def averaged(differences: Sequence[Difference]) -> Difference:
    """Data sets have their own examples, but a lucky seed is lucky on all of them."""
    return Difference(
        np.mean([each.own for each in differences], axis=0),
        np.mean([each.baseline for each in differences], axis=0),
        sum(each.variance for each in differences) / len(differences) ** 2,
    )


def p_value(difference: Difference) -> float:
    """By Banerjee's rule: each source of noise is scaled by its own quantile.

    Welch's test would guess one number of degrees of freedom for all. It then finds too much
    whenever two or three seeds happen to agree.
    """
    from scipy import special  # It takes a while, and most reports test nothing.

    squared_margin = special.ndtri(LEVELS / 2) ** 2 * difference.variance
    for figures in (difference.own, difference.baseline):
        if (seeds := len(figures)) > 1:
            quantile = special.stdtrit(seeds - 1, LEVELS / 2)
            squared_margin += quantile**2 * figures.var(ddof=1) / seeds
    # Rounding alone must not part figures that are equal.
    exceeded = LEVELS[squared_margin < difference.size**2 - 1e-18]
    return float(exceeded.min(initial=1))


def _moments(
    outcomes: Outcomes,
) -> tuple[Float[np.ndarray, " templates"], Float[np.ndarray, "templates templates"]]:
    """The accuracies, and how they would vary together over other examples.

    Deviations are from a template's whole accuracy. From each subtask's own they would vanish in
    a sample with one row of each.
    """
    present = ~np.isnan(outcomes.earned)
    weights = np.zeros(present.shape)
    for subtask in np.unique(outcomes.subtasks):
        its = present[:, outcomes.subtasks == subtask]
        weights[:, outcomes.subtasks == subtask] = its / its.sum(axis=1, keepdims=True).clip(1)
    weights /= weights.sum(axis=1, keepdims=True)
    earned = np.nan_to_num(outcomes.earned)
    accuracies = (weights * earned).sum(axis=1)
    deviations = weights * (earned - accuracies[:, None])
    return accuracies, deviations @ deviations.T
