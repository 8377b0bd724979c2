"""The statistics that the prediction figures compute from arrays."""

import numpy as np
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import confusion_matrix

from riata.drawing import predictions


def test_confusion_matrix_equals_scikit_learn():
    rng = np.random.default_rng(0)
    class_indices = rng.integers(3, size=200)
    probabilities = rng.dirichlet(np.ones(3), size=200)
    weight = rng.uniform(0.5, 2, size=200)
    ax = predictions.draw_confusion_matrix(
        class_indices, probabilities, weight, classes=np.arange(3), ax=Figure().add_subplot()
    )
    expected = confusion_matrix(
        class_indices, probabilities.argmax(axis=1), sample_weight=weight, normalize="true"
    )
    assert_allclose(ax.images[0].get_array(), expected)


def test_survival_curve_equals_scipy_kaplan_meier():
    rng = np.random.default_rng(0)
    time = rng.integers(1, 15, size=80).astype(float)
    event = (rng.random(80) < 0.7).astype(float)
    ax = predictions.draw_survival_curves(
        time, event, risk=np.zeros(80), weight=np.ones(80), ax=Figure().add_subplot()
    )
    [line] = ax.lines
    expected = stats.ecdf(stats.CensoredData.right_censored(time, event == 0)).sf
    assert_allclose(line.get_ydata(), expected.evaluate(line.get_xdata()))


def test_calibration_interval_equals_scipy_wilson_interval():
    class_indices = np.repeat([0, 1], [28, 12])
    ax = predictions.draw_calibration_curve(
        class_indices,
        np.full((40, 2), 0.5),
        np.ones(40),
        classes=np.arange(2),
        max_bin_count=1,
        ax=Figure().add_subplot(),
    )
    [segment] = ax.collections[0].get_segments()
    expected = stats.binomtest(12, 40).proportion_ci(method="wilson")
    assert_allclose(segment[:, 1], expected, atol=1e-4)
