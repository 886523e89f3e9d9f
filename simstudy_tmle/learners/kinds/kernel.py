"""Nadaraya-Watson regression with a Gaussian kernel, as a product kernel or as an additive backfit."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from simstudy_tmle.core.arrays import Array, total
from simstudy_tmle.core.settings import Flag, Section
from simstudy_tmle.learners.one_by_one import Predictor, Training, one_by_one
from simstudy_tmle.learners.registry import LEARNERS, Learner, Positive
from simstudy_tmle.model.nuisance import Model

PAIRS_AT_ONCE = 2**16
MOST_EXACT_ROWS = 1500  # past it, a lone continuous feature is smoothed on a grid
MOST_GROUPS = 16
BINS_PER_BANDWIDTH = 32
MOST_BINS = 2**16
CV_ROWS = 500
CV_WIDTHS = 4 * 2 ** (-np.arange(14) / 2)  # in standard deviations of each feature


class KernelParams(Section):
    bandwidth: Positive | list[Positive] | None = None
    additive: Flag = False


def kernel(model: Model, training: Training) -> Predictor:
    x, y, given, additive = training.x, training.y, model.params["bandwidth"], model.params["additive"]
    if np.ndim(given) and len(given) != x.shape[1]:
        raise ValueError(f"there are {len(given)} bandwidths for {x.shape[1]} features")
    widths = np.broadcast_to(given or _cross_validated(training, additive), x.shape[1])
    if additive:
        fit = _backfit(x, y, widths)
        return (lambda new: np.clip(fit(new), 0, 1)) if training.probability else fit
    if len(x) > MOST_EXACT_ROWS:
        order = np.argsort([len(np.unique(column)) for column in x.T], kind="stable")
        if len(_groups(x[:, order[:-1]])[0]) <= MOST_GROUPS:
            return lambda new: _grouped_means((x / widths)[:, order], y, (new / widths)[:, order])
    return lambda new: _local_means(x / widths, y, new / widths)


def _groups(x: Array) -> tuple[Array, Array]:
    """The distinct rows, and which of them each row is. `np.unique` along an axis is many times slower."""
    first, group_of = np.zeros(1, int), np.zeros(len(x), int)
    for column in x.T:
        values, codes = np.unique(column, return_inverse=True)
        _, first, group_of = np.unique(group_of * len(values) + codes, return_index=True, return_inverse=True)
    return x[first], group_of


def _grouped_means(x: Array, y: Array, new: Array) -> Array:
    """Where all features but the last take few values, each combination of them weights a smoother of the last."""
    groups, group_of = _groups(new[:, :-1])
    if len(groups) > MOST_GROUPS:
        return _local_means(x, y, new)
    means = np.empty(len(new))
    for index, group in enumerate(groups):
        distances = np.square(x[:, :-1] - group).sum(axis=1)
        smoother, chosen = (
            _Smoother(x[:, -1], 1.0, np.exp((distances.min() - distances) / 2)),
            group_of == index,
        )
        means[chosen] = smoother.on_grid(new[chosen, -1], y)
    far = np.isnan(means)
    means[far] = _local_means(x, y, new[far])
    return means


def _exponents(x: Array, new: Array, leave_out: bool = False) -> Iterator[tuple[slice, Array]]:
    """The kernel's logarithm, less its largest value, so that far from all rows the nearest one counts.

    The features are in units of the bandwidth. A few new rows are taken at a time.
    """
    centre = x.mean(axis=0)
    x, new = x - centre, new - centre
    left = np.column_stack([new, np.ones(len(new))])
    right = np.vstack([x.T, -0.5 * (x * x).sum(axis=1)])
    stride = max(PAIRS_AT_ONCE // len(x), 1)
    for start in range(0, len(new), stride):
        exponents = left[part := slice(start, start + stride)] @ right
        if leave_out:
            np.fill_diagonal(exponents[:, start:], -np.inf)
        exponents -= exponents.max(axis=1, keepdims=True)
        yield part, exponents


def _local_means(x: Array, y: Array, new: Array) -> Array:
    """Over every pair of rows. For many, weights in single precision take half the time, and cost the seventh digit."""
    precision = np.float32 if len(x) > MOST_EXACT_ROWS else np.float64
    centre, spread = y.mean(), y.std() or 1.0
    values, means = ((y - centre) / spread).astype(precision), np.empty(len(new))
    for part, exponents in _exponents(x, new):
        weights = exponents.astype(precision, copy=False)
        np.exp(np.maximum(weights, -60.0, out=weights), out=weights)  # exp is slow where it underflows
        means[part] = weights @ values / weights.sum(axis=1)
    return centre + spread * means


def _leave_one_out_errors(x: Array, y: Array) -> Array:
    """At each of CV_WIDTHS. Squaring the weights of one gives those of the next."""
    targets, errors = np.vstack([y - y.mean(), np.ones(len(y))]), np.zeros(len(CV_WIDTHS))
    for part, exponents in _exponents(x / CV_WIDTHS[0], x / CV_WIDTHS[0], leave_out=True):
        weights = np.exp(exponents, out=exponents)
        for index in range(len(CV_WIDTHS)):
            if index % 3 == 0:  # three squarings from here do not underflow, which is slow
                np.maximum(weights, 1e-30, out=weights)
            sums = targets @ weights.T
            errors[index] += np.square(targets[0, part] - sums[0] / sums[1]).sum()
            weights *= weights
    return errors


class _Smoother:
    """Local means of one feature by linear binning, in linear time, to about 1e-4 of the response's spread."""

    REACH = 7 * BINS_PER_BANDWIDTH
    VARIANCE = BINS_PER_BANDWIDTH**2 - 1 / 3  # binning and interpolating each add 1/6
    KERNEL = np.exp(-0.5 * np.arange(-REACH, REACH + 1) ** 2 / VARIANCE)

    def __init__(self, x: Array, width: float, weights: Array | float = 1.0) -> None:
        self.x, self.width, self.weights = x, width, weights
        spacing = width / BINS_PER_BANDWIDTH
        size = int(min(np.ptp(x) / spacing, MOST_BINS)) + 2
        self.has_grid = size < MOST_BINS
        if self.has_grid:
            position = (x - x.min()) / spacing + self.REACH
            self.bin, self.share = position.astype(int), position % 1
            self.grid = x.min() + spacing * np.arange(-self.REACH, size + self.REACH)
            self.mass = np.maximum(self._spread(np.ones(len(x))), 1e-300)

    def _spread(self, values: Array) -> Array:
        values, size = values * self.weights, len(self.grid)
        upper = values * self.share
        binned = np.bincount(self.bin, values - upper, size) + np.bincount(self.bin + 1, upper, size)
        return np.convolve(binned[self.REACH : -self.REACH], self.KERNEL)

    def fitted(self, values: Array) -> Array:
        if not self.has_grid:
            return self.at(self.x, values)
        means = self._spread(values) / self.mass
        below = means[self.bin]
        return below + self.share * (means[self.bin + 1] - below)

    def on_grid(self, new: Array, values: Array) -> Array:
        """NaN far from every row, where the grid's kernel has been cut off."""
        if not self.has_grid:
            return np.full(len(new), np.nan)
        means = np.where(self.mass > 1e-3, self._spread(values) / self.mass, np.nan)
        return np.interp(new, self.grid, means, left=np.nan, right=np.nan)

    def at(self, new: Array, values: Array) -> Array:
        means = self.on_grid(new, values)
        if (far := np.isnan(means)).any():
            means[far] = _local_means(self.x[:, None] / self.width, values, new[far, None] / self.width)
        return means


