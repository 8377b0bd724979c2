"""The measurements of the report. Each refits a clone; the model itself is only read."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from copy import copy, deepcopy, replace
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from riata.data.in_memory import InMemoryDataset
from riata.data.splitting import is_splitter
from riata.diagnostics import create_resampler
from riata.diagnostics.collinearity import Collinearity, collinearity
from riata.diagnostics.data_checks import exclude_columns
from riata.diagnostics.generalization import Diagnosis, diagnose
from riata.diagnostics.stability import Stability, stability
from riata.estimators.base import PenalizedEstimator, create_specs
from riata.estimators.summary import Summary
from riata.families import Family
from riata.metrics.accumulators import Accuracy, RSquared, compute_majority_accuracy
from riata.metrics.survival import Concordance
from riata.model_selection.fitting import fit_path
from riata.model_selection.resampling import TrainingSubset
from riata.models import FittedModel
from riata.models.path import CVPath, Path
from riata.persistence.container import UnsavedParameter
from riata.plot.evaluation import PredictedRows
from riata.plot.penalties import cross_validate_with_defaults
from riata.spec import SearchSpec
from riata.utils.exceptions import (
    IdentifierColumnWarning,
    RiataWarning,
    TargetLeakageWarning,
)
from riata.utils.formatting import format_count
from riata.utils.parallel import Executor
from riata.utils.typing import FeatureInput, FloatArray, IndexArray

DEFAULT_OUTER_FOLD_COUNT = 5
MAX_OUTER_FOLD_COUNT = 20
MIN_PREDICTED_ROW_COUNT = 1000  # no further fold is predicted once this many rows are held out
MAX_FULL_SEARCH_ELEMENTS = 100_000  # rows times features, above which refits search less
REDUCED_SEARCH_LIMITS = frozendict(cv=5, alphas=30)
SUBSAMPLE_COUNT = 50
MAX_COLLINEARITY_FEATURE_COUNT = 500
MAX_COLLINEARITY_ROW_COUNT = 20_000
MAX_WARNING_COUNT = 5


class RowArguments(TypedDict, total=False):
    """The per-row keyword arguments of `report` and of the diagnostics."""

    sample_weight: ArrayLike | None
    offset: ArrayLike | None
    groups: ArrayLike | None
    strata: ArrayLike | None


class FoldPredictions(NamedTuple):
    """The predictions of refits on their own training rows and on their held-out rows."""

    training: PredictedRows
    held_out: PredictedRows


class Score(NamedTuple):
    """One metric of the refits on training and held-out rows, and of the held-out baseline."""

    training: float
    held_out: float
    baseline: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Analysis:
    """Everything that the report shows. A part that failed is None, and `notes` has the cause."""

    model: FittedModel
    summary: Summary
    predictions: PredictedRows  # of the model itself, on the rows passed to `report`
    diagnosis: Diagnosis | None
    fold_predictions: FoldPredictions | None
    predictions_without_leaks: FoldPredictions | None  # only if a score requires them
    data_warnings: list[RiataWarning]  # those that `fit` issues about the data
    cv_path: CVPath | None  # the model's own, or a default search for a fixed alpha
    path: Path | None
    stability: Stability | None
    collinearity: Collinearity | None  # its features are ordered by descending importance
    has_constant_baseline: bool  # whether alpha=inf leaves only a fitted intercept
    notes: list[str]

    @property
    def family(self) -> Family:
        """The model's family."""
        return self.model.training.family

    @cached_property
    def scores(self) -> dict[str, Score]:
        """The held-out scores, by their key in `SCORE_TITLES` or else by their title."""
        if self.diagnosis is None:
            return {}
        return self._compute_scores(self.diagnosis.held_out_error, self.fold_predictions)

    @cached_property
    def scores_without_leaks(self) -> dict[str, float]:
        """The held-out values of `scores` without the leaking columns, if there are any."""
        if self.diagnosis is None or self.diagnosis.error_without_leaks is None:
            return {}
        error = self.diagnosis.error_without_leaks
        scores = self._compute_scores(error, self.predictions_without_leaks)
        return {name: score.held_out for name, score in scores.items()}

    def _compute_scores(
        self, held_out_error: float, folds: FoldPredictions | None
    ) -> dict[str, Score]:
        diagnosis = self.diagnosis
        assert diagnosis is not None
        errors = np.array([diagnosis.train_error, held_out_error, diagnosis.null_error])
        if self.family.is_single_target_least_squares:
            scores = {"rmse": Score(*np.sqrt(errors))}
            if np.ptp(self.predictions.target):
                scores["r2"] = Score(*_compute_r_squared(errors, self.predictions))
            return scores
        if self.family.is_classification:
            scores = {"log_loss": Score(*errors / 2)}
            if folds:
                training, held_out = (rows.compute_score(Accuracy()) for rows in folds)
                baseline = compute_majority_accuracy(folds.held_out.to_predictions())
                scores["accuracy"] = Score(training, held_out, baseline)
            return scores
        scores = {diagnosis.metric: Score(*errors)}
        if self.family.is_survival and folds:
            training, held_out = (rows.compute_score(Concordance()) for rows in folds)
            scores["concordance"] = Score(training, held_out, baseline=0.5)
        return scores


