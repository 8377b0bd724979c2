"""The per-feature parameters: `penalty_factor`, `bounds`, `positive` and `feature_groups`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from riata.preprocessing import FeatureEncoder
from riata.preprocessing.frame import format_column_name
from riata.preprocessing.terms import Term
from riata.solvers.problem import FeaturePenalty
from riata.spec import ModelSpec
from riata.utils.exceptions import IdentifierColumnWarning, InvalidParameterError, emit_warning
from riata.utils.formatting import format_list, suggest_closest_name
from riata.utils.typing import BoolArray, FloatArray, IndexArray

NO_GROUP = -1

# A scalar array, an array with a value per feature (only for an encoder that is never refitted),
# or values by column or feature name.
type FeatureValues = NDArray[np.float64 | np.intp] | dict[str, float]


@dataclass(frozen=True, eq=False)
class FeatureOptions:
    """The validated parameters, in a form that applies to the encoder of any fold."""

    penalty_factor: FeatureValues
    lower: FeatureValues
    upper: FeatureValues
    positive: bool
    groups: FeatureValues | None

    @classmethod
    def from_spec(cls, spec: ModelSpec, encoder: FeatureEncoder) -> Self:
        """Validate the parameters against the encoder of all training rows."""
        bounds = _split_bounds(spec.bounds, encoder)
        return cls(
            penalty_factor=_validate_values(spec.penalty_factor, "penalty_factor", 1.0, encoder),
            lower=_validate_values(bounds.lower, "bounds", -np.inf, encoder),
            upper=_validate_values(bounds.upper, "bounds", np.inf, encoder),
            positive=spec.positive,
            groups=_validate_groups(spec.feature_groups, encoder),
        )

    def resolve(self, encoder: FeatureEncoder) -> FeaturePenalty:
        """Return the penalty factor, bounds and group of each of the encoder's features."""
        penalty_factor = self._resolve_penalty_factor(encoder)
        lower = _broadcast_values(self.lower, -np.inf, encoder)
        upper = _broadcast_values(self.upper, np.inf, encoder)
        if self.positive:
            lower = np.maximum(lower, 0.0)
        if not lower.max(initial=0) <= 0 <= upper.min(initial=0):
            is_empty = ~((lower <= upper) & (lower < np.inf) & (upper > -np.inf))
            subject = "bounds with positive=True" if self.positive else "bounds"
            _validate_none(is_empty, f"{subject} allow no value", "bounds", encoder)
            is_conflict = ((lower > 0) | (upper < 0)) & (penalty_factor == np.inf)
            problem = "bounds exclude 0, but penalty_factor is inf"
            _validate_none(is_conflict, problem, "bounds", encoder)
        groups = self._resolve_groups(encoder, penalty_factor)
        return FeaturePenalty(penalty_factor, lower, upper, groups)

    def warn_about_identifiers(self, encoder: FeatureEncoder) -> None:
        """Warn of identifier columns, unless an infinite penalty factor excludes them anyway."""
        if encoder.is_plain:
            return
        requested = self._find_excluded_names()
        if columns := [name for name in encoder.excluded_columns if name not in requested]:
            message = (
                "Excluded as identifiers, whose values are nearly all distinct: "
                f"{format_list(list(map(repr, columns)))}. To fit an effect for each value, "
                "convert such a column to a categorical type (on the command line: --categorical)."
            )
            if numeric := [name for name in columns if name in encoder.numeric_identifiers]:
                message += (
                    f" To fit it as a number, pass penalty_factor={{{numeric[0]!r}: 1}} (on the "
                    "command line: --keep, which also exempts it from the penalty)."
                )
            emit_warning(IdentifierColumnWarning(message, columns))

    def _find_excluded_names(self) -> set[str]:
        if not isinstance(self.penalty_factor, dict):
            return set()
        return {name for name, factor in self.penalty_factor.items() if factor == np.inf}

    def _resolve_penalty_factor(self, encoder: FeatureEncoder) -> FloatArray:
        """Return the factors. An infinite one excludes every feature that reads its column."""
        factors = _broadcast_values(self.penalty_factor, 1.0, encoder)
        problem = "penalty_factor is negative or NaN"
        _validate_none(~(factors >= 0), problem, "penalty_factor", encoder)
        excluded = self._find_excluded_names()
        if excluded and not encoder.is_identity:
            for term, span in encoder.term_slices:
                if not excluded.isdisjoint(term.source_columns):
                    for index, sources in enumerate(term.iter_feature_sources(), span.start):
                        if not excluded.isdisjoint(sources):
                            factors[index] = np.inf
        return factors

    def _resolve_groups(
        self, encoder: FeatureEncoder, penalty_factor: FloatArray
    ) -> IndexArray | None:
        """Return consecutive group indices, or None if no group has two features.

        An unpenalized or excluded feature is a group by itself.
        """
        if self.groups is None:
            return None
        labels = _broadcast_values(self.groups, NO_GROUP, encoder, attrgetter("group_column"))
        is_singleton = (labels == NO_GROUP) | (penalty_factor == 0) | (penalty_factor == np.inf)
        labels = np.where(is_singleton, labels.max() + 1 + np.arange(len(labels)), labels)
        distinct_labels, groups = np.unique(labels, return_inverse=True)
        return groups if len(distinct_labels) < len(groups) else None


