"""Figures of the optimization: coefficient paths, validation curves, loss and constraints."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
lazy from scipy.optimize import isotonic_regression

from riata.drawing import style
from riata.drawing.style import BLUE, DARK_GRAY, GRAY, GREEN, LIGHT_GRAY, ORANGE, SMALL_FONT_SIZE
from riata.utils.formatting import format_count
from riata.utils.typing import FloatArray, IndexArray
from riata.utils.validation import validate_integer, validate_number

MAX_UNLABELED_LINE_COUNT = 300  # more lines only darken the band around zero
MAX_ERROR_BAR_COUNT = 50
LABEL_HEIGHT = 0.07  # of a line of text, as a fraction of the axes
BOUNDARY_SEGMENT_COUNT = 4000  # a multiple of 4, so that the L1 ball's corners are vertices


class NormBall(NamedTuple):
    """The constraint region of a penalty."""

    order: int
    color: str


NORM_BALLS = frozendict(lasso=NormBall(1, ORANGE), ridge=NormBall(2, BLUE))


def draw_coefficient_path(
    alphas: FloatArray,
    support: IndexArray,
    support_coef: FloatArray,
    *,
    feature_names: Sequence[str],
    output_names: Sequence[object] | None,
    feature_std: FloatArray | None,
    labels: int,
    alpha: float | None,
    ax: Axes | None,
) -> Axes:
    """Draw each coefficient against alpha, label the `labels` largest, and mark `alpha`.

    `support_coef` has a row for each of `alphas` and a column for each of `support`, which indexes
    the flattened (outputs, features) coefficients. Given `feature_std`, they are standardized.
    """
    label_count = validate_integer(labels, "labels", 0)
    marked_alphas = _validate_marked_alpha(alpha)
    order = np.argsort(alphas)
    scale = np.ones(len(support))
    if feature_std is not None:
        scale = feature_std[support % len(feature_names)]

    total_size = np.zeros(len(support))
    for index in order:  # row by row, because a copy of a wide path is large
        total_size += np.abs(support_coef[index] * scale)
    marked_size = total_size
    if alpha is not None:
        marked_size = np.abs(support_coef[_find_nearest_alpha(alphas, marked_alphas[0])] * scale)
    ranking = np.lexsort((support, -total_size, -marked_size))
    shown = _subsample_ranking(ranking[total_size[ranking] > 0], label_count)
    lines = (support_coef[np.ix_(order, shown)] * scale[shown]).T

    ax = style.prepare_axes(ax)
    positions = _set_alpha_axis(ax, np.append(alphas, marked_alphas))
    x = positions[order]
    unlabeled_lines = [np.column_stack([x, line]) for line in lines[label_count:]]
    ax.add_collection(LineCollection(unlabeled_lines, colors=LIGHT_GRAY, linewidths=0.8))
    ax.axhline(0, color=GRAY, linewidth=0.8)
    marker = "o" if len(x) < 8 else ""
    for rank, line in enumerate(lines[:label_count]):
        ax.plot(x, line, color=style.get_color(rank), marker=marker, markersize=4)
    if alpha is not None:
        _mark_selected_alpha(ax, positions[-1])
    ax.autoscale_view()
    ax.set_ylabel(style.format_coefficient_title(standardized=feature_std is not None))
    style.set_compact_ticks(ax.yaxis)
    names = [
        style.format_coefficient_label(index, feature_names, output_names, max_length=22)
        for index in support[shown[:label_count]]
    ]
    _label_lines(ax, names, x[0], lines[:label_count, 0])
    return ax


def _validate_marked_alpha(alpha: float | None) -> FloatArray:
    return np.array([] if alpha is None else [validate_number(alpha, "alpha")])


def _find_nearest_alpha(alphas: FloatArray, alpha: float) -> int:
    log_alphas = np.log(np.clip(np.append(alphas, alpha), 1e-300, 1e300))
    return int(np.abs(log_alphas[:-1] - log_alphas[-1]).argmin())


def _subsample_ranking(ranking: IndexArray, label_count: int) -> IndexArray:
    """Keep the top ranks and an even sample of the others, which avoids an empty band at zero."""
    sample_size = MAX_UNLABELED_LINE_COUNT // 2
    head, tail = np.split(ranking, [label_count + sample_size])
    return np.concatenate([head, tail[:: style.compute_stride(len(tail), sample_size)]])


def _mark_selected_alpha(ax: Axes, x: float) -> None:
    ax.axvline(x, color=DARK_GRAY, linestyle="--", linewidth=1)
    ax.text(
        x,
        1.01,
        "selected",
        transform=ax.get_xaxis_transform(),
        ha="center",
        va="bottom",
        size=SMALL_FONT_SIZE,
    )


def _label_lines(ax: Axes, names: list[str], x: float, y: FloatArray) -> None:
    """Label the lines at the smallest alpha, where they are far apart, and move the y axis."""
    ax.yaxis.tick_right()
    ax.yaxis.set_label_position("right")
    ax.spines["left"].set_visible(False)
    ax.spines["right"].set_visible(True)
    lower, upper = ax.get_ylim()
    for rank, label_y in enumerate(_separate_labels((y - lower) / (upper - lower))):
        color = style.get_color(rank)
        ax.annotate(
            names[rank],
            (x, y[rank]),
            (-0.04, label_y),
            textcoords="axes fraction",
            ha="right",
            va="center",
            size=SMALL_FONT_SIZE,
            color=color,
            arrowprops={
                "arrowstyle": "-",
                "color": color,
                "linewidth": 0.6,
                "patchA": None,
                "relpos": (1, 0.5),
                "shrinkB": 0,
            },
        )


def _separate_labels(positions: FloatArray) -> FloatArray:
    """Return the nearest positions in [0, 1] that keep their order and do not overlap."""
    if not len(positions):
        return positions
    order = np.argsort(positions)
    offsets = np.arange(len(positions)) * min(LABEL_HEIGHT, 1 / len(positions))
    increasing = isotonic_regression(positions[order] - offsets).x
    return (np.clip(increasing, 0, 1 - offsets[-1]) + offsets)[np.argsort(order)]


def draw_validation_curve(
    alphas: FloatArray,
    mean_score: FloatArray,
    standard_error: FloatArray,
    *,
    nonzero_counts: IndexArray,
    index_min: int,
    index_1se: int | None,
    higher_is_better: bool,
    score_name: str,
    other_curves: Sequence[tuple[FloatArray, FloatArray]],
    other_label: str,
    alpha: float | None,
    ax: Axes | None,
) -> Axes:
    """Draw the score against alpha, and mark `index_min`, `index_1se` and `alpha`.

    `index_1se` is None for an information criterion. Each of `other_curves` is a pair of alphas
    and mean scores, which is drawn in gray.
    """
    marked_alphas = _validate_marked_alpha(alpha)
    selections = [("best", index_min, ORANGE, "--")]
    if index_1se is not None:
        selections.append(("within 1 SE", index_1se, GREEN, ":"))

    ax = style.prepare_axes(ax)
    grids = [alphas, *(other_alphas for other_alphas, _ in other_curves)]
    positions = _set_alpha_axis(ax, np.concatenate([*grids, marked_alphas]))
    x, *other_positions, marked_x = np.split(positions, np.cumsum([len(grid) for grid in grids]))
    order = np.argsort(x)
    stride = style.compute_stride(len(x), MAX_ERROR_BAR_COUNT)
    bars = np.union1d(order[::stride], [index for _, index, _, _ in selections])
    ax.errorbar(
        x[bars], mean_score[bars], standard_error[bars], fmt=".", ms=4, elinewidth=0.7, c=BLUE
    )
    ax.plot(x[order], mean_score[order], color=BLUE)
    sign = -1 if higher_is_better else 1
    lower, upper = _compute_loss_limits(alphas, sign * mean_score, standard_error, index_min)
    if np.isfinite(upper - lower) and upper > lower:
        margin = (upper - lower) / 20
        ax.set_ylim(*sorted([sign * (lower - margin), sign * (upper + margin)]))

    label: str | None = other_label
    for other_x, (_, other_score) in zip(other_positions, other_curves, strict=True):
        order = np.argsort(other_x)
        ax.plot(other_x[order], other_score[order], color=LIGHT_GRAY, zorder=1, label=label)
        label = None
    for name, index, color, linestyle in selections:
        features = format_count(int(nonzero_counts[index]), "feature")
        label = f"{name}: alpha = {style.format_alpha(alphas[index])}, {features}"
        ax.axvline(x[index], color=color, linestyle=linestyle, label=label)
    if alpha is not None:
        label = f"specified: alpha = {style.format_alpha(marked_alphas[0])}"
        ax.axvline(marked_x[0], color=DARK_GRAY, linewidth=1, label=label)
    ax.set_ylabel(score_name)
    style.set_compact_ticks(ax.yaxis)
    style.add_legend(ax, **style.LEGEND_ABOVE_AXES)
    return ax


def _compute_loss_limits(
    alphas: FloatArray, loss: FloatArray, standard_error: FloatArray, index_min: int
) -> tuple[float, float]:
    """Return limits that exclude the extreme losses of small alphas, which flatten the curve."""
    standard_error = np.nan_to_num(standard_error)
    min_loss = loss[index_min]
    scale = max(loss[alphas.argmax()] - min_loss, 2 * standard_error[index_min], abs(min_loss) / 2)
    max_loss = np.max(np.where(np.isfinite(loss), loss, min_loss) + standard_error)
    return min_loss - 1.5 * standard_error[index_min], min(max_loss, min_loss + 3 * scale)


def _set_alpha_axis(ax: Axes, alphas: FloatArray) -> FloatArray:
    """Make x logarithmic and return each alpha's position. 0 and inf lie beyond the others."""
    interior = alphas[(alphas > 0) & (alphas < np.inf)]
    lower, upper = (interior.min(), interior.max()) if len(interior) else (1.0, 1.0)
    step = max(3.0, (upper / lower) ** 0.25)
    ax.set_xscale("log")
    ax.set_xlabel("alpha (stronger penalty →)")
    if upper < 100 * lower:  # too few powers of ten
        ticks = np.unique([lower, upper] if len(interior) else [])
    else:
        exponents = np.arange(np.ceil(np.log10(lower)), np.floor(np.log10(upper)) + 1)
        ticks = 10 ** exponents[:: style.compute_stride(len(exponents), 4)]
    tick_labels = {float(tick): style.format_alpha(tick).replace(",000", "k") for tick in ticks}
    if (alphas == 0).any():
        tick_labels[lower / step] = "0"
    if (alphas == np.inf).any():
        tick_labels[upper * step] = "∞"
    ax.set_xticks(list(tick_labels), list(tick_labels.values()))
    ax.xaxis.set_minor_locator(ticker.NullLocator())
    return np.clip(alphas, lower / step, upper * step)


