"""The JSON container: invalid files, the checksum, atomic writes and parameter values."""

import json
import os

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold

import riata
from riata.persistence.container import (
    CorruptModelFileError,
    FormatVersionError,
    NotAModelFileError,
    UnsavedParameter,
    decode_value,
    encode_value,
)
from tests.support.assertions import raises_with_fields
from tests.support.datasets import simulate_data, simulate_frame


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.json"


def replace_once(old, new):
    return lambda text: text.replace(old, new, 1)


@pytest.mark.parametrize(
    ("edit", "error_class", "detail"),
    [
        (lambda text: "", NotAModelFileError, None),
        (lambda text: "a,b\n1,2\n", NotAModelFileError, None),
        (lambda text: '{"weights": [1, 2]}', NotAModelFileError, None),
        (lambda text: text[: len(text) // 2], CorruptModelFileError, None),
        (replace_once('"version": 2', '"version": 99'), FormatVersionError, "99.*Upgrade"),
        (replace_once('"version": 2', '"version": 0'), CorruptModelFileError, "version 0"),
        (
            replace_once('"coefficients": [[0.', '"coefficients": [[1.'),
            CorruptModelFileError,
            "checksum",
        ),
        (replace_once('"intercepts"', '"other"'), CorruptModelFileError, "other"),
    ],
)
def test_invalid_files_are_rejected(edit, error_class, detail, file):
    riata.Lasso(0.1).fit(*simulate_frame()).save(file)
    file.write_text(edit(file.read_text()))
    with raises_with_fields(error_class, path=str(file), match=detail):
        riata.load(file)


def test_checksum_does_not_depend_on_formatting(file):
    X, y = simulate_frame()
    model = riata.Lasso(0.1).fit(X, y)
    model.save(file)
    file.write_text(json.dumps(json.loads(file.read_text()), indent=2, sort_keys=True), "utf-8-sig")
    assert_array_equal(riata.load(file).predict(X), model.predict(X))


def test_failed_save_keeps_the_existing_file(file, monkeypatch):
    file.write_text("existing")
    with pytest.raises(NotFittedError):
        riata.Lasso().save(file)

    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    model = riata.Lasso().fit(*simulate_data())
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"No space.*model\.json"):
        model.save(file)
    assert [path.read_text() for path in file.parent.iterdir()] == ["existing"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ((-np.inf, [None, True, "a"]), (-np.inf, [None, True, "a"])),
        ({1: (0, np.nan), "b": 2}, {1: (0, np.nan), "b": 2}),
        (range(2), [0, 1]),
        (np.int8(3), 3),
        (np.array([[1.0, np.inf]]), np.array([[1.0, np.inf]])),
        (pd.Series({"b": 1, "a": 2}), {"b": 1, "a": 2}),
        (pd.Series([1, 2]), np.array([1, 2])),
        (riata.Tweedie(1.2), riata.Tweedie(1.2)),
        (KFold(), UnsavedParameter("KFold")),
        (UnsavedParameter("KFold"), UnsavedParameter("KFold")),
    ],
)
def test_parameter_round_trip(value, expected):
    decoded = decode_value(json.loads(json.dumps(encode_value(value), allow_nan=False)))
    assert type(decoded) is type(expected)
    assert_equal(decoded, expected)
