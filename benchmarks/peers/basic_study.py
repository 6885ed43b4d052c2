"""A study of the median, the trimmed mean and the geometric median, and the same in batched NumPy.

The data are float32 Gaussian rows, of which a fraction eps is shifted by `SHIFT` in every column.
The NumPy code stores a batch with the shape (members, p, n), so that `np.sort` reads contiguous
values. As in a study, the values of eps share a seed's draws, and the estimators share no work.
"""

import functools

import numpy as np

SHAPES = [(150, 8), (230, 14), (900, 55), (1500, 80)]
EPS_VALUES = [0.0, 0.05, 0.1, 0.15, 0.2]
SHIFT, TRIM_FRACTION = 3.0, 0.25
# The entries of one batch, which then stays in the cache.
BATCH_ENTRIES = 100_000
# The defaults of `geometric_median` in float32.
RTOL, MAX_STEPS = 1e-6, 500


def build_study():
    """Return the sampler and the estimators for `study.run`."""
    import jaxrobust as rb
    from jaxrobust import contamination

    def draw_sample(key, n, p, eps):
        return contamination.parameter(key, n, p, eps, contamination.shift_coordinates(SHIFT))

    return draw_sample, {
        "median": rb.median,
        "trimmed_mean": functools.partial(rb.trimmed_mean, alpha=TRIM_FRACTION, fractional=False),
        "geometric_median": rb.geometric_median,
    }


def run_numpy(n, p, num_seeds, seed):
    """Return the squared errors, of shape (3, num_seeds, len(EPS_VALUES))."""
    rng = np.random.default_rng(seed)
    outlier_counts = np.floor(np.multiply(EPS_VALUES, n) + 1e-9)
    offsets = np.where(np.arange(n) < outlier_counts[:, None, None], np.float32(SHIFT), 0)
    batch_size = max(BATCH_ENTRIES // (len(EPS_VALUES) * n * p), 1)
    estimators = compute_medians, compute_trimmed_means, compute_geometric_medians
    errors = np.empty((len(estimators), num_seeds, len(EPS_VALUES)), np.float32)
    for seeds in np.array_split(np.arange(num_seeds), -(-num_seeds // batch_size)):
        x = (rng.standard_normal((len(seeds), 1, p, n), np.float32) + offsets).reshape(-1, p, n)
        for index, estimator in enumerate(estimators):
            estimates = estimator(x)
            errors[index, seeds] = np.vecdot(estimates, estimates).reshape(len(seeds), -1)
    return errors


def compute_medians(x):
    n, ordered = x.shape[-1], np.sort(x)
    return (ordered[..., (n - 1) // 2] + ordered[..., n // 2]) / 2


def compute_trimmed_means(x):
    trim_count = int(TRIM_FRACTION * x.shape[-1])
    return np.sort(x)[..., trim_count : x.shape[-1] - trim_count].mean(axis=-1)


def compute_geometric_medians(x):
    """Weiszfeld's steps from the mean, until each is below `RTOL` times a typical row's norm."""
    location, tolerance = x.mean(axis=-1), RTOL * x.shape[1] ** 0.5
    for _ in range(MAX_STEPS):
        differences = x - location[..., None]
        weights = np.einsum("mpn,mpn->mn", differences, differences) ** -0.5
        step = np.matvec(differences, weights) / weights.sum(axis=-1, keepdims=True)
        location += step
        if np.vecdot(step, step).max() <= tolerance**2:
            break
    return location
