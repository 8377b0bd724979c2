"""The roles of a table's columns, and their conversion to X, y and the other arguments of `fit`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riata.cli.console import print_message
from riata.families import GAUSSIAN, LOGISTIC, Family, InvalidTargetError, get_family
from riata.families.cox import EVENT_COLUMN
from riata.io import ColumnFormat, ColumnFormats, get_training_format
from riata.io.columns import convert_to_floats, get_column_type, normalize_label
from riata.io.strings import ArrowArray, encode_dictionary
from riata.io.table import RawTable
from riata.io.type_inference import CATEGORICAL_TYPES
from riata.preprocessing import FeatureEncoder
from riata.preprocessing.frame import attach_formats
from riata.preprocessing.statistics import has_identifier_name
from riata.preprocessing.target import infer_family
from riata.utils.exceptions import InvalidDataError, InvalidParameterError
from riata.utils.formatting import format_count, format_list
from riata.utils.typing import ColumnType, IndexArray, LabelArray, SparseMatrix
from riata.utils.validation import validate_number

type KeywordArguments = dict[str, Any]  # passed with **, and validated by the callee
type FileFeatures = pa.Table | SparseMatrix | None  # None if a pass reads no feature

MAX_VALUES_FOR_CLASS_HINT = 10
_EVENT_SUGGESTION = "Name the value that denotes the event with --event VALUE."
_ARGUMENT_NOUNS = frozendict(
    sample_weight="weight", offset="offset", exposure="exposure", strata="stratum"
)


def split_names(arguments: Sequence[str], known_names: Sequence[str] = ()) -> list[str]:
    """Split the values of a repeated option at commas, except those that are in `known_names`."""
    keys = set(map(str.lower, known_names))
    groups = (
        [argument] if argument.lower() in keys else argument.split(",") for argument in arguments
    )
    return list(dict.fromkeys(name.strip() for group in groups for name in group))


def parse_numbers(arguments: Sequence[str], option: str, maximum: float = np.inf) -> list[float]:
    """Parse the values of a repeated option as numbers from 0 to `maximum`."""

    def parse_number(text: str) -> float | str:
        try:
            return float(text)
        except ValueError:
            return text  # `validate_number` reports it

    return [validate_number(parse_number(text), option, maximum) for text in split_names(arguments)]


@dataclass(frozen=True, kw_only=True)
class ColumnRoles:
    """The command-line options that name columns, as the user typed them."""

    target: Sequence[str]
    family_name: str | None
    row_columns: Mapping[str, str | None]  # the column for each per-row argument of `fit`
    dropped: Sequence[str]
    unpenalized: Sequence[str]
    categorical: Sequence[str]
    feature_groups: Sequence[str]
    event: str | None = None
    exposure: str | None = None

    @property
    def expected_names(self) -> list[str]:
        """The names that help to identify a file's header."""
        return [*self.target, *split_names(self.target)]

    def parse_family(self) -> Family | None:
        """Return the family of `--family`, or None if it is to be inferred."""
        family = None
        if self.family_name is not None:
            family = get_family(self.family_name.lower().replace("_", "-"))
        if self.row_columns["strata"] and not (family and family.is_survival):
            raise InvalidParameterError("--strata requires --family cox.", "--strata")
        if self.event is not None and not (family and family.is_survival):
            raise InvalidParameterError("--event requires --family cox.", "--event")
        if self.exposure and not (family and family.has_log_link):
            raise InvalidParameterError(
                "--exposure requires a family with a log link, such as --family poisson.",
                "--exposure",
            )
        return family

    def create_group_labels(
        self, resolve_names: Callable[[Sequence[str]], list[str]], features: Sequence[str]
    ) -> dict[str, int] | None:
        """Return the estimator's `feature_groups`. The value "columns" gives each a group."""
        labels = {}
        if "columns" in self.feature_groups:
            # Naming a numeric identifier would keep it in the model.
            categorical = resolve_names(self.categorical)
            labels = {
                name: -1 - index
                for index, name in enumerate(features)
                if name in categorical or not has_identifier_name(name)
            }
        for label, argument in enumerate(self.feature_groups):
            if argument != "columns":
                labels |= dict.fromkeys(resolve_names([argument]), label)
        return labels or None


