"""Published accuracies, in percent, and when a run may stand beside them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import NamedTuple

from zsg_jax.results.run_folder import Run
from zsg_jax.results.schema import DatasetResult, RunResult, SettingsSummary
from zsg_jax.results.tables import Rows, dataset_names, labels_of


class PublishedTable(NamedTuple):
    # The first is the header.
    rows: Rows
    description: str = ""


class _T0Set(NamedTuple):
    # Of the paper's templates: their names, texts and options.
    templates_fingerprint: str
    # Means over those templates, in the order of `T0_MODELS`.
    means: tuple[float, float, float]


T0_MODELS = {
    "google/t5-xxl-lm-adapt": "T5+LM",
    "bigscience/t0_3b": "T0_3B",
    "bigscience/t0": "T0",
}
T0_SETS = {
    "rte": _T0Set("b6de17cf8f539e92", (53.03, 64.55, 80.83)),
    "cb": _T0Set("cb9cff2c783cff8d", (34.34, 45.36, 70.12)),
    "anli_r1": _T0Set("d0849de4a17fa941", (32.89, 33.84, 43.56)),
    "anli_r2": _T0Set("d0849de4a17fa941", (33.76, 33.11, 38.68)),
    "anli_r3": _T0Set("d0849de4a17fa941", (33.82, 33.33, 41.26)),
    "wsc": _T0Set("dbc285af21de31bb", (54.09, 65.10, 61.45)),
    "winogrande": _T0Set("bbc9b60c63a1dedf", (50.65, 50.97, 59.94)),
    "copa": _T0Set("f66f84b72eb250df", (54.88, 72.40, 90.02)),
    "story_cloze": _T0Set("1af03af0b81fe8ba", (48.16, 84.03, 92.40)),
    "hellaswag": _T0Set("15a3f4ba4fe34c5c", (27.00, 27.29, 33.58)),
    "wic": _T0Set("f40b6a82d97867af", (50.30, 50.69, 56.58)),
}
T0_DESCRIPTION = (
    "These are means over templates, not medians. The published ones are those of Sanh et al. 2021 "
    "as Gong et al. 2023 (METRO-T0, Table 2) quote them, and were not checked against the paper's "
    "own table. Others' reruns of T0_3B differ from them by up to 4 points on RTE and 17 on CB."
)
# gin/protocol.gin, under the names that a run's results have.
T0_PROTOCOL = {
    "method": "rank",
    "split": "validation",
    "input_eos": "no",
    "max_input_tokens": 1024,
    "max_target_tokens": 256,
    "activation": "gelu_tanh",
    "mode_prefix": None,
    "sentinel": False,
}

# Puri and Catanzaro's, for free generation.
PURI_SETS = ("sst2", "ag_news", "dbpedia", "yahoo_answers", "amazon_polarity", "yelp_polarity")
PURI_TABLE = {
    "random guess": (50.6, 27.4, 7.27, 10.2, 52.9, 50.4),
    "majority class": (49.9, 25.3, 7.6, 9.9, 49.3, 49.2),
    "117M, all data": (51.8, 40.2, 39.6, 26.1, 50.3, 50.1),
    "355M, a quarter of the data": (61.7, 68.3, 52.5, 52.2, 64.5, 58.5),
    "355M, all data": (62.5, 65.5, 44.8, 49.5, 80.2, 74.7),
}

FLAN_MODELS = ("google/flan-t5-small", "google/flan-t5-base", "google/flan-t5-large")


class _HeldOut(NamedTuple):
    """A benchmark that Flan-T5 was not trained on."""

    name: str
    # For the whole and for each part, in the order of `FLAN_MODELS`.
    whole: tuple[float, float, float]
    parts: dict[str, tuple[float, float, float]]
    # The procedure, under the names that a run's results have.
    template: str
    splits: tuple[str, ...]
    shots: int
    method: str | None
    description: str


MMLU = _HeldOut(
    "mmlu",
    (29.5, 34.2, 41.9),
    {
        "humanities": (29.9, 34.0, 39.1),
        "social_sciences": (30.9, 38.1, 49.1),
        "stem": (27.5, 27.6, 33.2),
        "other": (29.7, 37.0, 47.4),
    },
    template="authors",
    splits=("test",),
    shots=5,
    method="rank",
    description="The published figures are those of the benchmark's authors (hendrycks/test).",
)
BBH = _HeldOut(
    "bbh",
    (29.1, 31.3, 37.5),
    {
        "boolean_expressions": (54.0, 44.8, 55.6),
        "causal_judgement": (48.1, 48.1, 57.8),
        "date_understanding": (22.4, 22.8, 21.6),
        "disambiguation_qa": (31.2, 62.0, 66.0),
        "dyck_languages": (0.0, 8.8, 1.6),
        "formal_fallacies": (53.2, 53.2, 54.4),
        "geometric_shapes": (8.8, 0.0, 20.0),
        "hyperbaton": (65.2, 64.4, 75.2),
        "logical_deduction_five_objects": (22.0, 31.6, 43.2),
        "logical_deduction_seven_objects": (16.8, 27.2, 42.4),
        "logical_deduction_three_objects": (30.8, 44.4, 50.8),
        "movie_recommendation": (43.2, 38.4, 54.0),
        "multistep_arithmetic_two": (0.0, 0.0, 0.8),
        "navigate": (58.0, 61.6, 56.0),
        "object_counting": (5.6, 20.0, 28.4),
        "penguins_in_a_table": (21.9, 24.0, 42.5),
        "reasoning_about_colored_objects": (17.2, 31.2, 42.0),
        "ruin_names": (13.2, 13.2, 21.2),
        "salient_translation_error_detection": (22.4, 24.0, 40.4),
        "snarks": (46.6, 41.0, 52.8),
        "sports_understanding": (54.8, 54.4, 55.2),
        "temporal_sequences": (28.4, 15.2, 22.8),
        "tracking_shuffled_objects_five_objects": (22.4, 15.2, 12.4),
        "tracking_shuffled_objects_seven_objects": (14.0, 14.0, 8.4),
        "tracking_shuffled_objects_three_objects": (30.8, 29.2, 33.6),
        "web_of_lies": (53.6, 52.8, 51.6),
        "word_sorting": (2.0, 2.8, 1.2),
    },
    template="default",
    splits=("validation", "test"),
    shots=3,
    method=None,
    description=(
        "The published figures are those of Chung et al. 2022, who released no code. Their prompt "
        "may differ from ours, so expect to come near them and not onto them."
    ),
)
HELD_OUT_INPUT_TOKENS = 2048


def published_tables(runs: Sequence[Run]) -> list[PublishedTable]:
    """Those that have anything to say about these runs."""
    held_out = [*_held_out_table(MMLU, runs), *_held_out_table(BBH, runs)]
    return [*_t0_table(runs), *held_out, *_puri_table(dataset_names(runs))]


def _t0_table(runs: Sequence[Run]) -> Iterator[PublishedTable]:
    header = ["Data set", "Our mean", "Published mean", "Difference", "Published for"]
    if rows := _of_each_run(header, runs, _t0_rows):
        yield PublishedTable(rows, T0_DESCRIPTION)


def _of_each_run(
    header: list[str], runs: Sequence[Run], rows_of: Callable[[RunResult], Iterable[list[str]]]
) -> Rows:
    """With a column for the run if there are several, and without even a header if it is empty."""
    rows = [
        [name, label, *figures]
        for label, run in zip(labels_of(runs), runs, strict=True)
        for name, *figures in rows_of(run.result)
    ]
    if rows:
        rows.insert(0, [header[0], "Run", *header[1:]])
    return rows if len(runs) > 1 else [[name, *rest] for name, _, *rest in rows]


def _hub_id(result: RunResult) -> str:
    return (result.model.origin or result.model.name).partition("@")[0].lower()


def _t0_rows(result: RunResult) -> Iterator[list[str]]:
    if (hub_id := _hub_id(result)) not in T0_MODELS:
        return
    for name, dataset in result.datasets.items():
        follows = T0_PROTOCOL.items() <= asdict(_settings_of(dataset, result)).items()
        if follows and dataset.mean is not None and _is_as_published(name, dataset):
            ours, theirs = 100 * dataset.mean, T0_SETS[name].means[list(T0_MODELS).index(hub_id)]
            yield [
                name,
                f"{ours:.2f}",
                f"{theirs:.2f}",
                f"{ours - theirs:+z.2f}",
                T0_MODELS[hub_id],
            ]


def _is_as_published(name: str, dataset: DatasetResult) -> bool:
    return (
        name in T0_SETS
        and not dataset.shots
        and dataset.examples == dataset.rows == dataset.official_rows
        and dataset.templates_fingerprint == T0_SETS[name].templates_fingerprint
    )


def _settings_of(dataset: DatasetResult, result: RunResult) -> SettingsSummary:
    """With what the data set brought of its own."""
    return replace(
        result.settings,
        split=dataset.split or result.settings.split,
        max_input_tokens=dataset.max_input_tokens or result.settings.max_input_tokens,
    )


def _held_out_table(benchmark: _HeldOut, runs: Sequence[Run]) -> Iterator[PublishedTable]:
    header = [benchmark.name.upper(), "Rows", "Measured", "Published", "Difference"]
    rows = _of_each_run(header, runs, partial(_held_out_rows, benchmark))
    if any(published for *_, published, _ in rows[1:]):
        yield PublishedTable(rows, benchmark.description)
    elif rows:
        yield PublishedTable([row[:-2] for row in rows])


def _held_out_rows(benchmark: _HeldOut, result: RunResult) -> Iterator[list[str]]:
    """Under the published prompt. Without a published figure, only what no other table has."""
    prefix, found = f"{benchmark.name}_", {}
    for name, dataset in result.datasets.items():
        is_ours = name == benchmark.name or name.removeprefix(prefix) in benchmark.parts
        template = dataset.templates.get(benchmark.template)
        if not (is_ours and dataset.official_rows and template and template.accuracy is not None):
            continue
        model = _model_number(benchmark, dataset, result)
        if model is None and not template.categories:
            continue
        if name == benchmark.name:
            found["all"] = template.n, template.accuracy, benchmark.whole, model
        for part, own in (template.categories or template.subtasks).items():
            found[part] = own.n, own.accuracy, benchmark.parts[part], model
    for part, (rows, accuracy, figures, model) in found.items():
        published = ["", ""]
        if model is not None:
            published = [f"{figures[model]:.1f}", f"{100 * accuracy - figures[model]:+z.2f}"]
        yield [part, f"{rows:,}", f"{100 * accuracy:.2f}", *published]


def _model_number(benchmark: _HeldOut, dataset: DatasetResult, result: RunResult) -> int | None:
    """Its place in `FLAN_MODELS`, if the run is one of theirs and follows the procedure."""
    settings = _settings_of(dataset, result)
    follows = (
        _hub_id(result) in FLAN_MODELS
        and dataset.examples == dataset.rows == dataset.official_rows
        and (dataset.shots, dataset.shots_split) == (benchmark.shots, None)
        and benchmark.method in (None, settings.method)
        and settings.split in benchmark.splits
        and settings.max_input_tokens == HELD_OUT_INPUT_TOKENS
        and settings.input_eos == "yes"
        and not (settings.mode_prefix or settings.sentinel or settings.max_new_tokens)
    )
    return FLAN_MODELS.index(_hub_id(result)) if follows else None


def _puri_table(names: list[str]) -> Iterator[PublishedTable]:
    if columns := [at for at, name in enumerate(PURI_SETS) if name in names]:
        header = ["Puri and Catanzaro 2019, %", *(PURI_SETS[at] for at in columns)]
        rows = [[label, *(f"{row[at]:g}" for at in columns)] for label, row in PURI_TABLE.items()]
        yield PublishedTable([header, *rows])
