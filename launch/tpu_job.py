"""A whole job on a Cloud TPU slice of its own, which it deletes however the job ends.

The slice's name ends in random digits. So whatever bears that name is this job's, even after a
`create` that never answered, and nothing else is ever deleted.
"""

import argparse
import dataclasses
import os
import re
import shlex
import signal
import sys
import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import command_line
import tpu_slice
from command_line import TICK_SECONDS, LaunchError, ask, execute, say
from tpu_slice import NODES, REQUESTS, Slice
from zsg_check import Checked

SUFFIX_DIGITS = 8
SSH_KEY = "~/.ssh/google_compute_engine"
# How long gcloud may take over creating, deleting or fetching.
CHANGE_SECONDS = 1200
# These count polls. A slice that is being provisioned cannot be deleted until it is ready.
DELETE_TRIES, CONNECT_TRIES = 60, 10
# zsg is told of a pre-emption, and exits, before the slice's state shows it.
POLLS_AFTER_FAILURE = 4
LOST = ("gone", "DELETING", "SUSPENDING", "SUSPENDED", "PREEMPTED", "TERMINATED")
# As timeout(1) has it.
OUT_OF_TIME = 124
LEFT_BEHIND = 3
RESUMES = "Run the same command again to go on from what was saved."

# Each worker runs this as root when it boots, in case the launcher is gone when the job ends. It
# gives the launcher `GRACE_MINUTES` to act first. An older gcloud has queued resources in alpha.
GRACE_MINUTES = 15
HOMES = "/home"
WATCHDOG = """\
export PATH="$PATH:/snap/bin"
has_ended() {{ [ -n "$(find {homes}/*/.zsg-launch/status -mmin +{grace})" ]; }}
until [ "$(date +%s)" -ge {last_moment} ] || has_ended; do sleep {poll}; done
until gcloud {delete} || gcloud alpha {delete}; do sleep {poll}; done
"""


class Ended(Exception):
    """The job cannot go on."""

    def __init__(self, message: str, status: int):
        super().__init__(message)
        self.status = status


class Stopped(Ended):
    """By a signal or the time limit, so zsg may still be running."""


class SliceLost(Exception):
    """Google has taken the slice, and another may finish the job."""


class Step(NamedTuple):
    title: str
    command: list[str]


