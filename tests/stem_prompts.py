"""Prompts with long shared beginnings, and what a model makes of them together and alone."""

import numpy as np
import tiny

from zsg_jax.records import Request


def requests_with_stems(seed, groups, count, stem_length, longest_own, longest_option=3):
    """In each group, the first request has only part of the stem."""
    draws = np.random.default_rng(seed)

    def ids(length):
        return tuple(draws.integers(3, tiny.VOCABULARY_SIZE - 3, length).tolist())

    found = []
    for group in range(groups):
        stem = ids(stem_length - 7 * group)
        for number in range(count):
            own = ids(draws.integers(1, longest_own + 1))
            options = tuple(ids(draws.integers(1, longest_option + 1)) for _ in range(3))
            found.append(Request((stem if number else stem[:70]) + own, options))
    return found


def against_alone(scorer):
    """A prompt that is alone has no stem, and that way is held against PyTorch elsewhere."""
    requests = requests_with_stems(0, 2, 200, 190, 30)
    assert any(step.stems for step in scorer.engine.schedule(requests))
    inputs, options = zip(*requests, strict=True)
    together = scorer.score_ids(inputs, options)
    chosen = range(0, len(requests), 20)
    alone = [scorer.score_ids([inputs[n]], [options[n]])[0] for n in chosen]
    inputs = [ids for ids in inputs[:200] if len(ids) > 192][:16]
    greedy = scorer.generate_ids(inputs, 6)
    return {
        "apart": float(np.abs(np.subtract([together[n] for n in chosen], alone)).max()),
        "same_greedy": greedy == [scorer.generate_ids([ids], 6)[0] for ids in inputs],
    }
