"""Allocation, and row access to dense or sparse matrices of any layout."""

from collections.abc import Iterator
from ctypes import addressof, c_char
from typing import TypeGuard

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from riata.utils.typing import FloatArray, IndexArray, Matrix, SparseMatrix

EPSILON = float(np.finfo(np.float64).eps)
BLOCK_SIZE = 250_000  # elements of a temporary array
ALLOCATION_MARGIN = 64  # elements
CSC_SLICE_COUNT = 32


def is_sparse(X: object) -> TypeGuard[SparseMatrix]:
    """Return whether X is a SciPy sparse array or matrix."""
    return scipy.sparse.issparse(X)


def create_readonly_view[T: np.generic](array: NDArray[T]) -> NDArray[T]:
    """Return a read-only view, so that kernels need one signature for all input arrays."""
    view = array.view()
    view.flags.writeable = False
    return view


def allocate_aligned(shape: tuple[int, int]) -> FloatArray:
    """Return an uninitialized array that starts on a cache line, with a margin on both sides.

    A vectorized loop sums in another order if its output is adjacent to an input. The margins
    prevent that, so results do not depend on the addresses that the allocator returns.
    """
    size = shape[0] * shape[1]
    buffer = np.empty(size + 2 * ALLOCATION_MARGIN + 8)
    start = ALLOCATION_MARGIN + -addressof(c_char.from_buffer(buffer.data)) % 64 // 8
    return buffer[start : start + size].reshape(shape)


def compute_padded_length(length: int) -> int:
    """Round up to an odd number of cache lines, so that rows do not compete for cache sets."""
    return (length + 8) // 8 * 8 | 8


def sum_by_group(groups: IndexArray, values: FloatArray, group_count: int) -> FloatArray:
    """Return the sum of `values` for each group index below `group_count`."""
    return np.asarray(np.bincount(groups, values, group_count), np.float64)


def sum_rows_by_group(groups: IndexArray, rows: FloatArray, group_count: int) -> FloatArray:
    """Apply `sum_by_group` to each row."""
    sums = [sum_by_group(groups, row, group_count) for row in rows]
    return np.reshape(sums, (len(rows), group_count))


def take_rows(X: Matrix, rows: IndexArray) -> Matrix:
    """Return a copy of the rows in the memory layout of X."""
    is_column_major = isinstance(X, np.ndarray) and X.flags.f_contiguous
    return X.T.take(rows, axis=1).T if is_column_major else X[rows]


def get_dense_rows(X: Matrix, rows: slice | IndexArray) -> FloatArray:
    """Return the rows as dense float64, without a copy where possible."""
    block = X[rows]
    return np.asarray(block.toarray() if is_sparse(block) else block, np.float64)


def iter_dense_blocks(
    X: Matrix, rows: slice, block_row_count: int
) -> Iterator[tuple[slice, FloatArray]]:
    """Yield each block of at most `block_row_count` of `rows`, and its dense float64 values."""
    is_csc = is_sparse(X) and X.format == "csc"
    # A row slice of a CSC matrix reads all of it, so take few slices and convert each to CSR.
    blocks_per_slice = 1 + X.shape[0] // (CSC_SLICE_COUNT * block_row_count) if is_csc else 1
    slice_row_count = block_row_count * blocks_per_slice
    for slice_start in range(rows.start, rows.stop, slice_row_count):
        row_slice = X[slice_start : min(slice_start + slice_row_count, rows.stop)]
        if is_sparse(row_slice):
            row_slice = row_slice.tocsr()
        for start in range(0, row_slice.shape[0], block_row_count):
            block = get_dense_rows(row_slice, slice(start, start + block_row_count))
            yield slice(slice_start + start, slice_start + start + len(block)), block


def iter_product_blocks(
    X: Matrix, rows: IndexArray, support: IndexArray, coefs: FloatArray
) -> Iterator[tuple[IndexArray, FloatArray]]:
    """Yield each block of `rows`, and `coefs @ X[block, support].T`."""
    submatrix = X[rows][:, support].tocsr() if is_sparse(X) else None
    values_per_row = len(coefs) + (len(support) if submatrix is None else 0)
    block_row_count = max(64, BLOCK_SIZE // 2 // values_per_row)
    for start in range(0, len(rows), block_row_count):
        block = rows[start : start + block_row_count]
        if submatrix is not None:
            yield block, (submatrix[start : start + block_row_count] @ coefs.T).T
        elif 2 * len(support) > X.shape[1]:
            yield block, coefs @ take_rows(X, block).T[support]
        elif X.flags.f_contiguous:
            yield block, coefs @ X.T.take(support[:, None] * len(X) + block)
        else:
            yield block, coefs @ X[np.ix_(block, support)].T
