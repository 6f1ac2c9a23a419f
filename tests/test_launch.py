"""The launchers, against stand-ins for gcloud, kubectl, Slurm and zsg."""

import json
import re
import shutil
import signal

import pytest
from fake_cluster import (
    AWKWARD,
    EVAL,
    JOBSET,
    NASTY,
    POD,
    UNCHECKED,
    eventually,
    is_alive,
    needs_linux,
)


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["tpu", "create", *POD, "--type", "v4-32"], "--runtime-version=tpu-ubuntu2204-base"),
        (["tpu", "install", *POD], "pod:zsg-jax-source.tar.gz --worker=all"),
        (["tpu", "run", *POD, *EVAL], "eval --out gs://b/r --distributed"),
        (["tpu", "status", *POD], "tpu-vm list"),
        (["tpu", "delete", *POD], "queued-resources delete pod"),
        (["gke", *JOBSET, *EVAL], 'kubectl create --filename=-\n{\n  "apiVersion"'),
        (["slurm", "--gpus-per-node", "1", "--zsg", "/z", *EVAL], "/z eval --out gs://b/r"),
        (["local", "--processes", "2", *EVAL], "--process-count=2 --process-index=1\n"),
    ],
)
def test_a_dry_run_prints_and_calls_nothing(machine, arguments, shown):
    end = arguments.index("--") if "--" in arguments else len(arguments)
    assert shown in machine.launch(*arguments[:end], "--dry-run", *arguments[end:]).stdout
    assert machine.calls() == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["local", "--processes", "0", *EVAL], "--processes"),
        (["local", "--processes", "2"], "after `--`"),
        (["local", "--processes", "2", "eval"], "Unknown argument 'eval'"),
        (["local", "--processes", "2", "--", "report"], "not 'report'"),
        (["local", "--processes", "2", *EVAL, "--process_index=1"], "Leave out --process_index"),
        (["local", "--processes", "2", "--gpus", "--cpu-devices", "1", *EVAL], "not allowed"),
        (["tpu", "delete", "a\nb", "--zone", "z"], "lower-case"),
        (["tpu", "delete", *POD, "--", "eval"], "takes nothing"),
        (["tpu", "create", *POD, "--type", "v9-8"], "Give --runtime"),
        (["tpu", "run", *POD, "--", "eval"], "needs zsg-jax"),
        (["tpu", "run", *POD, "--send", "nothing", *EVAL], "--send is nothing"),
        (["tpu", "install", *POD, "--git", "nowhere"], "URL"),
        (["tpu", "run", *POD, "--env", "A;B=1", *EVAL], "NAME=VALUE"),
        (["gke", *JOBSET, "--topology", "2x2x2", *EVAL], "2 axes"),
        (["gke", *JOBSET, "--chips-per-host", "3", *EVAL], "4x4 slice have 4 chips"),
        (["gke", "run", "a" * 46, *JOBSET[2:], *EVAL], "45 characters"),
        (["slurm", "--gpus-per-node", "2", "--sbatch=--gpus-per-task=1", *EVAL], "--gpus-per-task"),
        (["slurm", "--gpus-per-node", "2", "--time", "soon", *EVAL], "'soon'"),
        (["slurm", "--gpus-per-node", "2", *EVAL, ":"], "lone ':'"),
    ],
)
def test_bad_input_is_one_line(machine, arguments, cause):
    [line] = machine.launch(*arguments, status=2).stderr.splitlines()
    assert cause in line
    assert machine.calls() == []


@pytest.mark.parametrize(
    ("program", "arguments"),
    [
        ("gcloud", ["tpu", "status", *POD]),
        ("kubectl", ["gke", "delete", "cb"]),
        ("sbatch", ["slurm", "--gpus-per-node", "1", *EVAL]),
    ],
)
def test_a_missing_program_is_named(machine, program, arguments):
    (machine.bin / program).unlink()
    [line] = machine.launch(*arguments, status=2).stderr.splitlines()
    assert f"{program} is not on PATH" in line


def submitted_job(machine):
    [call] = machine.calls("kubectl")
    manifest = json.loads(call["stdin"])
    return manifest, manifest["spec"]["replicatedJobs"][0]["template"]["spec"]


