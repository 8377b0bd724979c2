"""`compare`: no penalty, ridge, the lasso and the elastic net, on the same nested folds."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from riata.data.in_memory import InMemoryDataset
from riata.diagnostics import (
    CRITICAL_VALUE,
    NUMERICAL_TOLERANCE,
    DiagnosticResult,
    format_conjunction,
    format_table,
    get_deviance_name,
    wrap_paragraphs,
)
from riata.families import Family
from riata.metrics import get_deviance_metric
from riata.model_selection.fitting import warn_if_not_converged
from riata.model_selection.resampling import (
    NULL_MODEL_PENALTY,
    FixedPenalty,
    Refit,
    Resampler,
    TrainingSubset,
    TunedPenalty,
)
from riata.models.path import compute_standard_error
from riata.preprocessing.target import infer_family
from riata.solvers.solution import PathSolution
from riata.spec import ModelSpec, SearchSpec
from riata.utils.exceptions import MemoryLimitError
from riata.utils.formatting import format_number
from riata.utils.parallel import Executor
from riata.utils.typing import CVOption, FeatureInput, FloatArray, IndexArray, RandomState
from riata.utils.validation import resolve_seed, validate_numbers
lazy from riata.drawing.diagnostics import draw_model_comparison

MODEL_TITLES = frozendict(
    {
        "unpenalized": "the unpenalized model",
        "ridge": "ridge",
        "lasso": "the lasso",
        "elastic net": "the elastic net",
    }
)
PREFERENCE_ORDER = ("lasso", "elastic net", "ridge", "unpenalized")
MODEL_OPTIONS = (
    "strata",
    "class_weight",
    "ties",
    "penalty_factor",
    "feature_groups",
    "joint",
    "reweight",
    "bounds",
    "positive",
    "degree",
    "standardize",
    "fit_intercept",
    "tol",
    "max_iter",
)
NO_PENALTY = FixedPenalty(alpha=0.0, l1_ratio=0.0)
# As fractions of the best error: a difference below the first is always a tie, and one above the
# second never is, because one extreme fold inflates the standard error as much as the mean.
MIN_TIE_MARGIN = 1e-3
MAX_TIE_MARGIN = 0.5


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(DiagnosticResult):
    """The held-out errors of four models. `riata.compare` returns it.

    Each array has a value, or a column, for each of ``names``.

    Attributes
    ----------
    names : list of str
        "unpenalized", "ridge", "lasso" and "elastic net".
    metric : str
        The name of the errors: "mean squared error" or "deviance".
    fold_scores : array of shape (folds, 4)
        The error on each outer fold.
    alphas, n_nonzero : array of shape (folds, 4)
        Each fold's alpha, against the mean loss, and its number of selected features.
    null_score : float
        The mean error without the penalized features.
    notes : list of str
        Caveats on the result.

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> comparison = riata.compare(*load_diabetes(return_X_y=True), cv=3)
    >>> comparison.fold_scores.shape
    (3, 4)
    """

    names: list[str]
    metric: str
    fold_scores: FloatArray
    alphas: FloatArray
    n_nonzero: IndexArray
    null_score: float
    notes: list[str]

    @property
    def mean_score(self) -> FloatArray:
        """The mean error over the folds."""
        return self.fold_scores.mean(axis=0)

    @property
    def standard_error(self) -> FloatArray:
        """The standard error of ``mean_score``."""
        return compute_standard_error(self.fold_scores)

    @property
    def best(self) -> str:
        """The model with the lowest mean error."""
        return self.names[np.nanargmin(self.mean_score)]

    @property
    def difference(self) -> FloatArray:
        """The mean difference from the best model's error."""
        return self._fold_differences.mean(axis=0)

    @property
    def paired_standard_error(self) -> FloatArray:
        """The standard error of ``difference``, paired by fold."""
        return compute_standard_error(self._fold_differences)

    @property
    def tied(self) -> list[str]:
        """The best model, and those that are not significantly worse."""
        best_error = np.nanmin(self.mean_score)
        margins = np.maximum(
            np.minimum(CRITICAL_VALUE * self.paired_standard_error, MAX_TIE_MARGIN * best_error),
            MIN_TIE_MARGIN * best_error + NUMERICAL_TOLERANCE * self.null_score,
        )
        return [self.names[index] for index in np.flatnonzero(self.difference <= margins)]

    @property
    def choice(self) -> str:
        """The first tied model among the lasso, the elastic net, ridge and no penalty."""
        return min(self.tied, key=PREFERENCE_ORDER.index)

    @property
    def recommendation(self) -> str:
        """The choice and its reason, as text."""
        titles = [MODEL_TITLES[name] for name in self.tied]
        if len(titles) == 1:
            return f"Use {titles[0]}: its held-out error is significantly the lowest."
        reason = "has the lower variance" if self.choice == "ridge" else "can drop features"
        return (
            f"A tie: {format_conjunction(titles)} do not differ significantly on these data. Of "
            f"those, use {MODEL_TITLES[self.choice]}, which {reason}."
        )

    @property
    def _fold_differences(self) -> FloatArray:
        return self.fold_scores - self.fold_scores[:, [self.names.index(self.best)]]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each model's error, with two paired standard errors on each side.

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
        >>> ax = riata.compare(*load_diabetes(return_X_y=True), cv=3).plot()
        """
        return draw_model_comparison(
            self.names,
            self.mean_score,
            self.paired_standard_error,
            critical_value=CRITICAL_VALUE,
            tied_names=self.tied,
            metric=self.metric,
            ax=ax,
        )

    def __str__(self) -> str:
        feature_counts = np.median(self.n_nonzero, axis=0)
        columns = self.mean_score, self.standard_error, self.difference, self.paired_standard_error
        rows = [
            [
                self.names[index],
                *(format_number(column[index]) for column in columns),
                f"{feature_counts[index]:,.0f}",
            ]
            for index in np.flatnonzero(~np.isnan(self.mean_score))
        ]
        title = (
            f"Held-out {self.metric} over {len(self.fold_scores)} nested folds "
            f"({format_number(self.null_score)} without the features):"
        )
        header = ["model", "error", "s.e.", "above best", "paired s.e.", "features"]
        paragraphs = wrap_paragraphs([self.recommendation, *self.notes])
        return "\n".join([title, *format_table(header, rows), "", *paragraphs])


def compare(
    X: FeatureInput,
    y: ArrayLike,
    family: str | Family | None = None,
    *,
    cv: CVOption = 10,
    inner_cv: CVOption = 5,
    l1_ratio: float | ArrayLike = 0.5,
    alphas: int | ArrayLike = 100,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    random_state: RandomState = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
    **model_options: object,
) -> Comparison:
    """Compare no penalty, ridge, the lasso and the elastic net by nested cross-validation.

    Parameters
    ----------
    X, y : array-like
        The features and the target as for `riata.cv_path`, in memory.
    family : str or family object, optional
        The default is logistic if y has text or two distinct values, and otherwise Gaussian.
    cv : int, "loo", scikit-learn splitter, or list of (train, test) pairs, default=10
        The outer folds, which score the models.
    inner_cv : int, "loo", scikit-learn splitter, or list of (train, test) pairs, default=5
        The folds within each outer fold's training rows, which select alpha.
    l1_ratio : float or list of float, default=0.5
        The L1 fraction of the elastic net, or several to select from.
    alphas : int or array, default=100
        The size of an automatic grid, or the values of alpha.
    sample_weight, offset, groups : array of shape (n,), optional
        Per-row data, as in `riata.cv_path`.
    random_state, n_jobs, progress : optional
        As in `riata.cv_path`.
    **model_options
        Parameters of `riata.cv_path` that apply to all four models, such as ``degree``,
        ``penalty_factor``, ``class_weight`` and ``strata``.

    Returns
    -------
    Comparison
        The errors and a recommendation.

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> riata.compare(*load_diabetes(return_X_y=True)).choice
    'lasso'
    """
    for name in model_options:
        if name not in MODEL_OPTIONS:
            raise TypeError(f"compare() got an unexpected keyword argument {name!r}")
    seed = resolve_seed(random_state)
    elastic_net_ratios = validate_numbers(l1_ratio, "l1_ratio", maximum=1).tolist()
    search = SearchSpec.from_parameters(
        {
            "l1_ratio": [0.0, 1.0, *elastic_net_ratios],
            "alphas": alphas,
            "select": "min",
            "cv": inner_cv,
            "random_state": seed,
        }
    )
    if family is None:
        family = infer_family(y)
    spec = ModelSpec.from_parameters(model_options | {"family": family})
    strata = cast("ArrayLike | None", model_options.get("strata"))
    dataset = InMemoryDataset.from_inputs(X, y, spec, sample_weight, offset, strata)
    resampler = Resampler.from_dataset(dataset, groups, "compare")
    tuner = TunedPenalty(search)
    evaluations = resampler.map_outer_folds(
        partial(_evaluate_fold, tuner, elastic_net_ratios),
        resampler.create_outer_folds(cv, seed),
        solutions_per_fold=tuner.solution_count + 2,
        n_jobs=n_jobs,
        progress=progress,
    )
    solutions = [
        result.solution
        for fold in evaluations
        for result in (*fold.penalized, fold.null)
        if result.solution is not None
    ]
    warn_if_not_converged(solutions, dataset.spec)

    results = [[fold.unpenalized, *fold.penalized] for fold in evaluations]
    fold_scores = np.array([[result.score for result in fold] for fold in results])
    null_score = float(np.mean([fold.null.score for fold in evaluations]))
    notes = _describe_unpenalized_fits([fold.unpenalized for fold in evaluations], resampler)
    if not np.nanmin(fold_scores.mean(axis=0)) < null_score:
        notes.append("No model has a lower error than the model without the features.")
    return Comparison(
        names=list(MODEL_TITLES),
        metric=get_deviance_name(dataset.spec.family),
        fold_scores=fold_scores,
        alphas=np.array([[result.alpha for result in fold] for fold in results]),
        n_nonzero=np.array([[result.nonzero_count for result in fold] for fold in results]),
        null_score=null_score,
        notes=notes,
    )


class ModelResult(NamedTuple):
    """One model in one outer fold."""

    score: float
    alpha: float
    nonzero_count: int
    solution: PathSolution | None  # without coefficients; None if the fit exceeded the memory


class FoldResults(NamedTuple):
    unpenalized: ModelResult
    penalized: list[ModelResult]  # ridge, the lasso and the elastic net
    null: ModelResult


def _evaluate_fold(
    tuner: TunedPenalty,
    elastic_net_ratios: list[float],
    subset: TrainingSubset,
    held_out_rows: IndexArray,
    executor: Executor,
) -> FoldResults:
    metric = get_deviance_metric(subset.dataset.spec.family)

    def score_refit(refit: Refit) -> ModelResult:
        solution = refit.solution
        [count] = solution.count_nonzero_features(subset.dataset.feature_encoder.feature_count)
        score = subset.compute_score(metric, solution, held_out_rows, executor)
        return ModelResult(score, refit.penalty.alpha, int(count), solution.get_least_optimal())

    try:
        unpenalized = score_refit(NO_PENALTY.fit(subset, executor))
    except MemoryLimitError:
        unpenalized = ModelResult(np.nan, NO_PENALTY.alpha, nonzero_count=0, solution=None)
    curves = {curve.l1_ratio: curve for curve in tuner.compute_curves(subset, executor)}
    penalized = [
        score_refit(Refit.from_curves(curves[l1_ratio] for l1_ratio in l1_ratios))
        for l1_ratios in ([0.0], [1.0], elastic_net_ratios)
    ]
    null = score_refit(NULL_MODEL_PENALTY.fit(subset, executor))
    return FoldResults(unpenalized, penalized, null)


def _describe_unpenalized_fits(results: list[ModelResult], resampler: Resampler) -> list[str]:
    solutions = [result.solution for result in results if result.solution is not None]
    if len(solutions) < len(results):
        return ["The unpenalized model is omitted, because it does not fit in memory."]
    if separated_count := sum(solution.is_separated for solution in solutions):
        return [
            f"In {separated_count} of {len(results)} folds the features separate the outcomes, so "
            "the unpenalized model has no optimum. It is scored at its last iterate."
        ]
    if resampler.dataset.feature_encoder.feature_count >= len(resampler.rows):
        return [
            "With no more rows than features, many unpenalized fits are exact. The minimum-norm "
            "solution is scored."
        ]
    return []
