"""Fuzz the parsers of expressions, formulas and study files.

    python tools/fuzz.py study --seconds 600 --seed 1

Any outcome but a result or one of the package's errors is a fault, a hang or a warning too. Each kind of fault is
printed once, with a shrunken input. The exit status is 1 if there was any. A hang inside compiled code
cannot be interrupted: it ends the run with a traceback, and leaves its input in the file named at the start.
"""

from __future__ import annotations

import argparse
import faulthandler
import random
import re
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from simstudy_tmle.core.errors import SimstudyError, StudyError
from simstudy_tmle.language.distributions import DISTRIBUTIONS
from simstudy_tmle.language.evaluate import Variable, from_uniforms, simulate
from simstudy_tmle.language.formula import Factor, compile_formula, split_sides
from simstudy_tmle.language.functions import FUNCTIONS
from simstudy_tmle.language.nodes import Name
from simstudy_tmle.language.parser import parse
from simstudy_tmle.language.resolve import Scope
from simstudy_tmle.learners.registry import LEARNERS
from simstudy_tmle.reading.examples import examples
from simstudy_tmle.reading.file import schema
from simstudy_tmle.reading.loading import load_text

HANG_SECONDS = 10  # of processor time, so that a busy machine makes no false finding

UNIFORMS = np.linspace(0.01, 0.99, 16)
COLUMNS = dict.fromkeys(("x1", "x2", "a", "L1", "L2", "L3"), np.round(4 * UNIFORMS - 2))
CONSTANTS = {"n": 100, "p": 3.0, "L0": 0.0, "b": np.array([1.0, -2.0, 0.5]), "S": np.eye(2)}

NUMBERS = [
    "0",
    "1",
    "2",
    "3",
    "-1",
    "0.5",
    ".5",
    "1.",
    "50",
    "1e3",
    "1e9",
    "1e-320",
    "1e308",
    "1e999",
    "1_000",
    "007",
    "9999",
    "99999999999999999999",
]
NAMES = [
    *COLUMNS,
    *CONSTANTS,
    *["t", "j", "pi", "y", "L", "X", "A", "Y", "W", "T", ".", "`x1`", "β", "Inf", "NA", "TRUE"],
]
CALLS = [
    *FUNCTIONS,
    *DISTRIBUTIONS,
    *["sum", "I", "factor", "poly", "ns", "mvnormal", "ar1", "exchangeable", "mean", "ate", "rr", "quantile"],
]
OPERATORS = ["+", "+", "+", "-", "-", "*", "*", "/", "^", "**", "%", ":", "<", "<=", "==", "!=", "&", "|", "and", "or"]
KEYWORDS = ["x", "sd", "mean", "p", "df", "degree", "digits", "time", "size", "cov"]
SIGNS = [*"()[]{},:;~=#&*!|>'\"`%@?\\-−²٣\t\n\r\0\x85\xa0\u2028\ufeff ", "..", ": ", "- ", " for j in 1..p", "---\n"]
SECTIONS = (
    schema.StudySpec,
    schema.EstimatorSpec,
    schema.ModelSpec,
    schema.Dgp,
    schema.RolesSpec,
    schema.DataSpec,
    schema.EstimandSpec,
    schema.ReplicatesSpec,
    *(learner.params for learner in LEARNERS.values()),
)
KEYS = sorted({key for section in SECTIONS for key in section.model_fields} | {"n", "variant", "<<", "for t in 1..2"})
WORDS = [
    *LEARNERS,
    *[
        "oracle",
        "base",
        "treated",
        "att",
        "tmle",
        "drtmle",
        "plugin",
        "per_arm",
        "sandwich",
        "sample",
        "true",
        "no",
        "null",
        "~",
        "[]",
        "{}",
        "''",
        "*a",
        "=n",
    ],
    *("&a {}", "&a [*a]", "!!set {}", "A[1..2]", "sklearn.svm.SVC", "sklearn.pipeline.Pipeline", "sklearn.base.x"),
]


