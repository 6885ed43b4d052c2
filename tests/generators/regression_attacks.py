"""Gaussian regressions with outliers, over their distance, offset, spread, shape and direction.

An attack works on the whitened design, so `distance` is a Mahalanobis distance, and `offset` is in
noise deviations.
"""

import numpy as np


def draw_direction(rng, p, direction):
    """A unit vector: "random", or the "major" or "minor" axis of the correlated design."""
    vector = {"major": np.ones(p), "minor": np.eye(p)[0] - np.eye(p)[-1]}.get(direction)
    vector = rng.normal(size=p) if vector is None else vector
    return vector / np.linalg.norm(vector)


def draw_blob(rng, z, coef, center, offset, spread):
    """x and y scatter independently about one point."""
    return center + spread * z, center @ coef + offset + spread * rng.normal(size=len(z))


def draw_parallel(rng, z, coef, center, offset, spread):
    """A shifted and scaled copy of the inliers."""
    z = center + spread * z
    return z, z @ coef + offset + spread * rng.normal(size=len(z))


def draw_pair(rng, z, coef, center, offset, spread):
    """Two clusters on opposite sides, which tilt the plane in the same direction."""
    sign = np.resize([1, -1], len(z))
    z, y = draw_parallel(rng, z, coef, center, offset, spread)
    return sign[:, None] * z, sign * y


def draw_ray(rng, z, coef, center, offset, spread):
    """Rows at one to three times the distance and the offset."""
    factor = rng.uniform(1, 3, len(z))
    z = factor[:, None] * center + spread * z
    return z, z @ coef + factor * offset + spread * rng.normal(size=len(z))


def draw_two_distances(rng, z, coef, center, offset, spread):
    """Two clusters on one tilted plane, of which one is 17 times as far."""
    factor = np.resize([1, 17], len(z))
    z = factor[:, None] * center + spread * z
    return z, z @ coef + factor * offset + spread * rng.normal(size=len(z))


def draw_skewed(rng, z, coef, center, offset, spread):
    """Rows at a log-normal multiple of the distance and the offset, whose median is 1.5."""
    factor = 1.5 * rng.lognormal(0, 0.7, len(z))
    z = factor[:, None] * center + spread * z
    return z, z @ coef + factor * offset + spread * rng.normal(size=len(z))


SHAPES = {
    "two distances": draw_two_distances,
    "blob": draw_blob,
    "parallel": draw_parallel,
    "pair": draw_pair,
    "ray": draw_ray,
}
# These reach down to the inliers, so that some of their rows are near the plane at any offset.
GAPLESS_SHAPES = {"skewed": draw_skewed}


def draw_attacked_dataset(
    seed,
    eps,
    distance,
    offset,
    spread=0.1,
    shape="blob",
    direction="random",
    correlation=0.0,
    n=500,
    p=5,
):
    """(x, y, coef), in which the first floor(eps n) rows are outliers."""
    rng = np.random.default_rng(seed)
    eigenvalues, axes = np.linalg.eigh((1 - correlation) * np.eye(p) + correlation)
    root = axes * np.sqrt(eigenvalues) @ axes.T
    z, coef, count = rng.normal(size=(n, p)), rng.choice([-1.0, 1.0], p), int(eps * n)
    y = z @ root @ coef + rng.normal(size=n)
    center = distance * draw_direction(rng, p, direction)
    z[:count], y[:count] = (SHAPES | GAPLESS_SHAPES)[shape](
        rng, z[:count], root @ coef, center, offset, spread
    )
    return z @ root, y, coef
