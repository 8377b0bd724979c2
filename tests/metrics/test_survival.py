"""The concordance index."""

from operator import add

import numpy as np
import pytest
from numpy.testing import assert_allclose

from riata.families import get_family
from riata.metrics.accumulators import Predictions
from riata.metrics.survival import Concordance, compute_concordance


def simulate_survival(row_count):
    """Return a target of times, events and strata, with risks and weights. All have ties."""
    rng = np.random.default_rng(row_count)
    time = rng.integers(0, 6, row_count)
    event = rng.random(row_count) < 0.7
    stratum = rng.integers(0, 2, row_count)
    target = np.column_stack([time, event, stratum]).astype(float)
    return target, rng.integers(0, 5, row_count).astype(float), rng.uniform(0.5, 2, row_count)


@pytest.mark.parametrize("row_count", [15, 16, 17, 200])
def test_concordance_equals_a_sum_over_all_pairs(row_count):
    target, risk, weights = simulate_survival(row_count)
    time, event, stratum = target.T
    survives_longer = np.less.outer(time, time) | (np.equal.outer(time, time) & (event == 0))
    is_comparable = survives_longer & np.equal.outer(stratum, stratum)
    pair_weights = np.outer(weights * event, weights) * is_comparable
    expected = np.average(np.sign(risk[:, None] - risk) / 2 + 0.5, weights=pair_weights)
    assert compute_concordance(target, risk, weights) == pytest.approx(expected, rel=1e-12)


def test_concordance_without_events_is_nan():
    target, risk, weights = simulate_survival(20)
    assert np.isnan(compute_concordance(target * [1, 0, 1], risk, weights))


def test_merged_concordance_counts_the_pairs_across_batches():
    target, risk, weights = simulate_survival(50)
    risks = np.array([risk, -risk])
    metric = Concordance()
    accumulators = [
        metric.accumulate_predictions(
            Predictions(get_family("cox"), target[rows], weights[rows], risks[:, rows])
        )
        for rows in (slice(20), slice(20, None))
    ]
    expected = compute_concordance(target, risk, weights)
    assert_allclose(metric.finalize(add(*accumulators)), [expected, 1 - expected])
