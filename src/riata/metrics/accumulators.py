"""The `Metric` interface, and the metrics for regression and classification."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import log_expit, log_softmax

from riata.data.batch import Batch
from riata.families import GAUSSIAN, Family
from riata.solvers.moments import Moments
from riata.solvers.solution import PathSolution
from riata.utils.arrays import sum_by_group
from riata.utils.parallel import Executor
from riata.utils.typing import BoolArray, FloatArray, IndexArray

# An accumulator that keeps rows is exact up to this count. Beyond it, merging bins them.
MAX_ACCUMULATED_ROWS = 2**16
MERGED_BIN_COUNT = 2**15


class Predictions(NamedTuple):
    """The linear predictors of one or more models on the same rows, offset included."""

    family: Family
    target: FloatArray  # as `TargetEncoder` encodes it
    weight: FloatArray
    linear_predictors: FloatArray  # (models, rows), or (models, outputs, rows)
    offset: FloatArray | None = None  # the null model keeps it

    @classmethod
    def from_batch(cls, batch: Batch, rows: IndexArray, linear_predictors: FloatArray) -> Self:
        """Return `linear_predictors` with the data of `rows` of `batch`."""
        offset = None if batch.offset is None else batch.offset[rows]
        weight = batch.sample_weight[rows]
        return cls(batch.family, batch.y[rows], weight, linear_predictors, offset)


class Metric[S = Any](ABC):
    """A score for each model. Its accumulators, of type S, merge across rows with `+`."""

    higher_is_better = False
    supports_moments = False
    is_row_mean = False  # if so, any one row defines it
    may_tie = True  # whether models with different predictions can have the same score

    @abstractmethod
    def accumulate(
        self, batch: Batch, rows: IndexArray, solution: PathSolution, executor: Executor
    ) -> S:
        """Return the accumulator of each model of `solution` on `rows` of `batch`."""

    @abstractmethod
    def finalize(self, accumulator: S) -> FloatArray:
        """Return the score of each model, or NaN where it is undefined."""

    def accumulate_moments(self, moments: Moments, coefs: FloatArray, intercepts: FloatArray) -> S:
        """Return the accumulator of least-squares models on the rows that `moments` describes.

        `coefs` has the shape (models, features), or (models, targets, features). This raises
        `CancellationError` if the moments are too imprecise.
        """
        raise NotImplementedError

    def supports_pooling(self, batch: Batch, rows: IndexArray) -> bool:
        """Return whether `evaluate_pooled` can score `rows` of `batch`."""
        return False

    def evaluate_pooled(
        self, batch: Batch, rows: IndexArray, linear_predictors: FloatArray
    ) -> FloatArray:
        """Return the score of each set of linear predictors, which come from several folds."""
        raise NotImplementedError


class PredictionMetric[S = Any](Metric[S]):
    """A metric that depends on the models only through their linear predictors."""

    allows_unknown_classes: ClassVar[bool] = False  # which the target encodes as -1

    @abstractmethod
    def accumulate_predictions(self, predictions: Predictions) -> S:
        """Return the accumulator of `predictions`."""

    def accumulate(
        self, batch: Batch, rows: IndexArray, solution: PathSolution, executor: Executor
    ) -> S:
        accumulators = (
            self.accumulate_predictions(Predictions.from_batch(batch, block, predictors))
            for block, predictors in batch.iter_linear_predictors(rows, solution)
        )
        return reduce(add, accumulators)

    def evaluate(self, predictions: Predictions) -> FloatArray:
        """Return the score of each model, on rows that are all in `predictions`."""
        return self.finalize(self.accumulate_predictions(predictions))

    def supports_pooling(self, batch: Batch, rows: IndexArray) -> bool:
        return True

    def evaluate_pooled(
        self, batch: Batch, rows: IndexArray, linear_predictors: FloatArray
    ) -> FloatArray:
        return self.evaluate(Predictions.from_batch(batch, rows, linear_predictors))


@dataclass(frozen=True, eq=False)
class WeightedSum:
    """The accumulator of a weighted mean over rows."""

    totals: FloatArray  # one for each model
    weight: float

    def __add__(self, other: WeightedSum) -> WeightedSum:
        return WeightedSum(self.totals + other.totals, self.weight + other.weight)


class RowMeanMetric(PredictionMetric[WeightedSum]):
    """A weighted mean over rows."""

    is_row_mean = True

    @abstractmethod
    def sum_rows(self, predictions: Predictions) -> FloatArray:
        """Return each model's weighted sum over the rows."""

    def accumulate_predictions(self, predictions: Predictions) -> WeightedSum:
        return WeightedSum(self.sum_rows(predictions), predictions.weight.sum())

    def finalize(self, accumulator: WeightedSum) -> FloatArray:
        return accumulator.totals / accumulator.weight


