"""Safe screening of a dense matrix from an int8 copy, which proves most columns inactive.

A column is x = center + z + error, where z = step * codes. By Cauchy-Schwarz, z . r differs from
(x - center) . r by at most |error| |r|. The copy is an eighth of X, and all folds share it.

Most codes need not be read either. The products of each z with two earlier vectors are cached. If r
is a linear combination of those plus a remainder, the same combination of the cached products
differs from z . r by at most |z| |remainder|.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from riata.kernels.jit import (
    entry_point,
    force_inline_kernel,
    inline_kernel,
    kernel,
    pass_by_pointer,
    scalar_kernel,
)
from riata.kernels.jit.simd import compute_int8_dots, count_trailing_zeros
from riata.kernels.jit.workers import (
    ParallelState,
    choose_chunk_count,
    create_parallel_task,
    get_chunk_range,
    run_parallel_for,
)
from riata.kernels.linalg import compute_dot, compute_reciprocal, compute_sum, gather_tile_indices
from riata.utils.typing import FloatArray, IndexArray

# The range of the fraction of flagged columns above which all are read and the cache is refreshed.
MIN_REFRESH_FRACTION = 0.05
MAX_REFRESH_FRACTION = 0.25
MAX_CODE = 127
ROUNDING_MARGIN = 1e-9  # relative to a column's norm
FLOAT32_MARGIN = 3e-7  # relative to each term
MAX_FLOAT32_FACTOR = 1e15  # the product of two such numbers does not overflow
PACK_BITS_MULTIPLIER = np.uint64(0x0102040810204080)  # moves eight 0/1 bytes into the top byte

# Rows 0 and 1 of ScreeningCache.vectors and ScreeningCache.products belong to the cached vectors.
SCRATCH_ROW = 2  # of ScreeningCache.vectors
THRESHOLD_ROW = 2  # of ScreeningCache.products
# Indices into ScreeningCache.scalars.
MAX_ERROR = 0  # the largest |error| / |z|
MAX_OFFSET = 1  # the largest |QuantizedMatrix.center - the fit's center| / |z|
OLDER_ROW = 2  # the cached vector to replace next


@pass_by_pointer
class QuantizedMatrix(NamedTuple):
    """The int8 copy, with one value per column in the other fields."""

    codes: NDArray[np.int8]  # (p, n padded to a multiple of INT8_LANE_COUNT)
    center: FloatArray
    step: FloatArray
    norm: FloatArray  # |z|
    inverse_norm: FloatArray
    error_norm: FloatArray
    identity_indices: IndexArray  # 0, 1, 2, ...


class ScreeningCache(NamedTuple):
    """One fit's results from its last two passes over all codes. Initially zeros."""

    vectors: FloatArray  # (3, n): the two cached vectors, of norm about 1; SCRATCH_ROW
    products: NDArray[np.float32]  # (3, p): their products with z / |z|; THRESHOLD_ROW, over |z|
    scalars: FloatArray  # MAX_ERROR, MAX_OFFSET and OLDER_ROW
    quantized_vector: NDArray[np.int16]  # scratch
    flags: NDArray[np.uint8]  # scratch: one per column, padded with zeros to a multiple of 64
    flag_words: NDArray[np.uint64]  # a view of `flags`


@inline_kernel
def get_output_cache(cache: ScreeningCache, index: int) -> ScreeningCache:
    """Select one output from a cache whose first three fields have a leading axis of outputs."""
    vectors, products, scalars, quantized_vector, flags, flag_words = cache
    return ScreeningCache(
        vectors[index], products[index], scalars[index], quantized_vector, flags, flag_words
    )


@entry_point
def quantize_columns(
    columns: FloatArray, quantized: QuantizedMatrix, start: int, stop: int, scratch: FloatArray
) -> None:
    """Fill columns `start` to `stop` of `quantized`, given its `center`.

    `scratch` is a few zero rows of the length of those of `codes`. Each stage processes that many
    columns, which hides the latency of the reductions.
    """
    step = quantized.step
    norm = quantized.norm
    inverse_norm = quantized.inverse_norm
    error_norm = quantized.error_norm
    inverse_step = norm  # until the third stage overwrites it
    for block_start in range(start, stop, len(scratch)):
        block_stop = min(block_start + len(scratch), stop)
        for j in range(block_start, block_stop):
            x = columns[j]
            centered = scratch[j - block_start]
            center = quantized.center[j]
            for i in range(len(x)):
                centered[i] = x[i] - center
        for j in range(block_start, block_stop):
            centered = scratch[j - block_start]
            max_high_bits = np.int32(0)
            for i in range(len(centered)):
                max_high_bits = max(max_high_bits, np.int32(_view_bits(abs(centered[i])) >> 32))
            upper_bound = _view_float(np.int64(max_high_bits) + 1 << 32)
            step[j] = max(upper_bound * (1 / MAX_CODE), 1e-300)
            inverse_step[j] = compute_reciprocal(step[j])
        for j in range(block_start, block_stop):
            centered = scratch[j - block_start]
            codes = quantized.codes[j]
            scale = inverse_step[j]
            code_square_sum = error_square_sum = 0.0
            for i in range(len(centered)):
                exact = centered[i] * scale
                code = np.rint(exact)
                codes[i] = np.int32(code)
                code_square_sum += code * code
                error_square_sum += (exact - code) * (exact - code)
            norm[j] = code_square_sum
            error_norm[j] = error_square_sum
        for j in range(block_start, block_stop):
            norm[j] = step[j] * np.sqrt(max(norm[j], 1.0))
            error_norm[j] = step[j] * np.sqrt(error_norm[j]) + ROUNDING_MARGIN * norm[j]
            inverse_norm[j] = 1 / norm[j]


