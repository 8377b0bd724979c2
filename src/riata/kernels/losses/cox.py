"""Cox's partial likelihood with Efron's or Breslow's rule for ties, and its Hessian operator.

Rows are sorted from the latest time to the earliest, so that a risk set is a cumulative sum. Each
event contributes the log of its risk set's sum, less a fraction of the events tied with it. Risks
are relative to the running maximum, so that none overflows and no sum underflows.
"""

from typing import NamedTuple

import numpy as np

from riata.kernels import losses, matrices
from riata.kernels.jit import entry_point, implements, kernel, pass_by_pointer, scalar_kernel
from riata.kernels.linalg import compute_sum, symmetrize_rows
from riata.kernels.losses import LossSums
from riata.kernels.losses.rowwise import compute_exp_negative
from riata.kernels.matrices import Costs, KernelMatrix
from riata.kernels.state import UInt32, create_dtype
from riata.utils.typing import FloatArray, IndexArray, RecordArray

COX = -1  # the family code; those of `rowwise` are nonnegative
HESSIAN_ROW_COST = 8.0  # estimated nanoseconds per row of `apply_cox_hessian`


class SortedRow:
    """A row of positive weight. Among rows with the same time, the events come last."""

    row: UInt32
    last_tied: UInt32  # the position of the last sorted row with the same time
    weight: float
    continues_stratum: float  # 0 in the first row of a stratum, otherwise 1


class Event:
    """One term of the partial likelihood. Positions refer to the sorted rows."""

    position: UInt32
    first_tied: UInt32  # the first and the last event with the same time
    last_tied: UInt32
    tie_fraction: float  # of the tied events' risk, which is removed from the sum
    weight: float


SORTED_ROW_DTYPE = create_dtype(SortedRow, align=True)
EVENT_DTYPE = create_dtype(Event, align=True)


@pass_by_pointer
class RiskSums(NamedTuple):
    """The risk sets at one predictor, with one value per sorted row."""

    risk: FloatArray  # weight * exp(predictor - running maximum)
    rescale_factor: FloatArray  # of the cumulative sum, where the running maximum changes
    expected_events: FloatArray
    risk_set_sums: FloatArray  # indexed by event


@pass_by_pointer
class RiskSets(NamedTuple):
    """The order of the rows, the risk sums, and scratch with one value per sorted row."""

    sorted_rows: RecordArray  # of SORTED_ROW_DTYPE
    events: RecordArray  # of EVENT_DTYPE
    current: RiskSums  # at the last evaluation
    model: RiskSums  # at the last refresh of the quadratic model
    max_predictor: FloatArray  # the running maximum at the last evaluation
    row_values: FloatArray
    event_means: FloatArray
    sums_within: FloatArray  # for sums that include a row
    sums_before: FloatArray  # for sums that stop before a row


@pass_by_pointer
class CoxRowVectors(NamedTuple):
    """`RowVectors` for the Cox model."""

    target: FloatArray  # 1 for an event, 0 for a censored row
    weight: FloatArray
    offset: FloatArray
    predictor: FloatArray
    residual: FloatArray
    hessian_weights: FloatArray  # expected events; their diagonal matrix bounds the Hessian
    risk_sets: RiskSets


@pass_by_pointer
class CoxHessianOperator(NamedTuple):
    """A matrix that wraps `base` and applies the Hessian of the partial likelihood."""

    base: KernelMatrix
    risk_sets: RiskSets
    ones: FloatArray  # one value per row
    predictor_direction: FloatArray  # scratch, one value per row
    hessian_weight_sum: FloatArray  # one element


@scalar_kernel
def _sum_over_risk_sets(
    risk_sets: RiskSets, rescale_factor: FloatArray, values: FloatArray, out: FloatArray
) -> None:
    """Set `out[t]` to the sum of `values` over the risk set of event t."""
    sums_before = risk_sets.sums_before
    cumulative = 0.0
    for i in range(len(values)):
        sums_before[i] = cumulative * rescale_factor[i]
        cumulative = cumulative * rescale_factor[i] + values[i]
    for t in range(len(risk_sets.events)):
        event = risk_sets.events[t]
        with_ties = sums_before[event.last_tied] + values[event.last_tied]
        without_ties = sums_before[event.first_tied]
        out[t] = (1 - event.tie_fraction) * with_ties + event.tie_fraction * without_ties