class Deviance(RowMeanMetric):
    """The mean deviance. For least squares it is the squared error, summed over the targets."""

    supports_moments = True
    may_tie = False

    def sum_rows(self, predictions: Predictions) -> FloatArray:
        family, target, weight, linear_predictors, _ = predictions
        return 2 * family.evaluate_loss(target, weight, linear_predictors).losses

    def accumulate_moments(
        self, moments: Moments, coefs: FloatArray, intercepts: FloatArray
    ) -> WeightedSum:
        errors = _compute_moment_errors(moments, coefs, intercepts).sum(axis=1)
        return WeightedSum(errors * moments.total_weight, moments.total_weight)

    def evaluate_residuals(self, residuals: FloatArray, weight: FloatArray | None) -> FloatArray:
        """Return the least-squares deviance over the last axis, or that of each residual."""
        return residuals**2 if weight is None else np.average(residuals**2, -1, weight)


class MeanSquaredError(RowMeanMetric):
    """The squared error of the expected response, averaged over the targets."""

    supports_moments = True
    may_tie = False

    def sum_rows(self, predictions: Predictions) -> FloatArray:
        return _sum_squared_errors(predictions).mean(axis=1)

    def accumulate_moments(
        self, moments: Moments, coefs: FloatArray, intercepts: FloatArray
    ) -> WeightedSum:
        errors = _compute_moment_errors(moments, coefs, intercepts).mean(axis=1)
        return WeightedSum(errors * moments.total_weight, moments.total_weight)


class RootMeanSquaredError(MeanSquaredError):
    """The square root of `MeanSquaredError`."""

    is_row_mean = False

    def finalize(self, accumulator: WeightedSum) -> FloatArray:
        return np.sqrt(super().finalize(accumulator))


class NullModelRows(NamedTuple):
    """The data of a model without features."""

    target: FloatArray  # (rows, targets)
    weight: FloatArray
    offset: FloatArray

    def concatenate(self, other: NullModelRows) -> NullModelRows:
        """Return these rows followed by `other`."""
        return NullModelRows(*map(np.concatenate, zip(self, other, strict=True)))

    def compress(self) -> NullModelRows:
        """Replace the rows in each bin of the offset by their weighted mean.

        A deviance is linear in the target, up to a constant. So this changes it by the same amount
        for every intercept: exactly if a bin has one offset, and otherwise to second order.
        """
        target, weight, offset = self
        total_weight = weight.sum()
        offset_range = np.ptp(offset)
        if not offset_range:
            mean_model = GAUSSIAN.fit_null_model(
                target, weight / total_weight, offset, fit_intercept=True
            )
            mean = np.reshape(mean_model.intercept, (1, -1))
            return NullModelRows(mean, np.array([total_weight]), offset[:1].copy())
        bins = ((offset - offset.min()) / offset_range * MERGED_BIN_COUNT).astype(np.intp)
        sums = np.array([np.bincount(bins, weight * column) for column in (offset, *target.T)])
        bin_weight = np.bincount(bins, weight)
        means = sums[:, bin_weight > 0] / bin_weight[bin_weight > 0]
        return NullModelRows(means[1:].T, bin_weight[bin_weight > 0], means[0])


@dataclass(frozen=True, eq=False)
class DevianceDecomposition:
    """The accumulator of `DSquared`. The null deviance is `within` plus that of `rows`."""

    metric: DSquared
    family: Family  # of the null model
    residual: FloatArray  # (models, targets): weighted sums
    within: FloatArray  # (targets,): the null deviance that compression has removed from `rows`
    rows: NullModelRows
    has_several_rows: bool = True

    def __add__(self, other: DevianceDecomposition) -> DevianceDecomposition:
        merged = DevianceDecomposition(
            self.metric,
            self.family,
            self.residual + other.residual,
            self.within + other.within,
            self.rows.concatenate(other.rows),
        )
        return merged.compress() if len(merged.rows.weight) > MAX_ACCUMULATED_ROWS else merged

    def sum_null_deviances(self) -> FloatArray:
        """Return the null model's weighted sum of deviances for each target."""
        return self.within + self.metric.sum_null_deviances(self.family, self.rows)

    def compress(self) -> DevianceDecomposition:
        """Return the same decomposition with fewer rows."""
        rows = self.rows.compress()
        within = self.sum_null_deviances() - self.metric.sum_null_deviances(self.family, rows)
        return replace(self, within=within, rows=rows)


