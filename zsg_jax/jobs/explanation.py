"""`zsg explain`: one example's tokens, from a run or from the command line."""

from collections.abc import Collection
from typing import NamedTuple

from zsg_jax.errors import ZsgError, did_you_mean
from zsg_jax.loading.load import load
from zsg_jax.loading.source import find_models
from zsg_jax.observer import Observer
from zsg_jax.records import Prompt
from zsg_jax.results.run_folder import Run
from zsg_jax.settings import ModelSettings


class Explanation(NamedTuple):
    prompt: Prompt
    # Each option's tokens, with their log-probabilities.
    options: list[list[tuple[str, float]]]


def explain(prompt: Prompt, model: ModelSettings, observer: Observer) -> Explanation:
    scorer = load(find_models(model)[-1], observer)
    return Explanation(prompt, scorer.explain(prompt.input, prompt.options))


def find_example(run: Run, dataset: str | None, template: str | None, row: int | None) -> Prompt:
    """What is not named is the first of its kind."""
    dataset = _one_of(dataset, run.result.datasets, "data set")
    template = _one_of(template, run.result.datasets[dataset].templates, f"template of {dataset}")
    rows = []
    for scored in run.scores(dataset, template):
        if row in (None, scored.prompt.row):
            return scored.prompt
        rows.append(str(scored.prompt.row))
    raise ZsgError(f"The run has no row {row} under {template!r}. It has: {', '.join(rows):.200}")


def model_of(run: Run) -> ModelSettings:
    used = run.result.settings
    return ModelSettings(
        model=run.result.model.source,
        vocabulary=used.vocabulary,
        dtype=used.dtype,
        input_eos=used.input_eos if used.input_eos in ("yes", "no") else "auto",
        max_input_tokens=used.max_input_tokens,
        max_target_tokens=used.max_target_tokens,
        activation=used.activation,
    )


def _one_of(name: str | None, known: Collection[str], kind: str) -> str:
    if known and (name is None or name in known):
        return name or next(iter(known))
    raise ZsgError(f"The run has no {kind} {name!r}.{did_you_mean(name or '', known)}")
