"""Runs zsg on a TPU slice in Google Kubernetes Engine, as a JobSet."""

import argparse
import base64
import json
import posixpath
import uuid
from typing import Any

import command_line
import tpu_shapes
import zsg_check
from command_line import LaunchError, matching, resource_name, whole_number
from parcel import Parcel
from tpu_shapes import GENERATIONS
from zsg_check import Checked

JOB = "workers"
COORDINATOR_PORT = 8482
LONGEST_POD_NAME = 63
SCRATCH, FILES = "/scratch", "/files"
FILES_LABEL = "zsg-files-of"
CONFIG_MAP_BYTES = 1 << 20


def make_parser() -> command_line.Parser:
    parser = command_line.Parser(description=__doc__)
    subparsers = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    actions = {}
    for name, summary in {
        "run": "submit the JobSet; zsg's arguments go after `--`",
        "logs": "follow every pod's output",
        "status": "show the JobSet and its pods",
        "delete": "stop and remove the JobSet",
    }.items():
        action = actions[name] = subparsers.add_parser(name, help=summary, description=summary)
        action.add_argument("name", type=resource_name, metavar="NAME", help="of the JobSet")
        action.add_argument("--namespace", help="(default: kubectl's)")
        action.add_argument("--context", help="(default: kubectl's)")
        command_line.add_dry_run(action)
    add = actions["run"].add_argument
    add("--image", required=True, type=matching(r"\w[\w.:/@-]*", "an image's name"))
    add("--accelerator", required=True, choices=GENERATIONS)
    add("--topology", required=True, type=matching(r"[1-9]\d*(x[1-9]\d*)+", "4x4 or the like"))
    add("--chips-per-host", type=whole_number(1), metavar="N", help="(default: 4, or all if fewer)")
    add("--spot", action="store_true", help="run on Spot nodes")
    add("--service-account", metavar="NAME", help="in Kubernetes, with access to the bucket")
    add("--max-restarts", type=whole_number(0), default=3, metavar="N", help="(default: 3)")
    add(
        "--node-selector",
        action="append",
        default=[],
        type=matching(r"[\w./-]+=[\w.-]*", "LABEL=VALUE"),
        metavar="LABEL=VALUE",
        help="such as a reservation or a placement policy",
    )
    add(
        "--disk",
        type=whole_number(0),
        default=100,
        metavar="GIB",
        help="for each pod's downloads; 0 for none (default: 100)",
    )
    add("--storage-class", metavar="NAME", help="of that disk (default: one that suits the TPU)")
    command_line.add_environment(actions["run"])
    command_line.add_send(actions["run"])
    command_line.add_on_workers(actions["run"])
    command_line.add_no_check(actions["run"])
    return parser


def hosts_and_chips(options: argparse.Namespace) -> tuple[int, int]:
    """The number of hosts, and of chips on each."""
    tpu_shapes.check_topology(options.accelerator, options.topology)
    chips = tpu_shapes.chips_in(options.topology)
    possible = [4, 8] if options.topology == "2x4" else [min(chips, 4)]
    per_host = options.chips_per_host or possible[0]
    if per_host not in possible:
        raise LaunchError(
            f"--chips-per-host is {per_host}, but the hosts of a {options.topology} slice have "
            f"{' or '.join(map(str, possible))} chips each."
        )
    return chips // per_host, per_host


def literal(text: str) -> str:
    """Kubernetes expands $(NAME) in arguments and variables, and reads $$ as $."""
    return text.replace("$", "$$")


def scratch_volume(options: argparse.Namespace) -> dict[str, Any]:
    """A disk that comes and goes with the pod. Autopilot gives at most 10 GiB of the node's."""
    # GKE's own classes. The second picks a Hyperdisk where a Persistent Disk cannot be attached.
    usual = "dynamic-rwo" if GENERATIONS[options.accelerator].needs_hyperdisk else "standard-rwo"
    claim = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": options.storage_class or usual,
        "resources": {"requests": {"storage": f"{options.disk}Gi"}},
    }
    return {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}


def files_and_volume(name: str, parcel: Parcel) -> tuple[dict[str, Any], dict[str, Any]]:
    """A ConfigMap with the local files, and the volume that lays them out."""
    parcel.refuse_above(CONFIG_MAP_BYTES, "1 MiB on GKE")
    # A new name each time, so that no pod mounts the files of an earlier run.
    unique = f"{name}-files-{uuid.uuid4().hex[:8]}"
    paths = {f"file-{number}": path for number, path in enumerate(parcel.sources)}
    config_map = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": unique, "labels": {FILES_LABEL: name}},
        "binaryData": {
            key: base64.b64encode(parcel.sources[path].read_bytes()).decode()
            for key, path in paths.items()
        },
    }
    items = [{"key": key, "path": path} for key, path in paths.items()]
    return config_map, {"name": "files", "configMap": {"name": unique, "items": items}}


