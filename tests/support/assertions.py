"""Assertions on the class and the fields of Riata's exceptions."""

from contextlib import contextmanager

import pytest

from riata.model_selection.fitting import SeparationWarning
from riata.utils.exceptions import InvalidDataError, InvalidParameterError


@contextmanager
def raises_with_fields(error_class, *, match=None, **expected_fields):
    """Assert that the block raises `error_class` with these attribute values."""
    with pytest.raises(error_class, match=match) as exception_info:
        yield exception_info
    error = exception_info.value
    actual_fields = {name: getattr(error, name) for name in expected_fields}
    assert actual_fields == expected_fields, str(error)


def raises_parameter_error(parameter, *, match=None):
    """Assert that the block raises an InvalidParameterError for `parameter`."""
    return raises_with_fields(InvalidParameterError, match=match, parameter=parameter)


def raises_data_error(*, match=None, **expected_fields):
    """Assert that the block raises an InvalidDataError with these field values."""
    return raises_with_fields(InvalidDataError, match=match, **expected_fields)


def warns_separation():
    """Assert that the block warns that the objective has no finite minimizer."""
    return pytest.warns(SeparationWarning)


def assert_report_is_complete(html):
    """Assert that no section of the report says that it could not be computed."""
    assert "could not be" not in html
