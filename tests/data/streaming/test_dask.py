"""Dask collections as input: pass counts, lazy predictions, alignment and errors."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import riata
from riata.utils.exceptions import IdentifierColumnWarning
from tests.support.assertions import raises_data_error, raises_parameter_error
from tests.support.datasets import get_estimator_factory, simulate_data, simulate_frame
from tests.support.streaming import (
    PRECISE_OPTIONS,
    STREAMING_FAMILIES,
    assert_same_result,
    to_dask,
)

FAMILIES = STREAMING_FAMILIES
TWO_PARTITIONS = (0, 0.3, 1)
pytestmark = pytest.mark.usefixtures("computed_graphs")


def test_linear_search_takes_one_pass_after_the_statistics(computed_graphs):
    X, y = simulate_frame(row_count=2000)
    model = riata.ElasticNetCV(l1_ratio=[0, 0.1, 0.5, 1])
    model.fit(to_dask(X, TWO_PARTITIONS), to_dask(pd.Series(y), TWO_PARTITIONS))
    assert len(computed_graphs) == 3  # the first partition, the statistics and the moments


@pytest.mark.parametrize("family", ["binomial", "multinomial", "poisson"])
def test_other_searches_take_at_most_15_passes(family, computed_graphs):
    X, y = simulate_data("tall", family, shape=(30_000, 8))
    riata.cv_path(to_dask(X, TWO_PARTITIONS), to_dask(y, TWO_PARTITIONS), family)
    assert len(computed_graphs) - 1 <= 15  # the first graph reads only the first partition


def test_saved_estimator_predicts_lazily(family, computed_graphs, tmp_path):
    X, y = simulate_frame(family, row_count=600)
    create_estimator = get_estimator_factory(family)
    model = create_estimator(0.01, l1_ratio=0.5, tol=1e-9).fit(to_dask(X), y)
    reference = create_estimator(0.01, l1_ratio=0.5, tol=1e-9).fit(X, y)
    assert model.summary().notes == reference.summary().notes
    assert model.summary().facts == reference.summary().facts
    model.save(tmp_path / "model.json")

    computed_graphs.clear()
    loaded = riata.load(tmp_path / "model.json")
    predictions = {
        method: getattr(loaded, method)(to_dask(X))
        for method in ("predict", "predict_proba", "decision_function")
        if hasattr(model, method)
    }
    assert not computed_graphs
    for method, prediction in predictions.items():
        assert_allclose(prediction.compute(), getattr(reference, method)(X), atol=1e-6)
    assert model.score(to_dask(X), to_dask(y)) == pytest.approx(reference.score(X, y))


def test_path_predicts_lazily_with_a_differently_chunked_offset():
    X, y = simulate_data("tall", "poisson")
    offset = X[:, 7]
    path = riata.path(X, y, "poisson", offset=offset, alphas=5)
    predictions = path.predict(da.from_array(X, chunks=(50, 3)), da.from_array(offset, chunks=33))
    assert predictions.shape == (120, 5)
    assert_allclose(predictions.compute(), path.predict(X, offset))
    with raises_data_error(argument="X", match="has 7 features"):
        path.predict(to_dask(X[:, 1:]))


def test_filtered_parquet_frame_with_each_type_of_target(tmp_path):
    X, y = simulate_frame(row_count=900)
    frame = X.assign(y=y, name=[f"n{row}" for row in range(900)]).astype({"plan": str})
    dd.from_pandas(frame, npartitions=7).to_parquet(tmp_path)
    dask_frame = dd.read_parquet(tmp_path)
    dask_frame = dask_frame[dask_frame["visits"] > 1]
    frame = frame[frame["visits"] > 1]
    options = PRECISE_OPTIONS | {"l1_ratio": 0.5}
    with pytest.warns(IdentifierColumnWarning):
        expected = riata.cv_path(frame.drop(columns="y"), frame["y"], **options)
    dask_y = dask_frame["y"]
    for target in dask_y, dask_y.values, dask_y.repartition(npartitions=2), frame["y"]:
        with pytest.warns(IdentifierColumnWarning):
            actual = riata.cv_path(dask_frame.drop(columns="y"), target, **options)
        assert_same_result(actual, expected)


def test_in_memory_target_is_rejected_if_dask_sorted_the_rows():
    frame = pd.DataFrame({"x": np.arange(100.0), "y": np.arange(100.0)})
    frame = frame.sample(frac=1, random_state=0)
    with raises_data_error(argument="y", match="sorted"):
        riata.path(dd.from_pandas(frame[["x"]], npartitions=3), frame["y"])
    X = dd.from_pandas(frame[["x"]], npartitions=3, sort=False)
    assert riata.Lasso(0.0).fit(X, frame["y"]).coef_ == pytest.approx([1])


def test_high_cardinality_columns_are_counted_approximately():
    rows = np.arange(60_000)
    X = pd.DataFrame({"x": rows % 7, "id": rows.astype(str)})
    with pytest.warns(IdentifierColumnWarning) as records:
        assert riata.Lasso(0.1).fit(to_dask(X), X["x"]).feature_names_ == ["x"]
    assert records[0].message.columns == ["id"]
    X["id"] = (rows % 30_000).astype(str)
    with raises_data_error(column="id", match=r"(29|30),\d{3}"):
        riata.Lasso(0.1).fit(to_dask(X), X["x"])


def test_text_column_with_decimal_numbers_in_a_later_partition_is_numeric():
    X = pd.DataFrame({"dose": ["1", "2"] * 450 + ["2.5"] * 100})
    model = riata.Lasso(0.0).fit(to_dask(X), X["dose"].to_numpy(float))
    assert model.coef_ == pytest.approx([1])


def test_unsupported_fits_are_rejected_before_any_pass(computed_graphs):
    X = da.zeros((10**9, 5), chunks=(10**7, 5))
    y = da.zeros(10**9, chunks=10**7)
    with raises_parameter_error("family", match="cox"):
        riata.CoxRegression().fit(X, X[:, :2])
    with raises_data_error(argument="X", match="2,001.*2,000"):
        riata.Lasso().fit(da.zeros((10**9, 2001), chunks=(10**7, -1)), y)
    with pytest.raises(TypeError, match="in memory"):
        riata.diagnose(riata.Lasso(), X, y)
    assert not computed_graphs


def test_target_of_another_length_is_rejected():
    X, y = simulate_data("tall", "binomial", shape=(1000, 4))
    with raises_data_error(argument="y", match="999.*1,?000"):
        riata.path(to_dask(X), y[1:])


def test_scorer_that_is_not_a_mean_over_rows_is_rejected():
    X, y = simulate_data("tall", "binomial", shape=(1000, 4))
    with raises_parameter_error("scoring", match="mean"):
        riata.cv_path(to_dask(X), to_dask(y), "binomial", scoring="roc_auc")


def test_fold_with_one_class_is_rejected():
    X, _ = simulate_data("tall", "binomial", shape=(1000, 4))
    with raises_data_error(argument="y", match=r"training rows of fold \d"):
        riata.cv_path(to_dask(X), np.arange(1000) == 5, "binomial")


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_invalid_value_is_located_within_its_partition(family):
    X, y = simulate_data("tall", "binomial", shape=(1000, 4))
    X[605, 2] = np.nan
    with raises_data_error(row=5, column=2, match="NaN") as exception_info:
        riata.cv_path(to_dask(X), to_dask(y), family)
    assert "partition 4" in exception_info.value.source.lower()
