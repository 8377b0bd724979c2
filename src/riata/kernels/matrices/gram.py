"""The Gram matrix of least squares: its accumulation from rows, and its matrix operations.

With G = X'X and c = X'y, the solver's predictor is G b and its residual is c - G b, which is X'r
already. So the product of a column with the residual is one lookup (glmnet's covariance updates).
"""

from typing import NamedTuple

import numpy as np

from riata.kernels import matrices
from riata.kernels.jit import entry_point, implements, pass_by_pointer, scalar_kernel
from riata.kernels.jit.simd import compute_dots_and_prefetch
from riata.kernels.linalg import (
    PANEL_SIZE,
    add_row_combination,
    add_tile,
    get_tile_indices,
    select_above_threshold,
    symmetrize_rows,
)
from riata.kernels.matrices import Costs
from riata.utils.typing import FloatArray, IndexArray

DOUBLES_PER_CACHE_LINE = 8


class RowBatch(NamedTuple):
    """Consecutive rows of X and y."""

    values: FloatArray  # X or its transpose; may hold further rows
    is_transposed: bool
    row_start: int  # of the batch in `values`
    target: FloatArray  # (rows, targets)
    weight: FloatArray
    group_indices: IndexArray  # empty if there is one group


class MomentScratch(NamedTuple):
    """Scratch for one row block. Each group starts on a cache line of `packed`."""

    # (width, rows + DOUBLES_PER_CACHE_LINE * (groups + 1)); rows of weight 0 go to the last column
    packed: FloatArray
    positions: IndexArray  # of each row in `packed`
    sqrt_weight: FloatArray
    group_starts: IndexArray  # in `packed`
    group_stops: IndexArray


@pass_by_pointer
class GramMatrix(NamedTuple):
    """A symmetric matrix of column products."""

    products: FloatArray  # centered if there is an intercept; may have further columns
    dense_coef: FloatArray  # scratch: one value per column, and three more


@entry_point
def accumulate_moments(
    batch: RowBatch, shift: FloatArray, scratch: MomentScratch, sums: FloatArray
) -> None:
    """Add the weighted products of [X - shift, y - shift, 1] to `sums[g]` for each group g.

    Only lower triangles are written. Each row block is packed into a buffer that stays in cache:
    shifted, scaled by `sqrt(weight)` and sorted by group. So X is read once and never copied whole.
    """
    block_size = len(scratch.positions)
    for row_start in range(0, len(batch.weight), block_size):
        weight = batch.weight[row_start : row_start + block_size]
        keeps_order = _assign_positions(batch.group_indices[row_start:], weight, scratch)
        _pack_row_block(batch, row_start, len(weight), keeps_order, shift, scratch)
        _multiply_row_block(batch, row_start + len(weight), scratch, sums)


@scalar_kernel
def _assign_positions(
    group_indices: IndexArray, weight: FloatArray, scratch: MomentScratch
) -> bool:
    """Assign each row its position in `packed`, or return True if all rows keep their order."""
    starts = scratch.group_starts
    stops = scratch.group_stops
    weighted_count = 0
    for i in range(len(weight)):
        scratch.sqrt_weight[i] = np.sqrt(weight[i])
        weighted_count += weight[i] > 0
    if len(stops) == 1 and weighted_count == len(weight):
        starts[0] = 0
        stops[0] = len(weight)
        return True
    for g in range(len(stops)):
        stops[g] = 0
    for i in range(len(weight)):
        stops[group_indices[i] if len(group_indices) else 0] += weight[i] > 0
    start = 0
    for g in range(len(stops)):
        line_count = (stops[g] + DOUBLES_PER_CACHE_LINE - 1) // DOUBLES_PER_CACHE_LINE
        starts[g] = stops[g] = start
        start += line_count * DOUBLES_PER_CACHE_LINE
    for i in range(len(weight)):
        g = group_indices[i] if len(group_indices) else 0
        scratch.positions[i] = stops[g] if weight[i] > 0 else scratch.packed.shape[1] - 1
        stops[g] += weight[i] > 0
    return False


