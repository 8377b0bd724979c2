"""Coefficients with the encoders that apply them to new rows, and their scores on such rows."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riata.data.row_order import validate_alignment
from riata.data.splitting import PositionalSplit
from riata.data.streaming.partitions import PartitionedData, Pass, RawBatch, RowValues
from riata.families import STRATUM_COLUMN, Family
from riata.metrics import get_default_metrics
from riata.metrics.accumulators import PredictionMetric, Predictions
from riata.preprocessing import FeatureEncoder
from riata.preprocessing.data_checks import PredictionChecker
from riata.preprocessing.frame import reading_partition
from riata.preprocessing.target import TargetEncoder
from riata.preprocessing.validation import (
    is_dask_collection,
    validate_offset,
    validate_sample_weight,
)
from riata.solvers.moments import CancellationError
from riata.utils.exceptions import InvalidDataError, InvalidParameterError
from riata.utils.parallel import Executor
from riata.utils.typing import FeatureInput, FloatArray, IndexArray
lazy from riata.data.streaming.dask import map_partitions, partition_collection
lazy from riata.data.streaming.fold_moments import FoldMoments

type Metrics = Mapping[str, PredictionMetric]


@dataclass(frozen=True, eq=False)
class InputSchema:
    """How a model encodes X and y, and whether it requires an offset."""

    feature_encoder: FeatureEncoder
    target_encoder: TargetEncoder
    has_offset: bool

    @property
    def family(self) -> Family:
        """The family, resolved for the classes or targets of y."""
        return self.target_encoder.family

    def create_checker(self, coef: FloatArray) -> PredictionChecker | None:
        """Return the checks of new rows. The model of a fold has none."""
        return None


@dataclass(frozen=True, eq=False)
class ScoreAccumulator:
    """The accumulators of several metrics for one model. It has none if no row has weight."""

    metrics: Metrics
    row_count: int = 0
    accumulators: dict[str, Any] = field(default_factory=dict)

    def __add__(self, other: ScoreAccumulator) -> ScoreAccumulator:
        merged = self.accumulators or other.accumulators
        if self.accumulators and other.accumulators:
            merged = {name: merged[name] + other.accumulators[name] for name in merged}
        return ScoreAccumulator(self.metrics, self.row_count + other.row_count, merged)

    def finalize(self) -> dict[str, float]:
        """Return the scores that are defined on these rows."""
        if not self.accumulators:
            raise InvalidDataError("sample_weight is zero for every scored row.", "sample_weight")
        scores = {
            name: float(metric.finalize(self.accumulators[name])[0])
            for name, metric in self.metrics.items()
        }
        return {name: score for name, score in scores.items() if np.isfinite(score)}


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearPredictor:
    """One model, or an array of models. `model_name` arguments are the subject of errors."""

    training: InputSchema
    coef: FloatArray  # the shape of `intercept`, followed by the features
    intercept: FloatArray  # zero-dimensional for one model with one output

    @property
    def _coef_by_feature(self) -> FloatArray:
        return self.coef.reshape(self.intercept.size, -1).T if self.intercept.ndim else self.coef

    @cached_property
    def _checker(self) -> PredictionChecker | None:
        return self.training.create_checker(self._coef_by_feature)

    def compute_linear_predictor(
        self,
        X: FeatureInput,
        offset: RowValues = None,
        model_name: str = "The model",
        *,
        check_rows: bool = True,
    ) -> FloatArray:
        """Return the linear predictors of rows in memory. Rows are the first axis.

        `check_rows` warns of rows that are unlike the training rows. A score shows that by itself.
        """
        checker = self._checker if check_rows else None
        encoder = self.training.feature_encoder
        products = encoder.compute_products(X, self._coef_by_feature, model_name, checker)
        if offset is None and self.training.has_offset:
            raise InvalidParameterError(
                f"{model_name} was fitted with an offset, so it requires `offset` to predict.",
                "offset",
            )
        if offset is not None and not self.training.has_offset:
            raise InvalidParameterError(
                f"{model_name} was fitted without an offset, so it accepts none to predict.",
                "offset",
            )
        if (offset_values := validate_offset(offset, len(products))) is not None:
            products = (products.T + offset_values).T
        return products.reshape(len(products), *self.intercept.shape) + self.intercept

    def predict(
        self,
        transform: Callable[[FloatArray], NDArray[Any]],
        model_name: str,
        X: FeatureInput,
        offset: RowValues = None,
        strata: RowValues = None,
    ) -> NDArray[Any]:
        """Return `transform` of the linear predictors. A Dask collection gives a lazy array."""
        if is_dask_collection(X):
            self.training.feature_encoder.validate_columns(X, model_name)
            method = partial(self.predict, transform, model_name)
            empty_result = transform(np.empty((0, *self.intercept.shape)))
            return map_partitions(method, X, empty_result, offset=offset, strata=strata)
        if offset is not None or strata is not None:
            validate_alignment(X, offset=offset, strata=strata)
        linear_predictor = self.compute_linear_predictor(X, offset, model_name)
        if strata is not None or self.training.family.is_survival:
            self.training.target_encoder.encode_strata(strata, len(linear_predictor), model_name)
        return transform(linear_predictor)

    def compute_scores(
        self,
        X: FeatureInput | PartitionedData,
        y: RowValues = None,
        metrics: Metrics | None = None,
        model_name: str = "The model",
        **row_arguments: RowValues,
    ) -> dict[str, float]:
        """Return those of `metrics` that are defined on the rows, by default the family's.

        `row_arguments` may be `sample_weight`, `offset` and `strata`.
        """
        metrics = metrics or get_default_metrics(self.training.family)
        if is_dask_collection(X):
            self.training.feature_encoder.validate_columns(X, model_name)
            X = partition_collection(X, y=y, **row_arguments)
        if not isinstance(X, PartitionedData):
            validate_alignment(X, y=y, **row_arguments)
            return self._accumulate_rows(metrics, model_name, X, y, **row_arguments).finalize()
        job = partial(self._accumulate_partition, metrics)
        tasks = [(partition, model_name) for partition in X.partitions]
        with Executor() as executor:
            return X.runner.map_reduce(job, tasks, add, executor).finalize()

    def accumulate_split_scores(self, data: PartitionedData) -> list[ScoreAccumulator]:
        """Return the default metrics on the other rows and on the test rows of fitted `data`."""
        metrics = get_default_metrics(self.training.family)
        if fold_moments := data.cache.get(Pass.FOLD_MOMENTS):
            with suppress(CancellationError):
                return [
                    self._accumulate_moments(metrics, fold_moments, groups)
                    for groups in fold_moments.split_by_test_rows()
                ]
        row_counts = [counts.total() for counts in data.cache[Pass.FIRST].partition_counts]
        starts = (np.cumsum(row_counts) - row_counts).tolist()
        tasks = list(zip(data.partitions, starts, strict=True))
        job = partial(self._accumulate_split_partition, metrics, data.test_split)
        with Executor() as executor:
            return data.runner.map_reduce(job, tasks, _add_elementwise, executor)

    def _accumulate_rows(
        self,
        metrics: Metrics,
        model_name: str,
        X: FeatureInput,
        y: RowValues,
        sample_weight: RowValues = None,
        offset: RowValues = None,
        strata: RowValues = None,
    ) -> ScoreAccumulator:
        linear_predictor = self.compute_linear_predictor(X, offset, model_name, check_rows=False)
        row_count = len(linear_predictor)
        weight = validate_sample_weight(sample_weight, row_count, allow_all_zero=True)
        if not weight.any():
            return ScoreAccumulator(metrics, row_count)
        encoder = self.training.target_encoder
        allow_unknown = all(metric.allows_unknown_classes for metric in metrics.values())
        target = encoder.transform(y, row_count, weight, allow_unknown=allow_unknown)
        if encoder.family.is_survival:
            target[:, STRATUM_COLUMN] = encoder.encode_strata(strata, row_count, model_name)
        offset = validate_offset(offset, row_count)
        predictions = Predictions(encoder.family, target, weight, linear_predictor.T[None], offset)
        with Executor():  # BLAS threads cost more than they save in a dot product
            accumulators = {
                name: metric.accumulate_predictions(predictions) for name, metric in metrics.items()
            }
        return ScoreAccumulator(metrics, row_count, accumulators)

    def _accumulate_batch(
        self, metrics: Metrics, batch: RawBatch, model_name: str = "The model"
    ) -> ScoreAccumulator:
        with batch.locate_errors(), reading_partition.set(True):
            return self._accumulate_rows(
                metrics, model_name, batch.X, batch.y, **batch.row_arguments
            )

    def _accumulate_partition(
        self, metrics: Metrics, batches: Iterator[RawBatch], model_name: str
    ) -> ScoreAccumulator:
        accumulators = (self._accumulate_batch(metrics, batch, model_name) for batch in batches)
        return reduce(add, accumulators, ScoreAccumulator(metrics))

    def _accumulate_split_partition(
        self,
        metrics: Metrics,
        split: PositionalSplit | None,
        batches: Iterator[RawBatch],
        start: int,
    ) -> list[ScoreAccumulator]:
        totals = [ScoreAccumulator(metrics), ScoreAccumulator(metrics)]
        for batch in batches:
            row_count = len(batch.y)
            is_test = split.get_test_mask(start, row_count) if split else np.zeros(row_count, bool)
            start += row_count
            for index, rows in enumerate(map(np.flatnonzero, (~is_test, is_test))):
                if len(rows):
                    totals[index] += self._accumulate_batch(metrics, batch.take_rows(rows))
        return totals

    def _accumulate_moments(
        self, metrics: Metrics, fold_moments: FoldMoments, groups: IndexArray
    ) -> ScoreAccumulator:
        row_count = int(fold_moments.row_counts[groups].sum())
        if not row_count:
            return ScoreAccumulator(metrics)
        moments, _ = fold_moments.transform(groups, self.training.feature_encoder)
        accumulators = {
            name: metric.accumulate_moments(moments, self.coef[None], self.intercept[None])
            for name, metric in metrics.items()
        }
        return ScoreAccumulator(metrics, row_count, accumulators)


def _add_elementwise(
    left: list[ScoreAccumulator], right: list[ScoreAccumulator]
) -> list[ScoreAccumulator]:
    return list(map(add, left, right, strict=True))
