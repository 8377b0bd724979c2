"""Compare the results and the speed of this checkout with those of another revision.

    python -m benchmarks.regression results main
    python -m benchmarks.regression record baseline.pkl --source main
    python -m benchmarks.regression results baseline.pkl --filter 'cv/.*/sparse'
    python -m benchmarks.regression timings main --csv timings.csv

A baseline is a git revision or a source tree; `results` also takes a file from `record`. Each side
runs in its own process, with its own PYTHONPATH and Numba cache. The exit status is 1 if a problem
fails, differs by more than --tolerance, or is slower by more than --max-ratio.
"""

import argparse
import csv
import io
import os
import pickle
import re
import statistics
import subprocess
import sys
import tarfile
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

REPOSITORY = Path(__file__).resolve().parents[1]
BUILD_DIRECTORY = REPOSITORY / "build" / "regression"
MIN_SAMPLE_SECONDS = 0.03  # a shorter workload is repeated within one sample
SETTLE_SECONDS = 0.02  # the threads of the other process spin briefly after its workload
MIN_CONFIRMATION_SECONDS = 2.0  # spent on a workload that appears slower, whatever the budget
MIN_ROUND_COUNT = 2
MAX_ROUND_COUNT = 15

type Outputs = dict[str, np.ndarray | str]


class WorkerError(Exception):
    """A request raised an exception in the worker process, or the process exited."""


class Worker:
    """A persistent process that imports Riata from `source_tree`."""

    def __init__(self, source_tree: Path, cache_directory: Path | None) -> None:
        self.source_directory = (source_tree / "src").resolve()
        self.environment = os.environ | {"PYTHONPATH": str(self.source_directory)}
        if cache_directory is not None:
            self.environment["NUMBA_CACHE_DIR"] = str(cache_directory.resolve())
        self._start_process()
        package_directory = self.call("get_package_directory")
        if package_directory.parent != self.source_directory:
            self.close()
            raise SystemExit(f"riata came from {package_directory}, not from {source_tree}.")

    def _start_process(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.regression_worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=REPOSITORY,
            env=self.environment,
        )

    def call(self, method_name: str, *arguments: object) -> object:
        """Return the result of a `RequestHandler` method. A crashed process is restarted."""
        try:
            pickle.dump((method_name, arguments), self.process.stdin)
            self.process.stdin.flush()
            error_traceback, result = pickle.load(self.process.stdout)
        except EOFError, BrokenPipeError:
            exit_status = self.process.wait()
            self._start_process()
            raise WorkerError(f"The worker process exited with status {exit_status}.") from None
        if error_traceback is not None:
            raise WorkerError(error_traceback)
        return result

    def close(self) -> None:
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        self.process.wait()


def run_git(*arguments: str) -> bytes:
    completed = subprocess.run(["git", *arguments], cwd=REPOSITORY, capture_output=True)
    if completed.returncode:
        raise SystemExit(f"git {' '.join(arguments)} failed: {completed.stderr.decode().strip()}")
    return completed.stdout


def resolve_source_tree(source: str) -> Path:
    """Return the directory `source`, or else extract the git revision `source` under build/."""
    if Path(source).is_dir():
        return Path(source).resolve()
    commit = run_git("rev-parse", "--verify", f"{source}^{{commit}}").decode().strip()
    source_tree = BUILD_DIRECTORY / commit
    if not source_tree.exists():
        with tarfile.open(fileobj=io.BytesIO(run_git("archive", commit, "src"))) as archive:
            archive.extractall(source_tree)
    return source_tree


def start_baseline_worker(source: str, cache_directory: Path | None) -> Worker:
    source_tree = resolve_source_tree(source)
    default_cache_directory = BUILD_DIRECTORY / f"numba-cache-{source_tree.name}"
    return Worker(source_tree, cache_directory or default_cache_directory)


def filter_names(names: list[str], pattern: str) -> list[str]:
    matches = [name for name in names if re.search(pattern, name)]
    if not matches:
        raise SystemExit(f"--filter {pattern!r} matches none of the {len(names)} names.")
    return matches


def get_last_line(text: str) -> str:
    return text.strip().splitlines()[-1]


def run_problem(worker: Worker, name: str) -> Outputs | str:
    """Return the outputs of a problem, or the traceback if it fails."""
    try:
        return worker.call("run_problem", name)
    except WorkerError as error:
        return str(error)


