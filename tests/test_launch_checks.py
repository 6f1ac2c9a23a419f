"""Launchers refuse mistakes before anything is rented, and send along the files that are named."""

import base64
import http.server
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import huggingface_hub.constants
import pytest
from conftest import ROOT, Outcome, results_of, write_lines
from fake_cluster import LAUNCH, Machine

LAUNCHERS = {
    "job": "tpu job t0 --zone z --type v5e-16",
    "run": "tpu run pod --zone z",
    "gke": "gke run cb --image zsg:1 --accelerator v6e --topology 4x4",
    "slurm": "slurm --gpus-per-node 1",
    "local": "local --processes 2",
}
REMOTE = ("job", "run", "gke")
EVAL = "eval --out gs://b/r"


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        is_known = self.path.startswith("/bigscience/T0") or (
            self.path.startswith("/our/own") and self.headers["Authorization"] == "Bearer ours"
        )
        self.send_response(200 if is_known else 503 if "busy" in self.path else 404)
        self.send_header("X-Repo-Commit", 40 * "0")
        if "busy" not in self.path and not is_known:
            self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def hub():
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def machine(tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("machine"))
    (machine.home / ".zsg-launch/venv/bin").mkdir(parents=True)
    shutil.copy(machine.bin / "zsg", machine.home / ".zsg-launch/venv/bin")
    return machine


@pytest.fixture
def launch(machine, hub, monkeypatch, capfd):
    """Runs a launcher in this process, which has imported SeqIO already."""
    monkeypatch.syspath_prepend(LAUNCH)
    template = hub + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)

    def call(line, status=0):
        script, *arguments = shlex.split(line)
        capfd.readouterr()
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
            for name, value in machine.variables.items():
                patch.setenv(name, value)
            patch.setattr(sys, "argv", [script, *arguments])
            runpy.run_path(str(LAUNCH / f"{script}.py"), run_name="__main__")
        outcome = Outcome(stop.value.code, *capfd.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return call


@pytest.fixture
def refusal(launch, machine):
    """The one line with which a dry run and a real one both refuse."""

    def call(launcher, arguments=""):
        lines = {launch(f"{launcher} {dry} -- {arguments}", 2).err for dry in ("--dry-run", "")}
        assert machine.calls() == []
        [line] = "".join(lines).splitlines()
        return line

    return call


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--taks cb", "does not take --taks. Did you mean '--tasks'?"),
        ("--gin_file runs/t0.gni", "no gin file runs/t0.gni. Did you mean 'runs/t0.gin'?"),
        ("--gin.TaskSettings.limt=5", "no setting 'limt'. Did you mean 'limit'?"),
        ("--limit none", "--limit is 'none', but it must be a whole number"),
        ("--tasks cb helaswag", "neither a task nor a file. Did you mean 'hellaswag'?"),
        ("--gin.MIXTURE_OR_TASK_NAME=t0_evl", "Did you mean 't0_eval'?"),
        ("--tasks cb --split tset", "has no split 'tset'"),
        ("--tasks reviews.yaml --templates plian", "template 'plian'. Did you mean 'plain'?"),
        ("--tasks lost.yaml", "lost.csv"),
        ("--tasks mislabelled.yaml", "'good'"),
        ("--modules nowhere.py", "Importing nowhere.py failed"),
        ("--data-dir DATA", "--data-dir is DATA, but there is no such folder"),
        ("--vocabulary spiece.model", "--vocabulary is spiece.model, but there is no such file"),
        ("--model ./runs/gone", "There is no model at ./runs/gone"),
        ("--model bigsceince/T0", "'bigsceince/T0' is neither a folder nor a model on the"),
    ],
)
def test_every_launcher_refuses_what_zsg_would(refusal, task_file, arguments, cause):
    write(
        {
            "lost.yaml": task_file.read_text().replace("reviews.csv", "lost.csv"),
            "mislabelled.yaml": task_file.read_text().replace("[bad, good]", "[bad, fine]"),
        }
    )
    for launcher in LAUNCHERS.values():
        assert cause in refusal(launcher, f"{EVAL} {arguments}")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (f"{EVAL} --data-dir here", "--data-dir is here, which is only on this machine"),
        (f"{EVAL} --tfds_data_dir here", "--tfds-data-dir is here, which is only on this machine"),
        (f"{EVAL} --model here", "The model is here, which is only on this machine"),
        (f"{EVAL} --model here/model.ckpt-1", "ckpt-1, which is only on this machine"),
        (f"{EVAL} --gin.CHECKPOINT_PATH=here", "The model is here, which is only on this machine"),
        (f"{EVAL} --gin_file absolute.gin", "other.gin, a path that the workers do not have"),
        (f"{EVAL} --tasks absolute.yaml", "reviews.csv, a path that the workers do not have"),
        (f"{EVAL} --tasks tfds.yaml", "Give their bucket as --tfds_data_dir"),
        (f"{EVAL} --modules pytest", "needs the package pytest, which does not come with zsg"),
        ("eval", "There is no --out, so the results would be lost"),
        ("eval --out runs/a", "--out is runs/a, so the results would be lost"),
        ("eval --gin.EVAL_OUTPUT_DIR=/tmp/a", "--out is /tmp/a, so the results would be lost"),
        ("score reviews.csv", "There is no --out, so the results would be lost"),
        ("train --corpus reviews.csv --out model", "--out is model, so the results would be lost"),
    ],
)
def test_what_only_a_shared_disk_allows(refusal, launch, task_file, arguments, cause):
    task = task_file.read_text()
    write(
        {
            "here/model.ckpt-1.index": "",
            "other.gin": "",
            "absolute.gin": f"include '{Path.cwd()}/other.gin'\n",
            "absolute.yaml": task.replace("reviews.csv", f"{Path.cwd()}/reviews.csv"),
            "tfds.yaml": task.replace("data: reviews.csv", "tfds: glue/sst2"),
        }
    )
    for name in REMOTE:
        assert cause in refusal(LAUNCHERS[name], arguments)
    for name in ("slurm", "local"):
        launch(f"{LAUNCHERS[name]} --dry-run -- {arguments}")


