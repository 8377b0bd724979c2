"""Shares each pass over the rows among concurrent fits.

Each fit runs on its own thread. When it needs the rows, it submits an aggregation and blocks. Once
every fit is blocked or finished, one pass computes all submitted aggregations.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from riata.data.batch import Batch
from riata.utils.parallel import Executor
from riata.utils.typing import Merge


class Aggregation[T](NamedTuple):
    """A function of a batch, and the merge of its results."""

    function: Callable[[Batch], T]
    merge: Merge[T]


class PassScheduler:
    """A barrier that calls `run_pass` with the aggregations of all blocked fits."""

    def __init__(
        self, run_pass: Callable[[list[Aggregation[Any]]], list[object]], executor: Executor
    ) -> None:
        self._run_pass = run_pass
        self._executor = executor
        self._lock = threading.Lock()
        # Limits the fits that compute at once. The calling thread holds one permit already.
        self._permits = threading.Semaphore(max(executor.thread_count - 1, 0))
        self._active_count = 1  # threads that wait neither for a pass nor for other threads
        self._pending: list[tuple[Aggregation[Any], Future[Any]]] = []
        self._has_failed = False

    def aggregate[T](self, aggregation: Aggregation[T]) -> T:
        """Block until a pass has computed `aggregation`, and return its result."""
        future: Future[T] = Future()
        with self._lock:
            self._pending.append((aggregation, future))
        with self._release_permit():
            self._arrive_at_barrier()
            return future.result()

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Apply `function` to all items concurrently, so that the calls share their passes."""
        unfinished_count = len(items)

        def run_task(item: T) -> R:
            nonlocal unfinished_count
            try:
                with self._permits:
                    return function(item)
            except BaseException:
                self._has_failed = True
                raise
            finally:
                with self._lock:
                    unfinished_count -= 1
                    is_last = unfinished_count == 0
                if not is_last:  # the last task passes its active status back to the caller
                    self._arrive_at_barrier()

        with self._lock:
            self._active_count += max(len(items) - 1, 0)
        with self._release_permit():
            futures = self._executor.run_concurrently([partial(run_task, item) for item in items])
        for future in futures:  # raise the original failure, not a cancellation that it caused
            if not isinstance(future.exception(), CancelledError):
                future.result()
        return [future.result() for future in futures]

    @contextmanager
    def _release_permit(self) -> Iterator[None]:
        self._permits.release()
        try:
            yield
        finally:
            self._permits.acquire()

    def _arrive_at_barrier(self) -> None:
        """Mark the calling thread as inactive. The last one to arrive runs the pass."""
        with self._lock:
            self._active_count -= 1
            if self._active_count:
                return
            pending = self._pending
            self._pending = []
            self._active_count = len(pending)
        try:
            self._executor.check_cancelled()
            if self._has_failed:
                raise CancelledError
            results = self._run_pass([aggregation for aggregation, _ in pending])
        except BaseException as error:
            for _, future in pending:
                future.set_exception(error)
        else:
            for (_, future), result in zip(pending, results, strict=True):
                future.set_result(result)
