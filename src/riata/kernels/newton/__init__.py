"""The outer loop: proximal Newton on a working set, along a path of penalties.

At each path point the solver takes a warm start from the previous solutions, then Newton steps
until the working set satisfies the KKT conditions, then screens the other columns. The point is
finished when screening finds no violator.
"""

import numpy as np

from riata.kernels.jit import entry_point, inline_kernel, scalar_kernel
from riata.kernels.jit.workers import SERIAL_WORK
from riata.kernels.losses import LossVectors
from riata.kernels.losses.rowwise import GAUSSIAN
from riata.kernels.matrices import KernelMatrix, estimate_costs
from riata.kernels.newton.active_set import minimize_by_active_set
from riata.kernels.newton.line_search import check_kkt, compute_objective, run_line_search
from riata.kernels.newton.quadratic_model import (
    choose_method,
    extend_hessian,
    is_refresh_due,
    refresh_hessian_weights,
    request_descent,
    rescale_hessian,
    update_intercept,
)
from riata.kernels.newton.screening import (
    add_features,
    choose_screening_l1_weight,
    find_violators,
    remove_inactive_features,
)
from riata.kernels.penalties import evaluate_penalty, get_orthant_bounds, load_penalty
from riata.kernels.state import (
    ColumnParameters,
    Config,
    Entry,
    HessianFactor,
    PathBuffer,
    PathPoint,
    Records,
    Request,
    ScreeningState,
    SolverRecords,
    State,
    WorkingSet,
)

MAX_STALLED_STEP_COUNT = 10


@entry_point
def run_newton_iterations(
    matrix: KernelMatrix,
    columns: ColumnParameters,
    rows: LossVectors,
    working_set: WorkingSet,
    screening: ScreeningState,
    factor: HessianFactor,
    path: PathBuffer,
    records: Records[SolverRecords],
    work_budget: float,
    worker_request_threshold: float,
) -> None:
    """Solve the points of `path`. All state is in the arguments, so the next call resumes.

    Return at the end of the path, after `work_budget` estimated nanoseconds, after
    `worker_request_threshold` of work that worker threads could have shared, or with a `Request`.
    """
    config = records[0].config
    state = records[0].state
    request = records[0].request
    entries = working_set.entries
    state.work = 0.0
    while (
        state.point_index < len(path.points)
        and state.work < work_budget
        and working_set.parallel_state[SERIAL_WORK] < worker_request_threshold
    ):
        point = path.points[state.point_index]
        if not state.is_point_started:
            _start_path_point(entries, columns, screening, path, config, state)
        if state.needs_evaluation:
            run_line_search(matrix, rows, working_set, config, state)
            rescale_hessian(entries, state)
        check_kkt(entries, config, state, point, len(rows.target))

        is_exhausted = (
            point.iterations >= config.max_iter
            or state.stalled_step_count >= MAX_STALLED_STEP_COUNT
        )
        is_unscreened = state.screened_l1_weight == np.inf
        if point.optimality > point.tol and not is_exhausted:
            if not _take_step(matrix, rows, working_set, factor, config, state, request, point):
                return
        elif state.is_extrapolated:  # no point may end on an extrapolated predictor
            state.needs_evaluation = True
            state.previous_objective = np.inf
        elif state.screened_l1_weight > point.l1 and (is_unscreened or not is_exhausted):
            l1 = choose_screening_l1_weight(path.points, config, state)
            count = find_violators(matrix, rows, columns, screening, config, state, point, l1)
            if state.entry_count + count > len(entries):
                request.required_entry_capacity = state.entry_count + count
                state.screened_l1_weight = np.inf
                return
            add_features(entries, columns, screening, config, state, point, count)
        elif _finish_path_point(entries, path, config, state, request):
            if state.point_index >= len(path.warm_starts):  # which need all initial entries
                remove_inactive_features(entries, factor, columns, screening, config, state, point)
        else:
            return


