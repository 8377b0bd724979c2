"""The Cholesky update, downdate and triangular solves, against NumPy and SciPy."""

import numpy as np
import pytest
from scipy.linalg import cho_solve, solve_triangular

from riata.kernels.linalg import cholesky
from tests.kernels.support import compile_wrapper, create_empty_factor, create_full_working_set

# Sizes on both sides of a tile of 4 rows and of a block of 24.
SIZES = [1, 2, 4, 5, 7, 24, 25, 59]


@compile_wrapper
def call_append_rows(factor, entries, size, stop, force_first):
    return cholesky.append_rows(factor, entries, size, stop, force_first)


@compile_wrapper
def call_remove_row(factor, size, index, forward_solution, cosines, sines):
    cholesky.remove_row(factor, size, index, forward_solution, cosines, sines)


@compile_wrapper
def factorize_and_solve(lower, size, vector):
    cholesky.factorize_lower(lower, size)
    cholesky.solve_lower(lower, 0, size, vector)
    cholesky.solve_upper(lower, size, vector)


class FactorProblem:
    """A raw Hessian X'X, its entries in another order, and a factor that starts empty."""

    def __init__(self, X, *, has_shifts=True):
        rng = np.random.default_rng(1)
        p = X.shape[1]
        order = rng.permutation(p)
        raw = np.empty_like(X)
        raw[:, order] = X
        self.entries = create_full_working_set(p).entries
        self.entries["hessian_index"] = order
        self.entries["inverse_scale"] = rng.uniform(0.5, 2, p)
        self.entries["diagonal_shift"] = rng.uniform(0, 1, p) if has_shifts else 0.0
        standardized = X * self.entries["inverse_scale"]
        self.hessian = standardized.T @ standardized + np.diag(self.entries["diagonal_shift"])
        self.factor = create_empty_factor(raw.T @ raw)
        self.size = 0

    @property
    def active(self):
        return self.factor.active_entries[: self.size].tolist()

    @property
    def lower(self):
        return np.tril(self.factor.lower[: self.size, : self.size])

    def append_entries(self, indices, *, force_first=False):
        stop = self.size + len(indices)
        self.factor.active_entries[self.size : stop] = indices
        self.size = call_append_rows(self.factor, self.entries, self.size, stop, force_first)

    def remove_row(self, index, forward_solution):
        cosines, sines = np.full((2, self.size), np.nan)
        call_remove_row(self.factor, self.size, index, forward_solution, cosines, sines)
        self.size -= 1

    def assert_factor_equals_numpy(self):
        expected = np.linalg.cholesky(self.hessian[np.ix_(self.active, self.active)])
        np.testing.assert_allclose(self.lower, expected, atol=1e-11)


def simulate_columns(column_count):
    rng = np.random.default_rng(0)
    return rng.standard_normal((100, column_count)) + rng.standard_normal((100, 1))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("batch_size", [1, 3, 30, 100])
def test_update_equals_full_factorization(size, batch_size):
    problem = FactorProblem(simulate_columns(size))
    order = np.random.default_rng(2).permutation(size).tolist()
    for start in range(0, size, batch_size):
        problem.append_entries(order[start : start + batch_size])
        assert problem.active == order[: start + batch_size]
        assert set(np.flatnonzero(problem.entries["is_active"])) == set(problem.active)
        problem.assert_factor_equals_numpy()


@pytest.mark.parametrize("initial_size", [0, 3, 5])
def test_update_skips_linearly_dependent_columns(initial_size):
    X = simulate_columns(40)
    X[:, 5] = X[:, 0] - 2 * X[:, 2]
    X[:, 31] = X[:, 30]
    problem = FactorProblem(X, has_shifts=False)
    problem.append_entries(range(initial_size))
    problem.append_entries(range(initial_size, 40))
    assert problem.active == [j for j in range(40) if j not in (5, 31)]
    assert np.flatnonzero(problem.entries["is_active"] == 0).tolist() == [5, 31]
    problem.assert_factor_equals_numpy()


def test_forced_dependent_column_is_appended_alone_with_a_tiny_pivot():
    X = simulate_columns(6)
    X[:, 4] = X[:, 0] - 2 * X[:, 2]
    problem = FactorProblem(X, has_shifts=False)
    problem.append_entries(range(4))
    problem.append_entries([4, 5], force_first=True)
    assert problem.active == [0, 1, 2, 3, 4]
    assert 0 < problem.lower[4, 4] < 1e-5
    np.testing.assert_allclose(problem.lower @ problem.lower.T, problem.hessian[:5, :5], atol=1e-9)


@pytest.mark.parametrize("size", SIZES[1:])
def test_downdate_of_each_row_equals_full_factorization(size):
    vector = np.random.default_rng(2).standard_normal(size)
    for index in range(size):
        problem = FactorProblem(simulate_columns(size))
        problem.append_entries(range(size))
        forward_solution = solve_triangular(problem.lower, vector, lower=True)

        problem.remove_row(index, forward_solution)

        assert problem.active == [j for j in range(size) if j != index]
        problem.assert_factor_equals_numpy()
        expected = solve_triangular(problem.lower, vector[problem.active], lower=True)
        np.testing.assert_allclose(forward_solution[:-1], expected, atol=1e-12)


def test_factor_stays_accurate_over_alternating_updates_and_downdates():
    rng = np.random.default_rng(2)
    problem = FactorProblem(simulate_columns(40))
    problem.append_entries(range(20))
    for _ in range(200):
        for _ in range(3):
            problem.remove_row(int(rng.integers(problem.size)), np.zeros(problem.size))
        inactive = np.setdiff1d(np.arange(40), problem.active)
        problem.append_entries(rng.choice(inactive, 3, replace=False))
    assert problem.size == 20
    problem.assert_factor_equals_numpy()


@pytest.mark.parametrize("size", SIZES)
def test_factorization_and_triangular_solves_equal_scipy(size):
    X = simulate_columns(size)
    hessian = X.T @ X
    vector = np.random.default_rng(2).standard_normal(size)
    expected_lower = np.linalg.cholesky(hessian)
    expected_solution = cho_solve((expected_lower, True), vector)

    factorize_and_solve(hessian, size, vector)

    np.testing.assert_allclose(np.tril(hessian), expected_lower, atol=1e-11)
    np.testing.assert_allclose(vector, expected_solution, atol=1e-12)
