"""Minimize the quadratic model without storing its Hessian, for working sets too large to factor.

Sweeps of coordinate descent determine which coefficients are nonzero. Conjugate gradients then
move those together, which is far faster on correlated columns. The two alternate.
"""

from typing import NamedTuple

import numpy as np

from riata.kernels.jit import entry_point, implements, inline_kernel, kernel, scalar_kernel
from riata.kernels.linalg import compute_dot, compute_sum
from riata.kernels.matrices import (
    KernelMatrix,
    add_matvec,
    add_weighted_column,
    apply_loss_hessian,
    compute_column_dot,
    compute_column_sums,
    compute_hessian_product,
    pack_columns,
)
from riata.kernels.newton.quadratic_model import compute_initial_gradient, update_intercept
from riata.kernels.penalties import (
    compute_coordinate_update,
    compute_kkt_violation,
    get_orthant_bounds,
    is_interior,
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
    get_free_subspace,
)
from riata.utils.typing import FloatArray

type PenaltyHessian = tuple[object, ...]  # a NamedTuple that implements the two operations below

SWEEPS_PER_CG_RUN = 2
# The relative tolerance and iteration limit of conjugate gradients. With an L1 term the free
# subspace soon changes, and on dependent columns the model may have no minimum in it.
L1_CG_LIMITS = (0.1, 100)
SMOOTH_CG_LIMITS = (1e-9, 5000)
MAX_HALVING_COUNT = 6


def add_penalty_hessian_product(
    penalty_hessian: PenaltyHessian, count: int, direction: FloatArray, out: FloatArray
) -> None:
    """Add the product of `direction` with the penalty's Hessian less its diagonal shifts."""
    raise NotImplementedError


def apply_preconditioner(
    penalty_hessian: PenaltyHessian,
    inverse_diagonal: FloatArray,
    count: int,
    residual: FloatArray,
    out: FloatArray,
) -> None:
    """Set `out` to an approximation of inverse(Hessian) residual."""
    raise NotImplementedError


class DiagonalPenaltyHessian(NamedTuple):
    """The Hessian of the elastic net, all of which is in `FreeSubspace.diagonal_shifts`."""


@implements(add_penalty_hessian_product, DiagonalPenaltyHessian)
def _add_penalty_hessian_product(
    penalty_hessian: DiagonalPenaltyHessian, count: int, direction: FloatArray, out: FloatArray
) -> None:
    pass


@implements(apply_preconditioner, DiagonalPenaltyHessian)
def _apply_preconditioner(
    penalty_hessian: DiagonalPenaltyHessian,
    inverse_diagonal: FloatArray,
    count: int,
    residual: FloatArray,
    out: FloatArray,
) -> None:
    for k in range(count):
        out[k] = residual[k] * inverse_diagonal[k]


@entry_point
def minimize_by_descent(
    matrix: KernelMatrix,
    vectors: DescentVectors,
    working_set: WorkingSet,
    records: Records[SolverRecords],
) -> None:
    """Serve a descent request: stop at `descent_tol`, or after `descent_max_passes`."""
    config = records[0].config
    state = records[0].state
    request = records[0].request
    entries = working_set.entries
    subspace = get_free_subspace(working_set)
    tol = request.descent_tol
    remaining_passes = request.descent_max_passes
    initialize_descent(matrix, vectors, entries, config, state)
    has_l1 = has_bounds = False
    for a in range(state.entry_count):
        has_l1 |= entries[a].l1 > 0
        has_bounds |= entries[a].lower > -np.inf or entries[a].upper < np.inf
    is_smooth = not (has_l1 or has_bounds)  # then one run of conjugate gradients suffices
    rtol, cg_max_iter = L1_CG_LIMITS if has_l1 else SMOOTH_CG_LIMITS
    # The solution of wide ridge is in the row space. Plain conjugate gradients stay in it, whereas
    # sweeps and a preconditioner would add components that converge slowly.
    keeps_row_space = not has_l1 and state.entry_count > len(vectors.residual_update)

    sweep_count = 0
    while remaining_passes > 0 and (
        is_smooth
        or _sweep_coordinates(matrix, vectors, entries, state, 0.5 * tol, keeps_row_space) > tol
    ):
        sweep_count += 1
        remaining_passes -= 1
        if is_smooth or keeps_row_space or sweep_count % SWEEPS_PER_CG_RUN == 0:
            count = _build_subspace(matrix, vectors, entries, state, subspace, keeps_row_space)
            max_iter = min(remaining_passes, cg_max_iter)
            penalty_hessian = DiagonalPenaltyHessian()
            remaining_passes -= run_conjugate_gradients(
                matrix, vectors, subspace, penalty_hessian, count, rtol, 0.8 * tol, max_iter
            )
            _take_projected_step(matrix, vectors, entries, subspace, count)
            if is_smooth:
                break
    update_intercept(entries, config, state)
    state.prefers_factor |= remaining_passes <= 0
    request.descent_max_passes = 0