@inline_kernel
def _take_step(
    matrix: KernelMatrix,
    rows: LossVectors,
    working_set: WorkingSet,
    factor: HessianFactor,
    config: Config,
    state: State,
    request: Request,
    point: PathPoint,
) -> bool:
    """Move to the minimum of the quadratic model. Return False after making a request."""
    entries = working_set.entries
    indices = working_set.column_indices
    for a in range(state.entry_count):
        indices[a] = entries[a].column
    pass_cost, gram_cost, factor_size = estimate_costs(matrix, indices, state.entry_count)
    choose_method(entries, config, state, factor_size, gram_cost)
    if state.has_hessian and state.entry_count > len(factor.active_entries):
        request.required_factor_capacity = state.entry_count
        return False

    refactorize = is_refresh_due(config, state, point, len(rows.target), pass_cost, gram_cost)
    if refactorize:
        refresh_hessian_weights(matrix, rows, config, state, point)
    _record_step_start(entries, config, state)

    tol = point.tol * state.kkt_scale + state.gradient_error
    if state.has_hessian:
        extend_hessian(matrix, rows, working_set, factor, config, state)
    uses_active_set = state.has_hessian and not config.has_group_or_concave_penalty
    if uses_active_set:
        active_set_tol = 0.02 * tol + 0.5 * state.gradient_error
        minimize_by_active_set(working_set, factor, config, state, refactorize, active_set_tol)
        update_intercept(entries, config, state)
    else:
        request_descent(config, state, request, point, tol, pass_cost, gram_cost)

    state.work += 4 * pass_cost + 3.0 * len(rows.target)
    state.previous_kkt_violation = state.kkt_violation
    state.screened_l1_weight = np.inf
    state.screened_kkt_violation = 0.0
    state.needs_evaluation = True
    point.iterations += 1
    return bool(uses_active_set)


@scalar_kernel
def _record_step_start(entries: Records[Entry], config: Config, state: State) -> None:
    """Store the point at which the next step starts, and count the last step if it stalled."""
    objective = compute_objective(entries, config, state)
    has_lower_objective = objective < state.previous_objective - 2 * state.loss_error
    has_lower_violation = state.kkt_violation < 0.9 * state.previous_kkt_violation
    if has_lower_objective or has_lower_violation:
        state.stalled_step_count = 0
    else:
        state.stalled_step_count += 1
    state.previous_objective = objective
    state.previous_intercept = state.intercept
    for a in range(state.entry_count):
        entries[a].previous_coef = entries[a].coef


@scalar_kernel
def _start_path_point(
    entries: Records[Entry],
    columns: ColumnParameters,
    screening: ScreeningState,
    path: PathBuffer,
    config: Config,
    state: State,
) -> None:
    """Load the next penalty, and move to its explicit or extrapolated warm start."""
    index = state.point_index
    point = path.points[index]
    for a in range(state.entry_count):
        load_penalty(entries[a], columns, point)
    add_features(entries, columns, screening, config, state, point, state.initial_entry_count)
    state.initial_entry_count = 0
    state.stalled_step_count = 0
    state.is_point_started = True
    state.screened_l1_weight = np.inf
    state.screened_kkt_violation = 0.0
    state.previous_objective = np.inf

    state.needs_evaluation = index == 0 or index < len(path.warm_starts)
    if state.needs_evaluation:
        _load_warm_start(entries, columns, path, config, state)
        return
    extrapolation_factor = _choose_extrapolation_factor(path.points, config, state)
    for a in range(state.entry_count):
        entries[a].predicted_gradient_change *= extrapolation_factor
    # The lasso's quadratic model is exact, so one active set step solves it from any start. The
    # predicted gradient changes only indicate which entries will become active.
    if extrapolation_factor > 0 and not (_is_lasso(config, point) and state.has_hessian):
        _extrapolate_path(entries, config, state, extrapolation_factor)


@scalar_kernel
def _is_lasso(config: Config, point: PathPoint) -> bool:
    is_least_squares = config.family == GAUSSIAN
    return bool(is_least_squares and point.l2 == 0 and not config.has_group_or_concave_penalty)


