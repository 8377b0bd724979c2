"""The fields of exceptions and warnings, which must survive transfer between processes."""

import pickle

import numpy as np
import pytest

import riata
from riata.utils.exceptions import (
    GridBoundaryWarning,
    IdentifierColumnWarning,
    InvalidDataError,
    InvalidParameterError,
    MemoryLimitError,
    ModelFileError,
    RiataWarning,
    UnseenLevelWarning,
)
from tests.support.datasets import simulate_data

FIELDS = {
    InvalidParameterError: {"parameter": "alpha"},
    InvalidDataError: {"argument": "X", "row": 3, "column": "age", "source": "a.csv"},
    MemoryLimitError: {"required_bytes": 2, "available_bytes": 1},
    ModelFileError: {"path": "model.json"},
    UnseenLevelWarning: {"levels": {"town": ["Ely", None]}},
    IdentifierColumnWarning: {"columns": ["id"]},
    GridBoundaryWarning: {"alpha": 0.5},
}


@pytest.mark.parametrize("exception_class", FIELDS)
def test_pickle_preserves_the_class_message_and_fields(exception_class):
    restored = pickle.loads(pickle.dumps(exception_class("message", **FIELDS[exception_class])))
    assert type(restored) is exception_class
    assert str(restored) == "message"
    assert vars(restored) == FIELDS[exception_class]


@pytest.mark.parametrize("exception_class", FIELDS)
def test_class_is_exported_and_extends_the_standard_class(exception_class):
    assert getattr(riata, exception_class.__name__) is exception_class
    if issubclass(exception_class, Warning):
        assert issubclass(exception_class, RiataWarning)
        assert issubclass(exception_class, UserWarning)
    else:
        assert issubclass(exception_class, ValueError)


def test_error_of_a_fit_can_be_pickled():
    X, y = simulate_data()
    X[7, 3] = np.inf
    with pytest.raises(InvalidDataError) as exception_info:
        riata.path(X, y)
    error = exception_info.value
    restored = pickle.loads(pickle.dumps(error))
    assert (type(restored), str(restored), vars(restored)) == (type(error), str(error), vars(error))


def test_numpy_indices_become_python_integers():
    error = InvalidDataError("message", row=np.int64(3), column=np.uint32(2))
    assert (type(error.row), type(error.column)) == (int, int)


def test_set_source_keeps_the_first_source():
    error = InvalidDataError("message")
    error.set_source("a.csv")
    error.set_source("partition 2")
    restored = pickle.loads(pickle.dumps(error))
    assert (restored.source, str(restored)) == ("a.csv", "a.csv: message")


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_warning_is_attributed_to_the_calling_line(n_jobs):
    X, y = simulate_data()
    with pytest.warns(GridBoundaryWarning) as records:
        riata.LassoCV(alphas=[2.0, 1.0], n_jobs=n_jobs).fit(X, y)
    assert [record.filename for record in records] == [__file__]
