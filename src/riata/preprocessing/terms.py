"""Terms: the fitted transformations that turn input columns into features.

A term is immutable data that msgspec can serialize, and it is self-contained: its features depend
only on its fields and on the raw rows. To add one, subclass `DenseTerm` or `SparseTerm`, add the
class to `AnyTerm`, and create it in `create_terms`. Its tag and fields are keys of model files.
"""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain, combinations_with_replacement
from typing import Annotated, ClassVar, NamedTuple, Protocol, Self

import msgspec
import numpy as np

from riata.io.columns import normalize_label
from riata.io.type_inference import CATEGORICAL_TYPES
from riata.preprocessing.frame import Frame, NumericBlock, create_default_names
from riata.preprocessing.statistics import ColumnStatistics
from riata.spec import MAX_DEGREE
from riata.utils.memory import require_memory
from riata.utils.typing import FloatArray, IndexArray

MISSING_LABEL = "(missing)"
MATRIX_COPY_COUNT = 3  # A fit may hold the design matrix, the solver's copy and a fold's copy.
BYTES_PER_FEATURE = 2000  # for its name, its coefficients and the solver's vectors
# The held-out rows of a fold match variants of levels, as new rows do, up to this many levels.
# Normalizing more in every fold would take as long as the fit.
MAX_MATCHED_LEVEL_COUNT = 1000

_normalize_label = lru_cache(2 * MAX_MATCHED_LEVEL_COUNT)(normalize_label)  # for all folds

type Count = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
type Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]


class Basis(Protocol):
    """An encoder whose features a term is expressed in: see `Term.write_affine_map`."""

    @property
    def feature_indices(self) -> Mapping[str, int]: ...
    @property
    def fill_values(self) -> Mapping[str, float]: ...
    @property
    def missing_counts(self) -> Mapping[str, int]: ...
    @property
    def categorical_terms(self) -> Mapping[str, CategoricalTerm]: ...


class Term(msgspec.Struct, frozen=True, dict=True, tag_field="type", forbid_unknown_fields=True):
    """Consecutive features of the design matrix. Each subclass has a `fit` class method."""

    is_affine_in_fill_values: ClassVar[bool] = True

    @property
    @abstractmethod
    def source_columns(self) -> tuple[str, ...]:
        """The input columns that the term reads."""

    @property
    @abstractmethod
    def feature_names(self) -> Sequence[str]: ...

    @property
    @abstractmethod
    def feature_count(self) -> int: ...

    @abstractmethod
    def is_consistent(self, numeric: Collection[str], categorical: Collection[str]) -> bool:
        """Return whether a term from a file agrees with itself and with these input columns."""

    @property
    def penalty_column(self) -> str | None:
        """The column whose penalty factor and bounds are the default for all these features."""
        return None

    @property
    def group_column(self) -> str | None:
        """The column whose label in `feature_groups` is the default for all these features."""
        return self.penalty_column

    def iter_feature_sources(self) -> Iterable[tuple[str, ...]]:
        """Yield the columns that each feature is computed from."""
        return [self.source_columns] * self.feature_count

    def depends_on_rows(self, frame: Frame) -> bool:
        """Return whether a fit on a subset of the rows of `frame` could give other features."""
        return True

    def produces_same_features(self, other: Term) -> bool:
        """Return whether two terms agree on rows that are like those they were fitted on."""
        return self == other

    def require_memory(self, row_count: int) -> None:
        """Raise `MemoryLimitError` if a fit with this term cannot be held in memory."""

    def write_affine_map(self, basis: Basis, out: FloatArray) -> None:
        """Express each feature in a zeroed row of `out`, by the features of `basis` and a 1.

        This term was fitted on a subset of the rows that `basis` was fitted on.
        """
        indices = [basis.feature_indices[name] for name in self.feature_names]
        out[np.arange(len(indices)), indices] = 1.0


class DenseTerm(Term, frozen=True):
    """A term whose features are computed from numeric columns."""

    @abstractmethod
    def transform(self, block: NumericBlock, out: FloatArray) -> None:
        """Write the features to `out`, of shape (feature count, row count)."""

    @classmethod
    def concatenate(cls, terms: Sequence[Self]) -> Sequence[Self]:
        """Return terms with the same features as `terms`, in as few `transform` calls as can be."""
        return terms


class IndicatorEntries(NamedTuple):
    """The coordinates of the ones in a matrix of zeros and ones."""

    rows: IndexArray
    features: IndexArray


class EffectLookup(NamedTuple):
    """The product of a term's features and coefficients: `table[codes]`."""

    table: FloatArray
    codes: IndexArray


