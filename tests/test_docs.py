"""Every example in the manual runs, and every link leads somewhere."""

import inspect
import re
import runpy
import shlex
import shutil

import pytest
from helpers import ROOT, cli, run, write
from ruamel.yaml import YAML

import simstudy_tmle as st
from simstudy_tmle.reading.examples import examples, shipped
from simstudy_tmle.runner.store.gather import value_columns

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("studies/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


@pages_with("yaml")
def test_study_files(page, tmp_path):
    """A fragment replaces keys of the starter study."""
    shutil.copy(ROOT / "configs" / "rand_hie.csv", tmp_path)
    if page.name == "tasks.md":
        st.load_plugin(write(tmp_path, blocks(page, "python")[0], "mine.py"))
    for block in blocks(page, "yaml"):
        keys = YAML(typ="safe", pure=True).load(block)
        study = (
            st.load(write(tmp_path, block)) if {"dgp", "grid"} <= set(keys) else st.load(examples()["starter"], keys)
        )
        assert study.rows > 0


@pages_with("python")
def test_python(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("vanishing_term", out="results/vanishing_term", replicates=3)
    names = {"st": st, "__name__": "example"}
    for block in blocks(page, "python"):
        exec(block, names)
    assert len(names) > 3


def test_the_api_reference_is_that_of_the_docstrings():
    """`python tools/api_reference.py` writes it anew."""
    tool = runpy.run_path(str(ROOT / "tools" / "api_reference.py"))
    assert (ROOT / "docs" / "api.md").read_text(encoding="utf-8") == tool["page"]()
    assert {name for name in st.__all__ if inspect.isfunction(getattr(st, name))} <= set(tool["NAMES"])
    for name in set(tool["NAMES"]) - {"Results"}:
        _, arguments, example = tool["sections"](function := tool["find"](name))
        assert list(arguments) == [each for each in inspect.signature(function).parameters if each != "self"], name
        assert example, name


@pytest.mark.slow
def test_the_tasks(tmp_path):
    """Each file is saved under the name in its first line. The commands run with few replicates."""
    page = ROOT / "docs" / "tasks.md"
    for block in blocks(page, "yaml") + blocks(page, "python"):
        write(tmp_path, block, block.split()[1])
    shutil.copy(ROOT / "configs" / "rand_hie.csv", tmp_path)
    for line in "".join(blocks(page, "console")).splitlines():
        arguments = shlex.split(line)[2:]
        quick = {"run": ["--replicates", 20, "--no-figures", "--jobs", 1], "power": ["--replicates", 200, "--jobs", 1]}
        result = cli(*arguments, *quick.get(arguments[0], []), cwd=tmp_path)
        assert result.returncode == 0, result.stderr


def test_the_tutorial(tmp_path):
    page = ROOT / "docs" / "tutorial.md"
    write(tmp_path, blocks(page, "yaml")[0], "first.yaml")
    for line in "".join(blocks(page, "console")).splitlines():
        result = cli(*shlex.split(line)[2:], cwd=tmp_path)
        assert result.returncode == 0, result.stderr
    wrong = (
        st.read_results(tmp_path / "results/first")
        .summary()
        .query("scenario == 'wrong' and confounding == 0.5 and n == 800")
    )
    gcomp, aipw, _ = wrong.itertuples()
    assert (
        gcomp.bias == pytest.approx(gcomp.plugin_bias_mean, abs=4 * gcomp.bias_mcse)
        and gcomp.bias > 20 * gcomp.bias_mcse
    )
    assert abs(aipw.bias) < 4 * aipw.bias_mcse and aipw.model_se > aipw.sd


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor


def test_every_result_column_is_described():
    page = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
    assert [column.name for column in value_columns() if f"`{column.name}`" not in page] == []


@pytest.mark.parametrize("name", shipped())
def test_a_shipped_study_has_a_page_and_a_current_archive(name):
    [archive] = (ROOT / "results" / "archive" / name).iterdir()
    assert archive.name in (ROOT / "studies" / f"{name}.md").read_text(encoding="utf-8")
    assert (archive / "study.yaml").read_text(encoding="utf-8") == st.load(name).text
