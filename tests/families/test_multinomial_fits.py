"""Fits of the multinomial family."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_score

import riata
from tests.support.assertions import raises_data_error, raises_parameter_error
from tests.support.datasets import get_data_path, simulate_data, simulate_frame
from tests.support.reference import assert_optimal


@pytest.mark.parametrize("container", [np.array, scipy.sparse.csr_array])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_ten_classes_are_solved_down_to_near_separation(container, l1_ratio):
    X, y = load_digits(return_X_y=True)
    X, y = X[:600], y[:600]
    assert_optimal(riata.path(container(X), y, "multinomial", l1_ratio=l1_ratio, alphas=25), X, y)


def test_two_classes_give_the_binomial_model():
    X, y = simulate_data("tall", "binomial")
    multinomial = riata.path(X, y, "multinomial", alphas=[0.02])
    binomial = riata.path(X, y, "binomial", alphas=[0.02])
    assert_allclose(multinomial.predict(X)[..., 1], binomial.predict(X))


def test_unpenalized_coefficients_sum_to_zero_over_the_classes():
    X, y = simulate_data("tall", "multinomial")
    X[:, 5] = X[:, 0]
    model = riata.LogisticRegression(0).fit(X, y)
    ridge_limit = riata.LogisticRegression(1e-7).fit(X, y)
    assert_allclose(model.coef_, ridge_limit.coef_, atol=1e-5)
    assert_allclose(model.intercept_, ridge_limit.intercept_, atol=1e-5)
    assert_allclose(model.coef_.sum(axis=0), 0, atol=1e-12)


@pytest.mark.parametrize("scoring", ["deviance", "neg_log_loss", "accuracy", "roc_auc_ovr"])
def test_fold_scores_match_scikit_learn(scoring):
    X, y = load_iris(return_X_y=True)
    y = np.array(["c", "a", "b"])[y]
    splitter = StratifiedKFold(4)
    reference = LogisticRegression(solver="newton-cholesky", tol=1e-12)
    if scoring == "deviance":
        expected = -2 * cross_val_score(reference, X, y, cv=splitter, scoring="neg_log_loss")
    else:
        expected = cross_val_score(reference, X, y, cv=splitter, scoring=scoring)
    model = riata.LogisticRegressionCV(
        alphas=[1.0], cv=splitter, scoring=scoring, standardize=False
    )
    assert_allclose(model.fit(X, y).cv_path_.fold_scores[:, 0], expected, rtol=1e-6)


def test_path_estimator_and_summary_are_consistent():
    X, y = simulate_frame("multinomial")
    model = riata.LogisticRegressionCV(l1_ratio=1, alphas=20).fit(X, y)
    path = model.cv_path_.path
    best_index = model.cv_path_.index_min
    feature_count = len(model.feature_names_)
    assert path.coef.shape == (len(path.alphas), 3, feature_count)
    assert path.intercept.shape == (len(path.alphas), 3)
    assert model.coef_.shape == (3, feature_count)
    assert_array_equal(path.n_nonzero, path.coef.any(axis=1).sum(axis=1))

    probabilities = path.predict(X)[:, best_index]
    assert_allclose(probabilities, model.predict_proba(X))
    null_probabilities = np.tile(np.bincount(y) / len(y), (len(y), 1))
    expected = 1 - log_loss(y, probabilities) / log_loss(y, null_probabilities)
    assert path.deviance_explained[best_index] == pytest.approx(expected)

    terms = model.summary().to_frame().dropna()
    assert len(terms) == np.count_nonzero(model.coef_)
    for feature, coefficient, _, label in terms.itertuples(index=False):
        assert model.coef_[int(label), model.feature_names_.index(feature)] == coefficient


def test_cross_validation_needs_two_rows_of_each_class():
    X, y = simulate_data("tall", "multinomial")
    y[:2] = 3
    assert riata.LogisticRegressionCV(alphas=10).fit(X, y).predict_proba(X).shape == (len(y), 4)
    y[0] = 0
    with raises_data_error(argument="y", match="class 3"):
        riata.LogisticRegressionCV().fit(X, y)


def test_offset_is_rejected():
    X, y = simulate_data("tall", "multinomial")
    with raises_parameter_error("offset"):
        riata.LogisticRegression().fit(X, y, offset=y)


def test_too_many_classes_are_rejected():
    with raises_data_error(argument="y", match="100,000 classes.*1,000"):
        riata.LogisticRegression().fit(np.ones((100_000, 1)), np.arange(100_000))


def test_tight_tolerance_is_reached_when_the_loss_sums_many_similar_terms():
    with np.load(get_data_path("bench/mnist5k.npz")) as archive:
        X, y = archive["X"], archive["y"]
    path = riata.path(X, y, "multinomial", alphas=[0.15, 0.13], tol=1e-9)
    assert_optimal(path, X, y, tol=1e-9)
