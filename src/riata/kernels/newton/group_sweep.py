"""One cycle of block coordinate descent, which moves groups to and from zero."""

import numpy as np

from riata.kernels.jit import scalar_kernel
from riata.kernels.linalg import compute_sum
from riata.kernels.matrices import KernelMatrix, add_weighted_column, compute_column_dot
from riata.kernels.newton.descent import compute_model_gradient
from riata.kernels.penalties import (
    compute_coordinate_update,
    compute_kkt_violation,
    evaluate_concave_penalty,
    find_group_stop,
    linearize_group_penalty,
    project_gradient_at_zero,
)
from riata.kernels.state import Config, DescentVectors, Entry, Records, State

# A group is negligible if it contributes less than this fraction of its KKT violation.
NEGLIGIBLE_GROUP_FRACTION = 1e-3


@scalar_kernel
def get_matrix_column(entry: Entry, state: State) -> int:
    """Return the entry's column in the matrix of the descent: X, or the stored Hessian."""
    return entry.hessian_index if state.has_hessian else entry.column


@scalar_kernel
def update_gradients(
    matrix: KernelMatrix,
    vectors: DescentVectors,
    entries: Records[Entry],
    start: int,
    stop: int,
    state: State,
) -> None:
    """Set `smooth_negative_gradient` of `entries[start:stop]` from the quadratic model."""
    update_sum = 0.0 if state.has_hessian else state.residual_update_sum  # a Hessian is centered
    for a in range(start, stop):
        entry = entries[a]
        column = get_matrix_column(entry, state)
        product = compute_column_dot(matrix, column, vectors.residual_update)
        entry.smooth_negative_gradient = compute_model_gradient(entry, state, product, update_sum)


@scalar_kernel
def _set_coef(
    matrix: KernelMatrix, vectors: DescentVectors, entry: Entry, state: State, coef: float
) -> None:
    """Set `entry.coef`, and keep the residual update consistent."""
    if coef != entry.coef:
        scale = (entry.coef - coef) * entry.inverse_scale
        entry.coef = coef
        column = get_matrix_column(entry, state)
        add_weighted_column(matrix, column, scale, vectors.hessian_weights, vectors.residual_update)
        state.residual_update_sum += scale * entry.mean * state.hessian_weight_sum


@scalar_kernel
def sweep_groups(
    matrix: KernelMatrix,
    vectors: DescentVectors,
    entries: Records[Entry],
    config: Config,
    state: State,
    tol: float,
    always_sweep_within: bool,
) -> float:
    """Lower the model in each group in turn. Return the largest KKT violation before an update."""
    state.residual_update_sum = compute_sum(vectors.residual_update)
    max_violation = 0.0
    stop = 0
    while stop < state.entry_count:
        start = stop
        stop = find_group_stop(entries, start, state.entry_count)
        update_gradients(matrix, vectors, entries, start, stop, state)
        norm, lambda_squared = linearize_group_penalty(entries, start, stop, config)
        violation = 0.0
        for a in range(start, stop):
            entry = entries[a]
            violation = max(violation, compute_kkt_violation(entry, entry.smooth_negative_gradient))
        max_violation = max(max_violation, violation)
        if violation <= tol:
            continue
        if stop == start + 1:
            entry = entries[start]
            diagonal = entry.hessian_diagonal + entry.diagonal_shift
            coef = compute_coordinate_update(entry, entry.smooth_negative_gradient, diagonal)
            _set_coef(matrix, vectors, entry, state, coef)
            continue
        if norm > 0 and _is_negligible(entries, start, stop, violation):
            # Near zero the penalty's curvature prevents a change of direction, so restart.
            for a in range(start, stop):
                _set_coef(matrix, vectors, entries[a], state, 0.0)
            update_gradients(matrix, vectors, entries, start, stop, state)
            norm = 0.0
        _, slope, _ = evaluate_concave_penalty(norm, lambda_squared, config)
        # Away from the bounds, the Newton step is more effective than a sweep within the group.
        needs_sweep = always_sweep_within or _has_active_bound(entries, start, stop)
        if norm == 0 or _is_likely_to_vanish(entries, start, stop, slope * norm):
            norm = _minimize_along_ray(matrix, vectors, entries, start, stop, state, norm, slope)
            needs_sweep = True
        if norm > 0 and needs_sweep:
            _, slope, _ = evaluate_concave_penalty(norm, lambda_squared, config)
            _sweep_within_group(matrix, vectors, entries, start, stop, state, slope / norm)
    return max_violation


@scalar_kernel
def _has_active_bound(entries: Records[Entry], start: int, stop: int) -> bool:
    count = 0
    for a in range(start, stop):
        count += not entries[a].lower < entries[a].coef < entries[a].upper
    return count > 0


