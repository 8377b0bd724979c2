"""The null model of every relative score keeps the offset, and refits the intercept."""

from functools import reduce
from operator import add

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.model_selection import KFold

import riata
from riata.families import get_family
from riata.metrics.accumulators import MAX_ACCUMULATED_ROWS, DSquared, Predictions, RSquared
from tests.support.marks import ignore_grid_boundary

LOG_LINK_FAMILIES = ["poisson", "gamma", "tweedie:1.4", "negative-binomial:2"]


def simulate_offset_data(row_count=120):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 2))
    offset = rng.normal(0, 1.5, row_count)
    y = np.exp(offset + 0.3 * X[:, 0]) * rng.gamma(8, size=row_count)
    return X, y, {"offset": offset, "sample_weight": rng.uniform(0.5, 2, row_count)}


@pytest.mark.parametrize("family", ["gaussian", *LOG_LINK_FAMILIES])
def test_null_model_scores_zero_in_memory_and_streamed(family):
    X, y, row_data = simulate_offset_data()
    model = riata.GLM(np.inf, family=family).fit(X, y, **row_data)
    assert model.score(X, y, **row_data) == pytest.approx(0, abs=1e-10)
    streamed = da.from_array(X, chunks=(50, 2))
    assert model.score(streamed, y, **row_data) == pytest.approx(0, abs=1e-10)


def test_poisson_score_equals_the_closed_form():
    X, y, row_data = simulate_offset_data()
    offset = row_data["offset"]
    model = riata.GLM(0).fit(X[:60], y[:60], offset=offset[:60])
    null_mean = np.exp(offset) * y.sum() / np.exp(offset).sum()
    deviance = metrics.mean_poisson_deviance(y, model.predict(X, offset))
    expected = 1 - deviance / metrics.mean_poisson_deviance(y, null_mean)
    assert model.score(X, y, offset=offset) == pytest.approx(expected)


def test_linear_score_is_that_of_the_targets_minus_the_offset():
    X, y, row_data = simulate_offset_data()
    offset = row_data["offset"]
    y = np.column_stack([np.log(y), offset + X[:, 1]])
    model = riata.Ridge(30).fit(X, y, offset=offset)
    expected = metrics.r2_score(y - offset[:, None], model.predict(X, offset) - offset[:, None])
    assert model.score(X, y, offset=offset) == pytest.approx(expected)


def test_constant_target_has_a_score_if_the_offset_varies():
    X, _, row_data = simulate_offset_data()
    y = np.ones(len(X))
    model = riata.GLM(np.inf).fit(X, y, **row_data)
    assert model.score(X, y, **row_data) == pytest.approx(0, abs=1e-10)
    assert np.isnan(model.score(X, 0 * y, **row_data))


@ignore_grid_boundary
@pytest.mark.parametrize(
    ("family", "scoring"),
    [
        *[(family, "r2") for family in ("gaussian", "poisson")],
        *[(family, "explained_variance") for family in ("gaussian", "gamma")],
        ("poisson", lambda model, X, y: model.score(X, y)),
        ("binomial", "d2_log_loss_score"),
        ("binomial", "d2_brier_score"),
    ],
)
def test_fold_score_of_the_null_model_is_zero(family, scoring):
    X, y, row_data = simulate_offset_data()
    y = y > 8 if family == "binomial" else y
    rows = np.arange(len(y))
    options = {"alphas": [np.inf], "cv": [(rows, rows)], "offset": row_data["offset"]}
    cv = riata.cv_path(X, y, family, scoring=scoring, **options)
    assert_allclose(cv.fold_scores, 0, atol=1e-9)


@ignore_grid_boundary
def test_r2_of_each_fold_equals_the_score_of_a_plain_loop():
    X, y, row_data = simulate_offset_data()
    y = np.log(y)
    offset = row_data["offset"]
    cv = riata.cv_path(X, y, alphas=[0.1], cv=KFold(3), scoring="r2", offset=offset)
    for [score], (train, test) in zip(cv.fold_scores, KFold(3).split(X), strict=True):
        model = riata.Lasso(0.1).fit(X[train], y[train], offset=offset[train])
        assert score == pytest.approx(model.score(X[test], y[test], offset=offset[test]))


@pytest.mark.parametrize("family", LOG_LINK_FAMILIES)
def test_merging_many_rows_bounds_memory_and_keeps_the_score(family):
    family = get_family(family)
    X, y, row_data = simulate_offset_data(3 * MAX_ACCUMULATED_ROWS)
    offset = row_data["offset"]
    predictors = (offset + 2 + 0.3 * X[:, 0])[None]

    def select_rows(rows):
        weight = row_data["sample_weight"][rows]
        return Predictions(family, y[rows], weight, predictors[:, rows], offset[rows])

    for metric, tolerance in (DSquared(family), 1e-6), (RSquared(), 1e-5):
        batches = map(select_rows, np.array_split(np.argsort(y), 7))
        merged = reduce(add, map(metric.accumulate_predictions, batches))
        assert len(merged.rows.weight) <= MAX_ACCUMULATED_ROWS
        expected = metric.evaluate(select_rows(slice(None)))
        assert_allclose(metric.finalize(merged), expected, atol=tolerance)
