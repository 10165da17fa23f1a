#!/usr/bin/env python3
"""The whole speed sweep: compile time, the general solver, and then the models.

It builds the sweep's programs again without -march=native, beside the folder of BILEVEL_BIN.
"""

import csv
import os
import resource
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "benchmarks"))

from peers import common  # noqa: E402

Cases = dict[tuple[str, int], dict[str, dict[str, str]]]
WAYS = ["double", "float", "portable", "forward", "reverse", "ipopt"]
CONSTRAINTS = ["minimax", "simplices", "balls", "l1_ball", "upper_rows"]


def build_portable(folder: Path) -> None:
    configure = ["cmake", "-S", str(ROOT), "-B", str(folder), "-DBILEVEL_NATIVE=OFF"]
    targets = ["bench_sweep_solvers", "bench_sweep_models"]
    for command in (configure, ["cmake", "--build", str(folder), "--target", *targets]):
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def compile_seconds(compiler: str) -> float:
    eigen = subprocess.check_output(["pkg-config", "--cflags", "eigen3"], text=True).split()
    source = ["-I", str(ROOT / "include"), "-c", str(ROOT / "examples/quick_start.cpp")]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([compiler, "-std=c++20", "-O2", *eigen, *source, "-o", os.devnull], check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def solver_runs(build: Path, *arguments: str) -> Iterator[dict[str, str]]:
    command = [str(build / "bin/bench_sweep_solvers"), *arguments]
    return csv.DictReader(subprocess.check_output(command, text=True).splitlines())


def milliseconds(run: dict[str, str] | None) -> str:
    """A star marks a run that did not converge."""
    if run is None:
        return "–"
    rounded = float(f"{1000 * float(run['seconds']):.2g}")
    return f"{rounded:g}{'' if run['converged'] == '1' else '*'}"


def solver_cases(build: Path, portable: Path) -> Cases:
    cases: Cases = defaultdict(dict)
    for run in solver_runs(build):
        cases[run["family"], int(run["n"])][run["way"]] = run
    for run in solver_runs(portable, "--ways", "double"):
        cases[run["family"], int(run["n"])]["portable"] = run
    return dict(sorted(cases.items()))


def solver_rows(cases: Cases) -> Iterator[list[str]]:
    for (family, n), runs in cases.items():
        own, check, peer = runs["double"], runs.get("certificate"), runs.get("ipopt")
        share = f"{float(check['seconds']) / float(own['seconds']):.1%}" if check else "–"
        peer_value = f"{float(peer['F']):.5g}" if peer and peer["converged"] == "1" else "–"
        times = [milliseconds(runs.get(way)) for way in WAYS]
        yield [family, str(n), *times, share, f"{float(own['F']):.5g} / {peer_value}"]


def main() -> None:
    build = common.program("bench_sweep_solvers").resolve().parents[1]
    portable = build.with_name("portable")
    build_portable(portable)
    compiler = os.environ.get("CXX", "c++")
    print(f"The quick start compiles in {compile_seconds(compiler):.1f} s at -O2.\n")
    cases = solver_cases(build, portable)
    common.print_table(["Problem", "n", *WAYS, "Certificate", "F"], solver_rows(cases))
    print()
    others = [(n, runs) for (_, n), runs in cases.items() if "minimax" in runs]
    rows = ([str(n), *(milliseconds(runs[way]) for way in CONSTRAINTS)] for n, runs in others)
    common.print_table(["n", *CONSTRAINTS], rows)
    print(flush=True)
    models = [sys.executable, str(Path(__file__).with_name("models.py"))]
    subprocess.run([*models, str(build), "--portable", str(portable)], check=True)


if __name__ == "__main__":
    main()
