"""The highly adaptive lasso (Benkeser and van der Laan, 2016): a lasso on products of steps, or of hinges."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations, product
from typing import Annotated

import numpy as np
from pydantic import Field

from simstudy_tmle.core.arrays import Array, expit
from simstudy_tmle.core.limits import enforce
from simstudy_tmle.core.settings import Flag, Section
from simstudy_tmle.learners.one_by_one import Predictor, Training, one_by_one
from simstudy_tmle.learners.penalised import standardiser
from simstudy_tmle.learners.registry import LEARNERS, Count, Folds, Learner, Params, Positive, Share
from simstudy_tmle.learners.sparse.path import ROUGH, Lasso, Path
from simstudy_tmle.model.nuisance import Model

PENALTIES = np.logspace(0, -4, 33)  # shares of the least penalty that leaves no basis function
# The search ends once the held-out deviance is above its least by this share, or by so many rows' worth.
HOPELESS_SHARE, HOPELESS_ROWS = 0.05, 50
TOLERANCE = 1e-4
MOST_UNDERSMOOTHING = 0.1  # times the cross-validated penalty
# The default knots give each degree at most this many basis functions, and this many values of them.
DEFAULT_FUNCTIONS, DEFAULT_VALUES = 1500, 2**24
VALUES_AT_ONCE = 2**16
LIMIT = "values in the basis of hal, which max_degree and knots set"


class HalParams(Section):
    max_degree: Annotated[int, Field(ge=1, le=10)] = 2
    smoothness: Annotated[int, Field(ge=0, le=1)] = 1
    knots: Count | Annotated[list[Count], Field(min_length=1)] | None = None
    undersmooth: Flag | Share = False
    alpha: Positive | None = None
    cv: Folds = 5


@dataclass(frozen=True)
class HalBasis:
    """Each function is a product of steps (x >= knot) or hinges (x - knot)+, in different features.

    `features` and `knots` have the axes (function, factor). The feature -1 pads a function of lower degree.
    """

    features: Array
    knots: Array
    smoothness: int

    def only(self, chosen: Array) -> HalBasis:
        return HalBasis(self.features[chosen], self.knots[chosen], self.smoothness)

    def fill(self, x: Array, values: Array) -> Array:
        """Write the functions at `x`, by (row, feature), into `values`, by (function, row)."""
        padded = np.ones((x.shape[1] + 1, len(x)))  # the feature -1 is 1, and with its knot at 0 so is its factor
        padded[:-1] = x.T
        stride = max(VALUES_AT_ONCE // len(x), 1)
        for first in range(0, len(values), stride):
            part = slice(first, first + stride)
            gaps = padded[self.features[part].T] - self.knots[part].T[..., None]
            factors = np.maximum(gaps, 0.0, out=gaps) if self.smoothness else gaps >= 0
            values[part] = factors.prod(axis=0)
        return values


def basis_of(x: Array, params: Params) -> HalBasis:
    """Each set of up to `max_degree` features gets a grid of knots, at the features' quantiles."""
    smoothness, n = params["smoothness"], len(x)
    varying = np.flatnonzero(np.ptp(x, axis=0) > 0).tolist()
    degrees = range(1, min(params["max_degree"], len(varying)) + 1)
    enforce(LIMIT, n * sum(math.comb(len(varying), degree) for degree in degrees))
    ordered = np.sort(x.T, axis=1)
    # A step at the least value is constant, and a hinge at the greatest is 0.
    usable = [column[column < column[-1]] if smoothness else column[column > column[0]] for column in ordered]
    distinct = [np.unique(column) for column in usable]

    @cache
    def knots_of(feature: int, count: int) -> list[float]:
        """Hinges start at the least value, which gives the linear term."""
        if count >= len(distinct[feature]):
            return distinct[feature].tolist()
        shares = np.arange(count) / count if smoothness else np.arange(1, count + 1) / (count + 1)
        return np.unique(usable[feature][(shares * len(usable[feature])).astype(int)]).tolist()

    features: list[tuple[int, ...]] = []
    knots: list[tuple[float, ...]] = []
    for degree in degrees:
        most, spare = _knots_in_grid(params, degree, n, len(varying)), len(degrees) - degree
        for chosen in combinations(varying, degree):
            counts = _sides([len(distinct[feature]) for feature in chosen], most)
            grid = [point + (0.0,) * spare for point in product(*map(knots_of, chosen, counts))]
            features += [chosen + (-1,) * spare] * len(grid)
            knots += grid
            enforce(LIMIT, n * len(knots))
    shape = len(knots), len(degrees)
    return HalBasis(np.array(features, int).reshape(shape), np.array(knots).reshape(shape), smoothness)


