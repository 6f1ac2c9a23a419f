"""Checkpoints, data and run folders on gs:// paths."""

import json
import shutil
from collections import Counter

import fake_bucket
import formats
import numpy as np
import pytest
import tiny
from conftest import finish, start

import zsg_jax


def test_checkpoint_data_and_a_resumed_run_folder(tmp_path, own_data, spiece, t5_folder):
    formats.write_t5x(tmp_path / "bucket/t5x/checkpoint_7", tiny.t5()[1])
    shutil.copytree(t5_folder, tmp_path / "bucket/hf")
    shutil.copytree(own_data, tmp_path / "bucket/data")
    objects = {
        str(path.relative_to(tmp_path / "bucket")): path.read_bytes()
        for path in (tmp_path / "bucket").rglob("*")
        if path.is_file()
    }
    code = """import json, sys, zsg_jax
zsg_jax.load("gs://bucket/hf"), zsg_jax.load("gs://bucket/t5x")
assert "tensorflow" not in sys.modules
flags = dict(data_dir="gs://bucket/data", vocabulary="gs://bucket/hf/spiece.model")
flags |= dict(out="gs://bucket/run", quiet=True)
runs = [zsg_jax.evaluate("gs://bucket/t5x", "winogrande", **flags)]
runs += [zsg_jax.evaluate("gs://bucket/hf", ["winogrande", "hellaswag"], **flags)]
try:  # Before the model is even sought.
    zsg_jax.evaluate("./none", out="gs://mistyped/run")
except zsg_jax.ZsgError as error:
    assert "no such bucket" in str(error), error
scores = list(zsg_jax.read_run("gs://bucket/run").to_frame("prompt")["log_likelihoods"])
print(json.dumps([[run["provenance"]["throughput"]["newly_scored"] for run in runs], scores]))"""

    def fault(_, path):
        return (404, "No such bucket") if "/b/mistyped" in path else None

    with fake_bucket.serving(objects, fault) as environment:
        counts, scores = json.loads(finish(start("-c", code, **environment)).out)
    assert counts == [10, 8]
    assert {"run/results.json", "run/config.gin", "run/report.html"} <= set(objects)
    assert not [name for name in objects if "trial" in name]
    local = zsg_jax.evaluate(t5_folder, ["winogrande", "hellaswag"], data_dir=own_data, quiet=True)
    np.testing.assert_allclose(
        np.concatenate(scores),
        np.concatenate(local.to_frame("prompt")["log_likelihoods"]),
        atol=1e-4,
    )


# Tries each way of touching each place, without the pauses, and prints what came of it.
TOUCHING = """
import asyncio, json, os, sys, types, zipfile
import gcsfs.retry, gcsfs.credentials, google.auth.exceptions
from zsg_jax import ZsgError, buckets, storage
from zsg_jax.checkpoints import t5x, vocabulary_reading
from zsg_jax.cli.main import run
from zsg_jax.outputs import check_output
gcsfs.retry.asyncio = types.SimpleNamespace(sleep=lambda _: asyncio.sleep(0))
buckets.PAUSES_SECONDS = (0, 0)
folder, model, *places = sys.argv[1:]
os.chdir(folder)

def outcome(action, *arguments):
    try:
        return repr(action(*arguments))
    except ZsgError as error:
        return str(error)

def interrupted(path):
    with storage.writing(path) as file:
        file.write(b"half")
        raise ZsgError("stopped")

WAYS = {
    "exists": lambda path: path.exists(),
    "is_dir": lambda path: path.parent.is_dir(),
    "iterdir": lambda path: [each.name for each in path.parent.iterdir()],
    "read": storage.read_bytes,
    "range": lambda path: storage.read_range(path, 1, 2),
    "write": lambda path: storage.write_bytes(path, b"text"),
    "try": lambda path: check_output(path.with_name("new")),
    "rmtree": lambda path: path.parent.rmtree(),
}
found = {
    place: {way: outcome(WAYS[way], storage.as_path(f"gs://bucket/{place}/file")) for way in WAYS}
    for place in places
}
found["zip"] = outcome(zipfile.ZipFile, storage.as_path("gs://bucket/midway/file").open("rb"))
found["absent"] = outcome(storage.read_bytes, storage.as_path("gs://bucket/none"))
found["no bucket"] = outcome(check_output, storage.as_path("gs://mistyped/run"))
found["interrupted"] = outcome(interrupted, storage.as_path("gs://bucket/half"))
found["t5"] = outcome(vocabulary_reading.read_vocabulary, "gs://t5-data/vocabs/cc_all.32000/s.model")
for place in ("forbidden", "expired", "empty"):
    folder = storage.as_path(f"gs://bucket/{place}")
    found[f"zarr {place}"] = outcome(t5x._zarr, folder, "target.weight", False)
storage.write_bytes(storage.as_path("in.jsonl"), b'{"input": "a", "options": ["b", "c"]}')
found["score"] = run(["score", "in.jsonl", "--model", model, "--out", "gs://bucket/forbidden/o"])
for name in ("RefreshError", "TransportError"):
    def fail(*_, **__):
        raise getattr(google.auth.exceptions, name)("no token")
    gcsfs.credentials.GoogleCredentials.apply = fail
    found[name] = outcome(storage.as_path("gs://bucket/any").exists)
print(json.dumps(found))
"""
REFUSALS = {
    "forbidden": ((403, "robot lacks storage.objects.get"), "Storage Object User"),
    "expired": ((401, "Invalid Credentials"), "gcloud auth application-default login"),
    "billed": ((400, "Bucket is a requester pays bucket"), "Requester Pays turned on"),
    "busy": ((503, "Backend is busy"), "tried several times"),
    "unplugged": (0, "tried several times"),
    "odd": ((418, "A teapot"), "gcloud storage ls"),
}


