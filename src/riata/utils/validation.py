"""Validation of scalar and list parameters.

`parameter` is the name in the exception. `label` replaces it in the message, for a part of a
parameter such as "alphas[3]".
"""

from collections.abc import Collection, Sequence
from numbers import Integral, Real

import numpy as np

from riata.utils.exceptions import InvalidParameterError
from riata.utils.formatting import format_count, suggest_closest_name
from riata.utils.typing import FloatArray


def validate_choice[T: str](value: object, parameter: str, choices: Collection[T]) -> T:
    """Return the element of `choices` that equals `value`."""
    if isinstance(value, str):
        for choice in choices:
            if choice == value:
                return choice
    raise InvalidParameterError(
        f"{parameter} must be one of {', '.join(map(repr, choices))}, not {value!r}.", parameter
    )


def validate_bool(value: object, parameter: str) -> bool:
    """Return `value` as a bool. Other truthy values are rejected."""
    if not isinstance(value, bool | np.bool_):
        raise InvalidParameterError(f"{parameter} must be True or False, not {value!r}.", parameter)
    return bool(value)


def validate_number(
    value: object, parameter: str, maximum: float = np.inf, *, label: str | None = None
) -> float:
    """Return `value` as a float from 0 to `maximum`."""
    if not isinstance(value, Real) or not 0 <= float(value) <= maximum:
        limits = "that is not negative" if maximum == np.inf else f"from 0 to {maximum:g}"
        raise InvalidParameterError(
            f"{label or parameter} must be a number {limits}, not {value!r}.", parameter
        )
    return float(value)


def validate_integer(value: object, parameter: str, minimum: int, maximum: float = np.inf) -> int:
    """Return `value` as an int from `minimum` to `maximum`."""
    is_bool = isinstance(value, bool)
    if is_bool or not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        limits = f"of at least {minimum}" if maximum == np.inf else f"from {minimum} to {maximum}"
        raise InvalidParameterError(
            f"{parameter} must be an integer {limits}, not {value!r}.", parameter
        )
    return int(value)


def validate_numbers(values: object, parameter: str, maximum: float = np.inf) -> FloatArray:
    """Return a number or a list of numbers, each from 0 to `maximum`, as a 1-D array."""
    array = np.asarray(values)
    if array.ndim == 0:
        return np.array([validate_number(values, parameter, maximum)])
    if array.ndim != 1 or not len(array):
        raise InvalidParameterError(
            f"{parameter} must be a flat list with at least one value.", parameter
        )
    if array.dtype.kind not in "fiu" or not 0 <= array.min() <= array.max() <= maximum:
        for index, value in enumerate(array.tolist()):
            validate_number(value, parameter, maximum, label=f"{parameter}[{index}]")
    return array.astype(np.float64)


def validate_n_jobs(n_jobs: object) -> int | None:
    """Return `n_jobs` as None or a nonzero int."""
    if n_jobs is None:
        return None
    if not isinstance(n_jobs, int | np.integer) or n_jobs == 0:
        raise InvalidParameterError(
            f"n_jobs must be None or a nonzero integer, not {n_jobs!r}.", "n_jobs"
        )
    return int(n_jobs)


def resolve_seed(random_state: object) -> int:
    """Return an integer seed. A generator is advanced, and None draws from system entropy."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    return validate_integer(random_state, "random_state", 0)


def resolve_column_name(column: object, parameter: str, names: Sequence[str]) -> str:
    """Return the element of `names` that `column`, a name or an index, refers to."""
    if isinstance(column, Integral):
        if not -len(names) <= int(column) < len(names):
            raise InvalidParameterError(
                f"{parameter} has the index {column}, but X has "
                f"{format_count(len(names), 'column')}.",
                parameter,
            )
        return names[int(column)]
    if not isinstance(column, str) or column not in names:
        raise InvalidParameterError(
            f"X has no column {column!r}.{suggest_closest_name(column, names)}", parameter
        )
    return column
