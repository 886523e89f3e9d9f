"""Data flows one way: a stage imports only those before it."""

import ast
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter

from helpers import ROOT, environment

from simstudy_tmle.estimands.registry import ESTIMANDS
from simstudy_tmle.estimation.registry import METHODS
from simstudy_tmle.learners.registry import LEARNERS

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


SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in (ROOT / "simstudy_tmle").rglob("*.py")
}


def test_there_are_no_import_circles():
    """Imports inside functions and for type checking count too."""
    graph = {
        module: {each for name in imported(path) for each in (name, name.rpartition(".")[0]) if each in SOURCES}
        for module, path in SOURCES.items()
    }
    assert len(list(TopologicalSorter(graph).static_order())) == len(SOURCES)


def test_no_folder_is_crowded():
    assert max(Counter(path.parent for path in SOURCES.values()).values()) < 20


def test_a_feature_is_named_in_at_most_three_files():
    """`mean`, `variance`, `quantile`, `or` and `plugin` are also words of the expression language or of messages."""
    names = {*METHODS.built_in, *ESTIMANDS.built_in, *LEARNERS.built_in} - {
        "mean",
        "variance",
        "quantile",
        "or",
        "plugin",
    }
    homes = {name: [] for name in names}
    for module, path in SOURCES.items():
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        for name in names & {node.value for node in nodes if isinstance(node, ast.Constant)}:
            homes[name].append(module)
    assert {name: modules for name, modules in homes.items() if len(modules) > 3} == {}
