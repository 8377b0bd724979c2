"""The matrix operations for a CSC matrix. Hessians use a CSR copy of the columns involved."""

from typing import NamedTuple

import numpy as np

from riata.kernels import matrices
from riata.kernels.jit import implements, kernel, pass_by_pointer, scalar_kernel
from riata.kernels.jit.workers import (
    ParallelState,
    choose_chunk_count,
    choose_fixed_chunk_count,
    create_parallel_task,
    get_chunk_range,
    run_parallel_for,
)
from riata.kernels.linalg import (
    clear_lower_rows,
    compute_sum,
    fill_zeros,
    select_above_threshold,
    symmetrize_rows,
)
from riata.kernels.matrices import Costs, compute_unpacked_hessian_product
from riata.kernels.matrices.compressed import (
    CompressedMatrix,
    add_scaled_line,
    bisect_line,
    compute_line_dot,
    convert_rows_to_csr,
    count_nonzeros,
)
from riata.utils.typing import FloatArray, IndexArray

SPARSE_FACTOR_SIZE = 360  # columns; a larger factor is no faster than descent, and larger than X
SCREENING_BLOCK_SIZE = 64  # consecutive columns in one chunk
MAX_SHORT_ROW_LENGTH = 12  # up to this mean length, one flat loop avoids mispredicted row ends


@pass_by_pointer
class SparseColumns(NamedTuple):
    """A sparse matrix and the scratch of one fit."""

    by_column: CompressedMatrix
    by_length: CompressedMatrix  # the columns, possibly sorted by length for branch prediction
    by_length_positions: IndexArray  # of each column in `by_length`
    products: FloatArray  # scratch: one value per column
    packed: CompressedMatrix  # scratch: the CSR copy that `pack_columns` makes
    packed_rows: IndexArray  # the row of each value in `packed`, if the rows are short
    packed_columns: IndexArray  # the number of packed columns, then their indices
    dense_column: FloatArray  # scratch: one value per row, all zero between operations
    chunk_products: FloatArray  # scratch: a Hessian product for each chunk but the first
    parallel_state: ParallelState


@implements(matrices.get_row_block_size, SparseColumns)
def _get_row_block_size(matrix: SparseColumns, count: int) -> int:
    return len(matrix.dense_column)


@implements(matrices.add_matvec, SparseColumns, vectorize=False)
def _add_matvec(
    matrix: SparseColumns,
    indices: IndexArray,
    coef: FloatArray,
    count: int,
    row_start: int,
    out: FloatArray,
) -> None:
    for a in range(count):
        add_scaled_line(matrix.by_column, indices[a], coef[a], out)


@implements(matrices.compute_rmatvec, SparseColumns, vectorize=False)
def _compute_rmatvec(
    matrix: SparseColumns,
    indices: IndexArray,
    count: int,
    row_start: int,
    vector: FloatArray,
    out: FloatArray,
) -> None:
    work = count_nonzeros(matrix.by_column, indices, count)
    chunk_count = choose_chunk_count(matrix.parallel_state, work)
    task = _create_rmatvec_task(matrix.by_column, indices, count, vector, out)
    run_parallel_for(matrix.parallel_state, chunk_count, task)


@scalar_kernel
def _compute_rmatvec_chunk(
    columns: CompressedMatrix,
    indices: IndexArray,
    count: int,
    vector: FloatArray,
    out: FloatArray,
    chunk_index: int,
    chunk_count: int,
) -> None:
    for start in range(8 * chunk_index, count, 8 * chunk_count):
        for a in range(start, min(start + 8, count)):
            out[a] = compute_line_dot(columns, indices[a], vector)


@implements(matrices.screen_columns, SparseColumns)
def _screen_columns(
    matrix: SparseColumns,
    output_index: int,
    vector: FloatArray,
    center: FloatArray,
    thresholds: FloatArray,
    l1_weight: float,
    indices: IndexArray,
    bounds: FloatArray,
) -> int:
    total = compute_sum(vector)
    columns = matrix.by_length
    chunk_count = choose_chunk_count(matrix.parallel_state, float(len(columns.values)))
    task = _create_all_dots_task(columns, vector, matrix.products)
    run_parallel_for(matrix.parallel_state, chunk_count, task)
    task = _create_bounds_task(matrix, center, total, bounds)
    run_parallel_for(matrix.parallel_state, chunk_count, task)
    return select_above_threshold(bounds, thresholds, l1_weight, len(center), indices)


