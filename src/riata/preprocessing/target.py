"""The target encoder: y in the numeric form that each family takes."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from numbers import Number
from typing import Literal, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike

from riata.families import BINOMIAL, GAUSSIAN, LOGISTIC, TIME_COLUMN, Family
from riata.families.cox import create_event_error, merge_near_ties
from riata.io.columns import format_label
from riata.preprocessing.frame import get_column_labels
from riata.preprocessing.validation import (
    NonFiniteValueError,
    NonNumericValueError,
    ShapeError,
    convert_to_array,
    is_data_frame,
    split_frame_columns,
    validate_float_vector,
    validate_vector,
)
from riata.utils.arrays import sum_by_group
from riata.utils.exceptions import InvalidDataError, InvalidParameterError
from riata.utils.formatting import format_list
from riata.utils.typing import FloatArray, IndexArray, LabelArray

type Label = bool | int | float | str
type ClassWeight = FloatArray | Literal["balanced"] | None


class ClassCountError(InvalidDataError):
    """y has too few or too many classes, or a class has no row of positive weight."""


class UnknownLabelError(InvalidDataError):
    """A class or a stratum of new rows did not occur in the training rows."""


@dataclass(frozen=True, eq=False)
class TargetEncoder:
    """What a model keeps of y.

    The encoded target is float64: the values, with a column per target if there are several; the
    index of each row's class; or for survival data the columns time, event and stratum index.

    Attributes
    ----------
    family
        The family, resolved for the number of classes or targets.
    classes, strata
        The sorted labels.
    target_names
        The names of y's columns, if there are several targets.
    class_weight
        "balanced", or a weight per class.
    ignores_unweighted_labels
        Whether training rows of weight 0 are assigned to the first class, whatever their label.
    excluded_classes
        The labels whose `class_weight` is 0. Their training rows have a sample weight of 0.
    """

    family: Family
    classes: LabelArray | None = None
    target_names: list[str] | None = None
    strata: LabelArray | None = None
    class_weight: ClassWeight = None
    ignores_unweighted_labels: bool = False
    excluded_classes: tuple[Hashable, ...] = ()

    @classmethod
    def fit_transform(
        cls,
        y: ArrayLike | None,
        family: Family,
        weight: FloatArray,
        class_weight: object = None,
        strata: ArrayLike | None = None,
    ) -> tuple[Self, FloatArray]:
        """Validate the training target, and return its encoder and its encoded values."""
        row_count = len(weight)
        if family.is_survival:
            labels = indices = None
            if strata is not None:
                vector = validate_vector(strata, "strata", row_count)
                labels = find_distinct_labels(vector, "strata")
                indices = labels.searchsorted(vector)
            return cls(family, strata=labels), _encode_survival(y, family, row_count, indices)
        if strata is not None:
            raise InvalidParameterError(
                f"strata does not apply to the {family.name} family.", "strata"
            )
        if family.is_classification:
            return cls._fit_classes(y, family, weight, class_weight)
        if family.supports_multiple_targets and (columns := split_target_columns(y)):
            encoder = cls(family.for_targets(len(columns)), target_names=list(columns))
            return encoder, _stack_target_columns(columns, row_count)
        target = validate_float_vector(y, "y", row_count)
        family.validate_target(target)
        return cls(family), target

    @classmethod
    def _fit_classes(
        cls, y: ArrayLike | None, family: Family, weight: FloatArray, class_weight: object
    ) -> tuple[Self, FloatArray]:
        labels = validate_vector(y, "y", len(weight))
        classes = find_distinct_labels(labels, "y")
        _validate_class_weight(class_weight, classes)
        excluded_classes = get_excluded_classes(class_weight)
        weight = exclude_classes(labels, weight, excluded_classes)
        ignores_unweighted_labels = False
        if len(classes) > 2 and not weight.all():  # A weight of 0 must equal dropping the row.
            weighted_classes = np.unique(labels[weight > 0])
            if len(weighted_classes) > 1:
                classes = weighted_classes
                labels = np.where(weight > 0, labels, classes[0])
                ignores_unweighted_labels = True
        _validate_classes(classes, family)
        encoder = cls(
            family.for_classes(len(classes)),
            classes,
            class_weight=_resolve_class_weight(class_weight, classes),
            ignores_unweighted_labels=ignores_unweighted_labels,
            excluded_classes=excluded_classes,
        )
        indices = labels == classes[1] if len(classes) == 2 else classes.searchsorted(labels)
        return encoder, indices.astype(np.float64)

    @property
    def class_count(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    @property
    def output_count(self) -> int:
        """The number of linear predictors of a row."""
        return self.family.n_outputs

    @property
    def output_labels(self) -> list[Label] | None:
        """The class or target of each row of coefficients, if there are several."""
        if self.classes is not None and self.output_count > 1:
            return list(self.classes.tolist())
        return None if self.target_names is None else list(self.target_names)

    def exclude_classes(self, y: ArrayLike | None, weight: FloatArray) -> FloatArray:
        """Return `weight` with 0 in the rows whose `class_weight` is 0."""
        return exclude_classes(y, weight, self.excluded_classes)

    def transform(
        self,
        y: ArrayLike | None,
        row_count: int,
        weight: FloatArray | None = None,
        *,
        allow_unknown: bool = False,
    ) -> FloatArray:
        """Validate and encode the target of new rows or of a training batch.

        Survival data gets the stratum index 0. An unseen class gets the index 0 in rows of
        `weight` 0, and in other rows -1 with `allow_unknown`.
        """
        if self.classes is not None:
            labels = validate_vector(y, "y", row_count)
            indices = _find_label_indices(labels, self.classes)
            if weight is not None:
                indices[(weight == 0) & (self.ignores_unweighted_labels | (indices < 0))] = 0
            if not allow_unknown:
                _validate_known_labels(labels, indices, "y")
            return indices.astype(np.float64)
        if self.family.is_survival:
            return _encode_survival(y, self.family, row_count, None)
        columns = split_target_columns(y) if self.family.supports_multiple_targets else {}
        if len(columns) != len(self.target_names or ()):
            raise ShapeError(
                f"y has shape {np.asarray(y).shape}, but the model has {self.output_count} target "
                f"{'column' if self.output_count == 1 else 'columns'}.",
                argument="y",
            )
        if self.target_names and columns.keys() == set(self.target_names):
            columns = {name: columns[name] for name in self.target_names}
        if columns:
            return _stack_target_columns(columns, row_count)
        target = validate_float_vector(y, "y", row_count)
        self.family.validate_target(target)
        return target

    def inverse_transform(self, target: FloatArray) -> LabelArray:
        """Replace class indices by their labels. Other targets are returned unchanged."""
        return target if self.classes is None else self.classes[target.astype(np.intp)]

    def encode_strata(
        self, strata: ArrayLike | None, row_count: int, model_name: str
    ) -> IndexArray:
        """Return the stratum index of each new row. `model_name` is the subject of errors."""
        if self.strata is None:
            if strata is not None:
                raise InvalidParameterError(
                    f"{model_name} was fitted without strata, so it takes none to predict.",
                    "strata",
                )
            return np.zeros(row_count, np.intp)
        if strata is None:
            raise InvalidParameterError(
                f"{model_name} was fitted with strata, so it needs `strata` to predict.", "strata"
            )
        labels = validate_vector(strata, "strata", row_count)
        indices = _find_label_indices(labels, self.strata)
        _validate_known_labels(labels, indices, "strata")
        return indices

    def apply_class_weight(
        self, target: FloatArray, weight: FloatArray, subset_name: str
    ) -> FloatArray:
        """Multiply each row's weight by that of its class. `subset_name` names rows in errors."""
        if self.classes is None:
            return weight
        indices = target.astype(np.intp)
        class_totals = sum_by_group(indices, weight, len(self.classes))
        class_weights = self.compute_class_weights(class_totals, subset_name)
        return weight if class_weights is None else weight * class_weights[indices]

    def compute_class_weights(
        self, class_totals: FloatArray, subset_name: str
    ) -> FloatArray | None:
        """Return the weight of each class, or None if all are 1, from its rows' total weight.

        Every class must keep a positive weight.
        """
        if self.classes is None:
            return None
        weighted_totals = class_totals
        if isinstance(self.class_weight, np.ndarray):
            weighted_totals = class_totals * self.class_weight
        if not weighted_totals.all():
            label = self.classes.tolist()[np.argmin(weighted_totals)]
            # scikit-learn's estimator checks match "one class".
            problem = (
                "Only one class is left in" if self.class_count == 2 else "A class is absent from"
            )
            raise ClassCountError(
                f"{problem} {subset_name}: class {label!r} has no row of positive weight there.",
                argument="y",
            )
        if isinstance(self.class_weight, str):
            return class_totals.mean() / class_totals
        return self.class_weight


