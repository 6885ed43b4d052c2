"""The peak memory of a stored study of a million replicates, at n = 1000 and p = 20."""

import resource
import tempfile

import jaxrobust as rb
from jaxrobust import contamination, study


def draw_sample(key, n, p, eps):
    return contamination.parameter(key, n, p, eps, contamination.shift(10.0))


if __name__ == "__main__":
    grid = {"n": 1000, "p": 20, "eps": [0.0, 0.05, 0.1, 0.2]}
    for num_seeds in (2_500, 250_000):
        with tempfile.TemporaryDirectory() as path:
            results = study.run(
                draw_sample, {"median": rb.median}, grid, num_seeds=num_seeds, path=path
            )
        # Linux reports `ru_maxrss` in kilobytes.
        peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        print(f"{results['squared_error'].size:,} replicates: a peak of {peak_megabytes:.0f} MB")