class DSquared(PredictionMetric[DevianceDecomposition]):
    """The fraction of the null model's deviance that a model explains, by `family`.

    The null model has the offset, and the intercept that fits the scored rows best. The score is
    averaged over the targets, and is NaN if the null model is exact. With `force_finite`, it is
    then 1 for exact predictions and 0 for others, as in scikit-learn.
    """

    higher_is_better = True
    may_tie = False

    def __init__(self, family: Family, *, force_finite: bool = False) -> None:
        self._family = family
        self._force_finite = force_finite

    def accumulate_predictions(self, predictions: Predictions) -> DevianceDecomposition:
        family, target, weight, _, offset = predictions
        targets = target.reshape(len(weight), -1)
        if offset is not None and family.has_identity_link:
            targets = targets - offset[:, None]
            offset = None
        rows = NullModelRows(targets, weight, np.zeros(len(weight)) if offset is None else offset)
        accumulator = DevianceDecomposition(
            self,
            self._family if offset is None else family,
            self._sum_residual_deviances(predictions),
            np.zeros(targets.shape[1]),
            rows,
            has_several_rows=len(weight) > 1,
        )
        return accumulator.compress() if offset is None else accumulator

    def finalize(self, accumulator: DevianceDecomposition) -> FloatArray:
        null = accumulator.sum_null_deviances()
        residual = accumulator.residual
        scores = np.full(residual.shape, np.nan)
        if self._force_finite and accumulator.has_several_rows:
            scores = np.where(residual == 0, 1.0, 0.0)
        scores[:, null > 0] = 1 - residual[:, null > 0] / null[null > 0]
        return scores.mean(axis=1)

    def sum_null_deviances(self, family: Family, rows: NullModelRows) -> FloatArray:
        """Fit the null model of `family` to each target, and return its weighted sum."""
        total_weight = rows.weight.sum()
        weight = rows.weight / total_weight
        has_constant_offset = not np.ptp(rows.offset)
        deviances = np.zeros(rows.target.shape[1])
        for index, target in enumerate(np.ascontiguousarray(rows.target.T)):
            if (has_constant_offset and not np.ptp(target)) or not weight @ np.abs(target):
                continue  # the null model is exact, and its intercept may be infinite
            null_model = family.fit_null_model(target, weight, rows.offset, fit_intercept=True)
            if family == self._family:
                deviances[index] = 2 * null_model.loss
            else:
                predictors = (rows.offset + null_model.intercept)[None]
                predictions = Predictions(family, target, weight, predictors)
                deviances[index] = self._sum_residual_deviances(predictions).item()
        return total_weight * deviances

    def _sum_residual_deviances(self, predictions: Predictions) -> FloatArray:
        return Deviance().sum_rows(predictions)[:, None]


class RSquared(DSquared):
    """`DSquared` for the squared error of the expected response."""

    def __init__(self, *, force_finite: bool = False) -> None:
        super().__init__(GAUSSIAN, force_finite=force_finite)
        self.supports_moments = not force_finite  # moments cannot show that a fit is exact

    def accumulate_moments(
        self, moments: Moments, coefs: FloatArray, intercepts: FloatArray
    ) -> DevianceDecomposition:
        targets = slice(coefs.shape[-1], None)  # the offset is subtracted from them
        weight = moments.total_weight
        return DevianceDecomposition(
            self,
            GAUSSIAN,
            weight * _compute_moment_errors(moments, coefs, intercepts),
            weight * moments.variance[targets],
            NullModelRows(moments.mean[None, targets], np.array([weight]), np.zeros(1)),
        )

    def _sum_residual_deviances(self, predictions: Predictions) -> FloatArray:
        return _sum_squared_errors(predictions)


class LogLoss(RowMeanMetric):
    """The mean negative log probability of the true class, with each term at most `max_loss`."""

    may_tie = False

    def __init__(self, max_loss: float = np.inf) -> None:
        self._max_loss = max_loss

    def sum_rows(self, predictions: Predictions) -> FloatArray:
        _, target, weight, linear_predictors, _ = predictions
        if linear_predictors.ndim == 2:
            log_probabilities = log_expit((2 * target - 1) * linear_predictors)
        else:
            rows = np.arange(len(target))
            log_probabilities = log_softmax(linear_predictors, axis=1)[:, target.astype(int), rows]
        return np.minimum(-log_probabilities, self._max_loss) @ weight


class Accuracy(RowMeanMetric):
    """The fraction of rows whose most probable class is the true one."""

    higher_is_better = True
    allows_unknown_classes = True

    def sum_rows(self, predictions: Predictions) -> FloatArray:
        _, target, weight, linear_predictors, _ = predictions
        is_binary = linear_predictors.ndim == 2
        predicted = linear_predictors > 0 if is_binary else linear_predictors.argmax(axis=1)
        # Unlike BLAS, this sums all models in one order, so equal predictions tie exactly.
        return ((predicted == target) * weight).sum(axis=1)


