"""Asks a checkpoint whether it wants the end token on inputs. The wrong choice ruins a result."""

import math
import statistics

from zsg_jax.pipeline.preparation import EndToken, T5Format
from zsg_jax.pipeline.scorer import Scorer
from zsg_jax.records import Prompt
from zsg_jax.scoring.engine import NotFiniteError
from zsg_jax.settings import ModelSettings

# How much likelier the probes' answers must become, as a mean probability per token.
MARGIN = 0.1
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


def decide_by_probes(scorer: Scorer) -> EndToken:
    uncut = T5Format(scorer.format.vocabulary, ModelSettings(max_input_tokens=256))

    def mean_probability(is_added: bool) -> float:
        format = uncut.with_end_token(EndToken(is_added, ""))
        requests = [format.request(Prompt(text, (answer,))) for text, answer in PROBES]
        by_token = scorer.engine.score(requests, lambda _, scores: statistics.fmean(scores[0]))
        try:
            return statistics.fmean(map(math.exp, by_token))
        except NotFiniteError:
            return 0.0  # The user's own prompts will fail too, and can be named.

    without, with_end = mean_probability(False), mean_probability(True)
    measured = f"probes score {with_end:.2f} with it and {without:.2f} without"
    return EndToken(with_end - without >= MARGIN, measured)
