"""The shared linear algebra agrees with NumPy's dense solvers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from riata.solvers.linalg import (
    compute_triangular_factor,
    solve_ridge_from_gram,
    solve_shifted_systems,
)


@pytest.mark.parametrize("rhs_shape", [(), (3,)])
@pytest.mark.parametrize(("size", "shift_count"), [(41, 20), (70, 20), (70, 3), (10, 20)])
def test_shifted_systems_equal_one_solve_for_each_shift(size, shift_count, rhs_shape):
    rng = np.random.default_rng(0)
    factor = rng.standard_normal((size, size - 1))
    rhs = rng.standard_normal((*rhs_shape, size))
    matrix = factor @ factor.T
    if size == 10:  # the eigendecomposition omits the null space
        rhs = rhs @ matrix
    shifts = np.geomspace(100, 1e-3, shift_count)
    expected = [np.linalg.solve(matrix + shift * np.eye(size), rhs.T).T for shift in shifts]
    assert_allclose(solve_shifted_systems(matrix, rhs, shifts), expected, rtol=1e-7, atol=1e-8)


def test_ridge_from_gram_leaves_features_with_a_zero_scale_unpenalized():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((20, 5))
    gram = X.T @ X
    rhs = rng.standard_normal(5)
    l2_scale = np.array([1.0, 0.0, 2.0, 0.0, 0.5])
    l2_weights = np.array([10.0, 0.1])
    expected = [np.linalg.solve(gram + np.diag(l2 * l2_scale**2), rhs) for l2 in l2_weights]
    assert_allclose(solve_ridge_from_gram(gram, rhs, l2_scale, l2_weights), expected)


def test_triangular_factor_of_blocks_has_the_gram_matrix_of_all_rows():
    X = np.random.default_rng(0).standard_normal((20, 5))
    factor = compute_triangular_factor(np.split(X, [2, 11]))
    assert_allclose(factor.T @ factor, X.T @ X)
