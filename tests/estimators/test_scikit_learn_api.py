"""The estimators as components of scikit-learn."""

import pickle

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import riata
from tests.support.datasets import BASIC_ESTIMATOR_CLASSES, simulate_data, simulate_data_for


@pytest.mark.filterwarnings("ignore::riata.NullModelWarning")
@parametrize_with_checks([cls() for cls in (*BASIC_ESTIMATOR_CLASSES, riata.GLM, riata.GLMCV)])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator_class", BASIC_ESTIMATOR_CLASSES)
def test_pickle_and_clone(estimator_class):
    model = estimator_class(penalty_factor={0: 0})
    X, y = simulate_data_for(model)
    restored = pickle.loads(pickle.dumps(model.fit(X, y)))
    assert_array_equal(restored.predict(X), model.predict(X))
    assert repr(restored.summary()) == repr(model.summary())
    assert_array_equal(clone(model).fit(X, y).coef_, model.coef_)


def test_pipeline_in_a_parallel_grid_search():
    X, y = simulate_data()
    pipeline = make_pipeline(StandardScaler(), riata.Lasso(standardize=False))
    alphas = [3.0, 0.3, 0.03, 0.003, 0.0003]
    search = GridSearchCV(pipeline, {"lasso__alpha": alphas}, scoring="r2", n_jobs=2).fit(X, y)
    cv = riata.cv_path(X, y, alphas=[30.0, *alphas, 0.0], cv=KFold(5), scoring="r2")
    assert_allclose(search.cv_results_["mean_test_score"], cv.mean_score[1:-1], rtol=1e-8)


@pytest.mark.parametrize(
    "model",
    [riata.Lasso(1.0), riata.LassoCV(select="1se"), riata.LogisticRegression(8.0, l1_ratio=1)],
)
def test_select_from_model_keeps_the_columns_with_nonzero_coefficients(model):
    X, y = simulate_data_for(model)
    selector = SelectFromModel(model).fit(X, y)
    assert_array_equal(selector.get_support(), selector.estimator_.coef_.ravel() != 0)
    assert 0 < selector.transform(X).shape[1] < X.shape[1]
