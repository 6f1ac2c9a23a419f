"""`zsg explain`: one example's tokens, from a run or from the command line."""

import dataclasses
from collections.abc import Collection

from zsg_jax.errors import ZsgError, did_you_mean
from zsg_jax.loading.finding import find_models
from zsg_jax.loading.load import describe, load
from zsg_jax.loading.source import ModelSource
from zsg_jax.observer import Observer
from zsg_jax.pipeline.end_token import decide
from zsg_jax.pipeline.preparation import prepare
from zsg_jax.pipeline.scorer import Explanation, Scorer
from zsg_jax.records import Prompt, Scored
from zsg_jax.results.run_folder import Run
from zsg_jax.settings import MAX_TARGET_TOKENS, ModelSettings


def explain(
    prompt: Prompt, model: ModelSettings, run: Run | None, observer: Observer
) -> Explanation:
    """With a `run`, the weights must be those that it was made with. The references of a
    free-text prompt are scored as its options."""
    if prompt.references:
        prompt = prompt._replace(match=None)
        # An answer may have run on to the limit, and a reference has none.
        model = dataclasses.replace(model, max_target_tokens=MAX_TARGET_TOKENS)
    source = find_models(model)[-1]
    if run and model.dtype != run.result.settings.dtype:
        # The run's fingerprint is of the weights as they were rounded.
        as_in_run = dataclasses.replace(model, dtype=run.result.settings.dtype)
        _refuse_other_weights(load(find_models(as_in_run)[-1], observer), source, run)
    scorer = load(source, observer)
    if run and model.dtype == run.result.settings.dtype:
        _refuse_other_weights(scorer, source, run)
    prepared = prepare({"the prompt": [prompt]}, scorer.format)
    end_token = scorer.format.end_token or decide(scorer.surest_engine(), scorer.format, prepared)
    scorer.format = scorer.format.with_end_token(end_token)
    observer.note(describe(source, scorer, end_token))
    return scorer.explained(prompt)


def _refuse_other_weights(scorer: Scorer, source: ModelSource, run: Run) -> None:
    if scorer.weights_fingerprint() != run.result.model.weights_fingerprint:
        raise ZsgError(
            f"The weights in {source.name} are not those that {run.folder} was made with. Give "
            "the run's own as --model, or explain the prompt with --input and --options."
        )


def find_example(run: Run, dataset: str | None, template: str | None, row: int | None) -> Scored:
    """What is not named is the first of its kind."""
    dataset = _one_of(dataset, run.result.datasets, "data set")
    template = _one_of(template, run.result.datasets[dataset].templates, f"template of {dataset}")
    rows = []
    for scored in run.scores(dataset, template):
        if row in (None, scored.prompt.row):
            options, place = tuple(scored.prompt.options), f"Row {scored.prompt.row}"
            return scored._replace(prompt=scored.prompt._replace(options=options, place=place))
        rows.append(str(scored.prompt.row))
    raise ZsgError(f"The run has no row {row} under {template!r}. It has: {', '.join(rows):.200}")


def model_of(run: Run, prompt: Prompt) -> ModelSettings:
    if run.is_imported:
        raise ZsgError(f"{run.folder} holds another tool's scores, and no model to explain them.")
    used = run.result.settings
    return ModelSettings(
        model=run.result.model.source,
        adapter_base=run.result.model.adapter_base,
        vocabulary=used.vocabulary,
        dtype=used.dtype,
        no_confirm=not run.result.confirmations,
        input_eos=used.input_eos if used.input_eos in ("yes", "no") else "auto",
        max_input_tokens=prompt.max_input_tokens or used.max_input_tokens,
        max_target_tokens=used.max_target_tokens,
        activation=used.activation,
        chat_template=used.chat_template is not None,
        mode_prefix=used.mode_prefix,
        sentinel=used.sentinel,
    )


def _one_of(name: str | None, known: Collection[str], kind: str) -> str:
    if known and (name is None or name in known):
        return name or next(iter(known))
    raise ZsgError(f"The run has no {kind} {name!r}.{did_you_mean(name or '', known)}")
