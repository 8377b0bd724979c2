"""`bias_variance`: the held-out squared error along the path, split into bias and variance."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from riata.data.batch import Batch
from riata.data.row_order import validate_alignment
from riata.diagnostics import (
    DiagnosticResult,
    create_resampler,
    format_table,
    resolve_penalty,
    wrap_paragraphs,
)
from riata.estimators.base import PenalizedEstimator
from riata.model_selection.fitting import warn_if_not_converged
from riata.model_selection.resampling import FixedPenalty, Resampler, run_job
from riata.preprocessing.validation import ShapeError, validate_float_vector
from riata.solvers.penalties import compute_alpha_grid
from riata.solvers.solution import PathSolution
from riata.spec import SearchSpec
from riata.utils.exceptions import InvalidDataError, InvalidParameterError
from riata.utils.formatting import format_number
from riata.utils.parallel import Executor
from riata.utils.typing import FeatureInput, FloatArray, IndexArray, RandomState
from riata.utils.validation import resolve_seed, validate_integer
lazy from riata.drawing.diagnostics import draw_bias_variance

type Truth = ArrayLike | Callable[[FeatureInput], ArrayLike]

MAX_EVALUATION_ROW_COUNT = 5000
RESAMPLES_PER_BATCH = 10  # whose predictions are in memory at once
TRAINING_FRACTION = 0.8  # of the rows, if y is simulated
MAX_SIMULATION_ATTEMPTS = 100
PRINTED_ALPHA_COUNT = 8


@dataclass(frozen=True, eq=False, repr=False)
class BiasVariance(DiagnosticResult):
    """The components of the squared error on new rows. `riata.bias_variance` returns it.

    Attributes
    ----------
    alphas : array of shape (m,)
        Descending, on the model's scale.
    variance : array of shape (m,)
        The variance of the predictions across training sets.
    bias_squared : array of shape (m,)
        The squared bias. It includes the noise, unless ``truth`` was given.
    noise : float or None
        The irreducible error, if ``truth`` was given.
    alpha : float
        The model's alpha.
    metric : str
        "mean squared error", or "Brier score" for classes.
    notes : list of str
        How the noise is counted.

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> result = riata.bias_variance(riata.Ridge(), *load_diabetes(return_X_y=True), alphas=5)
    >>> result.total.shape, result.bias_name
    ((5,), 'squared bias + noise')
    """

    alphas: FloatArray
    variance: FloatArray
    bias_squared: FloatArray
    noise: float | None
    alpha: float
    metric: str
    notes: list[str]

    @property
    def total(self) -> FloatArray:
        """The sum of the components at each alpha."""
        return self.bias_squared + self.variance + (self.noise or 0.0)

    @property
    def best_alpha(self) -> float:
        """The alpha with the lowest total."""
        return float(self.alphas[self.total.argmin()])

    @property
    def bias_name(self) -> str:
        """What ``bias_squared`` contains."""
        return "squared bias + noise" if self.noise is None else "squared bias"

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the components and their total against alpha.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. None creates a pyplot figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes.

        Examples
        --------
        >>> import riata
        >>> from sklearn.datasets import load_diabetes
        >>> ax = riata.bias_variance(riata.Ridge(), *load_diabetes(return_X_y=True)).plot()
        """
        return draw_bias_variance(
            self.alphas,
            self.total,
            self.bias_squared,
            self.variance,
            noise=self.noise,
            alpha=self.alpha,
            bias_name=self.bias_name,
            metric=self.metric,
            ax=ax,
        )

    def __str__(self) -> str:
        indices = np.linspace(0, len(self.alphas) - 1, PRINTED_ALPHA_COUNT).round().astype(int)
        columns = self.alphas, self.bias_squared, self.variance, self.total
        rows = [
            [format_number(column[index]) for column in columns]
            for index in np.union1d(indices, self.total.argmin())
        ]
        summary = (
            f"The {self.metric} on new rows is lowest at alpha={self.best_alpha:.4g}; the model "
            f"has {self.alpha:.4g}."
        )
        table = format_table(["alpha", self.bias_name, "variance", "total"], rows)
        return "\n".join([*wrap_paragraphs([summary]), *table, *wrap_paragraphs(self.notes)])


