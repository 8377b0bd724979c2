"""The `scoring` parameter, and the scores of the folds' solutions on their held-out rows."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
lazy import sklearn.metrics

from riata.data.batch import Batch
from riata.data.dataset import Dataset, FoldProblem, add_optional
from riata.data.in_memory import InMemoryDataset
from riata.data.streaming.partitions import RowValues
from riata.families import STRATUM_COLUMN, Family
from riata.metrics import get_deviance_metric
from riata.metrics.accumulators import (
    AUC,
    Accuracy,
    Deviance,
    LogLoss,
    MeanSquaredError,
    Metric,
    RSquared,
    WeightedSum,
)
from riata.metrics.survival import Concordance, compute_concordance
from riata.models.mixins import Classifier, LinearModel, Regressor, SurvivalModel
from riata.models.predictor import InputSchema, LinearPredictor
from riata.solvers.moments import CancellationError, Moments
from riata.solvers.solution import PathSolution
from riata.utils.arrays import EPSILON
from riata.utils.exceptions import InvalidParameterError
from riata.utils.formatting import suggest_closest_name
from riata.utils.parallel import Executor
from riata.utils.typing import FeatureInput, FloatArray, IndexArray
from riata.utils.validation import validate_choice

MIN_FOLD_ROW_COUNT = 5  # on fewer rows, a ratio such as R squared is dominated by its denominator
JACKKNIFE_BLOCK_COUNT = 10

# The scorings that are weighted means over rows, and so can be computed batch by batch.
STREAMING_SCORINGS = (
    "deviance",
    "neg_log_loss",
    "neg_brier_score",
    "accuracy",
    "top_k_accuracy",
    "neg_mean_absolute_error",
    "neg_mean_absolute_percentage_error",
    "neg_mean_gamma_deviance",
    "neg_mean_poisson_deviance",
    "neg_mean_squared_error",
    "neg_mean_squared_log_error",
)
# The scorings of the form 1 - loss / (the loss of a constant).
RELATIVE_SCORINGS = (
    "r2",
    "explained_variance",
    "d2_absolute_error_score",
    "d2_brier_score",
    "d2_log_loss_score",
)


class NegatedMetric[S](Metric[S]):
    """A loss as scikit-learn's "neg_" scorers report it."""

    higher_is_better = True

    def __init__(self, metric: Metric[S]) -> None:
        self._metric = metric
        self.supports_moments = metric.supports_moments
        self.is_row_mean = metric.is_row_mean
        self.may_tie = metric.may_tie

    def accumulate(
        self, batch: Batch, rows: IndexArray, solution: PathSolution, executor: Executor
    ) -> S:
        return self._metric.accumulate(batch, rows, solution, executor)

    def accumulate_moments(self, moments: Moments, coefs: FloatArray, intercepts: FloatArray) -> S:
        return self._metric.accumulate_moments(moments, coefs, intercepts)

    def finalize(self, accumulator: S) -> FloatArray:
        return -self._metric.finalize(accumulator)


