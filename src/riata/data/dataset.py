"""The interface that datasets in memory and streamed datasets share."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from operator import add
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from riata.data.batch import Batch
from riata.preprocessing import FeatureEncoder
from riata.preprocessing.data_checks import OffsetStatistics, are_repeated_integers, find_code_names
from riata.preprocessing.feature_options import FeatureOptions
from riata.preprocessing.frame import Frame, NumericBlock
from riata.preprocessing.statistics import ColumnStatistics
from riata.preprocessing.target import TargetEncoder
from riata.solvers.moments import Moments
from riata.solvers.problem import FeaturePenalty, Problem
from riata.spec import ModelSpec, SearchSpec
from riata.utils.exceptions import (
    InvalidDataError,
    InvalidParameterError,
    NumericCodeWarning,
    RiataWarning,
    UnloggedOffsetWarning,
)
from riata.utils.formatting import format_list
from riata.utils.parallel import Executor
from riata.utils.typing import FloatArray, Merge


@dataclass(frozen=True, eq=False)
class DatasetStatistics:
    """Mergeable statistics of the training rows.

    A label is a stratification label. In the first pass over streamed classes, which precedes
    their encoding, it is the class as y has it.
    """

    label_weights: dict[Hashable, float] = field(default_factory=dict)
    row_count: int = 0  # of positive weight
    columns: ColumnStatistics | None = None  # None if the encoder does not depend on the rows
    held_out_weight: float = 0.0
    # Only the first pass over streamed rows computes these two. Each partition has the count of
    # each (label, has positive weight), in order of first appearance.
    partition_counts: tuple[Counter[tuple[Hashable, bool]], ...] = ()
    has_fractional_weights: bool = False

    @classmethod
    def from_batch(
        cls, batch: Batch, *, include_columns: bool, include_ranges: bool = False
    ) -> Self:
        """Compute the statistics of the training weights of `batch`."""
        weight = batch.training_weight
        labels = batch.get_stratification_labels()
        label_weights = [weight.sum()] if labels is None else np.bincount(labels, weight).tolist()
        columns = None
        if include_columns and isinstance(batch.features, Frame):
            columns = ColumnStatistics.from_frame(
                batch.features, weight, include_ranges=include_ranges
            )
        return cls(dict(enumerate(label_weights)), int(np.count_nonzero(weight > 0)), columns)

    def __add__(self, other: DatasetStatistics) -> DatasetStatistics:
        label_weights = dict(self.label_weights)
        for label, weight in other.label_weights.items():
            label_weights[label] = label_weights.get(label, 0.0) + weight
        return DatasetStatistics(
            label_weights,
            self.row_count + other.row_count,
            add_optional(self.columns, other.columns),
            self.held_out_weight + other.held_out_weight,
            self.partition_counts + other.partition_counts,
            self.has_fractional_weights or other.has_fractional_weights,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset(ABC):
    """Validated rows, with the encoders and the penalty that their training rows determine.

    A fold is a dataset too: it has the same rows, other training weights and its own encoders.
    """

    is_streaming: ClassVar[bool]

    spec: ModelSpec  # its family is resolved for the classes or targets of y
    feature_encoder: FeatureEncoder
    target_encoder: TargetEncoder
    feature_options: FeatureOptions
    penalty: FeaturePenalty
    has_offset: bool

    @property
    @abstractmethod
    def fold_count(self) -> int:
        """The number of folds: 0 before `create_folds`."""

    @property
    @abstractmethod
    def has_fractional_weights(self) -> bool:
        """Whether any sample weight is not an integer."""

    @abstractmethod
    def create_folds(self, search: SearchSpec, groups: ArrayLike | None = None) -> Self:
        """Return the dataset with the folds that `search` and `groups` specify."""

    @abstractmethod
    def build_problems(self, search: SearchSpec, executor: Executor) -> FoldProblems:
        """Do the work that the fit on all rows shares with the fits of the folds."""

    @abstractmethod
    def map_reduce[T](self, function: Callable[[Batch], T], merge: Merge[T]) -> T:
        """Apply `function` to each batch, and merge the results in row order."""

    @abstractmethod
    def count_training_rows(self) -> int:
        """Return the number of training rows of positive weight."""

    @abstractmethod
    def sum_sample_weights(self) -> FloatArray:
        """Return the total sample weight of each stratification label, without class weights."""

    @abstractmethod
    def run[T](
        self,
        job: Callable[[Executor], T],
        solution_count: int,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> T:
        """Run `job`, which computes `solution_count` solutions, on an executor that suits it."""

    @abstractmethod
    def read_head(self) -> Batch:
        """Return the rows that are available without a pass: all of them, if they are in memory."""

    def find_data_warnings(self) -> list[RiataWarning]:
        """Return a warning for each property of the data that makes a correct fit misleading."""
        warnings: list[RiataWarning] = []
        if columns := self.find_code_columns():
            message = (
                "Fitted as numbers, but named like codes, whose order and distance have no "
                f"meaning: {format_list(list(map(repr, columns)))}. To fit an effect for each "
                "code, convert such a column to a categorical type (--categorical on the command "
                "line)."
            )
            warnings.append(NumericCodeWarning(message, columns))
        if self.has_offset and self.spec.family.has_log_link:
            statistics = _compute_offset_statistics(self.read_head())
            if self.is_streaming and statistics.minimum >= 0:  # a negative offset is a logarithm
                statistics = self.map_reduce(_compute_offset_statistics, add)
            if statistics.is_unlogged:
                message = (
                    f"offset, from {statistics.minimum:g} to {statistics.maximum:g}, appears to be "
                    "an exposure. An offset is added to the logarithm of the prediction, so pass "
                    "np.log(exposure) (--exposure on the command line)."
                )
                warnings.append(
                    UnloggedOffsetWarning(message, statistics.minimum, statistics.maximum)
                )
        return warnings

    def find_code_columns(self) -> list[str]:
        """Return the columns that hold codes, such as postal codes, but are fitted as numbers."""
        encoder = self.feature_encoder
        names = [
            name
            for name in (find_code_names(encoder.column_types) if encoder.has_names else [])
            if name in encoder.feature_indices
            and self.penalty.penalty_factor[encoder.feature_indices[name]] < np.inf
        ]
        if not names:
            return []
        head = self.read_head()
        assert isinstance(head.features, Frame)
        frame = head.features.select_numeric_columns(names)
        columns = NumericBlock(frame).get_columns(frame.numeric_names)
        # Two codes are fitted like two levels, but the head of sorted rows may have only one.
        min_distinct_count = 1 if head.row_count < self.count_training_rows() else 3
        return [
            name
            for name, values in zip(names, columns, strict=True)
            if are_repeated_integers(values[head.sample_weight > 0], min_distinct_count)
        ]

    @abstractmethod
    def _compute_statistics(self) -> DatasetStatistics:
        """Return the statistics of the current training weights."""

    @abstractmethod
    def _apply_class_weights(self, class_weights: FloatArray) -> Self:
        """Return the dataset with its training weights multiplied by those of the classes."""

    def _replace_encoder(self, encoder: FeatureEncoder) -> Self:
        return replace(self, feature_encoder=encoder, penalty=self.feature_options.resolve(encoder))

    def _get_label_weights(self, statistics: DatasetStatistics) -> FloatArray:
        label_count = max(self.target_encoder.class_count, 2)
        return np.array([statistics.label_weights.get(label, 0.0) for label in range(label_count)])

    def _refit_encoders(self, statistics: DatasetStatistics, subset_name: str) -> Self:
        """Learn from the training rows alone what a new fit on them would learn.

        `statistics` describes those rows before class weights. `subset_name` is for errors.
        """
        label_weights = self._get_label_weights(statistics)
        if not label_weights.any():
            raise InvalidDataError(
                f"No row has a positive weight in {subset_name}.", "sample_weight"
            )
        self.spec.family.validate_label_weights(label_weights, subset_name)
        dataset = self
        if self.spec.family.is_classification:
            class_weights = self.target_encoder.compute_class_weights(label_weights, subset_name)
            if class_weights is not None:
                dataset = self._apply_class_weights(class_weights)
        if statistics.columns is not None and dataset is not self:
            statistics = dataset._compute_statistics()  # noqa: SLF001
        if statistics.columns is None:
            return dataset
        encoder = self.feature_encoder.refit(statistics.columns)
        return dataset._replace_encoder(encoder)  # noqa: SLF001


class FoldProblem(NamedTuple):
    """The problem of one fit, and what can score it without another pass over the rows."""

    dataset: Dataset
    problem: Problem
    held_out_moments: Moments | None = None
    # The rows of the problem's matrix, if it encodes the held-out ones as prediction would.
    batch: Batch | None = None


class FoldProblems(ABC):
    """The problems of one search: that of all rows, and that of each fold."""

    folds: list[int]  # those that hold out a row of positive weight
    is_leave_one_out = False  # whether each fold omits one row from the same matrix

    @abstractmethod
    def get_problem(self, fold: int | None = None) -> FoldProblem:
        """Return the problem of `fold`, or that of all rows."""

    @abstractmethod
    def map_folds[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Apply `function` to the items, each of which fits another fold."""

    @abstractmethod
    def map_penalties[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Apply `function` to the items, each of which fits another penalty on one fold."""


def _compute_offset_statistics(batch: Batch) -> OffsetStatistics:
    assert batch.offset is not None
    return OffsetStatistics.from_rows(batch.y, batch.sample_weight, batch.offset)


def resolve_spec(spec: ModelSpec, target_encoder: TargetEncoder, *, has_offset: bool) -> ModelSpec:
    """Return `spec` with the family that y resolves to."""
    family = target_encoder.family
    if has_offset and not family.supports_offset:
        raise InvalidParameterError(
            f"offset does not apply to the {family.name} family: it would shift all classes "
            "equally.",
            "offset",
        )
    return spec if family is spec.family else replace(spec, family=family)


def validate_weighted_folds(folds: list[int]) -> list[int]:
    """Return the folds that hold out positive weight, unless there are none."""
    if not folds:
        raise InvalidParameterError(
            "No fold of cv holds out a row of positive sample_weight.", "cv"
        )
    return folds


def format_subset_name(fold: int | None) -> str:
    """Return the name of a fit's training rows in error messages."""
    return "the data" if fold is None else f"the training rows of fold {fold}"


def add_optional[T](left: T | None, right: T | None) -> T | None:
    """Add two mergeable results. None is the result for no rows."""
    if left is None or right is None:
        return right if left is None else left
    return left + right  # type: ignore[operator]