@force_inline_kernel
def _view_bits(magnitude: float) -> int:
    """Return the bits, which order as nonnegative floats do. An integer maximum vectorizes."""
    return np.float64(magnitude).view(np.int64)  # type: ignore[return-value]


@force_inline_kernel
def _view_float(bits: int | np.int64) -> float:
    return np.int64(bits).view(np.float64)


@scalar_kernel
def screen_quantized_columns(
    parallel_state: ParallelState,
    quantized: QuantizedMatrix,
    cache: ScreeningCache,
    vector: FloatArray,
    center: FloatArray,
    thresholds: FloatArray,
    l1_weight: float,
    indices: IndexArray,
    bounds: FloatArray,
) -> int:
    """Implement `matrices.screen_columns`."""
    p = len(center)
    n = len(vector)
    codes = cache.quantized_vector
    total = compute_sum(vector)
    norm = np.sqrt(compute_dot(vector, vector, n)) + 1e-150
    _flag_columns(cache, vector, total / norm, norm, l1_weight / norm)
    count = _list_flagged_columns(cache.flag_words, thresholds, indices)
    if count > p * min(MIN_REFRESH_FRACTION + n / 3000, MAX_REFRESH_FRACTION):
        step = _quantize_vector(vector, norm, codes, cache.vectors[int(cache.scalars[OLDER_ROW])])
        _compute_code_dots(parallel_state, quantized, codes, quantized.identity_indices, p, bounds)
        _update_cache(quantized, cache, center, thresholds, bounds, step / norm)
        if l1_weight > 0:
            _flag_columns(cache, vector, total / norm, norm, l1_weight / norm)
            count = _list_flagged_columns(cache.flag_words, thresholds, indices)
    else:
        step = _quantize_vector(vector, norm, codes, cache.vectors[SCRATCH_ROW])
        _compute_code_dots(parallel_state, quantized, codes, indices, count, bounds)
    kept_count = 0
    vector_error = 0.5 * np.sqrt(n) * step
    for k in range(count):
        j = indices[kept_count] = indices[k]
        estimate = step * quantized.step[j] * bounds[j] + (quantized.center[j] - center[j]) * total
        bound = abs(estimate) + vector_error * quantized.norm[j] + norm * quantized.error_norm[j]
        bounds[j] = bound
        kept_count += bound > l1_weight * thresholds[j]
    return kept_count


@scalar_kernel
def _compute_code_dots(
    parallel_state: ParallelState,
    quantized: QuantizedMatrix,
    vector: NDArray[np.int16],
    indices: IndexArray,
    count: int,
    out: FloatArray,
) -> None:
    """Set `out[j] = codes[j] . vector` for each j in `indices[:count]`."""
    chunk_count = choose_chunk_count(parallel_state, count * (2 + 0.04 * len(vector)))
    task = _create_code_dots_task(quantized.codes, vector, indices, count, out)
    run_parallel_for(parallel_state, chunk_count, task)


@scalar_kernel
def _compute_code_dots_chunk(
    codes: NDArray[np.int8],
    vector: NDArray[np.int16],
    indices: IndexArray,
    count: int,
    out: FloatArray,
    chunk_index: int,
    chunk_count: int,
) -> None:
    start, stop = get_chunk_range(count, chunk_index, chunk_count)
    for k in range(start, stop, 4):
        a, b, c, d = tile = gather_tile_indices(indices, k, stop)
        rows = tile + gather_tile_indices(indices, k + 4, stop)
        dots = compute_int8_dots(codes, rows, 0, vector, (0,), 0, len(vector))
        out[a], out[b], out[c], out[d] = dots


_create_code_dots_task = create_parallel_task(_compute_code_dots_chunk)


