"""What the launchers share: reading their own command line, and running or printing others."""

import argparse
import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

DISTRIBUTED_COMMANDS = ("eval", "score", "classify", "train")
ADDRESS_FLAGS = ("--coordinator-address", "--process-count", "--process-index")
# What shared code reads for an option that a launcher or an action does not have.
UNLESS_OFFERED: dict[str, object] = {
    "action": "run",
    "env": (),
    "send": (),
    "pip": (),
    "on_workers": (),
    "no_check": False,
    "internal_ip": False,
}
TICK_SECONDS = 0.05
QUESTION_SECONDS = 120
WHERE_TO_FIND = {
    "gcloud": "Install the Google Cloud CLI",
    "kubectl": "Install it and connect it to the cluster",
    "sbatch": "Run this on the cluster's login node",
    "ssh-add": "Install OpenSSH",
}


class LaunchError(Exception):
    """A mistake that the user can put right, in one line."""


class Answer(NamedTuple):
    status: int
    output: str
    errors: str

    @property
    def cause(self) -> str:
        return self.errors.strip()[-500:] or f"It ended with status {self.status}."


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise LaunchError(message)


def add_dry_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="print the commands and run none")


def add_environment(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--env", action="append", default=[], type=variable, metavar="NAME=VALUE", help="for zsg"
    )


def add_no_check(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-check", action="store_true", help="pass zsg's arguments on unread")


def add_send(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--send", action="append", default=[], metavar="PATH", help="a further file or folder"
    )


def add_on_workers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--on-workers",
        action="append",
        default=[],
        type=matching(r"[/~].*|\w[\w.-]*", "an absolute path or a package's name"),
        metavar="FOLDER|PACKAGE",
        help="which the workers have, such as a mounted disk",
    )


def matching(pattern: str, expected: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII | re.DOTALL):
            raise argparse.ArgumentTypeError(f"expected {expected}, not {text!r}")
        return text

    return check


def whole_number(minimum: int) -> Callable[[str], int]:
    def check(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"expected a number from {minimum} up, not {text!r}")
        return int(text)

    return check


