#!/usr/bin/env python3
"""Time the readers beside scikit-learn's and NumPy's, on the same files in the same run."""

import subprocess
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import scipy.sparse
from peers.common import data_folder, print_table, program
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


def compare(path: Path) -> list[str]:
    ours = float(subprocess.check_output([program("bench_readers"), path], text=True).split()[0])
    peer = peer_milliseconds(path)
    size = path.stat().st_size / 1e6
    return [path.name, f"{size:.2f}", f"{ours:.2f}", f"{peer:.2f}", f"{peer / ours:.1f}"]


def main() -> None:
    data = data_folder()
    names = ("australian_scale", "eyedata", "mushrooms", "phishing")
    public = [data / name for name in names] if data else []
    with tempfile.TemporaryDirectory() as folder:
        rows = map(compare, public + generate(Path(folder)))
        print_table(["File", "MB", "bilevel (ms)", "Peer (ms)", "Ratio"], rows)


if __name__ == "__main__":
    main()
