"""Mergeable column statistics: the sum for two sets of rows describes their union."""

import hashlib
import math
import re
import string
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from riata.io.columns import CategoricalColumn
from riata.io.type_inference import CATEGORICAL_TYPES
from riata.preprocessing.frame import Features, Frame, get_numeric_values
from riata.utils.arrays import get_dense_rows, sum_by_group
from riata.utils.typing import ColumnType, FloatArray, IndexArray, Matrix

# A column of text, or of integers under an identifier's name, is an identifier if it has at least
# MIN_IDENTIFIER_COUNT distinct values, and they are more than IDENTIFIER_DISTINCT_FRACTION of its
# non-missing values.
MIN_IDENTIFIER_COUNT = 10
IDENTIFIER_DISTINCT_FRACTION = 0.9
# Merged statistics with more labels than this keep only an estimate of their number.
MAX_LABEL_COUNT = 20_000
# The size of the k-minimum-values sketch, whose relative error is about 1%.
SKETCH_SIZE = 8192
MIN_YEAR = 1700
MAX_YEAR = 2100
MAX_SCAN_ROW_COUNT = 10_000  # OpenBLAS would start threads for a longer dot product.
MAX_SCAN_BLOCK_SIZE = 2_000_000

# The words of identifiers' names. A number or an index is an identifier only of an entity.
_KEY_WORDS = ("id", "pid", "uid", "uuid", "guid", "identifier", "key", "pk", "no", "nr", "seqn")
_NUMBER_WORDS = ("num", "number", "index", "idx")
_ROW_WORDS = (
    *("row", "record", "obs", "observation", "case", "serial", "order"),
    *("subject", "participant", "respondent", "patient"),
)
_ENTITY_WORDS = (
    *_ROW_WORDS,
    *("rec", "sequence", "seq", "entry", "line", "item", "sample", "person", "passenger"),
    *("customer", "cust", "client", "user", "member", "employee", "emp", "student", "account"),
    *("acct", "invoice", "transaction", "ticket", "policy", "claim", "loan", "product", "roll"),
)
# These patterns match a whole name, as lower-case words with spaces between them. The first is
# what pandas, R and Polars call the labels of a data frame's rows, which may be years.
_ROW_LABEL_PATTERN = re.compile(r"|unnamed|index|idx|(index )?level|row ?(names?|labels?)")
_IDENTIFIER_PATTERN = re.compile(
    f"{_ROW_LABEL_PATTERN.pattern}|{'|'.join(_ROW_WORDS)}|id .*|(.* )?({'|'.join(_KEY_WORDS)})"
    f"|(.* )?({'|'.join(_ENTITY_WORDS)}) ?({'|'.join(_KEY_WORDS + _NUMBER_WORDS)})"
)
_LAST_LETTERS = frozenset(
    word[-2:] for word in (*_KEY_WORDS, *_NUMBER_WORDS, *_ROW_WORDS, "", "unnamed", "level")
) | {"me", "es", "ls"}  # of "name", "names" and "labels"
_NON_LETTERS = string.digits + string.punctuation + string.whitespace
_TIME_PATTERN = re.compile(
    r"\b(t|time|timestamp|date|year|yr|quarter|month|week|day|hour|minute|period|season|wave)\b"
)
_WORD_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+")
_NUMBER_PATTERN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_UNNAMED_PATTERN = re.compile(r"|#|\.\.\.\d+")


def has_identifier_name(name: str) -> bool:
    """Return whether `name` is like "id", "RowNumber" or "Unnamed: 0", and denotes no time."""
    letters = name.strip(_NON_LETTERS).lower()
    if letters[-2:] not in _LAST_LETTERS and letters[:2] != "id":  # 5 times as fast as the patterns
        return False
    words = _normalize_name(name)
    if not words or words == "level":  # "2019" and "level" are quantities
        return bool(_UNNAMED_PATTERN.fullmatch(name)) or name == "level_0"
    return bool(_IDENTIFIER_PATTERN.fullmatch(words)) and not _TIME_PATTERN.search(words)


def _normalize_name(name: str) -> str:
    return " ".join(_WORD_PATTERN.findall(name)).lower()


def _are_nearly_all_distinct(distinct_count: int, value_count: int) -> bool:
    return (
        distinct_count >= MIN_IDENTIFIER_COUNT
        and distinct_count > IDENTIFIER_DISTINCT_FRACTION * value_count
    )


