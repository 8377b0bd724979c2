"""The solvers "gd", "lbfgs" and "normal", and `riata.objective`."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from sklearn.exceptions import ConvergenceWarning

import riata
from tests.support.assertions import raises_parameter_error, warns_separation
from tests.support.datasets import simulate_data, simulate_frame
from tests.support.reference import Objective, to_dense

ALPHA = 0.05


def create_estimator(family, l1_ratio, row_count, **options):
    """Return an estimator whose penalty is ALPHA on the scale of `riata.path`."""
    if family == "gaussian":
        return riata.ElasticNet(ALPHA, l1_ratio=l1_ratio, **options)
    return riata.LogisticRegression(ALPHA * row_count, l1_ratio=l1_ratio, **options)


@pytest.mark.parametrize(("solver", "l1_ratio"), [("gd", 0), ("gd", 0.7), ("lbfgs", 0)])
@pytest.mark.parametrize(("design", "shape"), [("tall", None), ("sparse wide", (80, 30))])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"standardize": False, "penalty_factor": {0: 0, 1: np.inf}},
        {"fit_intercept": False, "bounds": {0: (0.1, 0.2), 2: (None, 0)}},
    ],
)
def test_solver_reaches_the_optimum(family, solver, l1_ratio, design, shape, options):
    X, y = simulate_data(design, family, shape=shape)
    expected = create_estimator(family, l1_ratio, len(y), solver="auto", **options).fit(X, y)
    model = create_estimator(family, l1_ratio, len(y), solver=solver, **options).fit(X, y)
    assert model.optimality_ <= 1e-5
    assert_allclose(model.coef_, expected.coef_, atol=1e-4)
    assert_allclose(model.intercept_, expected.intercept_, atol=1e-3)
    assert_array_equal(model.coef_ == 0, expected.coef_ == 0)
    assert len(model.loss_history_) == model.n_iter_ + 1
    assert (np.diff(model.loss_history_) <= 1e-13).all()
    if not options:
        objective = Objective(X, y, family, l1_ratio)
        value = objective.compute_value(ALPHA, model.coef_.squeeze(), np.squeeze(model.intercept_))
        assert model.loss_history_[-1] == pytest.approx(value)


def test_gradient_descent_applies_the_standard_update():
    X, y = simulate_data()
    X = X - X.mean(axis=0)
    y = y - y.mean()
    learning_rate = 0.01
    alpha = 3.0
    coef = np.zeros(8)
    for _ in range(5):
        gradient = (X.T @ (X @ coef - y) + alpha * coef) / len(y)
        coef = coef - learning_rate * gradient
    model = riata.Ridge(
        alpha, solver="gd", learning_rate=learning_rate, max_iter=5, standardize=False
    )
    with pytest.warns(ConvergenceWarning, match="max_iter=5"):
        model.fit(X, y)
    assert_allclose(model.coef_, coef)


@pytest.mark.parametrize("learning_rate", [30, 1e200])
def test_divergence_error_suggests_a_convergent_learning_rate(family, learning_rate):
    X, y = simulate_data("tall", family)
    model = create_estimator(
        family, 0.99, len(y), solver="gd", learning_rate=learning_rate, max_iter=3000
    )
    with raises_parameter_error("learning_rate") as exception_info:
        model.fit(X, y)
    suggestion = re.search(r"Use learning_rate=([\d.e-]+),", str(exception_info.value))[1]
    assert model.set_params(learning_rate=float(suggestion)).fit(X, y).optimality_ <= 1e-5


@pytest.mark.parametrize("alpha", [0, 1e-9, 2.0, np.inf])
def test_singular_normal_equations_match_the_svd(design, alpha):
    X, y = simulate_data(design)
    X = to_dense(X)[:, [0, *range(X.shape[1])]]
    left_vectors, singular_values, right_vectors = np.linalg.svd(
        X - X.mean(axis=0), full_matrices=False
    )
    filter_factors = singular_values / (singular_values**2 + alpha + 1e-300)
    filter_factors[singular_values <= 1e-9] = 0
    model = riata.Ridge(alpha, solver="normal", standardize=False).fit(X, y)
    assert_allclose(
        model.coef_, (y - y.mean()) @ left_vectors * filter_factors @ right_vectors, atol=1e-7
    )


def test_weighted_frame_fit_and_saved_loss_history(tmp_path):
    X, y = simulate_frame()
    row_data = {"sample_weight": np.arange(len(y)) % 3, "offset": y / 3}
    expected = riata.Ridge(5.0).fit(X, y, **row_data).coef_
    for solver in ("normal", "lbfgs", "gd"):
        model = riata.Ridge(5.0, solver=solver).fit(X, y, **row_data)
        assert_allclose(model.coef_, expected, atol=1e-4)
    model.save(tmp_path / "model.json")
    assert_array_equal(riata.load(tmp_path / "model.json").loss_history_, model.loss_history_)
    assert not hasattr(model.set_params(solver="auto").fit(X, y), "loss_history_")


def test_lbfgs_warns_of_separation():
    with warns_separation():
        riata.LogisticRegression(0, solver="lbfgs").fit([[0], [1], [2], [3]], [0, 0, 1, 1])


@pytest.mark.parametrize(
    ("model", "parameter", "detail"),
    [
        (riata.Lasso(solver="lbfgs"), "solver", "L1"),
        (riata.LogisticRegression(solver="normal"), "solver", "linear"),
        (riata.Ridge(solver="normal", positive=True), "solver", "bounds"),
        (riata.Ridge(solver="saga"), "solver", "'saga'"),
        (riata.Ridge(learning_rate=0.1), "learning_rate", "gd"),
        (riata.Ridge(solver="gd", learning_rate=0), "learning_rate", "0"),
    ],
)
def test_unsupported_solver_options_are_rejected(model, parameter, detail):
    X, y = simulate_data("tall", "binomial")
    with raises_parameter_error(parameter, match=detail):
        model.fit(X, y)


def test_objective_value_and_gradient_match_the_reference(family, design):
    X, y = simulate_data(design, family, shape=(30, 6))
    theta = np.random.default_rng(0).standard_normal((3, 7) if family == "multinomial" else 7)
    options = {"l1_ratio": 0.3, "sample_weight": np.arange(30), "penalty_factor": np.arange(6)}
    reference = Objective(X, y, family, standardize=False, **options)

    def compute_reference_value(flat_theta):
        point = flat_theta.reshape(theta.shape)
        return reference.compute_value(0.2, point[..., 1:], point[..., 0])

    value, gradient = riata.objective(
        X, y, theta[..., 1:], theta[..., 0], family, alpha=0.2, **options
    )
    assert value == pytest.approx(compute_reference_value(theta))
    expected_gradient = approx_fprime(theta.ravel(), compute_reference_value)
    assert_allclose(gradient.ravel(), expected_gradient, atol=1e-4)
