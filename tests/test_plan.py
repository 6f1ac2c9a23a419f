"""The time and the cost that `zsg plan` gives, against sums by hand."""

import json

import pytest
from conftest import write_lines

T0_PARAMETERS = 11_135_332_352


@pytest.fixture
def plan_for_t0(zsg, tmp_path, monkeypatch):
    """One prompt of 100 bytes, whose two options of one byte make a tree of three nodes."""
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("The network was used."))
    write_lines(tmp_path / "one.jsonl", [{"input": "a" * 100, "options": ["b", "c"], "gold": 0}])
    given = "plan --gin_file models/t0.gin --vocabulary bytes --tasks one.jsonl"
    return lambda flags: zsg(*given.split(), *flags.split()).out


def test_t0_from_the_hub_on_eight_chips(plan_for_t0):
    plan = json.loads(plan_for_t0("--slice v5e-8 --json"))
    assert (plan["parameters"], plan["download_bytes"]) == (T0_PARAMETERS, 4 * T0_PARAMETERS)
    # 49 all-reduces in the encoder and 73 in the decoder, of 4,096 numbers of two bytes a token.
    # Each of four data shards has a quarter, and in a ring of two each chip sends it all once.
    sent = (100 * 49 + 3 * 73) * 4096 * 2 / 4
    expected = {
        "download": 445.41329408,
        "loading": 178.165317632,
        "compiling": 180,
        "arithmetic": plan["flops"] / (8 * 197e12 * 0.4),
        "all-reduce": sent / 45e9,
    }
    assert {name: part["seconds"] for name, part in plan["parts"].items()} == pytest.approx(
        expected
    )
    assert plan["seconds"] == pytest.approx(sum(expected.values()))
    assert plan["chip_hours"] == pytest.approx(1.786, abs=1e-3)
    shown = plan_for_t0("--slice v5e-8")
    assert "44.5 GB assuming float32" in shown and "1.79 chip-hours" in shown
    assert shown.count("assuming") == 6


@pytest.mark.parametrize(
    ("flags", "bytes_a_number"),
    [("", 0), ("--mesh model=4", 2 * 1.5 / 4), ("--mesh model=4 --dtype float32", 4 * 1.5 / 4)],
)
def test_the_all_reduce_follows_the_mesh_and_the_dtype(plan_for_t0, flags, bytes_a_number):
    plan = json.loads(plan_for_t0(f"--slice v4-32 --json {flags}"))
    assert plan["all_reduce_bytes"] == (100 * 49 + 3 * 73) * 4096 * bytes_a_number
    assert plan["chip_hours"] == 16 * plan["seconds"] / 3600


def test_a_config_says_how_its_weights_are_stored(zsg, make_t5, task_file):
    model = make_t5(edit=lambda config, _: config.update(torch_dtype="bfloat16"))
    plan = json.loads(zsg("plan", "--model", model, "--tasks", task_file, "--json").out)
    assert plan["stored_bytes"] == 2 * plan["parameters"] and not plan["is_stored_dtype_assumed"]
    assert plan["download_bytes"] == 0
