"""How each kind of model reads a prompt: its tokens, and what a cut takes away.

A format tokenises a prompt when it is prepared, and cuts it when it is run: only the loaded model
may be able to say whether an end token has to fit in too.
"""

import abc
import bisect
import copy
import functools
from collections.abc import Sequence
from typing import NamedTuple, Self

from zsg_jax.checkpoints.generation_config import Generation
from zsg_jax.checkpoints.vocabulary import Vocabulary
from zsg_jax.errors import ZsgError
from zsg_jax.grading import grade
from zsg_jax.models.config import Gpt2Config
from zsg_jax.pipeline.frames import frame_for
from zsg_jax.records import Cut, Prompt, Request, Tokens
from zsg_jax.settings import ModelSettings
from zsg_jax.text.questions import split_prompt

TITLE_SEQUENCE_TOKENS = 512
LEAST_SHARE_OF_VALUES = 1 / 8


class EndToken(NamedTuple):
    """Whether inputs get the end token, and why."""

    is_added: bool
    reason: str
    # Made without the user's prompts, which may still change it.
    is_provisional: bool = False


class PromptFormat(abc.ABC):
    """How a kind of model reads a prompt: its tokens, and what a cut takes away."""

    # None until it is decided. Until then no end token is added.
    end_token: EndToken | None = None
    generation = Generation()
    # What stands around each option's own tokens.
    option_start: Tokens = ()
    option_ending: Tokens = ()

    def __init__(self, vocabulary: Vocabulary, settings: ModelSettings):
        self.vocabulary = vocabulary
        self.frame = frame_for(vocabulary, settings)
        self.max_input = settings.max_input_tokens
        self.max_target = settings.max_target_tokens
        # Most templates have the same options in every row, and most rows under every template.
        self._option = functools.lru_cache(maxsize=1 << 16)(self._tokenised_option)
        self._options = functools.lru_cache(maxsize=256)(self._tokenised_options)

    @property
    def end_id(self) -> int:
        return self.vocabulary.end_id

    @property
    def settled_end_token(self) -> EndToken | None:
        return None if self.end_token and self.end_token.is_provisional else self.end_token

    def with_end_token(self, end_token: EndToken) -> Self:
        decided = copy.copy(self)
        decided.end_token = end_token
        return decided

    def tokenise(self, prompt: Prompt) -> Request:
        options = self._options(prompt.options)
        if prompt.no_end_token and self.option_ending:
            options = tuple(option[: -len(self.option_ending)] for option in options)
        return Request(self._tokenised_input(prompt), options)

    def with_fitting_shots(
        self, prompt: Prompt, tokenised: Request, new_tokens: int = 0
    ) -> tuple[Prompt, Request]:
        """Shots go whole, the last first, until the input fits or none is left."""
        if not prompt.shots:
            return prompt, tokenised
        room = self._room(prompt, tokenised, new_tokens)
        if len(tokenised.input) <= room:
            return prompt, tokenised
        tokens = functools.cache(lambda kept: self._tokenised_input(prompt.with_first_shots(kept)))
        kept = bisect.bisect_right(range(1, len(prompt.shots)), room, key=lambda n: len(tokens(n)))
        return prompt.with_first_shots(kept), tokenised._replace(input=tokens(kept))

    def can_write(self, prompt: Prompt, tokenised: Request) -> bool:
        """Whether the vocabulary can spell a right answer to a free-text prompt."""
        start = len(self.option_start)
        own = (
            option[start : len(option) - len(self.option_ending)] for option in tokenised.options
        )
        grades = (grade(self.answer(each), prompt.references, str(prompt.match)) for each in own)
        return any(each.matched is not None for each in grades)

    def is_too_long(self, prompt: Prompt, tokenised: Request) -> bool:
        """Refuses a prompt that cannot be cut to fit."""
        longest = 0 if prompt.match else max(map(len, tokenised.options), default=0)
        room = self._room(prompt, tokenised)
        if prompt.values is not None and longest > self.max_target:
            raise ZsgError(
                f"an option has {longest:,} tokens, over the limit of {self.max_target:,}. Raise "
                "--max-target-tokens"
            )
        if prompt.values is not None and len(tokenised.input) > room:
            self._fixed_tokens(prompt, room)
        elif len(tokenised.input) > room:
            self._cut_input(tokenised.input, room)
        return longest > self.max_target or len(tokenised.input) > room

    def cut(
        self, prompt: Prompt, tokenised: Request, new_tokens: int = 0
    ) -> tuple[Request, Cut | None]:
        """What the model sees, with room to generate `new_tokens`, and what it does not."""
        if prompt.match:  # The model never sees the references.
            tokenised = tokenised._replace(options=())
        prompt, tokenised = self.with_fitting_shots(prompt, tokenised, new_tokens)
        options = tuple(option[: self.max_target] for option in tokenised.options)
        room = self._room(prompt, tokenised, new_tokens)
        tokens, text, cut = tokenised.input, prompt.input, None
        if len(tokens) > room and prompt.values is not None:
            text, tokens = self._cut_values(prompt, len(tokens), room)
        elif len(tokens) > room:
            tokens = self._cut_input(tokens, room)
            text = self.vocabulary.decode(tokens)
        if len(tokenised.input) > room or options != tokenised.options:
            of_options = sum(map(len, tokenised.options)) - sum(map(len, options))
            cut = Cut(len(tokenised.input) - len(tokens), of_options, text)
        if self.end_token and self.end_token.is_added:
            tokens += (self.end_id,)
        return Request(tokens, options), cut

    def request(self, prompt: Prompt) -> Request:
        """Both steps at once."""
        return self.cut(prompt, self.tokenise(prompt))[0]

    def answer(self, generated: Sequence[int]) -> str:
        return self.frame.answer(generated).strip()

    @abc.abstractmethod
    def input_room(self, longest_option: int, limit: int | None = None) -> int:
        """`limit` takes the place of the format's own."""

    @abc.abstractmethod
    def _tokenised_option(self, text: str) -> Tokens: ...

    @abc.abstractmethod
    def _cut_text(self, tokens: Tokens, room: int) -> Tokens: ...

    def _room(self, prompt: Prompt, tokenised: Request, new_tokens: int = 0) -> int:
        options = () if prompt.match else tokenised.options
        longest = min(max(map(len, options), default=0), self.max_target)
        return self.input_room(max(longest, new_tokens), prompt.max_input_tokens)

    def _cut_input(self, tokens: Tokens, room: int) -> Tokens:
        head, text, tail = self.frame.parts(tokens)
        if (framing := len(head) + len(tail)) >= room:
            raise ZsgError(
                f"the tokens around the input take {framing:,} of {room:,}, which leaves no room "
                "for the text. Raise --max-input-tokens"
            )
        return head + self._cut_text(text, room - framing) + tail

    def _cut_values(self, prompt: Prompt, length: int, room: int) -> tuple[str, Tokens]:
        """Searches for the most characters that each value may keep. Shorter ones stay whole."""
        fitting, tokens = 0, self._fixed_tokens(prompt, room)
        too_many = max(end - start for start, end in prompt.values or ())
        while too_many - fitting > 1 and len(tokens) < room:
            # Tokens grow about evenly with characters, so few tries are needed.
            share = (room - len(tokens)) / (length - len(tokens))
            tried = fitting + max(1, int(min(max(share, 0.05), 0.95) * (too_many - fitting)))
            found = self._tokenised_input(_with_values_of(prompt, tried))
            if len(found) <= room:
                fitting, tokens = tried, found
            else:
                too_many, length = tried, len(found)
        return _with_values_of(prompt, fitting).input, tokens

    def _fixed_tokens(self, prompt: Prompt, room: int) -> Tokens:
        """The input without its values, which must leave them a useful share of the room."""
        bare = _with_values_of(prompt, 0)
        tokens = self._tokenised_input(bare) if bare.input.strip() else self.frame.around("")
        if len(tokens) > room * (1 - LEAST_SHARE_OF_VALUES):
            limit = prompt.max_input_tokens or self.max_input
            advice = "Raise --max-input-tokens, or use" if room >= limit - 1 else "Use"
            raise ZsgError(
                f"the wording and the options that it lists take {len(tokens):,} tokens of "
                f"{room:,}, which leaves too little room for the text. {advice} a shorter wording "
                "or fewer classes"
            )
        return tokens

    def _tokenised_input(self, prompt: Prompt) -> Tokens:
        tokens = self.frame.around(prompt.input)
        _refuse_empty(self.frame.parts(tokens)[1], "the input", prompt.input)
        return tokens

    def _tokenised_options(self, options: tuple[str, ...]) -> tuple[Tokens, ...]:
        return tuple(map(self._option, options))


