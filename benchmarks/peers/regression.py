"""Penalties of the sparse group lasso by VF-iDCA in CVXPY and by black-box search."""

import sys
from collections.abc import Callable
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from peers.common import Array, Objective, grid_search, random_search, tpe_search

FEATURES, GROUP_SIZE, TEST_ROWS = 150, 5, 300
GROUPS = FEATURES // GROUP_SIZE
TRUTH = np.tile(np.pad(np.arange(1.0, 6.0), (0, FEATURES // 5 - 5)), 5)
TRIALS = 100
LOG_MIN, LOG_MAX = (-2.0, 1.0)  # The searches' range for the decimal logarithm of a penalty.


@dataclass(frozen=True)
class Rows:
    features: Array
    response: Array

    def error(self, beta: Array) -> float:
        return float(np.mean((self.features @ beta - self.response) ** 2) / 2)

    def loss(self, beta: cp.Expression) -> cp.Expression:
        return cp.sum_squares(
            (self.features @ beta - self.response) / np.sqrt(2 * len(self.response))
        )


class Draw:
    """A table with the response first: n rows to train on, n to validate on, the rest to test."""

    def __init__(self, table: Array, n: int) -> None:
        self.table = table
        parts = np.split(table, [n, 2 * n])
        self.train, self.validation, self.test = (Rows(p[:, 1:], p[:, 0]) for p in parts)


def generate(n: int, seed: int) -> Draw:
    """The poster's data: each fifth of the coefficients begins 1, ..., 5, and is otherwise 0."""
    generator = np.random.default_rng([n, seed])
    features = generator.standard_normal((2 * n + TEST_ROWS, FEATURES))
    signal = features @ TRUTH
    noise = generator.standard_normal(len(signal))
    response = signal + noise * np.linalg.norm(signal) / (3 * np.linalg.norm(noise))
    return Draw(np.column_stack([response, features]), n)


def norms(beta: cp.Expression) -> cp.Expression:
    """What the penalties multiply: each group's norm, then the l1 norm."""
    by_group = cp.norm(cp.reshape(beta, (GROUP_SIZE, GROUPS), order="F"), 2, axis=0)
    return cp.hstack([by_group, cp.reshape(cp.norm1(beta), (1,), order="F")])


class Fista:
    """The lower level by accelerated proximal steps, far faster here than by a conic solver."""

    def __init__(self, train: Rows) -> None:
        scaled = train.features.T / np.linalg.norm(train.features, 2) ** 2
        self.step = len(train.response) / np.linalg.norm(train.features, 2) ** 2
        self.descent = np.eye(FEATURES) - scaled @ train.features
        self.pull = scaled @ train.response
        self.beta = np.zeros(FEATURES)

    def fit(self, penalties: Array, tolerance: float) -> Array:
        """Goes on from the last fit, until a step is this small beside the coefficients."""
        group, l1 = (np.maximum(self.step * penalties[:-1], 1e-300), self.step * penalties[-1])
        ahead, age = self.beta, 0
        for _ in range(200_000):
            moved = self.descent @ ahead + self.pull
            blocks = (moved - moved.clip(-l1, l1)).reshape(GROUPS, GROUP_SIZE)
            blocks *= (1 - group / np.maximum(np.sqrt((blocks**2).sum(axis=1)), group))[:, None]
            last, self.beta = self.beta, blocks.ravel()
            residual, move = ahead - self.beta, self.beta - last
            if residual @ residual <= tolerance**2 * (self.beta @ self.beta):
                break
            age = 0 if residual @ move > 0 else age + 1
            ahead = self.beta + age / (age + 3) * move
        return self.beta


def refit(train: Rows, penalties: Array) -> Array:
    """The coefficients at the given penalties. Every reported error uses these."""
    return Fista(train).fit(penalties, 1e-12)


def validation_error(draw: Draw) -> Objective:
    """The searches' objective, in the penalties' decimal logarithms."""
    solver = Fista(draw.train)
    return lambda logarithms: draw.validation.error(solver.fit(10**logarithms, 1e-6))


def grid(draw: Draw) -> Array:
    """Ten values of one penalty for all groups, by ten of the l1 penalty."""
    error = validation_error(draw)
    axis = np.linspace(LOG_MAX, LOG_MIN, 10)
    best = grid_search(lambda pair: error(np.repeat(pair, [GROUPS, 1])), [axis, axis])
    return 10 ** np.repeat(best, [GROUPS, 1])


def sampled(search: Callable[[Objective, Array, Array, int], Array]) -> Callable[[Draw], Array]:
    """A search over all the penalties."""
    lower, upper = np.full(GROUPS + 1, LOG_MIN), np.full(GROUPS + 1, LOG_MAX)
    return lambda draw: 10 ** search(validation_error(draw), lower, upper, TRIALS)


def vf_idca(draw: Draw) -> Array:
    """iP-DCA on the decoupled form, from penalties of 0.1. Each program is compiled once."""
    rho, penalty, penalty_step, tolerance, iterations = 0.1, 1.0, 5.0, 1e-3, 50
    beta, radii = cp.Variable(FEATURES), cp.Variable(GROUPS + 1)
    at = cp.Parameter(GROUPS + 1)
    bounds = norms(beta) <= at
    lower = cp.Problem(cp.Minimize(draw.train.loss(beta)), [bounds])

    z, excess = cp.hstack([radii, beta]), cp.Variable(nonneg=True)
    centre, multipliers = cp.Parameter(z.size), cp.Parameter(GROUPS + 1)
    level, weight = cp.Parameter(), cp.Parameter(nonneg=True)
    subproblem = cp.Problem(
        cp.Minimize(
            draw.validation.loss(beta) + rho / 2 * cp.sum_squares(z - centre) + weight * excess
        ),
        [norms(beta) <= radii, draw.train.loss(beta) + multipliers @ radii - level <= excess],
    )

    def linearise(point: Array) -> Array:
        at.value = np.maximum(point[: GROUPS + 1], 1e-6)
        value = lower.solve(cp.CLARABEL, warm_start=False)
        slopes = np.maximum(bounds.dual_value, 0)
        centre.value, multipliers.value, level.value = (point, slopes, value + slopes @ at.value)
        return np.asarray(slopes)

    beta.value = refit(draw.train, np.full(GROUPS + 1, 0.1))
    point = np.concatenate([norms(beta).value, beta.value])
    penalties = linearise(point)
    for k in range(iterations):
        weight.value = penalty
        try:
            subproblem.solve(cp.CLARABEL, warm_start=False)
            last, point, violation = (point, np.asarray(z.value), float(np.asarray(excess.value)))
            penalties = linearise(point)
        except cp.SolverError:
            print(f"VF-iDCA ends early: Clarabel failed in iteration {k + 1}", file=sys.stderr)
            break
        step = np.linalg.norm(point - last) / np.sqrt(1 + point @ point)
        if max(step, violation) < tolerance:
            break
        if step * penalty < 1 and step < violation:
            penalty += penalty_step
    return penalties


METHODS: dict[str, Callable[[Draw], Array]] = {
    "Grid search": grid,
    "Random search": sampled(random_search),
    "TPE": sampled(tpe_search),
    "VF-iDCA in CVXPY": vf_idca,
}
