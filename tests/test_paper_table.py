"""The table for a paper, and a sweep's table and curve, from runs with chosen outcomes."""

import csv
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from made_runs import choice, make_run, make_sweep, right
from markdown_it import MarkdownIt
from scipy import stats

import zsg_jax
from zsg_jax import ZsgError
from zsg_jax.records import Prompt, Scored
from zsg_jax.results.footnotes import Caution, Footnotes
from zsg_jax.results.latex import escaped

NASTY = r"=R&D_5% \input{x} <b>|*a* [b](c) $β$ ~^#`--"
ELEVEN = "rte cb anli_r1 anli_r2 anli_r3 wsc winogrande copa story_cloze hellaswag wic".split()


@pytest.fixture
def table(zsg):
    """Reports, and gives the Markdown's rows by their names, and the text below them."""

    def report(*arguments):
        zsg("report", *arguments, "--out", "t.md", "t.tex", "t.csv")
        grid, below = Path("t.md").read_text().split("\n\n", 1)
        rows = [line[2:-2].split(" | ") for line in grid.splitlines() if "| ---" not in line]
        return {name: cells for name, *cells in rows}, below

    return report


def csv_rows(name="t.csv"):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def test_models_by_data_sets_with_the_average_and_the_best_in_bold(table):
    make_run("a", {"x": 70, "y": 90})
    make_run("b", {"x": 80, "y": 90})
    make_run("c", {"y": 72, "x": 75})
    rows, below = table("a", "Ours=b", "c")
    assert rows == {
        "Model": ["x", "y", "Average"],
        "a": ["70.0", "**90.0**", "80.0"],
        "Ours": ["**80.0**", "**90.0**", "**85.0**"],
        "c": ["75.0", "72.0", "73.5"],
    }
    assert "the plain mean of 2 data sets." in below
    assert (
        r"Ours & \textbf{80.0} & & \textbf{90.0} & & \textbf{85.0} &" in Path("t.tex").read_text()
    )
    assert [(row["model"], row["Average"], row["x best"]) for row in csv_rows()] == [
        ("a", "80.0", "False"),
        ("Ours", "85.0", "True"),
        ("c", "73.5", "False"),
    ]
    turned, _ = table("a", "Ours=b", "--table", "datasets", "--datasets", "y", "x")
    assert list(turned.items())[:2] == [("Data set", ["a", "Ours"]), ("y", ["**90.0**"] * 2)]
    assert [row["Ours"] for row in csv_rows()] == ["90.0", "80.0", "85.0"]


def test_marks_are_corrected_over_the_whole_table(table):
    make_run("base", {"x": 70, "y": 80})
    make_run("up", {"x": 90, "y": 85})
    make_run("down", {"x": 68, "y": 65})
    rows, below = table("base", "up", "down", "--baseline", "base")
    # y's five gained rows alone would do: McNemar's p is 0.025.
    assert rows["up"] == ["**90.0**↑", "**85.0**", "**87.5**↑"]
    assert rows["down"] == ["68.0", "65.0↓", "66.5↓"]
    assert "above or below base" in below and "6 tests" in below
    base, up, _ = csv_rows()
    assert float(up["y p"]) == pytest.approx(stats.chi2.sf(5, 1), rel=0.15)
    assert float(up["y p_adjusted"]) == pytest.approx(2 * float(up["y p"]))
    assert (up["y lead"], up["y significant"], base["y significant"]) == ("5.0", "False", "")


def test_seeds_give_a_mean_and_a_deviation(table):
    make_run("base", {"x": 70, "y": 70})
    for seed, (x, y) in enumerate([(90, 70), (92, 99), (91, 95)]):
        make_run(f"seed{seed}", {"x": x, "y": y})
    rows, below = table("base", "Ours=seed*", "--baseline", "base/")
    assert rows["Ours"] == ["**91.0** ± 1.0↑", "**88.0** ± 15.7", "**89.5** ± 8.3"]
    assert "(3 for Ours)" in below
    zsg_jax.report(
        zsg_jax.read_run("base"),
        {"Ours": ["seed0", Path("seed1"), zsg_jax.read_run("seed2")]},
        baseline="base",
        out=["p.md", "p.tex"],
    )
    for ending in ("md", "tex"):
        assert Path(f"p.{ending}").read_text() == Path(f"t.{ending}").read_text()


