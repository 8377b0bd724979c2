"""The target encoder, and the inference of the family."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from riata.families import BINOMIAL, GAUSSIAN, LOGISTIC, MULTINOMIAL, get_family
from riata.preprocessing.target import (
    ClassCountError,
    TargetEncoder,
    UnknownLabelError,
    infer_family,
)
from riata.preprocessing.validation import NonFiniteValueError, ShapeError
from tests.support.assertions import raises_data_error, raises_parameter_error, raises_with_fields

ONES = np.ones(4)


@pytest.mark.parametrize(
    ("family", "y", "expected_name", "expected_labels"),
    [
        (LOGISTIC, list("baab"), "binomial", None),
        (LOGISTIC, list("bacb"), "multinomial", ["a", "b", "c"]),
        (MULTINOMIAL, list("baab"), "multinomial", ["a", "b"]),
    ],
)
@pytest.mark.parametrize("dtype", [str, object])
def test_classes_resolve_the_family(family, y, expected_name, expected_labels, dtype):
    encoder, target = TargetEncoder.fit_transform(np.array(y, dtype), family, ONES)
    assert encoder.family.name == expected_name
    assert encoder.output_labels == expected_labels
    assert_array_equal(target, ["abc".index(label) for label in y])
    assert_array_equal(encoder.transform(y, 4), target)
    assert_array_equal(encoder.inverse_transform(target), y)


@pytest.mark.parametrize("labels", [[1, 2], [1, 9], [1, -1], np.array([1, "x"], object)])
def test_unknown_class_is_located(labels):
    encoder, _ = TargetEncoder.fit_transform([1, 3, 1, 3], BINOMIAL, ONES)
    with raises_with_fields(UnknownLabelError, argument="y", row=1):
        encoder.transform(labels, 2)
    assert_array_equal(encoder.transform(labels, 2, allow_unknown=True), [0, -1])


@pytest.mark.parametrize(
    ("stored", "text"),
    [([2, 10], ["2", "10"]), ([1.0, 2.5], ["1", "2.5"]), ([False, True], ["false", "true"])],
)
def test_strata_match_their_text_in_both_directions(stored, text):
    y = [[1, 1], [2, 1], [3, 1], [4, 0]]
    for training, new in (stored, text), (text, stored):
        encoder, _ = TargetEncoder.fit_transform(y, get_family("cox"), ONES, strata=training * 2)
        assert encoder.strata[encoder.encode_strata(new, 2, "The model")].tolist() == training


def test_class_without_weight_is_dropped_in_training_rows_and_batches():
    y = np.array([5, 7, 9, 7])
    weight = np.array([1.0, 1, 0, 0])
    encoder, target = TargetEncoder.fit_transform(y, LOGISTIC, weight)
    assert encoder.family == BINOMIAL
    assert_array_equal(target, [0, 1, 0, 0])
    assert_array_equal(encoder.transform(y[1:], 3, weight[1:]), target[1:])


@pytest.mark.parametrize("y", [[1, 1, 1, 1], [1, 2, 3, 1]])
def test_binomial_requires_two_classes(y):
    with raises_with_fields(ClassCountError, argument="y"):
        TargetEncoder.fit_transform(y, BINOMIAL, ONES)


@pytest.mark.parametrize(
    ("class_weight", "expected"),
    [(None, ONES), ("balanced", [2 / 3, 2 / 3, 2 / 3, 2]), ({"b": 5}, [1, 1, 1, 5])],
)
def test_class_weight_multiplies_the_row_weights(class_weight, expected):
    encoder, target = TargetEncoder.fit_transform(list("aaab"), BINOMIAL, ONES, class_weight)
    assert_array_equal(encoder.apply_class_weight(target, ONES, "the data"), expected)
    with raises_with_fields(ClassCountError, argument="y", match="fold 3: class 'b'"):
        encoder.apply_class_weight(target, np.array([1.0, 1, 1, 0]), "fold 3")


@pytest.mark.parametrize("class_weight", ["equal", {"c": 1}, {"a": -1}, {"a": np.inf}])
def test_invalid_class_weight_is_rejected(class_weight):
    with raises_parameter_error("class_weight"):
        TargetEncoder.fit_transform(list("aaab"), BINOMIAL, ONES, class_weight)


def test_multiple_targets_keep_their_names():
    y = pd.DataFrame({"u": [1, 2, 3, 4], "v": [0.5, 0, 0, 1]})
    encoder, target = TargetEncoder.fit_transform(y, GAUSSIAN, ONES)
    assert encoder.output_labels == ["u", "v"]
    assert encoder.output_count == 2
    assert_array_equal(target, y)
    assert_array_equal(encoder.transform(y.to_numpy(), 4), y)
    with raises_with_fields(ShapeError, argument="y"):
        encoder.transform(y["u"], 4)
    with raises_with_fields(NonFiniteValueError, argument="y", column="v", row=2):
        encoder.transform(y.assign(v=[0, 0, np.nan, 0]), 4)


def test_new_rows_are_validated_by_the_family():
    encoder, _ = TargetEncoder.fit_transform(ONES, get_family("poisson"), ONES)
    with raises_data_error(argument="y", row=1):
        encoder.transform([1, -1], 2)


@pytest.mark.parametrize("columns", [["time", "event"], ["event", "time"]])
def test_survival_target_has_time_event_and_stratum(columns):
    y = pd.DataFrame({"time": [5, 3, 8, 1], "event": [True, False, True, True]})[columns]
    encoder, target = TargetEncoder.fit_transform(y, get_family("cox"), ONES, strata=list("baab"))
    assert_array_equal(target, [[5, 1, 1], [3, 0, 0], [8, 1, 0], [1, 1, 1]])
    assert_array_equal(encoder.encode_strata(["b", "a"], 2, "The model"), [1, 0])
    with raises_with_fields(UnknownLabelError, argument="strata", row=1):
        encoder.encode_strata(["b", "c"], 2, "The model")
    with raises_parameter_error("strata"):
        encoder.encode_strata(None, 2, "The model")


def test_strata_require_a_survival_family():
    with raises_parameter_error("strata"):
        TargetEncoder.fit_transform(ONES, GAUSSIAN, ONES, strata=list("baab"))


@pytest.mark.parametrize(
    ("y", "is_categorical", "expected"),
    [
        ([1, 2, 3], False, GAUSSIAN),
        ([0.5, 7, 7], False, BINOMIAL),
        ([True, False], False, BINOMIAL),
        (["a", "b", "c"], False, LOGISTIC),
        ([1, 2, 3], True, LOGISTIC),
        ([[0, 1], [1, 0]], False, GAUSSIAN),
    ],
)
def test_infer_family(y, is_categorical, expected):
    assert infer_family(y, is_categorical=is_categorical) == expected
