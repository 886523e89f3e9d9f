"""Installed outside the checkout, the command runs a shipped study."""

import os
import subprocess
import sys

import pytest
from helpers import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_command(tmp_path, source):
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True)
        [requirement] = tmp_path.glob("*.whl")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", requirement], check=True
    )
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}, "check": True}
    subprocess.run([tmp_path / "site/bin/simstudy-tmle", "run", "vanishing_term", "--replicates", "20"], **options)
    subprocess.run([tmp_path / "site/bin/simstudy-tmle", "report", "results/vanishing_term"], **options)
    assert (tmp_path / "site/simstudy_tmle/configs/vanishing_term.yaml").exists()
    assert all(
        (tmp_path / "results/vanishing_term" / name).exists() for name in ("summary.csv", "figures/vanishing.png")
    )