def get_named_columns(spec: ModelSpec) -> list[object]:
    """Return the keys of the per-feature parameters that are mappings: names or column indices."""
    keys: list[object] = []
    for value in spec.penalty_factor, spec.bounds, spec.feature_groups:
        if value is not None and isinstance(mapping := _convert_named_series(value), Mapping):
            keys += mapping
    return keys


def _broadcast_values(
    values: FeatureValues,
    default: float,
    encoder: FeatureEncoder,
    get_column: Callable[[Term], str | None] = attrgetter("penalty_column"),
) -> FloatArray:
    """Return a value per feature: that of its name, else of its term's column, else `default`."""
    if not isinstance(values, dict):
        return np.full(encoder.feature_count, values)
    result = np.full(encoder.feature_count, default)
    for term, span in encoder.term_slices:
        column = get_column(term)
        if column is not None and column in values:
            result[span] = values[column]
    for index, name in enumerate(encoder.feature_names):
        if name in values:
            result[index] = values[name]
    return result


def _validate_none(
    is_invalid: BoolArray, problem: str, parameter: str, encoder: FeatureEncoder
) -> None:
    """Require that no feature is invalid."""
    if is_invalid.any():
        index = int(is_invalid.argmax())
        feature = index if encoder.is_plain else encoder.feature_names[index]
        raise InvalidParameterError(f"{problem} for column {feature!r}.", parameter)


class _Bounds(NamedTuple):
    lower: object
    upper: object


def _split_bounds(bounds: object, encoder: FeatureEncoder) -> _Bounds:
    """Split (lower, upper), a pair per column or feature, or a dict of pairs."""
    if bounds is None:
        return _Bounds(None, None)
    if isinstance(bounds, Mapping):
        for name, pair in bounds.items():
            if np.shape(pair) != (2,):
                raise InvalidParameterError(
                    f"bounds[{name!r}] must be (lower, upper), not {pair!r}.", "bounds"
                )
        return _Bounds(
            {name: lower for name, (lower, _) in bounds.items()},
            {name: upper for name, (_, upper) in bounds.items()},
        )
    items = list(bounds) if np.iterable(bounds) else []
    has_item_per_column = len(items) in (encoder.column_count, encoder.feature_count)
    are_pairs = has_item_per_column and all(np.shape(item) == (2,) for item in items)
    if are_pairs and len(items) == 2:  # Both readings have this shape; the tuples are the pairs.
        are_pairs = all(isinstance(item, tuple) for item in items)
        if isinstance(bounds, tuple) == are_pairs:
            raise InvalidParameterError(
                "With two columns these bounds are ambiguous. "
                "Pass a dict of {column: (lower, upper)}.",
                "bounds",
            )
    if are_pairs:
        return _Bounds([lower for lower, _ in items], [upper for _, upper in items])
    if len(items) != 2:
        raise InvalidParameterError(
            f"bounds must be (lower, upper), such a pair for each of the {encoder.column_count} "
            "columns, or a dict of pairs.",
            "bounds",
        )
    return _Bounds(*items)


