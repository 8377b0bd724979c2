"""One objective on one set of rows, in the standardized form that the kernels solve."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from riata.families import GAUSSIAN, Family, NullModel
from riata.kernels.state import ColumnParameters
from riata.solvers.design_matrix import DesignMatrix, GramDesign
from riata.solvers.moments import Moments
from riata.spec import ModelSpec
from riata.utils.typing import BoolArray, FloatArray, IndexArray, Matrix, Merge

SMALL_PROBLEM_SIZE = 5000  # elements of X, up to which a tighter tolerance costs nothing
SMALL_PROBLEM_TOL = 1e-10


class OriginalRows(NamedTuple):
    """The rows that a sample or a set of equivalent rows represents."""

    row_count: int  # of positive weight
    feature_shift: FloatArray  # was subtracted from the equivalent rows, to avoid cancellation
    target_shift: float | FloatArray


@dataclass(frozen=True, eq=False)
class ProblemData:
    """Validated rows. With the identity link, the offset is already subtracted from the target."""

    X: Matrix
    target: FloatArray
    weight: FloatArray
    offset: FloatArray
    original: OriginalRows | None = None

    @property
    def row_count(self) -> int:
        """The number of rows of positive weight in the input."""
        if self.original is not None:
            return self.original.row_count
        return int(np.count_nonzero(self.weight))

    @cached_property
    def total_weight(self) -> float:
        """The sum of `weight`."""
        return float(self.weight.sum())

    @cached_property
    def normalized_weight(self) -> FloatArray:
        """The weights, scaled to sum to 1."""
        return self.weight / self.total_weight


class MapReduce(Protocol):
    """Apply a function to each batch of training rows, and merge the results in batch order."""

    def __call__[T](self, function: Callable[[ProblemData], T], merge: Merge[T], /) -> T: ...


@dataclass(frozen=True, eq=False)
class FeaturePenalty:
    """The penalty factor, bounds and group of each feature."""

    penalty_factor: FloatArray
    lower: FloatArray
    upper: FloatArray
    groups: IndexArray | None = None  # an unpenalized feature is alone in its group

    @classmethod
    def create_default(cls, feature_count: int) -> Self:
        """Return penalty factors of 1, without bounds or groups."""
        upper = np.full(feature_count, np.inf)
        return cls(np.ones(feature_count), -upper, upper)

    @cached_property
    def group_sizes(self) -> float | FloatArray:
        """The size of each feature's group."""
        if self.groups is None:
            return 1.0
        return np.bincount(self.groups)[self.groups].astype(np.float64)

    @cached_property
    def is_bounded(self) -> bool:
        """Whether any bound is finite."""
        return bool(self.lower.max() > -np.inf or self.upper.min() < np.inf)

    @cached_property
    def bounds_exclude_zero(self) -> BoolArray:
        """For each feature, whether its coefficient cannot be 0."""
        return (self.lower > 0) | (self.upper < 0)

    def compute_l1_scale(self, penalty_factor: FloatArray, penalty_scale: FloatArray) -> FloatArray:
        """Return the L1 weight of each standardized coefficient, for an L1 weight of 1."""
        return penalty_factor * penalty_scale * self.group_sizes**0.5


class _TargetScaling(NamedTuple):
    null_model: NullModel
    shift: float | FloatArray
    scale: float


