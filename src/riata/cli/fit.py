"""`riata fit` and `riata compare`, the commands that fit models to a table."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from riata.cli.columns import ColumnRoles, KeywordArguments, LabeledData, parse_numbers
from riata.cli.console import print_message, validate_destination
from riata.cli.loading import InputFiles, TrainingSet, load_test_set, load_training_set, open_runner
from riata.cli.show import format_option, print_comparison, print_data_warnings, print_model
from riata.data.in_memory import InMemoryDataset
from riata.data.splitting import PositionalSplit, draw_test_mask
from riata.data.streaming.partitions import PartitionedData, ThreadRunner
from riata.diagnostics.data_checks import find_leakage, has_dominant_columns
from riata.estimators.base import BaseEstimatorCV, PenalizedEstimator, create_specs
from riata.estimators.cox import CoxRegression, CoxRegressionCV
from riata.estimators.glm import GLM, GLMCV, LogisticRegression, LogisticRegressionCV
from riata.estimators.linear import ElasticNet, ElasticNetCV
from riata.estimators.summary import DEFAULT_MAX_TERMS
from riata.families import EVENT_COLUMN
from riata.io.table_detection import ReadOptions
from riata.models import CommandLineMetadata, FittedModel
from riata.preprocessing import UnexpectedMissingValuesError
from riata.utils.exceptions import (
    InvalidDataError,
    InvalidParameterError,
    RiataWarning,
    TargetLeakageWarning,
)
from riata.utils.formatting import format_count
from riata.utils.validation import validate_number
lazy from riata.data.streaming import StreamingDataset, validate_streaming_family
lazy from riata.diagnostics.comparison import compare
lazy from riata.reporting import report

DEFAULT_TEST_FRACTION = 0.2
DEFAULT_L1_RATIO = 0.5  # of an elastic net whose l1_ratio is not searched
MIN_LEAKING_R_SQUARED = 0.8  # of a linear model that has a noisy copy of its target
PENALTY_L1_RATIOS = frozendict(lasso=(1.0,), ridge=(0.0,), elasticnet=(0.1, 0.5, 0.9, 1.0))


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The command-line options that configure the estimator, as the user typed them."""

    penalty: str
    alpha: float | None  # relative to the mean loss
    l1_ratio: Sequence[str]
    select: str
    relax: bool
    reweight: str | None
    joint: bool
    ties: str
    degree: int
    fold_count: int
    seed: int

    def validate(self) -> None:
        """Check what does not depend on the data, before any file is read."""
        self._parse_l1_ratios()
        if self.alpha is not None:
            validate_number(self.alpha, "--alpha")
        self._parse_reweight()

    def create_estimator(self, training: TrainingSet) -> PenalizedEstimator:
        """Return the estimator for the family of `training`."""
        family = training.target.family
        if self.ties != "efron" and not family.is_survival:
            raise InvalidParameterError("--ties requires --family cox.", "--ties")
        if self.joint and not family.supports_joint:
            raise InvalidParameterError(
                "--joint requires several targets of a linear model, or many classes.", "--joint"
            )
        alpha = self.alpha
        fixed_class: type[PenalizedEstimator]
        cv_class: type[PenalizedEstimator]
        parameters: KeywordArguments = {"degree": self.degree, "reweight": self._parse_reweight()}
        parameters |= training.feature_options
        if family.is_classification:
            fixed_class, cv_class = LogisticRegression, LogisticRegressionCV
            parameters["joint"] = self.joint
            if alpha is not None:  # the estimator's alpha is relative to the summed loss
                alpha *= training.total_weight
        elif family.is_least_squares:
            fixed_class, cv_class = ElasticNet, ElasticNetCV
            parameters["joint"] = self.joint
        elif family.is_survival:
            fixed_class, cv_class = CoxRegression, CoxRegressionCV
            parameters["ties"] = self.ties
        else:
            fixed_class, cv_class = GLM, GLMCV
            parameters["family"] = family
        l1_ratios = self._parse_l1_ratios()
        if alpha is not None and len(l1_ratios) == 1 and not self.relax:
            return fixed_class(alpha, l1_ratio=l1_ratios[0], **parameters)
        return cv_class(
            alphas=100 if alpha is None else [alpha],
            l1_ratio=l1_ratios,
            select=self.select,
            relax=self.relax,
            cv=self.fold_count,
            random_state=self.seed,
            **parameters,
        )

    def _parse_l1_ratios(self) -> list[float]:
        l1_ratios = parse_numbers(self.l1_ratio, "--l1-ratio", maximum=1)
        defaults = list(PENALTY_L1_RATIOS[self.penalty])
        if self.penalty == "elasticnet":
            return l1_ratios or (defaults if self.alpha is None else [DEFAULT_L1_RATIO])
        if l1_ratios and l1_ratios != defaults:
            raise InvalidParameterError(
                f"--penalty {self.penalty} implies --l1-ratio {defaults[0]:g}; omit one of them.",
                "--l1-ratio",
            )
        return defaults

    def _parse_reweight(self) -> object:
        if not self.reweight:
            return self.reweight
        name, _, gamma = self.reweight.lower().partition(":")
        return (name, *parse_numbers([gamma], "gamma")) if gamma else name


