"""Draw docs/images/speedups.png from results.csv: `python -m benchmarks.chart`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.results import ResultRow, group_comparisons, read_results

CHART_FILE = Path(__file__).parents[1] / "docs" / "images" / "speedups.png"
MAX_SPEEDUP = 100
FASTER_COLOR = "#1d4ed8"
SLOWER_COLOR = "#c2410c"
JITTER = 0.22


def draw_speedups(rows: list[ResultRow]) -> Figure:
    """Return a strip chart with one point for each comparison that has a speedup or a bound."""
    figure = Figure((8.6, 3.6), layout="constrained")
    ax = figure.subplots()
    groups = group_comparisons(rows)
    for position, group in enumerate(groups.values()):
        for column, marker in [("speedup", "o"), ("min_speedup", ">")]:
            speedups = np.array([float(row[column]) for row in group if row[column]])
            offsets = np.random.default_rng(0).uniform(-JITTER, JITTER, len(speedups))
            ax.scatter(
                np.minimum(speedups, MAX_SPEEDUP),
                position + offsets,
                s=20,
                c=np.where(speedups < 1, SLOWER_COLOR, FASTER_COLOR),
                marker=marker,
                alpha=0.7,
                linewidths=0,
            )
    for label, color, marker in [
        ("Riata is slower", SLOWER_COLOR, "o"),
        ("Riata is faster", FASTER_COLOR, "o"),
        ("Lower bound: every peer timed out", FASTER_COLOR, ">"),
    ]:
        ax.scatter([], [], s=20, c=color, marker=marker, alpha=0.7, linewidths=0, label=label)
    figure.legend(loc="outside upper right", ncols=3, frameon=False, handletextpad=0)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set(xscale="log", xlabel="Speedup: the fastest peer's time divided by Riata's")
    ticks = [0.5, 1, 2, 5, 10, 20, 50]
    ax.set_xticks([*ticks, MAX_SPEEDUP], [*map(str, ticks), f"≥{MAX_SPEEDUP}"])
    ax.set_yticks(range(len(groups)), list(groups))
    ax.grid(axis="x", color="0.9")
    ax.set_axisbelow(True)
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    draw_speedups(read_results()).savefig(CHART_FILE, dpi=120)
