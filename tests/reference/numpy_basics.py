"""Median-of-means, Weiszfeld's method and the filter in plain NumPy, for ordinary finite data.

They share no code with the package. Tests compare results with them, and benchmarks run times.
A function that mirrors an estimator has the estimator's name.
"""

import numpy as np
from scipy import linalg

from tests.reference.numpy_means import compute_norms, compute_pruning_radius, estimate_sigma


def compute_block_means(x, num_blocks):
    """With the partition that `rb.median_of_means` documents."""
    run = np.arange(-(-len(x) // num_blocks))[:, None]
    # The golden ratio's fractional part, in 32 bits.
    rotation = (run**2 * 2654435769 % 2**32 >> 8) * num_blocks >> 24
    table = run * num_blocks + (np.arange(num_blocks) + rotation) % num_blocks
    sums, is_used = x.take(table[:-1], axis=0).sum(axis=0), table[-1] < len(x)
    sums[is_used] += x[table[-1, is_used]]
    return (sums.T / (len(table) - 1 + is_used).astype(x.dtype)).T


def median_of_means(x, num_blocks):
    return np.median(compute_block_means(x, num_blocks), axis=0)


def geometric_median_of_means(x, num_blocks):
    return geometric_median(compute_block_means(x, num_blocks))


def geometric_median(x, rtol=None):
    rtol = rtol or (1e-12 if x.dtype == np.float64 else 1e-6)
    m = x.mean(axis=0)
    for _ in range(10_000):
        weights = 1 / np.maximum(compute_norms(x - m), 1e-30)
        total = weights.sum()
        m, previous = weights @ x / total, m
        if np.linalg.norm(m - previous) <= rtol * len(x) / total:
            break
    return m


def filter_mean(x, eps, scale=None):
    n, p = x.shape
    distance = compute_norms(x - np.median(x, axis=0))
    x = x[distance <= compute_pruning_radius(n, p) * max(estimate_sigma(distance, p), scale or 0)]
    min_count = len(x) - int(2 * eps * n + 1e-9)
    while True:
        m, count = x.mean(axis=0), len(x)
        z = x - m
        sigma = scale or estimate_sigma(compute_norms(z), p)
        (value,), vector = linalg.eigh(z.T @ z, subset_by_index=[p - 1, p - 1])
        if value / count <= (sigma * (1 + (p**0.5 + 1) / count**0.5)) ** 2:
            return m
        projection = z @ vector[:, 0] / sigma
        projection -= np.median(projection)
        kept = np.zeros(count, bool)
        kept[np.argsort(np.abs(projection))[: max(min_count, count // 2 + 1)]] = True
        for side in (-projection, projection):
            magnitudes = np.sort(side[side >= 0])
            kept |= (side >= 0) & (side <= magnitudes[np.cumsum(magnitudes**2 - 1) <= 0][-1])
        if kept.all():
            return m
        x = x[kept]
