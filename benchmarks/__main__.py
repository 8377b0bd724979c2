"""Run benchmark suites, and update their rows in results.csv."""

import argparse
import warnings
from functools import partial
from pathlib import Path

from benchmarks import frames, interfaces, nested_comparison, paths, resources, streaming
from benchmarks.peer_comparison import PEERS
from benchmarks.results import RESULTS_FILE, update_results

SUITES = {
    "paths": partial(paths.run_suite, "paths"),
    "families": partial(paths.run_suite, "families"),
    "single-fits": partial(paths.run_suite, "single-fits"),
    "interfaces": interfaces.run_suite,
    "frames": frames.run_suite,
    "compare": nested_comparison.run_suite,
    "distributed": streaming.run_distributed_suite,
    "streaming": streaming.run_streaming_suite,
    "threads": resources.run_thread_suite,
    "memory": resources.run_memory_suite,
    "startup": resources.run_startup_suite,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", choices=list(SUITES), help="default: all")
    parser.add_argument(
        "-k", "--filter", default="", help="regular expression that selects problems"
    )
    parser.add_argument(
        "--peers",
        choices=["search", "rerun", "saved"],
        default="search",
        help="search: try every peer, setting and tolerance (default); rerun: time the fastest "
        "configurations of the last search; saved: reuse their times",
    )
    parser.add_argument(
        "--only", nargs="+", choices=list(PEERS), default=list(PEERS), help="the peers to search"
    )
    parser.add_argument("--output", type=Path, default=RESULTS_FILE, help="CSV file to update")
    return parser.parse_args()


def run_benchmarks(arguments: argparse.Namespace) -> None:
    warnings.simplefilter("ignore")
    for suite in arguments.suites or SUITES:
        for measurement in SUITES[suite](arguments):
            print(measurement, flush=True)
            update_results(measurement, arguments.output)


if __name__ == "__main__":
    run_benchmarks(parse_arguments())
