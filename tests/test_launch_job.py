"""`tpu.py job` against a stand-in for Google's cloud: however it ends, no slice is left."""

import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest
from fake_cluster import Machine, eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the workers use flock and setsid")

JOB = ["tpu", "job", "t0", "--zone", "z", "--type", "v5e-16"]
EVAL = ["--", "eval", "--out", "gs://b/r"]
LINGERING = ["--env", "LINGER=1"]
STARTED = ["create", "scp", "install", "start", "follow"]


@pytest.fixture
def cloud(tmp_path):
    """It has a slice of somebody else's, which every test has to leave, and nothing more."""
    machine = Machine(tmp_path)
    (tmp_path / "cloud/queued-resources/t0-theirs").write_text("ACTIVE")
    (tmp_path / "cloud/tpu-vm/t0-theirs").write_text("READY")
    yield machine
    (tmp_path / "finish").touch()
    assert machine.slices() == {"t0-theirs"}


def job(cloud, *flags, status=0, zsg=EVAL, variables=None, **events):
    variables = {"EVENTS": json.dumps(events)} | (variables or {})
    return cloud.launch(*JOB, *flags, *zsg, status=status, checked=True, **variables)


def job_at(cloud, step, *flags, **events):
    """A job that has reached that step."""
    launcher = cloud.start(*JOB, *flags, *EVAL, checked=True, EVENTS=json.dumps(events))
    assert eventually(lambda: step in cloud.steps())
    return launcher


def end_of(launcher, status):
    errors = launcher.communicate(timeout=60)[1]
    assert launcher.returncode == status, errors
    return errors


def runs(cloud):
    return [command for command in cloud.commands("zsg") if command != "--version"]


def create_arguments(cloud):
    return next(call["arguments"] for call in cloud.calls("gcloud") if call["step"] == "create")


@pytest.mark.parametrize("flags", [[], ["--no-queue"]])
def test_a_job_that_succeeds(cloud, flags):
    (cloud.home / "mine.gin").write_text("TaskSettings.limit = 5\n")
    result = job(cloud, *flags, "--pip", "t5==0.9.4", zsg=[*EVAL, "--gin_file", "mine.gin"])
    assert cloud.steps() == ["create", "scp", "install", "scp", "start", "follow", "delete", "cp"]
    assert runs(cloud) == ["eval --out gs://b/r --gin_file mine.gin --distributed"]
    assert cloud.calls("uv")[1]["arguments"][-2:] == ["./source[tpu]", "t5==0.9.4"]
    [report] = cloud.home.glob("runs/t0-*/report.html")
    assert report.read_text() == "gs://b/r/report.html"
    assert result.stderr.endswith(f"Open {report.relative_to(cloud.home)}\n")
    assert "the results" in result.stdout


def test_a_dry_run_is_a_short_list_of_steps(cloud):
    shown = job(cloud, "--dry-run", "--time-limit", "90m").stdout
    assert re.findall(r"^\d\. (\w+)", shown, re.M) == (
        "Ask Copy Install Start Follow Delete Fetch".split()
    )
    assert "zsg eval --out gs://b/r --distributed\n" in shown
    assert "1.5 h" in shown
    assert len(shown.splitlines()) < 30
    assert cloud.calls() == []


