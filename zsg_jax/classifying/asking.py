"""The one prompt that a piece of text gets, and the correction of the scores that come back.

The constants were chosen for flan-t5-base on the development sets of benchmarks/class_sets.py.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import log_softmax

from zsg_jax.classifying.classes import Class
from zsg_jax.errors import ZsgError
from zsg_jax.pipeline.formats import PromptFormat
from zsg_jax.pipeline.methods import Lead, Rank, Seen
from zsg_jax.pipeline.scorer import Scorer
from zsg_jax.records import Prompt
from zsg_jax.scoring.engine import NotFiniteError, summed
from zsg_jax.text.labels import label_key
from zsg_jax.text.questions import NONE_OF_THE_ABOVE, as_prompt, quoted_list, text_span

# They are about nothing, so whichever class the model prefers for them, it prefers for its name.
# The user's own rows would not do: where most are of one class, that would pass for a bias.
NEUTRAL_TEXTS = (
    "I have a question about this.",
    "Here is what happened last week.",
    "Which of the following is true?",
    "Has anyone else noticed this?",
    "There are several things to say about it.",
    "Thanks for reading, and let me know what you think.",
    "N/A",
    "Please see the details below.",
    "It was not what I had expected.",
    "How does this work?",
)
# Corrected scores are divided by it. Otherwise the model is far surer than it is right.
TEMPERATURE = 2.0
# The model would sooner give any class than "none of the above", so a class must lead by this.
HEAD_START_OF_NONE = 3.0
# For an end token that is not decided yet, and for a text that has more tokens within the prompt.
SPARE_TOKENS = 4


class Question:
    """It lists the classes with their descriptions. Only their names are options."""

    def __init__(self, wording: str, classes: Sequence[Class]):
        self.options = tuple(each.name for each in classes)
        listed = (
            quoted_list([name]) + (f" ({description})" if description else "")
            for name, description in classes
        )
        # A title-trained model takes the prompt's first line for its question.
        self.text = " ".join([wording, *" , ".join(listed).splitlines()])

    def about(self, text: str, place: str = "") -> Prompt:
        values = (text_span(self.text, text),)
        return Prompt(as_prompt(self.text, text), self.options, place=place, values=values)

    def room(self, format: PromptFormat) -> int:
        """The tokens that are left for a text. Refuses a question that leaves too few."""
        bare = format.tokenise(self.about(""))
        whole = format.input_room(min(max(map(len, bare.options)), format.max_target))
        overlong = self.about("a " * whole)
        format.is_too_long(overlong, format.tokenise(overlong))
        return max(1, whole - len(bare.input) - SPARE_TOKENS)


@dataclass(frozen=True)
class CorrectedRank(Rank):
    """Ranks as `Rank` does. In bfloat16, a call is close if it is so once it is corrected."""

    several: bool = field(default=False, repr=False)
    # Each option's, which is taken from its score.
    bias: Float[np.ndarray, " options"] | float = field(default=0.0, repr=False)
    temperature: float = field(default=1.0, repr=False)

    def leads(self, seen: Seen, results: list[Any], choosing: list[Any]) -> Iterator[Lead]:
        scores, chosen = (np.subtract(each[0], self.bias).tolist() for each in (results, choosing))
        if not self.several:
            yield from super().leads(seen, [scores], [chosen])
            return
        (request,) = seen.requests
        for number, option in enumerate(request.options[:-1]):
            pair = seen._replace(requests=[request._replace(options=(option, request.options[-1]))])
            yield from super().leads(
                pair, [[scores[number], scores[-1]]], [[chosen[number], chosen[-1]]]
            )

    def log_probabilities(
        self, scores: Float[np.ndarray, "pieces options"]
    ) -> Float[np.ndarray, "decisions answers"]:
        """Of a text's one decision among the classes or, where it may have several, of yes and no
        for each class. The last option is then "none of the above", which stands for no."""
        corrected = (scores - self.bias) / self.temperature
        if not self.several:
            return log_softmax(corrected.mean(axis=0, keepdims=True), axis=-1)
        # A text has a class if any of its pieces has.
        leads = (corrected[:, :-1] - corrected[:, -1:]).max(axis=0)
        return log_softmax(np.stack([leads, np.zeros_like(leads)], axis=-1), axis=-1)


def corrected_rank(scorer: Scorer, question: Question, *, several: bool) -> CorrectedRank:
    requests = [scorer.format.request(question.about(text)) for text in NEUTRAL_TEXTS]
    try:
        bias = np.mean(list(scorer.surest_engine().score(requests, summed)), axis=0)
    except NotFiniteError as error:
        raise ZsgError(f"The prompt {error}") from error
    bias[[label_key(name) == NONE_OF_THE_ABOVE for name in question.options]] -= HEAD_START_OF_NONE
    return CorrectedRank(several, bias, TEMPERATURE)
