"""The effective degrees of freedom of a penalized fit.

Let H and P be the Hessians of the loss and of the penalty in the active coefficients. The degrees
of freedom are the trace of H inverse(H + P). For the lasso that is the number of active ones.
"""

import numpy as np
import scipy.linalg
import scipy.sparse

from riata.solvers.design_matrix import GramDesign
from riata.solvers.penalties import apply_adaptive_weights
from riata.solvers.problem import Problem
from riata.solvers.problem_builder import iter_target_problems
from riata.solvers.solution import PathSolution
from riata.utils.arrays import get_dense_rows
from riata.utils.exceptions import InvalidParameterError
from riata.utils.memory import require_memory
from riata.utils.parallel import Executor
from riata.utils.typing import FloatArray, IndexArray

MIN_L2_FRACTION = 1e-9  # of the null model's Hessian; it makes P invertible
MAX_HESSIAN_SIZE = 3000  # rows or coefficients, whichever are fewer
SUGGESTION = 'Select by cross-validation, with select="min".'


def compute_degrees_of_freedom(
    problem: Problem, solution: PathSolution, l1_ratio: float, executor: Executor
) -> FloatArray:
    """Return the value at each alpha, including intercepts. MCP and SCAD count as the lasso."""
    if problem.has_independent_targets(has_l1=l1_ratio > 0):
        problem = apply_adaptive_weights(problem, executor)
        total = np.zeros(len(solution.alphas))
        for index, part in enumerate(iter_target_problems(problem, executor)):
            target_solution = solution.get_target(index, problem.feature_count)
            total += compute_degrees_of_freedom(part, target_solution, l1_ratio, executor)
        return total

    features = solution.support % problem.feature_count
    is_active = solution.coefs != 0
    is_active &= problem.penalty.lower[features] < solution.coefs
    is_active &= solution.coefs < problem.penalty.upper[features]
    active_counts = is_active.sum(axis=1)
    intercept_count = problem.n_outputs if _has_intercept(problem) else 0
    if problem.n_outputs > 1 and problem.family.is_classification:
        # Softmax identifies only the differences between the classes' unpenalized coefficients.
        intercept_count = max(intercept_count - 1, 0)
        active_counts -= problem.is_unpenalized.sum()
    if l1_ratio == 1 and problem.coefficient_groups is None and solution.alphas.all():
        return np.asarray(intercept_count + active_counts, np.float64)

    problem = apply_adaptive_weights(problem, executor)
    l1, l2 = problem.compute_penalty_weights(l1_ratio)
    traces = np.zeros(len(solution.alphas))
    for index in np.flatnonzero(is_active.any(axis=1)).tolist():
        executor.check_cancelled()
        alpha = solution.alphas[index] if solution.alphas[index] < np.inf else 0.0
        point = solution.take(np.array([index]))
        active = solution.support[is_active[index]]
        root = _compute_inverse_penalty_root(problem, point, active, alpha * l1, alpha * l2)
        hessian = _compute_whitened_hessian(problem, point, active, root)
        # The sum of v / (1 + v) over the eigenvalues v.
        traces[index] = len(hessian) - np.linalg.inv(hessian + np.eye(len(hessian))).trace()
    return intercept_count + traces


def _has_intercept(problem: Problem) -> bool:
    return problem.spec.fit_intercept and problem.family.has_intercept


