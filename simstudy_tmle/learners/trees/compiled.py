"""Growing regression trees on binned features, and predicting with them. Importing this module imports Numba.

A tree is three arrays by node. Node k sends a row to `child[k]` if its feature `feature[k]` is at most `number[k]`, and
else to `child[k] + 1`. Children come after their parent. A leaf is its own child, and its `number` is its mean.
"""

from __future__ import annotations

import heapq
from typing import NamedTuple

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.learners.compiling import compiled

# A de Bruijn sequence: its product with a power of two has that power's own pattern in the top six bits.
SEQUENCE = 0x03F79D71B4CB0A89
EXPONENT = np.argsort([(SEQUENCE << bit) % 2**64 >> 58 for bit in range(64)])


class Bins(NamedTuple):
    """`codes` has the axes (feature, row). `lowest` and `highest` hold the values in each (feature, bin)."""

    codes: Array
    lowest: Array
    highest: Array


class Limits(NamedTuple):
    depth: int
    leaves: int  # 0 for no limit
    rows_in_leaf: int
    rows_to_split: int
    features_tried: int


@compiled
def _best_cut(
    codes: Array, rows: Array, sums: Array, least: int, weight: float, total: float, histogram: Array, occupied: Array
) -> tuple[float, int, int]:
    """For one feature: the largest sum of total^2 / weight over two sides, and the bins on either side of that cut.

    `sums` holds each row's weight and weighted response. The score is -1 if no cut leaves `least` rows on each side,
    and -2 if the feature is constant. `histogram` and `occupied`, a bit for each bin, are zero before and after.
    """
    for row in rows:
        code = codes[row]
        histogram[code, 0] += sums[row, 0]
        histogram[code, 1] += sums[row, 1]
        histogram[code, 2] += 1.0
        occupied[code >> 6] |= np.uint64(1) << np.uint64(code & 63)
    best, below, above, previous = -2.0, 0, 0, -1
    left_weight = left_total = left_rows = 0.0
    for word in range(len(occupied)):
        bits, occupied[word] = occupied[word], 0
        while bits:
            rest = bits & (bits - np.uint64(1))
            code = 64 * word + EXPONENT[((bits ^ rest) * np.uint64(SEQUENCE)) >> np.uint64(58)]
            bits = rest
            if previous >= 0:
                score, right_weight = -1.0, weight - left_weight
                if least <= left_rows <= len(rows) - least and right_weight > 1e-12 * weight:
                    squares = left_total**2 * right_weight + (total - left_total) ** 2 * left_weight
                    score = squares / (left_weight * right_weight)
                if score > best:
                    best, below, above = score, previous, code
            left_weight += histogram[code, 0]
            left_total += histogram[code, 1]
            left_rows += histogram[code, 2]
            histogram[code, 0] = histogram[code, 1] = histogram[code, 2] = 0.0
            previous = code
    return best, below, above


@compiled
def _partition(codes: Array, rows: Array, below: int) -> int:
    """Put first the rows whose code is at most `below`, and count them."""
    count = 0
    for place in range(len(rows)):
        row = rows[place]
        rows[place] = rows[count]
        rows[count] = row
        count += codes[row] <= below
    return count