def pod_spec(
    options: argparse.Namespace, checked: Checked, volumes: list[dict[str, Any]]
) -> dict[str, Any]:
    hosts, chips = hosts_and_chips(options)
    # zsg and the hub's client both keep their downloads under XDG_CACHE_HOME.
    variables = {"XDG_CACHE_HOME": SCRATCH, "TMPDIR": SCRATCH} if options.disk else {}
    variables |= checked.variables
    mounts = {"scratch": SCRATCH, "files": FILES}
    # With an explicit address, JAX needs neither the metadata server nor the Kubernetes API.
    address = f"{options.name}-{JOB}-0-0.{options.name}:{COORDINATOR_PORT}"
    flags = command_line.explicit_cluster(address, hosts, "$(JOB_COMPLETION_INDEX)")
    container: dict[str, Any] = {
        "name": "zsg",
        "image": options.image,
        "command": ["zsg"],
        "args": command_line.with_flags([literal(each) for each in checked.arguments], *flags),
        "env": [{"name": name, "value": literal(text)} for name, text in variables.items()],
        # The TPU runtimes of a slice talk on 8471.
        "ports": [{"containerPort": 8471}, {"containerPort": COORDINATOR_PORT}],
        # The runtime's logs go to the node's disk, of which Autopilot gives 1 GiB unless asked.
        "resources": {
            "limits": {"google.com/tpu": chips},
            "requests": {"ephemeral-storage": "8Gi"},
        },
        "volumeMounts": [
            {"name": each["name"], "mountPath": mounts[each["name"]]} for each in volumes
        ],
    }
    if checked.parcel.files:
        container["workingDir"] = posixpath.normpath(f"{FILES}/{checked.parcel.start_folder}")
    selector = {
        "cloud.google.com/gke-tpu-accelerator": GENERATIONS[options.accelerator].gke_label,
        "cloud.google.com/gke-tpu-topology": options.topology,
        **dict(pair.split("=") for pair in options.node_selector),
    }
    spec = {
        "restartPolicy": "Never",
        "nodeSelector": selector,
        "containers": [container],
        "volumes": volumes,
    }
    if options.spot:
        selector["cloud.google.com/gke-spot"] = "true"
        spec["tolerations"] = [{"key": "cloud.google.com/gke-spot", "operator": "Exists"}]
    if options.service_account:
        spec["serviceAccountName"] = options.service_account
    return spec


def manifest(options: argparse.Namespace) -> dict[str, Any]:
    hosts, _ = hosts_and_chips(options)
    room = LONGEST_POD_NAME - len(f"-{JOB}-0-{hosts - 1}-xxxxx")
    if len(options.name) > room:
        raise LaunchError(
            f"The name is too long for the pods' names. Use at most {room} characters."
        )
    checked = zsg_check.check(options, shared_disk=False)
    volumes = [scratch_volume(options)] if options.disk else []
    if not checked.parcel.files:
        return jobset(options, hosts, pod_spec(options, checked, volumes))
    config_map, volume = files_and_volume(options.name, checked.parcel)
    command_line.say(f"Files to send: {', '.join(map(str, checked.parcel.files))}")
    pod = pod_spec(options, checked, [*volumes, volume])
    return {"apiVersion": "v1", "kind": "List", "items": [config_map, jobset(options, hosts, pod)]}


def jobset(options: argparse.Namespace, hosts: int, pod: dict[str, Any]) -> dict[str, Any]:
    metadata = {"name": options.name}
    if hosts > 1:
        # A node pool is one slice, and two pools may have the same topology.
        exclusive = "alpha.jobset.sigs.k8s.io/exclusive-topology"
        metadata["annotations"] = {exclusive: "cloud.google.com/gke-nodepool"}
    job = {
        "completionMode": "Indexed",
        "parallelism": hosts,
        "completions": hosts,
        # One process cannot rejoin. The job fails, and the JobSet restarts them all.
        "backoffLimit": 0,
        "template": {"spec": pod},
    }
    return {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": metadata,
        "spec": {
            "network": {"enableDNSHostnames": True, "publishNotReadyAddresses": True},
            "failurePolicy": {"maxRestarts": options.max_restarts},
            "replicatedJobs": [{"name": JOB, "replicas": 1, "template": {"spec": job}}],
        },
    }


def kubectl(options: argparse.Namespace, *arguments: str, stdin: str | None = None) -> int:
    scope = {"context": options.context, "namespace": options.namespace}
    flags = [f"--{name}={value}" for name, value in scope.items() if value]
    return command_line.call(["kubectl", *arguments, *flags], options.dry_run, stdin)


def main() -> int:
    options = command_line.parse(make_parser())
    pods = f"--selector=jobset.sigs.k8s.io/jobset-name={options.name}"
    if options.action == "run":
        text = json.dumps(manifest(options), indent=2)
        # `apply` would accept a finished JobSet of the same name, and run nothing.
        return kubectl(options, "create", "--filename=-", stdin=text)
    if options.action == "logs":
        # With a selector, the defaults are ten lines from each of at most five pods.
        everything = ("--tail=-1", "--max-log-requests=4096")
        return kubectl(options, "logs", pods, "--follow", "--prefix", *everything)
    if options.action == "status":
        failure = kubectl(options, "get", "jobset", options.name)
        return failure or kubectl(options, "get", "pods", pods)
    failure = kubectl(options, "delete", "jobset", options.name)
    files = f"--selector={FILES_LABEL}={options.name}"
    return kubectl(options, "delete", "configmap", files) or failure


if __name__ == "__main__":
    command_line.exit_with(main)