@dataclass(frozen=True, eq=False)
class Problem:
    """The standardization, the null model, and the map from alpha to the L1 and L2 weights.

    It is immutable, so threads can solve it concurrently.
    """

    is_streaming: ClassVar[bool] = False  # if so, `data` and `design` hold only a sample

    data: ProblemData
    spec: ModelSpec
    penalty: FeaturePenalty
    design: DesignMatrix | GramDesign
    design_mean: FloatArray  # of the columns of `design`
    feature_variance: FloatArray
    feature_std: FloatArray
    min_standardized_std: float  # below 1 only without an intercept
    column_offset: FloatArray  # what standardization subtracts from each column of `data.X`
    columns: ColumnParameters
    is_included: BoolArray  # false for a constant feature and for an infinite penalty factor
    is_unpenalized: BoolArray
    null_model: NullModel
    target_shift: float | FloatArray  # is subtracted from the target, to avoid cancellation
    target_scale: float  # divides the L2 weight
    has_adaptive_weights: bool

    @staticmethod
    def from_moments(
        data: ProblemData, spec: ModelSpec, penalty: FeaturePenalty, moments: Moments
    ) -> Problem:
        """Return the least-squares problem that is solved on the Gram matrix of `moments`."""
        design = GramDesign(moments.compute_products(centered=spec.fit_intercept))
        return Problem.from_design(data, spec, penalty, design, moments.mean, moments.variance)

    @staticmethod
    def from_design(
        data: ProblemData,
        spec: ModelSpec,
        penalty: FeaturePenalty,
        design: DesignMatrix | GramDesign,
        mean: FloatArray,
        variance: FloatArray,
    ) -> Problem:
        """Standardize `design`. For a `GramDesign`, `mean` and `variance` end with the target's."""
        if isinstance(design, GramDesign):
            target_scaling = _scale_target(spec, mean[-1], variance[-1])
            mean = mean[:-1]
            variance = variance[:-1]
        else:
            target_scaling = _fit_null_model(data, spec)

        std = np.sqrt(variance)
        norm = std if spec.fit_intercept else np.hypot(std, mean)
        factor = penalty.penalty_factor
        is_included = ((norm > 0) & (factor < np.inf)) | penalty.bounds_exclude_zero
        norm = np.where(norm > 0, norm, 1.0)
        min_standardized_std = 1.0
        if not spec.fit_intercept:
            min_standardized_std = float((std / norm).min(where=std > 0, initial=1.0))
        penalty_scale = (np.where(std > 0, std, 1.0) if spec.standardize else 1.0) / norm

        column_offset = center = mean if spec.fit_intercept else np.zeros(len(mean))
        if isinstance(design, GramDesign):  # its products are centered already
            center = np.zeros(len(mean))
        elif design.shift.any():
            column_offset = center + design.shift

        columns = ColumnParameters(
            center=center,
            inverse_scale=is_included / norm,
            penalty_scale=penalty_scale,
            penalty_factor=factor,
            l1_scale=penalty.compute_l1_scale(factor, penalty_scale),
            lower=penalty.lower * norm if penalty.is_bounded else penalty.lower,
            upper=penalty.upper * norm if penalty.is_bounded else penalty.upper,
        )
        return Problem(
            data=data,
            spec=spec,
            penalty=penalty,
            design=design,
            design_mean=mean,
            feature_variance=variance,
            feature_std=std,
            min_standardized_std=min_standardized_std,
            column_offset=column_offset,
            columns=columns,
            is_included=is_included,
            is_unpenalized=is_included & (factor == 0),
            null_model=target_scaling.null_model,
            target_shift=target_scaling.shift,
            target_scale=target_scaling.scale,
            has_adaptive_weights=False,
        )

    @property
    def family(self) -> Family:
        """The family of `spec`."""
        return self.spec.family

    @property
    def feature_mean(self) -> FloatArray:
        """The weighted mean of each feature over the original rows."""
        mean = self.design_mean
        if not isinstance(self.design, GramDesign):
            mean = mean + self.design.shift
        return mean if self.data.original is None else mean + self.data.original.feature_shift

    @property
    def n_outputs(self) -> int:
        """The number of linear predictors of a row."""
        return self.spec.family.n_outputs

    @property
    def feature_count(self) -> int:
        """The number of columns of X."""
        return len(self.column_offset)

    @property
    def total_weight(self) -> float:
        """The sum of the training weights."""
        return self.data.total_weight

    @property
    def weight(self) -> FloatArray:
        """The training weights, scaled to sum to 1."""
        return self.data.normalized_weight

    @cached_property
    def target(self) -> FloatArray:
        """The target minus `target_shift`."""
        return self.data.target - self.target_shift

    @property
    def is_penalized(self) -> BoolArray:
        """For each feature, whether it is included and has a positive penalty factor."""
        return self.is_included & ~self.is_unpenalized

    @cached_property
    def coefficient_groups(self) -> IndexArray | None:
        """The (outputs, features) group index of each coefficient, or None without groups."""
        groups = self.penalty.groups
        is_joint = self.spec.joint and self.n_outputs > 1
        if groups is None and not is_joint:
            return None
        feature_count = self.feature_count
        if groups is None:
            groups = np.arange(feature_count)
        is_per_output = self.is_unpenalized if is_joint else np.ones(feature_count, bool)
        output_offsets = feature_count * np.arange(self.n_outputs)[:, None]
        return groups + np.where(is_per_output, output_offsets, 0)

    @property
    def tol(self) -> float:
        """The tolerance of the KKT check."""
        row_count, feature_count = self.data.X.shape
        if row_count * feature_count <= SMALL_PROBLEM_SIZE:
            return min(self.spec.tol, SMALL_PROBLEM_TOL)
        return self.spec.tol

    @property
    def min_penalty_weight(self) -> float:
        """A lower bound on the penalty of a standardized coefficient, for an alpha of 1."""
        scale = self.columns.penalty_scale
        min_factor = self.columns.penalty_factor.min(where=self.is_penalized, initial=1.0)
        return float(min_factor * scale.min(where=self.is_included, initial=scale.max()))

    def has_independent_targets(self, *, has_l1: bool = True) -> bool:
        """Return whether there are several targets, and no joint L1 term couples them."""
        return self.spec.family.has_multiple_targets and not (self.spec.joint and has_l1)

    def compute_l2_scale(self, features: IndexArray) -> FloatArray:
        """Return s such that the L2 penalty of the standardized coefficients b is |s * b|^2 / 2."""
        columns = self.columns
        return np.sqrt(columns.penalty_factor[features]) * columns.penalty_scale[features]

    def compute_penalty_weights(self, l1_ratio: float) -> tuple[float, float]:
        """Return the L1 and L2 weights for an alpha of 1."""
        scale = 1 / self.data.total_weight if self.spec.alpha_scale == "sum" else 1.0
        return scale * l1_ratio, scale * (1 - l1_ratio) / self.target_scale

    def replace_penalty(
        self, penalty_factor: FloatArray, penalty_scale: FloatArray | None = None
    ) -> Self:
        """Return a copy with other penalty factors, which must be 0 for the same features."""
        if penalty_scale is None:
            penalty_scale = self.columns.penalty_scale
        columns = self.columns._replace(
            penalty_factor=penalty_factor,
            penalty_scale=penalty_scale,
            l1_scale=self.penalty.compute_l1_scale(penalty_factor, penalty_scale),
        )
        return replace(self, columns=columns)

    def map_reduce[T](self, function: Callable[[ProblemData], T], merge: Merge[T]) -> T:
        """Apply `function` to all training rows. In memory they are one batch."""
        return function(self.data)


