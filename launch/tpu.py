"""Runs zsg on every worker of a Cloud TPU slice, through gcloud."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import command_line
import tpu_job
import tpu_shapes
import tpu_slice
import zsg_check
from command_line import LaunchError, matching, resource_name, whole_number
from tpu_slice import NODES, REQUESTS, Slice

LONGEST_FLEX_START = 7 * 86400


def make_parser() -> command_line.Parser:
    parser = command_line.Parser(description=__doc__)
    subparsers = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    actions = {}
    for name, function in ACTIONS.items():
        summary = function.__doc__
        action = actions[name] = subparsers.add_parser(name, help=summary, description=summary)
        action.add_argument("name", type=resource_name, metavar="NAME", help="of the slice")
        action.add_argument("--zone", required=True, type=resource_name)
        action.add_argument("--project", help="(default: gcloud's)")
        command_line.add_dry_run(action)
        if name not in ("create", "delete"):
            action.add_argument("--internal-ip", action="store_true", help="for ssh and scp")
    for name in ("create", "job"):
        add_slice_options(actions[name])
    for name in ("install", "job"):
        add_install_options(actions[name])
    for name in ("run", "job"):
        command_line.add_environment(actions[name])
        command_line.add_send(actions[name])
    add_job_options(actions["job"])
    actions["run"].add_argument("--detach", action="store_true", help="do not follow the output")
    command_line.add_on_workers(actions["run"])
    command_line.add_no_check(actions["run"])
    actions["logs"].add_argument(
        "--worker", default="all", type=matching(r"all|\d+", "a number or all"), metavar="N"
    )
    return parser


def add_slice_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--type",
        required=True,
        type=matching(r"[a-z0-9]+-[1-9]\d*", "a type such as v4-32 or v5e-16"),
        help="v4-N, v5e-N, v5p-N or v6e-N",
    )
    add("--runtime", help="the TPU software version (default: the type's)")
    add("--spot", action="store_true", help="cheaper, and can be pre-empted")
    add("--service-account", metavar="EMAIL", help="with access to the bucket")
    add("--no-queue", action="store_true", help="create it now or fail, with no queued resource")


def add_install_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--git",
        type=matching(r"(git\+)?(https?|ssh)://\S+", "an https:// or ssh:// URL"),
        metavar="URL[@REVISION]",
        help="install from there, in place of this checkout",
    )
    parser.add_argument(
        "--pip",
        action="append",
        default=[],
        type=matching(r"\w.*", "a requirement such as t5==0.9.4"),
        metavar="REQUIREMENT",
        help="a further package, for your own modules",
    )


def add_job_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--time-limit",
        type=command_line.duration,
        default="6h",
        metavar="TIME",
        help="for the whole job, with the wait in the queue (default: 6h)",
    )
    add(
        "--max-restarts",
        type=whole_number(0),
        default=3,
        metavar="N",
        help="new slices after pre-emptions (default: 3)",
    )
    add("--flex-start", action="store_true", help="a slice that Google ends at the time limit")
    add("--fetch-to", default="runs", metavar="FOLDER", help="for the report (default: runs)")


def slice_of(options: argparse.Namespace) -> Slice:
    return Slice(options.name, options.zone, options.project, options.internal_ip)


def on_workers(options: argparse.Namespace, script: str, worker: str = "all") -> int:
    return command_line.call(slice_of(options).ssh(script, worker), options.dry_run)


def copy_to_workers(options: argparse.Namespace, name: str, pack: Callable[[Path], None]) -> int:
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, name)
        if not options.dry_run:
            pack(archive)
        return command_line.call(slice_of(options).scp(archive), options.dry_run)


def state_in(options: argparse.Namespace, group: str) -> str | None:
    """Of the queued resource or the slice, or None if there is none of that name."""
    command = slice_of(options).listing(group)
    if options.dry_run:
        command_line.call(command, dry_run=True)
        return "ACTIVE" if group == REQUESTS else "READY"
    return tpu_slice.states_in(command_line.output_of(command)).get(options.name)


def checked_command(options: argparse.Namespace) -> zsg_check.Checked:
    checked = zsg_check.check(options, shared_disk=False)
    checked.parcel.refuse_above(tpu_slice.MOST_BYTES_SENT, "1 GiB")
    return checked


def job(options: argparse.Namespace) -> int:
    """create, install, run, delete and fetch the report; zsg's arguments go after `--`"""
    tpu_shapes.type_and_runtime(options.type, options.runtime)
    if options.flex_start and (options.spot or options.no_queue):
        raise LaunchError("--flex-start cannot be used with --spot or --no-queue.")
    if options.flex_start and options.time_limit + 60 * tpu_job.GRACE_MINUTES > LONGEST_FLEX_START:
        raise LaunchError("A Flex-start slice lasts less than 7 days. Lower --time-limit.")
    checked = checked_command(options)
    with tempfile.TemporaryDirectory() as scratch:
        whole_job = tpu_job.Job(options, slice_of(options), checked, Path(scratch))
        if not options.dry_run:
            return whole_job.run()
        whole_job.show()
        return 0