@pytest.fixture(scope="module")
def touched(tmp_path_factory, t5_folder):
    objects = {f"{place}/file": b"text" for place in (*REFUSALS, "flaky", "midway")}
    objects["midway/file"] *= 100
    objects["flaky/"] = b""  # As the Cloud Console makes a folder.
    requests, now = Counter(), {}

    def fault(method, path):
        # An upload names its object only in its body, so it goes with the request before it.
        if method != "POST":
            now["place"] = next((name for name in (*REFUSALS, "flaky") if name in path), None)
        if "/b/mistyped" in path:
            return 404, "No such bucket"
        if "t5-data" in path or ("midway" in path and "alt=media" in path):
            return REFUSALS["forbidden"][0]
        if method == "POST" and "last" in now:
            return REFUSALS["forbidden"][0]
        if "empty" in path:
            now["last"] = True
        if now["place"] == "flaky":
            requests[method, path] += 1
            # More in a row than the six that gcsfs itself puts up with.
            return (503, "Backend is busy") if requests[method, path] <= 7 else None
        return REFUSALS[now["place"]][0] if now["place"] else None

    with fake_bucket.serving(objects, fault) as environment:
        folder = tmp_path_factory.mktemp("touching")
        said = finish(start("-c", TOUCHING, folder, t5_folder, *REFUSALS, "flaky", **environment))
    return json.loads(said.out), said.err, objects


@pytest.mark.parametrize("place", REFUSALS)
def test_every_way_of_touching_a_bucket_gives_the_cause_and_advice(touched, place):
    fault, advice = REFUSALS[place]
    for message in touched[0][place].values():
        assert message.startswith("Cannot ") and f"gs://bucket/{place}" in message
        assert advice in message and "\n" not in message
        assert place in ("unplugged", "billed") or fault[1] in message


def test_passing_errors_are_outlasted(touched):
    found, _, objects = touched
    expected = ["True", "True", "['file']", "b'text'", "b'ex'", "None", "None", "None"]
    assert list(found["flaky"].values()) == expected
    assert not [name for name in objects if name.startswith("flaky/") and name != "flaky/"]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("zip", "Storage Object User"),
        ("absent", "Cannot read gs://bucket/none: No such file"),
        ("no bucket", "there is no such bucket"),
        ("t5", "give it as --vocabulary"),
        ("zarr forbidden", "Storage Object User"),
        ("zarr expired", "gcloud auth"),
        ("zarr empty", "Was all of it copied?"),
        ("RefreshError", "(no token). Sign in"),
        ("TransportError", "(no token). It was tried several times"),
    ],
)
def test_other_failures_of_a_bucket(touched, case, message):
    assert message in touched[0][case]


def test_the_output_is_tried_first_and_failures_leave_one_line_and_no_half_file(touched):
    found, said, objects = touched
    assert found["score"] == 2 and found["interrupted"] == "stopped" and "half" not in objects
    # TensorStore remarks on the stand-in's token.
    (line,) = [line for line in said.splitlines() if "TOKEN_FOR_TESTING" not in line]
    assert line.startswith("zsg: Cannot write gs://bucket/forbidden/")


def test_an_address_that_is_no_bucket_is_refused(zsg):
    assert "starts with gs://" in zsg("report", "gcs://bucket/run", status=2).err