@scalar_kernel
def _distribute_to_rows(
    risk_sets: RiskSets, sums: RiskSums, event_means: FloatArray, out: FloatArray
) -> None:
    """Set `out[i]` to the sum over events of weight * mean * row i's fraction of the risk set."""
    within = risk_sets.sums_within
    before = risk_sets.sums_before
    for i in range(len(out)):
        within[i] = before[i] = 0.0
    for t in range(len(risk_sets.events)):
        event = risk_sets.events[t]
        rate = event.weight * event_means[t] / sums.risk_set_sums[t]
        within[event.last_tied] += (1 - event.tie_fraction) * rate
        before[event.first_tied] += event.tie_fraction * rate
    rescale_factor = sums.rescale_factor
    cumulative = 0.0
    for i in range(len(out) - 1, -1, -1):
        out[i] = sums.risk[i] * (cumulative + within[i])
        cumulative = cumulative * rescale_factor[i] + (within[i] + before[i]) * rescale_factor[i]


@kernel
def _apply_exp_negative(values: FloatArray) -> None:
    for i in range(len(values)):
        values[i] = compute_exp_negative(values[i])


@implements(losses.evaluate_loss, CoxRowVectors, vectorize=False)
def _evaluate_loss(
    rows: CoxRowVectors, family: int, parameter: float, row_start: int, row_stop: int
) -> LossSums:
    risk_sets = rows.risk_sets
    sorted_rows = risk_sets.sorted_rows
    events = risk_sets.events
    current = risk_sets.current
    risk = current.risk
    rescale_factor = current.rescale_factor
    max_predictor = risk_sets.max_predictor
    ones = risk_sets.event_means
    maximum = loss = square_sum = 0.0
    for i in range(len(sorted_rows)):
        eta = risk[i] = rows.predictor[sorted_rows[i].row]
        maximum = max_predictor[i] = max(maximum, eta) if sorted_rows[i].continues_stratum else eta
    for i in range(len(sorted_rows)):
        tied_maximum = max_predictor[sorted_rows[i].last_tied]
        risk[i] = tied_maximum - risk[i]
        rescale_factor[i] = abs(tied_maximum - maximum)
        maximum = tied_maximum
    for t in range(len(events)):
        loss += sorted_rows[events[t].position].weight * risk[events[t].position]
    _apply_exp_negative(risk)
    _apply_exp_negative(rescale_factor)
    for i in range(len(sorted_rows)):
        risk[i] *= sorted_rows[i].weight
        rescale_factor[i] *= sorted_rows[i].continues_stratum
        ones[i] = 1.0
    _sum_over_risk_sets(risk_sets, rescale_factor, risk, current.risk_set_sums)
    for t in range(len(events)):
        loss += events[t].weight * np.log(current.risk_set_sums[t])
    _distribute_to_rows(risk_sets, current, ones, current.expected_events)
    for i in range(len(sorted_rows)):
        row = sorted_rows[i].row
        weight = sorted_rows[i].weight
        rows.residual[row] = weight * rows.target[row] - current.expected_events[i]
        square_sum += rows.residual[row] ** 2 / weight
    return loss, 0.0, square_sum


@implements(losses.fill_hessian_weights, CoxRowVectors, vectorize=False)
def _fill_hessian_weights(
    rows: CoxRowVectors, family: int, parameter: float, min_curvature: float, outlier_floor: float
) -> float:
    sorted_rows = rows.risk_sets.sorted_rows
    current = rows.risk_sets.current
    model = rows.risk_sets.model
    total = 0.0
    for i in range(len(sorted_rows)):
        model.risk[i] = current.risk[i]
        model.rescale_factor[i] = current.rescale_factor[i]
        model.expected_events[i] = current.expected_events[i]
        model.risk_set_sums[i] = current.risk_set_sums[i]
        value = current.expected_events[i] * (1 + 1e-14) + min_curvature * sorted_rows[i].weight
        rows.hessian_weights[sorted_rows[i].row] = value
        total += value
    return total


@scalar_kernel
def apply_cox_hessian(
    risk_sets: RiskSets, hessian_weights: FloatArray, direction: FloatArray
) -> float:
    """Multiply `direction` in place by the Hessian, and return the quadratic form.

    The Hessian is the sum of the covariance matrices within the risk sets.
    """
    sorted_rows = risk_sets.sorted_rows
    model = risk_sets.model
    values = risk_sets.row_values
    means = risk_sets.event_means
    for i in range(len(sorted_rows)):
        values[i] = model.risk[i] * direction[sorted_rows[i].row]
    _sum_over_risk_sets(risk_sets, model.rescale_factor, values, means)
    for t in range(len(risk_sets.events)):
        means[t] /= model.risk_set_sums[t]
    _distribute_to_rows(risk_sets, model, means, values)
    quadratic_form = 0.0
    for i in range(len(sorted_rows)):
        row = sorted_rows[i].row
        values[i] = hessian_weights[row] * direction[row] - values[i]
        quadratic_form += values[i] * direction[row]
    for i in range(len(direction)):
        direction[i] = 0.0
    for i in range(len(sorted_rows)):
        direction[sorted_rows[i].row] = values[i]
    return quadratic_form