@dataclass(frozen=True, kw_only=True)
class ColumnSelection:
    """`ColumnRoles`, resolved to the names that a table has."""

    target: list[str]
    features: list[str]
    row_columns: dict[str, str]
    dropped: list[str]
    categorical: list[str]
    family: Family | None  # of `--family`
    event: str | None
    feature_options: KeywordArguments  # the estimator's parameters that name columns

    @classmethod
    def from_table(cls, table: RawTable, roles: ColumnRoles) -> Self:
        """Resolve `roles`, and check that they do not conflict."""

        def resolve_names(arguments: Sequence[str]) -> list[str]:
            return list(map(table.resolve_name, split_names(arguments, table.names)))

        if not roles.target:
            raise InvalidParameterError(
                f"Name the column to predict with --target: {format_list(table.names, 20)}.",
                "--target",
            )
        target = resolve_names(roles.target)
        dropped = resolve_names(roles.dropped)
        unpenalized = resolve_names(roles.unpenalized)
        categorical = resolve_names(roles.categorical)
        row_columns = {
            argument: table.resolve_name(name)
            for argument, name in {**roles.row_columns, "exposure": roles.exposure}.items()
            if name
        }
        for argument, name in row_columns.items():
            if name in target:
                raise InvalidParameterError(
                    f"{name!r} cannot be both the target and the {_ARGUMENT_NOUNS[argument]}.",
                    "--target",
                )
        excluded = {*target, *row_columns.values(), *dropped}
        for name in unpenalized:
            if name in excluded:
                raise InvalidParameterError(
                    f"--keep names {name!r}, which is the target, weights or dropped.", "--keep"
                )
        features = [name for name in table.names if name not in excluded]
        if not features:
            raise InvalidDataError(
                f"{table.source} has no column left to predict {', '.join(target)!r} from.",
                source=table.source,
            )
        return cls(
            target=target,
            features=features,
            row_columns=row_columns,
            dropped=dropped,
            categorical=categorical,
            family=roles.parse_family(),
            event=roles.event,
            feature_options={
                "penalty_factor": dict.fromkeys(unpenalized, 0.0) or None,
                "feature_groups": roles.create_group_labels(resolve_names, features),
            },
        )

    @property
    def is_target_numeric(self) -> bool:
        return len(self.target) > 1 or bool(self.family and not self.family.is_classification)

    @property
    def requested_types(self) -> dict[str, ColumnType | None]:
        """The type that the options give each column in use, or None if it is inferred."""
        column_types: dict[str, ColumnType | None] = dict.fromkeys(self.features + self.target)
        for name in self.categorical:
            if name in column_types and not (self.is_target_numeric and name in self.target):
                column_types[name] = "category"
        if self.event is not None:
            column_types[self.target[-1]] = "text"
        for argument, name in self.row_columns.items():
            column_types[name] = "text" if argument == "strata" else "number"
        return column_types

    def correct_target_type(self, name: str, inferred_type: ColumnType) -> ColumnType:
        """Return the type that the family requires of a target column of `inferred_type`."""
        is_status = self.event is not None and name == self.target[-1]
        if self.is_target_numeric and inferred_type in CATEGORICAL_TYPES and not is_status:
            return "number"
        if inferred_type == "date" and self.family and self.family.is_classification:
            return "text"
        return inferred_type

    def parse_features(self, table: RawTable) -> pa.Table:
        """Parse the feature columns, and attach their formats."""
        column_types = self.requested_types
        columns = {name: table.parse_column(name, column_types[name]) for name in self.features}
        return attach_formats(pa.table(columns), table.formats)

    def parse_targets(self, table: RawTable) -> list[ArrowArray]:
        """Parse the target columns, with dates in days."""
        column_types = self.requested_types
        columns = []
        for index, name in enumerate(self.target):
            column = table.parse_column(name, column_types[name])
            inferred_type = get_column_type(column.type, name)
            if (column_type := self.correct_target_type(name, inferred_type)) != inferred_type:
                try:
                    column = table.parse_column(name, column_type)
                except InvalidDataError as error:
                    if not (self.family and self.family.is_survival and index == EVENT_COLUMN):
                        raise
                    labels = format_list(list(map(repr, pc.unique(column).drop_null().to_pylist())))
                    raise InvalidDataError(
                        f"{table.source}: the status {name!r} must be 0 (censored) or 1, but has "
                        f"{labels}. {_EVENT_SUGGESTION}",
                        "y",
                        row=error.row,
                        column=name,
                        source=error.source,
                    ) from None
            columns.append(convert_dates(column))
        return columns

    def select_weighted_rows(
        self, table: RawTable, target_columns: list[ArrowArray]
    ) -> list[ArrowArray]:
        """Return the targets of the rows of positive weight, which alone determine the classes."""
        name = self.row_columns.get("sample_weight")
        if name is None:
            return target_columns
        rows = find_complete_rows(target_columns)
        rows = rows[parse_row_argument(table, "sample_weight", name, rows) > 0]
        return [column.take(rows) for column in target_columns] if len(rows) else target_columns

    def report_exclusions(self, source: str, row_count: int, labeled_count: int) -> None:
        """Print which columns and how many rows are not used."""
        if self.dropped:
            print_message(f"Excluded by --drop: {format_list(self.dropped)}.")
        report_unlabeled_rows(source, ", ".join(self.target), row_count, labeled_count)