class _Scores(NamedTuple):
    training: dict[str, float]
    held_out: dict[str, float]
    held_out_description: str | None


def run_fit(
    patterns: Sequence[str],
    roles: ColumnRoles,
    options: FitOptions,
    *,
    test_pattern: str | None,
    test_size: float | None,
    model_path: str | None,
    report_path: str | None,
    stream: bool,
    scheduler: str | None,
    as_json: bool,
    read_options: ReadOptions,
) -> None:
    """Fit a model on all rows, score it, and print it. Save it and its report if requested."""
    options.validate()
    with open_runner(scheduler) as runner:
        must_stream = stream or scheduler is not None
        files = InputFiles.from_patterns(patterns, read_options, must_stream=must_stream)
        test_files = None
        if test_pattern is not None:
            test_files = InputFiles.from_patterns([test_pattern], read_options)
        test_fraction = _resolve_test_fraction(test_size, has_test_file=test_files is not None)
        test_paths = test_files.paths if test_files else []
        _validate_outputs(model_path, report_path, [*files.paths, *test_paths])
        if files.partitions and report_path:
            raise InvalidParameterError(
                "--report requires rows in memory, but these are streamed. Use fewer files.",
                "--report",
            )
        if files.partitions and (family := roles.parse_family()):
            validate_streaming_family(family)
        training = load_training_set(files, roles, runner)
        if isinstance(training.data, PartitionedData) and test_fraction:
            # Both fits then share their passes.
            test_split = PositionalSplit(test_fraction, options.seed)
            training = replace(training, data=replace(training.data, test_split=test_split))
        model, training = _fit_all_rows(training, options)
        test_data = None
        if test_files:
            test_data = load_test_set(test_files, training, model.fitted_model_, runner)
            scores = _score_test_set(model.fitted_model_, training, test_data)
        else:
            scores = _score_split(model.fitted_model_, training, options, test_fraction)
        with warnings.catch_warnings(action="ignore", category=RiataWarning):
            leakage = _find_leakage(model, training, scores.training)
        scores_without_leaks = {}
        if leakage:
            print_message(f"Warning: {leakage} Use {format_option('--drop', leakage.columns)}.")
            if scores.held_out:
                reduced = _exclude_columns(training, leakage.columns)
                scores_without_leaks = _score_refit(reduced, options, test_data, test_fraction)

    metadata = CommandLineMetadata(
        target=training.target.title,
        weights=training.row_columns.get("sample_weight"),
        offset=training.row_columns.get("offset"),
        exposure=training.row_columns.get("exposure"),
        strata=training.row_columns.get("strata"),
        event=roles.event,
        column_formats=training.column_formats,
        held_out=scores.held_out_description,
        training_scores=scores.training,
        held_out_scores=scores.held_out,
        leaking_columns=tuple(leakage.columns) if leakage else (),
        scores_without_leaks=scores_without_leaks,
        **training.file_metadata,
    )
    model.fitted_model_ = replace(model.fitted_model_, cli_metadata=metadata)
    if model_path is not None:
        model.save(model_path)
        print_message(
            f"Saved the model, fitted on all {training.row_count:,} rows, to {model_path}."
        )
    print_model(model, as_json=as_json, max_terms=DEFAULT_MAX_TERMS, with_notes=False)
    if report_path is not None and isinstance(data := training.data, LabeledData):
        report(
            model,
            data.X,
            data.y,
            report_path,
            groups=training.groups,
            random_state=options.seed,
            **data.row_arguments,
        )
        print_message(f"Wrote the report to {report_path}.")