@inline_kernel
def _load_warm_start(
    entries: Records[Entry],
    columns: ColumnParameters,
    path: PathBuffer,
    config: Config,
    state: State,
) -> None:
    """Load the point's warm start if it has one, and clip the coefficients to their bounds."""
    index = state.point_index
    has_warm_start = index < len(path.warm_starts)
    if has_warm_start:
        state.intercept = path.warm_starts[index, -1]
    for a in range(state.entry_count):
        entry = entries[a]
        coef = path.warm_starts[index, entry.column] if has_warm_start else entry.coef
        if config.fixes_warm_start_zeros and coef == 0 and columns.penalty_factor[entry.column] > 0:
            entry.lower = entry.upper = 0.0
        entry.coef = min(max(coef, entry.lower), entry.upper)
        entry.predicted_gradient_change = 0.0


@inline_kernel
def _extrapolate_path(entries: Records[Entry], config: Config, state: State, factor: float) -> None:
    """Extrapolate the last two solutions linearly, stopping each coefficient at zero or a bound."""
    state.previous_objective = compute_objective(entries, config, state)
    state.previous_intercept = state.intercept
    state.intercept += factor * (state.path_intercept - state.previous_path_intercept)
    state.needs_evaluation = True
    state.extrapolation_factor = factor
    for a in range(state.entry_count):
        entry = entries[a]
        entry.previous_coef = entry.coef
        entry.predicted_gradient_change = 0.0
        entry.trial_coef = entry.coef + factor * (entry.path_coef - entry.previous_path_coef)
        if entry.coef != 0:
            lower, upper = get_orthant_bounds(entry, entry.coef)
            entry.coef = min(max(entry.trial_coef, lower), upper)


@scalar_kernel
def _choose_extrapolation_factor(points: Records[PathPoint], config: Config, state: State) -> float:
    """Return the next path step as a multiple of the last, or 0 if it should not be predicted."""
    index = state.point_index
    if index < 2:
        return 0.0
    second_last = points[index - 2].l1 + points[index - 2].l2
    last = points[index - 1].l1 + points[index - 1].l2
    current = points[index].l1 + points[index].l2
    if not 0 < current < last < second_last < np.inf:
        return 0.0
    # The lasso path is piecewise linear in alpha. Other paths lie between linear in alpha and
    # linear in log(alpha), and the ratio of the last two steps indicates where.
    factor = (last - current) / (second_last - last)
    if not _is_lasso(config, points[index]):
        log_factor = np.log(last / current) / np.log(second_last / last)
        factor = max(factor, min(state.step_ratio * log_factor, log_factor))
    return factor if factor < 2 else 0.0


@scalar_kernel
def _finish_path_point(
    entries: Records[Entry], path: PathBuffer, config: Config, state: State, request: Request
) -> bool:
    """Store the solution and advance to the next point. Return False after making a request."""
    positions = path.support_positions
    required_capacity = state.support_count
    for a in range(state.entry_count):
        required_capacity += entries[a].coef != 0 and positions[entries[a].column] < 0
    if required_capacity > len(path.support):
        request.required_support_capacity = required_capacity
        return False
    coefs = path.coefs[state.point_index]
    step_product = square_sum = 0.0
    for a in range(state.entry_count):
        entry = entries[a]
        previous_step = entry.path_coef - entry.previous_path_coef
        step_product += (entry.coef - entry.path_coef) * previous_step
        square_sum += previous_step**2
        entry.previous_path_coef = entry.path_coef
        entry.path_coef = entry.coef
        change = entry.negative_gradient - entry.path_negative_gradient
        entry.predicted_gradient_change = 0.0 if np.isnan(entry.path_negative_gradient) else change
        entry.path_negative_gradient = entry.negative_gradient
        if entry.coef != 0:
            if positions[entry.column] < 0:
                positions[entry.column] = state.support_count
                path.support[state.support_count] = entry.column
                state.support_count += 1
            coefs[positions[entry.column]] = entry.coef
    state.step_ratio = step_product / square_sum if square_sum > 0 else 1.0
    state.previous_path_intercept = state.path_intercept
    state.path_intercept = state.intercept
    point = path.points[state.point_index]
    point.intercept = state.intercept
    point.loss = state.loss
    point.penalty = evaluate_penalty(entries, config, state)
    state.point_index += 1
    state.is_point_started = False
    return True
