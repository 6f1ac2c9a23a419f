"""Tokenises and checks every prompt, so that a bad one stops a job before the weights load."""

import hashlib
import marshal
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from zsg_jax.checkpoints.vocabulary import NoVocabularyError
from zsg_jax.errors import ZsgError, at_place
from zsg_jax.pipeline.formats import PromptFormat
from zsg_jax.records import Prompt, Request
from zsg_jax.scoring import cluster
from zsg_jax.text.spool import Spool, Spooled


class Prepared:
    """Prompts with their tokens, on disk, and what checking them showed."""

    def __init__(self, prompts: Iterable[Prompt | None], format: PromptFormat, spool: Spool):
        self.skipped = self.cut = self.collapsed = 0
        self.tokens = self.unknown_tokens = self.longest_option = 0
        self.golds: Counter[int] = Counter()
        # How many prompts have each number of shots, and the highest limit that any brings.
        self.shots_kept: Counter[int] = Counter()
        self.own_limit = 0
        # Of free-text prompts: the tokens of each subtask's longest reference, and how many have
        # no reference that the model can write.
        self.longest_reference: dict[str | None, int] = {}
        self.unwritable = 0
        # Whether the format made any of the tokens.
        self.is_text = False
        self._digest = hashlib.sha256()
        self.items: Spooled[tuple[Prompt, tuple[Request, ...]]]
        self.items = spool.add(self._checked(prompts, format))
        self.fingerprint = self._digest.hexdigest()[:16]

    def __len__(self) -> int:
        return len(self.items)

    @property
    def unknown_token_share(self) -> float:
        return self.unknown_tokens / max(1, self.tokens)

    def _checked(
        self, prompts: Iterable[Prompt | None], format: PromptFormat
    ) -> Iterator[tuple[Prompt, tuple[Request, ...]]]:
        for prompt in prompts:
            if prompt is None:
                self.skipped += 1
                continue
            requests = prompt.requests
            if not requests:
                try:
                    prompt, request = format.with_fitting_shots(prompt, format.tokenise(prompt))
                    is_cut = format.is_too_long(prompt, request)
                except NoVocabularyError:
                    raise
                except ZsgError as error:
                    raise at_place(prompt.place, error) from error
                requests, self.is_text = (request,), True
                self.unwritable += bool(prompt.match) and not format.can_write(prompt, request)
                self.cut += is_cut or bool(prompt.shortened)
            self._count(prompt, requests, format.vocabulary.unknown_id)
            yield prompt, requests

    def _count(self, prompt: Prompt, requests: Sequence[Request], unknown_id: int | None) -> None:
        longest = max((len(option) for each in requests for option in each.options), default=0)
        if prompt.match:
            so_far = self.longest_reference.get(prompt.subtask, 0)
            self.longest_reference[prompt.subtask] = max(so_far, longest)
        else:
            self.golds[prompt.gold] += 1
            self.longest_option = max(self.longest_option, longest)
            self.collapsed += sum(len(set(each.options)) < len(each.options) for each in requests)
        if self.golds and self.longest_reference:
            raise ZsgError(f"{prompt.place}: a template's prompts must all have options, or none.")
        if prompt.shots is not None:
            self.shots_kept[len(prompt.shots)] += 1
        self.own_limit = max(self.own_limit, prompt.max_input_tokens or 0)
        for request in requests:
            self.tokens += request.size
            self.unknown_tokens += sum(
                p.count(unknown_id) for p in (request.input, *request.options)
            )
        content: Any = prompt.saved(), prompt.values, tuple(map(tuple, requests))
        # Version 2 writes equal values alike, whether or not they are the same objects.
        self._digest.update(marshal.dumps(content, 2))


def prepare(
    prompts: Mapping[str, Iterable[Prompt | None]],
    format: PromptFormat,
    advance: Callable[[float], None] = lambda _: None,
) -> list[Prepared]:
    """Tokenises and checks each named group of prompts. None is a row that a template skips."""
    spool: Spool = Spool()
    prepared = []
    with cluster.together() as facts:
        for name, group in prompts.items():
            prepared.append(Prepared(group, format, spool))
            facts[name] = prepared[-1].fingerprint
            advance(len(prepared[-1]) + prepared[-1].skipped)
    return prepared
