#!/usr/bin/env python3
"""Times SVM model selection by the library and by its Python peers, on the same splits.

Every method only returns hyperparameters; Clarabel then refits them all in the same way. The data
sets come from BILEVEL_DATA (NAME and splits/NAME.txt), or one is generated.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", RAYON_NUM_THREADS="1")
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np
from peers import common, svm
from sklearn.datasets import dump_svmlight_file, load_svmlight_file, make_classification

DATA_SETS = ["australian_scale", "breast-cancer_scale", "diabetes_scale", "mushrooms", "phishing"]
SLIDES = [f"{epsilon},{tol}" for epsilon in ("0", "1e-2", "1e-4") for tol in ("1e-2", "1e-3")]
LIBRARY = ["default", "w_max"] + [f"slides:{row}" for row in SLIDES]
PEERS: dict[str, Callable[[svm.Task], svm.Hyperparameters]] = {
    **{
        f"cvxpy:{row}": partial(
            svm.ip_dca, epsilon=float(row.split(",")[0]), tolerance=float(row.split(",")[1])
        )
        for row in SLIDES
    },
    "grid": svm.grid,
    "random": partial(svm.sampled, search=common.random_search),
    "tpe": partial(svm.sampled, search=common.tpe_search),
    "linear_svc": svm.linear_svc,
}


def generate(folder: Path) -> str:
    """Writes a data set and two splits, and returns its name."""
    features, labels = make_classification(600, 12, n_informative=5, flip_y=0.1, random_state=0)
    dump_svmlight_file(features / 4, labels, str(folder / "generated"), zero_based=False)
    (folder / "splits").mkdir()
    orders = [np.random.default_rng(seed).permutation(600) for seed in range(2)]
    np.savetxt(folder / "splits" / "generated.txt", orders, fmt="%d")
    return "generated"


def run_library(
    folder: Path, name: str, split: int, method: str
) -> tuple[svm.Hyperparameters, float]:
    command = [str(common.program("bench_svm")), str(folder), name, str(split), method]
    found = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return svm.Hyperparameters(found["lambda"], np.array(found["w_bar"])), found["seconds"]


def measure(folder: Path, name: str, methods: list[str], splits: int) -> Iterator[list[str]]:
    """A table row for each method: means over the splits."""
    features, labels = load_svmlight_file(str(folder / name))
    features.indices = features.indices.astype(np.int32)
    features.indptr = features.indptr.astype(np.int32)
    data = svm.Rows(features, np.where(labels == labels.max(), 1.0, -1.0))
    orders = np.loadtxt(folder / "splits" / f"{name}.txt", dtype=int, ndmin=2)[:splits]
    for method in methods:
        figures = []
        for split, order in enumerate(orders):
            task = svm.Task.split(data, order)
            if method in PEERS:
                chosen, seconds = common.timed(partial(PEERS[method], task))
            else:
                chosen, seconds = run_library(folder, name, split, method)
            figures.append([seconds, *svm.refit(task, chosen)])
        seconds, cv_hinge, test_error = np.mean(figures, axis=0)
        yield [
            name,
            method,
            str(len(orders)),
            f"{seconds:.4g}",
            f"{cv_hinge:.4f}",
            f"{test_error:.4f}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", nargs="+", default=DATA_SETS, metavar="NAME")
    every_method = LIBRARY + list(PEERS)
    parser.add_argument("--methods", nargs="+", default=every_method, choices=every_method)
    parser.add_argument("--splits", type=int, default=5, help="at most this many of each data set")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        real = common.data_folder()
        folder = real or Path(scratch)
        names = arguments.data_sets if real else [generate(folder)]
        header = ["Data", "Method", "Splits", "CPU seconds", "Refit CV hinge", "Test error"]
        tables = (measure(folder, name, arguments.methods, arguments.splits) for name in names)
        common.print_table(header, (row for table in tables for row in table))


if __name__ == "__main__":
    main()