@scalar_kernel
def _compute_all_dots_chunk(
    columns: CompressedMatrix,
    vector: FloatArray,
    out: FloatArray,
    chunk_index: int,
    chunk_count: int,
) -> None:
    size = SCREENING_BLOCK_SIZE
    for start in range(size * chunk_index, len(out), size * chunk_count):
        for j in range(np.uint32(start), np.uint32(min(start + size, len(out)))):
            out[j] = compute_line_dot(columns, j, vector)


@kernel
def _compute_bounds_chunk(
    matrix: SparseColumns,
    center: FloatArray,
    total: float,
    bounds: FloatArray,
    chunk_index: int,
    chunk_count: int,
) -> None:
    start, stop = get_chunk_range(len(center), chunk_index, chunk_count)
    for j in range(np.uint32(start), np.uint32(stop)):
        bounds[j] = abs(matrix.products[matrix.by_length_positions[j]] - center[j] * total)


@implements(matrices.compute_column_dot, SparseColumns, vectorize=False)
def _compute_column_dot(matrix: SparseColumns, column: int, vector: FloatArray) -> float:
    return compute_line_dot(matrix.by_column, column, vector)


@implements(matrices.compute_weighted_column_dot, SparseColumns, vectorize=False)
def _compute_weighted_column_dot(
    matrix: SparseColumns, column: int, weight: FloatArray, vector: FloatArray
) -> float:
    values, rows, indptr = matrix.by_column
    total = 0.0
    for k in range(indptr[column], indptr[1:][column]):
        total += values[k] * weight[rows[k]] * vector[rows[k]]
    return total


@implements(matrices.gather_column, SparseColumns, vectorize=False)
def _gather_column(matrix: SparseColumns, column: int, rows: IndexArray, out: FloatArray) -> None:
    values, stored_rows, indptr = matrix.by_column
    start = stop = np.int64(bisect_line(matrix.by_column, column, rows[0]))
    column_stop = np.int64(indptr[1:][column])
    while stop < column_stop and stored_rows[stop] <= rows[-1]:
        matrix.dense_column[stored_rows[stop]] = values[stop]
        stop += 1
    for i in range(len(rows)):
        out[i] = matrix.dense_column[rows[i]]
    for k in range(start, stop):
        matrix.dense_column[stored_rows[k]] = 0.0


@implements(matrices.add_weighted_column, SparseColumns, vectorize=False)
def _add_weighted_column(
    matrix: SparseColumns, column: int, scale: float, weight: FloatArray, out: FloatArray
) -> None:
    values, rows, indptr = matrix.by_column
    for k in range(indptr[column], indptr[1:][column]):
        out[rows[k]] += scale * values[k] * weight[rows[k]]


@implements(matrices.compute_column_sums, SparseColumns, vectorize=False)
def _compute_column_sums(
    matrix: SparseColumns, column: int, weight: FloatArray
) -> tuple[float, float]:
    values, rows, indptr = matrix.by_column
    total = square_sum = 0.0
    for k in range(indptr[column], indptr[1:][column]):
        total += values[k] * weight[rows[k]]
        square_sum += values[k] * weight[rows[k]] * values[k]
    return total, square_sum


@implements(matrices.estimate_costs, SparseColumns, vectorize=False)
def _estimate_costs(matrix: SparseColumns, indices: IndexArray, count: int) -> Costs:
    n = len(matrix.dense_column)
    nnz = count_nonzeros(matrix.by_column, indices, count)
    gram_cost = nnz * (8 + 0.6 * nnz / n) + count * count
    return 2.0 * count + 0.6 * nnz + 0.2 * n, gram_cost, SPARSE_FACTOR_SIZE


@implements(matrices.pack_columns, SparseColumns, vectorize=False)
def _pack_columns(matrix: SparseColumns, indices: IndexArray, count: int) -> bool:
    """Copy these columns to `matrix.packed`, if they fit and are not there already."""
    nnz = count_nonzeros(matrix.by_column, indices, count)
    if nnz > len(matrix.packed.values):
        return False
    packed_columns = matrix.packed_columns
    is_unchanged = count == packed_columns[0]
    for a in range(count):
        is_unchanged = is_unchanged and packed_columns[a + 1] == indices[a]
        packed_columns[a + 1] = indices[a]
    packed_columns[0] = count
    if is_unchanged:
        return True
    has_short_rows = nnz <= MAX_SHORT_ROW_LENGTH * len(matrix.dense_column)
    chunk_count = choose_chunk_count(matrix.parallel_state, nnz - 10.0 * count)
    task = _create_pack_task(matrix, indices, count, has_short_rows)
    run_parallel_for(matrix.parallel_state, chunk_count, task)
    return True


