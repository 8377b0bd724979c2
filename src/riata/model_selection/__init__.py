"""Fitting a path and selecting its penalty, and the public `path`, `cv_path` and `objective`."""

import numpy as np
from numpy.typing import ArrayLike

from riata.data import create_dataset
from riata.data.in_memory import InMemoryDataset
from riata.families import Family
from riata.model_selection.fitting import cross_validate_path, fit_path
from riata.models.path import CVPath, Path
from riata.preprocessing.validation import validate_finite_values
from riata.spec import DEFAULT_TOL, ModelSpec, SearchSpec
from riata.utils.docstrings import insert_parameters
from riata.utils.exceptions import InvalidParameterError
from riata.utils.typing import (
    BoundsOption,
    ClassWeightOption,
    CVOption,
    FeatureGroupsOption,
    FeatureInput,
    FloatArray,
    PenaltyFactorOption,
    RandomState,
    ReweightOption,
    ScoringOption,
)
from riata.utils.validation import validate_number


@insert_parameters
def path(
    X: FeatureInput,
    y: ArrayLike,
    family: str | Family = "gaussian",
    *,
    l1_ratio: float = 1.0,
    alphas: int | ArrayLike = 100,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    class_weight: ClassWeightOption = None,
    ties: str = "efron",
    penalty_factor: PenaltyFactorOption = None,
    feature_groups: FeatureGroupsOption = None,
    joint: bool = False,
    reweight: ReweightOption = None,
    bounds: BoundsOption = None,
    positive: bool = False,
    degree: int = 1,
    standardize: bool = True,
    fit_intercept: bool = True,
    tol: float = DEFAULT_TOL,
    max_iter: int | None = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Path:
    """Fit a model at each of many values of alpha.

    Each model minimizes the weighted mean loss plus
    ``alpha * sum(penalty_factor * (l1_ratio * abs(b) + (1 - l1_ratio) / 2 * b**2))``.

    {parameters}

    Returns
    -------
    Path
        The models.

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> riata.path(X, y, alphas=[30.0, 10.0, 1.0]).n_nonzero.tolist()
    [2, 4, 7]
    """
    parameters = locals()
    spec = ModelSpec.from_parameters(parameters)
    search = SearchSpec.from_parameters(parameters)
    dataset = create_dataset(X, y, spec, sample_weight, offset, strata, search.n_jobs)
    return fit_path(dataset, search)


@insert_parameters
def cv_path(
    X: FeatureInput,
    y: ArrayLike,
    family: str | Family = "gaussian",
    *,
    l1_ratio: float | ArrayLike = 1.0,
    alphas: int | ArrayLike = 100,
    cv: CVOption = 10,
    scoring: ScoringOption = "deviance",
    select: str = "min",
    relax: bool = False,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    class_weight: ClassWeightOption = None,
    ties: str = "efron",
    penalty_factor: PenaltyFactorOption = None,
    feature_groups: FeatureGroupsOption = None,
    joint: bool = False,
    reweight: ReweightOption = None,
    bounds: BoundsOption = None,
    positive: bool = False,
    degree: int = 1,
    standardize: bool = True,
    fit_intercept: bool = True,
    tol: float = DEFAULT_TOL,
    max_iter: int | None = None,
    random_state: RandomState = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> CVPath:
    """Fit a path, and score each value of alpha on held-out rows.

    Each fold learns its own encoding and scaling. An automatic grid is extended while its best
    value is at an edge.

    {parameters}

    Returns
    -------
    CVPath
        The path on all rows, its scores and the selected alpha.

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> cv = riata.cv_path(X, y, family="binomial")
    >>> cv.alpha_1se > cv.alpha_min
    True
    """
    parameters = locals()
    spec = ModelSpec.from_parameters(parameters)
    search = SearchSpec.from_parameters(parameters)
    dataset = create_dataset(X, y, spec, sample_weight, offset, strata, search.n_jobs)
    return cross_validate_path(dataset, search, groups)


@insert_parameters
def objective(
    X: FeatureInput,
    y: ArrayLike,
    coef: ArrayLike,
    intercept: ArrayLike = 0.0,
    family: str | Family = "gaussian",
    *,
    alpha: float = 0.0,
    l1_ratio: float = 1.0,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    ties: str = "efron",
    penalty_factor: PenaltyFactorOption = None,
) -> tuple[float, FloatArray]:
    """Evaluate the mean loss plus the penalty at given coefficients, without standardization.

    {parameters}

    Returns
    -------
    value : float
        The objective.
    gradient : array of shape (p + 1,) or (k, p + 1)
        The first element is for the intercept. The L1 term adds nothing at a zero coefficient.

    Examples
    --------
    >>> import riata
    >>> riata.objective([[1.0], [3.0]], [1.0, 2.0], coef=[1.0], alpha=0.5, l1_ratio=0)
    (0.5, array([0.5, 2. ]))
    """
    spec = ModelSpec.from_parameters(locals())
    alpha = validate_number(alpha, "alpha")
    l1_ratio = validate_number(l1_ratio, "l1_ratio", maximum=1)
    dataset = InMemoryDataset.from_inputs(X, y, spec, sample_weight, offset, strata)
    data = dataset.batch.create_problem_data()
    validate_finite_values(data.X)
    output_count = dataset.spec.family.n_outputs
    coefs = _validate_coefficients(coef, "coef", output_count, data.X.shape[1])
    intercepts = _validate_coefficients(intercept, "intercept", output_count, 1)
    predictors = (data.X @ coefs.T).T + intercepts + data.offset
    [value], residuals = dataset.spec.family.evaluate_loss(
        data.target,
        data.weight / data.weight.sum(),
        predictors[None] if output_count > 1 else predictors,
    )
    residuals = np.atleast_2d(residuals)
    gradient = -np.column_stack([residuals.sum(axis=1), (data.X.T @ residuals.T).T])
    factors = np.broadcast_to(dataset.penalty.penalty_factor, coefs.shape)
    is_penalized = (coefs != 0) & (factors > 0) & (alpha > 0)
    penalized = coefs[is_penalized]
    strengths = alpha * factors[is_penalized]
    value += strengths @ (l1_ratio * np.abs(penalized) + (1 - l1_ratio) / 2 * penalized**2)
    slopes = l1_ratio * np.sign(penalized) + (1 - l1_ratio) * penalized
    gradient[:, 1:][is_penalized] += strengths * slopes
    return float(value), gradient if output_count > 1 else gradient[0]


def _validate_coefficients(
    values: ArrayLike, parameter: str, output_count: int, column_count: int
) -> FloatArray:
    """Return `values` with the shape (outputs, columns). A scalar fills a single column."""
    array = np.asarray(values, np.float64)
    if array.ndim == 0 and column_count == 1:
        array = np.full(output_count, array)
    shape = tuple(size for size in (output_count, column_count) if size > 1)
    if array.squeeze().shape != shape:
        raise InvalidParameterError(
            f"{parameter} must have shape {shape or (1,)}, not {array.shape}.", parameter
        )
    if not np.isfinite(array).all():
        raise InvalidParameterError(
            f"{parameter} contains NaN or inf at index {np.isfinite(array).argmin()}.", parameter
        )
    return array.reshape(output_count, column_count)
