"""Validation of arrays: X, y and the other per-row arguments. No input is modified.

scikit-learn's estimator checks match these phrases: "requires y to be passed, but the target y is
None", "Complex data not supported" and "A column-vector y was passed when a 1d array was expected".
"""

import sys
from collections.abc import Mapping, Sequence
from datetime import date, time, timedelta
from itertools import combinations
from typing import TypeGuard

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_array
lazy import pyarrow as pa

from riata.io.columns import read_column
from riata.utils.arrays import BLOCK_SIZE, is_sparse
from riata.utils.exceptions import InvalidDataError, emit_warning
from riata.utils.typing import DataFrame, FeatureInput, FloatArray, LabelArray, Matrix, SparseMatrix

MAX_ABSOLUTE_VALUE = 1e150  # Its square must not overflow.
MAX_DIMENSION = 2**31 - 1  # The kernels index rows and columns with int32.
TEMPORAL_CLASSES = (date, time, timedelta, np.datetime64, np.timedelta64)


class ShapeError(InvalidDataError):
    """An argument has the wrong number of dimensions, rows or columns."""


class NonNumericValueError(InvalidDataError):
    """A value that must be a number cannot be converted to one."""


class NonFiniteValueError(InvalidDataError):
    """A value is NaN, infinite, or larger in magnitude than `MAX_ABSOLUTE_VALUE`."""


class AlignmentError(InvalidDataError):
    """The rows of an argument may be in another order than those of X or of another argument."""

    @classmethod
    def from_permuted_index(cls, argument: str, reference: str) -> AlignmentError:
        """Return the error for two pandas indexes with the same labels in different orders."""
        return cls(
            f"{argument} has the index labels of {reference} in a different order, and rows are "
            f"matched by position. To match them by label, pass {argument}.loc[{reference}.index]; "
            f"to match them by position, pass {argument}.to_numpy(). With Dask, take both from one "
            "frame.",
            argument,
        )


def is_dask_collection(X: object) -> bool:
    """Return whether X is a Dask array or data frame, without importing Dask."""
    return "dask" in sys.modules and hasattr(X, "__dask_graph__") and hasattr(X, "to_delayed")


def is_data_frame(X: object) -> TypeGuard[DataFrame]:
    """Return whether X is an in-memory data frame of a library that Narwhals supports."""
    return not isinstance(X, np.ndarray) and nw.dependencies.is_into_dataframe(X)


def validate_matrix(X: FeatureInput, *, canonical: bool = True) -> Matrix:
    """Return X as a 2-D numeric array of any dtype and layout, or in CSR or CSC format.

    With `canonical`, a sparse result has float64 values and sorted, unique indices, as the
    solvers require. An array of dates or durations becomes days. The values are not checked: see
    `validate_finite_values`.
    """
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    matrix = X if _is_numeric_matrix(X) else _convert_to_matrix(X)
    if max(matrix.shape) > MAX_DIMENSION:
        raise ShapeError(
            f"X has shape {matrix.shape}; the limit is {MAX_DIMENSION:,} rows or columns.",
            argument="X",
        )
    if not is_sparse(matrix):
        return np.asarray(matrix)
    return _canonicalize_sparse(matrix) if canonical else matrix


def _is_numeric_matrix(X: object) -> TypeGuard[Matrix]:
    if type(X) is np.ndarray or (is_sparse(X) and X.format in ("csc", "csr")):
        return X.ndim == 2 and min(X.shape) > 0 and X.dtype.kind in "fiub"
    return False


def _convert_to_matrix(X: FeatureInput) -> Matrix:
    if is_dask_collection(X):
        raise TypeError(
            "X is a Dask collection, but this function needs rows in memory. "
            "Pass a computed sample."
        )
    if nw.dependencies.is_polars_lazyframe(X):
        raise TypeError("X is a lazy frame; pass `X.collect()`.")
    if is_data_frame(X):
        _validate_numeric_schema(X)
    if isinstance(X, np.ndarray) and X.dtype.kind in "mM":
        X = convert_temporal_to_days(X, "X")
    try:
        return check_array(
            X,
            accept_sparse=("csc", "csr"),
            dtype="numeric" if hasattr(type(X), "dtype") else np.float64,
            ensure_all_finite=False,
            input_name="X",
        )
    except ValueError as error:
        _validate_no_text(X)
        raise InvalidDataError(str(error), argument="X") from None


