"""Checks of the data itself: training rows and new rows that make a correct fit mislead."""

import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
from scipy.special import bdtrc

from riata.preprocessing import FeatureEncoder
from riata.preprocessing.frame import Features, Frame, get_numeric_values
from riata.utils.exceptions import ExtrapolationWarning, MissingValuesWarning, emit_warning
from riata.utils.formatting import format_count
from riata.utils.typing import BoolArray, ColumnType, FloatArray, IndexArray

# The last word of the name of a column of codes, as in "home_zip" or "postalCode".
CODE_WORDS = frozenset(
    {"zip", "zipcode", "postcode", "postal", "postalcode", "plz", "postleitzahl", "cep", "pincode"}
    | {"fips", "zcta", "geoid", "tract", "areacode", "naics", "nace", "sic", "code"}
)
# A name that has one of these words denotes a quantity, as in "lines_of_code" or "sales_per_zip".
QUANTITY_WORDS = frozenset({"of", "per", "by", "in", "to", "num", "count", "mean", "avg", "total"})
_CODE_SUFFIXES = tuple(CODE_WORDS)

MAX_LOG_EXPOSURE = 50.0  # no exposure has a larger logarithm
MIN_OFFSET_TEST_STATISTIC = 6.0  # a difference of scaled deviances
MIN_OFFSET_ROW_COUNT = 10
MAX_PERIOD_FRACTION = 1.1  # a leap year or rounding may exceed 1
MIN_FULL_PERIOD_COUNT = 10  # rows whose offset is exactly 1, as a fraction of a year often is
# The exposure itself must fit better than its powers 0 and 3, so the best power is near 1.
EXPOSURE_POWERS = (0, 1, 3)


def find_code_names(column_types: Mapping[str, ColumnType]) -> list[str]:
    """Return the numeric columns whose names denote a code, such as a postal code."""
    names = []
    for name, column_type in column_types.items():
        # The suffix test spares wide frames the regular expression.
        if name.lower().rstrip("0123456789_ .)").endswith(_CODE_SUFFIXES):
            words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
            is_code = words[-1] in CODE_WORDS or words[-1].endswith(("zip", "fips", "zipcode"))
            if is_code and column_type == "number" and QUANTITY_WORDS.isdisjoint(words):
                names.append(name)
    return names


def are_repeated_integers(values: FloatArray, min_distinct_count: int) -> bool:
    """Return whether the non-missing `values` are integers, of which at least one repeats."""
    values = values[~np.isnan(values)]
    return not (values % 1).any() and min_distinct_count <= len(np.unique(values)) < len(values)