@scalar_kernel
def initialize_descent(
    matrix: KernelMatrix,
    vectors: DescentVectors,
    entries: Records[Entry],
    config: Config,
    state: State,
) -> None:
    """Compute the diagonal of the model's Hessian, and clear `vectors.residual_update`."""
    for a in range(0 if state.has_hessian else state.modeled_count, state.entry_count):
        entry = entries[a]
        column = entry.hessian_index if state.has_hessian else entry.column
        total, square_sum = compute_column_sums(matrix, column, vectors.hessian_weights)
        if not state.has_hessian:
            entry.mean = total / state.hessian_weight_sum if config.has_intercept else 0.0
        raw_diagonal = max(square_sum - total * entry.mean, 1e-14 * square_sum, 1e-300)
        entry.hessian_diagonal = raw_diagonal * entry.inverse_scale**2
    state.modeled_count = state.entry_count
    for a in range(state.entry_count):
        entries[a].diagonal_shift = entries[a].l2 + state.damping * state.hessian_weight_sum
    for i in range(len(vectors.residual_update)):
        vectors.residual_update[i] = 0.0


@scalar_kernel
def compute_model_gradient(entry: Entry, state: State, product: float, update_sum: float) -> float:
    """Return the model's negative gradient, with the L2 term, at the current coefficients.

    `product` is the column's dot product with the residual update, and `update_sum` its sum.
    """
    loss_change = entry.inverse_scale * (product - entry.mean * update_sum)
    change = loss_change - entry.diagonal_shift * (entry.coef - entry.previous_coef)
    return compute_initial_gradient(entry, state) + change


@scalar_kernel
def _sweep_coordinates(
    matrix: KernelMatrix,
    vectors: DescentVectors,
    entries: Records[Entry],
    state: State,
    tol: float,
    skip_interior: bool,
) -> float:
    """Run one cycle of coordinate descent. Return the largest KKT violation before an update."""
    update = vectors.residual_update
    update_sum = compute_sum(update)
    max_violation = 0.0
    for a in range(state.entry_count):
        entry = entries[a]
        product = compute_column_dot(matrix, entry.column, update)
        negative_gradient = compute_model_gradient(entry, state, product, update_sum)
        violation = compute_kkt_violation(entry, negative_gradient)
        max_violation = max(max_violation, violation)
        if (entry.coef != 0 or violation > tol) and not (skip_interior and is_interior(entry)):
            diagonal = entry.hessian_diagonal + entry.diagonal_shift
            coef = compute_coordinate_update(entry, negative_gradient, diagonal)
            scale = (entry.coef - coef) * entry.inverse_scale
            entry.coef = coef
            add_weighted_column(matrix, entry.column, scale, vectors.hessian_weights, update)
            update_sum += scale * entry.mean * state.hessian_weight_sum
    return max_violation


@inline_kernel
def _build_subspace(
    matrix: KernelMatrix,
    vectors: DescentVectors,
    entries: Records[Entry],
    state: State,
    subspace: FreeSubspace,
    keeps_row_space: bool,
) -> int:
    """List the interior coefficients in `subspace`, and return their count."""
    update_sum = compute_sum(vectors.residual_update)
    count = 0
    for a in range(state.entry_count):
        entry = entries[a]
        if is_interior(entry):
            product = compute_column_dot(matrix, entry.column, vectors.residual_update)
            negative_gradient = compute_model_gradient(entry, state, product, update_sum)
            subspace.column_indices[count] = entry.column
            subspace.entry_indices[count] = a
            l1_slope = np.copysign(entry.l1, entry.coef)
            subspace.reduced_negative_gradient[count] = negative_gradient - l1_slope
            subspace.inverse_scales[count] = entry.inverse_scale
            subspace.means[count] = entry.mean
            subspace.diagonal_shifts[count] = entry.diagonal_shift
            if keeps_row_space and entry.l2 > 0:
                diagonal = entry.l2
            else:
                diagonal = entry.hessian_diagonal + entry.diagonal_shift
            subspace.inverse_diagonal[count] = 1 / diagonal
            count += 1
    return count


