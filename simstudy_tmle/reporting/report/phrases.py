"""A recorded model or setting as a clause of a methods section. One with no phrase of its own is stated by name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from simstudy_tmle.core.errors import shorten
from simstudy_tmle.estimation.settings import INFERENCE
from simstudy_tmle.reading.file.schema import SETTINGS
from simstudy_tmle.reporting.tables.labels import listed
from simstudy_tmle.runner.store.in_force import Record

MOST_TIMES = 4
FORMS = {
    "classifier": "as a classifier of shifted against observed treatments",
    "density": "as the mean of a normal density",
    "categorical": "extended to the treatment's several levels",
    "mean": "for the treatment's mean",
    "by_arm": "within each arm of the instrument",
    "other_response": "for the estimand's own response",
}
OF_VALUES: dict[str, Mapping[Any, str]] = {
    "se": {
        None: "there was no standard error",
        "influence": "standard errors came from the influence function",
        "sandwich": "standard errors came from the sandwich of the stacked estimating equations",
        "bootstrap": "standard errors came from the nonparametric bootstrap",
        "jackknife": "standard errors came from the jackknife",
        "model": "standard errors were model-based",
        **{f"hc{number}": f"standard errors were robust (HC{number})" for number in range(4)},
        "cr1": "standard errors were cluster-robust (CR1)",
        "abadie_imbens": "standard errors were those of Abadie and Imbens",
        "paired": "standard errors came from the differences within pairs",
        "pooled": "standard errors came from the variances within subclasses",
        "own": "standard errors and intervals were the function's own, where it gave them",
    },
    "interval": {
        "wald": "intervals were Wald intervals",
        "t": "intervals were t intervals",
        "percentile": "intervals were bootstrap percentile intervals",
    },
    "design": {
        "use": "inference allowed for the design",
        "ignore": "rows were analysed as independent, ignoring the design",
    },
    "folds": {1: "models were fitted on all rows, without cross-fitting"},
    "repeats": {1: "the rows were split once"},
    "cross_fit": {"all": "every model was cross-fitted"},
    "outcome_fit": {
        "pooled": "the outcome model was pooled over the treatments",
        "per_arm": "the outcome model was fitted within each treatment arm",
    },
    "outcome_range": {
        "auto": "the outcome was scaled to [0, 1] by its range and that of the predictions, widened by 10% each way",
        "sample": "the outcome was scaled to [0, 1] by its range in the sample",
    },
    "weighted": {
        True: "the outcome model was weighted by inverse probabilities",
        False: "the outcome model was unweighted",
    },
    "clip": {"auto": "fitted probabilities in weights were bounded below by min(0.01, 10 × arm's share / (√n ln n))"},
    "floor": {0: "their product over time had no further bound"},
    "truncate": {1: "weights were not truncated"},
    "trim": {0: "no rows were trimmed"},
    "balance": {
        "none": "weights were inverse probabilities",
        "entropy": "entropy balancing weights for the propensity formula's columns replaced inverse probabilities",
        "cbps": "weights came from the just-identified covariate balancing propensity score",
    },
    "normalize": {True: "weights were normalised to mean 1", False: "weights were not normalised"},
    "fluctuation": {
        "weight": "targeting fitted an intercept on the logit scale, with the clever covariate as its weight",
        "covariate": "targeting fitted a slope on the clever covariate, on the logit scale",
        "linear": "targeting was by least squares on the clever covariate",
    },
    "term": {None: "the coefficient was the treatment's, or that of the formula's only term"},
    "distance": {
        "propensity": "rows were matched on the logit of the propensity",
        "mahalanobis": "rows were matched on the Mahalanobis distance in the propensity formula's columns",
    },
    "replace": {True: "matching was with replacement", False: "matching was greedy, without replacement"},
    "caliper": {"none": "there was no caliper"},
    "reduced_outcome": {None: "the reduced regression of the outcome's residual was chosen by BIC"},
    "reduced_propensity": {None: "the reduced regression of the treatment was chosen by BIC"},
    "reduced_residual": {None: "any reduced regression of the treatment's residual was chosen by BIC"},
    "tol": {"auto": "targeting stopped once every score's mean was within SD / n"},
    "score": {"partialling": "the score was the partialling-out one", "iv": "the score was of the IV type"},
}
OF_ANY_VALUE = {
    "resamples": "there were {} resamples",
    "folds": "models were cross-fitted in {} folds",
    "repeats": "the estimate was the median over {} splits",
    "cross_fit": "only the {} model was cross-fitted",
    "outcome_range": "the outcome was scaled to [0, 1] by the range {}",
    "floor": "the product of the probabilities over time was bounded below by {}",
    "truncate": "weights were truncated at their {} quantile",
    "trim": "rows with a propensity within {} of 0 or 1 were dropped",
    "outcome_bound": "scaled predictions were kept {} away from 0 and 1",
    "term": "the coefficient was that of {}",
    "neighbours": "the number of matches for each row was {}",
    "caliper": "the caliper was {} SDs of the logit",
    "reduction": "the reduction was {}",
    "max_iter": "there were at most {} rounds of targeting",
    "tol": "targeting stopped once every score's mean was within {}",
    "subclasses": "there were {} subclasses",
}


def model_clauses(record: Record) -> Iterator[tuple[str, str]]:
    """Each with the key of its model."""
    for model in record["models"]:
        times = model["times"]
        if len(set(times.values())) == 1:
            text = next(iter(times.values())) + (" at each time" if len(times) > 1 else "")
        else:
            parts = [f"{text} at time {time}" for time, text in times.items()]
            learner = parts[0].rpartition(" on ")[0]
            if learner and all(part.startswith(f"{learner} on ") for part in parts):
                parts[1:] = [part.removeprefix(f"{learner} ") for part in parts[1:]]
            if len(parts) > MOST_TIMES:
                parts[2:-1] = ["so on"]
            text = listed(parts)
        forms = [FORMS.get(form, form) for form in model["form"] if model["is_fitted"]]
        yield model["key"], ", ".join([f"the {model['key']} model was {text}", *forms])


def setting_clauses(record: Record) -> Iterator[str]:
    settings = record["settings"]
    if not record["is_plugin"]:
        yield from (clause(name, value) for name, value in settings.items())
        return
    inference = [setting.name for setting in INFERENCE]
    yield from (clause(name, value) for name, value in settings.items() if name in inference)
    if offered := [clause(name, value) for name, value in settings.items() if name not in inference]:
        yield f"the scenario's fits were offered to the function, which need not use them (in those, {listed(offered)})"
    if record["params"]:
        yield f"its arguments were {listed([f'{name} = {_text(value)}' for name, value in record['params'].items()])}"


def clause(name: str, value: Any) -> str:
    if name == "level":
        return f"the confidence level was {100 * value:g}%"
    if name == "clip" and isinstance(value, list):
        return _clip(*value)
    if not isinstance(value, list) and value in OF_VALUES.get(name, ()):
        return OF_VALUES[name][value]
    if name in OF_ANY_VALUE:
        return OF_ANY_VALUE[name].format(_text(value))
    meaning = f" ({SETTINGS[name].description[0].lower()}{SETTINGS[name].description[1:]})" if name in SETTINGS else ""
    return f"{name}{meaning} was {'the built-in default' if value is None else _text(value)}"


def _clip(low: float, high: float | None = None) -> str:
    if high is not None:
        return f"propensities in weights were bounded to {_text([low, high])}"
    return f"probabilities in weights were {f'bounded below by {low:.4g}' if low else 'not bounded'}"


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.6g}" if isinstance(value, float) else shorten(str(value), 2000)
