"""`diagnose`: whether a model overfits, underfits or neither."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from riata.diagnostics import (
    CRITICAL_VALUE,
    NUMERICAL_TOLERANCE,
    DiagnosticResult,
    compute_held_out_error,
    compute_mean_error,
    create_resampler,
    get_deviance_name,
    sum_errors_by_block,
    wrap_paragraphs,
)
from riata.diagnostics.data_checks import (
    describe_leakage,
    exclude_columns,
    find_leakage,
    format_columns,
)
from riata.diagnostics.flexible_model import fit_flexible_model
from riata.estimators.base import PenalizedEstimator
from riata.metrics.accumulators import Predictions
from riata.model_selection.fitting import warn_if_not_converged
from riata.model_selection.resampling import (
    NULL_MODEL_PENALTY,
    FixedPenalty,
    Refit,
    Refitter,
    Resampler,
    TrainingSubset,
    TunedPenalty,
)
from riata.spec import SearchSpec
from riata.utils.exceptions import InvalidDataError, emit_warning
from riata.utils.formatting import format_list, format_number
from riata.utils.parallel import Executor
from riata.utils.typing import CVOption, FeatureInput, FloatArray, IndexArray, RandomState
from riata.utils.validation import resolve_seed
lazy from riata.drawing.diagnostics import draw_learning_curve

type Verdict = Literal["overfitting", "underfitting", "balanced"]

LEARNING_CURVE_FRACTIONS = (0.2, 0.35, 0.55, 0.75)  # of a fold's training rows
MIN_TRAINING_ROW_COUNT = 3
MAX_BLOCK_COUNT = 40  # of a fold's held-out rows; standard errors come from the blocks
TUNING_ALPHA_COUNT = 40
TUNING_FOLD_COUNT = 5

# A gain is material from between these fractions of the held-out error.
MIN_MATERIAL_GAIN = 0.01
MAX_MATERIAL_GAIN = 0.05
# A ratio of errors that needs no test, because extreme predictions inflate the standard error too.
DECISIVE_ERROR_RATIO = 2.0
LARGE_GAP_RATIO = 4.0  # the held-out error over the training error
# A model interpolates if, for either pair, its training error is below the first fraction of its
# held-out error, and their difference is above the second fraction of the null model's error.
INTERPOLATION_THRESHOLDS = ((0.1, 0.25), (0.01, 0.01))


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(DiagnosticResult):
    """A verdict on a model's generalization, and its evidence. `riata.diagnose` returns it.

    Attributes
    ----------
    verdict : {"overfitting", "underfitting", "balanced"}
        The conclusion.
    evidence, advice : list of str
        Sentences that give the reasons, and what to try.
    metric : str
        The name of the errors: "mean squared error", "deviance" or "pairwise deviance".
    train_error, held_out_error : float
        The model's errors.
    null_error, tuned_error, flexible_error : float
        The held-out errors without the penalized features, with a tuned penalty, and with
        nonlinear terms added to the tuned model.
    sizes : array of shape (s,)
        The numbers of training rows on the learning curve.
    train_curve, held_out_curve : array of shape (s,)
        The errors at those sizes.
    leaking_columns : list of str
        The columns that each explain nearly all of y, so that they may be derived from it.
    error_without_leaks : float or None
        The model's held-out error without `leaking_columns`, if there are any.

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> diagnosis = riata.diagnose(riata.Ridge(), *load_diabetes(return_X_y=True))
    >>> diagnosis.train_error < diagnosis.held_out_error < diagnosis.null_error
    True
    """

    verdict: Verdict
    evidence: list[str]
    advice: list[str]
    metric: str
    train_error: float
    held_out_error: float
    null_error: float
    tuned_error: float
    flexible_error: float
    sizes: IndexArray
    train_curve: FloatArray
    held_out_curve: FloatArray
    leaking_columns: list[str] = field(default_factory=list)
    error_without_leaks: float | None = None

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the learning curve.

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
        >>> ax = riata.diagnose(riata.Ridge(), *load_diabetes(return_X_y=True)).plot()
        """
        return draw_learning_curve(
            self.sizes,
            self.train_curve,
            self.held_out_curve,
            held_out_error=self.held_out_error,
            null_error=self.null_error,
            tuned_error=self.tuned_error,
            flexible_error=self.flexible_error,
            verdict=self.verdict,
            metric=self.metric,
            ax=ax,
        )

    def __str__(self) -> str:
        evidence = wrap_paragraphs(self.evidence, "  - ")
        advice = wrap_paragraphs(self.advice, "  - ")
        verdict = f"Verdict: {self.verdict}"
        if self.leaking_columns:
            verdict += ", with possible target leakage"
        return "\n".join([verdict, *evidence, "What to try:", *advice])


