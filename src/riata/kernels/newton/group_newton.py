"""Minimize the quadratic model under a group or concave penalty.

A sweep determines which groups are nonzero. The penalty is smooth on those, so a Newton step,
solved by conjugate gradients, moves them together. The two alternate.
"""

from typing import NamedTuple

import numpy as np

from riata.kernels.jit import entry_point, implements, scalar_kernel
from riata.kernels.linalg import compute_sum
from riata.kernels.linalg.cholesky import factorize_lower, solve_lower, solve_upper
from riata.kernels.matrices import KernelMatrix, compute_unpacked_hessian_product, copy_hessian
from riata.kernels.newton.descent import (
    add_penalty_hessian_product,
    apply_preconditioner,
    initialize_descent,
    run_conjugate_gradients,
    unstandardize_step,
)
from riata.kernels.newton.group_sweep import get_matrix_column, sweep_groups, update_gradients
from riata.kernels.newton.quadratic_model import update_intercept
from riata.kernels.penalties import (
    evaluate_concave_penalty,
    find_group_stop,
    linearize_group_penalty,
)
from riata.kernels.state import (
    Config,
    DescentVectors,
    Entry,
    FreeSubspace,
    Records,
    SolverRecords,
    State,
    WorkingSet,
    create_dtype,
    get_free_subspace,
)
from riata.utils.typing import FloatArray

CG_RTOL = 0.01
CG_MAX_ITER = 100
JITTER = 1e-11  # relative to the diagonal; keeps rounding errors from growing in flat directions
MAX_TRIAL_COUNT = 30  # step lengths in the line search
MAX_PROJECTED_TRIAL_COUNT = 4  # halvings, before it falls back to the longest feasible length


class GroupTerm:
    """The penalty's derivatives for one coefficient of the free subspace.

    With g the gradient of a group's norm, the Hessian of its penalty is a diagonal, which is part
    of `FreeSubspace.diagonal_shifts`, less (rank_one_weight + concavity) g g'.
    """

    group_stop: int  # the index after its group, in the subspace
    norm: float  # of its group
    lambda_squared: float
    norm_gradient: float
    rank_one_weight: float  # cancels the diagonal in the radial direction
    concavity: float  # minus the penalty's second derivative with respect to the norm


GROUP_TERM_DTYPE = create_dtype(GroupTerm)


class GroupPenaltyHessian(NamedTuple):
    """Scratch for the Hessian of a group or concave penalty."""

    terms: Records[GroupTerm]  # one more than there are entries
    lower: FloatArray  # for a Cholesky preconditioner, or empty


