"""`stability` on data with a known support."""

import numpy as np
import pytest
import scipy.sparse
from scipy.special import softmax

import riata
from tests.support.assertions import raises_parameter_error
from tests.support.datasets import simulate_data


@pytest.mark.parametrize("noise_std", [0, 0.01])
def test_duplicate_columns_are_selected_alternately(noise_std):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 30))
    X[:, 1] = X[:, 0] + noise_std * rng.standard_normal(200)
    y = X[:, :3].sum(axis=1) + rng.standard_normal(200)
    lasso = riata.stability(riata.Lasso(0.3), X, y)
    assert [sorted(names) for names in lasso.rivals] == [["x0", "x1"]]
    assert lasso.frequency[:2].sum() == pytest.approx(1, abs=0.2)
    assert lasso.frequency[2] == 1
    assert lasso.frequency[3:].max() < 0.3
    elastic_net = riata.stability(riata.ElasticNet(0.6), scipy.sparse.csr_array(X), y)
    assert elastic_net.stable == ["x0", "x1", "x2"]
    assert elastic_net.rivals == []


def test_alpha_of_summed_loss_is_rescaled_for_subsamples():
    X, y = simulate_data(family="binomial", shape=(600, 8))
    max_alpha = 600 * riata.path(X, y, "binomial").alphas[0]
    model = riata.LogisticRegression(0.7 * max_alpha, l1_ratio=1)
    result = riata.stability(model, X, y)
    assert result.frequency.max() > 0.9
    assert np.array_equal(result.selected, model.fit(X, y).coef_[0] != 0)


def test_ridge_result_notes_that_frequencies_are_uninformative():
    result = riata.stability(riata.Ridge(), *simulate_data(), n_resamples=2)
    assert "uninformative" in result.notes[0]


def test_feature_is_selected_if_any_class_uses_it():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 6))
    probabilities = softmax(2 * X[:, :3], axis=1)
    codes = (rng.random((300, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    y = np.array(["a", "b", "c"])[codes]
    model = riata.LogisticRegression(15.0, l1_ratio=1)
    assert riata.stability(model, X, y, n_resamples=20).stable == ["x0", "x1", "x2"]


@pytest.mark.parametrize(
    ("parameter", "value"), [("fraction", 0), ("fraction", 1), ("threshold", 2), ("n_resamples", 1)]
)
def test_invalid_parameter_raises(parameter, value):
    with raises_parameter_error(parameter):
        riata.stability(riata.Lasso(), *simulate_data(), **{parameter: value})