def diagnose(
    model: PenalizedEstimator,
    X: FeatureInput,
    y: ArrayLike,
    *,
    cv: CVOption = 5,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    random_state: RandomState = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Diagnosis:
    """Determine whether a model overfits or underfits, and what to try.

    The model is compared on held-out rows with a tuned penalty and with a nonlinear extension.
    Error that neither removes counts as noise, not as underfitting. A column that explains nearly
    all of y by itself draws a `TargetLeakageWarning`, and the model is also scored without it.

    Parameters
    ----------
    model : Riata estimator
        Fitted or not; it is not modified. A CV estimator selects its penalty within each fold.
    X, y : array-like
        The features and the target as for ``fit``, in memory.
    cv : int, "loo", scikit-learn splitter, or list of (train, test) pairs, default=5
        The folds that score the models.
    sample_weight, offset, groups, strata : array of shape (n,), optional
        Per-row data, as in `riata.cv_path`.
    random_state, n_jobs, progress : optional
        As in `riata.cv_path`.

    Returns
    -------
    Diagnosis
        The verdict, the errors and the learning curve.

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> riata.diagnose(riata.Lasso(100.0), *load_diabetes(return_X_y=True)).verdict
    'underfitting'
    """
    seed = resolve_seed(random_state)
    row_data = {
        "sample_weight": sample_weight,
        "offset": offset,
        "groups": groups,
        "strata": strata,
    }
    resampler, refitter = create_resampler("diagnose", model, X, y, seed=seed, **row_data)
    tuner = _create_tuner(refitter, seed)
    solution_count = refitter.solution_count + len(LEARNING_CURVE_FRACTIONS) + 1
    folds = resampler.create_outer_folds(cv, seed)
    code_columns = resampler.dataset.find_code_columns()
    evaluations = resampler.map_outer_folds(
        partial(_evaluate_fold, refitter, tuner, code_columns, seed),
        folds,
        solutions_per_fold=solution_count + (tuner.solution_count if tuner else 0),
        n_jobs=n_jobs,
        progress=progress,
    )
    evaluations = [evaluation for evaluation in evaluations if evaluation.block_weights.any()]
    if not evaluations:
        raise InvalidDataError(
            "No fold holds out two rows whose order of events is known.", argument="y"
        )
    spec = resampler.dataset.spec
    warn_if_not_converged([evaluation.refit.solution for evaluation in evaluations], spec)

    comparison = PairedComparison(evaluations)
    errors = comparison.errors
    metric = get_deviance_name(spec.family) if spec.family.is_row_separable else "pairwise deviance"
    summary = (
        f"The {metric} is {format_number(comparison.train_error)} on training rows and "
        f"{format_number(errors['model'])} on held-out rows; without the features it is "
        f"{format_number(errors['null'])}."
    )
    verdict, evidence, advice = _decide_verdict(comparison, is_tuned=tuner is None)
    advice = [*map(str, resampler.dataset.find_data_warnings()), *advice]
    diagnosis = Diagnosis(
        verdict,
        [summary, *evidence],
        advice,
        metric,
        comparison.train_error,
        errors["model"],
        errors["null"],
        errors["tuned"],
        errors["flexible"],
        *_average_learning_curves(evaluations),
    )
    if leakage := find_leakage(resampler.dataset):
        emit_warning(leakage)
        reduced = replace(resampler, dataset=exclude_columns(resampler.dataset, leakage.columns))
        error = compute_held_out_error(reduced, refitter, folds, n_jobs, progress)
        return _add_leakage(diagnosis, leakage.columns, error)
    return diagnosis


def _add_leakage(diagnosis: Diagnosis, columns: list[str], error: float) -> Diagnosis:
    names = format_columns(columns)
    evidence = describe_leakage(columns)
    evidence += f" Without {names}, the held-out error is {format_number(error)}."
    advice = f"Drop {names} if derived from y or unknown at prediction time, and diagnose again."
    return replace(
        diagnosis,
        evidence=[*diagnosis.evidence, evidence],
        advice=[advice, *diagnosis.advice],
        leaking_columns=columns,
        error_without_leaks=error,
    )


class LearningCurvePoint(NamedTuple):
    row_count: float
    train_error: float
    held_out_error: float


class FoldEvaluation(NamedTuple):
    """The model and its baselines, fitted on one fold's training rows and scored on the others."""

    block_errors: dict[str, FloatArray]  # by model: its error summed in each block of held-out rows
    block_weights: FloatArray
    learning_curve: list[LearningCurvePoint]  # the last point has all training rows
    refit: Refit
    tuned_refit: Refit
    nonlinear_terms: list[str]


def _create_tuner(refitter: Refitter, seed: int) -> TunedPenalty | None:
    """Return a search over the whole range of alpha, or None if `refitter` is one already."""
    if isinstance(refitter, FixedPenalty):
        l1_ratios: tuple[float, ...] = (refitter.l1_ratio,)
    elif isinstance(refitter.search.alphas, int) and refitter.search.alphas > 1:
        return None
    else:
        l1_ratios = refitter.search.l1_ratios
    return TunedPenalty(
        SearchSpec(l1_ratios, TUNING_ALPHA_COUNT, "min", cv=TUNING_FOLD_COUNT, random_state=seed)
    )


def _evaluate_fold(
    refitter: Refitter,
    tuner: TunedPenalty | None,
    code_columns: list[str],
    seed: int,
    subset: TrainingSubset,
    held_out_rows: IndexArray,
    executor: Executor,
) -> FoldEvaluation:
    batch = subset.dataset.batch
    refit = refitter.fit(subset, executor)
    tuned = tuner.fit(subset, executor) if tuner else refit
    refits = {"model": refit, "tuned": tuned, "null": NULL_MODEL_PENALTY.fit(subset, executor)}
    predictors = {
        name: batch.compute_linear_predictors(held_out_rows, solution)
        for name, (solution, _) in refits.items()
    }
    flexible = fit_flexible_model(
        subset, tuned.solution, held_out_rows, code_columns, seed, executor
    )
    predictors |= {"flexible": flexible.predictors, "control": flexible.control_predictors}
    predictions = Predictions(
        batch.family,
        batch.y[held_out_rows],
        batch.sample_weight[held_out_rows],
        np.concatenate(list(predictors.values())),
    )
    # A group stays within one block, so that the blocks are independent.
    _, units = np.unique(subset.parent.unit_indices[held_out_rows], return_inverse=True)
    error_sums, block_weights = sum_errors_by_block(predictions, units % MAX_BLOCK_COUNT)
    return FoldEvaluation(
        dict(zip(predictors, error_sums, strict=True)),
        block_weights,
        _compute_learning_curve(subset, refit, held_out_rows, seed, executor),
        refit,
        tuned,
        flexible.term_names,
    )


def _compute_learning_curve(
    subset: TrainingSubset, refit: Refit, held_out_rows: IndexArray, seed: int, executor: Executor
) -> list[LearningCurvePoint]:
    """Score nested subsamples of the training rows, all at the penalty of `refit`."""

    def score_refit(subsample: TrainingSubset, subsample_refit: Refit) -> LearningCurvePoint:
        compute_error = partial(compute_mean_error, subsample, subsample_refit.solution)
        return LearningCurvePoint(
            len(subsample.rows),
            compute_error(subsample.rows, executor),
            compute_error(held_out_rows, executor),
        )

    row_resampler = Resampler(subset.training_dataset)
    points = []
    for fraction in LEARNING_CURVE_FRACTIONS:
        rng = np.random.default_rng([seed, held_out_rows[0]])  # one seed makes them nested
        counts = np.zeros(len(subset.counts))
        counts[subset.rows] = row_resampler.draw_subsample(fraction, rng)
        if counts.sum() < MIN_TRAINING_ROW_COUNT:
            points.append(LearningCurvePoint(np.nan, np.nan, np.nan))
            continue
        subsample = subset.parent.create_subset(counts * subset.counts, "a subsample of a fold")
        points.append(score_refit(subsample, refit.penalty.fit(subsample, executor)))
    return [*points, score_refit(subset, refit)]


def _average_learning_curves(
    evaluations: list[FoldEvaluation],
) -> tuple[IndexArray, FloatArray, FloatArray]:
    """Return the distinct sizes that every fold has, and the training and held-out errors."""
    curves = np.array([evaluation.learning_curve for evaluation in evaluations])
    row_counts, train_errors, held_out_errors = curves.transpose(2, 0, 1)
    fold_weights = [evaluation.block_weights.sum() for evaluation in evaluations]
    sizes = row_counts.mean(axis=0).round()
    is_kept = np.append(np.diff(sizes) > 0, values=True)  # False for NaN
    return (
        sizes[is_kept].astype(np.intp),
        train_errors.mean(axis=0)[is_kept],
        np.average(held_out_errors, axis=0, weights=fold_weights)[is_kept],
    )


class Gain(NamedTuple):
    """The reduction of the held-out error by one model over another."""

    mean: float
    standard_error: float
    is_material: bool
    is_significant: bool  # implies `is_material`


class PairedComparison:
    """The held-out errors of all models, paired by blocks of rows."""

    def __init__(self, evaluations: list[FoldEvaluation]) -> None:
        self.evaluations = evaluations
        self._block_weights = np.concatenate([fold.block_weights for fold in evaluations])
        self._block_errors = {
            name: np.concatenate([fold.block_errors[name] for fold in evaluations])
            for name in evaluations[0].block_errors
        }
        self.errors = {
            name: float(sums.sum() / self._block_weights.sum())
            for name, sums in self._block_errors.items()
        }
        train_errors = [fold.learning_curve[-1].train_error for fold in evaluations]
        self.train_error = float(np.mean(train_errors))

    def compute_gain(self, name: str, *, over: str) -> Gain:
        """Return the gain of the model `name` over the model `over`."""
        errors = self.errors
        pair = np.array([self._block_errors[name], self._block_errors[over]])
        mean, standard_error = self._compute_paired_difference(*pair)
        # Squared errors are so skewed that a test on their square roots often has more power.
        roots = np.sqrt(np.abs(pair) * self._block_weights)
        root_mean, root_standard_error = self._compute_paired_difference(*roots)
        # With a weak signal, a small fraction of the error can be most of the attainable gain.
        min_gain = np.clip(
            (errors["null"] - errors[name]) / 2,
            MIN_MATERIAL_GAIN * errors[over],
            MAX_MATERIAL_GAIN * errors[over],
        )
        is_material = mean > max(min_gain, NUMERICAL_TOLERANCE * errors["null"])
        passes_test = (
            mean > CRITICAL_VALUE * standard_error
            or root_mean > CRITICAL_VALUE * root_standard_error
            or errors[over] > DECISIVE_ERROR_RATIO * errors[name]
        )
        return Gain(mean, standard_error, is_material, is_material and passes_test)

    @property
    def is_interpolating(self) -> bool:
        """Whether the model fits its training rows far better than held-out rows."""
        held_out_error = self.errors["model"]
        gap = held_out_error - self.train_error
        return any(
            self.train_error < max_ratio * held_out_error
            and gap > min_gap * self.errors["null"] > 0
            for max_ratio, min_gap in INTERPOLATION_THRESHOLDS
        )

    @property
    def is_tuned_penalty_stronger(self) -> bool:
        """Whether tuning decreases the deviance explained on the training rows."""
        model = [fold.refit.solution.deviance_explained for fold in self.evaluations]
        tuned = [fold.tuned_refit.solution.deviance_explained for fold in self.evaluations]
        return bool(np.mean(tuned) < np.mean(model))

    def describe_gain(self, change: str, name: str, gain: Gain) -> str:
        """Return a sentence on the gain of the model `name`, which `change` produces."""
        return (
            f"{change} lowers the held-out error to {format_number(self.errors[name])} (a gain of "
            f"{format_number(gain.mean)}, with a standard error of "
            f"{format_number(gain.standard_error)})."
        )

    def describe_tuned_alpha(self, verb: str) -> str:
        """Return the advice to change alpha to the median of the tuned values."""
        alpha = np.median([fold.tuned_refit.penalty.alpha for fold in self.evaluations])
        return f"{verb} alpha to about {alpha:.2g}, or select it by cross-validation."

    def list_frequent_terms(self) -> list[str]:
        """Return the nonlinear terms in over half as many folds as the most frequent one."""
        counts = Counter(name for fold in self.evaluations for name in fold.nonlinear_terms)
        return [name for name, count in counts.most_common() if 2 * count > max(counts.values())]

    def _compute_paired_difference(
        self, errors: FloatArray, reference_errors: FloatArray
    ) -> tuple[float, float]:
        """Return the weighted mean of `reference_errors - errors`, and its standard error."""
        weights = self._block_weights
        differences = reference_errors - errors
        mean = differences.sum() / weights.sum()
        correction = np.sqrt(len(weights) / (len(weights) - 1))
        norm = np.linalg.norm(differences - mean * weights) * correction
        return float(mean), float(norm / weights.sum())


class Conclusion(NamedTuple):
    verdict: Verdict
    evidence: list[str]
    advice: list[str]


def _decide_verdict(comparison: PairedComparison, *, is_tuned: bool) -> Conclusion:
    """Apply the decision table of docs/diagnostics.md."""
    held_out_error = comparison.errors["model"]
    null_error = comparison.errors["null"]
    tuning = comparison.compute_gain("tuned", over="model")
    flexible_gains = {
        name: comparison.compute_gain("flexible", over=name)
        for name in ("model", "tuned", "control")
    }
    is_nonlinear = all(gain.is_significant for gain in flexible_gains.values())
    is_far_worse_than_null = null_error > 0 and (
        held_out_error > DECISIVE_ERROR_RATIO * max(null_error, comparison.train_error)
    )
    if held_out_error > LARGE_GAP_RATIO * comparison.train_error:
        tuning_helps = tuning.is_material
    else:
        terms_help_more = is_nonlinear and flexible_gains["tuned"].mean > tuning.mean
        tuning_helps = tuning.is_significant and not terms_help_more
    if (
        is_far_worse_than_null
        or (tuning_helps and comparison.is_tuned_penalty_stronger)
        or (comparison.is_interpolating and not is_tuned)
    ):
        return _explain_overfitting(comparison, tuning)
    if is_nonlinear or tuning.is_significant:
        flexible = flexible_gains["model"] if is_nonlinear else None
        return _explain_underfitting(comparison, tuning, flexible)
    return _explain_balance(comparison, is_tuned=is_tuned)


def _explain_overfitting(comparison: PairedComparison, tuning: Gain) -> Conclusion:
    evidence = ["The model fits the training rows far better than held-out rows: it fits noise."]
    advice = ["Use fewer features or a lower degree, or add rows."]
    if comparison.errors["model"] > comparison.errors["null"]:
        evidence.append("Its held-out error is above that of a model without the features.")
    if comparison.is_tuned_penalty_stronger and tuning.is_material:
        evidence.append(comparison.describe_gain("A stronger penalty", "tuned", tuning))
        advice.insert(0, comparison.describe_tuned_alpha("Raise"))
    elif all(fold.refit.penalty.l1_ratio < 1 for fold in comparison.evaluations):
        advice.insert(0, "Try a higher l1_ratio, which helps if only a few features are relevant.")
    return Conclusion("overfitting", evidence, advice)


def _explain_underfitting(
    comparison: PairedComparison, tuning: Gain, flexible: Gain | None
) -> Conclusion:
    evidence = []
    advice = []
    if tuning.is_significant and not comparison.is_tuned_penalty_stronger:
        evidence.append(comparison.describe_gain("A weaker penalty", "tuned", tuning))
        advice.append(comparison.describe_tuned_alpha("Lower"))
    if flexible is not None:
        evidence.append(comparison.describe_gain("Adding nonlinear terms", "flexible", flexible))
        names = format_list(comparison.list_frequent_terms(), 5)
        advice.append(f"Raise degree, or add nonlinear terms or interactions for: {names}.")
    return Conclusion("underfitting", evidence, advice)


def _explain_balance(comparison: PairedComparison, *, is_tuned: bool) -> Conclusion:
    alternatives = "nonlinear term" if is_tuned else "other penalty or nonlinear term"
    evidence = [f"No {alternatives} lowers the held-out error significantly."]
    held_out_error = comparison.errors["model"]
    null_error = comparison.errors["null"]
    tolerance = NUMERICAL_TOLERANCE * null_error
    if held_out_error > (1 - MIN_MATERIAL_GAIN) * null_error:
        evidence.append("The features have almost no predictive value: to this model, y is noise.")
        advice = "Look for other features. Tuning cannot remove noise."
    elif held_out_error > DECISIVE_ERROR_RATIO * comparison.train_error + tolerance:
        evidence.append("The training error is much lower, so it overstates the accuracy.")
        advice = "Keep the penalty. More rows are likely to help."
    else:
        advice = "Keep the penalty. A lower error requires new features."
    return Conclusion("balanced", evidence, [advice])
