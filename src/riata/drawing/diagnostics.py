"""Figures that summarize a model: error curves, and a row for each feature or compared model."""

from collections.abc import Collection, Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
lazy from scipy.cluster.hierarchy import leaves_list, linkage

from riata.drawing import style
from riata.drawing.style import BLUE, DARK_GRAY, GRAY, GREEN, ORANGE, SMALL_FONT_SIZE
from riata.utils.formatting import format_number
from riata.utils.typing import FloatArray, IndexArray
from riata.utils.validation import validate_integer

LOG_SCALE_RATIO = 30  # of the largest to a typical error, above which the axis is logarithmic
OFF_SCALE_RATIO = 3  # of a model's error to the lowest, above which it is written, not drawn
MAX_ANNOTATED_FEATURE_COUNT = 6  # up to which a heat map shows each correlation as text
FIGURE_SPACE = "\u2007"  # as wide as a digit


def draw_learning_curve(
    sizes: IndexArray,
    train_curve: FloatArray,
    held_out_curve: FloatArray,
    *,
    held_out_error: float,
    null_error: float,
    tuned_error: float,
    flexible_error: float,
    verdict: str,
    metric: str,
    ax: Axes | None,
) -> Axes:
    """Draw the training and held-out error against the training set size.

    Unless `verdict` is "balanced", the lower of `tuned_error` and `flexible_error` is marked if
    it is below `held_out_error`.
    """
    ax = style.prepare_axes(ax)
    ax.plot(sizes, held_out_curve, "o-", color=ORANGE, label="held-out rows")
    ax.plot(sizes, train_curve, "s-", color=BLUE, label="training rows", markersize=5)
    ax.axhline(null_error, color=GRAY, linestyle=":", label="baseline (null model)")
    reference_error = min(tuned_error, flexible_error)
    if verdict != "balanced" and reference_error < held_out_error:
        label = "with a tuned alpha" if reference_error == tuned_error else "with nonlinear terms"
        ax.axhline(reference_error, color=GREEN, linestyle="--", label=label)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True))
    _set_error_axis(ax, held_out_curve.max(), null_error)
    ax.set(xlabel="training rows", ylabel=metric, title=f"Learning curve: {verdict}")
    style.add_legend(ax)
    return ax


def draw_bias_variance(
    alphas: FloatArray,
    total: FloatArray,
    bias_squared: FloatArray,
    variance: FloatArray,
    *,
    noise: float | None,
    alpha: float,
    bias_name: str,
    metric: str,
    ax: Axes | None,
) -> Axes:
    """Draw the components of the error against the descending `alphas`, and mark `alpha`."""
    shown = (alphas > 0) & (alphas < np.inf)
    marker = "o" if shown.sum() < 10 else None
    ax = style.prepare_axes(ax)
    for values, label, color, width in (
        (total, "total", DARK_GRAY, 2.4),
        (bias_squared, bias_name, BLUE, 1.5),
        (variance, "variance", ORANGE, 1.5),
    ):
        ax.plot(alphas[shown], values[shown], color=color, lw=width, marker=marker, label=label)
    if noise is not None:
        ax.axhline(noise, color=GRAY, linestyle=":", label="noise")
    if 0 < alpha < np.inf:
        ax.axvline(alpha, color=GREEN, linestyle="--", linewidth=1, label="the model's alpha")
    ax.set(xscale="log", xlabel="alpha (stronger penalty →)", ylabel=metric)
    _set_error_axis(ax, total.max(), total[0])
    ax.set_title("Bias and variance")
    style.add_legend(ax)
    return ax


def _set_error_axis(ax: Axes, max_error: float, typical_error: float) -> None:
    """Start the y axis at zero. For extreme errors it is linear only near zero."""
    if max_error > LOG_SCALE_RATIO * typical_error > 0:
        ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(typical_error)))
        ax.set_ylim(0, 3 * max_error)
    else:
        style.set_compact_ticks(ax.yaxis)
        ax.set_ylim(bottom=0)


