"""`zsg score`: a file of prompts is the pipeline's source, and the same with scores its sink."""

import contextlib
import copy
import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from zsg_jax.errors import ZsgError, located
from zsg_jax.loading.finding import find_models
from zsg_jax.loading.load import LoadedScorer, describe, load
from zsg_jax.loading.self_test import self_test
from zsg_jax.loading.source import ModelSource
from zsg_jax.observer import Observer
from zsg_jax.outputs import check_output, refuse_inputs
from zsg_jax.pipeline.end_token import decide
from zsg_jax.pipeline.methods import Rank
from zsg_jax.pipeline.passes import Progress
from zsg_jax.pipeline.preparation import prepare
from zsg_jax.pipeline.running import run
from zsg_jax.pipeline.scorer import Scorer
from zsg_jax.records import Prompt, Scored
from zsg_jax.scoring import cluster
from zsg_jax.settings import ModelSettings
from zsg_jax.settings.values import Usual
from zsg_jax.storage import is_stream
from zsg_jax.text.procedure import procedure_in
from zsg_jax.text.prompt_files import json_line, read_prompt_file
from zsg_jax.text.spool import Spool
from zsg_jax.text.tables import TableRow


def score_file(path: Path, out: Path, settings: ModelSettings, observer: Observer) -> int:
    """Returns the number of prompts."""
    with cluster.together():
        rows = Spool[TableRow]().add(read_prompt_file(path))
        if not rows:
            raise ZsgError(f"{path} holds no prompt.")
        usual = settings.max_input_tokens
        longest = max(_prompt(row, usual).max_input_tokens or usual for row in rows)
        # The devices are laid out for the longest input that the settings allow.
        source = find_models(dataclasses.replace(settings, max_input_tokens=longest))[-1]
    prompts = (_prompt(row, usual) for row in rows)
    with ranking(prompts, source, out, observer) as stream, cluster.leader_writing(out) as file:
        for row, scored in zip(rows, stream, strict=True):
            added = {"log_likelihoods": scored.log_likelihoods, "prediction": scored.prediction}
            if scored.prompt.shots is not None:
                added["shots_kept"] = len(scored.prompt.shots)
            if scored.confirmed is not None:
                added["confirmed"] = scored.confirmed
            file.write(json_line(row.record | added | {"cut": scored.cut and scored.cut._asdict()}))
    return len(rows)


def _prompt(row: TableRow, limit: int) -> Prompt:
    with located(row.place):
        procedure = procedure_in(row.record, row.fields["input"])
    prompt = Prompt(row.fields["input"], row.fields["options"], place=row.place, **procedure)
    own_limit = prompt.max_input_tokens if isinstance(limit, Usual) else None
    return prompt._replace(max_input_tokens=own_limit or int(limit))


@contextlib.contextmanager
def ranking(
    prompts: Iterable[Prompt],
    model: ModelSource | LoadedScorer,
    out: Path | None,
    observer: Observer,
    method_for: Callable[[Scorer], Rank] = lambda _: Rank(),
) -> Iterator[Iterator[Scored]]:
    """Until the block has ended, the scores are kept beside `out`, so that the job can resume."""
    with cluster.together():
        format = model.format
        if out and cluster.is_leader():
            check_output(out)
    if isinstance(model, ModelSource):
        self_test(model, observer)
    (prepared,) = prepare({"the prompts": prompts}, format)
    scorer = load(model, observer) if isinstance(model, ModelSource) else copy.copy(model)
    with cluster.together():
        if out and cluster.is_leader():
            refuse_inputs(out)  # The weights' files are among them now.
    end_token = format.settled_end_token or decide(scorer.surest_engine(), format, [prepared])
    scorer.format = format.with_end_token(end_token)
    observer.note(describe(scorer.source, scorer, end_token))
    if prepared.cut:
        observer.note(f"{prepared.cut:,} of {len(prepared):,} prompts are too long, and are cut.")
    if prepared.collapsed:
        observer.note(
            f"{prepared.collapsed:,} of {len(prepared):,} prompts have options with the same "
            f"tokens, which tie. {prepared.unknown_token_share:.1%} of all tokens are unknown to "
            "the model."
        )
    cache = out.parent / f"{out.name}.zsg-resume" if out and not is_stream(out) else None
    started = time.monotonic()
    with observer.progress("Scoring", prepared.tokens) as advance:
        progress = Progress(cache, advance)
        with contextlib.closing(run(scorer, [prepared], method_for(scorer), progress)) as stream:
            yield stream
    observer.note(progress.summary(len(prepared), time.monotonic() - started))
    if cache and cluster.is_leader() and cache.exists():
        cache.rmtree()  # type: ignore[attr-defined]
