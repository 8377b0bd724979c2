"""The solutions of every solver pass the reference KKT check."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import riata
from tests.support.datasets import create_option_values, get_data_path, simulate_data
from tests.support.marks import parametrize_l1_ratio
from tests.support.reference import Objective, assert_optimal


@pytest.mark.parametrize("l1_ratio", [0, 0.02, 0.5, 1])
def test_every_combination_of_options(family, design, l1_ratio):
    X, y = simulate_data(design, family)
    values = create_option_values(*X.shape, family)
    for option_count in range(len(values) + 1):
        for names in itertools.combinations(values, option_count):
            options = {name: values[name] for name in names}
            path = riata.path(X, y, family, l1_ratio=l1_ratio, alphas=4, **options)
            assert_optimal(path, X, y, **options)


@parametrize_l1_ratio
@pytest.mark.parametrize("tol", [1e-5, 1e-9])
def test_full_paths(family, design, l1_ratio, tol):
    X, y = simulate_data(design, family)
    assert_optimal(riata.path(X, y, family, l1_ratio=l1_ratio, tol=tol), X, y, tol)


@pytest.mark.parametrize("l1_ratio", [0, 0.01, 1])
@pytest.mark.parametrize(
    ("design", "shape"),
    [("tall", (3000, 330)), ("wide", (400, 2500)), ("sparse wide", (700, 3000))],
)
def test_problems_that_exceed_the_initial_buffer_capacity(family, design, shape, l1_ratio):
    X, y = simulate_data(design, family, shape=shape)
    assert_optimal(riata.path(X, y, family, l1_ratio=l1_ratio, alphas=20), X, y)


@parametrize_l1_ratio
@pytest.mark.parametrize("alpha", [1e-7, 1e-3, 1e3])
def test_single_alpha_from_a_cold_start(family, design, l1_ratio, alpha):
    X, y = simulate_data(design, family)
    path = riata.path(X, y, family, l1_ratio=l1_ratio, alphas=[alpha])
    assert_optimal(path, X, y)
    if l1_ratio == 1:
        assert path.n_nonzero[0] <= len(y)


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("meats", "gaussian"),
        ("riboflavin", "gaussian"),
        ("golub", "binomial"),
        ("caravan", "binomial"),
        ("khan", "multinomial"),
    ],
)
@parametrize_l1_ratio
def test_real_data(name, family, l1_ratio):
    with np.load(get_data_path(f"bench/{name}.npz")) as archive:
        X, y = archive["X"], archive["y"]
    assert_optimal(riata.path(X, y, family, l1_ratio=l1_ratio), X, y)


def test_unconverged_fit_warns_and_reports_its_kkt_violation():
    X, y = simulate_data("wide", "binomial")
    with pytest.warns(ConvergenceWarning, match=r"tol.*max_iter=1") as records:
        path = riata.path(X, y, "binomial", alphas=[0.01], max_iter=1)
    assert records[0].filename == __file__
    objective = Objective(X, y, "binomial")
    expected = objective.compute_kkt_violation(0.01, path.coef[0], path.intercept[0])
    assert path.optimality[0] == pytest.approx(expected, rel=1e-6)


def test_reference_check_detects_a_perturbed_solution():
    X, y = simulate_data()
    path = riata.path(X, y, alphas=[0.1])
    perturbed_coef = path.coef[0] * 1.0001
    assert Objective(X, y).compute_kkt_violation(0.1, perturbed_coef, path.intercept[0]) > 1e-4


def test_row_parallel_fit_is_bitwise_equal_to_a_serial_fit():
    X, y = simulate_data("tall", "binomial", shape=(20_001, 90))
    serial = riata.path(X, y, "binomial", alphas=8, n_jobs=1)
    parallel = riata.path(X, y, "binomial", alphas=8, n_jobs=2)
    assert_optimal(parallel, X, y)
    assert_array_equal(parallel.coef, serial.coef)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("shape", [(300, 12), (30, 200)])
def test_multi_target_ridge_solves_the_normal_equations(shape, fit_intercept):
    X, y = simulate_data(shape=shape)
    Y = np.column_stack([y, 1e3 * X[:, 5], np.zeros_like(y)])
    rng = np.random.default_rng(0)
    weights = rng.integers(0, 3, len(y))
    penalty_factor = rng.uniform(0.5, 2, X.shape[1])
    model = riata.Ridge(
        3.0, standardize=False, fit_intercept=fit_intercept, penalty_factor=penalty_factor
    ).fit(X, Y, weights)
    centered_X = X - np.average(X, axis=0, weights=weights) if fit_intercept else X
    expected = np.linalg.solve(
        centered_X.T * weights @ centered_X + np.diag(3 * penalty_factor),
        centered_X.T * weights @ Y,
    )
    assert_allclose(model.coef_, expected.T, rtol=1e-7, atol=1e-9)
