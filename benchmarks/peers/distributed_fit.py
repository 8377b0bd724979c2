"""Time one L1 logistic fit by dask-glm or Spark: `distributed_fit.py PEER DIRECTORY ALPHA`.

The rows are in the peer's memory before the timing starts. Each setting prints one line of JSON.
"""

import json
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

PARTITION_COUNT = 8
SPARK_OPTIONS = {
    "spark.driver.memory": "6g",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}


def print_timed_fit(setting, fit):
    start = time.perf_counter()
    coef, intercept = fit()
    seconds = time.perf_counter() - start
    print(json.dumps([setting, seconds, list(map(float, coef)), float(intercept)]), flush=True)


def run_dask_glm(X, y, alpha, directory):
    import dask.array as da
    from dask_glm import algorithms
    from dask_glm.regularizers import L1

    class L1WithoutIntercept(L1):
        """dask-glm's L1 would penalize the last column, which holds the intercept."""

        def f(self, beta):
            return super().f(beta[:-1])

        def proximal_operator(self, beta, t):
            return np.append(super().proximal_operator(beta[:-1], t), beta[-1])

    row_count = len(y)
    partition_size = row_count // PARTITION_COUNT
    X = da.from_array(np.column_stack([X, np.ones(row_count)]), (partition_size, -1)).persist()
    y = da.from_array(y, partition_size).persist()

    def fit(solver, **options):
        beta = solver(X, y, regularizer=L1WithoutIntercept(), lamduh=alpha * row_count, **options)
        return beta[:-1], beta[-1]

    fit(algorithms.proximal_grad, max_iter=2)  # compiles
    for tol in (1e-4, 1e-6):
        setting = f"proximal gradient, tol={tol:g}"
        print_timed_fit(setting, partial(fit, algorithms.proximal_grad, tol=tol))
    print_timed_fit("ADMM, max_iter=3", partial(fit, algorithms.admm, max_iter=3))


def run_spark(X, y, alpha, directory):
    import pandas as pd
    from pyspark.ml.classification import LogisticRegression
    from pyspark.ml.feature import VectorAssembler
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.master("local[*]").config(map=SPARK_OPTIONS).getOrCreate()
    frame = pd.DataFrame(X).add_prefix("x")
    file = directory / "rows.parquet"
    frame.assign(label=y).to_parquet(file, row_group_size=len(y) // PARTITION_COUNT)
    assembler = VectorAssembler(inputCols=list(frame), outputCol="features")
    rows = assembler.transform(spark.read.parquet(str(file))).select("features", "label").cache()

    def fit(tol):
        model = LogisticRegression(regParam=alpha, elasticNetParam=1, tol=tol).fit(rows)
        return model.coefficients.toArray(), model.intercept

    fit(1e-6)  # fills the cache and warms up the JVM
    for tol in (1e-4, 1e-6):
        print_timed_fit(f"tol={tol:g}", partial(fit, tol))
    spark.stop()


def run_peer(peer, directory, alpha):
    warnings.simplefilter("ignore")
    run = {"dask-glm": run_dask_glm, "Spark": run_spark}[peer]
    run(np.load(directory / "X.npy"), np.load(directory / "y.npy"), alpha, directory)


if __name__ == "__main__":
    run_peer(sys.argv[1], Path(sys.argv[2]), float(sys.argv[3]))
