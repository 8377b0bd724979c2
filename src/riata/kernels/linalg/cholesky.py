"""A Cholesky factor with updates (appended rows) and downdates (removed rows).

Invariant: with L the first `size` rows of `factor.lower`, L L' is the standardized Hessian of the
entries in `factor.active_entries`, plus their `diagonal_shift` on the diagonal.
"""

import numpy as np

from riata.kernels.jit import force_inline_kernel, kernel, scalar_kernel
from riata.kernels.jit.simd import add_scaled_rows, compute_dots
from riata.kernels.jit.workers import choose_chunk_count, create_parallel_task, run_parallel_for
from riata.kernels.linalg import MULTIPLY_COST, TileIndices, compute_dot, get_tile_indices
from riata.kernels.state import Entry, HessianFactor, Records
from riata.utils.typing import FloatArray

# Limits on a squared pivot, relative to its diagonal element.
DEPENDENCE_TOL = 1e-11  # below this, the column is in the span of the previous ones
MIN_PIVOT = 1e-15
BLOCK_SIZE = 24  # new rows that are solved in one pass over the factor


@kernel
def solve_lower(lower: FloatArray, start: int, size: int, vector: FloatArray) -> None:
    """Replace `vector` by inverse(L) vector. The elements before `start` are solved already."""
    for row_start in range(start, size, 4):
        rows = get_tile_indices(row_start, size)
        partial_sums = compute_dots(vector, (0,), 0, lower, rows, 0, row_start)[0]
        _solve_diagonal_tile(lower, row_start, min(row_start + 4, size), partial_sums, vector)


@kernel
def _get_unsigned_indices(start: int) -> tuple[np.uint32, ...]:
    return np.uint32(start), np.uint32(start + 1), np.uint32(start + 2), np.uint32(start + 3)


@scalar_kernel
def _solve_diagonal_tile(
    lower: FloatArray, start: int, stop: int, sums: tuple[float, ...], vector: FloatArray
) -> None:
    """Forward-substitute up to four rows, given their `sums` over the columns before `start`."""
    if stop - start == 4:
        a, b, c, d = _get_unsigned_indices(start)
        xa = (vector[a] - sums[0]) * (1 / lower[a, a])
        xb = (vector[b] - sums[1] - lower[b, a] * xa) * (1 / lower[b, b])
        xc = (vector[c] - sums[2] - lower[c, a] * xa - lower[c, b] * xb) * (1 / lower[c, c])
        xd = vector[d] - sums[3] - lower[d, a] * xa - lower[d, b] * xb - lower[d, c] * xc
        xd *= 1 / lower[d, d]
        vector[a], vector[b], vector[c], vector[d] = xa, xb, xc, xd
        return
    for i in range(start, stop):
        value = vector[i] - sums[i - start]
        for k in range(start, i):
            value -= lower[i, k] * vector[k]
        vector[i] = value / lower[i, i]


@scalar_kernel
def solve_upper(lower: FloatArray, size: int, vector: FloatArray) -> None:
    """Replace `vector` by inverse(L') vector."""
    tiled_size = size - size % 4
    for i in range(size - 1, tiled_size - 1, -1):
        value = vector[i] = vector[i] / lower[i, i]
        add_scaled_rows(lower, (i,), 0, vector, (0,), 0, (-value,), i)
    for start in range(tiled_size - 4, -1, -4):
        a, b, c, d = rows = _get_unsigned_indices(start)
        xd = vector[d] * (1 / lower[d, d])
        xc = (vector[c] - lower[d, c] * xd) * (1 / lower[c, c])
        xb = (vector[b] - lower[d, b] * xd - lower[c, b] * xc) * (1 / lower[b, b])
        xa = vector[a] - lower[d, a] * xd - lower[c, a] * xc - lower[b, a] * xb
        xa *= 1 / lower[a, a]
        vector[a], vector[b], vector[c], vector[d] = xa, xb, xc, xd
        add_scaled_rows(lower, rows, 0, vector, (0,), 0, (-xa, -xb, -xc, -xd), start)


