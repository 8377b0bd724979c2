"""`collinearity` against NumPy."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import riata
from tests.support.assertions import raises_data_error, raises_parameter_error
from tests.support.datasets import simulate_data


def compute_reference_vif(column, other_columns):
    design = np.column_stack([np.ones(len(column)), other_columns])
    residual = column - design @ np.linalg.lstsq(design, column)[0]
    return column.var() / residual.var()


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array, pd.DataFrame])
def test_weighted_correlations_and_vif_match_numpy(convert):
    X = simulate_data("sparse tall")[0].toarray()
    X[:, 5] = 0.05 * X[:, 5] - X[:, 2]
    X[:, 7] += 1e9
    weight = np.arange(len(X)) % 3
    result = riata.collinearity(convert(X), sample_weight=weight)
    repeated = np.repeat(X, weight, axis=0)
    repeated -= repeated.mean(axis=0)
    expected_vif = [
        compute_reference_vif(repeated[:, j], np.delete(repeated, j, axis=1)) for j in range(12)
    ]
    assert np.allclose(result.correlation, np.corrcoef(repeated.T))
    assert np.allclose(result.correlation_of(["x5", 2]), np.corrcoef(repeated.T[[5, 2]]))
    assert np.allclose(result.vif, expected_vif)
    assert result.clusters == [["x2", "x5"]]
    assert result.drop == ["x5"]


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csc_array])
def test_vif_is_inf_for_dependent_columns_and_nan_for_constant_ones(convert):
    X = np.random.default_rng(0).standard_normal((50, 8))
    X[:, 1] = X[:, 0]
    X[:, 4] = X[:, 2] + X[:, 3]
    X[:, 5] = 0.1
    X[:, 6] = 0
    result = riata.collinearity(convert(X), threshold=1)
    assert np.isinf(result.vif[:5]).all()
    assert np.isnan(result.vif[5:7]).all()
    assert result.vif[7] == pytest.approx(compute_reference_vif(X[:, 7], X[:, [0, 2, 3]]))
    assert result.constant == ["x5", "x6"]
    assert result.drop == ["x1", "x5", "x6"]
    assert np.isnan(result.correlation[5]).all()


def test_clusters_are_not_transitive():
    first, second = np.random.default_rng(0).standard_normal((2, 2000))
    angles = np.array([0, 0.35, 0.7, 1.05])
    X = np.outer(first, np.cos(angles)) + np.outer(second, np.sin(angles))
    assert riata.collinearity(X).clusters == [["x0", "x1"], ["x2", "x3"]]


def test_levels_of_one_category_are_not_compared():
    rng = np.random.default_rng(0)
    town = rng.choice(["Ayr", "Bath", "Cork"], 500, p=[0.49, 0.49, 0.02])
    is_ayr = (town == "Ayr").astype(float)
    frame = pd.DataFrame({"town": town, "age": rng.standard_normal(500) + is_ayr})
    result = riata.collinearity(frame)
    assert not result.clusters
    assert result.vif[0] == pytest.approx(compute_reference_vif(is_ayr, frame["age"]), rel=1e-4)
    assert result.vif.max() < 2
    with_copy = riata.collinearity(frame.assign(copy=town))
    assert with_copy.drop == ["copy=Ayr", "copy=Bath", "copy=Cork"]


@pytest.mark.parametrize("density", [1, 0.1])
def test_wide_input_does_not_allocate_correlation_matrix(density):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 8000)) * (rng.random((100, 8000)) < density)
    X[:, 7777] = -2 * X[:, 3]
    if density < 1:
        X = scipy.sparse.csr_array(X)
    tracemalloc.start()
    result = riata.collinearity(X, threshold=0.9999)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 8 * 8000**2 / 3
    assert ["x3", "x7777"] in result.clusters
    assert np.isnan(result.vif).all()
    assert "not defined" in str(result)


def test_invalid_input_raises():
    with raises_data_error(argument="X", row=1, match="NaN at row 1, column 0"):
        riata.collinearity([[1, 2], [np.nan, 3], [4, 1]])
    with raises_data_error(argument="X", match="at least 3 rows"):
        riata.collinearity([[1, 2], [2, 3]])
    with raises_parameter_error("threshold"):
        riata.collinearity(np.eye(3), threshold=0)
