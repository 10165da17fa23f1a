#!/usr/bin/env python3
"""Time the readers beside scikit-learn's and NumPy's, on the same files in the same run."""

import os
import subprocess
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import scipy.sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file


def generate(folder: Path) -> list[Path]:
    """Write a sparse file at full precision, and a dense table at six digits."""
    random = np.random.default_rng(0)
    sparse, table = folder / "sparse_100000x5000", folder / "dense_20000x50.csv"
    features = scipy.sparse.random(100_000, 5000, density=0.002, format="csr", random_state=random)
    dump_svmlight_file(features, random.choice([-1, 1], 100_000), str(sparse), zero_based=False)
    np.savetxt(table, random.normal(size=(20_000, 51)), fmt="%.6g", delimiter=",")
    return [sparse, table]


def peer_milliseconds(path: Path) -> float:
    def read() -> object:
        return np.loadtxt(path, delimiter=",") if path.suffix else load_svmlight_file(str(path))

    return 1e3 * min(timeit.repeat(read, timer=time.process_time, repeat=5, number=1))


def main() -> None:
    program = Path(os.environ["BILEVEL_BIN"]) / "bench_readers"
    data = os.environ.get("BILEVEL_DATA")
    names = ("australian_scale", "eyedata", "mushrooms", "phishing")
    public = [Path(data) / name for name in names] if data else []
    print("| File | MB | bilevel (ms) | Peer (ms) | Ratio |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for path in public + generate(Path(folder)):
            ours = float(subprocess.check_output([program, path], text=True).split()[0])
            peer = peer_milliseconds(path)
            size = path.stat().st_size / 1e6
            print(f"| {path.name} | {size:.2f} | {ours:.2f} | {peer:.2f} | {peer / ours:.1f} |")


if __name__ == "__main__":
    main()