@scalar_kernel
def _pack_row_block(
    batch: RowBatch,
    row_start: int,
    row_count: int,
    keeps_order: bool,
    shift: FloatArray,
    scratch: MomentScratch,
) -> None:
    packed = scratch.packed
    positions = scratch.positions
    sqrt_weight = scratch.sqrt_weight
    p = len(shift) - batch.target.shape[1]
    if batch.is_transposed:
        for j in range(p):
            x = batch.values[j][batch.row_start + row_start :]
            out = packed[j]
            column_shift = shift[j]
            if keeps_order:
                for i in range(row_count):
                    out[i] = (x[i] - column_shift) * sqrt_weight[i]
            else:
                for i in range(row_count):
                    out[positions[i]] = (x[i] - column_shift) * sqrt_weight[i]
    target = batch.target[row_start:]
    for i in range(row_count):
        k = np.uint32(i) if keeps_order else positions[i]
        for j in range(p, len(shift)):
            packed[j, k] = (target[i, j - p] - shift[j]) * sqrt_weight[i]
        packed[len(shift), k] = sqrt_weight[i]
        if not batch.is_transposed and sqrt_weight[i] > 0:
            row = batch.values[batch.row_start + row_start + i]
            for j in range(p):
                packed[j, k] = (row[j] - shift[j]) * sqrt_weight[i]


@scalar_kernel
def _multiply_row_block(
    batch: RowBatch, next_row: int, scratch: MomentScratch, sums: FloatArray
) -> None:
    """Add the packed block's products to `sums`, while prefetching the block at `next_row`."""
    packed = scratch.packed
    values = batch.values
    width = len(packed)
    next_row += batch.row_start
    if batch.is_transposed:  # prefetch a segment of each row of `values`
        prefetch_row = 0
        last_prefetch_row = len(values) - 1
        prefetch_start = next_row
        prefetch_stop = next_row + len(scratch.positions)
    else:  # prefetch one contiguous range
        prefetch_row = last_prefetch_row = next_row
        prefetch_start = 0
        prefetch_stop = len(scratch.positions) * values.shape[1]
    offset = prefetch_start
    for g in range(len(sums)):
        start = scratch.group_starts[g]
        length = scratch.group_stops[g] - start
        if length == 0:
            continue
        for panel_start in range(0, width, PANEL_SIZE):
            stop = min(panel_start + PANEL_SIZE, width)
            for b in range(0, stop, 4):
                for a in range(max(b, panel_start), stop, 3):
                    left = get_tile_indices(a, stop)[:3]
                    right = get_tile_indices(b, stop)
                    prefetched = (prefetch_row,)
                    tile = compute_dots_and_prefetch(
                        packed,
                        left,
                        start,
                        packed,
                        right,
                        start,
                        values,
                        prefetched,
                        offset,
                        length,
                    )
                    add_tile(tile, a, stop, b, sums[g])
                    if offset + length // 2 < prefetch_stop:
                        offset += length // 2
                    elif prefetch_row < last_prefetch_row:
                        prefetch_row += 1
                        offset = prefetch_start


@entry_point
def compute_covariance(sums: FloatArray, offset: FloatArray, out: FloatArray) -> None:
    """Set `out` to the covariance of [X, y] plus `offset offset'`, from one group's `sums`."""
    totals = sums[-1]
    inverse_weight = 1 / sums[-1, -1]
    for a in range(len(out)):
        source = sums[a]
        row = out[a]
        mean = totals[a] * inverse_weight
        row_offset = offset[a]
        for b in range(a + 1):
            row[b] = (source[b] - mean * totals[b]) * inverse_weight + row_offset * offset[b]
    symmetrize_rows(out, 0, len(out))


@implements(matrices.get_row_block_size, GramMatrix)
def _get_row_block_size(matrix: GramMatrix, count: int) -> int:
    return len(matrix.products)


