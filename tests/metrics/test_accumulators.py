"""Each metric equals scikit-learn's, and merging over batches equals scoring all rows at once."""

import pickle
from functools import partial, reduce
from operator import add

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn import metrics

from riata.families import BINOMIAL, GAUSSIAN, MULTINOMIAL, get_family
from riata.metrics.accumulators import (
    AUC,
    MAX_ACCUMULATED_ROWS,
    Accuracy,
    Deviance,
    DSquared,
    LogLoss,
    MeanSquaredError,
    Predictions,
    RootMeanSquaredError,
    RSquared,
)
from tests.support.datasets import simulate_target

ROW_COUNT = 200
MODEL_COUNT = 3
BATCH_BOUNDARIES = [1, 3, 60, 61, 150]  # the rows are sorted, so some batches have a constant y
TWEEDIE_POWERS = {"poisson": 1, "gamma": 2, "tweedie:1.4": 1.4}


def simulate_predictions(case):
    """Return several models' predictions on rows sorted by y, and their expected responses."""
    rng = np.random.default_rng(0)
    latent_score = np.sort(rng.normal(0, 2, ROW_COUNT))
    weights = rng.uniform(0.1, 3, ROW_COUNT)
    eta = latent_score / 3 + rng.normal(0, 0.5, (MODEL_COUNT, ROW_COUNT))
    three_eta = eta[:, None] * [[-1], [0.1], [1]] + rng.normal(0, 0.5, (MODEL_COUNT, 3, ROW_COUNT))
    if case == "multi-target":
        y = np.column_stack([-latent_score, latent_score**2, 10 * latent_score])
        return Predictions(GAUSSIAN.for_targets(3), y, weights, three_eta), three_eta.mT
    y = simulate_target(latent_score, case, rng).astype(float)
    match case:
        case "gaussian":
            return Predictions(GAUSSIAN, y, weights, 9 * eta), 9 * eta
        case "binomial":
            eta = eta.round(1)  # produces tied scores
            return Predictions(BINOMIAL, y, weights, eta), expit(eta)
        case "multinomial":
            family = MULTINOMIAL.for_classes(3)
            return Predictions(family, y, weights, three_eta), softmax(three_eta.mT, axis=-1)
        case _:
            return Predictions(get_family(case), y, weights, eta), np.exp(eta)


def compute_accuracy(y, probabilities, sample_weight):
    labels = probabilities > 0.5 if probabilities.ndim == 1 else probabilities.argmax(axis=1)
    return metrics.accuracy_score(y, labels, sample_weight=sample_weight)


def compute_class_deviance(y, probabilities, sample_weight):
    return 2 * metrics.log_loss(y, probabilities, sample_weight=sample_weight)


def compute_summed_squared_error(y, predictions, sample_weight):
    errors = metrics.mean_squared_error(
        y, predictions, sample_weight=sample_weight, multioutput="raw_values"
    )
    return errors.sum()


def iter_metric_cases():
    """Yield the data, a metric and the scikit-learn function that it must equal."""
    for case in ("gaussian", "multi-target", "poisson"):
        yield case, MeanSquaredError(), metrics.mean_squared_error
        yield case, RSquared(), metrics.r2_score
    for case in ("gaussian", "multi-target"):
        yield case, Deviance(), compute_summed_squared_error
    for case in ("gaussian", "poisson"):
        yield case, RootMeanSquaredError(), metrics.root_mean_squared_error
    for case, power in TWEEDIE_POWERS.items():
        yield case, Deviance(), partial(metrics.mean_tweedie_deviance, power=power)
        yield case, DSquared(get_family(case)), partial(metrics.d2_tweedie_score, power=power)
    for case in ("binomial", "multinomial"):
        yield case, Deviance(), compute_class_deviance
        yield case, LogLoss(), metrics.log_loss
        yield case, Accuracy(), compute_accuracy
    yield "binomial", AUC(), metrics.roc_auc_score


parametrize_metrics = pytest.mark.parametrize(
    ("case", "metric", "reference"),
    [
        pytest.param(case, metric, reference, id=f"{case}-{type(metric).__name__}")
        for case, metric, reference in iter_metric_cases()
    ],
)


def accumulate_in_batches(metric, predictions):
    """Return the accumulator of each batch, after the pickling that a cluster applies."""
    family, y, weights, eta, _ = predictions
    accumulators = [
        metric.accumulate_predictions(Predictions(family, y[rows], weights[rows], eta[..., rows]))
        for rows in np.split(np.arange(len(y)), BATCH_BOUNDARIES)
    ]
    return pickle.loads(pickle.dumps(accumulators))


@parametrize_metrics
def test_metric_equals_scikit_learn(case, metric, reference):
    predictions, responses = simulate_predictions(case)
    expected = [
        reference(predictions.target, response, sample_weight=predictions.weight)
        for response in responses
    ]
    assert_allclose(metric.evaluate(predictions), expected, rtol=1e-10)


@parametrize_metrics
def test_merged_batches_equal_all_rows_in_any_order(case, metric, reference):
    predictions, _ = simulate_predictions(case)
    accumulators = accumulate_in_batches(metric, predictions)
    for ordered in accumulators, accumulators[::-1]:
        actual = metric.finalize(reduce(add, ordered))
        assert_allclose(actual, metric.evaluate(predictions), rtol=1e-10)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize(("row_count", "tolerance"), [(200, 1e-12), (200_000, 1e-5)])
def test_merged_auc_is_accurate_at_any_scale_of_the_scores(scale, row_count, tolerance):
    rng = np.random.default_rng(1)
    y = rng.integers(0, 2, row_count).astype(float)
    scores = scale * np.maximum(y + rng.normal(size=row_count), -0.5)  # has one frequent value
    accumulators = [
        AUC().accumulate_predictions(
            Predictions(BINOMIAL, y[rows], np.ones(len(rows)), scores[None, rows])
        )
        for rows in np.array_split(np.arange(row_count), 9)
    ]
    merged = reduce(add, accumulators)
    assert len(merged.by_model[0].scores) <= MAX_ACCUMULATED_ROWS
    assert_allclose(AUC().finalize(merged), metrics.roc_auc_score(y, scores), atol=tolerance)


def test_merged_r_squared_is_accurate_with_a_huge_mean():
    predictions, _ = simulate_predictions("gaussian")
    shifted = predictions._replace(
        target=predictions.target + 1e9, linear_predictors=predictions.linear_predictors + 1e9
    )
    merged = reduce(add, accumulate_in_batches(RSquared(), shifted))
    assert_allclose(RSquared().finalize(merged), RSquared().evaluate(predictions), atol=1e-6)


def test_auc_of_one_class_is_nan():
    predictions = Predictions(BINOMIAL, np.ones(3), np.ones(3), np.array([[0.0, 1.0, 2.0]]))
    assert np.isnan(AUC().evaluate(predictions)).all()


def test_r_squared_of_a_constant_target_is_nan_unless_forced_finite():
    y = np.full(3, 0.1)
    eta = np.array([y, y + 1])
    predictions = Predictions(GAUSSIAN, y, np.ones(3), eta)
    assert np.isnan(RSquared().evaluate(predictions)).all()
    assert RSquared(force_finite=True).evaluate(predictions).tolist() == [1, 0]


def test_log_loss_is_exact_for_extreme_predictors_unless_clipped():
    predictions = Predictions(BINOMIAL, np.array([0.0, 1.0]), np.ones(2), np.full((1, 2), 1000.0))
    assert LogLoss().evaluate(predictions) == pytest.approx([500])
    assert LogLoss(max_loss=30).evaluate(predictions) == pytest.approx([15])