@entry_point
def minimize_by_groups(
    matrix: KernelMatrix,
    vectors: DescentVectors,
    working_set: WorkingSet,
    penalty_hessian: GroupPenaltyHessian,
    records: Records[SolverRecords],
) -> None:
    """Serve a descent request. If `state.has_hessian`, `matrix` is the Hessian as a GramMatrix."""
    config = records[0].config
    state = records[0].state
    request = records[0].request
    entries = working_set.entries
    subspace = get_free_subspace(working_set)
    terms = penalty_hessian.terms
    has_factor = len(penalty_hessian.lower) > 0
    tol = request.descent_tol
    remaining_passes = request.descent_max_passes
    initialize_descent(matrix, vectors, entries, config, state)
    for a in range(state.entry_count):
        entries[a].diagonal_shift += JITTER * entries[a].hessian_diagonal
    factor_size = iteration_count = 0
    needs_sweep = True
    is_stalled = False
    while remaining_passes > 0:
        if needs_sweep:
            violation = sweep_groups(matrix, vectors, entries, config, state, 0.5 * tol, is_stalled)
            if violation <= tol:
                break
        count = _build_subspace(matrix, vectors, entries, config, state, subspace, terms)
        if has_factor and (count != factor_size or iteration_count > 3 + count // 40):
            _factorize_hessian(matrix, subspace, penalty_hessian, count)
            factor_size = count
        iteration_count = run_conjugate_gradients(
            matrix, vectors, subspace, penalty_hessian, count, CG_RTOL, 0.8 * tol, CG_MAX_ITER
        )
        is_blocked, is_stalled = _take_step(
            matrix, vectors, entries, config, subspace, terms, count
        )
        # On correlated columns a sweep would restore the groups that the step has just removed.
        needs_sweep = not (is_blocked and has_factor)
        remaining_passes -= iteration_count + (2 if needs_sweep else 0)
    update_intercept(entries, config, state)
    state.prefers_factor |= remaining_passes <= 0
    request.descent_max_passes = 0


@scalar_kernel
def _build_subspace(
    matrix: KernelMatrix,
    vectors: DescentVectors,
    entries: Records[Entry],
    config: Config,
    state: State,
    subspace: FreeSubspace,
    terms: Records[GroupTerm],
) -> int:
    """List the coefficients in which the penalty is smooth, and return their count."""
    state.residual_update_sum = compute_sum(vectors.residual_update)
    stop = count = 0
    while stop < state.entry_count:
        start = stop
        stop = find_group_stop(entries, start, state.entry_count)
        norm, lambda_squared = linearize_group_penalty(entries, start, stop, config)
        if norm == 0 and entries[start].base_l1 > 0:
            continue
        update_gradients(matrix, vectors, entries, start, stop, state)
        _, slope, second_derivative = evaluate_concave_penalty(norm, lambda_squared, config)
        rank_one_weight = slope / norm if stop > start + 1 else 0.0
        first_term = count
        for a in range(start, stop):
            entry = entries[a]
            if not entry.lower < entry.coef < entry.upper:
                continue
            term = terms[count]
            term.norm = norm
            term.lambda_squared = lambda_squared
            term.rank_one_weight = rank_one_weight
            term.concavity = -second_derivative
            term.norm_gradient = entry.base_l1**2 * entry.coef / norm if norm else 0.0
            reduced = entry.smooth_negative_gradient - slope * term.norm_gradient
            shift = entry.diagonal_shift + rank_one_weight * entry.base_l1**2
            subspace.column_indices[count] = get_matrix_column(entry, state)
            subspace.entry_indices[count] = a
            subspace.reduced_negative_gradient[count] = reduced
            subspace.inverse_scales[count] = entry.inverse_scale
            subspace.means[count] = 0.0 if state.has_hessian else entry.mean
            subspace.diagonal_shifts[count] = shift
            subspace.inverse_diagonal[count] = 1 / (entry.hessian_diagonal + shift)
            count += 1
        for k in range(first_term, count):
            terms[k].group_stop = count
    return count


@scalar_kernel
def _factorize_hessian(
    matrix: KernelMatrix, subspace: FreeSubspace, penalty_hessian: GroupPenaltyHessian, count: int
) -> None:
    """Factorize the subspace's Hessian without the concavity, which could make it indefinite."""
    terms, lower = penalty_hessian
    copy_hessian(matrix, subspace.column_indices, subspace.inverse_scales, count, lower)
    for k in range(count):
        term = terms[k]
        lower[k, k] += subspace.diagonal_shifts[k]
        for i in range(k, term.group_stop):
            lower[i, k] -= term.rank_one_weight * term.norm_gradient * terms[i].norm_gradient
    factorize_lower(lower, count)


@implements(add_penalty_hessian_product, GroupPenaltyHessian, vectorize=False)
def _add_penalty_hessian_product(
    penalty_hessian: GroupPenaltyHessian, count: int, direction: FloatArray, out: FloatArray
) -> None:
    terms = penalty_hessian.terms
    stop = 0
    while stop < count:
        start = stop
        stop = terms[start].group_stop
        projection = 0.0
        for k in range(start, stop):
            projection += terms[k].norm_gradient * direction[k]
        for k in range(start, stop):
            term = terms[k]
            out[k] -= (term.rank_one_weight + term.concavity) * projection * term.norm_gradient


@implements(apply_preconditioner, GroupPenaltyHessian, vectorize=False)
def _apply_preconditioner(
    penalty_hessian: GroupPenaltyHessian,
    inverse_diagonal: FloatArray,
    count: int,
    residual: FloatArray,
    out: FloatArray,
) -> None:
    """Use the factor, or invert each group's diagonal less its rank-one term (Sherman-Morrison)."""
    terms, lower = penalty_hessian
    for k in range(count):
        out[k] = residual[k] if len(lower) else residual[k] * inverse_diagonal[k]
    if len(lower):
        solve_lower(lower, 0, count, out)
        solve_upper(lower, count, out)
        return
    stop = 0
    while stop < count:
        start = stop
        stop = terms[start].group_stop
        numerator = 0.0
        denominator = 1.0
        for k in range(start, stop):
            term = terms[k]
            numerator += term.rank_one_weight * term.norm_gradient * out[k]
            denominator -= term.rank_one_weight * term.norm_gradient**2 * inverse_diagonal[k]
        scale = numerator / max(denominator, 1e-14)
        for k in range(start, stop):
            out[k] += scale * terms[k].norm_gradient * inverse_diagonal[k]


@scalar_kernel
def _take_step(
    matrix: KernelMatrix,
    vectors: DescentVectors,
    entries: Records[Entry],
    config: Config,
    subspace: FreeSubspace,
    terms: Records[GroupTerm],
    count: int,
) -> tuple[bool, bool]:
    """Run a line search on the model along `subspace.step`.

    Return whether zero or a bound blocked the full step, and whether the search stalled.
    """
    trial_step = subspace.trial_step
    raw_step = subspace.raw_direction
    products = subspace.hessian_products
    length = 1.0
    for trial_index in range(MAX_TRIAL_COUNT):
        decrease, feasible_length = _project_step(entries, config, subspace, terms, count, length)
        predictor_mean = unstandardize_step(subspace, count, trial_step, raw_step)
        compute_unpacked_hessian_product(
            matrix,
            subspace.column_indices,
            count,
            vectors.hessian_weights,
            predictor_mean,
            raw_step,
            vectors.predictor_direction,
            products,
        )
        for k in range(count):
            shift = entries[subspace.entry_indices[k]].diagonal_shift
            decrease -= 0.5 * (raw_step[k] * products[k] + shift * trial_step[k] ** 2)
        if decrease > 0:
            for k in range(count):
                entry = entries[subspace.entry_indices[k]]
                entry.coef = entry.trial_coef
            for i in range(len(vectors.residual_update)):
                vectors.residual_update[i] -= vectors.predictor_direction[i]
            return bool(feasible_length < 1), length < 0.01
        if length <= feasible_length * (1 + 1e-9):
            length *= 0.5
        else:
            length = 0.5 * length if trial_index < MAX_PROJECTED_TRIAL_COUNT else 0.0
            length = max(length, feasible_length * (1 + 1e-12))
    return False, True


@scalar_kernel
def _project_step(
    entries: Records[Entry],
    config: Config,
    subspace: FreeSubspace,
    terms: Records[GroupTerm],
    count: int,
    length: float,
) -> tuple[float, float]:
    """Set the trial point at `length`. A group stops at zero, and a coefficient at its bound.

    Return the model's decrease without its quadratic term, and the length of the first stop.
    """
    step = subspace.step
    trial_step = subspace.trial_step
    decrease = 0.0
    feasible_length = np.inf
    stop = 0
    while stop < count:
        start = stop
        stop = terms[start].group_stop
        norm = terms[start].norm
        shrink_rate = free_norm = 0.0  # free_norm < norm if a nonzero coefficient is at a bound
        for k in range(start, stop):
            shrink_rate -= terms[k].norm_gradient * step[k]
            free_norm += terms[k].norm_gradient * entries[subspace.entry_indices[k]].coef
        can_vanish = shrink_rate > 0 and free_norm > norm * (1 - 1e-12)
        zero_length = norm / shrink_rate if can_vanish else np.inf
        feasible_length = min(feasible_length, zero_length)
        squared_norm = squared_norm_change = 0.0
        for k in range(start, stop):
            entry = entries[subspace.entry_indices[k]]
            coef = entry.coef + length * step[k] if length < zero_length else 0.0
            entry.trial_coef = min(max(coef, entry.lower), entry.upper)
            if step[k] != 0:
                bound = entry.upper if step[k] > 0 else entry.lower
                feasible_length = min(feasible_length, (bound - entry.coef) / step[k])
            change = trial_step[k] = entry.trial_coef - entry.coef
            decrease += entry.smooth_negative_gradient * change
            squared_norm_change += entry.base_l1**2 * change * (entry.trial_coef + entry.coef)
            squared_norm += (entry.base_l1 * entry.trial_coef) ** 2
        if norm > 0:
            if zero_length == np.inf:
                squared_norm += max(norm * (norm - free_norm), 0.0)
            change = squared_norm_change / (norm + np.sqrt(squared_norm))
            decrease -= _compute_penalty_change(norm, change, terms[start].lambda_squared, config)
    return decrease, feasible_length


@scalar_kernel
def _compute_penalty_change(
    norm: float, change: float, lambda_squared: float, config: Config
) -> float:
    """Return a group's penalty change, by the trapezoid rule where a difference would cancel."""
    before, slope_before, _ = evaluate_concave_penalty(norm, lambda_squared, config)
    after, slope_after, _ = evaluate_concave_penalty(norm + change, lambda_squared, config)
    if abs(change) > 1e-4 * norm:
        return after - before
    return change * (slope_before + slope_after) / 2