class SparseTerm(Term, frozen=True):
    """A term whose features are indicators, of which a row has at most one."""

    @abstractmethod
    def transform(self, frame: Frame) -> IndicatorEntries: ...

    @abstractmethod
    def create_lookup(self, frame: Frame, coef: FloatArray) -> EffectLookup:
        """Multiply by `coef`, which has a row per feature, without creating the features."""


class PassthroughTerm(Term, frozen=True, tag="passthrough"):
    """The columns of an array, unchanged. It stores nothing per column."""

    column_count: Count

    @property
    def source_columns(self) -> tuple[str, ...]:
        return tuple(self.feature_names)

    @property
    def feature_names(self) -> Sequence[str]:
        return create_default_names(self.column_count)

    @property
    def feature_count(self) -> int:
        return self.column_count

    def iter_feature_sources(self) -> Iterable[tuple[str, ...]]:
        return zip(self.feature_names)

    def is_consistent(self, numeric: Collection[str], categorical: Collection[str]) -> bool:
        return not (numeric or categorical)


class _ImputingTerm(DenseTerm, frozen=True):
    """A term on numeric columns whose missing values are replaced by the training means."""

    columns: tuple[str, ...]
    fill_values: tuple[float, ...]

    @property
    def source_columns(self) -> tuple[str, ...]:
        return self.columns

    def is_consistent(self, numeric: Collection[str], categorical: Collection[str]) -> bool:
        has_columns = all(column in numeric for column in self.columns)
        return has_columns and 0 < len(self.columns) == len(self.fill_values)

    def depends_on_rows(self, frame: Frame) -> bool:
        return frame.has_missing_values

    def produces_same_features(self, other: Term) -> bool:
        # Where the fill values matter, a MissingIndicatorTerm makes the encoders differ.
        return (
            isinstance(other, type(self))
            and self.columns == other.columns
            and self.feature_count == other.feature_count
        )

    def _write_imputed(self, block: NumericBlock, out: FloatArray) -> None:
        out[:] = block.get_columns(self.columns)
        if block.has_missing_values:
            is_missing = np.isnan(out)
            for index in np.flatnonzero(is_missing.any(axis=1)).tolist():
                out[index][is_missing[index]] = self.fill_values[index]


class NumericTerm(_ImputingTerm, frozen=True, tag="numeric"):
    """One feature per column. Adjacent columns share a term, which keeps wide frames cheap."""

    @classmethod
    def fit(cls, columns: tuple[str, ...], statistics: ColumnStatistics) -> Self:
        return cls(columns, statistics.get_means(columns))

    @classmethod
    def concatenate(cls, terms: Sequence[Self]) -> Sequence[Self]:
        columns = tuple(chain.from_iterable(term.columns for term in terms))
        return [cls(columns, tuple(chain.from_iterable(term.fill_values for term in terms)))]

    @property
    def feature_names(self) -> Sequence[str]:
        return self.columns

    @property
    def feature_count(self) -> int:
        return len(self.columns)

    def iter_feature_sources(self) -> Iterable[tuple[str, ...]]:
        return zip(self.columns)

    def transform(self, block: NumericBlock, out: FloatArray) -> None:
        self._write_imputed(block, out)

    def write_affine_map(self, basis: Basis, out: FloatArray) -> None:
        super().write_affine_map(basis, out)
        for row, column, fill_value in zip(out, self.columns, self.fill_values, strict=True):
            if column in basis.missing_counts:
                indicator = basis.feature_indices[format_level_name(column, None)]
                row[indicator] = fill_value - basis.fill_values[column]


class MissingIndicatorTerm(DenseTerm, frozen=True, tag="missing_indicator"):
    """One feature per numeric column, which is 1 where the value is missing."""

    columns: tuple[str, ...]
    missing_counts: tuple[Count, ...]  # in the training rows

    @classmethod
    def fit(cls, column: str, statistics: ColumnStatistics) -> Self:
        return cls((column,), (statistics.missing_counts.item(statistics.numeric_indices[column]),))

    @classmethod
    def concatenate(cls, terms: Sequence[Self]) -> Sequence[Self]:
        columns = tuple(chain.from_iterable(term.columns for term in terms))
        return [cls(columns, tuple(chain.from_iterable(term.missing_counts for term in terms)))]

    @property
    def source_columns(self) -> tuple[str, ...]:
        return self.columns

    @property
    def feature_names(self) -> Sequence[str]:
        return [format_level_name(column, None) for column in self.columns]

    @property
    def feature_count(self) -> int:
        return len(self.columns)

    @property
    def group_column(self) -> str | None:
        return self.columns[0] if len(self.columns) == 1 else None

    def iter_feature_sources(self) -> Iterable[tuple[str, ...]]:
        return zip(self.columns)

    def is_consistent(self, numeric: Collection[str], categorical: Collection[str]) -> bool:
        has_columns = all(column in numeric for column in self.columns)
        return has_columns and 0 < len(self.columns) == len(self.missing_counts)

    def produces_same_features(self, other: Term) -> bool:
        return False  # The fill values of the column differ between sets of rows.

    def transform(self, block: NumericBlock, out: FloatArray) -> None:
        out[:] = np.isnan(block.get_columns(self.columns))


