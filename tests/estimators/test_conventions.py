"""What the estimators' parameters and inputs mean."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import riata
from tests.support.assertions import raises_data_error, raises_parameter_error
from tests.support.datasets import (
    ALL_ESTIMATOR_CLASSES,
    BASIC_ESTIMATOR_CLASSES,
    simulate_data,
    simulate_data_for,
)
from tests.support.reference import Objective


def test_ridge_is_the_closed_form_on_standardized_columns():
    X, y = simulate_data()
    standardized_X = (X - X.mean(axis=0)) / X.std(axis=0)
    expected = np.linalg.solve(
        standardized_X.T @ standardized_X + 30 * np.eye(8), standardized_X.T @ y
    ) / X.std(axis=0)
    assert_allclose(riata.Ridge(30).fit(X, y).coef_, expected, rtol=1e-9)
    assert_allclose(riata.Ridge(30).fit(X, 1000 * y).coef_, 1000 * expected, rtol=1e-9)


def test_logistic_alpha_is_relative_to_the_summed_loss():
    X, y = simulate_data("wide", "binomial")
    model = riata.LogisticRegression(2.0, l1_ratio=0.5).fit(X, y)
    objective = Objective(X, y, "binomial", 0.5)
    violation = objective.compute_kkt_violation(2.0 / len(y), model.coef_[0], model.intercept_[0])
    assert violation <= 1e-5


@pytest.mark.parametrize("labels", [(1, 2), (-1, 1), (False, True), ("no", "yes"), ("yes", "no")])
def test_class_labels_do_not_change_the_model(labels):
    X, y = simulate_data("tall", "binomial")
    labels = np.array(labels)
    model = riata.LogisticRegressionCV().fit(X, labels[y.astype(int)])
    reference = riata.LogisticRegressionCV().fit(X, y)
    assert model.alpha_ == pytest.approx(reference.alpha_)
    assert_array_equal(model.predict(X), labels[reference.predict(X).astype(int)])


@pytest.mark.parametrize("estimator_class", BASIC_ESTIMATOR_CLASSES)
def test_model_fitted_with_an_offset_requires_one_to_predict(estimator_class):
    model = estimator_class()
    X, y = simulate_data_for(model)
    offset = np.linspace(-1, 1, len(y))
    model.fit(X, y, offset=offset)
    compute_predictor = getattr(model, "decision_function", model.predict)
    expected = X @ model.coef_.ravel() + model.intercept_ + offset
    assert_allclose(compute_predictor(X, offset), expected)
    with raises_parameter_error("offset"):
        model.predict(X)


def test_frame_columns_are_matched_by_name():
    X, y = simulate_data()
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    model = riata.Lasso(100.0, penalty_factor={"c": 0}).fit(frame, y)
    assert model.feature_names_in_[model.coef_ != 0].tolist() == ["c"]
    assert_allclose(model.predict(frame.iloc[:, ::-1].assign(extra="text")), model.predict(X))
    with raises_data_error(column="c"):
        model.predict(frame.drop(columns="c"))


@pytest.mark.parametrize("estimator_class", ALL_ESTIMATOR_CLASSES)
@pytest.mark.filterwarnings("ignore::riata.NullModelWarning")
def test_every_estimator_takes_n_jobs_and_random_state(estimator_class):
    model = estimator_class(n_jobs=1, random_state=3)
    X, y = simulate_data_for(model)
    parallel_model = clone(model).set_params(n_jobs=2)
    assert parallel_model.random_state == 3
    assert_array_equal(parallel_model.fit(X, y).coef_, model.fit(X, y).coef_)


@pytest.mark.parametrize("estimator_class", ALL_ESTIMATOR_CLASSES)
def test_every_estimator_validates_n_jobs(estimator_class):
    model = estimator_class(n_jobs=0)
    X, y = simulate_data_for(model)
    with raises_parameter_error("n_jobs"):
        model.fit(X, y)


def test_invalid_random_state_is_rejected():
    X, y = simulate_data()
    with raises_parameter_error("random_state"):
        riata.LassoCV(random_state="seed").fit(X, y)


def test_random_state_determines_the_folds():
    X, y = simulate_data()

    def compute_fold_scores(random_state):
        return riata.LassoCV(alphas=5, random_state=random_state).fit(X, y).cv_path_.fold_scores

    assert_array_equal(compute_fold_scores(1), compute_fold_scores(1))
    assert not np.array_equal(compute_fold_scores(1), compute_fold_scores(2))
