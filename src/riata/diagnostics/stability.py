"""`stability`: how often each feature is selected on subsamples of the rows."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from riata.data.in_memory import InMemoryDataset
from riata.diagnostics import (
    MAX_TABLE_ROWS,
    DiagnosticResult,
    create_resampler,
    format_table,
    resolve_penalty,
    wrap_paragraphs,
)
from riata.diagnostics.collinearity import NormalizedColumns, find_clusters, get_source_indices
from riata.estimators.base import PenalizedEstimator
from riata.model_selection.fitting import warn_if_not_converged
from riata.model_selection.resampling import FixedPenalty, Resampler, run_job
from riata.solvers.solution import PathSolution
from riata.utils.exceptions import InvalidParameterError
from riata.utils.formatting import format_count, format_list
from riata.utils.parallel import Executor
from riata.utils.typing import BoolArray, FeatureInput, FloatArray, IndexArray, RandomState
from riata.utils.validation import resolve_seed, validate_integer, validate_number
lazy from riata.drawing.diagnostics import draw_selection_frequencies

PENALTY_JITTER = 1e-3  # relative; it breaks the tie between duplicate columns
# The features of an interchangeable group have at least this correlation and this frequency.
MIN_GROUP_CORRELATION = 0.8
MIN_GROUP_FREQUENCY = 0.1


@dataclass(frozen=True, eq=False, repr=False)
class Stability(DiagnosticResult):
    """How often each of p features has a nonzero coefficient. `riata.stability` returns it.

    Attributes
    ----------
    feature_names : list of str
        The name of each feature.
    frequency : array of shape (p,)
        The fraction of the subsamples that select the feature, for any class or target.
    selected : array of bool, of shape (p,)
        Whether the fit on all rows selects it.
    rivals : list of list of str
        Groups of interchangeable features: they are correlated, and one of them is selected
        reliably, but not always the same one.
    threshold : float
        The minimum frequency of a stable feature.
    alpha, l1_ratio : float
        The penalty, on the model's scale.
    n_resamples : int
        The number of subsamples.
    notes : list of str
        Caveats on the result.

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> result = riata.stability(riata.Lasso(20.0), *load_diabetes(return_X_y=True))
    >>> float(result.frequency[2])
    1.0
    """

    feature_names: list[str]
    frequency: FloatArray
    selected: BoolArray
    rivals: list[list[str]]
    threshold: float
    alpha: float
    l1_ratio: float
    n_resamples: int
    notes: list[str]

    @property
    def order(self) -> IndexArray:
        """The indices of the features, by descending frequency."""
        return np.argsort(-self.frequency, kind="stable")

    @property
    def stable(self) -> list[str]:
        """The features whose frequency is at least ``threshold``, the most frequent first."""
        return [self.feature_names[j] for j in self.order if self.frequency[j] >= self.threshold]

    def plot(self, ax: Axes | None = None, *, most: int = 20) -> Axes:
        """Draw the highest selection frequencies.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. None creates a pyplot figure.
        most : int, default=20
            The maximum number of features.

        Returns
        -------
        matplotlib.axes.Axes
            The axes.

        Examples
        --------
        >>> import riata
        >>> from sklearn.datasets import load_diabetes
        >>> ax = riata.stability(riata.Lasso(5.0), *load_diabetes(return_X_y=True)).plot()
        """
        return draw_selection_frequencies(
            self.frequency,
            self.feature_names,
            correlated_groups=self.rivals,
            threshold=self.threshold,
            has_l1_penalty=self.l1_ratio > 0,
            most=most,
            ax=ax,
        )

    def __str__(self) -> str:
        summary = (
            f"Selected in at least {self.threshold:.0%} of {self.n_resamples:,} subsamples, at "
            f"alpha={self.alpha:.4g}: {len(self.stable):,} of "
            f"{format_count(len(self.feature_names), 'feature')}. The fit on all rows selects "
            f"{self.selected.sum():,}."
        )
        lines = wrap_paragraphs([summary])
        ever_selected = self.order[: np.count_nonzero(self.frequency)]
        rows = [
            (self.feature_names[j], f"{self.frequency[j]:.0%}", "yes" if self.selected[j] else "no")
            for j in ever_selected[:MAX_TABLE_ROWS]
        ]
        if rows:
            lines += format_table(["feature", "selected", "on all rows"], rows)
        if len(ever_selected) > MAX_TABLE_ROWS:
            lines.append(f"and {len(ever_selected) - MAX_TABLE_ROWS:,} more")
        return "\n".join(lines + wrap_paragraphs(self.notes))


def stability(
    model: PenalizedEstimator,
    X: FeatureInput,
    y: ArrayLike,
    *,
    n_resamples: int = 100,
    fraction: float = 0.5,
    threshold: float = 0.8,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    random_state: RandomState = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Stability:
    """Refit at the model's penalty on random subsamples, and count each feature's selections.

    Parameters
    ----------
    model : Riata estimator
        Fitted or not; it is not modified. An unfitted CV estimator selects its penalty once, on
        all rows.
    X, y : array-like
        The features and the target as for ``fit``, in memory.
    n_resamples : int, default=100
        The number of subsamples.
    fraction : float, default=0.5
        The fraction of the rows, or of the groups, in a subsample.
    threshold : float, default=0.8
        The minimum frequency of a stable feature.
    sample_weight, offset, groups, strata : array of shape (n,), optional
        Per-row data, as in `riata.cv_path`.
    random_state, n_jobs, progress : optional
        As in `riata.cv_path`.

    Returns
    -------
    Stability
        The selection frequencies.

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> riata.stability(riata.Lasso(20.0), *load_diabetes(return_X_y=True)).stable
    ['x2', 'x8']
    """
    seed = resolve_seed(random_state)
    resample_count = validate_integer(n_resamples, "n_resamples", 2)
    threshold = validate_number(threshold, "threshold", maximum=1)
    if not 0 < validate_number(fraction, "fraction", maximum=1) < 1:
        raise InvalidParameterError(
            f"fraction must be above 0 and below 1, not {fraction!r}.", "fraction"
        )
    row_data = {
        "sample_weight": sample_weight,
        "offset": offset,
        "groups": groups,
        "strata": strata,
    }
    resampler, refitter = create_resampler("stability", model, X, y, seed=seed, **row_data)
    dataset = resampler.dataset
    feature_names = dataset.feature_encoder.feature_names
    least_optimal_solutions: list[PathSolution] = []

    def count_selections(executor: Executor) -> Stability:
        penalty = resolve_penalty(model, refitter, resampler, executor)

        def select_features(resample: int | None) -> BoolArray:
            """Return the support on one subsample, or for None that on all rows."""
            subsample = dataset
            if resample is not None:
                rng = np.random.default_rng([seed, resample])
                subsample = _draw_jittered_subsample(resampler, fraction, rng)
            solution = _rescale_penalty(penalty, dataset, subsample).solve(subsample, executor)
            least_optimal_solutions.append(solution.get_least_optimal())
            return _get_support_mask(solution, subsample, dataset)

        *masks, selected = executor.map(select_features, [*range(resample_count), None])
        selections = np.array(masks)
        feature_groups = [
            [feature_names[j] for j in group]
            for group in _find_interchangeable_groups(dataset, selections, threshold, executor)
        ]
        return Stability(
            feature_names=feature_names,
            frequency=selections.mean(axis=0),
            selected=selected,
            rivals=feature_groups,
            threshold=threshold,
            alpha=penalty.alpha,
            l1_ratio=penalty.l1_ratio,
            n_resamples=resample_count,
            notes=_create_notes(penalty, feature_groups),
        )

    solution_count = resample_count + 1 + refitter.solution_count
    result = run_job(dataset, count_selections, solution_count, n_jobs, progress)
    warn_if_not_converged(least_optimal_solutions, dataset.spec)
    return result


def _draw_jittered_subsample(
    resampler: Resampler, fraction: float, rng: np.random.Generator
) -> InMemoryDataset:
    """Return a subsample with perturbed penalty factors.

    Otherwise the solver would always select the same one of two equal columns.
    """
    counts = resampler.draw_subsample(fraction, rng)
    dataset = resampler.create_subset(counts, "a subsample").training_dataset
    factors = dataset.penalty.penalty_factor
    factors = factors * rng.uniform(1 - PENALTY_JITTER, 1 + PENALTY_JITTER, len(factors))
    return replace(dataset, penalty=replace(dataset.penalty, penalty_factor=factors))


def _rescale_penalty(
    penalty: FixedPenalty, dataset: InMemoryDataset, subsample: InMemoryDataset
) -> FixedPenalty:
    """Return the penalty on `subsample` that has the same strength per row as on `dataset`."""
    if dataset.spec.alpha_scale == "mean":
        return penalty
    weight_ratio = subsample.batch.training_weight.sum() / dataset.batch.training_weight.sum()
    return replace(penalty, alpha=penalty.alpha * weight_ratio)


def _get_support_mask(
    solution: PathSolution, subsample: InMemoryDataset, dataset: InMemoryDataset
) -> BoolArray:
    """Return which features of `dataset` are nonzero in the solution on `subsample`."""
    encoder = subsample.feature_encoder
    [coef] = solution.coefs
    support = solution.support[coef != 0] % encoder.feature_count
    if encoder is not dataset.feature_encoder:  # the subsample may lack a level
        indices = dataset.feature_encoder.feature_indices
        names = encoder.feature_names
        support = np.array([indices[names[j]] for j in support if names[j] in indices], np.intp)
    return np.bincount(support, minlength=dataset.feature_encoder.feature_count) > 0


def _find_interchangeable_groups(
    dataset: InMemoryDataset, selections: BoolArray, threshold: float, executor: Executor
) -> list[IndexArray]:
    """Return clusters of correlated features where "any" is stable but "all" is not."""
    frequency = selections.mean(axis=0)
    candidates = np.flatnonzero((frequency >= MIN_GROUP_FREQUENCY) & (frequency < 1))
    if len(candidates) < 2:
        return []
    candidates = candidates[np.argsort(-frequency[candidates], kind="stable")]
    encoder = dataset.feature_encoder
    X = encoder.transform(dataset.batch.features)[:, candidates]
    columns = NormalizedColumns.from_matrix(X, dataset.batch.training_weight)
    sources = get_source_indices(encoder)[candidates]
    groups: list[IndexArray] = []
    for cluster in find_clusters(columns, sources, MIN_GROUP_CORRELATION, executor):
        group_selections = selections[:, candidates[cluster]]
        any_frequency = group_selections.any(axis=1).mean()
        if any_frequency >= threshold > group_selections.all(axis=1).mean():
            groups.append(candidates[cluster])
    return groups


def _create_notes(penalty: FixedPenalty, feature_groups: list[list[str]]) -> list[str]:
    if penalty.l1_ratio == 0 or penalty.alpha == 0:
        return [
            "Without an L1 penalty every feature is selected, so the frequencies are "
            "uninformative. Use the lasso or the elastic net."
        ]
    if not feature_groups:
        return []
    descriptions = [f"({format_list(names, 4)})" for names in feature_groups]
    return [
        "These correlated features are interchangeable, so the selection among them is arbitrary: "
        f"{format_list(descriptions, 5)}. A lower l1_ratio selects such features together."
    ]
