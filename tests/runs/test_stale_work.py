"""An edit is never answered with old rows, and trouble of the machine is never kept as a result."""

import ctypes
import errno
import gc
import os
import random
import sys
import tracemalloc

import numpy as np
import pytest
from helpers import assert_same_rows, cli, rows, run, study, write
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold

import simstudy_tmle as st
from simstudy_tmle.core.digests import digest_of

HELPERS = {
    "instance": "class Box:\n    def __call__(self): return N\nvalue = Box()",
    "cache": "import functools\n@functools.cache\ndef value(): return N",
    "partial": "import functools\ndef part(x): return x + N\nvalue = functools.partial(part, 0)",
    "dict": "table = {'f': lambda: N}\ndef value(): return table['f']()",
    "vectorize": "import numpy as np\npart = np.vectorize(lambda x: x + N)\ndef value(): return float(part(0))",
    "property": "class Box:\n    @property\n    def x(self): return N\ndef value(): return Box().x",
    "by name": "def part(): return N\ndef value(): return globals()['part']()",
}


@pytest.mark.parametrize("kind", HELPERS)
def test_an_edited_helper_is_recomputed(kind, tmp_path):
    plugin = "import simstudy_tmle as st\nfrom aid import value\n@st.estimator\ndef fixed(data, fits): return value()"

    def estimates(number):
        sys.modules.pop("aid", None)
        write(tmp_path, HELPERS[kind].replace("N", str(number)), "aid.py")
        st.load_plugin(write(tmp_path, plugin, "plugin.py"))
        spec = study(estimators="fixed", replicates=1, decomposition=False)
        return run(spec, out=tmp_path / "out").replicates.estimate[0]

    assert [estimates(1), estimates(2), estimates(1)] == [1, 2, 1]
    assert len(list(tmp_path.glob("out/parts/*/"))) == 2


@pytest.mark.parametrize("kind", [kind for kind in HELPERS if kind != "by name"])
def test_code_without_a_file_counts_by_itself(kind):
    def digest(number, cell):
        scope = {"__name__": "__main__"}
        exec(compile(HELPERS[kind].replace("N", str(number)), cell, "exec"), scope)
        before = digest_of(scope["value"])
        scope["value"]()
        assert digest_of(scope["value"]) == before
        return before

    assert digest(1, "<cell 1>") == digest(1, "<cell 7>") != digest(2, "<cell 1>")


def test_closed_over_values_and_late_imports_count(tmp_path, monkeypatch):
    def closing(values):
        return lambda: values

    assert digest_of(closing(np.ones(3))) == digest_of(closing(np.ones(3))) != digest_of(closing(np.zeros(3)))
    monkeypatch.chdir(tmp_path)
    scope = {"__name__": "__main__"}
    exec("def value():\n    import late\n    return late.N", scope)
    digests = []
    for moment, text in enumerate(["N = 1", "N = 1  # a comment", "N = 2"]):
        os.utime(write(tmp_path, text, "late.py"), (moment, moment))
        digests.append(digest_of(scope["value"]))
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize("trouble", [MemoryError, FileNotFoundError, ModuleNotFoundError])
def test_trouble_of_the_machine_is_not_stored(trouble, tmp_path, monkeypatch):
    @st.learner
    def needy(x, y):
        if "BROKEN" in os.environ.get("MACHINE", ""):
            raise trouble("no such thing")
        return lambda new: np.full(len(new), y.mean())

    spec = st.load(study(analysis={"outcome": "needy"}, decomposition=False))
    with monkeypatch.context() as patch, pytest.raises(st.RunError, match=trouble.__name__):
        patch.setenv("MACHINE", "BROKEN")
        run(spec, out=tmp_path)
    assert set(run(spec, out=tmp_path).replicates.status) == {"ok"}


def test_a_library_that_does_not_load_is_refused_at_once(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(st.StudyError, match="pip install lightgbm"):
        st.load(study(analysis={"outcome": "boosting"}))


@pytest.mark.parametrize("content", [None, "", '{"package": "simst', "\0" * 20])
def test_a_lost_manifest_costs_no_work(content, tmp_path, capsys):
    expected = run(study(), out=tmp_path).replicates
    (tmp_path / "manifest.json").unlink()
    if content is not None:
        write(tmp_path, content, "manifest.json")
    assert_same_rows(run(study(), out=tmp_path, progress=True).replicates, expected)
    assert " 0 to compute" in capsys.readouterr().err


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks(code, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", refuse)
    assert_same_rows(run(study(), out=tmp_path).replicates, rows())
    monkeypatch.setattr("simstudy_tmle.runner.store.lock.SECONDS_FOR_A_MARKER", 0.1)
    write(tmp_path / "parts", "", ".taken")
    with pytest.raises(st.RunError, match=r"delete .*\.taken"):
        run(study(), out=tmp_path)


def test_a_users_session_keeps_its_allocator_and_collector(monkeypatch):
    monkeypatch.setattr("simstudy_tmle.core.memory._LIBC", ctypes.c_int(1))  # it has no mallopt to call
    monkeypatch.setattr("simstudy_tmle.core.memory._is_ours", False)  # other tests have called the command's main
    monkeypatch.delattr(gc, "disable")
    assert set(rows(analysis={"se": "bootstrap", "resamples": 5}).status) == {"ok"}


def test_resamples_are_freed_as_they_go(monkeypatch):
    def peak(resamples):
        tracemalloc.start()
        rows(n=1000, replicates=1, analysis={"se": "bootstrap", "resamples": resamples}, decomposition=False)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    monkeypatch.setattr("simstudy_tmle.core.memory._is_ours", True)  # as in the command, which pauses the collector
    assert peak(1500) < 1.5 * peak(150)


def test_global_generators_are_seeded_for_each_call_and_put_back():
    @st.learner
    def dice(x, y):
        level = np.random.normal() + random.random()  # noqa: NPY002
        return lambda new: level + np.random.normal(size=len(new))  # noqa: NPY002

    search = GridSearchCV(Ridge(), {"alpha": np.logspace(-1, 1.5, 6)}, cv=KFold(2, shuffle=True))
    scenarios = {"dice": {"outcome": "dice"}, "search": {"outcome": search}}
    spec = study(n=40, scenarios=scenarios, estimators="aipw", decomposition=False)
    state, other = random.getstate(), np.random.get_state()[1].copy()  # noqa: NPY002
    first = run(spec).replicates
    assert random.getstate() == state and (np.random.get_state()[1] == other).all()  # noqa: NPY002
    random.seed(1), np.random.seed(1)  # noqa: NPY002
    assert_same_rows(run(spec).replicates, first)


def test_standard_output_is_utf8_in_any_locale(tmp_path, monkeypatch):
    run(study(scenarios={"α": {}}), out=tmp_path)
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    assert "α" in cli("summary", tmp_path, "--format", "markdown", encoding="utf-8").stdout