def test_gke_manifest(machine):
    flags = ["--spot", "--service-account", "sa", "--namespace", "n", "--node-selector", "a/b=c"]
    machine.launch("gke", *JOBSET, *flags, *EVAL)
    manifest, job = submitted_job(machine)
    pod = job.pop("template")["spec"]
    assert machine.commands("kubectl") == ["create --filename=- --namespace=n"]
    assert manifest["metadata"] == {
        "name": "cb",
        "annotations": {
            "alpha.jobset.sigs.k8s.io/exclusive-topology": "cloud.google.com/gke-nodepool"
        },
    }
    assert manifest["spec"]["failurePolicy"] == {"maxRestarts": 3}
    assert job == {
        "completionMode": "Indexed",
        "parallelism": 4,
        "completions": 4,
        "backoffLimit": 0,
    }
    assert pod["serviceAccountName"] == "sa"
    assert pod["nodeSelector"] == {
        "cloud.google.com/gke-tpu-accelerator": "tpu-v6e-slice",
        "cloud.google.com/gke-tpu-topology": "4x4",
        "cloud.google.com/gke-spot": "true",
        "a/b": "c",
    }


@pytest.mark.parametrize(
    ("flags", "hosts", "chips"),
    [
        ("--topology 1x1", 1, 1),
        ("--topology 2x4 --chips-per-host 8", 1, 8),
        ("--accelerator v5p --topology 2x4x4", 8, 4),
    ],
)
def test_gke_counts_hosts(machine, flags, hosts, chips):
    machine.launch("gke", *JOBSET, *flags.split(), *EVAL)
    _, job = submitted_job(machine)
    [container] = job["template"]["spec"]["containers"]
    assert job["parallelism"] == hosts
    assert container["resources"]["limits"] == {"google.com/tpu": chips}


@pytest.mark.parametrize(
    ("flags", "storage_class", "size"),
    [
        ("", "dynamic-rwo", "100Gi"),
        ("--accelerator v5e", "standard-rwo", "100Gi"),
        ("--disk 300 --storage-class fast", "fast", "300Gi"),
    ],
)
def test_gke_downloads_go_to_a_disk_of_the_pod(machine, flags, storage_class, size):
    machine.launch("gke", *JOBSET, *flags.split(), *EVAL)
    pod = submitted_job(machine)[1]["template"]["spec"]
    [volume], [container] = pod["volumes"], pod["containers"]
    assert volume["ephemeral"]["volumeClaimTemplate"]["spec"] == {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": storage_class,
        "resources": {"requests": {"storage": size}},
    }
    assert container["volumeMounts"] == [{"name": volume["name"], "mountPath": "/scratch"}]
    assert container["env"] == [
        {"name": "XDG_CACHE_HOME", "value": "/scratch"},
        {"name": "TMPDIR", "value": "/scratch"},
    ]
    assert container["resources"]["requests"] == {"ephemeral-storage": "8Gi"}


def test_gke_without_a_disk(machine):
    machine.launch("gke", *JOBSET, "--disk", "0", *EVAL)
    pod = submitted_job(machine)[1]["template"]["spec"]
    assert pod["volumes"] == pod["containers"][0]["env"] == []


def test_gke_values_survive_the_expansion_of_variables(machine):
    def expanded(text):
        known = {"$$": "$", "$(HOME)": "/root", "$(JOB_COMPLETION_INDEX)": "2"}
        return re.sub(r"\$\$|\$\([^)]*\)", lambda match: known.get(match[0], match[0]), text)

    machine.launch("gke", *JOBSET, "--env", f"NOTE={NASTY}", *UNCHECKED, "eval", *AWKWARD)
    [container] = submitted_job(machine)[1]["template"]["spec"]["containers"]
    assert [expanded(argument) for argument in container["args"]] == [
        "eval",
        *AWKWARD,
        "--coordinator-address=cb-workers-0-0.cb:8482",
        "--process-count=4",
        "--process-index=2",
    ]
    assert expanded(container["env"][-1]["value"]) == NASTY


def test_gke_logs_status_and_delete(machine):
    for action in ("logs", "status", "delete"):
        machine.launch("gke", action, "cb")
    pods = "--selector=jobset.sigs.k8s.io/jobset-name=cb"
    assert machine.commands("kubectl") == [
        f"logs {pods} --follow --prefix --tail=-1 --max-log-requests=4096",
        "get jobset cb",
        f"get pods {pods}",
        "delete jobset cb",
        "delete configmap --selector=zsg-files-of=cb",
    ]


