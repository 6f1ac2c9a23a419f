"""The end token on inputs follows the checkpoint."""

import dataclasses
import os
import shutil

import numpy as np
import pytest
import tiny
from conftest import FLAN_SMALL

import zsg_jax
from zsg_jax.loading.finding import find_models
from zsg_jax.pipeline import end_token
from zsg_jax.settings import ModelSettings


@pytest.mark.parametrize(
    ("hub_id", "expected"),
    [
        *((f"bigscience/{name}", False) for name in ("T0", "T0p", "T0pp", "T0_3B")),
        ("google/t5-xxl-lm-adapt", False),
        ("google/flan-t5-xxl", True),
        ("google-t5/t5-small", True),
        ("someone/flan-t5-base-tuned", None),
    ],
)
def test_published_models_have_their_convention(t5_folder, hub_id, expected):
    (source,) = find_models(ModelSettings(model=t5_folder))
    decision = dataclasses.replace(source, hub_id=hub_id).format.end_token
    assert (decision and decision.is_added) is expected


@pytest.mark.parametrize("name", [FLAN_SMALL, "google-t5/t5-small"])
def test_a_copy_under_a_meaningless_name_is_found_to_want_it(name, tmp_path):
    (source,) = find_models(ModelSettings(model=name))
    assert source.checkpoint
    copy = shutil.copytree(source.path, tmp_path / "x", copy_function=os.symlink)
    decision = zsg_jax.load(copy).format.end_token
    assert decision.is_added and "built-in questions" in decision.reason
    run = zsg_jax.evaluate(copy, "demo_inference", limit=8, quiet=True)
    assert run["settings"]["input_eos"] == "yes"


@pytest.mark.parametrize("seed", [0, 1])
def test_random_weights_with_t5s_vocabulary_get_none(seed, tmp_path):
    (flan,) = find_models(ModelSettings(model=FLAN_SMALL))
    folder = tiny.save(tmp_path / "x", *tiny.t5(seed=seed, vocabulary_size=32128))
    scorer = zsg_jax.load(folder, vocabulary=flan.path / "spiece.model")
    assert not scorer.input_eos
    scorer.score(tiny.demo_sentences()[:20], [["yes", "no"]] * 20)
    assert not scorer.input_eos and not scorer.format.end_token.is_provisional


def test_the_setting_wins_and_adds_the_token(t5_folder):
    scorer = zsg_jax.load(t5_folder, input_eos=True)
    encode = scorer.format.vocabulary.encode
    by_ids = scorer.score_ids(
        [[*encode("The cat"), 1]], [[[*encode(text), 1] for text in ("sat", "ran")]]
    )
    assert scorer.score(["The cat"], [["sat", "ran"]]) == by_ids


STOCK_FLAN, BLUNTED, FAINT = (0.66, 0.24), (0.37, 0.40), (0.47, 0.28)


@pytest.mark.parametrize(
    ("with_end", "without", "count", "probes", "expected"),
    [
        # The log-probabilities of fine-tuned models, and their probes, as they were measured.
        (-0.02, -1.08, 48, BLUNTED, True),
        (-0.01, -0.52, 1, BLUNTED, True),
        (-0.027, -0.034, 48, BLUNTED, True),
        (-0.09, -0.02, 48, STOCK_FLAN, False),
        (-0.8, -0.1, 48, FAINT, False),
        # An untuned model that likes one wording better without the token keeps its convention.
        (-0.8, -0.3, 48, STOCK_FLAN, True),
        # Neither one prompt's small gain nor prompts that are not answered say anything.
        (-0.01, -0.02, 1, BLUNTED, False),
        (-14, -20, 48, BLUNTED, False),
        (-20, -14, 48, FAINT, True),
    ],
)
def test_how_the_evidence_is_weighed(with_end, without, count, probes, expected):
    probabilities = (np.full(count, np.exp(each)) for each in (with_end, without))
    assert end_token.weigh(*probabilities, lambda: probes).is_added is expected


@pytest.fixture
def wanting(monkeypatch):
    """The model answers the options with the token, or without it, as the test says."""

    def set_to(is_wanted):
        def probability(engine, format, prompts, is_added):
            return np.full(len(prompts), 0.99 if is_added == is_wanted else 0.4)

        monkeypatch.setattr(end_token, "_options_probability", probability)

    return set_to


def test_a_run_folder_keeps_the_decision_for_its_weights(wanting, make_t5, task_file, tmp_path):
    def decided(**flags):
        run = zsg_jax.evaluate(folder, **{"tasks": task_file} | flags, out="run", quiet=True)
        return run["settings"]["input_eos"]

    folder = make_t5(folder=tmp_path / "model/checkpoint-1").parent
    wanting(True)
    assert decided() == "yes"
    wanting(False)
    shutil.rmtree("run/cache")
    assert decided(tasks=[task_file, "demo_inference"], limit=2) == "yes"
    make_t5(seed=1, folder=folder / "checkpoint-2")
    assert decided(restore="all") == "yes"
    make_t5(seed=2, folder=folder / "checkpoint-2")
    assert decided() == "no"


def test_a_scorers_first_prompts_settle_it(wanting, t5_folder):
    scorer = zsg_jax.load(t5_folder)
    expected = zsg_jax.load(t5_folder, input_eos=True).score(["The cat"], [["sat", "ran"]])
    for is_wanted in (True, False):
        wanting(is_wanted)
        assert scorer.score(["The cat"], [["sat", "ran"]]) == expected