def bias_variance(
    model: PenalizedEstimator,
    X: FeatureInput,
    y: ArrayLike,
    *,
    truth: Truth | None = None,
    alphas: int | ArrayLike = 30,
    n_resamples: int = 100,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    random_state: RandomState = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> BiasVariance:
    """Split the squared error on new rows into bias and variance, along the path of alpha.

    Each row is predicted only by the refits that did not train on it. For classes, the errors are
    those of the probabilities.

    Parameters
    ----------
    model : Riata estimator
        Fitted or not; it is not modified. A Cox model is not supported.
    X, y : array-like
        The features and the target as for ``fit``, in memory.
    truth : callable or array, optional
        The expected response of each row (for classes, the probabilities), or a function of X
        that returns it. Without it, bias cannot be separated from noise.
    alphas : int or array, default=30
        The size of an automatic grid that spans the model's alpha, or the values of alpha.
    n_resamples : int, default=100
        The number of refits.
    sample_weight, offset, groups : array of shape (n,), optional
        Per-row data, as in `riata.cv_path`.
    random_state, n_jobs, progress : optional
        As in `riata.cv_path`.

    Returns
    -------
    BiasVariance
        The components at each alpha.

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> result = riata.bias_variance(riata.Ridge(), *load_diabetes(return_X_y=True))
    >>> bool(result.variance[0] < result.variance[-1])
    True
    """
    seed = resolve_seed(random_state)
    resample_count = validate_integer(n_resamples, "n_resamples", 2)
    search = SearchSpec.from_parameters({"alphas": alphas, "l1_ratio": 0})
    row_data = {"sample_weight": sample_weight, "offset": offset, "groups": groups}
    resampler, refitter = create_resampler("bias_variance", model, X, y, seed=seed, **row_data)
    dataset = resampler.dataset
    family = dataset.spec.family
    if not family.is_row_separable:
        raise InvalidParameterError(
            f"bias_variance decomposes a squared error, which the {family.name} family does not "
            "have.",
            "model",
        )
    true_means = None if truth is None else _validate_truth(truth, dataset.batch)
    decomposition = ErrorDecomposition(resampler, true_means, seed)

    def decompose_error(executor: Executor) -> BiasVariance:
        penalty = resolve_penalty(model, refitter, resampler, executor)
        if isinstance(search.alphas, int):
            grid = _create_grid(resampler, penalty, search.alphas, executor)
        else:
            grid = -np.sort(-search.alphas)
        variance, bias_squared, noise = decomposition.run(grid, penalty, resample_count, executor)
        if noise is None:
            note = (
                "Without the true function, bias cannot be separated from noise, so their sum is "
                "given. The noise is the same at every alpha."
            )
        else:
            note = f"Each total includes irreducible noise of {format_number(noise)}."
        metric = "Brier score" if family.is_classification else "mean squared error"
        return BiasVariance(grid, variance, bias_squared, noise, penalty.alpha, metric, [note])

    solution_count = resample_count * search.count_solutions() + refitter.solution_count
    result = run_job(dataset, decompose_error, solution_count, n_jobs, progress)
    warn_if_not_converged(decomposition.least_optimal_solutions, dataset.spec)
    return result


def _create_grid(
    resampler: Resampler, penalty: FixedPenalty, alpha_count: int, executor: Executor
) -> FloatArray:
    """Return the automatic grid, widened to include the model's alpha."""
    problems = resampler.dataset.build_problems(SearchSpec((penalty.l1_ratio,), 1), executor)
    problem = problems.get_problem().problem
    limits = compute_alpha_grid(problem, penalty.l1_ratio, 2, executor).tolist()
    if 0 < penalty.alpha < np.inf:
        limits.append(penalty.alpha)
    return np.geomspace(max(limits), min(limits), alpha_count)


class ErrorComponents(NamedTuple):
    variance: FloatArray
    bias_squared: FloatArray
    noise: float | None


class ErrorDecomposition:
    """Refits on bootstrap samples or, given the true means, on subsamples with a simulated y.

    Bootstrap refits all share the noise of the observed y, which would be counted as bias.
    """

    def __init__(self, resampler: Resampler, true_means: FloatArray | None, seed: int) -> None:
        self.least_optimal_solutions: list[PathSolution] = []
        self._resampler = resampler
        self._true_means = true_means
        self._seed = seed
        shuffled_rows = np.random.default_rng(seed).permutation(resampler.rows)
        self._rows = np.sort(shuffled_rows[:MAX_EVALUATION_ROW_COUNT])
        self._observed = _get_observed_responses(resampler.dataset.batch, self._rows)
        self._reference = self._observed if true_means is None else true_means[self._rows]

    def run(
        self, alphas: FloatArray, penalty: FixedPenalty, resample_count: int, executor: Executor
    ) -> ErrorComponents:
        """Return the components at each of the descending `alphas`."""
        error_sums = np.zeros((len(alphas), *self._reference.shape))  # (alphas, rows, outputs)
        square_sums = np.zeros_like(error_sums)
        counts = np.zeros(len(self._rows))
        compute_errors = partial(self._compute_errors, alphas, penalty, executor)
        for resamples in batched(range(resample_count), RESAMPLES_PER_BATCH, strict=False):
            for positions, errors in executor.map(compute_errors, resamples):
                error_sums[:, positions] += errors
                square_sums[:, positions] += errors**2
                counts[positions] += 1
        has_variance = counts > 1
        if not has_variance.any():
            raise InvalidParameterError(
                "No row was held out of two resamples. Increase n_resamples.", "n_resamples"
            )
        counts = counts[has_variance]
        row_square_sums = square_sums[:, has_variance].sum(axis=2)
        row_squared_sums = (error_sums[:, has_variance] ** 2).sum(axis=2)
        weight = self._resampler.dataset.batch.sample_weight[self._rows[has_variance]]
        weight = weight / weight.sum()

        mean_squared_error = row_square_sums / counts @ weight
        row_variances = np.maximum(row_square_sums - row_squared_sums / counts, 0) / (counts - 1)
        variance = np.minimum(row_variances @ weight, mean_squared_error)
        noise = None
        if self._true_means is not None:
            row_noise = (self._observed - self._reference)[has_variance] ** 2
            noise = float(row_noise.sum(axis=1) @ weight)
        return ErrorComponents(variance, mean_squared_error - variance, noise)

    def _compute_errors(
        self, alphas: FloatArray, penalty: FixedPenalty, executor: Executor, resample: int
    ) -> tuple[IndexArray, FloatArray]:
        """Return the positions of the evaluation rows that one refit omits, and its errors."""
        resampler = self._resampler
        rng = np.random.default_rng([self._seed, resample])
        if self._true_means is None:
            counts = resampler.draw_bootstrap(rng)
        else:
            y = _simulate_target(resampler, self._true_means, rng)
            resampler = replace(resampler, dataset=resampler.dataset.replace_batch(y=y))
            counts = resampler.draw_subsample(TRAINING_FRACTION, rng)
        positions = np.flatnonzero(counts[self._rows] == 0)
        if not len(positions):
            return positions, np.empty((len(alphas), 0, self._reference.shape[1]))
        subset = resampler.create_subset(counts, "a resample")
        solution = penalty.solve(subset.training_dataset, executor, alphas)
        self.least_optimal_solutions.append(solution.get_least_optimal())
        predictions = subset.predict_mean(solution, self._rows[positions])
        return positions, predictions - self._reference[positions]


def _get_observed_responses(batch: Batch, rows: IndexArray) -> FloatArray:
    """Return y with the shape (rows, outputs): one-hot if there are more than two classes."""
    class_count = batch.target_encoder.class_count
    if class_count > 2:
        return (batch.y[rows, None] == np.arange(class_count)).astype(np.float64)
    return batch.y[rows].reshape(len(rows), -1)


def _validate_truth(truth: Truth, batch: Batch) -> FloatArray:
    """Return the expected responses, with the shape of `_get_observed_responses`."""
    family = batch.family
    if not (family.is_classification or family.has_identity_link):
        raise InvalidParameterError(
            f"truth applies to linear and logistic models, not to the {family.name} family.",
            "truth",
        )
    raw_values = truth(batch.X) if callable(truth) else truth
    validate_alignment(batch.X, truth=raw_values)
    values = np.asarray(raw_values)
    row_count = batch.row_count
    class_count = batch.target_encoder.class_count
    if class_count == 2 and values.shape == (row_count, 2):
        values = values[:, 1]
    expected_shape = (row_count, class_count) if class_count > 2 else batch.y.shape
    if values.shape not in (expected_shape, (*expected_shape, 1)):
        raise ShapeError(
            f"truth must give values of shape {expected_shape}, not {values.shape}.",
            argument="truth",
        )
    columns = values.reshape(row_count, -1).T
    means = np.column_stack(
        [validate_float_vector(column, "truth", row_count) for column in columns]
    )
    if family.is_classification:
        sums_to_one = class_count == 2 or np.allclose(means.sum(axis=1), 1, atol=1e-4)
        if not (means.min() >= 0 and means.max() <= 1 and sums_to_one):
            raise InvalidDataError(
                "For classes, truth must give their probabilities.", argument="truth"
            )
    return means


def _simulate_target(
    resampler: Resampler, true_means: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Draw classes from their probabilities, or flip the sign of each unit's noise at random."""
    batch = resampler.dataset.batch
    if not batch.family.is_classification:
        units = resampler.unit_indices
        signs = rng.choice(np.array([-1.0, 1.0]), int(units.max()) + 1)[units, None]
        noise = batch.y.reshape(true_means.shape) - true_means
        return np.reshape(true_means + signs * noise, batch.y.shape)
    is_binary = true_means.shape[1] == 1
    cumulative = 1 - true_means if is_binary else true_means.cumsum(axis=1)[:, :-1]
    for _ in range(MAX_SIMULATION_ATTEMPTS):
        y = (rng.random((batch.row_count, 1)) >= cumulative).sum(axis=1).astype(np.float64)
        if len(np.unique(y[resampler.rows])) == batch.target_encoder.class_count:
            return y
    raise InvalidDataError(
        "truth gives one of the classes in y a probability near 0 in every row.", argument="truth"
    )
