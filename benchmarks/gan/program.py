"""Runs the gan program from the folder BILEVEL_BIN, and reads what it reports."""

import csv
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Run:
    steps: int
    seconds: float  # CPU time of the training, without the score
    distance: float
    modes: int
    near_a_mode: float
    samples: list[tuple[float, float]]


def train(model: str, seed: int = 0, steps: int | None = None) -> Run:
    program = Path(os.environ.get("BILEVEL_BIN", "build/bin")) / "gan"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "samples.csv"
        command = [str(program), "--model", model, "--seed", str(seed), "--samples", str(path)]
        if steps is not None:
            command += ["--steps", str(steps)]
        run = subprocess.run(command, capture_output=True, text=True, check=True)
        with path.open(newline="") as file:
            samples = [(float(row["x"]), float(row["y"])) for row in csv.DictReader(file)]
    report = dict(line.split(": ") for line in run.stdout.splitlines())
    last_progress = run.stderr.splitlines()[-1].split()
    return Run(
        steps=int(report["steps"]),
        seconds=float(last_progress[1]),
        distance=float(report["distance"]),
        modes=int(report["modes"]),
        near_a_mode=float(report["near_a_mode"]),
        samples=samples,
    )
