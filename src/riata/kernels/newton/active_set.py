"""Minimize the quadratic model exactly, by an active set method on the Cholesky factor.

The active coefficients move freely, each within its orthant, and all others are fixed. Each round
activates the largest KKT violators and steps to the optimum of the active set. A coefficient that
reaches zero or a bound on the way is deactivated. Each round lowers the model, however
ill-conditioned it is.
"""

from riata.kernels.jit import scalar_kernel
from riata.kernels.linalg import compute_row_dots
from riata.kernels.linalg.cholesky import append_rows, remove_row, solve_lower, solve_upper
from riata.kernels.losses.rowwise import GAUSSIAN
from riata.kernels.newton.quadratic_model import compute_initial_gradient, record_secant
from riata.kernels.penalties import compute_kkt_violation, get_orthant_bounds, is_interior
from riata.kernels.state import (
    Config,
    Entry,
    HessianFactor,
    Records,
    State,
    WorkingSet,
    get_active_set_scratch,
)
from riata.utils.typing import FloatArray, IndexArray

ACTIVATION_FRACTION = 0.1  # of the largest violation, to be activated in the same round
MAX_ROUND_COUNT = 200
MIN_FLOAT32_PIVOT = 1e-5  # a smaller squared pivot, relative to its diagonal, needs float64


@scalar_kernel
def minimize_by_active_set(
    working_set: WorkingSet,
    factor: HessianFactor,
    config: Config,
    state: State,
    refactorize: bool,
    tol: float,
) -> None:
    """Move the coefficients from `previous_coef` until no KKT violation exceeds `tol`."""
    entries = working_set.entries
    active_entries = factor.active_entries
    scratch = get_active_set_scratch(working_set)
    negative_gradient = scratch.negative_gradient
    forward_solution = scratch.forward_solution
    for a in range(state.entry_count):
        entry = entries[a]
        negative_gradient[a] = compute_initial_gradient(entry, state)
        if refactorize or not entry.is_active:
            entry.diagonal_shift = entry.l2 + state.damping * state.hessian_weight_sum
        if entry.coef != 0:
            entry.sign = 1.0 if entry.coef > 0 else -1.0

    size = state.active_count
    if refactorize:
        size = append_rows(factor, entries, 0, size, False)
    optimal_count = 0  # leading active entries whose reduced gradient is zero
    for round_index in range(MAX_ROUND_COUNT):
        is_first_round = round_index == 0
        stop = _select_entering(
            entries, state.entry_count, negative_gradient, active_entries, size, tol, is_first_round
        )
        if stop == size and not is_first_round:
            break
        size = append_rows(factor, entries, size, stop, not is_first_round)
        for i in range(size):
            a = active_entries[i]
            reduced = negative_gradient[a] - entries[a].sign * entries[a].l1
            forward_solution[i] = 0.0 if i < optimal_count else reduced
        solve_lower(factor.lower, optimal_count, size, forward_solution)
        size = optimal_count = _step_to_optimum(working_set, factor, size, state)
        _update_inactive_gradients(working_set, factor, config, state)
    state.active_count = size
    if config.family != GAUSSIAN:
        record_secant(entries, state, negative_gradient)
    if state.allows_approximate_hessian:
        for i in range(size):
            entry = entries[active_entries[i]]
            index = entry.hessian_index
            diagonal = factor.hessian[index, index] * entry.inverse_scale**2
            state.requires_float64 |= factor.lower[i, i] ** 2 < MIN_FLOAT32_PIVOT * diagonal