def run_compare(
    patterns: Sequence[str],
    roles: ColumnRoles,
    *,
    l1_ratio: Sequence[str],
    fold_count: int,
    degree: int,
    seed: int,
    as_json: bool,
    read_options: ReadOptions,
) -> None:
    """Print the nested cross-validation scores of each type of penalty."""
    l1_ratios = parse_numbers(l1_ratio, "--l1-ratio", maximum=1) or [DEFAULT_L1_RATIO]
    files = InputFiles.from_patterns(patterns, read_options, may_stream=False)
    training = load_training_set(files, roles, ThreadRunner())
    assert isinstance(training.data, LabeledData)
    result = compare(
        training.data.X,
        training.data.y,
        training.target.family,
        cv=fold_count,
        l1_ratio=l1_ratios,
        degree=degree,
        groups=training.groups,
        random_state=seed,
        **training.data.row_arguments,
        **training.feature_options,
    )
    print_comparison(result, training.target, as_json=as_json)


def _resolve_test_fraction(test_size: float | None, *, has_test_file: bool) -> float:
    if test_size is None:
        return 0.0 if has_test_file else DEFAULT_TEST_FRACTION
    if has_test_file:
        raise InvalidParameterError("Pass --test or --test-size, not both.", "--test-size")
    if not 0 <= test_size < 1:
        raise InvalidParameterError(
            f"--test-size must be a fraction of at least 0 and below 1, not {test_size:g}.",
            "--test-size",
        )
    return test_size


def _validate_outputs(model_path: str | None, report_path: str | None, sources: list[str]) -> None:
    if model_path == "-":
        raise InvalidParameterError(
            "--out requires a file name. For the model on standard output, use --json.", "--out"
        )
    validate_destination(model_path, "--out", *sources)
    if report_path in ("-", ""):
        raise InvalidParameterError(
            "--report requires a file name, such as report.html.", "--report"
        )
    # The paths are compared too, because the model file may not exist yet.
    if report_path and model_path and os.path.realpath(report_path) == os.path.realpath(model_path):
        raise InvalidParameterError(
            f"--report and --out both name {model_path}; name another file.", "--report"
        )
    validate_destination(report_path, "--report", model_path, *sources)


def _fit_estimator(training: TrainingSet, options: FitOptions) -> PenalizedEstimator:
    estimator = options.create_estimator(training)
    data = training.data
    if isinstance(data, PartitionedData):
        return estimator.fit(data, None)
    row_arguments = data.row_arguments
    if isinstance(estimator, BaseEstimatorCV):
        row_arguments = row_arguments | {"groups": training.groups}
    return estimator.fit(data.X, training.target.attach_names(data.y), **row_arguments)


def _fit_all_rows(
    training: TrainingSet, options: FitOptions
) -> tuple[PenalizedEstimator, TrainingSet]:
    """Fit, and print the notes. Return the model, and the training set that it was fitted on."""
    with print_data_warnings(training.row_columns):
        try:
            model = _fit_estimator(training, options)
        except UnexpectedMissingValuesError:  # NaN, which Parquet statistics do not count as null
            data = training.data
            assert isinstance(data, PartitionedData)
            data = replace(data, projected_partitions=data.partitions, cache={})
            training = replace(training, data=data)
            model = _fit_estimator(training, options)
    for note in model.summary().notes:
        print_message(note)
    encoder = model.fitted_model_.training.feature_encoder
    if encoder.excluded_columns:
        print_message("To use such a column, name it with --categorical.")
    if encoder.numeric_identifiers:
        print_message(
            "To fit it as a number, name it with --keep, which also exempts it from the penalty."
        )
    return model, training


def _find_leakage(
    model: PenalizedEstimator, training: TrainingSet, training_scores: dict[str, float]
) -> TargetLeakageWarning | None:
    spec, _ = create_specs(model)
    data = training.data
    if isinstance(data, LabeledData):
        return find_leakage(InMemoryDataset.from_inputs(data.X, data.y, spec, **data.row_arguments))
    dataset = StreamingDataset.from_partitions(data, spec, strata=None, n_jobs=None)
    family = dataset.spec.family
    if family.is_least_squares:  # its fit takes so few passes that another requires evidence
        is_accurate = training_scores.get("r2", 0) * family.n_outputs >= MIN_LEAKING_R_SQUARED
        is_suspect = is_accurate and has_dominant_columns(model.fitted_model_)
        if not (is_suspect or find_leakage(dataset, head_only=True)):
            return None
    return find_leakage(dataset)


