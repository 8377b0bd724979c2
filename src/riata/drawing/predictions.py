"""Figures of predictions: against the observed target, and over one or two features."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, ListedColormap
from matplotlib.lines import Line2D
from matplotlib.typing import LineStyleType

from riata.drawing import style
from riata.drawing.style import BLUE, DARK_GRAY, GRAY, GREEN, LIGHT_GRAY, ORANGE, PINK
from riata.utils.typing import BoolArray, FloatArray, IndexArray, LabelArray

MAX_SCATTER_SIZE = 5000  # above this row count, the density is drawn
MAX_SAMPLE_SIZE = 2000  # of the rows drawn under a fitted curve or a decision boundary
MAX_LABELED_ROC_COUNT = 6
MAX_LABELED_CLASS_COUNT = 12  # in a confusion matrix
CLASS_MARKERS = "o^sDvP"
DENSITY_COLORMAP = LinearSegmentedColormap.from_list("blues", ["#cfe4f2", BLUE, "#00263d"])
RISK_TERTILES = (("lowest risk", BLUE), ("middle risk", GRAY), ("highest risk", ORANGE))
PENALTY_STYLES: frozendict[str, tuple[str, LineStyleType]] = frozendict(
    {"too little": (PINK, "--"), "right": (DARK_GRAY, "-"), "too much": (GREEN, ":")}
)


class RocCurve(NamedTuple):
    """The ROC curve of one class against the others."""

    class_label: object
    false_positive_rate: FloatArray
    true_positive_rate: FloatArray
    auc: float


class GridPrediction(NamedTuple):
    """The predictions of one fit on a grid of feature values."""

    penalty: str  # a key of PENALTY_STYLES
    alpha: float
    response: FloatArray  # for a classifier, with a column of probabilities for each class


class LineOptions(TypedDict):
    """Keyword arguments of `Line2D`."""

    color: str
    linestyle: LineStyleType
    linewidth: float
    label: str


def draw_predictions(actual: FloatArray, predicted: FloatArray, *, ax: Axes | None) -> Axes:
    """Draw actual against predicted values. Two-dimensional targets are standardized."""
    xlabel = _format_prediction_title(actual)
    actual, predicted = _pool_targets(actual, predicted)
    ax = style.prepare_axes(ax)
    _draw_points(ax, predicted, actual)
    _draw_diagonal(ax, float(predicted.mean()))
    ax.set(xlabel=xlabel, ylabel="actual")
    return ax


def draw_residuals(
    actual: FloatArray, predicted: FloatArray, weight: FloatArray, *, ax: Axes | None
) -> Axes:
    """Draw the residuals against the predictions, with their binned mean."""
    xlabel = _format_prediction_title(actual)
    actual, predicted = _pool_targets(actual, predicted)
    weight = np.repeat(weight, len(actual) // len(weight))
    residuals = actual - predicted
    ax = style.prepare_axes(ax)
    _draw_points(ax, predicted, residuals)
    ax.axhline(0, color=GRAY, linestyle="--", linewidth=1)
    mean_prediction, mean_residual, _ = _compute_bin_means(predicted, residuals, weight, 12)
    ax.plot(mean_prediction, mean_residual, ".-", color=ORANGE, label="binned mean")
    ax.set(xlabel=xlabel, ylabel="residual (actual - predicted)")
    style.add_legend(ax, loc="upper left")
    return ax


def _format_prediction_title(actual: FloatArray) -> str:
    return "predicted" if actual.ndim == 1 else "predicted (all targets, standardized)"


def _pool_targets(actual: FloatArray, predicted: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Flatten several targets, each standardized by the moments of its actual values."""
    if actual.ndim == 1:
        return actual, predicted
    mean = actual.mean(axis=0)
    std = actual.std(axis=0)
    scale = np.where(std > 0, std, 1)
    return ((actual - mean) / scale).ravel(), ((predicted - mean) / scale).ravel()


