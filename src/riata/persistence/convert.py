"""Conversion between a `FittedModel` and the records of a model file."""

import math
from collections.abc import Mapping
from typing import NamedTuple, cast

import numpy as np

from riata.families import LOGISTIC, get_family
from riata.io.type_inference import CATEGORICAL_TYPES
from riata.models import BaselineHazards, FittedModel
from riata.models.path import CVPath, Path, TrainingStatistics, select_best_curve
from riata.persistence.container import (
    UnsavedParameter,
    decode_value,
    encode_value,
    read_record,
    wrap_content_errors,
    write_record,
)
from riata.persistence.schema import (
    FORMAT_NAME,
    FORMAT_VERSION,
    ColumnRecord,
    CrossValidationRecord,
    CurveRecord,
    HazardRecord,
    InputsRecord,
    LabelsRecord,
    ModelRecord,
    Number,
)
from riata.preprocessing import FeatureEncoder
from riata.preprocessing.statistics import ColumnRanges
from riata.preprocessing.target import TargetEncoder
from riata.preprocessing.terms import AnyTerm
from riata.solvers.solution import PathSolution
from riata.utils.exceptions import InvalidDataError
from riata.utils.typing import FilePath, FloatArray, LabelArray
from riata.version import __version__


class SavedModel(NamedTuple):
    """The contents of a model file. The estimator's name and parameters are not validated."""

    estimator_name: str
    parameters: dict[str, object]
    fitted_model: FittedModel


def save_model(
    path: FilePath, estimator_name: str, parameters: Mapping[str, object], fitted_model: FittedModel
) -> None:
    """Write a model file atomically."""
    write_record(path, _encode_model(estimator_name, parameters, fitted_model))


def read_model(path: FilePath) -> SavedModel:
    """Read a model file, or raise `ModelFileError`. Nothing in the file is executed."""
    record = read_record(path)
    with wrap_content_errors(path):
        parameters = {name: decode_value(value) for name, value in record.options.items()}
        fitted_model = _decode_model(record, parameters.get("ties", "efron"))
    return SavedModel(record.estimator, parameters, fitted_model)


# Encoding


def _encode_model(
    estimator_name: str, parameters: Mapping[str, object], model: FittedModel
) -> ModelRecord:
    training = model.training
    encoder = training.feature_encoder
    target_encoder = training.target_encoder
    return ModelRecord(
        format=FORMAT_NAME,
        version=FORMAT_VERSION,
        written_by=f"riata {__version__}",
        estimator=estimator_name,
        options={name: encode_value(value) for name, value in parameters.items()},
        family=training.family.to_string(),
        alpha=_encode_number(model.alpha),
        alpha_scale=training.alpha_scale,
        l1_ratio=model.l1_ratio,
        penalty_variant=training.penalty_variant,
        solver_name=model.solver_name,
        classes=_encode_labels(target_encoder.classes, "y"),
        targets=target_encoder.target_names,
        strata=_encode_labels(target_encoder.strata, "strata"),
        hazards=_encode_hazards(model.baseline_hazards),
        features=None if encoder.is_plain else encoder.feature_names,
        intercepts=np.atleast_1d(model.intercept).tolist(),
        coefficients=np.atleast_2d(model.coef).tolist(),
        feature_means=None if training.feature_mean is None else training.feature_mean.tolist(),
        feature_stds=training.feature_std.tolist(),
        inputs=_encode_inputs(training),
        columns=_encode_columns(training),
        terms=cast(list[AnyTerm], list(encoder.terms)),
        n_rows=training.row_count,
        total_weight=float(training.total_weight),
        optimality=_encode_number(model.optimality),
        n_iter=model.n_iter,
        loss_history=None if model.loss_history is None else _encode_numbers(model.loss_history),
        cross_validation=None if model.cv_path is None else _encode_cv_path(model.cv_path),
        command_line=model.cli_metadata,
    )


def _encode_number(value: float) -> Number:
    if math.isnan(value):
        return "nan"
    if math.isinf(value):
        return "inf" if value > 0 else "-inf"
    return float(value)


def _encode_numbers(values: FloatArray) -> list[Number]:
    return values.tolist() if np.isfinite(values).all() else list(map(_encode_number, values))


def _encode_labels(labels: LabelArray | None, argument: str) -> LabelsRecord | None:
    if labels is None:
        return None
    if labels.dtype.kind in "mM":
        text_or_ticks = labels.astype(str if labels.dtype.kind == "M" else np.int64)
        return LabelsRecord(text_or_ticks.tolist(), labels.dtype.name)
    values = list(map(encode_value, labels))
    for label, value in zip(labels, values, strict=True):
        if isinstance(decode_value(value), UnsavedParameter):
            raise InvalidDataError(
                f"A model file cannot hold the label {label!r} of {argument}. Use text, numbers, "
                "booleans, dates, durations, periods or intervals.",
                argument=argument,
            )
    return LabelsRecord(values, "str" if labels.dtype.kind in "UT" else labels.dtype.name)


