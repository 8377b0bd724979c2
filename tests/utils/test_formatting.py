"""Formatting of numbers, lists and names."""

import pytest

from riata.utils.formatting import (
    escape_unprintable,
    format_count,
    format_list,
    format_number,
    suggest_closest_name,
)


@pytest.mark.parametrize(
    ("value", "expected"),
    [(0, "0"), (0.123456, "0.1235"), (-123456.7, "-123,457"), (1e12, "1e+12"), (1e-9, "1e-09")],
)
def test_format_number_keeps_four_significant_digits(value, expected):
    assert format_number(value) == expected


def test_format_list_counts_the_omitted_items():
    assert format_list(["a", "b"], max_items=2) == "a, b"
    assert format_list(["a", "b", "c"], max_items=2) == "a, b and 1 more"


def test_format_count_pluralizes():
    assert [format_count(count, "row") for count in (0, 1, 1000)] == [
        "0 rows",
        "1 row",
        "1,000 rows",
    ]


def test_escape_unprintable_changes_only_control_characters():
    assert escape_unprintable("é\x1b[0m\n") == r"é\x1b[0m\n"


def test_suggestion_ignores_case_and_is_empty_without_candidates():
    assert "'Weight'" in suggest_closest_name("WIEGHT", ["age", "Weight"])
    assert suggest_closest_name("weight", []) == ""
