"""Observe the threads of the test process."""

import time

from threadpoolctl import threadpool_info

TIMEOUT_SECONDS = 10


def get_blas_thread_counts():
    """Return the set of the thread limits of the loaded BLAS libraries."""
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def wait_until(predicate):
    """Poll until `predicate()` is true, and fail after TIMEOUT_SECONDS."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not predicate():
        assert time.monotonic() < deadline, f"the condition is false after {TIMEOUT_SECONDS} s"
        time.sleep(0.005)
