"""The worst error of `filter_mean` under the cluster attack, relative to p/n + eps^2.

Usage: python benchmarks/accuracy/filter.py
"""

import functools

import jaxrobust as rb
import theory
from jaxrobust import contamination, study


def draw_sample(key, n, p, eps, spread, distance):
    attack = contamination.cluster(distance, spread)
    return contamination.huber_deterministic(key, n, p, eps, attack)


if __name__ == "__main__":
    estimators = {
        "scale=1.0": functools.partial(rb.filter_mean, scale=1.0),
        "scale estimated": rb.filter_mean,
    }
    for n, p in (1000, 100), (5000, 200):
        grid = {"n": n, "p": p, "eps": [0.05, 0.1, 0.2], "spread": [0.1, 1.0]}
        grid["distance"] = [1, 1.5, 2, 2.5, 3, 4, 6, p**0.5, 1e6]
        results = study.run(draw_sample, estimators, grid, num_seeds=20, progress=False)
        table = study.table(results, bound=theory.minimax_rate)
        worst = table.loc[table.groupby("estimator").ratio.idxmax()]
        print(worst[["estimator", *grid, "ratio"]].to_string(index=False))
        print(f"failed: {table.num_failed.sum()}, unconverged: {table.num_unconverged.sum()}")