@pytest.mark.parametrize(
    ("launcher", "flags", "cause"),
    [
        ("job", "--type v5e-17", "no v5e-17. The sizes of v5e are 1, 4, 8, 16, 32, 64, 128, 256."),
        ("job", "--type v5litepod-2 --runtime r", "no v5e-2"),
        ("job", "--type v6e-512", "no v6e-512"),
        ("job", "--type v4-4", "8, 16, 32, 64, and multiples of 128 up to 8192"),
        ("job", "--type v5p-192", "no v5p-192"),
        ("job", "--time-limit 90", "a time such as 90m"),
        ("job", "--flex-start --spot", "cannot be used with --spot"),
        ("job", "--flex-start --time-limit 8d", "7 days"),
        ("gke", "--topology 3x4", "no v6e slice of 3x4. Its topologies are 1x1, 2x2, 2x4, 4x4"),
        ("gke", "--topology 16x32", "no v6e slice of 16x32"),
        ("gke", "--accelerator v4 --topology 2x2x8", "no v4 slice of 2x2x8"),
        ("gke", "--accelerator v5p --topology 32x32x32", "up to 8960 chips"),
        ("gke", "--chips-per-host 8", "is 8, but the hosts of a"),
    ],
)
def test_slices_that_do_not_exist(refusal, launcher, flags, cause):
    assert cause in refusal(f"{LAUNCHERS[launcher]} {flags}", EVAL)


def test_create_checks_the_size(launch, refusal):
    assert "There is no v5e-17" in refusal("tpu create pod --zone z --type v5e-17")
    for slice_type in ("v5e-1", "v5litepod-256", "v4-8", "v5p-384", "v3-8 --runtime r"):
        launch(f"tpu create pod --zone z --dry-run --type {slice_type}")


@pytest.mark.parametrize(
    ("flags", "arguments"),
    [
        ("", f"{EVAL} --gin_file runs/t0.gin --model gs://b/model --data-dir gs://b/data"),
        ("", "eval --gin.EVAL_OUTPUT_DIR=gs://b/r --tasks gs://b/mine.yaml cb"),
        ("", f"{EVAL} --model busy/hub --vocabulary bytes"),
        ("--on-workers /mnt/d", "eval --model /mnt/d/m --tasks /mnt/d/t.yaml --out /mnt/d/r"),
        ("--on-workers /mnt/d", f"{EVAL} --modules /mnt/d/tasks.py --tasks theirs"),
        ("--on-workers pytest", f"{EVAL} --modules pytest"),
        ("--no-check", "eval --taks cb"),
    ],
)
def test_what_is_elsewhere_is_neither_refused_nor_sent(launch, flags, arguments):
    shown = launch(f"{LAUNCHERS['run']} --dry-run {flags} -- {arguments}").out
    assert f"{arguments} --distributed" in shown
    assert " scp " not in shown


