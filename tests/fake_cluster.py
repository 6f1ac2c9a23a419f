"""Stand-ins for gcloud, kubectl, Slurm and zsg, which the launchers run in their place."""

import contextlib
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

LAUNCH = Path(__file__).parents[1] / "launch"
REAL_PROGRAMS = "sh bash cat date env find flock gzip mkdir mv rm setsid sleep tail tar touch true"
# Every stand-in records its call, and then does what the real one would with the text it got.
RECORD = """\
import json, os, shutil, signal, subprocess, sys, time
from pathlib import Path
home, name, arguments = Path(os.environ["MACHINE"]), Path(sys.argv[0]).name, sys.argv[1:]
stdin = sys.stdin.read() if name in ("kubectl", "sbatch") else None
call = dict(name=name, arguments=arguments, stdin=stdin, env=dict(os.environ), pid=os.getpid())
call["folder"] = os.getcwd()
def record():
    with open(home / "calls", "a") as calls:
        calls.write(json.dumps(call) + "\\n")
def linger():
    deadline = time.monotonic() + 60
    while not (home / "finish").exists() and time.monotonic() < deadline:
        if not os.path.exists(os.environ["HOME"]):  # The slice is gone.
            os._exit(137)
        time.sleep(0.02)
"""
# A cloud is a folder with a file for each request and each slice, which holds its state. EVENTS
# says what happens the first, second and later times that a step is reached.
GCLOUD = """
arguments = arguments[1:] if arguments[0] == "alpha" else arguments
group, verb = arguments[:2] if arguments[0] == "storage" else arguments[2:4]
flags = dict(each.partition("=")[::2] for each in arguments if each.startswith("--"))
marks = {"uv venv": "install", "setsid": "start", "tail -n": "follow", "-TERM": "stop"}
steps = [step for mark, step in marks.items() if mark in flags.get("--command", "")]
step = call["step"] = [*steps, "query"][0] if verb == "ssh" else verb
record()
turn = (home / "calls").read_text().count(f'"step": "{step}"') - 1
events = json.loads(os.environ.get("EVENTS", "{}")).get(step, [])
event = events[turn] if turn < len(events) else "works"
requests, nodes = home / "cloud/queued-resources", home / "cloud/tpu-vm"
def refuse(message, status=1):
    print(f"ERROR: {message}", file=sys.stderr)
    sys.exit(status)
def take_away(node, state):
    changed = home / f"state-{os.getpid()}"  # So that no listing sees half a change.
    if (requests / node).exists():
        changed.write_text(state)
        changed.replace(requests / node)
        (nodes / node).unlink(missing_ok=True)
    elif state == "SUSPENDED":
        changed.write_text("PREEMPTED")
        changed.replace(nodes / node)
    else:
        (nodes / node).unlink(missing_ok=True)
    shutil.rmtree(home / "workers" / node, ignore_errors=True)
def create(node):
    if group == "queued-resources":
        (requests / node).write_text(event if event.isupper() else "ACTIVE")
    if not event.isupper():
        (nodes / node).write_text("READY")
        (home / "workers" / node).mkdir(parents=True)

if event == "slow":
    while not (home / f"go-on-{step}").exists() and not (home / "finish").exists():
        time.sleep(0.02)
if event == "fails" or (home / "offline").exists() or verb == os.environ.get("FAILING"):
    refuse(f"{step} went wrong", 7)
if event == "disconnects":
    sys.exit(255)
if verb == "ls" and arguments[2] not in os.environ.get("OBJECTS", "gs://b").split():
    refuse("One or more URLs matched no objects.")
if verb == "cp":
    for source in arguments[2:-1]:
        Path(arguments[-1], Path(source).name).write_text(source)
if verb == "describe":
    initiator = "USER" if (home / "by hand").exists() else "SERVICE"
    print(initiator if "Initiator" in flags["--format"] else "There is no more capacity.")
if verb == "create":
    if (home / "cloud" / group / arguments[4]).exists():
        refuse("ALREADY_EXISTS")
    if "--metadata-from-file" in flags:
        shutil.copy(flags["--metadata-from-file"].partition("=")[2], home / "startup-script")
    if event == "arrives late":
        (home / "late").write_text(arguments[4])
    else:
        create(arguments[4])
    if event in ("arrives late", "loses its answer"):
        refuse("The connection was reset.")
if verb == "list":
    for each in (home / "cloud" / group).iterdir():
        try:
            print(each.name, each.read_text(), sep="\\t")
        except FileNotFoundError:  # It was taken away meanwhile.
            pass
    print(os.environ.get(group.replace("-", "_"), ""))
    if group == "tpu-vm" and (home / "late").exists():
        (requests / (home / "late").read_text()).write_text("WAITING_FOR_RESOURCES")
        (home / "late").unlink()
    if group == "tpu-vm" and (home / "doomed").exists():
        take_away((home / "doomed").read_text(), "SUSPENDED")
        (home / "doomed").unlink()
    if group == "queued-resources" and (home / "unwanted").exists():
        take_away((home / "unwanted").read_text(), "DELETING")
        (home / "unwanted").unlink()
if verb == "delete":
    if (requests / arguments[4]).exists() and "--force" not in flags:
        refuse("The slice belongs to a queued resource.")
    take_away(arguments[4], "DELETING")
    (requests / arguments[4]).unlink(missing_ok=True)
if verb in ("scp", "ssh"):
    node = arguments[5].partition(":")[0] if verb == "scp" else arguments[4]
    # A slice that no test has created shares this machine's home.
    worker = home / "workers" / node if (home / "workers").exists() else home
    if event.startswith("pre-empted"):
        take_away(node, "SUSPENDED")
    if event == "pre-empted in silence":
        linger()
    if event == "deleted":
        take_away(node, "DELETING")
    if event == "being deleted":
        (home / "by hand").touch()
        take_away(node, "SUSPENDING")
    if event == "rebooted":
        # No run outlives a reboot, to write its status afterwards.
        subprocess.run(["flock", worker / ".zsg-launch/lock", "true"], check=True)
        shutil.rmtree(worker / ".zsg-launch")
    if event == "given notice":
        (home / "doomed").write_text(node)
        refuse("The worker is shutting down.")
    if event == "deleted between two listings":
        (home / "unwanted.new").write_text(node)
        (home / "unwanted.new").replace(home / "unwanted")
        refuse("The worker is shutting down.")
    if not worker.exists():
        refuse("NOT_FOUND")
if verb == "scp":
    shutil.copy(arguments[4], worker / arguments[5].partition(":")[2])
if verb == "ssh":
    for _ in range(int(os.environ.get("ATTEMPTS", 1))):
        session = subprocess.Popen(
            ["sh", "-c", flags["--command"]],
            cwd=worker,
            env=os.environ | {"HOME": str(worker)},
            start_new_session=True,
        )
        session.wait()
        try:
            os.killpg(session.pid, signal.SIGKILL)  # Whatever stayed in the connection's session.
        except ProcessLookupError:
            pass
    sys.exit(session.returncode)
"""
STAND_INS = {
    "gcloud": GCLOUD,
    "ssh-add": "sys.exit('NO_KEY' in os.environ)",
    "kubectl": "record()",
    "sbatch": "record(); sys.exit(subprocess.run(['bash', '-c', stdin]).returncode)",
    "srun": "record(); os.execv(arguments[2], arguments[2:])",
    "zsg": """
record()
print("the results", flush=True)
if "LINGER" in os.environ and "--version" not in arguments:
    linger()
sys.exit(0 if "--version" in arguments else int(os.environ.get("STATUS", 0)))
""",
    "python3": """
record()
Path("tools/bin").mkdir(parents=True)
shutil.copy(home / "bin/uv", "tools/bin")
""",
    "uv": """
record()
Path("venv/bin").mkdir(parents=True, exist_ok=True)
shutil.copy(home / "bin/zsg", "venv/bin")
""",
}
# PLAN gives each process a word: what it does once all of them have started.
ZSG_MODULE = """
index = int(arguments[-1].partition("=")[2])
plan = os.environ["PLAN"].split()
def save(*_):
    (home / f"saved-{index}").touch()
    sys.exit(130)
signal.signal(signal.SIGTERM, signal.SIG_IGN if plan[index] == "deaf" else save)
if plan[index] == "parent":
    call["child"] = subprocess.Popen([shutil.which("sleep"), "60"]).pid
record()
while len((home / "calls").read_text().splitlines()) < len(plan):
    time.sleep(0.02)
if plan[index] == "killed":
    os.kill(os.getpid(), signal.SIGKILL)
if plan[index].isdigit():
    sys.exit(int(plan[index]))
linger()
"""
# Runs a launcher that waits less between polls, and whose clock a test can put forward.
DRIVER = """
import os, runpy, signal, sys, time
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests themselves may run under nohup.
del sys.argv[0]
sys.path[0] = os.path.dirname(sys.argv[0])
import tpu_job, tpu_slice
tpu_slice.POLL_SECONDS, tpu_job.DELETE_TRIES, tpu_job.CONNECT_TRIES = 0.05, 8, 3
tpu_job.HOMES = os.environ["MACHINE"] + "/workers"
now, mark = time.time, os.environ["MACHINE"] + "/a day has passed"
time.time = lambda: now() + 86400 if os.path.exists(mark) else now()
runpy.run_path(sys.argv[0], run_name="__main__")
"""


