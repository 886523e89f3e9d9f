"""Stacked Gram matrices and solves, in which bad conditioning is repaired and aliased columns are dropped."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simstudy_tmle.core.arrays import Array
from simstudy_tmle.learners.design import Design

# Shares of a column's sum of squares that the earlier columns leave unexplained.
NEARLY_COLLINEAR = 1e-4  # below it, the column is orthogonalised before any Gram matrix is formed
ALIASED = 1e-10  # below it in a training set, the column is dropped
ROUNDING = 1e-28  # of the uncentred column: what is left is rounding error

VALUES_AT_ONCE = 2**18


@dataclass(eq=False)
class Basis:
    """`matrix`, with the axes (replicate, column, row), is `transform` times a design's centred columns.

    `whole_gram` is its Gram matrix over all rows.
    """

    matrix: Array
    transform: Array | None
    whole_gram: Array

    @classmethod
    def of(cls, design: Design, intercept: bool) -> Basis:
        matrix, centre = design.matrix[:, 0], design.centre[:, 0]
        transform = np.tile(np.eye(centre.shape[1]), (len(matrix), 1, 1))
        if not intercept:
            transform[:, :, 0] = centre
            matrix = transform @ matrix
        gram = matrix @ np.swapaxes(matrix, 1, 2)
        squares = np.diagonal(gram, axis1=1, axis2=2)
        noise = ROUNDING * (squares + matrix.shape[2] * centre**2)
        doubtful = (unexplained(gram, NEARLY_COLLINEAR) <= NEARLY_COLLINEAR) | (squares <= noise)
        doubtful &= squares > 0
        if not doubtful.any():
            return cls(matrix, None if intercept else transform, gram)
        matrix = matrix.copy()
        for index in np.flatnonzero(doubtful.any(axis=1)):
            _orthogonalise(matrix[index], transform[index], doubtful[index], noise[index])
        return cls(matrix, transform, matrix @ np.swapaxes(matrix, 1, 2))

    @cached_property
    def reach(self) -> Array:
        """The largest absolute value in each column."""
        return np.maximum(self.matrix.max(axis=-1), -self.matrix.min(axis=-1))

    @cached_property
    def unit(self) -> Array:
        return np.where(self.reach > 0, self.reach, 1.0)

    @cached_property
    def single(self) -> Array:
        """The columns over their `unit`, in single precision."""
        return np.multiply(self.matrix, 1 / self.unit[..., None], out=np.empty(self.matrix.shape, np.float32))


def _orthogonalise(matrix: Array, transform: Array, doubtful: Array, noise: Array) -> None:
    for column in np.flatnonzero(doubtful):
        earlier, size = matrix[:column], matrix[column] @ matrix[column]
        gram = earlier @ earlier.T
        for _ in range(3 if column else 0):  # each pass removes the rounding error of the last
            slopes = solve(gram, earlier @ matrix[column], np.diagonal(gram) > 0)
            matrix[column] -= slopes @ earlier
            transform[column] -= slopes @ transform[:column]
        if matrix[column] @ matrix[column] <= max(noise[column], 1e-22 * size):
            matrix[column] = transform[column] = 0.0


def unexplained(gram: Array, least: float) -> Array:
    """For each column, the share of it that the earlier ones leave; those with under `least` do not count."""
    scale = _scale(gram)
    rest = gram * scale[..., :, None] * scale[..., None, :]
    try:
        shares = np.diagonal(np.linalg.cholesky(rest), axis1=-2, axis2=-1) ** 2
        if shares.min() > least:
            return shares
    except np.linalg.LinAlgError:
        pass
    shares = np.empty(scale.shape)
    for column in range(shares.shape[-1]):
        share = shares[..., column] = rest[..., 0, 0]
        pull = rest[..., 1:, :1] * np.where(share > least, 1 / np.maximum(share, least), 0.0)[..., None, None]
        rest = rest[..., 1:, 1:] - pull * rest[..., :1, 1:]
    return shares


def pivots(gram: Array, kept: Array) -> Array:
    """For each of the `kept` columns, the sum of squares that the earlier ones leave."""
    if gram.shape[-1] == 1:
        return gram[..., 0]
    if not kept.all():
        gram = np.where(kept[..., :, None] & kept[..., None, :], gram, np.eye(gram.shape[-1]))
    return unexplained(gram, 1e-15) * np.diagonal(gram, axis1=-2, axis2=-1)


def _scale(gram: Array) -> Array:
    squares = np.abs(np.diagonal(gram, axis1=-2, axis2=-1))
    return np.where(squares > 1e-280, 1 / np.sqrt(np.maximum(squares, 1e-280)), 0.0)


def solve(gram: Array, vector: Array, kept: Array) -> Array:
    """The solution in the `kept` columns, with 0 in the others. It never fails: a fit is judged by its result."""
    if gram.shape[-1] == 1:
        return np.divide(vector, gram[..., 0], out=np.zeros(vector.shape), where=kept & (gram[..., 0] != 0))
    return _solve_columns(gram, vector[..., None], kept)[..., 0]


def inverse(gram: Array, kept: Array) -> Array:
    """The inverse in the `kept` columns, with 0 in the others."""
    return _solve_columns(gram, np.eye(gram.shape[-1]), kept)


def _solve_columns(gram: Array, columns: Array, kept: Array) -> Array:
    scale = (_scale(gram) * kept)[..., None]
    scaled = gram * scale * np.swapaxes(scale, -1, -2)
    diagonal = np.einsum("...ii->...i", scaled)
    diagonal += np.where(scale[..., 0] > 0, 4e-15, 1.0)
    try:
        return np.linalg.solve(scaled, columns * scale) * scale
    except np.linalg.LinAlgError:
        return np.linalg.pinv(np.nan_to_num(scaled)) @ (columns * scale) * scale


def gram(matrix: Array, weights: Array) -> Array:
    """X W X' for each replicate and each of its weightings, in pieces that stay in cache."""
    (replicates, columns, n), folds = matrix.shape, weights.shape[1]
    if columns == 1:
        return project(matrix * matrix, weights)[..., None]
    stride = max(VALUES_AT_ONCE // (folds * columns), 256)
    together = max(stride // n, 1)
    result = np.zeros((replicates, folds * columns, columns))
    for first in range(0, replicates, together):
        for start in range(0, n, stride):
            part = matrix[first : first + together, :, start : start + stride]
            scaled = part[:, None] * weights[first : first + together, :, None, start : start + stride]
            result[first : first + together] += scaled.reshape(len(part), -1, part.shape[2]) @ np.swapaxes(part, 1, 2)
    return result.reshape(replicates, folds, columns, columns)


class Split:
    """Each fold's own rows, padded to one length. A training set's Gram matrix is the sum of the other folds'."""

    def __init__(self, fold: Array, folds: int) -> None:
        self.fold, self.folds = fold, folds
        self._by_fold: dict[Basis, Array] = {}

    @cached_property
    def _members(self) -> tuple[Array, Array]:
        """The rows of each fold, and which of them are not padding."""
        sizes = (self.fold == np.arange(self.folds)[:, None]).sum(axis=-1, keepdims=True)
        places = np.arange(sizes.max())
        order = np.argsort(self.fold.astype(np.min_scalar_type(self.folds)), axis=-1, kind="stable")
        positions = np.minimum(sizes.cumsum(axis=1) - sizes + places, self.fold.shape[2] - 1)
        return np.take_along_axis(order, positions, axis=-1), places < sizes

    def gram(self, basis: Basis, train: Array) -> Array:
        (members, is_real), (replicates, columns, _), folds = self._members, basis.matrix.shape, self.folds
        if basis not in self._by_fold:
            pairs = zip(basis.matrix, members, strict=True)
            self._by_fold[basis] = np.concatenate(
                [np.swapaxes(matrix.take(rows, axis=1), 0, 1) for matrix, rows in pairs]
            )
        used = np.take_along_axis(train.max(axis=1, keepdims=True), members, axis=-1) * is_real
        own = gram(self._by_fold[basis], used.reshape(replicates * folds, 1, -1))
        return ((1 - np.eye(folds)) @ own.reshape(replicates, folds, -1)).reshape(replicates, folds, columns, columns)


def project(matrix: Array, values: Array) -> Array:
    """X v, with the axes (replicate, fold, column). A constant column may be given as a single row."""
    if matrix.shape[2] == 1:
        return values.sum(axis=-1, keepdims=True) * matrix[:, None, :, 0]
    return values @ np.swapaxes(matrix, 1, 2)
