"""The conversion of a data frame's columns."""

from datetime import datetime
from decimal import Decimal
from functools import reduce
from operator import add

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from riata.io.columns import TextSample, format_label, infer_formats, read_column
from riata.io.type_inference import FileLocale, TextColumn
from tests.support.assertions import raises_data_error
from tests.support.processes import run_python


def read_values(values, expected_type=None):
    series = nw.from_native(pa.chunked_array([values]), series_only=True)
    return read_column(series, "x", expected_type)


def test_text_with_fractions_is_numeric_and_text_with_integers_is_categorical():
    column_type, numbers = read_values(["1.5", None, "2"])
    assert column_type == "number"
    assert_array_equal(numbers, [1.5, np.nan, 2])
    column_type, column = read_values(["1", None, "2"])
    assert column_type == "text"
    assert [column.get_label(row) for row in range(3)] == ["1", None, "2"]


@pytest.mark.parametrize("expected_type", [None, "number"])
def test_invalid_token_is_located(expected_type):
    with raises_data_error(row=3, column="x"):
        read_values(["1", None, "2", "oops"], expected_type)


@pytest.mark.parametrize(
    ("value", "label"),
    [(1.0, "1"), (Decimal("2.50"), "2.5"), (True, "true"), (datetime(2024, 1, 2), "2024-01-02")],
)
def test_label_is_independent_of_the_storage_type(value, label):
    assert format_label(value) == label


@pytest.mark.parametrize("is_typed", [False, True])
@pytest.mark.parametrize(
    ("frequent", "rare"),
    [
        ("{}.234", "1,5"),
        ("{}.234", "846"),
        ("{},234", "$5"),
        ("{}", "2.5"),
        ("{}", "?"),
        ("{}", "007"),
        ("{}.0", "2.5"),
        ("{} kg", "1,5 kg"),
        ("01/02/19{}", "25/02/2024"),
        ("01/02/{}", "02/25/03"),
        ("level {}", "1"),
        ("", "2024-01-31T10:00Z"),
    ],
)
def test_merged_samples_have_the_format_of_the_whole_column(frequent, rare, is_typed):
    text = pa.array([frequent.format(10 + index % 80) for index in range(299)] + [rare])
    locale = FileLocale({"x": text}.items, ",")
    expected = TextColumn(text, locale, is_typed=is_typed).infer_format()
    sample = reduce(
        add, (TextSample.from_text(text[start : start + 100]) for start in (0, 100, 200))
    )
    assert len(sample.counts) < 100
    assert infer_formats({"x": sample}, {"x": None}, is_typed=is_typed) == {"x": expected}


def test_plain_words_do_not_load_the_parsers():
    script = """
import sys, pyarrow as pa
from riata.preprocessing.frame import read_frame
read_frame(pa.table({"a": ["red", "A-1"], "b": ["1", "2"], "c": [1.5, 2]}))
assert not {"riata.io.parsing", "riata.io.strings"} & sys.modules.keys()
"""
    run_python(script)


def test_import_does_not_load_arrow():
    run_python("import sys, riata.io.columns; assert 'pyarrow' not in sys.modules")
