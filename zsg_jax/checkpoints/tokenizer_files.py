"""What transformers saves beside a vocabulary: its added tokens, their roles, and its options."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from zsg_jax.errors import ZsgError
from zsg_jax.records import Fields
from zsg_jax.storage import read_bytes
from zsg_jax.text.chat_template import ChatTemplate
from zsg_jax.text.documents import read_json_object

FILES = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
# Where a chat template may be, if not in tokenizer_config.json. Processors wrote the second.
CHAT_FILES = ("chat_template.jinja", "chat_template.json")
# In the order in which transformers gives ids to those that have none.
ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
_T5_ROLES = {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
# The classes that can do without a tokenizer.json, and what each assumes unless told.
CLASSES: dict[str, Fields] = {
    "T5Tokenizer": _T5_ROLES,
    "MT5Tokenizer": _T5_ROLES,
    "ByT5Tokenizer": _T5_ROLES | {"extra_ids": 125},
    "GPT2Tokenizer": dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>"),
    "RobertaTokenizer": _T5_ROLES
    | {"bos_token": "<s>", "cls_token": "<s>", "sep_token": "</s>"}
    | {"mask_token": {"content": "<mask>", "lstrip": True}},
}


class AddedToken(NamedTuple):
    """A spelling that is one token wherever it stands. The fields are those of tokenizer.json."""

    id: int
    content: str
    special: bool = True
    normalized: bool = False
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False


def added_token(token_id: int, saved: str | Mapping[str, Any], special: bool = True) -> AddedToken:
    given: Fields = {"content": saved} if isinstance(saved, str) else dict(saved)
    given.setdefault("normalized", not given.setdefault("special", special))
    given["id"] = token_id
    return AddedToken(**{name: given[name] for name in AddedToken._fields if name in given})


def optional_json(path: Path) -> Fields:
    return read_json_object(path) if path.exists() else {}


@dataclass(frozen=True)
class TokenizerFiles:
    # tokenizer_config.json, with special_tokens_map.json.
    options: Fields = field(default_factory=dict)
    # added_tokens.json, which older versions wrote in place of `added_tokens_decoder`.
    ids: Mapping[str, int] = field(default_factory=dict)

    @property
    def class_name(self) -> str:
        return str(self.options.get("tokenizer_class") or "").removesuffix("Fast")

    def spelling(self, role: str) -> str | None:
        saved = self.options.get(f"{role}_token")
        return saved["content"] if isinstance(saved, dict) else saved

    @property
    def chat_template(self) -> ChatTemplate | None:
        saved = self.options.get("chat_template")
        if isinstance(saved, list):  # The others are for tools and documents.
            saved = {each["name"]: each["template"] for each in saved}.get("default")
        roles = {f"{role}_token": spelt for role in ROLES if (spelt := self.spelling(role))}
        return ChatTemplate(saved, roles) if saved else None

    def with_defaults(self, usual_class: str) -> "TokenizerFiles":
        """For a vocabulary without a tokenizer.json, whose class decides how it is used."""
        name = self.class_name or usual_class
        if name not in CLASSES:
            raise ZsgError(
                f"its tokenizer_class, {name}, is read only from a tokenizer.json. "
                "Load the tokenizer in transformers and save it again, which writes one."
            )
        for option in ("do_lower_case", "sp_model_kwargs"):
            if self.options.get(option):
                raise ZsgError(f"tokenizer_config.json sets {option}, which is not supported")
        return TokenizerFiles(CLASSES[name] | self.options, self.ids)

    def added_tokens(
        self, own: list[AddedToken], id_of: Callable[[str], int | None], size: int
    ) -> list[AddedToken]:
        """By id. `own` are the vocabulary's, which without them has `size` tokens."""
        named = {token.content: token for token in self._named_tokens()}
        tokens = {token.content: token for token in own}
        if "added_tokens_decoder" in self.options:
            saved = self.options["added_tokens_decoder"].items()
            tokens |= {each["content"]: added_token(int(key), each) for key, each in saved}
        else:
            for content, token_id in self.ids.items():
                token = named.get(content) or added_token(token_id, content, special=False)
                tokens.setdefault(content, token._replace(id=token_id))
        next_id = max((size, *(token.id + 1 for token in tokens.values())))
        for content, token in named.items():
            if content in tokens:
                continue
            if (found := id_of(content)) is None:
                found, next_id = next_id, next_id + 1
            tokens[content] = token._replace(id=found)
        # Where two files give one id, the later one holds.
        return sorted({token.id: token for token in tokens.values()}.values())

    def _named_tokens(self) -> Iterator[AddedToken]:
        """Those with a role, and the other special ones. They have no ids yet."""
        saved = [self.options.get(f"{role}_token") for role in ROLES]
        for key in ("additional_special_tokens", "extra_special_tokens"):
            others = self.options.get(key) or []
            saved += others.values() if isinstance(others, dict) else others
        return (added_token(-1, each) for each in saved if each)


def read_tokenizer_files(folder: Path) -> TokenizerFiles:
    options, roles, ids = (optional_json(folder / name) for name in FILES)
    if options.get("auto_map"):
        raise ZsgError(
            f"{folder / FILES[0]} has an auto_map: the tokenizer needs custom code, and zsg runs "
            "no code from a checkpoint."
        )
    if not options.get("tokenizer_class"):
        options["tokenizer_class"] = optional_json(folder / "config.json").get("tokenizer_class")
    own, of_processor = (folder / name for name in CHAT_FILES)
    if own.exists():
        options["chat_template"] = read_bytes(own).decode("utf-8-sig", errors="replace")
    elif not options.get("chat_template"):
        options["chat_template"] = optional_json(of_processor).get("chat_template")
    # As in transformers, the older file counts only where the newer form is missing.
    is_newer = "added_tokens_decoder" in options
    return TokenizerFiles(roles | options if is_newer else options | roles, ids)
