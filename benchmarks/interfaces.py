"""The suite `interfaces`: estimators, frames, prediction, diagnostics and the command line.

Riata receives the raw data and uses its defaults. scikit-learn receives arrays that are
standardized before the timing starts.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import riata
from benchmarks.datasets import RAW_DATASETS
from benchmarks.pipelines import create_pipeline
from benchmarks.problems import MAX_SUBOPTIMALITY
from benchmarks.results import DEFAULT_TOLERANCE, MATCHED_TOLERANCE, Measurement
from benchmarks.timing import measure_lower_bound_seconds, measure_seconds
from tests.support.reference import Objective

MEMORY_LAYOUTS = {
    "Fortran order": np.asfortranarray,
    "float32": partial(np.asarray, dtype=np.float32),
}
SINGLE_FIT_TASKS = (
    "Lasso, large alpha",
    "Lasso, small alpha",
    "Ridge",
    "L2 logistic",
    "L1 logistic, large alpha",
)
OTHER_MODEL_TASKS = (
    "ElasticNet",
    "Lasso, positive",
    "Lasso by BIC",
    "Poisson",
    "4 classes",
    "Ridge, 10 targets",
    "Lasso, 10 targets",
    "Lasso, 10 joint targets",
)
LEAVE_ONE_OUT_TASK = "RidgeCV, leave-one-out"
DIAGNOSTIC_TASKS = ("diagnose", "bias_variance", "stability", "collinearity", "compare", "report")
TIGHTENING_TIMEOUT_SECONDS = 3.0  # a peer's tolerance is not tightened after a slower fit
SKLEARN_SCRIPT = """
import sys, pandas as pd
from sklearn.linear_model import ElasticNetCV
from benchmarks.pipelines import create_pipeline
frame = pd.read_csv(sys.argv[1])
y = frame.pop("y")
for rows in frame.index, frame.sample(frac=0.8).index:
    model = ElasticNetCV(l1_ratio=[0.1, 0.5, 0.9, 1], cv=10, n_jobs=2)
    create_pipeline(frame, model).fit(frame.loc[rows], y[rows])