def _compute_inverse_penalty_root(
    problem: Problem, point: PathSolution, active: IndexArray, l1: float, l2: float
) -> scipy.sparse.csr_array:
    """Return a sparse R with R R' = inverse(P), for the `active` standardized coefficients.

    Within a group P is D - u u', so R is D^-1/2 (I + c v v'), with v the direction of D^-1/2 u.
    """
    l2_scale = problem.compute_l2_scale(active % problem.feature_count)
    diagonal = l2 * l2_scale**2 + MIN_L2_FRACTION * problem.null_model.hessian_sum
    if problem.coefficient_groups is None or not l1:
        return scipy.sparse.diags_array(diagonal**-0.5).tocsr()

    coef = point.to_warm_starts(problem)[0, ..., :-1].ravel()
    l1_weights = np.where(problem.is_included, l1 * problem.columns.l1_scale, 0.0)
    l1_weights = np.tile(l1_weights, problem.n_outputs)
    all_groups = problem.coefficient_groups.ravel()
    groups = all_groups[active]
    group_norms = np.sqrt(np.bincount(all_groups, (l1_weights * coef) ** 2))[groups]

    def divide_by_norms(values: FloatArray) -> FloatArray:
        return np.divide(values, group_norms, out=np.zeros(len(active)), where=group_norms > 0)

    group_diagonal = divide_by_norms(l1_weights[active] ** 2)
    diagonal = diagonal + group_diagonal
    norm_fractions = divide_by_norms(group_diagonal * coef[active] ** 2)
    squares = norm_fractions * group_diagonal / diagonal  # of D^-1/2 u
    squared_norms = np.bincount(groups, squares)[groups]  # below 1
    directions = np.sign(coef[active]) * np.sqrt(squares / np.maximum(squared_norms, 1e-300))
    update_scales = np.maximum(1 - squared_norms, 1e-15) ** -0.5 - 1
    vectors = scipy.sparse.csr_array((directions, (np.arange(len(active)), groups)))
    root = scipy.sparse.eye_array(len(active)) + (vectors * update_scales[:, None]) @ vectors.T
    return scipy.sparse.csr_array(root * diagonal[:, None] ** -0.5)


def _compute_whitened_hessian(
    problem: Problem, point: PathSolution, active: IndexArray, root: scipy.sparse.csr_array
) -> FloatArray:
    """Return R'H R, or a smaller matrix with the same nonzero eigenvalues."""
    data = problem.data
    family = problem.family
    outputs, features = np.divmod(active, problem.feature_count)
    inverse_scale = problem.columns.inverse_scale[features]
    if isinstance(problem.design, GramDesign):
        products = problem.design.products[np.ix_(features, features)]
        hessian = products * inverse_scale * inverse_scale[:, None]
        return root.T @ (root.T @ hessian).T

    row_count = len(data.weight)
    predictor_size = row_count * problem.n_outputs
    description = f"The degrees of freedom of {len(active):,} coefficients"
    if min(len(active), predictor_size) > MAX_HESSIAN_SIZE:
        raise InvalidParameterError(
            f"{description} on {row_count:,} rows exceed the limit of {MAX_HESSIAN_SIZE:,} for the "
            f"smaller of the two counts. {SUGGESTION}",
            "select",
        )
    require_memory(32 * predictor_size * len(active), description, SUGGESTION)
    centered = get_dense_rows(data.X[:, features], slice(None)) - problem.column_offset[features]
    columns = np.zeros((len(active), problem.n_outputs, row_count))
    columns[np.arange(len(active)), outputs] = (centered * inverse_scale).T
    directions = root.T @ columns.reshape(len(active), -1)
    del columns

    predictor = np.zeros(row_count)
    if not family.is_single_target_least_squares:
        blocks = point.iter_products(data.X, np.arange(row_count))
        products = np.concatenate([block[0] for _, block in blocks], axis=-1)
        predictor = products + point.intercepts[0, ..., None] + data.offset
    rows = family.evaluate_hessian(data.target, problem.weight, predictor)
    if _has_intercept(problem):  # project out the intercepts
        ones = np.repeat(np.eye(problem.n_outputs), row_count, axis=1)
        weighted_ones = family.apply_hessian(rows, ones)
        inverse = scipy.linalg.pinvh(weighted_ones @ ones.T, rtol=1e-12)
        directions -= directions @ weighted_ones.T @ inverse @ ones
    if len(active) <= predictor_size:
        return family.apply_hessian(rows, directions) @ directions.T
    return family.apply_hessian(rows, directions.T @ directions)