def expression(rng: random.Random, depth: int = 4) -> str:
    def inner() -> str:
        return expression(rng, depth - rng.randint(1, 2))

    def argument() -> str:
        forms = ["{0}"] * 8 + [rng.choice(KEYWORDS) + "={0}", "{0} for j in 1..{1}"]
        return rng.choice(forms).format(inner(), expression(rng, 0))

    kind = rng.random()
    if depth <= 0 or kind < 0.1:
        return rng.choice(rng.choice([NUMBERS, NAMES, list(COLUMNS)]))
    if kind < 0.5:
        return f"{inner()} {rng.choice(OPERATORS)} {inner()}"
    if kind < 0.65:
        return rng.choice(["({})", "({})", "-{}", "(not {})", "({})^2"]).format(inner())
    if kind < 0.75:
        return rng.choice("LLbSX") + rng.choice(["[{0}]", "[1..{0}]", "[t-{0}]", "[{0}, {1}]"]).format(inner(), inner())
    return f"{rng.choice(CALLS)}({', '.join(argument() for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 2, 3])))})"


def yaml_value(rng: random.Random, depth: int = 2) -> str:
    kind = rng.random()
    if depth <= 0 or kind < 0.6:
        return rng.choice([rng.choice(WORDS), rng.choice(NUMBERS), expression(rng, 2)])
    entries = [yaml_value(rng, depth - 1) for _ in range(rng.randint(1, 3))]
    if kind < 0.8:
        return f"[{', '.join(entries)}]"
    return "{" + ", ".join(f"{rng.choice(KEYS)}: {entry}" for entry in entries) + "}"


def tokens(text: str) -> list[str]:
    return re.findall(r"\w+|\W", text)


def mutate_tokens(rng: random.Random, text: str) -> str:
    parts = tokens(text)
    at = rng.randint(0, len(parts))
    new = rng.choice(rng.choice([SIGNS, NUMBERS, NAMES, CALLS, KEYS, [""], parts or [""]]))
    parts[at : at + rng.randint(0, 1)] = [new * rng.choice([1] * 50 + [70, 3000])]
    return "".join(parts)


def mutate_lines(rng: random.Random, text: str) -> str:
    lines = text.split("\n")
    line = lines[at := rng.randrange(len(lines))]
    indent, key = " " * (len(line) - len(line.lstrip())), line.partition(":")[0]
    choices = [
        [],
        [f"{key}: {yaml_value(rng)}"],
        [f"{key}: {expression(rng, 3)}"],
        [line, f"{indent}{rng.choice(KEYS)}: {yaml_value(rng)}"],
        [line, rng.choice(rng.choice(seed_studies()).split("\n"))],
        [re.sub(r"[0-9.]+", lambda match: rng.choice([match[0], rng.choice(NUMBERS)]), line)],
        [mutate_tokens(rng, line)],
    ]
    lines[at : at + 1] = rng.choice(choices)
    return "\n".join(lines)


@cache
def seed_studies() -> list[str]:
    published = (Path(__file__).resolve().parent.parent / "tests" / "data" / "published").glob("*/study.yaml")
    texts = [path.read_text(encoding="utf-8") for path in (*examples().values(), *sorted(published))]
    return [re.sub(r"(?m)^ *(#.*)?\n", "", text) for text in texts]


def make_expression(rng: random.Random) -> str:
    text = expression(rng)
    return mutate_tokens(rng, text) if rng.random() < 0.3 else text


def make_formula(rng: random.Random) -> str:
    def term() -> str:
        usual = rng.choice([*COLUMNS, "L[1..t]", "L[t-3]", "L0"])
        forms = ["{}"] * 6 + [".", "I({}^2)", "factor({})", "poly({}, 2)", "ns({}, 3)"]
        return rng.choice(forms).format(usual if rng.random() < 0.7 else expression(rng, 2))

    text = term()
    for _ in range(rng.randint(0, 5)):
        text = rng.choice(["{}", "({})", "({})^2"]).format(f"{text} {rng.choice('+++-*:')} {term()}")
    text = rng.choice(["", "", "y ~ ", "~ "]) + text
    return mutate_tokens(rng, text) if rng.random() < 0.3 else text