@kernel
def _flag_columns(
    cache: ScreeningCache, vector: FloatArray, total: float, norm: float, l1_weight: float
) -> None:
    """Flag the columns that the cache cannot exclude. `total` and `l1_weight` are over `norm`.

    Any combination a u + b v of the cached vectors gives a valid bound. Least squares gives the
    tightest, and its ridge term keeps a and b small enough for single precision.
    """
    u, v = cache.vectors[0], cache.vectors[1]
    n = len(vector)
    inverse_norm = compute_reciprocal(norm)
    uu = compute_dot(u, u, n) + 1e-6
    uv = compute_dot(u, v, n)
    vv = compute_dot(v, v, n) + 1e-6
    ur = compute_dot(u, vector, n) / norm
    vr = compute_dot(v, vector, n) / norm
    a = (ur * vv - vr * uv) / (uu * vv - uv * uv)
    b = (vr * uu - ur * uv) / (uu * vv - uv * uv)
    square_sum = 0.0
    for i in range(n):
        square_sum += (vector[i] * inverse_norm - a * u[i] - b * v[i]) ** 2
    error = np.sqrt(square_sum) + cache.scalars[MAX_ERROR] + cache.scalars[MAX_OFFSET] * abs(total)
    error += FLOAT32_MARGIN * (1 + error + abs(a) + abs(b))
    u_products, v_products = cache.products[0], cache.products[1]
    thresholds = cache.products[THRESHOLD_ROW]
    flags = cache.flags
    a32, b32, error32 = np.float32(a), np.float32(b), np.float32(error)
    l1_weight32 = np.float32(min(l1_weight, MAX_FLOAT32_FACTOR) * (1 - FLOAT32_MARGIN))
    for j in range(len(thresholds)):
        bound = abs(a32 * u_products[j] + b32 * v_products[j]) + error32
        flags[j] = not bound <= l1_weight32 * thresholds[j]


@scalar_kernel
def _list_flagged_columns(
    flag_words: NDArray[np.uint64], thresholds: FloatArray, indices: IndexArray
) -> int:
    """List the flagged columns that are outside the working set, and return their count."""
    count = 0
    for start in range(0, len(flag_words), 8):
        bits = np.uint64(0)
        for k in range(8):
            byte = flag_words[start + k] * PACK_BITS_MULTIPLIER >> np.uint64(56)
            bits |= byte << np.uint64(8 * k)
        while bits:
            j = indices[count] = 8 * start + np.int64(count_trailing_zeros(bits))
            count += thresholds[j] < np.inf
            bits &= bits - np.uint64(1)
    return count


@kernel
def _update_cache(
    quantized: QuantizedMatrix,
    cache: ScreeningCache,
    center: FloatArray,
    thresholds: FloatArray,
    code_dots: FloatArray,
    vector_step: float,
) -> None:
    """Replace the older products. A column of the working set may leave it: its threshold is 0."""
    older_row = int(cache.scalars[OLDER_ROW])
    products = cache.products[older_row]
    cached_thresholds = cache.products[THRESHOLD_ROW]
    inverse_norm = quantized.inverse_norm
    for j in range(len(center)):
        products[j] = vector_step * code_dots[j] * quantized.step[j] * inverse_norm[j]
    for j in range(len(center)):
        threshold = thresholds[j] * inverse_norm[j]
        clipped = MAX_FLOAT32_FACTOR if threshold > MAX_FLOAT32_FACTOR else threshold
        cached_thresholds[j] = 0.0 if threshold == np.inf else clipped
    if cache.scalars[MAX_ERROR] == 0:  # the first call
        error_bits = offset_bits = 0
        for j in range(len(center)):
            error_bits = max(error_bits, _view_bits(quantized.error_norm[j] * inverse_norm[j]))
            offset = abs(quantized.center[j] - center[j]) * inverse_norm[j]
            offset_bits = max(offset_bits, _view_bits(offset))
        if error_bits:
            cache.scalars[MAX_ERROR] = _view_float(error_bits)
            cache.scalars[MAX_OFFSET] = _view_float(offset_bits)
    cache.scalars[OLDER_ROW] = 1 - older_row


@kernel
def _quantize_vector(
    vector: FloatArray, norm: float, codes: NDArray[np.int16], direction: FloatArray
) -> float:
    """Write the int16 `codes`, and as `direction` their values over `norm`. Return the step."""
    sqrt_n = np.sqrt(len(vector))
    scale = min(32_000.0, 2e9 / (MAX_CODE * sqrt_n) - sqrt_n)  # so that no int32 sum overflows
    for i in range(len(vector)):
        code = np.rint(vector[i] * (scale / norm))
        codes[i] = np.int32(code)
        direction[i] = code * (1 / scale)
    return norm / scale
