"""Timing helpers. Import this first: it holds every library, ours and the peers', to one thread."""

import os

for _name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[_name] = "1"

import compileall  # noqa: E402
import subprocess  # noqa: E402
import sys  # noqa: E402
import tempfile  # noqa: E402
import time  # noqa: E402
import warnings  # noqa: E402
from dataclasses import dataclass  # noqa: E402
from pathlib import Path  # noqa: E402

import simstudy_tmle as st  # noqa: E402

warnings.simplefilter("ignore")
compileall.compile_dir(os.path.dirname(st.__file__), quiet=1)  # as pip does on installing


@dataclass
class Usage:
    wall: float
    cpu: float
    megabytes: float


def command(*args):
    """The cost of one `simstudy-tmle` process, imports included."""
    start = time.perf_counter()
    line = [sys.executable, "-m", "simstudy_tmle", *map(str, args)]
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"failed: {' '.join(line)}")
    return Usage(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def cpu_seconds(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def per_call(function, budget=1.0):
    """The median CPU time of `function(i)`, after one call that pays for imports."""
    if (first := cpu_seconds(lambda: function(0))) > max(3 * budget, 1):
        return first
    times = []
    while not times or sum(times) < budget:
        times.append(cpu_seconds(lambda: function(len(times) + 1)))
    return sorted(times)[len(times) // 2]


def run_seconds(study, count):
    loaded = st.load(study, {"replicates": count})
    return cpu_seconds(lambda: st.run(loaded, jobs=1, progress=False))


def timed_run(study, budget):
    """A number of replicates that takes about `budget` seconds, and their CPU time through `st.run`."""
    study = st.load(study)
    count, seconds = 1, run_seconds(study, 1)
    seconds = run_seconds(study, 1) if seconds < 20 else seconds  # the first also pays for imports and truths
    while seconds < budget / 2:
        count = max(2 * count, min(int(count * budget / seconds), 30 * count))
        seconds = run_seconds(study, count)
    return count, seconds


def per_replicate(study, budget=4.0):
    """Our CPU time for a replicate: drawing, fitting and storing its rows."""
    count, seconds = timed_run(study, budget)
    return seconds / count


def run_command(study, *options, again=False):
    """The cost of `simstudy-tmle run`, or with `again` that of repeating it."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "study.yaml")).write_text(st.load(study).text)
        line = ("run", path, "--out", Path(folder, "out"), "--no-figures", *options)
        first = command(*line)
        return command(*line) if again else first


def peer_seconds(study, function, budget=2.0):
    """A peer's CPU time for one of the study's data sets, which it is given."""
    frames = [st.sample(study, replicate=number).drop(columns="fold", errors="ignore") for number in (1, 2, 3)]
    return per_call(lambda i: function(frames[i % 3]), budget)


def report(label, ours, theirs, peer, target=None):
    ratio = theirs / ours
    verdict = "" if target is None else f"  target {target}x: {'met' if ratio >= target else 'MISSED'}"
    print(f"{label:<44} {ours * 1e3:9.2f} ms  {peer:<13} {theirs * 1e3:9.1f} ms  {ratio:7.1f}x{verdict}", flush=True)