class Job:
    def __init__(self, options: argparse.Namespace, named: Slice, checked: Checked, scratch: Path):
        self.options, self.checked, self.scratch = options, checked, scratch
        self.group = NODES if options.no_queue else REQUESTS
        self.slice = dataclasses.replace(
            named, name=f"{named.name}-{uuid.uuid4().hex[:SUFFIX_DIGITS]}"
        )
        self.folder = Path(options.fetch_to, self.slice.name)
        # By the wall clock, which goes on while a laptop sleeps.
        self.deadline = time.time() + options.time_limit
        self.signals: list[int] = []
        self.is_create_answered = False
        self.next_poll = 0.0

    def show(self) -> None:
        """The steps in order, with the workers' shell text left out."""
        options = self.options
        steps = [Step("Ask for the slice, and wait for it", self._create_command())]
        steps += self._preparation()
        steps.append(Step("Follow its output", self.slice.ssh(tpu_slice.FOLLOW)))
        steps.append(Step("Delete the slice, however the job ends", self.slice.delete(self.group)))
        if self.checked.results:
            steps.append(Step("Fetch the results", self._fetch_command()))
        print(f"Slice:        {self.slice.name}, a {options.type} in {options.zone}")
        print(f"Command:      zsg {shlex.join(tpu_slice.zsg_arguments(self.checked))}")
        print(f"Variables:    {', '.join(self.checked.variables) or 'none'}")
        print(f"Files sent:   {', '.join(map(str, self.checked.parcel.files)) or 'none'}")
        print(f"Time limit:   {options.time_limit / 3600:.3g} h, with the wait in the queue")
        print(f"Pre-emptions: a new slice for each, up to {options.max_restarts}")
        for number, step in enumerate(steps, 1):
            words = [
                "--command=..."
                if word.startswith("--command=")
                else word.replace(f"{self.scratch}/", "")
                for word in step.command
            ]
            print(f"\n{number}. {step.title}\n   {shlex.join(words)}")

    def run(self) -> int:
        self._check_account()
        # Packed once, so that every slice gets the same code and files.
        if not self.options.git:
            tpu_slice.pack_sources(self.scratch / tpu_slice.SOURCE_ARCHIVE)
        self.checked.parcel.pack(self.scratch / tpu_slice.FILES_ARCHIVE)
        if self.checked.results:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
        self.signals = command_line.record_signals()
        try:
            return self._run_on_enough_slices() or self._fetch()
        except Ended as end:
            say(str(end))
            return end.status

    def _check_account(self) -> None:
        """What would otherwise fail only on the rented slice."""
        for program in ("gcloud", "ssh-add"):
            command_line.require(program)
        if ask(["ssh-add", "-T", os.path.expanduser(f"{SSH_KEY}.pub")]).status:
            raise LaunchError(
                f"gcloud needs its key in the ssh agent. Run `ssh-add {SSH_KEY}`, after "
                f"`ssh-keygen -f {SSH_KEY}` if there is no such key."
            )
        same_job = re.compile(rf"{self.options.name}(-[0-9a-f]{{{SUFFIX_DIGITS}}})?")
        for group in (REQUESTS, NODES):
            listed = tpu_slice.states_in(command_line.output_of(self.slice.listing(group)))
            if taken := next(filter(same_job.fullmatch, listed), None):
                raise LaunchError(
                    f"{taken} exists already, and is left alone. Choose another name or, if it is "
                    f"left over, run: {self._delete_by_hand(taken)}"
                )
        bucket = "/".join(self.checked.out.split("/")[:3])
        for path in dict.fromkeys([bucket, *self.checked.bucket_inputs]):
            answer = ask(["gcloud", "storage", "ls", path])
            # A Mesh TensorFlow checkpoint goes by the beginning of its files' names.
            if answer.status and ask(["gcloud", "storage", "ls", f"{path}.index"]).status:
                raise LaunchError(f"Cannot find {path}. {answer.cause}")

    def _run_on_enough_slices(self) -> int:
        for restarts in range(self.options.max_restarts + 1):
            self._stop_if_due()
            if restarts:
                say(f"Resuming on a new slice ({restarts} of {self.options.max_restarts}).")
            try:
                self._create()
                self._work()
            except SliceLost as loss:
                say(f"The slice is lost: {loss}.")
            except Ended as end:
                say(str(end))
                return end.status
            else:
                say(f"zsg has succeeded. All that it wrote is in {self.checked.out}.")
                return 0
            finally:
                self._delete()
        raise Ended(f"Giving up, as --max-restarts is reached. {RESUMES}", 1)

    def _create_command(self) -> list[str]:
        seconds = max(1, round(self.deadline - time.time()))
        flags = [f"--metadata-from-file=startup-script={self.scratch / 'watchdog.sh'}"]
        if self.group == REQUESTS:
            flags.append(f"--valid-until-duration={seconds}s")
        if not self.options.flex_start:
            return self.slice.create(self.options, *flags)
        longest = seconds + 60 * GRACE_MINUTES
        flags += ["--provisioning-model=flex-start", f"--max-run-duration={longest}s"]
        return ["gcloud", "alpha", *self.slice.create(self.options, *flags)[1:]]

    def _create(self) -> None:
        watchdog = WATCHDOG.format(
            homes=shlex.quote(HOMES),
            grace=GRACE_MINUTES,
            last_moment=round(self.deadline + 60 * GRACE_MINUTES),
            poll=tpu_slice.POLL_SECONDS,
            delete=shlex.join([*self.slice.delete(self.group)[1:], "--async"]),
        )
        (self.scratch / "watchdog.sh").write_text(
            f"#!/bin/bash\nsetsid bash -c {shlex.quote(watchdog)} </dev/null >/dev/null 2>&1 &\n"
        )
        by_hand = self._delete_by_hand(self.slice.name)
        say(f"Asking for {self.slice.name}. If this launcher is killed, run: {by_hand}")
        self.is_create_answered = False
        # No signal cuts this short: the request could arrive after the search for it.
        answer = ask(self._create_command(), CHANGE_SECONDS)
        if answer.status:
            raise Ended(f"Creating the slice failed. {answer.cause}", answer.status)
        self.is_create_answered = True
        said = None
        while (state := self._state()) != "READY":
            if state and state != said:
                say(f"{self.slice.name} is {state}.")
                said = state
            self._pause()

    def _preparation(self) -> list[Step]:
        steps = []
        if not self.options.git:
            source = self.scratch / tpu_slice.SOURCE_ARCHIVE
            steps.append(Step("Copy zsg to the workers", self.slice.scp(source)))
        install = tpu_slice.install_script(self.options.git, self.options.pip)
        steps.append(Step("Install Python and zsg", self.slice.ssh(install)))
        if self.checked.parcel.files:
            files = self.scratch / tpu_slice.FILES_ARCHIVE
            steps.append(Step("Send the local files", self.slice.scp(files)))
        steps.append(Step("Start zsg", self.slice.ssh(tpu_slice.start_script(self.checked))))
        return steps

    def _work(self) -> None:
        for step in self._preparation():
            say(f"{step.title}.")
            if status := self._watch(step.command):
                self._wait_for_signs_of_loss()
                raise Ended(f"The step '{step.title}' failed with status {status}.", status)
        try:
            status = self._follow()
        except Stopped:
            say("Stopping zsg, which saves first. A second Ctrl-C skips that.")
            ask(self.slice.ssh(tpu_slice.STOP), give_up=lambda: len(self.signals) > 1)
            raise
        if status:
            self._wait_for_signs_of_loss()
            raise Ended(f"zsg failed with status {status}. Its output is above.", status)

    def _follow(self) -> int:
        """Returns zsg's status. A connection that breaks is no failure of the run."""
        failed_connections = 0
        while self._watch(self.slice.ssh(tpu_slice.FOLLOW)):
            answer = ask(self.slice.ssh(tpu_slice.STATUS), give_up=lambda: bool(self.signals))
            if ": cut off" in answer.output or ": nothing has run" in answer.output:
                raise SliceLost("a worker has restarted")
            if failure := re.search(r": ended with status ([1-9]\d*)", answer.output):
                return int(failure[1])
            if not answer.status and ": running" not in answer.output:
                break
            if not answer.status:
                failed_connections = 0
            elif self._state():  # So it is not this machine that is offline.
                failed_connections += 1
            if failed_connections == CONNECT_TRIES:
                raise Ended(f"The workers cannot be reached. {answer.cause}", answer.status)
            say("The connection broke. Following the run again, from its start.")
            self._pause()
        return 0

    def _watch(self, command: Sequence[str]) -> int:
        """Runs a command for as long as there is time and a slice."""

        def must_end() -> bool:
            self._stop_if_due()
            if time.monotonic() > self.next_poll:
                self._state()
            return False

        self._stop_if_due()
        return execute(command, must_end, shown=True).status

    def _state(self) -> str | None:
        """Of a slice that is ready or on its way. None if Google does not answer."""
        self._stop_if_due()
        state = self._listed_state(self.group)
        if state == "ACTIVE":
            state = self._listed_state(NODES)
            # Its request may have been deleted since we looked, and then no new slice is wanted.
            if state in LOST and self._listed_state(self.group) is None:
                return None
        if state in LOST:
            raise SliceLost(f"it is {state}")
        return state

    def _listed_state(self, group: str) -> str | None:
        """Ends the job where a new slice would be wrong."""
        answer = ask(self.slice.listing(group), give_up=lambda: bool(self.signals))
        self.next_poll = time.monotonic() + tpu_slice.POLL_SECONDS
        if answer.status:
            return None
        state = tpu_slice.states_in(answer.output).get(self.slice.name, "gone")
        is_deleted = group == self.group and state in ("gone", "DELETING")
        if state in ("SUSPENDING", "SUSPENDED"):
            is_deleted = self._about_request("state.stateInitiator") == "USER"
        if is_deleted:
            raise Ended(
                f"{self.slice.name} was deleted from elsewhere, perhaps by its workers after "
                f"the run. What was saved is in {self.checked.out}.",
                1,
            )
        if state == "FAILED":
            cause = self._about_request("state.failedData.error.message")
            raise Ended(f"Google could not supply the slice. {cause}", 1)
        return state

    def _about_request(self, field: str) -> str:
        describe = (REQUESTS, "describe", self.slice.name, f"--format=value({field})")
        return ask(self.slice.gcloud(*describe)).output.strip()

    def _wait_for_signs_of_loss(self) -> None:
        say("That failed. Waiting to see whether the slice was pre-empted.")
        for _ in range(POLLS_AFTER_FAILURE):
            self._state()
            self._pause()
        if (state := self._state()) not in ("READY", None):
            raise SliceLost(f"it is {state}")

    def _pause(self) -> None:
        end = time.monotonic() + tpu_slice.POLL_SECONDS
        while (left := end - time.monotonic()) > 0:
            self._stop_if_due()
            time.sleep(min(left, TICK_SECONDS))

    def _stop_if_due(self) -> None:
        if self.signals:
            first = signal.Signals(self.signals[0])
            raise Stopped(f"Stopped by {first.name}. {RESUMES}", 128 + first)
        if time.time() > self.deadline:
            raise Stopped(f"The time limit is reached. {RESUMES}", OUT_OF_TIME)

    def _delete(self) -> None:
        """Until Google lists neither the request nor the slice. No signal cuts it short."""
        name = self.slice.name
        say(f"Deleting {name}. This can take minutes, and Ctrl-C does not stop it.")
        # A request whose answer was lost may show up late.
        looks_needed = 1 if self.is_create_answered else 3
        cause = "Google still lists it."
        for _ in range(DELETE_TRIES):
            listings = {group: ask(self.slice.listing(group)) for group in (REQUESTS, NODES)}
            # What cannot be listed may still be there, and may still be deleted.
            remaining = [
                group
                for group, answer in listings.items()
                if answer.status or name in tpu_slice.states_in(answer.output)
            ]
            if not remaining:
                looks_needed -= 1
                if not looks_needed:
                    say(f"Nothing is left of {name}.")
                    return
            else:
                group = self.group if self.group in remaining else remaining[0]
                answer = ask(self.slice.delete(group), CHANGE_SECONDS)
                if not answer.status:
                    looks_needed = 1
                    continue
                if answer.cause != cause:
                    say(f"Trying again. {answer.cause}")
                cause = answer.cause
            time.sleep(tpu_slice.POLL_SECONDS)
        raise Ended(
            f"{name} COULD NOT BE DELETED, and may still be billed. {cause} "
            f"Run: {self._delete_by_hand(name)}",
            LEFT_BEHIND,
        )

    def _delete_by_hand(self, name: str) -> str:
        return shlex.join(["python", sys.argv[0], "delete", name, *self.slice.scope()])

    def _fetch_command(self) -> list[str]:
        return ["gcloud", "storage", "cp", *self.checked.results, f"{self.folder}/"]

    def _fetch(self) -> int:
        """From the bucket, so the slice need not wait for it."""
        if not self.checked.results:
            return 0
        self.folder.mkdir()
        self.signals.clear()  # Only a new one cuts this short.
        answer = ask(self._fetch_command(), CHANGE_SECONDS, lambda: bool(self.signals))
        if answer.status:
            say(f"Fetching failed. {answer.cause} Run: {shlex.join(self._fetch_command())}")
        else:
            say(f"Open {self.folder / Path(self.checked.results[0]).name}")
        return answer.status
