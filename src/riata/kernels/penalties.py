"""The penalties: the elastic net with bounds, the group lasso, MCP and SCAD.

The entries of a group are consecutive, and an ungrouped column is a group of one. A group's norm
is |base_l1 * coef|, which is also its penalty unless that is concave. At any one point, a group or
concave penalty has the KKT conditions of an L1 penalty with suitable weights. `Entry.l1` holds
those weights, so the outer loop needs no other KKT check.
"""

import numpy as np

from riata.kernels.jit import kernel, scalar_kernel
from riata.kernels.state import ColumnParameters, Config, Entry, PathPoint, Records, State


@kernel
def load_penalty(entry: Entry, columns: ColumnParameters, point: PathPoint) -> None:
    """Set the entry's weights and bounds. The null model fixes every penalized coefficient."""
    j = entry.column
    penalty_factor = columns.penalty_factor[j]
    entry.lower = columns.lower[j]
    entry.upper = columns.upper[j]
    if point.l1 < np.inf:
        entry.l1 = entry.base_l1 = point.l1 * columns.l1_scale[j]
        entry.l2 = point.l2 * penalty_factor * entry.penalty_scale * entry.penalty_scale
    else:
        entry.l1 = entry.base_l1 = entry.l2 = 0.0
        if penalty_factor > 0:
            entry.lower = entry.upper = min(max(0.0, entry.lower), entry.upper)


@kernel
def compute_kkt_violation(entry: Entry, negative_gradient: float) -> float:
    """Return the objective's steepest feasible rate of decrease along this coordinate, or 0.

    `negative_gradient` is that of the smooth part: the loss and the L2 term.
    """
    upward = downward = 0.0
    if entry.coef < entry.upper:
        upward = negative_gradient - (entry.l1 if entry.coef >= 0 else -entry.l1)
    if entry.coef > entry.lower:
        downward = (-entry.l1 if entry.coef <= 0 else entry.l1) - negative_gradient
    return max(upward, downward, 0.0)


@kernel
def get_orthant_bounds(entry: Entry, sign: float) -> tuple[float, float]:
    """Return the feasible interval on the `sign` side of zero in which the penalty is smooth."""
    if entry.l1 == 0:
        return entry.lower, entry.upper
    if sign > 0:
        return max(entry.lower, 0.0), entry.upper
    return entry.lower, min(entry.upper, 0.0)


@kernel
def is_interior(entry: Entry) -> bool:
    """Return whether the coefficient is neither at a bound nor at the L1 term's kink."""
    lower, upper = get_orthant_bounds(entry, entry.coef)
    return bool(lower < entry.coef < upper)


@kernel
def compute_coordinate_update(
    entry: Entry, negative_gradient: float, hessian_diagonal: float
) -> float:
    """Return the soft-thresholded Newton update, clipped to [entry.lower, entry.upper]."""
    numerator = negative_gradient + hessian_diagonal * entry.coef
    update = np.copysign(max(abs(numerator) - entry.l1, 0.0), numerator) / hessian_diagonal
    return min(max(update, entry.lower), entry.upper)


@scalar_kernel
def find_group_stop(entries: Records[Entry], start: int, entry_count: int) -> int:
    """Return the index after the last entry of the group that begins at `start`."""
    stop = start + 1
    while stop < entry_count and entries[stop].group == entries[start].group:
        stop += 1
    return stop


@scalar_kernel
def project_gradient_at_zero(entry: Entry) -> float:
    """Return `entry.smooth_negative_gradient`, or 0 if a bound at zero blocks that direction."""
    negative_gradient = entry.smooth_negative_gradient
    is_blocked = entry.upper <= 0 if negative_gradient > 0 else entry.lower >= 0
    return 0.0 if is_blocked else negative_gradient


@scalar_kernel
def evaluate_concave_penalty(
    norm: float, lambda_squared: float, config: Config
) -> tuple[float, float, float]:
    """Return a group's penalty and its first and second derivatives with respect to `norm`.

    The first derivative falls from 1 to 0 as `norm / lambda_squared` goes from `concave_start` to
    `concave_end`. These are (0, gamma) for MCP, (1, gamma) for SCAD, and infinite for the lasso.
    """
    start = config.concave_start * lambda_squared
    end = config.concave_end * lambda_squared
    if not norm > start:
        return norm, 1.0, 0.0
    if norm >= end:
        return 0.5 * (start + end), 0.0, 0.0
    fraction = (norm - start) / (end - start)
    return norm - 0.5 * fraction * (norm - start), 1 - fraction, 1 / (start - end)


@scalar_kernel
def linearize_group_penalty(
    entries: Records[Entry], start: int, stop: int, config: Config
) -> tuple[float, float]:
    """Set the L1 weights of one group. Return its norm and its lambda squared.

    A weight is proportional to the entry's coefficient or, in a zero group, to its gradient.
    """
    squared_norm = squared_gradient_norm = lambda_squared = 0.0
    for a in range(start, stop):
        entry = entries[a]
        squared_norm += (entry.base_l1 * entry.coef) ** 2
        if entry.base_l1:
            squared_gradient_norm += (project_gradient_at_zero(entry) / entry.base_l1) ** 2
        lambda_squared = max(lambda_squared, (entry.base_l1 / entry.penalty_scale) ** 2)
    norm = np.sqrt(squared_norm)
    _, slope, _ = evaluate_concave_penalty(norm, lambda_squared, config)
    for a in range(start, stop):
        entry = entries[a]
        if norm > 0:
            entry.l1 = slope * entry.base_l1 * abs(entry.base_l1 * entry.coef) / norm
        elif squared_gradient_norm > 0:
            entry.l1 = abs(project_gradient_at_zero(entry)) / np.sqrt(squared_gradient_norm)
        else:
            entry.l1 = entry.base_l1
    return norm, lambda_squared


@scalar_kernel
def evaluate_group_penalty(entries: Records[Entry], config: Config, state: State) -> float:
    """Return the penalty of all groups, and set all L1 weights for the current coefficients."""
    for a in range(state.entry_count):
        entry = entries[a]
        entry.smooth_negative_gradient = entry.negative_gradient - entry.l2 * entry.coef
    total = 0.0
    start = 0
    while start < state.entry_count:
        stop = find_group_stop(entries, start, state.entry_count)
        norm, lambda_squared = linearize_group_penalty(entries, start, stop, config)
        penalty, _, _ = evaluate_concave_penalty(norm, lambda_squared, config)
        total += penalty
        start = stop
    return total


@scalar_kernel
def evaluate_penalty(entries: Records[Entry], config: Config, state: State) -> float:
    """Return the whole penalty. For a group or concave penalty, also update the L1 weights."""
    l1_term = l2_term = 0.0
    for a in range(state.entry_count):
        entry = entries[a]
        l1_term += entry.l1 * abs(entry.coef)
        l2_term += entry.l2 * entry.coef * entry.coef
    if config.has_group_or_concave_penalty:
        l1_term = evaluate_group_penalty(entries, config, state)
    return l1_term + 0.5 * l2_term
