"""Labels, tick formats and PNG output."""

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

from riata.drawing import style
from tests.support.processes import run_python


def test_long_label_keeps_prefix_and_suffix():
    assert style.format_label("Neighborhood=Northridge_Heights", 20) == "Neighborh…ge_Heights"


def test_label_escapes_mathtext_and_missing_glyphs():
    assert style.format_label("$5 价") == r"\$5 \u4ef7"


def test_label_with_leading_underscore_appears_in_legend():
    ax = Figure().add_subplot()
    ax.plot([0, 1], label=style.format_label("_first"))
    assert [text.get_text() for text in style.add_legend(ax).get_texts()] == [" _first"]


def test_coefficient_label_names_feature_and_output():
    assert style.format_coefficient_label(1, ["a", "b"], None) == "b"
    assert style.format_coefficient_label(2, ["a", "b"], ["low", "high"]) == "a → high"


@pytest.mark.parametrize(
    ("alpha", "expected"),
    [(0.012345, "0.0123"), (4471.0, "4,470"), (2.5e-5, "2.5e-5"), (3e7, "3e7"), (np.inf, "∞")],
)
def test_alpha_has_three_significant_digits(alpha, expected):
    assert style.format_alpha(alpha) == expected


@pytest.mark.parametrize(
    ("value", "expected"), [(-0.0, "0"), (2500, "2500"), (250_000, "250k"), (-3e6, "-3M")]
)
def test_compact_ticks_use_suffixes(value, expected):
    axis = Figure().add_subplot().xaxis
    style.set_compact_ticks(axis)
    assert axis.get_major_formatter()(value) == expected


def test_png_is_independent_of_user_style():
    def render_line():
        return style.render_png(lambda ax: ax.plot([0, 1]), (2, 2), dpi=50)

    expected = render_line()
    with matplotlib.rc_context({"axes.facecolor": "black", "savefig.bbox": "tight"}):
        assert render_line() == expected


def test_fit_does_not_import_matplotlib(tmp_path):
    script = (
        "import sys, riata\n"
        "X, y = [[0.0], [1.0], [2.0], [4.0]], [0.0, 1.0, 2.0, 3.0]\n"
        "print(riata.RidgeCV(cv=2).fit(X, y).cv_path_.path, riata.collinearity(X))\n"
        "assert 'matplotlib' not in sys.modules\n"
    )
    run_python(script, tmp_path)
