"""The MCP and SCAD penalties."""

from functools import partial

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss

import riata
from tests.support.assertions import raises_parameter_error, warns_separation
from tests.support.datasets import create_orthogonal_problem, get_data_path, simulate_data


@pytest.mark.parametrize(("reweight", "gamma"), [("mcp", 3), (("mcp", 2), 2), ("scad", 3.7)])
def test_orthogonal_design_has_the_closed_form_solution(reweight, gamma):
    X, y, true_coef = create_orthogonal_problem()
    magnitude = np.abs(true_coef)
    soft_thresholded = np.maximum(magnitude - 1, 0)
    if reweight == "scad":
        interpolated = ((gamma - 1) * magnitude - gamma) / (gamma - 2)
        shrunk = np.where(magnitude <= 2, soft_thresholded, interpolated)
    else:
        shrunk = soft_thresholded / (1 - 1 / gamma)
    expected = np.sign(true_coef) * np.where(magnitude > gamma, magnitude, shrunk)
    assert_allclose(riata.Lasso(1.0, reweight=reweight).fit(X, y).coef_, expected)


@pytest.mark.parametrize("reweight", ["adaptive", "mcp", "scad"])
def test_reweighted_refit_equals_a_direct_fit_at_any_scale_of_y(design, reweight):
    X, y = simulate_data(design)
    cv_model = riata.LassoCV(reweight=reweight, alphas=17, cv=3).fit(X, y)
    direct = riata.Lasso(cv_model.alpha_, reweight=reweight).fit(X, y)
    assert_allclose(cv_model.predict(X), direct.predict(X), atol=1e-3)
    scaled = riata.Lasso(cv_model.alpha_ * 1e10, reweight=reweight).fit(X, y * 1e10)
    assert_allclose(scaled.predict(X) / 1e10, direct.predict(X), atol=1e-3)


@pytest.mark.parametrize("convert", [np.asarray, partial(da.from_array, chunks=(40, -1))])
def test_lasso_replaces_mcp_with_a_warning_where_no_optimum_exists(convert):
    X, _ = simulate_data()
    y = X[:, 0] > 1
    with warns_separation() as records:
        model = riata.LogisticRegression(l1_ratio=1, reweight="mcp").fit(convert(X), y)
    assert "at alpha" in str(records[0].message)
    assert model.summary().facts["Penalty"].startswith("lasso")
    assert_allclose(model.coef_, riata.LogisticRegression(l1_ratio=1).fit(X, y).coef_, atol=1e-3)


@pytest.mark.parametrize("reweight", ["mcp", "scad"])
@pytest.mark.parametrize("class_count", [2, 4])
def test_classifier_of_separable_rows_is_as_good_as_the_lasso(reweight, class_count):
    rng = np.random.default_rng(0)
    y = np.arange(400) % class_count
    X = rng.normal(size=(400, 100)) + 1.5 * (np.arange(100) // 8 == y[:, None])
    options = {"l1_ratio": 1, "alphas": 30, "cv": 3}
    lasso = riata.LogisticRegressionCV(**options).fit(X[:60], y[:60])
    with warns_separation():
        model = riata.LogisticRegressionCV(reweight=reweight, **options).fit(X[:60], y[:60])
    expected, actual = (log_loss(y[60:], fit.predict_proba(X[60:])) for fit in (lasso, model))
    assert actual < 1.1 * expected
    with warns_separation():
        direct = riata.LogisticRegression(model.alpha_, l1_ratio=1, reweight=reweight)
        direct.fit(X[:60], y[:60])
    assert_allclose(direct.predict_proba(X), model.predict_proba(X), atol=1e-2)


def test_mcp_classifies_the_khan_tumors():
    with np.load(get_data_path("bench/khan.npz")) as data:
        X = data["X"]
        y = data["y"]
    with warns_separation():
        model = riata.LogisticRegressionCV(l1_ratio=1, reweight="mcp", cv=3).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.9


@pytest.mark.parametrize(("reweight", "detail"), [("lasso", "'mcp'"), (("scad", 2), "gamma")])
def test_invalid_reweight_is_rejected(reweight, detail):
    X, y = simulate_data()
    with raises_parameter_error("reweight", match=detail):
        riata.cv_path(X, y, reweight=reweight)
