"""A causal model reads shots that prompts share once, and scores as it would without that."""

import numpy as np
import pytest
import tiny
import tiny_llamas
from hypothesis import given, settings
from hypothesis import strategies as st
from stem_prompts import against_alone, requests_with_stems

from zsg_jax.loading.finding import find_models
from zsg_jax.loading.load import load
from zsg_jax.models.config import Gpt2Config
from zsg_jax.scoring import causal
from zsg_jax.scoring.causal_schedule import schedule
from zsg_jax.scoring.packing import Capacity
from zsg_jax.settings import ModelSettings

CONFIG = Gpt2Config(400, 8, 2, 8, 1)


def seen_from_root(step, answer, shards):
    """The tokens that a tree's root attends to, by the step's arrays alone."""
    readout = step.readouts.edge_readouts[answer.row, answer.first_edge]
    place = step.readouts.readout_slots[answer.row].ravel()[readout]
    rows, length = step.trees.tokens.shape
    row, root = answer.row * rows // shards + place // length, place % length
    slots = [n for n in range(root + 1) if root <= n + step.trees.descendants[row, n]]
    stem = step.stems.tokens[answer.row, : step.in_stem[row, root]] if step.stems else []
    assert step.trees.positions[row, slots].tolist() == [len(stem) + n for n in range(len(slots))]
    return (*stem, *step.trees.tokens[row, slots])


@settings(max_examples=25)
@given(
    st.integers(0, 999),
    st.integers(1, 3),
    st.sampled_from([3, 20, 60]),
    st.sampled_from([1, 3]),
    st.sampled_from([3, 200]),
)
def test_each_tree_is_laid_once_behind_its_own_input(seed, groups, count, shards, longest_option):
    requests = requests_with_stems(seed, groups, count, 600, 90, longest_option)
    laid = []
    for step in schedule(requests, CONFIG, Capacity(shards, 1024, 256, 1024, seed % 2 == 0)):
        for answer in step.answers:
            assert seen_from_root(step, answer, shards) == answer.request.input
            laid += [(answer.request, option) for option in answer.tree.options]
    assert sorted(laid) == sorted({(r, option) for r in requests for option in r.options})


def test_shots_are_laid_once_for_a_step_of_many_rows():
    requests = requests_with_stems(0, 1, 101, 500, 60)[1:]
    (step,) = schedule(requests, CONFIG, Capacity(1, 4096, 1024, 4096))
    assert step.trees.tokens.shape == (16, 256) and (step.stems.tokens > 0).sum() == 500
    own = sum(request.size - 500 for request in requests)
    assert (step.trees.tokens > 0).sum() <= own


def test_a_few_prompts_get_no_stem():
    steps = schedule(requests_with_stems(0, 1, 5, 100, 20), CONFIG, Capacity(1, 1024, 256, 1024))
    assert [step.stems for step in steps] == [None]


@pytest.mark.parametrize(("kind", "scanned"), [("gpt2", False), ("gemma2", True)])
def test_prompts_with_stems_get_what_they_get_alone(kind, scanned, tmp_path, monkeypatch):
    model = tiny.gpt2() if kind == "gpt2" else tiny_llamas.model(kind)
    (source,) = find_models(ModelSettings(model=tiny.save(tmp_path, *model), step_tokens=256))
    shared_places, stems_read = [], []
    generate, read_stems = causal.generate, causal.read_stems
    monkeypatch.setattr(causal, "generate", lambda *a: shared_places.append(a[-1]) or generate(*a))
    monkeypatch.setattr(causal, "read_stems", lambda *a: stems_read.append(a) or read_stems(*a))
    found = against_alone(load(source, scanned=scanned))
    assert found["apart"] < 1e-4 and found["same_greedy"]
    assert len(stems_read) == 2 and np.max(shared_places) >= 192
