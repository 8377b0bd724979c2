"""Concurrent fits, the BLAS limit, Ctrl-C, forking and the progress bar."""

import _thread
import io
import multiprocessing
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_array_equal

import riata
from riata.utils.parallel import PROGRESS_DELAY_SECONDS
from tests.support.datasets import simulate_data
from tests.support.threads import get_blas_thread_counts, wait_until


def test_concurrent_fits_agree_and_restore_the_blas_limit(blas_thread_counts):
    X, y = simulate_data("wide")
    expected = riata.cv_path(X, y).fold_scores
    with ThreadPoolExecutor(4) as pool:
        for cv in pool.map(lambda _: riata.cv_path(X, y), range(8)):
            assert_array_equal(cv.fold_scores, expected)
    assert get_blas_thread_counts() == blas_thread_counts


def test_many_short_fits_restore_the_blas_limit(blas_thread_counts):
    X, y = simulate_data()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: riata.Lasso().fit(X, y), range(400)))
    assert get_blas_thread_counts() == blas_thread_counts


@pytest.mark.usefixtures("blas_thread_counts")
@pytest.mark.parametrize("search_options", [{"alphas": [1.0]}, {"alphas": 3, "cv": 2}])
@pytest.mark.parametrize("short_fit", [riata.path, riata.Lasso().fit], ids=["path", "estimator"])
def test_blas_has_one_thread_in_a_long_fit_after_a_short_fit(short_fit, search_options):
    """The two fits run on different threads, and only one thread at a time may set the limit."""
    X, y = simulate_data()
    observed_counts = set()

    def score(model, X, y):
        observed_counts.update(get_blas_thread_counts())
        return -abs(model.predict(X) - y).mean()

    short_fit(X, y)
    riata.cv_path(X, y, scoring=score, progress=True, **search_options)
    assert observed_counts == {1}


def test_keyboard_interrupt_stops_the_fit_and_its_threads():
    X, y = simulate_data("wide", "binomial")
    initial_thread_count = threading.active_count()
    calls = []

    def interrupt_on_first_call(*_):
        calls.append(None)
        if len(calls) == 1:
            _thread.interrupt_main()
        time.sleep(0.02)
        return 0.0

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores SIGINT
    model = riata.LogisticRegressionCV(scoring=interrupt_on_first_call)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    wait_until(lambda: threading.active_count() <= initial_thread_count)
    assert len(calls) < 300  # a complete fit makes 1,000
    assert not hasattr(model, "coef_")


def test_worker_threads_exit_after_fit():
    X, y = simulate_data("wide")
    initial_thread_count = threading.active_count()
    riata.cv_path(X, y, n_jobs=4)
    wait_until(lambda: threading.active_count() <= initial_thread_count)


def compute_fold_scores():
    X, y = simulate_data("wide")
    return riata.cv_path(X, y, n_jobs=2).fold_scores


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_fit_in_a_forked_child_process():
    expected = compute_fold_scores()
    with (
        warnings.catch_warnings(action="ignore"),
        multiprocessing.get_context("fork").Pool(1) as pool,
    ):
        assert_array_equal(pool.apply_async(compute_fold_scores).get(timeout=120), expected)


@pytest.mark.parametrize(
    ("is_terminal", "progress", "is_shown"),
    [(True, None, True), (False, None, False), (True, False, False), (False, True, True)],
)
def test_progress_bar_of_a_long_fit(is_terminal, progress, is_shown, monkeypatch):
    X, y = simulate_data("wide")
    riata.cv_path(X, y)  # any compilation notice is printed here
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    end_time = time.monotonic() + PROGRESS_DELAY_SECONDS + 0.5

    def score_slowly(model, X, y):
        time.sleep(max(0, end_time - time.monotonic()))
        return model.score(X, y)

    riata.cv_path(X, y, alphas=30, scoring=score_slowly, progress=progress)
    if is_shown:
        assert "Fitting" in stream.getvalue()
    else:
        assert not stream.getvalue()
