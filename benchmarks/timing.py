"""Measurement of wall-clock time and peak memory."""

import time
import tracemalloc
from collections.abc import Callable

import numpy as np

MAX_TOTAL_SECONDS = 2.0
MIN_TOTAL_SECONDS = 0.1
DEFAULT_REPEAT_COUNT = 5
BLAS_SPIN_SECONDS = 0.15  # BLAS threads keep spinning for this long after earlier work


def measure_seconds(function: Callable[[], object], repeat_count: int | None = None) -> float:
    """Return the shortest duration of `repeat_count` calls, stopping after two seconds in total.

    By default `function` is called five times, or more until the calls add up to 0.1 s.
    """
    min_total_seconds = 0.0
    if repeat_count is None:
        time.sleep(BLAS_SPIN_SECONDS)
        repeat_count = DEFAULT_REPEAT_COUNT
        min_total_seconds = MIN_TOTAL_SECONDS
    durations = []
    while sum(durations) < MAX_TOTAL_SECONDS and (
        len(durations) < repeat_count or sum(durations) < min_total_seconds
    ):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return min(durations)


def measure_lower_bound_seconds(X) -> float:
    """Return the time of one X'X if X is tall and dense, and otherwise of one pass over X."""
    row_count, column_count = X.shape
    if isinstance(X, np.ndarray) and row_count >= column_count:
        return measure_seconds(lambda: X.T @ X)
    ones = np.ones(row_count, X.dtype)
    return measure_seconds(lambda: X.T @ ones)


def measure_peak_bytes(function: Callable[[], object]) -> int:
    """Return the peak allocation of `function`, less the memory that its result retains."""
    tracemalloc.start()
    result = function()
    retained_bytes, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del result
    return peak_bytes - retained_bytes
