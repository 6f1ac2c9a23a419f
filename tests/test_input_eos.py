"""The end token on inputs follows the checkpoint."""

import dataclasses
import os
import shutil

import pytest
import tiny
from conftest import FLAN_SMALL

import zsg_jax
from zsg_jax.loading.source import find_models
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
    assert decision.is_added and "probes" in decision.reason


@pytest.mark.parametrize("seed", [0, 1])
def test_random_weights_with_t5s_vocabulary_get_none(seed, tmp_path):
    (flan,) = find_models(ModelSettings(model=FLAN_SMALL))
    folder = tiny.save(tmp_path / "x", *tiny.t5(seed=seed, vocabulary_size=32128))
    assert not zsg_jax.load(folder, vocabulary=flan.path / "spiece.model").input_eos


def test_the_setting_wins_and_adds_the_token(t5_folder):
    scorer = zsg_jax.load(t5_folder, input_eos=True)
    encode = scorer.format.vocabulary.encode
    by_ids = scorer.score_ids(
        [[*encode("The cat"), 1]], [[[*encode(text), 1] for text in ("sat", "ran")]]
    )
    assert scorer.score(["The cat"], [["sat", "ran"]]) == by_ids
