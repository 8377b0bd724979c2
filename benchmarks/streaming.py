"""The suites `streaming` (Parquet files) and `distributed` (Dask against dask-glm and Spark).

The Parquet files occupy 9 GB in the temporary directory while the suite runs.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import riata
from benchmarks.datasets import simulate_matrix
from benchmarks.peer_comparison import PEER_DIRECTORY, SCRIPT_DIRECTORY
from benchmarks.results import Measurement
from benchmarks.timing import measure_seconds
from tests.support.reference import Objective

FILE_COUNT = 20
FILE_ROW_COUNT = 1_000_000
COLUMN_COUNT = 50
DISTRIBUTED_ROW_COUNT = 500_000
DISTRIBUTED_ALPHA = 0.001
PARTITION_COUNT = 8
READ_SCRIPT = """
import glob, sys, pyarrow.parquet as pq
for file in glob.glob(sys.argv[1]):
    pq.read_table(file)
"""
# A child's peak resident size starts at that of its parent, so the parent must be small.
PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
FIT_OPTIONS = {
    "linear, default options": "--target y --drop label",
    "logistic, one alpha": "--target label --drop y --alpha 0.001 --test-size 0",
}
# The glob pattern of each input, and whether its files are in the page cache.
FILE_INPUTS = {
    "20 files, on disk": ("*.parquet", False),
    "20 files, cached": ("*.parquet", True),
    "2 files, cached": ("0[01].parquet", True),
}


def write_parquet_files(directory, file_count=FILE_COUNT, row_count=FILE_ROW_COUNT):
    """Write random doubles, which do not compress and are therefore the fastest to read."""
    for index in range(file_count):
        rng = np.random.default_rng(index)
        columns = {f"x{j}": rng.standard_normal(row_count) for j in range(COLUMN_COUNT)}
        y = sum(columns[f"x{j}"] / (j + 1) for j in range(10)) + rng.logistic(size=row_count)
        table = pa.table(columns | {"y": y, "label": y > 0})
        pq.write_table(table, directory / f"{index:02}.parquet")
    os.sync()


def measure_process(arguments, uncached_files):
    """Return the seconds and the peak resident bytes of a Python process."""
    for file in uncached_files:
        with file.open("rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    command = [sys.executable, "-S", "-c", PEAK_MEMORY_SCRIPT, sys.executable, *arguments]
    start = time.perf_counter()
    completed = subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start, 1024 * int(completed.stdout)


def measure_streamed_fit(directory, input_name, task):
    pattern, is_cached = FILE_INPUTS[input_name]
    files = list(directory.glob(pattern))
    uncached_files = [] if is_cached else files
    read_arguments = ["-c", READ_SCRIPT, directory / pattern]
    fit_arguments = ["-m", "riata", "fit", directory / pattern, "--stream"]
    fit_arguments += FIT_OPTIONS[task].split()
    read_seconds, _ = min(measure_process(read_arguments, uncached_files) for _ in range(2))
    seconds, peak_bytes = min(measure_process(fit_arguments, uncached_files) for _ in range(2))
    row_count = len(files) * FILE_ROW_COUNT
    return Measurement(
        "streaming",
        input_name,
        task,
        row_count,
        COLUMN_COUNT,
        riata_seconds=seconds,
        lower_bound_seconds=read_seconds,
        lower_bound_ratio=seconds / read_seconds,
        input_megabytes=row_count * (COLUMN_COUNT + 1) * 8 / 1e6,
        peak_megabytes=peak_bytes / 1e6,
    )


def run_streaming_suite(arguments):
    cases = [
        (input_name, task)
        for task in FIT_OPTIONS
        for input_name in FILE_INPUTS
        if re.search(arguments.filter, f"{input_name}, {task}")
    ]
    if not cases:
        return
    with tempfile.TemporaryDirectory() as directory:
        write_parquet_files(Path(directory))
        for input_name, task in cases:
            yield measure_streamed_fit(Path(directory), input_name, task)


def simulate_distributed_problem():
    X, y = simulate_matrix(DISTRIBUTED_ROW_COUNT, COLUMN_COUNT, binary=True, correlation=0.5)
    return np.ascontiguousarray((X - X.mean(axis=0)) / X.std(axis=0)), y


def bind_dask_fit(model, X, y):
    """Return a function that fits `model` on partitions of X and y that are in memory."""
    partition_size = len(y) // PARTITION_COUNT
    dask_X = da.from_array(X, (partition_size, -1)).persist()
    dask_y = da.from_array(y, partition_size).persist()
    return partial(model.fit, dask_X, dask_y)


def run_distributed_suite(arguments):
    name = "random tall, 8 partitions"
    if not re.search(arguments.filter, name):
        return
    X, y = simulate_distributed_problem()
    run_fit = bind_dask_fit(riata.LogisticRegression(DISTRIBUTED_ALPHA * len(y), l1_ratio=1), X, y)
    model = run_fit()
    riata_seconds = measure_seconds(run_fit)
    compute_objective = partial(Objective(X, y, "binomial", 1.0).compute_value, DISTRIBUTED_ALPHA)
    riata_objective = compute_objective(model.coef_[0], model.intercept_[0])
    python = PEER_DIRECTORY / "python" / "bin" / "python"
    script = SCRIPT_DIRECTORY / "distributed_fit.py"
    with tempfile.TemporaryDirectory() as directory:
        np.save(Path(directory) / "X.npy", X)
        np.save(Path(directory) / "y.npy", y)
        for peer in ("dask-glm", "Spark"):
            command = [python, script, peer, directory, str(DISTRIBUTED_ALPHA)]
            output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
            for setting, seconds, coef, intercept in map(json.loads, output.splitlines()):
                peer_objective = compute_objective(np.array(coef), intercept)
                yield Measurement(
                    "distributed",
                    name,
                    "L1 logistic",
                    *X.shape,
                    peer=peer,
                    peer_setting=setting,
                    riata_seconds=riata_seconds,
                    peer_seconds=seconds,
                    speedup=seconds / riata_seconds,
                    peer_suboptimality=float(peer_objective - riata_objective),
                )