def _exclude_columns(training: TrainingSet, columns: Sequence[str]) -> TrainingSet:
    factors = (training.feature_options["penalty_factor"] or {}) | dict.fromkeys(columns, np.inf)
    return replace(training, feature_options=training.feature_options | {"penalty_factor": factors})


def _score_refit(
    training: TrainingSet,
    options: FitOptions,
    test_data: LabeledData | PartitionedData | None,
    test_fraction: float,
) -> dict[str, float]:
    """Fit again, and return the scores on `test_data` or else on the held-out fraction."""
    with warnings.catch_warnings(action="ignore", category=RiataWarning):
        if test_data is None:
            return _fit_and_score_split(training, options, test_fraction).held_out
        return _compute_scores(_fit_estimator(training, options).fitted_model_, test_data)


def _compute_scores(model: FittedModel, data: LabeledData | PartitionedData) -> dict[str, float]:
    if isinstance(data, PartitionedData):
        return model.compute_scores(data)
    return model.compute_scores(data.X, data.y, **data.row_arguments)


def _score_training_set(model: FittedModel, training: TrainingSet) -> dict[str, float]:
    if isinstance(training.data, PartitionedData):  # this can reuse the moments of the fit
        train, test = model.accumulate_split_scores(training.data)
        return (train + test).finalize()
    return _compute_scores(model, training.data)


def _score_test_set(
    model: FittedModel, training: TrainingSet, test_data: LabeledData | PartitionedData
) -> _Scores:
    rows = "the rows"
    if isinstance(test_data, LabeledData):
        rows = format_count(test_data.row_count, "row")
    training_scores = _score_training_set(model, training)
    return _Scores(training_scores, _compute_scores(model, test_data), f"{rows} of a test file")


def _score_split(
    model: FittedModel, training: TrainingSet, options: FitOptions, test_fraction: float
) -> _Scores:
    """Repeat the fit, including the selection of alpha, without a fraction of the rows."""
    if test_fraction:
        try:
            return _fit_and_score_split(training, options, test_fraction)
        except ValueError as error:
            print_message(f"No held-out score, because the rows cannot be split. {error}")
    return _Scores(_score_training_set(model, training), {}, None)


def _fit_and_score_split(
    training: TrainingSet, options: FitOptions, test_fraction: float
) -> _Scores:
    # The fit on all rows has issued the warnings that concern the user's model.
    with warnings.catch_warnings(action="ignore", category=RiataWarning):
        if isinstance(training.data, PartitionedData):
            return _score_streamed_split(training, training.data, options, test_fraction)
        return _score_in_memory_split(training, training.data, options, test_fraction)


def _score_in_memory_split(
    training: TrainingSet, data: LabeledData, options: FitOptions, test_fraction: float
) -> _Scores:
    family = training.target.family
    labels = None
    if family.is_classification:
        labels = data.y
    elif family.is_survival:
        labels = data.y[:, EVENT_COLUMN]
    groups = training.groups
    if groups is None:
        is_test = draw_test_mask(data.row_count, test_fraction, options.seed, labels)
    else:
        distinct_groups, group_indices = np.unique(groups, return_inverse=True)
        is_test = draw_test_mask(len(distinct_groups), test_fraction, options.seed)[group_indices]
        groups = groups[~is_test]
    train = data.take_rows(np.flatnonzero(~is_test))
    test = data.take_rows(np.flatnonzero(is_test))
    description = _describe_split(train.row_count, test.row_count)
    subset = replace(training, data=train, total_weight=train.total_weight, groups=groups)
    model = _fit_estimator(subset, options).fitted_model_
    return _Scores(_compute_scores(model, train), _compute_scores(model, test), description)


def _score_streamed_split(
    training: TrainingSet, data: PartitionedData, options: FitOptions, test_fraction: float
) -> _Scores:
    data = replace(data, excludes_test_rows=True)
    subset = replace(training, data=data, total_weight=training.total_weight * (1 - test_fraction))
    train, test = _fit_estimator(subset, options).fitted_model_.accumulate_split_scores(data)
    description = _describe_split(train.row_count, test.row_count)
    return _Scores(train.finalize(), test.finalize(), description)


def _describe_split(train_count: int, test_count: int) -> str:
    if not (train_count and test_count):
        raise InvalidDataError("There are too few rows.")
    return f"{format_count(test_count, 'row')}, by a fit on the other {train_count:,}"
