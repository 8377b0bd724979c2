"""Several targets, fitted independently or with a joint penalty."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import MultiTaskElasticNet
from sklearn.model_selection import KFold

import riata
from tests.support.assertions import assert_report_is_complete
from tests.support.datasets import create_multi_target, simulate_data
from tests.support.marks import ignore_grid_boundary, parametrize_l1_ratio
from tests.support.reference import assert_optimal, to_dense


@pytest.mark.parametrize("alpha", [0, 0.3])
@pytest.mark.parametrize("estimator_class", [riata.Ridge, riata.Lasso, riata.ElasticNet])
def test_targets_are_independent_by_default(design, estimator_class, alpha):
    X, y = simulate_data(design)
    Y = create_multi_target(y)
    weights, offset = np.random.default_rng(0).random((2, len(y)))

    def fit_and_predict(target):
        return estimator_class(alpha, tol=1e-9).fit(X, target, weights, offset).predict(X, offset)

    assert_allclose(fit_and_predict(Y).T, [fit_and_predict(target) for target in Y.T], atol=1e-5)


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_joint_penalty_matches_scikit_learn(design, l1_ratio):
    X, y = simulate_data(design)
    Y = create_multi_target(y)
    model = riata.ElasticNet(2.0, l1_ratio=l1_ratio, joint=True, standardize=False, tol=1e-9)
    reference = MultiTaskElasticNet(2.0, l1_ratio=l1_ratio, tol=1e-14, max_iter=10**5)
    assert_allclose(model.fit(X, Y).coef_, reference.fit(to_dense(X), Y).coef_, atol=1e-6)


@parametrize_l1_ratio
@pytest.mark.parametrize("family", ["gaussian", "multinomial"])
def test_joint_penalty_selects_the_same_features_for_all_outputs(family, design, l1_ratio):
    X, y = simulate_data(design, family)
    if family == "gaussian":
        y = create_multi_target(y)
    path = riata.path(X, y, family, l1_ratio=l1_ratio, alphas=10, joint=True)
    assert_optimal(path, X, y, joint=True)
    assert_array_equal(path.coef.any(axis=1), path.coef.all(axis=1))


@pytest.mark.parametrize("joint", [False, True])
def test_cross_validation_persistence_and_report(joint, tmp_path):
    X, y = simulate_data()
    Y = pd.DataFrame(create_multi_target(y), columns=["a", "b", "c"])
    splitter = KFold(3)
    model = riata.LassoCV(alphas=10, cv=splitter, joint=joint).fit(X, Y)

    train, test = next(splitter.split(X))
    path = riata.path(X[train], Y.iloc[train], alphas=model.cv_path_.alphas, joint=joint)
    errors = (path.predict(X[test]) - Y.to_numpy()[test, None]) ** 2
    assert_allclose(model.cv_path_.fold_scores[0], errors.sum(axis=2).mean(axis=0))

    model.save(tmp_path / "model.json")
    loaded = riata.load(tmp_path / "model.json")
    assert list(loaded.summary().intercept) == ["a", "b", "c"]
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert_report_is_complete(riata.report(loaded, X, Y, tmp_path / "report.html").read_text())


@ignore_grid_boundary
def test_independent_targets_have_separate_degrees_of_freedom_and_relaxed_fits():
    X, y = simulate_data()
    Y = create_multi_target(y)

    def search(target, **options):
        return riata.cv_path(X, target, alphas=[0.3], l1_ratio=0.5, reweight="adaptive", **options)

    def compute_degrees_of_freedom(target):
        bic = search(target, select="bic").mean_score
        aic = search(target, select="aic").mean_score
        return (bic - aic) / (np.log(target.size) - 2)

    def compute_relaxed_coef(target):
        return search(target, relax=True).by_blend[0.5].path.coef[0]

    assert compute_degrees_of_freedom(Y) == pytest.approx(sum(map(compute_degrees_of_freedom, Y.T)))
    assert_allclose(compute_relaxed_coef(Y), list(map(compute_relaxed_coef, Y.T)), atol=1e-7)
