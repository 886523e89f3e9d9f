"""The further estimands beside DoubleML and lmtp, their growth with n, and the cost of many estimands."""

import numpy as np
from common import peer_seconds, per_replicate, report, run_command
from competitors import r_seconds

COVARIATES = [f"X{j}" for j in range(1, 6)]
BASE = {"X[1..5]": "normal(0, 1)"}
ROLES = {"treatment": "a", "outcome": "y"}
DOSE = BASE | {"a": "normal(0.5*X1 - 0.3*X2, 1)", "y": "normal(a + X1 + X2 + 0.5*X3, 1)"}
TWO_DOSES = BASE | {
    "a1": "normal(0.5*X1, 1)",
    "l": "normal(0.5*a1 + X2, 1)",
    "a2": "normal(0.5*l, 1)",
    "y": "normal(X1 + a1 + l + a2, 1)",
}
INSTRUMENT = BASE | {"z": "bernoulli(expit(X1 / 2))", "a": "bernoulli(expit(-1 + 2*z + X2 / 2))", "y": DOSE["y"]}
BINARY = BASE | {"a": "bernoulli(expit(0.4*X1))", "y": "bernoulli(expit(a + X1 - X2))"}


def study(variables, estimands, method="aipw", roles=ROLES, n=1000, folds=5):
    keys = {"regimes": {"up": "natural + 0.3"}} if "up" in estimands else {}
    keys |= {"dgp": {"variables": variables}, "roles": roles, "grid": {"n": n}, "replicates": 3}
    return keys | {"estimands": estimands, "estimators": method, "analysis": {"folds": folds}}


def double_ml(frame):
    from doubleml import DoubleMLData, DoubleMLIIVM, DoubleMLPLR
    from sklearn.linear_model import LinearRegression, LogisticRegression

    if "z" not in frame:
        return DoubleMLPLR(DoubleMLData(frame, "y", "a", COVARIATES), LinearRegression(), LinearRegression()).fit()
    logistic = LogisticRegression(C=np.inf)
    return DoubleMLIIVM(DoubleMLData(frame, "y", "a", COVARIATES, "z"), LinearRegression(), logistic, logistic).fit()


def main():
    studies = {"plr": study(DOSE, "plr"), "late": study(INSTRUMENT, "late", roles=ROLES | {"instrument": "z"})}
    for name, spec in studies.items():
        report(f"{name}, 5 folds", per_replicate(spec, 2), peer_seconds(spec, double_ml, 1), "DoubleML", 25)
    for method, variables, treatments in (("tmle", DOSE, ["a"]), ("sdr", TWO_DOSES, ["a1", "a2"])):
        for folds in (1, 5):
            spec = study(variables, "mean(up)", method, ROLES | {"treatment": treatments}, folds=folds)
            theirs = r_seconds(spec | {"estimators": {"lmtp": {"params": {"method": method, "folds": folds}}}})
            report(
                f"shift by {method}, T = {len(treatments)}, folds: {folds}", per_replicate(spec, 2), theirs, "lmtp", 25
            )

    many = ["ate", "rr", "or", "1 - rr", "1 / ate", "log(or)", "mean(treated)", "mean(control)", "100 * ate", "rr - 1"]
    one, ten = (per_replicate(study(BINARY, each, ["aipw", "tmle"], folds=1), 2) for each in (many[:1], many))
    print(f"ten estimands of two means cost {ten / one:.2f} times one; target 1.5")

    for name, spec in (studies | {"shift": study(DOSE, "mean(up)", "tmle")}).items():
        for n in (100_000, 1_000_000):
            usage = run_command(spec | {"grid": {"n": n}, "replicates": 1}, "--jobs", 1)
            print(f"{name}, n = {n:>9,}: {usage.cpu:.1f} s and {usage.megabytes:,.0f} MB, as a command")


if __name__ == "__main__":
    main()