def report_unlabeled_rows(
    source: str, target_name: str | None, row_count: int, labeled_count: int
) -> None:
    """Print how many rows have no target, or raise an error if all have none."""
    if not labeled_count:
        raise InvalidDataError(
            f"No row of {source} has a value for {target_name!r}.", "y", source=source
        )
    if labeled_count < row_count:
        rows = format_count(row_count - labeled_count, "row")
        print_message(f"Excluded {rows} without {target_name!r}.")


@dataclass(frozen=True)
class Target:
    """The columns to predict, and their family. The target of an svmlight file has no name."""

    names: list[str]
    family: Family
    # With `--event`: whether each normalized label of the status column denotes the event.
    is_event_by_label: Mapping[str, bool] = frozendict()

    @property
    def title(self) -> str | None:
        return ", ".join(self.names) or None

    @classmethod
    def from_columns(
        cls,
        names: list[str],
        columns: list[ArrowArray],
        family: Family | None,
        event: str | None = None,
    ) -> Self:
        """Check `family` against the columns, or infer it if it is None. Print the result."""
        subject = f"The target {format_list(list(map(repr, names)))}".rstrip()
        column_types = [get_column_type(column.type, subject) for column in columns]
        if family and family.is_survival:
            if len(columns) != 2:
                raise InvalidParameterError(
                    f"--family {family.name} requires two columns: --target TIME,EVENT.", "--target"
                )
        elif len(columns) == 1:
            family = _select_family(subject, columns[0], column_types[0], family)
        elif family is None:
            print_message(
                f"Fitting a linear model (family gaussian) to each of {len(names)} targets."
            )
        elif not family.supports_multiple_targets:
            raise InvalidParameterError(
                "Several targets require a linear model, or two of them --family cox.", "--family"
            )
        family = family or GAUSSIAN
        if not (family.is_classification or family.is_least_squares):
            message = f"{subject}: fitting {family.title} (family {family.to_string()})."
            print_message(f"{message} {family.parameter_note}".rstrip())
        if event is None:
            return cls(names, family)
        return cls(names, family, _resolve_event(names[EVENT_COLUMN], columns[EVENT_COLUMN], event))

    def convert_values(self, columns: list[ArrowArray]) -> LabelArray:
        """Return y, from columns without nulls."""
        if self.family.is_classification:
            return _convert_labels(columns[0])
        if self.is_event_by_label:
            status = encode_dictionary(columns[EVENT_COLUMN])
            labels = map(normalize_label, status.dictionary.to_pylist())
            is_event = pa.array(map(self.is_event_by_label.get, labels), pa.bool_())
            columns = [*columns[:EVENT_COLUMN], is_event.cast(pa.float64()).take(status.indices)]
        numbers = np.column_stack([np.asarray(column, np.float64) for column in columns])
        return numbers if len(columns) > 1 else numbers[:, 0]

    def attach_names(self, y: LabelArray) -> LabelArray | pa.Table:
        """Return several targets as a table, so that the model stores their names."""
        return pa.table(list(y.T), self.names) if np.ndim(y) > 1 else y


