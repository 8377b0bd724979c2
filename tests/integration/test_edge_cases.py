"""Degenerate problems, and both ends of the range of alpha."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import riata
from tests.support.assertions import warns_separation
from tests.support.datasets import ALL_FAMILIES, convert_to_storage, simulate_data, simulate_target
from tests.support.marks import parametrize_l1_ratio
from tests.support.reference import assert_optimal, to_dense

FAMILIES = ALL_FAMILIES


@pytest.mark.parametrize("case", ["default", "sample_weight", "offset", "unpenalized", "positive"])
def test_automatic_grid_starts_at_the_null_model(family, design, case):
    X, y = simulate_data(design, family)
    if family == "multinomial" and case == "offset":
        case = "sample_weight"
    row_values = np.random.default_rng(0).random(len(y))
    options = {
        "default": {},
        "sample_weight": {"sample_weight": row_values},
        "offset": {"offset": row_values},
        "unpenalized": {"penalty_factor": {0: 0}},
        "positive": {"positive": True},
    }[case]
    path = riata.path(X, y, family, l1_ratio=0.7, alphas=3, **options)
    below_max = riata.path(X, y, family, l1_ratio=0.7, alphas=[0.999 * path.alphas[0]], **options)
    unpenalized_count = 1 if case == "unpenalized" else 0
    assert path.n_nonzero[0] == unpenalized_count < below_max.n_nonzero[0]


@parametrize_l1_ratio
def test_constant_columns_have_zero_coefficients(family, design, l1_ratio):
    X, y = simulate_data(design, family)
    X = to_dense(X)
    X[:, 0] = 0
    X[:, 1] = 0.1
    X[5:, 2] = 0.3  # constant on the rows of positive weight
    weights = np.ones(len(y))
    weights[:5] = 0
    path = riata.path(
        convert_to_storage(X, design), y, family, l1_ratio=l1_ratio, sample_weight=weights
    )
    assert not path.coef[..., :3].any()
    assert_optimal(path, X, y, sample_weight=weights)


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_duplicate_columns_have_equal_coefficients_under_l2(family, design, l1_ratio):
    X, y = simulate_data(design, family)
    X = to_dense(X)
    X[:, 5] = X[:, 0]
    coef = riata.path(convert_to_storage(X, design), y, family, l1_ratio=l1_ratio, tol=1e-9).coef
    assert_allclose(coef[..., 5], coef[..., 0], atol=1e-6)


@parametrize_l1_ratio
def test_one_huge_value_gives_finite_results(family, design, l1_ratio):
    X, y = simulate_data(design, family)
    X = to_dense(X)
    X[3, 5] = 1e100
    cv = riata.cv_path(convert_to_storage(X, design), y, family, l1_ratio=l1_ratio, alphas=10, cv=3)
    assert np.isfinite(cv.path.coef).all()
    assert np.isfinite(cv.fold_scores).all()


@parametrize_l1_ratio
def test_raw_polynomial_columns_are_solved(family, l1_ratio):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 200)
    X = x[:, None] ** np.arange(1, 11)
    latent_score = np.sin(x) + 0.5 * rng.standard_normal(200)
    y = simulate_target(2 * latent_score, family, rng)
    assert_optimal(riata.path(X, y, family, l1_ratio=l1_ratio, alphas=[1e-2, 1e-5, 1e-8]), X, y)


def test_single_column_is_soft_thresholded():
    X, y = simulate_data(shape=(50, 1))
    slope = np.mean((X[:, 0] - X.mean()) * y) / X.std()
    expected = np.sign(slope) * (abs(slope) - 0.5) / X.std()
    assert riata.Lasso(0.5).fit(X, y).coef_[0] == pytest.approx(expected)


@parametrize_l1_ratio
def test_constant_y_or_zero_x_gives_the_null_model(design, l1_ratio):
    X, y = simulate_data(design)
    for features, target in [(X, np.full(len(y), 0.1)), (0 * X, y)]:
        cv = riata.cv_path(features, target, l1_ratio=l1_ratio, alphas=5)
        assert not cv.path.coef.any()
        assert_allclose(cv.path.intercept, target.mean())


@pytest.mark.parametrize("standardize", [False, True])
def test_zero_alpha_gives_the_minimum_norm_solution(design, standardize):
    X, y = simulate_data(design)
    X = to_dense(X)
    X[:, 5] = 2 * X[:, 0]
    scale = np.where(X.std(axis=0) > 0, X.std(axis=0), 1) if standardize else 1
    expected = np.linalg.pinv((X - X.mean(axis=0)) / scale, rtol=1e-10) @ (y - y.mean()) / scale
    model = riata.Lasso(0, standardize=standardize).fit(convert_to_storage(X, design), y)
    assert_allclose(model.coef_, expected, atol=1e-9)


def test_zero_alpha_on_a_sparse_matrix_too_wide_for_qr():
    X, y = simulate_data("sparse wide", shape=(100, 2500))
    expected = riata.Ridge(0).fit(to_dense(X), y).coef_
    assert_allclose(riata.Ridge(0).fit(X, y).coef_, expected, atol=1e-8)


def test_unpenalized_logistic_regression_splits_duplicate_columns_equally():
    X, y = simulate_data("tall", "binomial")
    coef = riata.LogisticRegression(0).fit(X, y).coef_[0]
    duplicated_coef = riata.LogisticRegression(0).fit(np.column_stack([X, X[:, 0]]), y).coef_[0]
    assert_allclose(duplicated_coef, [coef[0] / 2, *coef[1:], coef[0] / 2], atol=1e-7)


def test_tiny_ridge_penalty_on_ill_conditioned_columns_is_accurate():
    x = np.linspace(0, 1, 100)
    X = x[:, None] ** np.arange(1, 11)
    assert_allclose(riata.Ridge(1e-25).fit(X, X.sum(axis=1)).coef_, 1, atol=1e-6)


@pytest.mark.parametrize("alpha", [1e-9, 1e-14, 1e-20])
def test_tiny_ridge_penalty_on_repeated_rows_approaches_the_minimum_norm_solution(alpha):
    X, y = simulate_data("wide")
    X[1] = X[0]
    assert_allclose(riata.Ridge(alpha).fit(X, y).coef_, riata.Ridge(0).fit(X, y).coef_, atol=1e-8)


def test_infinite_alpha_fits_only_the_unpenalized_columns(family, design):
    X, y = simulate_data(design, family)
    unpenalized_X = to_dense(X)[:, [1]]
    path = riata.path(X, y, family, alphas=[np.inf], penalty_factor={1: 0})
    expected = riata.path(unpenalized_X, y, family, alphas=[0.0])
    assert_array_equal(path.n_nonzero, [1])
    assert_allclose(path.predict(X), expected.predict(unpenalized_X), atol=1e-8)


@pytest.mark.parametrize("is_complete", [False, True])
@pytest.mark.parametrize("family", ["binomial", "multinomial"])
def test_separable_classes_warn_only_without_a_penalty(family, is_complete):
    X, y = simulate_data("tall", family)
    X[:, 0] = y if is_complete else (y == 1) & (np.arange(len(y)) < 10)
    for l1_ratio in (0, 1):
        assert_optimal(riata.path(X, y, family, alphas=[1e-10], l1_ratio=l1_ratio), X, y)
    for model in (riata.LogisticRegression(0), riata.LogisticRegression(penalty_factor={0: 0})):
        with warns_separation():
            model.fit(X, y)


@pytest.mark.parametrize(
    "bounds",
    [
        ([-0.1, None, None], [0.1, None, 0.2]),
        [(-0.1, 0.1), (None, None), (None, 0.2)],
        {"x0": (-0.1, 0.1), 2: (None, 0.2)},
    ],
)
def test_bounds_accept_arrays_pairs_and_dicts(bounds):
    X, y = simulate_data(shape=(100, 3))
    coef = riata.Lasso(0.01, bounds=bounds).fit(X, y).coef_
    assert coef[[0, 2]].tolist() == [0.1, 0.2]


@pytest.mark.parametrize("seed", range(20))
def test_solver_converges_with_a_singular_hessian(seed):
    """Levels with a single class, and more columns than rows, give directions of zero curvature."""
    rng = np.random.default_rng(seed)
    X = np.eye(40)[rng.integers(0, 40, 35)]
    y = np.arange(35) % 2
    options = {"offset": 3 * rng.standard_normal(35), "positive": seed % 2 == 0}
    with warns_separation():
        path = riata.path(X, y, "binomial", alphas=[1e-3, 1e-7, 0], **options)
    assert_optimal(path, X, y, **options)
