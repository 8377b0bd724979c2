"""Fold moments and equivalent rows preserve the weighted sums of products."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from riata.families import GAUSSIAN
from riata.solvers.moments import CancellationError, compute_moments
from riata.solvers.problem import FeaturePenalty
from riata.solvers.problem_builder import MomentsProblemBuilder, compress_levels, compress_targets
from riata.spec import ModelSpec
from tests.support.solver_inputs import EXECUTOR, simulate_problem_data


def compute_weighted_products(X, target, weight):
    X = X.toarray() if scipy.sparse.issparse(X) else X
    columns = np.column_stack([X, target, np.ones(len(weight))])
    return columns.T @ (weight[:, None] * columns)


@pytest.mark.parametrize("caches_folds", [True, False])
def test_fold_problem_has_the_covariance_of_its_training_rows(caches_folds):
    data = simulate_problem_data()
    row_count, feature_count = data.X.shape
    fold_indices = np.arange(row_count, dtype=np.int32) % 4
    penalty = FeaturePenalty.create_default(feature_count)
    builder = MomentsProblemBuilder(
        data, ModelSpec(GAUSSIAN), penalty, EXECUTOR, fold_indices if caches_folds else None
    )
    weight = np.where(fold_indices == 2, 0.0, data.weight)
    products = builder.build_fold_problem(weight, 2).design.products
    expected = np.cov(np.column_stack([data.X, data.target]).T, aweights=weight, ddof=0)
    assert_allclose(products[:, : feature_count + 1], expected, atol=1e-12)
    assert (builder.get_held_out_moments(2) is not None) == caches_folds


@pytest.mark.parametrize("level_constant_count", [0, 1, 4])
def test_compress_levels_preserves_all_products(level_constant_count):
    data = simulate_problem_data((1000, 4))
    levels = np.arange(1000, dtype=np.int32) % 70
    data.X[:, :level_constant_count] = np.sin(levels[:, None] * np.arange(1, 5))[
        :, :level_constant_count
    ]
    if level_constant_count == 4:  # nothing varies within a level
        data.target[:] = np.cos(levels)
    compressed = compress_levels(data, levels, 1, EXECUTOR)
    assert len(compressed.weight) <= 70 + 2 * 5
    X = np.column_stack([data.X[:, :1], np.eye(70)[levels], data.X[:, 1:]])
    assert_allclose(
        compute_weighted_products(compressed.X, compressed.target, compressed.weight),
        compute_weighted_products(X, data.target, data.weight),
        atol=1e-9,
    )


def test_compress_targets_preserves_all_products_and_constant_columns():
    data = simulate_problem_data((4000, 6), target_count=3)
    data.X[:, 1] = data.X[:, 0]
    data.X[:, 2] = 0.1
    compressed = compress_targets(data, EXECUTOR)
    assert len(compressed.weight) == 1 + 2 * 7
    assert (compressed.X[:, 2] == 0.1).all()
    assert_allclose(
        compute_weighted_products(compressed.X, compressed.target, compressed.weight),
        compute_weighted_products(data.X, data.target, data.weight),
        atol=1e-9,
    )


def test_squared_error_from_moments_is_exact_or_raises():
    data = simulate_problem_data()
    coefs = np.zeros((1, data.X.shape[1]))
    coefs[0, [0, 2]] = 0.5, -1.0
    intercepts = np.array([3.0])
    predictions = data.X @ coefs[0] + intercepts
    moments = compute_moments(data.X, data.target, data.weight, EXECUTOR)
    expected = np.average((data.target - predictions) ** 2, weights=data.weight)
    assert_allclose(moments.compute_mean_squared_errors(coefs, intercepts), expected)

    exact = replace(data, target=predictions)
    moments = compute_moments(exact.X, exact.target, exact.weight, EXECUTOR)
    with pytest.raises(CancellationError):
        moments.compute_mean_squared_errors(coefs, intercepts)
