"""The Hessian of a MultiOutputMatrix, as a sum over pairs of blocks.

A row's Hessian, diag(c) - c c' / sum(c), is a sum over pairs of classes k, l: c_k c_l / sum(c)
times the squared difference of their predictors. Few classes are probable in any one row, so most
of those weights are negligible. An approximate Hessian omits them; gradients stay exact.
"""

from typing import NamedTuple

import numpy as np

from riata.kernels import matrices
from riata.kernels.jit import kernel, pass_by_pointer, scalar_kernel
from riata.kernels.jit.workers import choose_chunk_count, run_parallel_for
from riata.kernels.linalg import MULTIPLY_COST, clear_lower_rows, create_lower_products_task
from riata.kernels.matrices.dense import DenseColumns
from riata.kernels.matrices.sparse import SparseColumns
from riata.utils.typing import FloatArray, IndexArray

type BaseMatrix = DenseColumns | SparseColumns

MIN_PARALLEL_COLUMN_COUNT = 100  # fewer take longer to reach another core than to multiply


@pass_by_pointer
class BlockPairs(NamedTuple):
    """The state of the sum over pairs. All fields but the first two are scratch."""

    cutoffs: FloatArray  # each block's negligible weight
    mean_row_count: FloatArray  # one element: the rows per pair in the last Hessian
    column_blocks: IndexArray  # of each column of the Hessian
    positions: IndexArray  # in the Hessian, of the current pair's columns
    identity_indices: IndexArray  # 0, 1, 2, ...
    rows: IndexArray  # of the current pair
    packed: FloatArray  # its columns on a block of those rows
    products: FloatArray  # its term of the Hessian


@scalar_kernel
def select_pair_columns(
    pairs: BlockPairs, block: int, other_block: int, start: int, count: int
) -> tuple[int, int]:
    """List the columns of two blocks. Return how many precede `start`, and the total."""
    column_blocks = pairs.column_blocks
    pair_start = size = 0
    for a in range(count):
        pairs.positions[size] = a
        size += (column_blocks[a] == block) | (column_blocks[a] == other_block)
        pair_start = size if a < start else pair_start
    return pair_start, size


@scalar_kernel
def select_pair_rows(
    weight: FloatArray,
    probabilities: FloatArray,
    cutoff: float,
    rows: IndexArray,
    sqrt_weight: FloatArray,
) -> int:
    """List the rows with `weight * probabilities > cutoff`, and that product's square root."""
    count = 0
    for i in range(len(probabilities)):
        rows[count] = i
        pair_weight = sqrt_weight[count] = weight[i] * probabilities[i]
        count += pair_weight > cutoff
    for i in range(count):
        sqrt_weight[i] = np.sqrt(sqrt_weight[i])
    return count


@scalar_kernel
def add_pair_products(
    base: BaseMatrix,
    block_width: int,
    pairs: BlockPairs,
    indices: IndexArray,
    block: int,
    start: int,
    size: int,
    sqrt_weight: FloatArray,
    out: FloatArray,
) -> None:
    """Add the products of the selected columns on the selected rows to `out`.

    The columns of `block` have a positive sign, and those of the other block a negative one.
    """
    packed = pairs.packed
    positions = pairs.positions
    clear_lower_rows(pairs.products, start, size)
    for row_start in range(0, len(sqrt_weight), packed.shape[1]):
        row_count = min(packed.shape[1], len(sqrt_weight) - row_start)
        rows = pairs.rows[row_start : row_start + row_count]
        for a in range(size):
            sign = 1.0 if pairs.column_blocks[positions[a]] == block else -1.0
            column = indices[positions[a]] % block_width
            _pack_column(base, column, block_width, rows, sqrt_weight[row_start:], sign, packed[a])
        work = MULTIPLY_COST * (size - start - MIN_PARALLEL_COLUMN_COUNT) * size * row_count
        task = create_lower_products_task(
            packed, pairs.identity_indices, start, size, 0, row_count, pairs.products
        )
        run_parallel_for(base.parallel_state, choose_chunk_count(base.parallel_state, work), task)
    for a in range(start, size):
        row = out[positions[a]]
        products = pairs.products[a]
        for b in range(a + 1):
            row[positions[b]] += products[b]


@kernel
def _pack_column(
    base: BaseMatrix,
    column: int,
    block_width: int,
    rows: IndexArray,
    sqrt_weight: FloatArray,
    sign: float,
    out: FloatArray,
) -> None:
    is_intercept = column == block_width - 1
    if not is_intercept:
        matrices.gather_column(base, column, rows, out)
    for i in range(len(rows)):
        out[i] = sign * sqrt_weight[i] * (1.0 if is_intercept else out[i])
