"""Draws the performance profile (Dolan and Moré) of `bench_bolib_comparison --csv FILE`."""

import argparse
import csv
import math
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt

COLOURS = {"bilevel": "#0b62a4", "Ipopt": "#c8553d"}


def read_times(path: Path) -> dict[str, dict[str, float]]:
    """Seconds by method and problem, on the published variables; infinite where not solved."""
    times: dict[str, dict[str, float]] = defaultdict(dict)
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            if row["variables"] == "published" and "tolerance" not in row["method"]:
                seconds = float(row["seconds"]) if row["solved"] == "1" else math.inf
                times[row["method"]][row["problem"]] = seconds
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path)
    parser.add_argument("image", type=Path, help="a .svg or .png file to write")
    arguments = parser.parse_args()

    times = read_times(arguments.csv)
    ratios = {
        method: sorted(
            seconds / min(other[problem] for other in times.values())
            for problem, seconds in own.items()
            if math.isfinite(seconds)
        )
        for method, own in times.items()
    }
    end = 2 * max(max(own, default=1.0) for own in ratios.values())

    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for method, own in ratios.items():
        axes.step(
            [1.0, *own, end],
            [*range(len(own) + 1), len(own)],
            where="post",
            color=COLOURS[method.split()[0]],
            linestyle="--" if "starts" in method else ":" if "adaptive" in method else "-",
            label=f"{method}: {len(own)}",
        )
    total = max(map(len, times.values()))
    axes.set(xscale="log", xlim=(1, end), ylim=(0, total + 1))
    axes.set(xlabel="Time, over the fastest method's", ylabel=f"Problems solved, of {total}")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(arguments.image)


if __name__ == "__main__":
    main()
