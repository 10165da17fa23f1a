"""SVM model selection by the slides' iP-DCA in CVXPY, by black-box search and by scikit-learn."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from peers.common import Array, Objective, grid_search

LAMBDA_MIN, LAMBDA_MAX = 1e-4, 1e4
W_MIN, W_MAX = 1e-6, 1.5
NO_BOUND = 1e3


@dataclass(frozen=True)
class Rows:
    """Labelled rows; the labels are -1 and +1."""

    features: sparse.csr_matrix
    labels: Array

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows(self.features[rows], self.labels[rows])

    def margins(self, w: Array, c: float) -> Array:
        return np.asarray(self.labels * (self.features @ w + c))

    def mean_hinge(self, w: cp.Expression, c: cp.Expression) -> cp.Expression:
        hinges = cp.pos(1 - cp.multiply(self.labels, self.features @ w + c))
        return cp.sum(hinges) / len(self.labels)


@dataclass(frozen=True)
class Task:
    """Three consecutive folds of a sixth of the shuffled rows each, and the rest for the test."""

    train: list[Rows]
    validation: list[Rows]
    whole: Rows
    test: Rows

    @staticmethod
    def split(data: Rows, order: np.ndarray) -> "Task":
        used = 3 * (len(order) // 6)
        folds = np.split(order[:used], 3)
        train = [data.take(np.concatenate(folds[:t] + folds[t + 1 :])) for t in range(3)]
        validation = [data.take(fold) for fold in folds]
        return Task(train, validation, data.take(order[:used]), data.take(order[used:]))

    @property
    def size(self) -> int:
        return int(self.whole.features.shape[1])

    def cv_hinge(self, w: Array, c: Array) -> float:
        margins = [rows.margins(w[t], c[t]) for t, rows in enumerate(self.validation)]
        return float(np.mean([np.maximum(1 - m, 0).mean() for m in margins]))


@dataclass(frozen=True)
class Hyperparameters:
    penalty: float
    bounds: Array


class LowerLevel:
    """The bounded SVMs of some training sets, each divided by its size; compiled once."""

    def __init__(self, train: list[Rows]) -> None:
        size = train[0].features.shape[1]
        self.rows = len(train[0].labels)
        self.penalty = cp.Parameter(nonneg=True)
        self.bounds = cp.Parameter(size, nonneg=True)
        self.w = cp.Variable((len(train), size))
        self.c = cp.Variable(len(train))
        self.box = [s * self.w[t] <= self.bounds for t in range(len(train)) for s in (1, -1)]
        loss = sum(rows.mean_hinge(self.w[t], self.c[t]) for t, rows in enumerate(train))
        ridge = self.penalty * cp.sum_squares(self.w) / (2 * self.rows)
        self.problem = cp.Problem(cp.Minimize(loss + ridge), self.box)

    def solve(self, at: Hyperparameters) -> tuple[Array, Array]:
        self.penalty.value = at.penalty
        self.bounds.value = at.bounds
        self.problem.solve(solver=cp.CLARABEL)
        return np.asarray(self.w.value), np.asarray(self.c.value)

    def linearise(self, x: Array) -> tuple[float, Array]:
        """V and a subgradient at x = (mu, bounds)."""
        w, _ = self.solve(Hyperparameters(1 / x[0], x[1:]))
        in_mu = -np.sum(w**2) / (2 * x[0] ** 2 * self.rows)
        in_bounds = -np.sum([row.dual_value for row in self.box], axis=0)
        return float(self.problem.value), np.concatenate([[in_mu], in_bounds])


class Subproblem:
    """min F + rho/2 |z - z_k|^2 + beta max{f - the linearisation of V - epsilon, 0}."""

    def __init__(self, task: Task, rho: float) -> None:
        n, folds = task.size, len(task.train)
        self.z = cp.Variable((folds + 1) * (n + 1))
        self.centre = cp.Parameter(self.z.size)
        self.slope = cp.Parameter(n + 1)
        self.offset = cp.Parameter()
        self.beta = cp.Parameter(nonneg=True)
        self.excess = cp.Variable(nonneg=True)
        x, mu, bounds = self.z[: n + 1], self.z[0], self.z[1 : n + 1]
        upper = lower = cp.Constant(0)
        rows = [mu >= 1 / LAMBDA_MAX, mu <= 1 / LAMBDA_MIN, bounds >= W_MIN, bounds <= W_MAX]
        for t, (train, validation) in enumerate(zip(task.train, task.validation, strict=True)):
            y = self.z[(t + 1) * (n + 1) : (t + 2) * (n + 1)]
            w, c = y[:n], y[n]
            upper += validation.mean_hinge(w, c) / folds
            lower += train.mean_hinge(w, c) + cp.quad_over_lin(w, mu) / (2 * len(train.labels))
            rows += [w <= bounds, -w <= bounds]
        rows.append(lower - self.slope @ x - self.offset <= self.excess)
        proximal = rho / 2 * cp.sum_squares(self.z - self.centre)
        self.problem = cp.Problem(cp.Minimize(upper + proximal + self.beta * self.excess), rows)


def ip_dca(task: Task, epsilon: float, tolerance: float) -> Hyperparameters:
    """Algorithm 1 of the slides, with the settings and the relative step of their experiments."""
    n = task.size
    lower, sub = LowerLevel(task.train), Subproblem(task, rho=1e-2)
    z = np.zeros(sub.z.size)
    z[0], z[1 : n + 1] = 1, W_MIN
    beta = 1.0
    for _ in range(500):
        value, slope = lower.linearise(z[: n + 1])
        sub.centre.value, sub.slope.value, sub.beta.value = z, slope, beta
        sub.offset.value = value - slope @ z[: n + 1] + epsilon
        sub.problem.solve(solver=cp.CLARABEL)
        previous, z = z, np.array(sub.z.value)
        z[0] = np.clip(z[0], 1 / LAMBDA_MAX, 1 / LAMBDA_MIN)
        z[1 : n + 1] = np.clip(z[1 : n + 1], W_MIN, W_MAX)
        step = np.linalg.norm(z - previous) / np.sqrt(1 + z @ z)
        excess = float(np.asarray(sub.excess.value))
        if max(step, excess) < tolerance:
            break
        if beta * step < 1 and step < excess:
            beta += 5
    return Hyperparameters(1 / z[0], z[1 : n + 1])


def grid(task: Task) -> Hyperparameters:
    """Nine values of lambda by eight of one bound for all features."""
    lower = LowerLevel(task.train)

    def decode(point: Array) -> Hyperparameters:
        return Hyperparameters(point[0], np.full(task.size, point[1]))

    axes = [np.logspace(-4, 4, 9).tolist(), [0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 1, W_MAX]]
    return decode(grid_search(lambda point: task.cv_hinge(*lower.solve(decode(point))), axes))


def sampled(task: Task, search: Callable[[Objective, Array, Array, int], Array]) -> Hyperparameters:
    """As many trials as the grid has, of log lambda and a bound per feature."""
    lower = LowerLevel(task.train)

    def decode(point: Array) -> Hyperparameters:
        return Hyperparameters(10 ** point[0], point[1:])

    least = np.array([np.log10(LAMBDA_MIN)] + [W_MIN] * task.size)
    most = np.array([np.log10(LAMBDA_MAX)] + [W_MAX] * task.size)
    return decode(search(lambda point: task.cv_hinge(*lower.solve(decode(point))), least, most, 72))


def linear_svc(task: Task) -> Hyperparameters:
    """Nine values of C, with no bounds."""

    def cv_hinge(point: Array) -> float:
        models = [
            LinearSVC(C=1 / point[0], loss="hinge", random_state=0).fit(rows.features, rows.labels)
            for rows in task.train
        ]
        w = np.array([model.coef_[0] for model in models])
        return task.cv_hinge(w, np.array([model.intercept_[0] for model in models]))

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        best = grid_search(cv_hinge, [np.logspace(-4, 4, 9).tolist()])
    return Hyperparameters(best[0], np.full(task.size, NO_BOUND))


def refit(task: Task, chosen: Hyperparameters) -> tuple[float, float]:
    """The CV hinge at the lower level's solution, and the final model's test error."""
    cv_hinge = task.cv_hinge(*LowerLevel(task.train).solve(chosen))
    w, c = LowerLevel([task.whole]).solve(Hyperparameters(1.5 * chosen.penalty, chosen.bounds))
    return cv_hinge, float(np.mean(task.test.margins(w[0], c[0]) <= 0))
