"""Routines on CSC or CSR storage. A "line" is a column of a CSC matrix, or a row of a CSR matrix.

`indptr[1:][line]` stands for `indptr[line + 1]`, whose sum would be signed and tested for negative.
"""

from typing import NamedTuple

import numpy as np

from riata.kernels.jit import entry_point, scalar_kernel
from riata.utils.typing import FloatArray, IndexArray

UINT64_ONE = np.uint64(1)  # adding a signed 1 would convert a uint64


class CompressedMatrix(NamedTuple):
    """SciPy's three arrays, with sorted and unsigned indices."""

    values: FloatArray
    indices: IndexArray  # uint32
    indptr: IndexArray  # uint64


@entry_point
def compute_sparse_column_moments(
    matrix: CompressedMatrix, weight: FloatArray, mean: FloatArray, variance: FloatArray
) -> None:
    """Write each column's mean and variance under weights that sum to 1.

    A column that is constant where `weight > 0` has a variance of exactly 0.
    """
    weighted_count = 0
    for i in range(len(weight)):
        weighted_count += weight[i] > 0
    for j in range(len(mean)):
        start, stop = matrix.indptr[j], matrix.indptr[j + 1]
        shift = total = stored_weight = 0.0
        stored_count = 0
        for k in range(start, stop):
            row_weight = weight[matrix.indices[k]]
            shift = matrix.values[k] if row_weight > 0 else shift
            stored_count += row_weight > 0
            stored_weight += row_weight
            total += row_weight * matrix.values[k]
        is_full = stored_count == weighted_count
        shift = shift if is_full else total
        zeros_weight = 0.0 if is_full else max(1 - stored_weight, 0.0)
        deviation_sum = -shift * zeros_weight
        square_sum = shift * shift * zeros_weight
        for k in range(start, stop):
            deviation = matrix.values[k] - shift
            deviation_sum += weight[matrix.indices[k]] * deviation
            square_sum += weight[matrix.indices[k]] * deviation * deviation
        mean[j] = shift + deviation_sum
        variance[j] = square_sum - deviation_sum * deviation_sum


@scalar_kernel
def compute_line_dot(matrix: CompressedMatrix, line: int, vector: FloatArray) -> float:
    """Return the dot product of a line with `vector`, using two independent accumulators."""
    values, indices, indptr = matrix
    k, stop = indptr[line], indptr[1:][line]
    even = odd = 0.0
    while k + UINT64_ONE < stop:
        even += values[k] * vector[indices[k]]
        odd += values[k + UINT64_ONE] * vector[indices[k + UINT64_ONE]]
        k += UINT64_ONE + UINT64_ONE
    return even + odd + (values[k] * vector[indices[k]] if k < stop else 0.0)


@scalar_kernel
def add_scaled_line(matrix: CompressedMatrix, line: int, scale: float, out: FloatArray) -> None:
    for k in range(matrix.indptr[line], matrix.indptr[1:][line]):
        out[matrix.indices[k]] += scale * matrix.values[k]


@scalar_kernel
def count_nonzeros(matrix: CompressedMatrix, lines: IndexArray, count: int) -> float:
    """Return the number of stored values in `lines[:count]`."""
    total = np.uint64(0)
    for a in range(count):
        total += matrix.indptr[1:][lines[a]] - matrix.indptr[lines[a]]
    return float(total)


@scalar_kernel
def bisect_line(matrix: CompressedMatrix, line: int, index: int) -> int:
    """Return the position of the line's first stored value at or after `index`."""
    low, high = matrix.indptr[line], matrix.indptr[1:][line]
    while low < high:
        middle = (low + high) >> UINT64_ONE
        low, high = (middle + UINT64_ONE, high) if matrix.indices[middle] < index else (low, middle)
    return low


@scalar_kernel
def _find_row_range(
    columns: CompressedMatrix, column: int, row_start: int, row_stop: int, row_count: int
) -> tuple[int, int]:
    """Return the range of positions that a column has in rows `row_start` to `row_stop`."""
    start = bisect_line(columns, column, row_start) if row_start else columns.indptr[column]
    if row_stop < row_count:
        return start, bisect_line(columns, column, row_stop)
    return start, columns.indptr[1:][column]


@scalar_kernel
def convert_rows_to_csr(
    columns: CompressedMatrix,
    indices: IndexArray,
    count: int,
    row_start: int,
    row_stop: int,
    out: CompressedMatrix,
    out_rows: IndexArray,
) -> None:
    """Copy a row range of the columns `indices[:count]` to `out`, by a counting sort.

    Column `indices[a]` becomes column a. Disjoint row ranges can be copied concurrently. Unless
    `out_rows` is empty, it receives the row of each stored value.
    """
    cursors = out.indptr[1:]
    row_count = len(cursors)
    offset = np.uint64(0)
    for i in range(row_start, row_stop):
        cursors[i] = 0
    for a in range(count):
        start, stop = _find_row_range(columns, indices[a], row_start, row_stop, row_count)
        offset += start - columns.indptr[indices[a]]
        for k in range(start, stop):
            cursors[columns.indices[k]] += UINT64_ONE
    for i in range(row_start, row_stop):
        row_length = cursors[i]
        cursors[i] = offset
        offset += row_length
    for a in range(count):
        start, stop = _find_row_range(columns, indices[a], row_start, row_stop, row_count)
        for k in range(start, stop):
            row = columns.indices[k]
            position = cursors[row]
            cursors[row] = position + UINT64_ONE
            out.values[position] = columns.values[k]
            out.indices[position] = a
            if len(out_rows):
                out_rows[position] = row
