"""Jobs, Dask, reruns, memory, start-up, and growth in rows, replicates and times."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import common
import numpy as np
import processes
from common import run_command as run
from processes import DML
from sklearn.ensemble import RandomForestRegressor

import simstudy_tmle as st

FOREST = {"learner": "forest", "params": {"max_depth": 5}}


def on_dask(study):
    dask, local = (
        [sys.executable, "-m", "dask"],
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    with tempfile.TemporaryDirectory() as folder:
        shared = ["--scheduler-file", file := Path(folder, "scheduler.json"), *local]
        lines = [
            [*dask, "scheduler", "--port", "0", *shared],
            *[[*dask, "worker", "--nthreads", "1", "--no-nanny", *shared]] * 2,
        ]
        started = [subprocess.Popen(line, stderr=subprocess.DEVNULL) for line in lines]
        try:
            time.sleep(6)
            return run(study, "--scheduler", json.loads(file.read_text())["address"])
        finally:
            for process in started:
                process.kill()


def jobs(seconds=60):
    for name, models in (("GLMs", {}), ("forests", {"outcome": FOREST, "propensity": FOREST})):
        study = processes.point(1000, 10, analysis=DML | models)
        study["replicates"] = int(seconds / common.per_replicate(study))
        one, two, dask = run(study, "--jobs", 1).wall, run(study, "--jobs", 2).wall, on_dask(study).wall
        print(f"{name}: one job {one:.0f} s; two {one / two:.2f}x (target 1.7); Dask/two {dask / two:.2f} (1.15)")


def sizes():
    small = processes.point(
        30, 2, estimators=["naive", "gcomp"], estimands=["ate", "att", "mean(treated)", "mean(control)"]
    )
    start_up, rerun = (run(small | {"replicates": count}, again=True).wall for count in (1, 12_500))
    print(f"rerun of 100,000 rows: {rerun - start_up:.2f} s beyond start-up (limit 1)")
    print(f"--help: {min(common.command('--help').wall for _ in range(3)):.2f} s (limit 0.4)")
    one = run(processes.point(10**6, 10, analysis=DML, decomposition=True), "--jobs", 1)
    print(f"one replicate of n = 1,000,000: {one.megabytes:.0f} MB (limit 2,000), {one.wall:.0f} s", flush=True)
    scenarios = {f"copy {number}": {} for number in range(5)}
    many = run(small | {"replicates": 250_000, "scenarios": scenarios}, "--jobs", 1)
    print(f"10 million rows: {many.megabytes:.0f} MB (limit 1,500), {many.wall:.0f} s")


def growth():
    fixed = {"analysis": {"outcome": "W + L[t] + A[t]", "propensity": "L[t] + A[t-1]"}}
    pairs = {
        "rows, 1,000 to 10,000": [processes.untuned(n, estimators="tmle") for n in (1000, 10_000)],
        "rows, 10,000 to 100,000": [processes.untuned(n, estimators="tmle") for n in (10_000, 100_000)],
        "times, 3 to 30": [processes.over_time(1000, times, **fixed) for times in (3, 30)],
    }
    for name, (small, large) in pairs.items():
        print(f"ten times the {name}: {common.per_replicate(large, 6) / common.per_replicate(small):.1f}x (limit 14)")
    few, many = (
        common.cpu_seconds(lambda r=r: st.run(processes.untuned(1000), jobs=1, replicates=r, progress=False))
        for r in (300, 3000)
    )
    print(f"ten times the replicates: {many / few:.1f}x (limit 14)")


def overheads():
    study, rng = st.load("influence"), np.random.default_rng(1)
    floor = common.per_call(lambda _: [np.sort(rng.normal(size=(100, cell.n))) for cell in study.cells])
    ours = common.per_call(lambda _: st.run(study, jobs=1, progress=False))
    print(f"influence study: {ours / floor:.1f}x drawing and sorting (limit 5)")

    class Timed(RandomForestRegressor):
        seconds = 0.0

        def fit(self, x, y):
            Timed.seconds += common.cpu_seconds(lambda: RandomForestRegressor.fit(self, x, y))
            return self

        def predict(self, x):
            start, values = time.process_time(), super().predict(x)
            Timed.seconds += time.process_time() - start
            return values

    study = st.load(
        processes.point(1000, 10, replicates=6, analysis=DML | {"outcome": Timed(20), "propensity": Timed(20)})
    )
    whole = common.cpu_seconds(lambda: st.run(study, jobs=1, progress=False))
    print(f"overhead around a scikit-learn forest: {whole / Timed.seconds - 1:.1%} (limit 5%)")


def main():
    for part in (overheads, growth, sizes, jobs):
        part()


if __name__ == "__main__":
    main()
