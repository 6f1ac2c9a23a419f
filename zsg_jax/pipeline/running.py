"""From prepared prompts to `Scored`."""

import contextlib
from collections.abc import Generator, Iterable, Sequence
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


def run(
    scorer: "Scorer", prepared: Iterable[Prepared], method: Method, progress: Progress | None = None
) -> Generator[Scored, None, None]:
    """A `Scored` for each prompt, in order. Rows are packed across the groups."""
    progress, groups = progress or Progress(), list(prepared)
    with cluster.together() as facts:
        facts["the method"] = repr(method)

    see = partial(_seen_by, scorer, method)
    if scorer.exact and not isinstance(method, Generate):
        yield from ConfirmedRun(scorer, scorer.exact, groups, see, method, progress).scored()
        return
    only = Pass(scorer, method, progress)
    prompts = (see(*item) for group in groups for item in group.items)
    try:
        with contextlib.closing(only.run(scorer.engine, prompts)) as outcomes:
            for seen, results in outcomes:
                yield method.scored(scorer.format, seen, results)
    finally:
        progress.newly_scored += only.newly_scored


def _seen_by(
    scorer: "Scorer", method: Method, prompt: Prompt, tokenised: Sequence[Request]
) -> Seen:
    if prompt.requests:
        with located(prompt.place):
            for request in tokenised:
                scorer.check_ids(request, method.new_tokens)
        return Seen(prompt, tokenised, None)
    try:
        request, cut = scorer.format.cut(prompt, tokenised[0], method.new_tokens)
    except ZsgError as error:
        raise at_place(prompt.place, error) from error
    return Seen(prompt, (request,), cut)
