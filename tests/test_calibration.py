"""Calibrated accuracy, worked by hand."""

import pytest
from conftest import ROOT

import zsg_jax
from zsg_jax.records import Prompt, Scored, first_best
from zsg_jax.results.schema import DataSummary, TemplateResult
from zsg_jax.results.summary import Tally, summarise_dataset

# The first option always wins. The means are -1 and -5, so the second leads in the last two rows.
SCORES = [[-0.5, -6], [-1, -5.5], [-1, -4.5], [-1.5, -4]]


def tally_of(golds, subtasks=(None,) * 4, options=(("a", "b"),) * 4):
    return Tally(
        Scored(Prompt("", own, row, gold, subtask=subtask), first_best(scores), scores, [1, 1])
        for row, (gold, subtask, own, scores) in enumerate(
            zip(golds, subtasks, options, SCORES, strict=False)
        )
    )


def test_it_stands_beside_the_plain_accuracy_and_in_the_caution():
    tally = tally_of([0, 0, 1, 1])
    data = DataSummary(
        source="", rows=4, examples=4, data_fingerprint="", sample_fingerprint="",
        templates_fingerprint="",
    )  # fmt: skip
    dataset = summarise_dataset(data, {"t": tally.result(TemplateResult(n=4))}, [tally], False)
    assert (dataset.median, dataset.accuracy_calibrated) == (0.5, 1)
    assert dataset.cautions["one_option"].endswith("(calibrated accuracy: 100.0)")


def test_no_label_moves_a_prediction_and_subtasks_count_equally():
    assert tally_of([1, 1, 0, 0]).calibrated_accuracy() == 0
    assert tally_of([0, 0, 0, 1], "xxxy").calibrated_accuracy() == pytest.approx((2 / 3 + 1) / 2)


def test_it_needs_fixed_options_and_two_rows():
    changing = [("a", "b"), ("a", "c"), ("a", "b"), ("a", "b")]
    assert tally_of([0, 0, 1, 1], options=changing).calibrated_accuracy() is None
    assert tally_of([0]).calibrated_accuracy() is None


@pytest.mark.parametrize("folder", ["run_1", "run_0.2.0"])
def test_the_scores_of_earlier_releases_give_it(folder):
    scored = list(zsg_jax.read_run(ROOT / "tests/released" / folder).scores("tickets", "short"))
    columns = list(zip(*(each.log_likelihoods for each in scored), strict=True))
    right = 0
    for row, each in enumerate(scored):
        leads = [column[row] - sum(column) / len(column) for column in columns]
        right += leads.index(max(leads)) == each.prompt.gold
    assert Tally(scored).calibrated_accuracy() == right / len(scored)
