"""A mistake gives one error, at its line, that says what to write."""

import pickle

import pytest
from helpers import BASE_TEXT, POINT, cli, run, study, write
from study.study_files import TIME_TEXT, edited, line_of, load, problems

import simstudy_tmle as st
from simstudy_tmle.core.errors import StudyError

X2, MODEL, GRID, FOLDS, METHODS = "normal(0, 1)", "a + x1, ", "n: [200]", "folds: 2", "[aipw, tmle]"
TREATMENT = "bernoulli(expit(-0.2 + 0.8*x1 + 0.6*x2))"

HABITS = [
    (X2, "rnorm(n, 0, 1)", "write normal(mean, sd), without n"),
    (X2, "rbinom(n, 1, 0.5)", "bernoulli(p)"),
    (X2, "np.exp(x1)", "without a prefix"),
    (X2, "normal(−1, 1)", "plain minus"),
    (X2, "normal(0, 1) × 2", "write *"),
    (X2, "normal(2x1, 1)", "write *"),
    (X2, "normal(x1², 1)", "x^2"),
    (X2, "normal(0,5, 1)", "decimals with a point"),
    (X2, "bernoulli(0,5)", "decimals with a point"),
    (X2, "categorical(0,2, 0,8)", "decimals with a point"),
    (X2, "max(x1, 0,5)", "decimals with a point"),
    (X2, "x1 / max(x1)", "within one row"),
    (X2, "x1 - mean(x1)", "one row at a time"),
    (X2, "as.numeric(x1 > 0)", "already 0 or 1"),
    (X2, "1 if x1 else 0", "ifelse"),
    (X2, "0 < x1 < 1", "'and'"),
    (X2, "x1:x1", "belongs in a formula"),
    (X2, "normal(0, 1", "brackets"),
    (X2, "normal(0)", "needs 'sd'"),
    (X2, "gamma(2, rate=1)", "argument 'rate'"),
    (X2, "categorical([1, 2])", "under dgp.parameters"),
    (METHODS, "[hajek]", "normalize: true"),
    ("[ate]", "[atm]", "not available"),
    (X2, "! x1", "not x"),
    (X2, "!x1", "not x"),
    (X2, "sum(x1 * j for j in 3..1)", "counts upwards"),
    ("tau: 5", "tau: 0,5", "decimals with a point"),
    ("  parameters:\n    tau: 5", "  parameters: {tau: 0,5}", "decimals with a point"),
    ("tau: 5", "tau: normal(0, 1)", "random draw"),
    ("tau: 5", "tau: 1e999", "finite"),
    ("[0.01, 0.99]", "[0,01]", "decimals with a point"),
    (GRID, "n: [500, 2,500]", "thousands without a comma"),
    (GRID, "n: 2.000", "thousands without a point"),
    (GRID, "n: 100, 200", "square brackets"),
    (GRID, "n: c(100, 200)", "square brackets"),
    (GRID, "n: 100.5", "whole number"),
    (GRID, "N: [201]", "did you mean 'n'"),
    ("replicates: 6", "replicates: 1,000", "thousands without a comma"),
    ("replicates: 6", "replicates: 1.000", "thousands without a point"),
    ("    x2:", "\tx2:", "indent with spaces"),
    ("    x2:", "\xa0\xa0\xa0\xa0x2:", "no-break space"),
    ("seed: 1", "seed:\xa01", "no-break space"),
    ("name: base", "```yaml", "Markdown fence"),
    ("    x2:", "    x2 <-", "a key, a colon"),
    ("    x2:", "     x2:", "indentation"),
    (METHODS, "aipw, tmle", "as a list"),
    (FOLDS, "folds:2", "space after the colon"),
    (FOLDS, "folds: true", "not True"),
    (FOLDS, "level: 95", "between 0 and 1"),
    (FOLDS, "level: 95%", "not a percentage"),
    (FOLDS, "params: {max_depth: 3}", "inside its model"),
    (MODEL, "~, ", "cannot be empty"),
    (MODEL, "[], ", "cannot be empty"),
    (MODEL, "a + x2^2, ", "I(x2^2)"),
    (MODEL, "a + exp(x2)^2, ", "I(exp(x2)^2)"),
    (MODEL, "a + x2 > 0, ", "in I(...)"),
    (MODEL, "a + 2*x2, ", "no coefficients"),
    (MODEL, "tau*a, ", "no coefficients"),
    (MODEL, "a + x1/x2, ", "inside I(...)"),
    (MODEL, "a + as.factor(x1), ", "write factor(x)"),
    (MODEL, "a + poly(x2, 2, raw=TRUE), ", "argument 'raw'"),
    (MODEL, "x2 ~ a, ", "left side is 'y'"),
]

