"""Screening: which columns enter and leave the working set.

Like the strong rules of glmnet, screening adds the columns that are likely to be nonzero soon. It
is also the KKT check of all columns outside the working set.
"""

import numpy as np

from riata.kernels.jit import kernel, scalar_kernel
from riata.kernels.losses import LossVectors
from riata.kernels.matrices import KernelMatrix, compute_rmatvec, screen_columns
from riata.kernels.penalties import load_penalty
from riata.kernels.state import (
    ColumnParameters,
    Config,
    Entry,
    HessianFactor,
    PathPoint,
    Records,
    ScreeningState,
    State,
)

MIN_GROWTH_LIMIT = 64  # one screening adds about this many columns at most, or doubles the set
TALL_L1_FRACTION = 0.6
DUPLICATE_COLUMN_TOL = 1e-5


@scalar_kernel
def choose_screening_l1_weight(points: Records[PathPoint], config: Config, state: State) -> float:
    """Return an L1 weight that is low enough to find most columns of the next path point too."""
    index = state.point_index
    current = points[index].l1
    following = min(points[min(index + 1, len(points) - 1)].l1, current)
    if following < 0.85 * current:
        return following if following > 0 else current
    return current - config.screening_lookahead * (current - following)


@scalar_kernel
def find_violators(
    matrix: KernelMatrix,
    rows: LossVectors,
    columns: ColumnParameters,
    screening: ScreeningState,
    config: Config,
    state: State,
    point: PathPoint,
    l1_weight: float,
) -> int:
    """List the columns outside the working set that violate the KKT conditions at `l1_weight`.

    Return their count. Of too many, only the largest violators are listed. A group is listed whole.
    """
    indices = screening.candidate_indices
    thresholds = screening.screening_threshold
    gradients = screening.negative_gradient
    critical_l1 = screening.critical_l1
    has_groups = len(screening.group_indices) > 0
    is_tall = len(screening.gradient_bound_offset) > 0
    column_l1_weight = 0.0 if has_groups else l1_weight  # a group needs every column's bound
    count = screen_columns(
        matrix, 0, rows.residual, columns.center, thresholds, column_l1_weight, indices, critical_l1
    )
    if has_groups:
        count = _screen_groups(screening, l1_weight)
    if is_tall:
        count = _screen_by_residual_path(rows, columns, screening, state, l1_weight, count)
    compute_rmatvec(matrix, indices, count, 0, rows.residual, gradients)
    duplicate_margin = _get_duplicate_margin(config, state, point)
    for k in range(count):
        j = indices[k]
        centered = gradients[k] - columns.center[j] * state.intercept_negative_gradient
        negative_gradient = gradients[k] = centered * columns.inverse_scale[j]
        is_blocked = columns.upper[j] <= 0 if negative_gradient > 0 else columns.lower[j] >= 0
        critical_l1[k] = 0.0 if is_blocked else abs(negative_gradient) / columns.l1_scale[j]
        violation = (critical_l1[k] - point.l1) * columns.l1_scale[j]
        if column_l1_weight and abs(violation) < duplicate_margin:
            critical_l1[k] = 0.0
            violation -= state.gradient_error
            state.screened_kkt_violation = max(state.screened_kkt_violation, violation)
        if is_tall:
            screening.gradient_bound_offset[j] = abs(negative_gradient) - state.residual_path_length
    _aggregate_groups(screening, count)
    max_l1 = 0.0
    for k in range(count):
        max_l1 = max(max_l1, critical_l1[k])
    # On tall data any addition costs a pass over the working set, so add many columns at once.
    min_l1 = TALL_L1_FRACTION * l1_weight if is_tall and max_l1 > l1_weight else l1_weight
    count = _filter_candidates(screening, min_l1, count)
    state.screened_l1_weight = l1_weight
    state.work += 20.0 * len(indices)
    max_count = max(MIN_GROWTH_LIMIT, state.entry_count)
    if count <= max_count or l1_weight < 1e-200:
        return count
    for _ in range(12):  # bisect for the L1 weight that `max_count` columns exceed
        middle = np.sqrt(min_l1 * max_l1)
        exceeding_count = 0
        for k in range(count):
            exceeding_count += critical_l1[k] > middle
        if exceeding_count >= max_count:
            min_l1 = middle
        else:
            max_l1 = middle
    state.screened_l1_weight = max(min_l1, l1_weight)
    return _filter_candidates(screening, min_l1, count)


@scalar_kernel
def _get_duplicate_margin(config: Config, state: State, point: PathPoint) -> float:
    """Return the distance from the KKT boundary within which a column counts as a duplicate.

    Under the lasso, a duplicate of a nonzero column stays on the boundary and never has to enter.
    Text data has many.
    """
    if point.l2 or config.has_group_or_concave_penalty:
        return 0.0
    return min(point.tol, DUPLICATE_COLUMN_TOL) * state.kkt_scale


@scalar_kernel
def _screen_groups(screening: ScreeningState, l1_weight: float) -> int:
    """List the groups that the bounds from `screen_columns` do not exclude."""
    thresholds = screening.screening_threshold
    column_bounds = screening.critical_l1
    candidate_bounds = screening.negative_gradient  # scratch until the gradients are computed
    count = 0
    for j in screening.group_order:
        screening.candidate_indices[count] = j
        candidate_bounds[count] = column_bounds[j] / thresholds[j]
        count += thresholds[j] < np.inf
    for k in range(count):
        screening.critical_l1[k] = candidate_bounds[k]
    _aggregate_groups(screening, count)
    return _filter_candidates(screening, l1_weight, count)


