"""Validation and encoding of the input. `FeatureEncoder` applies a list of terms to rows of X."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np
import scipy.sparse

from riata.io import ColumnFormats
from riata.io.type_inference import CATEGORICAL_TYPES
from riata.preprocessing.design_matrix import DesignMatrixBuilder
from riata.preprocessing.frame import (
    DuplicateNameError,
    Features,
    Frame,
    convert_named_columns,
    create_default_names,
    create_default_types,
    find_column_indices,
    get_column_labels,
    get_numeric_values,
    read_frame,
)
from riata.preprocessing.statistics import (
    EMPTY_COLUMN_STATISTICS,
    ColumnRanges,
    ColumnScan,
    ColumnStatistics,
)
from riata.preprocessing.terms import (
    MISSING_LABEL,
    CategoricalTerm,
    MissingIndicatorTerm,
    NumericTerm,
    PassthroughTerm,
    Term,
    create_terms,
)
from riata.preprocessing.validation import (
    ShapeError,
    has_finite_sum,
    is_data_frame,
    validate_finite_values,
    validate_matrix,
)
from riata.utils.exceptions import InvalidDataError, UnseenLevelWarning, emit_warning
from riata.utils.formatting import format_list
from riata.utils.typing import (
    ColumnType,
    DataFrame,
    FeatureInput,
    FloatArray,
    Matrix,
    SparseMatrix,
)

# The ranges of a larger array would take more than a few percent of the time of its fit.
MAX_ARRAY_SIZE_FOR_RANGES = 16_000


class Checker(Protocol):
    """The checks of new rows: see `PredictionChecker`."""

    def are_usual(self, products: FloatArray) -> bool: ...
    def check_rows(self, features: Features, products: FloatArray, *, are_usual: bool) -> None: ...


class UnexpectedMissingValuesError(InvalidDataError):
    """A batch has missing values in a column that had none when the statistics were collected."""


@dataclass(frozen=True, eq=False)
class FeatureEncoder:
    """The columns of X, and the terms fitted to them. Each feature has one coefficient.

    Attributes
    ----------
    terms
        The terms, in the order of their features.
    column_types
        The type of every input column, in order. It is empty if X is an array that is used as is.
    degree
        The value that `create_terms` was called with.
    is_frame
        Whether X was a data frame.
    has_names
        Whether X was a data frame whose column labels are all strings.
    column_formats
        How the columns were parsed. It is None for a model of file format 1, which lacks them.
    numeric_identifiers
        The numeric columns that have no term. All rows decide this for every fold.
    ranges
        The range of the numeric columns, if it is known.
    """

    terms: tuple[Term, ...]
    column_types: dict[str, ColumnType]
    degree: int = 1
    is_frame: bool = False
    has_names: bool = False
    column_formats: ColumnFormats | None = frozendict()
    numeric_identifiers: frozenset[str] = frozenset()
    ranges: ColumnRanges | None = None

    # Fitting

    @classmethod
    def create_identity(cls, column_count: int, ranges: ColumnRanges | None = None) -> Self:
        """Return the encoder of an array that is used as is."""
        return cls((PassthroughTerm(column_count),), {}, ranges=ranges)

    @classmethod
    def from_features(
        cls,
        X: FeatureInput,
        features: Features,
        weight: FloatArray,
        degree: int,
        named_columns: Sequence[object] = (),
        scan: ColumnScan | None = None,
    ) -> Self:
        """Fit on the rows of positive weight of `features`, which `read_features` made of X.

        A numeric column whose name or index is in `named_columns` is never an identifier.
        """
        if not isinstance(features, Frame):
            is_small = (
                isinstance(features, np.ndarray) and features.size <= MAX_ARRAY_SIZE_FOR_RANGES
            )
            ranges = ColumnRanges.from_features(features, weight) if is_small else None
            return cls.create_identity(features.shape[1], ranges)
        statistics = ColumnStatistics.from_frame(
            features, weight, include_integers=True, include_ranges=True, scan=scan
        )
        formats = features.column_formats
        return cls._fit(X, statistics, degree, formats, named_columns, len(features))

    @classmethod
    def from_statistics(
        cls,
        X: FeatureInput,
        column_types: dict[str, ColumnType] | None,
        statistics: ColumnStatistics | None,
        degree: int,
        column_formats: ColumnFormats = frozendict(),
        named_columns: Sequence[object] = (),
    ) -> Self:
        """Fit on streamed rows, of which X is the first few. An array has no `column_types`.

        `statistics` may omit the numeric columns that have no missing values.
        """
        if column_types is None:
            if degree == 1:
                return cls.create_identity(np.shape(X)[1])
            column_types = create_default_types(np.shape(X)[1])
        statistics = (statistics or EMPTY_COLUMN_STATISTICS).expand_columns(column_types)
        return cls._fit(X, statistics, degree, column_formats, named_columns)

    @classmethod
    def _fit(
        cls,
        X: FeatureInput,
        statistics: ColumnStatistics,
        degree: int,
        column_formats: ColumnFormats,
        named_columns: Sequence[object],
        stored_row_count: int = 0,
    ) -> Self:
        column_types = statistics.column_types
        identifiers = frozenset(
            name
            for name in statistics.find_numeric_identifiers()
            if name not in named_columns and list(column_types).index(name) not in named_columns
        )
        terms = _fit_terms(statistics, degree, identifiers)
        for term in terms:
            term.require_memory(stored_row_count)
        is_frame = is_data_frame(X)
        has_names = is_frame and all(isinstance(label, str) for label in get_column_labels(X))
        encoder = cls(
            terms,
            column_types,
            degree,
            is_frame,
            has_names,
            column_formats,
            identifiers,
            statistics.ranges,
        )
        if not encoder.is_identity and len(set(encoder.feature_names)) < encoder.feature_count:
            [(name, _)] = Counter(encoder.feature_names).most_common(1)
            raise DuplicateNameError(
                f"Two features would be named {name!r}. Rename a column or a level.",
                argument="X",
                column=name,
            )
        return encoder

    def refit(self, statistics: ColumnStatistics) -> Self:
        """Return the encoder that other training rows of the same columns give."""
        if len(statistics.column_types) < len(self.column_types):
            statistics = statistics.expand_columns(self.column_types)
        terms = _fit_terms(statistics, self.degree, self.numeric_identifiers)
        return replace(self, terms=terms, ranges=statistics.ranges or self.ranges)

    def depends_on_rows(self, features: Features) -> bool:
        """Return whether a fit on a subset of the rows could give another design matrix."""
        if not isinstance(features, Frame):
            return False
        # A column that is an identifier in all rows need not be one in a subset.
        return bool(features.categories) or any(
            term.depends_on_rows(features) for term in self.terms
        )

    def produces_same_matrix(self, other: FeatureEncoder) -> bool:
        """Return whether both encoders give one design matrix for the rows they were fitted on."""
        if self is other:
            return True
        return len(self.terms) == len(other.terms) and all(
            term.produces_same_features(other_term)
            for term, other_term in zip(self.terms, other.terms, strict=True)
        )

    # Columns and features

    @property
    def is_plain(self) -> bool:
        """Whether X is an array that is used as is."""
        return not self.column_types

    @cached_property
    def is_identity(self) -> bool:
        """Whether the features are exactly the columns, apart from imputation."""
        return self.is_plain or (
            self.feature_count == self.column_count
            and all(isinstance(term, NumericTerm) for term in self.terms)
        )

    @property
    def column_count(self) -> int:
        return len(self.column_types) or self.feature_count

    @property
    def column_names(self) -> list[str]:
        return list(self.column_types) or create_default_names(self.column_count)

    @cached_property
    def feature_count(self) -> int:
        return sum(term.feature_count for term in self.terms)

    @property
    def feature_names(self) -> list[str]:
        names: list[str] = []
        for term in self.terms:
            names += term.feature_names
        return names

    @cached_property
    def feature_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.feature_names)}

    @cached_property
    def term_slices(self) -> list[tuple[Term, slice]]:
        """Each term, and the indices of its features."""
        pairs = []
        start = 0
        for term in self.terms:
            stop = start + term.feature_count
            pairs.append((term, slice(start, stop)))
            start = stop
        return pairs

    @cached_property
    def categorical_terms(self) -> dict[str, CategoricalTerm]:
        return {term.column: term for term in self.terms if isinstance(term, CategoricalTerm)}

    @cached_property
    def column_slices(self) -> dict[str, slice]:
        """The indices of each categorical column's indicators."""
        pairs = self.term_slices
        return {term.column: span for term, span in pairs if isinstance(term, CategoricalTerm)}

    @cached_property
    def excluded_columns(self) -> list[str]:
        """The columns that have no term because they are identifiers."""
        return [
            name
            for name, column_type in self.column_types.items()
            if (column_type == "text" and name not in self.categorical_terms)
            or name in self.numeric_identifiers
        ]

    @property
    def required_columns(self) -> dict[str, ColumnType]:
        """The columns that new rows must have."""
        columns = dict(self.column_types) or create_default_types(self.column_count)
        for name in self.excluded_columns:
            del columns[name]
        return columns

    @cached_property
    def fill_values(self) -> dict[str, float]:
        """The value that replaces a missing one, for each numeric column."""
        values: dict[str, float] = {}
        for term in self.terms:
            if isinstance(term, NumericTerm):
                values.update(zip(term.columns, term.fill_values, strict=True))
        return values

    @cached_property
    def missing_counts(self) -> dict[str, int]:
        """The number of missing training values, for each numeric column that had any."""
        counts: dict[str, int] = {}
        for term in self.terms:
            if isinstance(term, MissingIndicatorTerm):
                counts.update(zip(term.columns, term.missing_counts, strict=True))
        return counts

    def compute_missing_fractions(self, row_count: int) -> dict[str, float]:
        """Return the fraction of the `row_count` training rows that lack each incomplete column.

        For a categorical column it is the fraction of their weight.
        """
        fractions = {name: count / row_count for name, count in self.missing_counts.items()}
        for name, term in self.categorical_terms.items():
            if term.levels[-1] is None:
                fractions[name] = term.frequencies[-1]
        return fractions

    # Design matrix

    def is_passthrough(self, features: Features) -> bool:
        """Return whether `transform` returns the stored matrix, without any work."""
        if not isinstance(features, Frame):
            return True
        return self.is_identity and not features.has_missing_values

    def transform(self, features: Features, exclude: str | None = None) -> Matrix:
        """Return the design matrix, without the indicators of the categorical column `exclude`."""
        if not isinstance(features, Frame) or self.is_passthrough(features):
            return get_numeric_values(features)
        excluded_term = None if exclude is None else self.categorical_terms[exclude]
        return self._builder.build_matrix(features, excluded_term)

    def iter_products(
        self, features: Features, coef: FloatArray
    ) -> Iterator[tuple[slice, FloatArray]]:
        """Iterate over blocks of rows and their features times `coef` (a row per feature)."""
        if not isinstance(features, Frame):
            return iter([(slice(None), features @ coef)])
        return self._builder.iter_products(features, coef)

    @cached_property
    def _builder(self) -> DesignMatrixBuilder:
        return DesignMatrixBuilder(self.term_slices)

    # Prediction. `model_name` is the subject of the error messages.

    def validate_columns(self, X: Matrix | DataFrame, model_name: str) -> None:
        """Check the columns of X without reading a row."""
        has_columns = hasattr(X, "columns")
        if self.has_names and has_columns and not self._has_positional_labels(X):
            find_column_indices(X, self.required_columns)
        elif X.shape[1] != self.column_count and not (self.is_frame and has_columns):
            raise ShapeError(  # scikit-learn's estimator checks match this message.
                f"X has {X.shape[1]} features, but {model_name} is expecting {self.column_count} "
                "features as input.",
                argument="X",
            )

    def read_new_rows(self, X: FeatureInput, model_name: str) -> Features:
        """Return the required columns of X in training order. A matrix's values are unchecked."""
        X = convert_named_columns(X)
        if self.is_frame and is_data_frame(X) and not self._has_positional_labels(X):
            frame = read_frame(X, self.required_columns, self.column_formats)
            return self._match_levels(frame)
        if not CATEGORICAL_TYPES.isdisjoint(self.column_types.values()):
            raise InvalidDataError(
                f"{model_name} was fitted on a data frame with text or categories, so it needs a "
                "data frame with the same column names to predict.",
                argument="X",
            )
        matrix = validate_matrix(X, canonical=False)
        self.validate_columns(matrix, model_name)
        if self.is_identity:
            return matrix
        self._validate_values(matrix)
        return Frame.from_matrix(matrix, self.column_types)

    def compute_products(
        self, X: FeatureInput, coef: FloatArray, model_name: str, checker: Checker | None = None
    ) -> FloatArray:
        """Return the features of new rows times `coef`, which has a row per feature."""
        features = self.read_new_rows(X, model_name)
        if isinstance(features, Frame):
            products = np.concatenate([block for _, block in self.iter_products(features, coef)])
            if checker:
                checker.check_rows(features, products, are_usual=checker.are_usual(products))
            return np.asarray(products, np.float64)
        support = np.flatnonzero(coef if coef.ndim == 1 else coef.any(axis=1))
        with np.errstate(invalid="ignore", over="ignore"):
            if coef.ndim == 2 and 2 * len(support) < len(coef):
                products = features[:, support] @ coef[support]
            else:
                products = features @ coef
        # With full support an invalid value shows in the products, so X is read only once.
        are_usual = checker is not None and checker.are_usual(products)  # and therefore finite
        if len(support) < len(coef) or not (are_usual or has_finite_sum(products)):
            self._validate_values(features)
        if checker and not are_usual:
            checker.check_rows(features, products, are_usual=False)
        return np.asarray(products, np.float64)

    def _has_positional_labels(self, X: FeatureInput) -> bool:
        """Return whether the model has column names, but X's labels are just 0, 1, 2, ..."""
        return self.has_names and get_column_labels(X) == list(range(self.column_count))

    def _validate_values(self, matrix: Matrix) -> None:
        if not has_finite_sum(matrix):
            validate_finite_values(matrix, self.column_names if self.is_frame else None)

    def _match_levels(self, frame: Frame) -> Frame:
        """Replace variants of levels by these levels, and warn of the labels that are unseen."""
        unseen = {}
        descriptions = []
        for name, term in self.categorical_terms.items():
            if not term.find_unseen_labels(frame):
                continue
            column = frame.categories[name]
            column = replace(column, labels=list(term.match_labels(column.labels)))
            frame = replace(frame, categories=frame.categories | {name: column})
            if labels := term.find_unseen_labels(frame):
                unseen[name] = labels
                texts = [MISSING_LABEL if label is None else repr(label) for label in labels]
                descriptions.append(f"{format_list(texts)} in {name!r}")
        if unseen:
            message = "Levels not seen in training count as their column's average: {}."
            emit_warning(UnseenLevelWarning(message.format("; ".join(descriptions)), unseen))
        return frame

    # Streaming. The encoder of all rows is a basis for the encoder of any subset.

    def read_training_batch(self, X: FeatureInput, weight: FloatArray) -> Features:
        """Validate a batch of the rows that this encoder was fitted on."""
        if not self.is_frame:
            matrix = validate_matrix(X)
            if not (self.is_plain and weight.all()):  # The solver would not read invalid values.
                validate_finite_values(matrix)
            return matrix if self.is_plain else Frame.from_matrix(matrix, self.column_types)
        frame = read_frame(X, self.required_columns, self.column_formats, is_training=True)
        if frame.has_missing_values:
            for index in np.flatnonzero(weight @ np.isnan(frame.numeric_values) > 0):
                if (name := frame.numeric_names[index]) not in self.missing_counts:
                    raise UnexpectedMissingValuesError(
                        f"Column {name!r} has missing values that the first pass did not find. "
                        "The input must not change during fit.",
                        argument="X",
                        column=name,
                    )
        return frame

    @property
    def needs_statistics(self) -> bool:
        """Whether `refit` needs more than the means of the features."""
        return bool(self.categorical_terms or self.missing_counts)

    def select_statistics_columns(self, frame: Frame) -> Frame:
        """Return the columns whose statistics do not follow from the means of the features."""
        return frame.select_numeric_columns(self.missing_counts)

    def complete_statistics(
        self, statistics: ColumnStatistics, feature_means: FloatArray
    ) -> ColumnStatistics:
        """Add the columns that `select_statistics_columns` omits, with their means."""
        indices = [self.feature_indices[name] for name in self.fill_values]
        return statistics.expand_columns(self.required_columns, feature_means[indices])

    @property
    def supports_affine_map(self) -> bool:
        """Whether the features of every refit on a subset of rows are affine in these features."""
        return not self.missing_counts or all(term.is_affine_in_fill_values for term in self.terms)

    def compute_affine_map(self, basis: FeatureEncoder) -> SparseMatrix:
        """Return the matrix that maps the features of `basis`, followed by a 1, to these features.

        As in a prediction, a level that this encoder has not seen counts as its column's average.
        """
        matrix = np.zeros((self.feature_count, basis.feature_count + 1))
        for term, span in self.term_slices:
            term.write_affine_map(basis, matrix[span])
        return scipy.sparse.csr_array(matrix)


def _fit_terms(
    statistics: ColumnStatistics, degree: int, numeric_identifiers: frozenset[str]
) -> tuple[Term, ...]:
    terms = create_terms(statistics, degree, numeric_identifiers)
    if not terms:
        raise InvalidDataError(
            "X has no column to fit on: it holds only identifiers, whose values are nearly all "
            "distinct. Convert one to a categorical type, or name a numeric one in penalty_factor.",
            argument="X",
        )
    return terms
