"""The threads of a fit: their budget, the BLAS limit, cancellation and progress."""

import math
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache, partial
from typing import Self

import joblib
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that threadpoolctl finds it)
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController
lazy from tqdm import tqdm

PROGRESS_DELAY_SECONDS = 1.0
POLL_INTERVAL_SECONDS = 0.1
PROGRESS_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
MIN_ELEMENTS_PER_THREAD = 500_000
UNLIMITED_WORKERS = sys.maxsize  # the budget limits the running threads, not the pool


@cache
def get_core_count() -> int:
    """Return the number of cores that this process may use."""
    return int(joblib.cpu_count())


def resolve_thread_count(n_jobs: int | None) -> int:
    """Return the thread budget. The default is all cores, or 1 inside another parallel loop."""
    if n_jobs is not None:
        return n_jobs if n_jobs > 0 else max(1, get_core_count() + 1 + n_jobs)
    limit = os.environ.get("OMP_NUM_THREADS", "")  # joblib and Dask set it in their workers
    if limit.isdigit():
        return max(1, min(int(limit), get_core_count()))
    backend, _ = joblib.parallel.get_active_backend()
    is_nested = backend.nesting_level or multiprocessing.parent_process()
    return 1 if is_nested else get_core_count()


def split_range(length: int, max_parts: int) -> list[slice]:
    """Split `range(length)` into at most `max_parts` slices of nearly equal length."""
    part_count = max(1, min(max_parts, length))
    return [
        slice(length * index // part_count, length * (index + 1) // part_count)
        for index in range(part_count)
    ]


def split_for_threads(length: int, element_count: int) -> list[slice]:
    """Split `range(length)` into as many slices as a pass over `element_count` values repays.

    The split does not depend on `n_jobs`, so neither does the order of any sum.
    """
    return split_range(length, min(get_core_count(), element_count // MIN_ELEMENTS_PER_THREAD))


@cache
def _find_blas_libraries() -> tuple[list[LibController], ThreadpoolController]:
    """Return the BLAS libraries with a process-wide limit, and those with a thread-local one."""
    controller = ThreadpoolController().select(user_api="blas")
    process_wide = []
    thread_local_paths = []
    for library in controller.lib_controllers:
        is_openmp = library.internal_api == "openblas" and library.threading_layer == "openmp"
        if is_openmp or library.internal_api == "mkl":
            thread_local_paths.append(library.filepath)
        else:
            process_wide.append(library)
    return process_wide, controller.select(filepath=thread_local_paths)


def _limit_thread_local_blas() -> AbstractContextManager[object]:
    _, controller = _find_blas_libraries()
    return controller.limit(limits=1) if len(controller) else nullcontext()


def _set_blas_limit(library: LibController, limit: int) -> None:
    """Set a process-wide limit, although threadpoolctl reserves that for one thread."""
    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(limit)
    OpenBLASController.clear_controlling_thread()


class _ProcessState:
    """What all executors share: the count of busy threads, and the process-wide BLAS limit.

    Ctrl-C can interrupt any method. All state is keyed by executor and `unregister` is
    idempotent, so one complete call of it restores the process.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._busy_thread_counts: dict[Executor, int] = {}
        self._original_blas_limits: dict[LibController, int] = {}

    @property
    def busy_thread_count(self) -> int:
        with self._lock:
            return sum(self._busy_thread_counts.values())

    def register(self, executor: Executor) -> None:
        """Count the calling thread as busy, and limit BLAS to one thread."""
        with self._lock:
            self._busy_thread_counts[executor] = 1
            for library in _find_blas_libraries()[0]:
                if library not in self._original_blas_limits and library.num_threads != 1:
                    self._original_blas_limits[library] = library.num_threads
                    _set_blas_limit(library, 1)

    def unregister(self, executor: Executor) -> None:
        """Stop counting the threads of `executor`. Restore BLAS if no other one is registered."""
        with self._lock:
            self._busy_thread_counts.pop(executor, None)
            if not self._busy_thread_counts:
                self._restore_blas_limits()

    def acquire_thread(self, executor: Executor, budget: float = math.inf) -> bool:
        with self._lock:
            counts = self._busy_thread_counts
            if executor not in counts or sum(counts.values()) >= budget:
                return False
            counts[executor] += 1
            return True

    def release_thread(self, executor: Executor) -> None:
        with self._lock:
            if executor in self._busy_thread_counts:
                self._busy_thread_counts[executor] -= 1

    def reset_after_fork(self) -> None:
        """Unregister all executors, whose threads do not exist in the child process."""
        self._lock = threading.Lock()
        self._busy_thread_counts.clear()
        self._restore_blas_limits()

    def _restore_blas_limits(self) -> None:
        for library, original_limit in self._original_blas_limits.items():
            if library.num_threads == 1:  # any other limit was set by the user during the fit
                _set_blas_limit(library, original_limit)
        self._original_blas_limits.clear()


_process_state = _ProcessState()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process_state.reset_after_fork)


def is_interactive() -> bool:
    """Return whether standard error is a terminal or a notebook."""
    stream = sys.stderr
    return stream is not None and (
        stream.isatty() or type(stream).__module__.startswith("ipykernel")
    )


@cache
def _create_bar_class() -> type[tqdm]:
    """Return a subclass of `tqdm` without its side effects on the process.

    Its monitor thread would never exit, and its default lock would fix the start method of
    `multiprocessing` and start a resource tracker process.
    """
    return type("Bar", (tqdm,), {"monitor_interval": 0, "_lock": threading.RLock()})


class ProgressBar:
    """A thread-safe progress bar on standard error.

    With `show=None` it appears after `PROGRESS_DELAY_SECONDS`, in an interactive session only.
    """

    def __init__(self, description: str, total: float, show: bool | None) -> None:
        self._description = description
        self._total = total
        self._completed = 0.0
        self._lock = threading.Lock()
        self._bar: tqdm | None = None
        self._start_time = time.monotonic()
        self._is_enabled = is_interactive() if show is None else show and sys.stderr is not None
        self._delay_seconds = 0.0 if show else PROGRESS_DELAY_SECONDS

    def update(self, completed: float = 0, planned: float = 0) -> None:
        """Add to the completed and to the total work, and redraw the bar if it is due."""
        with self._lock:
            self._completed += completed
            self._total += planned
            if not self._is_enabled or time.monotonic() < self._start_time + self._delay_seconds:
                return
            if self._bar is None:
                self._bar = _create_bar_class()(
                    desc=self._description,
                    total=self._total,
                    leave=False,
                    miniters=0,
                    bar_format=PROGRESS_FORMAT,
                )
            self._bar.total = self._total
            self._bar.update(min(self._completed, self._total) - self._bar.n)

    def close(self) -> None:
        """Remove the bar. Later updates draw nothing."""
        with self._lock:
            self._is_enabled = False
            if self._bar is not None:
                self._bar.close()


class Executor:
    """Run the independent tasks of one fit on a `ThreadPoolExecutor`.

    Inside its `with` block BLAS is limited to one thread. That prevents oversubscription, and
    makes results bitwise equal for every `n_jobs`. All executors of a process share one count of
    busy threads, so nested and concurrent calls stay within the budget. Leaving the block cancels
    unfinished tasks at their next `check_cancelled`, and joins the workers unless it raises.
    """

    def __init__(
        self, n_jobs: int | None = None, *, planned_work: int = 0, progress: bool | None = False
    ) -> None:
        self.thread_count = resolve_thread_count(n_jobs)
        self._progress_bar = ProgressBar("Fitting", planned_work, progress)
        self._is_cancelled = False
        self._lock = threading.Lock()
        self._pool: ThreadPoolExecutor | None = None
        self._cleanup = ExitStack()

    @classmethod
    def create_serial(cls) -> Self:
        """Return an executor that starts no thread, for use inside another executor's task."""
        executor = cls(1)
        executor.thread_count = 0
        return executor

    @property
    def is_serial(self) -> bool:
        """Whether this executor comes from `create_serial`."""
        return self.thread_count == 0

    @property
    def has_free_thread(self) -> bool:
        """Whether the budget allows one more busy thread."""
        return _process_state.busy_thread_count < self.thread_count

    @property
    def is_oversubscribed(self) -> bool:
        """Whether the process has more busy threads than the budget."""
        return _process_state.busy_thread_count > self.thread_count

    def __reduce__(self) -> tuple[Callable[[], Executor], tuple[()]]:
        """Unpickle as a serial executor, because a Dask worker schedules its own threads."""
        return Executor.create_serial, ()

    def __enter__(self) -> Self:
        _process_state.register(self)
        self._cleanup.enter_context(_limit_thread_local_blas())
        return self

    def __exit__(self, exception_class: type[BaseException] | None, *details: object) -> None:
        try:
            self.cancel()
            # After an exception, a worker may be in a long BLAS call or a compilation.
            if exception_class is None and self._pool is not None:
                self._pool.shutdown()
        finally:
            self._restore_process()

    def _restore_process(self) -> None:
        self._cleanup.close()
        _process_state.unregister(self)

    def cancel(self) -> None:
        """Make every later `check_cancelled` raise, and let the threads exit."""
        with self._lock:
            self._is_cancelled = True
            if self._pool is not None:
                self._pool.shutdown(wait=False)
        self._progress_bar.close()

    def check_cancelled(self) -> None:
        """Raise `CancelledError` if the fit was cancelled."""
        if self._is_cancelled:
            raise CancelledError

    def advance_progress(self, completed_work: int) -> None:
        """Check for cancellation, and count `completed_work` solutions as done."""
        self.check_cancelled()
        self._progress_bar.update(completed=completed_work)

    def add_planned_work(self, planned_work: int) -> None:
        """Add `planned_work` solutions, which may be negative, to the progress bar's total."""
        self._progress_bar.update(planned=planned_work)

    def run[T](self, job: Callable[[Self], T], *, interruptible: bool = True) -> T:
        """Return `job(self)`, called inside this executor's `with` block.

        An interruptible job runs on a worker, so that the calling thread handles Ctrl-C at once,
        even during a long BLAS call or a compilation. A short job does not repay that thread.
        """
        try:
            with self:
                future = self._submit(partial(job, self)) if interruptible else None
                if future is None:
                    return job(self)
                while not future.done():
                    self._progress_bar.update()
                    wait([future], POLL_INTERVAL_SECONDS)
                return future.result()
        except BaseException:  # Ctrl-C may have interrupted `__enter__` or `__exit__`
            self.cancel()
            self._restore_process()
            raise

    def try_submit(self, task: Callable[[], object]) -> Future[None] | None:
        """Start `task` on a worker if the budget has a free thread. Otherwise return None."""

        def run_task() -> None:
            try:
                task()
            finally:
                _process_state.release_thread(self)

        if not _process_state.acquire_thread(self, self.thread_count):
            return None
        future = self._submit(run_task)
        if future is None:
            _process_state.release_thread(self)
        return future

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Apply `function` to each item, on the calling thread and on all free threads.

        If several calls fail, the exception of the first such item is raised.
        """
        if len(items) == 1:
            self.check_cancelled()
            return [function(items[0])]
        results: dict[int, R] = {}
        errors: dict[int, Exception] = {}
        remaining_indices = iter(range(len(items)))

        def process_items() -> None:
            for index in remaining_indices:
                try:
                    self.check_cancelled()
                    results[index] = function(items[index])
                except Exception as error:
                    errors[index] = error
                if errors:
                    return

        futures: list[Future[None]] = []
        while len(futures) < len(items) - 1 and (future := self.try_submit(process_items)):
            futures.append(future)
        process_items()
        for future in futures:
            self._wait_for_task(future)
        if errors:
            raise errors[min(errors)]
        return [results[index] for index in range(len(items))]

    def imap[T, R](
        self, function: Callable[[T], R], items: Sequence[T], max_threads: int
    ) -> Iterator[R]:
        """Yield `function` of each item in order, with a bounded number of results in memory."""
        thread_count = min(self.thread_count, max_threads)
        if thread_count <= 1:
            yield from map(function, items)
            return
        pool = ThreadPoolExecutor(thread_count, "riata")
        tasks = [partial(function, item) for item in items]
        try:
            yield from pool.map(_call_on_worker, tasks, buffersize=thread_count + 1)
            pool.shutdown()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def run_concurrently[T](self, tasks: Sequence[Callable[[], T]]) -> list[Future[T]]:
        """Run each task on its own thread, outside the budget, and return the finished futures.

        This is for tasks that block on each other.
        """
        are_all_submitted = threading.Event()  # until then no worker is idle, so none is reused
        with ThreadPoolExecutor(UNLIMITED_WORKERS, "riata", are_all_submitted.wait) as pool:
            try:
                return [pool.submit(_call_on_worker, task) for task in tasks]
            finally:
                are_all_submitted.set()

    def _wait_for_task(self, future: Future[None]) -> None:
        """Wait for a task of `try_submit`. The waiting thread does not count as busy."""
        _process_state.release_thread(self)
        if future.cancel():  # it never started, so the thread that was released is the task's
            return
        try:
            future.result()
        finally:
            _process_state.acquire_thread(self)

    def _submit[T](self, task: Callable[[], T]) -> Future[T] | None:
        """Start `task` on a worker, or return None if none can be started."""
        with self._lock:
            if self._is_cancelled:
                return None
            if self._pool is None:
                self._pool = ThreadPoolExecutor(UNLIMITED_WORKERS, "riata")
            try:
                return self._pool.submit(_call_on_worker, task)
            except RuntimeError:  # the main thread has exited, or the system has no more threads
                self._pool.shutdown(wait=False, cancel_futures=True)
                return None


def _call_on_worker[T](task: Callable[[], T]) -> T:
    with _limit_thread_local_blas():
        return task()
