"""The suite `compare`: `riata.compare` against the same nested cross-validation in scikit-learn.

scikit-learn has two methods. A grid search over a pipeline learns nothing from its validation rows,
like Riata. Its CV estimators are far faster, but scale and encode before splitting. Both use their
default tolerance. A slow method is timed on some of the folds and alphas, and extrapolated.
"""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, cpu_count, delayed
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import riata
from benchmarks.datasets import load_ames, load_boston, load_matrix, simulate_matrix
from benchmarks.pipelines import create_pipeline
from benchmarks.problems import ALPHA_COUNT, load_matching
from benchmarks.results import Measurement
from benchmarks.timing import measure_seconds

OUTER_CV = KFold(10, shuffle=True, random_state=0)
INNER_CV = KFold(5, shuffle=True, random_state=0)
TIMEOUT_SECONDS = 4.0  # no further outer fold is started after this
LASSO_INDEX = 2  # among unpenalized, ridge, lasso and elastic net
LOADERS = {
    "boston": load_boston,
    "ames": load_ames,
    "riboflavin": partial(load_matrix, "riboflavin"),
}
GRID_SEARCH_ALPHA_STEPS = {"boston": 10, "ames": 25, "riboflavin": 25}


def load_dataset(name):
    """Return X, and y with unit variance, so that both libraries define the elastic net alike."""
    X, y = LOADERS[name]()
    return X, y / y.std()


def run_riata(X, y):
    return riata.compare(X, y, cv=OUTER_CV, inner_cv=INNER_CV, alphas=ALPHA_COUNT)


def add_preprocessing(X, model):
    if isinstance(X, pd.DataFrame):
        return create_pipeline(X, model)
    return make_pipeline(StandardScaler(), model)


def create_grid_searches(X, grids, alpha_step):
    models = linear_model.Ridge(), linear_model.Lasso(), linear_model.ElasticNet()
    return [
        GridSearchCV(
            add_preprocessing(X, model),
            {f"{type(model).__name__.lower()}__alpha": grid[alpha_step // 2 :: alpha_step]},
            cv=INNER_CV,
            scoring="neg_mean_squared_error",
        )
        for model, grid in zip(models, grids, strict=True)
    ]


def create_cv_estimators(X, grids):
    """Ridge uses its closed-form leave-one-out, which is faster than folds."""
    ridge_alphas, lasso_alphas, elastic_net_alphas = grids
    models = [
        linear_model.RidgeCV(ridge_alphas),
        linear_model.LassoCV(alphas=lasso_alphas, cv=INNER_CV),
        linear_model.ElasticNetCV(alphas=elastic_net_alphas, cv=INNER_CV),
    ]
    return [add_preprocessing(X, model) for model in models]


def score_fold(models, X, y, train, test):
    warnings.simplefilter("ignore")
    rows = X.iloc if isinstance(X, pd.DataFrame) else X
    fitted_models = (clone(model).fit(rows[train], y[train]) for model in models)
    return [np.mean((model.predict(rows[test]) - y[test]) ** 2) for model in fitted_models]


def measure_peer(models, X, y, pool):
    """Return the time for all outer folds, one on each core, and the scores of those that ran."""
    models = [add_preprocessing(X, linear_model.LinearRegression()), *models]
    folds = list(OUTER_CV.split(X))
    scores = []
    start = time.perf_counter()
    while len(scores) < len(folds) and time.perf_counter() - start < TIMEOUT_SECONDS:
        batch = folds[len(scores) : len(scores) + cpu_count()]
        scores += pool(delayed(score_fold)(models, X, y, *fold) for fold in batch)
    return (time.perf_counter() - start) * len(folds) / len(scores), np.array(scores)


def measure_dataset(name, X, y, pool):
    riata_scores = run_riata(X, y).fold_scores
    riata_seconds = measure_seconds(partial(run_riata, X, y))
    grids = [riata.path(X, y, l1_ratio=ratio, alphas=ALPHA_COUNT).alphas for ratio in (0, 1, 0.5)]
    grids[0] = grids[0] * len(y)  # scikit-learn's ridge penalizes the summed loss
    search_step = GRID_SEARCH_ALPHA_STEPS[name]
    for method, models, alpha_step in [
        ("CV estimators", create_cv_estimators(X, grids), 1),
        ("GridSearchCV", create_grid_searches(X, grids, search_step), search_step),
    ]:
        seconds, scores = measure_peer(models, X, y, pool)
        yield Measurement(
            "compare",
            name,
            "nested cross-validation",
            peer="sklearn",
            peer_setting=method,
            riata_seconds=riata_seconds,
            peer_seconds=seconds * alpha_step,
            speedup=seconds * alpha_step / riata_seconds,
            riata_error=riata_scores[: len(scores), LASSO_INDEX].mean(),
            peer_error=scores[:, LASSO_INDEX].mean(),
            note=f"peer timed on {len(scores)} folds and {ALPHA_COUNT // alpha_step} alphas",
        )


def run_suite(arguments):
    with Parallel(cpu_count()) as pool:
        measure_peer([], *simulate_matrix(100, 10), pool)  # starts the worker processes
        for name, (X, y) in load_matching(LOADERS, arguments.filter, load_dataset):
            yield from measure_dataset(name, X, y, pool)
