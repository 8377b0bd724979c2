"""Dense vector and matrix routines on the rows of C-ordered arrays.

They process several rows at a time, so that each load feeds several multiplications. An incomplete
last tile repeats its last row (see `get_tile_indices`), which compiles faster than a second loop.
"""

import numpy as np
from numpy.typing import NDArray

from riata.kernels.jit import entry_point, kernel, scalar_kernel
from riata.kernels.jit.simd import add_scaled_rows, compute_dots
from riata.kernels.jit.workers import (
    ParallelState,
    choose_chunk_count,
    create_parallel_task,
    get_chunk_range,
    run_parallel_for,
)
from riata.utils.typing import FloatArray, IndexArray

type TileIndices = tuple[int, int, int, int]
type Tile = tuple[tuple[float, ...], ...]

READ_COST = 0.12  # estimated nanoseconds to read one matrix element
MULTIPLY_COST = 0.045  # estimated nanoseconds for one product in a tile
PANEL_SIZE = 36  # rows of a panel in `add_panel_products`: whole tiles, which stay in cache


@kernel
def get_tile_indices(start: int, stop: int) -> TileIndices:
    """Return four consecutive indices from `start`, clipped to `stop - 1`."""
    last = stop - 1
    return min(start, last), min(start + 1, last), min(start + 2, last), min(start + 3, last)


@kernel
def gather_tile_indices(indices: IndexArray, start: int, stop: int) -> TileIndices:
    """Return the elements of `indices` at `get_tile_indices(start, stop)`."""
    a, b, c, d = get_tile_indices(start, stop)
    return indices[a], indices[b], indices[c], indices[d]


@scalar_kernel
def compute_reciprocal(value: float) -> float:
    """Return 1 / value without fast-math flags, under which x * (1 / y) would become x / y."""
    return 1 / value


@kernel
def compute_sum(vector: FloatArray) -> float:
    total = 0.0
    for i in range(len(vector)):
        total += vector[i]
    return total


@kernel
def compute_dot(left: FloatArray, right: FloatArray, length: int) -> float:
    return compute_dots(left, (0,), 0, right, (0,), 0, length)[0][0]


@scalar_kernel
def select_above_threshold(
    values: FloatArray, thresholds: FloatArray, scale: float, length: int, indices: IndexArray
) -> int:
    """Write each j with `values[j] > scale * thresholds[j]` to `indices`. Return their count."""
    count = np.uint32(0)
    for j in range(length):
        indices[count] = j
        count = np.uint32(count + (values[j] > scale * thresholds[j]))
    return np.int64(count)  # type: ignore[return-value]


@scalar_kernel
def add_row_combination(
    array: FloatArray,
    indices: IndexArray,
    scales: FloatArray,
    count: int,
    offset: int,
    out: FloatArray,
    chunk_index: int,
    chunk_count: int,
) -> None:
    """Add the sum of `scales[k] * array[indices[k], offset:]` over k < count to `out`."""
    start, stop = get_chunk_range(len(out), chunk_index, chunk_count)
    for k in range(0, count, 8):
        rows = gather_tile_indices(indices, k, count) + gather_tile_indices(indices, k + 4, count)
        factors = _get_tile_scales(scales, k, count) + _get_tile_scales(scales, k + 4, count)
        add_scaled_rows(array, rows, offset + start, out, (0,), start, factors, stop - start)


@scalar_kernel
def _get_tile_scales(scales: FloatArray, k: int, count: int) -> tuple[float, ...]:
    return (
        scales[k] if k < count else 0.0,
        scales[k + 1] if k + 1 < count else 0.0,
        scales[k + 2] if k + 2 < count else 0.0,
        scales[k + 3] if k + 3 < count else 0.0,
    )


@scalar_kernel
def compute_row_dots(
    parallel_state: ParallelState,
    array: FloatArray,
    indices: IndexArray,
    count: int,
    offset: int,
    vector: FloatArray,
    out: FloatArray,
) -> None:
    """Set `out[k] = array[indices[k], offset:] . vector` for k < count."""
    chunk_count = choose_chunk_count(parallel_state, READ_COST * count * len(vector))
    task = _create_row_dots_task(array, indices, count, offset, vector, out)
    run_parallel_for(parallel_state, chunk_count, task)


@scalar_kernel
def _compute_row_dots_chunk(
    array: FloatArray,
    indices: IndexArray,
    count: int,
    offset: int,
    vector: FloatArray,
    out: FloatArray,
    chunk_index: int,
    chunk_count: int,
) -> None:
    start, stop = get_chunk_range(count, chunk_index, chunk_count)
    for k in range(start, stop, 8):
        rows = gather_tile_indices(indices, k, count) + gather_tile_indices(indices, k + 4, count)
        dots = compute_dots(vector, (0,), 0, array, rows, offset, len(vector))[0]
        for i in range(min(8, count - k)):
            out[k + i] = dots[i]


