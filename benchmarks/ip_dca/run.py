#!/usr/bin/env python3
"""The time of one DC step in CVXPY, on problems drawn as in families.hpp.

Each program is compiled once with parameters, and only its later solves are timed.
"""

import statistics
import time
from collections.abc import Callable

import cvxpy as cp
import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Step = Callable[[], None]


def regression(features: int, seed: int) -> tuple[Array, Array]:
    """Three noisy rows for each feature, of which every third matters."""
    generator = np.random.default_rng(seed)
    rows = 3 * features
    a = generator.normal(size=(rows, features)) / np.sqrt(rows)
    return a, a @ (np.arange(features) % 3 == 0) + generator.normal(size=rows) / 4


def dca_step(
    convex: Callable[[cp.Variable], cp.Expression], subgradient: Callable[[Array], Array], n: int
) -> Step:
    """Minimises the convex part less the linearisation of the other, from the last point."""
    z, slope = cp.Variable(n, value=np.ones(n)), cp.Parameter(n)
    program = cp.Problem(cp.Minimize(convex(z) - slope @ z))

    def step() -> None:
        slope.value = subgradient(np.asarray(z.value))
        program.solve(solver=cp.OSQP, polishing=False)

    return step


def log_penalty(n: int) -> Step:
    a, b = regression(n, 3)
    hessian = cp.psd_wrap(a.T @ a + np.eye(n))
    return dca_step(
        lambda z: cp.quad_form(z, hessian) - 2 * (b @ a) @ z,
        lambda z: 2 * z * (1 - 1 / (1 + 10 * z**2)),
        n,
    )


def norm_difference(n: int) -> Step:
    a, b = regression(n, 4)
    return dca_step(
        lambda z: cp.sum_squares(a @ z - b) + cp.norm1(z) / 2,
        lambda z: z / np.linalg.norm(z) / 2,
        n,
    )


def robust_fit(n: int) -> Step:
    """A lower-level solve, and the subproblem with beta = 10 and epsilon = 0."""
    (a, b), (a_validation, b_validation) = regression(n, 1), regression(n, 2)
    x, y, theta = cp.Variable(value=1.0), cp.Variable(n), cp.Variable(n)
    weight, slope = cp.Parameter(nonneg=True), cp.Parameter()
    lower = cp.Problem(cp.Minimize(cp.norm1(a @ theta - b) + weight * cp.sum_squares(theta)))
    gap = cp.norm1(a @ y - b) + cp.quad_over_lin(y, x) - slope * x
    upper = cp.sum_squares(a_validation @ y - b_validation)
    subproblem = cp.Problem(cp.Minimize(upper + 10 * gap), [x >= 0.01, x <= 100])

    def step() -> None:
        weight.value = 1 / float(np.asarray(x.value))
        lower.solve(solver=cp.CLARABEL)
        slope.value = -float(np.sum(np.square(np.asarray(theta.value) * weight.value)))
        subproblem.solve(solver=cp.CLARABEL)

    return step


def milliseconds(step: Step) -> float:
    start = time.process_time()
    step()
    return 1e3 * (time.process_time() - start)


def main() -> None:
    print("problem           size  ms per step")
    for family, sizes in [
        (robust_fit, (3, 10, 100)),
        (log_penalty, (10, 100, 1000)),
        (norm_difference, (3, 10, 100)),
    ]:
        for size in sizes:
            step = family(size)
            step()
            median = statistics.median(milliseconds(step) for _ in range(5))
            print(f"{family.__name__.replace('_', ' '):16} {size:5} {median:12.2f}", flush=True)


if __name__ == "__main__":
    main()
