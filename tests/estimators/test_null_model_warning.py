"""The warning that the default alpha selects no feature."""

import dask.array as da
import numpy as np
import pytest

import riata


def simulate_counts():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 3))
    return X, rng.poisson(np.exp(0.3 * X[:, 0] - 1))


def record_warning(model, X, y):
    with pytest.warns(riata.NullModelWarning) as records:
        model.fit(X, y)
    [record] = records
    assert record.filename == __file__
    return record.message


@pytest.mark.parametrize(
    "model",
    [
        riata.GLM(),
        riata.GLM(reweight="adaptive", penalty_factor={1: 0}),
        riata.Lasso(),
        riata.Lasso(solver="gd"),
        riata.ElasticNet(),
        riata.CoxRegression(),
    ],
)
def test_warning_has_the_largest_useful_alpha_and_the_cv_estimator(model):
    X, y = simulate_counts()
    if isinstance(model, riata.CoxRegression):
        y = np.column_stack([np.exp(X[:, 2] / 9 - y), np.arange(len(y)) % 2])
    warning = record_warning(model, X, y)
    assert warning.cv_estimator == type(model).__name__ + "CV"
    null_count = np.count_nonzero(model.coef_)
    model.set_params(alpha=1.001 * warning.max_alpha)
    assert np.count_nonzero(model.fit(X, y).coef_) == null_count
    model.set_params(alpha=0.99 * warning.max_alpha)
    assert np.count_nonzero(model.fit(X, y).coef_) > null_count


def test_streamed_rows_give_the_same_warning():
    X, y = simulate_counts()
    streamed = record_warning(riata.GLM(), da.from_array(X, chunks=(30, 3)), y)
    assert streamed.max_alpha == pytest.approx(record_warning(riata.GLM(), X, y).max_alpha)


def test_one_target_without_features_warns():
    X, y = simulate_counts()
    warning = record_warning(riata.Lasso(), X, np.column_stack([100 * X[:, 1], y]))
    assert warning.max_alpha == pytest.approx(record_warning(riata.Lasso(), X, y).max_alpha)


@pytest.mark.filterwarnings("error")
def test_no_warning_for_a_chosen_alpha_or_if_no_alpha_would_select_a_feature():
    X, y = simulate_counts()
    assert not riata.GLM(2.0).fit(X, y).coef_.any()
    assert not riata.path(X, y, alphas=[1.0]).coef.any()
    assert not riata.Lasso().fit(X, np.ones(len(y))).coef_.any()
    assert not riata.GLM().fit(np.ones_like(X), y).coef_.any()
    assert not riata.Lasso(positive=True).fit(X[:, :1], -y).coef_.any()
    riata.stability(riata.Lasso(), X, y)
