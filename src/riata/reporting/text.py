"""The report's sentences and table rows. They are plain text, which the template escapes."""

from typing import Literal, NamedTuple

import numpy as np

from riata.diagnostics import format_conjunction, format_scores
from riata.diagnostics.data_checks import LEAKAGE_ADVICE, describe_leakage, format_columns
from riata.diagnostics.generalization import Diagnosis
from riata.diagnostics.stability import Stability
from riata.drawing.style import format_alpha
from riata.metrics import SCORE_TITLES
from riata.models import FittedModel
from riata.models.path import CVPath
from riata.reporting.analysis import Analysis, compute_standardized_coef, rank_features
from riata.utils.exceptions import UnloggedOffsetWarning
from riata.utils.formatting import format_count, format_list, format_number

type Section = Literal["fit", "penalty", "features"]

MAX_LEADING_FEATURE_COUNT = 5
MIN_LEADING_EFFECT = 0.05  # as a fraction of the largest standardized coefficient
MIN_RELATIVE_GAIN = 0.01  # over the baseline's error
MAX_TABLE_ROW_COUNT = 500
MAX_INTERCEPT_COUNT = 12
MAX_NAME_LENGTH = 80
SCORE_FORMATS = frozendict(r2="z.3f", concordance=".3f", accuracy=".1%")
VERDICT_HEADLINES = frozendict(
    balanced="The model is neither overfitting nor underfitting.",
    overfitting="The model is overfitting: it fits noise in its training rows.",
    underfitting="The model is underfitting: it misses structure in the data.",
)
OVERFITTING_ANSWERS = frozendict(
    balanced="No.", overfitting="Yes.", underfitting="No, it is underfitting."
)


class Headline(NamedTuple):
    """The verdict at the top of the page, with the main held-out score."""

    verdict: str
    detail: str
    is_acceptable: bool


class Finding(NamedTuple):
    """One of the opening questions, and the section that has its evidence."""

    section: Section
    question: str
    answer: str
    detail: str


class CoefficientRow(NamedTuple):
    """A row of the coefficient table."""

    feature: str
    output: str | None  # the class or target, if there are several
    coefficient: str
    standardized: str
    relative_size: float  # from -1 to 1
    frequency: str | None
    is_unstable: bool


def shorten_name(name: object) -> str:
    """Return `name`, without its middle if it is longer than `MAX_NAME_LENGTH`."""
    text = str(name)
    half = MAX_NAME_LENGTH // 2
    return text if len(text) <= MAX_NAME_LENGTH else f"{text[:half]}…{text[-half:]}"


def format_names(names: list[str], max_items: int) -> str:
    """Join the first `max_items` shortened names, and count the remainder."""
    return format_list([shorten_name(name) for name in names], max_items)


def create_headline(analysis: Analysis) -> Headline:
    """Return the overall verdict."""
    if (diagnosis := analysis.diagnosis) is None:
        return Headline(
            "The model could not be evaluated on held-out rows.",
            "There is no held-out score. The notes at the end give the cause.",
            is_acceptable=False,
        )
    if diagnosis.leaking_columns:
        return _create_leakage_headline(analysis, diagnosis)
    for warning in analysis.data_warnings:
        if isinstance(warning, UnloggedOffsetWarning):
            return Headline("The offset may lack its logarithm.", str(warning), is_acceptable=False)
    verdict = VERDICT_HEADLINES[diagnosis.verdict]
    is_acceptable = diagnosis.verdict == "balanced"
    if is_acceptable and not _beats_baseline(diagnosis):
        verdict = "The features have almost no predictive value."
        is_acceptable = False
    if accuracy := analysis.scores.get("accuracy"):
        is_acceptable = is_acceptable and accuracy.held_out >= accuracy.baseline
    return Headline(verdict, _describe_performance(analysis, diagnosis), is_acceptable)