def _create_sketch(hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Return the `SKETCH_SIZE` smallest distinct hashes."""
    hashes = np.sort(hashes)
    is_first = np.ones(len(hashes), bool)
    is_first[1:] = hashes[1:] != hashes[:-1]
    return hashes[np.flatnonzero(is_first)[:SKETCH_SIZE]]


def _estimate_distinct_count(sketch: NDArray[np.uint64]) -> int:
    if len(sketch) < SKETCH_SIZE:
        return len(sketch)
    return int((SKETCH_SIZE - 1) * 2.0**64 / sketch[-1])


@dataclass(frozen=True, eq=False)
class IntegerStatistics:
    """What decides whether a column of integers is an identifier.

    Attributes
    ----------
    value_count
        The number of non-missing values of positive weight.
    min_hashes
        The smallest hashes of the distinct values.
    are_years
        Whether all values are between `MIN_YEAR` and `MAX_YEAR`.
    """

    value_count: int
    min_hashes: NDArray[np.uint64]
    are_years: bool

    @classmethod
    def from_values(cls, values: FloatArray) -> Self:
        hashes = (values + 0.0).view(np.uint64)  # a copy, without -0.0
        for multiplier in 0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53:  # MurmurHash3's finalizer
            hashes ^= hashes >> 33
            hashes *= multiplier
        are_years = bool(((values >= MIN_YEAR) & (values <= MAX_YEAR)).all())
        return cls(len(values), _create_sketch(hashes), are_years)

    def __add__(self, other: IntegerStatistics) -> IntegerStatistics:
        return IntegerStatistics(
            self.value_count + other.value_count,
            _create_sketch(np.concatenate([self.min_hashes, other.min_hashes])),
            self.are_years and other.are_years,
        )


@dataclass(frozen=True, eq=False)
class ColumnRanges:
    """The extremes of each numeric column over the rows of positive weight. NaN is unknown.

    `names` is empty for an array that is used as is.
    """

    names: tuple[str, ...]
    minimum: FloatArray
    maximum: FloatArray

    @classmethod
    def from_features(cls, features: Features, weight: FloatArray) -> Self:
        """Compute the ranges. Those of a sparse matrix are unknown."""
        names = features.numeric_names if isinstance(features, Frame) else ()
        return cls(names, *_scan_columns(get_numeric_values(features), weight))

    def __add__(self, other: ColumnRanges) -> ColumnRanges:
        minimum = np.fmin(self.minimum, other.minimum)
        return ColumnRanges(self.names, minimum, np.fmax(self.maximum, other.maximum))

    def to_dict(self) -> dict[str, tuple[float, float]]:
        """Return the known ranges by column name."""
        rows = zip(self.names, self.minimum.tolist(), self.maximum.tolist(), strict=True)
        return {name: (low, high) for name, low, high in rows if not math.isnan(low)}


class ColumnScan(NamedTuple):
    """The result of one pass over a frame's numeric columns."""

    means: FloatArray  # not finite if any value of the column is not, whatever its weight
    ranges: ColumnRanges

    @classmethod
    def from_frame(cls, frame: Frame, weight: FloatArray) -> Self:
        means = np.zeros(len(frame.numeric_names))
        with np.errstate(invalid="ignore", over="ignore"):
            extremes = _scan_columns(frame.numeric_values, weight, means)
        return cls(means, ColumnRanges(frame.numeric_names, *extremes))


def scan_features(features: Features, weight: FloatArray) -> tuple[Features, ColumnScan | None]:
    """Validate the values of a frame in the pass that finds their means and ranges."""
    if not isinstance(features, Frame):
        return features, None
    scan = ColumnScan.from_frame(features, weight)
    return features.validate_values(has_finite_sum=bool(np.isfinite(scan.means).all())), scan


@dataclass(frozen=True, eq=False)
class LevelStatistics:
    """The total weight of each label of one text or categorical column.

    Attributes
    ----------
    labels
        The distinct labels. None is the missing value.
    weights
        The total weight of each label, which may be 0.
    value_count
        The number of non-missing values of positive weight. It is counted for text only.
    min_hashes
        Beyond `MAX_LABEL_COUNT` labels, their smallest hashes. `labels` is then empty.
    declared_order
        The order of the levels, if the column's type declares one.
    """

    labels: list[str | None]
    weights: FloatArray
    value_count: int
    min_hashes: NDArray[np.uint64] | None = None
    declared_order: tuple[str, ...] | None = None

    @classmethod
    def from_column(cls, column: CategoricalColumn, weight: FloatArray, *, is_text: bool) -> Self:
        labels = column.labels
        value_count = 0
        if is_text:
            value_count = int(np.count_nonzero(weight))
            if None in labels:
                value_count -= int(np.count_nonzero(weight[column.codes == labels.index(None)]))
        weights = sum_by_group(column.codes, weight, len(labels))
        return cls(labels, weights, value_count, declared_order=column.declared_order)

    @property
    def distinct_count(self) -> int:
        """The number of non-missing labels of positive weight, or an estimate of it."""
        if self.min_hashes is not None:
            return _estimate_distinct_count(self.min_hashes)
        count = int(np.count_nonzero(self.weights))
        if None in self.labels and self.weights[self.labels.index(None)] > 0:
            return count - 1
        return count

    def __add__(self, other: LevelStatistics) -> LevelStatistics:
        value_count = self.value_count + other.value_count
        totals = self._get_positive_weights()
        for label, weight in other._get_positive_weights().items():
            totals[label] = totals.get(label, 0.0) + weight
        hashes = [item.min_hashes for item in (self, other) if item.min_hashes is not None]
        if len(totals) <= MAX_LABEL_COUNT and not hashes:
            # Partitions may declare only the levels that they have, so the longest order counts.
            order = max(self.declared_order or (), other.declared_order or (), key=len) or None
            weights = np.array(list(totals.values()))
            return LevelStatistics(list(totals), weights, value_count, declared_order=order)
        digests = (
            hashlib.blake2b(repr(label).encode(), digest_size=8).digest() for label in totals
        )
        hashes.append(np.frombuffer(b"".join(digests), np.uint64))
        return LevelStatistics([], np.empty(0), value_count, _create_sketch(np.concatenate(hashes)))

    def sort_observed_labels(self) -> list[int]:
        """Return the indices of the labels of positive weight, in the order of their levels.

        That is the declared order, then numbers by value or text by code point, then None.
        """
        indices = {self.labels[index]: index for index in np.flatnonzero(self.weights).tolist()}
        declared = [indices.pop(label) for label in self.declared_order or () if label in indices]
        labels = sorted([label for label in indices if label is not None])
        if all(map(_NUMBER_PATTERN.fullmatch, labels)):
            labels.sort(key=float)
        missing = [indices[None]] if None in indices else []
        return declared + [indices[label] for label in labels] + missing

    def _get_positive_weights(self) -> dict[str | None, float]:
        pairs = zip(self.labels, self.weights.tolist(), strict=True)
        return {label: weight for label, weight in pairs if weight}


@dataclass(frozen=True, eq=False)
class ColumnStatistics:
    """What the terms are fitted from: statistics of the rows of positive weight.

    Attributes
    ----------
    column_types
        The type of every column, in input order.
    means
        The weighted mean of the non-missing values of each numeric column.
    observed_weights
        The total weight of the non-missing values of each numeric column.
    missing_counts
        The number of missing values in each numeric column.
    levels
        The statistics of the text and categorical columns. A text column without an entry is an
        identifier.
    integers
        The statistics of the columns that have an identifier's name and hold only integers.
    ranges
        The range of every numeric column, if it was requested.
    """

    column_types: dict[str, ColumnType]
    means: FloatArray
    observed_weights: FloatArray
    missing_counts: IndexArray
    levels: dict[str, LevelStatistics]
    integers: dict[str, IntegerStatistics] = field(default_factory=dict)
    ranges: ColumnRanges | None = None

    @classmethod
    def from_frame(
        cls,
        frame: Frame,
        weight: FloatArray,
        *,
        include_integers: bool = False,
        include_ranges: bool = False,
        scan: ColumnScan | None = None,
    ) -> Self:
        """Compute the statistics. Only a fit on all rows needs the optional ones.

        `scan` has the means and the ranges, if they are known already.
        """
        levels = {
            name: LevelStatistics.from_column(
                column, weight, is_text=frame.column_types[name] == "text"
            )
            for name, column in frame.categories.items()
        }
        if include_ranges and scan is None:
            scan = ColumnScan.from_frame(frame, weight)
        means, ranges = scan or (None, None)
        summary = _summarize_numeric(frame.numeric_values, weight, means)
        integers = _summarize_integers(frame, weight, ranges) if include_integers else {}
        return cls(frame.column_types, *summary, levels, integers, ranges)

    def __add__(self, other: ColumnStatistics) -> ColumnStatistics:
        observed_weights = self.observed_weights + other.observed_weights
        other_fraction = np.divide(
            other.observed_weights,
            observed_weights,
            out=np.zeros(len(observed_weights)),
            where=observed_weights > 0,
        )
        merged_means = self.means + other_fraction * (other.means - self.means)
        return ColumnStatistics(
            self.column_types,
            np.where(self.observed_weights > 0, merged_means, other.means),
            observed_weights,
            self.missing_counts + other.missing_counts,
            {name: levels + other.levels[name] for name, levels in self.levels.items()},
            {
                name: integers + other.integers[name]
                for name, integers in self.integers.items()
                if name in other.integers
            },
            self.ranges + other.ranges if self.ranges and other.ranges else None,
        )

    @cached_property
    def numeric_names(self) -> tuple[str, ...]:
        """The columns that `means`, `observed_weights` and `missing_counts` describe."""
        return _get_numeric_names(self.column_types)

    @cached_property
    def numeric_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.numeric_names)}

    def get_means(self, names: tuple[str, ...]) -> tuple[float, ...]:
        if names == self.numeric_names:
            return tuple(self.means.tolist())
        return tuple([self.means.item(self.numeric_indices[name]) for name in names])

    def find_incomplete_columns(self) -> set[str]:
        """Return the numeric columns that have missing values."""
        return set(compress(self.numeric_names, self.missing_counts.tolist()))

    def is_identifier(self, name: str) -> bool:
        """Return whether a column is text whose values are nearly all distinct."""
        if self.column_types[name] != "text":
            return False
        if name not in self.levels:
            return True
        levels = self.levels[name]
        return _are_nearly_all_distinct(levels.distinct_count, levels.value_count)

    def find_numeric_identifiers(self) -> list[str]:
        """Return the columns of `integers` that are nearly all distinct, other than years."""
        return [
            name
            for name, integers in self.integers.items()
            if _are_nearly_all_distinct(
                _estimate_distinct_count(integers.min_hashes), integers.value_count
            )
            and not (integers.are_years and _ROW_LABEL_PATTERN.fullmatch(_normalize_name(name)))
        ]

    def expand_columns(
        self, column_types: dict[str, ColumnType], means: FloatArray | float = 0.0
    ) -> ColumnStatistics:
        """Return statistics for `column_types`, a superset of these columns.

        Each added numeric column has no missing values, and takes its mean from `means`.
        """
        names = _get_numeric_names(column_types)
        is_known = np.array([name in self.column_types for name in names], bool)
        expanded_means = np.full(len(is_known), means, np.float64)
        expanded_means[is_known] = self.means
        observed_weights = np.ones(len(is_known))
        observed_weights[is_known] = self.observed_weights
        missing_counts = np.zeros(len(is_known), np.intp)
        missing_counts[is_known] = self.missing_counts
        return replace(
            self,
            column_types=column_types,
            means=expanded_means,
            observed_weights=observed_weights,
            missing_counts=missing_counts,
        )


