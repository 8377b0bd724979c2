"""A fit from start to end: run it on an executor, and warn about its result."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from riata.data.dataset import Dataset, FoldProblem
from riata.model_selection.scoring import create_metric
from riata.model_selection.search import PenaltySearch
from riata.models.path import CVPath, Path, TrainingStatistics, select_best_curve
from riata.solvers import get_convergence_advice, solve_path
from riata.solvers.first_order import validate_textbook_request
from riata.solvers.penalties import compute_alpha_grid, compute_max_alphas
from riata.solvers.problem import Problem
from riata.solvers.solution import PathRequest, PathSolution
from riata.spec import ModelSpec, SearchSpec
from riata.utils.exceptions import GridBoundaryWarning, NullModelWarning, emit_warning
from riata.utils.parallel import Executor


class SeparationWarning(ConvergenceWarning):
    """No optimum exists, because features without a penalty separate the rows.

    Parameters
    ----------
    message : str
        The cause, and how to obtain an optimum.

    Examples
    --------
    >>> import warnings, riata
    >>> with warnings.catch_warnings(action="ignore", category=riata.SeparationWarning):
    ...     model = riata.LogisticRegression(alpha=0).fit([[0], [1]], ["no", "yes"])
    """


def fit_path(dataset: Dataset, search: SearchSpec, cv_estimator: str | None = None) -> Path:
    """Fit all rows at each alpha, for the one `l1_ratio` of `search`.

    `cv_estimator` is set if the one alpha is an estimator's default. It names the class to suggest
    if that alpha selects no feature.
    """

    def run_fit(executor: Executor) -> tuple[Path, float]:
        fit, path = _compute_path(dataset, search, executor)
        if cv_estimator is None or not search.has_l1:
            return path, 0.0
        return path, _compute_max_useful_alpha(fit.problem, path, executor)

    path, max_alpha = dataset.run(run_fit, search.count_solutions(), search.n_jobs, search.progress)
    if max_alpha > 0:
        subject = " for at least one target" if dataset.spec.family.has_multiple_targets else ""
        emit_warning(
            NullModelWarning(
                f"The default alpha={path.alphas[0]:g} sets every penalized coefficient to 0"
                f"{subject}. Features enter the model below alpha={max_alpha:.4g}. Pass a smaller "
                f"alpha, or let {cv_estimator} select it.",
                max_alpha,
                cv_estimator,
            )
        )
    warn_if_not_converged([path.solution], dataset.spec)
    _warn_if_replaced_by_lasso(path.solution.lasso_max_alpha, dataset.spec)
    return path


def cross_validate_path(
    dataset: Dataset, search: SearchSpec, groups: ArrayLike | None = None
) -> CVPath:
    """Fit the paths of all rows and of each fold, and return the best with its scores."""
    metric = create_metric(search.scoring, dataset)
    if search.uses_folds:
        dataset = dataset.create_folds(search, groups)

    def run_search(executor: Executor) -> tuple[list[CVPath], list[PathSolution]]:
        penalty_search = PenaltySearch(dataset, search, metric, executor)
        return penalty_search.run(), penalty_search.least_optimal_solutions

    solution_count = search.count_solutions(dataset.fold_count)
    curves, solutions = dataset.run(run_search, solution_count, search.n_jobs, search.progress)
    warn_if_not_converged(solutions, dataset.spec)
    result = select_best_curve(curves)
    lasso_max_alpha = result.path.solution.lasso_max_alpha
    if 0 < result.alpha <= lasso_max_alpha:
        _warn_if_replaced_by_lasso(lasso_max_alpha, dataset.spec)
    if not isinstance(search.alphas, int):
        _warn_if_at_grid_boundary(result)
    return result


def _compute_path(
    dataset: Dataset, search: SearchSpec, executor: Executor
) -> tuple[FoldProblem, Path]:
    [l1_ratio] = search.l1_ratios
    create_request = partial(
        PathRequest, l1_ratio=l1_ratio, solver=search.solver, learning_rate=search.learning_rate
    )
    if search.solver != "auto" and not isinstance(search.alphas, int):
        request = create_request(search.alphas)
        validate_textbook_request(dataset.spec, request, is_streaming=dataset.is_streaming)
    fit = dataset.build_problems(search, executor).get_problem()
    if isinstance(search.alphas, int):
        alphas = compute_alpha_grid(fit.problem, l1_ratio, search.alphas, executor)
        solution = solve_path(fit.problem, create_request(alphas), executor)
    else:
        order = np.argsort(-search.alphas, kind="stable")
        solution = solve_path(fit.problem, create_request(search.alphas[order]), executor)
        if len(order) > 1 and (np.diff(order) < 0).any():
            solution = solution.take(np.argsort(order))
    return fit, Path(TrainingStatistics.from_problem(fit.dataset, fit.problem), l1_ratio, solution)


def _compute_max_useful_alpha(problem: Problem, path: Path, executor: Executor) -> float:
    """Return the alpha below which features enter, if the model or a target has none, or else 0."""
    solution = path.solution
    outputs, features = np.divmod(solution.support[solution.coefs[0] != 0], problem.feature_count)
    outputs = outputs[~problem.is_unpenalized[features]]
    if problem.has_independent_targets():
        is_null = np.bincount(outputs, minlength=problem.n_outputs) == 0
    else:
        is_null = np.array([len(outputs) == 0])
    if not is_null.any():
        return 0.0
    max_alphas = compute_max_alphas(problem, path.l1_ratio, executor)[is_null]
    return float(min(max_alphas[max_alphas > 0], default=0.0))


def warn_if_not_converged(solutions: Sequence[PathSolution], spec: ModelSpec) -> None:
    """Warn once if any solution has no optimum, and once for the worst that misses `tol`."""
    if any(solution.is_separated for solution in solutions):
        emit_warning(
            SeparationWarning(
                "No optimum exists: unpenalized features separate "
                f"{spec.family.separation_description}, so their coefficients diverge. Penalize "
                "them, with alpha and penalty_factor above 0."
            )
        )
    # argmax treats NaN as the largest value.
    worst = solutions[int(np.argmax([solution.optimality.max() for solution in solutions]))]
    index = worst.optimality.argmax()
    if worst.optimality[index] <= spec.tol:
        return
    advice = get_convergence_advice(worst.solver_name)
    if worst.iterations[index] >= spec.max_iter:
        cause = f"it reached max_iter={spec.max_iter}. {advice or 'Increase max_iter'}"
    else:
        cause = (
            advice or "the features are so collinear that the iterations stalled. Increase alpha"
        )
    emit_warning(
        ConvergenceWarning(
            f"The fit at alpha={worst.alphas[index]:.4g} has optimality "
            f"{worst.optimality[index]:.2g}, above tol={spec.tol:g}: {cause}, or increase tol."
        )
    )


def _warn_if_replaced_by_lasso(lasso_max_alpha: float, spec: ModelSpec) -> None:
    if lasso_max_alpha > 0:
        emit_warning(
            SeparationWarning(
                f"reweight={spec.reweight!r} has no optimum at alpha={lasso_max_alpha:.4g} and "
                f"below, where the selected features separate {spec.family.separation_description}"
                ". The fit there is the lasso's. To keep reweight, use an l1_ratio below 1."
            )
        )


def _warn_if_at_grid_boundary(result: CVPath) -> None:
    best = result.alpha_min
    smallest = result.alphas.min()
    largest = result.alphas.max()
    if smallest < largest and 0 < best < np.inf and best in (smallest, largest):
        boundary, direction = ("smallest", "smaller") if best == smallest else ("largest", "larger")
        emit_warning(
            GridBoundaryWarning(
                f"The best alpha, {best:.4g}, is the {boundary} in alphas, at the edge of the "
                f"grid. Add {direction} values, or pass an integer for a grid that extends itself.",
                best,
            )
        )
