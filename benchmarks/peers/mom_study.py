"""A study of MOM-LASSO in batched NumPy, and the same study for `study.run`.

The peer has the schedule, the average and the stopping rule of `rb.mom_lasso`, in float32. It omits
what these data do not need: missing rows, unequal column scales, selection counts and the refit.
The members of a batch share each partition, so that their block means are one matrix product.
"""

import itertools

import numpy as np

SHAPES = [(150, 8), (300, 400)]
EPS_VALUES = [0.0, 0.01, 0.02]
SIGNAL, OUTLIER_RESPONSE, RTOL, MAX_STEPS = 10.0, 1e4, 0.3, 20_000
NUM_WINDOWS = 8
# The designs of a batch have about this many entries, and at least this many seeds share the cost
# of each NumPy call.
BATCH_ENTRIES, MIN_BATCH_SEEDS = 600_000, 8


def choose_settings(n, p):
    """Return the sparsity, lam and the number of blocks."""
    return min(p // 2, 10), float(np.sqrt(2 * np.log(p) / n)), 2 * (n // 30) + 1


def build_study():
    """Return the sampler and the estimators for `study.run`."""
    import jaxrobust as rb
    from jaxrobust import contamination

    def draw_sample(key, n, p, eps):
        attack, sparsity = contamination.bad_both(OUTLIER_RESPONSE), choose_settings(n, p)[0]
        return contamination.regression(key, n, p, eps, attack, sparsity=sparsity, signal=SIGNAL)

    def fit_mom_lasso(x, y, key):
        return rb.mom_lasso(x, y, *choose_settings(*x.shape)[1:], key=key)

    return draw_sample, {"mom_lasso": fit_mom_lasso}


def run_numpy(n, p, num_seeds, seed):
    """Return the squared errors, of shape (1, num_seeds, len(EPS_VALUES))."""
    rng, errors = np.random.default_rng(seed), []
    sparsity, lam, num_blocks = choose_settings(n, p)
    batch_size = max(BATCH_ENTRIES // (len(EPS_VALUES) * n * p), MIN_BATCH_SEEDS)
    is_outlier = np.arange(n) < np.floor(n * np.array(EPS_VALUES))[:, None]
    for start in range(0, num_seeds, batch_size):
        size = min(batch_size, num_seeds - start)
        x, coef = rng.standard_normal((size, 1, n, p), np.float32), np.zeros((size, 1, p), "f")
        coef[..., :sparsity] = rng.choice([-SIGNAL, SIGNAL], (size, 1, sparsity))
        y = np.matvec(x, coef) + rng.standard_normal((size, 1, n), np.float32)
        x = np.where(is_outlier[..., None], 1, x).reshape(-1, n, p)
        y = np.where(is_outlier, OUTLIER_RESPONSE, y).reshape(-1, n)
        fitted = fit_batch(x, y, lam, num_blocks, rng).reshape(size, -1, p)
        errors.append(np.sum((fitted - coef) ** 2, axis=-1))
    return np.concatenate(errors)[None]


def fit_batch(x, y, lam, num_blocks, rng):
    """Return the coefficients of each data set, for `x` (batch, n, p) and `y` (batch, n)."""
    (size, n, p), x, x_scale, y, y_scale = x.shape, *_standardize(x.mT), *_standardize(y[:, None])
    # The intercept is the last column, and a last row of zeros pads the shorter blocks.
    design = np.zeros((size, n + 1, p + 1), np.float32)
    design[:, :n, :p], design[:, :n, p] = x.mT, 1
    y = np.pad(y[:, 0], ((0, 0), (0, 1)))
    lams = lam / (x_scale * y_scale)[:, None]
    max_lams = 2 / n * np.abs(np.vecmat(np.clip(y, -4, 4), design)[:, :p]).max(1, keepdims=True)
    t = _run_descent(design, y, lams, np.maximum(max_lams / lams, 1), num_blocks, rng)
    return t[:, :p] * (y_scale / x_scale)[:, None]


def _standardize(columns):
    """Center at the medians, and divide by the mean of the winsorised root mean squares."""
    middle = columns.shape[-1] // 2
    centered = columns - np.sort(columns)[..., middle, None]
    magnitudes = np.sort(np.abs(centered))
    clipped = np.minimum(magnitudes, 6 * magnitudes[..., middle, None])
    scale = np.sqrt(np.vecdot(clipped, clipped) / columns.shape[-1]).mean(axis=1)
    return centered / scale[:, None, None], scale


def _generate_partitions(n, num_blocks, rng):
    """Yield the rows of each block, padded with n, and the matrix that averages over them."""
    position = np.arange(-(-n // num_blocks) * num_blocks).reshape(-1, num_blocks).T
    weights = ((position < n) / (position < n).sum(axis=1, keepdims=True)).astype(np.float32)
    order, block = np.minimum(np.arange(position.size), n), np.arange(num_blocks)[:, None]
    while True:
        rng.shuffle(order[:n])
        table, averaging = order[position], np.zeros((n + 1, num_blocks), np.float32)
        averaging[table, block] = weights
        yield table, averaging


def _run_descent(design, y, lams, lam_factors, num_blocks, rng):
    """Return the averaged iterate. A member leaves the batch when it has converged."""
    size, n, dimension = len(design), y.shape[1] - 1, design.shape[2]
    relaxation_time = 3 * dimension * (num_blocks - 1) / n + 0.2
    warm_up_steps = (2 + 2 * relaxation_time) * (1 + float(np.log(lam_factors).mean()))
    min_steps = warm_up_steps + max(warm_up_steps, 20 * num_blocks + 5 * relaxation_time)
    thresholds = lams * (np.arange(dimension) < dimension - 1)
    row_gram = design @ design.mT if n / num_blocks < dimension else None
    z, dual = np.zeros((2, 2, size, dimension), np.float32)
    losses, partitions = np.stack([y * y, y * y]), _generate_partitions(n, num_blocks, rng)
    # For each window and member: the means of z, of the dual variable and of the loss.
    history = np.zeros((NUM_WINDOWS, size, 2 * dimension + 1), np.float32)
    lengths, result, active, step = np.zeros(NUM_WINDOWS), z[0].copy(), np.arange(size), 0
    while len(active):
        length, member = max(step // 11, 6), np.arange(len(active))
        z_sum, dual_sum, loss_sum = np.zeros_like(z[0]), np.zeros_like(z[0]), 0
        for index, player in itertools.product(range(step, step + length), (0, 1)):
            remaining = max(1 - index / warm_up_steps, 0)
            step_size = 0.5 / relaxation_time * (1 + 2 * remaining)
            table, averaging = next(partitions)
            means, opponent_means = losses[player] @ averaging, losses[1 - player] @ averaging
            # The factor ranks the blocks by loss if the players are equal.
            block = np.argsort(means * (1 + 1e-6) - opponent_means)[:, num_blocks // 2]
            loss = means[member, block]
            is_valid = loss <= 10 * np.sort(means)[:, num_blocks // 2]
            rows = table[block] + (n + 1) * member[:, None]
            x = design.reshape(-1, dimension).take(rows, axis=0)
            anchor = z[player] - step_size * dual[player]
            residuals = (y.take(rows) - np.matvec(x, anchor)) * is_valid[:, None]
            rho = n / num_blocks / (2 * step_size)
            if row_gram is None:
                change = _solve_regularized(x.mT @ x, rho, np.vecmat(residuals, x))
            else:
                gram = row_gram.take(rows[:, :, None] * (n + 1) + table[block][:, None])
                change = np.vecmat(_solve_regularized(gram, rho, residuals), x)
            v = z[player] + change
            limits = thresholds * (step_size * lam_factors**remaining if remaining else step_size)
            shrinkage = np.minimum(np.maximum(v, -limits), limits)
            np.subtract(v, shrinkage, out=z[player])
            np.divide(shrinkage, step_size, out=dual[player])
            np.square(y - np.matvec(design, anchor + change), out=losses[player])
            z_sum += z[player]
            dual_sum += dual[player]
            loss_sum += loss * is_valid
        step += length
        window = np.column_stack([z_sum, dual_sum, loss_sum]) / (2 * length)
        history, lengths = np.append(history[1:], [window], 0), np.append(lengths[1:], length)
        if step < min_steps:
            continue
        average = np.tensordot(lengths / lengths.sum(), history, 1)
        is_done = _has_converged(design, history, average[:, -1], num_blocks) | (step >= MAX_STEPS)
        v = average[:, :dimension] + average[:, dimension:-1] / 4
        result[active] = v - np.clip(v, -thresholds / 4, thresholds / 4)
        if is_done.any():
            active, design, y, thresholds, lam_factors = (
                array[~is_done] for array in (active, design, y, thresholds, lam_factors)
            )
            z, dual, losses, history = (array[:, ~is_done] for array in (z, dual, losses, history))
            row_gram = None if row_gram is None else row_gram[~is_done]
    return result


def _solve_regularized(gram, rho, right):
    gram.reshape(len(gram), -1)[:, :: gram.shape[1] + 1] += rho
    return np.linalg.solve(gram, right[..., None])[..., 0]


def _has_converged(design, history, variance, num_blocks):
    """Whether the halves of the average agree, to `RTOL` times the statistical error."""
    n, dimension = design.shape[1] - 1, design.shape[2]
    older, newer = np.split(history[..., :dimension], 2)
    change = (newer - older).mean(axis=0)
    distance = np.sum(np.matvec(design, change) ** 2, axis=1) / n
    distance += min(dimension / n, 1) * np.vecdot(change, change)
    rate = np.minimum((np.count_nonzero(newer[-1], axis=1) + num_blocks) / n, 1)
    return distance <= RTOL**2 * variance * rate