@compiled
def grow(bins: Bins, y: Array, weights: Array, limits: Limits, state: int) -> tuple[Array, Array, Array]:
    """One tree, on the rows whose weight is positive. `state`, from 1 to 2^31 - 2, seeds the choice of features.

    A node tries features in random order, and goes on past `features_tried` until one of them is not constant in it.
    """
    rows = np.empty(len(y), np.uint32)
    sums, count = np.empty((len(y), 2)), 0
    for row in range(len(y)):
        rows[count], sums[row, 0], sums[row, 1] = row, weights[row], weights[row] * y[row]
        count += weights[row] > 0
    size = 2 * (count // limits.rows_in_leaf) + 1
    feature, child, number = np.zeros(size, np.uint32), np.zeros(size, np.uint32), np.zeros(size)
    first, stop, depth = np.zeros(size, np.int64), np.zeros(size, np.int64), np.zeros(size, np.int64)
    histogram, occupied = np.zeros((bins.lowest.shape[1], 4)), np.zeros(bins.lowest.shape[1] // 64 + 1, np.uint64)
    order = np.arange(len(bins.codes))
    stop[0], nodes, examined = count, 1, 0
    splits = [(0.0, 0, 0, 0, 0)][:0]  # a heap of (priority, node, feature, bin below, bin above)
    while True:
        for node in range(examined, nodes):
            own, weight, total, is_pure = rows[first[node] : stop[node]], 0.0, 0.0, True
            for row in own:
                weight += sums[row, 0]
                total += sums[row, 1]
                is_pure &= y[row] == y[own[0]]
            child[node], number[node] = node, total / weight
            if is_pure or depth[node] == limits.depth or len(own) < max(limits.rows_to_split, 2 * limits.rows_in_leaf):
                continue
            best, chosen, below, above = -2.0, 0, 0, 0
            for tried in range(len(order)):
                if tried >= limits.features_tried and best > -2.0:
                    break
                state = state * 48271 % 2147483647
                other = tried + (state * (len(order) - tried) >> 31)
                order[tried], order[other] = order[other], order[tried]
                codes = bins.codes[order[tried]]
                score, low, high = _best_cut(codes, own, sums, limits.rows_in_leaf, weight, total, histogram, occupied)
                if score > best + 1e-13 * abs(best):  # a tie goes to the first, whatever the rounding
                    best, chosen, below, above = score, order[tried], low, high
            if best >= 0:  # the greatest gain first if leaves are limited, and else the newest node
                priority = total**2 / weight - best if limits.leaves else -float(node)
                heapq.heappush(splits, (priority, node, chosen, below, above))
        if not splits or nodes == 2 * limits.leaves - 1:
            return feature[:nodes].copy(), child[:nodes].copy(), number[:nodes].copy()
        _, node, chosen, below, above = heapq.heappop(splits)
        middle = first[node] + _partition(bins.codes[chosen], rows[first[node] : stop[node]], below)
        feature[node], child[node] = chosen, nodes
        low, high = bins.highest[chosen, below], bins.lowest[chosen, above]
        number[node] = (low + high) / 2 if (low + high) / 2 < high else low
        first[nodes], stop[nodes], first[nodes + 1], stop[nodes + 1] = first[node], middle, middle, stop[node]
        depth[nodes] = depth[nodes + 1] = depth[node] + 1
        examined, nodes = nodes, nodes + 2


@compiled
def _send_down(values: Array, cut: float, rows: Array, sorted_rows: Array) -> int:
    """Copy `rows`, with those whose value is at most `cut` first, and count those. It has no branch to mispredict."""
    left, right = np.uint64(0), np.uint64(len(rows) - 1)
    for row in rows:
        sorted_rows[left] = sorted_rows[right] = row
        goes_left = np.uint64(values[row] <= cut)
        left += goes_left
        right -= np.uint64(1) - goes_left
    return int(left)


@compiled
def summed_predictions(feature: Array, child: Array, number: Array, ends: Array, x: Array) -> Array:
    """Of trees whose arrays are joined, and stop at `ends`. `x` has the axes (feature, row).

    All rows go down a tree together. A node's are a run of one of two lists, and its children's are in the other.
    """
    n, start = x.shape[1], 0
    totals, lists, runs = np.zeros(n), np.empty((2, n), np.uint32), np.empty((len(child), 3), np.int64)
    for end in ends:
        for row in range(n):
            lists[0, row] = row
        runs[0, 0], runs[0, 1], runs[0, 2] = 0, 0, n
        for node in range(end - start):
            side, first, stop = runs[node, 0], runs[node, 1], runs[node, 2]
            left, value = np.int64(child[start + node]), number[start + node]
            if left == node:
                for place in range(first, stop):
                    totals[lists[side, place]] += value
                continue
            middle = first
            if first < stop:
                rows, sorted_rows = lists[side, first:stop], lists[1 - side, first:stop]
                middle += _send_down(x[feature[start + node]], value, rows, sorted_rows)
            runs[left, 0], runs[left, 1], runs[left, 2] = 1 - side, first, middle
            runs[left + 1, 0], runs[left + 1, 1], runs[left + 1, 2] = 1 - side, middle, stop
        start = end
    return totals