@scalar_kernel
def add_panel_products(
    panel: NDArray[np.floating],
    panel_offset: int,
    panel_size: int,
    array: NDArray[np.floating],
    indices: IndexArray,
    offset: int,
    length: int,
    out: FloatArray,
    start: int,
    chunk_index: int,
    chunk_count: int,
) -> None:
    """Add `panel[k, panel_offset:] . array[indices[b], offset:]` to `out[start + k, b]`.

    That is for k < panel_size and b <= start + k. The panel should fit in cache.
    """
    stop = start + panel_size
    for b in range(0, stop, 4):
        if b // 8 % chunk_count != chunk_index:
            continue
        rows = gather_tile_indices(indices, b, stop)
        for k in range(max(b - start, 0), panel_size, 3):
            panel_rows = get_tile_indices(k, panel_size)[:3]
            tile = compute_dots(panel, panel_rows, panel_offset, array, rows, offset, length)
            add_tile(tile, start + k, stop, b, out)


@scalar_kernel
def add_tile(tile: Tile, row_start: int, row_stop: int, column_start: int, out: FloatArray) -> None:
    """Add the part of a 3 x 4 tile that is in the lower triangle and above `row_stop` to `out`."""
    for r in range(min(3, row_stop - row_start)):
        for c in range(min(4, row_start + r + 1 - column_start)):
            out[np.uint32(row_start + r), np.uint32(column_start + c)] += tile[r][c]


@scalar_kernel
def add_lower_products(
    packed: NDArray[np.floating],
    identity_indices: IndexArray,
    start: int,
    stop: int,
    offset: int,
    length: int,
    out: FloatArray,
    chunk_index: int,
    chunk_count: int,
) -> None:
    """Add `packed[a, offset:] . packed[b, offset:]` to `out[a, b]`.

    That is for start <= a < stop and b <= a. `identity_indices` is 0, 1, 2, ...
    """
    for panel_start in range(start, stop, PANEL_SIZE):
        add_panel_products(
            packed[panel_start:],
            offset,
            min(PANEL_SIZE, stop - panel_start),
            packed,
            identity_indices,
            offset,
            length,
            out,
            panel_start,
            chunk_index,
            chunk_count,
        )


@entry_point
def add_row_products(
    columns: FloatArray,
    column_indices: IndexArray,
    row_indices: IndexArray,
    center: FloatArray,
    scale: FloatArray,
    packed: FloatArray,
    identity_indices: IndexArray,
    out: FloatArray,
) -> None:
    """Add Z Z' to `out`, where Z is `(X - center) * scale` on the listed rows and columns.

    `columns` is X'. `center` and `scale` correspond to `column_indices`. `packed` is scratch for
    some columns of Z, and `identity_indices` is 0, 1, 2, ...
    """
    row_count = len(row_indices)
    for start in range(0, len(column_indices), packed.shape[1]):
        width = min(packed.shape[1], len(column_indices) - start)
        for k in range(width):
            x = columns[column_indices[start + k]]
            column_center = center[start + k]
            column_scale = scale[start + k]
            for i in range(row_count):
                packed[i, k] = (x[row_indices[i]] - column_center) * column_scale
        add_lower_products(packed, identity_indices, 0, row_count, 0, width, out, 0, 1)
    symmetrize_rows(out, 0, row_count)


@kernel
def fill_zeros(vector: FloatArray, length: int) -> None:
    for i in range(length):
        vector[i] = 0.0


@kernel
def clear_lower_rows(matrix: FloatArray, start: int, stop: int) -> None:
    """Set rows `start` to `stop` of the lower triangle to zero."""
    for a in range(start, stop):
        fill_zeros(matrix[a], a + 1)


@kernel
def symmetrize_rows(matrix: FloatArray, start: int, stop: int) -> None:
    """Copy rows `start` to `stop` of the lower triangle to the upper, in cache-sized blocks."""
    for block_start in range(start, stop, 16):
        block_stop = min(block_start + 16, stop)
        for b in range(block_stop):
            row = matrix[b]
            for a in range(max(block_start, b + 1), block_stop):
                row[a] = matrix[a, b]


_create_row_dots_task = create_parallel_task(_compute_row_dots_chunk)
create_row_combination_task = create_parallel_task(add_row_combination)
create_panel_products_task = create_parallel_task(add_panel_products)
create_lower_products_task = create_parallel_task(add_lower_products)
