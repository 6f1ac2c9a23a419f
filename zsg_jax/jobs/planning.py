"""`zsg plan`: memory, work and time on a named slice, from a model's config alone."""

import math
import os
import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from zsg_jax.checkpoints.hub import is_hub_id
from zsg_jax.checkpoints.vocabulary import Vocabulary
from zsg_jax.checkpoints.vocabulary_reading import read_vocabulary
from zsg_jax.errors import ZsgError
from zsg_jax.families.family import Family
from zsg_jax.families.t5 import T5_FAMILY
from zsg_jax.jobs.inspection import prepare_tasks
from zsg_jax.loading.finding import find_models
from zsg_jax.loading.layout import Hardware, Layout, Platform, choose_layout
from zsg_jax.loading.source import ModelSource
from zsg_jax.models.config import Config, T5Config
from zsg_jax.models.weights import named_weights
from zsg_jax.observer import Observer
from zsg_jax.pipeline.formats import EndToken
from zsg_jax.settings import ModelSettings, TaskSettings
from zsg_jax.tasks.selection import select
from zsg_jax.text.documents import read_json_object

# No accelerator has been measured, so these are all assumptions. docs/pods.md lists them.
UTILISATION = 0.4
DOWNLOAD_BYTES_PER_SECOND = 100e6
LOADING_BYTES_PER_SECOND = 250e6
COMPILING_SECONDS = 180
# Where no config.json says otherwise. T0 and the other T5s on the hub are stored so.
USUAL_STORED_DTYPE = "float32"
BYTES_OF = {"float64": 8, "float32": 4, "float16": 2, "bfloat16": 2}
T5_VOCABULARY_ROWS, T5_VOCABULARY_OWNER = 32128, "google-t5/t5-small"


class Chip(NamedTuple):
    memory_bytes: float
    # What JAX can use of it. On a GPU it takes three quarters by default.
    usable_share: float
    bfloat16_flops: float
    float32_flops: float
    # A v4 or v5p slice is named after its cores, of which a chip has two.
    count_per_chip: int
    # What a chip can send to its neighbour on the model axis, in bytes a second.
    link_rate: float
    platform: Platform = "tpu"


# The makers' peak figures, and an assumed rate of one link in one direction. A TPU makes a float32
# product of six in bfloat16.
CHIPS = {
    "v4": Chip(32e9, 0.9, 275e12, 275e12 / 6, 2, 45e9),
    "v5e": Chip(16e9, 0.9, 197e12, 197e12 / 6, 1, 45e9),
    "v5p": Chip(95e9, 0.9, 459e12, 459e12 / 6, 2, 90e9),
    "v6e": Chip(32e9, 0.9, 918e12, 918e12 / 6, 1, 90e9),
    "h100": Chip(80e9, 0.75, 989e12, 67e12, 1, 450e9, "gpu"),
}


@dataclass
class Part:
    """Of the time."""

    seconds: float
    assumption: str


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
    parameters: int
    stored_dtype: str
    is_stored_dtype_assumed: bool
    stored_bytes: int
    # For each host.
    download_bytes: int
    # What each chip sends.
    all_reduce_bytes: float
    parts: dict[str, Part]
    # The sum of the parts.
    seconds: float
    chip_hours: float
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
    choose_layout(family, config, model, hardware)  # A model that cannot fit is refused at once.
    format = family.format(_vocabulary(model, config, source), model, config)
    format = format.with_end_token(EndToken(model.input_eos == "yes", "as set"))
    selection = select(tasks, model)
    prepared = prepare_tasks(selection.tasks, format, observer).values()
    longest = max(model.max_input_tokens, *(group.own_limit for group in prepared))
    layout = choose_layout(family, config, replace(model, max_input_tokens=longest), hardware)
    tokens = flops = reduced = 0
    for prompt, requests in (item for group in prepared for item in group.items):
        for request in prompt.requests or (format.cut(prompt, requests[0])[0],):
            if prompt.references:  # To generate an answer is counted as to score one.
                request = request._replace(options=requests[0].options[:1])
            tokens += len(request.input)
            flops += family.request_flops(config, request)
            reduced += family.reduced_numbers(config, request)
    peak = chip.bfloat16_flops if layout.dtype == "bfloat16" else chip.float32_flops
    weights = named_weights(family.build(config, layout.dtype, True))
    parameters = sum(math.prod(weight.shape) for _, weight in weights)
    declared_dtype = _stored_dtype(source)
    stored_dtype = declared_dtype or USUAL_STORED_DTYPE
    stored_bytes = parameters * BYTES_OF[stored_dtype]
    download_bytes = stored_bytes if _is_on_hub(model.model) else 0
    sent_bytes = _all_reduce_bytes(reduced, layout)
    used_chips = layout.capacity.shards * layout.model_shards
    parts = {
        "download": _at_rate(download_bytes, DOWNLOAD_BYTES_PER_SECOND, "to each host"),
        "loading": _at_rate(stored_bytes, LOADING_BYTES_PER_SECOND, "as each host reads it all"),
        "compiling": Part(COMPILING_SECONDS, "this much for any model, with the self-test"),
        "arithmetic": Part(
            flops / (used_chips * peak * UTILISATION),
            f"{UTILISATION:.0%} of {peak / 1e12:.0f} TFLOP/s a chip, with the host keeping up",
        ),
        "all-reduce": _at_rate(
            sent_bytes, chip.link_rate, "between chips, while nothing else runs"
        ),
    }
    seconds = sum(part.seconds for part in parts.values())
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
        parameters=parameters,
        stored_dtype=stored_dtype,
        is_stored_dtype_assumed=declared_dtype is None,
        stored_bytes=stored_bytes,
        download_bytes=download_bytes,
        all_reduce_bytes=sent_bytes,
        parts=parts,
        seconds=seconds,
        chip_hours=chips * seconds / 3600,
        datasets=list(selection.datasets),
        partial=[name for name, data in selection.datasets.items() if data.partial],
        missing=selection.missing,
    )


def _at_rate(size: float, rate: float, where: str) -> Part:
    return Part(size / rate, f"{rate / 1e9:g} GB/s {where}")


def _all_reduce_bytes(numbers: int, layout: Layout) -> float:
    """In a ring of N, each chip sends all but its own Nth twice: to add up, and to pass on sums."""
    on_a_shard = numbers * BYTES_OF[layout.dtype] / layout.capacity.shards
    return 2 * on_a_shard * (layout.model_shards - 1) / layout.model_shards


def _is_on_hub(name: str) -> bool:
    """By the name alone, so that it takes no network."""
    return is_hub_id(name) and not (os.path.exists(name) or os.path.exists(f"{name}.index"))


def _stored_dtype(source: ModelSource | None) -> str | None:
    if source is None or not (source.path / "config.json").exists():
        return None
    fields = read_json_object(source.path / "config.json")
    named = str(fields.get("dtype") or fields.get("torch_dtype"))
    return named if named in BYTES_OF else None


def _vocabulary(model: ModelSettings, config: Config, source: ModelSource | None) -> Vocabulary:
    """Only to count tokens, so T5's own will do for a model of its size."""
    if model.vocabulary:
        return read_vocabulary(model.vocabulary)
    if config.vocabulary_size == T5_VOCABULARY_ROWS and not (
        source and source.vocabulary.fingerprint
    ):
        source = find_models(ModelSettings(model=T5_VOCABULARY_OWNER))[-1]
    return (source or find_models(model)[-1]).vocabulary
