#!/usr/bin/env python3
"""Wall time of the example sharded_tuning on 1, 2, 4, ... local ranks (Open MPI)."""

import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

PROGRAM = Path(os.environ.get("BILEVEL_BIN", "build/release/bin")) / "sharded_tuning"
ARGUMENTS = sys.argv[1:] or ["--rows", "20000", "--features", "40", "--tolerance", "1e-9"]
LOCAL_ONLY = {
    "OMP_NUM_THREADS": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


def run(ranks: int) -> dict[str, str]:
    command = ["mpirun", "--use-hwthread-cpus", "-n", str(ranks), str(PROGRAM), *ARGUMENTS]
    output = subprocess.check_output(command, env=os.environ | LOCAL_ONLY, text=True)
    return dict(line.split(": ", 1) for line in output.splitlines())


def main() -> None:
    if not PROGRAM.exists() or not shutil.which("mpirun"):
        print("skipped: MPI is not installed")
        return
    print(f"{'ranks':>5} {'seconds':>9} {'speed-up':>9} {'change in x':>12} {'change in F':>12}")
    rows: list[tuple[float, list[float], float]] = []
    for power in range((os.cpu_count() or 1).bit_length()):
        runs = [run(2**power) for _ in range(3)]
        seconds = statistics.median(float(each["seconds"]) for each in runs)
        x = [float(entry) for entry in runs[0]["log penalties"].split()]
        loss = float(runs[0]["validation loss"])
        rows.append((seconds, x, loss))
        first_seconds, first_x, first_loss = rows[0]
        change = max(abs(a - b) for a, b in zip(x, first_x, strict=True))
        print(
            f"{2**power:5} {seconds:9.3f} {first_seconds / seconds:9.2f}"
            f" {change:12.1e} {abs(loss - first_loss):12.1e}"
        )


if __name__ == "__main__":
    main()
