"""The active set method on penalized least squares, against SciPy."""

import numpy as np
import pytest
from scipy.optimize import lsq_linear, nnls

from riata.kernels.losses.rowwise import GAUSSIAN
from riata.kernels.newton.active_set import minimize_by_active_set
from riata.kernels.state import SOLVER_RECORDS_DTYPE
from tests.kernels.support import compile_wrapper, create_empty_factor, create_full_working_set


@compile_wrapper
def call_active_set(working_set, factor, records, refactorize):
    config = records[0].config
    state = records[0].state
    minimize_by_active_set(working_set, factor, config, state, refactorize, 1e-12)


class LeastSquaresModel:
    """The quadratic model |y - X b|^2 / 2, with the state that persists between solves."""

    def __init__(self, X, y):
        self.X = X
        self.y = y
        self.working_set = create_full_working_set(X.shape[1])
        self.entries = self.working_set.entries
        self.entries["inverse_scale"] = np.random.default_rng(1).uniform(0.5, 2, X.shape[1])
        raw = X / self.entries["inverse_scale"]
        self.factor = create_empty_factor(raw.T @ raw)
        self.records = np.zeros(1, SOLVER_RECORDS_DTYPE)
        self.records["config"]["family"] = GAUSSIAN
        self.state = self.records["state"][0]
        self.state["entry_count"] = X.shape[1]
        self.state["hessian_scale"] = 1.0

    def solve(self, l1=0.0, l2=0.0, *, refactorize=True):
        """Take one step from the current coefficients, and return the new ones."""
        entries = self.entries
        entries["l1"] = l1
        entries["l2"] = l2
        entries["previous_coef"] = entries["coef"]
        entries["negative_gradient"] = self.X.T @ (self.y - self.X @ entries["coef"])
        call_active_set(self.working_set, self.factor, self.records, refactorize)
        return entries["coef"].copy()

    def get_active_set(self):
        active = set(self.factor.active_entries[: self.state["active_count"]].tolist())
        assert active == set(np.flatnonzero(self.entries["is_active"]))
        return active


def simulate_correlated_data(seed, row_count=60, column_count=30):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, column_count)) + 2 * rng.standard_normal((row_count, 1))
    y = X[:, :8] @ rng.standard_normal(8) + rng.standard_normal(row_count)
    return X / np.sqrt(row_count), y / np.sqrt(row_count)


def solve_elastic_net_dual(X, y, l1, l2=0.0):
    """Return the solution from its dual, which is bounded least squares. Needs full rank."""
    lower = np.linalg.cholesky(X.T @ X + l2 * np.eye(X.shape[1]))
    inverse = np.linalg.inv(lower)
    dual = lsq_linear(inverse, inverse @ X.T @ y, (-l1, l1), method="bvls", tol=1e-14).x
    return inverse.T @ inverse @ (X.T @ y - dual)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("l1", [0.3, 0.03, 0.003])
@pytest.mark.parametrize("l2", [0.0, 0.5])
@pytest.mark.parametrize("start", ["zero", "random"])
def test_one_step_solves_the_elastic_net_from_any_start(seed, l1, l2, start):
    X, y = simulate_correlated_data(seed)
    model = LeastSquaresModel(X, y)
    if start == "random":
        model.entries["coef"] = np.random.default_rng(seed).standard_normal(X.shape[1])

    coef = model.solve(l1, l2)

    expected = solve_elastic_net_dual(X, y, l1, l2)
    np.testing.assert_allclose(coef, expected, atol=1e-9)
    support = set(np.flatnonzero(np.abs(expected) > 1e-9))
    assert set(np.flatnonzero(coef)) == support == model.get_active_set()


def test_factor_is_reused_while_the_active_set_grows_and_shrinks():
    X, y = simulate_correlated_data(0)
    model = LeastSquaresModel(X, y)
    sizes = []
    for l1 in [0.5, 0.1, 0.01, 0.001, 0.05, 100.0, 0.02]:
        coef = model.solve(l1, refactorize=False)
        np.testing.assert_allclose(coef, solve_elastic_net_dual(X, y, l1), atol=1e-9)
        sizes.append(len(model.get_active_set()))
    assert sizes[0] < sizes[3] > sizes[4] > sizes[5] == 0


@pytest.mark.parametrize("seed", range(3))
def test_bounded_least_squares_equals_scipy(seed):
    X, y = simulate_correlated_data(seed)
    model = LeastSquaresModel(X, y)
    model.entries["lower"] = -0.1
    model.entries["upper"] = 0.3

    coef = model.solve()

    expected = lsq_linear(X, y, (-0.1, 0.3), method="bvls", tol=1e-14).x
    np.testing.assert_allclose(coef, expected, atol=1e-10)
    assert (coef.min(), coef.max()) == (-0.1, 0.3)
    assert model.get_active_set() == set(np.flatnonzero((coef > -0.1) & (coef < 0.3)))


@pytest.mark.parametrize("seed", range(3))
def test_nonnegative_least_squares_equals_scipy(seed):
    X, y = simulate_correlated_data(seed)
    model = LeastSquaresModel(X, y)
    model.entries["lower"] = 0.0
    np.testing.assert_allclose(model.solve(), nnls(X, y)[0], atol=1e-10)


@pytest.mark.parametrize("seed", range(3))
def test_lasso_with_a_singular_hessian_satisfies_the_kkt_conditions(seed):
    X, y = simulate_correlated_data(seed, row_count=10, column_count=40)
    l1 = 1e-3

    coef = LeastSquaresModel(X, y).solve(l1)

    negative_gradient = X.T @ (y - X @ coef)
    is_nonzero = coef != 0
    assert is_nonzero.sum() <= 10
    assert np.abs(negative_gradient).max() <= l1 * (1 + 1e-6)
    expected = l1 * np.sign(coef[is_nonzero])
    np.testing.assert_allclose(negative_gradient[is_nonzero], expected, rtol=1e-6)
