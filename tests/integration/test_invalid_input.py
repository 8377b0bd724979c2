"""Invalid input raises an exception that identifies the parameter, or the row and the column."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import riata
from tests.support.assertions import raises_data_error, raises_parameter_error
from tests.support.datasets import convert_to_storage, replace_value, simulate_data
from tests.support.reference import to_dense

X, Y = simulate_data()
LABELS = (Y > 5).astype(int)
ONES = np.ones(len(Y))
FRAME = pd.DataFrame(X, columns=["age", "weight", *"cdefgh"])
BINOMIAL = {"y": LABELS, "family": "binomial"}


@pytest.mark.parametrize("function", [riata.path, riata.cv_path])
@pytest.mark.parametrize("row_weight", [0, 1])
@pytest.mark.parametrize(("value", "text"), [(np.nan, "NaN"), (-np.inf, "inf"), (1e200, "1e.200")])
def test_first_invalid_value_of_x_is_located(family, design, function, row_weight, value, text):
    X, y = simulate_data(design, family)
    X = to_dense(X)
    X[7, 3] = X[9, 1] = value
    weights = replace_value(np.ones(len(y)), row_weight, [7, 9])
    with raises_data_error(argument="X", row=7, column=3, match=f"{text} at row 7, column 3"):
        function(convert_to_storage(X, design), y, family, sample_weight=weights)


# The arguments that differ from a valid call, the exception's fields, and a pattern for the
# values that the message must name.
INVALID_DATA = {
    "1-D X": ({"X": X[:, 0]}, {"argument": "X"}, "Expected 2D array"),
    "no rows": ({"X": X[:0], "y": Y[:0]}, {"argument": "X"}, "0 sample"),
    "one row": ({"X": X[:1], "y": Y[:1]}, {"argument": "X"}, "2 rows"),
    "inf in a frame": (
        {"X": FRAME.mask(X[4, 1] == X, np.inf)},
        {"argument": "X", "row": 4, "column": "weight"},
        "inf",
    ),
    "text in an array": (
        {"X": FRAME.assign(c="red").to_numpy()},
        {"argument": "X", "row": 0, "column": 2},
        "'red'",
    ),
    "text in a numeric column": (
        {"X": FRAME.assign(c=replace_value(Y, "oops"))},
        {"row": 7, "column": "c"},
        "'oops'",
    ),
    "list column": ({"X": FRAME.assign(c=[[1]] * len(Y))}, {"column": "c"}, "list"),
    "duplicate column": ({"X": FRAME[["c", "c"]]}, {"column": "c"}, "'c'"),
    "no columns": ({"X": FRAME[[]]}, {"argument": "X"}, "column"),
    "only identifiers": (
        {"X": FRAME[[]].assign(c=[f"id{row}" for row in FRAME.index])},
        {"argument": "X"},
        "no column",
    ),
    "masked value": (
        {"X": np.ma.masked_equal(X, X[4, 1])},
        {"argument": "X", "row": 4, "column": 1},
        "NaN",
    ),
    "short y": ({"y": Y[1:]}, {"argument": "y"}, "119.*120"),
    "3-D y": ({"y": X[:, :, None]}, {"argument": "y"}, r"\(120, 8, 1\)"),
    "NaN in y": ({"y": replace_value(Y, np.nan)}, {"argument": "y", "row": 7}, "NaN"),
    "text in y": ({"y": replace_value(Y, "many")}, {"argument": "y", "row": 7}, "'many'"),
    "one class": (BINOMIAL | {"y": ONES}, {"argument": "y"}, "one class, 1.0"),
    "three classes": (
        BINOMIAL | {"y": replace_value(LABELS, 2)},
        {"argument": "y"},
        "3 classes.*multinomial",
    ),
    "missing label": (
        BINOMIAL | {"y": replace_value(LABELS, None)},
        {"argument": "y", "row": 7},
        "missing",
    ),
    "mixed label types": (
        BINOMIAL | {"y": replace_value(LABELS, "no")},
        {"argument": "y"},
        "labels",
    ),
    "class of zero weight": (BINOMIAL | {"sample_weight": LABELS}, {"argument": "y"}, "class 0"),
    "negative weight": (
        {"sample_weight": replace_value(ONES, -1)},
        {"argument": "sample_weight", "row": 7},
        "negative",
    ),
    "infinite weight": (
        {"sample_weight": replace_value(ONES, np.inf)},
        {"argument": "sample_weight", "row": 7},
        "inf",
    ),
    "all weights zero": ({"sample_weight": 0 * ONES}, {"argument": "sample_weight"}, "zero"),
    "NaN in offset": (
        {"offset": replace_value(ONES, np.nan)},
        {"argument": "offset", "row": 7},
        "NaN",
    ),
    "short groups": ({"groups": ONES[1:]}, {"argument": "groups"}, "119"),
}


@pytest.mark.parametrize(("arguments", "fields", "detail"), INVALID_DATA.values(), ids=INVALID_DATA)
def test_invalid_data_is_rejected(arguments, fields, detail):
    with raises_data_error(match=detail, **fields):
        riata.cv_path(**{"X": X, "y": Y} | arguments)


@pytest.mark.parametrize(
    ("parameter", "value", "other_arguments", "detail"),
    [
        ("degree", 0, {}, "1 to 30"),
        ("class_weight", {2: 1}, BINOMIAL, "2"),
        ("class_weight", "balanced", {}, "gaussian"),
        ("family", "logistic", {}, "'binomial'.*'gaussian'"),
        ("alphas", [1, -1], {}, r"alphas\[1\]"),
        ("alphas", [np.nan], {}, r"alphas\[0\]"),
        ("alphas", 10**9, {}, "100,000"),
        ("l1_ratio", 1.5, {}, "0 to 1"),
        ("standardize", "no", {}, "True or False"),
        ("penalty_factor", [1, 1], {}, r"\(2,\).*8 columns"),
        ("penalty_factor", {3: -1}, {}, "column 3"),
        ("penalty_factor", {"Wieght": 0}, {"X": FRAME}, "'Wieght'.*'weight'"),
        ("bounds", {"age": (1, 0)}, {"X": FRAME}, "'age'"),
        ("bounds", [[0, 1], [2, 3]], {"X": X[:, :2]}, "ambiguous"),
        ("cv", 1, {}, "at least 2"),
        ("cv", [([0, 1], [120])], {}, "0 to 119"),
        ("scoring", "r_2", {}, "'r2'"),
        ("scoring", lambda *_: np.nan, {}, "fold 0.*NaN|NaN.*fold 0"),
        ("n_jobs", 0, {}, "0"),
    ],
)
def test_invalid_parameter_is_rejected(parameter, value, other_arguments, detail):
    with raises_parameter_error(parameter, match=detail) as exception_info:
        riata.cv_path(**{"X": X, "y": Y, parameter: value} | other_arguments)
    assert parameter in str(exception_info.value)


def test_path_predict_validates_x():
    path = riata.path(X, Y, alphas=3)
    with raises_data_error(argument="X", row=2, column=6, match="NaN"):
        path.predict(replace_value(X, np.nan, (2, 6)))
    with raises_data_error(argument="X", match="X has 7 features, but .* 8"):
        path.predict(X[:, 1:])


@pytest.mark.parametrize("alpha", [0.0, 1e9])
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_predict_rejects_an_invalid_value_in_a_used_or_unused_column(alpha, container):
    model = riata.Lasso(alpha).fit(X, Y)
    with raises_data_error(argument="X", row=7, column=3, match="inf"):
        model.predict(container(replace_value(X, np.inf, (7, 3))))
