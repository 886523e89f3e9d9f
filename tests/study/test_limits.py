"""Past a limit a study is refused, with the limit's name."""

import json
import re
import subprocess
import sys

import pytest
from helpers import BASE_TEXT, POINT, ROOT, environment, rows
from study.study_files import TIME_TEXT, edited, problems

from simstudy_tmle.core.limits import LIMITS


def variable(definition):
    return edited(("    x1:", f"    {definition}\n    x1:"))


def listed(count):
    return str(list(range(2, count + 2)))


BOMB = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]\n" for i in range(12))
NESTING, OPERATIONS = "levels of nesting", "operations in a cell's expanded expressions"

# These would exhaust the machine if the limit came too late.
EXPLOSIVE = [
    ("entries in a range", edited(("{T: 3}", "{T: 1e9}"), text=TIME_TEXT)),
    (NESTING, variable("z: " + "(" * 5000 + "1" + ")" * 5000)),
    (NESTING, variable("z: " + "[" * 5000 + "]" * 5000)),
    (NESTING, variable("z: " + "-" * 40_000 + "1")),
    (NESTING, "a: &a [*a]"),
    ("values in a study file, with aliases expanded", BOMB),
    ("bytes in a study file", f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 10_000}]"),
    ("rows in a data set", edited(("[200]", "1e12"))),
    (OPERATIONS, variable("z: sum(sum(sum(1 for i in 1..1e4) for j in 1..1e4) for k in 1..1e4)")),
    ("variables", variable("for i in 1..1e4: {'for j in 1..1e4': {'Z[i, j]': 0}}")),
    ("variables in one mvnormal", variable("Z[1..3]: mvnormal(0, ar1(1e6, 0.5))")),
    ("grid cells", edited(("n: [200]", f"{{n: {listed(1000)}, tau: {listed(1000)}}}"))),
    ("terms in a formula", edited(("a + x1, ", "'.^40', "), text=variable("Z[1..40]: normal(0, 1)"))),
]

QUIET = [
    ("bytes in a study file", BASE_TEXT + "#" * 1_000_000),
    ("characters in an expression", variable("z: 1" + "+1" * 25_000)),
    ("times", edited(("{T: 3}", "{T: 201}"), text=TIME_TEXT)),
    ("basis functions in poly or ns", edited(("a + x1, ", "poly(x2, 51), "))),
    ("levels of a treatment", edited(("a: bernoulli(", "a: binomial(20, "))),
    (
        "combinations of cell, scenario, estimator and estimand",
        edited(("[200]", listed(200)), ("[ate]", str({f"e{i}": "ate" for i in range(200)}))),
    ),
    ("replicates", edited(("replicates: 6", "replicates: 1e9"))),
    ("points in a reference population", BASE_TEXT + "decomposition: {size: 1e9}"),
    ("bytes of memory for one replicate", edited(("[200]", "1e8"))),
]

CAPPED = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from simstudy_tmle.core.errors import StudyError
from simstudy_tmle.reading.loading import load_text
for text in json.load(sys.stdin):
    try:
        load_text(text, "study")
    except StudyError as error:
        print(error.problems[0].cause)
"""


def names(limit, message):
    return re.fullmatch(f"too many {limit}: .* is past the limit of {LIMITS[limit]:,}", message)


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_refusals_under_a_cap_on_memory_and_time():
    texts = json.dumps([text for _, text in EXPLOSIVE])
    done = subprocess.run(
        [sys.executable, "-c", CAPPED], input=texts, capture_output=True, text=True, env=environment(), timeout=300
    )
    assert done.returncode == 0, done.stderr
    for (limit, _), message in zip(EXPLOSIVE, done.stdout.splitlines(), strict=True):
        assert names(limit, message), message


@pytest.mark.parametrize(("limit", "text"), QUIET, ids=[limit for limit, _ in QUIET])
def test_the_other_limits(limit, text):
    [problem] = problems(text)
    assert names(limit, problem.cause)


def test_a_factor_of_a_continuous_variable_fails_its_rows():
    messages = rows(POINT, replicates=1, analysis={"outcome": "a + factor(x2)"}, decomposition=False)["message"]
    assert messages.str.contains("too many levels of a factor").all()


def test_a_mistake_in_a_large_loop_is_reported_once():
    [problem] = problems(variable("for i in 1..1e4: {'for j in 1..1e4': {z: 0}}"))
    assert "defined twice" in problem.cause


def test_the_list_of_errors_has_an_end():
    assert len(problems(variable("\n    ".join(f"z{i}: wrong{i}" for i in range(150))))) == 100


def test_the_documented_limits_are_the_real_ones():
    section = (ROOT / "docs" / "study-file.md").read_text(encoding="utf-8").partition("## Limits")[2]
    table = re.findall(r"(?m)^\| (.+) \| ([\d,]+) \|$", section)
    assert {limit: int(count.replace(",", "")) for limit, count in table} == LIMITS