def run_problems(worker: Worker, pattern: str) -> dict[str, Outputs | str]:
    with closing(worker):
        names = filter_names(worker.call("list_problems"), pattern)
        return {name: run_problem(worker, name) for name in names}


def compute_relative_difference(expected: np.ndarray | str, actual: np.ndarray | str) -> float:
    """Return the largest absolute difference divided by the largest expected magnitude.

    The result is inf if texts, shapes or non-finite values differ.
    """
    if isinstance(expected, str) or isinstance(actual, str):
        return 0.0 if type(expected) is type(actual) and expected == actual else np.inf
    if expected.shape != actual.shape:
        return np.inf
    is_finite = np.isfinite(expected) & np.isfinite(actual)
    if not np.array_equal(expected[~is_finite], actual[~is_finite], equal_nan=True):
        return np.inf
    difference = np.abs(expected[is_finite] - actual[is_finite]).max(initial=0)
    if difference == 0:
        return 0.0
    return float(difference / (np.abs(expected[is_finite]).max() or 1.0))


def compare_outputs(
    expected: Outputs | str | None, actual: Outputs | str, tolerance: float
) -> tuple[str, str]:
    """Return the status of one problem and a description of its differences."""
    if isinstance(actual, str):
        return "exception", get_last_line(actual)
    if not isinstance(expected, dict):
        return "no baseline", get_last_line(expected or "not recorded")
    differences = {
        key: compute_relative_difference(value, actual[key]) if key in actual else np.inf
        for key, value in expected.items()
    }
    keys = sorted(filter(differences.get, differences), key=differences.get, reverse=True)
    if not keys:
        return "bit-identical", ""
    status = "within tolerance" if differences[keys[0]] <= tolerance else "different"
    return status, ", ".join(f"{key} {differences[key]:.1e}" for key in keys[:4])


def record_results(arguments: argparse.Namespace) -> int:
    if arguments.source is None:
        worker = Worker(REPOSITORY, arguments.cache)
    else:
        worker = start_baseline_worker(arguments.source, arguments.baseline_cache)
    results = run_problems(worker, arguments.filter)
    arguments.file.write_bytes(pickle.dumps(results))
    failures = {name: result for name, result in results.items() if isinstance(result, str)}
    for name, error_traceback in failures.items():
        print(f"exception  {name}: {get_last_line(error_traceback)}")
    print(f"Recorded {len(results)} problems in {arguments.file}; {len(failures)} failed.")
    return 1 if failures else 0


def compare_results(arguments: argparse.Namespace) -> int:
    if Path(arguments.baseline).is_file():
        expected = pickle.loads(Path(arguments.baseline).read_bytes())
    else:
        baseline = start_baseline_worker(arguments.baseline, arguments.baseline_cache)
        expected = run_problems(baseline, arguments.filter)
    status_counts = Counter()
    with closing(Worker(REPOSITORY, arguments.cache)) as worker:
        for name in filter_names(worker.call("list_problems"), arguments.filter):
            actual = run_problem(worker, name)
            status, description = compare_outputs(expected.get(name), actual, arguments.tolerance)
            status_counts[status] += 1
            if arguments.verbose or status != "bit-identical":
                print(f"{status:16}  {name:48}  {description}".rstrip(), flush=True)
            if arguments.traceback and status == "exception":
                print(actual, flush=True)
    summary = ", ".join(f"{count} {status}" for status, count in status_counts.most_common())
    print(f"{status_counts.total()} problems: {summary}.")
    return 1 if status_counts["exception"] or status_counts["different"] else 0


class Timing(NamedTuple):
    name: str
    baseline_seconds: float
    current_seconds: float
    round_count: int

    @property
    def ratio(self) -> float:
        return self.current_seconds / self.baseline_seconds

    def __str__(self) -> str:
        return (
            f"{self.ratio:6.3f}  {1000 * self.baseline_seconds:11.3f}  "
            f"{1000 * self.current_seconds:11.3f}  {self.round_count:6}  {self.name}"
        )


