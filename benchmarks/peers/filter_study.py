"""A study of `filter_mean` and `spectral_mean`, and the same study in batched NumPy.

The data are float32 Gaussian rows, of which a fraction eps is shifted by `DISTANCE` in a random
direction. The NumPy code stores a batch with the shape (members, p, n), so that `np.sort` reads
contiguous values, and marks the dropped rows with a mask.
"""

import functools

import numpy as np
from scipy import special

SHAPES = [(150, 8), (1500, 80)]
EPS_VALUES = [0.0, 0.05, 0.1, 0.15, 0.2]
# The outliers survive the first pruning, so that both methods need their eigenvectors.
DISTANCE = 6.0
# The entries of one batch, which then stays in the cache.
BATCH_ENTRIES = 300_000
MAX_SQUARINGS, SQUARING_TOLERANCE = 14, 1e-3


def build_study(split=True):
    """Return the sampler and the estimators for `study.run`."""
    import jaxrobust as rb
    from jaxrobust import contamination

    def draw_sample(key, n, p, eps):
        return contamination.parameter(key, n, p, eps, contamination.shift(DISTANCE))

    spectral_mean = functools.partial(rb.spectral_mean, split=split)
    return draw_sample, {"filter_mean": rb.filter_mean, "spectral_mean": spectral_mean}


