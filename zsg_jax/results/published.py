"""Published accuracies, in percent, and when a run may stand beside them."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import NamedTuple

from zsg_jax.results.run_folder import Run
from zsg_jax.results.schema import DatasetResult, RunResult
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


def published_tables(runs: Sequence[Run]) -> list[PublishedTable]:
    """Those that have anything to say about these runs."""
    return [*_t0_table(runs), *_puri_table(dataset_names(runs))]


def _t0_table(runs: Sequence[Run]) -> Iterator[PublishedTable]:
    rows = [
        [name, label, *figures]
        for label, run in zip(labels_of(runs), runs, strict=True)
        for name, *figures in _t0_rows(run.result)
    ]
    if not rows:
        return
    rows.insert(0, ["Data set", "Run", "Our mean", "Published mean", "Difference", "Published for"])
    if len(runs) == 1:
        rows = [[name, *rest] for name, _, *rest in rows]
    yield PublishedTable(rows, T0_DESCRIPTION)


def _t0_rows(result: RunResult) -> Iterator[list[str]]:
    hub_id = (result.model.origin or result.model.name).partition("@")[0].lower()
    if hub_id not in T0_MODELS or not T0_PROTOCOL.items() <= asdict(result.settings).items():
        return
    for name, dataset in result.datasets.items():
        if dataset.mean is not None and _is_as_published(name, dataset):
            ours, theirs = 100 * dataset.mean, T0_SETS[name].means[list(T0_MODELS).index(hub_id)]
            yield [name, f"{ours:.2f}", f"{theirs:.2f}", f"{ours - theirs:+.2f}", T0_MODELS[hub_id]]


def _is_as_published(name: str, dataset: DatasetResult) -> bool:
    return (
        name in T0_SETS
        and dataset.examples == dataset.rows == dataset.official_rows
        and dataset.templates_fingerprint == T0_SETS[name].templates_fingerprint
    )


def _puri_table(names: list[str]) -> Iterator[PublishedTable]:
    if columns := [at for at, name in enumerate(PURI_SETS) if name in names]:
        header = ["Puri and Catanzaro 2019, %", *(PURI_SETS[at] for at in columns)]
        rows = [[label, *(f"{row[at]:g}" for at in columns)] for label, row in PURI_TABLE.items()]
        yield PublishedTable([header, *rows])
