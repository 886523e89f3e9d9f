"""Data flows one way: a stage imports only those before it."""

import ast
import subprocess
import sys

from helpers import ROOT, environment

STAGES = [
    *("core", "language", "model", "process", "learners", "estimation", "diagnostics", "estimands", "reading"),
    *("runner", "reporting", "api", "cli"),
]


def stage(name):
    return STAGES.index(name) if name in STAGES else -1


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def test_imports_go_one_way():
    package = ROOT / "simstudy_tmle"
    backward = [
        (str(path), name)
        for path in package.rglob("*.py")
        if path.parent != package or not path.stem.startswith("__")
        for name in imported(path)
        if name.startswith("simstudy_tmle.")
        and stage(name.split(".")[1]) > stage(path.relative_to(package).with_suffix("").parts[0])
    ]
    assert not backward


def loaded_after(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(
        subprocess.run(
            [sys.executable, "-c", script], env=environment(), capture_output=True, text=True, check=True
        ).stdout.split()
    )


def test_heavy_libraries_load_only_when_needed():
    assert not {"numpy", "pandas"} & loaded_after("import simstudy_tmle.cli")
    modules = loaded_after("import simstudy_tmle as st\nst.run('vanishing_term', jobs=1, replicates=2).summary()")
    assert not {"sklearn", "statsmodels", "lightgbm", "matplotlib", "dask", "scipy.stats"} & modules
