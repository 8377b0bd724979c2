"""A Dask cluster of worker processes on the loopback interface, with an empty compile cache."""

import os
import signal
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import riata
from tests.support.command_line import run_command, run_fit, run_predict
from tests.support.datasets import simulate_data, simulate_frame
from tests.support.streaming import PRECISE_OPTIONS, assert_same_result

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cache_directory = tmp_path_factory.mktemp("cache")
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        env={"NUMBA_CACHE_DIR": str(cache_directory)},
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        yield cluster
    assert list(cache_directory.rglob("*.nbc")), "the workers must compile their own kernels"


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_persisted_frame_equals_the_in_memory_fit(client, family):
    X, y = simulate_frame(family, row_count=3000)
    frame = dd.from_pandas(X.assign(y=y), npartitions=5).persist()
    options = PRECISE_OPTIONS | {"l1_ratio": 0.5, "cv": 4}
    actual = riata.cv_path(frame.drop(columns="y"), frame["y"], family, **options)
    expected = riata.cv_path(X, y, family, **options)
    assert_same_result(actual, expected)
    assert_allclose(actual.path.predict(frame).compute(), expected.path.predict(X), atol=1e-5)


def kill_worker_on_fifth_read(block, log_directory, block_id=None):
    """Log the process id of each read of one block, and kill the worker during the fifth."""
    if block_id == (2, 0):
        read_index = len(os.listdir(log_directory))
        (log_directory / str(read_index)).write_text(str(os.getpid()))
        if read_index == 4:
            os.kill(os.getpid(), signal.SIGKILL)
    return block


def test_worker_death_does_not_change_the_result(client, tmp_path):
    X, y = simulate_data("tall", "binomial", shape=(20_000, 6))
    X = da.from_array(X, chunks=(3000, -1))
    y = da.from_array(y, chunks=3000)
    expected = riata.cv_path(X, y, "binomial", cv=3, alphas=10)
    faulty_X = X.map_blocks(kill_worker_on_fifth_read, tmp_path, meta=X._meta)
    actual = riata.cv_path(faulty_X, y, "binomial", cv=3, alphas=10)
    killed_pid = int((tmp_path / "4").read_text())
    next_pid = int((tmp_path / "5").read_text())
    assert killed_pid not in (os.getpid(), next_pid)
    assert_array_equal(actual.path.coef, expected.path.coef)
    assert_array_equal(actual.fold_scores, expected.fold_scores)


def test_command_line_with_a_scheduler(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = simulate_frame("binomial", row_count=3000)
    frame = X.assign(y=y)
    for index in range(3):
        frame[1000 * index : 1000 * (index + 1)].to_parquet(f"{index}.parquet", index=False)
    files = "'*.parquet'"
    scheduler = f"--scheduler {cluster.scheduler_address}"
    options = "--target y --alpha 0.01 --out model.json"

    assert run_fit(f"{options} {scheduler}", files) == run_fit(f"{options} --stream", files)
    pd.testing.assert_frame_equal(
        run_predict(f"model.json {files} {scheduler}"), run_predict(f"model.json {files}")
    )

    contents = Path("2.parquet").read_bytes()
    Path("2.parquet").write_bytes(contents[:8] + bytes(2000) + contents[2008:])
    result = run_command(f"fit {files} {options} {scheduler}", exit_code=1)
    assert "2.parquet: " in result.stderr
    assert "Parquet" in result.stderr
