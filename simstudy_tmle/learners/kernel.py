"""Nadaraya-Watson regression with a Gaussian kernel, as a product kernel or as an additive backfit."""

from __future__ import annotations

import numpy as np

from simstudy_tmle.arrays import Array, total
from simstudy_tmle.learners.one_by_one import Predictor, Training
from simstudy_tmle.study.model import Model

PAIRS_AT_ONCE = 2**16
MOST_EXACT_ROWS = 1500  # past it, a lone continuous feature is smoothed on a grid
MOST_GROUPS = 16
BINS_PER_BANDWIDTH = 32
MOST_BINS = 2**16
CV_ROWS = 500
CV_WIDTHS = np.geomspace(0.04, 4, 14)  # in standard deviations of each feature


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


def _local_means(x: Array, y: Array, new: Array, leave_out: bool = False) -> Array:
    """Exact, on features in units of the bandwidth, a few rows at a time."""
    centre = x.mean(axis=0)
    x, new = x - centre, new - centre
    left = np.column_stack([new, np.ones(len(new)), -0.5 * (new * new).sum(axis=1)])
    right = np.vstack([x.T, -0.5 * (x * x).sum(axis=1), np.ones(len(x))])
    targets, means = np.column_stack([y, np.ones(len(y))]), np.empty(len(new))
    stride = max(PAIRS_AT_ONCE // len(x), 1)
    for start in range(0, len(new), stride):
        exponents = left[start : start + stride] @ right
        if leave_out:
            np.fill_diagonal(exponents[:, start:], -np.inf)
        exponents -= exponents.max(axis=1, keepdims=True)  # far from all rows, the nearest one counts
        np.maximum(exponents, -100.0, out=exponents)  # exp is slow where it underflows
        sums = np.exp(exponents, out=exponents) @ targets
        means[start : start + stride] = sums[:, 0] / sums[:, 1]
    return means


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

    def errors(width: float) -> Array:
        if additive:
            return y[used:] - _backfit(x[:used], y[:used], np.full(x.shape[1], width))(x[used:])
        return y - _local_means(x / width, y, x / width, leave_out=True)

    best = min(CV_WIDTHS, key=lambda width: np.square(errors(width)).sum())
    return best * spread * (used / len(training.y)) ** (1 / (4 + (1 if additive else x.shape[1])))