EMPTY_COLUMN_STATISTICS = ColumnStatistics({}, np.empty(0), np.empty(0), np.empty(0, np.intp), {})


def _get_numeric_names(column_types: dict[str, ColumnType]) -> tuple[str, ...]:
    if CATEGORICAL_TYPES.isdisjoint(column_types.values()):
        return tuple(column_types)
    return tuple(name for name in column_types if column_types[name] not in CATEGORICAL_TYPES)


def _summarize_integers(
    frame: Frame, weight: FloatArray, ranges: ColumnRanges | None
) -> dict[str, IntegerStatistics]:
    """Summarize the possible identifiers. Pass `ranges` only if the frame has all rows."""
    row = 0 if weight[0] > 0 else int(weight.argmax())
    # On a wide frame, these two tests are much faster than that of the names.
    is_possible = np.ones(len(frame.numeric_names), bool)
    if weight[row] > 0:
        [values] = get_dense_rows(frame.numeric_values, slice(row, row + 1))
        is_possible &= ~(np.floor(values) < values)
    if ranges is not None and not frame.has_missing_values and is_possible.any():
        min_distinct_count = IDENTIFIER_DISTINCT_FRACTION * np.count_nonzero(weight)
        is_possible &= ~(ranges.maximum - ranges.minimum + 1 < min_distinct_count)
    names = compress(frame.numeric_names, is_possible.tolist())
    statistics = {}
    for name in filter(has_identifier_name, names):
        if frame.column_types[name] == "number":
            index = frame.numeric_indices[name]
            values = get_dense_rows(frame.numeric_values[:, index : index + 1], slice(None))[:, 0]
            values = values[(weight > 0) & ~np.isnan(values)]
            if (np.floor(values) == values).all():
                statistics[name] = IntegerStatistics.from_values(values)
    return statistics


