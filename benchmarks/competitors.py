"""Regression and matching beside R, the growth of matching with n, and the cost of the bridge to R."""

import time
from pathlib import Path

from common import per_replicate, report

import simstudy_tmle as st

VARIABLES = {
    "X[1..5]": "normal(0, 1)",
    "a": "bernoulli(expit(-0.8 + 0.4*X1 - 0.3*X2))",
    "y": "normal(a + X1 + X2 + 0.5*X3, 1)",
}


def study(estimator, n=1000, **keys):
    base = {"dgp": {"variables": VARIABLES}, "roles": {"treatment": "a", "outcome": "y"}, "grid": {"n": n}}
    return base | {"replicates": 3, "estimators": {"one": estimator}} | keys


def r_seconds(spec):
    """The CPU time that a function of `rivals.R` reports."""
    st.load_plugin(Path(__file__).with_name("rivals.R"))
    rows = st.run(spec | {"decomposition": False}, jobs=1, progress=False).replicates
    assert (rows.status != "failed").all(), rows.message[0]
    return rows.extra_seconds.median()


def bridge():
    @st.estimator
    def idle_python(data, fits):
        return 0, 1

    def wall(method, count=1000):
        start = time.perf_counter()
        st.run(study({"method": method}, replicates=count, decomposition=False), jobs=1, progress=False)
        return (time.perf_counter() - start) / count

    added = min(wall("idle") for _ in range(3)) - min(wall("idle_python") for _ in range(3))
    print(f"the bridge to R adds {added * 1e3:.2f} ms to a replicate; target 3 ms")


def main():
    ours = per_replicate(study({"method": "regression"}), 2)
    report("regression", ours, r_seconds(study({"method": "lm_sandwich"})), "lm, sandwich", 20)
    for replace in (True, False):
        ours = per_replicate(study({"method": "matching", "replace": replace}, estimands="att"), 2)
        peers = {
            label: r_seconds(study({"method": name, "params": {"replace": replace}}, estimands="att"))
            for name, label in (("matchit", "MatchIt"), ("sekhon", "Matching"))
        }
        fastest = min(peers, key=peers.get)
        report(f"matching, replace: {replace}", ours, peers[fastest], fastest, 10)
        for n in (10_000, 100_000, 1_000_000):
            seconds = per_replicate(study({"method": "matching", "replace": replace}, n, estimands="att"), 1)
            print(f"  n = {n:>9,}: {seconds / n * 1e6:.2f} µs a row")
    bridge()


if __name__ == "__main__":
    main()
