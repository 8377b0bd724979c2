"""A fit on a Dask collection equals the fit on the same rows in memory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold, StratifiedKFold, TimeSeriesSplit

import riata
from tests.support.assertions import warns_separation
from tests.support.datasets import simulate_data, simulate_frame
from tests.support.reference import Objective
from tests.support.streaming import (
    PRECISE_OPTIONS,
    STREAMING_FAMILIES,
    assert_same_result,
    to_dask,
)

FAMILIES = STREAMING_FAMILIES
pytestmark = pytest.mark.usefixtures("computed_graphs")


def assert_streaming_equals_in_memory(X, y, family, function=riata.cv_path, **options):
    """Assert that `function` gives the same result on partitioned data, and return that result."""
    options = dict(PRECISE_OPTIONS) | options
    if function is riata.cv_path:
        options.setdefault("cv", 4)
    row_data = {
        name: to_dask(options[name]) for name in options.keys() & {"sample_weight", "offset"}
    }
    result = function(to_dask(X), to_dask(y), family, **options | row_data)
    assert_same_result(result, function(X, y, family, **options))
    return result


def test_arrays_with_default_folds(family):
    """The row count exceeds the size of the sample that provides the warm start."""
    X, y = simulate_data("tall", family, shape=(20_003, 6))
    assert_streaming_equals_in_memory(X, y, family, cv=10)


def test_frames_with_missing_values_and_a_level_in_one_partition(family):
    X, y = simulate_frame(family, row_count=1500)
    assert_streaming_equals_in_memory(X, y, family, l1_ratio=0.5)


def test_rows_sorted_by_the_target_with_a_huge_column_mean(family):
    X, y = simulate_data("tall", family, shape=(9000, 5))
    X[:, 0] += 1e9
    order = np.argsort(y, kind="stable")
    assert_streaming_equals_in_memory(X[order], y[order], family, l1_ratio=[0.3, 1])


def test_class_in_one_partition():
    X, y = simulate_data("tall", "multinomial", shape=(8000, 5))
    y = np.array(["b", "c", "a"])[y]
    y[1050:1075] = "z"
    cv = assert_streaming_equals_in_memory(X, y, "multinomial", l1_ratio=0.9)
    assert cv.path.classes.tolist() == ["a", "b", "c", "z"]


def test_weights_and_offsets(family):
    X, y = simulate_frame(family, row_count=7000)
    rng = np.random.default_rng(0)
    row_data = {}
    if family != "multinomial":
        row_data["offset"] = rng.normal(0, 0.3, len(y))
    row_data["sample_weight"] = rng.integers(0, 4, len(y)) / 2
    assert_streaming_equals_in_memory(X, y, family, l1_ratio=0.5, **row_data)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize(
    "options",
    [
        {"l1_ratio": 0},
        {"fit_intercept": False},
        {"standardize": False},
        {"positive": True},
        {"bounds": {"x0": (0.01, 0.1)}, "penalty_factor": {"x1": 0, "x2": np.inf}},
        {"feature_groups": [0, 0, 1, 1, 2]},
        {"reweight": "adaptive"},
        {"relax": True},
        {"degree": 2},
        {"select": "bic"},
        {"cv": KFold(3, shuffle=True, random_state=0)},
        {"cv": TimeSeriesSplit(3)},
        {"groups": np.arange(6000) // 7},
    ],
    ids=" ".join,
)
def test_options(family, options):
    X, y = simulate_data("tall", family, shape=(6000, 5))
    assert_streaming_equals_in_memory(X, y, family, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"class_weight": "balanced"},
        {"class_weight": {1: 3}},
        {"cv": StratifiedKFold(3)},
        {"scoring": "neg_log_loss"},
        {"scoring": "accuracy"},
        {"joint": True},
    ],
    ids=str,
)
def test_classification_options(options):
    X, y = simulate_frame("multinomial", row_count=900)
    assert_streaming_equals_in_memory(X, y, "multinomial", l1_ratio=0.5, **options)


@pytest.mark.parametrize(
    "options", [{"degree": 2}, {"scoring": "neg_mean_absolute_error"}], ids=str
)
def test_linear_models_that_need_several_passes(options):
    X, y = simulate_frame(row_count=900)
    X = X.drop(columns="joined")
    assert_streaming_equals_in_memory(X, y, "gaussian", l1_ratio=0.5, **options)


@pytest.mark.parametrize("joint", [False, True])
def test_multiple_targets(joint):
    X, y = simulate_frame(row_count=900)
    Y = np.column_stack([y, X["visits"] - y + 1e6])
    assert_streaming_equals_in_memory(X, Y, "gaussian", l1_ratio=0.5, joint=joint)


def test_column_that_is_constant_in_one_fold():
    X, y = simulate_frame(row_count=400)
    X["dose"] = np.where(np.arange(400) % 3 == 0, np.nan, 0.1)
    X.loc[7, "dose"] = 5.0
    X["fixed"] = 0.1
    assert_streaming_equals_in_memory(X, y, "gaussian", l1_ratio=0.5)


def test_more_columns_than_rows():
    X, y = simulate_data("wide")
    assert_streaming_equals_in_memory(X, y, "gaussian", l1_ratio=0.5)


def test_least_squares_has_the_accuracy_of_qr():
    x = np.linspace(0, 1, 3000)
    X = x[:, None] ** np.arange(1, 11)
    path = riata.path(to_dask(X), to_dask(1 + X.sum(axis=1)), alphas=[0.0])
    assert_allclose(path.coef[0], 1, atol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_zero_alpha_on_collinear_one_hot_columns(family):
    X, y = simulate_frame(family, row_count=8000)
    X.loc[3, "town"] = "Ayr"  # remove the values that occur once, which would separate
    X.loc[5, "plan"] = "plus"
    X.loc[8, "age"] = 40
    assert_streaming_equals_in_memory(X, y, family, riata.path, alphas=[0.0])


@pytest.mark.parametrize("reweight", [None, "mcp"])
def test_default_tolerance_passes_the_reference_kkt_check(family, reweight):
    X, y = simulate_data("tall", family, shape=(12_000, 6))
    path = riata.path(to_dask(X), to_dask(y), family, l1_ratio=0.8, alphas=6, reweight=reweight)
    objective = Objective(X, y, family, 0.8, reweight=reweight)
    violations = map(
        objective.compute_kkt_violation, path.alphas, path.coef, path.intercept, strict=True
    )
    assert max(violations) < 1.1e-5


def test_separation_by_a_rare_indicator_warns():
    X, y = simulate_data("tall", "binomial", shape=(9000, 4))
    X[:, 3] = np.where(np.arange(9000) < 9, y, 0)
    with warns_separation():
        riata.path(to_dask(X), to_dask(y), "binomial", alphas=[0.0])


def test_fold_scores_are_bitwise_equal_for_all_n_jobs():
    X, y = simulate_data("tall", "binomial", shape=(9000, 4))
    serial = riata.cv_path(to_dask(X), to_dask(y), "binomial", alphas=9, n_jobs=1)
    parallel = riata.cv_path(to_dask(X), to_dask(y), "binomial", alphas=9, n_jobs=2)
    assert_array_equal(parallel.fold_scores, serial.fold_scores)
