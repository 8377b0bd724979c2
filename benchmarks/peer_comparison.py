"""Search for the fastest peer, each with its best setting and its loosest sufficient tolerance."""

import os
import queue
import signal
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.problems import MAX_SUBOPTIMALITY

PEER_DIRECTORY = Path(os.environ.get("RIATA_PEERS", Path(__file__).parents[1] / "build" / "peers"))
SCRIPT_DIRECTORY = Path(__file__).parent / "peers"
PATH_TIMEOUT_SECONDS = 20.0
CV_TIMEOUT_SECONDS = 120.0
STARTUP_TIMEOUT_SECONDS = 120.0
MAX_TOLERANCE_EXPONENT = 16
MAX_SLOWDOWN = 6  # a path is abandoned when it is this many times slower than the fastest


class Peer(NamedTuple):
    environment: str  # a subdirectory of PEER_DIRECTORY
    first_tolerance_exponent: int
    default_tolerance_exponent: int


PEERS = {
    "glmnet": Peer("r", 5, 7),
    "adelie": Peer("adelie", 5, 7),
    "sklearn": Peer("python", 2, 4),
    "celer": Peer("python312", 2, 4),
    "skglm": Peer("python", 3, 4),
    "glum": Peer("python312", 3, 4),
}


@dataclass(frozen=True)
class PeerRun:
    """A configuration of a peer, and its shortest time (inf if untimed or timed out)."""

    peer: str
    setting: str = "-"
    thread_count: int = 1
    tol: float = 0.0
    seconds: float = np.inf


class FastestRuns(NamedTuple):
    """The fastest runs on one problem. `path` and `cv` are None if no peer was accurate."""

    path: PeerRun | None
    cv: PeerRun | None
    default_path: PeerRun | None  # at a default tolerance, accurate or not


get_seconds = attrgetter("seconds")


def compute_path_timeout(problem, riata_seconds):
    return min(PATH_TIMEOUT_SECONDS * min(problem.output_count, 3), 2 + 100 * riata_seconds)


def list_candidates(problem):
    """Return the configurations to try, with those that are likely to be fastest first."""
    if problem.suite == "families":
        return list_supporting_candidates(problem)
    is_linear = problem.family == "gaussian"
    if is_linear:
        glmnet_settings = ["covariance", "naive"] if problem.is_tall else ["naive"]
        sklearn = PeerRun("sklearn", "gram" if problem.is_tall else "plain")
    else:
        glmnet_settings = ["Newton", "modified.Newton"]
        sklearn = PeerRun("sklearn", "newton-cd-gram" if problem.is_tall else "newton-cd")
    glmnet = [PeerRun("glmnet", setting) for setting in glmnet_settings]
    adelie = [PeerRun("adelie", thread_count=count) for count in (1, 2)]
    if problem.is_tall:
        candidates = [sklearn, *glmnet, *adelie]
        if not is_linear:
            candidates.append(PeerRun("glum"))
        return candidates
    candidates = [*adelie, *glmnet, sklearn]
    if is_linear:
        candidates.append(PeerRun("celer"))
    if problem.nbytes > 1.5e7:
        candidates.append(PeerRun("skglm"))
    return candidates


def list_supporting_candidates(problem):
    """Return the configurations of the peers that support this family and penalty."""
    adelie = [PeerRun("adelie", thread_count=count) for count in (1, 2)]
    if "reweight" in problem.options or problem.family.startswith("huber"):
        return [PeerRun("skglm")]
    if "feature_groups" in problem.options:
        return [*adelie, PeerRun("skglm")]
    glmnet = PeerRun("glmnet", "Newton")
    match problem.family:
        case "gaussian":
            return [*adelie, PeerRun("glmnet", "naive"), PeerRun("sklearn", "plain")]
        case "multinomial" if not problem.options:  # adelie has only the joint penalty
            return [glmnet, PeerRun("sklearn", "newton-cd")]
        case "poisson" if problem.is_tall:
            return [*adelie, glmnet, PeerRun("glum")]
        case "cox" | "multinomial" | "poisson":
            return [*adelie, glmnet]
        case "gamma":
            return [PeerRun("glum"), glmnet]
        case _:
            return [PeerRun("glum")]


def forward_responses(process, responses):
    """Put each time that `process` prints in `responses`, and None when it exits."""
    for line in process.stdout:
        if line.startswith("seconds"):
            responses.put(float(line.split()[1]))
    responses.put(None)