@dataclass(frozen=True, eq=False)
class OffsetStatistics:
    """Mergeable sums that compare an offset with its logarithm, under a Poisson quasi-likelihood.

    The candidates are the offset, followed by its logarithm times each of `EXPOSURE_POWERS`. The
    sums are over the rows whose weight and offset are positive.
    """

    minimum: float
    maximum: float
    row_count: int
    full_period_count: int
    target_sum: float
    squared_target_sum: float  # of y^2 / offset
    products: FloatArray  # of y and each candidate
    log_exposures: FloatArray  # the logarithm of the sum of exp(candidate)

    @classmethod
    def from_rows(cls, target: FloatArray, weight: FloatArray, offset: FloatArray) -> Self:
        """Compute the weighted sums of one batch."""
        has_weight = weight > 0
        minimum = float(offset.min(initial=np.inf, where=has_weight))
        maximum = float(offset.max(initial=-np.inf, where=has_weight))
        rows = has_weight & (offset > 0)
        target, weight, offset = target[rows], weight[rows], offset[rows]
        weighted_target = weight * target
        with np.errstate(divide="ignore", over="ignore"):
            exposures = [(weight * np.exp(offset - maximum)).sum()]
            exposures += [(weight * offset**power).sum() for power in EXPOSURE_POWERS]
            log_exposures = np.log(exposures)
            squared_target_sum = (weighted_target * target / offset).sum()
        log_exposures[0] += maximum
        log_product = (weighted_target * np.log(offset)).sum()
        products = [(weighted_target * offset).sum(), *np.multiply(EXPOSURE_POWERS, log_product)]
        return cls(
            minimum,
            maximum,
            len(offset),
            int(np.count_nonzero(offset == 1)),
            weighted_target.sum(),
            squared_target_sum,
            np.array(products),
            log_exposures,
        )

    def __add__(self, other: OffsetStatistics) -> OffsetStatistics:
        return OffsetStatistics(
            min(self.minimum, other.minimum),
            max(self.maximum, other.maximum),
            self.row_count + other.row_count,
            self.full_period_count + other.full_period_count,
            self.target_sum + other.target_sum,
            self.squared_target_sum + other.squared_target_sum,
            self.products + other.products,
            np.logaddexp(self.log_exposures, other.log_exposures),
        )

    @property
    def is_unlogged(self) -> bool:
        """Whether the offset is implausible as a logarithm, or y is clearly proportional to it."""
        if not 0 <= self.minimum < self.maximum:
            return False
        has_full_periods = self.minimum > 0 and self.full_period_count >= MIN_FULL_PERIOD_COUNT
        if self.maximum > MAX_LOG_EXPOSURE or (
            has_full_periods and self.maximum < MAX_PERIOD_FRACTION
        ):
            return True
        if self.row_count < MIN_OFFSET_ROW_COUNT or not self.target_sum:
            return False
        # The log likelihoods at the best intercepts, apart from a common term.
        unlogged, constant, linear, cubic = self.products - self.target_sum * self.log_exposures
        rate = self.target_sum / np.exp(self.log_exposures[1 + EXPOSURE_POWERS.index(1)])
        dispersion = (self.squared_target_sum / rate - self.target_sum) / (self.row_count - 1)
        is_significant = 2 * (linear - unlogged) > MIN_OFFSET_TEST_STATISTIC * dispersion
        return bool(is_significant and linear > max(constant, cubic))


# Checks at prediction

# Only rows whose linear predictor is this far from its training mean are searched for outliers.
# The unit is the standard deviation that the predictor would have with uncorrelated features.
UNUSUAL_PREDICTOR_DISTANCE = 5.0
OUTLIER_MARGIN = 1.0  # how far an outlier is outside the training range, in widths of that range
MIN_OUTLIER_DISTANCE = 10.0  # from the mean, in standard deviations, where the range is unknown
# Far more is missing if the fraction exceeds that of training by MIN_MISSING_EXCESS, it is
# MIN_MISSING_RATIO times as large or halfway to 1, and chance does not explain it.
MIN_MISSING_EXCESS = 0.05
MIN_MISSING_RATIO = 3.0
MAX_MISSING_P_VALUE = 1e-4
MISSING_SAMPLE_SIZE = 1000  # rows that decide in which columns the missing values are counted
MAX_WARNING_COUNT = 10  # of each class, for one prediction


class MissingCount(NamedTuple):
    """How often one column is missing in new rows, and how often it was in training."""

    missing_count: int
    training_fraction: float
    training_row_count: int

    def is_excessive(self, row_count: int) -> bool:
        """Return whether far more is missing in `row_count` rows than in training."""
        count, expected, training_row_count = self
        if count == row_count and not expected:
            return True
        if count < 2 or count / row_count < _compute_missing_limit(expected):
            return False
        probability = (expected * training_row_count + 1) / (training_row_count + 2)
        return bool(bdtrc(count - 1, row_count, probability) < MAX_MISSING_P_VALUE)


class Outliers(NamedTuple):
    """The values of one column that are far outside its training range, and the first of them."""

    outlier_count: int
    row: int
    value: float
    training_range: tuple[float, float]
    is_date: bool
    source: str | None = None


