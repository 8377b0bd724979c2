"""Scorers on folds with few rows or an absent class, tied scores, and class labels."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_predict, cross_val_score

import riata
from tests.support.assertions import raises_parameter_error
from tests.support.marks import ignore_grid_boundary

pytestmark = ignore_grid_boundary

ALPHAS = [1e4, 10.0, 0.1]


def simulate_rows(row_count=30, column_count=3):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count))
    return X, 2 * X[:, 0] + rng.normal(size=row_count)


@pytest.mark.parametrize("splitter", [LeaveOneOut(), KFold(15)])
@pytest.mark.parametrize(
    ("scoring", "function"),
    [
        ("explained_variance", metrics.explained_variance_score),
        ("r2", metrics.r2_score),
        ("neg_max_error", lambda y, predictions: -metrics.max_error(y, predictions)),
        (metrics.get_scorer("r2"), metrics.r2_score),
        (lambda model, X, y: model.score(X, y), metrics.r2_score),
    ],
)
def test_small_folds_are_scored_like_cross_val_predict(splitter, scoring, function):
    X, y = simulate_rows()
    model = riata.RidgeCV(alphas=ALPHAS, cv=splitter, scoring=scoring).fit(X, y)
    expected = [function(y, cross_val_predict(riata.Ridge(a), X, y, cv=splitter)) for a in ALPHAS]
    assert model.cv_path_.is_pooled
    assert model.cv_path_.fold_count == splitter.get_n_splits(X)
    assert_allclose(model.cv_path_.mean_score, expected, rtol=1e-6)
    assert model.alpha_ == ALPHAS[np.argmax(expected)]


def test_leave_one_out_selects_the_same_alpha_by_r2_as_by_deviance():
    X, y = simulate_rows()
    expected = riata.RidgeCV(cv="loo", alphas=20).fit(X, y).cv_path_
    actual = riata.RidgeCV(cv="loo", alphas=20, scoring="r2").fit(X, y).cv_path_
    assert actual.alpha_min == expected.alpha_min < actual.alpha_1se < actual.alphas[0]
    assert_allclose(actual.fold_deviances, expected.fold_scores, rtol=1e-6)


@pytest.mark.parametrize(
    "scoring",
    [
        "neg_mean_absolute_error",
        lambda model, X, y: -np.abs(y - model.predict(X.copy())).mean(),
        lambda model, X, y: -np.abs(y - X @ model.coef_ - model.intercept_).mean(),
    ],
)
def test_row_means_and_scorers_that_need_coefficients_are_not_pooled(scoring):
    X, y = simulate_rows(12)
    cv = riata.RidgeCV(alphas=[1.0], cv="loo", scoring=scoring).fit(X, y).cv_path_
    expected = -np.abs(y - cross_val_predict(riata.Ridge(), X, y, cv=LeaveOneOut()))
    assert_allclose(cv.fold_scores[:, 0], expected, rtol=1e-6)


def test_concordance_is_pooled_if_a_fold_has_no_event():
    X, y = simulate_rows(60)
    target = np.column_stack([np.exp(-y), np.arange(60) < 8])
    model = riata.CoxRegressionCV(alphas=[np.inf, 0.02], scoring="concordance").fit(X, target)
    assert model.cv_path_.is_pooled
    assert model.alpha_ == 0.02


@pytest.mark.parametrize("select", ["min", "1se"])
@pytest.mark.parametrize("options", [{}, {"l1_ratio": [0, 0.5, 1]}, {"l1_ratio": 1, "relax": True}])
def test_deviance_breaks_ties_in_the_auc_of_one_column(select, options, tmp_path):
    X, y = simulate_rows(100, 1)
    options = {"alphas": [300.0, 20.0, 5.0, 1.0, 0.1], "cv": 4, "select": select} | options
    expected = riata.LogisticRegressionCV(**options).fit(X, y > 0)
    model = riata.LogisticRegressionCV(scoring="roc_auc", **options).fit(X, y > 0)
    model.save(tmp_path / "model.json")
    for actual in model, riata.load(tmp_path / "model.json"):
        assert actual.alpha_ == actual.cv_path_.alpha == expected.alpha_
        assert actual.l1_ratio_ == expected.l1_ratio_
        assert actual.cv_path_.blend == expected.cv_path_.blend


def test_pooled_selection_survives_a_model_file(tmp_path):
    X, y = simulate_rows()
    model = riata.RidgeCV(alphas=20, cv="loo", scoring="r2", select="1se").fit(X, y)
    model.save(tmp_path / "model.json")
    loaded = riata.load(tmp_path / "model.json")
    assert loaded.cv_path_.index == model.cv_path_.index
    assert_array_equal(loaded.cv_path_.standard_error, model.cv_path_.standard_error)
    assert "30-fold" in loaded.summary().facts["Chosen"]


@pytest.mark.parametrize("labels", [["no", "yes"], [1, 2]])
@pytest.mark.parametrize(
    "scoring", ["f1", "precision", "recall", "jaccard", "average_precision", "neg_brier_score"]
)
def test_second_class_is_positive(scoring, labels):
    X, y = simulate_rows(60)
    y = (y > 0.3).astype(int)
    model = riata.LogisticRegressionCV(alphas=[np.inf, 1.0], cv=KFold(3), scoring=scoring)
    model.fit(X, np.array(labels)[y])
    expected = cross_val_score(riata.LogisticRegression(), X, y, cv=KFold(3), scoring=scoring)
    assert_allclose(model.cv_path_.fold_scores[:, 1], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("class_count", "scoring"),
    [
        *[(2, name) for name in ("roc_auc", "average_precision", "f1")],
        *[(3, name) for name in ("roc_auc_ovr", "roc_auc_ovo", "f1_macro", "top_k_accuracy")],
        *[(3, name) for name in ("balanced_accuracy", "d2_log_loss_score", "matthews_corrcoef")],
        *[(count, name) for count in (2, 3) for name in ("neg_log_loss", "neg_brier_score")],
        (3, metrics.get_scorer("neg_log_loss")),
    ],
)
def test_class_with_fewer_rows_than_folds_is_scored(class_count, scoring):
    X, y = simulate_rows(40)
    thresholds = np.sort(y)[[18, 37]][3 - class_count :]
    labels = np.array(["a", "b", "c"])[np.digitize(y, thresholds)]
    model = riata.LogisticRegressionCV(alphas=[np.inf, 0.3], cv=4, scoring=scoring).fit(X, labels)
    assert np.isfinite(model.cv_path_.standard_error).all()
    assert model.alpha_ == 0.3


def test_streamed_brier_score_equals_that_in_memory():
    X, y = simulate_rows(40)
    labels = np.where(y > 2, "yes", "no")
    model = riata.LogisticRegressionCV(alphas=[1.0], cv=3, scoring="neg_brier_score")
    expected = model.fit(X, labels).cv_path_
    actual = model.fit(da.from_array(X, chunks=(10, 3)), labels).cv_path_
    assert_allclose(actual.fold_scores, expected.fold_scores, rtol=1e-4)
    assert_allclose(actual.fold_deviances, expected.fold_deviances, rtol=1e-4)


def test_score_that_is_undefined_on_all_held_out_rows_is_an_error():
    X, y = simulate_rows()
    order = np.argsort(y)
    with raises_parameter_error("scoring"):
        riata.cv_path(X, y > 0, "binomial", cv=[(order[6:], order[:6])], scoring="roc_auc")
