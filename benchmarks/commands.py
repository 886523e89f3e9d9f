"""Each command on 20 replicates: as a whole process with its imports, and as a Python call."""

import tempfile
from functools import partial
from pathlib import Path

import common
import peers
import processes
from wide import SIZES

import simstudy_tmle as st
from simstudy_tmle.reporting.archive.freeze import archive
from simstudy_tmle.reporting.archive.verification import verify
from simstudy_tmle.reporting.report.page import write_report
from simstudy_tmle.reporting.tables.render import render
from simstudy_tmle.runner.preview import preview


def steps(folder, study):
    """Each command's arguments, and the call that does the same."""
    out, kept = folder / "out", folder / "kept"
    yield ("check", study), lambda: list(preview(st.load(study)))
    yield ("sample", study, "--out", folder / "data.parquet"), lambda: st.sample(study)
    yield ("run", study, "--out", out, "--no-figures"), lambda: st.run(study, folder / "again", 1, progress=False)
    yield ("replay", out, "--replicate", 1), lambda: st.replay(out, 1)
    yield ("summary", out), lambda: render(st.read_results(out))
    yield ("plot", out), lambda: st.read_results(out).write_figures()
    yield ("report", out), lambda: write_report(st.read_results(out))
    yield ("archive", out, "--to", kept), lambda: archive(st.read_results(out), kept)
    first = next(kept.glob("*/*"))
    yield ("verify", first), lambda: verify(first, 1)


def main():
    for index, n in enumerate((SIZES[0], *SIZES)):  # the first pass pays for the imports in this process
        with tempfile.TemporaryDirectory() as folder:
            study = Path(folder, "study.yaml")
            study.write_text(st.load(processes.untuned(n, replicates=20, decomposition=True)).text)
            cells = [
                f"{line[0]} {common.command(*line).wall:.1f} ({common.cpu_seconds(call):.2f})"
                for line, call in steps(Path(folder), study)
            ]
        if index:
            print(f"n = {n}:", ", ".join(cells), flush=True)
    for n in SIZES:
        study = processes.untuned(n)
        ours = common.peer_seconds(study, partial(st.estimate, roles=study["roles"], estimators="tmle"))
        common.report(f"st.estimate, tmle, n={n}", ours, common.peer_seconds(study, peers.cleverly_point), "cleverly")


if __name__ == "__main__":
    main()
