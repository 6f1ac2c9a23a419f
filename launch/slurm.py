"""Submits zsg to Slurm, with one process for each GPU."""

import argparse
import shlex
import shutil
import sys
from pathlib import Path

import command_line
import zsg_check
from command_line import LaunchError, matching, whole_number

# JAX takes the GPU whose number is SLURM_LOCALID, so each task has to see all of its node's.
HIDING_GPUS = ("--gpus-per-task", "--gpu-bind", "--tres-per-task", "--tres-bind")


def make_parser() -> command_line.Parser:
    parser = command_line.Parser(description=__doc__, epilog="zsg's arguments go after `--`.")
    add = parser.add_argument
    add("--nodes", type=whole_number(1), default=1, metavar="N", help="(default: 1)")
    add(
        "--gpus-per-node",
        type=whole_number(0),
        required=True,
        metavar="N",
        help="0 for one process a node, on its CPUs",
    )
    add("--cpus-per-task", type=whole_number(1), default=4, metavar="N", help="(default: 4)")
    add("--job-name", default="zsg", metavar="NAME", help="(default: zsg)")
    add("--time", type=matching(r"(\d+-)?\d+(:\d+){0,2}", "a time such as 90 or 1-12:00:00"))
    add("--partition", metavar="NAME")
    add("--account", metavar="NAME")
    add(
        "--sbatch",
        action="append",
        default=[],
        type=matching(r"--[a-z].*", "a long option such as --sbatch=--mem=64G"),
        metavar="OPTION",
        help="any other option, as in --sbatch=--mem=64G",
    )
    add("--zsg", metavar="PATH", help="as the nodes see it (default: beside Python, or on PATH)")
    command_line.add_environment(parser)
    command_line.add_on_workers(parser)
    command_line.add_no_check(parser)
    command_line.add_dry_run(parser)
    return parser


def sbatch_command(options: argparse.Namespace) -> list[str]:
    """Arguments in place of #SBATCH lines, whose quoting cannot carry every value."""
    for option in options.sbatch:
        if (name := option.partition("=")[0]) in HIDING_GPUS:
            raise LaunchError(f"Leave out {name}: JAX needs each task to see all the node's GPUs.")
    settings = {
        "job-name": options.job_name,
        "nodes": options.nodes,
        "ntasks-per-node": options.gpus_per_node or 1,
        "gpus-per-node": options.gpus_per_node,
        "cpus-per-task": options.cpus_per_task,
        "time": options.time,
        "partition": options.partition,
        "account": options.account,
    }
    return [
        "sbatch",
        *(f"--{name}={value}" for name, value in settings.items() if value),
        # A pre-empted job resumes, and keeps its log.
        "--requeue",
        "--open-mode=append",
        # Otherwise a line of an argument that starts with #PBS could be read as an option.
        "--ignore-pbs",
        *options.sbatch,
    ]


def find_zsg(given: str | None) -> str:
    found = given or shutil.which("zsg", path=Path(sys.executable).parent) or shutil.which("zsg")
    if not found:
        raise LaunchError("zsg is not on PATH. Activate its environment, or give --zsg PATH.")
    return str(Path(found).absolute()) if "/" in found else found


def batch_script(options: argparse.Namespace) -> str:
    if ":" in options.zsg_arguments:
        raise LaunchError("srun would split the command at a lone ':'. Write it as --flag=:")
    srun = [
        "srun",
        # Some versions of Slurm do not hand this down from sbatch.
        f"--cpus-per-task={options.cpus_per_task}",
        "--kill-on-bad-exit=1",
        find_zsg(options.zsg),
        *command_line.with_flags(options.zsg_arguments, "--distributed"),
    ]
    exports = [f"export {name}={shlex.quote(value)}" for name, value in options.env]
    # sbatch looks for #SBATCH lines only above the first command.
    return "\n".join(["#!/bin/bash", "set -eu", *exports, f"exec {shlex.join(srun)}", ""])


def main() -> int:
    options = command_line.parse(make_parser())
    command, script = sbatch_command(options), batch_script(options)
    zsg_check.check(options, shared_disk=True)
    return command_line.call(command, options.dry_run, script)


if __name__ == "__main__":
    command_line.exit_with(main)