def draw_loss_history(history: FloatArray, *, label: str | None, ax: Axes | None) -> Axes:
    """Draw the objective at each iteration, in the next unused color."""
    ax = style.prepare_axes(ax)
    ax.plot(
        history,
        color=style.get_color(len(ax.lines)),
        marker="." if len(history) < 40 else "",
        label=style.format_label(label, 40) if label else None,
    )
    ax.set(xlabel="iteration", ylabel="loss + penalty")
    style.set_compact_ticks(ax.yaxis)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
    if label:
        style.add_legend(ax, loc="upper right")
    return ax


def draw_constraint_geometry(
    gram: FloatArray,
    least_squares_coef: FloatArray,
    *,
    radius: float,
    penalties: Sequence[str],
    column_names: Sequence[str],
    ax: Axes | None,
) -> Axes:
    """Draw the norm ball of each of `penalties` and the squared-error contour that touches it.

    `gram` is the correlation matrix of two columns. `penalties` are keys of `NORM_BALLS`.
    """
    angles = np.linspace(0, 2 * np.pi, BOUNDARY_SEGMENT_COUNT + 1)
    # Rounding makes the corners exact zeros, and adding 0.0 removes their sign.
    circle = np.column_stack([np.cos(angles), np.sin(angles)]).round(15) + 0.0
    unit_contour = circle @ np.linalg.inv(np.linalg.cholesky(gram))

    ax = style.prepare_axes(ax, (5.2, 5.2))
    max_distance = 0.0
    for penalty in penalties:
        order, color = NORM_BALLS[penalty]
        boundary = radius * circle / np.linalg.norm(circle, order, axis=1, keepdims=True)
        differences = boundary - least_squares_coef
        distances = np.sqrt(np.einsum("ij,jk,ik->i", differences, gram, differences))
        solution = boundary[distances.argmin()]
        contour = least_squares_coef + distances.min() * unit_contour
        max_distance = max(max_distance, distances.min())
        ax.fill(*boundary.T, facecolor=(color, 0.13), edgecolor=color)
        ax.plot(*contour.T, color=color, linewidth=1, linestyle="--")
        ax.plot(*solution, "o", color=color, zorder=4, label=_format_point(penalty, solution))
    for multiple in (0.3, 0.6, 1.4, 1.8):
        contour = least_squares_coef + multiple * max_distance * unit_contour
        ax.plot(*contour.T, color=LIGHT_GRAY, linewidth=0.8, zorder=0)
    label = _format_point("least squares", least_squares_coef)
    ax.plot(*least_squares_coef, "+", color=DARK_GRAY, markersize=9, label=label)

    _set_square_limits(
        ax, np.minimum(least_squares_coef, -radius), np.maximum(least_squares_coef, radius)
    )
    ax.axhline(0, color=GRAY, linewidth=0.6)
    ax.axvline(0, color=GRAY, linewidth=0.6)
    xlabel, ylabel = (
        f"{style.format_label(name, 20)}, standardized coefficient" for name in column_names
    )
    ax.set(xlabel=xlabel, ylabel=ylabel)
    style.set_compact_ticks(ax.xaxis, ax.yaxis)
    style.add_legend(ax, loc="best")
    return ax


def _format_point(name: str, point: FloatArray) -> str:
    x, y = point
    return f"{name}: ({x:.3g}, {y:.3g})"


def _set_square_limits(ax: Axes, lower: FloatArray, upper: FloatArray) -> None:
    x_center, y_center = (lower + upper) / 2
    half_width = 0.72 * (upper - lower).max()
    ax.set_xlim(x_center - half_width, x_center + half_width)
    ax.set_ylim(y_center - half_width, y_center + half_width)
    ax.set_aspect("equal")
