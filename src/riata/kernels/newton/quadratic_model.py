"""The quadratic model of the loss that a Newton step minimizes, and when to refresh it.

Its gradient is exact, but its Hessian may be stale or approximate. The intercept is eliminated:
columns are centered under the Hessian weights, and the intercept follows the coefficients. The
choices here depend on estimated costs, and affect the speed but not the tolerance of the result.
"""

import numpy as np

from riata.kernels.jit import kernel, scalar_kernel
from riata.kernels.losses import LossVectors, fill_hessian_weights
from riata.kernels.losses.rowwise import GAUSSIAN
from riata.kernels.matrices import (
    KernelMatrix,
    compute_rmatvec,
    compute_weighted_gram,
    compute_weighted_gram_float32,
    set_hessian_weights,
)
from riata.kernels.state import (
    Config,
    Entry,
    HessianFactor,
    PathPoint,
    Records,
    Request,
    State,
    WorkingSet,
    get_active_set_scratch,
)
from riata.utils.typing import FloatArray

MAX_APPROXIMATE_STEP_COUNT = 15  # at one path point; later steps use the exact Hessian
NEGLIGIBLE_FACTOR_COST = 1e5  # estimated nanoseconds; a cheaper factor is always used
MIN_DESCENT_PASSES = 100
MAX_DESCENT_PASSES = 5000
MIN_SECANT_SIGNAL = 1e3  # the KKT violation, over its rounding error, that a secant needs
MAX_RESCALE_FACTOR = 1.5  # in one step


@kernel
def refresh_hessian_weights(
    matrix: KernelMatrix, rows: LossVectors, config: Config, state: State, point: PathPoint
) -> None:
    """Compute the Hessian weights at the current point, which invalidates the stored Hessian."""
    state.hessian_scale = 1.0
    if config.family == GAUSSIAN:  # its Hessian weights are the constant sample weights
        return
    # Where the loss is nearly flat, a Newton step without these floors would be unbounded.
    if state.stalled_step_count > 2:
        state.huber_curvature_floor = 1.0
    min_curvature = 1e-15 * state.residual_rms
    state.hessian_weight_sum = fill_hessian_weights(
        rows, config.family, config.family_parameter, min_curvature, state.huber_curvature_floor
    )
    may_approximate = point.iterations < MAX_APPROXIMATE_STEP_COUNT and not state.stalled_step_count
    state.allows_approximate_hessian = may_approximate
    set_hessian_weights(matrix, rows.hessian_weights, may_approximate)
    state.modeled_count = 0


@kernel
def extend_hessian(
    matrix: KernelMatrix,
    rows: LossVectors,
    working_set: WorkingSet,
    factor: HessianFactor,
    config: Config,
    state: State,
) -> None:
    """Fill the rows and columns of the Hessian for the entries from `state.modeled_count` on."""
    entries = working_set.entries
    indices = working_set.column_indices
    scratch = get_active_set_scratch(working_set)
    means = scratch.means
    inverse_scales = scratch.inverse_scales
    weight = rows.hessian_weights
    start = state.modeled_count
    count = state.entry_count
    for a in range(count):
        indices[a] = entries[a].column
    if config.has_intercept:
        compute_rmatvec(matrix, indices[start:], count - start, 0, weight, means[start:])
    for a in range(count):
        if a >= start:
            entries[a].mean = means[a] / state.hessian_weight_sum if config.has_intercept else 0.0
        means[a] = entries[a].mean
        inverse_scales[a] = entries[a].inverse_scale
    is_filled = False
    if start == 0 and state.allows_approximate_hessian and not state.requires_float64:
        is_filled = compute_weighted_gram_float32(
            matrix, indices, count, weight, means, inverse_scales, factor.hessian
        )
    if not is_filled:
        compute_weighted_gram(matrix, indices, start, count, weight, means, factor.hessian)
    state.modeled_count = count


@kernel
def compute_initial_gradient(entry: Entry, state: State) -> float:
    """Return the model's negative gradient, with the L2 term, at the start of the step."""
    loss_term = (
        entry.negative_gradient
        - entry.inverse_scale * (entry.mean - entry.center) * state.intercept_negative_gradient
    )
    return loss_term - entry.l2 * entry.previous_coef


@kernel
def update_intercept(entries: Records[Entry], config: Config, state: State) -> None:
    """Set the intercept that minimizes the model, given the step of the coefficients."""
    if config.has_intercept:
        step = state.intercept_negative_gradient / (state.hessian_scale * state.hessian_weight_sum)
        for a in range(state.entry_count):
            entry = entries[a]
            raw_step = (entry.coef - entry.previous_coef) * entry.inverse_scale
            step -= raw_step * (entry.mean - entry.center)
        state.intercept = state.previous_intercept + step


