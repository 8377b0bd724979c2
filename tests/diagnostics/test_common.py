"""Behaviour that `diagnose`, `bias_variance` and `stability` share."""

import pickle
from functools import partial

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression

import riata
from riata.diagnostics import format_conjunction, format_table
from riata.utils.exceptions import IdentifierColumnWarning
from tests.support.assertions import raises_data_error
from tests.support.datasets import get_estimator_factory, simulate_data, simulate_frame

DIAGNOSTICS = {
    "diagnose": partial(riata.diagnose, cv=3),
    "bias_variance": partial(riata.bias_variance, n_resamples=12, alphas=5),
    "stability": partial(riata.stability, n_resamples=12),
}


@pytest.fixture(params=DIAGNOSTICS)
def run_diagnostic(request):
    return DIAGNOSTICS[request.param]


def get_values(result):
    """Return the main array of a result."""
    names = ("held_out_curve", "total", "frequency")
    return next(getattr(result, name) for name in names if hasattr(result, name))


def create_cv_estimator(family):
    return get_estimator_factory(family, cv=True)(l1_ratio=0.9, cv=3, alphas=12)


def test_result_depends_on_seed_but_not_on_n_jobs_or_prior_fit(run_diagnostic, family):
    X, y = simulate_frame(family)
    model = create_cv_estimator(family)
    pickled_model = pickle.dumps(model)
    expected = get_values(run_diagnostic(model, X, y, n_jobs=1))
    assert pickle.dumps(model) == pickled_model
    assert np.array_equal(get_values(run_diagnostic(model, X, y, n_jobs=3)), expected)
    assert np.allclose(get_values(run_diagnostic(model.fit(X, y), X, y)), expected)
    assert not np.array_equal(get_values(run_diagnostic(model, X, y, random_state=1)), expected)


def test_result_can_be_pickled_printed_and_plotted(run_diagnostic, family):
    result = run_diagnostic(create_cv_estimator(family), *simulate_frame(family))
    assert repr(pickle.loads(pickle.dumps(result))) == str(result)
    ax = Figure().add_subplot()
    assert result.plot(ax=ax) is ax
    ax.figure.draw_without_rendering()


def test_sparse_input_matches_dense_input(run_diagnostic, family):
    X, y = simulate_data("sparse wide", family)
    model = get_estimator_factory(family)(l1_ratio=0.5)
    expected = get_values(run_diagnostic(model, X.toarray(), y))
    assert np.allclose(get_values(run_diagnostic(model, X, y)), expected, rtol=1e-3)


def test_offset_is_added_to_predictions(run_diagnostic):
    X, y = simulate_data()
    offset = np.linspace(0, 50, len(y))
    model = riata.Lasso(0.3)
    expected = get_values(run_diagnostic(model, X, y))
    assert np.allclose(get_values(run_diagnostic(model, X, y + offset, offset=offset)), expected)


def test_rows_of_zero_weight_are_ignored(run_diagnostic):
    X, y = simulate_data()
    weight = np.arange(len(y)) % 4
    model = riata.Lasso(0.3)
    expected = get_values(run_diagnostic(model, X, y, sample_weight=weight))
    corrupted = run_diagnostic(model, X, np.where(weight, y, 1e6), sample_weight=weight)
    assert np.allclose(get_values(corrupted), expected)


def test_warning_is_issued_once_for_all_refits(run_diagnostic):
    X, y = simulate_frame()
    X["id"] = [f"r{index}" for index in X.index]
    with pytest.warns(IdentifierColumnWarning) as caught:
        run_diagnostic(riata.LassoCV(alphas=[5.0, 4.0]), X, y)
    assert [warning.message.columns for warning in caught] == [["id"]]


def test_class_with_two_rows_is_supported(run_diagnostic):
    X, _ = simulate_data(shape=(40, 4))
    result = run_diagnostic(create_cv_estimator("binomial"), X, np.arange(40) < 2)
    assert np.isfinite(get_values(result)).all()


def test_tiny_and_constant_data_give_finite_results(run_diagnostic):
    X, y = simulate_data(shape=(6, 4))
    assert np.isfinite(get_values(run_diagnostic(riata.LassoCV(), X, y))).all()
    assert np.isfinite(get_values(run_diagnostic(riata.Ridge(), X, np.ones(6)))).all()
    assert np.isfinite(get_values(run_diagnostic(riata.Ridge(), np.ones((6, 2)), y))).all()


def test_fewer_than_five_rows_raise(run_diagnostic):
    with raises_data_error(argument="X", match="at least 5 rows"):
        run_diagnostic(riata.Ridge(), *simulate_data(shape=(3, 4)))


def test_single_group_raises(run_diagnostic):
    X, y = simulate_data()
    with raises_data_error(argument="groups"):
        run_diagnostic(riata.Ridge(), X, y, groups=np.zeros(len(y)))


def test_foreign_estimator_raises(run_diagnostic):
    with pytest.raises(TypeError, match="Riata estimator"):
        run_diagnostic(LinearRegression(), *simulate_data())


def test_nan_error_has_position_in_original_rows(run_diagnostic):
    X, y = simulate_data()
    X[7, 2] = np.nan
    with raises_data_error(argument="X", row=7, match="NaN at row 7, column 2"):
        run_diagnostic(riata.Ridge(), X, y)


def test_format_conjunction():
    names = ["a", "b", "c"]
    texts = [format_conjunction(names[:count]) for count in (1, 2, 3)]
    assert texts == ["a", "a and b", "a, b and c"]


def test_format_table_aligns_columns_and_escapes_control_characters():
    lines = format_table(["name", "value"], [["a\n", "1"], ["longer", "22"]])
    assert lines == ["name    value", "a\\n         1", "longer     22"]
