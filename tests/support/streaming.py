"""Partitioned inputs, and the comparison of a streaming fit with an in-memory fit."""

from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import riata
from tests.support.datasets import ALL_FAMILIES

STREAMING_FAMILIES = [family for family in ALL_FAMILIES if family != "cox"]
PRECISE_OPTIONS = frozendict(tol=1e-9, alphas=8)
UNEVEN_BOUNDARIES = (0, 0.13, 0.13, 0.14, 0.6, 1, 1)  # two partitions are empty


def to_dask(values, boundaries=UNEVEN_BOUNDARIES):
    """Return a Dask collection that is partitioned at these fractions of the rows."""
    row_boundaries = np.rint(np.array(boundaries) * len(values)).astype(int)
    if isinstance(values, pd.DataFrame | pd.Series):
        parts = [dask.delayed(values.iloc[start:stop]) for start, stop in pairwise(row_boundaries)]
        return dd.from_delayed(parts, meta=values.iloc[:0])
    return da.from_array(values, chunks=(tuple(np.diff(row_boundaries)), *values.shape[1:]))


def assert_same_path(actual, expected):
    assert actual.feature_names == expected.feature_names
    assert_allclose(actual.alphas, expected.alphas, rtol=1e-6)
    assert_allclose(actual.coef, expected.coef, rtol=1e-6, atol=1e-6)
    intercept_atol = 1e-6 * abs(expected.intercept).max() + 1e-6
    assert_allclose(actual.intercept, expected.intercept, rtol=1e-6, atol=intercept_atol)
    assert_allclose(actual.deviance_explained, expected.deviance_explained, atol=1e-6)


def assert_same_result(actual, expected):
    """Assert that two paths, or all curves of two cross-validated paths, are equal."""
    if isinstance(expected, riata.Path):
        assert_same_path(actual, expected)
        return
    for actual_curve, expected_curve in zip(actual.curves, expected.curves, strict=True):
        assert_allclose(actual_curve.fold_scores, expected_curve.fold_scores, rtol=1e-6)
        assert_same_path(actual_curve.path, expected_curve.path)
