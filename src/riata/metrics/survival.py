"""Metrics for survival times, which compare rows with each other."""

from typing import NamedTuple

import numpy as np

from riata.data.batch import Batch
from riata.families import EVENT_COLUMN, STRATUM_COLUMN, TIME_COLUMN
from riata.metrics.accumulators import Deviance, PredictionMetric, Predictions, WeightedSum
from riata.solvers.solution import PathSolution
from riata.utils.parallel import Executor, split_range
from riata.utils.typing import FloatArray, IndexArray

MAX_PREDICTOR_ELEMENTS = 4_000_000  # held at once
MAX_PAIR_COUNT = 200_000


class PartialDeviance(Deviance):
    """What held-out rows add to the partial deviance of the training rows.

    They are too few to form risk sets of their own (Verweij and van Houwelingen, 1993).
    """

    def accumulate(
        self, batch: Batch, rows: IndexArray, solution: PathSolution, executor: Executor
    ) -> WeightedSum:
        all_rows = np.arange(batch.row_count)
        scored_weight = np.bincount(rows, batch.sample_weight[rows], batch.row_count)
        are_held_out = not batch.training_weight[rows].any()
        total_weight = batch.training_weight + scored_weight if are_held_out else scored_weight
        model_count = len(solution.alphas)
        part_count = 1 + batch.row_count * model_count // MAX_PREDICTOR_ELEMENTS
        totals = np.empty(model_count)
        for part in split_range(model_count, part_count):
            models = solution.take(np.arange(part.start, part.stop))
            predictors = batch.compute_linear_predictors(all_rows, models)
            predictions = Predictions(batch.family, batch.y, total_weight, predictors)
            totals[part] = self.sum_rows(predictions)
            if are_held_out:
                totals[part] -= self.sum_rows(predictions._replace(weight=batch.training_weight))
        return WeightedSum(totals, scored_weight.sum())


class Concordance(PredictionMetric[list[Predictions]]):
    """Harrell's C-index. It counts pairs of rows, so its accumulator keeps the rows."""

    higher_is_better = True

    def accumulate_predictions(self, predictions: Predictions) -> list[Predictions]:
        return [predictions]

    def finalize(self, accumulator: list[Predictions]) -> FloatArray:
        target = np.concatenate([part.target for part in accumulator])
        weight = np.concatenate([part.weight for part in accumulator])
        risks = np.hstack([part.linear_predictors for part in accumulator])
        return np.array([compute_concordance(target, risk, weight) for risk in risks])


def compute_concordance(target: FloatArray, risk: FloatArray, weight: FloatArray) -> float:
    """Return the fraction of comparable pairs in which the higher risk has the earlier event.

    Pairs are within a stratum. A row that is censored at the time of an event outlives it, and
    equal risks count half. The result is NaN if no pair is comparable.
    """
    order = np.lexsort(
        (target[:, EVENT_COLUMN], -target[:, TIME_COLUMN], target[:, STRATUM_COLUMN])
    )
    target = target[order]
    weight = weight[order]
    _, ranks = np.unique(risk[order], return_inverse=True)
    events = np.flatnonzero(target[:, EVENT_COLUMN])
    # The rows that outlive an event lie between the start of its stratum and that of its ties.
    starts = _find_run_starts(target[:, [STRATUM_COLUMN]])[events]
    stops = _find_run_starts(target)[events]
    cumulative_weight = np.append(0, np.cumsum(weight))
    pair_weight = weight[events] @ (cumulative_weight[stops] - cumulative_weight[starts])
    if not pair_weight > 0:
        return np.nan
    to_stop, to_start = _sum_lower_ranks(ranks, weight, ranks[events], np.array([stops, starts]))
    return float(weight[events] @ (to_stop - to_start) / pair_weight)


class PairwiseDeviances(NamedTuple):
    """The deviance of each comparable pair of rows."""

    earlier_rows: IndexArray
    weights: FloatArray
    weighted_deviances: FloatArray  # (models, pairs)


def compute_pairwise_deviances(predictions: Predictions) -> PairwiseDeviances:
    """Score the order of the events in pairs of rows.

    The partial deviance grows with the risk sets, so it is not comparable between sets of rows,
    but this is. Under proportional hazards, the probability that one row fails first is logistic
    in the difference of their linear predictors.
    """
    earlier, later = _sample_comparable_pairs(predictions.target)
    weights = predictions.weight[earlier] * predictions.weight[later]
    predictors = predictions.linear_predictors
    losses = np.logaddexp(0, predictors[:, later] - predictors[:, earlier])
    return PairwiseDeviances(earlier, weights, 2 * weights * losses)


def _sample_comparable_pairs(target: FloatArray) -> tuple[IndexArray, IndexArray]:
    """Return events, each with a row of its stratum that outlives it: all, or a seeded sample."""
    row_count = len(target)
    events = np.flatnonzero(target[:, EVENT_COLUMN])
    if len(events) * row_count <= MAX_PAIR_COUNT:
        earlier = np.repeat(events, row_count)
        later = np.tile(np.arange(row_count), len(events))
    else:
        rng = np.random.default_rng(0)
        earlier = rng.choice(events, MAX_PAIR_COUNT)
        later = rng.integers(0, row_count, MAX_PAIR_COUNT)
    time = target[:, TIME_COLUMN]
    stratum = target[:, STRATUM_COLUMN]
    is_censored_at_event = (time[later] == time[earlier]) & (target[later, EVENT_COLUMN] == 0)
    outlives = (time[later] > time[earlier]) | is_censored_at_event
    is_comparable = outlives & (stratum[earlier] == stratum[later])
    return earlier[is_comparable], later[is_comparable]


def _find_run_starts(rows: FloatArray) -> IndexArray:
    """Return, for each row, the index of the first row in its run of equal rows."""
    is_start = np.append(True, (rows[1:] != rows[:-1]).any(axis=1))
    return np.flatnonzero(is_start)[np.cumsum(is_start) - 1]


def _sum_lower_ranks(
    ranks: IndexArray, weight: FloatArray, query_ranks: IndexArray, stops: IndexArray
) -> FloatArray:
    """Sum the weights before each stop whose rank is below the query's, and half of those at it.

    As in a Fenwick tree, those rows are one block of 2^bit rows for each set bit of the stop.
    """
    row_count = len(ranks)
    sums = np.zeros(stops.shape)
    for bit in range(row_count.bit_length()):
        keys = (np.arange(row_count) >> bit) * row_count + ranks
        order = np.argsort(keys)
        sorted_keys = keys[order]
        cumulative_weight = np.append(0, np.cumsum(weight[order]))
        block_keys = ((stops >> bit) - 1) * row_count
        before_block, below_rank, through_rank = (
            cumulative_weight[sorted_keys.searchsorted(block_keys + rank)]
            for rank in (0, query_ranks, query_ranks + 1)
        )
        sums += ((stops >> bit) & 1) * ((below_rank + through_rank) / 2 - before_block)
    return sums
