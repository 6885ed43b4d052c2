"""The exact minmax of MOM-LASSO over a grid, in plain NumPy, for an odd number of fixed blocks."""

import numpy as np

GRID_RADIUS = 0.6


def compare_with_minmax(x, y, labels, lam, center, num_points, fits):
    """Each fit's distance to the minmax, and the excess of its criterion over the minmax's.

    Both players range over a grid of `num_points` per axis, within `GRID_RADIUS` of `center`.
    """
    is_member = labels[:, None] == np.unique(labels)
    rows = np.column_stack([x, y])
    row_products = (rows[:, :, None] * rows[:, None]).reshape(len(y), -1)
    moments = row_products.T @ (is_member / is_member.sum(0))
    axes = np.meshgrid(*[np.linspace(-GRID_RADIUS, GRID_RADIUS, num_points)] * len(center))
    grid = center + np.stack(axes, axis=-1).reshape(-1, len(center))

    def compute_block_objectives(points):
        augmented = np.column_stack([points, -np.ones(len(points))])
        losses = (augmented[:, :, None] * augmented[:, None]).reshape(len(points), -1) @ moments
        return losses + lam * np.abs(points).sum(axis=1, keepdims=True)

    def compute_median(increments):
        return np.sort(increments)[:, is_member.shape[1] // 2]

    # Each opponent gives a lower bound on the criterion of every point. The point with the smallest
    # bound is the minmax once its best response does not raise that bound, which skips most pairs.
    objectives, lower_bounds = compute_block_objectives(grid), np.zeros(len(grid))
    while True:
        best = lower_bounds.argmin()
        tests = compute_median(objectives[best] - objectives)
        if tests.max() <= lower_bounds[best]:
            break
        best_response = objectives[tests.argmax()]
        lower_bounds = np.maximum(lower_bounds, compute_median(objectives - best_response))
    fit_objectives = compute_block_objectives(np.array(fits))
    criteria = np.array([compute_median(row - objectives).max() for row in fit_objectives])
    return np.linalg.norm(fits - grid[best], axis=1), criteria - lower_bounds[best]