OTHER_TEXT = [s._replace(prompt=s.prompt._replace(input="Other")) for s in right(99)]
UNLIKE = {
    "50 rows, not 100": (right(50, of=50), {}),
    "another sample of the rows": (99, {"sample_fingerprint": "other"}),
    "other data": (OTHER_TEXT, {"data_fingerprint": "other"}),
    "2 templates, not 1": ({"only": right(99), "more": right(99)}, {}),
    "other templates": ({"another": right(99)}, {}),
    "templates in other words": (OTHER_TEXT, {"templates_fingerprint": "other"}),
    "5 shots, not 0": (99, {"shots": 5}),
    "other shots": (OTHER_TEXT, {"shots_fingerprint": "other"}),
}


@pytest.mark.parametrize("cause", UNLIKE)
def test_what_was_measured_otherwise_is_not_ranked_tested_or_averaged(zsg, table, cause):
    scores, data = UNLIKE[cause]
    make_run("odd", {"x": scores, "y": 70}, data={"x": data})
    make_run("a", {"x": 70, "y": 70})
    make_run("b", {"x": 72, "y": 72})
    rows, below = table("odd", "a", "b", "--baseline", "a")
    assert re.fullmatch(r"\((99|100)\.0\)<sup>.*", rows["odd"][0]) and rows["odd"][2] == "–"
    assert rows["b"] == ["**72.0**"] * 3
    assert f"not comparable: {cause}" in below and "4 tests" in below
    assert [csv_rows()[0][key] for key in ("x comparable", "x p", "Average")] == ["False", "", ""]
    assert f"odd has {cause}, in x" in zsg("report", "A=a", "A=odd", status=2).err


def test_the_same_prompts_from_another_file_are_alike(table):
    make_run("a", {"x": 70})
    make_run("b", {"x": 80}, data={"x": {"data_fingerprint": "b", "templates_fingerprint": "b"}})
    assert table("a", "b")[0]["b"] == ["**80.0**"]


def test_the_average_is_over_the_same_sets_for_all(table):
    make_run("a", {"x": 70, "y": 80, "own": 99})
    make_run("b", {"x": 80, "y": 80})
    make_run("c", {"x": 99})
    rows, below = table("a", "b", "c")
    assert [rows[name][2:] for name in "abc"] == [["99.0", "75.0"], ["–", "**80.0**"], ["–", "–"]]
    assert "2 data sets, without own" in below


def test_a_part_beside_its_whole_does_not_count_twice(table):
    make_run("a", {"exam": right(70, category="stem"), "exam_stem": 70, "y": 90})
    rows, below = table("a")
    assert rows["a"][-1] == "80.0" and r"without exam\_stem" in below


def test_subjects_stand_side_by_side_and_in_the_details(zsg):
    for name, count in (("a", 70), ("b", 90)):
        scores = [choice(n, n < count, subject=f"s{n // 50}", category="all") for n in range(100)]
        make_run(name, {"exam": scores})
    shown = zsg("report", "a", "b", "--table", "details", "--out", "t.md").out
    assert re.search(r"all \(category\) +70.0 +90.0 +100\n  s0 .*\n  s1 +40.0 +80.0 +50\n", shown)
    assert "| s1 | 40.0 | 80.0 | 50 |" in Path("t.md").read_text()


def test_a_caution_stands_once_on_what_it_holds_for(table):
    shots = {"x": {"shots": 2}}
    make_run("a", {"x": 70, "y": 52}, data=shots)
    make_run("b", {"x": 80, "y": 80}, data=shots, seen=True)
    make_run("c", {"x": 75, "y": 75}, data=shots, method="generate")
    for name in "abc":  # The made prompts have no shots to keep.
        file = Path(name, "results.json")
        file.write_text(re.sub(r'"fewer_shots": "[^"]*",?', "", file.read_text()))
    rows, below = table("a", "b", "c")
    assert list(rows) == ["Model", "a", "b<sup>c</sup>", "c<sup>e</sup>"]
    assert (rows["Model"][0], rows["a"][1]) == ("x<sup>a</sup>", "52.0<sup>b</sup>")
    assert re.findall("</sup> (.*)", below) == [
        "2-shot",
        "not distinguishable from chance",
        "seen in training",
        "includes sets seen in training",
        "method: generate, not rank",
    ]
    assert "For every figure: seen in training." in table("b")[1]