@dataclass(frozen=True, eq=False)
class Findings:
    """The mergeable result of the checks on new rows, by column."""

    row_count: int = 0  # of data frames
    missing: dict[str, MissingCount] = field(default_factory=dict)
    outliers: dict[str | int, Outliers] = field(default_factory=dict)

    def __add__(self, later: Findings) -> Findings:
        missing = self.missing | later.missing
        for name in self.missing.keys() & later.missing.keys():
            count = self.missing[name].missing_count + later.missing[name].missing_count
            missing[name] = missing[name]._replace(missing_count=count)
        outliers = self.outliers | later.outliers
        for column in self.outliers.keys() & later.outliers.keys():
            count = self.outliers[column].outlier_count + later.outliers[column].outlier_count
            outliers[column] = self.outliers[column]._replace(outlier_count=count)
        return Findings(self.row_count + later.row_count, missing, outliers)

    def locate_rows(self, locate_row: Callable[[int], tuple[str, int]]) -> Findings:
        """Replace each row index by the source and the row number that `locate_row` returns."""
        located = {}
        for column, outliers in self.outliers.items():
            source, row = locate_row(outliers.row)
            located[column] = outliers._replace(source=source, row=row)
        return Findings(self.row_count, self.missing, located)

    def emit_warnings(self) -> None:
        """Issue a warning for each column with a finding, up to `MAX_WARNING_COUNT` of a class."""
        names = [name for name, item in self.missing.items() if item.is_excessive(self.row_count)]
        for name, remainder in _iter_with_remainder(names):
            count, fraction, _ = self.missing[name]
            frequency = f"{100 * fraction:.2g}% of the" if fraction else "no"
            message = (
                f"Column {name!r} is missing in {count:,} of {format_count(self.row_count, 'row')}"
                f", but in {frequency} training rows. The model uses this column, so "
                "these predictions may be far less accurate than its scores. Supply the values, or "
                f"fit the model without the column.{remainder}"
            )
            emit_warning(MissingValuesWarning(message, name, count, self.row_count, fraction))
        for column, remainder in _iter_with_remainder(list(self.outliers)):
            count, row, value, training_range, is_date, source = self.outliers[column]
            format_value = _format_date if is_date else _format_value
            low, high = map(format_value, training_range)
            location = f"row {row}" if source is None else f"row {row} of {source}"
            others = f", as in {format_count(count - 1, 'later row')}" if count > 1 else ""
            message = (
                f"Column {column!r} is {format_value(value)} in {location}. That is far outside "
                f"the training range of {low} to {high}{others}. The prediction is an "
                f"extrapolation: check the value and its unit.{remainder}"
            )
            emit_warning(
                ExtrapolationWarning(message, column, row, value, training_range, count, source)
            )


@dataclass
class FindingsRecord:
    """The findings of the last prediction in a `record_findings` block."""

    findings: Findings = field(default_factory=Findings)


_active_record: ContextVar[FindingsRecord | None] = ContextVar("findings_record", default=None)


@contextmanager
def record_findings() -> Iterator[FindingsRecord]:
    """Make the predictions of this thread record their findings instead of issuing warnings."""
    record = FindingsRecord()
    with _active_record.set(record):
        yield record


class _Limits(NamedTuple):
    """For each checked column: its range, and the interval outside which a value is an outlier."""

    columns: Sequence[str | int]
    minimum: FloatArray
    maximum: FloatArray
    lower: FloatArray
    upper: FloatArray


