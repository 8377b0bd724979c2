"""Dask collections whose rows are shuffled or sorted are matched correctly, or rejected."""

from itertools import cycle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.callbacks import Callback
from numpy.testing import assert_allclose

import riata
from riata.preprocessing.validation import AlignmentError
from tests.support.assertions import raises_with_fields
from tests.support.streaming import PRECISE_OPTIONS, assert_same_result

ROW_COUNT = 300
COLUMNS = ["a", "b"]


def create_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(ROW_COUNT, 3)), columns=[*COLUMNS, "offset"])
    y = 3 * table["a"] + 2 * table["b"]
    return table.assign(
        y=y,
        label=y + rng.logistic(size=ROW_COUNT) * 3 > 0,
        weight=rng.uniform(1, 2, ROW_COUNT),
        key=rng.permutation(ROW_COUNT),
        group=rng.integers(40, size=ROW_COUNT),
    )


def merge_halves(frame, **options):
    right = dd.from_pandas(create_table()[["key", "b"]], npartitions=2)
    return frame.drop(columns="b").merge(right, on="key", **options)


SHUFFLES = frozendict(
    merge=merge_halves,
    broadcast_merge=lambda frame: merge_halves(frame, broadcast=True),
    task_merge=lambda frame: merge_halves(frame, shuffle_method="tasks"),
    set_index=lambda frame: frame.set_index("group"),
    sort_values=lambda frame: frame.sort_values("group"),
    drop_duplicates=lambda frame: frame.drop_duplicates("group"),
    groupby=lambda frame: frame.groupby("group").mean(split_out=2),
    sample=lambda frame: frame.shuffle("key").sample(frac=0.5, random_state=0),
    filter=lambda frame: merge_halves(frame).query("a > 0").repartition(npartitions=2),
)


@pytest.fixture
def frame():
    """Return a Dask frame. Consecutive graphs run their ready tasks in opposite orders."""
    directions = cycle([False, True])

    class ReorderTasks(Callback):
        def _start_state(self, graph, state):
            self.is_reversed = next(directions)
            state["ready"].sort(key=str, reverse=self.is_reversed)

    with dask.config.set(scheduler="synchronous"), ReorderTasks():
        yield dd.from_pandas(create_table(), npartitions=3)


@pytest.mark.parametrize("name", SHUFFLES)
def test_columns_of_a_shuffled_frame_stay_aligned(frame, name):
    shuffled = SHUFFLES[name](frame)
    X, y, offset = shuffled[COLUMNS], shuffled["y"] + shuffled["offset"], shuffled["offset"]
    model = riata.Lasso(0).fit(X, y, shuffled["weight"], offset)
    assert_allclose(model.coef_, [3, 2])
    assert model.score(X, y, offset=offset) == pytest.approx(1)


@pytest.mark.parametrize("name", ["merge", "set_index", "sort_values"])
def test_arrays_of_a_shuffled_frame_stay_aligned(frame, name):
    shuffled = SHUFFLES[name](frame)
    X = shuffled[COLUMNS]
    for features, y in (X.values, shuffled["y"].values), (X, shuffled["y"].to_dask_array(True)):
        assert_allclose(riata.Lasso(0).fit(features, y).coef_, [3, 2])


@pytest.mark.parametrize("has_groups", [False, True])
def test_folds_after_a_disk_shuffle_equal_those_of_an_ordered_shuffle(frame, has_groups):
    def search(rows):
        groups = rows["group"] if has_groups else None
        options = PRECISE_OPTIONS | {"cv": 3, "groups": groups}
        return riata.cv_path(rows[COLUMNS], rows["label"], "binomial", **options)

    expected = search(frame.shuffle("key", shuffle_method="tasks").compute())
    assert_same_result(search(frame.shuffle("key", shuffle_method="disk")), expected)


@pytest.mark.parametrize("name", ["merge", "set_index"])
def test_predictions_of_a_shuffled_frame_pair_with_its_rows(frame, name):
    table = create_table()
    model = riata.Lasso(0).fit(table[COLUMNS], table["y"] + table["offset"], offset=table["offset"])
    shuffled = SHUFFLES[name](frame)
    predictions = model.predict(shuffled[COLUMNS], shuffled["offset"])
    result = shuffled.assign(prediction=predictions).compute()
    assert_allclose(result["prediction"], result["y"] + result["offset"])
    assert_allclose(*dask.compute(model.predict(shuffled[COLUMNS], 0), shuffled["y"]))


