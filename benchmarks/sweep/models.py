#!/usr/bin/env python3
"""Times each model through its API and through `tune`, beside its peer, on one core.

Times are CPU milliseconds; that of `tune` is the whole process, reading included. A star marks a
search that did not converge. Errors are the library's, then the peer's.
"""

import argparse
import json
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np
from inputs import SHAPES, Task
from peers import common, linear_models
from peers.linear_models import Fit
from sklearn.exceptions import ConvergenceWarning

TIME_LIMIT = 10  # Seconds by the clock, for any one run.
PEERS = {
    "svm": linear_models.svm,
    "lasso": linear_models.lasso,
    "sgl": linear_models.sparse_group_lasso,
    "clean": linear_models.clean,
}


@dataclass(frozen=True)
class Run:
    """Without a fit, the run reached the limit."""

    fit: Fit | None
    seconds: float
    converged: bool = True

    def __str__(self) -> str:
        time = f"{float(f'{1000 * self.seconds:.2g}'):g}"
        return f"{time}{'' if self.converged else '*'}" if self.fit else f"> {time}"


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_program(build: Path, name: str, *arguments: str) -> Run:
    start = children_seconds()
    command = [str(build / "bin" / name), *arguments]
    try:
        output = subprocess.check_output(command, timeout=TIME_LIMIT)
    except subprocess.TimeoutExpired:
        return Run(None, children_seconds() - start)
    answer = json.loads(output)
    fit = Fit(np.array(answer["coefficients"]), answer["intercept"], answer["validation_error"])
    seconds = children_seconds() - start if name == "tune" else answer["seconds"]
    return Run(fit, seconds, answer["status"] == "converged")


def run_peer(model: str, task: Task) -> Run:
    """In a process of its own, which the limit can end. A quick peer gets the best of three."""

    def work(results: Connection) -> None:
        runs: list[Run] = []
        while len(runs) < 3 and sum(run.seconds for run in runs) < 0.2:
            runs.append(Run(*common.timed(lambda: PEERS[model](task.features, task.response))))
        results.send(min(runs, key=lambda run: run.seconds))

    start = children_seconds()
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=work, args=[sender])
    process.start()
    sender.close()
    run: Run | None = receiver.recv() if receiver.poll(TIME_LIMIT) else None
    process.kill()
    process.join()
    return run or Run(None, children_seconds() - start)


def tune_arguments(model: str, task: Task, path: str) -> list[str]:
    if model != "clean":
        groups = ["--group-size", str(linear_models.GROUP_SIZE)] if model == "sgl" else []
        return [path, "--no-shuffle", *groups]
    checked = len(task.response) // 5
    train = task.write(Path(path).with_name("train"), slice(-checked))
    return [train, "--validation", task.write(Path(path).with_name("held"), slice(-checked, None))]


def errors(model: str, task: Task, fit: Fit | None) -> tuple[str, str]:
    """On the validation rows, and on new ones: wrong labels, or half the mean squared residual."""
    if fit is None:
        return "–", "–"
    scores, truth = task.test_features @ fit.coefficients + fit.intercept, task.test_response
    losses = scores * truth <= 0 if model in ("svm", "clean") else (scores - truth) ** 2 / 2
    return f"{fit.validation_error:.4f}", f"{losses.mean():.3f}"


def table_rows(models: list[str], build: Path, portable: Path | None) -> Iterator[list[str]]:
    for model, shape in ((model, shape) for model in models for shape in SHAPES):
        task = Task.draw(model, shape)
        with tempfile.TemporaryDirectory() as scratch:
            path = task.write(Path(scratch) / "all")
            variants = [(build, "double"), (build, "float"), (portable, "double")]
            runs = [
                run_program(folder, "bench_sweep_models", model, path, scalar) if folder else None
                for folder, scalar in variants
            ]
            tune = run_program(build, "tune", model, *tune_arguments(model, task, path), "--json")
        peer = run_peer(model, task)
        pairs = zip(errors(model, task, tune.fit), errors(model, task, peer.fit), strict=True)
        times = [str(run or "–") for run in [*runs, tune, peer]]
        yield [model, str(shape), *times, *(" / ".join(pair) for pair in pairs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a CMake build folder")
    parser.add_argument("--portable", type=Path, help="one built with -DBILEVEL_NATIVE=OFF")
    parser.add_argument("--only", choices=list(PEERS), help="one model")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", category=ConvergenceWarning)
    header = ["Model", "Input", "double", "float", "portable", "tune", "Peer", "Validation", "Test"]
    models = [arguments.only] if arguments.only else list(PEERS)
    common.print_table(header, table_rows(models, arguments.build, arguments.portable))


if __name__ == "__main__":
    main()