def create(options: argparse.Namespace) -> int:
    """request a slice, and wait for it"""
    failure = command_line.call(slice_of(options).create(options), options.dry_run)
    return failure if failure or options.no_queue else wait_until_active(options)


def wait_until_active(options: argparse.Namespace) -> int:
    previous = None
    while (state := state_in(options, REQUESTS)) != "ACTIVE":
        if state in (None, "FAILED", "SUSPENDING", "SUSPENDED", "DELETING"):
            raise LaunchError(f"The request is {state or 'gone'}. Delete it and create it again.")
        if state != previous:
            command_line.say(f"{options.name} is {state}. Ctrl-C leaves it in the queue.")
        previous = state
        time.sleep(tpu_slice.POLL_SECONDS)
    return 0


def install(options: argparse.Namespace) -> int:
    """put Python and zsg on every worker"""
    failure = 0
    if not options.git:
        failure = copy_to_workers(options, tpu_slice.SOURCE_ARCHIVE, tpu_slice.pack_sources)
    return failure or on_workers(options, tpu_slice.install_script(options.git, options.pip))


def run(options: argparse.Namespace) -> int:
    """start zsg on every worker, and follow it; its arguments go after `--`"""
    checked, failure = checked_command(options), 0
    if checked.parcel.files:
        command_line.say(f"Files to send: {', '.join(map(str, checked.parcel.files))}")
        failure = copy_to_workers(options, tpu_slice.FILES_ARCHIVE, checked.parcel.pack)
    failure = failure or on_workers(options, tpu_slice.start_script(checked))
    return failure if failure or options.detach else on_workers(options, tpu_slice.FOLLOW)


def logs(options: argparse.Namespace) -> int:
    """follow the latest run from its start, and exit with its status"""
    # All workers by default: process 0, which prints the results, need not be worker 0.
    return on_workers(options, tpu_slice.FOLLOW, options.worker)


def status(options: argparse.Namespace) -> int:
    """show the state of the request, the slice and each worker's run"""
    request, node = state_in(options, REQUESTS), state_in(options, NODES)
    if request is None and node is None:
        raise LaunchError(f"There is no slice or request called {options.name} in {options.zone}.")
    if not options.dry_run:
        print(f"request: {request or 'none'}\nslice: {node or 'none'}", flush=True)
    return on_workers(options, tpu_slice.STATUS) if node == "READY" else 0


def stop(options: argparse.Namespace) -> int:
    """end the run, which saves first, and keep the slice"""
    return on_workers(options, tpu_slice.STOP)


def delete(options: argparse.Namespace) -> int:
    """remove the slice and its queued resource, without asking"""
    group = NODES if state_in(options, REQUESTS) is None else REQUESTS
    return command_line.call(slice_of(options).delete(group), options.dry_run)


ACTIONS = {each.__name__: each for each in (job, create, install, run, logs, status, stop, delete)}


def main() -> int:
    options = command_line.parse(make_parser())
    return ACTIONS[options.action](options)


if __name__ == "__main__":
    command_line.exit_with(main)
