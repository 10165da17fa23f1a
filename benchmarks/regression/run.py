#!/usr/bin/env python3
"""Times the sparse group lasso and the lasso beside their Python peers, on the same data.

Every method only returns penalties; the script then refits them all in the same way.
The lasso also runs on the data sets in BILEVEL_DATA, if that is set.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", RAYON_NUM_THREADS="1")
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np
from peers import common, regression
from peers.common import Array
from sklearn.datasets import load_svmlight_file, make_regression
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV, lars_path
from sklearn.model_selection import KFold

LIBRARY = {"bilevel, iP-DCA": "ipdca", "bilevel, BiC-GAFFA": "gaffa"}
REAL_DATA = ["housing_scale", "bodyfat_scale", "eyedata"]


def run_library(method: str, table: Array, *arguments: str) -> tuple[Array, float]:
    """The penalties and the CPU seconds, for a table with the response first."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "data.csv"
        np.savetxt(path, table, delimiter=",", fmt="%.17g")
        command = [str(common.program("bench_regression")), method, str(path), *arguments]
        answer = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return np.array(answer["penalties"]), answer["seconds"]


def group_rows(n: int, draws: int) -> Iterator[list[str]]:
    results: dict[str, list[list[float]]] = {name: [] for name in [*regression.METHODS, *LIBRARY]}
    noise = []
    for seed in range(draws):
        draw = regression.generate(n, seed)
        noise.append([rows.error(regression.TRUTH) for rows in (draw.validation, draw.test)])
        for name, rows in results.items():
            if name in LIBRARY:
                penalties, seconds = run_library(LIBRARY[name], draw.table, str(n))
            else:
                penalties, seconds = common.timed(partial(regression.METHODS[name], draw))
            beta = regression.refit(draw.train, penalties)
            rows.append([seconds, draw.validation.error(beta), draw.test.error(beta)])
    for name, rows in results.items():
        mean, spread = np.mean(rows, axis=0), np.std(rows, axis=0)
        errors = [f"{mean[k]:.2f} ± {spread[k]:.2f}" for k in (1, 2)]
        yield [str(n), name, str(draws), f"{mean[0]:.3g}", *errors]
    yield [str(n), "True coefficients", str(draws), "", *(f"{e:.2f}" for e in np.mean(noise, 0))]


def lasso_errors(features: Array, response: Array, penalties: Array) -> Array:
    """The error at each penalty on five consecutive folds, from the exact piecewise linear path."""
    errors = np.zeros(len(penalties))
    for train, validation in KFold(5).split(features):
        centred = features - features[train].mean(axis=0)
        # LARS ends at a fixed small penalty, which a larger response puts out of reach.
        scale = 1e6 / response.std()
        target = scale * (response - response[train].mean())
        knots, _, path = lars_path(
            centred[train],
            target[train],
            method="lasso",
            alpha_min=scale * penalties.min(),
            max_iter=10**5,
        )
        fits = centred[validation] @ path
        between = np.array([np.interp(scale * penalties, knots[::-1], row[::-1]) for row in fits])
        errors += np.mean((between - target[validation, None]) ** 2, axis=0) / (10 * scale**2)
    return errors


def lasso_data() -> Iterator[tuple[str, Array, Array]]:
    if folder := common.data_folder():
        for name in REAL_DATA:
            features, response = load_svmlight_file(str(folder / name))
            yield name, features.toarray(), response
    for rows, columns in [(200, 2000), (5000, 500)]:
        yield "generated", *make_regression(rows, columns, noise=50, random_state=0)


def lasso_rows() -> Iterator[list[str]]:
    for name, features, response in lasso_data():
        table = np.column_stack([response, features])
        ours = [run_library("lasso", table) for _ in range(3)]
        peers = [common.timed(partial(LassoCV().fit, features, response)) for _ in range(3)]
        path = peers[0][0].alphas_[0] * np.geomspace(1, 1e-4, 1000)
        errors = lasso_errors(features, response, np.r_[ours[0][0], peers[0][0].alpha_, path])
        seconds = [min(run[1] for run in ours), min(run[1] for run in peers)]
        best = errors[2:].min()
        yield [
            f"{name} ({len(response)} x {features.shape[1]})",
            *(f"{1000 * value:.1f}" for value in seconds),
            f"{best:.5g}",
            *(f"{error / best - 1:+.3%}" for error in errors[:2]),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--sizes", type=int, nargs="*", default=[100, 300], metavar="ROWS")
    parser.add_argument("--no-lasso", action="store_true")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", category=ConvergenceWarning)
    warnings.filterwarnings("ignore", message="Solution may be inaccurate")

    if not arguments.no_lasso:
        header = ["Data", "bilevel, ms", "LassoCV, ms", "Best on the path", "bilevel", "LassoCV"]
        common.print_table(header, lasso_rows())
        print()
    header = ["Rows", "Method", "Draws", "CPU seconds", "Refit validation", "Refit test"]
    common.print_table(
        header, (row for n in arguments.sizes for row in group_rows(n, arguments.draws))
    )


if __name__ == "__main__":
    main()
