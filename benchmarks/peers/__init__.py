"""The Python baselines that the benchmarks time beside the library."""
