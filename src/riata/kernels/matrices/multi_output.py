"""The matrix for several classes or targets: block diagonal, with [X, 1] for each output.

Nothing is copied. Column k * (p + 1) + j is column j of the base matrix on block k of the rows. For
classes, the Hessian weights c couple the blocks: a row's Hessian is diag(c) - c c' / sum(c). For
several targets it is diag(c), and `probabilities` is zero.

During descent, block k of the true residual update is the stored block less `probabilities[k]`
times `residual_update_sum`. A coordinate step then writes two vectors instead of all blocks.
"""

from typing import NamedTuple

import numpy as np

from riata.kernels import matrices
from riata.kernels.jit import implements, kernel, pass_by_pointer, scalar_kernel
from riata.kernels.jit.workers import (
    choose_chunk_count,
    create_parallel_task,
    get_chunk_range,
    run_parallel_for,
)
from riata.kernels.linalg import (
    READ_COST,
    clear_lower_rows,
    compute_dot,
    compute_sum,
    symmetrize_rows,
)
from riata.kernels.matrices import Costs
from riata.kernels.matrices.block_pairs import (
    BaseMatrix,
    BlockPairs,
    add_pair_products,
    select_pair_columns,
    select_pair_rows,
)
from riata.utils.typing import FloatArray, IndexArray

PANEL_ELEMENT_COUNT = 3200
MIN_PANEL_WIDTH = 16
DESCENT_PASS_COUNT = 200  # typical passes over the working set in one Newton step by descent
NEGLIGIBLE_WEIGHT_FRACTION = 0.02  # of the mean weight of a class's pairs
MIN_APPROXIMATION_ROW_COUNT = 300


@pass_by_pointer
class MultiOutputMatrix(NamedTuple):
    """The block matrix and the scratch of one fit."""

    base: BaseMatrix
    block_width: int  # p + 1
    is_coupled: bool
    probabilities: FloatArray  # (blocks, n): c / sum(c), as of the last `set_hessian_weights`
    hessian_diagonals: FloatArray  # (blocks, n): of each row's Hessian, likewise
    residual_update_sum: FloatArray  # (n,): the sum of the stored blocks
    row_scratch: FloatArray  # (n,)
    ones: FloatArray  # (n,)
    # The results of `_sort_columns`:
    block_starts: IndexArray  # of each block in the sorted arrays, and then their length
    intercept_positions: IndexArray  # of each block's column of ones in `indices`, or -1
    sorted_columns: IndexArray  # columns of the base matrix
    sorted_positions: IndexArray  # their positions in `indices`
    column_blocks: IndexArray  # constant: the block of every column
    sorted_values: FloatArray  # scratch
    sorted_products: FloatArray  # scratch
    pairs: BlockPairs


@scalar_kernel
def _sort_columns(matrix: MultiOutputMatrix, indices: IndexArray, count: int) -> None:
    """Sort the columns by block, with a counting sort."""
    starts = matrix.block_starts
    width = matrix.block_width
    for k in range(len(starts)):
        starts[k] = 0
        matrix.intercept_positions[k] = -1
    for a in range(count):
        k = matrix.column_blocks[indices[a]]
        if indices[a] == k * width + width - 1:
            matrix.intercept_positions[k] = a
        else:
            starts[k] += 1
    for k in range(1, len(starts)):
        starts[k] += starts[k - 1]
    for a in range(count - 1, -1, -1):
        k = matrix.column_blocks[indices[a]]
        if a != matrix.intercept_positions[k]:
            position = starts[k] = np.uint32(starts[k] - 1)
            matrix.sorted_columns[position] = indices[a] - k * width
            matrix.sorted_positions[position] = a