class PredictionChecker:
    """Compares new rows with the training rows, in the columns that affect the predictions.

    Parameters
    ----------
    encoder
        The encoder of the training rows.
    coef
        The coefficients, with a row per feature.
    feature_mean, feature_std
        The training moments of each feature. Without the means, no value is an outlier.
    row_count, total_weight
        The size of the training data.
    """

    def __init__(
        self,
        encoder: FeatureEncoder,
        coef: FloatArray,
        feature_mean: FloatArray | None,
        feature_std: FloatArray,
        row_count: int,
        total_weight: float,
    ) -> None:
        self._encoder = encoder
        self._coef = coef
        self._feature_mean = feature_mean
        self._feature_std = feature_std
        self._row_count = row_count
        self._total_weight = total_weight
        self._output_weights = None
        if coef.ndim == 2:
            # One combination represents all predictors. Its weights differ, because the
            # coefficients of a multinomial model sum to 0.
            scales = np.linalg.norm(coef.T * feature_std, axis=1)
            ranks = np.arange(1.0, len(scales) + 1)
            self._output_weights = ranks**2 / np.where(scales > 0, scales, 1.0)
            coef = coef @ self._output_weights
        self._lower = -sys.float_info.max
        self._upper = sys.float_info.max
        if feature_mean is not None:
            center = float(feature_mean @ coef)
            effects = coef * feature_std
            radius = UNUSUAL_PREDICTOR_DISTANCE * math.sqrt(effects @ effects)
            self._lower = center - radius
            self._upper = center + radius

    def are_usual(self, products: FloatArray) -> bool:
        """Return whether all `products` of features and coefficients are near the training mean."""
        predictor = self._combine_outputs(products)
        lowest = predictor.item(predictor.argmin())  # NaN, if there is any
        return bool(self._lower <= lowest and predictor.item(predictor.argmax()) <= self._upper)

    def check_rows(self, features: Features, products: FloatArray, *, are_usual: bool) -> None:
        """Warn of missing values and outliers, or record them within `record_findings`."""
        record = _active_record.get()
        row_count = 0
        missing = {}
        if isinstance(features, Frame):
            row_count = len(features)
            missing = self._count_missing(features, is_batch=record is not None)
        outliers = {} if are_usual else self._find_outliers(features, products)
        if record is not None:
            record.findings = Findings(row_count, missing, outliers)
        elif missing or outliers:
            Findings(row_count, missing, outliers).emit_warnings()

    def _combine_outputs(self, products: FloatArray) -> FloatArray:
        if self._output_weights is None:
            return products
        with np.errstate(invalid="ignore", over="ignore"):
            return products @ self._output_weights

    @cached_property
    def _is_active(self) -> BoolArray:
        return np.asarray(self._coef.reshape(len(self._coef), -1).any(axis=1))

    @cached_property
    def _active_columns(self) -> set[str]:
        """The columns of the features that have a nonzero coefficient."""
        columns: set[str] = set()
        for term, span in self._encoder.term_slices:
            columns.update(*compress(term.iter_feature_sources(), self._is_active[span].tolist()))
        return columns

    @cached_property
    def _missing_fractions(self) -> dict[str, float]:
        return self._encoder.compute_missing_fractions(self._row_count)

    def _count_missing(self, frame: Frame, *, is_batch: bool) -> dict[str, MissingCount]:
        """Count the missing values. Except in a batch, a sample rules out most columns first."""
        step = 1 if is_batch else len(frame) // MISSING_SAMPLE_SIZE | 1
        counts = {}
        if frame.has_missing_values:
            sample = np.isnan(frame.numeric_values[::step])
            for index, count in enumerate(sample.sum(axis=0).tolist()):
                name = frame.numeric_names[index]
                if count and step == 1:
                    counts[name] = count
                elif count and self._is_suspect(name, count / len(sample)):
                    counts[name] = np.count_nonzero(np.isnan(frame.numeric_values[:, index]))
        for name, column in frame.categories.items():
            if None in column.labels:
                counts[name] = np.count_nonzero(column.codes == column.labels.index(None))
        return {
            name: MissingCount(int(count), self._missing_fractions.get(name, 0.0), self._row_count)
            for name, count in counts.items()
            if count and name in self._active_columns
        }

    def _is_suspect(self, name: str, sample_fraction: float) -> bool:
        expected = self._missing_fractions.get(name, 0.0)
        return sample_fraction > (expected + _compute_missing_limit(expected)) / 2

    @cached_property
    def _limits(self) -> _Limits:
        encoder = self._encoder
        ranges = encoder.ranges
        columns: Sequence[str | int]
        if encoder.is_plain:
            indices = np.flatnonzero(self._is_active)
            columns = indices.tolist()
        else:
            names = ranges.names if ranges else ()
            indices = np.flatnonzero([name in self._active_columns for name in names])
            columns = [names[index] for index in indices]
        if ranges is not None:
            minimum = ranges.minimum[indices]
            maximum = ranges.maximum[indices]
            margin = OUTLIER_MARGIN * (maximum - minimum)
            return _Limits(columns, minimum, maximum, minimum - margin, maximum + margin)
        # By Samuelson's inequality, n values are within sqrt(n) standard deviations of their mean.
        assert self._feature_mean is not None
        distance = max(math.sqrt(max(self._row_count, self._total_weight)), MIN_OUTLIER_DISTANCE)
        lower = (self._feature_mean - distance * self._feature_std)[indices]
        upper = (self._feature_mean + distance * self._feature_std)[indices]
        return _Limits(columns, lower, upper, lower, upper)

    def _find_outliers(self, features: Features, products: FloatArray) -> dict[str | int, Outliers]:
        matrix = get_numeric_values(features)
        # In sparse data, such as word counts, values beyond the range of a rare feature are usual.
        if self._feature_mean is None or not isinstance(matrix, np.ndarray):
            return {}
        limits = self._limits
        if self._encoder.is_plain:
            indices = np.array(limits.columns, np.intp)
        else:
            positions = self._encoder.feature_indices  # A matrix has exactly the features.
            if isinstance(features, Frame):
                positions = features.numeric_indices
            indices = np.array([positions[str(name)] for name in limits.columns], np.intp)

        def find_far_values(rows: IndexArray) -> BoolArray:
            values = matrix[rows].take(indices, axis=1)
            return np.asarray((values < limits.lower) | (values > limits.upper))

        # Correlated or skewed features make many predictors unusual, so the extremes go first.
        predictor = self._combine_outputs(products)
        if not find_far_values(np.array([predictor.argmin(), predictor.argmax()])).any():
            return {}
        rows = np.flatnonzero(~((predictor >= self._lower) & (predictor <= self._upper)))
        is_far = find_far_values(rows)
        outliers = {}
        for index in np.flatnonzero(is_far.any(axis=0)).tolist():
            column = limits.columns[index]
            row = int(rows[is_far[:, index].argmax()])
            outliers[column] = Outliers(
                int(np.count_nonzero(is_far[:, index])),
                row,
                float(matrix[row, indices[index]]),
                (limits.minimum.item(index), limits.maximum.item(index)),
                is_date=self._encoder.column_types.get(str(column)) == "date",
            )
        return outliers


def _compute_missing_limit(training_fraction: float) -> float:
    """Return the smallest fraction of missing values that is far more than `training_fraction`."""
    limit = min(MIN_MISSING_RATIO * training_fraction, (1 + training_fraction) / 2)
    return max(limit, training_fraction + MIN_MISSING_EXCESS)


def _iter_with_remainder[T](columns: Sequence[T]) -> Iterator[tuple[T, str]]:
    """Yield the columns that get a warning. The last has a sentence that counts the others."""
    omitted_count = len(columns) - MAX_WARNING_COUNT
    for number, column in enumerate(columns[:MAX_WARNING_COUNT], 1):
        remainder = ""
        if number == MAX_WARNING_COUNT and omitted_count > 0:
            remainder = f" The same applies to {format_count(omitted_count, 'more column')}."
        yield column, remainder


def _format_value(value: float) -> str:
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"


def _format_date(days: float) -> str:
    return str(np.datetime64(math.floor(days), "D")) if abs(days) < 1e9 else _format_value(days)
