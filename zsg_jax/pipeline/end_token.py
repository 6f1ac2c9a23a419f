"""Asks a checkpoint whether it wants the end token on inputs. The wrong choice ruins a result.

A model that was tuned one way puts more of its probability on a task's options when it is asked
that way. No label is read. Where it answers the user's prompts neither way, built-in ones decide.
"""

import itertools
import json
import math
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from zsg_jax.pipeline.formats import EndToken, PromptFormat, T5Format
from zsg_jax.pipeline.preparation import Prepared
from zsg_jax.records import Prompt
from zsg_jax.scoring import cluster
from zsg_jax.scoring.engine import Engine, NotFiniteError, summed
from zsg_jax.settings import ModelSettings
from zsg_jax.storage import read_bytes, write_bytes

SAMPLE = 48
# The probability of giving any of its options: from which on a model answers a prompt at all, and
# from which on it does so as only a model that was tuned for such prompts does.
ANSWERS, TUNED = 0.25, 0.95
# A gain is clear from two standard errors on. A lone prompt has none, and must gain this much.
LONE_GAIN = 0.2
# From this many answered prompts on, a gain that is not clear still counts for the token.
MANY = 8
# How much likelier the probes' answers must become, as a mean probability per token: to speak for
# the token, and to overrule prompts that the model was not tuned for.
PROBE_MARGIN, OVERRULING_MARGIN = 0.1, 0.3
# Easy questions in the manners of Flan and of T5 1.0, written for this purpose.
PROBES = (
    ("Is fire hot? Answer yes or no.", "yes"),
    ("Can a stone swim? Answer yes or no.", "no"),
    ("Review: The room was dirty and cold. Is this review positive or negative?", "negative"),
    ("Mia keeps her bicycle in the shed. Where does Mia keep her bicycle?", "in the shed"),
    ("Which of these is an animal: table, horse or cloud?", "horse"),
    ("Which of these is a colour: seven, river or green?", "green"),
    ("translate English to German: The house is small.", "Das Haus ist klein."),
    ("translate English to German: The dog is old", "Der Hund ist alt"),
    ("question: Who baked the bread? context: The bread was baked by Omar", "Omar"),
    ("question: What did Lena buy? context: At the market Lena bought apples", "apples"),
    ("question: Where is the key? context: He left the key in the garage", "in the garage"),
    ("question: When did the parcel come? context: The parcel came on Friday", "Friday"),
)


def decide(engine: Engine, format: PromptFormat, prepared: Sequence[Prepared]) -> EndToken:
    """Without any prompt that has options, the decision is provisional."""
    prompts = _sample(prepared)
    try:
        with_end, without = (
            _options_probability(engine, format, prompts, e) for e in (True, False)
        )
        found = weigh(with_end, without, lambda: _probed(engine, format))
    except NotFiniteError:  # The user's own prompts will fail too, and can then be named.
        found = EndToken(False, "the model's scores are not finite")
    return found._replace(is_provisional=not prompts)


def weigh(
    with_end: Float[np.ndarray, " prompts"],
    without: Float[np.ndarray, " prompts"],
    probe: Callable[[], tuple[float, float]],
) -> EndToken:
    """From the probability of each prompt's options and, if that is not enough, of the probes."""
    answered = np.maximum(with_end, without) >= ANSWERS
    own = None
    if count := answered.sum():
        gains = np.log(with_end[answered] + 1e-9) - np.log(without[answered] + 1e-9)
        is_clear = abs(gains.mean()) >= 2 * gains.std() / math.sqrt(count) + LONE_GAIN / count**2
        reason = _reason(
            "your prompts' options", with_end[answered].mean(), without[answered].mean()
        )
        # Tuning blunts the probes, which then say no. So they are not asked against a gain.
        if gains.mean() > 0 and (is_clear or count >= MANY):
            return EndToken(True, reason)
        own = EndToken(False, reason) if is_clear else None
    if own and without.mean() >= TUNED:
        return own
    probes_with_end, probes_without = probe()
    margin = probes_with_end - probes_without
    if own and margin < OVERRULING_MARGIN:
        return own
    reason = _reason(
        "the right answers to some easy built-in questions", probes_with_end, probes_without
    )
    return EndToken(margin >= PROBE_MARGIN, reason)


class KeptDecisions:
    """A run folder's decisions, by the weights that they were made for."""

    def __init__(self, folder: Path):
        self._file = folder / "end_token.json"
        saved = read_bytes(self._file) if cluster.is_leader() and self._file.exists() else b"{}"
        self._kept = json.loads(cluster.from_leader(saved))

    def find(self, weights: str, other_steps: Sequence[str]) -> EndToken | None:
        """For these weights or, in a sweep that has grown, for another of its steps."""
        of_sweep = (kept for kept in self._kept.values() if kept["model"] in other_steps)
        kept = self._kept.get(weights) or next(of_sweep, None)
        return EndToken(kept["input_eos"], kept["reason"]) if kept else None

    def add(self, weights: str, model: str, end_token: EndToken) -> None:
        kept = {"model": model, "input_eos": end_token.is_added, "reason": end_token.reason}
        if cluster.is_leader() and self._kept.get(weights) != kept:
            write_bytes(self._file, json.dumps(self._kept | {weights: kept}, indent=1).encode())


def _sample(prepared: Sequence[Prepared]) -> list[Prompt]:
    """The first prompts of groups from all over the job."""
    groups = [group for group in prepared if group.is_text and group.longest_option]
    groups = groups[:: max(1, math.ceil(len(groups) / SAMPLE))]
    firsts = (itertools.islice(group.items, SAMPLE // len(groups)) for group in groups)
    return [prompt for items in firsts for prompt, _ in items]


def _options_probability(
    engine: Engine, format: PromptFormat, prompts: list[Prompt], is_added: bool
) -> Float[np.ndarray, " prompts"]:
    requests = map(format.with_end_token(EndToken(is_added, "")).request, prompts)
    distinct = (each._replace(options=tuple(dict.fromkeys(each.options))) for each in requests)
    return np.array([np.exp(scores).sum() for scores in engine.score(distinct, summed)])


def _probed(engine: Engine, format: PromptFormat) -> tuple[float, float]:
    """With the token, and without."""
    uncut = T5Format(format.vocabulary, ModelSettings(max_input_tokens=256))

    def answers_probability(is_added: bool) -> float:
        asking = uncut.with_end_token(EndToken(is_added, ""))
        requests = [asking.request(Prompt(text, (answer,))) for text, answer in PROBES]
        by_token = engine.score(requests, lambda _, scores: statistics.fmean(scores[0]))
        return statistics.fmean(map(math.exp, by_token))

    return answers_probability(True), answers_probability(False)


def _reason(what: str, with_end: float, without: float) -> str:
    return (
        f"chosen by trying both: the model gives {what} a probability of {with_end:.1%} with the "
        f"token, and {without:.1%} without"
    )