def _validate_numeric_schema(X: DataFrame) -> None:
    """Reject categorical and temporal columns, which `check_array` could convert to codes."""
    for name, dtype in nw.from_native(X).schema.items():
        if dtype.is_temporal() or isinstance(dtype, nw.Categorical | nw.Enum):
            raise NonNumericValueError(
                f"X must be numeric, but column {name!r} is {dtype}.", argument="X", column=name
            )


def _validate_no_text(X: FeatureInput) -> None:
    values = np.asarray(X, object)
    if values.ndim != 2:
        return
    for (row, column), value in np.ndenumerate(values):
        if isinstance(value, str) and not _is_convertible_to_float(value):
            raise NonNumericValueError(
                f"X must be numeric, but row {row}, column {column} is {value!r}. "
                "To fit on text, pass a data frame.",
                argument="X",
                row=row,
                column=column,
            ) from None


def _canonicalize_sparse(matrix: SparseMatrix) -> SparseMatrix:
    is_csc = matrix.format == "csc"
    array_class = scipy.sparse.csc_array if is_csc else scipy.sparse.csr_array
    values = matrix.data.astype(np.float64, copy=False)
    result = array_class((values, matrix.indices, matrix.indptr), shape=matrix.shape)
    if matrix.has_canonical_format:
        result.has_canonical_format = True
        return result
    # A change of format copies the input and sorts its indices, faster than `sort_indices` does.
    result = result.tocsr() if is_csc else result.tocsc()
    result.sum_duplicates()
    return result


def has_finite_sum(X: Matrix) -> bool:
    """Return whether the sum of X is finite, which implies that every value is."""
    values = X.data if is_sparse(X) else X
    if values.dtype.kind != "f":
        return True
    with np.errstate(all="ignore"):
        return bool(np.isfinite(np.einsum("ij->" if values.ndim > 1 else "i->", values)))


