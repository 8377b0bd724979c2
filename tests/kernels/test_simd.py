"""The SIMD intrinsics, against NumPy."""

import numba
import numpy as np
import pytest

from riata.kernels.jit import simd

ROWS = (4, 0, 3, 3)
SCALES = (1.0, -2.0, 0.5, 3.0)


def call_intrinsics(values, values32, codes, int16_vector, out, offset, length):
    simd.add_scaled_rows(values, ROWS, offset, out, (0,), 1, SCALES, length)
    return (
        simd.compute_dots(values, (1, 2, 0), 1, values, ROWS, offset, length),
        simd.compute_dots(values32, (1, 2, 0), 1, values32, ROWS, offset, length),
        simd.compute_dots(values[1], (0,), 1, values, ROWS + ROWS, offset, length),
        simd.compute_int8_dots(codes, ROWS + ROWS, 0, int16_vector, (0,), 0, len(int16_vector)),
    )


@pytest.fixture(scope="module", params=[32, 64])
def compiled_intrinsics(request):
    """`call_intrinsics` for each register size in bytes. LLVM lowers both for any processor."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(simd, "get_register_size", lambda context: request.param)
        yield numba.njit(call_intrinsics)


@pytest.mark.parametrize("length", [0, 1, 3, 4, 7, 8, 15, 16, 17, 33, 70, 255, 256, 285])
def test_intrinsics_equal_numpy_and_stay_within_length(length, compiled_intrinsics):
    rng = np.random.default_rng(length)
    values = rng.standard_normal((5, 290))
    values[:, 2 + length :] = np.nan
    codes = rng.integers(-127, 128, (5, 48), np.int8)
    int16_vector = rng.integers(-32000, 32000, 48, np.int16)
    out = np.zeros(290)

    tile, tile32, row_dots, int8_dots = compiled_intrinsics(
        values, values.astype(np.float32), codes, int16_vector, out, 2, length
    )

    right = values[list(ROWS), 2 : 2 + length]
    expected = values[[1, 2, 0], 1 : 1 + length] @ right.T
    np.testing.assert_allclose(tile, expected, atol=1e-13)
    np.testing.assert_allclose(tile32, expected, atol=1e-4)
    np.testing.assert_allclose(row_dots[0], np.tile(expected[0], 2), atol=1e-13)
    assert list(int8_dots) == list(codes[list(ROWS)].astype(int) @ int16_vector)
    np.testing.assert_allclose(out[1 : 1 + length], SCALES @ right, atol=1e-13)
    assert np.count_nonzero(out) == length
