"""Ordinary inputs that are numerically hard, as arrays, sparse matrices and frames."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import riata
from tests.support.datasets import ALL_FAMILIES, simulate_data
from tests.support.marks import ignore_grid_boundary, parametrize_l1_ratio
from tests.support.reference import Objective, assert_optimal

FAMILIES = ALL_FAMILIES


@pytest.fixture(params=[np.asarray, scipy.sparse.csr_array, pd.DataFrame])
def container(request):
    return request.param


def assert_same_cv_path(X, reference_X, y, family, **options):
    """Assert that both matrices give the same grid, fold scores and fitted values."""
    options |= {"alphas": 10, "cv": 3, "tol": 1e-8}
    actual = riata.cv_path(X, y, family, **options)
    expected = riata.cv_path(reference_X, y, family, **options)
    assert_allclose(actual.alphas, expected.alphas, rtol=1e-6)
    assert_allclose(actual.fold_scores, expected.fold_scores, rtol=1e-4)
    assert_allclose(
        actual.path.predict(X), expected.path.predict(reference_X), rtol=1e-4, atol=1e-4
    )


@parametrize_l1_ratio
def test_extreme_means_and_scales(family, container, l1_ratio):
    X, y = simulate_data("tall", family)
    X[:, 0] = X[:, 0] + 1e9 - 1e9  # round to the precision of the shifted column
    shifts = 1e9 * np.eye(8)[0]
    scales = np.append(1, np.geomspace(1e-12, 1e12, 7))
    assert_same_cv_path(container((X + shifts) * scales), X, y, family, l1_ratio=l1_ratio)


def test_float32_with_a_large_mean(family, container):
    X, y = simulate_data("tall", family)
    X = (X + 2020).astype(np.float32)
    assert_same_cv_path(container(X), X.astype(np.float64), y, family)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_over_a_million_float32_rows(family):
    X, y = simulate_data("tall", family, shape=(1_100_000, 2))
    X = (X + 2020).astype(np.float32)
    assert_optimal(riata.path(X, y, family, alphas=[0.01]), X, y)


@ignore_grid_boundary
def test_column_that_is_constant_in_the_training_rows_is_ignored(family, container):
    X, y = simulate_data("tall", family)
    X[:80, 1] = 0.1
    options = {"alphas": [0.1, 0.001], "cv": [(np.arange(80), np.arange(80, 120))], "tol": 1e-9}
    actual = riata.cv_path(container(X), y, family, **options)
    expected = riata.cv_path(np.delete(X, 1, axis=1), y, family, **options)
    assert_allclose(actual.fold_scores, expected.fold_scores)


@parametrize_l1_ratio
@pytest.mark.parametrize("dependence", ["duplicates", "one-hot", "correlation"])
def test_dependent_columns_have_exact_zero_coefficients(family, container, l1_ratio, dependence):
    X, y = simulate_data("tall", family)
    noise = np.random.default_rng(0).normal(size=(120, 3))
    dependent_columns = {
        "duplicates": X[:, [0, 0, 1]] * [1, -3, 0.1],
        "one-hot": np.eye(4)[X[:, 0].argsort().argsort() // 30],
        "correlation": X[:, :3] + 0.014 * X[:, :3].std(axis=0) * noise,
    }[dependence]
    X = np.column_stack([X, dependent_columns])
    path = riata.path(container(X), y, family, l1_ratio=l1_ratio)
    assert_optimal(path, X, y)
    if l1_ratio > 0:
        magnitudes = np.abs(path.coef * X.std(axis=0))
        assert magnitudes[magnitudes > 0].min() > 1e-10


def test_wide_data_at_a_tiny_alpha(family, container):
    X, y = simulate_data("wide", family)
    path = riata.path(container(X), y, family, alphas=[1e-9])
    assert_optimal(path, X, y)
    assert np.count_nonzero(path.coef[0], axis=-1).max() <= 40


def test_two_rows(container):
    X = container(np.array([[1.0], [3.0]]))
    y = [1.0, 5.0]
    assert_allclose(riata.Lasso(0.5).fit(X, y).predict(X), [1.5, 4.5])
    assert_allclose(riata.LassoCV().fit(X, y).predict(X), [3, 3])  # each fold has one row
    assert_allclose(riata.LogisticRegression(0.5, l1_ratio=1).fit(X, [0, 1]).coef_, np.log(3))


def test_pure_noise_selects_the_null_model(family, container):
    X, _ = simulate_data("tall", family)
    _, unrelated_y = simulate_data("tall", family, seed=3)
    cv = riata.cv_path(container(X), unrelated_y, family)
    assert cv.path.n_nonzero[cv.index_1se] == 0


@parametrize_l1_ratio
def test_all_zero_matrix(family, container, l1_ratio):
    _, y = simulate_data("tall", family)
    X = np.zeros((len(y), 3))
    cv = riata.cv_path(container(X), y, family, l1_ratio=l1_ratio, alphas=3)
    assert_optimal(cv.path, X, y)
    assert not cv.path.coef.any()


def test_class_of_zero_weight_equals_dropping_its_rows():
    X, y = simulate_data("tall", "multinomial")
    is_kept = y != 1
    weighted = riata.LogisticRegression().fit(X, y, sample_weight=is_kept)
    dropped = riata.LogisticRegression().fit(X[is_kept], y[is_kept])
    assert_array_equal(weighted.classes_, [0, 2])
    assert_allclose(weighted.coef_, dropped.coef_)


@parametrize_l1_ratio
def test_refit_equals_a_direct_fit(family, container, l1_ratio):
    X, y = simulate_data("wide", family)
    cv = riata.cv_path(container(X), y, family, l1_ratio=l1_ratio, alphas=20, cv=3)
    direct = riata.path(X, y, family, l1_ratio=l1_ratio, alphas=[cv.alpha_min])
    objective = Objective(X, y, family, l1_ratio)
    index = cv.index_min
    actual = objective.compute_value(cv.alpha_min, cv.path.coef[index], cv.path.intercept[index])
    expected = objective.compute_value(cv.alpha_min, direct.coef[0], direct.intercept[0])
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("order", ["C", "F"])
def test_boolean_and_memory_mapped_arrays(family, order, tmp_path):
    X, y = simulate_data("tall", family)
    assert_same_cv_path(np.asarray(X > 1, order=order), (X > 1).astype(float), y, family)
    np.save(tmp_path / "X.npy", np.asarray(X, order=order))
    assert_same_cv_path(np.load(tmp_path / "X.npy", mmap_mode="r"), X, y, family)
