"""Text to token ids and back. No vocabulary here adds a start or an end token by itself."""

import abc
import hashlib
import json
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import Any, Protocol

from zsg_jax.checkpoints.tokenizer_files import AddedToken
from zsg_jax.errors import ZsgError
from zsg_jax.records import Fields, Tokens, fingerprint
from zsg_jax.text.chat_template import ChatTemplate

# Put before a spelling, it keeps any text from matching it.
UNSPELLABLE = "\U0010ffff\0"


class Vocabulary(abc.ABC):
    # With its added tokens.
    size: int
    added: Sequence[AddedToken] = ()
    unknown_id: int | None = None
    end_id: int
    # What the tokenizer itself would put before a text.
    start_ids: Tokens = ()
    # Whether it would put the end token after one.
    ends_texts = True
    chat_template: ChatTemplate | None = None
    # Empty where the model has no vocabulary.
    fingerprint: str
    # The rows of the model's embedding. A tokenizer may have tokens that the model lacks.
    rows: int | None = None

    def encode(self, text: str) -> list[int]:
        return self.checked(self._encode(text))

    def checked(self, ids: list[int]) -> list[int]:
        if self.rows and self.size > self.rows and max(ids, default=0) >= self.rows:
            raise ZsgError(
                f"the token {self.piece(max(ids))!r} has the id {max(ids)}, but the model's "
                f"embedding has only {self.rows:,} rows. Was it resized after tokens were added?"
            )
        return ids

    @abc.abstractmethod
    def _encode(self, text: str) -> list[int]: ...

    @abc.abstractmethod
    def changed(self, more: list[AddedToken], as_text: set[int]) -> "Vocabulary":
        """With `more` added tokens, and with the spellings of those in `as_text` as text too."""

    @abc.abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """Without start, end and padding tokens. Other added tokens are spelt out."""

    @abc.abstractmethod
    def piece(self, token_id: int) -> str: ...


class NoVocabularyError(ZsgError):
    """It is no prompt's fault."""


class NoVocabulary(Vocabulary):
    """A model without one still takes token ids. Any use of text says why there is none."""

    size, fingerprint = 0, ""

    def __init__(self, reason: str, end_id: int):
        self.reason, self.end_id = reason, end_id

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise NoVocabularyError(self.reason)

    _encode = changed = decode = piece = _refuse


class TokenizerJson(Vocabulary):
    """The tokenizers library, on the content of a tokenizer.json."""

    def __init__(
        self, saved: Fields, added: list[AddedToken], as_text: Collection[int], end_id: int
    ):
        """The spellings of the added tokens in `as_text` are ordinary text."""
        import tokenizers

        saved = saved | {"truncation": None, "padding": None}
        saved["added_tokens"] = [token._asdict() for token in added]
        if saved["model"].get("dropout"):  # It is for training, and would make scores random.
            saved["model"] = saved["model"] | {"dropout": None}
        self._saved, self.added, self.end_id = saved, added, end_id
        self._as_text = {token.id: token.content for token in added if token.id in as_text}
        definition = json.dumps(self._without_spellings(saved))
        self._tokenizer = tokenizers.Tokenizer.from_str(definition)
        self._tokenizer.encode_special_tokens = True
        for token in added:
            spellings = (token.content, UNSPELLABLE + token.content)
            if token.id not in map(self._tokenizer.token_to_id, spellings):
                raise ZsgError(f"its files disagree on the id {token.id} of {token.content!r}")
        self.size = self._tokenizer.get_vocab_size()
        unknown = saved["model"].get("unk_token")
        self.unknown_id = (
            self._tokenizer.token_to_id(unknown) if unknown else saved["model"].get("unk_id")
        )
        self.start_ids, after = added_around(saved.get("post_processor"))
        self.ends_texts = bool(after)
        self.fingerprint = hashlib.sha256(f"{definition}{end_id}".encode()).hexdigest()[:16]

    def changed(self, more: list[AddedToken], as_text: set[int]) -> Vocabulary:
        as_text = as_text | self._as_text.keys()
        return TokenizerJson(self._saved, [*self.added, *more], as_text, self.end_id)

    def files(self) -> dict[str, str]:
        """By name, those from which this vocabulary is read again."""
        others = [text for token_id, text in self._as_text.items() if token_id != self.end_id]
        roles = {"eos_token": self.piece(self.end_id), "pad_token": next(iter(others), None)}
        return {
            "tokenizer.json": json.dumps(self._saved),
            "tokenizer_config.json": json.dumps(roles),
        }

    def _without_spellings(self, saved: Fields) -> Fields:
        """The library is told to read special tokens as text, so only those that are to be read so
        stay special. A unigram model would still find them among its pieces, with the score 0."""
        model, hidden = saved["model"], set()
        if isinstance(model["vocab"], list):
            pieces = list(model["vocab"])
            for token_id, content in self._as_text.items():
                if token_id < len(pieces) and pieces[token_id][1] == 0:
                    pieces[token_id] = [UNSPELLABLE + content, 0.0]
                    hidden.add(token_id)
            model = model | {"vocab": pieces}
        added = [
            token._replace(
                special=token.id in self._as_text,
                content=UNSPELLABLE + token.content if token.id in hidden else token.content,
            )._asdict()
            for token in self.added
        ]
        return saved | {"model": model, "added_tokens": added}

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode([i for i in ids if i not in self.start_ids]))

    def piece(self, token_id: int) -> str:
        if token_id in self._as_text:
            return self._as_text[token_id]
        if (self._saved.get("decoder") or {}).get("type") == "ByteLevel":
            return str(self._tokenizer.decode([token_id]))
        return str(self._tokenizer.id_to_token(token_id))


