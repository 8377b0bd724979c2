"""Nested resampling against plain loops over new estimators."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import KFold, PredefinedSplit

import riata
from riata.data.in_memory import InMemoryDataset
from riata.estimators.base import create_specs
from riata.model_selection.resampling import Resampler, create_refitter
from riata.utils.parallel import Executor
from tests.support.assertions import raises_parameter_error
from tests.support.datasets import simulate_data, simulate_frame

pytestmark = pytest.mark.filterwarnings("ignore::riata.UnseenLevelWarning")


def create_resampler(model, X, y, groups=None, **row_data):
    spec, search = create_specs(model)
    dataset = InMemoryDataset.from_inputs(X, y, spec, **row_data)
    return Resampler.from_dataset(dataset, groups, "test"), create_refitter(search, default_seed=0)


def predict_mean(model, X, **options):
    if hasattr(model, "predict_proba"):
        probabilities = model.predict_proba(X, **options)
        return probabilities[:, 1:] if len(model.classes_) == 2 else probabilities
    return model.predict(X, **options)[:, None]


@pytest.mark.parametrize(
    ("family", "model"),
    [
        ("gaussian", riata.Lasso(0.1, degree=2)),
        ("gaussian", riata.ElasticNetCV(cv=3, alphas=10, l1_ratio=[0.2, 1], select="1se")),
        ("gaussian", riata.LassoCV(cv=3, alphas=10, relax=True)),
        ("gaussian", riata.LassoCV(alphas=10, select="bic")),
        ("gaussian", riata.RidgeCV(cv=KFold(3), alphas=6, scoring="neg_median_absolute_error")),
        ("binomial", riata.LogisticRegressionCV(cv=3, alphas=8, class_weight="balanced")),
        ("multinomial", riata.LogisticRegression(2.0, l1_ratio=0.5)),
        ("poisson", riata.GLMCV(cv=3, alphas=8)),
    ],
)
def test_outer_fold_predictions_match_plain_loop(family, model):
    X, y = simulate_frame(family)
    rng = np.random.default_rng(0)
    weight = rng.uniform(0.5, 2, len(y))
    offset = rng.normal(0, 0.2, len(y)) if family != "multinomial" else None
    resampler, refitter = create_resampler(model, X, y, sample_weight=weight, offset=offset)

    def predict_fold(subset, held_out_rows, executor):
        refit = refitter.fit(subset, executor)
        return refit.penalty, subset.predict_mean(refit.solution, held_out_rows)[0]

    results = resampler.map_outer_folds(
        predict_fold,
        resampler.create_outer_folds(KFold(3), seed=0),
        solutions_per_fold=refitter.solution_count,
    )
    for (train, test), (penalty, predictions) in zip(KFold(3).split(X), results, strict=True):
        train_offset = None if offset is None else offset[train]
        test_offset = None if offset is None else offset[test]
        expected = clone(model).fit(X.iloc[train], y[train], weight[train], train_offset)
        assert penalty.alpha == pytest.approx(expected.alpha_)
        assert penalty.l1_ratio == expected.l1_ratio_
        expected_predictions = predict_mean(expected, X.iloc[test], offset=test_offset)
        np.testing.assert_allclose(predictions, expected_predictions, rtol=1e-4, atol=1e-6)


def test_bootstrap_refit_matches_fit_on_repeated_rows():
    X, y = simulate_data()
    model = riata.Ridge(5.0)
    resampler, refitter = create_resampler(model, X, y)
    counts = resampler.draw_bootstrap(np.random.default_rng(0))
    subset = resampler.create_subset(counts, "a resample")
    with Executor(1) as executor:
        solution = refitter.fit(subset, executor).solution
    rows = np.repeat(np.arange(len(y)), counts.astype(int))
    assert len(rows) == len(y)
    expected = model.fit(X[rows], y[rows]).coef_
    np.testing.assert_allclose(solution.to_dense(X.shape[1])[0], expected, rtol=1e-6)


def test_samples_keep_groups_whole_and_contain_every_class():
    X, _ = simulate_data(shape=(60, 4))
    y = np.arange(60) == 7
    resampler, _ = create_resampler(riata.LogisticRegression(), X, y, groups=np.arange(60) // 3)
    rng = np.random.default_rng(0)
    for _ in range(10):
        for counts in (resampler.draw_subsample(0.3, rng), resampler.draw_bootstrap(rng)):
            assert counts[7] == 1
            assert not np.ptp(counts.reshape(-1, 3), axis=1).any()


def test_outer_folds_omit_rows_of_zero_weight():
    X, y = simulate_data(shape=(12, 4))
    weight = np.array([0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1])
    resampler, _ = create_resampler(riata.Ridge(), X, y, sample_weight=weight)
    folds = resampler.create_outer_folds(KFold(3), seed=0)
    assert [fold.held_out_rows.tolist() for fold in folds] == [[5, 6, 7], [8, 9, 10, 11]]
    with raises_parameter_error("cv"):
        resampler.create_outer_folds([(np.arange(8), np.arange(8, 12))], seed=0)


def test_predefined_inner_folds_refer_to_original_rows():
    X, y = simulate_data(shape=(12, 4))
    resampler, _ = create_resampler(riata.Ridge(), X, y)
    subset = resampler.create_subset(np.arange(12) >= 5, "a subset")
    folds = subset.create_inner_folds(PredefinedSplit(np.arange(12) // 4), random_state=0)
    held_out_rows = [subset.rows[folds.get_held_out_rows(fold)] for fold in range(folds.count)]
    assert [rows.tolist() for rows in held_out_rows] == [[5, 6, 7], [8, 9, 10, 11]]


def test_refitter_does_not_advance_generator_of_estimator():
    rng = np.random.default_rng(0)
    state = rng.bit_generator.state
    _, search = create_specs(riata.LassoCV(random_state=rng))
    assert isinstance(create_refitter(search, default_seed=0).search.random_state, int)
    assert rng.bit_generator.state == state
