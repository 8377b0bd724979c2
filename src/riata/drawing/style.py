"""Colors, axes, labels and PNG output that all figures share."""

import io
import math
from collections.abc import Callable, Sequence
from functools import cache

import matplotlib
import matplotlib.style
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.legend import Legend
lazy from matplotlib import pyplot

from riata.utils.formatting import escape_unprintable

# The Okabe-Ito palette, which is distinguishable with color blindness, and darker additions.
BLUE = "#0072b2"
ORANGE = "#d55e00"
GREEN = "#009e73"
PINK = "#cc79a7"
AMBER = "#e69f00"
PALETTE = (BLUE, ORANGE, GREEN, PINK, AMBER, "#56b4e9", "#5d3a9b", "#8c564b", "#6b7a00", "#333333")
DARK_GRAY = "#22272e"
GRAY = "#6b7480"
LIGHT_GRAY = "#d5d9de"

SMALL_FONT_SIZE = 9.0  # in points; the minimum for all text
MAX_LABEL_LENGTH = 26
LEGEND_ABOVE_AXES = frozendict(loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0.2)

# The minimum magnitude, the divisor and the suffix of a tick label, in descending order.
TICK_UNITS = ((1e12, 1, ""), (1e9, 1e9, "e9"), (1e6, 1e6, "M"), (1e4, 1e3, "k"))


def prepare_axes(ax: Axes | None, figure_size: tuple[float, float] = (6.4, 4.2)) -> Axes:
    """Return `ax` in the shared style. None creates a pyplot figure of `figure_size` inches."""
    if ax is None:
        ax = pyplot.figure(figsize=figure_size, layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[:].set_color(GRAY)
    ax.tick_params(labelsize=SMALL_FONT_SIZE, color=GRAY)
    return ax


def render_png(draw: Callable[[Axes], object], figure_size: tuple[float, float], dpi: int) -> bytes:
    """Call `draw` on new axes, without pyplot, and return the figure as a PNG file.

    Matplotlib's default style replaces the user's, except for the fonts, which the feature names
    may require.
    """
    fonts = {key: matplotlib.rcParams[key] for key in ("font.family", "font.sans-serif")}
    buffer = io.BytesIO()
    with matplotlib.style.context(["default", fonts]):
        figure = Figure(figure_size, layout="constrained")
        draw(figure.add_subplot())
        figure.savefig(buffer, format="png", dpi=dpi, metadata={"Software": None})
    return buffer.getvalue()


def get_color(index: int) -> str:
    """Return the color of series number `index`. The palette repeats."""
    return PALETTE[index % len(PALETTE)]


def add_legend(ax: Axes, **options: object) -> Legend:
    """Add a legend that is readable on top of data. `options` are those of `Axes.legend`."""
    defaults = {
        "fontsize": SMALL_FONT_SIZE,
        "edgecolor": "none",
        "framealpha": 0.85,
        "handlelength": 1.6,
    }
    return ax.legend(**defaults | options)


def add_cell_text(ax: Axes, row: int, column: int, text: str, *, is_dark: bool) -> None:
    """Write `text` in one cell of a heat map, in a color that contrasts with the cell."""
    color = "white" if is_dark else DARK_GRAY
    ax.text(column, row, text, ha="center", va="center", size=SMALL_FONT_SIZE, color=color)


def compute_stride(count: int, max_count: int) -> int:
    """Return the smallest slice step that selects at most `max_count` of `count` items."""
    return max(math.ceil(count / max_count), 1)


def format_label(name: object, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Return `name` in at most `max_length` characters, escaped for Matplotlib.

    A long name is shortened in the middle, since the levels of one column differ at the end.
    A character that the fonts lack is replaced by its escape sequence.
    """
    code_points = _get_code_points(tuple(font_manager.FontProperties().get_family()))
    tokens = [
        char if ord(char) in code_points else ascii(char)[1:-1]
        for char in escape_unprintable(str(name))
    ]
    if sum(map(len, tokens)) > max_length:
        prefix = _take_prefix(tokens, (max_length - 1) // 2)
        reversed_suffix = _take_prefix(tokens[::-1], max_length - 1 - sum(map(len, prefix)))
        tokens = [*prefix, "…", *reversed(reversed_suffix)]
    text = "".join(tokens)
    if matplotlib.rcParams["text.parse_math"]:
        text = text.replace("$", r"\$")
    # A legend omits a label that starts with an underscore.
    return f" {text}" if text.startswith("_") else text


def _take_prefix(tokens: list[str], max_length: int) -> list[str]:
    """Return the leading tokens whose total length is at most `max_length`."""
    length = 0
    for index, token in enumerate(tokens):
        length += len(token)
        if length > max_length:
            return tokens[:index]
    return tokens


@cache
def _get_code_points(font_families: tuple[str, ...]) -> frozenset[int]:
    """Return the code points for which any of `font_families` has a glyph."""
    paths = (
        font_manager.findfont(font_manager.FontProperties(family=[family]))
        for family in font_families
    )
    return frozenset(code for path in paths for code in font_manager.get_font(path).get_charmap())


def format_coefficient_label(
    index: int,
    feature_names: Sequence[str],
    output_names: Sequence[object] | None,
    max_length: int = MAX_LABEL_LENGTH,
) -> str:
    """Return the label of element `index` of a flattened (outputs, features) array."""
    if output_names is None:
        return format_label(feature_names[index], max_length)
    output_index, feature_index = divmod(index, len(feature_names))
    feature = format_label(feature_names[feature_index], max_length - 6)
    return f"{feature} → {format_label(output_names[output_index], 10)}"


def format_coefficient_title(*, standardized: bool) -> str:
    """Return the title of an axis of coefficients."""
    return "standardized coefficient" if standardized else "coefficient"


def format_alpha(alpha: float) -> str:
    """Format `alpha` with three significant digits: 0.0123, 4,470, 2.5e-5 or ∞."""
    text = f"{alpha:.3g}"
    if 1e3 <= abs(float(text)) < 1e6:
        return f"{float(text):,.0f}"
    return text.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-").replace("inf", "∞")


def set_compact_ticks(*axes: Axis) -> None:
    """Limit each axis to the few short ticks that fit a narrow figure: 250k for 250000."""
    for axis in axes:
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(lambda value, _: _format_tick(value))


def _format_tick(value: float) -> str:
    for minimum, divisor, suffix in TICK_UNITS:
        if abs(value) >= minimum:
            return f"{value / divisor:.10g}{suffix}"
    return f"{value:z.10g}"
