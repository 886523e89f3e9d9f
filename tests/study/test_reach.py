"""What published studies write, and a study file must be able to say."""

import numpy as np
import pytest
from helpers import POINT, estimate, study
from scipy import interpolate, stats

import simstudy_tmle as st


def test_distribution_functions():
    variables = {"x": "normal(0.5, 1)", "b": "pbeta(x, 2, 4)", "g": "pgamma(x, 2, 3)", "s": "pt(x, 3)"}
    frame = st.sample(study(variables, roles={}, estimands="mean(b)"))
    expected = stats.beta(2, 4), stats.gamma(2, scale=3), stats.t(3)
    np.testing.assert_allclose(frame[["b", "g", "s"]].T, [law.cdf(frame["x"]) for law in expected], atol=1e-14)


@pytest.mark.parametrize(("term", "inner"), [("bs(x2)", 0), ("bs(x2, df=6)", 3)])
def test_bs_spans_the_cubic_b_splines_with_knots_at_quantiles(term, inner):
    frame = st.sample(study(POINT))
    low, *knots, high = np.quantile(frame["x2"], np.linspace(0, 1, inner + 2))
    basis = interpolate.BSpline.design_matrix(frame["x2"], [*[low] * 4, *knots, *[high] * 4], 3).toarray()
    expected = np.linalg.lstsq(np.column_stack([frame["a"], basis]), frame["y"])[0][0]
    found = estimate(frame, estimators="regression", analysis={"outcome": f"a + {term}"})
    assert found["estimate"][0] == pytest.approx(expected, rel=1e-9)