def steps_of(stage: Fields | None) -> Iterator[Fields]:
    """A normalizer, pre-tokenizer or post-processor of a tokenizer.json, with sequences opened."""
    if stage and stage.get("type") == "Sequence":
        for step in stage.get("normalizers") or stage.get("pretokenizers") or ():
            yield from steps_of(step)
        for step in stage.get("processors", ()):
            yield from steps_of(step)
    elif stage:
        yield stage


def added_around(post_processor: Fields | None) -> tuple[Tokens, Tokens]:
    """The ids that it puts before a text, and after it."""
    before: list[int] = []
    after: list[int] = []
    for step in steps_of(post_processor):
        if "cls" in step:
            before, after = [step["cls"][1], *before], [*after, step["sep"][1]]
        side = before
        for part in step.get("single", ()):
            if "Sequence" in part:
                side = after
            else:
                side += step["special_tokens"][part["SpecialToken"]["id"]]["ids"]
    return tuple(before), tuple(after)


class Pieces(Protocol):
    """A vocabulary that knows nothing of added tokens."""

    size: int
    unknown_id: int | None
    fingerprint: str
    # What stands between an added token and its neighbours in decoded text.
    separator: str
    # SentencePiece's table for normalising text.
    character_map: bytes

    def encode(self, text: str, is_first: bool) -> list[int]: ...
    def decode(self, ids: Sequence[int]) -> str: ...
    def piece(self, token_id: int) -> str: ...
    def id_of(self, piece: str) -> int | None: ...


class SentencePieces:
    separator = " "

    def __init__(self, model: bytes, prepend_scheme: str = "always"):
        """The scheme says which parts of a text begin a word even without a space: all that added
        tokens leave ("always"), the "first", or none ("never")."""
        from sentencepiece import SentencePieceProcessor
        from sentencepiece.sentencepiece_model_pb2 import ModelProto

        self._processor = self._within_word = SentencePieceProcessor(model_proto=model)
        parsed = ModelProto.FromString(model)
        self._prepend_scheme = prepend_scheme
        if prepend_scheme != "always":
            parsed.normalizer_spec.add_dummy_prefix = False
            self._within_word = SentencePieceProcessor(model_proto=parsed.SerializeToString())
        self.character_map: bytes = parsed.normalizer_spec.precompiled_charsmap
        self.size: int = self._processor.vocab_size()
        self.unknown_id: int | None = self._processor.unk_id()
        self.end_id: int = self._processor.eos_id()
        self.fingerprint = hashlib.sha256(model + prepend_scheme.encode()).hexdigest()

    def encode(self, text: str, is_first: bool) -> list[int]:
        begins_word = text[:1].isspace() or (is_first and self._prepend_scheme == "first")
        return list((self._processor if begins_word else self._within_word).encode(text))

    def decode(self, ids: Sequence[int]) -> str:
        # Models have rows beyond the vocabulary, as padding to a round size.
        unknown = self._processor.unk_id()
        return str(self._processor.decode([i if i < self.size else unknown for i in ids]))

    def piece(self, token_id: int) -> str:
        return str(self._processor.id_to_piece(token_id))

    def id_of(self, piece: str) -> int | None:
        token_id = int(self._processor.piece_to_id(piece))
        return token_id if self.piece(token_id) == piece else None


