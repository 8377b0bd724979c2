"""The subprocess in which `benchmarks.regression` runs one revision of Riata.

Requests and responses are pickles on standard input and output. A request is the name of a
`RequestHandler` method and its arguments; a response is the traceback, if any, and the result.
"""

import os
import pickle
import sys
import tempfile
import time
import traceback
import warnings
from functools import cached_property
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import riata
lazy from benchmarks.regression_problems import collect_problems
lazy from benchmarks.regression_workloads import collect_workloads


def convert_output(value: object) -> np.ndarray | str:
    """Return `value` as a float array if it is numeric, and otherwise as text."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind in "biuf":
            return np.array(value, np.float64)
        value = value.tolist()
    if isinstance(value, int | float) or (
        isinstance(value, list) and value and isinstance(value[0], float)
    ):
        return np.array(value, np.float64)
    return repr(value)


class RequestHandler:
    def __init__(self, scratch_directory: Path) -> None:
        self.scratch_directory = scratch_directory
        self.workload = None

    @cached_property
    def problems(self) -> dict:
        return collect_problems()

    @cached_property
    def workloads(self) -> dict:
        return collect_workloads(self.scratch_directory)

    def get_package_directory(self) -> Path:
        return Path(riata.__file__).parent

    def list_problems(self) -> list[str]:
        return list(self.problems)

    def run_problem(self, name: str) -> dict[str, np.ndarray | str]:
        with warnings.catch_warnings(record=True, action="always") as caught:
            outputs = self.problems[name]()
        categories = [warning.category for warning in caught]
        outputs["has convergence warning"] = any(
            issubclass(category, ConvergenceWarning) for category in categories
        )
        return {key: convert_output(value) for key, value in outputs.items()}

    def list_workloads(self) -> list[str]:
        return list(self.workloads)

    def prepare_workload(self, name: str) -> None:
        self.workload = None  # releases the previous input before the next is allocated
        self.workload = self.workloads[name]()

    def time_workload(self, min_seconds: float) -> float:
        """Repeat the prepared workload for `min_seconds`, and return the shortest duration."""
        durations = []
        while not durations or sum(durations) < min_seconds:
            start = time.perf_counter()
            self.workload()
            durations.append(time.perf_counter() - start)
        return min(durations)


def serve_requests() -> None:
    responses = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # printed text must not corrupt a response
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch_directory:
        handler = RequestHandler(Path(scratch_directory))
        while True:
            try:
                method_name, arguments = pickle.load(sys.stdin.buffer)
            except EOFError:
                return
            try:
                response = None, getattr(handler, method_name)(*arguments)
            except Exception:
                response = traceback.format_exc(), None
            pickle.dump(response, responses)
            responses.flush()


if __name__ == "__main__":
    serve_requests()
