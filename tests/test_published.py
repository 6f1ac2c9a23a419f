"""T0's published means stand beside a run only if that run is the paper's evaluation."""

import json
import re
import shutil

import pytest
from conftest import ROOT, SHARED, needs_shared, results_of

import zsg_jax
from zsg_jax.results.published import T0_MODELS, T0_SETS


@pytest.fixture
def shown(zsg, tmp_path):
    """Dresses up a released run as T0's on CB, changes it, and gives the terminal and the page."""
    folder = shutil.copytree(ROOT / "tests/released/run_1", tmp_path / "run")

    def show(part="model", **changes):
        results = results_of(ROOT / "tests/released/run_1")
        cb = results["datasets"].pop("tickets")
        cb |= {"mean": 0.6875, "rows": 56, "examples": 56, "official_rows": 56}
        cb["templates_fingerprint"] = T0_SETS["cb"].templates_fingerprint
        results["datasets"]["cb"] = cb
        results["model"]["name"] = "bigscience/T0"
        results["settings"]["input_eos"] = "no"
        (cb if part == "cb" else results[part]).update(changes)
        (folder / "results.json").write_text(json.dumps(results))
        return zsg("report", folder).out, (folder / "report.html").read_text()

    return show


@pytest.mark.parametrize(
    ("model", "cells"),
    [
        ({}, ["70.12", "-1.37", "T0"]),
        (
            {"name": "gs://bucket/staged", "origin": "bigscience/T0_3B"},
            ["45.36", "+23.39", "T0_3B"],
        ),
        ({"name": "google/t5-xxl-lm-adapt"}, ["34.34", "+34.41", "T5+LM"]),
    ],
)
def test_the_published_mean_stands_beside_ours(shown, model, cells):
    terminal, page = shown(**model)
    assert ["cb", "68.75", *cells] in map(str.split, terminal.splitlines())
    assert "".join(f"<td>{cell}</td>" for cell in ["cb", "68.75", *cells]) in page
    assert all("means over templates" in text and "METRO-T0" in text for text in (terminal, page))


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("model", {"origin": "bigscience/T0pp"}),
        ("model", {"name": "checkpoints/T0"}),
        ("settings", {"method": "generate"}),
        ("settings", {"split": "train"}),
        ("settings", {"input_eos": "yes"}),
        ("settings", {"max_input_tokens": 512}),
        ("settings", {"sentinel": True}),
        ("settings", {"mode_prefix": "[NLG]"}),
        ("cb", {"examples": 55}),
        ("cb", {"examples": 32, "rows": 32}),
        ("cb", {"templates_fingerprint": "another"}),
    ],
)
def test_no_other_run_is_put_beside_them(shown, part, change):
    assert not any("Published" in text for text in shown(part, **change))


@needs_shared
def test_the_figures_are_those_of_the_source():
    text = (SHARED / "PUBLISHED.md").read_text()
    for at, name in enumerate(T0_MODELS.values()):
        row = re.search(rf"^\| {re.escape(name)} \|(.*)\|$", text, re.MULTILINE)[1]
        assert [each.means[at] for each in T0_SETS.values()] == list(map(float, row.split("|")))


@needs_shared
def test_the_protocols_gin_file_has_the_templates_and_settings_that_count(t5_folder):
    from zsg_jax.results.published import T0_PROTOCOL

    run = zsg_jax.evaluate(
        t5_folder, gin_file=["protocol.gin"], data_dir=SHARED / "data", limit=1, quiet=True
    )
    assert T0_PROTOCOL.items() <= run["settings"].items() and len(run["datasets"]) >= 10
    for name, dataset in run.result.datasets.items():
        assert dataset.templates_fingerprint == T0_SETS[name].templates_fingerprint
