"""A fit leaves the BLAS limit, the threads and the garbage collector as it found them."""

import gc
import multiprocessing
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from operator import methodcaller

import pytest
from threadpoolctl import threadpool_limits

import riata
from riata.utils import parallel
from riata.utils.parallel import Executor, ProgressBar
from tests.support.datasets import simulate_data
from tests.support.threads import TIMEOUT_SECONDS, get_blas_thread_counts

requires_fork = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")


@contextmanager
def run_background_executor():
    """Keep an executor open on another thread for the duration of the block."""
    has_entered = threading.Event()
    may_exit = threading.Event()

    def hold_executor():
        with Executor(1):
            has_entered.set()
            assert may_exit.wait(TIMEOUT_SECONDS)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(hold_executor)
        assert has_entered.wait(TIMEOUT_SECONDS)
        try:
            yield
        finally:
            may_exit.set()
        future.result()


def observe_blas_in_executor():
    return Executor(1).run(lambda _: get_blas_thread_counts())


def count_free_threads(budget):
    """Return how many tasks a new executor can start besides its calling thread."""
    may_finish = threading.Event()
    with Executor(budget) as executor:
        futures = [executor.try_submit(may_finish.wait) for _ in range(budget + 1)]
        may_finish.set()
    return sum(future is not None for future in futures)


def test_every_fit_joins_its_threads_and_restores_the_process(blas_thread_counts):
    X, y = simulate_data(family="binomial", shape=(5000, 80))
    initial_threads = set(threading.enumerate())
    initial_gc_state = gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()
    for _ in range(25):
        riata.LogisticRegression(n_jobs=4).fit(X, y)
        assert set(threading.enumerate()) <= initial_threads
        assert get_blas_thread_counts() == blas_thread_counts
    assert (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()) == initial_gc_state


def test_imap_joins_its_threads():
    initial_threads = set(threading.enumerate())
    with Executor(3) as executor:
        list(executor.imap(abs, range(9), max_threads=3))
    assert set(threading.enumerate()) <= initial_threads


def test_progress_bar_starts_no_thread_and_creates_no_multiprocessing_lock(monkeypatch, capsys):
    monkeypatch.setattr(multiprocessing, "RLock", lambda: pytest.fail("fixes the start method"))
    progress_bar = ProgressBar("Fitting", 10, show=True)
    progress_bar.update(completed=5)
    progress_bar.close()
    assert "Fitting" in capsys.readouterr().err
    assert not [thread for thread in threading.enumerate() if "tqdm" in type(thread).__module__]


@pytest.mark.parametrize("show", [None, True])
def test_progress_bar_without_standard_error_writes_nothing(show, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", None)
        progress_bar = ProgressBar("Fitting", 10, show)
        progress_bar.update(completed=5)
        progress_bar.close()
    assert capsys.readouterr() == ("", "")


def test_fits_on_any_thread_limit_blas_inside_the_users_limit(blas_thread_counts):
    with threadpool_limits(3, user_api="blas"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(observe_blas_in_executor).result() == {1}
        assert get_blas_thread_counts() == {3}
        assert observe_blas_in_executor() == {1}
        assert get_blas_thread_counts() == {3}
    assert get_blas_thread_counts() == blas_thread_counts


def test_users_limit_may_end_during_a_fit(blas_thread_counts):
    limits = threadpool_limits(3, user_api="blas")
    observe_blas_in_executor()
    with run_background_executor():
        limits.restore_original_limits()
    assert get_blas_thread_counts() == blas_thread_counts


@pytest.mark.usefixtures("blas_thread_counts")
def test_limit_that_the_user_sets_during_a_fit_persists():
    with Executor(1):
        threadpool_limits(3, user_api="blas")
        observe_blas_in_executor()
    assert get_blas_thread_counts() == {3}


def test_users_limit_inside_a_fit_may_enclose_another_fit(blas_thread_counts):
    with Executor(1), threadpool_limits(3, user_api="blas"):
        observe_blas_in_executor()
    assert get_blas_thread_counts() == blas_thread_counts


def observe_child_process():
    before = get_blas_thread_counts()
    during = observe_blas_in_executor()
    return before, during, get_blas_thread_counts(), count_free_threads(3)


@requires_fork
@pytest.mark.parametrize("open_executor", [run_background_executor, Executor])
def test_child_forked_during_a_fit_has_the_original_state(open_executor, blas_thread_counts):
    context = multiprocessing.get_context("fork")
    with open_executor(), warnings.catch_warnings(action="ignore"), context.Pool(1) as pool:
        actual = pool.apply_async(observe_child_process).get(TIMEOUT_SECONDS)
    assert actual == (blas_thread_counts, {1}, blas_thread_counts, 2)


class Interrupter:
    """A profile function that raises `KeyboardInterrupt` at one call or return in the executor.

    These are the points at which Python runs a signal handler. It runs none between acquiring a
    lock and entering its `with` block.
    """

    def __init__(self, event_index):
        self.remaining_event_count = event_index

    def __call__(self, frame, event, argument):
        is_signal_check = event == "call" or (
            event == "c_return" and argument.__name__ != "__enter__"
        )
        if is_signal_check and frame.f_code.co_filename == parallel.__file__:
            self.remaining_event_count -= 1
            if self.remaining_event_count < 0:
                raise KeyboardInterrupt


@pytest.mark.parametrize("interruptible", [False, True])
def test_keyboard_interrupt_at_any_point_restores_the_process(interruptible, blas_thread_counts):
    for event_index in range(1000):
        executor = Executor(2)
        sys.setprofile(Interrupter(event_index))
        try:
            executor.run(methodcaller("map", abs, [-1, -2, -3]), interruptible=interruptible)
        except KeyboardInterrupt:
            pass
        else:
            break
        finally:
            sys.setprofile(None)
        assert get_blas_thread_counts() == blas_thread_counts, event_index
        assert count_free_threads(3) == 2, event_index
    assert 20 < event_index < 999