def _compute_r_squared(mean_squared_errors: FloatArray, rows: PredictedRows) -> FloatArray:
    """Return the R squared that each of `mean_squared_errors` is on the target of `rows`."""
    metric = RSquared()
    accumulator = metric.accumulate_predictions(rows.to_predictions())
    residual = mean_squared_errors[:, None] * rows.weight.sum()
    return metric.finalize(replace(accumulator, residual=residual))


def compute_standardized_coef(model: FittedModel) -> FloatArray:
    """Return the standardized coefficients, with a row for each output."""
    return np.atleast_2d(model.coef) * model.training.feature_std


def rank_features(model: FittedModel) -> IndexArray:
    """Return the features by descending size of their largest standardized coefficient."""
    return np.argsort(-np.abs(compute_standardized_coef(model)).max(axis=0), kind="stable")


def analyze_model(
    estimator: PenalizedEstimator,
    X: FeatureInput,
    y: ArrayLike,
    row_arguments: RowArguments,
    *,
    cv: object = None,
    seed: int = 0,
) -> Analysis:
    """Run the report's checks on a fitted estimator. Warnings of the refits become notes."""
    model = estimator.fitted_model_
    groups = row_arguments.get("groups")
    sample_weight = row_arguments.get("sample_weight")
    offset = row_arguments.get("offset")
    strata = row_arguments.get("strata")
    notes: list[str] = []
    fold_predictions = predictions_without_leaks = path = selection_stability = None

    def run_check[T](subject: str, check: Callable[[], T]) -> T | None:
        try:
            return check()
        except (ValueError, MemoryError) as error:
            notes.append(f"{subject} could not be computed. {error}")
            return None

    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        warnings.simplefilter("ignore", IdentifierColumnWarning)  # the summary has this note
        warnings.simplefilter("ignore", TargetLeakageWarning)  # the headline has this one
        predictions = PredictedRows.from_estimator(estimator, X, y, sample_weight, offset, strata)
        spec, _ = create_specs(estimator)
        dataset = InMemoryDataset.from_inputs(X, y, spec, sample_weight, offset, strata)
        clone = _clone_for_refit(estimator, dataset, notes)
        outer_cv = _resolve_outer_cv(cv, estimator, dataset, groups, notes)

        diagnosis = run_check(
            "The held-out error",
            partial(diagnose, clone, X, y, cv=outer_cv, random_state=seed, **row_arguments),
        )
        if diagnosis:
            predict_folds = partial(_predict_folds, clone, X, y, row_arguments, outer_cv, seed)
            fold_predictions = run_check("Held-out predictions", predict_folds)
            family = model.training.family
            if diagnosis.leaking_columns and (family.is_classification or family.is_survival):
                predictions_without_leaks = run_check(
                    "Predictions without the leaking columns",
                    partial(predict_folds, diagnosis.leaking_columns),
                )
        cv_path = model.cv_path or run_check(
            "The validation curve",
            partial(cross_validate_with_defaults, dataset, model.l1_ratio, groups),
        )
        if cv_path:
            path = run_check("The coefficient path", partial(_restore_path, cv_path, dataset))
        if model.l1_ratio > 0 and 0 < model.alpha < np.inf:
            selection_stability = run_check(
                "Selection stability",
                partial(_compute_stability, clone, model, X, y, row_arguments, seed),
            )
        correlations = run_check("Correlations", partial(_compute_collinearity, model, dataset))

    notes += _describe_warnings(caught)
    notes += _describe_data_mismatch(model, dataset)
    has_feature_options = spec.penalty_factor is not None or spec.bounds is not None
    return Analysis(
        model=model,
        summary=estimator.summary(),
        predictions=predictions,
        diagnosis=diagnosis,
        fold_predictions=fold_predictions,
        predictions_without_leaks=predictions_without_leaks,
        data_warnings=dataset.find_data_warnings(),
        cv_path=cv_path,
        path=path,
        stability=selection_stability,
        collinearity=correlations,
        has_constant_baseline=spec.fit_intercept
        and not (has_feature_options or dataset.has_offset),
        notes=notes,
    )


