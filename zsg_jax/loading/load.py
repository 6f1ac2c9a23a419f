"""Reads a checkpoint onto the mesh, and makes a scorer of it."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
from jax.sharding import Mesh

from zsg_jax.checkpoints import hub
from zsg_jax.checkpoints.in_memory import place_weight, tensors_of
from zsg_jax.checkpoints.loading import load_weights
from zsg_jax.checkpoints.tensors import Checkpoint
from zsg_jax.families.family import Family
from zsg_jax.loading.exact_weights import centre_head, exact_weights
from zsg_jax.loading.layout import Layout, choose_layout, hardware_at_hand, make_mesh, mesh_name
from zsg_jax.loading.source import ModelSource
from zsg_jax.models.arithmetic import Arithmetic
from zsg_jax.observer import Observer
from zsg_jax.pipeline.formats import EndToken, PromptFormat
from zsg_jax.pipeline.scorer import Scorer
from zsg_jax.scoring import cluster
from zsg_jax.scoring.compiled_steps import keep_compiled_steps
from zsg_jax.scoring.engine import Engine
from zsg_jax.settings.keywords import in_python_terms


class LoadedScorer(Scorer):
    """A scorer that knows the files which describe its model."""

    def __init__(
        self, engine: Engine, format: PromptFormat, source: ModelSource, checkpoint: Checkpoint
    ):
        """The engine's weights came from `checkpoint`."""
        super().__init__(engine, format)
        self.source = source
        _agree_on_weights(self)
        if self.dtype == "bfloat16":
            with cluster.together():
                centre_head(engine.model, checkpoint)
            if not source.settings.no_confirm:
                given = source.family, engine, checkpoint, source.settings
                self.exact = exact_weights(*given, hardware_at_hand())

    def with_weights(self, weights: Mapping[str, Any]) -> "LoadedScorer":
        """The same model with other weights, which needs no compiling. `weights` has arrays under
        Hugging Face's names, or is a T5X parameter tree."""
        engine = copy.copy(self.engine)
        with in_python_terms():
            checkpoint = self.source.checkpoint_of(tensors_of(weights, engine.mesh))
            engine.model = load_weights(engine.model, checkpoint, engine.mesh, place_weight)
        return LoadedScorer(engine, self.format, self.source.changed(is_in_memory=True), checkpoint)


def load(
    source: ModelSource,
    observer: Observer = Observer(),
    *,
    scanned: bool | None = None,
    arithmetic: Arithmetic | None = None,
) -> LoadedScorer:
    """The end token may still be undecided: see `zsg_jax.pipeline.end_token`.

    `scanned` and `arithmetic` replace the device's own choices."""
    layout = agreed_layout(source)
    layout = dataclasses.replace(
        layout,
        scanned=layout.scanned if scanned is None else scanned,
        arithmetic=arithmetic or layout.arithmetic,
    )
    with cluster.together():
        whole = source.base or source
        if whole.hub_id:
            hub.fetch_weights(whole.hub_id, whole.path, observer)
    with cluster.together(), observer.progress(f"Loading {source.name}", None):
        engine = load_engine(source.family, source.checkpoint, layout, make_mesh(layout))
    with observer.progress(f"Loading {source.name}", None):
        return LoadedScorer(engine, source.format, source, source.checkpoint)


def describe(source: ModelSource, scorer: Scorer, end_token: EndToken | None) -> str:
    mesh = mesh_name(*scorer.engine.mesh.devices.shape)
    reason = f" ({end_token.reason})" if end_token else ""
    return (
        f"{source.name}: {scorer.dtype} on {describe_devices(scorer)} ({mesh}). "
        f"End token on inputs: {yes_or_no(end_token)}{reason}.{_about_chat(source)}"
    )


def _about_chat(source: ModelSource) -> str:
    if source.settings.chat_template:
        return " Inputs are put into its chat template."
    if source.vocabulary.chat_template:
        return (
            " It has a chat template, as instruction-tuned models do, but runs without it: "
            "--chat-template applies it."
        )
    return ""


def agreed_layout(source: ModelSource) -> Layout:
    """From the config alone, so that a model that cannot fit is not even downloaded."""
    keep_compiled_steps()
    with cluster.together() as facts:
        layout = choose_layout(source.family, source.config, source.settings, hardware_at_hand())
        facts |= _what_hosts_must_share(source)
    return layout


def load_engine(family: Family, checkpoint: Checkpoint, layout: Layout, mesh: Mesh) -> Engine:
    model = family.build(checkpoint.config, layout.dtype, layout.scanned)
    engine = family.engine(load_weights(model, checkpoint, mesh), mesh, layout.capacity)
    return engine.with_arithmetic(layout.arithmetic)


def describe_devices(scorer: Scorer) -> str:
    devices = scorer.engine.mesh.devices
    return f"{devices.size} x {devices.flat[0].device_kind}"


def yes_or_no(end_token: EndToken | None) -> str:
    if end_token is None:
        return "as the tasks have it"
    return "yes" if end_token.is_added else "no"


def _agree_on_weights(scorer: Scorer) -> None:
    if jax.process_count() > 1:
        with cluster.together() as facts:
            facts["the weights"] = scorer.weights_fingerprint()


def _what_hosts_must_share(source: ModelSource) -> dict[str, str]:
    """Paths may differ from host to host."""
    settings = dataclasses.replace(source.settings, model="-", adapter_base=None, vocabulary=None)
    return {f"the setting {name}": repr(value) for name, value in vars(settings).items()} | {
        "the model's config": repr(source.config),
        "the vocabulary": repr(source.vocabulary.fingerprint),
        "the end token": repr(source.format.end_token),
    }