class PeerServer:
    """The process of one peer at a time, started on demand and killed on a timeout."""

    def __init__(self, directory):
        self.directory = directory
        self.peer = None
        self.process = None

    def time_fit(self, run, mode, timeout):
        """Return the seconds of one "path" or "cv" fit, or inf after `timeout` seconds."""
        if self.peer != run.peer:
            self._start_process(run.peer)
        print(mode, run.tol, run.setting, run.thread_count, file=self.process.stdin, flush=True)
        return self._read_response(timeout)

    def _start_process(self, peer):
        self.stop_process()
        environment = PEER_DIRECTORY / PEERS[peer].environment
        if peer == "glmnet":
            command = [environment / "bin" / "Rscript", SCRIPT_DIRECTORY / "path_server.R"]
        else:
            command = [environment / "bin" / "python", SCRIPT_DIRECTORY / "path_server.py", peer]
        self.process = subprocess.Popen(
            [*command, self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.peer = peer
        self.responses = queue.SimpleQueue()
        arguments = (self.process, self.responses)
        threading.Thread(target=forward_responses, args=arguments, daemon=True).start()
        if self._read_response(STARTUP_TIMEOUT_SECONDS) == np.inf:
            raise RuntimeError(f"{peer} did not start within {STARTUP_TIMEOUT_SECONDS:g} s.")

    def _read_response(self, timeout):
        try:
            seconds = self.responses.get(timeout=timeout)
        except queue.Empty:
            self.stop_process()
            return np.inf
        if seconds is None:
            raise RuntimeError(f"The {self.peer} process exited without a response.")
        return seconds

    def stop_process(self):
        if self.process is not None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self.peer = None
        self.process = None


class PeerComparison:
    """Times the peers on one problem. `best_objectives` is the lowest known at each alpha."""

    def __init__(self, problem, directory, best_objectives):
        problem.write_files(directory)
        self.problem = problem
        self.directory = directory
        self.best_objectives = best_objectives
        self.server = PeerServer(directory)
        self.default_runs = {}

    def close(self):
        self.server.stop_process()

    def find_fastest_runs(self, peers, riata_seconds, *, with_cv):
        accurate_runs = []
        for candidate in list_candidates(self.problem):
            if candidate.peer not in peers:
                continue
            fastest_seconds = min(map(get_seconds, accurate_runs), default=np.inf)
            timeout = min(
                compute_path_timeout(self.problem, riata_seconds),
                MAX_SLOWDOWN * fastest_seconds + 1,
            )
            if run := self._find_loosest_tolerance(candidate, timeout):
                if run.seconds < 2 * fastest_seconds:
                    run = self.repeat_run(run, "path", timeout)
                accurate_runs.append(run)
        accurate_runs.sort(key=get_seconds)

        cv_run = self._find_fastest_cv(accurate_runs) if with_cv else None
        default_run = min(self.default_runs.values(), key=get_seconds, default=None)
        if default_run and default_run.seconds < 2:
            default_run = self.repeat_run(default_run, "path", PATH_TIMEOUT_SECONDS)
        return FastestRuns(accurate_runs[0] if accurate_runs else None, cv_run, default_run)

    def repeat_run(self, run, mode, timeout):
        """Return `run` with the best of up to five more times, stopping after two seconds."""
        durations = []
        while len(durations) < 5 and sum(durations) < 2:
            durations.append(self.server.time_fit(run, mode, timeout))
        return replace(run, seconds=min(run.seconds, *durations))

    def _find_fastest_cv(self, sorted_path_runs):
        fastest_by_peer = {}
        for run in sorted_path_runs:
            fastest_by_peer.setdefault(run.peer, run)
        fastest = None
        for path_run in fastest_by_peer.values():
            for thread_count in (2, 1):
                if fastest and 4 * path_run.seconds >= fastest.seconds:
                    break  # eleven such paths on two cores cannot be faster
                timeout = 1.3 * fastest.seconds + 1.5 if fastest else CV_TIMEOUT_SECONDS
                candidate = replace(path_run, thread_count=thread_count, seconds=np.inf)
                run = self.repeat_run(candidate, "cv", timeout)
                if run.seconds < (fastest.seconds if fastest else np.inf):
                    fastest = run
        return fastest

    def _find_loosest_tolerance(self, candidate, timeout):
        """Return the run at the loosest accurate tolerance, or None if there is none in time."""
        peer = PEERS[candidate.peer]
        for exponent in range(peer.first_tolerance_exponent, MAX_TOLERANCE_EXPONENT + 1):
            run = replace(candidate, tol=10.0**-exponent)
            run = replace(run, seconds=self.server.time_fit(run, "path", timeout))
            if exponent <= peer.default_tolerance_exponent:  # a looser one stays if it is accurate
                self.default_runs[candidate] = run
            if run.seconds == np.inf:
                return None
            if self._check_result():
                return run
        return None

    def _check_result(self):
        """Update `best_objectives`, and return whether the last path is complete and accurate."""
        column_count = self.problem.X.shape[1]
        result = np.fromfile(self.directory / "result").reshape(-1, column_count + 1)
        if len(result) != len(self.problem.alphas) * self.problem.output_count:
            return False
        objectives = self.problem.compute_objectives(result[:, :-1], result[:, -1])
        self.best_objectives = np.fmin(self.best_objectives, objectives)
        return (objectives - self.best_objectives).max() <= MAX_SUBOPTIMALITY
