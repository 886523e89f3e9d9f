"""Finding one data set's matches, in time n log n where that is possible, and with no array of all pairs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from simstudy_tmle.core.arrays import Array

TIE = 1e-9


@dataclass(frozen=True)
class Matches:
    """Each target row shares itself equally among its matches.

    For each target row: `count` matches, whose outcomes have this `mean` and `variance`. For each candidate: the sum
    of the `shares` that it got, and of their `squares`.
    """

    count: Array
    mean: Array
    variance: Array
    shares: Array
    squares: Array


def on_a_line(targets: Array, candidates: Array, outcomes: Array, neighbours: int, caliper: float) -> Matches:
    """In sorted candidates, a row's matches are a run, so running sums give all that is needed of them."""
    order = np.argsort(candidates)
    line, outcomes, neighbours = candidates[order], outcomes[order], min(neighbours, len(order))
    padded = np.pad(line, neighbours, constant_values=(-np.inf, np.inf))
    window = padded[np.searchsorted(line, targets)[:, None] + np.arange(2 * neighbours)]
    last = np.partition(np.abs(window - targets[:, None]), neighbours - 1, axis=1)[:, neighbours - 1]
    reach = np.minimum(last, caliper) + TIE
    first, stop = np.searchsorted(line, targets - reach), np.searchsorted(line, targets + reach, side="right")
    share = 1 / np.maximum(stop - first, 1)

    def over_matches(values: Array) -> Array:
        running = np.append(0.0, np.cumsum(values))
        return (running[stop] - running[first]) * share

    def received(values: Array) -> Array:
        steps = np.bincount(first, values, len(line) + 1) - np.bincount(stop, values, len(line) + 1)
        unsorted = np.empty(len(line))
        unsorted[order] = np.cumsum(steps)[:-1]
        return unsorted

    mean = over_matches(outcomes)
    return Matches(stop - first, mean, over_matches(outcomes**2) - mean**2, received(share), received(share**2))


def in_space(targets: Array, candidates: Array, outcomes: Array, neighbours: int) -> Matches:
    """Equal candidates are one point of a tree, with their number, so that ties cost nothing."""
    from scipy.spatial import KDTree

    points, point_of = _distinct(candidates)
    sizes, tree, neighbours = np.bincount(point_of), KDTree(points), min(neighbours, len(candidates))
    pairs, open_ones, asked = [], np.arange(len(targets)), neighbours + 1
    while open_ones.size:
        asked = min(asked, len(points))
        distances, nearest = tree.query(targets[open_ones], range(1, asked + 1))
        enough = (np.cumsum(sizes[nearest], axis=1) >= neighbours).argmax(axis=1)
        is_match = distances <= np.take_along_axis(distances, enough[:, None], axis=1) + TIE
        is_done = ~is_match[:, -1] | (asked == len(points))  # else there may be more ties
        rows, places = np.nonzero(is_match & is_done[:, None])
        pairs.append((open_ones[rows], nearest[rows, places]))
        open_ones, asked = open_ones[~is_done], 2 * asked
    target, point = map(np.concatenate, zip(*pairs, strict=True))

    def over_matches(values: Array) -> Array:
        return np.bincount(target, np.bincount(point_of, values)[point], len(targets))

    def received(values: Array) -> Array:
        return np.bincount(point, values[target], len(points))[point_of]

    count = over_matches(np.ones(len(candidates)))
    mean = over_matches(outcomes) / count
    return Matches(count, mean, over_matches(outcomes**2) / count - mean**2, received(1 / count), received(count**-2))


def _distinct(points: Array) -> tuple[Array, Array]:
    """The distinct points, and which of them each is."""
    if len(np.unique(points[:, -1].round(12))) == len(points):
        return points, np.arange(len(points))
    distinct, point_of = np.unique(points.round(12), axis=0, return_inverse=True)
    return distinct, point_of.ravel()


def greedy_on_a_line(targets: Array, candidates: Array, caliper: float) -> Array:
    """The candidate of each target in turn, or -1. The nearest unused one is the next unused on either side."""
    order = np.argsort(candidates, kind="stable")
    line = [-np.inf, *candidates[order].tolist(), np.inf]
    below, above, found = list(range(len(line))), list(range(len(line))), []
    for target, place in zip(targets.tolist(), np.searchsorted(line, targets).tolist(), strict=True):
        left, right = _unused(below, place - 1), _unused(above, place)
        chosen = left if target - line[left] <= line[right] - target else right
        if not 0 < chosen < len(line) - 1 or abs(target - line[chosen]) > caliper:
            found.append(0)
            continue
        found.append(chosen)
        below[chosen], above[chosen] = chosen - 1, chosen + 1
    return np.append(-1, order)[found]


def _unused(links: list[int], place: int) -> int:
    """Follow the links past used places, and shorten them on the way."""
    while links[place] != place:
        links[place] = links[links[place]]
        place = links[place]
    return place


def greedy_in_space(targets: Array, candidates: Array) -> Array:
    lengths, found = np.square(candidates).sum(axis=1), np.full(len(targets), -1)
    for index, target in enumerate(targets[: len(candidates)]):
        found[index] = np.argmin(lengths - 2 * (candidates @ target))
        lengths[found[index]] = np.inf
    return found