@kernel
def append_rows(
    factor: HessianFactor, entries: Records[Entry], size: int, stop: int, force_first: bool
) -> int:
    """Update the factor with the entries in `active_entries[size:stop]`. Return the new size.

    An entry that is linearly dependent on the active set is skipped. With `force_first`, a
    dependent first entry is appended anyway, alone and with a tiny pivot. The next step then runs
    along the null direction until an active coefficient reaches zero, which exchanges the two.
    """
    lower = factor.lower
    active_entries = factor.active_entries
    initial_size = size
    if stop > size:
        for i in range(size):
            entry = entries[active_entries[i]]
            factor.hessian_indices[i] = entry.hessian_index
            factor.inverse_scales[i] = entry.inverse_scale
    for start in range(initial_size, stop, BLOCK_SIZE):
        base_size = size
        count = min(BLOCK_SIZE, stop - start)
        for k in range(count):
            entry = entries[active_entries[start + k]]
            _copy_hessian_row(factor, entry, 0, base_size, lower[base_size + k])
        work = MULTIPLY_COST / 2 * (count - 3) * base_size * base_size
        chunk_count = choose_chunk_count(factor.parallel_state, work)
        task = _create_solve_task(lower, base_size, count)
        run_parallel_for(factor.parallel_state, chunk_count, task)
        for k in range(count):
            index = active_entries[start + k]
            row = lower[size]
            if size < base_size + k:
                for i in range(base_size):
                    row[i] = lower[base_size + k, i]
            entry = entries[index]
            _copy_hessian_row(factor, entry, base_size, size, row)
            solve_lower(lower, base_size, size, row)
            raw_diagonal = factor.hessian[entry.hessian_index, entry.hessian_index]
            diagonal = raw_diagonal * entry.inverse_scale * entry.inverse_scale
            diagonal += entry.diagonal_shift
            squared_pivot = diagonal - compute_dot(row, row, size)
            is_dependent = not squared_pivot > DEPENDENCE_TOL * diagonal
            if is_dependent and not (force_first and start + k == initial_size):
                entry.is_active = False
                continue
            row[size] = np.sqrt(max(abs(squared_pivot), MIN_PIVOT * diagonal, 1e-300))
            active_entries[size] = index
            factor.hessian_indices[size] = entry.hessian_index
            factor.inverse_scales[size] = entry.inverse_scale
            entry.is_active = True
            size += 1
            if is_dependent:
                return size
    return size


@scalar_kernel
def _copy_hessian_row(
    factor: HessianFactor, entry: Entry, start: int, stop: int, out: FloatArray
) -> None:
    """Write the standardized Hessian between `entry` and rows `start` to `stop` of the factor."""
    row = factor.hessian[entry.hessian_index]
    inverse_scale = entry.inverse_scale
    for i in range(np.uint32(start), np.uint32(stop)):
        out[i] = row[factor.hessian_indices[i]] * inverse_scale * factor.inverse_scales[i]


@kernel
def _solve_new_rows(
    lower: FloatArray, size: int, count: int, chunk_index: int, chunk_count: int
) -> None:
    """Apply `solve_lower` to the `count` rows below the factor, in one pass over the factor."""
    stop = size + count
    for row_start in range(0, size, 4):
        row_stop = min(row_start + 4, size)
        rows = get_tile_indices(row_start, size)
        for new_row in range(size + 3 * chunk_index, stop, 3 * chunk_count):
            new_rows = get_tile_indices(new_row, stop)[:3]
            tile = compute_dots(lower, new_rows, 0, lower, rows, 0, row_start)
            for k in range(min(3, stop - new_row)):
                _solve_diagonal_tile(lower, row_start, row_stop, tile[k], lower[new_row + k])


_create_solve_task = create_parallel_task(_solve_new_rows)


