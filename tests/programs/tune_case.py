"""What the tests of the `tune` program share: generated rows, and ways to run it."""

import csv
import io
import json
import random
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

PROGRAM = sys.argv[1]
Row = tuple[float, list[float]]
Report = dict[str, Any]


def regression(count: int, seed: int, width: int = 6) -> list[Row]:
    draw = random.Random(seed)
    rows = [[round(draw.gauss(0, 1), 4) for _ in range(width)] for _ in range(count)]
    return [(round(2 * a[0] - a[1] + 0.5 + draw.gauss(0, 0.5), 4), a) for a in rows]


def table(rows: list[Row], order: str = "yabcdef") -> str:
    named = [dict(zip("yabcdef", [y, *a], strict=True)) for y, a in rows]
    lines = [",".join(order)] + [",".join(str(row[name]) for name in order) for row in named]
    return "\n".join(lines) + "\n"


def shoppers(count: int, seed: int, labels: tuple[str, str] = ("no", "yes")) -> list[list[str]]:
    """A header, then rows with a text label, a category, numbers of two sizes and some gaps."""
    draw = random.Random(seed)
    rows = [["id", "town", "income", "rate", "buys"]]
    for k in range(count):
        town, income, rate = (
            draw.choice(["Ayr", "Bath", "Hull, East"]),
            draw.gauss(0, 1),
            draw.random(),
        )
        buys = (town == "Ayr") + income - 2 * rate + 0.7 + draw.gauss(0, 0.3) > 0
        earned = "NA" if k % 10 == 3 else f"{30000 + 9000 * income:.0f}"
        rows.append([f"#{1000 + k}", town, earned, f"{rate / 100:.5f}", labels[buys]])
    return rows


def as_csv(rows: list[list[str]], delimiter: str = ",") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def score(report: Report, features: list[float]) -> float:
    pairs = zip(report["coefficients"], features, strict=False)
    return float(report["intercept"] + sum(w * a for w, a in pairs))


class TuneCase(unittest.TestCase):
    """Runs the program on files in a folder of its own."""

    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def save(self, name: str, text: str) -> str:
        (self.folder / name).write_bytes(text.encode())
        return str(self.folder / name)

    def tune(self, *arguments: str, code: int = 0) -> subprocess.CompletedProcess[str]:
        run = subprocess.run([PROGRAM, *arguments], capture_output=True, text=True, check=False)
        self.assertEqual(run.returncode, code, run.stderr)
        return run

    def report(self, *arguments: str) -> Report:
        run = self.tune(*arguments, "--json")
        self.assertEqual(run.stderr, "")
        report: Report = json.loads(run.stdout)
        self.assertGreater(report.pop("seconds"), 0)
        return report

    def fit_shoppers(self, rows: list[list[str]], *options: str, model: str = "svm") -> Report:
        train = self.save("train.csv", as_csv(rows))
        return self.report(model, train, "--target", "buys", "--ignore", "id", *options)

    def assert_refused(self, cause: str, *arguments: str) -> None:
        run = self.tune(*arguments, code=2)
        self.assertIn(cause, run.stderr)
        self.assertEqual(run.stdout, "")