def _scan_columns(
    matrix: Matrix, weight: FloatArray, means: FloatArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """Return each column's extremes, and add its weighted mean to `means`, in one pass over memory.

    A mean is NaN if the column has a missing value.
    """
    row_count, column_count = matrix.shape
    minimum = maximum = np.full(column_count, np.nan)
    if not (isinstance(matrix, np.ndarray) and column_count):
        return minimum, maximum
    total_weight = 1.0 if means is None else weight.sum() or 1.0
    block_row_count = min(max(MAX_SCAN_BLOCK_SIZE // column_count, 64), MAX_SCAN_ROW_COUNT)
    for start in range(0, row_count, block_row_count):
        columns = matrix[start : start + block_row_count].T
        block_weight = weight[start : start + block_row_count]
        if columns.strides[1] != 8 or columns.dtype != np.float64:
            columns = np.ascontiguousarray(columns, np.float64)
        if means is not None:
            means += np.vecdot(columns, block_weight / total_weight)
        low, high = _find_extremes(columns, block_weight, minimum, maximum)
        minimum = np.fmin(minimum, low)
        maximum = np.fmax(maximum, high)
    return minimum, maximum


def _find_extremes(
    columns: FloatArray, weight: FloatArray, minimum: FloatArray, maximum: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return each column's extremes over the rows of positive weight, where they are new.

    Rows of weight 0 are masked only in the columns that exceed `minimum` or `maximum`.
    """
    if weight.item(weight.argmin()) > 0:
        return np.fmin.reduce(columns, axis=1), np.fmax.reduce(columns, axis=1)
    mask = np.array([np.nan, 0.0]).take(weight > 0)  # faster than `np.where`
    if np.isnan(minimum).all():
        columns = columns + mask
        return np.fmin.reduce(columns, axis=1), np.fmax.reduce(columns, axis=1)
    low = np.fmin.reduce(columns, axis=1)
    high = np.fmax.reduce(columns, axis=1)
    is_wider = ~((low >= minimum) & (high <= maximum))
    masked = columns[is_wider] + mask
    low[is_wider] = np.fmin.reduce(masked, axis=1)
    high[is_wider] = np.fmax.reduce(masked, axis=1)
    return low, high


class _NumericSummary(NamedTuple):
    means: FloatArray
    observed_weights: FloatArray
    missing_counts: IndexArray


def _summarize_numeric(
    matrix: Matrix, weight: FloatArray, means: FloatArray | None
) -> _NumericSummary:
    """Summarize each column. A constant column's mean is exact, so imputation keeps it constant.

    `means` are the weighted means, with NaN for an incomplete column, if they are known.
    """
    column_count = matrix.shape[1]
    total_weight = weight.sum()
    observed_weights = np.full(column_count, total_weight)
    missing_counts = np.zeros(column_count, np.intp)
    if total_weight == 0 or column_count == 0:
        return _NumericSummary(np.zeros(column_count), observed_weights, missing_counts)
    if not isinstance(matrix, np.ndarray):  # A sparse matrix has no missing values.
        return _NumericSummary(weight / total_weight @ matrix, observed_weights, missing_counts)

    if means is None:
        # einsum avoids BLAS, whose threads would keep spinning while the fit needs the cores.
        means = np.einsum("i,ij", weight / total_weight, matrix)
    # Recompute each mean that is NaN, or that may be a constant with rounding error.
    [reference_row] = get_dense_rows(matrix, np.array([weight.argmax()]))
    is_distinct = abs(means - reference_row) > 1e-10 * abs(reference_row)
    indices = np.flatnonzero(~is_distinct & (means != reference_row)).tolist()
    if not indices:
        return _NumericSummary(means, observed_weights, missing_counts)
    has_weight = weight > 0
    row_count = np.count_nonzero(has_weight)
    for index in indices:
        column = matrix[:, index]
        is_observed = ~np.isnan(column) & has_weight
        values = column[is_observed].astype(np.float64, copy=False)
        value_weights = weight[is_observed]
        observed_weights[index] = observed_weight = value_weights.sum()
        missing_counts[index] = row_count - len(values)
        if len(values):
            shift = values[0]
            means[index] = shift + np.einsum("i,i", value_weights, values - shift) / observed_weight
        else:
            means[index] = 0.0
    return _NumericSummary(means, observed_weights, missing_counts)