class ScorerMetric(Metric[WeightedSum]):
    """A scikit-learn scorer. Merging is valid only for one that is a mean over rows."""

    higher_is_better = True

    def __init__(self, scorer: Callable[..., float]) -> None:
        self._scorer = scorer

    def accumulate(
        self, batch: Batch, rows: IndexArray, solution: PathSolution, executor: Executor
    ) -> WeightedSum:
        linear_predictors = batch.compute_linear_predictors(rows, solution)
        scores = self._call_scorer(batch, rows, linear_predictors, solution, executor)
        weight = batch.sample_weight[rows].sum()
        return WeightedSum(scores * weight, weight)

    def finalize(self, accumulator: WeightedSum) -> FloatArray:
        return accumulator.totals / accumulator.weight

    def supports_pooling(self, batch: Batch, rows: IndexArray) -> bool:
        """Call the scorer once, to find out whether it needs only the predictions of `rows`."""
        outputs = (batch.family.n_outputs,) if batch.family.n_outputs > 1 else ()
        try:
            self.evaluate_pooled(batch, rows, np.ones((1, *outputs, len(rows))))
        except _CoefficientsUnavailableError:
            return False
        return True

    def evaluate_pooled(
        self, batch: Batch, rows: IndexArray, linear_predictors: FloatArray
    ) -> FloatArray:
        return self._call_scorer(batch, rows, linear_predictors)

    def _call_scorer(
        self,
        batch: Batch,
        rows: IndexArray,
        linear_predictors: FloatArray,
        solution: PathSolution | None = None,
        executor: Executor | None = None,
    ) -> FloatArray:
        X = batch.take_input_rows(rows)
        y = batch.target_encoder.inverse_transform(batch.y[rows])
        estimator_class: type[LinearModel] = Regressor
        if batch.family.is_classification:
            estimator_class = Classifier
        elif batch.family.is_survival:
            estimator_class = SurvivalModel
            y = y[:, :STRATUM_COLUMN]
        keywords = {"sample_weight": batch.sample_weight[rows]} if batch.is_weighted else {}
        offset = None if batch.offset is None else batch.offset[rows]
        target_encoder = replace(batch.target_encoder, strata=None)  # a scorer passes none
        schema = InputSchema(batch.feature_encoder, target_encoder, offset is not None)
        scores = np.empty(len(linear_predictors))
        for index, linear_predictor in enumerate(linear_predictors):
            if executor is not None:
                executor.check_cancelled()
            model = None if solution is None else solution.take(np.array([index]))
            estimator = estimator_class()
            estimator.fitted_model_ = _HeldOutPredictor(
                schema, model, X, offset, linear_predictor.T
            )
            scores[index] = self._scorer(estimator, X, y, **keywords)
        return scores


class NamedScorerMetric(ScorerMetric):
    """One of scikit-learn's named scorers. It gets class indices, so `classes_[1]` is positive."""

    def __init__(self, name: str, class_count: int) -> None:
        super().__init__(_create_named_scorer(name, class_count))
        self.is_row_mean = name in STREAMING_SCORINGS
        self._is_relative = name in RELATIVE_SCORINGS

    def supports_pooling(self, batch: Batch, rows: IndexArray) -> bool:
        return True

    def _call_scorer(
        self,
        batch: Batch,
        rows: IndexArray,
        linear_predictors: FloatArray,
        solution: PathSolution | None = None,
        executor: Executor | None = None,
    ) -> FloatArray:
        family = batch.family
        if family.is_classification:
            classes = np.arange(batch.target_encoder.class_count)
            batch = replace(batch, target_encoder=replace(batch.target_encoder, classes=classes))
        call_scorer = partial(super()._call_scorer, rows=rows, executor=executor)
        if batch.offset is None or not self._is_relative:
            return call_scorer(batch, linear_predictors=linear_predictors)

        # The scorer compares with a constant, but the null model keeps the offset.
        offset = batch.offset[rows]
        if family.has_identity_link:
            batch = replace(batch, y=(batch.y.T - batch.offset).T)
            return call_scorer(batch, linear_predictors=linear_predictors - offset)
        weight = batch.sample_weight[rows] / batch.sample_weight[rows].sum()
        null_model = family.fit_null_model(batch.y[rows], weight, offset, fit_intercept=True)
        [null_score] = call_scorer(batch, linear_predictors=(offset + null_model.intercept)[None])
        scores = call_scorer(batch, linear_predictors=linear_predictors)
        return np.asarray((scores - null_score) / (1 - null_score))


class _CoefficientsUnavailableError(RuntimeError):
    """A scorer needs a model's coefficients, but its predictions come from several models."""


class _HeldOutPredictor(LinearPredictor):
    """A model that knows the rows that a scorer will pass, since a scorer passes no offset."""

    def __init__(
        self,
        training: InputSchema,
        model: PathSolution | None,  # None for pooled predictions
        X: FeatureInput,
        offset: FloatArray | None,
        linear_predictor: FloatArray,
    ) -> None:
        object.__setattr__(self, "training", training)
        self._model = model
        self._X = X
        self._offset = offset
        self._linear_predictor = linear_predictor

    @property
    def coef(self) -> FloatArray:
        [coef] = self._get_model().to_dense(self.training.feature_encoder.feature_count)
        return np.asarray(coef)

    @property
    def intercept(self) -> FloatArray:
        return np.array(self._get_model().intercepts[0])

    def compute_linear_predictor(
        self,
        X: FeatureInput,
        offset: RowValues = None,
        model_name: str = "The model",
        *,
        check_rows: bool = False,
    ) -> FloatArray:
        offset = self._offset if offset is None else offset
        if X is self._X and offset is self._offset:
            return self._linear_predictor.copy()
        return super().compute_linear_predictor(X, offset, model_name, check_rows=False)

    def compute_scores(self, *arguments: Any, **keywords: Any) -> dict[str, float]:
        if keywords.get("offset") is None:
            keywords["offset"] = self._offset
        return super().compute_scores(*arguments, **keywords)

    def _get_model(self) -> PathSolution:
        if self._model is None:
            raise _CoefficientsUnavailableError
        return self._model