@scalar_kernel
def remove_row(
    factor: HessianFactor,
    size: int,
    index: int,
    forward_solution: FloatArray,
    cosines: FloatArray,
    sines: FloatArray,
) -> None:
    """Downdate the factor: delete row `index`, and restore the triangle by Givens rotations.

    `forward_solution` is inverse(L) v for some v. It is rotated too, so that it stays that for the
    smaller L and v. `cosines` and `sines` are scratch.
    """
    lower = factor.lower
    cosines = cosines[index:]
    sines = sines[index:]
    for start in range(index, size - 1, 4):
        stop = min(start + 4, size - 1)
        for i in range(start, stop):
            source = lower[i + 1]
            row = lower[i]
            for k in range(index):
                row[k] = source[k]
            factor.active_entries[i] = factor.active_entries[i + 1]
        rows = get_tile_indices(start, stop)
        carries = _rotate_tile(lower, rows, index, start - index, cosines, sines)
        for i in range(start, stop):
            source = lower[i + 1][index:]
            row = lower[i][index:]
            k = i - index
            carry = _rotate_row(source, row, carries[i - start], start - index, k, cosines, sines)
            row[k] = np.sqrt(carry * carry + source[k + 1] * source[k + 1])
            cosines[k] = carry / row[k]
            sines[k] = source[k + 1] / row[k]
    tail = forward_solution[index:]
    _rotate_row(tail, tail, forward_solution[index], 0, size - 1 - index, cosines, sines)


@kernel
def _rotate_row(
    source: FloatArray,
    out: FloatArray,
    carry: float,
    start: int,
    stop: int,
    cosines: FloatArray,
    sines: FloatArray,
) -> float:
    """Apply rotations `start` to `stop` to a row and shift it left by one. Return the carry."""
    for k in range(start, stop):
        value = source[k + 1]
        out[k] = cosines[k] * carry + sines[k] * value
        carry = cosines[k] * value - sines[k] * carry
    return carry


@kernel
def _rotate_tile(
    lower: FloatArray,
    rows: TileIndices,
    offset: int,
    count: int,
    cosines: FloatArray,
    sines: FloatArray,
) -> tuple[float, float, float, float]:
    """Apply `count` rotations to the four rows below `rows`, and store the results in `rows`.

    The rotations of one row form a dependency chain, so four rows are interleaved.
    """
    out_a, out_b, out_c, out_d = _get_tile_rows(lower, rows, offset)
    in_a, in_b, in_c, in_d = _get_tile_rows(lower[1:], rows, offset)
    carry_a, carry_b, carry_c, carry_d = in_a[0], in_b[0], in_c[0], in_d[0]
    for k in range(count):
        cos, sin = cosines[k], sines[k]
        a, b, c, d = in_a[k + 1], in_b[k + 1], in_c[k + 1], in_d[k + 1]
        out_a[k], carry_a = cos * carry_a + sin * a, cos * a - sin * carry_a
        out_b[k], carry_b = cos * carry_b + sin * b, cos * b - sin * carry_b
        out_c[k], carry_c = cos * carry_c + sin * c, cos * c - sin * carry_c
        out_d[k], carry_d = cos * carry_d + sin * d, cos * d - sin * carry_d
    return carry_a, carry_b, carry_c, carry_d


@force_inline_kernel
def _get_tile_rows(array: FloatArray, rows: TileIndices, offset: int) -> tuple[FloatArray, ...]:
    a, b, c, d = rows
    return array[a][offset:], array[b][offset:], array[c][offset:], array[d][offset:]


@kernel
def factorize_lower(lower: FloatArray, size: int) -> None:
    """Replace a lower triangle by its Cholesky factor. A dependent row gets a tiny pivot."""
    for start in range(0, size, BLOCK_SIZE):
        _solve_new_rows(lower, start, min(BLOCK_SIZE, size - start), 0, 1)
        for i in range(start, min(start + BLOCK_SIZE, size)):
            row = lower[i]
            solve_lower(lower, start, i, row)
            squared_pivot = row[i] - compute_dot(row, row, i)
            row[i] = np.sqrt(max(abs(squared_pivot), DEPENDENCE_TOL * row[i], 1e-300))
