"""A full disk, a killed process, a memory limit and memory leaks."""

import gc
import os
import signal
import tracemalloc
lazy import resource

import numpy as np
import psutil
import pytest
import scipy.sparse

import riata
from riata.utils.exceptions import InvalidDataError, MemoryLimitError
from tests.support.datasets import simulate_data
from tests.support.processes import (
    FULL_DISK_SCRIPT,
    requires_linux,
    run_python,
    start_python,
    wait_for_process,
)
from tests.support.reference import assert_optimal

KILL_ON_FSYNC_SCRIPT = "import os; os.fsync = lambda _: os.kill(os.getpid(), 9)\n"


@requires_linux
@pytest.mark.parametrize(
    ("fault_script", "exit_code"),
    [(FULL_DISK_SCRIPT, 1), (KILL_ON_FSYNC_SCRIPT, -signal.SIGKILL)],
    ids=["full disk", "killed"],
)
@pytest.mark.parametrize("command", ["fit a.csv --target y --alpha 1", "predict model.json a.csv"])
def test_failed_write_leaves_the_previous_file(tmp_path, fault_script, exit_code, command):
    X, y = simulate_data()
    header = ",".join([*(f"x{column}" for column in range(8)), "y"])
    np.savetxt(tmp_path / "a.csv", np.column_stack([X, y]), "%g", ",", header=header, comments="")
    riata.Lasso().fit(X, y).save(tmp_path / "model.json")
    (tmp_path / "out.csv").write_text("previous")
    arguments = [*command.split(), "--out", "out.csv"]
    script = f"{fault_script}from riata.cli import app; app({arguments})"

    process = start_python(script, tmp_path, PYTHONDONTWRITEBYTECODE="1")
    result = wait_for_process(process, exit_code)

    assert (tmp_path / "out.csv").read_text() == "previous"
    if fault_script is FULL_DISK_SCRIPT:
        assert "Error: out.csv: File too large" in result.stderr
        assert sorted(os.listdir(tmp_path)) == ["a.csv", "model.json", "out.csv"]


def assert_exceeds_memory(detail, *arguments, **options):
    with pytest.raises(MemoryLimitError, match=detail) as exception_info:
        riata.path(*arguments, **options)
    assert exception_info.value.required_bytes > exception_info.value.available_bytes


def run_fits_under_a_memory_limit():
    """Limit this process to 120 MB more than it uses, and fit. Call it in a subprocess."""
    X, y = simulate_data(shape=(1700, 1500))
    X = np.asfortranarray(X)
    tall_X = np.ones((200_000, 100), np.int8)
    sparse_X = scipy.sparse.random_array((100, 400_000), density=0.01, random_state=0)
    riata.cv_path(*simulate_data("wide"), l1_ratio=[0, 1])  # load the kernels before the limit
    riata.path(*simulate_data("sparse wide"))
    alphas = riata.path(X, y, alphas=41).alphas[:12]
    limit = psutil.Process().memory_info().data + 120_000_000
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))

    path = riata.path(X, y, alphas=alphas, n_jobs=1)  # the Gram matrix does not fit
    assert_exceeds_memory("degree", X, y, degree=3)
    with pytest.raises(InvalidDataError, match="100,000 classes"):
        riata.path(tall_X[:100_000], np.arange(100_000), "multinomial")
    classes = np.arange(200_000) % 900
    assert_exceeds_memory("900 classes.*200,000 x 1 ", tall_X[:, :1], classes, "multinomial")
    assert_exceeds_memory("copy of X.*0.16 GB.*Fortran", tall_X, classes % 2, "binomial")
    assert_exceeds_memory("100 .*fewer alphas", sparse_X, y[:100], l1_ratio=0)
    assert_exceeds_memory("QR.*alpha", X, y, alphas=[0])
    assert_optimal(path, X, y)
    print("completed")


@requires_linux
def test_fits_under_a_memory_limit_succeed_or_raise_before_allocating():
    script = f"import {__name__} as module; module.run_fits_under_a_memory_limit()"
    assert run_python(script).stdout == "completed\n"


def test_repeated_fits_do_not_leak_memory():
    X, y = simulate_data("wide")

    def measure_bytes_after(fit_count):
        for _ in range(fit_count):
            riata.Lasso(3.0).fit(X, y)
        gc.collect()
        current_bytes, _ = tracemalloc.get_traced_memory()
        return current_bytes

    riata.Lasso(3.0).fit(X, y)
    tracemalloc.start()
    try:
        initial_bytes = measure_bytes_after(100)
        final_bytes = measure_bytes_after(1000)
    finally:
        tracemalloc.stop()
    assert final_bytes - initial_bytes < 100_000
