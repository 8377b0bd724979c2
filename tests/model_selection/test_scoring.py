"""Named scorings that Riata computes itself equal the scikit-learn scorers of the same name."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import get_scorer

import riata
from tests.support.datasets import create_multi_target, simulate_data
from tests.support.marks import ignore_grid_boundary

pytestmark = ignore_grid_boundary


@pytest.mark.parametrize("has_row_data", [False, True])
@pytest.mark.parametrize(
    ("family", "scoring"),
    [
        *[
            (family, scoring)
            for family in ("gaussian", "multi-target", "poisson", "huber:2")
            for scoring in ("r2", "neg_mean_squared_error")
        ],
        ("binomial", "accuracy"),
        ("binomial", "neg_log_loss"),
        ("binomial", "roc_auc"),
        ("multinomial", "accuracy"),
        ("multinomial", "neg_log_loss"),
    ],
)
def test_named_scoring_equals_the_scikit_learn_scorer(family, scoring, design, has_row_data):
    if family == "multi-target":
        family = "gaussian"
        X, y = simulate_data(design)
        y = create_multi_target(y)
    else:
        X, y = simulate_data(design, family)
    options = {"alphas": [np.inf, 0.1, 0.01], "l1_ratio": 0.5, "cv": 3}
    if has_row_data:
        rng = np.random.default_rng(0)
        options["sample_weight"] = rng.integers(0, 4, len(y))
        if family != "multinomial":
            options["offset"] = rng.normal(0, 0.3, len(y))
    actual = riata.cv_path(X, y, family, scoring=scoring, **options)
    expected = riata.cv_path(X, y, family, scoring=get_scorer(scoring), **options)
    assert actual.higher_is_better
    # scikit-learn computes log(1 - p) from p, which loses precision near p = 1.
    rtol = 1e-5 if scoring == "neg_log_loss" else 1e-8
    assert_allclose(actual.fold_scores, expected.fold_scores, rtol=rtol, atol=1e-10)
