"""The TPU launcher's single steps, against a stand-in for gcloud."""

import json
import shutil
import tarfile

import pytest
from fake_cluster import AWKWARD, EVAL, NASTY, POD, eventually, needs_linux


@pytest.fixture
def worker(machine):
    """With zsg installed."""
    (machine.home / ".zsg-launch/venv/bin").mkdir(parents=True)
    shutil.copy(machine.bin / "zsg", machine.home / ".zsg-launch/venv/bin")
    return machine


def test_tpu_create_queues_and_checks_the_request(machine):
    flags = ["--type", "v5e-16", "--spot", "--project", "p"]
    machine.launch("tpu", "create", *POD, *flags, queued_resources="pod2\tFAILED")
    assert machine.commands("gcloud") == [
        "compute tpus queued-resources create pod --node-id=pod "
        "--runtime-version=v2-alpha-tpuv5-lite --accelerator-type=v5litepod-16 --spot "
        "--zone=z --project=p",
        "compute tpus queued-resources list --format=value(name.basename(),state.state) "
        "--zone=z --project=p",
    ]
    event = json.dumps({"create": ["works", "FAILED"]})
    failed = machine.launch("tpu", "create", "pod3", *POD[1:], *flags, EVENTS=event, status=2)
    assert "FAILED" in failed.stderr


def test_tpu_create_without_the_queue(machine):
    machine.launch("tpu", "create", *POD, "--type", "v6e-8", "--no-queue")
    assert machine.commands("gcloud") == [
        "compute tpus tpu-vm create pod --version=v2-alpha-tpuv6e --accelerator-type=v6e-8 --zone=z"
    ]


@pytest.mark.parametrize(
    ("requests", "expected"),
    [
        ("pod\tSUSPENDED", "compute tpus queued-resources delete pod --force --quiet --zone=z"),
        ("pod2\tACTIVE", "compute tpus tpu-vm delete pod --quiet --zone=z"),
    ],
)
def test_tpu_delete_removes_what_is_there(machine, requests, expected):
    machine.launch("tpu", "delete", *POD, queued_resources=requests)
    assert machine.commands("gcloud")[1:] == [expected]


def test_tpu_goes_no_further_after_gcloud_fails(machine):
    machine.launch("tpu", "delete", *POD, FAILING="list", status=2)
    machine.launch("tpu", "install", *POD, FAILING="scp", status=7)
    machine.launch("tpu", "run", *POD, *EVAL, FAILING="ssh", status=7)
    assert [call["arguments"][3] for call in machine.calls()] == ["list", "scp", "ssh"]


@needs_linux
def test_tpu_install_ships_only_the_package(machine):
    machine.launch("tpu", "install", *POD, "--internal-ip")
    with tarfile.open(machine.home / "zsg-jax-source.tar.gz") as archive:
        names = archive.getnames()
    tops = {name.partition("/")[0] for name in names}
    assert tops == {"pyproject.toml", "README.md", "LICENSE", "gin", "zsg_jax"}
    assert not [name for name in names if name.endswith(".pyc")]
    assert (machine.home / ".zsg-launch/source/zsg_jax/__main__.py").exists()
    assert machine.calls("uv")[1]["arguments"][-1] == "./source[tpu]"
    for call in machine.calls("gcloud"):
        assert {"--worker=all", "--internal-ip"} <= set(call["arguments"])


@needs_linux
def test_tpu_install_from_git(machine):
    url = "https://git.invalid/z@'$(>executed)'`>executed`"
    machine.launch("tpu", "install", *POD, "--git", url)
    assert machine.calls("uv")[1]["arguments"][-1] == f"zsg-jax[tpu] @ git+{url}"
    assert not machine.executed_a_value()


@needs_linux
def test_tpu_run_passes_values_intact_and_returns_the_status(worker):
    variables = ["--env", f"NOTE={NASTY}", "--env", "STATUS=3"]
    result = worker.launch("tpu", "run", *POD, *variables, *EVAL, *AWKWARD, status=3)
    [call] = worker.calls("zsg")
    assert call["arguments"] == ["eval", "--out", "gs://b/r", *AWKWARD, "--distributed"]
    assert call["env"]["NOTE"] == NASTY
    assert (result.stdout, result.stderr) == ("the results\n", "")
    assert not worker.executed_a_value()
    assert worker.commands("gcloud")[0].startswith("compute tpus tpu-vm ssh pod --worker=all ")


@needs_linux
def test_tpu_run_outlives_its_connection_and_starts_once(worker):
    start = ["tpu", "run", *POD, "--detach", "--env", "LINGER=1", *EVAL]
    worker.launch(*start, ATTEMPTS="2")
    assert "busy" in worker.launch(*start, status=1).stderr
    assert worker.launch("tpu", "status", *POD, tpu_vm="pod\tREADY").stdout.endswith(": running\n")
    following = worker.start("tpu", "logs", *POD)
    assert following.stdout.readline() == "the results\n"
    assert following.poll() is None
    (worker.home / "finish").touch()
    following.communicate(timeout=20)
    assert following.returncode == 0
    assert len(worker.calls("zsg")) == 1


@needs_linux
def test_tpu_stop_ends_the_run(worker):
    worker.launch("tpu", "run", *POD, "--detach", "--env", "LINGER=1", *EVAL)
    assert eventually(lambda: worker.calls("zsg"))
    worker.launch("tpu", "stop", *POD)
    shown = worker.launch("tpu", "status", *POD, tpu_vm="pod\tREADY").stdout
    assert shown.endswith(": ended with status 143\n")


@needs_linux
def test_tpu_says_what_is_missing(machine):
    errors = machine.launch("tpu", "run", *POD, *EVAL, status=1).stderr
    assert "Run install first" in errors
    assert "nothing has run" in machine.launch("tpu", "logs", *POD, status=1).stderr
    assert "no slice or request" in machine.launch("tpu", "status", *POD, status=2).stderr
