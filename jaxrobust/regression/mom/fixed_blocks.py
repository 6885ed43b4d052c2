"""Refines and checks a fit on fixed blocks, where C(f) = sup_g T(g, f) is a fixed function.

The players use only the median block, so both can converge to that block's own fit, while another
point has a smaller loss on most blocks. With few coefficients, a direct search corrects that. With
many, an accurate opponent can at least detect it.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrobust._core import quantiles
from jaxrobust._core.partitions import PartitionSequence
from jaxrobust._core.types import Scalar
from jaxrobust.regression.mom.objective import Objective, compute_resolution

# `POOL_SIZE` points cover a ball in up to this many dimensions.
MAX_SEARCH_COEFFICIENTS = 3
NUM_BEST_CANDIDATES, NUM_PERTURBATIONS = 12, 6
NUM_CANDIDATES = NUM_BEST_CANDIDATES * NUM_PERTURBATIONS
POOL_SIZE = NUM_CANDIDATES * (1 + 2 * NUM_PERTURBATIONS)
# Of each point's perturbations, the one with this index does not cross zero in any coordinate.
SPARSE_PERTURBATION_INDEX = 3
# The radius of the first round, in statistical errors of MOM, and each round's fraction of it.
INITIAL_RADIUS, RELATIVE_RADII = 3, np.geomspace(1, 0.01, 32)
# The square roots of these are the increments of a Kronecker sequence.
KRONECKER_PRIMES = (2, 3, 5, 7, 11)


def search_minmax(objective: Objective, blocks: PartitionSequence, lam: Scalar, t: Array) -> Array:
    """The minmax over pools of candidates and opponents of decreasing radius, starting from t.

    A round's pool holds perturbations of the best candidates, of the best response to each
    candidate, and of local maximisers. Each of those ascends T(g, best candidate) independently,
    so that a local maximum stays in the pool while another one is higher.
    """
    x, residuals = objective.problem.design, objective.problem.compute_residuals(t)
    p = x.shape[1]
    # A block's loss is quadratic in t, so the block's moments determine it.
    products = (x[:, :, None] * x[:, None, :]).reshape(len(x), -1)
    moments = jnp.column_stack([residuals**2, -2 * residuals[:, None] * x, products])
    moments = blocks.compute_means(moments, blocks.compute_labels(0))
    variance = quantiles.compute_median(moments[0])
    radius = INITIAL_RADIUS * jnp.sqrt(
        variance * (blocks.nonempty_block_count + p) / blocks.row_count
    )
    # This makes the radius a distance between predictions.
    metric = (
        jnp.eye(p, dtype=x.dtype) if objective.decorrelation is None else objective.decorrelation
    )

    pool_index = np.arange(POOL_SIZE)
    is_sparse = pool_index % NUM_PERTURBATIONS == SPARSE_PERTURBATION_INDEX
    local_groups = pool_index[-NUM_CANDIDATES * NUM_PERTURBATIONS :].reshape(-1, NUM_PERTURBATIONS)

    def compute_block_objectives(point: Array) -> Array:
        """Each block's penalised loss at `point`, minus its loss at t."""
        change = point - t
        monomials = jnp.append(change, jnp.outer(change, change))
        return monomials @ moments[1:] + objective.compute_penalty(point, lam)

    def run_round(points: Array, offsets: Array) -> tuple[Array, None]:
        centers = jnp.repeat(points, NUM_PERTURBATIONS, axis=0)
        pool = centers + radius * offsets @ metric.T
        # A sparse minmax has exact zeros. The prox at step 0 projects on any constraint.
        pool = jnp.where(is_sparse[:, None] & (pool * centers <= 0), 0, pool)
        pool = jax.vmap(objective.apply_prox, (0, None))(pool, jnp.zeros_like(t[:-1]))
        losses = jax.vmap(compute_block_objectives)(pool)
        tests = lax.map(lambda row: quantiles.compute_median(row - losses), losses[:NUM_CANDIDATES])
        best_candidates = tests.max(axis=1).argsort()[:NUM_BEST_CANDIDATES]
        best_responses = tests.argmax(axis=1)
        local_maxima = local_groups[:, 0] + tests[best_candidates[0], local_groups].argmax(axis=1)
        return pool[jnp.concatenate([best_candidates, best_responses, local_maxima])], None

    initial_points = jnp.tile(t, (POOL_SIZE // NUM_PERTURBATIONS, 1))
    points, _ = lax.scan(run_round, initial_points, jnp.asarray(_build_offsets(p), x.dtype))
    return points[0]


def _build_offsets(p: int) -> np.ndarray:
    """The perturbations of each round: a Kronecker sequence, made denser near zero."""
    num_rounds = len(RELATIVE_RADII)
    index = np.arange(num_rounds * POOL_SIZE).reshape(num_rounds, -1, 1)
    uniform = index * np.sqrt(KRONECKER_PRIMES[: p + 1]) % 1
    offsets = (2 * uniform[..., 1:] - 1) * uniform[..., :1] * RELATIVE_RADII[:, None, None]
    # Each point stays in the pool, except in the first round, where all points are equal.
    offsets[:, 0] = offsets[1:, ::NUM_PERTURBATIONS] = 0
    return offsets


def is_minmax_refuted(
    objective: Objective, blocks: PartitionSequence, lam: Scalar, t: Array, opponent: Array
) -> Array:
    """Whether a lower bound on C(t) exceeds an upper bound on C(`opponent`).

    C(t) is at least T(opponent, t). Losses are non-negative, so C(opponent) is at most the
    opponent's MOM loss plus its penalty, provided that the penalty is smallest at zero.
    """
    problem, points = objective.problem, jnp.stack([t, opponent, jnp.zeros_like(t)])
    squares = (problem.y - points[:2] @ problem.design.T).T ** 2
    losses, opponent_losses = blocks.compute_means(squares, blocks.compute_labels(0))
    increment, opponent_loss = quantiles.compute_median(
        jnp.stack([losses - opponent_losses, opponent_losses])
    )
    penalty, opponent_penalty, min_penalty = jax.vmap(objective.compute_penalty, (0, None))(
        points, lam
    )
    lower_bound = increment + penalty - opponent_penalty
    upper_bound = opponent_loss + opponent_penalty - min_penalty
    return lower_bound > upper_bound + compute_resolution(t)