def infer_family(y: ArrayLike, *, is_categorical: bool = False) -> Family:
    """Return the default family of a target.

    Numbers are binomial if there are two distinct values, and Gaussian otherwise, as are several
    columns. Text is `LOGISTIC`, which the number of classes resolves. With `is_categorical`, so
    are values that could be converted to numbers, as they are in a categorical dtype.
    """
    if split_target_columns(y):
        return GAUSSIAN
    if is_categorical or _has_categorical_dtype(y):
        return LOGISTIC
    array = convert_to_array(y).ravel()
    try:
        values = validate_float_vector(array, "y", len(array)) if len(array) else array
    except NonNumericValueError:
        return LOGISTIC
    except NonFiniteValueError:  # the fit reports it, with its location in the caller's rows
        return GAUSSIAN
    return BINOMIAL if len(np.unique(values)) == 2 else GAUSSIAN


def _has_categorical_dtype(y: object) -> bool:
    values = nw.from_native(y, allow_series=True, pass_through=True)
    if isinstance(values, nw.DataFrame):
        values = values[:, 0]
    return isinstance(values, nw.Series) and isinstance(values.dtype, nw.Categorical | nw.Enum)


def get_excluded_classes(class_weight: object) -> tuple[Hashable, ...]:
    """Return the labels to which the parameter `class_weight` gives the weight 0."""
    if not isinstance(class_weight, Mapping):
        return ()
    return tuple(label for label, value in class_weight.items() if value == 0)


