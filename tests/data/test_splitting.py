"""Assignment of rows to folds and to a test set."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

import riata
from riata.data.splitting import (
    FoldAssigner,
    PositionalSplit,
    assign_folds,
    create_folds,
    draw_test_mask,
    sort_by_first_appearance,
)
from tests.support.assertions import raises_data_error, raises_parameter_error
from tests.support.datasets import simulate_data
from tests.support.marks import ignore_grid_boundary

pytestmark = ignore_grid_boundary


def test_default_folds_depend_only_on_the_row_index_and_the_seed():
    assert_array_equal(assign_folds(5000, 10, seed=0)[:95], assign_folds(95, 10, seed=0))
    assert (assign_folds(95, 10, seed=0) != assign_folds(95, 10, seed=1)).any()


def test_default_folds_are_balanced_overall_and_within_each_class():
    labels = (np.random.default_rng(0).random(207) < 0.2).astype(int)
    fold_indices = assign_folds(207, 10, seed=0, labels=labels)
    for rows in (labels == 0, labels == 1, slice(None)):
        assert np.ptp(np.bincount(fold_indices[rows], minlength=10)) <= 1


@settings(max_examples=60)
@given(st.lists(st.integers(0, 3), min_size=5, max_size=200), st.integers(2, 5), st.data())
def test_default_folds_do_not_depend_on_the_partitioning(labels, fold_count, data):
    labels = np.array(labels)
    boundaries = sorted(data.draw(st.sets(st.integers(1, len(labels) - 1), max_size=4)))
    label_counts = np.bincount(labels)
    assigner = FoldAssigner(label_counts, sort_by_first_appearance(labels), fold_count, seed=7)
    preceding_counts = np.zeros_like(label_counts)
    fold_indices = []
    for partition in np.split(labels, boundaries):
        fold_indices.extend(assigner.assign_folds(len(partition), partition, preceding_counts))
        preceding_counts += np.bincount(partition, minlength=len(label_counts))
    assert_array_equal(fold_indices, assign_folds(len(labels), fold_count, 7, labels))
    assert np.ptp(np.bincount(fold_indices, minlength=fold_count)) <= 1


@pytest.mark.parametrize("splitter", [KFold(3, shuffle=True, random_state=0), TimeSeriesSplit(3)])
def test_folds_and_their_row_slices_reproduce_the_pairs(splitter):
    rows = np.arange(20)
    pairs = list(splitter.split(rows))
    folds = create_folds(pairs, 0, len(rows), labels=None, groups=None)
    sliced_folds = folds.slice_rows(5, 10)
    assert folds.count == 3
    for fold, (train, test) in enumerate(pairs):
        assert_array_equal(folds.get_training_counts(fold), np.isin(rows, train))
        assert_array_equal(folds.get_held_out_rows(fold), test)
        assert_array_equal(sliced_folds.get_training_counts(fold), np.isin(rows[5:15], train))
        assert_array_equal(
            sliced_folds.get_held_out_rows(fold) + 5, np.intersect1d(test, rows[5:15])
        )


@pytest.mark.parametrize(
    "cv",
    ["kfold", 2.5, [], [[0, 1, 2]], [([], [1])], [([0], [-1])], [([0.0], [1.0])]],
    ids=repr,
)
def test_invalid_cv_is_rejected(cv):
    with raises_parameter_error("cv"):
        create_folds(cv, 0, 20, labels=None, groups=None)


def test_single_group_is_rejected():
    with raises_data_error(argument="groups"):
        create_folds(3, 0, 20, labels=None, groups=np.zeros(20))


def test_fold_count_is_limited_to_the_row_count():
    X, y = simulate_data(shape=(6, 2))
    assert len(riata.cv_path(X, y).fold_scores) == 6


@pytest.mark.parametrize("cv", [3, GroupKFold(3), "loo"])
def test_rows_of_a_group_are_held_out_together(cv):
    X, y = simulate_data()
    groups = np.arange(120) % 6
    X[:, 7] = groups

    def count_rows_per_group(model, X, y):
        return len(y) / len(set(X[:, 7]))

    result = riata.cv_path(X, y, alphas=[1.0], cv=cv, groups=groups, scoring=count_rows_per_group)
    assert (result.fold_scores == 20).all()


def test_stratification_needs_two_rows_of_a_rare_class():
    X, _ = simulate_data()
    labels = np.where(np.isin(np.arange(120), [7, 17]), "rare", "common")
    assert np.isfinite(riata.cv_path(X, labels, "binomial").fold_scores).all()
    labels[17] = "common"
    with raises_data_error(argument="y", match=r"training rows of fold \d") as exception_info:
        riata.cv_path(X, labels, "binomial")
    assert "'rare'" in str(exception_info.value)


def test_test_mask_has_the_requested_fraction_of_each_class():
    labels = np.repeat(["b", "a"], [20, 180])
    is_test = draw_test_mask(200, 0.25, seed=0, labels=labels)
    assert [is_test[labels == label].sum() for label in ("b", "a")] == [5, 45]


def test_positional_test_mask_does_not_depend_on_the_partitioning():
    split = PositionalSplit(test_fraction=0.2, seed=0)
    is_test = split.get_test_mask(0, 1000)
    assert_array_equal(split.get_test_mask(300, 700), is_test[300:])
    assert is_test.mean() == pytest.approx(0.2, abs=0.01)
