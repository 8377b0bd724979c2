"""The backtracking line search on the true objective, and the KKT check of the working set."""

import numpy as np

from riata.kernels.jit import inline_kernel, scalar_kernel
from riata.kernels.jit.workers import (
    choose_fixed_chunk_count,
    create_parallel_task,
    get_chunk_range,
    run_parallel_for,
)
from riata.kernels.linalg import READ_COST, fill_zeros
from riata.kernels.losses import LossVectors, evaluate_loss
from riata.kernels.matrices import KernelMatrix, add_matvec, compute_rmatvec, get_row_block_size
from riata.kernels.penalties import compute_kkt_violation, evaluate_penalty
from riata.kernels.state import (
    Config,
    Entry,
    PathPoint,
    Records,
    State,
    WorkingSet,
    get_evaluation_scratch,
)
from riata.utils.arrays import EPSILON
from riata.utils.typing import FloatArray

UNPENALIZED_KKT_SCALE = 1e-4  # relative to the null model's residual
# The fraction of the step that remains after each rejection. The last returns to the start.
BACKTRACKING_FACTORS = np.repeat([0.5, 0.25, 0.1, 0.0], [3, 5, 40, 1])
MAX_STANDARDIZED_VALUE = 30.0  # assumed for a row that holds most of the Hessian weight
LOSS_COST_IN_COLUMNS = 10  # a row's loss takes as long as reading this many columns
# The columns of WorkingSet.chunk_sums.
LOSS = 0
RESIDUAL_SUM = 1
SQUARE_SUM = 2


@scalar_kernel
def run_line_search(
    matrix: KernelMatrix, rows: LossVectors, working_set: WorkingSet, config: Config, state: State
) -> None:
    """Evaluate the loss and its gradient, backtracking while the objective has increased.

    Everything is recomputed from the coefficients, so rounding errors do not accumulate. Only the
    predictor of a warm start is extrapolated, and no path point ends on that.
    """
    entries = working_set.entries
    parallel_state = working_set.parallel_state
    max_objective = state.previous_objective + state.loss_error
    chunk_count = 1
    if config.row_chunk_count > 1:
        work = READ_COST * (state.entry_count + LOSS_COST_IN_COLUMNS) * len(rows.target)
        chunk_count = choose_fixed_chunk_count(parallel_state, work, config.row_chunk_count)
    while True:
        _collect_columns(working_set, config, state)
        # The rows that were read last are still in cache.
        state.reverses_row_blocks = not state.reverses_row_blocks
        task = _create_evaluation_task(matrix, rows, working_set, config, state)
        run_parallel_for(parallel_state, chunk_count, task)
        state.is_extrapolated = _can_extrapolate_predictor(config, state)
        if state.extrapolation_factor:
            state.previous_predictor_point = state.point_index
            state.extrapolation_factor = 0.0
        _reduce_chunks(rows, working_set, config, state, chunk_count)
        objective = compute_objective(entries, config, state)
        is_accepted = objective <= max_objective or max_objective == np.inf
        if is_accepted or state.backtrack_count == len(BACKTRACKING_FACTORS):
            decay = 1.0 if state.backtrack_count else 0.3
            state.huber_curvature_floor = max(state.huber_curvature_floor * decay, 1e-8)
            state.needs_evaluation = False
            state.backtrack_count = 0
            state.damping *= 0.5
            return
        _backtrack_step(entries, state)


@inline_kernel
def _backtrack_step(entries: Records[Entry], state: State) -> None:
    fraction = BACKTRACKING_FACTORS[state.backtrack_count]
    state.backtrack_count += 1
    state.step_curvature = 0.0
    state.is_hessian_stale = True
    state.huber_curvature_floor = min(4 * state.huber_curvature_floor, 1.0)
    if fraction < 0.25:  # the model underestimates the curvature badly in some direction
        state.damping = min(max(2 * state.damping, 2e-15), 1.0)
    state.intercept = _interpolate(state.previous_intercept, state.intercept, fraction)
    for a in range(state.entry_count):
        entries[a].coef = _interpolate(entries[a].previous_coef, entries[a].coef, fraction)


@scalar_kernel
def _interpolate(start: float, end: float, fraction: float) -> float:
    """Interpolate linearly. A `fraction` of 0 gives `start` even if `end` is not finite."""
    return start + fraction * (end - start) if fraction else start