@dataclass(frozen=True)
class LabeledData:
    """The arguments of `fit`, in memory."""

    X: FileFeatures
    y: LabelArray
    row_arguments: KeywordArguments

    @classmethod
    def from_table(
        cls,
        table: RawTable,
        X: FileFeatures,
        target_columns: list[ArrowArray],
        target: Target,
        row_columns: Mapping[str, str],
    ) -> Self:
        """Select the rows of `table` that have a target. X and `target_columns` have all rows."""
        rows = find_complete_rows(target_columns)
        if len(rows) < table.row_count:
            X = _take_rows(X, rows)
            target_columns = [column.take(rows) for column in target_columns]
        y = target.convert_values(target_columns)
        try:
            target.family.validate_target(y)
        except InvalidTargetError as error:
            index = int(rows[error.row])
            source, row = table.locate_row(index)
            requirement = error.requirement
            value = f"{error.value:g}."
            if target.family.is_survival and error.column == EVENT_COLUMN:
                value = f"{value} {_EVENT_SUGGESTION}"
                if target.is_event_by_label:
                    requirement = "must have a status that occurs in the training rows"
                    value = f"{target_columns[EVENT_COLUMN][error.row].as_py()!r}."
            raise InvalidDataError(
                f"{table.source}: the target {requirement}, but {table.format_row(index)} "
                f"is {value}",
                "y",
                row=row,
                source=source,
            ) from None
        return cls(X, y, parse_row_arguments(table, row_columns, rows))

    @property
    def row_count(self) -> int:
        return len(self.y)

    @property
    def total_weight(self) -> float:
        weight = self.row_arguments.get("sample_weight")
        return self.row_count if weight is None else float(weight.sum())

    def take_rows(self, rows: IndexArray) -> LabeledData:
        """Return a copy of `rows`."""
        row_arguments = {name: values[rows] for name, values in self.row_arguments.items()}
        return LabeledData(_take_rows(self.X, rows), self.y[rows], row_arguments)


def find_complete_rows(columns: list[ArrowArray]) -> IndexArray:
    """Return the indices of the rows in which no column is null."""
    if not any(column.null_count for column in columns):
        return np.arange(len(columns[0]))
    return np.flatnonzero(np.all([pc.is_valid(column) for column in columns], axis=0))


def convert_dates(column: ArrowArray) -> ArrowArray:
    """Convert dates to days since 1970-01-01, and return any other column as it is."""
    if not pa.types.is_temporal(column.type):
        return column
    return pa.array(convert_to_floats(column), from_pandas=True)


def parse_row_arguments(
    table: RawTable, row_columns: Mapping[str, str], rows: IndexArray
) -> KeywordArguments:
    """Return `rows` of each per-row argument. The logarithm of an exposure adds to the offset."""
    arguments = {
        argument: parse_row_argument(table, argument, name, rows)
        for argument, name in row_columns.items()
    }
    if "exposure" in arguments:
        arguments["offset"] = np.log(arguments.pop("exposure")) + arguments.get("offset", 0.0)
    return arguments


def parse_row_argument(table: RawTable, argument: str, name: str, rows: IndexArray) -> LabelArray:
    """Return `rows` of the column `name`, which holds a per-row `argument` of `fit`."""
    column = table.parse_column(name, "text" if argument == "strata" else "number").take(rows)
    values = np.asarray(column)
    is_invalid = np.asarray(pc.is_null(column))
    if argument == "sample_weight":
        is_invalid = is_invalid | (values < 0)
    elif argument == "exposure":
        is_invalid = is_invalid | (values <= 0)
    if is_invalid.any():
        index = int(is_invalid.argmax())
        problem = "missing"
        if column[index].is_valid:
            sign = "not positive" if argument == "exposure" else "negative"
            problem = f"{sign} ({values[index]:g})"
        source, row = table.locate_row(rows[index])
        raise InvalidDataError(
            f"{table.source}: the {_ARGUMENT_NOUNS[argument]} {name!r} is {problem} in "
            f"{table.format_row(rows[index])}.",
            argument,
            row=row,
            column=name,
            source=source,
        )
    return values


