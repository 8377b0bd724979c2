"""Screening never omits a column that violates the KKT conditions."""

import numpy as np
import pytest
import scipy.sparse

import riata
from riata.kernels.matrices import screen_columns
from riata.solvers.design_matrix import DenseDesignMatrix, MatrixUsage
from riata.utils.parallel import Executor
from tests.kernels.support import compile_wrapper, create_parallel_state
from tests.support.reference import assert_optimal


@compile_wrapper
def call_screen_columns(matrix, vector, center, thresholds, l1_weight, indices, bounds):
    return screen_columns(matrix, 0, vector, center, thresholds, l1_weight, indices, bounds)


def create_quantized_columns(X):
    executor = Executor.create_serial()
    design = DenseDesignMatrix(X, np.zeros(X.shape[1]), executor)
    design.prepare_for_screening(X.mean(axis=0), executor)
    usage = MatrixUsage(
        uses_all_columns=False,
        refreshes_hessian=False,
        n_outputs=1,
        parallel_state=create_parallel_state(),
    )
    return design.create_kernel_matrix(usage)


@pytest.mark.parametrize("residual_scale", [1e-100, 1.0, 1e100])
@pytest.mark.parametrize("is_centered", [True, False])
def test_quantized_screening_lists_all_violators_and_few_others(residual_scale, is_centered):
    rng = np.random.default_rng(0)
    n, p = 45, 3001
    column_scales = 10.0 ** rng.uniform(-30, 30, p)
    X = (rng.standard_t(3, (n, p)) + rng.standard_normal(p)) * column_scales
    matrix = create_quantized_columns(X)
    center = X[5:].mean(axis=0) if is_centered else np.zeros(p)
    indices = np.empty(p, np.uint32)
    bounds = np.empty(p)
    vector, trend = rng.standard_normal((2, n))
    for step in range(60):
        vector += 0.03 * trend + 0.01 * rng.standard_normal(n)
        if step == 40:  # a jump, which the cached vectors do not predict
            vector += rng.standard_normal(n)
        residual = residual_scale * (vector - vector.mean() if step < 50 else vector)
        thresholds = np.where(rng.random(p) < 0.01, np.inf, X.std(axis=0))
        products = np.abs(residual @ (X - center))
        l1 = np.quantile(products / thresholds, 0.995)

        count = call_screen_columns(matrix, residual, center, thresholds, l1, indices, bounds)

        candidates = indices[:count]
        assert set(np.flatnonzero(products > l1 * thresholds)) <= set(candidates)
        assert (bounds[candidates] >= products[candidates]).all()
        assert count < 60


@pytest.mark.parametrize("convert_matrix", [np.asarray, scipy.sparse.csc_array])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_path_is_optimal_with_duplicate_and_nearly_duplicate_columns(convert_matrix, family):
    rng = np.random.default_rng(0)
    base = rng.standard_normal((80, 100)) * (rng.random((80, 100)) < 0.2)
    perturbed = [
        base * (1 + noise * rng.standard_normal(base.shape)) for noise in (1e-8, 1e-5, 1e-4)
    ]
    X = convert_matrix(np.hstack([base, -3 * base, *perturbed]))
    y = base[:, :10].sum(axis=1) + rng.standard_normal(80)
    if family == "binomial":
        y = y > 0
    assert_optimal(riata.path(X, y, family), X, y)
