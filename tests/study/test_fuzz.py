"""The fuzzer still runs, and what it once found stays fixed."""

import random
import runpy
import signal

import pytest
from helpers import POINT, ROOT, cli, study, write


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="the fuzzer's watchdog needs Unix")
@pytest.mark.parametrize(("target", "inputs"), [("expression", 500), ("formula", 500), ("study", 40)])
def test_a_few_inputs(target, inputs):
    fuzz = runpy.run_path(str(ROOT / "tools" / "fuzz.py"))
    (make, read), rng = fuzz["TARGETS"][target], random.Random(0)
    assert {fuzz["outcome"](read, make(rng)) for _ in range(inputs)} <= {"accepted", "refused"}


def test_a_count_too_large_to_invert_is_refused(tmp_path):
    """In a process of its own, since the hang was in compiled code."""
    done = cli("check", write(tmp_path, str(study(POINT | {"x2": "negative_binomial(1e308, 1)"}))))
    assert done.returncode == 2 and "'x2' has an invalid value" in done.stderr