def _create_leakage_headline(analysis: Analysis, diagnosis: Diagnosis) -> Headline:
    columns = list(map(shorten_name, diagnosis.leaking_columns))
    names = format_columns(columns)
    changes = [
        f"{SCORE_TITLES.get(name, name)} is {_format_score(name, value)} instead of "
        f"{_format_score(name, analysis.scores[name].held_out)}"
        for name, value in analysis.scores_without_leaks.items()
        if name in analysis.scores
    ]
    detail = (
        f"Without {names}, the held-out {', and '.join(changes)}. {LEAKAGE_ADVICE} "
        "The rest of this page describes the model with all its columns."
    )
    return Headline(describe_leakage(columns), detail, is_acceptable=False)


def _beats_baseline(diagnosis: Diagnosis) -> bool:
    return diagnosis.held_out_error < (1 - MIN_RELATIVE_GAIN) * diagnosis.null_error


def _describe_performance(analysis: Analysis, diagnosis: Diagnosis) -> str:
    if score := analysis.scores.get("concordance"):
        return (
            f"C-index {score.held_out:.3f}: the model orders {score.held_out:.1%} of held-out "
            "pairs correctly."
        )
    if score := analysis.scores.get("rmse"):
        return (
            f"The held-out root mean squared error (RMSE) is {format_number(score.held_out)}, "
            f"against {format_number(score.baseline)} for a baseline "
            f"{_describe_baseline(analysis)}."
        )
    if score := analysis.scores.get("accuracy"):
        return (
            f"The held-out accuracy is {score.held_out:.1%}, against {score.baseline:.1%} for a "
            "baseline that always predicts the most frequent class."
        )
    return diagnosis.evidence[0]


def _describe_baseline(analysis: Analysis) -> str:
    if not analysis.has_constant_baseline:
        return "without the penalized features"
    if analysis.family.is_single_target_least_squares:
        return "that always predicts the mean"
    return "without features"


def create_findings(analysis: Analysis) -> list[Finding]:
    """Return the answers to the four opening questions."""
    return [
        Finding("fit", "Is it overfitting?", *_describe_overfitting(analysis)),
        Finding("penalty", "Which penalty?", *_describe_penalty(analysis)),
        Finding("features", "Which features matter?", *_describe_features(analysis.model)),
        Finding("features", "Is the selection reliable?", *_describe_reliability(analysis)),
    ]


def _describe_overfitting(analysis: Analysis) -> tuple[str, str]:
    if (diagnosis := analysis.diagnosis) is None:
        return "Unknown.", "The check requires held-out rows."
    if diagnosis.leaking_columns:
        return "Unknown.", "Leakage lowers the held-out error too, so rule it out first."
    sentences = [*diagnosis.evidence[1:], *diagnosis.advice]
    if diagnosis.verdict == "balanced" and diagnosis.train_error > 0:
        name, score = next(iter(analysis.scores.items()))  # the first score is an error
        ratio = score.held_out / score.training
        title = SCORE_TITLES.get(name, name)
        sentences.insert(0, f"The held-out {title} is {ratio:.2f} times the training {title}.")
    return OVERFITTING_ANSWERS[diagnosis.verdict], " ".join(sentences)


def _describe_penalty(analysis: Analysis) -> tuple[str, str]:
    model = analysis.model
    if (cv_path := model.cv_path) is None:
        detail = "Alpha was specified, not tuned."
        if analysis.cv_path:
            detail += " " + _describe_best_alpha(analysis.cv_path)
        return _format_penalty(model), detail
    detail = f"It was selected {analysis.summary.facts['Chosen']}."
    feature_count_1se = int(cv_path.path.n_nonzero[cv_path.index_1se])
    if model.alpha != cv_path.alpha_1se and feature_count_1se < _count_selected_features(model):
        detail += (
            f" At alpha = {format_alpha(cv_path.alpha_1se)}, a model with "
            f"{format_count(feature_count_1se, 'feature')} scores within one standard error."
        )
    return _format_penalty(model), detail


