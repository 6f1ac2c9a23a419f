"""Text to token ids and back. No vocabulary here adds an end token."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from zsg_jax.errors import ZsgError
from zsg_jax.storage import as_path, read_bytes
from zsg_jax.text.documents import read_json_object

FILES = ("spiece.model", "sentencepiece.model", "tokenizer.json", "vocab.json")
END_OF_TEXT = "<|endoftext|>"


class Vocabulary(Protocol):
    size: int
    unknown_id: int | None
    # Empty where the model has no vocabulary.
    fingerprint: str

    @property
    def end_id(self) -> int: ...

    def encode(self, text: str) -> list[int]: ...
    def decode(self, ids: Sequence[int]) -> str: ...
    def piece(self, token_id: int) -> str: ...


class NoVocabularyError(ZsgError):
    """It is no prompt's fault."""


class NoVocabulary:
    """A model without one still takes token ids. Any use of text says why there is none."""

    size, fingerprint = 0, ""
    unknown_id: int | None = None

    def __init__(self, reason: str):
        self.reason = reason

    def _refuse(self, *_: object) -> Any:
        raise NoVocabularyError(self.reason)

    encode = decode = piece = _refuse
    end_id = property(_refuse)


class SentencePieces:
    end_id = 1

    def __init__(self, model: bytes):
        import sentencepiece

        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.size: int = self._processor.vocab_size()
        self.unknown_id: int | None = self._processor.unk_id()
        self.fingerprint = hashlib.sha256(model).hexdigest()[:16]

    def encode(self, text: str) -> list[int]:
        return list(self._processor.encode(text))

    def decode(self, ids: Sequence[int]) -> str:
        # Models have rows beyond the vocabulary: T5's sentinels, and padding to a round size.
        unknown = self._processor.unk_id()
        return str(self._processor.decode([i if i < self.size else unknown for i in ids]))

    def piece(self, token_id: int) -> str:
        return str(self._processor.id_to_piece(token_id))


class Bytes:
    """ByT5's: padding, end and unknown, then the 256 bytes of UTF-8."""

    SPECIAL = ("<pad>", "</s>", "<unk>")
    size, end_id, fingerprint = 259, 1, "bytes"
    unknown_id: int | None = None

    def encode(self, text: str) -> list[int]:
        return [byte + 3 for byte in text.encode()]

    def decode(self, ids: Sequence[int]) -> str:
        return bytes(i - 3 for i in ids if 3 <= i < self.size).decode(errors="ignore")

    def piece(self, token_id: int) -> str:
        if token_id < 3:
            return self.SPECIAL[token_id]
        return bytes([token_id - 3]).decode(errors="backslashreplace")


class BytePairs:
    """GPT-2's."""

    unknown_id: int | None = None

    def __init__(self, definition: str):
        import tokenizers

        self.definition = definition
        self._tokenizer = tokenizers.Tokenizer.from_str(definition)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        # `<|endoftext|>` in a user's text is text.
        self._tokenizer.encode_special_tokens = True
        self.size: int = self._tokenizer.get_vocab_size()
        self.end_id: int = self._tokenizer.get_vocab()[END_OF_TEXT]
        self.fingerprint = hashlib.sha256(definition.encode()).hexdigest()[:16]

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(ids)))

    def piece(self, token_id: int) -> str:
        return str(self._tokenizer.decode([token_id], skip_special_tokens=False))


def read_vocabulary(name: str) -> Vocabulary:
    """From a SentencePiece model, a `tokenizer.json`, GPT-2's `vocab.json`, or the word `bytes`."""
    if name == "bytes":
        return Bytes()
    path = as_path(name)
    try:
        if path.name == "vocab.json":
            return BytePairs(_definition_from_merges(path))
        if path.suffix != ".json":
            return SentencePieces(read_bytes(path))
        tokenizer = read_json_object(path)
        if "merges" in tokenizer["model"]:
            return BytePairs(read_bytes(path).decode())
        return SentencePieces(_model_from_json(tokenizer))
    except ZsgError:
        raise
    except Exception as error:  # The tokenizers library raises the base class.
        raise ZsgError(f"{path} is neither a SentencePiece nor a GPT-2 vocabulary.") from error


def find_vocabulary(folder: Path) -> Vocabulary | None:
    for name in FILES:
        if (folder / name).exists():
            return read_vocabulary(str(folder / name))
    for path in (folder / "tokenizer_config.json", folder / "config.json"):
        if path.exists() and read_json_object(path).get("tokenizer_class") == "ByT5Tokenizer":
            return Bytes()
    return None


def _model_from_json(tokenizer: dict[str, Any]) -> bytes:
    """transformers 5 saves only `tokenizer.json`, whose own library splits some texts otherwise
    than SentencePiece does. It holds all that is needed to make the SentencePiece model again."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    model, kinds = ModelProto(), ModelProto.SentencePiece
    unigram = tokenizer["model"]
    if unigram.get("type", "Unigram") != "Unigram":
        raise ValueError("not a unigram model")
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    model.trainer_spec.byte_fallback = unigram.get("byte_fallback", False)
    for token_id, (piece, score) in enumerate(unigram["vocab"]):
        if token_id == unigram["unk_id"]:
            kind = kinds.UNKNOWN
        elif model.trainer_spec.byte_fallback and len(piece) == 6 and piece.startswith("<0x"):
            kind = kinds.BYTE
        else:
            kind = kinds.CONTROL if piece in special else kinds.NORMAL
        model.pieces.add(piece=piece, score=score, type=kind)
    for table in _character_maps(tokenizer["normalizer"] or {}):
        model.normalizer_spec.precompiled_charsmap = base64.b64decode(table)
    return bytes(model.SerializeToString())


def _character_maps(normalizer: dict[str, Any]) -> Iterator[str]:
    for step in normalizer.get("normalizers", [normalizer]):
        if step.get("precompiled_charsmap"):
            yield step["precompiled_charsmap"]


def _definition_from_merges(path: Path) -> str:
    import tokenizers

    lines = read_bytes(path.parent / "merges.txt").decode().splitlines()
    merges = [tuple(line.split(" ")) for line in lines if line and not line.startswith("#version")]
    tokenizer = tokenizers.ByteLevelBPETokenizer(read_json_object(path), merges)
    tokenizer.add_special_tokens([END_OF_TEXT])
    return str(tokenizer.to_str())
