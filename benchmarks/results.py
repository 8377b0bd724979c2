"""The schema of results.csv. `python -m benchmarks.results` prints its summary."""

import csv
import os
import platform
import statistics
from dataclasses import asdict, dataclass, fields
from pathlib import Path

lazy import riata

RESULTS_FILE = Path(__file__).with_name("results.csv")
KEY_COLUMNS = ("suite", "problem", "task", "peer_setting")
MAX_AVERAGED_SPEEDUP = 50
PATH_TASK = "path"
CV_TASK = "cross-validated path"
MATCHED_TOLERANCE = "matched tolerance"
DEFAULT_TOLERANCE = "default tolerance"

type ResultRow = dict[str, str]


@dataclass(frozen=True)
class Measurement:
    """One row of results.csv: one task on one problem, against at most one peer.

    A field that does not apply is None, and an empty value in the file. The file also has the
    columns `riata_version` and `machine`.

    Attributes
    ----------
    peer_setting
        "matched tolerance" is the loosest one with a relative suboptimality of at most 1e-6. If no
        tolerance reached it in time, `peer_seconds` and `speedup` are None.
    speedup
        `peer_seconds / riata_seconds`, computed before rounding.
    min_speedup
        If every peer timed out, the timeout divided by `riata_seconds`, at most 50.
    lower_bound_seconds
        The time of one X'X if X is tall and dense, and otherwise of one read of the input.
    lower_bound_ratio
        `riata_seconds / lower_bound_seconds`, for streamed files.
    meets_target
        For the interfaces suite; see `benchmarks.interfaces.meets_speed_target`.
    riata_suboptimality
        The largest excess over the best known objective, divided by the null objective.
    peer_suboptimality
        The peer's objective minus Riata's.
    riata_error, peer_error
        The lasso's held-out mean squared error, on the folds that the peer ran.
    peak_megabytes, budget_megabytes
        Peak memory and its budget; see `benchmarks.resources.compute_memory_budget`.
    """

    suite: str
    problem: str
    task: str
    row_count: int | None = None
    column_count: int | None = None
    peer: str | None = None
    peer_setting: str | None = None
    riata_seconds: float | None = None
    peer_seconds: float | None = None
    speedup: float | None = None
    min_speedup: float | None = None
    lower_bound_seconds: float | None = None
    lower_bound_ratio: float | None = None
    meets_target: bool | None = None
    riata_suboptimality: float | None = None
    peer_suboptimality: float | None = None
    riata_error: float | None = None
    peer_error: float | None = None
    input_megabytes: float | None = None
    peak_megabytes: float | None = None
    budget_megabytes: float | None = None
    note: str | None = None

    def to_row(self) -> ResultRow:
        return {name: format_value(value) for name, value in asdict(self).items()}

    def __str__(self) -> str:
        suite, problem, task, *_ = self.to_row().values()
        details = [f"{name}={value}" for name, value in list(self.to_row().items())[3:] if value]
        return f"{suite} | {problem} | {task} | {', '.join(details)}"


COLUMNS = (*(field.name for field in fields(Measurement)), "riata_version", "machine")


def format_value(value: object) -> str:
    if value is None:
        return ""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def describe_machine() -> str:
    processor = platform.processor() or platform.machine()
    cpu_info = Path("/proc/cpuinfo")
    if cpu_info.exists():
        for line in cpu_info.read_text().splitlines():
            if line.startswith("model name"):
                processor = line.partition(":")[2].strip()
    return f"{processor}; {os.process_cpu_count()} cores; Python {platform.python_version()}"


def read_results(file: Path = RESULTS_FILE) -> list[ResultRow]:
    with file.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def write_results(rows: list[ResultRow], file: Path) -> None:
    with file.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def update_results(measurement: Measurement, file: Path) -> None:
    """Replace the row of `file` that has the same key as `measurement`, or append one."""
    provenance = {"riata_version": riata.__version__, "machine": describe_machine()}
    rows = read_results(file) if file.exists() else []
    rows.append(measurement.to_row() | provenance)
    rows_by_key = {tuple(row[name] for name in KEY_COLUMNS): row for row in rows}
    write_results(list(rows_by_key.values()), file)


def group_comparisons(rows: list[ResultRow]) -> dict[str, list[ResultRow]]:
    """Return the rows of each group that the summary and the chart show, by title."""

    def select_rows(suite: str, peer_setting: str, task: str | None = None) -> list[ResultRow]:
        return [
            row
            for row in rows
            if (row["suite"], row["peer_setting"]) == (suite, peer_setting)
            and task in (None, row["task"])
        ]

    return {
        "Linear and logistic paths": select_rows("paths", MATCHED_TOLERANCE, PATH_TASK),
        "Cross-validated paths": select_rows("paths", MATCHED_TOLERANCE, CV_TASK),
        "Paths of other families and penalties": select_rows("families", MATCHED_TOLERANCE),
        "Single L1 fits": select_rows("single-fits", MATCHED_TOLERANCE),
        "Interfaces, against scikit-learn's defaults": select_rows("interfaces", DEFAULT_TOLERANCE),
    }


def get_speedup(row: ResultRow, rows: list[ResultRow]) -> float:
    """Return the speedup or its lower bound; failing both, that of the same problem's path."""
    if text := row["speedup"] or row["min_speedup"]:
        return float(text)
    path_key = (row["suite"], row["problem"], PATH_TASK, MATCHED_TOLERANCE)
    [path_row] = (other for other in rows if tuple(map(other.get, KEY_COLUMNS)) == path_key)
    return get_speedup(path_row, rows)


def print_summary(rows: list[ResultRow]) -> None:
    print("| benchmark | problems | geometric mean speedup | lowest | Riata slower in |")
    print("|---|---|---|---|---|")
    for title, group in group_comparisons(rows).items():
        speedups = [min(get_speedup(row, rows), MAX_AVERAGED_SPEEDUP) for row in group]
        mean = statistics.geometric_mean(speedups)
        slower_count = sum(speedup < 1 for speedup in speedups)
        print(f"| {title} | {len(group)} | {mean:.3g} | {min(speedups):.3g} | {slower_count} |")


if __name__ == "__main__":
    print_summary(read_results())