@implements(matrices.add_matvec, GramMatrix)
def _add_matvec(
    matrix: GramMatrix,
    indices: IndexArray,
    coef: FloatArray,
    count: int,
    row_start: int,
    out: FloatArray,
) -> None:
    products = matrix.products
    dense_coef = matrix.dense_coef
    size = len(out)
    if 2 * count < size:
        add_row_combination(products, indices, coef, count, 0, out, 0, 1)
        return
    # Most columns contribute, so it is faster to read one triangle and use each element twice.
    for j in range(len(dense_coef)):
        dense_coef[j] = 0.0
    for k in range(count):
        dense_coef[indices[k]] = coef[k]
    for start in range(0, size, 4):
        row_a, row_b, row_c, row_d = get_tile_indices(start, size)
        a, b, c, d = products[row_a], products[row_b], products[row_c], products[row_d]
        coef_a = dense_coef[start]
        coef_b = dense_coef[start + 1]
        coef_c = dense_coef[start + 2]
        coef_d = dense_coef[start + 3]
        sum_a = sum_b = sum_c = sum_d = 0.0
        for j in range(start):
            aj, bj, cj, dj = a[j], b[j], c[j], d[j]
            coef_j = dense_coef[j]
            sum_a += aj * coef_j
            sum_b += bj * coef_j
            sum_c += cj * coef_j
            sum_d += dj * coef_j
            out[j] += coef_a * aj + coef_b * bj + coef_c * cj + coef_d * dj
        sums = sum_a, sum_b, sum_c, sum_d
        for i in range(start, min(start + 4, size)):
            out[i] += (
                sums[i - start] + coef_a * a[i] + coef_b * b[i] + coef_c * c[i] + coef_d * d[i]
            )


@implements(matrices.compute_rmatvec, GramMatrix, vectorize=False)
def _compute_rmatvec(
    matrix: GramMatrix,
    indices: IndexArray,
    count: int,
    row_start: int,
    vector: FloatArray,
    out: FloatArray,
) -> None:
    for a in range(count):
        out[a] = vector[indices[a]]


@implements(matrices.screen_columns, GramMatrix)
def _screen_columns(
    matrix: GramMatrix,
    output_index: int,
    vector: FloatArray,
    center: FloatArray,
    thresholds: FloatArray,
    l1_weight: float,
    indices: IndexArray,
    bounds: FloatArray,
) -> int:
    for j in range(len(center)):
        bounds[j] = abs(vector[j])
    return select_above_threshold(bounds, thresholds, l1_weight, len(center), indices)


@implements(matrices.compute_weighted_gram, GramMatrix)
def _compute_weighted_gram(
    matrix: GramMatrix,
    indices: IndexArray,
    start: int,
    count: int,
    weight: FloatArray,
    mean: FloatArray,
    out: FloatArray,
) -> None:
    """Do nothing: `out` is the Gram matrix itself."""


@implements(matrices.estimate_costs, GramMatrix)
def _estimate_costs(matrix: GramMatrix, indices: IndexArray, count: int) -> Costs:
    return 0.06 * count * len(matrix.products), 0.0, count


@implements(matrices.apply_loss_hessian, GramMatrix)
def _apply_loss_hessian(matrix: GramMatrix, weight: FloatArray, direction: FloatArray) -> float:
    """Leave G b unchanged, since G includes the weights. It does not determine b' G b."""
    return np.nan


@implements(matrices.compute_column_dot, GramMatrix)
def _compute_column_dot(matrix: GramMatrix, column: int, vector: FloatArray) -> float:
    return vector[column]


@implements(matrices.add_weighted_column, GramMatrix)
def _add_weighted_column(
    matrix: GramMatrix, column: int, scale: float, weight: FloatArray, out: FloatArray
) -> None:
    products = matrix.products[column]
    for j in range(len(out)):
        out[j] += scale * products[j]


@implements(matrices.compute_column_sums, GramMatrix)
def _compute_column_sums(
    matrix: GramMatrix, column: int, weight: FloatArray
) -> tuple[float, float]:
    return 0.0, matrix.products[column, column]


@implements(matrices.copy_hessian, GramMatrix, vectorize=False)
def _copy_hessian(
    matrix: GramMatrix, indices: IndexArray, inverse_scales: FloatArray, count: int, out: FloatArray
) -> None:
    for a in range(count):
        products = matrix.products[indices[a]]
        row = out[a]
        for b in range(a + 1):
            row[b] = products[indices[b]] * inverse_scales[a] * inverse_scales[b]
