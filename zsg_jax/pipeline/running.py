"""From prepared prompts to `Scored`."""

import contextlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from zsg_jax.errors import ZsgError, at_place, located
from zsg_jax.pipeline.confirmation import ConfirmedRun
from zsg_jax.pipeline.methods import Generate, Method, Seen
from zsg_jax.pipeline.passes import Pass, Progress
from zsg_jax.pipeline.preparation import Prepared
from zsg_jax.records import Prompt, Request, Scored
from zsg_jax.scoring import cluster

if TYPE_CHECKING:
    from zsg_jax.pipeline.scorer import Scorer

Item = tuple[Prompt, Sequence[Request]]


def run(
    scorer: "Scorer", prepared: Iterable[Prepared], method: Method, progress: Progress | None = None
) -> Generator[Scored, None, None]:
    """A `Scored` for each prompt, in order. Rows are packed across the groups."""
    progress, groups = progress or Progress(), list(prepared)
    with cluster.together() as facts:
        facts["the method"] = repr(method)

    if isinstance(method, Generate) and method.fewer:
        yield from _by_length(scorer, groups, method, progress)
    elif scorer.exact and not isinstance(method, Generate):
        see = partial(_seen_by, scorer, method)
        yield from ConfirmedRun(scorer, scorer.exact, groups, see, method, progress).scored()
    else:
        yield from _one_pass(scorer, _items(groups), method, progress)


def _items(groups: Sequence[Prepared]) -> Iterator[Item]:
    return (item for group in groups for item in group.items)


def _one_pass(
    scorer: "Scorer", items: Iterable[Item], method: Method, progress: Progress
) -> Generator[Scored, None, None]:
    only = Pass(scorer, method, progress)
    prompts = (_seen_by(scorer, method, *item) for item in items)
    try:
        with contextlib.closing(only.run(scorer.engine, prompts)) as outcomes:
            for seen, results in outcomes:
                yield method.scored(scorer.format, seen, results)
    finally:
        progress.newly_scored += only.newly_scored


def _by_length(
    scorer: "Scorer", groups: Sequence[Prepared], method: Generate, progress: Progress
) -> Iterator[Scored]:
    """A pass for each number of new tokens. They take turns, so that the order is kept."""

    def items_of(own: Generate) -> Iterator[Item]:
        return (item for item in _items(groups) if method.for_prompt(item[0]) == own)

    passes: dict[Generate, Iterator[Scored]] = {}
    with contextlib.ExitStack() as stack:
        for prompt, _ in _items(groups):
            own = method.for_prompt(prompt)
            if own not in passes:
                started = _one_pass(scorer, items_of(own), own, progress)
                passes[own] = stack.enter_context(contextlib.closing(started))
            yield next(passes[own])


def _seen_by(
    scorer: "Scorer", method: Method, prompt: Prompt, tokenised: Sequence[Request]
) -> Seen:
    if prompt.requests:
        with located(prompt.place):
            for request in tokenised:
                scorer.check_ids(request, method.new_tokens)
        return Seen(prompt, tokenised, None)
    try:
        # Here, so that the prompt that is saved has only the shots that the model read.
        prompt, fitted = scorer.format.with_fitting_shots(prompt, tokenised[0], method.new_tokens)
        request, cut = scorer.format.cut(prompt, fitted, method.new_tokens)
    except ZsgError as error:
        raise at_place(prompt.place, error) from error
    return Seen(prompt, (request,), cut)
