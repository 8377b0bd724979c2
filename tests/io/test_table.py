"""Column names, requested types and levels of a `RawTable`."""

from datetime import datetime

import pytest

from riata.io import get_training_format
from tests.io.samples import create_parquet, create_workbook
from tests.support.assertions import raises_data_error


def test_requested_type_overrides_inference(parse_values):
    levels = parse_values(["007", "1.0", "1.10", "x", ""], "category")
    assert levels == ["007", "1", "1.10", "x", None]
    assert parse_values(["1,0", "2,5"], "category", ";") == ["1", "2.5"]
    assert parse_values(["1", "no"], "boolean") == [True, False]


@pytest.mark.parametrize("column_type", ["number", "boolean", "date", "text", "category"])
def test_missing_values_are_valid_for_every_type(parse_values, column_type):
    assert parse_values(["", "NA"], column_type) == [None, None]


def test_merged_label_variants_are_noted(read_content):
    table = read_content("a\n" + "good\n" * 9 + "Good\n")
    assert set(table.parse_column("a").to_pylist()) == {"good"}
    assert "'Good', read as 'good'" in table.notes[0]


def test_names_are_deduplicated_and_resolved(read_content):
    table = read_content(" Price ,x,x,,X\n007,2,3,4,5\n")
    assert table.names == ["Price", "x", "x_2", "column_4", "X"]
    assert table.resolve_name("PRICE ") == "Price"
    assert table.get_raw_column("price").to_pylist() == ["007"]
    with raises_data_error(column="prize", match="Did you mean 'Price'"):
        table.resolve_name("prize")
    with raises_data_error(column=" x", match="could be 'x' or 'X'"):
        table.resolve_name(" x")


def test_levels_are_equal_in_every_format(read_content):
    columns = {"n": [1.0, 2.5, 1e15], "b": [True, False, None], "d": [datetime(2024, 1, 2)] * 3}
    contents = [
        b"n,b,d\n1.0,TRUE,2024-01-02\n2.5,False,2024-01-02\n1000000000000000,,2024-01-02\n",
        create_workbook(data=[list(columns), *zip(*columns.values(), strict=True)]),
        create_parquet(**columns),
    ]
    for content in contents:
        table = read_content(content)
        assert [table.parse_column(name, "category").to_pylist() for name in columns] == [
            ["1", "2.5", "1000000000000000"],
            ["true", "false", None],
            ["2024-01-02"] * 3,
        ]


@pytest.mark.parametrize(
    ("formats", "expected"),
    [(None, [None, 0.05, datetime(2055, 1, 31)]), ({}, ["NA", None, datetime(1955, 1, 31)])],
)
def test_only_a_format_1_model_reads_new_rows_without_formats(read_content, formats, expected):
    table = read_content(create_parquet(text=["NA"], number=["5%"], date=["1/31/55"]))
    table.expect_formats({name: get_training_format(formats, name, name) for name in table.names})
    for name, value in zip(table.names, expected, strict=True):
        if name == "number" and value is None:
            with raises_data_error(column=name):
                table.parse_column(name)
        else:
            assert table.parse_column(name).to_pylist() == [value]


@pytest.mark.parametrize(
    ("known_labels", "expected"),
    [(["a", None], None), (["None", None], "None"), (["a"], "None")],
)
def test_unknown_label_none_is_the_missing_level(read_content, known_labels, expected):
    table = read_content("x\nNone\n")
    assert table.parse_column("x", "text", known_labels).to_pylist() == [expected]


def test_column_of_the_null_type_is_numeric_as_in_a_frame(read_content):
    assert read_content(create_parquet(x=[None])).parse_column("x").type == "double"
