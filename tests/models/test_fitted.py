"""FittedModel, the only state that `fit` adds to an estimator."""

import dataclasses
import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import metrics
from sklearn.exceptions import NotFittedError

import riata
from riata.models import FittedModel
from tests.support.datasets import ALL_ESTIMATOR_CLASSES, simulate_data, simulate_data_for
from tests.support.streaming import to_dask

parametrize_estimators = pytest.mark.parametrize("estimator_class", ALL_ESTIMATOR_CLASSES)
# The default alpha of CoxRegression selects no feature of the simulated data.
ignore_null_model = pytest.mark.filterwarnings("ignore::riata.NullModelWarning")


@ignore_null_model
@parametrize_estimators
def test_fit_adds_only_the_fitted_model(estimator_class):
    estimator = estimator_class()
    parameters = dict(vars(estimator))
    estimator.fit(*simulate_data_for(estimator))
    assert isinstance(estimator.fitted_model_, FittedModel)
    assert vars(estimator) == parameters | {"fitted_model_": estimator.fitted_model_}


@parametrize_estimators
def test_fitted_attributes_are_absent_before_fit(estimator_class):
    estimator = estimator_class()
    for name in ("coef_", "intercept_", "alpha_", "n_features_in_", "cv_path_", "classes_"):
        assert not hasattr(estimator, name)
    with pytest.raises(NotFittedError):
        estimator.predict([[0.0]])


def test_every_field_is_immutable():
    model = riata.LassoCV(alphas=5).fit(*simulate_data()).fitted_model_
    for instance in model, model.training, model.cv_path:
        for field in dataclasses.fields(instance):
            with pytest.raises(dataclasses.FrozenInstanceError):
                setattr(instance, field.name, None)


def test_refit_and_set_params_do_not_change_the_previous_model():
    X, y = simulate_data()
    estimator = riata.Lasso(0.1).fit(X, y)
    model = estimator.fitted_model_
    expected = estimator.predict(X)
    estimator.set_params(alpha=2.0, degree=2)
    assert_array_equal(estimator.predict(X), expected)
    estimator.fit(X[:, :3], -y)
    assert model.alpha == 0.1
    assert_array_equal(model.compute_linear_predictor(X), expected)


@ignore_null_model
@parametrize_estimators
def test_fitted_model_holds_no_reference_to_the_training_data(estimator_class):
    estimator = estimator_class(n_jobs=1)
    X, y = map(np.array, simulate_data_for(estimator))
    references = [weakref.ref(X), weakref.ref(y)]
    estimator.fit(X, y)
    del X, y
    gc.collect()
    assert [reference() for reference in references] == [None, None]


@pytest.mark.parametrize("container", [np.asarray, to_dask])
def test_default_regression_scores_equal_scikit_learn(container):
    X, y = simulate_data("tall", "poisson")
    weights = np.arange(len(y)) % 3
    estimator = riata.GLM(0.1).fit(X, y)
    arguments = {"y_true": y, "y_pred": estimator.predict(X), "sample_weight": weights}
    scores = estimator.fitted_model_.compute_scores(
        container(X), container(y), sample_weight=container(weights)
    )
    assert scores == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(**arguments),
            "deviance": metrics.mean_poisson_deviance(**arguments),
            "d2": metrics.d2_tweedie_score(**arguments, power=1),
        }
    )


def test_undefined_score_is_omitted():
    X, y = simulate_data("tall", "binomial")
    model = riata.LogisticRegression().fit(X, y).fitted_model_
    assert set(model.compute_scores(X, y)) == {"log_loss", "accuracy", "auc"}
    assert set(model.compute_scores(X[y == 1], y[y == 1])) == {"log_loss", "accuracy"}