@scalar_kernel
def record_secant(entries: Records[Entry], state: State, negative_gradient: FloatArray) -> None:
    """Store the negative directional derivative of a step, and the model's curvature along it.

    `negative_gradient` is the model's after the step, for the entries outside the active set.
    """
    initial_slope = final_slope = 0.0
    for a in range(state.entry_count):
        entry = entries[a]
        step = entry.coef - entry.previous_coef
        initial_slope += compute_initial_gradient(entry, state) * step
        final_slope += (entry.sign * entry.l1 if entry.is_active else negative_gradient[a]) * step
    is_reliable = state.kkt_violation > MIN_SECANT_SIGNAL * state.gradient_error
    state.step_slope = initial_slope
    state.step_curvature = initial_slope - final_slope if is_reliable else 0.0


@scalar_kernel
def rescale_hessian(entries: Records[Entry], state: State) -> None:
    """Scale the Hessian to the curvature observed along the step (Barzilai and Borwein, 1988)."""
    if state.step_curvature > 0:
        observed_curvature = state.step_slope
        for a in range(state.entry_count):
            entry = entries[a]
            step = entry.coef - entry.previous_coef
            observed_curvature -= (compute_initial_gradient(entry, state) - entry.l2 * step) * step
        ratio = observed_curvature / state.step_curvature
        state.hessian_scale *= min(max(ratio, 1 / MAX_RESCALE_FACTOR), MAX_RESCALE_FACTOR)
        state.step_curvature = 0.0


@scalar_kernel
def _estimate_factorization_cost(size: int) -> float:
    return size * size * (0.008 * size + 1.0)


@scalar_kernel
def choose_method(
    entries: Records[Entry], config: Config, state: State, factor_size: int, gram_cost: float
) -> None:
    """Set `state.has_hessian`: for up to `factor_size` entries, or once descent has stalled."""
    size = state.entry_count
    hysteresis = 1.5 if state.has_hessian else 1.0
    is_cheap = (
        size <= hysteresis * min(factor_size, config.preferred_factor_size)
        or gram_cost + _estimate_factorization_cost(size) < hysteresis * NEGLIGIBLE_FACTOR_COST
    )
    has_hessian = size <= config.max_factor_size and (is_cheap or bool(state.prefers_factor))
    if has_hessian != state.has_hessian:
        state.has_hessian = has_hessian
        state.is_hessian_stale = True
        state.modeled_count = state.active_count = 0
        for a in range(size):
            entries[a].is_active = False


@scalar_kernel
def is_refresh_due(
    config: Config,
    state: State,
    point: PathPoint,
    row_count: int,
    pass_cost: float,
    gram_cost: float,
) -> bool:
    """Return whether the extra steps that a stale Hessian causes cost more than a refresh.

    This also updates `state.stale_hessian_cost`, and resets it if a refresh is due.
    """
    is_due = bool(state.is_hessian_stale) or not state.has_hessian or state.stalled_step_count > 0
    if not is_due and (config.family != GAUSSIAN or point.l2 > 0):
        step_cost = (
            2 * pass_cost + 2.0 * row_count + 0.2 * state.active_count**2 + 30.0 * state.entry_count
        )
        refresh_cost = _estimate_factorization_cost(state.active_count)
        if config.family != GAUSSIAN:
            refresh_cost += gram_cost + pass_cost
        remaining_steps = 1.0
        if state.previous_kkt_violation < np.inf:
            if point.iterations > 1:  # a fresh Hessian usually takes two steps too
                state.stale_hessian_cost += step_cost
            rate = min(state.kkt_violation / state.previous_kkt_violation, 0.99)
            remaining_steps = np.log(point.tol / point.optimality + 1e-300) / np.log(rate)
        is_due = state.stale_hessian_cost + (remaining_steps - 1) * step_cost > refresh_cost
    if is_due:
        state.stale_hessian_cost = 0.0
        state.is_hessian_stale = False
    return is_due


@scalar_kernel
def request_descent(
    config: Config,
    state: State,
    request: Request,
    point: PathPoint,
    tol: float,
    pass_cost: float,
    gram_cost: float,
) -> None:
    """Request a descent, limited to the passes after which a factor would have been cheaper."""
    if config.family == GAUSSIAN:
        request.descent_tol = 0.95 * tol
    else:  # the model is inexact, so an inexact solution suffices
        forcing_term = 0.015 if point.l1 else 0.15
        request.descent_tol = max(0.7 * tol, forcing_term * state.kkt_violation)
    passes = float(MAX_DESCENT_PASSES)
    if state.entry_count <= config.max_factor_size:
        factor_cost = gram_cost + _estimate_factorization_cost(state.entry_count)
        passes = min(passes, factor_cost / (2 * pass_cost))
    request.descent_max_passes = max(int(passes), MIN_DESCENT_PASSES)
