import numpy as np
import pandas as pd
import pytest

import simstudy_tmle as st

STUDY = {
    "replicates": 300,
    "dgp": {
        "variables": {
            "x1": "bernoulli(0.5)",
            "x2": "normal(0, 1)",
            "a": "bernoulli(expit(-0.2 + 0.8*x1 + 0.6*x2))",
            "y": "normal(0.2*a + x1 + x2 + 1.5*x1*x2, 1)",
        }
    },
    "roles": {"treatment": "a", "outcome": "y"},
    "grid": {"n": 500},
    "analysis": {"folds": 2, "outcome": "a + x1*x2", "propensity": "x1 + x2"},
    "decomposition": {"size": 1024},
}


@pytest.mark.slow
def test_monte_carlo_errors_equal_the_spread_over_seeds():
    """The SD of 150 values has a relative error of 6%, so 25% is over four of them."""
    summaries = pd.concat(st.run(STUDY | {"seed": seed}, jobs=1, progress=False).summary() for seed in range(150))
    names = [name.removesuffix("_mcse") for name in summaries if name.endswith("_mcse")]
    ratios = {
        name: np.sqrt(np.mean(summaries[f"{name}_mcse"] ** 2)) / summaries[name].std()
        for name in names
        if not name.startswith(("plugin_bias", "relative_precision"))  # Zero for aipw; no second estimator.
    }
    assert "interaction_sd" in ratios
    assert ratios == pytest.approx(dict.fromkeys(ratios, 1), abs=0.25)
