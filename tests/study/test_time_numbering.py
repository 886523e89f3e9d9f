"""What `t` means where censoring and events are numbered one ahead of the treatment before them."""

import pytest
from helpers import models, study

import simstudy_tmle as st

STEP = {
    "C[t]": "bernoulli(expit(-2 + L[t-1] - A[t-1]))",
    "Y[t]": "bernoulli(expit(-2 + L[t-1] - A[t-1]))",
}
VARIABLES = {
    "L0": "normal(0, 1)",
    "A0": "bernoulli(0.5)",
    "for t in 1..1": STEP | {"L[t]": "normal(0, 1)", "A[t]": "bernoulli(0.5)"},
    "for s in 2..2": {key.replace("[t", "[s"): law.replace("[t", "[s") for key, law in STEP.items()},
}
ROLES = {"treatment": "A[0..1]", "censoring": "C[1..2]", "outcome": "Y[1..2]"}
RESPONSES = pytest.mark.parametrize(("role", "stem"), [("censoring", "C"), ("outcome", "Y")])


def formulas(role, text):
    [analysis] = st.load(study(VARIABLES, roles=ROLES, analysis={role: text})).cells[0].analyses
    return [model.formula.text for model in models(analysis, role)]


@RESPONSES
def test_a_formula_copied_from_the_process_is_ambiguous(role, stem):
    with pytest.raises(st.StudyError, match=rf"ambiguous.*'{stem}\[t\] ~' for {stem}1 ~ L0 \+ A0"):
        formulas(role, "L[t-1] + A[t-1]")


@RESPONSES
def test_a_left_side_says_which_is_meant(role, stem):
    assert formulas(role, f"{stem}[t] ~ L[t-1] + A[t-1]") == ["L0 + A0", "L1 + A1"]
    assert formulas(role, f"{stem}[t+1] ~ L[t-1] + A[t-1]") == ["1", "L0 + A0"]


@RESPONSES
def test_a_formula_with_one_reading_needs_none(role, stem):
    assert formulas(role, "L[t] + A[t]") == ["L0 + A0", "L1 + A1"]
    assert formulas(role, "L0 + A0") == ["L0 + A0"] * 2
