"""The accelerator benchmark runs, at a tiny size on the CPU. Nothing here is about speed."""

import re

from conftest import ROOT, finish, start

SCRIPT = ROOT / "benchmarks/accelerator.py"


def test_the_accelerator_benchmark_needs_only_jax_and_flax(tmp_path):
    absent = "tensorflow seqio gin etils sentencepiece jinja2 huggingface_hub msgspec".split()
    absent += ["chardetng_py", "webencodings", "torch"]
    blocking = f"import sys; sys.modules.update(dict.fromkeys({absent}))"
    (tmp_path / "sitecustomize.py").write_text(blocking)
    flags = "--size tiny --prompts 10 --checks gpt2/bfloat16".split()
    shown = finish(start(SCRIPT, *flags, PYTHONPATH=str(tmp_path))).out
    # Here both sides are the CPU, so only another arithmetic can show that the check sees anything.
    assert float(re.search(r"gpt2/bfloat16: ok, (\S+)", shown)[1]) > 1e-4
    assert "10 prompts in" in shown and "PyTorch was not timed" in shown


def test_a_part_that_runs_out_of_time_is_stopped_and_named():
    shown = finish(start(SCRIPT, "--size", "tiny", "--minutes", 0.085), status=1).out
    assert "The checks: stopped after" in shown and "tiny: stopped after" in shown
