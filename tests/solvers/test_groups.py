"""The group lasso, alone and combined with concave penalties."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

import riata
from tests.support.assertions import raises_parameter_error
from tests.support.datasets import (
    ALL_FAMILIES,
    create_option_values,
    create_orthogonal_problem,
    simulate_data,
    simulate_frame,
)
from tests.support.marks import ignore_grid_boundary, ignore_separation, ignore_unseen_levels
from tests.support.reference import assert_optimal

FAMILIES = ALL_FAMILIES


@ignore_separation
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
@pytest.mark.parametrize(
    ("has_groups", "reweight"), [(True, None), (False, "mcp"), (False, "scad"), (True, "mcp")]
)
def test_group_and_concave_penalties_are_solved(family, design, l1_ratio, has_groups, reweight):
    X, y = simulate_data(design, family)
    column_count = X.shape[1]
    penalty_options = {"reweight": reweight}
    if has_groups:
        penalty_options["feature_groups"] = np.arange(column_count) % (column_count // 3)
    other_options = create_option_values(*X.shape, family)
    other_options.pop("class_weight", None)
    for options in penalty_options, penalty_options | other_options:
        [max_alpha] = riata.path(X, y, family, l1_ratio=l1_ratio, alphas=1, **options).alphas
        alphas = max_alpha * np.array([1, 0.5, 0.3])
        path = riata.path(X, y, family, l1_ratio=l1_ratio, alphas=alphas, **options)
        assert_optimal(path, X, y, **options)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "multinomial", "cox"])
@pytest.mark.parametrize(("design", "shape"), [("tall", (1500, 700)), ("sparse wide", (300, 2500))])
def test_many_groups(family, design, shape):
    X, y = simulate_data(design, family, shape=shape)
    options = {"feature_groups": np.arange(X.shape[1]) // 10}
    alphas = riata.path(X, y, family, alphas=1, **options).alphas * [0.5, 0.1, 0.03]
    assert_optimal(riata.path(X, y, family, alphas=alphas, **options), X, y, **options)


def test_group_penalty_scales_with_the_square_root_of_the_group_size():
    X, y, true_coef = create_orthogonal_problem()
    groups = np.array([0, 0, 1, 1, 1, 2, 3, 3])
    norms = np.sqrt(np.bincount(groups, true_coef**2))
    sizes = np.bincount(groups)
    expected = true_coef * np.maximum(1 - np.sqrt(sizes) / norms, 0)[groups]
    assert_allclose(riata.Lasso(1.0, feature_groups=groups).fit(X, y).coef_, expected)
    max_alpha = riata.path(X, y, feature_groups=groups).alphas[0]
    assert max_alpha == pytest.approx((norms / np.sqrt(sizes)).max())


@ignore_grid_boundary
@ignore_unseen_levels
@pytest.mark.parametrize("reweight", [None, "adaptive", "mcp"])
def test_levels_of_a_column_enter_together_and_fold_scores_equal_a_plain_loop(reweight):
    X, y = simulate_frame()
    splitter = KFold(3)
    options = {"alphas": [2.0, 0.5, 0.2, 0.01], "feature_groups": "columns", "reweight": reweight}
    cv = riata.cv_path(X, y, cv=splitter, **options)
    is_town = np.char.startswith(cv.path.feature_names, "town=")
    assert set((cv.path.coef[:, is_town] != 0).mean(axis=1)) == {0, 1}
    for scores, (train, test) in zip(cv.fold_scores, splitter.split(X), strict=True):
        predictions = riata.path(X.iloc[train], y[train], **options).predict(X.iloc[test])
        assert_allclose(scores, ((predictions.T - y[test]) ** 2).mean(axis=1), rtol=1e-6)


@pytest.mark.parametrize(
    ("feature_groups", "detail"),
    [([0, 1], r"\b2\b.*\b8\b"), ([[0, 1], [2, 3]], None), ({"x9": 1}, "'x9'")],
    ids=["wrong length", "nested", "unknown column"],
)
def test_invalid_feature_groups_are_rejected(feature_groups, detail):
    X, y = simulate_data()
    with raises_parameter_error("feature_groups", match=detail):
        riata.cv_path(X, y, feature_groups=feature_groups)


def test_feature_groups_are_rejected_with_the_default_l1_ratio_of_zero():
    X, y = simulate_data()
    with raises_parameter_error("feature_groups", match="l1_ratio"):
        riata.LogisticRegressionCV(feature_groups=range(8)).fit(X, y > 5)
