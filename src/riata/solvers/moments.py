"""The second moments of [X, y, 1]: the sufficient statistics of least squares, from one pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg

from riata.kernels.matrices.gram import (
    DOUBLES_PER_CACHE_LINE,
    MomentScratch,
    RowBatch,
    accumulate_moments,
    compute_covariance,
)
from riata.utils.arrays import (
    BLOCK_SIZE,
    EPSILON,
    allocate_aligned,
    compute_padded_length,
    create_readonly_view,
    get_dense_rows,
    is_sparse,
    iter_dense_blocks,
)
from riata.utils.exceptions import NonFiniteSumError
from riata.utils.parallel import Executor, split_for_threads
from riata.utils.typing import FloatArray, IndexArray, Matrix

MIN_RETAINED_FRACTION = 1e-3  # of a sum of squares, after centering or a subtraction
ROWS_PER_GROUP = 384  # in one packed block
MULTIPLICATIONS_PER_CALL = 4e9  # of a kernel, between checks for cancellation
CENTER_SAMPLE_SIZE = 15
MAX_RECENTERING_PASSES = 4


class CancellationError(ArithmeticError):
    """Catastrophic cancellation made a result from moments inaccurate. Compute it from the rows."""


@dataclass(frozen=True, eq=False)
class Moments:
    """Weighted sums of products of [X - shift, y - shift, 1]. Those with the same shift add.

    Only the lower triangle of `sums` is filled.
    """

    shift: FloatArray
    sums: FloatArray

    def __add__(self, other: Moments) -> Moments:
        return Moments(self.shift, self.sums + other.sums)

    @property
    def total_weight(self) -> float:
        """The sum of the row weights."""
        return float(self.sums[-1, -1])

    @cached_property
    def shifted_mean(self) -> FloatArray:
        """The mean of each column of [X, y], minus `shift`."""
        return self.sums[-1, :-1] / self.total_weight

    @property
    def mean(self) -> FloatArray:
        """The mean of each column of [X, y]."""
        return self.shift + self.shifted_mean

    @cached_property
    def variance(self) -> FloatArray:
        """The variance of each column of [X, y]."""
        return np.maximum(self.sums.diagonal()[:-1] / self.total_weight - self.shifted_mean**2, 0.0)

    @property
    def inverse_std(self) -> FloatArray:
        """The reciprocal of each standard deviation, or 0 for a constant column."""
        std = np.sqrt(self.variance)
        return np.divide(1, std, out=np.zeros(len(std)), where=std > 0)

    def select_columns(self, columns: IndexArray) -> Moments:
        """Return the moments of these columns of [X, y], which must be in ascending order."""
        indices = np.append(columns, -1)
        return Moments(self.shift[columns], self.sums.take(indices, 0).take(indices, 1))

    def is_accurate(self, source: Moments) -> bool:
        """Return whether the variances are accurate, if these sums were derived from `source`."""
        total_weight = self.total_weight
        if not total_weight > MIN_RETAINED_FRACTION * source.total_weight:
            return False
        centered_sums = self.variance * total_weight
        return bool((centered_sums >= MIN_RETAINED_FRACTION * source.sums.diagonal()[:-1]).all())

    def compute_products(self, *, centered: bool) -> FloatArray:
        """Return the mean products of [X, y] as a symmetric matrix with padded rows."""
        size = len(self.shift)
        products = allocate_aligned((size, compute_padded_length(size)))
        compute_covariance(self.sums, np.zeros(size) if centered else self.mean, products)
        return products

    def compute_mean_squared_errors(
        self, coefs: FloatArray, intercepts: FloatArray, target: int = 0
    ) -> FloatArray:
        """Return each model's mean squared error for `target`, or raise `CancellationError`."""
        feature_count = coefs.shape[1]
        contrasts = np.zeros((len(coefs), len(self.sums)))
        contrasts[:, :feature_count] = -coefs
        contrasts[:, feature_count + target] = 1.0
        contrasts[:, -1] = contrasts[:, :-1] @ self.shift - intercepts
        diagonal = self.sums.diagonal()
        errors = np.vecdot(2 * contrasts @ self.sums - contrasts * diagonal, contrasts)
        rounding_errors = EPSILON * (np.abs(contrasts) @ np.sqrt(diagonal)) ** 2
        if not (rounding_errors <= 1e-10 * errors).all():
            raise CancellationError("A squared error is too small to be computed from moments.")
        return errors / self.total_weight


