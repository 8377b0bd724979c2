"""Axes and fitted models for the figure tests."""

import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import riata
from tests.plot.support import X, y


@pytest.fixture
def ax():
    return Figure((4.4, 3.4), layout="constrained").add_subplot()


@pytest.fixture(scope="package")
def lasso():
    return riata.LassoCV(select="1se").fit(X, y)


@pytest.fixture(scope="package")
def logistic():
    return riata.LogisticRegression().fit(X, y > 140)


@pytest.fixture(autouse=True)
def assert_no_pyplot_figure_is_left_open():
    """A function that is given `ax`, or that raises, must create no pyplot figure."""
    figure_numbers = pyplot.get_fignums()
    yield
    assert pyplot.get_fignums() == figure_numbers