@kernel
def run_conjugate_gradients(
    matrix: KernelMatrix,
    vectors: DescentVectors,
    subspace: FreeSubspace,
    penalty_hessian: PenaltyHessian,
    count: int,
    rtol: float,
    atol: float,
    max_iter: int,
) -> int:
    """Solve the Newton system for `subspace.step`, ignoring bounds. Return the iteration count."""
    indices = subspace.column_indices
    step = subspace.step
    direction = subspace.direction
    residual = subspace.residual
    products = subspace.hessian_products
    raw_direction = preconditioned = subspace.raw_direction  # never needed at the same time
    inverse_diagonal = subspace.inverse_diagonal
    is_packed = pack_columns(matrix, indices, count)
    for k in range(count):
        step[k] = 0.0
        residual[k] = subspace.reduced_negative_gradient[k]
    apply_preconditioner(penalty_hessian, inverse_diagonal, count, residual, direction)
    squared_norm = compute_dot(residual, direction, count)
    squared_tol = rtol**2 * squared_norm
    for iteration in range(1, max_iter + 1):
        predictor_mean = unstandardize_step(subspace, count, direction, raw_direction)
        compute_hessian_product(
            matrix,
            is_packed,
            indices,
            count,
            vectors.hessian_weights,
            predictor_mean,
            raw_direction,
            vectors.predictor_direction,
            products,
        )
        for k in range(count):
            loss_term = products[k] * subspace.inverse_scales[k]
            products[k] = loss_term + subspace.diagonal_shifts[k] * direction[k]
        add_penalty_hessian_product(penalty_hessian, count, direction, products)
        quadratic_form = compute_dot(products, direction, count)
        if not abs(quadratic_form) > 0:
            return iteration
        length = squared_norm / abs(quadratic_form)  # under negative curvature, leave the saddle
        unconverged_count = 0
        for k in range(count):
            step[k] += length * direction[k]
            residual[k] -= length * products[k]
            unconverged_count += abs(residual[k]) > atol
        apply_preconditioner(penalty_hessian, inverse_diagonal, count, residual, preconditioned)
        previous_squared_norm = squared_norm
        squared_norm = compute_dot(residual, preconditioned, count)
        if squared_norm < squared_tol or unconverged_count == 0 or quadratic_form < 0:
            return iteration
        for k in range(count):
            direction[k] = preconditioned[k] + squared_norm / previous_squared_norm * direction[k]
    return max_iter


@scalar_kernel
def _take_projected_step(
    matrix: KernelMatrix,
    vectors: DescentVectors,
    entries: Records[Entry],
    subspace: FreeSubspace,
    count: int,
) -> None:
    """Run a line search on the model along `subspace.step`, projected onto the orthant."""
    step = subspace.step
    trial_step = subspace.trial_step
    trial_coef = subspace.trial_coef
    feasible_length = 1.0  # up to the first zero or bound, the model is certain to decrease
    for k in range(count):
        entry = entries[subspace.entry_indices[k]]
        lower, upper = get_orthant_bounds(entry, entry.coef)
        if not lower <= entry.coef + feasible_length * step[k] <= upper:
            feasible_length = ((lower if step[k] < 0 else upper) - entry.coef) / step[k]
    for halving_count in range(MAX_HALVING_COUNT + 1):
        length = 0.5**halving_count if halving_count < MAX_HALVING_COUNT else 0.0
        length = max(length, feasible_length * (1 + 1e-12))
        linear_decrease = 0.0
        for k in range(count):
            entry = entries[subspace.entry_indices[k]]
            lower, upper = get_orthant_bounds(entry, entry.coef)
            trial_coef[k] = min(max(entry.coef + length * step[k], lower), upper)
            trial_step[k] = trial_coef[k] - entry.coef
            linear_decrease += subspace.reduced_negative_gradient[k] * trial_step[k]
        quadratic_form = _compute_quadratic_form(matrix, vectors, subspace, count, trial_step)
        if linear_decrease > 0.5 * quadratic_form:
            for k in range(count):
                entries[subspace.entry_indices[k]].coef = trial_coef[k]
            for i in range(len(vectors.residual_update)):
                vectors.residual_update[i] -= vectors.predictor_direction[i]
            return


@kernel
def unstandardize_step(
    subspace: FreeSubspace, count: int, step: FloatArray, raw_step: FloatArray
) -> float:
    """Write `step` in the units of the raw columns. Return the mean of its predictor."""
    predictor_mean = 0.0
    for k in range(count):
        raw_step[k] = step[k] * subspace.inverse_scales[k]
        predictor_mean += raw_step[k] * subspace.means[k]
    return predictor_mean


@kernel
def _compute_quadratic_form(
    matrix: KernelMatrix,
    vectors: DescentVectors,
    subspace: FreeSubspace,
    count: int,
    step: FloatArray,
) -> float:
    """Return step' Hessian step. Leave H X step in `vectors.predictor_direction`."""
    predictor = vectors.predictor_direction
    raw_step = subspace.raw_direction
    predictor_mean = unstandardize_step(subspace, count, step, raw_step)
    for i in range(len(predictor)):
        predictor[i] = -predictor_mean
    add_matvec(matrix, subspace.column_indices, raw_step, count, 0, predictor)
    quadratic_form = apply_loss_hessian(matrix, vectors.hessian_weights, predictor)
    for k in range(count):
        quadratic_form += subspace.diagonal_shifts[k] * step[k] * step[k]
    return quadratic_form
