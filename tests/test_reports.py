"""`zsg report` and `zsg compare`, from saved scores alone."""

import csv
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import finish, start, write_lines

import zsg_jax

NASTY = "<script>document.title='broken'</script>"
NAMES = ("=cmd()", "a_b & c|d")


@pytest.fixture(scope="module")
def runs(tmp_path_factory, t5_folder, t5_scorer):
    """Two runs on the same 40 prompts under two templates. The second has every answer right."""
    folder, options = tmp_path_factory.mktemp("runs"), ["the cat", "<b>dog</b>"]
    texts = [f"{NASTY} {n}" for n in range(40)]
    wrong = [int(a > b) for a, b in t5_scorer.score(texts, [options] * 40)]
    lines = [
        {"task": name, "input": text, "options": options, "gold": gold}
        for name in NAMES
        for text, gold in zip(texts, wrong, strict=True)
    ]
    bad = zsg_jax.evaluate(
        t5_folder,
        write_lines(folder / "x_y.jsonl", lines),
        input_eos=False,
        out=folder / "bad",
        quiet=True,
    )
    good = shutil.copytree(bad.folder, folder / "good")
    for file in (good / "scores").iterdir():
        write_lines(
            file,
            [
                (line := json.loads(text)) | {"prediction": line["gold"]}
                for text in file.read_text().splitlines()
            ],
        )
    results = json.loads((good / "results.json").read_text())
    results["settings"]["dtype"], results["datasets"]["x_y"]["median"] = "bfloat16", 1.0
    for entry in results["datasets"]["x_y"]["templates"].values():
        entry["accuracy"] = 1.0
    (good / "results.json").write_text(json.dumps(results))
    return bad.folder, good


def test_a_run_differs_from_itself_by_exactly_nothing(zsg, runs):
    comparison = json.loads(zsg("compare", runs[0], runs[0], "--json").out)
    entry = comparison["datasets"]["x_y"]
    assert [entry[key] for key in ("delta", "low", "high", "p", "significant", "draws")] == [
        0,
        0,
        0,
        1,
        False,
        2,
    ]
    assert comparison["settings_that_differ"] == {}


def test_a_gain_is_found_with_its_flips_and_what_differs(zsg, runs):
    comparison = zsg_jax.compare(*runs)
    entry = comparison["datasets"]["x_y"]
    assert [entry[key] for key in ("delta", "low", "high", "significant", "wins")] == [
        1,
        1,
        1,
        True,
        2,
    ]
    assert entry["templates"]["=cmd()"]["rows_gained"] == list(range(40))
    assert comparison["settings_that_differ"] == {"dtype": ["float32", "bfloat16"]}
    assert "A is better" in zsg("compare", *runs[::-1]).out


def test_runs_on_different_examples_are_refused(zsg, t5_folder, task_file):
    for seed in (0, 1):
        zsg_jax.evaluate(t5_folder, task_file, limit=3, seed=seed, out=str(seed), quiet=True)
    assert "different examples of reviews" in zsg("compare", "0", "1", status=2).err
    task_file.with_suffix(".csv").write_text(
        task_file.with_suffix(".csv").read_text().replace("soup", "tea")
    )
    zsg_jax.evaluate(t5_folder, task_file, limit=3, out="2", quiet=True)
    assert "their data differ" in zsg("compare", "0", "2", status=2).err


def test_tables_and_figures_keep_text_as_text(zsg, runs):
    zsg("report", *runs, "--out", "t.csv", "f.svg", "f.pdf")
    zsg("report", *runs, "--table", "details", "--out", "t.tex", "t.md")
    rows = list(csv.DictReader(Path("t.csv").read_text().splitlines()))
    assert [(row["run"], row["template"], row["accuracy"]) for row in rows[1:3]] == [
        ("bad", NAMES[1], "0.0"),
        ("good", "'=cmd()", "1.0"),
    ]
    assert r"x\_y & good & 100.0" in Path("t.tex").read_text()
    assert r"| x\_y | good | 100.0<sup>" in Path("t.md").read_text()
    assert ">x_y</text>" in Path("f.svg").read_text() and Path("f.pdf").read_bytes().startswith(
        b"%PDF"
    )