@scalar_kernel
def _is_negligible(entries: Records[Entry], start: int, stop: int, violation: float) -> bool:
    """Return whether zero is feasible for the group and would hardly change its gradient."""
    for a in range(start, stop):
        entry = entries[a]
        is_large = abs(entry.coef) * entry.hessian_diagonal > NEGLIGIBLE_GROUP_FRACTION * violation
        if is_large or not entry.lower <= 0 <= entry.upper:
            return False
    return True


@scalar_kernel
def _is_likely_to_vanish(entries: Records[Entry], start: int, stop: int, penalty: float) -> bool:
    """Return whether the group would lose half its norm if its columns were uncorrelated."""
    decrease = penalty
    for a in range(start, stop):
        entry = entries[a]
        diagonal = entry.hessian_diagonal + entry.diagonal_shift
        decrease -= entry.coef * (entry.smooth_negative_gradient + 0.5 * diagonal * entry.coef)
    return decrease > 0


@scalar_kernel
def _set_steepest_descent_trial(entries: Records[Entry], start: int, stop: int) -> float:
    """Set `trial_coef` of a zero group to a steepest descent step. Return its norm."""
    squared_norm = curvature = 0.0
    for a in range(start, stop):
        entry = entries[a]
        entry.trial_coef = project_gradient_at_zero(entry) / entry.base_l1**2
        squared_norm += (entry.base_l1 * entry.trial_coef) ** 2
        curvature += (entry.hessian_diagonal + entry.diagonal_shift) * entry.trial_coef**2
    length = (squared_norm - np.sqrt(squared_norm)) / curvature if squared_norm > 1 else 0.0
    for a in range(start, stop):  # shorten it, since clipping would change its direction
        entry = entries[a]
        if entry.trial_coef != 0:
            max_length = max(entry.lower / entry.trial_coef, entry.upper / entry.trial_coef)
            length = min(length, max_length)
    for a in range(start, stop):
        entries[a].trial_coef *= length
    return length * np.sqrt(squared_norm)


@scalar_kernel
def _minimize_along_ray(
    matrix: KernelMatrix,
    vectors: DescentVectors,
    entries: Records[Entry],
    start: int,
    stop: int,
    state: State,
    norm: float,
    slope: float,
) -> float:
    """Move a group to the best multiple of `trial_coef`, and return its new norm.

    `trial_coef` is a steepest descent step for a zero group, and otherwise the coefficients. The
    directional derivatives at zero and at `trial_coef` determine the model along that ray.
    """
    is_entering = norm == 0
    if is_entering:
        norm = _set_steepest_descent_trial(entries, start, stop)
    slope_before = slope_after = min_multiple = 0.0
    max_multiple = np.inf
    for a in range(start, stop):
        entry = entries[a]
        if not is_entering:
            entry.trial_coef = entry.coef
        slope_before += entry.smooth_negative_gradient * entry.trial_coef
        _set_coef(matrix, vectors, entry, state, entry.trial_coef if is_entering else 0.0)
        if entry.trial_coef != 0:
            at_lower = entry.lower / entry.trial_coef
            at_upper = entry.upper / entry.trial_coef
            min_multiple = max(min_multiple, min(at_lower, at_upper))
            max_multiple = min(max_multiple, max(at_lower, at_upper))
    update_gradients(matrix, vectors, entries, start, stop, state)
    for a in range(start, stop):
        slope_after += entries[a].smooth_negative_gradient * entries[a].trial_coef
    slope_at_zero = slope_before if is_entering else slope_after
    slope_at_trial = slope_after if is_entering else slope_before
    decrease_rate = slope_at_zero - slope * norm
    if slope_at_zero > slope_at_trial:
        multiple = decrease_rate / (slope_at_zero - slope_at_trial)
    else:
        multiple = 1.0 if decrease_rate > 0 else 0.0
    multiple = min(max(multiple, min_multiple), max_multiple)
    for a in range(start, stop):
        entry = entries[a]
        coef = min(max(multiple * entry.trial_coef, entry.lower), entry.upper)
        _set_coef(matrix, vectors, entry, state, coef)
    return multiple * norm


@scalar_kernel
def _sweep_within_group(
    matrix: KernelMatrix,
    vectors: DescentVectors,
    entries: Records[Entry],
    start: int,
    stop: int,
    state: State,
    l2_weight: float,
) -> None:
    """Run coordinate descent in a group, under the L2 penalty that majorizes the group penalty."""
    for a in range(start, stop):
        update_gradients(matrix, vectors, entries, a, a + 1, state)
        entry = entries[a]
        diagonal = entry.hessian_diagonal + entry.diagonal_shift
        numerator = entry.smooth_negative_gradient + diagonal * entry.coef
        coef = numerator / (diagonal + l2_weight * entry.base_l1**2)
        _set_coef(matrix, vectors, entry, state, min(max(coef, entry.lower), entry.upper))