@scalar_kernel
def _can_extrapolate_predictor(config: Config, state: State) -> bool:
    """Return whether the predictor follows from the last two, which saves a pass over X."""
    has_previous = state.previous_predictor_point == state.point_index - 1
    return bool(state.extrapolation_factor > 0 and has_previous and not config.is_gram)


@inline_kernel
def _collect_columns(working_set: WorkingSet, config: Config, state: State) -> None:
    """List all columns, and those that contribute to the predictor with their raw coefficients.

    An extrapolated predictor needs only the corrections for coefficients that were clipped.
    """
    raw_coef = get_evaluation_scratch(working_set).raw_coef
    is_extrapolated = _can_extrapolate_predictor(config, state)
    raw_intercept = 0.0 if is_extrapolated else state.intercept
    count = 0
    for a in range(state.entry_count):
        entry = working_set.entries[a]
        working_set.column_indices[a] = working_set.subset_indices[count] = entry.column
        coef = entry.coef - entry.trial_coef if is_extrapolated else entry.coef
        raw_coef[count] = coef * entry.inverse_scale
        raw_intercept -= raw_coef[count] * entry.center
        count += raw_coef[count] != 0
    state.nonzero_count = count
    state.raw_intercept = raw_intercept


@scalar_kernel
def _evaluate_chunk(
    matrix: KernelMatrix,
    rows: LossVectors,
    working_set: WorkingSet,
    config: Config,
    state: State,
    chunk_index: int,
    chunk_count: int,
) -> None:
    """Compute the residuals of a chunk of rows, and their products with the working set."""
    scratch = get_evaluation_scratch(working_set)
    gradient = scratch.chunk_gradients[chunk_index]
    block_gradient = scratch.block_gradients[chunk_index]
    all_columns = working_set.column_indices
    nonzero_columns = working_set.subset_indices
    fill_zeros(gradient, state.entry_count)
    loss = residual_sum = square_sum = 0.0
    block_size = get_row_block_size(matrix, state.entry_count)
    chunk_start, chunk_stop = get_chunk_range(len(rows.target), chunk_index, chunk_count)
    block_count = (chunk_stop - chunk_start + block_size - 1) // block_size
    for k in range(block_count):
        start = chunk_start + block_size * (block_count - 1 - k if state.reverses_row_blocks else k)
        stop = min(start + block_size, chunk_stop)
        predictor = rows.predictor[start:stop]
        residual = rows.residual[start:stop]
        previous_predictor = working_set.previous_predictor[start:]
        _initialize_predictor(config, state, rows.offset[start:], previous_predictor, predictor)
        add_matvec(matrix, nonzero_columns, scratch.raw_coef, state.nonzero_count, start, predictor)
        sums = evaluate_loss(rows, config.family, config.family_parameter, start, stop)
        loss += sums[LOSS]
        residual_sum += sums[RESIDUAL_SUM]
        square_sum += sums[SQUARE_SUM]
        compute_rmatvec(matrix, all_columns, state.entry_count, start, residual, block_gradient)
        for a in range(state.entry_count):
            gradient[a] += block_gradient[a]
    working_set.chunk_sums[chunk_index, LOSS] = loss
    working_set.chunk_sums[chunk_index, RESIDUAL_SUM] = residual_sum
    working_set.chunk_sums[chunk_index, SQUARE_SUM] = square_sum


_create_evaluation_task = create_parallel_task(_evaluate_chunk)


@scalar_kernel
def _initialize_predictor(
    config: Config, state: State, offset: FloatArray, previous: FloatArray, predictor: FloatArray
) -> None:
    """Write the predictor without the contribution of the listed columns."""
    factor = state.extrapolation_factor
    intercept = state.raw_intercept
    if factor:
        for i in range(len(predictor)):
            last = predictor[i]
            predictor[i] = last + factor * (last - previous[i]) + intercept
            previous[i] = last
    if not _can_extrapolate_predictor(config, state):
        for i in range(len(predictor)):
            predictor[i] = offset[i] + intercept


