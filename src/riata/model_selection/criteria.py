"""AIC, BIC and extended BIC, which score a path without folds."""

import numpy as np
from scipy.special import gammaln

from riata.data.dataset import FoldProblem
from riata.solvers.degrees_of_freedom import compute_degrees_of_freedom
from riata.solvers.solution import PathSolution
from riata.spec import SelectionRule
from riata.utils.parallel import Executor
from riata.utils.typing import FloatArray

MIN_DEVIANCE_FRACTION = 1e-14  # of the null deviance; anything smaller is rounding error


def compute_criterion(
    criterion: SelectionRule,
    fit: FoldProblem,
    solution: PathSolution,
    l1_ratio: float,
    executor: Executor,
) -> FloatArray:
    """Return `criterion` for each model of `solution`, which was fitted on all rows."""
    dataset = fit.dataset
    problem = fit.problem
    family = problem.family
    label_weights = dataset.sum_sample_weights()
    # Integer weights count as repeated rows. Other weights are relative, with a mean of 1.
    is_relative = dataset.has_fractional_weights
    sample_size = dataset.count_training_rows() if is_relative else label_weights.sum()
    value_count = sample_size * (1 if family.is_classification else family.n_outputs)
    degrees_of_freedom = compute_degrees_of_freedom(problem, solution, l1_ratio, executor)
    deviance_fraction = np.maximum(1 - solution.deviance_explained, MIN_DEVIANCE_FRACTION)
    mean_deviance = 2 * problem.null_model.loss * deviance_fraction
    if family.has_dispersion:
        dispersion = np.maximum(mean_deviance * sample_size / value_count, 1e-300)
        values = value_count * np.log(dispersion)
    else:
        values = sample_size * mean_deviance
    # The information in survival data grows with the number of events.
    event_fraction = label_weights[1] / label_weights.sum() if family.is_survival else 1.0
    cost_per_parameter = 2 if criterion == "aic" else np.log(value_count * event_fraction)
    values += degrees_of_freedom * cost_per_parameter
    feature_count = problem.is_included.sum()
    if criterion == "ebic":
        total = feature_count * family.n_outputs
        selected = np.count_nonzero(solution.coefs, axis=1)
        values += 2 * (gammaln(total + 1) - gammaln(selected + 1) - gammaln(total - selected + 1))
    if family.has_dispersion and feature_count + 1 >= sample_size:
        # The model can interpolate, and then the log deviance would outweigh any penalty.
        is_saturated = degrees_of_freedom > max(value_count / 2, degrees_of_freedom.min())
        values[is_saturated & (solution.alphas < np.inf)] = np.inf
    return values