def _describe_data_mismatch(model: FittedModel, dataset: InMemoryDataset) -> list[str]:
    """Return a note if the rows or their weights cannot be those that `model` was fitted on."""
    training = model.training
    row_count = dataset.count_training_rows()
    if row_count != training.row_count:
        return [
            f"The model was fitted on {format_count(training.row_count, 'row')}, but the report "
            f"received {row_count:,}. The checks describe refits on those."
        ]
    total_weight = dataset.batch.training_weight.sum()
    if not np.isclose(total_weight, training.total_weight, rtol=1e-9, atol=0):
        return [
            f"The model was fitted on a total weight of {training.total_weight:g}, but the report "
            f"received {total_weight:g}. Pass the sample_weight of the fit."
        ]
    return []


def _describe_warnings(caught: Sequence[warnings.WarningMessage]) -> list[str]:
    messages = dict.fromkeys(
        str(warning.message) for warning in caught if issubclass(warning.category, UserWarning)
    )
    return [f"Warning from a refit: {message}" for message in list(messages)[:MAX_WARNING_COUNT]]


def _clone_for_refit(
    estimator: PenalizedEstimator, dataset: InMemoryDataset, notes: list[str]
) -> PenalizedEstimator:
    """Return an unfitted clone that is fast to refit, and append its differences to `notes`."""
    parameters = estimator.get_params(deep=False)
    unsaved = [name for name, value in parameters.items() if isinstance(value, UnsavedParameter)]
    if unsaved:
        notes.append(f"The model file lacks {' and '.join(unsaved)}, so refits use the default.")
        parameters = {name: value for name, value in parameters.items() if name not in unsaved}
    if isinstance(parameters.get("cv"), list | tuple) and len(parameters["cv"]) < 3:
        notes.append(
            "The model has too few folds for nested cross-validation, so refits select alpha on "
            f"{DEFAULT_OUTER_FOLD_COUNT} shuffled folds."
        )
        parameters["cv"] = DEFAULT_OUTER_FOLD_COUNT
    has_scorer = parameters.get("scoring") not in (None, "deviance")  # may be slow at any size
    element_count = dataset.batch.row_count * dataset.feature_encoder.feature_count
    if has_scorer or element_count > MAX_FULL_SEARCH_ELEMENTS:
        reduced = {
            name: limit
            for name, limit in REDUCED_SEARCH_LIMITS.items()
            if isinstance(parameters.get(name), Integral) and parameters[name] > limit
        }
        if reduced:
            settings = " and ".join(f"{name}={limit}" for name, limit in reduced.items())
            notes.append(f"To limit the run time, refits select alpha with {settings}.")
            parameters |= reduced
    return type(estimator)(**parameters)


def _resolve_outer_cv(
    cv: object,
    estimator: PenalizedEstimator,
    dataset: InMemoryDataset,
    groups: ArrayLike | None,
    notes: list[str],
) -> object:
    """Return `cv`, or else the estimator's folds: shuffling would leak across time or groups."""
    if cv is not None:
        # An iterator of index pairs would be exhausted by the first check.
        return list(cv) if isinstance(cv, Iterator) else cv
    model_cv = getattr(estimator, "cv", None)
    if model_cv is None or np.isscalar(model_cv) or isinstance(model_cv, UnsavedParameter):
        return DEFAULT_OUTER_FOLD_COUNT
    if is_splitter(model_cv):
        model_cv = deepcopy(model_cv)  # splitting may advance its random state
    fold_count = dataset.batch.create_folds(model_cv, groups, random_state=0).count
    if 2 <= fold_count <= MAX_OUTER_FOLD_COUNT:
        return model_cv
    notes.append(
        f"Held-out scores are from {DEFAULT_OUTER_FOLD_COUNT} shuffled folds, not from the model's "
        f"{fold_count:,}. They are optimistic if the order of the rows matters."
    )
    return DEFAULT_OUTER_FOLD_COUNT


