"""The two stages of `learning.logistic_regression` in NumPy, for two classes and complete rows."""

import numpy as np
from scipy import special

BLOCK_SIZE, MAX_BLOCKS, MAX_BATCH_SIZE, NUM_STAGE_STEPS = 4, 63, 1024, 1000


def fit_logistic(x, y):
    """Return the coefficients. The first stage omits the skip rule, since gradients are clipped."""
    rng, (n, p) = np.random.default_rng(0), x.shape
    center = np.median(x, axis=0)
    scale = 1.4826 * np.median(np.abs(x - center), axis=0)
    z = (x - center) / scale
    norms, signs = np.sqrt(np.vecdot(z, z)), (2 * y - 1).astype(x.dtype)
    # With the signs in the rows, each logit is that of the row's own class.
    design = np.column_stack([z, np.ones_like(signs)]) * signs[:, None]
    penalties = (np.arange(p + 1) < p).astype(x.dtype) / n

    num_blocks = min(n // BLOCK_SIZE | 1, MAX_BLOCKS)
    tables = rng.integers(n, size=(NUM_STAGE_STEPS, num_blocks, BLOCK_SIZE))

    def compute_median_gradient(step, point):
        rows = design.take(tables[step].ravel(), axis=0)
        probabilities = special.expit(rows @ point).reshape(-1, BLOCK_SIZE)
        block = probabilities.prod(axis=1).argpartition(num_blocks // 2)[num_blocks // 2]
        errors = (probabilities[block] - 1) / BLOCK_SIZE
        return errors @ rows[block * BLOCK_SIZE : (block + 1) * BLOCK_SIZE]

    start = _run_adam(compute_median_gradient, np.zeros_like(penalties), penalties)

    radius, size = np.quantile(norms, 0.75), min(n, MAX_BATCH_SIZE)
    early_weights = np.where(norms > radius, 0.05 * radius / norms, 1)
    frequencies = np.where(y, y.mean(), 1 - y.mean())
    min_probabilities = np.where(norms > radius, 0.02 * frequencies, 0)
    order = np.resize(rng.permutation(n), n + size)
    design, early_weights, min_probabilities = (
        array[order] for array in (design, early_weights, min_probabilities)
    )

    def compute_divergence_gradient(step, point):
        batch = slice(step * size % n, step * size % n + size)
        with np.errstate(over="ignore"):
            own = 1 / (1 + np.exp(design[batch] @ -point))
        other, is_early = 1 - own, 4 * step < NUM_STAGE_STEPS
        weights = early_weights[batch] if is_early else own >= min_probabilities[batch]
        errors = weights * other * (np.sqrt(own) * other + own * np.sqrt(other))
        return errors @ design[batch] * (-(2**0.5) / size)

    return _run_adam(compute_divergence_gradient, start, penalties)[:p] / scale


def _run_adam(compute_gradient, point, penalties):
    """Return the mean of the second half of the iterates."""
    first_moment, second_moment, total = np.zeros((3, len(point)), point.dtype)
    for step in range(NUM_STAGE_STEPS):
        gradient = compute_gradient(step, point) + penalties * point
        gradient /= max(float(gradient @ gradient) ** 0.5, 1)
        first_moment += 0.1 * (gradient - first_moment)
        second_moment += 0.001 * (gradient * gradient - second_moment)
        rate = 0.1 * (1 - step / NUM_STAGE_STEPS) / (1 - 0.9 ** (step + 1))
        divisor = np.sqrt(second_moment / (1 - 0.999 ** (step + 1))) + 1e-8
        point = point - rate * first_moment / divisor
        if 2 * step >= NUM_STAGE_STEPS:
            total += point
    return total / (NUM_STAGE_STEPS // 2)
