"""How sure a median over templates is."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

RESAMPLES = 4000
SEED = 0
# A difference is significant if its adjusted p-value is lower.
LEVEL = 0.05
# A subtask with fewer is resampled together with the others of its size. Alone, it would show too
# little of the noise, and with one row none.
FEW_ROWS = 10
# Of the resampling weights that are in memory at once.
CELLS = 4_000_000


class Outcomes(NamedTuple):
    """What each example earned under each template: NaN where the template skipped it."""

    earned: Float[np.ndarray, "templates examples"]
    subtasks: Int[np.ndarray, " examples"]


def resampled_accuracies(
    outcomes: Outcomes, resamples: int = RESAMPLES
) -> Float[np.ndarray, "resamples templates"]:
    """Each resample draws examples once for all templates, since a hard one is hard under all."""
    draws = np.random.default_rng(SEED)
    subtasks, sizes = np.unique(outcomes.subtasks, return_counts=True)
    groups = [subtasks[sizes == size] for size in np.unique(sizes[sizes < FEW_ROWS])]
    groups += list(subtasks[sizes >= FEW_ROWS, None])
    by_group = [
        _resampled(outcomes.earned[:, np.isin(outcomes.subtasks, group)], resamples, draws)
        for group in groups
    ]
    weights = list(map(len, groups))
    return np.ma.filled(np.ma.average(np.ma.stack(by_group), axis=0, weights=weights), np.nan)


def medians(
    accuracies: Float[np.ndarray, "resamples templates"],
) -> Float[np.ndarray, " resamples"]:
    """A template that skips rows may have none in a small resample, and is then left out of it."""
    return np.ma.median(np.ma.masked_invalid(accuracies), axis=1).filled(np.nan)


def interval(values: Float[np.ndarray, " resamples"]) -> tuple[float, float]:
    low, high = np.nanpercentile(values, [2.5, 97.5])
    return float(low), float(high)


def wilson_interval(right: int, count: int) -> tuple[float, float]:
    """Of a share, at 95%. Unlike a bootstrap, it holds for few rows and near 0 and 1."""
    z = 1.959964
    middle = (right + z**2 / 2) / (count + z**2)
    half = z * math.sqrt(right * (count - right) / count + z**2 / 4) / (count + z**2)
    return max(0, middle - half), min(1, middle + half)


def paired_differences(
    outcomes: Outcomes, templates_of_first: int, resamples: int = RESAMPLES
) -> Float[np.ndarray, " resamples"]:
    """The second run's median minus the first's. `outcomes` has the first's templates first."""
    first, second = np.split(
        resampled_accuracies(outcomes, resamples), [templates_of_first], axis=1
    )
    return medians(second) - medians(first)


def p_value(differences: Float[np.ndarray, " resamples"]) -> float:
    """Two-sided: twice the share of resamples on the rarer side of zero, zero included."""
    rarer = min((differences <= 1e-12).sum(), (differences >= -1e-12).sum())
    return min(1.0, 2 * (int(rarer) + 1) / (len(differences) + 1))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted, so that the chance of any false finding among them stays at the chosen level."""
    order = np.argsort(p_values)
    scaled = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    return list(np.minimum(1, np.maximum.accumulate(scaled))[np.argsort(order)].tolist())


def _resampled(
    earned: Float[np.ndarray, "templates examples"], resamples: int, draws: np.random.Generator
) -> np.ma.MaskedArray:
    # Examples with the same outcomes are drawn together, so a million cost little more than a few.
    patterns, counts = np.unique(np.nan_to_num(earned, nan=-1), axis=1, return_counts=True)
    present = (patterns >= 0).T.astype(float)
    parts = []
    at_once = max(1, CELLS // len(counts))
    for first in range(0, resamples, at_once):
        size = min(at_once, resamples - first)
        weights = draws.multinomial(counts.sum(), counts / counts.sum(), size).astype(float)
        parts.append(np.ma.divide(weights @ (patterns.T * present), weights @ present))
    return np.ma.concatenate(parts)
