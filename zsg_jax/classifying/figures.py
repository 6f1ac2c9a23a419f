"""How good the predictions are, on the rows that have a label."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from zsg_jax.results.statistics import wilson_interval

TENTHS = range(1, 11)


@dataclass(frozen=True)
class ClassFigures:
    name: str
    # The rows that have it as a label, as a prediction, and as both.
    labelled: int
    predicted: int
    right: int
    # None where there is nothing to divide by.
    precision: float | None
    recall: float | None
    f1: float | None


@dataclass(frozen=True)
class ConfidentRows:
    """The rows whose confidence is `confidence` or more."""

    confidence: float
    rows: int
    share: float
    # With its 95% interval.
    accuracy: float
    low: float
    high: float


@dataclass(frozen=True)
class Figures:
    """A row is right if its classes are exactly its labels, and wrong if it has no prediction."""

    graded: int
    # With its 95% interval, and what always giving the commonest label would score.
    accuracy: float
    low: float
    high: float
    majority: float
    # A row without a prediction counts as 0.
    mean_confidence: float
    classes: list[ClassFigures]
    # The number of rows, by label and then by prediction. None where rows have several labels.
    confusion: list[list[int]] | None
    most_confident: list[ConfidentRows]


def figures_of(
    names: Sequence[str],
    labels: Bool[np.ndarray, "rows classes"],
    predictions: Bool[np.ndarray, "rows classes"],
    confidence: Float[np.ndarray, " rows"],
    *,
    several: bool,
) -> Figures:
    """The confidence is NaN where a row has no prediction."""
    is_predicted = ~np.isnan(confidence)
    is_right = is_predicted & (labels == predictions).all(axis=1)
    graded, right = len(labels), int(is_right.sum())
    low, high = wilson_interval(right, graded)
    return Figures(
        graded=graded,
        accuracy=right / graded,
        low=low,
        high=high,
        majority=max(Counter(row.tobytes() for row in labels).values()) / graded,
        mean_confidence=float(np.nansum(confidence)) / graded,
        classes=list(map(_of_class, names, labels.T, predictions.T)),
        confusion=None if several else [predictions[of].sum(axis=0).tolist() for of in labels.T],
        most_confident=_most_confident(confidence[is_predicted], is_right[is_predicted], graded),
    )


def _of_class(
    name: str, is_labelled: Bool[np.ndarray, " rows"], is_predicted: Bool[np.ndarray, " rows"]
) -> ClassFigures:
    labelled, predicted = int(is_labelled.sum()), int(is_predicted.sum())
    right = int((is_labelled & is_predicted).sum())
    return ClassFigures(
        name,
        labelled,
        predicted,
        right,
        precision=right / predicted if predicted else None,
        recall=right / labelled if labelled else None,
        f1=2 * right / (labelled + predicted) if labelled + predicted else None,
    )


def _most_confident(
    confidence: Float[np.ndarray, " rows"], is_right: Bool[np.ndarray, " rows"], graded: int
) -> list[ConfidentRows]:
    """At each tenth of the rows. Rows that tie stay together, as they would in a filter."""
    if not len(confidence):
        return []
    falling = np.sort(confidence)[::-1]
    thresholds = dict.fromkeys(falling[math.ceil(n * len(falling) / 10) - 1] for n in TENTHS)
    found = []
    for threshold in thresholds:
        kept = is_right[confidence >= threshold]
        rows, right = len(kept), int(kept.sum())
        interval = wilson_interval(right, rows)
        found.append(ConfidentRows(float(threshold), rows, rows / graded, right / rows, *interval))
    return found