def test_latex_escapes(zsg, runs, tmp_path):
    zsg(
        "report",
        runs[0],
        shutil.copytree(runs[1], tmp_path / r"R&D_5% \input{x}"),
        "--out",
        "t.tex",
    )
    assert r"R\&D\_5\% \textbackslash{}input\{x\}" in Path("t.tex").read_text()


def test_reports_need_neither_jax_nor_tensorflow(runs):
    code = f"""import sys, zsg_jax.cli.main as cli
assert cli.run(['report', {str(runs[0])!r}, '--out', 'a.html']) == 0
assert cli.run(['compare', {str(runs[0])!r}, {str(runs[1])!r}]) == 0
print(sorted({{'jax', 'tensorflow', 'seqio', 'gin'}} & set(sys.modules)))"""
    assert finish(start("-c", code)).out.endswith("[]\n")


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_in_a_browser_on_a_narrow_screen(zsg, runs, tmp_path):
    zsg("report", *runs, "--out", "page.html")
    page = Path("page.html").read_text()
    assert not re.search(r"(src|href)=\"[^#]|url\([^#]|@import", page)
    # The page forbids scripts, so the measuring is done on a copy that allows them.
    measure = """<script>document.querySelectorAll('details').forEach(d => d.open = true);
    document.body.style.width = '340px';
    document.body.innerHTML = JSON.stringify([document.title, document.scripts.length,
        document.querySelectorAll('.card svg').length,
        document.body.scrollWidth <= document.body.offsetWidth,
        document.body.innerText.includes("<scr" + "ipt>document.title"),
        document.body.innerText.includes("<b>dog</b>")])</script>"""
    Path("measured.html").write_text(re.sub("<meta http-equiv.*", "", page) + measure)
    flags = """--headless --disable-gpu --disable-quic --no-first-run --dump-dom --disable-sync
        --disable-background-networking --disable-component-update""".split()
    flags += [
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    shown = subprocess.run(
        ["chromium", *flags, (tmp_path / "measured.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    ).stdout
    assert json.loads(re.search(r"<body.*?>(\[.*\])", shown)[1]) == [
        "bad, good: zero-shot results",
        1,
        1,
        True,
        True,
        True,
    ]


def test_only_the_templates_that_both_runs_have_are_compared(zsg, t5_folder, task_file):
    flags = {"quiet": True, "input_eos": False}
    zsg_jax.evaluate(t5_folder, task_file, out="all", **flags)
    for template in ("plain", "asked"):
        zsg_jax.evaluate(t5_folder, task_file, templates=template, out=template, **flags)
    comparison = zsg_jax.compare("all", "asked")
    entry, alone = (
        comparison["datasets"]["reviews"],
        zsg_jax.read_run("asked")["datasets"]["reviews"],
    )
    assert (entry["a"], entry["b"], entry["low"], entry["high"]) == (
        alone["median"],
        alone["median"],
        0,
        0,
    )
    assert comparison["only_in_a"] == ["reviews: plain", "reviews: long"]
    assert "no template in common" in zsg("compare", "plain", "asked", status=2).err


def test_the_same_rows_compare_whichever_columns_were_read(t5_folder, tmp_path):
    Path("r.csv").write_text("text,title,label\nThe soup.,Food,a\nThe bus.,Travel,b\n")
    write_lines(
        Path("r.jsonl"), [{"text": "The soup.", "label": "a"}, {"text": "The bus.", "label": "b"}]
    )
    for name, file, column in (
        ("a", "r.csv", "text"),
        ("b", "r.csv", "title"),
        ("c", "r.jsonl", "text"),
    ):
        Path("t.yaml").write_text(
            f"data: {file}\nclasses: [a, b]\ntemplates: ['{{{{ {column} }}}}']"
        )
        zsg_jax.evaluate(t5_folder, "t.yaml", out=name, quiet=True)
    assert "templates of t" in zsg_jax.compare("a", "b")["settings_that_differ"]
    assert zsg_jax.compare("a", "c")["datasets"]["t"]["draws"] == 1


def test_a_comparison_names_a_sweeps_steps(zsg, make_t5, task_file, tmp_path):
    for step in (10, 20):
        make_t5(seed=step, folder=tmp_path / f"model/checkpoint-{step}")
    zsg_jax.evaluate("model", task_file, restore="all", out="run", quiet=True)
    shown = zsg("compare", "run/results.step_10.json", "run").out
    assert shown.startswith("A: run, step 10\nB: run, step 20\n")
