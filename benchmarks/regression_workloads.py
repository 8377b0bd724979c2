"""Riata's side of the benchmarks, as the workloads that `benchmarks.regression` times."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np

import riata
from benchmarks import frames, interfaces, nested_comparison, resources, streaming
from benchmarks.datasets import load_loans
from benchmarks.problems import SPECS_BY_SUITE, Problem

type Workload = Callable[[], object]

load_problem = lru_cache(maxsize=1)(Problem)


def create_path_workload(suite: str, name: str, method_name: str) -> Workload:
    return getattr(load_problem(suite, name), method_name)


def create_interface_workload(create_case: Callable[[], interfaces.Case]) -> Workload:
    return create_case().run_riata


@lru_cache(maxsize=1)
def load_frame(name: str) -> tuple:
    frame, y = frames.FRAMES[name]()
    return frame, y / y.std()


def create_frame_workload(name: str, task: str) -> Workload:
    """Use fixed alphas, because tuning them takes far longer than the workload."""
    frame, y = load_frame(name)
    match task:
        case "ridge":
            return partial(riata.Ridge(300).fit, frame, y)
        case "L2 logistic":
            return partial(riata.LogisticRegression(300).fit, frame, y > np.median(y))
        case "lasso":
            return partial(riata.Lasso(0.002).fit, frame, y)
        case "predict":
            return partial(riata.Lasso(0.002).fit(frame, y).predict, frame)
        case _:
            return partial(riata.LassoCV(alphas=30, cv=3).fit, frame, y)


def create_comparison_workload(name: str) -> Workload:
    return partial(nested_comparison.run_riata, *nested_comparison.load_dataset(name))


def create_dask_workload(task: str) -> Workload:
    X, y = streaming.simulate_distributed_problem()
    if task == "LassoCV":
        return streaming.bind_dask_fit(riata.LassoCV(), X, y)
    model = riata.LogisticRegression(streaming.DISTRIBUTED_ALPHA * len(y), l1_ratio=1)
    return streaming.bind_dask_fit(model, X, y)


@cache
def write_streamed_files(directory: Path) -> Path:
    streaming.write_parquet_files(directory, file_count=2, row_count=200_000)
    return directory / "*.parquet"


def create_streaming_workload(task: str, directory: Path) -> Workload:
    arguments = [write_streamed_files(directory), "--stream", *streaming.FIT_OPTIONS[task].split()]
    return partial(interfaces.run_python, "-m", "riata", "fit", *arguments)


def create_predict_command_workload(directory: Path) -> Workload:
    X, y = load_loans()
    X.to_csv(directory / "new.csv", index=False)
    riata.Ridge().fit(X, y).save(directory / "model.json")
    arguments = [directory / "model.json", directory / "new.csv"]
    return partial(interfaces.run_python, "-m", "riata", "predict", *arguments)


def collect_workloads(directory: Path) -> dict[str, Callable[[], Workload]]:
    """Return a factory of each workload, by name. Their files go into `directory`."""
    factories = {}
    for suite, specs in SPECS_BY_SUITE.items():
        for name in specs:
            factories[f"{suite}/{name}"] = partial(create_path_workload, suite, name, "fit_path")
            if suite == "paths":
                factories[f"cv/{name}"] = partial(create_path_workload, suite, name, "fit_cv_path")
    for dataset, task, create_case in interfaces.iterate_cases(directory):
        factories[f"interfaces/{dataset}, {task}"] = partial(create_interface_workload, create_case)
    for name in frames.FRAMES:
        for task in ("ridge", "L2 logistic", "lasso", "predict", "LassoCV"):
            factories[f"frames/{name}, {task}"] = partial(create_frame_workload, name, task)
    for name in nested_comparison.LOADERS:
        factories[f"compare/{name}"] = partial(create_comparison_workload, name)
    for task in ("L1 logistic", "LassoCV"):
        factories[f"distributed/{task}"] = partial(create_dask_workload, task)
    for task in streaming.FIT_OPTIONS:
        factories[f"streaming/{task}"] = partial(create_streaming_workload, task, directory)
    startup_workloads = {
        "import riata": partial(interfaces.run_python, "-c", "import riata"),
        "riata --help": partial(interfaces.run_python, "-m", "riata", "--help"),
    }
    for name in resources.STARTUP_PROBLEMS:
        startup_workloads[f"{name} lasso"] = partial(resources.run_startup_script, "riata", name)
    for name, workload in startup_workloads.items():
        factories[f"startup/{name}"] = lambda workload=workload: workload
    factories["startup/riata predict"] = partial(create_predict_command_workload, directory)
    return factories