MISSPELT = [
    ("replicates:", "replicate:", "did you mean 'replicates'"),
    ("estimators:", "estimater:", "did you mean 'estimators'"),
    ("  variables:", "  variable:", "did you mean 'variables'"),
    ("  parameters:", "  params:", "did you mean 'parameters'"),
    ("treatment:", "treatmnt:", "did you mean 'treatment'"),
    ("treatment:", "treat:", "did you mean 'treatment'"),
    ("treatment: a", "treatment: A", "did you mean 'a'"),
    ("seed: 1", "folds: 5", "belongs under analysis"),
    (FOLDS, "fold: 2", "did you mean 'folds'"),
    (FOLDS, "se: bootstrp", "did you mean 'bootstrap'"),
    ("0.8*x1", "0.8*X1", "did you mean 'x1'"),
    ("tau*a", "tua*a", "did you mean 'tau'"),
    (X2, "nromal(0, 1)", "did you mean 'normal'"),
    (X2, "normal(a, 1)", "'a' is used before it is defined"),
    (X2, "normal(x2, 1)", "'x2' is used before it is defined"),
    (METHODS, "[aipw, tlme]", "did you mean 'tmle'"),
    (METHODS, "{mine: {metod: aipw}}", "did you mean 'method'"),
    (METHODS, "{mine: {method: [aipw]}}", "expected one name"),
    ("[ate]", "[atee]", "did you mean 'ate'"),
    ("[ate]", "[ate(treatd, control)]", "did you mean 'treated'"),
    (MODEL, "a + xx1, ", "did you mean 'x1'"),
    (MODEL, "forrest, ", "did you mean 'forest'"),
    (MODEL, "orcale, ", "did you mean 'oracle'"),
    (MODEL, "{learner: forrest}, ", "did you mean 'forest'"),
    (MODEL, "{lerner: forest, params: {max_depth: 2}}, ", "did you mean 'learner'"),
    (MODEL, "{learner: forest, params: {maxdepth: 2}}, ", "did you mean 'max_depth'"),
    (MODEL, "{learner: sklearn.linear_model.Rigde}, ", "did you mean 'sklearn.linear_model.Ridge'"),
    (MODEL, "{written: a}, ", "unknown key 'written'"),
    (GRID, "{n: 200, taus: [1, 2]}", "did you mean 'tau'"),
]

IMPOSSIBLE = [
    ("tau: 5", "n: 3\n    tau: 5", "'n' is the sample size"),
    ("    x1:", "    n: poisson(3)\n    x1:", "'n' is the sample size"),
    ("    x1:", "    tau: 1\n    x1:", "already a parameter"),
    ("    a:", "    x[2]: 1\n    a:", "defined twice, first on line 9"),
    ("estimands:", "seed: 2\nestimands:", "repeated; it is also on line 2"),
    (GRID, "{n: 200, bias: [1, 2]}", "also a column of the results"),
    (X2, "bernoulli(1.2)", "'x2' has an invalid value: bernoulli(1.2); p must be between 0 and 1"),
    (X2, "normal(0, -1)", "sd cannot be negative"),
    (X2, "log(x1 - 2)", "'x2' has an invalid value: log(-"),
    (FOLDS, "folds: 201", "between 1 and 200"),
    ("[0.01, 0.99]", "[0.01, high]", "unknown name 'high'"),
    ("[0.01, 0.99]", "[0.99, 0.01]", "a pair such as"),
    (MODEL, "a + y, ", "the future"),
    (METHODS, "[aipw, aipw]", "listed twice"),
    (METHODS, "[plugin]", "plugin cannot estimate 'ate'"),
]

CODE = [
    (X2, '__import__("os")', "unknown function '__import__'"),
    (X2, "__import__(x1)", "unknown function"),
    (X2, "x1.__class__", "cannot read"),
    (X2, "!!python/object/apply:os.getcwd []", "a study file is data"),
    (X2, "!include other.yaml", "a study file is data"),
    (MODEL, "{learner: os.system}, ", "must start with sklearn."),
    (MODEL, "{learner: sklearn.os.system}, ", "not a scikit-learn estimator"),
    (MODEL, "{learner: sklearn.datasets.load_files}, ", "unknown learner"),
    (MODEL, "{learner: sklearn.pipeline.Pipeline, params: {steps: 1}}, ", "Pipeline"),
]

OVER_TIME = [
    ("{T: 3}", "{T: three}", "unknown name 'three'"),
    ("1..T:\n      L", "1:T:\n      L", "two dots"),
    ("for t in 1..T:\n      L", "for (t in 1..T):\n      L", "for t in 1..T"),
    ("1..T:\n      L", "1..TT:\n      L", "did you mean 'T'"),
    ("0.3*L[t-1]", "0.3*L[t-2]", "give the lag a start"),
    ("0.3*L[t-1]", "0.3*L[t+1]", "before it is defined"),
    ("0.5*W", "0.5*w", "did you mean 'W'"),
    ("A[1..T]", "A[1:T]", "1..p for a range"),
    ("A[1..T]", "[A[1], A[2]]", "quote it, or use block style"),
    ("L[t] > 0", "L[t+1] > 0", "not yet known at time 1"),
    ("always: 1", "always: 2", "takes the values 0 to 1"),
    ("always: 1", "always: [1, 0]", "one for each of 3"),
    ("always: 1", "always: {at: 1}", "expected one name"),
    ("[base, poor]", "[base, por]", "did you mean 'poor'"),
    ("A[t]: bernoulli(expit(2", "AA[t]: bernoulli(expit(2", "a variant replaces variables"),
    ("L[t] + A[t-1]", "L[t] + A[t]", "not yet known at time 1"),
    ("[ate(always, when_high)]", "[mean(always, time=2)]", "needs a survival outcome"),
    ("[ate(always, when_high)]", "[att]", "one time"),
]