def make_study(rng: random.Random) -> str:
    text = rng.choice(seed_studies())
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        text = mutate_lines(rng, text)
    return text


def scope() -> Scope:
    return Scope(CONSTANTS, starts=["L0"], columns=COLUMNS, refused={"y": "is the future"}).at("t", 2)


def read_expression(text: str) -> None:
    variable = Variable("v", scope().drawing("v").resolve(parse(text)))
    values = simulate([variable], from_uniforms(lambda key: UNIFORMS), UNIFORMS.shape, given=COLUMNS)["v"]
    assert np.isfinite(values).all()


def read_formula(text: str) -> None:
    formula = compile_formula(split_sides(text)[1], scope(), [Factor(Name(name)) for name in COLUMNS])
    assert formula.text and formula.columns <= set(COLUMNS)


def read_study(text: str) -> None:
    try:
        assert load_text(text, "fuzz").cells
    except StudyError as error:
        assert error.problems and all(problem.place.line for problem in error.problems), "a problem has no line"
        raise


TARGETS = {
    "expression": (make_expression, read_expression),
    "formula": (make_formula, read_formula),
    "study": (make_study, read_study),
}


class Hang(BaseException):
    """Not an `Exception`, so that the code under test cannot swallow it."""


def interrupt(*_: object) -> None:
    raise Hang


def outcome(read: Callable[[str], None], text: str) -> str:
    """`accepted`, `refused`, or the kind of fault and where it arose."""
    signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, HANG_SECONDS)
    try:
        with warnings.catch_warnings(action="error"):
            read(text)
    except SimstudyError:
        return "refused"
    except Hang:
        return "hang"
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = next((frame for frame in reversed(frames) if "simstudy_tmle" in frame.filename), frames[-1])
        if isinstance(error, AssertionError):
            frame = frames[-1]
        return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return "accepted"


def shrink(text: str, fails: Callable[[str], bool], seconds: float = 3) -> str:
    """Drop lines, then tokens, while the fault stays the same."""
    deadline = time.monotonic() + seconds
    for split in (lambda text: text.splitlines(keepends=True), tokens):
        parts = split(text)
        for at in reversed(range(len(parts))):
            if time.monotonic() < deadline and fails("".join(parts[:at] + parts[at + 1 :])):
                del parts[at]
        text = "".join(parts)
    return text


def fuzz(target: str, seconds: float, seed: int) -> int:
    make, read = TARGETS[target]
    rng, deadline = random.Random(seed), time.monotonic() + seconds
    counts = {"accepted": 0, "refused": 0}
    current = Path(tempfile.gettempdir(), f"fuzz-{target}-{seed}.txt")
    print(f"the current input is in {current}", file=sys.stderr)
    while time.monotonic() < deadline:
        current.write_text(text := make(rng), encoding="utf-8")
        faulthandler.dump_traceback_later(3 * HANG_SECONDS, exit=True)
        result = outcome(read, text)
        if result not in counts:
            small = text if result == "hang" else shrink(text, lambda less, fault=result: outcome(read, less) == fault)
            print(f"{result}: {small!r}", flush=True)
        counts[result] = counts.get(result, 0) + 1
    faulthandler.cancel_dump_traceback_later()
    current.unlink(missing_ok=True)
    faults = len(counts) - 2
    print(f"{target}, seed {seed}, {seconds:g} s: {sum(counts.values())} inputs, {faults} kinds of fault; {counts}")
    return faults


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args(arguments)
    return int(fuzz(options.target, options.seconds, options.seed) > 0)


if __name__ == "__main__":
    sys.exit(main())
