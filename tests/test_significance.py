"""The table's test, against textbook tests and in seeded simulations."""

import math

import numpy as np
import pytest
from scipy import stats

from zsg_jax.results import significance
from zsg_jax.results.significance import Difference, difference_of, p_value
from zsg_jax.results.statistics import Outcomes, holm


def paired(own, baseline, subtasks=None):
    earned = np.array([own, baseline], float)
    subtasks = np.zeros(len(own), int) if subtasks is None else np.array(subtasks)
    return difference_of(Outcomes(earned, subtasks), 1, 1, resamples=100_000)


@pytest.mark.parametrize(("gained", "lost", "same"), [(20, 8, 72), (3, 0, 0), (5, 5, 10)])
def test_one_template_and_no_seeds_is_mcnemars_test(gained, lost, same):
    found = paired([1] * gained + [0] * lost + [1] * same, [0] * gained + [1] * lost + [1] * same)
    expected = stats.chi2.sf((gained - lost) ** 2 / (gained + lost), 1)
    assert p_value(found) == pytest.approx(expected, rel=0.04)


def test_with_endless_examples_it_is_students_test_of_the_seeds():
    seeds = np.array([0.62, 0.66, 0.61, 0.65])
    expected = stats.ttest_1samp(seeds, 0.58).pvalue
    assert p_value(Difference(seeds, np.array([0.58]), 0)) == pytest.approx(expected, rel=0.01)
    assert p_value(Difference(np.array([0.58]), seeds, 0)) == pytest.approx(expected, rel=0.01)


def test_subtasks_of_one_row_are_as_noisy_as_any_rows():
    own, baseline = [1] * 9 + [0] * 5 + [1] * 13, [0] * 9 + [1] * 5 + [1] * 13
    assert paired(own, baseline, range(27)).variance == pytest.approx(14 / 27**2, rel=0.02)


def test_subtasks_count_equally_and_skipped_rows_not_at_all():
    found = paired([1, 0, 0, 0, math.nan], [0, 1, 0, 0, math.nan], [0, 1, 1, 1, 1])
    assert found.size == pytest.approx(1 / 2 - 1 / 6)


def test_the_average_keeps_each_seeds_luck():
    a = Difference(np.array([0.5, 0.7]), np.array([0.4]), 0.01)
    b = Difference(np.array([0.3, 0.5]), np.array([0.2]), 0.03)
    mean = significance.averaged([a, b])
    assert [*mean.own, *mean.baseline, mean.variance] == pytest.approx([0.4, 0.6, 0.3, 0.01])


def simulated(draws, seeds, baseline_seeds, spread, gain=0.0, luck=None):
    """277 examples and 5 templates. Examples are hard for all, for one model, or for one seed.

    A seed's skill varies by `spread`, unless it is its model's only one.
    """
    hard, skills = draws.normal(size=277), np.linspace(0.1, 0.7, 5)[:, None]
    lucks = iter(draws.normal(size=seeds + baseline_seeds) if luck is None else luck)
    runs = []
    for count, lead in ((seeds, gain), (baseline_seeds, 0)):
        of_model, own_spread = draws.normal(size=277), spread if count > 1 else 0
        for _ in range(count):
            noise = 0.6 * hard + 0.36 * of_model + 0.32 * draws.normal(size=277)
            noise = noise + 0.64 * draws.normal(size=(5, 277))
            # Scaled, so that seeds that vary are on average as good as a model that does not.
            skill = (skills + lead) * math.hypot(1, own_spread) + own_spread * next(lucks)
            runs.append(skill + noise > 0)
    outcomes = Outcomes(np.vstack(runs).astype(float), np.zeros(277, int))
    return difference_of(outcomes, seeds, baseline_seeds, resamples=200)


def found_in(trials, *design):
    draws = np.random.default_rng(0)
    return sum(p_value(simulated(draws, *design)) < 0.05 for _ in range(trials)) / trials


# With a spread of 0 or 0.03, the seeds' medians deviate by 2.3 points, and with 0.15 by 5.5.
@pytest.mark.parametrize(
    "design", [(1, 1, 0), (2, 1, 0), (2, 1, 0.15), (2, 2, 0.15), (3, 3, 0.15), (5, 1, 0.15)]
)
def test_equal_models_are_told_apart_in_at_most_5_percent(design):
    share = found_in(500, *design)
    print(design, share)
    assert share <= 0.05


def test_the_simulation_would_show_a_test_that_ignores_seeds():
    draws = np.random.default_rng(0)
    found = [simulated(draws, 2, 2, 0.15) for _ in range(200)]
    pooled = [
        Difference(d.own.mean(keepdims=True), d.baseline.mean(keepdims=True), d.variance)
        for d in found
    ]
    share = sum(p_value(each) < 0.05 for each in pooled) / 200
    print(share)
    assert share > 0.2


# A gain of 0.3 is about 10 points. A test that never marks anything would keep its level too.
@pytest.mark.parametrize(("seeds", "least"), [(1, 0.5), (2, 0.1), (3, 0.5), (5, 0.5)])
def test_a_real_gain_is_found(seeds, least):
    share = found_in(200, seeds, 1, 0.03, 0.3)
    print(seeds, share)
    assert share >= least


def test_a_whole_table_of_equal_models_seldom_has_a_mark():
    """Two models in three seeds, on three sets and their average."""
    draws, marked = np.random.default_rng(0), 0
    for _ in range(150):
        p_values = []
        for luck in draws.normal(size=(2, 4)):
            sets = [simulated(draws, 3, 1, 0.15, luck=luck) for _ in range(3)]
            p_values += map(p_value, [*sets, significance.averaged(sets)])
        marked += min(holm(p_values)) < 0.05
    print(marked)
    assert marked <= 0.05 * 150
