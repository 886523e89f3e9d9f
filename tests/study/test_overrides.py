"""`--set`, the study as written back, and the JSON Schema."""

import json

import jsonschema
import pytest
from helpers import BASE_TEXT, DATA, cli, slow_but, write
from ruamel.yaml import YAML
from study.study_files import TIME_TEXT, edited, load, meaning, problems

import simstudy_tmle as st
from simstudy_tmle.core.errors import InputError
from simstudy_tmle.model.study import DataSource
from simstudy_tmle.reading.examples import examples
from simstudy_tmle.reading.loading import load_text, parse_overrides

STUDIES = [*examples().values(), *sorted(DATA.glob("published/*/study.yaml"))]


@pytest.mark.parametrize(
    ("setting", "old", "new"),
    [
        ("grid.n=[100,2e2]", "[200]", "[100, 200]"),
        ("grid.n=50", "[200]", "[50]"),
        ("grid.tau=[0,1]", "n: [200]", "{n: 200, tau: [0, 1]}"),
        ("dgp.parameters.tau = -1e-5", "tau: 5", "tau: -0.00001"),
        ("dgp.variables.x2=normal(1, 2)", "normal(0, 1)", "normal(1, 2)"),
        ("scenarios.Q_wrong.outcome=y ~ a + I(x2 >= 0)", "a + x1, ", "a + I(x2 >= 0), "),
        ("scenarios.no=", "estimators", "  no: {}\nestimators"),
        ("estimands=[ate(treated,control),att]", "[ate]", "[ate, att]"),
        ("decomposition.size=1e3", "seed: 1", "decomposition: {size: 1000}"),
        ("decomposition=false", "seed: 1", "decomposition: false"),
    ],
)
def test_a_setting_equals_an_edit_and_is_written_back(setting, old, new):
    overridden = load(BASE_TEXT, parse_overrides([setting]))
    assert meaning(overridden) == meaning(load(edited((old, new)))) == meaning(load(overridden.text))


def test_a_key_is_set_in_every_grid_of_a_list():
    text = edited(("  n: [200]", "  - {n: 10, tau: 1}\n  - {n: 20, tau: 2}"))
    assert [cell.keys for cell in load(text, {"grid.n": 30}).cells] == [{"n": 30, "tau": 1}, {"n": 30, "tau": 2}]


def test_a_key_inside_a_loop():
    overridden = load(TIME_TEXT, parse_overrides(["dgp.variants.poor.for t in 1..T.A[t]=bernoulli(expit(3*L[t]))"]))
    assert meaning(overridden) == meaning(load(edited(("2*L", "3*L"), text=TIME_TEXT)))


def test_an_alias_is_not_set_along_with_its_anchor():
    text = edited(("both_correct: {", "both_correct: &a {"), ("{outcome: a + x1,    propensity: x1 + x2}", "*a"))
    analyses = load(text, {"scenarios.both_correct.folds": 3}).cells[0].analyses
    assert [each.folds for each in analyses] == [3, 3, 2, 2]


@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ("analysis.fold=3", "did you mean 'folds'"),
        ("dgp.parameters.taus=3", "did you mean 'tau'"),
        ("dgp.variables.Y=normal(0, 1)", "did you mean 'y'"),
        ("dgp.parameters.tau=3", "set grid.tau"),
        ("estimators.tmle.folds=3", "set 'estimators' as a whole"),
        ("grid.n=[100,many]", "unknown name 'many'"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(setting, advice):
    [problem] = problems(edited(("n: [200]", "{n: 200, tau: [1, 2]}")), parse_overrides([setting]))
    assert problem.place.source == "--set" and advice in problem.cause


@pytest.mark.parametrize("setting", ["grid.n", "=1", "grid.n=[1", "grid.n=[10,000]"])
def test_unreadable_settings(setting):
    with pytest.raises(InputError, match="--set"):
        parse_overrides([setting])


def test_the_results_folder_holds_the_study_as_run(tmp_path):
    settings = ["--set", "grid.n=[40,50]", "--set", "name=007", "--set", "decomposition=false", "--replicates", 2]
    done = cli("run", write(tmp_path), *settings, "--jobs", 1, "--no-figures", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    expected = edited(("[200]", "[40, 50]"), ("replicates: 6", "replicates: 2\ndecomposition: false"))
    written = st.load(tmp_path / "results" / "007" / "study.yaml")
    assert (written.name, meaning(written)) == ("007", meaning(load(expected)))


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(cli("schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.mark.parametrize(
    "path", slow_but(STUDIES, *examples().values()), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_real_studies_fit_the_schema_and_survive_rewriting(validator, path):
    original = st.load(path)
    rewritten = st.load(path, {"seed": original.seed}).text
    assert meaning(load_text(rewritten, "study", data=DataSource(path.parent))) == meaning(original)
    validator.validate(YAML(typ="safe").load(path))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("seed", "sead"),
        ("parameters", "params"),
        ("treatment", "exposure"),
        ("folds", "fold"),
        ("a + x1, ", "{lerner: glm}, "),
        ("[aipw, tmle]", "{aipw: {fold: 2}}"),
    ],
)
def test_the_schema_rejects_an_unknown_key(validator, old, new):
    assert validator.is_valid(YAML(typ="safe").load(BASE_TEXT))
    assert not validator.is_valid(YAML(typ="safe").load(edited((old, new))))
