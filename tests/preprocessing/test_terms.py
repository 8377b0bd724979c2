"""Each term by itself, the order of the terms, and their serialization."""

import pickle

import msgspec
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import PolynomialFeatures

import riata
from riata.preprocessing.frame import NumericBlock, read_frame
from riata.preprocessing.statistics import ColumnStatistics
from riata.preprocessing.terms import (
    AnyTerm,
    CategoricalTerm,
    MissingIndicatorTerm,
    NumericTerm,
    PassthroughTerm,
    PolynomialTerm,
    create_terms,
)
from riata.utils.exceptions import MemoryLimitError
from tests.support.datasets import simulate_data

FRAME = read_frame(
    pd.DataFrame(
        {
            "a": [1.0, 2.0, 3.0, 6.0],
            "b": [2.0, np.nan, 4.0, 9.0],
            "flag": [True, False, False, False],
            "color": ["red", None, "blue", "red"],
            "size": ["small", "large", "small", "small"],
        }
    )
)
STATISTICS = ColumnStatistics.from_frame(FRAME, np.ones(4))
TERMS = (*create_terms(STATISTICS, degree=2), PassthroughTerm(3))


def transform_dense(term, frame=FRAME):
    out = np.full((term.feature_count, len(frame)), np.nan)
    term.transform(NumericBlock(frame), out)
    return out


def test_terms_follow_the_column_order_with_monomials_last():
    assert create_terms(STATISTICS, degree=2) == (
        NumericTerm(("a", "b"), (3.0, 5.0)),
        MissingIndicatorTerm(("b",), (1,)),
        NumericTerm(("flag",), (0.25,)),
        CategoricalTerm("color", ("blue", "red", None), (0.25, 0.5, 0.25)),
        CategoricalTerm("size", ("large", "small"), (0.25, 0.75)),
        PolynomialTerm(("a", "b"), (3.0, 5.0), 2),
    )


@pytest.mark.parametrize("term", TERMS, ids=repr)
def test_term_describes_each_feature(term):
    sources = list(term.iter_feature_sources())
    assert len(term.feature_names) == len(sources) == term.feature_count
    assert set().union(*sources) == set(term.source_columns)


@pytest.mark.parametrize("term", TERMS, ids=repr)
def test_term_is_immutable_and_survives_serialization(term):
    names = term.feature_names  # A cached property must not be serialized.
    decoded = msgspec.json.decode(msgspec.json.encode(term), type=AnyTerm)
    assert decoded == term
    assert decoded.feature_names == names
    assert pickle.loads(pickle.dumps(term)) == term
    with pytest.raises(AttributeError):
        setattr(term, term.__struct_fields__[0], None)


@pytest.mark.parametrize(
    "document",
    [
        {"type": "spline", "columns": ["a"]},
        {"type": "numeric", "columns": ["a"]},
        {"type": "passthrough", "column_count": 1, "code": "print()"},
    ],
)
def test_invalid_term_documents_are_rejected(document):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(document, AnyTerm)


def test_numeric_term_imputes_the_mean():
    term = NumericTerm.fit(("b", "a"), STATISTICS)
    assert_array_equal(transform_dense(term), [[2, 5, 4, 9], [1, 2, 3, 6]])
    assert np.isnan(FRAME.numeric_values[1, 1])


def test_missing_indicator_term_marks_nan():
    term = MissingIndicatorTerm.fit("b", STATISTICS)
    assert term.feature_names == ["b=(missing)"]
    assert_array_equal(transform_dense(term), [[0, 1, 0, 0]])


@pytest.mark.parametrize(
    "terms",
    [
        [NumericTerm.fit((name,), STATISTICS) for name in ("flag", "b")],
        [MissingIndicatorTerm.fit(name, STATISTICS) for name in ("b", "a")],
    ],
)
def test_concatenated_terms_have_the_same_features(terms):
    [concatenated] = type(terms[0]).concatenate(terms)
    assert_array_equal(transform_dense(concatenated), np.vstack(list(map(transform_dense, terms))))


def test_polynomial_term_multiplies_imputed_values():
    term = PolynomialTerm.fit(("a", "b"), STATISTICS, degree=3)
    a = np.array([1, 2, 3, 6])
    b = np.array([2, 5, 4, 9])
    assert term.feature_names == ["a^2", "a*b", "b^2", "a^3", "a^2*b", "a*b^2", "b^3"]
    expected = [a**2, a * b, b**2, a**3, a**2 * b, a * b**2, b**3]
    assert_array_equal(transform_dense(term), expected)


@pytest.mark.parametrize("container", [np.array, scipy.sparse.csr_array, pd.DataFrame])
def test_degree_equals_scikit_learn_polynomial_features(container):
    X, y = simulate_data(shape=(80, 3))
    expansion = PolynomialFeatures(4, include_bias=False).fit(X)
    X_expanded = expansion.transform(X)
    model = riata.RidgeCV(degree=4, penalty_factor={"x0": 0}).fit(container(X), y)
    expected = riata.RidgeCV(penalty_factor={0: 0}).fit(X_expanded, y)
    expected_names = [name.replace(" ", "*") for name in expansion.get_feature_names_out()]
    assert model.feature_names_ == expected_names
    assert_allclose(model.cv_path_.fold_scores, expected.cv_path_.fold_scores, rtol=1e-6)
    assert_allclose(model.predict(container(X)), expected.predict(X_expanded), rtol=1e-6)


def test_oversized_expansion_is_rejected_with_its_feature_count():
    with pytest.raises(MemoryLimitError, match=r"degree=6 .* 1,705,904,745 .*GB") as exception_info:
        riata.Lasso(degree=6).fit(np.ones((50, 100)), np.arange(50))
    assert exception_info.value.required_bytes > exception_info.value.available_bytes


def test_categorical_term_has_an_indicator_per_level():
    term = CategoricalTerm.fit("color", STATISTICS)
    assert term.feature_names == ["color=blue", "color=red", "color=(missing)"]
    assert_array_equal(term.transform(FRAME), [[0, 1, 2, 3], [1, 2, 0, 1]])


def test_first_of_two_levels_is_the_reference():
    term = CategoricalTerm.fit("size", STATISTICS)
    assert term.feature_names == ["size=small"]
    assert_array_equal(term.transform(FRAME), [[0, 2, 3], [0, 0, 0]])


def test_unseen_level_has_no_indicator_and_the_mean_effect():
    term = CategoricalTerm.fit("color", STATISTICS)
    frame = read_frame(
        pd.DataFrame({"color": pd.Categorical(["teal", "red"], ["x", "teal", "red"])})
    )
    assert term.find_unseen_labels(frame) == ["teal"]
    assert_array_equal(term.transform(frame), [[1], [1]])
    table, codes = term.create_lookup(frame, np.array([4.0, 10.0, 8.0]))
    assert_array_equal(table[codes], [8, 10])


@pytest.mark.parametrize("other_count", [0, 1001])
def test_variant_of_exactly_one_level_is_that_level(other_count):
    levels = ["Male", "1", "yes", "YES", *(f"other {index}" for index in range(other_count))]
    model = riata.Ridge().fit(pd.DataFrame({"c": pd.Categorical(levels)}), range(len(levels)))
    expected = model.predict(pd.DataFrame({"c": ["Male", "1", "YES"]}))
    assert model.predict(pd.DataFrame({"c": [" male", "1.0", "YES"]})).tolist() == expected.tolist()
    with pytest.warns(riata.UnseenLevelWarning):
        model.predict(pd.DataFrame({"c": ["Yes"]}))