def test_a_job_looks_for_a_private_model_with_the_workers_token(launch, refusal, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "ours")
    arguments = f"{EVAL} --model our/own"
    assert "that the workers may read" in refusal(LAUNCHERS["job"], arguments)
    assert launch(f"{LAUNCHERS['job']} --dry-run --env HF_TOKEN=ours -- {arguments}").err == ""


def on_a_worker(launcher, line, launch, machine):
    """Launches, and returns the folder, the arguments and the variables that zsg starts with."""
    launch(f"{LAUNCHERS[launcher]} {line}")
    if launcher == "run":
        [call] = machine.calls("zsg")
        return Path(call["folder"]), call["arguments"][:-1], call["env"]
    files, jobset = json.loads(machine.calls("kubectl")[0]["stdin"])["items"]
    pod = jobset["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"]
    [container], volume = pod["containers"], pod["volumes"][-1]
    assert volume["configMap"]["name"] == files["metadata"]["name"]
    [mount] = [each for each in container["volumeMounts"] if each["name"] == volume["name"]]
    for item in volume["configMap"]["items"]:
        file = Path(f"{machine.home}{mount['mountPath']}", item["path"])
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(base64.b64decode(files["binaryData"][item["key"]]))
    variables = {each["name"]: each["value"] for each in container["env"]}
    return Path(f"{machine.home}{container['workingDir']}"), container["args"][:-3], variables


@pytest.mark.skipif(sys.platform != "linux", reason="the worker uses flock and setsid")
@pytest.mark.parametrize("launcher", ["run", "gke"])
class TestSending:
    def test_zsg_runs_on_the_sent_files_alone(
        self, launcher, launch, machine, zsg, tmp_path, monkeypatch, t5_folder, spiece
    ):
        laptop = tmp_path / "my laptop"
        example = {"input": "Is it hot?", "target_scores": {"yes": 1, "no": 0}}
        write(
            {
                laptop / "work/private.txt": "",
                laptop / "gins/run.gin": "include 'protocol.gin'\ninclude 'more/tasks.gin'\n",
                laptop / "gins/more/tasks.gin": "include 'found.gin'\nTaskSettings.tasks = "
                f"['../tasks/sent_{launcher}.yaml', '{laptop}/ready_{launcher}.jsonl', "
                f"'../{launcher}_bench']\n",
                laptop / "searched/found.gin": "TaskSettings.seed = 7\n",
                laptop / f"tasks/sent_{launcher}.yaml": "data: {validation: ../tables/a.csv, "
                "test: ../tables/b.csv}\nclasses: [bad, good]\ntemplates: wordings.yaml\n",
                laptop / "tasks/wordings.yaml": "templates:\n  plain: '{{ text }} It was'\n",
                laptop / "a.csv": "text,label\nThe soup was hot.,good\nThe bus was late.,bad\n",
                laptop / "tables/b.csv": "",
                laptop / f"{launcher}_bench/task.json": "{}",
                laptop / f"{launcher}_bench/README.md": "",
                laptop / f"{launcher}_bench/part/task.json": json.dumps({"examples": [example]}),
            }
        )
        (laptop / "tables/a.csv").symlink_to(laptop / "a.csv")
        prompt = {"input": "The soup was", "options": ["hot", "late"], "gold": 0}
        write_lines(laptop / f"ready_{launcher}.jsonl", [prompt])
        shutil.copy(spiece, laptop)
        monkeypatch.chdir(laptop / "work")
        line = (
            f"-- {EVAL} --gin_file '{laptop}/gins/run.gin' --gin_search_paths '{laptop}/searched' "
            f"--vocabulary='{laptop}/spiece.model'"
        )
        folder, arguments, _ = on_a_worker(launcher, line, launch, machine)
        sent = {file.name for file in folder.parent.rglob("*") if file.is_file()}
        assert sent == {
            *"run.gin tasks.gin found.gin wordings.yaml a.csv task.json spiece.model .keep".split(),
            f"sent_{launcher}.yaml",
            f"ready_{launcher}.jsonl",
        }

        monkeypatch.chdir(folder)
        shutil.rmtree(laptop)
        zsg(*arguments, "--model", t5_folder, "--out", tmp_path / "run")
        results = results_of(tmp_path / "run")
        assert {name: entry["examples"] for name, entry in results["datasets"].items()} == {
            f"sent_{launcher}": 2,
            f"ready_{launcher}": 1,
            f"bigbench_{launcher}_bench": 1,
        }
        assert "TaskSettings.seed = 7" in (tmp_path / "run/config.gin").read_text()

    def test_modules_take_their_own_imports_along(self, launcher, launch, machine, monkeypatch):
        write(
            {
                f"code/tasks_{launcher}.py": f"import numpy, by_{launcher}, far_{launcher}.part\n",
                f"code/by_{launcher}.py": "",
                "code/unused.py": "",
                f"library/far_{launcher}/__init__.py": "",
                f"library/far_{launcher}/part.py": "open('words.txt').close()\n",
                "words.txt": "",
            }
        )
        monkeypatch.syspath_prepend(Path("library").absolute())
        line = f"--send words.txt -- {EVAL} --modules {Path.cwd()}/code/tasks_{launcher}.py"
        folder, arguments, variables = on_a_worker(launcher, line, launch, machine)
        assert arguments[-1] == f"code/tasks_{launcher}.py"
        assert not (folder / "code/unused.py").exists()
        environment = {"PYTHONPATH": variables["PYTHONPATH"]}
        subprocess.run([sys.executable, arguments[-1]], cwd=folder, env=environment, check=True)

    @pytest.mark.parametrize(
        ("line", "expected"),
        [
            ("-- score HERE/in/a.jsonl --out gs://b/s", "score in/a.jsonl --out gs://b/s"),
            (
                "-- classify HERE/in/a.jsonl --labels a,b --out gs://b/c.csv",
                "classify in/a.jsonl --labels a,b --out gs://b/c.csv",
            ),
            (
                "-- train --corpus in/a.jsonl --out gs://b/m",
                "train --corpus in/a.jsonl --out gs://b/m",
            ),
            (f"--send in -- {EVAL} --data-dir HERE/in", f"{EVAL} --data-dir in"),
        ],
    )
    def test_other_inputs(self, launcher, launch, machine, line, expected):
        write({"in/a.jsonl": "the content"})
        line = line.replace("HERE", os.getcwd())
        folder, arguments, _ = on_a_worker(launcher, line, launch, machine)
        assert arguments == expected.split()
        assert (folder / "in/a.jsonl").read_text() == "the content"


