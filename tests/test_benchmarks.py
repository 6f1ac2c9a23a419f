"""The accelerator benchmark runs, at a tiny size on the CPU. Nothing here is about speed."""

import re

from conftest import ROOT, finish, start


def test_the_accelerator_mode_needs_only_jax_and_flax():
    absent = "tensorflow seqio gin etils sentencepiece jinja2 huggingface_hub msgspec".split()
    absent += ["chardetng_py", "webencodings"]
    code = f"""import runpy, sys
sys.modules.update(dict.fromkeys({absent}))
sys.argv[1:] = "--size tiny --prompts 40".split()
runpy.run_path({str(ROOT / "benchmarks/accelerator.py")!r}, run_name="__main__")"""
    shown = finish(start("-c", code)).out
    # Here both sides are the CPU, so only another arithmetic can show that the check sees anything.
    assert 1e-4 < float(re.search(r"bfloat16 within (\S+)", shown)[1]) < 0.5
    assert "40 prompts in" in shown
