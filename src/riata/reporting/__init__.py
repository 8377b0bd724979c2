"""`riata.report`: the figures, and the rendering of the template."""

import base64
from collections.abc import Callable, Iterator
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from riata.drawing.style import render_png
from riata.estimators.base import PenalizedEstimator
from riata.models import FittedModel
from riata.plot.evaluation import get_fitted_model
from riata.reporting import text
from riata.reporting.analysis import Analysis, RowArguments, analyze_model
from riata.spec import CRITERION_TITLES
from riata.utils.files import open_atomic
from riata.utils.formatting import escape_unprintable, format_count
from riata.utils.typing import FeatureInput, FilePath, RandomState
from riata.utils.validation import resolve_seed
from riata.version import __version__

FIGURE_WIDTH = 4.3  # in inches; narrow enough for legible text on a phone
FIGURE_HEIGHT = 3.4
FIGURE_DPI = 200
CSS_PIXELS_PER_INCH = 100
MAX_HEAT_MAP_FEATURE_COUNT = 15
MAX_TEXT_LENGTH = 1500  # a note may quote names of any length


class ReportFigure(NamedTuple):
    """A figure and its text."""

    section: text.Section
    title: str
    caption: str
    draw: Callable[[Axes], object]

    def render_data_uri(self) -> str:
        """Return the figure as an inline PNG image."""
        png = render_png(self.draw, (FIGURE_WIDTH, FIGURE_HEIGHT), FIGURE_DPI)
        return "data:image/png;base64," + base64.b64encode(png).decode()


def report(
    model: PenalizedEstimator,
    X: FeatureInput,
    y: ArrayLike,
    path: FilePath = "report.html",
    *,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    cv: object = None,
    title: str | None = None,
    random_state: RandomState = 0,
) -> Path:
    """Write a self-contained HTML report on a model: the findings, and then the evidence.

    Held-out scores come from nested cross-validation, so each refit selects its own alpha.

    Parameters
    ----------
    model : fitted Riata estimator
        The model. It is not modified.
    X, y : array-like
        The rows that the model was fitted on.
    path : str or path-like, default="report.html"
        The file. It is replaced atomically.
    sample_weight, offset, groups, strata : array of shape (n,), optional
        The values that were passed to ``fit``.
    cv : int, scikit-learn splitter or list of (train, test) pairs, optional
        The outer folds. The default is the model's splitter or pairs, or else 5 shuffled folds.
    title : str, optional
        The heading. The default names the target.
    random_state : int, NumPy generator or None, default=0
        The seed of the folds and the subsamples.

    Returns
    -------
    pathlib.Path
        The file that was written.

    Examples
    --------
    >>> import riata
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> riata.report(riata.Lasso().fit(X, y), X, y, "diabetes.html").name
    'diabetes.html'
    """
    fitted_model = get_fitted_model(model, "report")
    row_arguments = RowArguments(
        sample_weight=sample_weight, offset=offset, groups=groups, strata=strata
    )
    with open_atomic(path) as stream:  # opened first, so that an invalid path fails at once
        analysis = analyze_model(model, X, y, row_arguments, cv=cv, seed=resolve_seed(random_state))
        stream.write(_render_page(analysis, title or _create_title(fitted_model, y)).encode())
    return Path(path)


def _create_title(model: FittedModel, y: ArrayLike) -> str:
    name = (model.cli_metadata and model.cli_metadata.target) or getattr(y, "name", None)
    if name and isinstance(name, str):
        return f"A model of {text.shorten_name(name)}"
    return "Model report"


def _render_page(analysis: Analysis, title: str) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["sanitize"] = _sanitize_text
    template = resources.files("riata.reporting").joinpath("template.html").read_text("utf-8")
    summary = analysis.summary
    clusters = analysis.collinearity.clusters if analysis.collinearity else []
    return environment.from_string(template).render(
        format_count=format_count,
        title=title,
        version=__version__,
        facts=summary.facts,
        headline=text.create_headline(analysis),
        findings=text.create_findings(analysis),
        score_rows=text.create_score_rows(analysis),
        score_notes=text.create_score_notes(analysis),
        predictor_description=analysis.family.predictor_description,
        coefficient_rows=text.create_coefficient_rows(analysis),
        nonzero_count=len(summary.terms),
        intercepts=text.format_intercepts(analysis),
        dropped_count=len(summary.dropped),
        dropped_names=list(map(text.shorten_name, summary.dropped[: text.MAX_TABLE_ROW_COUNT])),
        clusters=[text.format_names(cluster, 5) for cluster in clusters],
        figures=[
            *_iter_fit_figures(analysis),
            *_iter_penalty_figures(analysis),
            *_iter_feature_figures(analysis),
        ],
        image_width=round(CSS_PIXELS_PER_INCH * FIGURE_WIDTH),
        image_height=round(CSS_PIXELS_PER_INCH * FIGURE_HEIGHT),
        notes=[*map(str, analysis.data_warnings), *summary.notes, *analysis.notes],
        kkt_violation=analysis.model.optimality,
    )