def _fit_null_model(data: ProblemData, spec: ModelSpec) -> _TargetScaling:
    """Fit the null model. With the identity link, its intercept becomes the target's shift."""
    family = spec.family
    rows = data.target, data.normalized_weight, data.offset
    if not family.has_identity_link:
        return _TargetScaling(family.fit_null_model(*rows, spec.fit_intercept), 0.0, 1.0)
    mean_model = GAUSSIAN.fit_null_model(*rows, fit_intercept=True)
    scaling = _scale_target(spec, mean_model.intercept, 2 * mean_model.loss)
    if family.is_least_squares:
        return scaling
    null_model = family.fit_null_model(*rows, spec.fit_intercept)
    return _TargetScaling(null_model._replace(intercept=0.0), null_model.intercept, scaling.scale)


def _scale_target(spec: ModelSpec, mean: float | FloatArray, variance: float) -> _TargetScaling:
    """Return the scaling for least squares. `variance` is summed over the targets."""
    if spec.fit_intercept:
        shift = mean
        mean_square = variance
    else:
        shift = 0.0
        mean_square = variance + float(np.dot(mean, mean))
    scale = 1.0
    if spec.standardize and spec.alpha_scale == "mean":
        scale = (variance / spec.family.n_outputs) ** 0.5 or 1.0
    return _TargetScaling(NullModel(0.0, 0.5 * mean_square, mean_square**0.5, 1.0), shift, scale)