def _encode_hazards(hazards: BaselineHazards | None) -> list[HazardRecord] | None:
    if hazards is None:
        return None
    return [
        HazardRecord(stratum, times.tolist(), log_cumulative.tolist())
        for stratum, (times, log_cumulative) in hazards.items()
    ]


def _encode_inputs(training: TrainingStatistics) -> InputsRecord:
    encoder = training.feature_encoder
    array_ranges = None
    if encoder.is_plain and (ranges := encoder.ranges):
        array_ranges = list(zip(ranges.minimum.tolist(), ranges.maximum.tolist(), strict=True))
    return InputsRecord(
        degree=encoder.degree,
        is_frame=encoder.is_frame,
        has_names=encoder.has_names,
        needs_offset=training.has_offset,
        has_formats=encoder.column_formats is not None,
        array_ranges=array_ranges,
    )


def _encode_columns(training: TrainingStatistics) -> list[ColumnRecord]:
    encoder = training.feature_encoder
    formats = encoder.column_formats or {}
    ranges = encoder.ranges.to_dict() if encoder.ranges and not encoder.is_plain else {}
    fractions = encoder.compute_missing_fractions(training.row_count)
    identifiers = set(encoder.excluded_columns)
    return [
        ColumnRecord(name, column_type)
        if name in identifiers
        else ColumnRecord(
            name, column_type, formats.get(name), ranges.get(name), fractions.get(name, 0.0)
        )
        for name, column_type in encoder.column_types.items()
    ]


def _encode_cv_path(cv_path: CVPath) -> CrossValidationRecord:
    curves = [
        CurveRecord(
            l1_ratio=curve.l1_ratio,
            blend=curve.blend,
            alphas=_encode_numbers(curve.alphas),
            fold_scores=list(map(_encode_numbers, curve.fold_scores)),
            intercepts=curve.path.intercept.reshape(len(curve.alphas), -1).tolist(),
            n_nonzero=curve.path.n_nonzero.tolist(),
            deviance_explained=_encode_numbers(curve.path.deviance_explained),
            optimality=_encode_numbers(curve.path.optimality),
            n_iter=curve.path.n_iter.tolist(),
            fold_deviances=(
                None
                if curve.fold_deviances is None
                else list(map(_encode_numbers, curve.fold_deviances))
            ),
            pooled_standard_error=(
                None
                if curve.pooled_standard_error is None
                else _encode_numbers(curve.pooled_standard_error)
            ),
        )
        for curve in cv_path.curves
    ]
    return CrossValidationRecord(cv_path.select, cv_path.higher_is_better, curves)


# Decoding. Inconsistent records raise ValueError, which `wrap_content_errors` completes.


def _decode_model(record: ModelRecord, ties: object) -> FittedModel:
    feature_mean = None
    if record.feature_means is not None:
        shape = (len(record.feature_stds),)
        feature_mean = _decode_array(record.feature_means, shape, "feature_means")
    training = TrainingStatistics(
        feature_encoder=_decode_feature_encoder(record),
        target_encoder=_decode_target_encoder(record, ties),
        has_offset=record.inputs.needs_offset,
        alpha_scale=record.alpha_scale,
        row_count=record.n_rows,
        total_weight=record.total_weight,
        feature_std=np.array(record.feature_stds),
        penalty_variant=record.penalty_variant,
        feature_mean=feature_mean,
    )
    output_count = training.target_encoder.output_count
    coef_shape = (output_count, training.feature_encoder.feature_count)
    coef = _decode_array(record.coefficients, coef_shape, "coefficients")
    intercept = _decode_array(record.intercepts, (output_count,), "intercepts")
    if output_count == 1:
        coef = coef.reshape(-1)
        intercept = intercept.reshape(())
    cv_path = loss_history = None
    if record.cross_validation is not None:
        cv_path = _decode_cv_path(record.cross_validation, training, record.l1_ratio)
    elif record.loss_history is not None:
        loss_history = np.array(record.loss_history, np.float64)
    return FittedModel(
        training=training,
        coef=coef,
        intercept=intercept,
        alpha=float(record.alpha),
        l1_ratio=record.l1_ratio,
        optimality=float(record.optimality),
        n_iter=max(record.n_iter, 1),
        solver_name=record.solver_name,
        cv_path=cv_path,
        loss_history=loss_history,
        baseline_hazards=_decode_hazards(record.hazards) if training.family.is_survival else None,
        cli_metadata=record.command_line,
    )


def _decode_array(values: object, shape: tuple[int, ...], key: str) -> FloatArray:
    array = np.array(values, np.float64)
    if array.shape != shape:
        raise ValueError(f"{key} has shape {array.shape} instead of {shape}")
    return array


def _decode_labels(record: LabelsRecord | None, key: str) -> LabelArray:
    labels = [] if record is None else list(map(decode_value, record.labels))
    if record is None or not labels or None in labels or len(set(labels)) < len(labels):
        raise ValueError(f"{key} must list distinct labels")
    return (
        np.fromiter(labels, object) if record.dtype == "object" else np.array(labels, record.dtype)
    )