@scalar_kernel
def _select_entering(
    entries: Records[Entry],
    entry_count: int,
    negative_gradient: FloatArray,
    active_entries: IndexArray,
    size: int,
    tol: float,
    include_interior: bool,
) -> int:
    """List the entries to activate in `active_entries[size:stop]`, and return `stop`.

    Unless `include_interior` is set, the largest violator comes first.
    """
    max_violation = tol
    max_index = -1
    for a in range(entry_count):
        if not entries[a].is_active:
            violation = compute_kkt_violation(entries[a], negative_gradient[a])
            if violation > max_violation:
                max_violation = violation
                max_index = a
    threshold = max(tol, ACTIVATION_FRACTION * max_violation)
    stop = size
    for a in range(entry_count):
        entry = entries[a]
        if entry.is_active:
            continue
        predicted = negative_gradient[a] + entry.predicted_gradient_change
        entry.predicted_gradient_change = 0.0  # the prediction is valid for one round
        is_violator = compute_kkt_violation(entry, predicted) > threshold
        if is_violator or (include_interior and is_interior(entry)):
            entry.sign = 1.0 if (entry.coef if entry.coef != 0 else predicted) > 0 else -1.0
            active_entries[stop] = a
            if a == max_index and not include_interior:
                active_entries[stop] = active_entries[size]
                active_entries[size] = a
            stop += 1
    return stop


@scalar_kernel
def _step_to_optimum(
    working_set: WorkingSet, factor: HessianFactor, size: int, state: State
) -> int:
    """Take Newton steps, deactivating each entry that blocks one. Return the new size."""
    entries = working_set.entries
    scratch = get_active_set_scratch(working_set)
    forward_solution = scratch.forward_solution
    step = scratch.step
    max_lengths = scratch.max_step_lengths
    while True:
        for i in range(size):
            step[i] = forward_solution[i] * (1 / state.hessian_scale)
        solve_upper(factor.lower, size, step)
        state.work += 0.06 * size * size
        length = 1.0
        for i in range(size):
            entry = entries[factor.active_entries[i]]
            lower, upper = get_orthant_bounds(entry, entry.sign)
            coef = entry.coef + step[i]
            max_lengths[i] = 2.0  # any value above 1 does not block
            if coef < lower or coef > upper:
                max_lengths[i] = ((lower if coef < lower else upper) - entry.coef) / step[i]
                length = min(length, max_lengths[i])
        previous_size = size
        for i in range(size):
            forward_solution[i] *= 1 - length
        for i in range(size - 1, -1, -1):
            entry = entries[factor.active_entries[i]]
            lower, upper = get_orthant_bounds(entry, entry.sign)
            entry.coef = min(max(entry.coef + length * step[i], lower), upper)
            if max_lengths[i] <= length:
                entry.coef = lower if step[i] < 0 else upper
                entry.is_active = False
                remove_row(factor, size, i, forward_solution, scratch.cosines, scratch.sines)
                size -= 1
        if size == previous_size:
            return size


@scalar_kernel
def _update_inactive_gradients(
    working_set: WorkingSet, factor: HessianFactor, config: Config, state: State
) -> None:
    """Recompute the model's negative gradient for the entries outside the active set."""
    entries = working_set.entries
    hessian_rows = working_set.column_indices
    inactive_entries = working_set.subset_indices
    scratch = get_active_set_scratch(working_set)
    products = scratch.hessian_products
    raw_step = scratch.raw_step[: len(entries) if config.is_gram else state.entry_count]
    for j in range(len(raw_step)):
        raw_step[j] = 0.0
    count = 0
    for a in range(state.entry_count):
        entry = entries[a]
        raw_step[entry.hessian_index] = (entry.coef - entry.previous_coef) * entry.inverse_scale
        inactive_entries[count] = a
        hessian_rows[count] = entry.hessian_index
        count += not entry.is_active
    compute_row_dots(
        factor.parallel_state, factor.hessian, hessian_rows, count, 0, raw_step, products
    )
    for k in range(count):
        entry = entries[inactive_entries[k]]
        step = entry.coef - entry.previous_coef
        change = products[k] * entry.inverse_scale + entry.diagonal_shift * step
        initial = compute_initial_gradient(entry, state)
        scratch.negative_gradient[inactive_entries[k]] = initial - state.hessian_scale * change