@scalar_kernel
def _choose_tiling(matrix: MultiOutputMatrix, count: int) -> tuple[int, int]:
    """Return the size of a row block, and the number of panels of each block's columns.

    Blocks often use the same columns, so one panel stays in cache for all blocks.
    """
    block_count, n = matrix.probabilities.shape
    row_count = min(matrices.get_row_block_size(matrix.base, count), n)
    panel_width = max(PANEL_ELEMENT_COUNT // row_count, MIN_PANEL_WIDTH)
    return row_count, 1 + count // block_count // panel_width


@kernel
def _get_panel(starts: IndexArray, k: int, panel: int, panel_count: int) -> tuple[int, int]:
    """Return the start and the size of a panel of block k in the sorted arrays."""
    start, stop = get_chunk_range(starts[k + 1] - starts[k], panel, panel_count)
    return starts[k] + start, stop - start


@scalar_kernel
def _choose_block_chunk_count(matrix: MultiOutputMatrix, count: int) -> int:
    work = 0.5 * READ_COST * count * len(matrix.ones)
    return choose_chunk_count(matrix.base.parallel_state, work)


@implements(matrices.get_row_block_size, MultiOutputMatrix)
def _get_row_block_size(matrix: MultiOutputMatrix, count: int) -> int:
    return matrix.probabilities.size


@implements(matrices.add_matvec, MultiOutputMatrix, vectorize=False)
def _add_matvec(
    matrix: MultiOutputMatrix,
    indices: IndexArray,
    coef: FloatArray,
    count: int,
    row_start: int,
    out: FloatArray,
) -> None:
    _sort_columns(matrix, indices, count)
    _add_sorted_matvec(matrix, coef, count, out)


@scalar_kernel
def _add_sorted_matvec(
    matrix: MultiOutputMatrix, coef: FloatArray, count: int, out: FloatArray
) -> None:
    for a in range(matrix.block_starts[-1]):
        matrix.sorted_values[a] = coef[matrix.sorted_positions[a]]
    task = _create_matvec_task(matrix, coef, count, out)
    run_parallel_for(matrix.base.parallel_state, _choose_block_chunk_count(matrix, count), task)


@scalar_kernel
def _add_matvec_chunk(
    matrix: MultiOutputMatrix,
    coef: FloatArray,
    count: int,
    out: FloatArray,
    chunk_index: int,
    chunk_count: int,
) -> None:
    block_count, n = matrix.probabilities.shape
    row_count, panel_count = _choose_tiling(matrix, count)
    block_start = block_count * chunk_index // chunk_count
    block_stop = block_count * (chunk_index + 1) // chunk_count
    for row in range(0, n, row_count):
        for panel in range(panel_count):
            for k in range(block_start, block_stop):
                start, size = _get_panel(matrix.block_starts, k, panel, panel_count)
                row_block = out[k * n + row : k * n + min(row + row_count, n)]
                columns = matrix.sorted_columns[start:]
                values = matrix.sorted_values[start:]
                matrices.add_matvec(matrix.base, columns, values, size, row, row_block)
                if matrix.intercept_positions[k] >= 0 and panel == 0:
                    _add_constant(coef[matrix.intercept_positions[k]], row_block)


@kernel
def _add_constant(value: float, out: FloatArray) -> None:
    for i in range(len(out)):
        out[i] += value


@implements(matrices.compute_rmatvec, MultiOutputMatrix, vectorize=False)
def _compute_rmatvec(
    matrix: MultiOutputMatrix,
    indices: IndexArray,
    count: int,
    row_start: int,
    vector: FloatArray,
    out: FloatArray,
) -> None:
    _sort_columns(matrix, indices, count)
    _compute_sorted_rmatvec(matrix, count, vector, out)


@scalar_kernel
def _compute_sorted_rmatvec(
    matrix: MultiOutputMatrix, count: int, vector: FloatArray, out: FloatArray
) -> None:
    block_count, n = matrix.probabilities.shape
    task = _create_rmatvec_task(matrix, count, vector)
    run_parallel_for(matrix.base.parallel_state, _choose_block_chunk_count(matrix, count), task)
    for a in range(matrix.block_starts[-1]):
        out[matrix.sorted_positions[a]] = matrix.sorted_products[a]
    for k in range(block_count):
        if matrix.intercept_positions[k] >= 0:
            out[matrix.intercept_positions[k]] = compute_sum(vector[k * n : k * n + n])


@scalar_kernel
def _compute_rmatvec_chunk(
    matrix: MultiOutputMatrix, count: int, vector: FloatArray, chunk_index: int, chunk_count: int
) -> None:
    block_count, n = matrix.probabilities.shape
    values = matrix.sorted_values
    products = matrix.sorted_products
    row_count, panel_count = _choose_tiling(matrix, count)
    block_start = block_count * chunk_index // chunk_count
    block_stop = block_count * (chunk_index + 1) // chunk_count
    for row in range(0, n, row_count):
        for panel in range(panel_count):
            for k in range(block_start, block_stop):
                start, size = _get_panel(matrix.block_starts, k, panel, panel_count)
                row_block = vector[k * n + row : k * n + min(row + row_count, n)]
                columns = matrix.sorted_columns[start:]
                matrices.compute_rmatvec(matrix.base, columns, size, row, row_block, values[start:])
        for a in range(matrix.block_starts[block_start], matrix.block_starts[block_stop]):
            products[a] = values[a] + (products[a] if row else 0.0)


_create_matvec_task = create_parallel_task(_add_matvec_chunk)
_create_rmatvec_task = create_parallel_task(_compute_rmatvec_chunk)


@implements(matrices.pack_columns, MultiOutputMatrix)
def _pack_columns(matrix: MultiOutputMatrix, indices: IndexArray, count: int) -> bool:
    _sort_columns(matrix, indices, count)
    return True


@implements(matrices.compute_hessian_product, MultiOutputMatrix)
def _compute_hessian_product(
    matrix: MultiOutputMatrix,
    is_packed: bool,
    indices: IndexArray,
    count: int,
    weight: FloatArray,
    predictor_mean: float,
    vector: FloatArray,
    predictor: FloatArray,
    out: FloatArray,
) -> None:
    for i in range(len(predictor)):
        predictor[i] = -predictor_mean
    _add_sorted_matvec(matrix, vector, count, predictor)
    matrices.apply_loss_hessian(matrix, weight, predictor)
    _compute_sorted_rmatvec(matrix, count, predictor, out)


@implements(matrices.screen_columns, MultiOutputMatrix, vectorize=False)
def _screen_columns(
    matrix: MultiOutputMatrix,
    output_index: int,
    vector: FloatArray,
    center: FloatArray,
    thresholds: FloatArray,
    l1_weight: float,
    indices: IndexArray,
    bounds: FloatArray,
) -> int:
    block_count, n = matrix.probabilities.shape
    count = 0
    for k in range(block_count):
        offset = k * matrix.block_width
        selected_count = matrices.screen_columns(
            matrix.base,
            k,
            vector[k * n : k * n + n],
            center[: matrix.block_width - 1],
            thresholds[offset:],
            l1_weight,
            indices[count:],
            bounds[offset:],
        )
        for a in range(count, count + selected_count):
            indices[a] += offset
        count += selected_count
    return count


@implements(matrices.apply_loss_hessian, MultiOutputMatrix)
def _apply_loss_hessian(
    matrix: MultiOutputMatrix, weight: FloatArray, direction: FloatArray
) -> float:
    block_count, n = matrix.probabilities.shape
    mean = matrix.row_scratch
    if matrix.is_coupled:
        for i in range(n):
            mean[i] = 0.0
        for k in range(block_count):
            block = direction[k * n :]
            probabilities = matrix.probabilities[k]
            for i in range(n):
                mean[i] += probabilities[i] * block[i]
        for k in range(block_count):
            block = direction[k * n :]
            for i in range(n):
                block[i] -= mean[i]
    return matrices.apply_diagonal_hessian(weight, direction)


@implements(matrices.set_hessian_weights, MultiOutputMatrix)
def _set_hessian_weights(
    matrix: MultiOutputMatrix, weight: FloatArray, allow_approximation: bool
) -> None:
    block_count, n = matrix.probabilities.shape
    totals = matrix.row_scratch
    for i in range(n):
        totals[i] = 1e-300
        matrix.residual_update_sum[i] = 0.0
    for k in range(block_count):
        block = weight[k * n :]
        for i in range(n):
            totals[i] += block[i]
    is_approximate = allow_approximation and n >= MIN_APPROXIMATION_ROW_COUNT
    fraction = NEGLIGIBLE_WEIGHT_FRACTION if is_approximate else 0.0
    for k in range(block_count):
        block = weight[k * n :]
        probabilities = matrix.probabilities[k]
        diagonals = matrix.hessian_diagonals[k]
        for i in range(n):
            probabilities[i] = block[i] / totals[i]
            diagonals[i] = block[i] * max(1 - probabilities[i], 1e-16)
        matrix.pairs.cutoffs[k] = fraction * compute_sum(diagonals) / (n * (block_count - 1))


@implements(matrices.compute_weighted_gram, MultiOutputMatrix, vectorize=False)
def _compute_weighted_gram(
    matrix: MultiOutputMatrix,
    indices: IndexArray,
    start: int,
    count: int,
    weight: FloatArray,
    mean: FloatArray,
    out: FloatArray,
) -> None:
    if start == count:
        return
    block_count, n = matrix.probabilities.shape
    pairs = matrix.pairs
    width = matrix.block_width
    clear_lower_rows(out, start, count)
    for a in range(count):
        pairs.column_blocks[a] = indices[a] // width
    total_row_count = 0
    for k in range(block_count):
        for other in range(k) if matrix.is_coupled else range(k, k + 1):
            pair_start, size = select_pair_columns(pairs, k, other, start, count)
            cutoff = min(pairs.cutoffs[k], pairs.cutoffs[other])
            probabilities = matrix.probabilities[other] if matrix.is_coupled else matrix.ones
            row_count = select_pair_rows(
                weight[k * n :], probabilities, cutoff, pairs.rows, matrix.row_scratch
            )
            total_row_count += row_count
            if size > pair_start:
                sqrt_weight = matrix.row_scratch[:row_count]
                add_pair_products(
                    matrix.base, width, pairs, indices, k, pair_start, size, sqrt_weight, out
                )
    pairs_per_block = (block_count - 1) / 2 if matrix.is_coupled else block_count
    pairs.mean_row_count[0] = total_row_count / (block_count * pairs_per_block)
    symmetrize_rows(out, start, count)


@kernel
def _locate_column(matrix: MultiOutputMatrix, column: int) -> tuple[int, int, int]:
    """Return a column's block, the block's first row, and the base column or -1 for ones."""
    k = int(np.int64(matrix.column_blocks[column]))
    j = int(np.int64(column)) - k * matrix.block_width
    return k, k * len(matrix.ones), j if j < matrix.block_width - 1 else -1


@implements(matrices.compute_column_dot, MultiOutputMatrix)
def _compute_column_dot(matrix: MultiOutputMatrix, column: int, vector: FloatArray) -> float:
    k, row_start, j = _locate_column(matrix, column)
    probabilities = matrix.probabilities[k]
    update_sum = matrix.residual_update_sum
    block = vector[row_start : row_start + len(probabilities)]
    if j < 0:
        return compute_sum(block) - compute_dot(probabilities, update_sum, len(probabilities))
    product = matrices.compute_column_dot(matrix.base, j, block)
    if matrix.is_coupled:
        product -= matrices.compute_weighted_column_dot(matrix.base, j, probabilities, update_sum)
    return product


@implements(matrices.add_weighted_column, MultiOutputMatrix)
def _add_weighted_column(
    matrix: MultiOutputMatrix, column: int, scale: float, weight: FloatArray, out: FloatArray
) -> None:
    _, row_start, j = _locate_column(matrix, column)
    update_sum = matrix.residual_update_sum
    block = out[row_start : row_start + len(update_sum)]
    block_weight = weight[row_start:]
    if j < 0:
        for i in range(len(update_sum)):
            block[i] += scale * block_weight[i]
            update_sum[i] += scale * block_weight[i]
    else:
        matrices.add_weighted_column(matrix.base, j, scale, block_weight, block)
        if matrix.is_coupled:
            matrices.add_weighted_column(matrix.base, j, scale, block_weight, update_sum)


@implements(matrices.compute_column_sums, MultiOutputMatrix)
def _compute_column_sums(
    matrix: MultiOutputMatrix, column: int, weight: FloatArray
) -> tuple[float, float]:
    k, _, j = _locate_column(matrix, column)
    if j < 0:
        return 0.0, compute_sum(matrix.hessian_diagonals[k])
    return matrices.compute_column_sums(matrix.base, j, matrix.hessian_diagonals[k])


@implements(matrices.estimate_costs, MultiOutputMatrix, vectorize=False)
def _estimate_costs(matrix: MultiOutputMatrix, indices: IndexArray, count: int) -> Costs:
    _sort_columns(matrix, indices, count)
    block_count, n = matrix.probabilities.shape
    base_count = int(matrix.block_starts[block_count])
    pass_cost, _, size = matrices.estimate_costs(matrix.base, matrix.sorted_columns, base_count)
    pass_cost += block_count * n
    element_count = count * (matrix.pairs.mean_row_count[0] + 40)
    pair_cost = block_count * block_count * (0.5 * n + count)
    gram_cost = element_count * (0.03 * count + 1.5 * block_count) + pair_cost
    factor_size = count if gram_cost < DESCENT_PASS_COUNT * pass_cost else size * block_count
    return pass_cost, gram_cost, factor_size
