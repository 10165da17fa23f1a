#!/usr/bin/env python3
"""The paper's fixed-step method in NumPy on the synthetic problem, beside bench_synthetic."""

import os
import subprocess
import time
from pathlib import Path

import numpy as np


def fixed_steps(n: int, power: int) -> tuple[int, float]:
    """The iterations and seconds to a relative error of 1e-2, with the authors' steps and start."""
    eta = (20 if power == 1 else 10) / n
    alpha = eta / 10
    x, y1, y2, theta1, theta2 = (np.zeros(n) for _ in range(5))
    z = -1.0
    began = time.process_time()
    k = 0
    while np.linalg.norm(x - 1) > 1e-2 * np.sqrt(n):
        k += 1
        c = min(k**0.3, 10)
        theta1 = theta1 - eta * (theta1 - x + z + theta1 - y1)
        theta2 = theta2 - eta * (1 + z + theta2 - y2)
        h_sum, h_slope = (x.sum(), 1.0) if power == 1 else ((x * x * x).sum(), 3 * x * x)
        multiplier = z + 0.1 * (h_sum + y1.sum() + y2.sum())
        dx = (y1 - 2) / c - y1 + theta1 + (multiplier - z) * h_slope
        dy1 = (x - 1) / c - x + multiplier + theta1
        dy2 = 2 * (y2 + 3) / c + 1 + multiplier - y2 + theta2
        dz = (multiplier - z) / 0.1 - (h_sum + theta1.sum() + theta2.sum())
        x, y1, y2 = x - alpha * dx, y1 - alpha * dy1, y2 - alpha * dy2
        z = min(max(z - 5e-4 * dz, -1.0), 1.0)
    return k, time.process_time() - began


def main() -> None:
    program = Path(os.environ["BILEVEL_BIN"]) / "bench_synthetic"
    print("Time to a relative error of 1e-2")
    print("    n    h  NumPy iterations  NumPy ms  bilevel ms   ratio")
    for n in (100, 1000):
        output = subprocess.run([program, str(n)], capture_output=True, text=True, check=True)
        for row, power in zip(output.stdout.splitlines()[-2:], (1, 3), strict=True):
            _, name, ours = row.split()[:3]
            iterations, seconds = fixed_steps(n, power)
            ratio = 1000 * seconds / float(ours)
            print(f"{n:5} {name:>4} {iterations:17} {1000 * seconds:9.1f} {ours:>11} {ratio:7.0f}")


if __name__ == "__main__":
    main()
