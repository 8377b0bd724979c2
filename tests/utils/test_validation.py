"""Validation of scalar and list parameters."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from riata.utils.validation import (
    resolve_seed,
    validate_bool,
    validate_choice,
    validate_integer,
    validate_number,
    validate_numbers,
)
from tests.support.assertions import raises_parameter_error

validate_letter = partial(validate_choice, choices=("a", "b"))
validate_fraction = partial(validate_number, maximum=1)
validate_digit = partial(validate_integer, minimum=1, maximum=9)


@pytest.mark.parametrize(
    ("validate", "value", "expected"),
    [
        (validate_letter, np.str_("b"), "b"),
        (validate_bool, np.True_, True),
        (validate_number, np.inf, np.inf),
        (validate_fraction, 1, 1.0),
        (validate_fraction, np.float32(0.5), 0.5),
        (validate_digit, np.int8(9), 9),
    ],
)
def test_valid_value_becomes_a_python_scalar(validate, value, expected):
    actual = validate(value, "name")
    assert (actual, type(actual)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("validate", "values"),
    [
        (validate_letter, ["c", None, np.array(["a", "b"])]),
        (validate_bool, [1, "True", None]),
        (validate_fraction, [-0.1, 1.1, np.nan, "0.5", None, 1j, [0.5]]),
        (validate_digit, [0, 10, 2.0, True, "2"]),
        (validate_numbers, [[], [[1.0]], [1, -1], [np.nan], ["1"], [1, None], -1]),
    ],
)
def test_invalid_value_raises_with_the_parameter_name(validate, values):
    for value in values:
        with raises_parameter_error("name", match="name"):
            validate(value, "name")


@pytest.mark.parametrize(("values", "expected"), [(2, [2.0]), ((3, 1, np.inf), [3, 1, np.inf])])
def test_numbers_become_a_float_vector(values, expected):
    assert_array_equal(validate_numbers(values, "name"), np.array(expected), strict=True)


@pytest.mark.parametrize("create_generator", [np.random.default_rng, np.random.RandomState])
def test_seed_from_a_generator_is_reproducible_and_advances_it(create_generator):
    generator = create_generator(0)
    first_seed = resolve_seed(generator)
    assert first_seed == resolve_seed(create_generator(0))
    assert first_seed != resolve_seed(generator)


def test_integer_seed_is_kept_and_must_not_be_negative():
    assert resolve_seed(7) == 7
    with raises_parameter_error("random_state"):
        resolve_seed(-1)