def run_numpy(n, p, num_seeds, seed, split=True):
    """Return the squared errors, of shape (2, num_seeds, len(EPS_VALUES))."""
    rng, errors = np.random.default_rng(seed), []
    outlier_counts = np.floor(np.array(EPS_VALUES) * n + 1e-9)
    is_outlier = (np.arange(n) < outlier_counts[:, None, None]).astype(np.float32)
    batch_size = max(BATCH_ENTRIES // (len(EPS_VALUES) * n * p), 1)
    for start in range(0, num_seeds, batch_size):
        size = min(batch_size, num_seeds - start)
        shift = rng.standard_normal((size, 1, p, 1), np.float32)
        shift *= DISTANCE / np.linalg.norm(shift, axis=2, keepdims=True)
        x = rng.standard_normal((size, 1, p, n), np.float32) + shift * is_outlier
        x, eps = x.reshape(-1, p, n), np.tile(EPS_VALUES, size)
        order = rng.permutation(n) if split else None
        estimates = np.stack([compute_filter_means(x, eps), compute_spectral_means(x, order)])
        errors.append((estimates**2).sum(axis=-1).reshape(2, size, -1))
    return np.concatenate(errors, axis=1)


def compute_filter_means(x, eps):
    """The filter. A member leaves the batch once its rows no longer change."""
    _, p, n = x.shape
    kept, _ = prune_rows(x)
    min_count = kept.sum(axis=1) - (2 * eps * n + 1e-9).astype(int)
    means, members = np.empty_like(x[..., 0]), np.arange(len(x))
    while len(members):
        means[members], z = center_rows(x, kept)
        count, sigma = kept.sum(axis=1), estimate_sigma(compute_norms(z), kept, p)
        projection = (compute_leading_eigenvectors(z @ z.mT) @ z)[:, 0] / sigma
        is_rejected = (projection**2).sum(axis=1) / count > (1 + (p**0.5 + 1) / count**0.5) ** 2
        remaining = kept.copy()
        if is_rejected.any():
            floor = np.maximum(min_count, count // 2 + 1)[is_rejected]
            remaining[is_rejected] = cut_tails(projection[is_rejected], kept[is_rejected], floor)
        is_active = (remaining != kept).any(axis=1)
        x, kept, min_count, members = (a[is_active] for a in (x, remaining, min_count, members))
    return means


def compute_leading_eigenvectors(matrix):
    """Of shape (members, 1, p), by repeated squaring, which is faster than a batched `eigh`."""
    members = np.arange(len(matrix))
    matrix = matrix / np.einsum("bii->b", matrix)[:, None, None]
    result = np.empty_like(matrix)
    for _ in range(MAX_SQUARINGS):
        matrix = matrix @ matrix
        trace = np.einsum("bii->b", matrix)
        matrix *= 1 / trace[:, None, None]
        result[members], is_active = matrix, trace <= 1 - SQUARING_TOLERANCE
        if not is_active.all():
            matrix, members = matrix[is_active], members[is_active]
        if not len(members):
            break
    index = np.einsum("bii->bi", result).argmax(axis=1)
    vector = np.take_along_axis(result, index[:, None, None], axis=1) @ result
    return vector / np.linalg.norm(vector, axis=2, keepdims=True)


def cut_tails(projection, kept, min_count):
    """The rows that remain once each side of the median has mean square 1, or `min_count` rows."""
    deviation = np.where(kept, projection - compute_medians(projection, kept), np.inf)
    magnitude = np.abs(deviation)
    remaining = magnitude <= np.take_along_axis(np.sort(magnitude), min_count[:, None] - 1, axis=1)
    for is_on_side in deviation <= 0, deviation >= 0:
        ordered = np.sort(np.where(is_on_side, magnitude, np.inf))
        count = (np.cumsum(ordered**2 - 1, axis=1) <= 0).sum(axis=1, keepdims=True)
        remaining |= is_on_side & (magnitude <= np.take_along_axis(ordered, count - 1, axis=1))
    return remaining & kept


def compute_spectral_means(x, order=None):
    """The spectral method. Given a permutation `order` of the rows, each stage has its own part."""
    size, p, n = x.shape
    is_near, sigma = prune_rows(x)
    stage_count = max(1, (p - 1).bit_length())
    location, basis = np.zeros((size, p, 1), x.dtype), np.eye(p, dtype=x.dtype)
    y, present = x, is_near
    for stage in range(stage_count):
        if order is not None:
            part = order[stage::stage_count]
            y, present = x.take(part, axis=2), is_near[:, part]
            y = basis.mT @ y if stage else y
        q, center = y.shape[1], compute_medians(y, present[:, None])
        if stage == stage_count - 1:
            location += basis @ center
            break
        kept = present & (compute_norms(y - center) <= sigma * compute_pruning_radius(n, q))
        mean, z = center_rows(y, kept)
        low, high = np.split(np.linalg.eigh(z @ z.mT)[1], [q // 2], axis=2)
        location += basis @ (low @ (low.mT @ mean[..., None]))
        basis = basis @ high
        if order is None:
            y = high.mT @ y
    return location[..., 0]


def prune_rows(x):
    """The mask of the rows near the coordinatewise median, and sigma."""
    _, p, n = x.shape
    everything = np.ones((1, n), bool)
    distance = compute_norms(x - compute_medians(x, everything[:, None]))
    sigma = estimate_sigma(distance, everything, p)
    return distance <= sigma * compute_pruning_radius(n, p), sigma


def center_rows(x, kept):
    """The mean of the rows `kept`, and the rows less that mean, which are 0 where not `kept`."""
    weights = kept.astype(x.dtype)
    mean = x @ weights[..., None] / weights.sum(axis=1)[:, None, None]
    z = x - mean
    if not kept.all():
        z *= weights[:, None]
    return mean[..., 0], z


def compute_medians(values, kept):
    """The medians of the entries `kept` along the last axis, which then has length 1."""
    ordered = np.sort(values if kept.all() else np.where(kept, values, np.inf))
    count = kept.sum(axis=-1, keepdims=True)
    low, high = (np.take_along_axis(ordered, i, axis=-1) for i in ((count - 1) // 2, count // 2))
    return (low + high) / 2


def compute_norms(z):
    return np.sqrt(np.einsum("bpn,bpn->bn", z, z))


def estimate_sigma(distance, kept, p):
    return compute_medians(distance, kept) / float(special.chdtri(p, 0.5)) ** 0.5


def compute_pruning_radius(n, p):
    return float(2 * np.sqrt(p) + np.sqrt(2 * np.log(100 * n)))