def time_workload(
    name: str, baseline: Worker, current: Worker, budget_seconds: float, max_ratio: float
) -> Timing:
    """Time both workers alternately, and keep the shortest duration of each.

    A workload that appears slower than `max_ratio` gets three times `budget_seconds`, because
    noise only ever adds time.
    """
    workers = [baseline, current]
    for worker in workers:
        worker.call("prepare_workload", name)
    start = time.monotonic()
    confirmation_seconds = max(3 * budget_seconds, MIN_CONFIRMATION_SECONDS)
    best_seconds = dict.fromkeys(workers, np.inf)
    for round_count in range(1, MAX_ROUND_COUNT + 1):
        for worker in workers:
            time.sleep(SETTLE_SECONDS)
            seconds = worker.call("time_workload", MIN_SAMPLE_SECONDS)
            best_seconds[worker] = min(best_seconds[worker], seconds)
        workers.reverse()
        timing = Timing(name, best_seconds[baseline], best_seconds[current], round_count)
        timeout = confirmation_seconds if timing.ratio > max_ratio else budget_seconds
        if round_count >= MIN_ROUND_COUNT and time.monotonic() - start > timeout:
            break
    return timing


def write_timings(timings: list[Timing], file: Path) -> None:
    with file.open("w", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow([*Timing._fields, "ratio"])
        writer.writerows([*timing, timing.ratio] for timing in timings)


def compare_timings(arguments: argparse.Namespace) -> int:
    deadline = time.monotonic() + arguments.budget
    timings = []
    failure_count = 0
    with (
        closing(start_baseline_worker(arguments.baseline, arguments.baseline_cache)) as baseline,
        closing(Worker(REPOSITORY, arguments.cache)) as current,
    ):
        names = filter_names(current.call("list_workloads"), arguments.filter)
        for index, name in enumerate(names):
            budget_seconds = (deadline - time.monotonic()) / (len(names) - index)
            try:
                timing = time_workload(name, baseline, current, budget_seconds, arguments.max_ratio)
            except WorkerError as error:
                failure_count += 1
                print(f"exception  {name}: {get_last_line(str(error))}", flush=True)
                continue
            timings.append(timing)
            print(f"[{index + 1}/{len(names)}] {timing}", file=sys.stderr, flush=True)
    if not timings:
        return 1
    timings.sort(key=lambda timing: timing.ratio, reverse=True)
    print(" ratio  baseline ms   current ms  rounds  workload", *timings, sep="\n")
    slower_count = sum(timing.ratio > arguments.max_ratio for timing in timings)
    mean_ratio = statistics.geometric_mean(timing.ratio for timing in timings)
    print(
        f"{len(timings)} workloads: geometric mean ratio {mean_ratio:.3f}, {slower_count} above "
        f"{arguments.max_ratio}, {failure_count} failed."
    )
    if arguments.csv:
        write_timings(timings, arguments.csv)
    return 1 if slower_count or failure_count else 0


def create_parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("-k", "--filter", default="", help="regular expression that selects names")
    common.add_argument("--cache", type=Path, help="NUMBA_CACHE_DIR of this checkout")
    common.add_argument("--baseline-cache", type=Path, help="NUMBA_CACHE_DIR of the other revision")
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)

    record = commands.add_parser("record", parents=[common], help="write results to a file")
    record.add_argument("file", type=Path)
    record.add_argument("--source", help="git revision or source tree (default: this checkout)")
    record.set_defaults(run_command=record_results)

    results = commands.add_parser("results", parents=[common], help="compare numerical results")
    results.add_argument("baseline", help="git revision, source tree or recorded file")
    results.add_argument("--tolerance", type=float, default=1e-5, help="relative (default: 1e-5)")
    results.add_argument("--verbose", action="store_true", help="list bit-identical problems too")
    results.add_argument("--traceback", action="store_true", help="print full tracebacks")
    results.set_defaults(run_command=compare_results)

    timings = commands.add_parser("timings", parents=[common], help="compare wall-clock times")
    timings.add_argument("baseline", help="git revision or source tree")
    timings.add_argument(
        "--budget",
        type=float,
        default=480,
        help=f"total seconds (default: 480); each workload gets at least {MIN_ROUND_COUNT} rounds",
    )
    timings.add_argument("--max-ratio", type=float, default=1.05, help="default: 1.05")
    timings.add_argument("--csv", type=Path, help="also write the timings to this file")
    timings.set_defaults(run_command=compare_timings)
    return parser


if __name__ == "__main__":
    parsed_arguments = create_parser().parse_args()
    sys.exit(parsed_arguments.run_command(parsed_arguments))