def _decode_target_encoder(record: ModelRecord, ties: object) -> TargetEncoder:
    family = get_family(record.family, ties)
    if family.is_classification:
        classes = _decode_labels(record.classes, "classes")
        family = family.for_classes(len(classes))
        if len(classes) < 2 or family != LOGISTIC.for_classes(len(classes)):
            raise ValueError(f"the {family.name} family cannot have {len(classes)} classes")
        return TargetEncoder(family, classes)
    if family.supports_multiple_targets and record.targets:
        return TargetEncoder(family.for_targets(len(record.targets)), target_names=record.targets)
    if family.is_survival and record.strata:
        return TargetEncoder(family, strata=_decode_labels(record.strata, "strata"))
    return TargetEncoder(family)


def _decode_hazards(records: list[HazardRecord] | None) -> BaselineHazards:
    if not records:
        raise ValueError("the baseline hazards are missing")
    return {
        record.stratum: (
            np.array(record.times),
            _decode_array(record.log_cumulative, (len(record.times),), "log_cumulative"),
        )
        for record in records
    }


def _decode_feature_encoder(record: ModelRecord) -> FeatureEncoder:
    inputs = record.inputs
    column_types = {column.name: column.type for column in record.columns}
    if len(column_types) < len(record.columns):
        raise ValueError("a column is listed twice")
    categorical = {name for name in column_types if column_types[name] in CATEGORICAL_TYPES}
    numeric = column_types.keys() - categorical
    for index, term in enumerate(record.terms):
        if not term.is_consistent(numeric, categorical):
            raise ValueError(f"terms[{index}] is inconsistent, or does not match columns")
    # The count comes first: a wrong term could imply more names than memory holds.
    feature_count = sum(term.feature_count for term in record.terms)
    if feature_count != len(record.feature_stds):
        raise ValueError(f"terms has {feature_count} features, but feature_stds has another length")
    used_columns = {name for term in record.terms for name in term.source_columns}
    formats = {column.name: column.format for column in record.columns if column.format}
    encoder = FeatureEncoder(
        terms=tuple(record.terms),
        column_types=column_types,
        degree=inputs.degree,
        is_frame=inputs.is_frame,
        has_names=inputs.has_names,
        column_formats=formats if inputs.has_formats else None,
        numeric_identifiers=frozenset(numeric - used_columns),
        ranges=_decode_ranges(record),
    )
    if record.features != (None if encoder.is_plain else encoder.feature_names):
        raise ValueError("features does not match terms")
    return encoder


def _decode_ranges(record: ModelRecord) -> ColumnRanges | None:
    columns = [column for column in record.columns if column.type not in CATEGORICAL_TYPES]
    pairs = {column.name: column.range for column in columns if column.range}
    if pairs:
        return ColumnRanges(tuple(pairs), *np.array(list(pairs.values())).T)
    if record.columns or record.inputs.array_ranges is None:
        return None
    shape = (len(record.feature_stds), 2)
    return ColumnRanges((), *_decode_array(record.inputs.array_ranges, shape, "array_ranges").T)


def _decode_cv_path(
    record: CrossValidationRecord, training: TrainingStatistics, l1_ratio: float
) -> CVPath:
    curves = []
    for curve in record.curves:
        shape = (len(curve.fold_scores), len(curve.alphas))
        fold_scores = _decode_array(curve.fold_scores, shape, "fold_scores")
        fold_deviances = standard_error = None
        if curve.fold_deviances is not None:
            shape = (len(curve.fold_deviances), len(curve.alphas))
            fold_deviances = _decode_array(curve.fold_deviances, shape, "fold_deviances")
        if curve.pooled_standard_error is not None:
            key = "pooled_standard_error"
            standard_error = _decode_array(curve.pooled_standard_error, shape[1:], key)
        curves.append(
            CVPath(
                _decode_path(curve, training),
                fold_scores,
                record.higher_is_better,
                record.select,
                curve.blend,
                fold_deviances=fold_deviances,
                pooled_standard_error=standard_error,
            )
        )
    best = select_best_curve(curves)
    if best.l1_ratio != l1_ratio:
        raise ValueError(f"l1_ratio is {l1_ratio:g}, but the best curve has {best.l1_ratio:g}")
    return best


def _decode_path(curve: CurveRecord, training: TrainingStatistics) -> Path:
    """Return a path without coefficients."""
    alpha_count = len(curve.alphas)
    output_count = training.target_encoder.output_count
    shape = (alpha_count,)
    intercepts = _decode_array(curve.intercepts, (alpha_count, output_count), "intercepts")
    solution = PathSolution(
        alphas=_decode_array(curve.alphas, shape, "alphas"),
        support=np.arange(0),
        coefs=np.empty((alpha_count, 0)),
        intercepts=intercepts if output_count > 1 else intercepts[:, 0],
        deviance_explained=_decode_array(curve.deviance_explained, shape, "deviance_explained"),
        optimality=_decode_array(curve.optimality, shape, "optimality"),
        iterations=_decode_array(curve.n_iter, shape, "n_iter").astype(np.int64),
    )
    n_nonzero = _decode_array(curve.n_nonzero, shape, "n_nonzero").astype(np.int64)
    return Path(training, curve.l1_ratio, solution, n_nonzero)