class ScoreHistogram(NamedTuple):
    """Ascending distinct scores, and the weight of the negative and the positive rows at each."""

    scores: FloatArray
    negative_weights: FloatArray
    positive_weights: FloatArray

    @classmethod
    def from_rows(cls, scores: FloatArray, is_positive: BoolArray, weight: FloatArray) -> Self:
        """Return the histogram of one score for each row."""
        return cls.from_weights(scores, weight * ~is_positive, weight * is_positive)

    @classmethod
    def from_weights(cls, scores: FloatArray, negative: FloatArray, positive: FloatArray) -> Self:
        """Return the histogram of scores that may repeat."""
        distinct, indices = np.unique(scores, return_inverse=True)
        count = len(distinct)
        return cls(
            distinct, sum_by_group(indices, negative, count), sum_by_group(indices, positive, count)
        )

    def compress(self) -> ScoreHistogram:
        """Merge adjacent scores into bins of equal weight, whatever the scale of the scores."""
        scores, negative, positive = self
        weight = negative + positive
        cumulative_weight = np.cumsum(weight)
        bins = (cumulative_weight / cumulative_weight[-1] * MERGED_BIN_COUNT).astype(np.intp)
        # A bin takes the score at the middle of its weight, so a frequent score stays exact.
        starts = np.flatnonzero(np.diff(bins, prepend=-1))
        negative = np.add.reduceat(negative, starts)
        positive = np.add.reduceat(positive, starts)
        middles = cumulative_weight[starts] - weight[starts] + (negative + positive) / 2
        indices = np.minimum(cumulative_weight.searchsorted(middles), len(scores) - 1)
        return ScoreHistogram(scores[indices], negative, positive)

    def compute_auc(self) -> float:
        """Return the area under the ROC curve, or NaN if there is only one class."""
        _, negative, positive = self
        if not (negative.any() and positive.any()):
            return np.nan
        negative_below = np.cumsum(negative) - negative / 2
        return float(positive @ negative_below / (positive.sum() * negative.sum()))


@dataclass(frozen=True, eq=False)
class ScoreHistograms:
    """The accumulator of `AUC`. Merging bins the scores if there are too many."""

    by_model: list[ScoreHistogram]

    def __add__(self, other: ScoreHistograms) -> ScoreHistograms:
        merged = []
        for pair in zip(self.by_model, other.by_model, strict=True):
            histogram = ScoreHistogram.from_weights(*np.hstack(pair))
            is_too_long = len(histogram.scores) > MAX_ACCUMULATED_ROWS
            merged.append(histogram.compress() if is_too_long else histogram)
        return ScoreHistograms(merged)


class AUC(PredictionMetric[ScoreHistograms]):
    """The area under the ROC curve of a binary classifier."""

    higher_is_better = True

    def accumulate(
        self, batch: Batch, rows: IndexArray, solution: PathSolution, executor: Executor
    ) -> ScoreHistograms:
        """Take all rows at once, because merging could bin their scores."""
        return self.accumulate_predictions(compute_predictions(batch, rows, solution))

    def accumulate_predictions(self, predictions: Predictions) -> ScoreHistograms:
        _, target, weight, linear_predictors, _ = predictions
        return ScoreHistograms(
            [ScoreHistogram.from_rows(scores, target == 1, weight) for scores in linear_predictors]
        )

    def finalize(self, accumulator: ScoreHistograms) -> FloatArray:
        return np.array([histogram.compute_auc() for histogram in accumulator.by_model])


def compute_predictions(batch: Batch, rows: IndexArray, solution: PathSolution) -> Predictions:
    """Return the predictions of each model of `solution` on `rows` of `batch`."""
    return Predictions.from_batch(batch, rows, batch.compute_linear_predictors(rows, solution))


def compute_majority_accuracy(predictions: Predictions) -> float:
    """Return the accuracy of always predicting the class with the largest weight."""
    class_weights = np.bincount(predictions.target.astype(np.intp), predictions.weight)
    return float(class_weights.max() / predictions.weight.sum())


def _sum_squared_errors(predictions: Predictions) -> FloatArray:
    """Return the weighted sums, with the shape (models, targets)."""
    family, target, weight, linear_predictors, _ = predictions
    errors = (target.T - family.apply_inverse_link(linear_predictors)) ** 2
    return (errors @ weight).reshape(len(linear_predictors), -1)


def _compute_moment_errors(
    moments: Moments, coefs: FloatArray, intercepts: FloatArray
) -> FloatArray:
    """Return the mean squared errors, with the shape (models, targets)."""
    if coefs.ndim == 2:
        return moments.compute_mean_squared_errors(coefs, intercepts)[:, None]
    errors = [
        moments.compute_mean_squared_errors(coefs[:, target], intercepts[:, target], target)
        for target in range(coefs.shape[1])
    ]
    return np.column_stack(errors)
