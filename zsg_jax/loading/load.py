"""Reads a checkpoint onto the mesh, and makes a scorer of it."""

import dataclasses

import jax

from zsg_jax.checkpoints import hub
from zsg_jax.checkpoints.loading import load_weights
from zsg_jax.loading.layout import choose_layout, hardware_at_hand, make_mesh, mesh_name
from zsg_jax.loading.source import ModelSource
from zsg_jax.models.arithmetic import Arithmetic
from zsg_jax.observer import Observer
from zsg_jax.pipeline.preparation import EndToken
from zsg_jax.pipeline.scorer import Scorer
from zsg_jax.scoring import cluster
from zsg_jax.storage import cache_folder


def load(
    source: ModelSource,
    observer: Observer = Observer(),
    *,
    scanned: bool | None = None,
    arithmetic: Arithmetic | None = None,
) -> Scorer:
    """The end token may still be undecided: see `zsg_jax.pipeline.end_token`.

    `scanned` and `arithmetic` replace the device's own choices."""
    _keep_compiled_steps()
    family, settings = source.family, source.settings
    with cluster.together() as facts:
        # From the config alone, so that a model that cannot fit is not even downloaded.
        layout = choose_layout(family, source.config, settings, hardware_at_hand())
        facts |= _what_hosts_must_share(source)
    with cluster.together():
        whole = source.base or source
        if whole.hub_id:
            hub.fetch_weights(whole.hub_id, whole.path, observer)
    with cluster.together(), observer.progress(f"Loading {source.name}", None):
        mesh, checkpoint = make_mesh(layout), source.checkpoint
        scanned = layout.scanned if scanned is None else scanned
        model = family.build(checkpoint.config, layout.dtype, scanned)
        engine = family.engine(load_weights(model, checkpoint, mesh), mesh, layout.capacity)
    scorer = Scorer(engine.with_arithmetic(arithmetic or layout.arithmetic), source.format)
    if jax.process_count() > 1:
        with cluster.together() as facts:
            facts["the weights"] = scorer.weights_fingerprint()
    return scorer


def describe(source: ModelSource, scorer: Scorer, end_token: EndToken | None) -> str:
    mesh = mesh_name(*scorer.engine.mesh.devices.shape)
    reason = f" ({end_token.reason})" if end_token else ""
    return (
        f"{source.name}: {scorer.dtype} on {describe_devices(scorer)} ({mesh}). "
        f"End token on inputs: {yes_or_no(end_token)}{reason}."
    )


def describe_devices(scorer: Scorer) -> str:
    devices = scorer.engine.mesh.devices
    return f"{devices.size} x {devices.flat[0].device_kind}"


def yes_or_no(end_token: EndToken | None) -> str:
    if end_token is None:
        return "as the tasks have it"
    return "yes" if end_token.is_added else "no"


def _what_hosts_must_share(source: ModelSource) -> dict[str, str]:
    """Paths may differ from host to host."""
    settings = dataclasses.replace(source.settings, model="-", adapter_base=None, vocabulary=None)
    return {f"the setting {name}": repr(value) for name, value in vars(settings).items()} | {
        "the model's config": repr(source.config),
        "the vocabulary": repr(source.vocabulary.fingerprint),
        "the end token": repr(source.format.end_token),
    }


def _keep_compiled_steps() -> None:
    """A cache that the caller has set up stays as it is."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        # JAX's call to cuDNN holds an address in this process, which no later run would match.
        jax.config.update("jax_remove_custom_partitioning_ptr_from_cache_key", True)