CASES = [(BASE_TEXT, *case) for case in HABITS + MISSPELT + IMPOSSIBLE + CODE]
CASES += [(TIME_TEXT, *case) for case in OVER_TIME]


@pytest.mark.parametrize(("text", "old", "new", "advice"), CASES, ids=[case[2] for case in CASES])
def test_one_error_at_its_line(text, old, new, advice):
    found = problems(edited((old, new), text=text))
    assert {(problem.place.source, problem.place.line) for problem in found} == {("study.yaml", line_of(text, old))}
    assert advice in found[0].cause
    assert len(found) == 1 or text == TIME_TEXT  # there a line may be wrong at several times


SEVERAL = {
    "replicates: 6": "replicats: 6",
    "tau: 5": "tau: 0,5",
    X2: "rnorm(n, 0, 1)",
    "1.5*x1": "1.5*z1",
    "[ate]": "[ate(treated, contrl)]",
    GRID: "n: [200, many]",
    FOLDS: "folds: 0",
    "a + x1*x2": "a + x1*x3",
    MODEL: "{learner: forrest}, ",
    METHODS: "[aipw, tlme]",
}


@pytest.mark.parametrize("mistakes", [list(SEVERAL), list(SEVERAL)[4:]], ids=["with the process", "without"])
def test_all_errors_at_once(mistakes):
    found = problems(edited(*((old, SEVERAL[old]) for old in mistakes)))
    assert [problem.place.line for problem in found] == [line_of(BASE_TEXT, old) for old in mistakes]


def test_a_missing_key_hides_no_other_error():
    found = problems(edited(("replicates: 6\n", ""), ("grid:\n  n: [200]\n", ""), (METHODS, "tlme")))
    assert [problem.cause.split("'")[1] for problem in found] == ["replicates", "grid", "tlme"]


def test_the_command_prints_each_error_and_runs_nothing(tmp_path):
    path = write(tmp_path, edited(*SEVERAL.items()))
    done = cli("run", path, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    starts = [line.split(": ")[1] for line in done.stderr.splitlines()]
    assert starts == [f"{path}, line {line_of(BASE_TEXT, old)}" for old in SEVERAL]
    assert list(tmp_path.iterdir()) == [path]


def test_errors_in_python_name_the_key_and_cross_processes():
    with pytest.raises(st.StudyError, match=r"dgp\.variables\.x2: unknown name 'z'") as caught:
        st.load(study(POINT | {"x2": "z"}))
    assert pickle.loads(pickle.dumps(caught.value)).problems == caught.value.problems


@pytest.mark.parametrize("text", ["", "# nothing\n", "- a\n- b\n", "n,x\n1,2\n", "a: 1\n---\nb: 2\n", "a: \0"])
def test_files_that_are_no_study(text):
    [problem] = problems(text)
    assert problem.place.line


def test_another_encoding_is_refused_at_its_line(tmp_path):
    (path := tmp_path / "old.yaml").write_bytes(("\n# é\n" + BASE_TEXT).encode("cp1252"))
    with pytest.raises(StudyError, match=r"line 2: .*save it as UTF-8"):
        st.load(path)


@pytest.mark.parametrize(
    "treatment", ["1 + bernoulli(0.5)", "2*bernoulli(0.5) - 1", "poisson(2)", "bernoulli(0.5) / 2"]
)
def test_unsupported_treatments(treatment):
    [problem] = problems(edited((TREATMENT, treatment)))
    assert "must be binary (0 and 1), categorical" in problem.cause


@pytest.mark.parametrize(("estimand", "outcome"), [("rr", "normal(a - 0.5, 1)"), ("or", "normal(a + 0.5, 1)")])
def test_a_ratio_that_does_not_exist_stops_the_run_before_any_replicate(tmp_path, estimand, outcome):
    path = write(tmp_path, edited(("[ate]", estimand), ("normal(tau*a + x1 + x2 + 1.5*x1*x2, 1)", outcome)))
    with pytest.raises(StudyError, match=f"line {line_of(BASE_TEXT, '[ate]')}"):
        run(path, out=tmp_path / "out")
    assert not list(tmp_path.rglob("*.parquet"))


def test_time_is_not_guessed_when_treatments_are_numbered_otherwise():
    text = edited(("1..T", "2..T"), ("[0]", "[1]"), text=TIME_TEXT)
    assert all("numbered from 2" in problem.cause for problem in problems(text))
    assert load(text[: text.index("regimes")] + "grid: {n: 100}")