@pytest.mark.parametrize(
    ("events", "status", "cause", "steps"),
    [
        ({"create": ["fails"]}, 7, "create went wrong", "create"),
        ({"create": ["loses its answer"]}, 1, "was reset", "create delete"),
        ({"create": ["arrives late"]}, 1, "was reset", "create delete"),
        ({"create": ["FAILED"]}, 1, "no more capacity", "create delete"),
        ({"scp": ["fails"]}, 7, "Copy zsg", "create scp delete"),
        ({"install": ["fails"]}, 7, "Install Python", "create scp install delete"),
        ({"install": ["deleted"]}, 1, "from elsewhere", "create scp install delete"),
        ({"scp": ["deleted between two listings"]}, 1, "from elsewhere", "create scp delete"),
        ({"scp": ["being deleted"]}, 1, "from elsewhere", "create scp delete"),
        ({"start": ["fails"]}, 7, "Start zsg", "create scp install start delete"),
        ({"cp": ["fails"]}, 7, "Run: gcloud storage cp", " ".join([*STARTED, "delete cp"])),
        (
            {"follow": 3 * ["disconnects"], "query": 3 * ["disconnects"]},
            255,
            "cannot be reached",
            " ".join([*STARTED, "query follow query follow query delete"]),
        ),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_a_failure_at_each_stage(cloud, events, status, cause, steps):
    assert cause in job(cloud, status=status, **events).stderr
    assert cloud.steps() == steps.split()
    assert not (cloud.home / "late").exists()


def test_a_run_that_fails_is_not_repeated(cloud):
    assert "zsg failed with status 2" in job(cloud, "--env", "STATUS=2", status=2).stderr
    assert cloud.steps() == [*STARTED, "query", "delete"]


def test_a_laptop_that_is_offline_for_a_while_loses_nothing(cloud):
    launcher = job_at(cloud, "follow", follow=["slow"])
    (cloud.home / "offline").touch()
    (cloud.home / "go-on-follow").touch()
    # More failed connections than it bears from workers alone.
    assert eventually(lambda: cloud.steps().count("query") > 4)
    (cloud.home / "offline").unlink()
    end_of(launcher, 0)
    assert cloud.steps().count("create") == len(runs(cloud)) == 1


def test_two_preemptions_and_then_success(cloud):
    errors = job(cloud, "--spot", follow=["pre-empted", "pre-empted in silence"]).stderr
    assert [step for step in cloud.steps() if step != "query"] == [
        *3 * [*STARTED, "delete"],
        "cp",
    ]
    assert runs(cloud)[-1] == "eval --out gs://b/r --distributed"
    assert "(2 of 3)" in errors


@pytest.mark.parametrize(
    ("flags", "events"),
    [
        ([], {"create": ["SUSPENDED"]}),
        ([], {"install": ["given notice"]}),
        ([], {"follow": ["rebooted"]}),
        (["--no-queue"], {"scp": ["pre-empted"]}),
    ],
    ids=str,
)
def test_other_ways_to_lose_a_slice(cloud, flags, events):
    assert "The slice is lost" in job(cloud, *flags, **events).stderr
    assert cloud.steps().count("create") == 2


def test_restarts_are_bounded(cloud):
    result = job(cloud, "--max-restarts", "2", status=1, create=9 * ["SUSPENDED"])
    assert "--max-restarts is reached" in result.stderr
    assert cloud.steps() == 3 * ["create", "delete"]


def test_the_time_limit_ends_a_wait_in_the_queue(cloud):
    launcher = job_at(cloud, "create", create=["WAITING_FOR_RESOURCES"])
    (cloud.home / "a day has passed").touch()
    assert "The time limit is reached" in end_of(launcher, 124)
    assert cloud.steps() == ["create", "delete"]


def test_the_time_limit_ends_a_run(cloud):
    launcher = job_at(cloud, "follow", *LINGERING)
    (cloud.home / "a day has passed").touch()
    assert "The time limit is reached" in end_of(launcher, 124)
    assert cloud.steps() == [*STARTED, "stop", "delete"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_the_run_and_deletes_the_slice(cloud, number):
    launcher = job_at(cloud, "follow", *LINGERING)
    if number == signal.SIGHUP:  # Nothing can be written any more.
        launcher.stdout.close()
        launcher.stderr.close()
    os.killpg(launcher.pid, number)
    assert launcher.wait(60) == 128 + number
    assert cloud.steps() == [*STARTED, "stop", "delete"]


def test_ctrl_c_lets_create_answer_and_then_deletes(cloud):
    launcher = job_at(cloud, "create", create=["slow"])
    os.killpg(launcher.pid, signal.SIGINT)
    time.sleep(0.2)
    (cloud.home / "go-on-create").touch()
    end_of(launcher, 130)
    assert cloud.steps() == ["create", "delete"]


def test_ctrl_c_during_the_installation(cloud):
    launcher = job_at(cloud, "install", install=["slow"])
    os.killpg(launcher.pid, signal.SIGINT)
    end_of(launcher, 130)
    assert cloud.steps() == ["create", "scp", "install", "delete"]


def test_more_ctrl_c_skips_the_saving_but_not_the_deletion(cloud):
    launcher = job_at(cloud, "follow", *LINGERING, stop=["slow"], delete=["slow"])
    for next_step in ("stop", "delete", "delete"):
        os.killpg(launcher.pid, signal.SIGINT)
        assert eventually(lambda step=next_step: step in cloud.steps())
    time.sleep(0.2)
    (cloud.home / "go-on-delete").touch()
    end_of(launcher, 130)
    assert cloud.steps() == [*STARTED, "stop", "delete"]


def test_a_delete_that_fails_is_repeated(cloud):
    job(cloud, status=1, create=["FAILED"], delete=["fails", "fails"])
    assert cloud.steps() == ["create", "delete", "delete", "delete"]


def test_a_slice_that_cannot_be_deleted_ends_the_job_with_the_command_for_it(cloud):
    errors = job(cloud, status=3, scp=["pre-empted"], delete=99 * ["fails"]).stderr
    assert cloud.steps().count("create") == 1
    last = errors.splitlines()[-1]
    assert "may still be billed. ERROR: delete went wrong" in last
    cloud.launch("tpu", *last.rpartition("tpu.py ")[2].split())


@pytest.mark.parametrize("taken", ["tpu-vm/t0", "queued-resources/t0-0123abcd"])
def test_a_name_that_exists_is_refused_and_left_alone(cloud, taken):
    (cloud.home / "cloud" / taken).write_text("READY")
    assert "exists already" in job(cloud, status=2).stderr
    assert cloud.steps() == []
    (cloud.home / "cloud" / taken).unlink()


@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        ([], {"NO_KEY": "1"}, "Run `ssh-add"),
        ([], {"FAILING": "list"}, "failed with status 7"),
        (["--out", "gs://c/r"], {}, "Cannot find gs://c."),
        (["--model", "gs://b/modle"], {"OBJECTS": "gs://b gs://b/model"}, "find gs://b/modle."),
        (["--data-dir", "gs://b/data"], {}, "Cannot find gs://b/data."),
    ],
)
def test_nothing_is_rented_that_could_not_be_used(cloud, arguments, variables, cause):
    assert cause in job(cloud, status=2, zsg=[*EVAL, *arguments], variables=variables).stderr
    assert cloud.steps() == []


def test_google_is_told_the_time_limit(cloud):
    job(cloud, "--flex-start", "--time-limit", "2h", status=1, create=["FAILED"])
    arguments = create_arguments(cloud)
    flags = dict(argument.partition("=")[::2] for argument in arguments)
    assert (arguments[0], flags["--provisioning-model"]) == ("alpha", "flex-start")
    waiting = int(flags["--valid-until-duration"].removesuffix("s"))
    assert 7100 < waiting <= 7200
    assert flags["--max-run-duration"] == f"{waiting + 900}s"


@pytest.mark.parametrize("reason", ["time limit", "end of the run"])
def test_the_workers_delete_the_slice_when_the_launcher_has_died(cloud, reason):
    launcher = job_at(cloud, "follow", *LINGERING, "--time-limit", "1h")
    launcher.kill()
    launcher.wait()
    clock = cloud.home / "clock"
    clock.write_text(str(round(time.time()) + 3600))
    (cloud.bin / "date").unlink()
    (cloud.bin / "date").write_text(f"#!/bin/sh\ncat '{clock}'\n")
    (cloud.bin / "date").chmod(0o755)
    [worker] = cloud.home.glob("workers/*")
    if reason == "end of the run":
        (cloud.home / "finish").touch()
        assert eventually((worker / ".zsg-launch/status").exists)
    subprocess.run(["bash", cloud.home / "startup-script"], env=cloud.variables, check=True)
    time.sleep(0.3)
    assert worker.name in cloud.slices()
    if reason == "end of the run":
        os.utime(worker / ".zsg-launch/status", (0, time.time() - 16 * 60))
    else:
        clock.write_text(str(round(time.time()) + 3600 + 16 * 60))
    assert eventually(lambda: worker.name not in cloud.slices())