def _format_penalty(model: FittedModel) -> str:
    if not model.alpha:
        return "None: alpha is 0."
    training = model.training
    elastic_net = f"Elastic net with {model.l1_ratio:.0%} L1 penalty"
    name = {0.0: "Ridge", 1.0: "Lasso"}.get(model.l1_ratio, elastic_net)
    if training.penalty_variant and model.l1_ratio:
        name += f" ({training.penalty_variant})"
    text = f"{name}, at alpha = {format_alpha(model.alpha)}."
    if model.cli_metadata and training.alpha_scale == "sum":
        mean_scale_alpha = format_alpha(model.alpha / training.total_weight)
        text += f" On the command line's scale, alpha = {mean_scale_alpha}."
    return text


def _describe_best_alpha(cv_path: CVPath) -> str:
    best = cv_path.index_min
    is_near = np.abs(cv_path.mean_score - cv_path.mean_score[best]) <= cv_path.standard_error[best]
    near_alphas = np.append(cv_path.alphas[is_near], cv_path.alpha_min)
    lower = format_alpha(near_alphas.min())
    upper = format_alpha(near_alphas.max())
    text = f"Cross-validation would select alpha = {format_alpha(cv_path.alpha_min)}"
    if lower != upper:
        text += f"; values from {lower} to {upper} score within one standard error"
    return text + "."


def _count_selected_features(model: FittedModel) -> int:
    return int(np.atleast_2d(model.coef).any(axis=0).sum())


def _find_leading_features(model: FittedModel) -> dict[int, str]:
    """Return the name of each of the most important features, by its index."""
    names = model.training.feature_encoder.feature_names
    sizes = np.abs(compute_standardized_coef(model)).max(axis=0)
    return {
        index: names[index]
        for index in rank_features(model)[:MAX_LEADING_FEATURE_COUNT].tolist()
        if sizes[index] > MIN_LEADING_EFFECT * sizes.max()
    }


def _describe_features(model: FittedModel) -> tuple[str, str]:
    leading = {index: shorten_name(name) for index, name in _find_leading_features(model).items()}
    if not leading:
        return "None.", "Every coefficient is zero."
    selected_count = _count_selected_features(model)
    detail = f"The model uses {selected_count:,} of {format_count(model.coef.shape[-1], 'feature')}"
    detail += "; those not named have smaller effects." if selected_count > len(leading) else "."
    if model.coef.ndim == 1:
        negative = [name for index, name in leading.items() if model.coef[index] < 0]
        if negative:
            detail += f" The {_describe_response(model)} decreases with "
            detail += format_conjunction(negative)
            detail += ", and increases with the others." if len(negative) < len(leading) else "."
    detail += " A predictive feature is not necessarily a cause."
    return format_conjunction(list(leading.values())) + ".", detail


def _describe_response(model: FittedModel) -> str:
    if (classes := model.training.target_encoder.classes) is not None:
        return f"probability of the class “{shorten_name(classes[1])}”"
    return "hazard" if model.training.family.is_survival else "prediction"


def _describe_reliability(analysis: Analysis) -> tuple[str, str]:
    model = analysis.model
    leading = list(_find_leading_features(model).values())
    if not leading:
        return "Not applicable.", "The model selects no feature."
    if analysis.stability:
        answer, detail = _describe_stability(analysis.stability, leading)
    elif model.l1_ratio and model.alpha:
        answer = "Unknown."
        detail = "The notes at the end give the cause."
    else:
        answer = "There is no selection."
        detail = "Without an L1 penalty, all features are kept. A lasso would select among them."
    for cluster in analysis.collinearity.clusters if analysis.collinearity else []:
        if not set(cluster).isdisjoint(leading):
            detail += (
                " These features are near-duplicates, so do not interpret their coefficients "
                f"separately: {format_names(cluster, 4)}."
            )
            break
    if analysis.diagnosis and not _beats_baseline(analysis.diagnosis):
        answer = "No."
        detail = f"The model does not beat its baseline, so its features may be noise. {detail}"
    return answer, detail


