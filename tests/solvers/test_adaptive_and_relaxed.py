"""The adaptive lasso and the relaxed lasso."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

import riata
from tests.support.datasets import ALL_FAMILIES, simulate_data
from tests.support.marks import ignore_grid_boundary
from tests.support.reference import Objective, assert_optimal

FAMILIES = ALL_FAMILIES


def test_adaptive_penalty_factors_are_reciprocal_ridge_coefficients():
    X, y = simulate_data()
    standardized_X = (X - X.mean(axis=0)) / X.std(axis=0)
    magnitudes = np.abs(Ridge(0.01 * len(y)).fit(standardized_X, y).coef_)
    path = riata.path(X, y, reweight="adaptive")
    assert_optimal(path, X, y, penalty_factor=magnitudes.max() / magnitudes)


def compute_relaxed_path(X, y, family, alphas, blend):
    """Return coefficients and intercepts that blend the lasso with statsmodels' refits."""
    path = riata.path(X, y, family, alphas=alphas)
    glm_family = sm.families.Binomial() if family == "binomial" else sm.families.Gaussian()
    coef = blend * path.coef
    intercept = blend * path.intercept
    for index, is_active in enumerate(path.coef != 0):
        active_X = sm.add_constant(X[:, is_active], prepend=False)
        *refit_coef, refit_intercept = sm.GLM(y, active_X, glm_family).fit(tol=1e-13).params
        coef[index, is_active] += (1 - blend) * np.array(refit_coef)
        intercept[index] += (1 - blend) * refit_intercept
    return coef, intercept


def compute_deviance(X, y, family, coef, intercept):
    loss, _ = Objective(X, y, family).compute_loss(coef, intercept)
    return 2 * loss


@ignore_grid_boundary
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_relaxed_lasso_equals_a_plain_loop(family):
    X, y = simulate_data("tall", family)
    splitter = KFold(3)
    train, test = next(splitter.split(X))
    alphas = [0.1, 0.099, 0.03, 0.01]
    null = riata.path(X, y, family, alphas=[np.inf])
    null_deviance = compute_deviance(X, y, family, np.zeros(X.shape[1]), null.intercept[0])

    cv = riata.cv_path(X, y, family, alphas=alphas, cv=splitter, relax=True)

    assert list(cv.by_blend) == [1, 0.75, 0.5, 0.25, 0]
    for blend, blend_cv in cv.by_blend.items():
        path = blend_cv.path
        expected_coef, _ = compute_relaxed_path(X, y, family, alphas, blend)
        assert_allclose(path.coef, expected_coef, atol=1e-6)

        points = zip(*compute_relaxed_path(X[train], y[train], family, alphas, blend), strict=True)
        expected_scores = [compute_deviance(X[test], y[test], family, *point) for point in points]
        assert_allclose(blend_cv.fold_scores[0], expected_scores, rtol=1e-6)

        deviance = compute_deviance(X, y, family, path.coef[0], path.intercept[0])
        assert path.deviance_explained[0] == pytest.approx(1 - deviance / null_deviance)
    assert cv.mean_score.min() == min(item.mean_score.min() for item in cv.by_blend.values())


@pytest.mark.parametrize("design", ["wide", "sparse tall"])
def test_relaxed_coefficients_stay_bounded(family, design):
    X, y = simulate_data(design, family)
    cv = riata.cv_path(X, y, family, l1_ratio=0.7, alphas=10, cv=3, relax=True)
    refit_path = cv.by_blend[0].path
    lasso_path = cv.by_blend[1].path
    assert np.abs(refit_path.coef).max() < 1e4
    assert refit_path.deviance_explained.max() >= lasso_path.deviance_explained[:3].max()
