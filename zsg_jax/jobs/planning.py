"""`zsg plan`: memory, work and time on a named slice, from a model's config alone."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from zsg_jax.checkpoints.vocabulary import Vocabulary
from zsg_jax.checkpoints.vocabulary_reading import read_vocabulary
from zsg_jax.errors import ZsgError
from zsg_jax.families.family import Family
from zsg_jax.families.t5 import T5_FAMILY
from zsg_jax.jobs.inspection import prepare_tasks
from zsg_jax.loading.layout import Hardware, Platform, choose_layout
from zsg_jax.loading.source import ModelSource, find_models
from zsg_jax.models.config import Config, T5Config
from zsg_jax.observer import Observer
from zsg_jax.pipeline.preparation import EndToken
from zsg_jax.settings import ModelSettings, TaskSettings
from zsg_jax.tasks.selection import select

# Of the peak. No accelerator has been measured, so this is an assumption.
UTILISATION = 0.4
T5_VOCABULARY_ROWS, T5_VOCABULARY_OWNER = 32128, "google-t5/t5-small"


class Chip(NamedTuple):
    memory_bytes: float
    # What JAX can use of it. On a GPU it takes three quarters by default.
    usable_share: float
    bfloat16_flops: float
    float32_flops: float
    # A v4 or v5p slice is named after its cores, of which a chip has two.
    count_per_chip: int
    platform: Platform = "tpu"


# The makers' peak figures. A TPU makes a float32 product of six in bfloat16.
CHIPS = {
    "v4": Chip(32e9, 0.9, 275e12, 275e12 / 6, 2),
    "v5e": Chip(16e9, 0.9, 197e12, 197e12 / 6, 1),
    "v5p": Chip(95e9, 0.9, 459e12, 459e12 / 6, 2),
    "v6e": Chip(32e9, 0.9, 918e12, 918e12 / 6, 1),
    "h100": Chip(80e9, 0.75, 989e12, 67e12, 1, "gpu"),
}


@dataclass
class Plan:
    slice: str
    chips: int
    chip_bytes: float
    mesh: str
    dtype: str
    weight_bytes_per_chip: int
    working_bytes_per_chip: int
    prompts: int
    input_tokens: int
    flops: int
    peak_flops_per_chip: float
    utilisation: float
    seconds: float
    datasets: list[str]
    partial: list[str]
    missing: dict[str, str]


def read_slice(name: str) -> tuple[Chip, int]:
    match = re.fullmatch(r"(\w+?)(?:[-x]([1-9]\d*))?", name.lower().replace("v5litepod", "v5e"))
    if not match or match[1] not in CHIPS or int(match[2] or 8) % CHIPS[match[1]].count_per_chip:
        raise ZsgError(
            f"--slice is {name!r}, but must look like v4-32, v5e-16, v5p-8, v6e-8 or h100-8."
        )
    chip = CHIPS[match[1]]
    return chip, int(match[2] or 8) // chip.count_per_chip


def declared_config(model: ModelSettings) -> T5Config | None:
    """From the sizes in a gin file, if they are all there."""
    sizes: dict[str, Any] = dict(model.sizes)
    try:
        return T5Config(**sizes)
    except TypeError:
        return None


def plan(slice_name: str, model: ModelSettings, tasks: TaskSettings, observer: Observer) -> Plan:
    chip, chips = read_slice(slice_name)
    config: Config | None = declared_config(model)
    family: Family = T5_FAMILY
    source = None
    if config is None:
        source = find_models(model)[-1]
        family, config = source.family, source.config
    hardware = Hardware(chips, int(chip.memory_bytes * chip.usable_share), chip.platform)
    layout = choose_layout(family, config, model, hardware)
    format = family.format(_vocabulary(model, config, source), model, config)
    format = format.with_end_token(EndToken(model.input_eos == "yes", "as set"))
    selection = select(tasks, model)
    prepared = prepare_tasks(selection.tasks, format, observer).values()
    tokens = flops = 0
    for prompt, requests in (item for group in prepared for item in group.items):
        for request in prompt.requests or (format.cut(prompt, requests[0])[0],):
            tokens += len(request.input)
            flops += family.request_flops(config, request)
    peak = chip.bfloat16_flops if layout.dtype == "bfloat16" else chip.float32_flops
    return Plan(
        slice=slice_name,
        chips=chips,
        chip_bytes=chip.memory_bytes,
        mesh=layout.mesh_name,
        dtype=layout.dtype,
        weight_bytes_per_chip=layout.weight_bytes,
        working_bytes_per_chip=layout.working_bytes,
        prompts=sum(map(len, prepared)),
        input_tokens=tokens,
        flops=flops,
        peak_flops_per_chip=peak,
        utilisation=UTILISATION,
        seconds=flops / (layout.capacity.shards * layout.model_shards * peak * UTILISATION),
        datasets=list(selection.datasets),
        partial=[name for name, data in selection.datasets.items() if data.partial],
        missing=selection.missing,
    )


def _vocabulary(model: ModelSettings, config: Config, source: ModelSource | None) -> Vocabulary:
    """Only to count tokens, so T5's own will do for a model of its size."""
    if model.vocabulary:
        return read_vocabulary(model.vocabulary)
    if config.vocabulary_size == T5_VOCABULARY_ROWS and not (
        source and source.vocabulary.fingerprint
    ):
        source = find_models(ModelSettings(model=T5_VOCABULARY_OWNER))[-1]
    return (source or find_models(model)[-1]).vocabulary
