"""Learns from labelled rows how far to trust the model, and which classes are common.

The fit has one factor for all scores and an offset for each class. Both are drawn towards no
change, so a few labels do little harm.
"""

import numpy as np
import scipy.optimize
from jaxtyping import Bool, Float, Int
from scipy.special import log_softmax

LogProbabilities = Float[np.ndarray, "rows decisions answers"]

FEWEST_TEXTS = 20
FOLDS = 10
# The standard deviations that are expected before any label: of the factor's logarithm, and of an
# offset.
FACTOR_SPREAD, OFFSET_SPREAD = 0.5, 1.0


def fitted(
    unfitted: LogProbabilities,
    answers: Bool[np.ndarray, "rows decisions answers"],
    text_numbers: Int[np.ndarray, " rows"],
) -> LogProbabilities | None:
    """None if the labels are too few, or all alike. A row without any true answer has no label.

    No labelled row's result depends on its own label, or on that of a row with the same text."""
    is_labelled = answers.any(axis=(1, 2))
    texts, text_of = np.unique(text_numbers[is_labelled], return_inverse=True)
    if len(texts) < FEWEST_TEXTS or (answers[is_labelled] == answers[is_labelled][0]).all():
        return None
    # By chance and not by place, since a file's classes may take turns.
    folds = np.full(len(unfitted), -1)
    folds[is_labelled] = np.random.default_rng(0).permutation(len(texts))[text_of] % FOLDS
    found = np.empty_like(unfitted)
    for fold in np.unique(folds):
        is_held = folds == fold
        known = is_labelled & ~is_held
        factor, offsets = _fit(unfitted[known], answers[known])
        found[is_held] = log_softmax(factor * unfitted[is_held] + offsets, axis=-1)
    return found


def _fit(
    scores: LogProbabilities, answers: Bool[np.ndarray, "rows decisions answers"]
) -> tuple[float, Float[np.ndarray, "decisions answers"]]:
    """The likeliest factor and offsets, given the labels and the spreads."""
    is_seen = answers.any(axis=0)

    def centred(offsets: np.ndarray) -> np.ndarray:
        """A class without a labelled row may only have been left out, so it loses no ground."""
        return np.where(is_seen, offsets - offsets.mean(axis=-1, keepdims=True, where=is_seen), 0)

    def loss_and_slopes(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = np.exp(parameters[0]) * scores
        found = log_softmax(scaled + centred(parameters[1:].reshape(is_seen.shape)), axis=-1)
        errors = np.exp(found) - answers
        slopes = np.append((errors * scaled).sum(), centred(errors.sum(axis=0)))
        loss = ((parameters / spreads) ** 2).sum() / 2 - found[answers].sum()
        return loss, slopes + parameters / spreads**2

    spreads = np.append(FACTOR_SPREAD, np.full(is_seen.size, OFFSET_SPREAD))
    best = scipy.optimize.minimize(
        loss_and_slopes, np.zeros_like(spreads), jac=True, method="L-BFGS-B"
    ).x
    return float(np.exp(best[0])), centred(best[1:].reshape(is_seen.shape))