def exclude_classes(
    y: ArrayLike | None, weight: FloatArray, classes: tuple[Hashable, ...]
) -> FloatArray:
    """Return `weight` with 0 in the rows of `classes`."""
    if not classes:
        return weight
    labels = validate_vector(y, "y", len(weight))
    return np.where(_look_up_labels(labels, classes) < 0, weight, 0.0)


def normalize_label(label: Hashable) -> Hashable:
    """Return a key that does not depend on the type that stores a date, duration or interval."""
    if isinstance(label, np.datetime64 | np.timedelta64):
        label = label.astype(f"{label.dtype.kind}8[us]").item()
    if isinstance(label, str | bytes | Number | np.bool_):
        return label
    if isinstance(label, timedelta):
        return f"{label.total_seconds()} s"
    if isinstance(label, datetime) and label.tzinfo:
        label = label.astimezone(UTC).replace(tzinfo=None)
    return format_label(label)


def find_distinct_labels(labels: LabelArray, argument: str) -> LabelArray:
    """Return the sorted distinct labels of a result of `validate_vector`."""
    try:
        return np.unique(labels)
    except TypeError:
        type_names = " and ".join(sorted({type(label).__name__ for label in labels}))
        raise InvalidDataError(
            f"{argument} mixes labels of type {type_names}; use one type.", argument=argument
        ) from None


def split_target_columns(y: ArrayLike | None) -> dict[str, LabelArray]:
    """Return y's columns by name if it has more than one, and otherwise an empty dict."""
    columns: dict[str, LabelArray] = {}
    if is_data_frame(y):
        names = list(map(str, get_column_labels(y)))
        columns = dict(zip(names, split_frame_columns(y), strict=True))
        if len(columns) < len(names):
            raise InvalidDataError(f"y has duplicate column names: {names}.", argument="y")
    else:
        array = y if isinstance(y, np.ma.MaskedArray) else convert_to_array(y)
        if array.dtype.names:
            columns = {name: array[name] for name in array.dtype.names}
        elif array.ndim == 2:
            columns = {f"y{index}": column for index, column in enumerate(array.T)}
    return columns if len(columns) > 1 else {}


def _stack_target_columns(columns: Mapping[str, LabelArray], row_count: int) -> FloatArray:
    return np.column_stack(
        [
            validate_float_vector(values, "y", row_count, column=name)
            for name, values in columns.items()
        ]
    )