@scalar_kernel
def _pack_chunk(
    matrix: SparseColumns,
    indices: IndexArray,
    count: int,
    has_short_rows: bool,
    chunk_index: int,
    chunk_count: int,
) -> None:
    start, stop = get_chunk_range(len(matrix.dense_column), chunk_index, chunk_count)
    rows = matrix.packed_rows if has_short_rows else matrix.packed_rows[:0]
    convert_rows_to_csr(matrix.by_column, indices, count, start, stop, matrix.packed, rows)


@implements(matrices.compute_weighted_gram, SparseColumns, vectorize=False)
def _compute_weighted_gram(
    matrix: SparseColumns,
    indices: IndexArray,
    start: int,
    count: int,
    weight: FloatArray,
    mean: FloatArray,
    out: FloatArray,
) -> None:
    """Multiply each column with blocks of columns that are as wide as `matrix.packed` allows."""
    block_start = 0
    clear_lower_rows(out, start, count)
    while block_start < count and start < count:
        width = count - block_start
        while not matrices.pack_columns(matrix, indices[block_start:], width):
            width = (width + 1) // 2
        for a in range(max(start, block_start), count):
            _add_packed_products(matrix, indices[a], weight, a - block_start, out[a][block_start:])
        block_start += width
    weight_sum = compute_sum(weight)
    for a in range(start, count):
        for b in range(a + 1):
            out[a, b] -= weight_sum * mean[a] * mean[b]
    symmetrize_rows(out, start, count)


@scalar_kernel
def _add_packed_products(
    matrix: SparseColumns, column: int, weight: FloatArray, last_index: int, out: FloatArray
) -> None:
    """Add the column's weighted products with the packed columns 0 to `last_index` to `out`."""
    values, rows, indptr = matrix.by_column
    packed = matrix.packed
    for k in range(indptr[column], indptr[1:][column]):
        scale = values[k] * weight[rows[k]]
        for i in range(packed.indptr[rows[k]], packed.indptr[1:][rows[k]]):
            if packed.indices[i] > last_index:
                break
            out[packed.indices[i]] += scale * packed.values[i]


@implements(matrices.compute_hessian_product, SparseColumns, vectorize=False)
def _compute_hessian_product(
    matrix: SparseColumns,
    is_packed: bool,
    indices: IndexArray,
    count: int,
    weight: FloatArray,
    predictor_mean: float,
    vector: FloatArray,
    predictor: FloatArray,
    out: FloatArray,
) -> None:
    if not is_packed:
        compute_unpacked_hessian_product(
            matrix, indices, count, weight, predictor_mean, vector, predictor, out
        )
        return
    parallel_state = matrix.parallel_state
    work = 0.8 * matrix.packed.indptr[-1]
    chunk_count = choose_fixed_chunk_count(parallel_state, work, len(matrix.chunk_products) + 1)
    task = _create_product_task(matrix, count, weight, predictor_mean, vector, predictor, out)
    run_parallel_for(parallel_state, chunk_count, task)
    for k in range(chunk_count - 1):
        products = matrix.chunk_products[k]
        for a in range(count):
            out[a] += products[a]


@scalar_kernel
def _compute_hessian_product_chunk(
    matrix: SparseColumns,
    count: int,
    weight: FloatArray,
    predictor_mean: float,
    vector: FloatArray,
    predictor: FloatArray,
    out: FloatArray,
    chunk_index: int,
    chunk_count: int,
) -> None:
    values, columns, indptr = matrix.packed
    rows = matrix.packed_rows
    row_start, row_stop = get_chunk_range(len(weight), chunk_index, chunk_count)
    out = matrix.chunk_products[chunk_index - 1] if chunk_index else out
    fill_zeros(out, count)
    if indptr[-1] > MAX_SHORT_ROW_LENGTH * len(weight):
        for i in range(row_start, row_stop):
            if weight[i] != 0:
                scale = weight[i] * (compute_line_dot(matrix.packed, i, vector) - predictor_mean)
                add_scaled_line(matrix.packed, i, scale, out)
        return
    block = predictor[row_start:row_stop]
    block_weight = weight[row_start:]
    for i in range(len(block)):
        block[i] = -predictor_mean
    for k in range(indptr[row_start], indptr[row_stop]):
        predictor[rows[k]] += values[k] * vector[columns[k]]
    for i in range(len(block)):
        block[i] *= block_weight[i]
    for k in range(indptr[row_start], indptr[row_stop]):
        out[columns[k]] += values[k] * predictor[rows[k]]


_create_rmatvec_task = create_parallel_task(_compute_rmatvec_chunk)
_create_all_dots_task = create_parallel_task(_compute_all_dots_chunk)
_create_bounds_task = create_parallel_task(_compute_bounds_chunk)
_create_pack_task = create_parallel_task(_pack_chunk)
_create_product_task = create_parallel_task(_compute_hessian_product_chunk)
