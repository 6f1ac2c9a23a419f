"""The checkpoints of ../shared/cases, as transformers and peft saved and scored them."""

import json
import shlex

import numpy as np
import pytest
from conftest import SHARED, needs_shared

CASES = SHARED / "cases/checkpoints"
# Before an added token, transformers 4.46 reads a space as a token, and 5.27 does not. This is what
# 5.27.1 gives for the case's first prompt.
AS_TRANSFORMERS_5 = {"t5_added_tokens_spiece": [-24.86843, -9.92307]}


@needs_shared
@pytest.mark.parametrize("case", sorted(path.name for path in CASES.glob("*")))
def test_a_case_gives_its_right_value(case, zsg, monkeypatch):
    monkeypatch.chdir(CASES / case)
    expected = json.loads((CASES / case / "expected.json").read_text())
    right = expected["log_likelihoods"]
    right[0] = AS_TRANSFORMERS_5.get(case, right[0])
    lines = zsg(*shlex.split((CASES / case / "cmd").read_text())[1:]).out.splitlines()
    scores = [json.loads(line)["log_likelihoods"] for line in lines]
    np.testing.assert_allclose(
        np.concatenate(scores), np.concatenate(right), atol=expected["tolerance"], rtol=0
    )
