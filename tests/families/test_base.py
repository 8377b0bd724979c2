"""Each family's link, variance function and derivatives agree with closed forms and each other."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from riata.families import MULTINOMIAL, get_family
from tests.support.assertions import raises_data_error

FAMILIES = [
    "gaussian",
    "huber:50",
    "binomial",
    "poisson",
    "gamma",
    "tweedie:1.3",
    "negative-binomial:2",
]
ROW_COUNT = 30
PREDICTOR = np.linspace(-2, 2, ROW_COUNT)
WEIGHT = np.random.default_rng(0).dirichlet(np.full(ROW_COUNT, 5))
EXP_PREDICTOR = np.exp(PREDICTOR)
PROBABILITY = 1 / (1 + np.exp(-PREDICTOR))


def simulate_target(family):
    rng = np.random.default_rng(1)
    if family.is_survival:
        return rng.integers(0, [8, 2, 2], (ROW_COUNT, 3)).astype(float)
    if family.is_classification:
        return rng.integers(0, max(family.n_outputs, 2), ROW_COUNT).astype(float)
    return rng.gamma(2, size=ROW_COUNT)


@pytest.mark.parametrize(
    ("name", "mean", "variance"),
    [
        ("gaussian", PREDICTOR, np.ones(ROW_COUNT)),
        ("huber", PREDICTOR, np.ones(ROW_COUNT)),
        ("binomial", PROBABILITY, PROBABILITY * (1 - PROBABILITY)),
        ("poisson", EXP_PREDICTOR, EXP_PREDICTOR),
        ("gamma", EXP_PREDICTOR, EXP_PREDICTOR**2),
        ("tweedie:1.3", EXP_PREDICTOR, np.exp(1.3 * PREDICTOR)),
        ("negative-binomial:2", EXP_PREDICTOR, EXP_PREDICTOR + EXP_PREDICTOR**2 / 2),
        ("cox", EXP_PREDICTOR, EXP_PREDICTOR),
    ],
)
def test_inverse_link_and_variance_equal_closed_forms(name, mean, variance):
    family = get_family(name)
    assert_allclose(family.apply_inverse_link(PREDICTOR), mean)
    assert_allclose(family.compute_variance(mean), variance)


def test_softmax_of_two_classes_equals_the_logistic_function():
    scores = np.column_stack([np.full(ROW_COUNT, 900), 900 + PREDICTOR])
    probabilities = MULTINOMIAL.for_classes(2).apply_inverse_link(scores)
    assert_allclose(probabilities, np.column_stack([1 - PROBABILITY, PROBABILITY]))


def test_kernel_residuals_equal_the_quasi_score(family):
    """The residual of a GLM is weight * (y - mean) * d(mean)/d(predictor) / variance."""
    family = get_family(family)
    target = simulate_target(family)
    mean = family.apply_inverse_link(PREDICTOR)
    step = 1e-6
    above, below = (family.apply_inverse_link(PREDICTOR + shift) for shift in (step, -step))
    expected = WEIGHT * (target - mean) * (above - below) / (2 * step)
    residuals = family.evaluate_loss(target, WEIGHT, PREDICTOR[None]).residuals
    assert_allclose(residuals, expected / family.compute_variance(mean), rtol=1e-7)


@pytest.mark.parametrize(
    "family", [*map(get_family, [*FAMILIES, "cox"]), MULTINOMIAL.for_classes(3)], ids=repr
)
def test_gradient_and_hessian_equal_finite_differences(family):
    target = simulate_target(family)
    shape = (family.n_outputs, ROW_COUNT) if family.n_outputs > 1 else (ROW_COUNT,)
    predictor, direction = np.random.default_rng(2).standard_normal((2, *shape))
    step = 1e-5
    above = family.evaluate_loss(target, WEIGHT, (predictor + step * direction)[None])
    below = family.evaluate_loss(target, WEIGHT, (predictor - step * direction)[None])

    residuals = family.evaluate_loss(target, WEIGHT, predictor[None]).residuals
    slope = (above.losses - below.losses) / (2 * step)
    assert_allclose(-np.vdot(residuals, direction), slope, rtol=1e-6)
    rows = family.evaluate_hessian(target, WEIGHT, predictor)
    [products] = family.apply_hessian(rows, direction.reshape(1, -1))
    assert_allclose(products, (below.residuals - above.residuals).ravel() / (2 * step), atol=1e-8)


def test_null_model_residuals_sum_to_zero(family):
    family = get_family(family)
    target = simulate_target(family)
    offset = np.zeros(ROW_COUNT) if family.has_identity_link else PREDICTOR
    null_model = family.fit_null_model(target, WEIGHT, offset, fit_intercept=True)
    [loss], residuals = family.evaluate_loss(target, WEIGHT, (offset + null_model.intercept)[None])
    assert abs(residuals.sum()) < 1e-12
    assert loss == pytest.approx(null_model.loss)


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("poisson", [0, 1, -1]),
        ("gamma", [1, 1, 0]),
        ("tweedie:2", [1, 1, 0]),
        ("cox", [[1, 1, 0], [1, 0, 0], [1, 2, 0]]),
        ("cox", [[1, 1, 0], [0, 0, 0], [-1, 1, 0]]),
    ],
)
def test_validate_target_reports_the_first_invalid_row(name, target):
    family = get_family(name)
    target = np.array(target, float)
    family.validate_target(target[:2])
    with raises_data_error(argument="y", row=2) as exception_info:
        family.validate_target(target)
    error = pickle.loads(pickle.dumps(exception_info.value))  # as from a Dask worker
    assert error.value == (target[2] if error.column is None else target[2, error.column])
    assert error.requirement.startswith("must")


@pytest.mark.parametrize(
    ("name", "target"), [("poisson", [0, 0.5]), ("cox", [[3, 0, 0], [2, 1, 0]])]
)
def test_rows_without_a_weighted_event_are_rejected(name, target):
    family = get_family(name)
    target = np.array(target, float)
    assert family.get_stratification_labels(target).tolist() == [0, 1]
    family.validate_training_rows(target, np.array([0.0, 1.0]), "the data")
    with raises_data_error(argument="y"):
        family.validate_training_rows(target, np.array([1.0, 0.0]), "the data")
    with raises_data_error(argument="y"):
        family.validate_label_weights(np.array([1.0]), "the data")
