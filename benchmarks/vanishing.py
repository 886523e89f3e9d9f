"""The original vanishing-term workload: our whole process against a careful statsmodels loop."""

import tempfile

import common
import numpy as np
import statsmodels.api as sm
from scipy.special import expit

SIZES, REPLICATES, POPULATION = (100, 250, 750, 1000), 500, 500_000
TIMED_REPLICATES = 15
SCENARIOS = "{both_correct: {outcome: a + x1*x2, propensity: x1 + x2}, Q_wrong: {outcome: a + x1, propensity: x1 + x2}}"


def influence(a, y, q1, q0, g):
    return q1 - q0 + a / g * (y - q1) - (1 - a) / (1 - g) * (y - q0)


class Data:
    """A data set with its design matrices and its true influence function, each built once."""

    def __init__(self, rng, n):
        x1, x2, one = rng.binomial(1, 0.5, n), rng.normal(size=n), np.ones(n)
        g, base = expit(-0.2 + 0.8 * x1 + 0.6 * x2), x1 + x2 + 1.5 * x1 * x2
        self.a = rng.binomial(1, g).astype(float)
        self.y = 5 * self.a + base + rng.normal(size=n)
        self.true = influence(self.a, self.y, 5 + base, base, g)
        self.propensity = np.column_stack([one, x1, x2])
        self.outcome = [
            [np.column_stack([one, a, *terms]) for a in (self.a, one, 0 * one)] for terms in ([x1, x2, x1 * x2], [x1])
        ]

    def gap(self, scenario, q, g, rows=slice(None)):
        _, treated, control = self.outcome[scenario]
        chance = np.clip(g.predict(self.propensity[rows]), 0.01, 0.99)
        fitted = influence(self.a[rows], self.y[rows], q.predict(treated[rows]), q.predict(control[rows]), chance)
        return np.mean(fitted - self.true[rows])


def interaction(data, population, scenario, halves):
    total = 0.0
    for train, test in (halves, halves[::-1]):
        q = sm.OLS(data.y[train], data.outcome[scenario][0][train]).fit()
        g = sm.GLM(data.a[train], data.propensity[train], family=sm.families.Binomial()).fit()
        total += (data.gap(scenario, q, g, test) - population.gap(scenario, q, g)) / 2
    return total


def loop_seconds():
    rng = np.random.default_rng(1)
    population = Data(rng, POPULATION)

    def part():
        for n in SIZES * TIMED_REPLICATES:
            data, halves = Data(rng, n), np.array_split(rng.permutation(n), 2)
            for scenario in (0, 1):
                interaction(data, population, scenario, halves)

    return common.cpu_seconds(part) * REPLICATES / TIMED_REPLICATES


def our_usage():
    with tempfile.TemporaryDirectory() as out:
        settings = [f"grid.n={list(SIZES)}", f"scenarios={SCENARIOS}", "estimators=aipw", f"replicates={REPLICATES}"]
        options = [part for setting in settings for part in ("--set", setting)]
        return common.command("run", "vanishing_term", "--out", out, "--jobs", 1, "--no-figures", *options)


def main():
    ours = sorted((our_usage() for _ in range(5)), key=lambda usage: usage.cpu)[2]
    common.report("vanishing term, whole process", ours.cpu, loop_seconds(), "statsmodels", 150)
    print(f"peak memory {ours.megabytes:.0f} MB (limit 400)")


if __name__ == "__main__":
    main()