class PolynomialTerm(_ImputingTerm, frozen=True, tag="polynomial"):
    """The monomials of degree 2 to `degree`, by increasing degree: a^2, a*b, b^2, a^3, ..."""

    degree: Annotated[int, msgspec.Meta(ge=2, le=MAX_DEGREE)]

    is_affine_in_fill_values: ClassVar[bool] = False

    @classmethod
    def fit(cls, columns: tuple[str, ...], statistics: ColumnStatistics, degree: int) -> Self:
        return cls(columns, statistics.get_means(columns), degree)

    @cached_property
    def feature_names(self) -> Sequence[str]:
        return list(map(_format_monomial, self.iter_feature_sources()))

    @property
    def feature_count(self) -> int:
        return math.comb(len(self.columns) + self.degree, self.degree) - 1 - len(self.columns)

    def iter_feature_sources(self) -> Iterator[tuple[str, ...]]:
        for degree in range(2, self.degree + 1):
            yield from combinations_with_replacement(self.columns, degree)

    def require_memory(self, row_count: int) -> None:
        count = self.feature_count + len(self.columns)
        require_memory(
            count * (8 * MATRIX_COPY_COUNT * row_count + BYTES_PER_FEATURE),
            f"degree={self.degree} makes {count:,} terms of {len(self.columns):,} numeric "
            f"columns, which on {row_count:,} rows",
            "Lower degree, or drop columns.",
        )

    def transform(self, block: NumericBlock, out: FloatArray) -> None:
        """Multiply each column j by the monomials of one degree less in columns j and later."""
        columns = np.empty((len(self.columns), block.row_count))
        self._write_imputed(block, columns)
        previous = columns
        starts = list(range(len(columns)))  # in `previous`, of the monomials that begin with j
        stop = 0
        with np.errstate(over="ignore", invalid="ignore"):  # The fit reports an overflow.
            for _ in range(2, self.degree + 1):
                degree_start = stop
                for index, column in enumerate(columns):
                    factors = previous[starts[index] :]
                    starts[index] = stop - degree_start
                    np.multiply(column, factors, out=out[stop : stop + len(factors)])
                    stop += len(factors)
                previous = out[degree_start:stop]