@inline_kernel
def _reduce_chunks(
    rows: LossVectors, working_set: WorkingSet, config: Config, state: State, chunk_count: int
) -> None:
    """Set the loss and the standardized negative gradients from the chunks' sums."""
    entries = working_set.entries
    gradients = get_evaluation_scratch(working_set).chunk_gradients
    sums = working_set.chunk_sums
    loss = sums[0, LOSS]
    residual_sum = sums[0, RESIDUAL_SUM]
    square_sum = sums[0, SQUARE_SUM]
    for k in range(1, chunk_count):
        loss += sums[k, LOSS]
        residual_sum += sums[k, RESIDUAL_SUM]
        square_sum += sums[k, SQUARE_SUM]
        for a in range(state.entry_count):
            gradients[0, a] += gradients[k, a]
    state.intercept_negative_gradient = residual_sum if config.has_intercept else 0.0
    for a in range(state.entry_count):
        entry = entries[a]
        centered = gradients[0, a] - entry.center * state.intercept_negative_gradient
        entry.negative_gradient = centered * entry.inverse_scale

    if config.is_gram:  # |y - Xb|^2 = y'y - b'c - b'(c - Gb)
        square_sum = config.null_residual_rms**2
        loss = 0.5 * square_sum
        for a in range(state.entry_count):
            entry = entries[a]
            target_product = rows.target[entry.column] * entry.inverse_scale
            loss -= 0.5 * entry.coef * (target_product + entry.negative_gradient)
    state.loss = loss + config.loss_constant
    state.residual_rms = np.sqrt(square_sum)


@scalar_kernel
def compute_objective(entries: Records[Entry], config: Config, state: State) -> float:
    """Return the loss of the last evaluation plus the penalty."""
    return state.loss + evaluate_penalty(entries, config, state)


@scalar_kernel
def check_kkt(
    entries: Records[Entry], config: Config, state: State, point: PathPoint, row_count: int
) -> None:
    """Set the largest KKT violation, its scale, the rounding errors and `point.optimality`."""
    objective = compute_objective(entries, config, state)  # also updates the L1 weights
    violation = abs(state.intercept_negative_gradient)
    predictor_magnitude = abs(state.intercept)
    max_coef = 0.0
    for a in range(state.entry_count):
        entry = entries[a]
        negative_gradient = entry.negative_gradient - entry.l2 * entry.coef
        violation = max(violation, compute_kkt_violation(entry, negative_gradient))
        predictor_magnitude += abs(entry.coef) * (1 + abs(entry.center * entry.inverse_scale))
        if entry.l2 > 0:
            max_coef = max(max_coef, abs(entry.coef) * entry.penalty_scale)
    if 0 < point.l1 + point.l2 < np.inf:
        penalty_slope = (point.l1 + point.l2 * max_coef) * config.min_penalty_weight
        state.kkt_scale = min(penalty_slope, config.null_residual_rms)
    else:
        state.kkt_scale = UNPENALIZED_KKT_SCALE * config.null_residual_rms
    _estimate_rounding_errors(config, state, objective, predictor_magnitude, row_count)
    if state.loss_error < np.inf:
        state.kkt_violation = max(violation - state.gradient_error, state.screened_kkt_violation)
    else:  # the maxima above drop a NaN, which must not pass as optimal
        state.kkt_violation = np.inf
    point.optimality = state.kkt_violation / state.kkt_scale if state.kkt_violation > 0 else 0.0


@scalar_kernel
def _estimate_rounding_errors(
    config: Config, state: State, objective: float, magnitude: float, row_count: int
) -> None:
    """Set `state.gradient_error` and `state.loss_error`, given the predictor's `magnitude`."""
    sqrt_n = np.sqrt(row_count)
    summation_error = (32 + sqrt_n) * state.residual_rms + 0.1 * config.null_residual_rms
    state.gradient_error = EPSILON * (summation_error + 4 * state.hessian_weight_sum * magnitude)
    sensitivity = state.residual_rms
    if config.is_gram:
        sensitivity += state.hessian_weight_sum * magnitude
    state.loss_error = 4 * EPSILON * sensitivity * (magnitude + state.residual_rms)
    state.loss_error += EPSILON * (45 + 4 * sqrt_n) * (abs(objective) + abs(config.loss_constant))
    if config.loss_constant:  # then a row's loss and residual are differences of large terms
        cancellation = 8 * EPSILON * state.hessian_weight_sum
        max_value = min(sqrt_n, MAX_STANDARDIZED_VALUE)
        state.loss_error += cancellation * (1 + magnitude)
        state.gradient_error += cancellation * (1 + min(magnitude, 10.0)) * max_value
