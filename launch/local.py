"""Runs zsg as several processes on this machine, joined over loopback."""

import argparse
import ctypes
import importlib.util
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence

import command_line
import zsg_check
from command_line import LaunchError, whole_number

POLL_SECONDS = 0.05
PR_SET_PDEATHSIG = 1


def make_parser() -> command_line.Parser:
    parser = command_line.Parser(description=__doc__, epilog="zsg's arguments go after `--`.")
    parser.add_argument("--processes", type=whole_number(1), required=True, metavar="N")
    devices = parser.add_mutually_exclusive_group()
    devices.add_argument(
        "--cpu-devices", type=whole_number(1), metavar="N", help="for each process (default: 1)"
    )
    devices.add_argument("--gpus", action="store_true", help="one GPU a process, in place of CPUs")
    parser.add_argument(
        "--grace",
        type=whole_number(0),
        default=30,
        metavar="SECONDS",
        help="for a process to save and stop before it is killed (default: 30)",
    )
    command_line.add_no_check(parser)
    command_line.add_dry_run(parser)
    return parser


def free_address() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def device_variables(options: argparse.Namespace, index: int) -> dict[str, str]:
    if options.gpus:
        # This counts within CUDA_VISIBLE_DEVICES, and leaves the other GPUs in NCCL's sight.
        return {"JAX_LOCAL_DEVICE_IDS": str(index)}
    # Otherwise every process would claim every accelerator.
    return {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(options.cpu_devices or 1)}


def zsg_command(options: argparse.Namespace, address: str, index: int) -> list[str]:
    flags = command_line.explicit_cluster(address, options.processes, index)
    arguments = command_line.with_flags(options.zsg_arguments, *flags)
    return [sys.executable, "-m", "zsg_jax", *arguments]


def die_with_launcher() -> None:
    """For a launcher ended by SIGKILL, which it cannot pass on."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))


def wait_for_end(processes: Sequence[subprocess.Popen[bytes]], signals: Sequence[int]) -> int:
    """Until all succeed, one fails or a signal comes. Returns the status to exit with."""
    while not signals:
        codes = [process.poll() for process in processes]
        if failures := [(code, index) for index, code in enumerate(codes) if code]:
            # Of several, one killed by a signal is the likeliest cause, and its code is negative.
            code, index = min(failures)
            status = command_line.shell_status(code)
            command_line.say(f"Process {index} ended with status {status}.")
            return status
        if None not in codes:
            return 0
        time.sleep(POLL_SECONDS)
    return 128 + signals[0]


def stop(processes: Sequence[subprocess.Popen[bytes]], grace: int, signals: Sequence[int]) -> None:
    """zsg saves on SIGTERM. A second Ctrl-C cuts the wait short."""
    command_line.signal_groups(processes, signal.SIGTERM)
    deadline = time.monotonic() + grace
    while time.monotonic() < deadline and len(signals) < 2:
        if all(process.poll() is not None for process in processes):
            break
        time.sleep(POLL_SECONDS)
    command_line.signal_groups(processes, signal.SIGKILL)
    for process in processes:
        process.wait()


def main() -> int:
    options = command_line.parse(make_parser())
    zsg_check.check(options, shared_disk=True)
    address = free_address()
    plans = [
        (device_variables(options, index), zsg_command(options, address, index))
        for index in range(options.processes)
    ]
    if options.dry_run:
        for variables, command in plans:
            print(*(f"{name}={value}" for name, value in variables.items()), shlex.join(command))
        return 0
    if importlib.util.find_spec("zsg_jax") is None:
        raise LaunchError(f"zsg-jax is not installed for {sys.executable}. Use its environment.")
    signals = command_line.record_signals()
    processes: list[subprocess.Popen[bytes]] = []
    try:
        for variables, command in plans:
            process = subprocess.Popen(
                command,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                # So that Ctrl-C reaches it once, from here, and its children can be signalled too.
                start_new_session=True,
                preexec_fn=die_with_launcher,
            )
            processes.append(process)
        return wait_for_end(processes, signals)
    finally:
        stop(processes, options.grace, signals)


if __name__ == "__main__":
    command_line.exit_with(main)