def _convert_named_series(value: object) -> object:
    """Convert a pandas Series with string labels to a dict: its order need not be that of X."""
    if hasattr(value, "to_dict") and hasattr(value, "index") and isinstance(value.index[0], str):
        return value.to_dict()
    return value


def _validate_values(
    value: object, parameter: str, default: float, encoder: FeatureEncoder
) -> FeatureValues:
    """Validate None, a number, a list, or a dict by name or position."""
    if value is None:
        return np.array(default)
    if encoder.is_frame:
        value = _convert_named_series(value)
    if isinstance(value, Mapping):
        numbers = _convert_to_floats(list(value.values()), parameter, default)
        if numbers.ndim != 1:
            raise InvalidParameterError(
                f"{parameter} must hold one number for each name.", parameter
            )
        return dict(zip(_validate_names(value, parameter, encoder), numbers.tolist(), strict=True))
    numbers = _convert_to_floats(value, parameter, default)
    if numbers.shape not in ((), (encoder.column_count,), (encoder.feature_count,)):
        expected = f"{encoder.column_count} columns"
        if encoder.feature_count != encoder.column_count:
            expected += f", which make {encoder.feature_count} features"
        raise InvalidParameterError(
            f"{parameter} has shape {numbers.shape}, but X has {expected}.", parameter
        )
    return _assign_names(numbers, encoder)


def _convert_to_floats(value: object, parameter: str, default: float) -> FloatArray:
    if isinstance(value, list | tuple):
        value = [default if item is None else item for item in value]
    try:
        return np.array(value, np.float64)
    except (TypeError, ValueError) as error:
        raise InvalidParameterError(f"{parameter} must hold numbers: {error}.", parameter) from None


def _assign_names(values: NDArray[np.float64 | np.intp], encoder: FeatureEncoder) -> FeatureValues:
    """Key positional values by name, because a fold's features may have other indices."""
    if values.ndim == 0 or encoder.is_plain:
        return values
    names = encoder.column_names if len(values) == encoder.column_count else encoder.feature_names
    return dict(zip(names, values.tolist(), strict=True))


def _validate_names(keys: Iterable[object], parameter: str, encoder: FeatureEncoder) -> list[str]:
    """Return the column or feature name of each key, which may be the index of a column."""
    columns = encoder.column_names
    known = {*columns, *encoder.feature_names}
    names = []
    for key in keys:
        name = format_column_name(key)
        if isinstance(key, Integral) and encoder.has_names and 0 <= int(key) < len(columns):
            name = columns[int(key)]
        if name not in known:
            suggestion = suggest_closest_name(key, sorted(known))
            raise InvalidParameterError(
                f"{parameter} names {key!r}, which is not a column of X.{suggestion}", parameter
            )
        names.append(name)
    return names


def _validate_groups(feature_groups: object, encoder: FeatureEncoder) -> FeatureValues | None:
    if feature_groups is None:
        return None
    if isinstance(feature_groups, str):
        if feature_groups != "columns":
            raise InvalidParameterError(
                f'feature_groups must be "columns" or a list of labels, not {feature_groups!r}.',
                "feature_groups",
            )
        feature_groups = range(encoder.column_count)
    feature_groups = _convert_named_series(feature_groups)
    if isinstance(feature_groups, Mapping):
        names = _validate_names(feature_groups, "feature_groups", encoder)
        return dict(zip(names, _encode_group_labels(feature_groups.values()), strict=True))
    indices = _encode_group_labels(feature_groups if np.iterable(feature_groups) else [])
    if len(indices) not in (encoder.column_count, encoder.feature_count):
        raise InvalidParameterError(
            f"feature_groups has {len(indices)} labels, but X has {encoder.column_count} columns.",
            "feature_groups",
        )
    return _assign_names(np.array(indices), encoder)


def _encode_group_labels(labels: Iterable[object]) -> list[int]:
    """Index the labels in order of appearance. None and NaN mean no group."""
    indices: dict[object, int] = {}
    try:
        return [
            NO_GROUP if label is None or label != label else indices.setdefault(label, len(indices))
            for label in labels
        ]
    except TypeError, ValueError:
        raise InvalidParameterError(
            "feature_groups must hold one label for each column, such as [0, 0, 1, 1], not lists "
            "of columns.",
            "feature_groups",
        ) from None