def draw_model_comparison(
    names: Sequence[str],
    mean_score: FloatArray,
    paired_standard_error: FloatArray,
    *,
    critical_value: float,
    tied_names: Collection[str],
    metric: str,
    ax: Axes | None,
) -> Axes:
    """Draw each model's error, with a bar of `critical_value` standard errors on each side."""
    best_index = int(np.nanargmin(mean_score))
    ax = style.prepare_axes(ax, (6.4, 3.0))
    for index, (name, score) in enumerate(zip(names, mean_score, strict=True)):
        if name in tied_names or score <= OFF_SCALE_RATIO * mean_score[best_index]:
            half_width = critical_value * paired_standard_error[index]
            color = BLUE if name in tied_names else GRAY
            ax.errorbar(score, index, xerr=half_width, fmt="o", color=color)
        else:
            ax.text(
                1,
                index,
                "not fitted" if np.isnan(score) else f"off the scale: {format_number(score)}",
                transform=ax.get_yaxis_transform(),
                ha="right",
                va="center",
                size=SMALL_FONT_SIZE,
                color=GRAY,
            )
    ax.axvline(mean_score[best_index], color=BLUE, linestyle=":", linewidth=1)
    ax.set_yticks(range(len(names)), names)
    style.set_compact_ticks(ax.xaxis)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.set_xlabel(f"held-out {metric} ± {critical_value:g} paired SE")
    is_tie = len(tied_names) > 1
    ax.set_title("The models in blue are tied" if is_tie else f"Best: {names[best_index]}")
    return ax


def draw_selection_frequencies(
    frequency: FloatArray,
    feature_names: Sequence[str],
    *,
    correlated_groups: Sequence[Sequence[str]],
    threshold: float,
    has_l1_penalty: bool,
    most: int,
    ax: Axes | None,
) -> Axes:
    """Draw a bar for each of the `most` features with the highest selection frequency.

    `correlated_groups` names features that are selected in place of one another.
    """
    shown = np.argsort(-frequency, kind="stable")[: validate_integer(most, "most", 1)]
    correlated_names = {name for group in correlated_groups for name in group}
    names = [feature_names[index] for index in shown]
    is_correlated = np.array([name in correlated_names for name in names])
    is_stable = frequency[shown] >= threshold

    ax = style.prepare_axes(ax, (6.4, 1.7 + 0.22 * len(shown)))
    for mask, color, label in (
        (is_stable & ~is_correlated, BLUE, "stable" if has_l1_penalty else "no L1 penalty"),
        (is_correlated, ORANGE, "correlated substitute"),
        (~is_stable & ~is_correlated, GRAY, "unstable"),
    ):
        if mask.any():
            ax.barh(np.flatnonzero(mask), frequency[shown[mask]], 0.7, color=color, label=label)
    ax.axvline(threshold, color=DARK_GRAY, linestyle=":", linewidth=1)
    ax.set_yticks(range(len(shown)), [style.format_label(name) for name in names])
    ax.xaxis.set_major_formatter(ticker.PercentFormatter(1))
    xlabel = "selection frequency"
    if len(shown) < len(frequency):
        xlabel += f" (top {len(shown)} of {len(frequency):,})"
    ax.set(xlim=(0, 1), ylim=(len(shown) - 0.4, -0.6), xlabel=xlabel)
    style.add_legend(
        ax,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        borderaxespad=0.2,
        ncols=3,
        columnspacing=1,
        handlelength=0.8,
        handletextpad=0.4,
    )
    return ax