def validate_finite_values(
    X: Matrix, column_names: Sequence[str] | None = None, *, allow_nan: bool = False
) -> None:
    """Raise `NonFiniteValueError` for the first invalid value of X in row-major order.

    `allow_nan` applies to a dense X only.
    """

    def create_error(value: float, row: int, column: int) -> NonFiniteValueError:
        label = column_names[column] if column_names else int(column)
        location = f"row {row}, column {label!r}"
        message = _format_non_finite_message("X", value, location)
        return NonFiniteValueError(message, argument="X", row=int(row), column=label)

    if is_sparse(X):
        if not (np.abs(X.data) <= MAX_ABSOLUTE_VALUE).all():
            entries = X.tocsr().tocoo()
            index = np.argmin(np.abs(entries.data) <= MAX_ABSOLUTE_VALUE)
            raise create_error(entries.data[index], entries.row[index], entries.col[index])
        return
    block_row_count = max(1, BLOCK_SIZE // max(X.shape[1], 1))
    for row_start in range(0, len(X), block_row_count):
        block = X[row_start : row_start + block_row_count]
        magnitudes = np.abs(block, dtype=np.float64)
        if allow_nan:
            is_invalid = magnitudes > MAX_ABSOLUTE_VALUE
        else:
            is_invalid = ~(magnitudes <= MAX_ABSOLUTE_VALUE)
        if is_invalid.any():
            row, column = np.argwhere(is_invalid)[0]
            raise create_error(block[row, column], row_start + row, column)


def _format_non_finite_message(subject: str, value: float, location: str) -> str:
    if np.isfinite(value):
        return (
            f"{subject} contains {value:g} at {location}, beyond the limit of "
            f"{MAX_ABSOLUTE_VALUE:g}. Rescale it."
        )
    name = "NaN" if np.isnan(value) else "inf"
    return f"{subject} contains {name} at {location}. Drop that row or impute the value."


def _format_subject(argument: str, column: str | None) -> str:
    return argument if column is None else f"{argument}'s column {column!r}"


def is_pandas_object(values: object) -> TypeGuard[DataFrame]:
    """Return whether `values` is a pandas series or frame, without importing pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(values, (pandas.Series, pandas.DataFrame))


def validate_index_order(arguments: Mapping[str, object]) -> None:
    """Raise `AlignmentError` if the pandas indexes of two arguments are permutations."""
    indexes = [(name, rows.index) for name, rows in arguments.items() if is_pandas_object(rows)]
    for (reference, expected), (argument, index) in combinations(indexes, 2):
        if len(index) == len(expected) and not index.equals(expected):
            both = expected.to_flat_index().append(index.to_flat_index())
            codes = both.factorize()[0].reshape(2, -1)
            if not np.array_equal(*codes) and np.array_equal(*np.sort(codes)):
                raise AlignmentError.from_permuted_index(argument, reference)


def convert_to_array(values: object) -> LabelArray:
    """Return per-row data of any library as an array, with NaN, NaT or None where it is missing."""
    if type(values) is np.ndarray:
        return values.astype(object) if values.dtype.kind == "T" else values
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return np.where(values.mask, np.array(None), values.data)
    if _is_arrow_array(values) and pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)  # NumPy would get a label for a null index
    array = np.asarray(values)
    if array.dtype.kind in "US" and isinstance(values, Sequence):  # NumPy converts NaN to "nan"
        objects = np.array(values, object)
        if any(map(_is_missing, objects.flat)):
            return objects
    return array


def _is_arrow_array(values: object) -> TypeGuard[pa.Array | pa.ChunkedArray]:
    return "pyarrow" in sys.modules and isinstance(values, pa.Array | pa.ChunkedArray)


def convert_temporal_to_days(array: LabelArray, argument: str) -> LabelArray:
    """Convert dates and durations to days, like the columns of X. Return other arrays as is."""
    if array.dtype.kind in "mM":
        durations = array - np.datetime64(0, "D") if array.dtype.kind == "M" else array
        try:
            return np.asarray(durations / np.timedelta64(1, "D"))
        except TypeError:
            raise NonNumericValueError(
                f"{argument} is of type {array.dtype}, which has no fixed length in days.", argument
            ) from None
    if array.dtype.kind != "O" or not any(map(_is_temporal_class, set(map(type, array.flat)))):
        return array
    values = [None if _is_missing(value) else value for value in array.flat]
    pandas = sys.modules.get("pandas")  # only pandas infers the type of its periods
    try:
        series = pandas.Series(values) if pandas else pa.chunked_array([values])
        _, days = read_column(nw.from_native(series, series_only=True), argument, None)
    except TypeError, ValueError:
        days = None
    if not isinstance(days, np.ndarray):
        raise NonNumericValueError(
            f"{argument} has dates or durations among values of another type; use one type.",
            argument,
        )
    return days.reshape(array.shape)


def _is_temporal_class(value_class: type) -> bool:
    pandas = sys.modules.get("pandas")
    is_period = pandas is not None and value_class is pandas.Period
    return is_period or issubclass(value_class, TEMPORAL_CLASSES)


def _is_missing(value: object) -> bool:
    is_equal = value == value  # This is False for NaN and NaT, and NA for pandas' NA.
    return value is None or not (isinstance(is_equal, bool | np.bool_) and is_equal)


def validate_vector(
    values: ArrayLike | None, argument: str, row_count: int, *, column: str | None = None
) -> LabelArray:
    """Return `values` as a 1-D array of length `row_count`, without missing values.

    Every per-row argument takes this conversion. `argument` and `column` name it in errors.
    """
    vector = _convert_to_vector(values, argument, row_count, column)
    match vector.dtype.kind:
        case "f":
            _validate_finite_vector(vector.astype(np.float64, copy=False), argument, column)
            return vector
        case "m" | "M":
            is_missing = np.isnat(vector)
        case "O" if set(map(type, vector)) != {str}:
            is_missing = np.fromiter(map(_is_missing, vector), bool)
        case _:
            return vector
    if is_missing.any():
        row = int(is_missing.argmax())
        raise NonFiniteValueError(
            f"{_format_subject(argument, column)} has a missing label (NaN or None) at row {row}. "
            "Drop that row or impute the value.",
            argument=argument,
            row=row,
            column=column,
        )
    return vector


def _convert_to_vector(
    values: ArrayLike | None, argument: str, row_count: int, column: str | None
) -> LabelArray:
    subject = _format_subject(argument, column)
    if values is None:
        raise InvalidDataError(
            f"Fitting requires {subject} to be passed, but the target y is None.", argument=argument
        )
    if is_sparse(values):
        raise TypeError(f"{subject} is sparse; pass it as a dense array.")
    if is_data_frame(values) and len(columns := split_frame_columns(values)) == 1:
        vector = columns[0][:, None]
    else:
        vector = convert_to_array(values)
    if vector.dtype.kind == "c":
        raise NonNumericValueError(
            f"Complex data not supported, but {subject} is complex.",
            argument=argument,
            column=column,
        )
    if subject == "y" and vector.shape[1:] == (1,):
        message = "A column-vector y was passed when a 1d array was expected; it was flattened."
        emit_warning(DataConversionWarning(message))
        vector = vector[:, 0]
    if vector.ndim != 1:
        raise ShapeError(
            f"{subject} must hold one value per row, but has shape {vector.shape}.",
            argument=argument,
            column=column,
        )
    if len(vector) != row_count:
        raise ShapeError(
            f"{subject} has {len(vector)} rows, but X has {row_count}.",
            argument=argument,
            column=column,
        )
    return vector


def split_frame_columns(frame: DataFrame) -> list[LabelArray]:
    """Return `convert_to_array` of each column of a data frame."""
    if is_pandas_object(frame):  # Narwhals rejects duplicate names
        return [convert_to_array(series) for _, series in frame.items()]
    if "pyarrow" in sys.modules and isinstance(frame, pa.RecordBatch):
        return list(map(convert_to_array, frame.columns))
    columns = nw.from_native(frame, eager_only=True).iter_columns()
    return [convert_to_array(series.to_native()) for series in columns]


def validate_float_vector(
    values: ArrayLike | None, argument: str, row_count: int, *, column: str | None = None
) -> FloatArray:
    """Return a float64 copy of `values`, which must hold one finite number per row.

    Durations become days, and dates days since 1970-01-01.
    """
    vector = _convert_to_vector(values, argument, row_count, column)
    if vector.dtype.kind in "mMO":
        vector = convert_temporal_to_days(vector, argument)
    try:
        numbers = vector.astype(np.float64)
    except TypeError, ValueError:
        row = next(row for row, value in enumerate(vector) if not _is_convertible_to_float(value))
        if _is_missing(vector[row]):
            raise _create_non_finite_error(np.nan, argument, row, column) from None
        raise NonNumericValueError(
            f"{_format_subject(argument, column)} must be numeric, but row {row} is "
            f"{vector.tolist()[row]!r}.",
            argument=argument,
            row=row,
            column=column,
        ) from None
    _validate_finite_vector(numbers, argument, column)
    return numbers


def _validate_finite_vector(numbers: FloatArray, argument: str, column: str | None) -> None:
    if not (numbers.min() >= -MAX_ABSOLUTE_VALUE and numbers.max() <= MAX_ABSOLUTE_VALUE):
        row = int(np.argmin(np.abs(numbers) <= MAX_ABSOLUTE_VALUE))
        raise _create_non_finite_error(numbers[row], argument, row, column)


def _create_non_finite_error(
    value: float, argument: str, row: int, column: str | None
) -> NonFiniteValueError:
    message = _format_non_finite_message(_format_subject(argument, column), value, f"row {row}")
    return NonFiniteValueError(message, argument=argument, row=row, column=column)


def _is_convertible_to_float(value: object) -> bool:
    try:
        float(value)  # type: ignore[arg-type]
    except TypeError, ValueError:
        return False
    return True


def is_scalar(values: object) -> bool:
    """Return whether `values` is one value that applies to every row."""
    if isinstance(values, np.ndarray):
        return values.ndim == 0
    return np.isscalar(values) or isinstance(values, TEMPORAL_CLASSES)


def _broadcast(values: ArrayLike, row_count: int) -> ArrayLike:
    return np.full(row_count, values) if is_scalar(values) else values


def validate_offset(values: ArrayLike | None, row_count: int) -> FloatArray | None:
    """Return one offset per row, or None if there is none. A scalar is broadcast."""
    if values is None:
        return None
    return validate_float_vector(_broadcast(values, row_count), "offset", row_count)


def validate_sample_weight(
    values: ArrayLike | None, row_count: int, *, allow_all_zero: bool = False
) -> FloatArray:
    """Return one non-negative weight per row. None means 1, and a scalar is broadcast."""
    if values is None:
        return np.ones(row_count)
    weight = validate_float_vector(_broadcast(values, row_count), "sample_weight", row_count)
    if weight.min() < 0:
        row = int(np.argmax(weight < 0))
        raise InvalidDataError(
            f"sample_weight is negative at row {row}: {weight[row]:g}.",
            argument="sample_weight",
            row=row,
        )
    if not allow_all_zero:
        validate_nonzero_weight(weight)
    return weight


def validate_nonzero_weight(weight: FloatArray) -> None:
    """Require at least one positive value among non-negative weights or weight totals."""
    if not weight.any():
        raise InvalidDataError(
            "sample_weight is zero for every row; at least one must be positive.",
            argument="sample_weight",
        )
