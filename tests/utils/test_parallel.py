"""The executor: its thread budget, error order, cancellation and BLAS limit."""

import io
import sys
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor

import joblib
import pytest

from riata.utils.parallel import Executor, ProgressBar, get_core_count, split_range
from tests.support.threads import TIMEOUT_SECONDS, get_blas_thread_counts, wait_until


class ConcurrencyCounter:
    """A task that records how many of its calls overlap."""

    def __init__(self):
        self.max_count = 0
        self._count = 0
        self._lock = threading.Lock()

    def __call__(self, item):
        with self._lock:
            self._count += 1
            self.max_count = max(self.max_count, self._count)
        time.sleep(0.005)
        with self._lock:
            self._count -= 1
        return item


@pytest.fixture(autouse=True)
def wait_for_idle_workers():
    """Wait until the cancelled tasks of earlier tests have left the process-wide budget."""
    wait_until(lambda: Executor(1).has_free_thread)


def test_default_budget_is_all_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert Executor().thread_count == joblib.cpu_count()


def test_default_budget_obeys_omp_num_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert Executor().thread_count == 1
    assert Executor(3).thread_count == 3


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_default_budget_inside_joblib_is_one_thread(backend, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    tasks = [joblib.delayed(lambda: Executor().thread_count)()] * 2
    assert joblib.Parallel(max(get_core_count(), 2), backend)(tasks) == [1, 1]


def test_negative_n_jobs_counts_back_from_all_cores():
    assert Executor(-1).thread_count == get_core_count()
    assert Executor(-2).thread_count == max(1, get_core_count() - 1)
    assert Executor(-10_000).thread_count == 1


@pytest.mark.parametrize("item_count", [0, 1, 20])
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_map_keeps_the_order_and_stays_within_the_budget(n_jobs, item_count):
    counter = ConcurrencyCounter()
    with Executor(n_jobs) as executor:
        assert executor.map(counter, range(item_count)) == list(range(item_count))
    assert counter.max_count <= n_jobs


def test_map_uses_the_whole_budget():
    barrier = threading.Barrier(3, timeout=TIMEOUT_SECONDS)
    with Executor(3) as executor:
        assert sorted(executor.map(lambda _: barrier.wait(), range(3))) == [0, 1, 2]


def test_nested_maps_share_one_budget():
    counter = ConcurrencyCounter()
    with Executor(3) as executor:
        results = executor.map(lambda _: executor.map(counter, range(5)), range(5))
    assert results == [list(range(5))] * 5
    assert counter.max_count <= 3


def test_serial_executor_runs_on_the_calling_thread():
    executor = Executor.create_serial()
    assert executor.try_submit(lambda: None) is None
    assert set(executor.map(lambda _: threading.get_ident(), range(9))) == {threading.get_ident()}


def test_try_submit_returns_none_until_a_thread_is_free():
    may_finish = threading.Event()
    with Executor(2) as executor:
        future = executor.try_submit(lambda: may_finish.wait(TIMEOUT_SECONDS))
        assert not executor.has_free_thread
        assert executor.try_submit(lambda: None) is None
        may_finish.set()
        future.result()
        assert executor.has_free_thread


def test_map_raises_the_error_of_the_first_item_even_if_a_later_one_fails_sooner():
    has_second_failed = threading.Event()

    def raise_error(index):
        if index == 0:
            has_second_failed.wait(TIMEOUT_SECONDS)
            time.sleep(0.02)
        else:
            has_second_failed.set()
        raise KeyError(index)

    with Executor(2) as executor, pytest.raises(KeyError) as exception_info:
        executor.map(raise_error, range(2))
    assert exception_info.value.args == (0,)


def test_map_starts_no_item_after_an_error():
    started_indices = []

    def fail_at_third_item(index):
        started_indices.append(index)
        if index == 2:
            raise KeyError(index)

    with Executor(1) as executor, pytest.raises(KeyError):
        executor.map(fail_at_third_item, range(10))
    assert started_indices == [0, 1, 2]


def test_imap_keeps_the_order_and_obeys_max_threads():
    counter = ConcurrencyCounter()
    with Executor(4) as executor:
        assert list(executor.imap(counter, range(12), max_threads=2)) == list(range(12))
    assert counter.max_count <= 2


def test_imap_with_a_budget_of_one_runs_on_the_calling_thread():
    with Executor(1) as executor:
        thread_ids = executor.imap(lambda _: threading.get_ident(), range(3), max_threads=4)
        assert set(thread_ids) == {threading.get_ident()}


def test_run_concurrently_exceeds_the_budget_for_tasks_that_block_on_each_other():
    barrier = threading.Barrier(4, timeout=TIMEOUT_SECONDS)
    with Executor(1) as executor:
        futures = executor.run_concurrently([barrier.wait] * 4)
    assert sorted(future.result() for future in futures) == [0, 1, 2, 3]


@pytest.mark.parametrize("interruptible", [False, True])
def test_run_uses_a_worker_only_for_an_interruptible_job(interruptible):
    thread_id = Executor(1).run(lambda _: threading.get_ident(), interruptible=interruptible)
    assert (thread_id != threading.get_ident()) == interruptible


@pytest.mark.parametrize("interruptible", [False, True])
def test_run_propagates_errors_and_restores_the_blas_limit(interruptible, blas_thread_counts):
    with pytest.raises(ZeroDivisionError):
        Executor(2).run(lambda _: 1 / 0, interruptible=interruptible)
    assert get_blas_thread_counts() == blas_thread_counts


def test_cancelled_executor_starts_no_work():
    with Executor(2) as executor:
        executor.cancel()
        assert executor.try_submit(lambda: None) is None
        assert executor.has_free_thread
        with pytest.raises(CancelledError):
            executor.map(lambda _: pytest.fail("a task ran"), range(3))
        with pytest.raises(CancelledError):
            executor.advance_progress(1)


def test_leaving_the_block_cancels_running_tasks():
    has_started = threading.Event()

    def poll_cancellation():
        has_started.set()
        wait_until(executor.check_cancelled)  # returns None until it raises

    with Executor(2) as executor:
        future = executor.try_submit(poll_cancellation)
        assert has_started.wait(TIMEOUT_SECONDS)
    assert isinstance(future.exception(TIMEOUT_SECONDS), CancelledError)


def test_blas_has_one_thread_in_every_task(blas_thread_counts):
    with Executor(3) as executor:
        assert executor.map(lambda _: get_blas_thread_counts(), range(6)) == [{1}] * 6
    assert get_blas_thread_counts() == blas_thread_counts


def test_blas_limit_is_restored_when_the_last_overlapping_executor_exits(blas_thread_counts):
    has_entered = threading.Event()
    may_exit = threading.Event()

    def run_second_executor():
        with Executor(1):
            has_entered.set()
            may_exit.wait(TIMEOUT_SECONDS)
            return get_blas_thread_counts()

    with ThreadPoolExecutor(1) as pool:
        with Executor(1):
            future = pool.submit(run_second_executor)
            assert has_entered.wait(TIMEOUT_SECONDS)
        may_exit.set()
        assert future.result() == {1}
    assert get_blas_thread_counts() == blas_thread_counts


def test_many_short_executors_restore_the_blas_limit_and_the_budget(blas_thread_counts):
    def run_job(index):
        return Executor(2).run(
            lambda executor: executor.map(abs, [-1, -2]), interruptible=index % 2 == 0
        )

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run_job, range(500))) == [[1, 2]] * 500
    assert get_blas_thread_counts() == blas_thread_counts
    wait_until(lambda: Executor(1).has_free_thread)
    with Executor(1) as executor:
        assert not executor.has_free_thread


def test_automatic_progress_bar_is_not_drawn_before_its_delay(monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", stream)
    progress_bar = ProgressBar("Fitting", 10, show=None)
    progress_bar.update(completed=5)
    progress_bar.close()
    assert not stream.getvalue()


@pytest.mark.parametrize("length", [0, 1, 7, 100])
@pytest.mark.parametrize("max_parts", [0, 1, 3, 200])
def test_split_range_covers_the_range_with_nearly_equal_parts(length, max_parts):
    parts = [range(length)[part] for part in split_range(length, max_parts)]
    assert [index for part in parts for index in part] == list(range(length))
    assert len(parts) <= max(1, max_parts)
    assert max(map(len, parts)) - min(map(len, parts)) <= 1
