"""The suite `frames`: large data frames, against a leak-free scikit-learn pipeline."""

from functools import partial

import numpy as np
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV, KFold

import riata
from benchmarks.datasets import load_ames, simulate_large_frame
from benchmarks.pipelines import MAX_DENSE_ROW_COUNT, create_pipeline
from benchmarks.problems import load_matching
from benchmarks.results import DEFAULT_TOLERANCE, Measurement
from benchmarks.timing import measure_seconds

FRAMES = {"ames": load_ames, "a million rows": simulate_large_frame}
LARGE_LASSO_MAX_ITER = 30  # convergence would take minutes
MAX_SCORE_DIFFERENCE = 1e-3


def create_model_pairs(frame, y):
    """Return Riata's model, scikit-learn's and the target of each task, at a tuned alpha."""
    labels = y > np.median(y)
    lasso_alpha = riata.LassoCV(cv=3).fit(frame, y).alpha_
    ridge_alpha = riata.RidgeCV(cv=3, alphas=20).fit(frame, y).alpha_
    logistic_alpha = riata.LogisticRegressionCV(cv=3, alphas=12).fit(frame, labels).alpha_
    if len(y) > MAX_DENSE_ROW_COUNT:
        peer_lasso = linear_model.Lasso(lasso_alpha, max_iter=LARGE_LASSO_MAX_ITER)
    else:
        peer_lasso = linear_model.Lasso(lasso_alpha, precompute=True)
    peer_logistic = linear_model.LogisticRegression(C=1 / logistic_alpha)
    return {
        "ridge": (riata.Ridge(ridge_alpha), linear_model.Ridge(ridge_alpha), y),
        "L2 logistic": (riata.LogisticRegression(logistic_alpha), peer_logistic, labels),
        "lasso": (riata.Lasso(lasso_alpha), peer_lasso, y),
    }


def measure_frame(name, frame, y):
    is_large = len(y) > MAX_DENSE_ROW_COUNT

    def measure_task(task, run_riata, run_peer):
        riata_seconds = measure_seconds(run_riata)
        peer_seconds = measure_seconds(run_peer)
        is_truncated = is_large and task == "lasso"
        return Measurement(
            "frames",
            name,
            task,
            peer="sklearn",
            peer_setting=f"max_iter={LARGE_LASSO_MAX_ITER}" if is_truncated else DEFAULT_TOLERANCE,
            riata_seconds=riata_seconds,
            peer_seconds=peer_seconds,
            speedup=peer_seconds / riata_seconds,
        )

    for task, (model, peer, target) in create_model_pairs(frame, y).items():
        pipeline = create_pipeline(frame, peer)
        yield measure_task(
            task, partial(model.fit, frame, target), partial(pipeline.fit, frame, target)
        )
        score_difference = model.score(frame, target) - pipeline.score(frame, target)
        assert abs(score_difference) < MAX_SCORE_DIFFERENCE
    # `model` and `pipeline` are the fitted lassos from here on.
    yield measure_task("predict", partial(model.predict, frame), partial(pipeline.predict, frame))
    if not is_large:  # on the large frame scikit-learn would take days
        alphas = riata.path(frame, y, alphas=30).alphas
        search = GridSearchCV(pipeline, {"lasso__alpha": alphas}, cv=KFold(10), n_jobs=2)
        yield measure_task(
            "lasso, 10 folds, 30 alphas",
            partial(riata.LassoCV(alphas=alphas, cv=KFold(10)).fit, frame, y),
            partial(search.fit, frame, y),
        )


def run_suite(arguments):
    for name, (frame, y) in load_matching(FRAMES, arguments.filter, lambda name: FRAMES[name]()):
        yield from measure_frame(name, frame, y)
