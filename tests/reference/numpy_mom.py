"""MOM-ADMM in plain NumPy: a reference for the iterates, and a speed baseline.

There is no intercept. The threshold is m lam / (2 rho) for blocks of m rows. As in the library,
blocks with equal increments are ranked by loss, and a block is skipped if its loss exceeds
`MAX_LOSS_RATIO` times the median block loss.

References:
    Zouhir and Durand (2022), *Introduction to robust estimation*, Figure 5.
"""

import functools

import numpy as np
from scipy.linalg.lapack import dposv
from scipy.optimize import isotonic_regression

MAX_LOSS_RATIO = 10


def solve_ridge_dense(x, y, anchor, rho):
    """argmin |y - x t|^2 + rho |t - anchor|^2, by the p x p system of Figure 5."""
    matrix = x.T @ x
    matrix.flat[:: len(matrix) + 1] += rho
    return dposv(matrix, x.T @ y + rho * anchor)[1]


def solve_ridge_woodbury(x, y, anchor, rho):
    """The result of `solve_ridge_dense`, from an m x m system by Woodbury's identity."""
    matrix = x @ x.T
    matrix.flat[:: len(matrix) + 1] += rho
    return anchor + dposv(matrix, y - x @ anchor)[1] @ x


def generate_block_labels(n, num_blocks, rng):
    """An infinite iterator of random partitions, each an array of n block indices."""
    labels = np.arange(n) % num_blocks
    while True:
        yield rng.permutation(labels)


def compute_l1_shrinkage(v, threshold):
    """v - prox(v) for the l1 norm."""
    return np.minimum(np.maximum(v, -threshold), threshold)


def compute_slope_shrinkage(v, threshold):
    """v - prox(v) for the sorted l1 norm with SLOPE's default weights."""
    magnitudes, shrinkage = np.abs(v), np.empty_like(v)
    order = np.argsort(-magnitudes)
    targets = magnitudes[order] - threshold * _compute_slope_weights(len(v))
    shrunk = isotonic_regression(targets, increasing=False).x
    shrinkage[order] = magnitudes[order] - np.maximum(shrunk, 0)
    return np.copysign(shrinkage, v)


@functools.cache
def _compute_slope_weights(p):
    return np.sqrt(np.log(np.e * p / np.arange(1, p + 1)))


def run_mom_admm(
    x,
    y,
    lam,
    num_blocks,
    rho,
    num_steps,
    partitions,
    solve=solve_ridge_woodbury,
    compute_shrinkage=compute_l1_shrinkage,
):
    """The iterates z, of shape (num_steps, 2, p), and how often each row was in the median block.

    `partitions` yields the block labels of each player's update, as `generate_block_labels` does.
    """
    n, p = x.shape
    threshold = n / num_blocks * lam / (2 * rho)
    z, scaled_u, losses = np.zeros((2, p)), np.zeros((2, p)), [y**2, y**2]
    iterates, counts = np.empty((num_steps, 2, p)), np.zeros(n, int)
    for step in range(num_steps):
        for player in (0, 1):
            labels = next(partitions)
            block_sizes = np.bincount(labels)
            loss = np.bincount(labels, losses[player]) / block_sizes
            increment = np.bincount(labels, losses[player] - losses[1 - player]) / block_sizes
            block = np.lexsort((loss, increment))[(num_blocks - 1) // 2]
            if 2 * np.count_nonzero(MAX_LOSS_RATIO * loss < loss[block]) < num_blocks:
                rows = np.flatnonzero(labels == block)
                t = solve(x[rows], y[rows], z[player] - scaled_u[player], rho)
                v = t + scaled_u[player]
                scaled_u[player] = compute_shrinkage(v, threshold)
                z[player] = v - scaled_u[player]
                losses[player] = (y - x @ t) ** 2
                counts[rows] += 1
        iterates[step] = z
    return iterates, counts