def _compute_bin_means(
    x: FloatArray, y: FloatArray | BoolArray, weight: FloatArray, max_bin_count: int
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return mean x, mean y and the effective size of quantile bins of about 10 rows or more."""
    bin_count = min(max_bin_count, max(len(x) // 10, 2))
    edges = np.quantile(x, np.linspace(0, 1, bin_count + 1)[1:-1])
    bins = np.unique_inverse(np.searchsorted(edges, x)).inverse_indices
    total_weight = np.bincount(bins, weight)
    mean_x = np.bincount(bins, weight * x) / total_weight
    mean_y = np.bincount(bins, weight * y) / total_weight
    return mean_x, mean_y, total_weight**2 / np.bincount(bins, weight * weight)


def _draw_points(ax: Axes, x: FloatArray, y: FloatArray) -> None:
    if len(x) > MAX_SCATTER_SIZE:
        ax.hexbin(x, y, gridsize=60, bins="log", mincnt=1, cmap=DENSITY_COLORMAP, linewidths=0.2)
    else:
        size, opacity = (16, 0.7) if len(x) < 300 else (8, 0.4)
        ax.scatter(x, y, size, BLUE, alpha=opacity, linewidths=0)
    style.set_compact_ticks(ax.xaxis, ax.yaxis)


def _draw_diagonal(ax: Axes, anchor: float) -> None:
    ax.axline((anchor, anchor), slope=1, color=GRAY, linestyle="--", linewidth=1)


def _draw_unit_square(ax: Axes, xlabel: str, ylabel: str) -> None:
    _draw_diagonal(ax, 0)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xlabel=xlabel, ylabel=ylabel)


def draw_confusion_matrix(
    class_indices: IndexArray,
    probabilities: FloatArray,
    weight: FloatArray,
    *,
    classes: LabelArray,
    ax: Axes | None,
) -> Axes:
    """Draw the weighted confusion matrix, with each row normalized."""
    class_count = len(classes)
    flat_indices = class_indices * class_count + probabilities.argmax(axis=1)
    matrix = np.bincount(flat_indices, weight, class_count**2).reshape(class_count, class_count)
    row_sums = matrix.sum(axis=1, keepdims=True)
    fractions = matrix / np.where(row_sums > 0, row_sums, 1)

    ax = style.prepare_axes(ax)
    ax.imshow(fractions, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    ticks = range(0, class_count, style.compute_stride(class_count, MAX_LABELED_CLASS_COUNT))
    labels = [style.format_label(classes[index], 14) for index in ticks]
    if len(labels) * max(map(len, labels)) > 30:
        ax.set_xticks(ticks, labels, rotation=45, ha="right", rotation_mode="anchor")
    else:
        ax.set_xticks(ticks, labels)
    ax.set_yticks(ticks, labels)
    if class_count <= MAX_LABELED_CLASS_COUNT:
        for row, column in np.argwhere(fractions >= 0.005):
            fraction = fractions[row, column]
            style.add_cell_text(ax, row, column, f"{100 * fraction:.0f}", is_dark=fraction > 0.55)
    ax.set(xlabel="predicted class (% of the actual class)", ylabel="actual class")
    return ax


def draw_roc_curves(curves: Sequence[RocCurve], *, ax: Axes | None) -> Axes:
    """Draw ROC curves. Those with the lowest AUC are labeled, and the others are gray."""
    ax = style.prepare_axes(ax)
    for rank, curve in enumerate(sorted(curves, key=lambda curve: curve.auc)):
        rates = curve.false_positive_rate, curve.true_positive_rate
        if rank < MAX_LABELED_ROC_COUNT:
            label = f"{style.format_label(curve.class_label, 16)}: AUC {curve.auc:.3f}"
            ax.plot(*rates, color=style.get_color(rank), label=label)
        else:
            is_first = rank == MAX_LABELED_ROC_COUNT
            label = f"{len(curves) - rank} with a higher AUC" if is_first else ""
            ax.plot(*rates, color=LIGHT_GRAY, zorder=1, label=label)
    _draw_unit_square(ax, "false positive rate", "true positive rate")
    style.add_legend(ax, loc="lower right")
    return ax


def draw_calibration_curve(
    class_indices: IndexArray,
    probabilities: FloatArray,
    weight: FloatArray,
    *,
    classes: LabelArray,
    max_bin_count: int,
    ax: Axes | None,
) -> Axes:
    """Draw observed frequency against predicted probability, with 95% intervals.

    The probability is that of the second of two classes, or else of each row's predicted class.
    """
    if len(classes) == 2:
        probability = probabilities[:, 1]
        is_observed = class_indices == 1
        xlabel = f"predicted probability of “{style.format_label(classes[1], 14)}”"
    else:
        probability = probabilities.max(axis=1)
        is_observed = probabilities.argmax(axis=1) == class_indices
        xlabel = "probability of the predicted class"
    x, frequency, bin_size = _compute_bin_means(probability, is_observed, weight, max_bin_count)
    # The Wilson score interval is valid at a frequency of 0 or 1.
    z2_over_n = 1.96**2 / bin_size
    center = (frequency + z2_over_n / 2) / (1 + z2_over_n)
    half_width = np.sqrt(z2_over_n * (frequency - frequency**2 + z2_over_n / 4)) / (1 + z2_over_n)

    ax = style.prepare_axes(ax)
    ax.vlines(x, center - half_width, center + half_width, color=BLUE, linewidth=0.8)
    ax.plot(x, frequency, "o-", color=BLUE, markersize=4)
    _draw_unit_square(ax, xlabel, "observed frequency")
    return ax


def draw_survival_curves(
    time: FloatArray, event: FloatArray, risk: FloatArray, weight: FloatArray, *, ax: Axes | None
) -> Axes:
    """Draw a Kaplan-Meier curve for each tertile of `risk`."""
    tertiles = np.searchsorted(np.quantile(risk, [1 / 3, 2 / 3]), risk)
    distinct_tertiles = np.unique(tertiles)
    ax = style.prepare_axes(ax)
    for tertile in distinct_tertiles:
        rows = tertiles == tertile
        label, color = RISK_TERTILES[tertile]
        ax.step(
            *_estimate_kaplan_meier(time[rows], event[rows], weight[rows]),
            where="post",
            color=color,
            label=label if len(distinct_tertiles) > 1 else "all rows",
        )
    ax.set(xlabel="time", ylabel="survival probability", ylim=(-0.02, 1.02))
    style.set_compact_ticks(ax.xaxis)
    style.add_legend(ax, loc="best")
    return ax


def _estimate_kaplan_meier(
    time: FloatArray, event: FloatArray, weight: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the distinct times, starting at 0, and the survival probability after each."""
    distinct_times, time_indices = np.unique_inverse(time)
    weight_at_risk = np.cumsum(np.bincount(time_indices, weight)[::-1])[::-1]
    survival = np.cumprod(1 - np.bincount(time_indices, weight * event) / weight_at_risk)
    return np.append(0.0, distinct_times), np.append(1.0, survival)


def draw_regression_curves(
    x: FloatArray,
    y: FloatArray,
    grid: FloatArray,
    fits: Sequence[GridPrediction],
    *,
    column_name: str,
    ax: Axes | None,
) -> Axes:
    """Draw each fit's predictions on `grid`, over a sample of the points (x, y)."""
    rows = _sample_rows(len(x))
    margin = np.ptp(y) / 4 or 1.0
    ax = style.prepare_axes(ax)
    ax.scatter(x[rows], y[rows], 16, BLUE, alpha=0.6, linewidths=0)
    ax.set_ylim(y.min() - margin, y.max() + margin)
    for fit in fits:
        ax.plot(grid, fit.response, **_get_line_options(fit))
    ax.set(xlabel=style.format_label(column_name, 40), ylabel="y")
    return _add_fit_legend(ax, fits)


def draw_probability_curves(
    x: FloatArray,
    class_indices: IndexArray,
    grid: FloatArray,
    fits: Sequence[GridPrediction],
    *,
    column_name: str,
    classes: LabelArray,
    ax: Axes | None,
) -> Axes:
    """Draw each fit's probability of the second of two classes, or else of every class."""
    rows = _sample_rows(len(x))
    ax = style.prepare_axes(ax)
    ax.set_xlabel(style.format_label(column_name, 40))
    if len(classes) == 2:
        _draw_class_points(ax, x[rows], class_indices[rows], class_indices[rows], classes)
        for fit in fits:
            ax.plot(grid, fit.response[:, 1], **_get_line_options(fit))
        ax.set_ylabel(f"probability of {style.format_label(classes[1])}")
        return _add_fit_legend(ax, fits)
    rug_positions = np.multiply(-0.04, 1 + class_indices[rows] % len(CLASS_MARKERS))
    _draw_class_points(ax, x[rows], rug_positions, class_indices[rows], classes)
    for fit in fits:
        _, linestyle = PENALTY_STYLES[fit.penalty]
        for index, probability in enumerate(fit.response.T):
            ax.plot(grid, probability, color=style.get_color(index), linestyle=linestyle)
    ax.set_ylabel("class probability")
    return _add_fit_legend(ax, fits, color=DARK_GRAY)  # the other colors denote classes


def draw_decision_boundaries(
    points: FloatArray,
    class_indices: IndexArray,
    x_grid: FloatArray,
    y_grid: FloatArray,
    fits: Sequence[GridPrediction],
    *,
    column_names: Sequence[str],
    classes: LabelArray,
    ax: Axes | None,
) -> Axes:
    """Draw each fit's class boundaries on a mesh grid, over a sample of the (n, 2) `points`."""
    rows = _sample_rows(len(points))
    ax = style.prepare_axes(ax)
    _draw_class_points(ax, points[rows, 0], points[rows, 1], class_indices[rows], classes)
    for fit in fits:
        probabilities = fit.response.reshape(*x_grid.shape, -1)
        predicted = probabilities.argmax(axis=2)
        if fit.penalty == "right" or len(fits) == 1:
            colormap = ListedColormap([style.get_color(index) for index in range(len(classes))])
            levels = np.arange(len(classes) + 1) - 0.5
            ax.contourf(x_grid, y_grid, predicted, levels, cmap=colormap, alpha=0.1, zorder=0)
        color, linestyle = PENALTY_STYLES[fit.penalty]
        # Each class is compared with the preceding ones only, so no segment is drawn twice.
        for index in np.unique(predicted)[1:]:
            margin = probabilities[..., index] - probabilities[..., :index].max(axis=2)
            masked = np.ma.masked_where(predicted > index, margin)
            ax.contour(
                x_grid, y_grid, masked, [0], colors=color, linestyles=[linestyle], linewidths=1.8
            )
    xlabel, ylabel = (style.format_label(name, 40) for name in column_names)
    ax.set(xlabel=xlabel, ylabel=ylabel)
    return _add_fit_legend(ax, fits)


def _sample_rows(row_count: int) -> IndexArray:
    sample_size = min(row_count, MAX_SAMPLE_SIZE)
    return np.random.default_rng(0).choice(row_count, sample_size, replace=False)


def _draw_class_points(
    ax: Axes,
    x: FloatArray,
    y: FloatArray | IndexArray,
    class_indices: IndexArray,
    classes: LabelArray,
) -> None:
    for index, class_label in enumerate(classes):
        ax.scatter(
            x[class_indices == index],
            y[class_indices == index],
            18 if len(x) < 500 else 7,
            style.get_color(index),
            marker=CLASS_MARKERS[index % len(CLASS_MARKERS)],
            alpha=0.75,
            linewidths=0,
            label=style.format_label(class_label, 14),
        )
    if len(classes) <= len(CLASS_MARKERS):
        # Added as an artist, or else the legend of the fits would replace it.
        ax.add_artist(style.add_legend(ax, loc="upper right", handletextpad=0))


def _get_line_options(fit: GridPrediction) -> LineOptions:
    color, linestyle = PENALTY_STYLES[fit.penalty]
    label = f"{fit.penalty}: alpha = {style.format_alpha(fit.alpha)}"
    return LineOptions(color=color, linestyle=linestyle, linewidth=1.8, label=label)


def _add_fit_legend(ax: Axes, fits: Sequence[GridPrediction], color: str | None = None) -> Axes:
    handles = [Line2D([], [], **_get_line_options(fit)) for fit in fits]
    if color is not None:
        for handle in handles:
            handle.set_color(color)
    style.set_compact_ticks(ax.xaxis, ax.yaxis)
    style.add_legend(ax, handles=handles, **style.LEGEND_ABOVE_AXES)
    return ax
