"""What a run records about how it came to be."""

import dataclasses
import datetime
import importlib.metadata
import platform
from collections.abc import Collection

import jax

from zsg_jax.loading.layout import mesh_name
from zsg_jax.loading.load import describe_devices, yes_or_no
from zsg_jax.loading.source import ModelSource
from zsg_jax.pipeline.formats import EndToken
from zsg_jax.pipeline.scorer import Scorer
from zsg_jax.results.schema import (
    DataSummary,
    ModelSummary,
    Provenance,
    SettingsSummary,
    Throughput,
)
from zsg_jax.settings import RunSettings, TaskSettings
from zsg_jax.settings.configuration import as_gin
from zsg_jax.storage import absolute, as_path
from zsg_jax.tasks.dataset import USUAL_SPLIT
from zsg_jax.version import __version__

PACKAGES = ("jax", "jaxlib", "flax", "numpy", "seqio", "sentencepiece", "tokenizers", "jinja2")


def model(source: ModelSource, scorer: Scorer) -> ModelSummary:
    return ModelSummary(
        name=source.name,
        source=source.pinned_name,
        step=source.step,
        weights_fingerprint=scorer.weights_fingerprint(),
        vocabulary_fingerprint=source.vocabulary.fingerprint or None,
        config=dataclasses.asdict(scorer.engine.model.config),
        adapter_base=source.base.pinned_name if source.base else None,
        origin=source.origin,
    )


def settings(
    source: ModelSource,
    scorer: Scorer,
    end_token: EndToken | None,
    tasks: TaskSettings,
    run: RunSettings,
    datasets: Collection[DataSummary],
) -> SettingsSummary:
    """Where all data sets take the same split or limit of their own, that is the run's."""
    limit = int(source.settings.max_input_tokens)
    limits = {data.max_input_tokens or limit for data in datasets}
    usual = USUAL_SPLIT if tasks.split == "auto" else tasks.split
    splits = {data.split or usual for data in datasets} or {usual}
    chat, is_chat = source.vocabulary.chat_template, source.settings.chat_template
    return SettingsSummary(
        method=run.method,
        dtype=scorer.dtype,
        input_eos=yes_or_no(end_token),
        input_eos_reason=end_token.reason if end_token else None,
        max_input_tokens=limits.pop() if len(limits) == 1 else limit,
        max_target_tokens=source.settings.max_target_tokens,
        max_new_tokens=run.max_new_tokens,
        vocabulary=source.settings.vocabulary and _anchored(source.settings.vocabulary),
        activation=source.config.activation,
        split=splits.pop() if len(splits) == 1 else tasks.split,
        limit=tasks.limit,
        seed=tasks.seed,
        chat_template=chat.source if chat and is_chat else None,
        has_unused_chat_template=bool(chat) and not is_chat,
        mode_prefix=source.settings.mode_prefix,
        sentinel=source.settings.sentinel,
        shots=tasks.shots,
        shot_draws=tasks.shot_draws,
    )


def circumstances(
    scorer: Scorer, prompts: int, newly_scored: int, seconds: float, inputs: list[str]
) -> Provenance:
    versions = {"zsg-jax": __version__, "python": platform.python_version()}
    return Provenance(
        versions=versions | {name: importlib.metadata.version(name) for name in PACKAGES},
        devices=describe_devices(scorer),
        processes=jax.process_count(),
        mesh=mesh_name(*scorer.engine.mesh.devices.shape),
        finished=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        throughput=Throughput(prompts, newly_scored, seconds, newly_scored / seconds),
        inputs=inputs,
    )


def operative_config(
    source: ModelSource, scorer: Scorer, tasks: TaskSettings, run: RunSettings, is_sweep: bool
) -> str:
    """Finds the same files from any folder, and a hub model at the same commit.

    An automatic end token stays automatic, so that it would not be forced on another --model.
    """
    given = source.settings
    model = dataclasses.replace(
        given,
        model=absolute(given.model) if is_sweep else source.pinned_name,
        adapter_base=source.base.pinned_name if source.base else None,
        dtype=scorer.dtype,
        vocabulary=given.vocabulary and _anchored(given.vocabulary),
    )
    tasks = dataclasses.replace(
        tasks,
        tasks=tuple(_anchored(t) if "." in t or "/" in t else t for t in tasks.tasks),
        modules=tuple(_anchored(m) if m.endswith(".py") else m for m in tasks.modules),
        data_dir=tasks.data_dir and _anchored(tasks.data_dir),
        tfds_data_dir=tasks.tfds_data_dir and _anchored(tasks.tfds_data_dir),
    )
    header = "# Every setting of this run. To repeat it: zsg eval --gin_file config.gin\n\n"
    return header + as_gin(model, tasks, dataclasses.replace(run, out=None))


def _anchored(name: str) -> str:
    return absolute(name) if as_path(name).exists() else name