def test_slurm_passes_values_intact(machine):
    zsg = shutil.copy(machine.bin / "zsg", machine.home / "my $(zsg)")
    flags = ["--nodes", "2", "--gpus-per-node", "8", "--time", "1:30:00", "--sbatch=--mem=9G"]
    values = ["--job-name", NASTY, "--env", f"NOTE={NASTY}", "--zsg", zsg]
    machine.launch("slurm", *flags, *values, *UNCHECKED, "eval", *AWKWARD)
    sbatch, srun, call = machine.calls()
    assert sbatch["arguments"] == [
        f"--job-name={NASTY}",
        *"--nodes=2 --ntasks-per-node=8 --gpus-per-node=8 --cpus-per-task=4 --time=1:30:00".split(),
        *"--requeue --open-mode=append --ignore-pbs --mem=9G".split(),
    ]
    assert sbatch["stdin"].startswith("#!/bin/bash\nset -eu\n")
    assert srun["arguments"][:3] == ["--cpus-per-task=4", "--kill-on-bad-exit=1", str(zsg)]
    assert call["arguments"] == ["eval", *AWKWARD, "--distributed"]
    assert call["env"]["NOTE"] == NASTY
    assert not machine.executed_a_value()


def test_slurm_on_cpus_with_a_second_separator(machine):
    machine.launch(
        "slurm", "--gpus-per-node", "0", "--zsg", "bin/zsg", *UNCHECKED, "score", "--", "-f"
    )
    assert "--nodes=1 --ntasks-per-node=1 --cpus-per-task=4" in machine.commands("sbatch")[0]
    assert machine.commands("zsg") == ["score --distributed -- -f"]


def test_local_gives_every_process_one_address_and_its_own_index(machine):
    flags = ["--processes", "2", "--cpu-devices", "3"]
    machine.launch("local", *flags, *UNCHECKED, "eval", *AWKWARD, PLAN="0 0")
    calls = sorted(machine.calls(), key=lambda call: call["arguments"])
    address = calls[0]["arguments"][-3]
    assert re.fullmatch(r"--coordinator-address=127\.0\.0\.1:[1-9]\d+", address)
    assert [call["arguments"] for call in calls] == [
        ["eval", *AWKWARD, address, "--process-count=2", f"--process-index={index}"]
        for index in (0, 1)
    ]
    for call in calls:
        assert (call["env"]["JAX_PLATFORMS"], call["env"]["JAX_NUM_CPU_DEVICES"]) == ("cpu", "3")


def test_local_gives_each_process_a_gpu(machine):
    machine.launch("local", "--processes", "2", "--gpus", *EVAL, PLAN="0 0")
    gpus = {call["arguments"][-1]: call["env"]["JAX_LOCAL_DEVICE_IDS"] for call in machine.calls()}
    assert gpus == {"--process-index=0": "0", "--process-index=1": "1"}
    assert all("JAX_PLATFORMS" not in call["env"] for call in machine.calls())


def all_have_ended(machine):
    pids = [call[key] for call in machine.calls() for key in ("pid", "child") if key in call]
    return eventually(lambda: not any(map(is_alive, pids)))


@needs_linux
@pytest.mark.parametrize(("failure", "status"), [("5", 5), ("killed", 137)])
def test_local_stops_the_rest_when_one_fails(machine, failure, status):
    flags = ["--processes", "3", "--grace", "1"]
    result = machine.launch("local", *flags, *EVAL, PLAN=f"parent {failure} deaf", status=status)
    assert f"Process 1 ended with status {status}" in result.stderr
    assert (machine.home / "saved-0").exists()
    assert all_have_ended(machine)


@needs_linux
@pytest.mark.parametrize(
    ("number", "status", "saved"),
    [(signal.SIGINT, 130, 2), (signal.SIGTERM, 143, 2), (signal.SIGKILL, -9, 0)],
)
def test_local_leaves_no_orphans_after_a_signal(machine, number, status, saved):
    launcher = machine.start("local", "--processes", "2", *EVAL, PLAN="waits waits")
    assert eventually(lambda: len(machine.calls()) == 2)
    launcher.send_signal(number)
    launcher.communicate(timeout=20)
    assert launcher.returncode == status
    assert all_have_ended(machine)
    assert len(list(machine.home.glob("saved-*"))) == saved
