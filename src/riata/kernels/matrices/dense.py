"""The matrix operations for a dense matrix that is stored by column."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from riata.kernels import matrices
from riata.kernels.jit import entry_point, implements, kernel, pass_by_pointer
from riata.kernels.jit.workers import (
    ParallelState,
    choose_chunk_count,
    choose_fixed_chunk_count,
    create_parallel_task,
    get_chunk_range,
    run_parallel_for,
)
from riata.kernels.linalg import (
    MULTIPLY_COST,
    PANEL_SIZE,
    READ_COST,
    clear_lower_rows,
    compute_dot,
    compute_row_dots,
    compute_sum,
    create_lower_products_task,
    create_panel_products_task,
    create_row_combination_task,
    select_above_threshold,
    symmetrize_rows,
)
from riata.kernels.matrices import Costs
from riata.kernels.matrices.quantized import (
    QuantizedMatrix,
    ScreeningCache,
    get_output_cache,
    screen_quantized_columns,
)
from riata.utils.typing import FloatArray, IndexArray

ROW_BLOCK_ELEMENT_COUNT = 32_768
MIN_ROW_BLOCK_SIZE = 512  # shorter segments of a column defeat the hardware prefetcher
FLOAT32_ROW_BLOCK_SIZE = 496  # at most PANEL_SHAPE[1]
MIN_FLOAT32_COLUMN_COUNT = 12  # with fewer, the copy costs more than single precision saves
MAX_NARROW_COLUMN_COUNT = 160  # up to this, a float32 Gram matrix is parallel over rows
PANEL_SHAPE = (PANEL_SIZE, 520)  # columns x rows of X; fits in cache, with no power-of-two stride


@pass_by_pointer
class DenseColumns(NamedTuple):
    """A dense matrix and the scratch of one fit."""

    columns: FloatArray  # (p, n): the transpose of a Fortran-ordered X
    quantized: QuantizedMatrix  # may be empty
    screening_cache: ScreeningCache  # its first three fields have a leading axis of outputs
    panel: FloatArray  # scratch of PANEL_SHAPE
    float32_panel: NDArray[np.float32]  # scratch: a row block of the working set; may be empty
    identity_indices: IndexArray  # 0, 1, 2, ... up to the largest float32 Gram matrix
    chunk_hessians: FloatArray  # scratch: a narrow Gram matrix for each chunk but the first
    parallel_state: ParallelState


@entry_point
def compute_dense_column_moments(
    columns: FloatArray, weight: FloatArray, mean: FloatArray, variance: FloatArray
) -> None:
    """Write each column's mean and variance under weights that sum to 1.

    Values are shifted by that of the row with the largest weight. A large mean then causes no
    cancellation, and a column that is constant where `weight > 0` has a variance of exactly 0.
    """
    reference_row = 0
    for i in range(len(weight)):
        if weight[i] > weight[reference_row]:
            reference_row = i
    for j in range(len(columns)):
        x = columns[j]
        shift = x[reference_row]
        total = square_sum = 0.0
        for i in range(len(weight)):
            deviation = x[i] - shift
            total += weight[i] * deviation
            square_sum += weight[i] * deviation * deviation
        mean[j] = shift + total
        variance[j] = square_sum - total * total


@implements(matrices.get_row_block_size, DenseColumns)
def _get_row_block_size(matrix: DenseColumns, count: int) -> int:
    return max(MIN_ROW_BLOCK_SIZE, ROW_BLOCK_ELEMENT_COUNT // max(count, 1) // 64 * 64)


@implements(matrices.add_matvec, DenseColumns)
def _add_matvec(
    matrix: DenseColumns,
    indices: IndexArray,
    coef: FloatArray,
    count: int,
    row_start: int,
    out: FloatArray,
) -> None:
    chunk_count = choose_chunk_count(matrix.parallel_state, READ_COST * count * len(out))
    task = create_row_combination_task(matrix.columns, indices, coef, count, row_start, out)
    run_parallel_for(matrix.parallel_state, chunk_count, task)


@implements(matrices.compute_rmatvec, DenseColumns)
def _compute_rmatvec(
    matrix: DenseColumns,
    indices: IndexArray,
    count: int,
    row_start: int,
    vector: FloatArray,
    out: FloatArray,
) -> None:
    compute_row_dots(matrix.parallel_state, matrix.columns, indices, count, row_start, vector, out)


@implements(matrices.screen_columns, DenseColumns)
def _screen_columns(
    matrix: DenseColumns,
    output_index: int,
    vector: FloatArray,
    center: FloatArray,
    thresholds: FloatArray,
    l1_weight: float,
    indices: IndexArray,
    bounds: FloatArray,
) -> int:
    if len(matrix.quantized.step):
        return screen_quantized_columns(
            matrix.parallel_state,
            matrix.quantized,
            get_output_cache(matrix.screening_cache, output_index),
            vector,
            center,
            thresholds,
            l1_weight,
            indices,
            bounds,
        )
    for j in range(len(center)):
        bounds[j] = np.inf
    return select_above_threshold(bounds, thresholds, l1_weight, len(center), indices)


@implements(matrices.compute_weighted_gram, DenseColumns)
def _compute_weighted_gram(
    matrix: DenseColumns,
    indices: IndexArray,
    start: int,
    count: int,
    weight: FloatArray,
    mean: FloatArray,
    out: FloatArray,
) -> None:
    # A centered, weighted column sums to 0, so the other factor needs no centering.
    columns = matrix.columns
    panel = matrix.panel
    clear_lower_rows(out, start, count)
    for row_start in range(0, len(weight), panel.shape[1]):
        block_weight = weight[row_start : row_start + panel.shape[1]]
        row_count = len(block_weight)
        for panel_start in range(start, count, len(panel)):
            width = min(len(panel), count - panel_start)
            for k in range(width):
                x = columns[indices[panel_start + k]][row_start:]
                packed = panel[k]
                center = mean[panel_start + k]
                for i in range(row_count):
                    packed[i] = block_weight[i] * (x[i] - center)
            work = MULTIPLY_COST * (width + 2) * (panel_start + width) * row_count
            chunk_count = choose_chunk_count(matrix.parallel_state, work)
            task = create_panel_products_task(
                panel, 0, width, columns, indices, row_start, row_count, out, panel_start
            )
            run_parallel_for(matrix.parallel_state, chunk_count, task)
    symmetrize_rows(out, start, count)


@implements(matrices.compute_weighted_gram_float32, DenseColumns)
def _compute_weighted_gram_float32(
    matrix: DenseColumns,
    indices: IndexArray,
    count: int,
    weight: FloatArray,
    mean: FloatArray,
    inverse_scale: FloatArray,
    out: FloatArray,
) -> bool:
    if not MIN_FLOAT32_COLUMN_COUNT <= count <= len(matrix.identity_indices):
        return False
    # Moving a narrow panel between cores costs more than multiplying it, so split its rows.
    is_narrow = count <= matrix.chunk_hessians.shape[1]
    chunk_count = len(matrix.chunk_hessians) + 1 if is_narrow else 1
    weight_sum = compute_sum(weight)
    work = 0.5 * count * len(weight)
    chunk_count = choose_fixed_chunk_count(matrix.parallel_state, work, chunk_count)
    task = _create_gram_task(
        matrix, indices, count, weight, 1 / weight_sum, mean, inverse_scale, out
    )
    run_parallel_for(matrix.parallel_state, chunk_count, task)
    for a in range(count):
        for b in range(a + 1):
            for k in range(chunk_count - 1):
                out[a, b] += matrix.chunk_hessians[k, a, b]
            out[a, b] *= weight_sum / inverse_scale[a] / inverse_scale[b]
    symmetrize_rows(out, 0, count)
    return True


@kernel
def _compute_float32_gram_chunk(
    matrix: DenseColumns,
    indices: IndexArray,
    count: int,
    weight: FloatArray,
    weight_scale: float,
    mean: FloatArray,
    inverse_scale: FloatArray,
    out: FloatArray,
    chunk_index: int,
    chunk_count: int,
) -> None:
    packed = matrix.float32_panel[chunk_index * count :]
    parallel_state = matrix.parallel_state
    out = matrix.chunk_hessians[chunk_index - 1] if chunk_index else out
    clear_lower_rows(out, 0, count)
    start, stop = get_chunk_range(len(weight), chunk_index, chunk_count)
    for row_start in range(start, stop, packed.shape[1]):
        row_count = min(packed.shape[1], stop - row_start)
        sqrt_weight = matrix.panel[chunk_index][:row_count]  # the float64 panel is unused here
        block_weight = weight[row_start:]
        for i in range(row_count):
            sqrt_weight[i] = np.sqrt(block_weight[i] * weight_scale)
        inner_chunk_count = 1
        if count > MAX_NARROW_COLUMN_COUNT:
            inner_chunk_count = choose_chunk_count(parallel_state, 0.3 * count * row_count)
        task = _create_pack_task(
            matrix.columns, indices, count, row_start, sqrt_weight, mean, inverse_scale, packed
        )
        run_parallel_for(parallel_state, inner_chunk_count, task)
        identity_indices = matrix.identity_indices
        task = create_lower_products_task(packed, identity_indices, 0, count, 0, row_count, out)
        run_parallel_for(parallel_state, inner_chunk_count, task)


@kernel
def _pack_float32_chunk(
    columns: FloatArray,
    indices: IndexArray,
    count: int,
    row_start: int,
    sqrt_weight: FloatArray,
    mean: FloatArray,
    inverse_scale: FloatArray,
    out: NDArray[np.float32],
    chunk_index: int,
    chunk_count: int,
) -> None:
    for a in range(chunk_index, count, chunk_count):
        x = columns[indices[a]][row_start:]
        packed = out[a]
        center = mean[a]
        scale = inverse_scale[a]
        for i in range(len(sqrt_weight)):
            packed[i] = (x[i] - center) * sqrt_weight[i] * scale


_create_gram_task = create_parallel_task(_compute_float32_gram_chunk)
_create_pack_task = create_parallel_task(_pack_float32_chunk)


@implements(matrices.compute_column_dot, DenseColumns)
def _compute_column_dot(matrix: DenseColumns, column: int, vector: FloatArray) -> float:
    return compute_dot(matrix.columns[column], vector, len(vector))


@implements(matrices.compute_weighted_column_dot, DenseColumns)
def _compute_weighted_column_dot(
    matrix: DenseColumns, column: int, weight: FloatArray, vector: FloatArray
) -> float:
    x = matrix.columns[column]
    total = 0.0
    for i in range(len(vector)):
        total += x[i] * weight[i] * vector[i]
    return total


@implements(matrices.gather_column, DenseColumns, vectorize=False)
def _gather_column(matrix: DenseColumns, column: int, rows: IndexArray, out: FloatArray) -> None:
    x = matrix.columns[column]
    for i in range(len(rows)):
        out[i] = x[rows[i]]


@implements(matrices.add_weighted_column, DenseColumns)
def _add_weighted_column(
    matrix: DenseColumns, column: int, scale: float, weight: FloatArray, out: FloatArray
) -> None:
    x = matrix.columns[column]
    for i in range(len(out)):
        out[i] += scale * weight[i] * x[i]


@implements(matrices.compute_column_sums, DenseColumns)
def _compute_column_sums(
    matrix: DenseColumns, column: int, weight: FloatArray
) -> tuple[float, float]:
    x = matrix.columns[column]
    total = square_sum = 0.0
    for i in range(len(weight)):
        total += weight[i] * x[i]
        square_sum += weight[i] * x[i] * x[i]
    return total, square_sum


@implements(matrices.estimate_costs, DenseColumns)
def _estimate_costs(matrix: DenseColumns, indices: IndexArray, count: int) -> Costs:
    n = matrix.columns.shape[1]
    element_count = count * (n + 40.0)
    return READ_COST * element_count, 0.015 * element_count * (count + 20), 3 * n + 100
