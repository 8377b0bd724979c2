"""With `standardize=False`, each estimator fits the same model as its scikit-learn namesake."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.model_selection import KFold

import riata
from tests.support.datasets import simulate_data
from tests.support.reference import to_dense


def assert_same_model(model, reference, atol=1e-5):
    assert_allclose(model.coef_, reference.coef_, atol=atol, strict=True)
    assert_allclose(model.intercept_, reference.intercept_, atol=10 * atol)


def generate_weights(row_count):
    return np.random.default_rng(0).uniform(0.2, 3, row_count)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize(
    ("class_name", "options"),
    [
        ("Ridge", {"alpha": 7.0}),
        ("Lasso", {"alpha": 0.4}),
        ("Lasso", {"alpha": 0.4, "positive": True}),
        ("ElasticNet", {"alpha": 0.4, "l1_ratio": 0.3}),
    ],
)
def test_linear_estimators_match(design, class_name, options, fit_intercept, is_weighted):
    X, y = simulate_data(design)
    weights = generate_weights(len(y)) if is_weighted else None
    options = options | {"fit_intercept": fit_intercept}
    model = getattr(riata, class_name)(standardize=False, tol=1e-8, **options)
    reference = getattr(linear_model, class_name)(tol=1e-13, max_iter=10**6, **options)
    assert_same_model(model.fit(X, y, weights), reference.fit(to_dense(X), y, weights))


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 2.0, 1: 0.5}])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("family", ["binomial", "multinomial"])
def test_logistic_regression_matches(family, l1_ratio, class_weight, is_weighted):
    X, y = simulate_data("tall", family)
    weights = generate_weights(len(y)) if is_weighted else None
    options = {"l1_ratio": l1_ratio, "class_weight": class_weight}
    model = riata.LogisticRegression(4.0, standardize=False, **options)
    has_alpha = "alpha" in inspect.signature(linear_model.LogisticRegression).parameters
    options |= {"alpha": 4.0} if has_alpha else {"C": 0.25}
    reference = linear_model.LogisticRegression(solver="saga", tol=1e-12, max_iter=10**6, **options)
    assert_same_model(model.fit(X, y, weights), reference.fit(X, y, weights))
    assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-6)
    assert_allclose(model.predict_log_proba(X), reference.predict_log_proba(X), atol=1e-5)


def test_lasso_cv_matches():
    X, y = simulate_data()
    options = {"alphas": np.geomspace(5, 1e-3, 30), "cv": KFold(5)}
    model = riata.LassoCV(standardize=False, **options).fit(X, y)
    reference = linear_model.LassoCV(tol=1e-13, max_iter=10**6, **options).fit(X, y)
    assert model.alpha_ == reference.alpha_
    assert_allclose(model.cv_path_.fold_scores, reference.mse_path_.T, rtol=1e-7)
    assert_same_model(model, reference)


@pytest.mark.parametrize("design", ["tall", "wide"])
def test_leave_one_out_ridge_matches(design):
    X, y = simulate_data(design)
    alphas = np.geomspace(1e6, 1e-3, 30)
    model = riata.RidgeCV(alphas=alphas, cv="loo", standardize=False).fit(X, y)
    reference = linear_model.RidgeCV(alphas=alphas, store_cv_results=True).fit(X, y)
    assert model.alpha_ == reference.alpha_
    assert_allclose(model.cv_path_.fold_scores, reference.cv_results_, rtol=1e-5)
    assert_same_model(model, reference)