class T5Format(PromptFormat):
    """T0's: an input loses its end, but keeps an end token. An option may lose its end token."""

    def __init__(self, vocabulary: Vocabulary, settings: ModelSettings):
        super().__init__(vocabulary, settings)
        self.option_start = vocabulary.start_ids
        # In a chat, an option ends as the assistant's turn does.
        self.option_ending = self.frame.stop_ids or (self.end_id,)
        if settings.chat_template and settings.input_eos == "auto":
            self.end_token = EndToken(False, "the chat template ends them")

    def _tokenised_option(self, text: str) -> Tokens:
        _refuse_empty(tokens := self.frame.option(text), "an option", text)
        return self.option_start + self.frame.before_option + tokens + self.option_ending

    def input_room(self, longest_option: int, limit: int | None = None) -> int:
        limit = limit or self.max_input
        return limit - 1 if self.end_token and self.end_token.is_added else limit

    def _cut_text(self, tokens: Tokens, room: int) -> Tokens:
        return tokens[:room]


class T5GemmaFormat(T5Format):
    """Inputs are as the tokenizer makes them. The decoder brings its own start token."""

    def __init__(self, vocabulary: Vocabulary, settings: ModelSettings):
        super().__init__(vocabulary, settings)
        self.option_start = ()
        if not self.end_token and settings.input_eos == "auto":
            self.end_token = EndToken(vocabulary.ends_texts, "as the tokenizer has it")


