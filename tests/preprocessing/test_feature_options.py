"""Penalty factors, bounds and groups, resolved for the features of an encoder."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import riata
from riata.families import GAUSSIAN
from riata.preprocessing.feature_options import FeatureOptions
from riata.spec import ModelSpec
from tests.preprocessing.reference import fit_encoder, refit_encoder
from tests.support.assertions import raises_parameter_error
from tests.support.datasets import simulate_frame

INF = np.inf
TABLE = pd.DataFrame({"a": [1, np.nan, 3, 4], "c": list("xyzx"), "b": [4, 1, 2, 2]})
# The features are a, a=(missing), c=x, c=y, c=z, b, a^2, a*b and b^2.
ENCODER, FEATURES = fit_encoder(TABLE, degree=2)


def create_options(encoder=ENCODER, **parameters):
    return FeatureOptions.from_spec(ModelSpec(GAUSSIAN, **parameters), encoder)


@pytest.mark.parametrize(
    ("penalty_factor", "expected"),
    [
        (2, [2] * 9),
        ([2, 3, None], [2, 1, 3, 3, 3, 1, 1, 1, 1]),
        (range(9), range(9)),
        ({"c=y": 0, "c": 3, "a*b": 5}, [1, 1, 3, 0, 3, 1, 1, 5, 1]),
        ({2: 7}, [1, 1, 1, 1, 1, 7, 1, 1, 1]),
        (pd.Series({"b": 7, "a": 2}), [2, 1, 1, 1, 1, 7, 1, 1, 1]),
        ({"a": INF}, [INF, INF, 1, 1, 1, 1, INF, INF, 1]),
    ],
)
def test_penalty_factor_forms(penalty_factor, expected):
    penalty = create_options(penalty_factor=penalty_factor).resolve(ENCODER)
    assert_array_equal(penalty.penalty_factor, expected)


def test_bounds_of_a_column_cover_its_levels_but_not_its_indicator_or_monomials():
    penalty = create_options(bounds={"a": (0, None), "c": (-1, 2)}).resolve(ENCODER)
    assert_array_equal(penalty.lower, [0, -INF, -1, -1, -1, -INF, -INF, -INF, -INF])
    assert_array_equal(penalty.upper, [INF, INF, 2, 2, 2, INF, INF, INF, INF])


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"feature_groups": "columns"}, [0, 0, 1, 1, 1, 2, 3, 4, 5]),
        ({"feature_groups": {"b": "g", "b^2": "g"}}, [1, 2, 3, 4, 5, 0, 6, 7, 0]),
        (
            {"feature_groups": ["g", None, "g"], "penalty_factor": {"a": 0}},
            [1, 0, 2, 3, 4, 0, 5, 6, 7],
        ),
        ({"feature_groups": range(9)}, None),
    ],
)
def test_group_forms(parameters, expected):
    assert_array_equal(create_options(**parameters).resolve(ENCODER).groups, expected)


def test_values_per_feature_follow_their_names_into_a_fold():
    options = create_options(penalty_factor=np.arange(9))
    fold_encoder = refit_encoder(ENCODER, FEATURES, np.array([1.0, 0, 1, 1]))
    assert fold_encoder.feature_names == ["a", "c=z", "b", "a^2", "a*b", "b^2"]
    assert_array_equal(options.resolve(fold_encoder).penalty_factor, [0, 4, 5, 6, 7, 8])


@pytest.mark.parametrize(
    ("parameters", "parameter"),
    [
        ({"penalty_factor": [1, 1]}, "penalty_factor"),
        ({"penalty_factor": {"d": 1}}, "penalty_factor"),
        ({"penalty_factor": {"a": -1}}, "penalty_factor"),
        ({"penalty_factor": "high"}, "penalty_factor"),
        ({"bounds": {"a": 1}}, "bounds"),
        ({"bounds": (1, 0)}, "bounds"),
        ({"bounds": (None, -1), "positive": True}, "bounds"),
        ({"bounds": {"a": (1, 2)}, "penalty_factor": {"a": INF}}, "bounds"),
        ({"feature_groups": "rows"}, "feature_groups"),
        ({"feature_groups": [0, 1]}, "feature_groups"),
        ({"feature_groups": [[0], [1], [2]]}, "feature_groups"),
    ],
)
def test_invalid_options_name_the_parameter(parameters, parameter):
    with raises_parameter_error(parameter):
        create_options(**parameters).resolve(ENCODER)


def test_infinite_penalty_factor_suppresses_the_identifier_warning():
    encoder, _ = fit_encoder(pd.DataFrame({"id": list("abcdefghij"), "x": range(10)}))
    assert encoder.excluded_columns == ["id"]
    with warnings.catch_warnings(action="error"):
        create_options(encoder, penalty_factor={"id": INF}).warn_about_identifiers(encoder)


def test_options_by_column_apply_to_its_features_in_a_fit():
    table, y = simulate_frame()
    model = riata.Ridge(degree=2, penalty_factor={"age": INF, "town": INF}).fit(table, y)
    expected = {name for name in model.feature_names_ if "age" in name or "town" in name}
    assert set(model.summary().dropped) == expected
    model = riata.Lasso(1e3, penalty_factor=[1, 1, 1, 1, 0, 1, 1]).fit(table, y)
    assert {term.feature.split("=")[0] for term in model.summary().terms} == {"plan"}