class PooledScores(NamedTuple):
    """The score of each model on the held-out rows of all folds together."""

    scores: FloatArray
    standard_errors: FloatArray


class FoldPool(NamedTuple):
    """The held-out rows of all folds, for a metric that is degenerate on those of one."""

    batch: Batch
    fold_rows: list[IndexArray]

    def score_predictors(
        self, metric: Metric, fold_predictors: Sequence[FloatArray], executor: Executor
    ) -> PooledScores:
        """Score the folds' linear predictors. The jackknife deletes blocks of whole folds."""
        rows = np.concatenate(self.fold_rows)
        predictors = np.concatenate(fold_predictors, axis=-1)
        scores = metric.evaluate_pooled(self.batch, rows, predictors)
        block_count = min(len(self.fold_rows), JACKKNIFE_BLOCK_COUNT)
        fold_blocks = np.arange(len(self.fold_rows)) % block_count
        row_blocks = np.repeat(fold_blocks, list(map(len, self.fold_rows)))
        replicates = []
        for block in range(block_count):
            executor.check_cancelled()
            is_kept = row_blocks != block
            if not _are_rows_degenerate(self.batch, rows[is_kept]):
                kept_predictors = predictors[..., is_kept]
                replicates.append(
                    metric.evaluate_pooled(self.batch, rows[is_kept], kept_predictors)
                )
        if not replicates:
            return PooledScores(scores, np.zeros(len(scores)))
        return PooledScores(scores, np.sqrt(block_count - 1) * np.std(replicates, axis=0))


def create_fold_pool(metric: Metric, dataset: Dataset, folds: Sequence[int]) -> FoldPool | None:
    """Return the pool of the held-out rows of `folds`, or None to score each fold separately."""
    if metric.is_row_mean or not folds:
        return None
    assert isinstance(dataset, InMemoryDataset)  # streamed data accepts only row means
    batch = dataset.batch
    fold_rows = [replace(batch, fold=fold).get_held_out_rows() for fold in folds]
    is_degenerate = any(_are_rows_degenerate(batch, rows) for rows in fold_rows)
    if is_degenerate and metric.supports_pooling(batch, np.concatenate(fold_rows)):
        return FoldPool(batch, fold_rows)
    return None


def create_metric(scoring: object, dataset: Dataset) -> Metric:
    """Validate `scoring`, and return its metric."""
    family = dataset.spec.family
    if dataset.is_streaming and scoring not in STREAMING_SCORINGS:
        raise InvalidParameterError(
            f"For streamed data, scoring must be a mean over rows, not {scoring!r}: one of "
            f"{', '.join(STREAMING_SCORINGS)}.",
            "scoring",
        )
    if callable(scoring):
        for name in RELATIVE_SCORINGS if dataset.has_offset else ():
            if repr(scoring) == repr(sklearn.metrics.get_scorer(name)):  # scorers have no __eq__
                return NamedScorerMetric(name, dataset.target_encoder.class_count)
        return ScorerMetric(scoring)
    metrics = _get_native_metrics(family)
    if family.is_survival:
        return metrics[validate_choice(scoring, "scoring", metrics)]
    if isinstance(scoring, str) and scoring in metrics:
        return metrics[scoring]
    names = ["deviance", *sklearn.metrics.get_scorer_names()]
    if scoring not in names:
        raise InvalidParameterError(
            f'scoring must be "deviance" or a scikit-learn scorer, not {scoring!r}.'
            + suggest_closest_name(scoring, names),
            "scoring",
        )
    return NamedScorerMetric(str(scoring), dataset.target_encoder.class_count)


