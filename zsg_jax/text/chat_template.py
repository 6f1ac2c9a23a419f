"""A checkpoint's chat template, rendered in the sandbox with what transformers gives one."""

import datetime
import functools
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from zsg_jax.errors import ZsgError
from zsg_jax.records import Fields

# Some templates print the date, and a score must not depend on the day. This is the one that
# Llama 3's templates take when they are given none.
DATE = datetime.datetime(2024, 7, 26)
# transformers' own tag, which only marks the assistant's words for training.
GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


@dataclass(frozen=True)
class ChatTemplate:
    source: str
    # The spellings of `bos_token`, `eos_token` and the tokenizer's other roles.
    roles: Mapping[str, str]

    def spells(self, token: str) -> bool:
        """Whether this added token is one of its markers. Some tokenizers also add white space
        and plain words, which are not."""
        is_marker = bool(re.search(r"[^\w\s▁]", token) and re.search(r"\w", token))
        named = (spelling for role, spelling in self.roles.items() if role in self.source)
        return (is_marker and token in self.source) or token in named

    def rendered(self, text: str, reply: str | None = None) -> str:
        """A user's turn, and then the assistant's whole turn or else its opening."""
        messages = [{"role": "user", "content": text}]
        if reply is not None:
            messages.append({"role": "assistant", "content": reply})
        given = {"messages": messages, "add_generation_prompt": reply is None}
        # Options are answers, so a model that could think first is asked not to.
        others = {"tools": None, "documents": None, "enable_thinking": False}
        functions = {"raise_exception": _refuse, "strftime_now": DATE.strftime}
        tokens = {"bos_token": "", "eos_token": "", **self.roles}
        try:
            return self._render(tokens | given | others | functions)
        except Exception as error:  # A template can raise whatever its expressions do.
            raise ZsgError(f"the checkpoint's chat template fails: {error!s:.300}") from error

    @functools.cached_property
    def _render(self) -> Callable[[Fields], str]:
        # Not at the top: the benchmarks for accelerators run without Jinja.
        import jinja2

        from zsg_jax.text.sandbox import Sandbox

        sandbox = Sandbox({"tojson": _as_json}, str, lambda container, key: None)
        sandbox.trim_blocks = sandbox.lstrip_blocks = True
        sandbox.undefined = jinja2.Undefined
        sandbox.add_extension("jinja2.ext.loopcontrols")
        source = GENERATION_TAG.sub(
            lambda tag: f"{tag[1]}{'endif' if tag[2] else 'if true'}{tag[3]}", self.source
        )
        return functools.partial(sandbox.rendered, sandbox.compiled(source))


def _as_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter would escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise ZsgError(message)
