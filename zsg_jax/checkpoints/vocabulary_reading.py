"""Finds a checkpoint's vocabulary, and reads it as its files say."""

import base64
import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from zsg_jax.checkpoints.tokenizer_files import (
    AddedToken,
    TokenizerFiles,
    added_token,
    read_tokenizer_files,
)
from zsg_jax.checkpoints.vocabulary import (
    Bytes,
    SentencePieces,
    TokenizerJson,
    Vocabulary,
    WithAddedTokens,
    added_around,
    steps_of,
)
from zsg_jax.errors import ZsgError, located
from zsg_jax.records import Fields, Tokens
from zsg_jax.storage import as_path, read_bytes
from zsg_jax.text.documents import read_json_object

# In order of preference, as in transformers.
FILES = ("tokenizer.json", "spiece.model", "sentencepiece.model", "vocab.json")
# T5's stock vocabulary: the number of its pieces, and a digest of their spellings.
STOCK_SIZE, STOCK_DIGEST = 32000, "c7a941962bfe1bd2"
# For a bare vocabulary file whose checkpoint names no end token either.
USUAL_ENDS = ("</s>", "<|endoftext|>")


def read_vocabulary(name: str, stop_ids: Tokens = ()) -> Vocabulary:
    """From a SentencePiece model, a `tokenizer.json`, a `vocab.json`, a folder with one of them, or
    the word `bytes`. `stop_ids` are the end tokens that the model's config names."""
    if name == "bytes":
        return _from_bytes(TokenizerFiles(), stop_ids)
    path = as_path(name)
    if not path.is_dir():
        return _read_file(path, stop_ids)
    if found := find_vocabulary(path, stop_ids):
        return found
    raise ZsgError(f"{path} holds no vocabulary: none of {', '.join(FILES)}.")


def find_vocabulary(folder: Path, stop_ids: Tokens = ()) -> Vocabulary | None:
    for name in FILES:
        if (folder / name).exists():
            return _read_file(folder / name, stop_ids)
    files = read_tokenizer_files(folder)
    if files.class_name != "ByT5Tokenizer":
        return None
    with located(str(folder)):
        return _from_bytes(files, stop_ids)


def _read_file(path: Path, stop_ids: Tokens) -> Vocabulary:
    # The other files in a folder belong to the vocabulary that has a name of transformers'.
    files = read_tokenizer_files(path.parent) if path.name in FILES else TokenizerFiles()
    content = read_json_object(path) if path.suffix == ".json" else read_bytes(path)
    try:
        with located(str(path)):
            if isinstance(content, bytes):
                found = _from_sentencepiece(content, files.with_defaults("T5Tokenizer"), stop_ids)
            else:
                if path.name == "vocab.json":
                    files = files.with_defaults("GPT2Tokenizer")
                    content = _from_merges(content, path.parent / "merges.txt", files)
                found = _from_tokenizer_json(content, files, stop_ids)
            found.chat_template = files.chat_template
            return found
    except ZsgError:
        raise
    except Exception as error:  # The tokenizers library raises the base class.
        raise ZsgError(
            f"{path} is damaged, or is not a vocabulary ({error!r:.200}). It must be a "
            "SentencePiece model or a tokenizer's JSON, and the tokenizer's files beside it must "
            "belong to it."
        ) from error


def _from_bytes(files: TokenizerFiles, stop_ids: Tokens) -> Vocabulary:
    files, pieces = files.with_defaults("ByT5Tokenizer"), Bytes()
    count = files.options["extra_ids"]
    sentinels = [AddedToken(pieces.size + n, f"<extra_id_{n}>") for n in range(count)]
    added = files.added_tokens(sentinels, pieces.id_of, pieces.size)
    end_id = _end_id(files, added, pieces.id_of, ())
    return WithAddedTokens(pieces, added, _as_text(files, added, (end_id, *stop_ids)), end_id)


def _from_sentencepiece(model: bytes, files: TokenizerFiles, stop_ids: Tokens) -> Vocabulary:
    scheme = "first" if files.options.get("legacy") is False else "always"
    if files.options.get("add_prefix_space") is False:
        scheme = "never"
    pieces = SentencePieces(model, scheme)
    # Sentinels count down from the end. Some models, such as mT5's, have them among their pieces.
    has_sentinels = pieces.id_of("<extra_id_0>") or pieces.id_of("▁<extra_id_0>")
    count = 0 if has_sentinels else files.options.get("extra_ids", 100)
    sentinels = [AddedToken(pieces.size + count - 1 - n, f"<extra_id_{n}>") for n in range(count)]
    if files.spelling("eos") == "</s>" and pieces.id_of("</s>") is None and pieces.end_id >= 0:
        files = TokenizerFiles(
            files.options | {"eos_token": pieces.piece(pieces.end_id)}, files.ids
        )
    added = files.added_tokens(sentinels, pieces.id_of, pieces.size)
    end_id = _end_id(files, added, pieces.id_of, ())
    as_text = _as_text(files, added, (end_id, *stop_ids))
    if pieces.size == STOCK_SIZE and _is_stock(map(pieces.piece, range(STOCK_SIZE))):
        as_text.add(pieces.unknown_id or 0)
    return WithAddedTokens(pieces, added, as_text, end_id)