def estimate_center(X: Matrix, target: FloatArray, weight: FloatArray) -> FloatArray:
    """Return the medians of a few rows of [X, y]: near the means, and exact for a constant."""
    rows = np.arange(0, len(weight), max(1, len(weight) // CENTER_SAMPLE_SIZE))
    if not weight[rows].all():
        rows = np.flatnonzero(weight)
        rows = rows[:: max(1, len(rows) // CENTER_SAMPLE_SIZE)]
    sample = np.concatenate([get_dense_rows(X, rows), target[rows].reshape(len(rows), -1)], axis=1)
    sample.sort(axis=0)
    return sample[len(rows) // 2].copy()


def compute_moments(
    X: Matrix, target: FloatArray, weight: FloatArray, executor: Executor
) -> Moments:
    """Return accurate moments of all rows."""

    def compute_around(shift: FloatArray) -> Moments:
        [moments] = compute_group_moments(X, target, weight, shift, executor)
        return moments

    return compute_recentered_moments(compute_around, estimate_center(X, target, weight))


def compute_recentered_moments(
    compute_around: Callable[[FloatArray], Moments], shift: FloatArray
) -> Moments:
    """Compute moments around `shift`, and again around their mean while they are inaccurate."""
    for _ in range(MAX_RECENTERING_PASSES):
        moments = compute_around(shift)
        if moments.is_accurate(moments):
            break
        shift = moments.mean
    return moments


def compute_group_moments(
    X: Matrix,
    target: FloatArray,
    weight: FloatArray,
    shift: FloatArray,
    executor: Executor,
    group_indices: IndexArray | None = None,
    group_count: int = 1,
) -> list[Moments]:
    """Return the moments of each group of rows, without copying X."""
    row_count, feature_count = X.shape
    if executor.is_serial:
        chunks = [slice(0, row_count)]
    else:  # each chunk has separate sums, so memory limits their number
        max_chunk_count = max(2, row_count // (12 * group_count * feature_count or 1))
        work = min(row_count * feature_count**2 // 20, 500_000 * max_chunk_count)
        chunks = split_for_threads(row_count, work)
    block_row_count = min(
        ROWS_PER_GROUP * group_count, max(row_count // (8 * len(chunks)), ROWS_PER_GROUP)
    )
    groups = np.empty(0, np.int32) if group_indices is None else group_indices
    targets = target.reshape(row_count, -1)
    is_transposed = not is_sparse(X) and bool(X.strides[0] < X.strides[1])
    width = len(shift) + 1

    def sum_chunk(chunk: slice) -> FloatArray:
        sums = np.zeros((group_count, width, width))
        scratch = _create_scratch(width, block_row_count, group_count)
        for rows, values, row_start in _iter_row_batches(X, chunk, block_row_count, is_transposed):
            executor.check_cancelled()
            values = create_readonly_view(values)
            batch = RowBatch(
                values, is_transposed, row_start, targets[rows], weight[rows], groups[rows]
            )
            accumulate_moments(batch, shift, scratch, sums)
        return sums

    totals, *other_chunks = executor.map(sum_chunk, chunks)
    for sums in other_chunks:
        with np.errstate(all="ignore"):
            totals += sums
    if not np.isfinite(totals.diagonal(axis1=1, axis2=2)).all():
        raise NonFiniteSumError
    return [Moments(shift, sums) for sums in totals]


def _create_scratch(width: int, block_row_count: int, group_count: int) -> MomentScratch:
    packed_length = block_row_count + DOUBLES_PER_CACHE_LINE * (group_count + 1)
    group_starts, group_stops = np.empty((2, group_count), np.int64)
    return MomentScratch(
        packed=allocate_aligned((width, compute_padded_length(packed_length))),
        positions=np.empty(block_row_count, np.uint32),
        sqrt_weight=np.empty(block_row_count),
        group_starts=group_starts,
        group_stops=group_stops,
    )


def _iter_row_batches(
    X: Matrix, chunk: slice, block_row_count: int, is_transposed: bool
) -> Iterator[tuple[slice, FloatArray, int]]:
    """Yield rows, a C-ordered float64 array that contains them, and their first index in it.

    If possible the array is X or its transpose. A batch is a multiple of `block_row_count` rows.
    """
    feature_count = X.shape[1]
    if isinstance(X, np.ndarray) and X.dtype == np.float64 and X.flags.aligned:
        values = X.T if is_transposed else X
        if values.flags.c_contiguous:
            work_per_row = (feature_count + 1) * (feature_count + 100)
            block_count = int(MULTIPLICATIONS_PER_CALL / work_per_row) // block_row_count
            batch_row_count = block_row_count * max(1, block_count)
            for start in range(chunk.start, chunk.stop, batch_row_count):
                yield slice(start, min(start + batch_row_count, chunk.stop)), values, start
            return
    block_count = BLOCK_SIZE // (feature_count + 1) // block_row_count
    for rows, block in iter_dense_blocks(X, chunk, block_row_count * max(1, block_count)):
        yield rows, np.require(block.T if is_transposed else block, requirements=["C", "A"]), 0


class CovarianceFactor(NamedTuple):
    """The result of `factor_covariance`."""

    rows: FloatArray  # R such that R'R is the covariance
    min_pivot: float  # the least fraction of a column's variance that the others leave unexplained


class EquivalentRows(NamedTuple):
    """A few weighted rows of [X, y] that have the same least-squares objective as many rows."""

    values: FloatArray
    level_indices: IndexArray
    weight: FloatArray


def factor_covariance(covariance: FloatArray, moments: Moments) -> CovarianceFactor:
    """Return the pivoted Cholesky factor, with ranks judged by the variances of `moments`."""
    std = np.sqrt(moments.variance)
    inverse_std = moments.inverse_std
    correlation = covariance * inverse_std * inverse_std[:, None]
    tol = 16 * len(std) * EPSILON
    packed, pivots, rank, _ = scipy.linalg.lapack.dpstrf(correlation, tol=tol)
    if not correlation.diagonal().max() > tol:  # LAPACK accepts any positive first pivot
        rank = 0
    is_singular = rank < np.count_nonzero(std) or not rank
    min_pivot = 0.0 if is_singular else float(packed[rank - 1, rank - 1] ** 2)
    return CovarianceFactor(np.triu(packed[:rank])[:, np.argsort(pivots)] * std, min_pivot)


def create_equivalent_rows(
    level_means: FloatArray, level_weights: FloatArray, factor: FloatArray
) -> EquivalentRows:
    """Return rows with these means and weights by level, and the within-level covariance R'R.

    Each level has its mean as a row. The heaviest level also has its mean plus and minus a
    multiple of each row of R, which is `factor`.
    """
    heaviest = int(level_weights.argmax())
    heaviest_row_count = 2 * len(factor) + 1
    weight_ratio = level_weights.sum() / level_weights[heaviest]
    deviations = factor * np.sqrt(heaviest_row_count / 2 * weight_ratio)
    center = level_means[heaviest]
    values = np.vstack([level_means, center + deviations, center - deviations])
    levels = np.concatenate([np.arange(len(level_means)), np.full(2 * len(factor), heaviest)])
    weight = level_weights[levels]
    weight[levels == heaviest] /= heaviest_row_count
    return EquivalentRows(values, levels, weight)