def _encode_survival(
    y: ArrayLike | None, family: Family, row_count: int, stratum_indices: IndexArray | None
) -> FloatArray:
    columns = split_target_columns(y)
    if len(columns) != 2:
        # scikit-learn's estimator checks match "requires y to be passed ... target y is None".
        raise ShapeError(
            f"{family.title} requires y to be passed as two columns, the time and the event, but "
            f"the target y {'is None' if y is None else f'has shape {np.shape(y)}'}.",
            argument="y",
        )
    time_name, event_name = columns
    if columns[time_name].dtype == bool and columns[event_name].dtype != bool:
        time_name, event_name = event_name, time_name  # scikit-survival puts the event first.
    time = validate_float_vector(columns[time_name], "y", row_count, column=time_name)
    status = columns[event_name]
    if status.dtype.kind == "m":  # NumPy gives 0 and 1 this type when it stacks them with durations
        status = np.where(np.isnat(status), np.nan, status.astype(np.int64))
    try:
        event = validate_float_vector(status, "y", row_count, column=event_name)
    except NonNumericValueError as error:
        raise create_event_error(status, error.row or 0) from None
    strata = np.zeros(row_count)
    if stratum_indices is not None:
        strata[:] = stratum_indices
    target = np.column_stack([time, event, strata])
    family.validate_target(target)
    target[:, TIME_COLUMN] = merge_near_ties(time)
    return target


def _find_label_indices(labels: LabelArray, known: LabelArray) -> IndexArray:
    """Return the index of each label in the sorted array `known`, or -1 if it is absent."""
    dtype_kinds = {labels.dtype.kind, known.dtype.kind}
    if dtype_kinds <= set("biuf") or dtype_kinds == {"U"}:
        indices = known.searchsorted(labels)
        indices[known.take(indices, mode="clip") != labels] = -1
        return indices
    # The labels may not be comparable with the known ones, so they cannot be searched.
    return _look_up_labels(labels, known)


def _look_up_labels(labels: LabelArray, known: Iterable[Hashable]) -> IndexArray:
    index_by_key = {normalize_label(label): index for index, label in enumerate(known)}
    # A file stores the label 1 as the text "1", so a model and new rows may differ in its type.
    index_by_text = {format_label(key): index for key, index in index_by_key.items()}

    def find_index(label: Hashable) -> int:
        key = normalize_label(label)
        return index_by_key.get(key, index_by_text.get(format_label(key), -1))

    values = list(labels) if labels.dtype.kind in "mM" else labels.tolist()
    index_by_label = {label: find_index(label) for label in set(values)}
    return np.array([index_by_label[label] for label in values], np.intp)


def _validate_known_labels(labels: LabelArray, indices: IndexArray, argument: str) -> None:
    if indices.min(initial=0) < 0:
        row = int(indices.argmin())
        raise UnknownLabelError(
            f"{argument} has {labels.tolist()[row]!r} at row {row}, which the model was not "
            "fitted on.",
            argument=argument,
            row=row,
        )


def _validate_classes(classes: LabelArray, family: Family) -> None:
    # scikit-learn's estimator checks match "one class" and "Unknown label type".
    if len(classes) == 1:
        raise ClassCountError(
            f"y has only one class, {classes.tolist()[0]!r}; two are required.", argument="y"
        )
    if len(classes) > 2 and classes.dtype.kind == "f" and (classes % 1).any():
        raise InvalidDataError(
            "Unknown label type: y is continuous, but classes are required.", argument="y"
        )
    if len(classes) > family.max_class_count:
        if family.max_class_count == 2:
            suggestion = f'family="{family.name}" takes two; use family="multinomial".'
        else:
            suggestion = (
                f"The limit is {family.max_class_count:,}. "
                "Merge rare classes, or fit a linear model."
            )
        examples = format_list(list(map(repr, classes.tolist())), max_items=5)
        raise ClassCountError(
            f"y has {len(classes):,} classes ({examples}). {suggestion}", argument="y"
        )


def _validate_class_weight(class_weight: object, classes: LabelArray) -> None:
    if class_weight is None or (isinstance(class_weight, str) and class_weight == "balanced"):
        return
    if not isinstance(class_weight, Mapping):
        raise InvalidParameterError(
            f'class_weight must be "balanced" or a dict, not {class_weight!r}.', "class_weight"
        )
    keys = set(map(normalize_label, classes))
    for label, value in class_weight.items():
        if normalize_label(label) not in keys:
            raise InvalidParameterError(
                f"class_weight names {label!r}, but the classes in y are {classes.tolist()}.",
                "class_weight",
            )
        if not 0 <= value < np.inf:
            raise InvalidParameterError(
                f"class_weight of {label!r} must be finite and not negative: {value}.",
                "class_weight",
            )


def _resolve_class_weight(class_weight: object, classes: LabelArray) -> ClassWeight:
    if not isinstance(class_weight, Mapping):
        return None if class_weight is None else "balanced"
    weight_by_key = {normalize_label(label): value for label, value in class_weight.items()}
    return np.array([weight_by_key.get(normalize_label(label), 1) for label in classes], np.float64)