def duration(text: str) -> int:
    """In seconds."""
    matching(r"[1-9]\d{0,5}[smhd]", "a time such as 90m, 6h or 2d")(text)
    return int(text[:-1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[text[-1]]


def variable(text: str) -> tuple[str, str]:
    name, _, value = matching(r"[A-Za-z_]\w*=.*", "NAME=VALUE")(text).partition("=")
    return name, value


resource_name = matching(r"[a-z]([a-z0-9-]*[a-z0-9])?", "lower-case letters, digits and hyphens")


def parse(parser: Parser) -> argparse.Namespace:
    """The launcher's options, with what follows `--` as `zsg_arguments`."""
    own, zsg_arguments = _split(sys.argv[1:])
    options, unknown = parser.parse_known_args(own)
    options = argparse.Namespace(**UNLESS_OFFERED | vars(options))
    if unknown:
        raise LaunchError(f"Unknown argument {unknown[0]!r}. zsg's own arguments go after `--`.")
    options.zsg_arguments = zsg_arguments[1:]
    if options.action in ("run", "job"):
        _check_zsg_arguments(options.zsg_arguments)
    elif options.zsg_arguments:
        raise LaunchError(f"`{options.action}` takes nothing after `--`.")
    return options


def _split(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Before the first `--`, and from it on."""
    position = arguments.index("--") if "--" in arguments else len(arguments)
    return list(arguments[:position]), list(arguments[position:])


def _check_zsg_arguments(arguments: Sequence[str]) -> None:
    if not arguments:
        raise LaunchError("Give zsg's arguments after `--`, as in `-- eval --tasks cb`.")
    if arguments[0] not in DISTRIBUTED_COMMANDS:
        commands = "eval, score, classify or train"
        raise LaunchError(f"Start with {commands} after `--`, not {arguments[0]!r}.")
    for argument in arguments:
        flag = argument.partition("=")[0]
        if flag.replace("_", "-") in ADDRESS_FLAGS:  # zsg takes either spelling.
            raise LaunchError(f"Leave out {flag}: the launcher connects the processes.")


def with_flags(zsg_arguments: Sequence[str], *flags: str) -> list[str]:
    """Ahead of any further `--`, after which zsg would take them for file names."""
    before, after = _split(zsg_arguments)
    return [*before, *flags, *after]


def explicit_cluster(address: str, count: int, index: int | str) -> list[str]:
    values = (address, count, index)
    return [f"{flag}={value}" for flag, value in zip(ADDRESS_FLAGS, values, strict=True)]


def call(command: Sequence[str], dry_run: bool, stdin: str | None = None) -> int:
    """Returns the exit status. No local shell is involved."""
    if dry_run:
        print(shlex.join(command))
        if stdin is not None:
            print(stdin)
        return 0
    require(command[0])
    content = None if stdin is None else stdin.encode(errors="surrogateescape")
    return shell_status(subprocess.run(command, input=content).returncode)


def output_of(command: Sequence[str]) -> str:
    require(command[0])
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if result.returncode:
        raise LaunchError(f"`{shlex.join(command)}` failed with status {result.returncode}.")
    return result.stdout.strip()


def execute(command: Sequence[str], must_end: Callable[[], bool], *, shown: bool) -> Answer:
    """Runs a command until it ends or `must_end` says so, or raises.

    In its own session it gets neither Ctrl-C nor a hang-up. Unless `shown`, it writes to files,
    and so also survives the loss of the terminal.
    """
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=None if shown else output,
            stderr=None if shown else errors,
            start_new_session=True,
        )
        try:
            while process.poll() is None and not must_end():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(TICK_SECONDS)
        finally:
            if process.poll() is None:
                signal_groups([process], signal.SIGKILL)
        status = shell_status(process.wait())
        output.seek(0)
        errors.seek(0)
        return Answer(status, *(file.read().decode(errors="replace") for file in (output, errors)))


def ask(
    command: Sequence[str],
    seconds: float = QUESTION_SECONDS,
    give_up: Callable[[], bool] = lambda: False,
) -> Answer:
    """Runs a command quietly, for `seconds` at most."""
    end = time.monotonic() + seconds
    return execute(command, lambda: give_up() or time.monotonic() > end, shown=False)


def require(program: str) -> None:
    if shutil.which(program) is None:
        raise LaunchError(f"{program} is not on PATH. {WHERE_TO_FIND[program]}, or use --dry-run.")


def shell_status(return_code: int) -> int:
    """Python reports death by a signal as a negative number."""
    return return_code if return_code >= 0 else 128 - return_code


def record_signals() -> list[int]:
    """A list that grows as signals come. An exception could strike between a start and its
    record, and lose that process."""
    received: list[int] = []
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        numbers.append(signal.SIGHUP)
    for number in numbers:
        signal.signal(number, lambda caught, _: received.append(caught))
    return received


def signal_groups(processes: Sequence[subprocess.Popen[bytes]], number: int) -> None:
    for process in processes:
        # For a group that has ended, macOS can raise the second.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)


def say(message: str) -> None:
    line = f"{Path(sys.argv[0]).name}: {' '.join(message.splitlines())}\n"
    # After a hang-up there is no terminal, and a slice has still to be deleted. What stayed in
    # sys.stderr's buffer would change the exit status.
    with contextlib.suppress(OSError):
        os.write(sys.stderr.fileno(), line.encode(errors="backslashreplace"))


def exit_with(main: Callable[[], int]) -> NoReturn:
    try:
        sys.exit(main())
    except (LaunchError, OSError) as error:
        say(str(error))
        sys.exit(2)
    except KeyboardInterrupt:
        say("Interrupted. Whatever was already submitted or started goes on.")
        sys.exit(130)