def test_rows_from_outside_the_shuffle_are_rejected(frame):
    merged = merge_halves(frame)
    X = merged[COLUMNS]
    in_memory = merged.compute()
    for y in in_memory["y"], np.zeros(ROW_COUNT), da.zeros(ROW_COUNT), frame["y"]:
        with raises_with_fields(AlignmentError, argument="y"):
            riata.Lasso().fit(X, y)
    with raises_with_fields(AlignmentError, argument="y"):
        riata.Lasso().fit(in_memory[COLUMNS], merged["y"])
    with raises_with_fields(AlignmentError, argument="groups"):
        riata.LassoCV().fit(X, merged["y"], groups=in_memory["group"].to_numpy())


@pytest.mark.parametrize("name", ["merge", "sample"])
def test_persisted_shuffle_accepts_a_target_in_memory(frame, name):
    persisted = SHUFFLES[name](frame).persist()
    y = persisted["y"].compute().to_numpy()
    for X in persisted[COLUMNS], persisted[COLUMNS].values:
        assert_allclose(riata.Lasso(0).fit(X, y).coef_, [3, 2])


@pytest.mark.parametrize("argument", ["y", "sample_weight", "groups"])
@pytest.mark.parametrize("convert", [np.asarray, pd.Series, da.from_array])
def test_positional_rows_are_rejected_if_from_pandas_sorted_the_frame(argument, convert):
    table = create_table().sample(frac=1, random_state=0)
    frame = dd.from_pandas(table, npartitions=2)
    arguments = {"y": frame["y"], argument: convert(table["group"].to_numpy())}
    with raises_with_fields(AlignmentError, argument=argument):
        riata.LassoCV().fit(frame[COLUMNS], **arguments)


def test_frame_with_an_unsorted_index_is_fitted_if_its_rows_match():
    table = create_table().sample(frac=1, random_state=0)
    frame = dd.from_pandas(table, npartitions=2)
    unsorted = dd.from_pandas(table, npartitions=2, sort=False)
    pairs = [(frame, frame["y"]), (frame, frame["y"].values), (unsorted, table["y"].to_numpy())]
    for rows, y in pairs:
        assert_allclose(riata.Lasso(0).fit(rows[COLUMNS], y).coef_, [3, 2])


@pytest.mark.parametrize("partition_count", [None, 2, 3])
def test_index_that_is_permuted_across_partitions_is_rejected(frame, partition_count):
    y = create_table()["y"][::-1]
    if partition_count:
        y = dd.from_pandas(y, npartitions=partition_count, sort=False)
    with raises_with_fields(AlignmentError, argument="y"):
        riata.Lasso().fit(frame[COLUMNS], y)


@pytest.mark.parametrize("name", ["chunks", "dtype", "sparse", "numblocks", "name"])
def test_column_may_have_the_name_of_an_attribute(name):
    table = create_table().rename(columns={"a": name})
    frame = dd.from_pandas(table, npartitions=2)
    model = riata.Lasso(0).fit(frame[[name, "b"]], frame["y"])
    assert_allclose(model.predict(frame[[name, "b"]]).compute(), table["y"])


@pytest.mark.parametrize("convert", [lambda X: X.values, lambda X: X.persist()])
def test_array_or_persisted_frame_that_may_be_sorted_rejects_a_numpy_target(convert):
    table = create_table()
    X = convert(dd.from_pandas(table[COLUMNS], npartitions=2))
    assert_allclose(riata.Lasso(0).fit(X, table["y"].to_numpy()).coef_, [3, 2])
    table = table.sample(frac=1, random_state=0)
    frame = dd.from_pandas(table, npartitions=2)
    X = convert(frame[COLUMNS])
    assert_allclose(riata.Lasso(0).fit(X, frame["y"]).coef_, [3, 2])
    with raises_with_fields(AlignmentError, argument="y"):
        riata.Lasso(0).fit(X, table["y"].to_numpy())


def test_lazy_prediction_rejects_an_offset_that_is_permuted_across_partitions(frame):
    table = create_table()
    model = riata.Lasso(0).fit(table[COLUMNS], table["y"], offset=0)
    unsorted = dd.from_pandas(table[::-1], npartitions=3, sort=False)
    predictions = model.predict(unsorted[COLUMNS], unsorted["offset"])
    assert_allclose(predictions.compute(), (table["y"] + table["offset"])[::-1])
    for offset in table["offset"][::-1], unsorted["offset"]:
        with raises_with_fields(AlignmentError, argument="offset"):
            model.predict(frame[COLUMNS], offset)
