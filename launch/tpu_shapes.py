"""The sizes and topologies in which TPU slices exist."""

import math
from typing import NamedTuple

from command_line import LaunchError

FLAT_TOPOLOGIES = ("1x1", "2x2", "2x4", "4x4", "4x8", "8x8", "8x16", "16x16")
# Anything larger is built from cubes of 4x4x4.
PARTS_OF_A_CUBE = ("2x2x1", "2x2x2", "2x2x4", "2x4x4")
CUBE_SIDE = 4


class Generation(NamedTuple):
    gke_label: str
    # The TPU API's software version. It does not offer TPU7x.
    runtime: str | None
    listed_topologies: tuple[str, ...]
    most_cubes: int = 0
    # The N of v4-N and v5p-N counts cores.
    count_per_chip: int = 1
    needs_hyperdisk: bool = False


GENERATIONS = {
    "v4": Generation("tpu-v4-podslice", "tpu-ubuntu2204-base", PARTS_OF_A_CUBE, 64, 2),
    "v5e": Generation("tpu-v5-lite-podslice", "v2-alpha-tpuv5-lite", FLAT_TOPOLOGIES),
    "v5p": Generation("tpu-v5p-slice", "v2-alpha-tpuv5", PARTS_OF_A_CUBE, 140, 2),
    "v6e": Generation("tpu-v6e-slice", "v2-alpha-tpuv6e", FLAT_TOPOLOGIES, needs_hyperdisk=True),
    "tpu7x": Generation("tpu7x", None, ("1x1x1", *PARTS_OF_A_CUBE), 144, 2, needs_hyperdisk=True),
}


def sides_of(topology: str) -> list[int]:
    return [int(side) for side in topology.split("x")]


def chips_in(topology: str) -> int:
    return math.prod(sides_of(topology))


def type_and_runtime(slice_type: str, runtime: str | None) -> tuple[str, str]:
    """As the TPU API names them. A generation that is unknown here needs a given runtime."""
    name, _, count = slice_type.replace("v5litepod-", "v5e-").partition("-")
    if generation := GENERATIONS.get(name):
        _check_size(name, int(count))
        runtime = runtime or generation.runtime
    if not runtime:
        raise LaunchError(f"No runtime is known for {slice_type}. Give --runtime.")
    return slice_type.replace("v5e-", "v5litepod-"), runtime


def _check_size(name: str, count: int) -> None:
    generation = GENERATIONS[name]
    listed = [chips_in(each) * generation.count_per_chip for each in generation.listed_topologies]
    cube = CUBE_SIDE**3 * generation.count_per_chip
    largest = cube * generation.most_cubes
    if count in listed or (count % cube == 0 and count <= largest):
        return
    sizes = ", ".join(map(str, listed))
    if largest:
        sizes += f", and multiples of {cube} up to {largest}"
    raise LaunchError(f"There is no {name}-{count}. The sizes of {name} are {sizes}.")


def check_topology(name: str, topology: str) -> None:
    generation, sides = GENERATIONS[name], sides_of(topology)
    axes = len(sides_of(generation.listed_topologies[0]))
    if len(sides) != axes:
        raise LaunchError(f"A {name} topology has {axes} axes: {topology}")
    most_chips = CUBE_SIDE**3 * generation.most_cubes
    is_of_cubes = all(side % CUBE_SIDE == 0 for side in sides) and math.prod(sides) <= most_chips
    if topology in generation.listed_topologies or is_of_cubes:
        return
    shapes = ", ".join(generation.listed_topologies)
    if most_chips:
        shapes += f", and those whose sides are multiples of {CUBE_SIDE}, up to {most_chips} chips"
    raise LaunchError(f"There is no {name} slice of {topology}. Its topologies are {shapes}.")
