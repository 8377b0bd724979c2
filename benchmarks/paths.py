"""The suites `paths`, `families` and `single-fits`: Riata against the fastest peer."""

import json
import tempfile
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.peer_comparison import (
    CV_TIMEOUT_SECONDS,
    FastestRuns,
    PeerComparison,
    PeerRun,
    compute_path_timeout,
    list_candidates,
)
from benchmarks.problems import SPECS_BY_SUITE, Problem, load_matching
from benchmarks.results import (
    CV_TASK,
    DEFAULT_TOLERANCE,
    MATCHED_TOLERANCE,
    MAX_AVERAGED_SPEEDUP,
    PATH_TASK,
    Measurement,
)
from benchmarks.timing import measure_lower_bound_seconds, measure_seconds

SEARCH_CACHE_FILE = Path(__file__).parents[1] / "build" / "fastest_peers.json"


def time_peers(problem, arguments, best_objectives, riata_seconds, *, with_cv):
    """Return the fastest runs of the peers, and the lowest known objective at each alpha."""
    cache = json.loads(SEARCH_CACHE_FILE.read_text()) if SEARCH_CACHE_FILE.exists() else {}
    if arguments.peers != "search":
        if problem.name not in cache:
            raise SystemExit(f"--peers {arguments.peers} needs a search on {problem.name!r} first.")
        runs = FastestRuns(*(run and PeerRun(**run) for run in cache[problem.name]["runs"]))
        best_objectives = np.minimum(best_objectives, cache[problem.name]["best_objectives"])
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(PeerComparison(problem, Path(directory), best_objectives)) as comparison,
    ):
        if arguments.peers == "search":
            runs = comparison.find_fastest_runs(arguments.only, riata_seconds, with_cv=with_cv)
        elif arguments.peers == "rerun":
            runs = FastestRuns._make(
                run
                and comparison.repeat_run(replace(run, seconds=np.inf), mode, CV_TIMEOUT_SECONDS)
                for run, mode in zip(runs, ("path", "cv", "path"), strict=True)
            )
    cache[problem.name] = {
        "runs": [run and asdict(run) for run in runs],
        "best_objectives": comparison.best_objectives.tolist(),
    }
    SEARCH_CACHE_FILE.parent.mkdir(exist_ok=True)
    SEARCH_CACHE_FILE.write_text(json.dumps(cache))
    return runs, comparison.best_objectives


def add_peer_run(measurement, run):
    if run is None or run.seconds == np.inf:
        return measurement
    speedup = run.seconds / measurement.riata_seconds
    return replace(measurement, peer=run.peer, peer_seconds=run.seconds, speedup=speedup)


def measure_problem(problem, arguments):
    with_cv = problem.suite == "paths"
    default_path = problem.fit_path()
    tight_path = problem.fit_path(tol=1e-9)
    objectives = problem.compute_objectives(default_path.coef, default_path.intercept)
    tight_objectives = problem.compute_objectives(tight_path.coef, tight_path.intercept)

    # Riata is timed before and after the peers, because freeing their memory loads the system.
    path_seconds = measure_seconds(problem.fit_path)
    cv_seconds = measure_seconds(problem.fit_cv_path) if with_cv else None
    runs, best_objectives = time_peers(
        problem, arguments, np.minimum(objectives, tight_objectives), path_seconds, with_cv=with_cv
    )
    lower_bound_seconds = measure_lower_bound_seconds(problem.X)
    path_seconds = min(path_seconds, measure_seconds(problem.fit_path))

    task = "fit" if problem.suite == "single-fits" else PATH_TASK
    base = Measurement(problem.suite, problem.name, task, *problem.X.shape)
    matched = replace(
        base,
        peer_setting=MATCHED_TOLERANCE,
        riata_seconds=path_seconds,
        lower_bound_seconds=lower_bound_seconds,
        riata_suboptimality=float((objectives - best_objectives).max()),
    )
    if runs.path is None:
        min_speedup = compute_path_timeout(problem, path_seconds) / path_seconds
        matched = replace(matched, min_speedup=min(min_speedup, MAX_AVERAGED_SPEEDUP))
    yield add_peer_run(matched, runs.path)
    default = replace(base, peer_setting=DEFAULT_TOLERANCE, riata_seconds=path_seconds)
    yield add_peer_run(default, runs.default_path)
    if with_cv:
        cv_seconds = min(cv_seconds, measure_seconds(problem.fit_cv_path))
        cv = replace(base, task=CV_TASK, peer_setting=MATCHED_TOLERANCE, riata_seconds=cv_seconds)
        yield add_peer_run(cv, runs.cv)


def run_suite(suite, arguments):
    names = SPECS_BY_SUITE[suite]
    for _, problem in load_matching(names, arguments.filter, partial(Problem, suite)):
        if any(run.peer in arguments.only for run in list_candidates(problem)):
            yield from measure_problem(problem, arguments)