def _predict_folds(
    estimator: PenalizedEstimator,
    X: FeatureInput,
    y: ArrayLike,
    row_arguments: RowArguments,
    cv: object,
    seed: int,
    excluded_columns: Sequence[str] = (),
) -> FoldPredictions:
    """Refit on the first outer folds, each with its own alpha, and pool their predictions."""
    resampler, refitter = create_resampler("report", estimator, X, y, seed=seed, **row_arguments)
    if excluded_columns:
        resampler = replace(resampler, dataset=exclude_columns(resampler.dataset, excluded_columns))
    folds = resampler.create_outer_folds(cv, seed)
    cumulative_sizes = np.cumsum([len(fold.held_out_rows) for fold in folds])
    fold_count = 1 + int(np.searchsorted(cumulative_sizes, MIN_PREDICTED_ROW_COUNT))

    def predict_fold(
        subset: TrainingSubset, held_out_rows: IndexArray, executor: Executor
    ) -> FoldPredictions:
        solution = refitter.fit(subset, executor).solution
        batch = subset.dataset.batch

        def predict_rows(rows: IndexArray) -> PredictedRows:
            [predictor] = batch.compute_linear_predictors(rows, solution)
            weight = batch.sample_weight[rows]
            return PredictedRows(batch.target_encoder, batch.y[rows], weight, predictor.T)

        return FoldPredictions(predict_rows(subset.rows), predict_rows(held_out_rows))

    results = resampler.map_outer_folds(
        predict_fold, folds[:fold_count], solutions_per_fold=refitter.solution_count
    )
    return FoldPredictions(
        _concatenate_rows([result.training for result in results]),
        _concatenate_rows([result.held_out for result in results]),
    )


def _concatenate_rows(parts: Sequence[PredictedRows]) -> PredictedRows:
    return PredictedRows(
        parts[0].target_encoder,
        np.concatenate([part.target for part in parts]),
        np.concatenate([part.weight for part in parts]),
        np.concatenate([part.linear_predictor for part in parts]),
    )


def _restore_path(cv_path: CVPath, dataset: InMemoryDataset) -> Path:
    """Return the path, refitted if it is from a model file, which stores one alpha's model."""
    if cv_path.path.has_coefficients:
        return cv_path.path
    if cv_path.blend < 1:
        raise ValueError("A model file does not store a relaxed path.")
    return fit_path(dataset, SearchSpec((cv_path.l1_ratio,), cv_path.alphas))


def _compute_stability(
    clone: PenalizedEstimator,
    model: FittedModel,
    X: FeatureInput,
    y: ArrayLike,
    row_arguments: RowArguments,
    seed: int,
) -> Stability:
    """Return the selection frequencies at the penalty of `model`."""
    fitted_clone = copy(clone)
    fitted_clone.fitted_model_ = model
    return stability(
        fitted_clone, X, y, n_resamples=SUBSAMPLE_COUNT, random_state=seed, **row_arguments
    )


def _compute_collinearity(model: FittedModel, dataset: InMemoryDataset) -> Collinearity | None:
    """Analyze the most important features on a sample of the rows, if there are at least two."""
    encoder = dataset.feature_encoder
    model_names = model.training.feature_encoder.feature_names
    top_features = rank_features(model)[:MAX_COLLINEARITY_FEATURE_COUNT]
    top_names = [model_names[index] for index in top_features]
    names = [name for name in top_names if name in encoder.feature_indices]
    if len(names) < 2:
        return None
    weight = dataset.batch.training_weight
    shuffled_rows = np.random.default_rng(0).permutation(np.flatnonzero(weight))
    rows = np.sort(shuffled_rows[:MAX_COLLINEARITY_ROW_COUNT])
    columns = [encoder.feature_indices[name] for name in names]
    matrix = encoder.transform(dataset.batch.features)[rows][:, columns]
    result = collinearity(matrix, sample_weight=weight[rows])
    name_by_default_name = dict(zip(result.feature_names, names, strict=True))

    def restore_names(default_names: list[str]) -> list[str]:
        return [name_by_default_name[name] for name in default_names]

    return replace(
        result,
        feature_names=names,
        clusters=[restore_names(cluster) for cluster in result.clusters],
        constant=restore_names(result.constant),
        drop=restore_names(result.drop),
    )
