"""Data and assertions for the figure tests."""

import io
import itertools

from matplotlib.text import Text
from sklearn.datasets import load_diabetes

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)


def render_axes(ax):
    """Render the figure, which is when a missing glyph warns and invalid mathtext raises."""
    ax.figure.savefig(io.BytesIO(), dpi=100)
    return ax


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def assert_texts_are_legible(texts, figure):
    """Assert that the texts lie within the figure and do not overlap."""
    boxes = [Text.get_window_extent(text) for text in texts]  # without an annotation's arrow
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))
    assert all(figure.bbox.padded(1).contains(*corner) for box in boxes for corner in box.corners())