def _backfit(x: Array, y: Array, widths: Array) -> Predictor:
    smoothers = [_Smoother(column, width) for column, width in zip(x.T, widths, strict=True)]
    components, partials, levels = np.zeros(x.T.shape), np.zeros(x.T.shape), np.zeros(x.shape[1])
    residual, tolerance = y - y.mean(), 1e-5 * y.std()
    for _ in range(100):
        before = residual
        for index, smoother in enumerate(smoothers):
            partials[index] = residual + components[index]
            smooth = smoother.fitted(partials[index])
            levels[index] = smooth.mean()
            components[index] = smooth - levels[index]
            residual = partials[index] - components[index]
        if np.abs(residual - before).max() <= tolerance:
            break
    level = y.mean() - levels.sum()
    return lambda new: level + total(each.at(new[:, j], partials[j]) for j, each in enumerate(smoothers))


def _cross_validated(training: Training, additive: bool) -> Array:
    """One multiple of the features' SDs, chosen on a subsample and scaled to the whole by the optimal rate."""
    spread = training.x.std(axis=0)
    spread = np.where(spread > 0, spread, 1.0)
    chosen = np.random.default_rng(training.seed).permutation(len(training.y))[: CV_ROWS * (4 if additive else 1)]
    x, y = training.x[chosen] / spread, training.y[chosen]
    used = max(len(y) * 2 // 3, 1) if additive else len(y)

    def held_out_error(width: float) -> float:
        return np.square(y[used:] - _backfit(x[:used], y[:used], np.full(x.shape[1], width))(x[used:])).sum()

    best = min(CV_WIDTHS, key=held_out_error) if additive else CV_WIDTHS[np.argmin(_leave_one_out_errors(x, y))]
    return best * spread * (used / len(training.y)) ** (1 / (4 + (1 if additive else x.shape[1])))


def _has_bandwidth(model: Model) -> bool:
    return model.params["bandwidth"] is not None


LEARNERS.register("kernel", Learner(one_by_one(kernel), KernelParams, is_preset_smoother=_has_bandwidth), reserved=True)
