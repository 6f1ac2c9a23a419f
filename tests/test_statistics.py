"""Figures worked by hand, and the intervals' behaviour in simulation."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zsg_jax.pipeline.methods import match_output
from zsg_jax.records import Prompt, Scored
from zsg_jax.results import statistics
from zsg_jax.results.schema import DataSummary, TemplateResult
from zsg_jax.results.statistics import Outcomes
from zsg_jax.results.summary import Tally, summarise_dataset

DATA = DataSummary(
    source="",
    rows=100,
    examples=100,
    data_fingerprint="",
    sample_fingerprint="",
    templates_fingerprint="",
)


def record(row, gold, prediction, options=("a", "bbbbbbbb"), **more):
    return Scored(Prompt("", options, row, gold), prediction, **more)


def figures(tally):
    return tally.result(TemplateResult(n=len(tally.rows)))


def summarised(*tallies):
    templates = {str(number): figures(tally) for number, tally in enumerate(tallies)}
    return vars(summarise_dataset(DATA, templates, tallies, seen=False))


def test_t0_3bs_wic_counts():
    counts = (321, 323, 318, 317, 330, 318, 331, 322, 319, 335)
    tallies = [Tally(record(n, 0, int(n >= right)) for n in range(638)) for right in counts]
    summary = summarised(*tallies)
    assert (round(100 * summary["mean"], 2), round(100 * summary["median"], 2)) == (50.69, 50.39)
    assert summary["iqr"] == pytest.approx((328.25 - 318.25) / 638)
    assert (summary["min"], summary["max"]) == (317 / 638, 335 / 638)


def test_a_templates_figures():
    scored = [(0, [-1, -3]), (0, [-2, -2]), (1, [-1, -6]), (0, [-4, -3])]
    tally = Tally(
        record(row, gold, int(scores[1] > scores[0]), log_likelihoods=scores, option_tokens=[1, 2])
        for row, (gold, scores) in enumerate(scored)
    )
    expected = {
        "accuracy": 0.5, "correct": 2, "n": 4, "standard_error": 0.25, "chance": 0.5,
        "majority": 0.75,
        "macro_f1": (2 / 3 + 0) / 2, "commonest_prediction_share": 0.75, "near_ties": 1, "ties": 1,
        "accuracy_per_token": 0.25, "accuracy_per_character": 0.25, "shortest_option_wins": 0.75,
    }  # fmt: skip
    assert {name: getattr(figures(tally), name) for name in expected} == pytest.approx(expected)


def test_macro_f1_needs_fixed_options():
    tally = Tally([record(0, 0, 0), record(1, 0, 0, options=("c", "d")), record(2, 0, 0)])
    assert figures(tally).macro_f1 is None


@pytest.mark.parametrize(
    ("gold", "predict", "expected"),
    [
        (lambda n: n % 2, lambda n: 0, {"chance", "one_option"}),
        (lambda n: int(n % 5 == 0), lambda n: 0, {"majority", "one_option"}),
        (lambda n: n % 2, lambda n: n % 2, set()),
    ],
)
def test_cautions(gold, predict, expected):
    tally = Tally(record(n, gold(n), predict(n)) for n in range(100))
    assert set(summarised(tally)["cautions"]) == expected


tables = st.integers(1, 5).flatmap(
    lambda n: st.lists(st.lists(st.booleans(), min_size=n, max_size=n), min_size=1, max_size=30)
)


@given(tables)
def test_an_interval_is_ordered_and_seeded_and_a_run_equals_itself(table):
    earned = np.array(table, float).T
    subtasks = np.zeros(earned.shape[1], int)
    first, again = (
        statistics.interval(
            statistics.medians(statistics.resampled_accuracies(Outcomes(earned, subtasks), 200))
        )
        for _ in "12"
    )
    assert first == again and earned.min() <= first[0] <= first[1] <= earned.max()
    differences = statistics.paired_differences(
        Outcomes(np.vstack([earned, earned[::-1]]), subtasks), len(earned), 200
    )
    assert not differences.any() and statistics.p_value(differences) == 1


def test_one_templates_interval_is_the_binomials():
    outcomes = Outcomes(np.array([[1.0] * 700 + [0.0] * 300 + [np.nan] * 500]), np.zeros(1500, int))
    half = 1.96 * math.sqrt(0.7 * 0.3 / 1000)
    assert statistics.interval(statistics.resampled_accuracies(outcomes)[:, 0]) == pytest.approx(
        (0.7 - half, 0.7 + half), abs=0.003
    )


def test_subtasks_of_a_row_or_two_still_give_an_interval():
    """50 of one row, half of them right, and 25 of two rows that are all right."""
    subtasks = np.array([*range(50), *range(50, 75), *range(50, 75)])
    outcomes = Outcomes(np.array([[1.0, 0.0] * 25 + [1.0] * 50]), subtasks)
    half = 1.96 * math.sqrt(0.25 / 50) * 50 / 75
    assert statistics.interval(statistics.resampled_accuracies(outcomes)[:, 0]) == pytest.approx(
        (2 / 3 - half, 2 / 3 + half), abs=0.015
    )


def test_holm():
    assert statistics.holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


def test_coverage_and_false_findings_in_simulation():
    """277 examples and 10 templates.

    An example's difficulty is shared by templates and by models.
    """
    draws, skill = np.random.default_rng(0), np.linspace(0.1, 0.7, 10)[:, None]
    truth = np.median([0.5 * (1 + math.erf(s / math.sqrt(2))) for s in skill[:, 0]])
    subtasks, covered, found = np.zeros(277, int), 0, 0
    for _ in range(1000):
        difficulty = draws.normal(size=277)
        a, b = (
            (
                skill
                + 0.6 * difficulty
                + 0.48 * draws.normal(size=277)
                + 0.64 * draws.normal(size=(10, 277))
                > 0
            ).astype(float)
            for _ in "ab"
        )
        accuracies = statistics.resampled_accuracies(Outcomes(np.vstack([a, b]), subtasks), 500)
        first = statistics.medians(accuracies[:, :10])
        second = statistics.medians(accuracies[:, 10:])
        low, high = statistics.interval(first)
        covered += low <= truth <= high
        found += statistics.p_value(second - first) < 0.05
    print(f"covered {covered}, false findings {found}")
    assert 920 <= covered <= 980 and found <= 70


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (" World  News", (0, None)),
        ("", (None, "empty")),
        ("News World", (None, "reordered")),
        ("Sports News", (None, "blended")),
        ("World", (None, "other")),
        ("sports", (None, "other")),
    ],
)
def test_kinds_of_invalid_output(output, expected):
    assert match_output(output, ["World News", "Sports"]) == expected
