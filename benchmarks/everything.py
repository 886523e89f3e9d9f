"""All the benchmarks, in about an hour. Each module also runs alone."""

import subprocess
import sys
from pathlib import Path

for name in (
    "vanishing",
    "targets",
    "wide",
    "truths",
    "designs",
    "estimands",
    "competitors",
    "learners",
    "commands",
    "scaling",
):
    subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)
