#!/usr/bin/env python3
"""Hyper-cleaning in NumPy and SciPy, on the inputs of the models' speed sweep.

It takes 30 L-BFGS steps on the exact gradient of the validation loss in the log weights. Each fit
is warm-started Newton's method with conjugate gradients. Times are CPU milliseconds.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import numpy as np
from peers.common import Array, print_table, timed
from peers.linear_models import Features
from scipy import optimize, sparse, special
from scipy.sparse.linalg import LinearOperator, cg
from sweep.inputs import SHAPES, Task


def signed_rows(features: Features, labels: Array) -> Features:
    """Each row with a 1 for the intercept, times its label."""
    ones = np.ones((len(labels), 1))
    if sparse.issparse(features):
        return sparse.csr_matrix(sparse.diags(labels) @ sparse.hstack([features, ones]))
    return labels[:, None] * np.hstack([features, ones])


def clean(task: Task) -> Array:
    """The coefficients and the intercept. The last fifth of the rows validates."""
    rows = signed_rows(task.features, task.response)
    count, width = rows.shape[0] - rows.shape[0] // 5, rows.shape[1]
    train, held = rows[:count], rows[count:]
    columns = train.T
    ridge = np.append(np.ones(width - 1), 1e-8)
    fit = np.zeros(width)

    def solve(curvature: Array, right: Array) -> Array:
        def multiply(v: Array) -> Array:
            return np.asarray(ridge * v + columns @ (curvature * (train @ v)))

        hessian = LinearOperator((width, width), multiply, dtype=float)
        return np.asarray(cg(hessian, right, rtol=1e-2, maxiter=100)[0])

    def loss_and_gradient(log_weights: Array) -> tuple[float, Array]:
        weights = np.exp(log_weights)
        for _ in range(20):
            hinges = np.maximum(1 - train @ fit, 0)
            step = solve(weights * (hinges > 0), columns @ (weights * hinges) - ridge * fit)
            fit[:] += step
            if np.linalg.norm(step) <= 1e-2 * np.linalg.norm(fit):
                break
        hinges = np.maximum(1 - train @ fit, 0)
        margins = held @ fit
        adjoint = solve(weights * (hinges > 0), held.T @ special.expit(-margins))
        return np.logaddexp(0, -margins).sum(), -weights * hinges * (train @ adjoint)

    entries = train.data if sparse.issparse(train) else train
    level = np.log(count / np.square(entries).sum())
    optimize.minimize(
        loss_and_gradient,
        np.full(count, level),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(level - 6, level + 3),
        options={"maxfun": 30},
    )
    return fit


def table_row(task: Task) -> list[str]:
    fit, seconds = timed(lambda: clean(task))
    error = np.mean(signed_rows(task.test_features, task.test_response) @ fit <= 0)
    return [f"{1000 * seconds:.0f}", f"{error:.3f}"]


if __name__ == "__main__":
    lines = ([str(shape), *table_row(Task.draw("clean", shape))] for shape in SHAPES)
    print_table(["Input", "ms", "Test error"], lines)