class CategoricalTerm(SparseTerm, frozen=True, tag="categorical"):
    """One indicator per level. Of exactly two levels, the first is the reference and has none.

    An unseen level sets no indicator in `transform`, and has the mean effect in a prediction.
    """

    column: str
    levels: tuple[str | None, ...]  # in their declared order or sorted, with None (missing) last
    frequencies: tuple[Fraction, ...]  # each level's fraction of the training weight

    @classmethod
    def fit(cls, column: str, statistics: ColumnStatistics) -> Self:
        labels = statistics.levels[column].labels
        weights = statistics.levels[column].weights
        observed = statistics.levels[column].sort_observed_labels()
        levels = tuple([labels[index] for index in observed])
        weights = weights[observed]
        return cls(column, levels, tuple((weights / weights.sum()).tolist()))

    @property
    def source_columns(self) -> tuple[str, ...]:
        return (self.column,)

    @cached_property
    def feature_names(self) -> Sequence[str]:
        levels = self.levels[self.reference_count :]
        return [format_level_name(self.column, level) for level in levels]

    @property
    def feature_count(self) -> int:
        return len(self.levels) - self.reference_count

    @property
    def reference_count(self) -> int:
        """The number of leading levels that have no feature."""
        return 1 if len(self.levels) == 2 else 0

    @property
    def penalty_column(self) -> str | None:
        return self.column

    @cached_property
    def _level_indices(self) -> dict[str | None, int]:
        return {level: index for index, level in enumerate(self.levels)}

    @cached_property
    def _normalized_levels(self) -> dict[str, str | None]:
        """The level of each normalized form, or None if several levels have it."""
        levels: dict[str, str | None] = {}
        for level in self.levels:
            if level is not None:
                key = _normalize_label(level)
                levels[key] = None if key in levels else level
        return levels

    @cached_property
    def _frequency_array(self) -> FloatArray:
        return np.array(self.frequencies)

    def is_consistent(self, numeric: Collection[str], categorical: Collection[str]) -> bool:
        has_distinct_levels = 0 < len(self._level_indices) == len(self.levels)
        has_frequencies = len(self.frequencies) == len(self.levels)
        return self.column in categorical and has_distinct_levels and has_frequencies

    def produces_same_features(self, other: Term) -> bool:
        return (
            isinstance(other, CategoricalTerm)
            and self.column == other.column
            and self.levels == other.levels
        )

    def match_labels(self, labels: Sequence[str | None]) -> Sequence[str | None]:
        """Replace each unseen label by the only level with the same normalized form, if any."""
        levels = self._level_indices
        if levels.keys() >= set(labels):
            return labels
        return [
            label
            if label is None or label in levels
            else self._normalized_levels.get(_normalize_label(label)) or label
            for label in labels
        ]

    def find_level_indices(self, labels: Sequence[str | None]) -> IndexArray:
        """Return the index in `levels` of each label, or -1 for an unseen one."""
        level_indices = self._level_indices
        indices = [level_indices.get(label, -1) for label in labels]
        if len(self.levels) <= MAX_MATCHED_LEVEL_COUNT and -1 in indices:
            indices = [level_indices.get(label, -1) for label in self.match_labels(labels)]
        return np.array(indices, np.intp)

    def find_unseen_labels(self, frame: Frame) -> list[str | None]:
        column = frame.categories[self.column]
        is_unseen = self.find_level_indices(column.labels) < 0
        if not is_unseen.any():
            return []
        is_unseen &= np.bincount(column.codes, minlength=len(is_unseen)) > 0
        return [column.labels[index] for index in np.flatnonzero(is_unseen)]

    def compute_level_effects(self, coef: FloatArray) -> FloatArray:
        """Return what each level adds to the predictor, followed by the weighted mean of that."""
        effects = np.zeros((len(self.levels) + 1, *coef.shape[1:]))
        effects[self.reference_count : -1] = coef
        effects[-1] = np.einsum("i,i...", self._frequency_array, effects[:-1])
        return effects

    def transform(self, frame: Frame) -> IndicatorEntries:
        column = frame.categories[self.column]
        features = (self.find_level_indices(column.labels) - self.reference_count)[column.codes]
        rows = np.flatnonzero(features >= 0)
        return IndicatorEntries(rows, features[rows])

    def create_lookup(self, frame: Frame, coef: FloatArray) -> EffectLookup:
        column = frame.categories[self.column]
        table = self.compute_level_effects(coef)[self.find_level_indices(column.labels)]
        return EffectLookup(table, column.codes)

    def write_affine_map(self, basis: Basis, out: FloatArray) -> None:
        basis_term = basis.categorical_terms[self.column]
        effects = self.compute_level_effects(np.eye(self.feature_count))
        features_by_level = effects[self.find_level_indices(basis_term.levels)]
        if basis_term.reference_count:
            out[:, -1] = features_by_level[0]
            features_by_level = features_by_level[1:] - features_by_level[0]
        start = basis.feature_indices[basis_term.feature_names[0]]
        out[:, start : start + basis_term.feature_count] = features_by_level.T


type AnyTerm = (
    PassthroughTerm | NumericTerm | MissingIndicatorTerm | PolynomialTerm | CategoricalTerm
)
"""The tagged union that msgspec decodes a term as."""


def create_terms(
    statistics: ColumnStatistics, degree: int, numeric_identifiers: Collection[str] = ()
) -> tuple[Term, ...]:
    """Fit the terms of all columns. This function alone defines the order of the features.

    Features follow the order of the columns. A numeric column with missing values is followed by
    its indicator, an identifier column has no term, and the monomials come last.
    """
    column_types = statistics.column_types
    if numeric_identifiers:
        column_types = {
            name: column_type
            for name, column_type in column_types.items()
            if name not in numeric_identifiers
        }
    incomplete = statistics.find_incomplete_columns()
    terms: list[Term] = []
    pending: list[str] = []  # adjacent numeric columns that have no term yet

    def flush_pending() -> None:
        if pending:
            terms.append(NumericTerm.fit(tuple(pending), statistics))
            pending.clear()

    for name, column_type in column_types.items():
        if column_type not in CATEGORICAL_TYPES:
            pending.append(name)
            if name in incomplete:
                flush_pending()
                terms.append(MissingIndicatorTerm.fit(name, statistics))
        elif not statistics.is_identifier(name):
            flush_pending()
            terms.append(CategoricalTerm.fit(name, statistics))
    flush_pending()
    if degree > 1:  # Booleans are excluded, because their powers are all equal.
        columns = [name for name in column_types if column_types[name] in ("number", "date")]
        if columns:
            terms.append(PolynomialTerm.fit(tuple(columns), statistics, degree))
    return tuple(terms)


def format_level_name(column: str, level: str | None) -> str:
    return f"{column}={MISSING_LABEL if level is None else level}"


def _format_monomial(factors: Sequence[str]) -> str:
    powers = Counter(factors).items()
    return "*".join(name if power == 1 else f"{name}^{power}" for name, power in powers)
