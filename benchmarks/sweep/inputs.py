"""Seeded inputs for the models' speed sweep, unlike those of the tests and the library."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from peers.common import Array
from peers.linear_models import GROUP_SIZE, Features
from scipy import signal, sparse
from sklearn.datasets import dump_svmlight_file

TEST_ROWS = 2000


@dataclass(frozen=True)
class Shape:
    rows: int
    columns: int
    per_row: int = 0  # The words that a sparse row draws; 0 for dense data.

    def __str__(self) -> str:
        return f"{'sparse' if self.per_row else 'dense'} {self.rows} × {self.columns}"


# Each line has a small input, a usual one, and one with ten times its entries.
SHAPES = [
    *(Shape(200, 20), Shape(2000, 50), Shape(20_000, 50)),
    *(Shape(50, 100), Shape(200, 500), Shape(500, 2000)),
    *(Shape(300, 50, 5), Shape(2000, 300, 15), Shape(20_000, 300, 15)),
    *(Shape(100, 500, 10), Shape(500, 3000, 30), Shape(5000, 30_000, 30)),
]


def draw_features(shape: Shape, rows: int, generator: np.random.Generator) -> Features:
    """Dense columns correlate by 0.6 with their neighbours. Sparse rows are like tf-idf text."""
    if not shape.per_row:
        noise = generator.standard_normal((rows, shape.columns))
        return signal.lfilter([0.8], [1, -0.6], noise, axis=1).round(5)
    frequency = 1 / (10 + np.arange(shape.columns))
    frequency /= frequency.sum()
    words = generator.choice(shape.columns, rows * shape.per_row, p=frequency)
    words[0] = shape.columns - 1  # A LIBSVM file is as wide as its last column.
    values = np.round(-np.log(frequency[words]) * generator.uniform(0.05, 0.15, len(words)), 4)
    places = (np.repeat(np.arange(rows), shape.per_row), words)
    return sparse.csr_matrix((values, places), shape=(rows, shape.columns))


@dataclass(frozen=True)
class Task:
    features: Features
    response: Array
    test_features: Features
    test_response: Array

    @staticmethod
    def draw(model: str, shape: Shape) -> "Task":
        """Up to ten groups matter, by half their features. `clean` gets 25% wrong labels."""
        generator = np.random.default_rng([shape.rows, shape.columns])
        features = draw_features(shape, shape.rows + TEST_ROWS, generator)
        groups = min(shape.columns // GROUP_SIZE, 30)
        beta = np.zeros(shape.columns)
        for group in generator.choice(groups, min(groups // 3 + 1, 10), replace=False):
            members = GROUP_SIZE * group + generator.choice(GROUP_SIZE, 5, replace=False)
            beta[members] = generator.standard_normal(5)
        scores = features @ beta
        response = np.round(scores / scores.std() + generator.normal(0, 0.4, len(scores)), 5)
        if model in ("svm", "clean"):
            response = np.where(response > np.median(response), 1.0, -1.0)
        if model == "clean":
            response[np.flatnonzero(generator.random(shape.rows - shape.rows // 5) < 0.25)] *= -1
        n = shape.rows
        return Task(features[:n], response[:n], features[n:], response[n:])

    def write(self, stem: Path, rows: slice = slice(None)) -> str:
        """Saves dense rows as a table, and sparse ones as LIBSVM text."""
        features, response = self.features[rows], self.response[rows]
        if sparse.issparse(features):
            dump_svmlight_file(features, response, f"{stem}.txt", zero_based=False)
            return f"{stem}.txt"
        np.savetxt(f"{stem}.csv", np.column_stack([response, features]), "%.5f", ",")
        return f"{stem}.csv"
