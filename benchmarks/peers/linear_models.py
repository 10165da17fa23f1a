"""Each model's usual Python counterpart: a search over one or two hyperparameters.

The folds are five runs of consecutive rows. Every search walks from strong to weak regularisation.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import sparse
from sklearn.linear_model import LassoCV
from sklearn.model_selection import KFold
from sklearn.svm import LinearSVC

from peers.common import Array

Features: TypeAlias = Array | sparse.csr_matrix
GROUP_SIZE = 10
C_GRID = np.logspace(-4, 2, 7)


@dataclass(frozen=True)
class Fit:
    coefficients: Array
    intercept: float
    validation_error: float


def lasso(features: Features, response: Array) -> Fit:
    """scikit-learn's LassoCV, with its defaults."""
    model = LassoCV().fit(features, response)
    return Fit(model.coef_, model.intercept_, model.mse_path_.mean(axis=1).min() / 2)


def svm(features: Features, labels: Array) -> Fit:
    """LinearSVC with the hinge loss, for powers of ten of C until the error rises."""

    def fit(c: float, rows: np.ndarray) -> LinearSVC:
        return LinearSVC(C=c, loss="hinge", random_state=0).fit(features[rows], labels[rows])

    best = (np.inf, 0.0)
    for c in C_GRID:
        margins = [
            labels[held] * fit(c, train).decision_function(features[held])
            for train, held in KFold(5).split(labels)
        ]
        error = float(np.mean([np.maximum(1 - m, 0).mean() for m in margins]))
        if error > 1.01 * best[0]:
            break
        best = min(best, (error, c))
    model = fit(0.8 * best[1], np.arange(len(labels)))
    return Fit(model.coef_[0], model.intercept_[0], best[0])


def clean(features: Features, labels: Array) -> Fit:
    """Tunes LinearSVC on the last fifth, drops the rows that it contradicts, and tunes again."""
    held = np.arange(len(labels) - len(labels) // 5, len(labels))

    def tuned(rows: np.ndarray) -> Fit:
        train, checked = features[rows], features[held]
        best = Fit(np.zeros(0), 0, np.inf)
        for c in C_GRID:
            model = LinearSVC(C=c, random_state=0).fit(train, labels[rows])
            error = np.logaddexp(0, -labels[held] * model.decision_function(checked)).mean()
            if error > 1.01 * best.validation_error:
                break
            if error < best.validation_error:
                best = Fit(model.coef_[0], model.intercept_[0], error)
        return best

    first = tuned(np.arange(held[0]))
    agreed = (labels * (features @ first.coefficients + first.intercept))[: held[0]] > 0
    if len(np.unique(labels[: held[0]][agreed])) < 2:
        return first
    return min(first, tuned(np.flatnonzero(agreed)), key=lambda fit: fit.validation_error)


class GroupFit:
    """The sparse group lasso by FISTA with restarts, on a working set of groups."""

    def __init__(self, features: Features, response: Array) -> None:
        self.sparse = sparse.issparse(features)
        self.features = sparse.csc_matrix(features) if self.sparse else np.asfortranarray(features)
        self.means = np.asarray(features.mean(axis=0)).ravel()
        self.response = response
        self.beta = np.zeros(features.shape[1])
        self.curvature = 1e-12

    @property
    def intercept(self) -> float:
        return float(self.response.mean() - self.means @ self.beta)

    def gradient(self) -> Array:
        residuals = self.features @ self.beta + self.intercept - self.response
        return np.asarray(self.features.T @ residuals / len(residuals))

    def solve(self, group: float, l1: float) -> None:
        """Goes on from the last fit."""
        working = np.zeros(len(self.beta) // GROUP_SIZE, dtype=bool)
        while True:
            wanted = self.shrink(-self.gradient(), group, l1) != 0
            wanted = (wanted | (self.beta != 0)).reshape(-1, GROUP_SIZE).any(axis=1)
            if not (wanted & ~working).any():
                return
            working |= wanted
            self.descend(np.flatnonzero(np.repeat(working, GROUP_SIZE)), group, l1)

    @staticmethod
    def shrink(point: Array, group: float, l1: float) -> Array:
        blocks = (point - point.clip(-l1, l1)).reshape(-1, GROUP_SIZE)
        norms = np.sqrt(np.einsum("ij,ij->i", blocks, blocks))
        return np.asarray((blocks * (1 - group / np.maximum(norms, group))[:, None]).ravel())

    def descend(self, columns: np.ndarray, group: float, l1: float) -> None:
        part, means, rows = self.features[:, columns], self.means[columns], len(self.response)
        across = part.T
        pull = across @ (self.response - self.response.mean()) / rows
        tall = not self.sparse and len(columns) < rows
        gram = across @ part / rows if tall else None

        def hessian_times(v: Array) -> Array:
            product = across @ (part @ v) / rows if gram is None else gram @ v
            return np.asarray(product - means * (means @ v))

        beta, age = self.beta[columns], 0
        image = hessian_times(beta)
        ahead, ahead_image = beta, image
        for _ in range(10_000):
            step = 1 / self.curvature
            trial = self.shrink(ahead - step * (ahead_image - pull), step * group, step * l1)
            trial_image, move = hessian_times(trial), trial - ahead
            bend = move @ (trial_image - ahead_image) / max(move @ move, 1e-300)
            if bend > self.curvature:
                self.curvature = 1.5 * bend
                continue
            age = 0 if move @ (trial - beta) < 0 else age + 1
            ahead = trial + age / (age + 3) * (trial - beta)
            ahead_image = trial_image + age / (age + 3) * (trial_image - image)
            beta, image = trial, trial_image
            if move @ move <= 1e-8 * (beta @ beta):
                break
        self.beta[columns] = beta


def sparse_group_lasso(features: Features, response: Array) -> Fit:
    """Three mixtures of the two penalties, each on a warm-started path until the error rises."""
    splits = list(KFold(5).split(response))
    folds = [GroupFit(features[train], response[train]) for train, _ in splits]
    checks = [(features[held], response[held]) for _, held in splits]
    whole = GroupFit(features, response)
    best = (np.inf, 0.0, 0.0)
    for share in (0.1, 0.5, 0.9):
        least = np.inf
        for fold in folds:
            fold.beta[:] = 0
        for strength in np.abs(whole.gradient()).max() * np.geomspace(1, 1e-3, 20):
            penalties = (share * strength * np.sqrt(GROUP_SIZE), (1 - share) * strength)
            error = 0.0
            for fold, (rows, truth) in zip(folds, checks, strict=True):
                fold.solve(*penalties)
                error += float(np.mean((rows @ fold.beta + fold.intercept - truth) ** 2)) / 10
            if error > 1.02 * least:
                break
            least, best = min(least, error), min(best, (error, *penalties))
    whole.solve(*best[1:])
    return Fit(whole.beta, whole.intercept, best[0])
