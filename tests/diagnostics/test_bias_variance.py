"""`bias_variance` against theory."""

import numpy as np
import pytest
from scipy.special import expit, softmax

import riata
from tests.support.assertions import raises_data_error, raises_parameter_error
from tests.support.datasets import simulate_data


def test_ridge_decomposition_matches_theory():
    """With independent columns, ridge shrinks each coefficient by n / (n + alpha)."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, 10))
    true_mean = X.sum(axis=1) / 10
    y = true_mean + rng.standard_normal(1000)
    training_count = 800
    alphas = np.array([800.0, 200.0, 0.0])
    shrinkage = training_count / (training_count + alphas)

    result = riata.bias_variance(
        riata.Ridge(), X, y, truth=true_mean, alphas=alphas, n_resamples=200
    )
    expected_bias = (1 - shrinkage) ** 2 * true_mean.var()
    assert result.variance == pytest.approx((10 * shrinkage**2 + 1) / training_count, rel=0.2)
    assert result.bias_squared == pytest.approx(expected_bias, rel=0.2, abs=5e-4)
    assert result.noise == pytest.approx(1, rel=0.1)

    bootstrap = riata.bias_variance(riata.Ridge(), X, y, alphas=alphas)
    assert bootstrap.noise is None
    assert "cannot be separated from noise" in bootstrap.notes[0]
    assert bootstrap.variance == pytest.approx((10 * shrinkage**2 + 1) / 1000, rel=0.25)
    assert bootstrap.total == pytest.approx(result.total, rel=0.05)


def test_binomial_decomposition_uses_probabilities():
    def compute_probability(X):
        return expit(2 * X[:, 0])

    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 5))
    y = rng.random(400) < compute_probability(X)
    model = riata.LogisticRegression()
    result = riata.bias_variance(model, X, y, truth=compute_probability, alphas=[1e9, 0.1])
    assert result.bias_squared == pytest.approx([compute_probability(X).var(), 0], abs=0.003)
    assert result.variance[0] < result.variance[1]
    with raises_data_error(argument="truth", match="probabilities"):
        riata.bias_variance(model, X, y, truth=X[:, 0])


def test_multinomial_decomposition_sums_over_classes():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 6))
    probabilities = softmax(2 * X[:, :3], axis=1)
    codes = (rng.random((300, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    y = np.array(["a", "b", "c"])[codes]
    model = riata.LogisticRegression(15.0, l1_ratio=1)
    result = riata.bias_variance(
        model, X, y, truth=probabilities, alphas=[1e4, 0.5], n_resamples=30
    )
    assert result.bias_squared == pytest.approx([probabilities.var(axis=0).sum(), 0], abs=0.01)


def test_truth_of_wrong_shape_raises():
    X, y = simulate_data()
    with raises_data_error(argument="truth"):
        riata.bias_variance(riata.Ridge(), X, y, truth=y[1:])


def test_unsupported_families_raise():
    X, y = simulate_data(family="poisson")
    with raises_parameter_error("truth"):
        riata.bias_variance(riata.GLM(), X, y, truth=y)
    with raises_parameter_error("model"):
        riata.bias_variance(riata.CoxRegression(), *simulate_data(family="cox"))