def _describe_stability(stability: Stability, leading: list[str]) -> tuple[str, str]:
    stable_names = set(stability.stable)
    unstable = [shorten_name(name) for name in leading if name not in stable_names]
    selected_count = int(stability.selected.sum())
    stable_count = int((stability.selected & (stability.frequency >= stability.threshold)).sum())
    detail = (
        f"In {stability.n_resamples} refits on random halves of the rows, {stable_count:,} of the "
        f"model's {format_count(selected_count, 'feature')} had a selection frequency of at least "
        f"{stability.threshold:.0%}."
    )
    if unstable:
        detail += f" Of the leading features, {format_conjunction(unstable)} did not."
    if stability.rivals:
        names = format_names(stability.rivals[0], 4)
        detail += f" Some correlated features are selected in place of each other, such as {names}."
    if unstable:
        return "Partly." if len(unstable) < len(leading) else "No.", detail
    return "Yes." if stable_count == selected_count else "For the leading features, yes.", detail


def create_score_rows(analysis: Analysis) -> list[list[str]]:
    """Return each metric's title, and its training, held-out and baseline values."""
    return [
        [SCORE_TITLES.get(name, name), *(_format_score(name, value) for value in score)]
        for name, score in analysis.scores.items()
    ]


def _format_score(name: str, value: float) -> str:
    return format(value, SCORE_FORMATS[name]) if name in SCORE_FORMATS else format_number(value)


def create_score_notes(analysis: Analysis) -> list[str]:
    """Return the paragraphs below the score table."""
    text = (
        "The held-out score estimates the performance on new rows. It comes from "
        "cross-validation: each refit is scored on rows that it was not trained on."
    )
    if analysis.model.cv_path:
        text += " Those rows are also excluded from the selection of alpha."
    text += f" The baseline is a model {_describe_baseline(analysis)}."
    if analysis.fold_predictions and analysis.family.is_classification:
        row_count = len(analysis.fold_predictions.held_out.weight)
        text += f" Accuracy is from {row_count:,} held-out rows."
    metadata = analysis.model.cli_metadata
    if not (metadata and metadata.held_out):
        return [text]
    scores = format_scores(metadata.held_out_scores)
    return [text, f"The command line also scored the model on {metadata.held_out}: {scores}."]


def create_coefficient_rows(analysis: Analysis) -> list[CoefficientRow]:
    """Return the largest nonzero coefficients, by descending standardized size."""
    stability = analysis.stability
    frequencies = {}
    if stability:
        frequencies = dict(zip(stability.feature_names, stability.frequency, strict=True))
    terms = analysis.summary.terms[:MAX_TABLE_ROW_COUNT]
    max_size = max((abs(term.standardized) for term in terms), default=0.0) or 1.0
    rows = []
    for term in terms:
        frequency = frequencies.get(term.feature, 0.0)
        rows.append(
            CoefficientRow(
                feature=shorten_name(term.feature),
                output=None if term.outcome is None else shorten_name(term.outcome),
                coefficient=format_number(term.coefficient),
                standardized=format_number(term.standardized),
                relative_size=term.standardized / max_size,
                frequency=f"{frequency:.0%}" if stability else None,
                is_unstable=stability is not None and frequency < stability.threshold,
            )
        )
    return rows


def format_intercepts(analysis: Analysis) -> str:
    """Return the intercept, or that of each output. A Cox model has none."""
    match analysis.summary.intercept:
        case None:
            return ""
        case dict(by_output):
            intercepts = [
                f"{format_number(value)} for {shorten_name(output)}"
                for output, value in by_output.items()
            ]
            return format_list(intercepts, MAX_INTERCEPT_COUNT)
        case intercept:
            return format_number(intercept)