@entry_point
def apply_cox_hessian_batch(rows: CoxRowVectors, directions: FloatArray) -> None:
    """Multiply each row of `directions` in place by the Hessian."""
    for k in range(len(directions)):
        apply_cox_hessian(rows.risk_sets, rows.hessian_weights, directions[k])


@kernel
def _apply_hessian_to_column(
    matrix: CoxHessianOperator, column: int, scale: float, weight: FloatArray
) -> None:
    """Set `matrix.predictor_direction` to the Hessian times `scale` times a column."""
    direction = matrix.predictor_direction
    for i in range(len(direction)):
        direction[i] = 0.0
    matrices.add_weighted_column(matrix.base, column, scale, matrix.ones, direction)
    apply_cox_hessian(matrix.risk_sets, weight, direction)


@implements(matrices.get_row_block_size, CoxHessianOperator)
def _get_row_block_size(matrix: CoxHessianOperator, count: int) -> int:
    return len(matrix.ones)


@implements(matrices.add_matvec, CoxHessianOperator)
def _add_matvec(
    matrix: CoxHessianOperator,
    indices: IndexArray,
    coef: FloatArray,
    count: int,
    row_start: int,
    out: FloatArray,
) -> None:
    matrices.add_matvec(matrix.base, indices, coef, count, row_start, out)


@implements(matrices.compute_rmatvec, CoxHessianOperator)
def _compute_rmatvec(
    matrix: CoxHessianOperator,
    indices: IndexArray,
    count: int,
    row_start: int,
    vector: FloatArray,
    out: FloatArray,
) -> None:
    matrices.compute_rmatvec(matrix.base, indices, count, row_start, vector, out)


@implements(matrices.screen_columns, CoxHessianOperator)
def _screen_columns(
    matrix: CoxHessianOperator,
    output_index: int,
    vector: FloatArray,
    center: FloatArray,
    thresholds: FloatArray,
    l1_weight: float,
    indices: IndexArray,
    bounds: FloatArray,
) -> int:
    return matrices.screen_columns(
        matrix.base, output_index, vector, center, thresholds, l1_weight, indices, bounds
    )


@implements(matrices.set_hessian_weights, CoxHessianOperator)
def _set_hessian_weights(
    matrix: CoxHessianOperator, weight: FloatArray, allow_approximation: bool
) -> None:
    matrix.hessian_weight_sum[0] = compute_sum(weight)


@implements(matrices.compute_weighted_gram, CoxHessianOperator)
def _compute_weighted_gram(
    matrix: CoxHessianOperator,
    indices: IndexArray,
    start: int,
    count: int,
    weight: FloatArray,
    mean: FloatArray,
    out: FloatArray,
) -> None:
    for a in range(start, count):
        _apply_hessian_to_column(matrix, indices[a], 1.0, weight)
        matrices.compute_rmatvec(matrix.base, indices, a + 1, 0, matrix.predictor_direction, out[a])
    symmetrize_rows(out, start, count)


@implements(matrices.apply_loss_hessian, CoxHessianOperator)
def _apply_loss_hessian(
    matrix: CoxHessianOperator, weight: FloatArray, direction: FloatArray
) -> float:
    return apply_cox_hessian(matrix.risk_sets, weight, direction)


@implements(matrices.compute_column_dot, CoxHessianOperator)
def _compute_column_dot(matrix: CoxHessianOperator, column: int, vector: FloatArray) -> float:
    return matrices.compute_column_dot(matrix.base, column, vector)


@implements(matrices.add_weighted_column, CoxHessianOperator)
def _add_weighted_column(
    matrix: CoxHessianOperator, column: int, scale: float, weight: FloatArray, out: FloatArray
) -> None:
    _apply_hessian_to_column(matrix, column, scale, weight)
    direction = matrix.predictor_direction
    for i in range(len(out)):
        out[i] += direction[i]


@implements(matrices.compute_column_sums, CoxHessianOperator)
def _compute_column_sums(
    matrix: CoxHessianOperator, column: int, weight: FloatArray
) -> tuple[float, float]:
    """Center on one mean for all risk sets, which gives an upper bound on the diagonal."""
    total, square_sum = matrices.compute_column_sums(matrix.base, column, weight)
    return 0.0, max(square_sum - total * total / matrix.hessian_weight_sum[0], 1e-14 * square_sum)


@implements(matrices.estimate_costs, CoxHessianOperator)
def _estimate_costs(matrix: CoxHessianOperator, indices: IndexArray, count: int) -> Costs:
    """Prefer a factor of any size: a sweep applies the Hessian per column, as a refresh does."""
    pass_cost, _, _ = matrices.estimate_costs(matrix.base, indices, count)
    hessian_cost = HESSIAN_ROW_COST * len(matrix.risk_sets.sorted_rows)
    return pass_cost + hessian_cost, count * (hessian_cost + 0.5 * pass_cost), count
