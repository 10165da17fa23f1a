"""What every peer benchmark needs: a CPU timer, black-box searches and tables."""

import itertools
import os
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import optuna
from numpy.typing import NDArray

Array = NDArray[np.float64]
Objective = Callable[[Array], float]
Value = TypeVar("Value")


def timed(work: Callable[[], Value]) -> tuple[Value, float]:
    """The result of `work` and the CPU seconds that it took."""
    start = time.process_time()
    result = work()
    return result, time.process_time() - start


def data_folder() -> Path | None:
    """The folder of real data sets, if the user has named one."""
    folder = os.environ.get("BILEVEL_DATA")
    return Path(folder) if folder else None


def program(name: str) -> Path:
    """A built C++ program, from the folder that BILEVEL_BIN names."""
    path = Path(os.environ.get("BILEVEL_BIN", "build/bin")) / name
    if not path.is_file():
        raise SystemExit(f"{path} is missing: build it, and set BILEVEL_BIN to its folder")
    return path


def grid_search(objective: Objective, axes: Sequence[Iterable[float]]) -> Array:
    """The best point of the product of the axes."""
    return min((np.array(point) for point in itertools.product(*axes)), key=objective)


def random_search(objective: Objective, lower: Array, upper: Array, trials: int) -> Array:
    """The best of `trials` seeded uniform points of a box."""
    generator = np.random.default_rng(0)
    return min((generator.uniform(lower, upper) for _ in range(trials)), key=objective)


def tpe_search(objective: Objective, lower: Array, upper: Array, trials: int) -> Array:
    """The best point of a box that Optuna's seeded TPE sampler finds."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    names = [f"x{i}" for i in range(len(lower))]

    def evaluate(trial: optuna.Trial) -> float:
        bounds = zip(names, lower, upper, strict=True)
        return objective(np.array([trial.suggest_float(*bound) for bound in bounds]))

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(evaluate, n_trials=trials)
    return np.array([study.best_params[name] for name in names])


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints a Markdown table, each row as soon as it comes."""
    for cells in itertools.chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(cells) + " |", flush=True)
