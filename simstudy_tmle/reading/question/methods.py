"""What each method can serve, which settings it uses, and what a user should be told about an analysis."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from simstudy_tmle.core.errors import InputError, shorten, unknown
from simstudy_tmle.core.plugins import or_a_plugin
from simstudy_tmle.language.nodes import names
from simstudy_tmle.model.layout import CONTINUOUS, Layout, Step
from simstudy_tmle.model.nuisance import Model
from simstudy_tmle.model.study import Analysis, Estimand

METHODS = ("naive", "gcomp", "ipw", "aipw", "tmle", "drtmle", "plugin")

DRTMLE_BOUND = 1e-5  # as in R's drtmle; it is applied at every step, so a wider one would undo the earlier steps
REDUCTION_DF = 3
OTHER_NAMES = {
    "hajek": "ipw, normalize: true",
    "iptw": "ipw",
    "aiptw": "aipw",
    "onestep": "aipw",
    "dml": "aipw, folds: 5",
    "cvtmle": "tmle, folds: 5",
    "ltmle": "tmle",
    "gformula": "gcomp",
}


def unknown_method(name: str, own: Collection[str]) -> str:
    if "," in name:
        return f"unknown method '{shorten(name)}'; write several as a list, such as [aipw, tmle]"
    if name in OTHER_NAMES:
        return f"unknown method '{name}'; write it as a mapping, {name}: {{method: {OTHER_NAMES[name]}}}"
    return or_a_plugin(unknown("method", name, [*METHODS, *own]))


def check_propensity(model: Model, step: Step) -> None:
    if step.levels != 2 and model.learner == "known":
        raise InputError(f"known gives P({step.treatment} = 1), so it needs a binary treatment; use oracle")
    if step.levels > 2 and model.learner == "glm" and model.params["link"] != "logit":
        raise InputError("the GLM of a categorical treatment is the multinomial logit, and takes no other link")


def check_serves(analysis: Analysis, estimands: Sequence[Estimand], layout: Layout) -> None:
    for estimand in estimands:
        if reason := _obstacle(analysis, estimand, layout):
            raise InputError(f"{analysis.method} cannot estimate '{estimand.label}': {reason}")
    if analysis.per_arm and any(step.treatment and step.levels == CONTINUOUS for step in layout.steps):
        raise InputError("outcome_fit: per_arm needs arms, and a continuous treatment has none")


def _obstacle(analysis: Analysis, estimand: Estimand, layout: Layout) -> str | None:
    method = analysis.method
    if analysis.plugin:
        kinds = analysis.plugin.option("estimands")
        return None if estimand.kind in kinds else f"its decorator lists only {', '.join(kinds)}"
    if (method == "plugin") != bool(estimand.variable):
        if estimand.variable:
            return "a variable's mean, variance or quantile needs the method plugin"
        return "plugin serves a fully observed variable's mean, variance or quantile; naive gives group means"
    if method in ("naive", "drtmle") and any(mean.regime.stochastic for mean in estimand.means):
        return "it needs a deterministic regime"
    if method == "drtmle" and (len(layout.steps) > 1 or estimand.kind == "att"):
        return "it serves means, ate, rr and or at one time"
    return None


def settled(analysis: Analysis, estimands: Sequence[Estimand]) -> Analysis:
    """The analysis with its kind of standard error decided, and with defaults for what its method ignores."""
    method = analysis.method
    if analysis.folds == 1:
        analysis = replace(analysis, repeats=1)
    analysis = replace(analysis, se=_standard_error(analysis, estimands))
    blank = Analysis(analysis.scenario, analysis.estimator, method, level=analysis.level, se=analysis.se)
    if analysis.se != "bootstrap":
        analysis = replace(analysis, resamples=blank.resamples)
    if method in ("naive", "plugin"):
        return replace(blank, resamples=analysis.resamples)
    ignored = {
        "normalize": method not in ("ipw", "aipw"),
        "fluctuation": method != "tmle",
        "outcome_bound": method not in ("tmle", "drtmle"),
        "outcome": method == "ipw",
    }
    return replace(analysis, **{key: getattr(blank, key) for key, unused in ignored.items() if unused})


def _standard_error(analysis: Analysis, estimands: Sequence[Estimand]) -> str | None:
    method, asked = analysis.method, analysis.se
    if asked == "jackknife" and any(estimand.kind == "quantile" for estimand in estimands):
        raise InputError("the jackknife is inconsistent for a quantile; use influence or bootstrap")
    if asked in ("bootstrap", "jackknife"):
        return asked
    if analysis.plugin:
        return "own"
    if method in ("naive", "plugin"):
        return "influence"
    weights = (*analysis.propensity, *analysis.censoring)
    used = {"gcomp": analysis.outcome, "ipw": weights}.get(method, (*analysis.outcome, *weights))
    learners = {model.learner for model in used if model and not model.is_fixed}
    if asked == "sandwich":
        if others := sorted(learners - {"glm"}):
            raise InputError(f"the sandwich needs GLMs, but {analysis.estimator} uses {others[0]}; use bootstrap")
        if method == "drtmle" or (method == "tmle" and any(estimand.kind == "att" for estimand in estimands)):
            raise InputError("the sandwich does not serve iterated targeting (drtmle, or tmle for att); use bootstrap")
    if asked != "auto":
        return asked
    if method in ("gcomp", "ipw") and learners == {"glm"}:
        return "sandwich"
    return None if method == "gcomp" else "influence"


def notices(analysis: Analysis, layout: Layout) -> Iterator[str]:
    who = f"scenario '{analysis.scenario}', estimator '{analysis.estimator}'"
    if analysis.se is None:
        yield f"{who}: gcomp has no valid standard error without GLMs, so no coverage either; se: bootstrap gives one"
    if analysis.method == "gcomp" and analysis.se == "influence":
        yield f"{who}: the influence-function standard error is not valid for gcomp"
    outcomes = zip(analysis.outcome, layout.steps, strict=False)
    if not analysis.per_arm and any(_omits_treatment(model, step, layout) for model, step in outcomes):
        yield f"scenario '{analysis.scenario}': the pooled outcome model leaves out the treatment"
    if any(map(_is_trees, analysis.reduced_models)):
        yield (
            f"{who}: a forest or boosting reduction falls outside the entropy condition, so the interval may not "
            "hold with one model wrong; use a spline or a kernel"
        )


def _omits_treatment(model: Model | None, step: Step, layout: Layout) -> bool:
    if not model or not step.treatment or model.learner == "oracle":
        return False
    used = {name for member in model.members if member.formula for name in member.formula.columns}
    used |= names(model.known) if model.known else set()
    return not any(step.treatment in layout.inputs[name] for name in used)


def _is_trees(model: Model) -> bool:
    described = f"{type(model.template).__module__} {model.template!r}".lower() if model.template is not None else ""
    return model.learner in ("forest", "boosting") or any(
        word in described for word in ("forest", "boost", "tree", "lgbm")
    )
