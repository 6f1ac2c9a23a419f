"""How a GPT-2 that was trained on labels reads a prompt."""

from collections.abc import Sequence

from zsg_jax.checkpoints.vocabulary import Vocabulary
from zsg_jax.models.config import Gpt2Config
from zsg_jax.pipeline.formats import TITLE_SEQUENCE_TOKENS, CausalFormat
from zsg_jax.records import Prompt, Tokens
from zsg_jax.settings import ModelSettings
from zsg_jax.text.questions import BEFORE_ANSWER, BEFORE_TEXT, as_prompt, split_prompt

QUOTE = ' "'


class LabelFormat(CausalFormat):
    """The question as the stock model reads it, so that training starts from all that it knows.

    The answer stands in quotes, as the listed options do, which makes copying one easier to
    learn. A text that is too long loses its end."""

    def __init__(self, vocabulary: Vocabulary, settings: ModelSettings, config: Gpt2Config):
        super().__init__(vocabulary, settings, min(TITLE_SEQUENCE_TOKENS, config.positions))

    def answer(self, generated: Sequence[int]) -> str:
        return super().answer(generated).removesuffix(QUOTE)

    def _tokenised_option(self, text: str) -> Tokens:
        return (*super()._tokenised_option(text), *self.vocabulary.encode(QUOTE), self.end_id)

    def _tokenised_input(self, prompt: Prompt) -> Tokens:
        asked = as_prompt(*split_prompt(prompt.input, prompt.options))
        return super()._tokenised_input(prompt._replace(input=asked + QUOTE))

    def _cut_text(self, tokens: Tokens, room: int) -> Tokens:
        opening, closing = (
            tuple(self.vocabulary.encode(p)) for p in (BEFORE_TEXT, BEFORE_ANSWER + QUOTE)
        )
        starts = (at for at in range(len(tokens)) if tokens[at : at + len(opening)] == opening)
        split = next(starts, 0)
        question, text = tokens[:split], tokens[split : -len(closing)]
        room = max(0, room - len(closing))
        # A very long list of choices must still leave a quarter of the room to the text.
        text = text[: max(room // 4, room - len(question))]
        return question[: room - len(text)] + text + closing
