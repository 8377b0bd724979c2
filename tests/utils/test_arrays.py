"""Allocation, and blockwise access to matrices of every layout."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from riata.utils.arrays import allocate_aligned, iter_dense_blocks, iter_product_blocks

X = np.random.default_rng(0).integers(0, 3, (700, 6)).astype(float)
LAYOUTS = [np.ascontiguousarray, np.asfortranarray, scipy.sparse.csr_array, scipy.sparse.csc_array]


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (7, 13)])
def test_aligned_array_has_the_shape_and_starts_on_a_cache_line(shape):
    array = allocate_aligned(shape)
    assert array.shape == shape
    assert array.size == 0 or array.ctypes.data % 64 == 0


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("block_row_count", [7, 1000])
def test_dense_blocks_cover_the_rows_in_order(layout, block_row_count):
    next_row = 5
    for rows, block in iter_dense_blocks(layout(X), slice(5, 690), block_row_count):
        assert rows.start == next_row
        assert len(block) <= block_row_count
        assert_array_equal(block, X[rows], strict=True)
        next_row = rows.stop
    assert next_row == 690


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("support", [[4, 1], [0, 1, 2, 3, 5]])
def test_product_blocks_equal_the_full_product(layout, support):
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(X))[:500]
    coefs = rng.standard_normal((1000, len(support)))
    blocks = list(iter_product_blocks(layout(X), rows, np.array(support), coefs))
    assert len(blocks) > 1
    block_rows, products = zip(*blocks, strict=True)
    assert_array_equal(np.concatenate(block_rows), rows)
    assert_allclose(np.hstack(products), coefs @ X[rows][:, support].T, atol=1e-13)