def draw_coefficients(
    coef: FloatArray,
    *,
    feature_names: Sequence[str],
    output_names: Sequence[object] | None,
    feature_std: FloatArray | None,
    most: int,
    ax: Axes | None,
) -> Axes:
    """Draw a bar for the `most` largest nonzero coefficients, standardized by `feature_std`."""
    values = np.ravel(coef if feature_std is None else coef * feature_std)
    nonzero_count = int(np.count_nonzero(values))
    bar_count = min(nonzero_count, validate_integer(most, "most", 1))
    shown = np.argsort(-np.abs(values), kind="stable")[:bar_count]
    colors = [BLUE if value > 0 else ORANGE for value in values[shown]]
    labels = [style.format_coefficient_label(index, feature_names, output_names) for index in shown]

    ax = style.prepare_axes(ax, (6.4, 1.6 + 0.2 * bar_count))
    ax.barh(range(bar_count), values[shown], color=colors, height=0.7)
    ax.axvline(0, color=GRAY, linewidth=0.8)
    ax.set_yticks(range(bar_count), labels)
    ax.set_ylim(max(bar_count, 1) - 0.4, -0.6)
    ax.set_xlabel(style.format_coefficient_title(standardized=feature_std is not None))
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    style.set_compact_ticks(ax.xaxis)
    title = f"{nonzero_count:,} of {len(values):,} nonzero"
    if bar_count < nonzero_count:
        title += f"; the {bar_count} largest"
    ax.set_title(title, size=SMALL_FONT_SIZE)
    return ax


def draw_correlation_matrix(
    correlation: FloatArray,
    feature_names: Sequence[str],
    *,
    max_feature_count: int,
    total_feature_count: int,
    ax: Axes | None,
) -> Axes:
    """Draw a heat map in which correlated features are adjacent.

    Of more than `max_feature_count` features, those with the largest absolute correlation with
    another are shown. `total_feature_count` counts those in the data, for the title.
    """
    shown = np.arange(len(correlation))
    if len(shown) > max_feature_count:
        max_correlation = np.abs(correlation - np.eye(len(shown))).max(axis=1)
        shown = np.argsort(-max_correlation.round(9), kind="stable")[:max_feature_count]
    shown = shown[_order_by_clustering(correlation[np.ix_(shown, shown)])]
    correlation = correlation[np.ix_(shown, shown)]
    count = len(shown)

    ax = style.prepare_axes(ax, (6.4, 4.8))
    image = ax.imshow(
        correlation, cmap="RdBu", vmin=-1, vmax=1, aspect="auto", interpolation="nearest"
    )
    colorbar = ax.figure.colorbar(image, ax.inset_axes((1.03, 0, 0.04, 1)), ticks=[-1, 0, 1])
    colorbar.ax.tick_params(labelsize=SMALL_FONT_SIZE)
    labels = [style.format_label(feature_names[index], 22) for index in shown.tolist()]
    if count * max(map(len, labels)) <= 24:
        ax.set_xticks(range(count), labels)
    else:  # rotated names would take half the height, so the columns are numbered
        labels = [f"{label}  {number:{FIGURE_SPACE}>2}" for number, label in enumerate(labels, 1)]
        ticks = range(0, count, style.compute_stride(count, 10))
        ax.set_xticks(ticks, [str(index + 1) for index in ticks])
    ax.set_yticks(range(count), labels)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    if count <= MAX_ANNOTATED_FEATURE_COUNT:
        for (row, column), value in np.ndenumerate(correlation):
            text = f"{value:.2f}".replace("0.", ".")
            style.add_cell_text(ax, row, column, text, is_dark=abs(float(value)) > 0.6)
    title = f"{count} of {total_feature_count:,} features" if count < total_feature_count else ""
    ax.set_title(title, size=SMALL_FONT_SIZE)
    return ax


def _order_by_clustering(correlation: FloatArray) -> IndexArray:
    """Return the leaf order of an average-linkage clustering by absolute correlation."""
    if len(correlation) < 3:
        return np.arange(len(correlation))
    distances = 1 - np.abs(correlation[np.triu_indices(len(correlation), 1)])
    return leaves_list(linkage(distances, "average"))