class CausalFormat(PromptFormat):
    """The prompt, then a space and the option. A prompt that is too long loses its beginning."""

    end_token: EndToken | None = EndToken(False, "a causal model")

    def __init__(self, vocabulary: Vocabulary, settings: ModelSettings, context: int):
        if settings.input_eos == "yes":
            raise ZsgError("--input-eos yes is for T5. A decoder goes on from its last token.")
        if settings.mode_prefix or settings.sentinel:
            raise ZsgError("--mode-prefix and --sentinel are for UL2 and T5, not for a decoder.")
        super().__init__(vocabulary, settings)
        self._is_chat = settings.chat_template
        self.context = context
        self.max_target = min(self.max_target, context // 2)

    def input_room(self, longest_option: int, limit: int | None = None) -> int:
        return min(limit or self.max_input, self.context - longest_option)

    def answer(self, generated: Sequence[int]) -> str:
        """A model that was never taught to stop goes on writing. Its first line is its answer."""
        return super().answer(generated).partition("\n")[0].strip()

    def _tokenised_input(self, prompt: Prompt) -> Tokens:
        """White space at its end would come before the option's own, except in a chat."""
        text = prompt.input if self._is_chat else prompt.input.rstrip()
        return super()._tokenised_input(prompt._replace(input=text))

    def _tokenised_option(self, text: str) -> Tokens:
        _refuse_empty(tokens := self.frame.reply(text), "an option", text)
        return tokens

    def _cut_text(self, tokens: Tokens, room: int) -> Tokens:
        return tokens[-room:]


class TitleFormat(CausalFormat):
    """Puri and Catanzaro's three segments. A text that is too long loses its end."""

    # Training may set a limit of its own.
    max_text_tokens: int | None = None

    def __init__(self, vocabulary: Vocabulary, settings: ModelSettings, config: Gpt2Config):
        super().__init__(vocabulary, settings, min(TITLE_SEQUENCE_TOKENS, config.positions))
        self.markers, self.option_ending = config.markers, (self.end_id,)

    def _tokenised_option(self, text: str) -> Tokens:
        return (*super()._tokenised_option(text), *self.option_ending)

    def _segments(self, question: Sequence[int], text: Sequence[int]) -> Tokens:
        to_question, to_text, to_answer = self.markers
        return (to_question, *question, self.end_id, to_text, *text, self.end_id, to_answer)

    def _tokenised_input(self, prompt: Prompt) -> Tokens:
        question, text = map(self.vocabulary.encode, split_prompt(prompt.input, prompt.options))
        return self._segments(question, text[: self.max_text_tokens])

    def _cut_input(self, tokens: Tokens, room: int) -> Tokens:
        split = tokens.index(self.markers[1])
        question, text = tokens[1 : split - 1], tokens[split + 1 : -2]
        room = max(0, room - len(self._segments((), ())))
        # A very long list of choices must still leave a quarter of the room to the text.
        text = text[: max(room // 4, room - len(question))]
        return self._segments(question[: room - len(text)], text)


def _refuse_empty(tokens: Tokens, name: str, text: str) -> None:
    if not tokens:
        raise ZsgError(f"{name}, {text[:40]!r}, has no tokens in the model's vocabulary")


def _with_values_of(prompt: Prompt, characters: int) -> Prompt:
    """The prompt with no value longer than that."""
    parts, position = [], 0
    for start, end in prompt.values or ():
        parts.append(prompt.input[position : min(end, start + characters)])
        position = end
    return prompt._replace(input="".join(parts) + prompt.input[position:])
