"""Properties that hold on every random problem."""

import warnings
from copy import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import riata
from tests.support.datasets import get_estimator_factory
from tests.support.problems import generate_problem

# Rows of weight 0 may be far outside the range of the training rows.
pytestmark = pytest.mark.filterwarnings("ignore::riata.ExtrapolationWarning")

SEEDS = st.integers(0, 10**6)
ROW_OPTIONS = ("sample_weight", "offset", "strata")
COLUMN_OPTIONS = ("penalty_factor", "bounds", "feature_groups")


def generate_convex_problem(seed):
    """Return a convex problem with all columns penalized, so that it has a finite optimum."""
    problem = generate_problem(seed)
    if "penalty_factor" in problem.options:
        problem.options["penalty_factor"] = np.maximum(problem.options["penalty_factor"], 0.1)
    problem.options.pop("reweight", None)
    problem.options["tol"] = 1e-9
    return problem


def select_rows(problem, rows):
    options = {
        name: value[rows] if name in ROW_OPTIONS else value
        for name, value in problem.options.items()
    }
    return replace(problem, X=problem.X[rows], y=problem.y[rows], options=options)


def get_positive_weight_mask(problem):
    return problem.options.get("sample_weight", np.ones(len(problem.y))) > 0


def compute_fitted_values(problem, path):
    return path.predict(problem.X, problem.options.get("offset"), problem.options.get("strata"))


def compute_objective_values(problem, path):
    objective = problem.create_objective()
    points = zip(path.alphas, path.coef, path.intercept, strict=True)
    return [objective.compute_value(*point) for point in points]


def assert_same_fit(problem, transformed, rows=slice(None)):
    """Compare fitted values, which are unique even where coefficients are not.

    The rows of `transformed` are the `rows` of `problem`.
    """
    expected_path = problem.fit_path()
    actual_path = transformed.fit_path(alphas=expected_path.alphas)
    expected = compute_fitted_values(problem, expected_path)
    actual = compute_fitted_values(transformed, actual_path)
    if problem.family.startswith(("cox", "huber")):  # these losses are not strictly convex
        actual_values = compute_objective_values(transformed, actual_path)
        expected_values = compute_objective_values(problem, expected_path)
        assert expected_values == pytest.approx(actual_values, rel=1e-6, abs=1e-7)
        return
    has_weight = get_positive_weight_mask(transformed)
    expected = expected[rows][has_weight]
    atol = 1e-5 * np.abs(expected).max() + 1e-12
    assert_allclose(actual[has_weight], expected, rtol=1e-4, atol=atol)


@settings(max_examples=800)
@given(SEEDS)
def test_solutions_pass_the_reference_kkt_check(seed):
    generate_problem(seed).assert_solved()


@given(SEEDS)
def test_row_and_column_order_do_not_change_the_fit(seed):
    problem = generate_convex_problem(seed)
    rng = np.random.default_rng(seed)
    rows = rng.permutation(problem.X.shape[0])
    columns = rng.permutation(problem.X.shape[1])
    permuted = select_rows(problem, rows)
    permuted.X = permuted.X[:, columns]
    for name in permuted.options.keys() & COLUMN_OPTIONS:
        value = np.take(permuted.options[name], columns, axis=-1)
        permuted.options[name] = tuple(value) if name == "bounds" else value
    assert_same_fit(problem, permuted, rows)


@given(SEEDS)
def test_column_scale_does_not_change_the_fit(seed):
    problem = generate_convex_problem(seed)
    problem.options.pop("standardize", None)
    scales = 10 ** np.random.default_rng(seed).uniform(-12, 12, problem.X.shape[1])
    if not problem.options.get("fit_intercept", True):  # a constant column then has scale 1
        is_constant = np.ptp(problem.X[get_positive_weight_mask(problem)], axis=0) == 0
        scales[is_constant] = 1
    scaled = replace(problem, X=problem.X * scales, options=dict(problem.options))
    if "bounds" in scaled.options:
        scaled.options["bounds"] = tuple(bound / scales for bound in scaled.options["bounds"])
    assert_same_fit(problem, scaled)


@given(SEEDS)
def test_sparse_dense_and_frame_inputs_agree(seed):
    problem = generate_convex_problem(seed)
    assert_same_fit(problem, replace(problem, is_sparse=not problem.is_sparse))
    assert_same_fit(problem, replace(problem, X=pd.DataFrame(problem.X).add_prefix("c")))


@given(SEEDS)
def test_weights_equal_repeated_rows(seed):
    problem = generate_convex_problem(seed)
    if problem.family == "cox":
        problem.options["ties"] = "breslow"
    default_counts = np.random.default_rng(seed).integers(1, 4, len(problem.y))
    counts = problem.options.setdefault("sample_weight", default_counts).astype(int)
    rows = np.repeat(np.arange(len(counts)), counts)
    repeated = select_rows(problem, rows)
    del repeated.options["sample_weight"]
    assert_same_fit(problem, repeated, rows)
    assert_allclose(repeated.fit_path().alphas, problem.fit_path().alphas, rtol=1e-6)


@given(SEEDS)
def test_save_and_load_preserve_the_model(tmp_path_factory, seed):
    problem = generate_convex_problem(seed)
    options = problem.options
    row_data = {name: options.pop(name) for name in ROW_OPTIONS if name in options}
    if problem.family == "cox":
        options.pop("fit_intercept", None)
    X = pd.DataFrame(problem.X).add_prefix("c") if problem.is_sparse else problem.X
    create_estimator = get_estimator_factory(problem.family)
    model = create_estimator(0.05, l1_ratio=max(problem.l1_ratio, 0.01), **options)
    with warnings.catch_warnings(action="error"):
        model.fit(X, problem.y, **row_data)

    model_path = tmp_path_factory.getbasetemp() / "property.json"
    model.save(model_path)
    loaded = riata.load(model_path)

    offset = row_data.get("offset")
    assert_array_equal(
        loaded.fitted_model_.compute_linear_predictor(X, offset),
        model.fitted_model_.compute_linear_predictor(X, offset),
    )
    assert repr(loaded.summary()) == repr(model.summary())
    assert_array_equal(loaded.fit(X, problem.y, **row_data).coef_, model.coef_)


@pytest.mark.parametrize(
    "seed",
    [
        *(231, 580, 1294, 1332),  # rounding errors accumulate in the null space of the intercepts
        *(84, 683, 846, 2587),  # groups can cycle in and out of the active set
        *(650, 3930, 35811),  # bounds can block a group from entering or rotating
        *(5756, 6543, 14005, 31238, 32141, 33909, 40318),  # a log link has large rounding errors
        87792,  # a log link has small rounding errors
        57366,  # Huber outliers need the curvature floor
        40570,  # the warm start needs a column that is inactive at the previous alpha
        *(19098, 48052),  # an unpenalized column separates classes under a joint penalty
    ],
)
def test_regression_seeds(seed):
    generate_problem(seed).assert_solved()