@scalar_kernel
def _aggregate_groups(screening: ScreeningState, count: int) -> None:
    """Replace each candidate's critical L1 weight by its group's, which is the Euclidean norm."""
    groups = screening.group_indices
    if len(groups) == 0:
        return
    indices = screening.candidate_indices
    critical_l1 = screening.critical_l1
    start = 0
    square_sum = 0.0
    for k in range(count):
        square_sum += critical_l1[k] * critical_l1[k]
        if k + 1 == count or groups[indices[k + 1]] != groups[indices[k]]:
            for i in range(start, k + 1):
                critical_l1[i] = np.sqrt(square_sum)
            start = k + 1
            square_sum = 0.0


@kernel
def _screen_by_residual_path(
    rows: LossVectors,
    columns: ColumnParameters,
    screening: ScreeningState,
    state: State,
    l1_weight: float,
    count: int,
) -> int:
    """Drop the candidates whose gradient cannot have reached `l1_weight` since it was computed.

    A standardized column has norm 1, so its gradient changes by no more than the residual does.
    """
    previous = screening.previous_residual
    square_sum = 0.0
    for i in range(len(rows.residual)):
        square_sum += (rows.residual[i] - previous[i]) ** 2 / max(rows.weight[i], 1e-300)
        previous[i] = rows.residual[i]
    state.residual_path_length += np.sqrt(square_sum) + state.gradient_error
    indices = screening.candidate_indices
    thresholds = screening.screening_threshold
    kept_count = 0
    for k in range(count):
        j = indices[kept_count] = indices[k]
        bound = screening.gradient_bound_offset[j] + state.residual_path_length
        kept_count += bound > l1_weight * thresholds[j] * columns.inverse_scale[j]
    return kept_count


@scalar_kernel
def _filter_candidates(screening: ScreeningState, l1_weight: float, count: int) -> int:
    """Keep the candidates whose critical L1 weight exceeds `l1_weight`. Return their count."""
    kept_count = 0
    for k in range(count):
        screening.candidate_indices[kept_count] = screening.candidate_indices[k]
        screening.negative_gradient[kept_count] = screening.negative_gradient[k]
        critical_l1 = screening.critical_l1[kept_count] = screening.critical_l1[k]
        kept_count += critical_l1 > l1_weight
    return kept_count


@scalar_kernel
def add_features(
    entries: Records[Entry],
    columns: ColumnParameters,
    screening: ScreeningState,
    config: Config,
    state: State,
    point: PathPoint,
    count: int,
) -> None:
    """Add the first `count` candidates to the working set."""
    for k in range(count):
        entry = entries[state.entry_count + k]
        j = entry.column = screening.candidate_indices[k]
        entry.negative_gradient = screening.negative_gradient[k]
        entry.group = screening.group_indices[j] if len(screening.group_indices) else j
        entry.hessian_index = j if config.is_gram else state.entry_count + k
        entry.center = columns.center[j]
        entry.inverse_scale = columns.inverse_scale[j]
        entry.penalty_scale = columns.penalty_scale[j]
        entry.coef = entry.path_coef = entry.previous_path_coef = 0.0
        entry.predicted_gradient_change = 0.0
        entry.path_negative_gradient = np.nan
        entry.is_active = False
        screening.screening_threshold[j] = np.inf
        load_penalty(entry, columns, point)
    state.entry_count += count
    state.previous_kkt_violation = np.inf
    if count:
        state.stalled_step_count = 0


@scalar_kernel
def remove_inactive_features(
    entries: Records[Entry],
    factor: HessianFactor,
    columns: ColumnParameters,
    screening: ScreeningState,
    config: Config,
    state: State,
    point: PathPoint,
) -> None:
    """Remove the zero entries that are far from entering, or are duplicates of nonzero columns.

    The last entry replaces each removed one, together with its row and column of the Hessian.
    """
    # On tall data most columns would enter again, and a group's entries must stay consecutive.
    if config.is_gram or len(screening.gradient_bound_offset) or len(screening.group_indices):
        return
    duplicate_margin = _get_duplicate_margin(config, state, point)
    for a in range(state.entry_count - 1, -1, -1):
        entry = entries[a]
        if entry.coef != 0 or entry.previous_path_coef != 0 or entry.is_active:
            continue
        gradient_size = abs(entry.negative_gradient)
        is_duplicate = entry.l1 > 0 and abs(gradient_size - entry.l1) < duplicate_margin
        if not (gradient_size < config.removal_fraction * entry.l1 or is_duplicate):
            continue
        last = state.entry_count - 1
        if a < state.modeled_count <= last:
            continue
        j = entry.column
        screening.screening_threshold[j] = columns.l1_scale[j] / entry.inverse_scale
        entries[a] = entries[last]
        entries[a].hessian_index = a
        if state.has_hessian and last < state.modeled_count:
            hessian = factor.hessian
            for b in range(last):
                hessian[a, b] = hessian[b, a] = hessian[last, b]
            hessian[a, a] = hessian[last, last]
        if entries[a].is_active:
            for i in range(state.active_count):
                if factor.active_entries[i] == last:
                    factor.active_entries[i] = a
        state.entry_count = last
        state.modeled_count = min(state.modeled_count, last)