def score_fold(
    metric: Metric, fold: FoldProblem, solution: PathSolution, executor: Executor
) -> FloatArray:
    """Return the score of each model of `solution` on the rows that `fold` holds out."""
    if solution.held_out_residuals is not None:
        assert isinstance(metric, Deviance)
        assert fold.batch is not None
        weight = fold.batch.sample_weight[fold.batch.get_held_out_rows()]
        return metric.evaluate_residuals(solution.held_out_residuals, weight)
    if metric.supports_moments and fold.held_out_moments is not None:
        coefs = solution.to_dense(fold.dataset.feature_encoder.feature_count)
        with suppress(CancellationError):
            moments = fold.held_out_moments
            return metric.finalize(metric.accumulate_moments(moments, coefs, solution.intercepts))
    accumulate = partial(_accumulate_held_out_rows, metric, solution, executor)
    return metric.finalize(fold.dataset.map_reduce(accumulate, add_optional))


def compute_training_deviance(
    dataset: Dataset, solution: PathSolution, executor: Executor
) -> FloatArray:
    """Return the mean deviance of each model of `solution`, under the training weights."""
    metric: Metric = get_deviance_metric(dataset.spec.family)
    accumulate = partial(_accumulate_training_rows, metric, solution, executor)
    return metric.finalize(dataset.map_reduce(accumulate, add_optional))


def _get_native_metrics(family: Family) -> dict[str, Metric]:
    """Return the scorings that need no scikit-learn scorer, which is called once per alpha."""
    metrics: dict[str, Metric] = {"deviance": get_deviance_metric(family)}
    if family.is_survival:
        metrics["concordance"] = Concordance()
    elif family.is_classification:
        metrics["accuracy"] = Accuracy()
        # scikit-learn clips probabilities at the machine epsilon.
        metrics["neg_log_loss"] = NegatedMetric(LogLoss(max_loss=-np.log(EPSILON)))
        if family.n_outputs == 1:
            metrics["roc_auc"] = AUC()
    else:
        metrics["r2"] = RSquared(force_finite=True)
        metrics["neg_mean_squared_error"] = NegatedMetric(MeanSquaredError())
    return metrics


def _create_named_scorer(name: str, class_count: int) -> Callable[..., float]:
    """Return scikit-learn's scorer, with the options that define it where a class is absent."""
    metrics = sklearn.metrics
    labels = np.arange(class_count)
    match name.split("_"):
        case ["precision" | "recall" | "f1" | "jaccard" as base, *suffix]:
            # The null model predicts one class, which leaves the others without a precision.
            function = getattr(metrics, f"{base}_score")
            average = suffix[0] if suffix else "binary"
            scorer = metrics.make_scorer(function, average=average, zero_division=0)
        case ["neg", "brier", "score"]:
            scorer = metrics.make_scorer(
                metrics.brier_score_loss,
                response_method="predict_proba",
                greater_is_better=False,
                labels=labels,
            )
        case ["top", "k", "accuracy"]:
            scorer = metrics.make_scorer(
                metrics.top_k_accuracy_score, response_method="decision_function", labels=labels
            )
        case _:
            scorer = metrics.get_scorer(name)
    return cast(Callable[..., float], scorer)


def _are_rows_degenerate(batch: Batch, rows: IndexArray) -> bool:
    """Return whether `rows` are too few or too uniform for a metric that compares them."""
    if len(rows) < MIN_FOLD_ROW_COUNT:
        return True
    target = batch.y[rows]
    if batch.family.is_classification:
        return len(np.unique(target)) < batch.target_encoder.class_count
    if batch.family.is_survival:
        risk = np.zeros(len(rows))
        return bool(np.isnan(compute_concordance(target, risk, batch.sample_weight[rows])))
    return not np.ptp(target, axis=0).all()


def _accumulate_held_out_rows[S](
    metric: Metric[S], solution: PathSolution, executor: Executor, batch: Batch
) -> S | None:
    rows = batch.get_held_out_rows()
    return metric.accumulate(batch, rows, solution, executor) if len(rows) else None


def _accumulate_training_rows[S](
    metric: Metric[S], solution: PathSolution, executor: Executor, batch: Batch
) -> S | None:
    rows = np.flatnonzero(batch.training_weight)
    batch = replace(batch, sample_weight=batch.training_weight)
    return metric.accumulate(batch, rows, solution, executor) if len(rows) else None
