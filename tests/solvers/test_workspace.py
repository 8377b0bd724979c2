"""Worker threads inside the kernels change no result, exit, and back off under contention."""

import itertools
import threading
import time

import numpy as np
import pytest
import scipy.sparse

import riata
from riata.solvers import workspace
from riata.solvers.workspace import SpinWorkerPool
from tests.support.reference import assert_optimal


def simulate_large_data(design):
    rng = np.random.default_rng(0)
    if design == "sparse":
        X = scipy.sparse.random_array((1500, 4000), density=0.01, rng=rng, format="csc")
    else:
        X = rng.standard_normal({"tall": (6000, 40), "wide": (600, 3000)}[design])
    signal = X[:, :30] @ rng.standard_normal(30)
    return X, signal / signal.std() + rng.standard_normal(len(signal))


@pytest.fixture
def worker_threads(monkeypatch):
    """The threads that have run the worker loop. CPU contention does not stop them."""
    threads = set()
    run_worker_loop = workspace.run_worker_loop

    def record_and_run(parallel_state):
        if not parallel_state.all():  # all ones only compiles the loop
            threads.add(threading.current_thread())
        run_worker_loop(parallel_state)

    monkeypatch.setattr(workspace, "run_worker_loop", record_and_run)
    monkeypatch.setattr(workspace, "MIN_CPU_FRACTION", 0.0)
    monkeypatch.setattr(SpinWorkerPool, "disabled_until", 0.0)
    return threads


@pytest.mark.parametrize(
    ("shape_name", "family"),
    [("tall", "binomial"), *itertools.product(["wide", "sparse"], ["binomial", "multinomial"])],
)
def test_workers_give_bitwise_equal_coefficients_and_exit(shape_name, family, worker_threads):
    X, y = simulate_large_data(shape_name)
    y = np.digitize(y, [0] if family == "binomial" else [-0.5, 0.5])
    alphas = riata.path(X, y, family, alphas=1, n_jobs=1).alphas * np.geomspace(1, 0.2, 25)
    serial = riata.path(X, y, family, alphas=alphas, n_jobs=1)
    assert not worker_threads
    assert_optimal(serial, X, y)
    for n_jobs in 2, 4:
        parallel = riata.path(X, y, family, alphas=alphas, n_jobs=n_jobs)
        assert np.array_equal(parallel.coef, serial.coef)
    assert worker_threads
    for thread in worker_threads:
        thread.join(30)
        assert not thread.is_alive()


def test_cpu_contention_disables_workers_for_later_fits(worker_threads, monkeypatch):
    X, y = simulate_large_data("tall")
    monkeypatch.setattr(workspace, "MIN_CPU_FRACTION", 100.0)
    monkeypatch.setattr(workspace, "MIN_MEASUREMENT_SECONDS", 0.0)
    monkeypatch.setattr(workspace, "BACKOFF_FACTOR", 1e9)
    riata.path(X, y > 0, "binomial", n_jobs=2)
    assert SpinWorkerPool.disabled_until > time.perf_counter()
    for thread in list(worker_threads):
        thread.join(30)
    worker_threads.clear()
    riata.path(X, y > 0, "binomial", n_jobs=2)
    assert not worker_threads