def _from_tokenizer_json(saved: Fields, files: TokenizerFiles, stop_ids: Tokens) -> Vocabulary:
    ids = saved["model"]["vocab"]
    if isinstance(ids, list):
        ids = {piece: token_id for token_id, (piece, _) in enumerate(ids)}
    own = [added_token(token["id"], token) for token in saved.get("added_tokens", ())]
    added = files.added_tokens(own, ids.get, len(saved["model"]["vocab"]))
    before, after = added_around(saved.get("post_processor"))
    if len(after) > 1:
        raise ZsgError("its post_processor ends a text with several tokens, which is not supported")
    size = max((len(ids), *(token.id + 1 for token in added)))
    end_id = (
        after[0] if after else _end_id(files, added, ids.get, [i for i in stop_ids if i < size])
    )
    as_text = _as_text(files, added, (end_id, *stop_ids))
    if not before and (pieces := _stock_pieces(saved)):
        return WithAddedTokens(pieces, added, as_text | {pieces.unknown_id or 0}, end_id)
    prefix_space = files.options.get("add_prefix_space")
    if prefix_space is not None and (saved.get("pre_tokenizer") or {}).get("type") == "ByteLevel":
        saved["pre_tokenizer"]["add_prefix_space"] = prefix_space
    return TokenizerJson(saved, added, as_text, end_id)


def _end_id(
    files: TokenizerFiles,
    added: Sequence[AddedToken],
    id_of: Callable[[str], int | None],
    stop_ids: Sequence[int],
) -> int:
    """The tokenizer's own comes first: it ended the targets that the model was trained on."""
    added_ids = {token.content: token.id for token in added}
    if named := files.spelling("eos"):
        return added_ids[named]
    usual = (added_ids.get(spelling, id_of(spelling)) for spelling in USUAL_ENDS)
    for token_id in (*stop_ids, *usual):
        if token_id is not None:
            return token_id
    raise ZsgError(
        "no end token is named: no eos_token in tokenizer_config.json, and no eos_token_id in "
        "config.json"
    )


def _as_text(files: TokenizerFiles, added: Sequence[AddedToken], end_ids: Tokens) -> set[int]:
    """The added tokens whose spelling in a user's data is text: those that end, those that pad,
    and the markers of a chat template."""
    chat = files.chat_template
    spellings = (files.spelling("eos"), files.spelling("pad"), "<pad>")
    splits_special = files.options.get("split_special_tokens")
    return {
        token.id
        for token in added
        if token.id in end_ids
        or token.content in spellings
        or (splits_special and token.special)
        or (chat and chat.spells(token.content))
    }


def _is_stock(pieces: Iterable[str]) -> bool:
    return hashlib.sha256("\n".join(pieces).encode()).hexdigest().startswith(STOCK_DIGEST)


def _stock_pieces(saved: Fields) -> SentencePieces | None:
    """T5's own SentencePiece model, if this is transformers' conversion of it and no more. The
    tokenizers library splits some texts otherwise than T0's SentencePiece did."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    vocabulary = saved["model"]["vocab"]
    if not isinstance(vocabulary, list) or not _is_stock(p for p, _ in vocabulary[:STOCK_SIZE]):
        return None
    steps = [*steps_of(saved.get("normalizer")), *steps_of(saved.get("pre_tokenizer"))]
    kept = [step for step in steps if not _only_tidies_spaces(step)]
    has_more = any("<extra_id_" not in piece for piece, _ in vocabulary[STOCK_SIZE:])
    if has_more or [step["type"] for step in kept] != ["Precompiled", "Metaspace"]:
        return None
    model, kinds = ModelProto(), ModelProto.SentencePiece
    special = {0: kinds.CONTROL, 1: kinds.CONTROL, 2: kinds.UNKNOWN}
    for token_id, (piece, score) in enumerate(vocabulary[:STOCK_SIZE]):
        model.pieces.add(piece=piece, score=score, type=special.get(token_id, kinds.NORMAL))
    normaliser, spaces = kept
    model.normalizer_spec.precompiled_charsmap = base64.b64decode(
        normaliser["precompiled_charsmap"]
    )
    scheme = spaces.get("prepend_scheme", "always" if spaces.get("add_prefix_space") else "never")
    return SentencePieces(model.SerializeToString(), scheme)


def _only_tidies_spaces(step: Fields) -> bool:
    if step["type"] == "Replace":
        return step["pattern"] == {"Regex": " {2,}"} and step["content"] in (" ", "▁")
    return step["type"] in ("Strip", "WhitespaceSplit")


def _from_merges(ids: Fields, merges_file: Path, files: TokenizerFiles) -> Fields:
    """The tokenizer.json that transformers makes of a vocab.json and its merges.txt."""
    import tokenizers

    lines = read_bytes(merges_file).decode().splitlines()
    merges = [tuple(line.split(" ")) for line in lines if line and not line.startswith("#version")]
    saved: Fields = json.loads(tokenizers.ByteLevelBPETokenizer(ids, merges).to_str())
    added = {token.content: token.id for token in files.added_tokens([], ids.get, len(ids))}

    def token(role: str) -> tuple[str, int]:
        return role, added[files.spelling(role) or ""]

    around: tokenizers.processors.PostProcessor
    if files.class_name == "RobertaTokenizer":
        around = tokenizers.processors.RobertaProcessing(token("sep"), token("cls"))
    elif files.options.get("add_bos_token"):
        around = tokenizers.processors.TemplateProcessing("bos $A", special_tokens=[token("bos")])
    else:
        return saved
    return saved | {"post_processor": json.loads(around.__getstate__())}