def test_cautions_that_differ_in_their_counts_share_a_footnote():
    cautions = [Caution("cut", f"{n} cut in bfloat16") for n in ("1 row", "1,200 rows", "30 rows")]
    cautions += [Caution("note", "version 1"), Caution("note", "version 2")]
    notes = Footnotes(cautions)
    assert notes.marks(caution.kind for caution in cautions) == ("a", "b", "c")
    assert list(notes.by_letter().values()) == [
        "1–1,200 rows cut in bfloat16",
        "version 1",
        "version 2",
    ]


def test_other_metrics(zsg, table):
    def answers(f1):
        prompts = (Prompt.free_text("Who?", [f"name {row}"], row) for row in range(40))
        return [Scored(prompt, None, output="name", f1=f1) for prompt in prompts]

    for name, best, f1 in (("a", 72, 0.1), ("b", 99, 0.9)):
        make_run(name, {"x": {"p": right(70), "q": right(71), "r": right(best)}, "qa": answers(f1)})
    rows, below = table("a", "b", "--metric", "mean")
    assert rows["b"][0].startswith("**80.0**") and "Exact match of generated answers: qa." in below
    rows, _ = table("a", "b", "--metric", "f1", "--baseline", "a")
    assert rows["b"][0] == "–" and rows["b"][1].startswith("**90.0**↑")
    shown = zsg("report", "a").out
    assert re.search("F1 +Calibrated", shown) and re.search(r"qa +0\.0 .* 10\.0 ", shown)
    assert "qa, token F1, not tested: 10.0 in A, 90.0 in B." in zsg("compare", "a", "b").out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a b --baseline bb", "must be one of 'a', 'b'. Did you mean 'b'?"),
        ("a --baseline a", "nothing can be tested"),
        ("A=a A=a", "a and a have the same weights"),
        ("A=a A=short", "short has no figure for y"),
        ("A=a A=written", "the method generate, not rank"),
        ("a a=b", "also what a run without a name is called"),
        ("=a", "The name for a is empty"),
        ("A=nowhere*", "no finished run at nowhere*"),
        ("a --datasets z", "No run has a data set 'z'"),
        ("a --metric f1", "no data set of these runs has that figure"),
        ("a --metric best", "must be one of median, mean"),
        ("a b --metric macro_f1 --baseline a", "cannot test macro_f1"),
        ("a b --table details --baseline a", "takes neither"),
        ("a --steps all", "no run is a sweep"),
        ("a --columns 0", "a whole number from 1"),
    ],
)
def test_refusals(zsg, arguments, cause):
    for name, method in (("a", "rank"), ("b", "rank"), ("written", "generate")):
        make_run(name, {"x": right(3, of=4), "y": right(3, of=4)}, method=method)
    make_run("short", {"x": right(3, of=4)})
    assert cause in zsg("report", *arguments.split(), "--out", "t.md", status=2).err
    assert not Path("t.md").exists()


def test_python_refuses_what_the_command_does():
    with pytest.raises(ZsgError, match="Did you mean 'baseline'"):
        zsg_jax.report(make_run("a", {"x": 70}), out="t.md", basline="a")
    with pytest.raises(ZsgError, match="no run under the name 'Ours'"):
        zsg_jax.report("a", {"Ours": []}, out="t.md")


def test_names_and_folders_may_hold_an_equals_sign(table):
    make_run("lr=0.1", {"x": 70})
    make_run("b", {"x": 80})
    assert list(table("lr=0.1", "lr=1=b", "again=lr=0.1")[0]) == [
        "Model",
        "lr=0.1",
        "lr=1",
        "again",
    ]


def test_text_stays_text(zsg):
    make_run("a", {"x": 70}, data={"x": {"note": NASTY}})
    make_run("b", {"x": 80})
    zsg_jax.report({NASTY: "a"}, "b", baseline=NASTY, out=["t.md", "t.csv", "t.html", "t.tex"])
    rendered = MarkdownIt().enable("table").render(Path("t.md").read_text())
    as_html = NASTY.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    assert rendered.count(as_html) == 3 and f"<td>{as_html}</td>" in rendered
    assert f"<td>{as_html}</td>" in Path("t.html").read_text()
    assert (csv_rows()[0]["model"], csv_rows()[0]["x cautions"]) == (f"'{NASTY}",) * 2
    assert escaped(NASTY) == (
        r"=R\&D\_5\% \textbackslash{}input\{x\} \textless{}b\textgreater{}\textbar{}{*}a{*} "
        r"{[}b](c) \$$\beta$\$ \textasciitilde{}\textasciicircum{}\#\textasciigrave{}-{}-"
    )
    assert Path("t.tex").read_text().count(escaped(NASTY)) == 3


