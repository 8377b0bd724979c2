"""Call inner kernels from Python, and build their arguments."""

import numba
import numpy as np

from riata.kernels.jit import KERNEL_OPTIONS
from riata.kernels.jit.workers import PARALLEL_STATE_SIZE
from riata.kernels.state import HessianFactor, create_working_set

# Like `entry_point`, but without the disk cache and the compile notice.
compile_wrapper = numba.njit(**KERNEL_OPTIONS)


def create_parallel_state():
    return np.zeros(PARALLEL_STATE_SIZE, np.int64)


def create_full_working_set(column_count, row_count=0):
    """Return a working set with an unbounded, unpenalized, unscaled entry for each column."""
    working_set = create_working_set(column_count, np.zeros(row_count), create_parallel_state())
    entries = working_set.entries
    entries["column"] = entries["hessian_index"] = entries["group"] = np.arange(column_count)
    entries["inverse_scale"] = 1.0
    entries["lower"] = -np.inf
    entries["upper"] = np.inf
    return working_set


def create_empty_factor(hessian):
    """Return a factor without rows. It is filled with NaN, which exposes reads of unset values."""
    size = len(hessian)
    return HessianFactor(
        hessian=np.ascontiguousarray(hessian),
        lower=np.full((size, size), np.nan),
        active_entries=np.zeros(size, np.uint32),
        hessian_indices=np.zeros(size, np.uint32),
        inverse_scales=np.full(size, np.nan),
        parallel_state=create_parallel_state(),
    )