def test_a_module_that_imports_a_package_needs_it_on_the_workers(refusal, launch):
    write({f"needy_{n}.py": "from hypothesis import given\n" for n in (1, 2)})
    refused = launch(f"{LAUNCHERS['job']} --dry-run -- {EVAL} --modules needy_1", 2)
    assert "Add `--pip hypothesis`" in refused.err
    shown = launch(f"{LAUNCHERS['job']} --dry-run --pip 'Hypothesis>6' -- {EVAL} --modules needy_2")
    assert "Files sent:   needy_2.py\n" in shown.out


@pytest.mark.parametrize(("launcher", "limit"), [("gke", 1 << 20), ("job", 1 << 30)])
def test_files_that_are_too_large_are_refused_by_name(refusal, launcher, limit):
    with open("big.jsonl", "wb") as file:
        file.truncate(limit + 1)
    line = refusal(LAUNCHERS[launcher], "score big.jsonl --out gs://b/s")
    assert "The largest is big.jsonl: put it in a bucket" in line


@pytest.mark.parametrize("page", ["launching.md", "reproducing-t0.md"])
def test_the_manuals_commands_pass_a_dry_run(launch, page):
    shutil.copytree(ROOT / "examples", "examples")
    text = (ROOT / "docs" / page).read_text().replace("\\\n", " ")
    lines = re.findall(r"^\S*python launch/(\w+)\.py (.*)", text, re.M)
    assert lines
    for script, arguments in lines:
        own, separator, zsg_arguments = arguments.partition(" -- ")
        launch(f"{script} {own} --dry-run {separator} {zsg_arguments}")


def test_classifying_needs_its_file_and_its_labels(refusal):
    line = "classify none.csv --out gs://b/o.csv"
    assert "Classifying needs --labels and --out" in refusal(LAUNCHERS["job"], line)
    assert "The file to classify is none.csv" in refusal(LAUNCHERS["job"], f"{line} --labels a,b")
    Path("none.csv").touch()
    assert "--classes is c.csv, but" in refusal(LAUNCHERS["job"], f"{line} --classes c.csv")