AWKWARD = [
    "two words",
    'it\'s "quoted"',
    "$(touch executed) `touch executed`; touch executed",
    "'; touch executed; '",
    "line\n#SBATCH --nodes=99\ntouch executed",
    "$HOME $$ $(HOME) * \\ {token} é",
    "",
]
NASTY = " ".join(AWKWARD)
# These tests are about what happens after the check of zsg's arguments.
UNCHECKED = ["--no-check", "--"]
EVAL = [*UNCHECKED, "eval", "--out", "gs://b/r"]
POD = ["pod", "--zone", "z"]
JOBSET = ["run", "cb", "--image", "zsg:1", "--accelerator", "v6e", "--topology", "4x4"]

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses /proc, flock or setsid")


def is_alive(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def eventually(condition):
    deadline = time.monotonic() + 40
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


class Machine:
    """A home folder whose PATH has the stand-ins, and no real cloud tool."""

    def __init__(self, home):
        self.home = home
        self.bin = home / "bin"
        self.bin.mkdir()
        for name, body in STAND_INS.items():
            (self.bin / name).write_text(f"#!{sys.executable} -S\n{RECORD}{body}\n")
            (self.bin / name).chmod(0o755)
        for name in REAL_PROGRAMS.split():
            if program := shutil.which(name):
                (self.bin / name).symlink_to(program)
        for group in ("queued-resources", "tpu-vm"):
            (home / "cloud" / group).mkdir(parents=True)
        (home / "modules/zsg_jax").mkdir(parents=True)
        (home / "modules/zsg_jax/__init__.py").touch()
        (home / "modules/zsg_jax/__main__.py").write_text(RECORD + ZSG_MODULE)
        self.variables = {
            "HOME": str(home),
            "MACHINE": str(home),
            "PATH": str(self.bin),
            "PYTHONUTF8": "1",
        }

    def start(self, script, *arguments, checked=False, **variables):
        """Unless `checked`, the launcher has only Python's own library, and a stand-in for zsg."""
        path = LAUNCH / f"{script}.py"
        if checked:
            command = [sys.executable, "-c", DRIVER, path, *arguments]
            variables |= {"HF_HUB_OFFLINE": "1", "NO_GCE_CHECK": "true"}
        else:
            command = [sys.executable, "-S", path, *arguments]
            variables["PYTHONPATH"] = self.home / "modules"
        return subprocess.Popen(
            command,
            env=self.variables | variables,
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def launch(self, script, *arguments, status=0, **variables):
        process = self.start(script, *arguments, **variables)
        output, errors = process.communicate(timeout=90)
        assert process.returncode == status, errors
        return subprocess.CompletedProcess(arguments, status, output, errors)

    def slices(self):
        """The names of the requests and slices that exist."""
        return {path.name for path in self.home.glob("cloud/*/*")}

    def steps(self):
        """What gcloud was asked to do, apart from looking."""
        steps = (call["step"] for call in self.calls("gcloud"))
        return [step for step in steps if step not in ("list", "ls", "describe")]

    def calls(self, name=None):
        path = self.home / "calls"
        calls = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else [])
        return [call for call in calls if name in (None, call["name"])]

    def commands(self, name):
        return [" ".join(call["arguments"]) for call in self.calls(name)]

    def executed_a_value(self):
        return any(self.home.rglob("executed"))
