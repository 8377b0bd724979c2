"""`riata show`, and the text and JSON that `riata fit` and `riata compare` print."""

import math
import shlex
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from riata.cli.console import print_json, print_message
from riata.diagnostics import format_scores
from riata.diagnostics.data_checks import describe_leakage, format_columns
from riata.estimators import load
from riata.estimators.base import PenalizedEstimator
from riata.estimators.summary import describe_penalty
from riata.metrics import SCORE_TITLES
from riata.models import CommandLineMetadata, FittedModel
from riata.preprocessing.target import normalize_label
from riata.utils.exceptions import (
    IdentifierColumnWarning,
    NumericCodeWarning,
    UnloggedOffsetWarning,
)
from riata.utils.formatting import escape_unprintable, format_list, format_number
lazy from riata.cli.columns import Target
lazy from riata.diagnostics.comparison import Comparison


def run_show(model_path: str, *, as_json: bool) -> None:
    """Print a saved model with all its coefficients."""
    print_model(load(model_path), as_json=as_json, max_terms=None, with_notes=True)


def print_model(
    model: PenalizedEstimator, *, as_json: bool, max_terms: int | None, with_notes: bool
) -> None:
    """Print the summary and the scores of `model`. `max_terms` and `with_notes` apply to text."""
    if as_json:
        print_json(_convert_to_dict(model))
        return
    fitted = model.fitted_model_
    metadata = fitted.cli_metadata
    summary = model.summary()
    facts = {}
    if metadata and metadata.target:
        facts["Target"] = metadata.target
        if metadata.weights:
            facts["Target"] += f", weighted by {metadata.weights}"
    facts |= summary.facts
    alpha = _compute_mean_loss_alpha(fitted)
    facts["Penalty"] = describe_penalty(fitted.training, alpha, fitted.l1_ratio, "mean")
    notes = summary.notes if with_notes else []
    print(replace(summary, facts=facts, notes=notes).to_text(max_terms))
    if metadata:
        print("", *_format_score_table(metadata), sep="\n")


def print_comparison(result: Comparison, target: Target, *, as_json: bool) -> None:
    """Print the result of `riata compare`."""
    if not as_json:
        print(result)
        return
    statistics = {
        "mean_score": result.mean_score,
        "standard_error": result.standard_error,
        "difference": result.difference,
        "paired_standard_error": result.paired_standard_error,
        "alpha": np.median(result.alphas, axis=0),
        "n_nonzero": np.median(result.n_nonzero, axis=0),
        "fold_scores": result.fold_scores.T,
    }
    print_json(
        {
            "family": target.family.name,
            "target": target.title,
            "metric": result.metric,
            "models": {
                name: {key: values[index].tolist() for key, values in statistics.items()}
                for index, name in enumerate(result.names)
            },
            "null_score": result.null_score,
            "best": result.best,
            "tied": result.tied,
            "choice": result.choice,
            "recommendation": result.recommendation,
            "notes": result.notes,
        }
    )


@contextmanager
def print_data_warnings(row_columns: Mapping[str, str]) -> Iterator[None]:
    """Print the block's warnings about the data as notes that name options. Issue the others."""
    with warnings.catch_warnings(record=True) as caught:
        yield
    for warning in {str(entry.message): entry.message for entry in caught}.values():
        match warning:
            case NumericCodeWarning(columns=columns):
                print_message(
                    f"Fitted as numbers, but named like codes: {format_list(columns)}. To fit an "
                    f"effect for each code, add {format_option('--categorical', columns)}."
                )
            case UnloggedOffsetWarning() if "exposure" not in row_columns:
                columns = [row_columns["offset"]]
                print_message(
                    f"The offset {columns[0]!r} appears to be an exposure, but --offset requires "
                    f"its logarithm. Use {format_option('--exposure', columns)} instead."
                )
            case UnloggedOffsetWarning() | IdentifierColumnWarning():
                pass  # --exposure takes the logarithm, and the summary names the identifiers
            case _:
                warnings.warn(warning, stacklevel=1)


def format_option(option: str, columns: Sequence[str]) -> str:
    """Return `option` for each of `columns`, quoted for a shell."""
    return " ".join(f"{option} {shlex.quote(name)}" for name in columns)


def _compute_mean_loss_alpha(fitted: FittedModel) -> float:
    """Return alpha relative to the mean loss, the only scale that the command line uses."""
    if fitted.training.alpha_scale == "mean":
        return fitted.alpha
    # Rounding removes the error of scaling to the summed loss and back.
    return float(f"{fitted.alpha / fitted.training.total_weight:.15g}")


def _format_score_table(metadata: CommandLineMetadata) -> list[str]:
    rows = [("", "training", "held out" if metadata.held_out else "")]
    for name, training_score in metadata.training_scores.items():
        held_out_score = metadata.held_out_scores.get(name)
        held_out = "" if held_out_score is None else format_number(held_out_score)
        rows.append((SCORE_TITLES.get(name, name), format_number(training_score), held_out))
    lines = [f"{title:<12}{left:>12}{right:>12}".rstrip() for title, left, right in rows]
    if metadata.held_out:
        lines.append(f"Held out: {metadata.held_out}.")
    if metadata.leaking_columns:
        lines.append(describe_leakage(metadata.leaking_columns))
    if metadata.scores_without_leaks:
        names = format_columns(metadata.leaking_columns)
        lines.append(f"Held out, without {names}: {format_scores(metadata.scores_without_leaks)}.")
    return list(map(escape_unprintable, lines))


def _encode_float(value: float) -> float | str:
    """Return `value`, or "inf" or "nan", for which JSON has no number."""
    return float(value) if math.isfinite(value) else str(value)


def _convert_to_dict(model: PenalizedEstimator) -> dict[str, object]:
    fitted = model.fitted_model_
    training = fitted.training
    metadata = fitted.cli_metadata
    classes = training.target_encoder.classes
    output_labels = list(map(str, training.target_encoder.output_labels or []))

    def label_outputs(values: ArrayLike) -> float | dict[str, float]:
        numbers = np.ravel(values).tolist()
        return numbers[0] if len(numbers) == 1 else dict(zip(output_labels, numbers, strict=True))

    coefficients = map(label_outputs, np.atleast_2d(fitted.coef).T)
    return {
        "family": training.family.name,
        "target": metadata.target if metadata else None,
        "classes": None if classes is None else list(map(normalize_label, classes.tolist())),
        "alpha": _encode_float(_compute_mean_loss_alpha(fitted)),
        "l1_ratio": fitted.l1_ratio,
        "chosen": model.summary().facts["Chosen"],
        "n_rows": training.row_count,
        "intercept": label_outputs(fitted.intercept),
        "coefficients": dict(
            zip(training.feature_encoder.feature_names, coefficients, strict=True)
        ),
        "left_out": training.feature_encoder.excluded_columns,
        "optimality": _encode_float(fitted.optimality),
        "training_scores": metadata.training_scores if metadata else None,
        "held_out_scores": (metadata and metadata.held_out_scores) or None,
        "leaking_columns": metadata.leaking_columns if metadata else [],
        "scores_without_leaks": (metadata and metadata.scores_without_leaks) or None,
    }