def parse_features(table: RawTable, encoder: FeatureEncoder) -> pa.Table:
    """Return the columns that a fitted model requires, each parsed in its format of training."""
    column_types = encoder.required_columns
    table_names = _match_feature_names(table, list(column_types), has_names=encoder.has_names)
    pairs = list(zip(column_types, table_names, strict=True))
    table.expect_formats(
        {
            table_name: get_training_format(encoder.column_formats, name, column_types[name])
            for name, table_name in pairs
        }
    )
    levels = {name: term.levels for name, term in encoder.categorical_terms.items()}
    return pa.table(
        {
            name: table.parse_column(table_name, column_types[name], levels.get(name, ()))
            for name, table_name in pairs
        }
    )


def _match_feature_names(table: RawTable, names: list[str], *, has_names: bool) -> list[str]:
    """Return the column of `table` for each of a model's `names`."""
    if has_names or set(names) <= set(table.names):
        matches = list(map(table.resolve_name, names))
        if len(set(matches)) < len(matches):
            for name, match in zip(names, matches, strict=True):
                if name != match and matches.count(match) > 1:
                    raise InvalidDataError(
                        f"{table.source} has no column {name!r}, only {match!r}.",
                        column=name,
                        source=table.source,
                    )
        return matches
    if len(table.names) != len(names):
        raise InvalidDataError(
            f"The model was fitted on {len(names):,} columns without names, but {table.source} has "
            f"{len(table.names):,}. Pass only those columns, in order, or name them x0, x1, ...",
            source=table.source,
        )
    print_message("The model's columns have no names, so the file's are matched by position.")
    return table.names


def _take_rows(X: FileFeatures, rows: IndexArray) -> FileFeatures:
    if X is None:
        return None
    return X.take(rows) if isinstance(X, pa.Table) else X[rows]


def _resolve_event(name: str, status: ArrowArray, event: str) -> dict[str, bool]:
    """Return for each normalized label of `status` whether it is `event`, and print the result."""
    labels = sorted(pc.unique(status).drop_null().to_pylist())
    event_key = normalize_label(event)
    censored = [repr(label) for label in labels if normalize_label(label) != event_key]
    if len(censored) == len(labels):
        raise InvalidParameterError(
            f"--event {event} does not occur in {name!r}, which has {format_list(censored)}.",
            "--event",
        )
    print_message(f"Event: {name!r} is {event!r}. Censored: {format_list(censored) or 'no row'}.")
    return {key: key == event_key for key in map(normalize_label, labels)}


def _select_family(
    subject: str, column: ArrowArray, column_type: ColumnType, requested: Family | None
) -> Family:
    """Return the family of a single target column, and print it unless it is a named GLM."""
    values = _convert_labels(pc.unique(column).drop_null())
    if not len(values):
        raise InvalidDataError(f"{subject} has no values.", "y")
    if len(values) == 1 and (requested is None or requested.is_classification):
        raise InvalidDataError(f"{subject} has only the value {values.tolist()[0]!r}.", "y")
    # Three distinct values decide as all of them would.
    family = requested or infer_family(values[:3], is_categorical=column_type != "number")
    if family.is_least_squares:
        message = f"{subject} is numeric: fitting a linear model (family gaussian)."
        if len(values) <= MAX_VALUES_FOR_CLASS_HINT and values.dtype.kind == "i":
            message += f" If its {len(values)} values are classes, add --family multinomial."
        print_message(message)
    if not family.is_classification:
        return family
    if family.max_class_count == 2 and len(values) > 2:
        raise InvalidDataError(
            f"{subject} has {len(values):,} values, but {family.name} requires two classes.", "y"
        )
    family = LOGISTIC.for_classes(len(values))
    labels = format_list(list(map(repr, values.tolist())), 4)
    print_message(
        f"{subject} has {len(values):,} classes ({labels}): fitting a logistic model "
        f"(family {family.name})."
    )
    return family


def _convert_labels(column: ArrowArray) -> LabelArray:
    """Convert integral floats to integers, so that the class 1 is predicted as 1 and not 1.0."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(pa.string())
    labels = np.asarray(column)
    if labels.dtype.kind == "f" and not (labels % 1).any() and abs(labels).max(initial=0) < 2**53:
        return labels.astype(np.int64)
    return labels


def select_role_formats(
    columns: ColumnSelection, formats: ColumnFormats
) -> dict[str, ColumnFormat]:
    """Return the formats of the target and of the other per-row arguments."""
    names = [*columns.target, *columns.row_columns.values()]
    return {name: formats[name] for name in names if name in formats}