@pytest.fixture
def wide():
    for name, count in (("a", 5), ("b", 9), ("c", 10)):
        make_run(name, dict.fromkeys(ELEVEN, right(count, of=10)))
    return [f"{NASTY}=a", "Ours=b", "Ours=c"]


def test_a_wide_table_goes_on_below(zsg, wide):
    def blocks():
        lines = re.findall("^Model .*", Path("t.tex").read_text(), re.M)
        return [len(re.findall("multicolumn", line)) for line in lines]

    zsg("report", "a", *wide[1:], "--out", "t.tex")
    assert blocks() == [6, 6]
    zsg("report", "a", *wide[1:], "--columns", 12, "--out", "t.tex")
    assert blocks() == [12]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_latex_compiles_within_the_line(zsg, wide):
    for name, flags in (("a", []), ("b", ["--columns", 12]), ("c", ["--table", "details"])):
        zsg("report", *wide, *flags, "--out", f"{name}.tex")
    Path("paper.tex").write_text(
        r"""\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}
        \begin{table}\input{a}\caption{A}\end{table}\input{b}\input{c}\end{document}"""
    )
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper"]
    log = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
    assert "Output written" in log and "Overfull" not in log and "too large" not in log


STEPS = {
    1_000_000: {"x": 70, "y": 70},
    1_000_500: {"x": 72, "y": 95},
    1_002_000: {"x": 90, "y": 80},
}


def test_a_sweep_exports_all_its_steps(zsg, table):
    make_sweep("run", STEPS)
    rows, _ = table("run", "--baseline", "1000000")
    assert rows == {
        "Step": ["x", "y", "Average"],
        "1000000": ["70.0", "70.0", "70.0"],
        "1000500": ["72.0", "**95.0**↑", "83.5↑"],
        "1002000": ["**90.0**↑", "80.0↑", "**85.0**↑"],
    }
    assert [int(row["step"]) for row in csv_rows()] == list(STEPS)
    zsg("report", "run", "--out", "all.csv")
    assert [row["accuracy"] for row in csv_rows("all.csv") if row["step"] == "1000500"] == [
        "0.72",
        "0.95",
    ]
    assert table("run", "--steps", "latest")[0]["run"] == ["90.0", "80.0", "85.0"]
    assert list(table("run/results.step_1000500.json", "run")[0])[1:] == [
        "run, step 1000500",
        "run, step 1002000",
    ]


def test_the_seeds_of_a_sweep_are_joined_at_each_step(table):
    make_sweep("s1", {0: {"x": 70}, 10: {"x": 80}, 20: {"x": 90}})
    make_sweep("s2", {0: {"x": 70}, 10: {"x": 84}})
    make_run("base", {"x": 75})
    _, below = table("base", "Ours=s1", "Ours=s2", "--steps", "all")
    assert [(row["model"], row["step"], row["seeds"], row["x"]) for row in csv_rows()] == [
        ("base", "", "1", "75.0"),
        ("Ours", "0", "2", "70.0"),
        ("Ours", "10", "2", "82.0"),
        ("Ours", "20", "1", "90.0"),
    ]
    assert "2 for Ours; 1 for Ours, step 20" in below
    assert "seeds are at different steps: 10, 20" in table("base", "Ours=s1", "Ours=s2")[1]


def test_the_curve_has_the_real_steps_and_a_chance_line(zsg, monkeypatch):
    from zsg_jax.results import figures

    drawn, save = [], figures._saved
    monkeypatch.setattr(figures, "_saved", lambda *given: drawn.append(given[0]) or save(*given))
    make_sweep("run", STEPS | {1_003_000: {"x": [choice(0, True)], "y": 80}})
    zsg("report", "run", "--datasets", "x", "--out", "curve.svg")
    (axes,) = drawn[0].axes
    apart, curve, chance = axes.lines
    assert curve.get_xydata().tolist() == [[1_000_000, 70], [1_000_500, 72], [1_002_000, 90]]
    assert (apart.get_xydata().tolist(), chance.get_ydata()) == ([[1_003_000, 100]], [50, 50])
    texts = re.findall(">([^<]+)</text>", Path("curve.svg").read_text())
    assert {"1,000,000", "1,002,000", "1,003,000", "chance", "not comparable"} <= set(texts)