def _sanitize_text(value: str) -> str:
    """Truncate `value` and escape its control characters. The template escapes its HTML."""
    sanitized = escape_unprintable(value[:MAX_TEXT_LENGTH])
    return sanitized + "…" if len(value) > MAX_TEXT_LENGTH else sanitized


def _iter_fit_figures(analysis: Analysis) -> Iterator[ReportFigure]:
    family = analysis.family
    if diagnosis := analysis.diagnosis:
        caption = "If the held-out error is still decreasing at the right, more rows would help."
        if family.is_classification:
            caption += " The deviance is twice the log loss."
        yield ReportFigure(
            "fit", "Learning curve", caption, lambda ax: diagnosis.plot(ax).set_title("")
        )

    if analysis.fold_predictions:
        rows = analysis.fold_predictions.held_out
        rows_description = f"{len(rows.weight):,} held-out rows"
        caveat = ""
    else:
        rows = analysis.predictions
        rows_description = "the input rows"
        caveat = " These may be training rows, which give an optimistic result."

    def create_figure(title: str, caption: str, draw: Callable[[Axes], Axes]) -> ReportFigure:
        return ReportFigure("fit", f"{title}, on {rows_description}", caption + caveat, draw)

    if family.is_survival:
        caption = "Kaplan-Meier curves. The further apart, the better the model ranks the risks."
        yield create_figure("Survival by predicted risk", caption, rows.draw_predictions)
    elif family.is_classification:
        caption = "Correct predictions are on the diagonal."
        yield create_figure("Confusion matrix", caption, rows.draw_predictions)
        if np.ptp(rows.target):
            caption = "How well a class ranks above the others. AUC 0.5 is random, 1 is perfect."
            yield create_figure("ROC curve", caption, rows.draw_roc)
        caption = "On the dashed line, the predicted probabilities equal the observed frequencies."
        yield create_figure("Calibration", caption, rows.draw_calibration)
    else:
        caption = "An exact prediction lies on the dashed line."
        yield create_figure("Predictions", caption, rows.draw_predictions)
        caption = (
            "A curved mean indicates a missing nonlinear term. A widening band indicates a "
            "variance that increases with the prediction."
        )
        yield create_figure("Residuals", caption, rows.draw_residuals)


def _iter_penalty_figures(analysis: Analysis) -> Iterator[ReportFigure]:
    model = analysis.model
    if cv_path := analysis.cv_path:
        if cv_path.select in CRITERION_TITLES:
            title = "Information criterion"
            caption = "It adds a cost for each degree of freedom to the training loss."
        else:
            title = "Cross-validation"
            caption = (
                "Bars are one standard error (SE). The best score is slightly optimistic, because "
                "alpha was selected by it."
            )
        fixed_alpha = None if model.cv_path else model.alpha
        yield ReportFigure(
            "penalty", title, caption, lambda ax: cv_path.plot(ax, alpha=fixed_alpha)
        )
    if path := analysis.path:
        yield ReportFigure(
            "penalty",
            "Coefficient paths",
            "Each line is a coefficient, which shrinks as alpha increases.",
            lambda ax: path.plot(ax, alpha=model.alpha),
        )


def _iter_feature_figures(analysis: Analysis) -> Iterator[ReportFigure]:
    if (collinearity := analysis.collinearity) is None:
        return
    names = [name for name in collinearity.feature_names if name not in collinearity.constant]
    leading = names[:MAX_HEAT_MAP_FEATURE_COUNT]
    if len(leading) > 1:
        yield ReportFigure(
            "features",
            "Correlations of the leading features",
            "Features in a dark block are strongly correlated, so one can substitute for another.",
            lambda ax: collinearity.plot(ax, features=leading).set_title(""),
        )
