"""What a model reads around an input: a start token, UL2's mode and sentinel, or a chat's turns."""

import re
from collections.abc import Callable, Sequence

from zsg_jax.checkpoints.vocabulary import Vocabulary
from zsg_jax.errors import ZsgError
from zsg_jax.records import Tokens
from zsg_jax.scoring.option_tree import shared_length
from zsg_jax.settings import ModelSettings

SENTINEL = "<extra_id_0>"
# Stands for a message, to find what a chat template puts around it.
MESSAGE = "7Zsg7"
# Unicode keeps this code point from ever being a character. Only spellings with it are control
# tokens, and no prompt may hold it.
MARK = "\U0010fffe"


class Frame:
    """The tokenizer's start token, if it has one."""

    # The flag that asked for it.
    flag: str | None = None
    # What an option begins with, and what ends a generated answer beside the model's end tokens.
    before_option: Tokens = ()
    stop_ids: Tokens = ()

    def __init__(self, vocabulary: Vocabulary):
        self.vocabulary = vocabulary
        self.head: Tokens = vocabulary.start_ids
        self.tail: Tokens = ()

    def around(self, text: str) -> Tokens:
        return self.vocabulary.start_ids + tuple(self.vocabulary.encode(text))

    def option(self, text: str) -> Tokens:
        """An option as a text of its own, which it is for an encoder's decoder."""
        return tuple(self.vocabulary.encode(text))

    def reply(self, text: str) -> Tokens:
        """An option as a decoder alone goes on with it: after a space, or its own white space."""
        spaced = text if text[:1].isspace() else f" {text}"
        return _continuation(self.vocabulary.encode, "a", spaced)

    def parts(self, tokens: Tokens) -> tuple[Tokens, Tokens, Tokens]:
        """The frame's head, the text and the frame's tail. A token of both counts as text."""
        start = shared_length(self.head, tokens)
        end = len(tokens) - shared_length(self.tail[::-1], tokens[start:][::-1])
        return tokens[:start], tokens[start:end], tokens[end:]

    def answer(self, generated: Sequence[int]) -> str:
        return self.vocabulary.decode(generated)


class DenoisingFrame(Frame):
    """As UL2 was trained: a mode comes first, and a sentinel stands for the text to be written."""

    def __init__(self, vocabulary: Vocabulary, mode: str | None, has_sentinel: bool):
        super().__init__(vocabulary)
        self.flag = "--mode-prefix" if mode else "--sentinel"
        self._prefix = f"{mode.strip()} " if mode else ""
        self.head += tuple(vocabulary.encode(self._prefix.strip()))
        if has_sentinel:
            self.tail = self.before_option = tuple(vocabulary.encode(SENTINEL))
            if len(self.tail) != 1:
                raise ZsgError(f"--sentinel is given, but the vocabulary has no token {SENTINEL}.")

    def around(self, text: str) -> Tokens:
        tokens = super().around(self._prefix + text)
        # A template may have put the sentinel at its own gap.
        return tokens if set(self.tail) <= set(tokens) else tokens + self.tail

    def answer(self, generated: Sequence[int]) -> str:
        text = super().answer(generated)
        if not self.before_option:
            return text
        return re.split(r"<extra_id_\d+>", text.strip().removeprefix(SENTINEL))[0]


class ChatFrame(Frame):
    """The input is a user's turn, and an option the beginning of the assistant's.

    A chat is tokenised whole, as transformers does it, but with other spellings for the template's
    control tokens. Their usual spellings, in a user's text, are then only text.
    """

    flag = "--chat-template"

    def __init__(self, vocabulary: Vocabulary):
        super().__init__(vocabulary)
        if not (template := vocabulary.chat_template):
            raise ZsgError("--chat-template is given, but the model's tokenizer has none.")
        self._template = template
        asked, answered = template.rendered(MESSAGE), template.rendered(MESSAGE, MESSAGE)
        if asked.count(MESSAGE) != 1:
            raise ZsgError("The checkpoint's chat template does not print a message exactly once.")
        self._before, self._after = asked.split(MESSAGE)
        controls = [t for t in vocabulary.added if t.special or template.spells(t.content)]
        self._control_ids = {token.id for token in controls} - {vocabulary.unknown_id}
        used = [token for token in controls if token.content in asked + answered]
        stand_ins = [
            token._replace(id=vocabulary.size + n, content=f"{MARK}{n}{MARK}", special=False)
            for n, token in enumerate(used)
        ]
        pairs = list(zip(used, stand_ins, strict=True))
        self._real_ids = {stand_in.id: token.id for token, stand_in in pairs}
        self._spellings = {token.content: stand_in.content for token, stand_in in pairs}
        self._marking = vocabulary.changed(stand_ins, {token.id for token in controls})
        self._opening, self._closing = self._marked(self._before), self._marked(self._after)
        self.head, self.tail = self._encoded(self._opening), self._encoded(self._closing)

        until_reply, _, after_reply = answered.rpartition(MESSAGE)
        gap = until_reply.removeprefix(asked)
        self._gap = gap if gap.isspace() else ""
        ending = self._encoded(self._marked(after_reply))
        self.stop_ids = tuple(token for token in ending if token in self._control_ids)[:1]

    def around(self, text: str) -> Tokens:
        chat = self._template.rendered(_without_mark(text))
        if not (chat.startswith(self._before) and chat.endswith(self._after)):
            raise ZsgError("the chat template frames this input otherwise than others")
        # The template may have trimmed it.
        message = chat[len(self._before) : len(chat) - len(self._after)]
        return self._encoded(self._opening + message + self._closing)

    def option(self, text: str) -> Tokens:
        return self._encoded(_without_mark(text))

    def reply(self, text: str) -> Tokens:
        gap = "" if text[:1].isspace() else self._gap
        return _continuation(self._encoded, self._closing, gap + _without_mark(text))

    def _marked(self, text: str) -> str:
        longest_first = sorted(self._spellings, key=len, reverse=True)
        if not longest_first:
            return text
        pattern = "|".join(map(re.escape, longest_first))
        return re.sub(pattern, lambda found: self._spellings[found[0]], text)

    def _encoded(self, marked: str) -> Tokens:
        ids = self._marking.encode(marked)
        if spelt := self._control_ids.intersection(ids):
            piece = self.vocabulary.piece(min(spelt))
            raise ZsgError(f"the tokenizer makes the control token {piece!r} out of plain text")
        return tuple(self.vocabulary.checked([self._real_ids.get(each, each) for each in ids]))


def _without_mark(text: str) -> str:
    if MARK in text:
        raise ZsgError("the text has the code point U+10FFFE, which is not a character")
    return text


def _continuation(encode: Callable[[str], Sequence[int]], before: str, text: str) -> Tokens:
    """The tokens of `text` where it follows `before`. On its own, Llama 2's and Mistral's
    tokenizers would put a further space in front of it."""
    first, both = encode(before), encode(before + text)
    return tuple(both[len(first) :] if both[: len(first)] == first else encode(text))


def frame_for(vocabulary: Vocabulary, settings: ModelSettings) -> Frame:
    is_denoising = settings.mode_prefix or settings.sentinel
    if settings.chat_template and is_denoising:
        raise ZsgError("--chat-template does not go with --mode-prefix or --sentinel.")
    if settings.chat_template:
        return ChatFrame(vocabulary)
    if is_denoising:
        return DenoisingFrame(vocabulary, settings.mode_prefix, settings.sentinel)
    return Frame(vocabulary)
