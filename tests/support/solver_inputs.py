"""Problems for tests that call `riata.solvers` directly."""

import numpy as np
import scipy.sparse

from riata.families import get_family
from riata.solvers.problem import FeaturePenalty, ProblemData
from riata.solvers.problem_builder import create_problem_builder
from riata.spec import ModelSpec
from riata.utils.parallel import Executor

TALL_SHAPE = (400, 15)
WIDE_SHAPE = (50, 150)
EXECUTOR = Executor.create_serial()


def simulate_problem_data(shape=TALL_SHAPE, family="gaussian", *, target_count=1, sparse=False):
    """Return weighted rows with three informative features."""
    rng = np.random.default_rng(0)
    row_count, feature_count = shape
    X = rng.standard_normal(shape) * rng.uniform(0.5, 2, feature_count) + 1
    signal = X[:, :3] @ rng.standard_normal((3, target_count))
    target = (signal + 2 * rng.standard_normal(signal.shape)).squeeze()
    if family == "binomial":
        target = (target > np.median(target)).astype(float)
    weight = rng.uniform(0.5, 2, row_count)
    X = scipy.sparse.csc_array(X) if sparse else X
    return ProblemData(X, target, weight, np.zeros(row_count))


def create_builder(data, family="gaussian", *, penalty=None, solver="auto", **spec_fields):
    """Return the builder that a path of ten alphas would use."""
    target_count = data.target.size // len(data.weight)
    spec = ModelSpec(get_family(family).for_targets(target_count), **spec_fields)
    penalty = penalty or FeaturePenalty.create_default(data.X.shape[1])
    return create_problem_builder(
        data, spec, penalty, EXECUTOR, solution_count=10, has_l1=True, solver=solver
    )