def _knots_in_grid(params: Params, degree: int, n: int, features: int) -> int:
    """Of a list, the last entry serves the higher degrees too."""
    if params["knots"]:
        return int(np.atleast_1d(params["knots"])[:degree][-1])
    wanted = math.sqrt(n) * (1 if params["smoothness"] else 2)
    affordable = min(DEFAULT_FUNCTIONS, DEFAULT_VALUES / n) / math.comb(features, degree)
    return max(int(min(wanted, affordable)), 1)


def _sides(available: Sequence[int], most: int) -> list[int]:
    """The sides of a grid of at most `most` points. What a feature with few values cannot use goes to the others."""
    sides, left = [1] * len(available), float(most)
    for done, place in enumerate(sorted(range(len(sides)), key=available.__getitem__)):
        sides[place] = max(min(available[place], int(left ** (1 / (len(sides) - done)) + 1e-9)), 1)
        left /= sides[place]
    return sides


def hal(model: Model, training: Training) -> Predictor:
    """The features are standardised, and the basis is not, so that the penalty is on the fit's variation."""
    params, y = model.params, training.y
    standardise = standardiser(training.x, training.weights)
    x = standardise(training.x)
    basis = basis_of(x, params)
    columns = np.ones((1 + len(basis.knots), len(x)))
    centres = basis.fill(x, columns[1:]) @ training.cases / len(x)
    columns[1:] -= centres[:, None]

    problem = Lasso(columns, training)
    if params["alpha"] is None:
        hopeless = 1 + min(HOPELESS_SHARE, HOPELESS_ROWS / len(y))
        path, alpha = problem.cross_validated(PENALTIES, params["cv"], hopeless)
    else:
        path, alpha = problem.at(params["alpha"])
    if params["undersmooth"] is True:
        alpha = _undersmoothed(path, alpha)
    elif params["undersmooth"]:
        alpha *= params["undersmooth"]
    path.move_to(alpha, TOLERANCE)
    chosen, intercept, slopes = problem.solution(path)
    basis, intercept = basis.only(chosen), intercept - centres[chosen] @ slopes
    low, high = y.min() - y.std() / 2, y.max() + y.std() / 2

    def predict(new: Array) -> Array:
        pieces = np.array_split(standardise(new), len(new) // 4096 + 1)
        sums = [slopes @ basis.fill(piece, np.empty((len(slopes), len(piece)))) for piece in pieces]
        predictor = intercept + np.concatenate(sums)
        return expit(predictor) if training.probability else np.clip(predictor, low, high)

    return predict


def _undersmoothed(path: Path, alpha: float) -> float:
    """Lower the penalty until each function that was chosen has a score within its SD / (√n ln n)."""
    chosen, mass, n = path.solution()[0] + 1, path.mass[0], len(path.y)
    allowed = np.sqrt((path.columns[chosen] * path.residuals[0]) ** 2 @ mass) / (math.sqrt(n) * math.log(n))
    least = MOST_UNDERSMOOTHING * alpha
    while alpha > least and (np.abs(path.scores[0, chosen]) > allowed).any():
        alpha = max(alpha * PENALTIES[1], least)
        path.move_to(alpha, ROUGH)
    return alpha


LEARNERS.register("hal", Learner(one_by_one(hal), HalParams, module="numba", takes_weights=True))
