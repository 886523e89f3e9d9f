"""True values and the decomposition, which no other tool derives, beside stated baselines."""

from functools import partial

import common
import numpy as np
import processes
from wide import SIZES

import simstudy_tmle as st
from simstudy_tmle.diagnostics.truth import true_value

RULE = {"regimes": {"high": "L[t] > 0"}, "estimands": "mean(high)"}
STUDIES = {
    "one time": partial(processes.untuned, estimators="tmle"),
    "3 times": partial(processes.over_time, times=3),
    "3 times, a rule": partial(processes.over_time, times=3, **RULE),
    "survival, 3 times": partial(processes.survival, times=3),
}
SIMULATED = 10**6


def truths():
    """The baseline is the usual one: a million rows for each regime, whose error is sd(Y) / 1000 for each."""
    for name, make in STUDIES.items():
        [cell] = st.load(make(100)).cells
        [estimand], found = cell.estimands, []
        ours = common.per_call(lambda seed, c=cell, e=estimand, f=found: f.append(true_value(c.process, e, seed + 2)))
        large, regimes = st.load(make(SIMULATED)), len(estimand.means)
        theirs = regimes * common.per_call(lambda _, study=large: st.sample(study))
        error = np.sqrt(regimes * st.sample(large).iloc[:, -1].var() / SIMULATED)
        print(f"truth, {name:<18} {ours:6.3f} s, error {found[0].error:.0e}; simulated {theirs:.2f} s, {error:.0e}")


def decomposition():
    """Milliseconds for a replicate with it and without, and the seconds that a cell takes to set it up."""
    for name, make in STUDIES.items():
        cells = []
        for n in SIZES:
            first = common.run_seconds(make(n, decomposition=True, seed=n), 1)
            common.per_replicate(make(n, decomposition=True, seed=n), 2)  # a whole block cuts the population anew
            on, off = (common.per_replicate(make(n, decomposition=each, seed=n), 2) for each in (True, False))
            cells.append(f"{on * 1e3:8.1f} {off * 1e3:6.1f} ({first - on:4.1f} s)")
        print(f"decomposition, {name:<18}", *cells, flush=True)


if __name__ == "__main__":
    truths()
    decomposition()