"""


@dataclass(frozen=True)
class Case:
    run_riata: Callable
    run_peer: Callable | None = None  # at the peer's default tolerance
    measure_matched_peer: Callable | None = None  # returns seconds at matched accuracy, or None
    X: object = None  # for the lower-bound time


def measure_peer_seconds(function):
    """Return the shorter time with one BLAS thread and with all; the ratio can reach 100."""
    with threadpool_limits(1):
        serial_seconds = measure_seconds(function)
    if serial_seconds >= 3:
        return serial_seconds
    return min(serial_seconds, measure_seconds(function, repeat_count=3))


def standardize_columns(X):
    return StandardScaler(with_mean=not scipy.sparse.issparse(X)).fit_transform(X)


def bind_fit(model, X, y):
    return partial(model.fit, X, y)


def create_single_fit_case(dataset, task, convert=None):
    """A large alpha is a tenth of the largest on the default path; a small one is its last."""
    X, y = RAW_DATASETS[dataset]()
    if convert is not None:
        X = convert(X)
    row_count, column_count = X.shape
    is_tall = row_count > 10 * column_count
    family = "binomial" if "logistic" in task else "gaussian"
    y = (y > np.median(y)).astype(float) if family == "binomial" else y / y.std()
    l1_ratio = 1.0 if "alpha" in task else 0.0
    alpha = 1 / row_count
    if l1_ratio:
        small_fraction = 1e-4 if is_tall else 1e-2
        fraction = 0.1 if "large" in task else small_fraction
        alpha = fraction * riata.path(X, y, family, alphas=1).alphas[0]

    if family == "binomial":
        model = riata.LogisticRegression(alpha * row_count, l1_ratio=l1_ratio)
        if l1_ratio:
            solvers = ["liblinear"]
        elif is_tall:
            solvers = ["lbfgs", "newton-cholesky", "newton-cg"]
        else:
            solvers = ["lbfgs", "newton-cg"]
        options = {"C": 1 / (alpha * row_count), "l1_ratio": l1_ratio, "intercept_scaling": 100}
        peers = [linear_model.LogisticRegression(solver=solver, **options) for solver in solvers]
    elif l1_ratio:
        model = riata.Lasso(alpha)
        peers = [linear_model.Lasso(alpha)]
        if is_tall:
            peers.append(linear_model.Lasso(alpha, precompute=True))
    else:
        model = riata.Ridge()
        peers = [linear_model.Ridge()]
    X_scaled = standardize_columns(X)

    def measure_matched_peer():
        objective = Objective(X_scaled.astype(float), y, family, l1_ratio, standardize=False)

        def compute_objective(fitted):
            intercept = np.ravel(fitted.intercept_)[0]
            return objective.compute_value(alpha, np.ravel(fitted.coef_), intercept)

        optimum = clone(model).set_params(tol=1e-9, standardize=False).fit(X_scaled, y)
        null_objective = 0.5 if family == "gaussian" else np.log(2)
        max_objective = compute_objective(optimum) + MAX_SUBOPTIMALITY * null_objective
        return measure_fastest_accurate(
            peers, X_scaled, y, lambda fitted: compute_objective(fitted) <= max_objective
        )

    run_peer = bind_fit(clone(peers[0]), X_scaled, y)
    return Case(bind_fit(model, X, y), run_peer, measure_matched_peer, X)


def measure_fastest_accurate(models, X, y, is_accurate):
    """Return the shortest time of any model at its loosest sufficient tolerance, or None."""
    durations = []
    for model in models:
        run_fit = bind_fit(model, X, y)
        for exponent in range(2, 13):
            model.set_params(tol=10.0**-exponent, max_iter=20_000)
            seconds = measure_seconds(run_fit, repeat_count=1)
            if is_accurate(model):
                durations.append(measure_peer_seconds(run_fit) if seconds < 1 else seconds)
                break
            if seconds > min([TIGHTENING_TIMEOUT_SECONDS, *durations]):
                break
    return min(durations, default=None)


def create_cv_case(dataset, task):
    """Both use the same 10 folds and alphas. The peer keeps its default tolerance."""
    X, y = RAW_DATASETS[dataset]()
    y = y / y.std()
    folds = KFold(10, shuffle=True, random_state=0)
    is_sparse = scipy.sparse.issparse(X)
    if task == "LassoCV":
        alphas = riata.path(X, y, alphas=30).alphas[:8] if is_sparse else riata.path(X, y).alphas
        peer = linear_model.LassoCV(alphas=alphas, cv=folds, n_jobs=2)
    elif task.startswith("RidgeCV"):
        alphas = np.geomspace(1e5, 1e2, 2) if is_sparse else np.geomspace(1e5, 1e-2, 100)
        # Unless X is sparse, scikit-learn uses its closed-form leave-one-out.
        peer = linear_model.RidgeCV(alphas, cv=folds if is_sparse else None)
    else:
        y = y > np.median(y)
        alphas = np.geomspace(1e4, 1e2, 3) if is_sparse else np.geomspace(1e4, 1e-1, 10)
        peer = linear_model.LogisticRegressionCV(
            Cs=1 / alphas, cv=folds, l1_ratios=[0], scoring="neg_log_loss", n_jobs=2
        )
    X_scaled = standardize_columns(X)
    if task == LEAVE_ONE_OUT_TASK:
        X = X_scaled
        model = riata.RidgeCV(alphas=alphas, cv="loo", standardize=False)
    else:
        model = getattr(riata, task)(alphas=alphas, cv=folds)
    return Case(bind_fit(model, X, y), bind_fit(peer, X_scaled, y), X=X)


def create_other_model_case(dataset, task):
    X, y = RAW_DATASETS[dataset]()
    y = (y - y.mean()) / y.std()
    rng = np.random.default_rng(0)
    Y = y[:, None] + rng.standard_normal((len(y), 10))
    counts = rng.poisson(np.exp(y / 2))
    labels = np.digitize(y, [-0.7, 0, 0.7])
    model, peer, target = {
        "Ridge, 10 targets": (riata.Ridge(), linear_model.Ridge(), Y),
        "Lasso, 10 targets": (riata.Lasso(0.05), linear_model.Lasso(0.05), Y),
        "Lasso, 10 joint targets": (
            riata.Lasso(0.2, joint=True),
            linear_model.MultiTaskLasso(0.2),
            Y,
        ),
        "ElasticNet": (riata.ElasticNet(0.05), linear_model.ElasticNet(0.05), y),
        "Lasso, positive": (
            riata.Lasso(0.02, positive=True),
            linear_model.Lasso(0.02, positive=True),
            y,
        ),
        "Poisson": (riata.GLM(0.01, l1_ratio=0), linear_model.PoissonRegressor(alpha=0.01), counts),
        "4 classes": (riata.LogisticRegression(), linear_model.LogisticRegression(), labels),
        "Lasso by BIC": (
            riata.LassoCV(select="bic"),
            linear_model.LassoLarsIC("bic", noise_variance=0.5),
            y,
        ),
    }[task]
    return Case(bind_fit(model, X, target), bind_fit(peer, standardize_columns(X), target), X=X)


def create_grid_search_case(dataset):
    X, y = RAW_DATASETS[dataset]()
    grid = {"alpha": riata.path(X, y, alphas=5).alphas}
    return Case(
        bind_fit(GridSearchCV(riata.Lasso(), grid), X, y),
        bind_fit(GridSearchCV(linear_model.Lasso(), grid), standardize_columns(X), y),
    )


def create_prediction_case(dataset, row_count):
    X, y = RAW_DATASETS[dataset]()
    is_frame = hasattr(X, "iloc")
    rows = np.arange(row_count) % len(y)
    X_new = X.iloc[rows] if is_frame else X[rows]
    peer = create_pipeline(X, linear_model.Ridge()) if is_frame else linear_model.Ridge()
    return Case(
        partial(riata.Ridge().fit(X, y).predict, X_new),
        partial(peer.fit(X, y).predict, X_new),
        X=None if is_frame else X_new.T,
    )


def create_frame_case(dataset, task):
    """The peer is a pipeline that imputes, encodes and scales."""
    X, y = RAW_DATASETS[dataset]()
    y = y / y.std()
    labels = y > np.median(y)
    model, peer, target = {
        "Lasso": (riata.Lasso(0.003), linear_model.Lasso(0.003, precompute=True), y),
        "Ridge": (riata.Ridge(), linear_model.Ridge(), y),
        "L2 logistic": (riata.LogisticRegression(), linear_model.LogisticRegression(), labels),
        "LassoCV": (riata.LassoCV(), linear_model.LassoCV(cv=10, n_jobs=2), y),
    }[task]
    return Case(bind_fit(model, X, target), bind_fit(create_pipeline(X, peer), X, target))


def create_diagnostic_case(dataset, task, output_directory):
    X, y = RAW_DATASETS[dataset]()
    if task == "collinearity":
        return Case(partial(riata.collinearity, X))
    if task == "compare":
        return Case(partial(riata.compare, X, y))
    model = riata.LassoCV().fit(X, y)
    if task == "report":
        return Case(partial(riata.report, model, X, y, output_directory / "report.html"))
    return Case(partial(getattr(riata, task), model, X, y))


def run_python(*arguments, **options):
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, **options)


def create_command_line_case(dataset, output_directory):
    """Both are whole processes. The peer is a script that makes the same two fits."""
    X, y = RAW_DATASETS[dataset]()
    file = output_directory / f"{dataset}.csv"
    X.assign(y=y).to_csv(file, index=False)
    return Case(
        partial(run_python, "-m", "riata", "fit", file, "--target", "y"),
        partial(run_python, "-c", SKLEARN_SCRIPT, file),
    )


def iterate_cases(output_directory):
    """Yield the data set, the task and a factory of each case."""
    for dataset in ("small", "wide", "medium", "tall", "sparse"):
        for task in SINGLE_FIT_TASKS:
            yield dataset, task, partial(create_single_fit_case, dataset, task)
        for task in ("LassoCV", "RidgeCV", "LogisticRegressionCV"):
            yield dataset, task, partial(create_cv_case, dataset, task)
    for dataset in ("wide", "tall"):
        task = SINGLE_FIT_TASKS[0]
        for layout, convert in MEMORY_LAYOUTS.items():
            create_case = partial(create_single_fit_case, dataset, task, convert)
            yield dataset, f"{task}, {layout}", create_case
    for dataset in ("small", "wide", "tall"):
        for task in OTHER_MODEL_TASKS:
            yield dataset, task, partial(create_other_model_case, dataset, task)
        yield dataset, LEAVE_ONE_OUT_TASK, partial(create_cv_case, dataset, LEAVE_ONE_OUT_TASK)
        yield dataset, "GridSearchCV", partial(create_grid_search_case, dataset)
    for dataset in ("loans", "wages"):
        for task in ("Lasso", "Ridge", "L2 logistic", "LassoCV"):
            yield dataset, task, partial(create_frame_case, dataset, task)
        yield dataset, "riata fit", partial(create_command_line_case, dataset, output_directory)
    for dataset in ("tall", "sparse", "wages"):
        for row_count in (1, 1_000_000):
            create_case = partial(create_prediction_case, dataset, row_count)
            yield dataset, f"predict {row_count:,}", create_case
    for dataset in ("small", "wide", "loans"):
        for task in DIAGNOSTIC_TASKS:
            yield dataset, task, partial(create_diagnostic_case, dataset, task, output_directory)


def meets_speed_target(measurement, peer_seconds):
    """Return whether Riata is twice as fast as the peer, or within 1.5 lower-bound times.

    Equal speed suffices if the peer takes under 2 ms. Where both tolerances are timed, this applies
    to the matched one, and Riata must only be no slower than the default.
    """
    required_speedup = 1 if peer_seconds < 2e-3 else 2
    riata_seconds = measurement.riata_seconds
    is_near_lower_bound = riata_seconds <= 1.5 * (measurement.lower_bound_seconds or 0)
    return peer_seconds >= required_speedup * riata_seconds or is_near_lower_bound


def add_peer_seconds(measurement, peer_setting, peer_seconds):
    measurement = replace(measurement, peer="sklearn", peer_setting=peer_setting)
    if peer_seconds is None:
        return measurement
    return replace(
        measurement,
        peer_seconds=peer_seconds,
        speedup=peer_seconds / measurement.riata_seconds,
        meets_target=meets_speed_target(measurement, peer_seconds),
    )


def measure_case(dataset, task, case):
    shape = RAW_DATASETS[dataset]()[0].shape
    riata_seconds = measure_seconds(case.run_riata)
    base = Measurement("interfaces", dataset, task, *shape, riata_seconds=riata_seconds)
    if case.run_peer is None:
        return [base]
    if case.X is not None:
        base = replace(base, lower_bound_seconds=measure_lower_bound_seconds(case.X))
    default = add_peer_seconds(base, DEFAULT_TOLERANCE, measure_peer_seconds(case.run_peer))
    if case.measure_matched_peer is None:
        return [default]
    matched = add_peer_seconds(base, MATCHED_TOLERANCE, case.measure_matched_peer())
    if matched.peer_seconds is not None:
        default = replace(default, meets_target=default.speedup >= 1)
    return [default, matched]


def run_suite(arguments):
    with tempfile.TemporaryDirectory() as directory:
        for dataset, task, create_case in iterate_cases(Path(directory)):
            if re.search(arguments.filter, f"{dataset}, {task}"):
                yield from measure_case(dataset, task, create_case())
