"""`riata demo` and `riata warmup`, the commands that fit built-in data."""

import itertools
import os
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import scipy.sparse
lazy from sklearn.datasets import load_diabetes

from riata.cli.console import print_message
from riata.data.splitting import draw_test_mask
from riata.estimators.linear import LassoCV
from riata.model_selection import cv_path, path
lazy from riata.reporting import report

REPORT_TITLE = "Riata's demo: the progression of diabetes"
REPORT_SIGNATURE = b"demo: the progression of diabetes</title>"  # identifies an earlier report
SIGNATURE_SEARCH_BYTES = 1000


def run_demo() -> None:
    """Fit a cross-validated lasso to the diabetes data, print it, and write its report."""
    diabetes = load_diabetes(scaled=False)
    X = pa.table(list(diabetes.data.T), diabetes.feature_names)
    is_test = draw_test_mask(len(X), 0.2, seed=0)
    X_train, y_train = X.filter(~is_test), diabetes.target[~is_test]
    X_test, y_test = X.filter(is_test), diabetes.target[is_test]
    model = LassoCV(select="1se").fit(X_train, y_train)
    fitted = model.fitted_model_
    null_model = replace(
        fitted, coef=np.zeros_like(fitted.coef), intercept=np.array(y_train.mean())
    )
    rmse = fitted.compute_scores(X_test, y_test)["rmse"]
    null_rmse = null_model.compute_scores(X_test, y_test)["rmse"]

    print("The diabetes data (Efron et al. 2004): disease progression after a year.\n")
    print(model.summary())
    print(
        f"\nHeld-out error (RMSE) on {len(y_test)} more patients: {rmse:.1f}, "
        f"against {null_rmse:.1f} for predicting the mean"
    )
    report_path = _select_report_path()
    try:
        report(model, X_train, y_train, report_path, title=REPORT_TITLE)
    except OSError as error:
        print_message(
            f"No report was written to {report_path}: {error.strerror}. Try another directory."
        )
    else:
        print(f"\nThe report is in {report_path.absolute()}; open it in a browser.")


def run_warmup() -> None:
    """Compile all kernels, and print the elapsed time."""
    start_time = time.perf_counter()
    compile_kernels()
    print(f"All kernels are ready ({time.perf_counter() - start_time:.1f} s).")


def compile_kernels() -> None:
    """Fit small problems that together call every compiled entry point."""
    X_wide = np.random.default_rng(0).standard_normal((20, 2000))
    X_tall = np.random.default_rng(0).standard_normal((20_000, 80))
    y = X_wide[:, 0]
    y_classes = np.arange(len(y)) % 3
    y_survival = np.column_stack([np.abs(y), y > -1])
    path(X_wide[:, :3], y)
    path(X_wide, y, l1_ratio=0, alphas=1)
    path(X_tall, X_tall[:, 0] > X_tall[:, 1] ** 2, "binomial", l1_ratio=0, alphas=1, n_jobs=2)
    for X in (X_wide, scipy.sparse.csc_array(X_wide)):
        # With this l1_ratio the active set is too large for a Cholesky factorization.
        path(X, y_classes, "multinomial", l1_ratio=0.001, alphas=10)
        path(X, np.column_stack([y, -y]), joint=True, l1_ratio=0.001, alphas=10)
        for family, target in ("binomial", y > 0), ("cox", y_survival):
            for groups in None, np.arange(X.shape[1]) // 2:
                path(X, target, family, l1_ratio=0.001, alphas=10, feature_groups=groups)
    for family, target in ("cox", y_survival), ("multinomial", y_classes):
        cv_path(X_wide[:, :3], target, family, l1_ratio=0.5, alphas=3, select="aic", reweight="mcp")


def _select_report_path() -> Path:
    """Return the first file name that is unused, or that has the report of an earlier demo."""
    numbered_names = (f"riata-demo-{number}.html" for number in itertools.count(2))
    candidates = map(Path, itertools.chain(["riata-demo.html"], numbered_names))
    return next(file for file in candidates if not os.path.lexists(file) or _is_demo_report(file))


def _is_demo_report(file: Path) -> bool:
    try:
        if file.is_symlink() or not file.is_file():
            return False
        with file.open("rb") as stream:
            return REPORT_SIGNATURE in stream.read(SIGNATURE_SEARCH_BYTES)
    except OSError:
        return False
