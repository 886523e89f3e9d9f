"""Flexible learners in 5-fold AIPW with our defaults on, beside R's fastest packages fitting the same ten models.

python benchmarks/learners.py [lasso forest stepwise super_learner hal shares precision]
"""

import sys
import time
from pathlib import Path

import common
import numpy as np
import processes

import simstudy_tmle as st
from simstudy_tmle.learners.kinds import hal as ours_of_hal
from simstudy_tmle.learners.penalised import standardiser

LIBRARY = {"learner": "super_learner", "library": ["glm", "lasso", "gam", "forest"]}
SCRIPT = Path(__file__).with_name("learners.R")


def both(model):
    return {"outcome": model, "propensity": model}


def study(n, p, model="glm", **keys):
    return processes.point(n, p, analysis={"folds": 5} | both(model), estimators="aipw", decomposition=True) | keys


def rows(spec):
    found = st.run(spec, jobs=1, progress=False).replicates
    assert (found.status != "failed").all(), found.message.dropna().iloc[0]
    return found


def r_seconds(spec, learner, replicates=3):
    """The first replicate also loads the packages."""
    timer = {"r": {"method": "ten_models", "params": {"learner": learner}}}
    keys = {"analysis": {"folds": 5}, "estimators": timer, "replicates": replicates, "decomposition": False}
    return rows(spec | keys).extra_seconds[1:].median()


def compare_errors(spec, model, peer, replicates, folds=5):
    scenarios = {"ours": both(model), "theirs": both(peer)}
    keys = {"analysis": {"folds": folds}, "scenarios": scenarios, "replicates": replicates}
    keys["decomposition"] = {"size": 1024}
    errors = rows(spec | keys).groupby("scenario")[["outcome_error", "propensity_error"]].mean()
    print("  nuisance errors over the peer's:", (errors.loc["ours"] / errors.loc["theirs"]).round(3).to_dict())


def beside_r(label, n, p, model, peer, target, replicates):
    spec = study(n, p, model)
    common.report(f"{label}, n={n}, p={p}", common.per_replicate(spec, 2), r_seconds(spec, peer), peer, target)
    compare_errors(spec, model, peer, replicates)


def lasso():
    beside_r("lasso", 450, 18, "lasso", "r_lasso", 4, 20)
    beside_r("lasso", 450, 180, "lasso", "r_lasso", 2, 6)


def forest():
    beside_r("forest", 1100, 9, "forest", "r_forest", 2, 3)
    beside_r("forest", 1100, 9, "forest", "r_plain_forest", None, 3)


def stepwise():
    beside_r("stepwise", 1000, 10, "stepwise", "r_stepwise", None, 2)


def super_learner():
    beside_r("super learner", 1000, 9, LIBRARY, "r_super_learner", 4, 1)


def hal():
    """glmnet is handed our basis, and is not charged for making it or for predicting. There are no folds, for time."""
    from simstudy_tmle.core.plugins import registered

    on_basis, seconds = registered("learner", [])["r_on_basis"].function, []

    @st.learner
    def glmnet_on_basis(x, y, probability, smoothness):
        standardise = standardiser(x, None)
        basis = ours_of_hal.basis_of(standardise(x), ours_of_hal.HalParams(smoothness=smoothness).model_dump())

        def expand(new):
            return basis.fill(standardise(new), np.empty((len(basis.knots), len(new)))).T

        predict = on_basis(expand(x), y, probability=probability)
        seconds.append(predict(expand(x[:1]))[0])
        return lambda new: predict(expand(new))

    for smoothness in (0, 1):
        model, peer = ({"learner": name, "params": {"smoothness": smoothness}} for name in ("hal", "glmnet_on_basis"))
        spec = processes.curved(1000, analysis={"folds": 1} | both(model), estimators="aipw", decomposition=True)
        seconds.clear()
        compare_errors(spec, model, peer, 2, folds=1)
        common.report(f"hal, smoothness {smoothness}", common.per_replicate(spec, 2), sum(seconds) / 2, "glmnet", 2)


def shares():
    """The time with the decomposition over that without, and its error as a share of the interaction's SD."""
    rule = {"regimes": {"high": "L[t] > 0"}, "estimands": "mean(high)"}
    studies = {name: (study(1100, 9, name), 1.25) for name in ("forest", "boosting")}
    for name, (spec, target) in (studies | {"a rule over 3 times": (processes.over_time(1000, 3, **rule), 3)}).items():
        on, off = (common.per_replicate(spec | {"decomposition": each}, 3) for each in (True, False))
        found = rows(spec | {"decomposition": True, "replicates": 30})
        error = found.reference_error.mean() / found.interaction.std()
        print(f"decomposition, {name}: {on / off:.2f} times {off * 1e3:.1f} ms (target {target}); error {error:.1%}")


def precision():
    """The time to know the bias to a given error. A loop that keeps only estimates needs (sd / error)² replicates."""
    import peers
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    params, count = {"n_estimators": 100, "max_depth": 5, "min_samples_leaf": 2}, 200
    spec = study(1000, 10, replicates=count)
    spec["analysis"] = processes.DML | both({"learner": "forest", "params": params})
    start = time.process_time()
    [summary] = st.run(spec, jobs=1, progress=False).summary().itertuples()
    ours, needed = time.process_time() - start, (summary.sd / summary.bias_sharp_mcse) ** 2
    forests = RandomForestRegressor(**params), RandomForestClassifier(**params, max_features=None)
    each = common.peer_seconds(spec, lambda frame: peers.double_ml(frame, *forests), 8)
    print(f"{count} replicates give the bias to {summary.bias_sharp_mcse:.1e}, for which a loop needs {needed:,.0f}")
    common.report("the bias to that error, with forests", ours, needed * each, "DoubleML", 100)


if __name__ == "__main__":
    st.load_plugin(SCRIPT)
    for part in (lasso, forest, stepwise, super_learner, hal, shares, precision):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