class Bytes:
    """ByT5's: padding, end and unknown, then the 256 bytes of UTF-8."""

    SPECIAL = ("<pad>", "</s>", "<unk>")
    size, fingerprint, separator, character_map = 259, "bytes", "", b""
    unknown_id: int | None = None

    def encode(self, text: str, is_first: bool) -> list[int]:
        return [byte + 3 for byte in text.encode()]

    def decode(self, ids: Sequence[int]) -> str:
        return bytes(i - 3 for i in ids if 3 <= i < self.size).decode(errors="ignore")

    def piece(self, token_id: int) -> str:
        if token_id < 3:
            return self.SPECIAL[token_id]
        return bytes([token_id - 3]).decode(errors="backslashreplace")

    def id_of(self, piece: str) -> int | None:
        return self.SPECIAL.index(piece) if piece in self.SPECIAL else None


class WithAddedTokens(Vocabulary):
    """The tokenizers library finds the added tokens, and `pieces` reads the text between them."""

    def __init__(
        self, pieces: Pieces, added: list[AddedToken], as_text: Collection[int], end_id: int
    ):
        import tokenizers

        self._pieces, self.added, self.end_id = pieces, added, end_id
        self._spellings = {token.id: token.content for token in added}
        self._live = {token.content: token for token in added if token.id not in as_text}
        self.size = max((pieces.size, *(token.id + 1 for token in added)))
        self.unknown_id = pieces.unknown_id
        self.fingerprint = fingerprint(pieces.fingerprint, list(self._live.values()), end_id)

        # To this model, all that is not an added token is one unknown word, with the id 0.
        self._finder = tokenizers.Tokenizer(
            tokenizers.models.WordLevel({UNSPELLABLE: 0}, UNSPELLABLE)
        )
        live = self._live.values()
        is_normalised = bool(pieces.character_map) and any(token.normalized for token in live)
        if is_normalised:
            self._finder.normalizer = tokenizers.normalizers.Precompiled(pieces.character_map)
        flags = ("normalized", "single_word", "lstrip", "rstrip")
        self._finder.add_tokens(
            [
                tokenizers.AddedToken(token.content, **{f: getattr(token, f) for f in flags})
                for token in live
            ]
        )
        self._id_of_found = {self._finder.token_to_id(token.content): token.id for token in live}
        # Most texts have no added token, which their first characters show at little cost.
        beginnings = "|".join({re.escape(content[:2]) for content in self._live})
        self._may_have_added = re.compile("" if is_normalised else beginnings).search

    def changed(self, more: list[AddedToken], as_text: set[int]) -> Vocabulary:
        as_text = as_text | {token.id for token in self.added if token.content not in self._live}
        return WithAddedTokens(self._pieces, [*self.added, *more], as_text, self.end_id)

    def _encode(self, text: str) -> list[int]:
        if not self._may_have_added(text):
            return self._pieces.encode(text, is_first=True)
        ids, done = [], 0
        found = self._finder.encode(text)
        for found_id, (start, end) in zip(found.ids, found.offsets, strict=True):
            if found_id:
                ids += self._pieces.encode(text[done:start], is_first=not done)
                ids.append(self._id_of_found[found_id])
                done = end
        return ids + self._pieces.encode(text[done:], is_first=not done)

    def decode(self, ids: Sequence[int]) -> str:
        parts: list[str] = []
        for is_added, run in groupby(ids, lambda i: self._spellings.get(i) in self._live):
            tokens = list(run)
            parts += map(self.piece, tokens) if is_added else [self._pieces.decode(tokens)]
        return self._pieces.separator.join(filter(None, parts))

    def piece(self, token_id: int) -> str:
        return self._spellings.get(token_id) or self._pieces.piece(token_id)
