"""The suites `memory`, `threads` and `startup`."""

import os
import re
import tempfile
from functools import partial

from benchmarks.interfaces import run_python
from benchmarks.problems import FOLD_COUNT, PATH_SPECS, Problem, load_matching
from benchmarks.results import CV_TASK, PATH_TASK, Measurement
from benchmarks.timing import measure_peak_bytes, measure_seconds

VECTORS_PER_FIT = 6
THREAD_PROBLEMS = (
    "random wide, lasso",
    "random tall, logistic",
    "sms_spam, logistic",
    "imdb5k, logistic",
)
STARTUP_SCRIPT = """
import numpy as np, scipy.sparse
from {module} import Lasso
X = np.random.default_rng(0).standard_normal({shape})
Lasso(alpha=0.01).fit({convert}(X), X.sum(axis=1))
"""
STARTUP_PROBLEMS = {
    "tall": {"shape": (500, 20), "convert": ""},
    "wide": {"shape": (50, 500), "convert": ""},
    "sparse": {"shape": (200, 2000), "convert": "scipy.sparse.csc_array"},
}


def compute_memory_budget(problem, fit_count, active_count):
    """Return the bytes that `fit_count` fits may allocate beyond their input and result.

    Each fit gets six vectors of n and of p. A linear model with at least 20 rows a column adds 0.25
    of X. Any other adds 1.5 of X, and for each thread a Hessian and its factor on the active
    columns.
    """
    row_count, column_count = problem.X.shape
    vector_bytes = 8 * VECTORS_PER_FIT * (row_count + column_count) * fit_count
    if problem.family == "gaussian" and row_count >= 20 * column_count:
        return 0.25 * problem.nbytes + vector_bytes
    hessian_bytes = min(fit_count, os.cpu_count()) * 2 * 8 * active_count**2
    return 1.5 * problem.nbytes + vector_bytes + hessian_bytes


def run_memory_suite(arguments):
    for name, problem in load_matching(PATH_SPECS, arguments.filter, partial(Problem, "paths")):
        active_count = problem.fit_path().coef.any(axis=0).sum()
        for task, run_fit, fit_count in [
            (PATH_TASK, problem.fit_path, 1),
            (CV_TASK, problem.fit_cv_path, FOLD_COUNT + 1),
        ]:
            yield Measurement(
                "memory",
                name,
                task,
                *problem.X.shape,
                input_megabytes=problem.nbytes / 1e6,
                peak_megabytes=measure_peak_bytes(run_fit) / 1e6,
                budget_megabytes=compute_memory_budget(problem, fit_count, active_count) / 1e6,
            )


def run_thread_suite(arguments):
    """Compare two threads with one, which takes the role of the peer."""
    load_problem = partial(Problem, "paths")
    for name, problem in load_matching(THREAD_PROBLEMS, arguments.filter, load_problem):
        serial_seconds = measure_seconds(partial(problem.fit_cv_path, n_jobs=1), repeat_count=2)
        parallel_seconds = measure_seconds(partial(problem.fit_cv_path, n_jobs=2), repeat_count=2)
        yield Measurement(
            "threads",
            name,
            f"{CV_TASK}, n_jobs=2",
            *problem.X.shape,
            peer="riata",
            peer_setting="n_jobs=1",
            riata_seconds=parallel_seconds,
            peer_seconds=serial_seconds,
            speedup=serial_seconds / parallel_seconds,
        )


def run_startup_script(module, name, **options):
    run_python("-c", STARTUP_SCRIPT.format(module=module, **STARTUP_PROBLEMS[name]), **options)


def measure_process_seconds(module, name, cache_directory, repeat_count):
    environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
    run_process = partial(run_startup_script, module, name, env=environment)
    return min(measure_seconds(run_process, repeat_count=1) for _ in range(repeat_count))


def run_startup_suite(arguments):
    """Time whole processes that fit one lasso, with an empty and with a filled kernel cache."""
    for name, script_values in STARTUP_PROBLEMS.items():
        if not re.search(arguments.filter, name):
            continue
        with tempfile.TemporaryDirectory() as cache_directory:
            cold_seconds = measure_process_seconds("riata", name, cache_directory, 1)
            warm_seconds = measure_process_seconds("riata", name, cache_directory, 3)
            peer_seconds = measure_process_seconds("sklearn.linear_model", name, cache_directory, 3)
        shape = script_values["shape"]
        yield Measurement("startup", name, "cold cache", *shape, riata_seconds=cold_seconds)
        yield Measurement(
            "startup",
            name,
            "warm cache",
            *shape,
            peer="sklearn",
            riata_seconds=warm_seconds,
            peer_seconds=peer_seconds,
            speedup=peer_seconds / warm_seconds,
        )
