"""The selection of alpha and l1_ratio, and the extension of an automatic grid."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import riata
from riata.utils.exceptions import GridBoundaryWarning
from tests.support.datasets import simulate_data
from tests.support.marks import ignore_grid_boundary

pytestmark = ignore_grid_boundary


def test_alpha_min_and_alpha_1se_match_their_definitions(family):
    X, y = simulate_data("tall", family)
    cv = riata.cv_path(X, y, family)
    assert cv.fold_scores.shape == (10, len(cv.alphas))
    mean_score = cv.fold_scores.mean(axis=0)
    standard_error = cv.fold_scores.std(axis=0, ddof=1) / np.sqrt(10)
    best_index = mean_score.argmin()
    threshold = mean_score[best_index] + standard_error[best_index]
    assert cv.alpha_min == cv.alphas[best_index]
    assert cv.alpha_1se == cv.alphas[mean_score <= threshold].max() > cv.alpha_min


def test_select_1se_refits_at_alpha_1se():
    X, y = simulate_data()
    model = riata.LassoCV(select="1se").fit(X, y)
    assert model.alpha_ == model.cv_path_.alpha_1se
    assert_allclose(model.coef_, riata.Lasso(model.alpha_).fit(X, y).coef_, atol=1e-9)


def test_several_l1_ratios_equal_separate_searches(design):
    X, y = simulate_data(design)
    l1_ratios = [0, 0.5, 1]
    model = riata.ElasticNetCV(l1_ratio=l1_ratios, alphas=20).fit(X, y)
    expected = {value: riata.cv_path(X, y, l1_ratio=value, alphas=20) for value in l1_ratios}
    assert model.l1_ratio_ == min(l1_ratios, key=lambda value: expected[value].mean_score.min())
    for l1_ratio, cv in expected.items():
        assert_allclose(model.cv_path_.by_l1_ratio[l1_ratio].fold_scores, cv.fold_scores, rtol=1e-4)


def test_grid_extends_downward_on_low_noise_wide_data():
    X, _ = simulate_data("wide", shape=(60, 100))
    y = X[:, 0] - X[:, 1] + 1e-4 * np.random.default_rng(0).standard_normal(60)
    cv = riata.cv_path(X, y)
    assert cv.alphas[-1] < cv.alpha_min < 1e-3 * cv.alphas[0]
    assert_allclose(np.diff(np.log(cv.alphas)), np.log(0.01) / 99)
    assert_allclose(cv.fold_scores, riata.cv_path(X, y, alphas=cv.alphas).fold_scores, rtol=1e-4)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_grid_extends_upward_to_the_null_model(l1_ratio):
    rng = np.random.default_rng(3)
    X = rng.standard_normal((60, 5))
    y = rng.standard_normal(60)
    cv = riata.cv_path(X, y, l1_ratio=l1_ratio)
    null = riata.cv_path(X, y, alphas=[np.inf])
    assert len(cv.alphas) > 100
    assert_allclose(cv.fold_scores[:, :1], null.fold_scores, rtol=1e-5)
    assert cv.path.deviance_explained[cv.index_min] < 1e-5


def test_grid_extension_stops_when_the_score_stops_improving():
    X, y = simulate_data(shape=(20_000, 4))
    assert len(riata.cv_path(X, y).alphas) <= 125


@pytest.mark.parametrize(
    ("alphas", "best_alpha", "boundary"),
    [([2.0, 1.0], 1.0, "smallest"), ([1e-5, 1e-4], 1e-4, "largest")],
)
def test_best_alpha_on_the_boundary_of_an_explicit_grid_warns(alphas, best_alpha, boundary):
    X, y = simulate_data()
    with pytest.warns(GridBoundaryWarning, match=boundary) as records:
        cv = riata.cv_path(X, y, alphas=alphas)
    assert records[0].message.alpha == best_alpha
    assert cv.alphas.tolist() == alphas
