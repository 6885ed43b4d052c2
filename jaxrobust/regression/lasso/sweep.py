"""Follows the Lasso path, and chooses a relaxed fit on it by generalised cross-validation.

The criterion is RSS / (n - df)^2. It needs no folds, so the choice does not depend on a random key.
The Lasso's df is the size k of its support. Least squares on that support also pays for having
searched for it, by the rate at which columns enter: df = k - dk / d log lam.

References:
    Mikkelsen and Hansen, *Degrees of freedom for piecewise Lipschitz estimators*,
    arXiv:1601.03524.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrobust._kernels.dispatch import reduce_together, select_at_maximum
from jaxrobust.regression.lasso.path import (
    LassoProblem,
    PathSegment,
    build_first_segment,
    follow_path,
)

# The fractions of the Lasso's shrinkage that are tried. 0 is least squares on its support.
SHRINKAGES = (0.0, 0.25, 0.5, 1.0)
# The ratio of consecutive values of lam.
GRID_RATIO = 0.85
# The grid starts this many grid steps above the first knot.
GRID_START_OFFSET = 1.5
# The grid ends at eps, or at this, where a cubic in calendar years has long been resolved.
MIN_LAM = 1e-12
# RSS is charged this many standard errors, which matters only if it has few degrees of freedom.
RSS_STANDARD_ERRORS = 2
# The rate of knots, -dk / d log lam, is that expected of noise columns plus this fraction of that
# observed. The observed rate alone is unbiased, but the minimiser would exploit its sampling error.
OBSERVED_RATE_WEIGHT = 0.5
# If the criterion last decreased at knot k, the path continues past k + 2 sqrt(k) plus this.
EARLY_STOP_EXTRA_KNOTS = 8
# The criterion can rise between the minimum for least squares and a lower one for the Lasso. So the
# path continues through a rise of this many noise variances, less the second value for each column
# added since the minimum.
MAX_RISE, MAX_RISE_DECAY = 20, 0.25
# It also continues while more columns have entered since the minimum than noise explains, by this
# many standard errors. A dense signal is then left.
COUNT_STANDARD_ERRORS = 3
# The path of at most this many columns is cheap, and is followed to its end.
MAX_COMPLETE_PATH_COLUMNS = 64
# Among at most this many columns, the search is not charged, which would drop weak slopes.
FEW_COLUMNS = 16


class RelaxedLassoFit(NamedTuple):
    """The fit with the smallest criterion.

    Attributes:
        beta: The coefficients.
        lam: The penalty that selected the support.
        shrinkage: The fraction of `lam` that is applied in the fit on that support.
        degrees_of_freedom: The estimated df.
        is_complete: False if the path reached the maximum number of knots.
    """

    beta: Array
    lam: Array
    shrinkage: Array
    degrees_of_freedom: Array
    is_complete: Array


class _SweepState(NamedTuple):
    """The path down to the grid point `lam`.

    Attributes:
        segment: The segment that holds `lam`.
        lam: The last grid point passed.
        window: At the last three grid points, the RSS of least squares on the support, what the
            Lasso adds to it, the support's size, and the number of knots passed.
        criterion: The smallest criterion at the grid point before `lam`.
        best: The criterion, lam, shrinkage, df, size and number of knots of the best fit so far.
            One array compiles to fewer kernels than six.
        beta: The coefficients of that fit.
        is_finished: Whether the early stopping rule is met.
    """

    segment: PathSegment
    lam: Array
    window: Array
    criterion: Array
    best: Array
    beta: Array
    is_finished: Array


def select_relaxed_fit(
    problem: LassoProblem,
    p: int,
    sample_size: Array,
    max_criterion: Array | float,
    is_preliminary: Array | bool,
) -> RelaxedLassoFit:
    """Follow the path until the criterion stops decreasing, and return its minimiser.

    Args:
        problem: The regression.
        p: The number of columns that are searched.
        sample_size: The effective number of rows, less 1 if an intercept was removed.
        max_criterion: The path does not stop before it has found a fit that is as good as this.
        is_preliminary: Whether to stop at any rise of the criterion, once noise columns can enter.
    """
    dtype = problem.y.dtype
    shrinkages = np.array(SHRINKAGES, dtype)

    # The criterion at `state.lam` is smoothed, so it needs the path down to the next grid point.
    def pass_grid_point(state: _SweepState) -> _SweepState:
        lam = GRID_RATIO * state.lam
        segment = follow_path(problem, state.segment, lam)
        rss, squared_slope = reduce_together(sums=list(segment.residuals**2))
        counts = segment.size.astype(dtype), segment.num_knots.astype(dtype)
        window = jnp.vstack([state.window[1:], jnp.stack([rss, lam**2 * squared_slope, *counts])])
        criteria, dof, noise_count = _compute_criteria(window, state.lam, sample_size, p)
        score, _, shrinkage, dof = select_at_maximum(-criteria, jnp.asarray(shrinkages), dof)
        candidate = jnp.stack([-score, state.lam, shrinkage, dof, *counts])
        has_decreased = -score < state.best[0]
        best = jnp.where(has_decreased, candidate, state.best)
        least_squares, slope = jnp.where(state.segment.signs != 0, state.segment.tableau, 0)
        beta = least_squares + shrinkage * state.lam * slope

        min_criterion, *_, best_size, best_knot = best
        is_past_best = counts[1] > best_knot + 2 * jnp.sqrt(best_knot) + EARLY_STOP_EXTRA_KNOTS
        max_rise = jnp.where(is_preliminary, 0, MAX_RISE - MAX_RISE_DECAY * (counts[0] - best_size))
        max_rise = jnp.maximum(max_rise, jnp.where(best_size == 0, _get_entry_cost(p), 0))
        recent_criterion = jnp.minimum(-score, state.criterion)
        has_risen = recent_criterion > min_criterion * (1 + max_rise / sample_size)
        # Bisquare weights favour the columns of an earlier fit, so they would exceed this count.
        max_count = noise_count + COUNT_STANDARD_ERRORS * jnp.sqrt(noise_count)
        is_noise = jnp.where(is_preliminary, noise_count > 1, window[1, 2] - best_size <= max_count)
        may_stop = is_noise & (min_criterion < max_criterion) & (p > MAX_COMPLETE_PATH_COLUMNS)
        return _SweepState(
            segment=segment,
            lam=lam,
            window=window,
            criterion=-score,
            best=best,
            beta=jnp.where(has_decreased, beta, state.beta),
            is_finished=may_stop & is_past_best & has_risen,
        )

    first = build_first_segment(problem)
    initial_state = _SweepState(
        segment=first,
        lam=first.knot / GRID_RATIO**GRID_START_OFFSET,
        window=jnp.asarray(np.array(3 * [[1, 0, 0, 0]], dtype)),
        criterion=jnp.asarray(np.inf, dtype),
        best=jnp.asarray(np.array([np.inf, 0, 0, 0, 0, 0], dtype)),
        beta=jnp.zeros_like(first.signs),
        is_finished=jnp.array(False),
    )
    min_lam = max(float(jnp.finfo(dtype).eps), MIN_LAM)
    state = lax.while_loop(
        lambda state: ~state.is_finished & (state.lam > min_lam), pass_grid_point, initial_state
    )
    _, lam, shrinkage, dof, *_ = state.best
    is_complete = state.segment.num_knots < problem.max_knots
    return RelaxedLassoFit(state.beta, lam, shrinkage, dof, is_complete)


def compute_criterion(rss: Array, residual_dof: Array) -> Array:
    """RSS / (n - df)^2, raised by its sampling error. It is infinite for a saturated fit."""
    criterion = rss * jnp.exp(RSS_STANDARD_ERRORS * jnp.sqrt(2 / residual_dof)) / residual_dof**2
    return jnp.where(residual_dof > 1 / 2, criterion, jnp.inf)


def _get_entry_cost(p: int) -> float:
    """The extra cost of a fit over the intercept alone, in noise variances.

    The best of p columns of noise reduces RSS by up to 2 log p, and its df pays for 2 of that.
    """
    return 2 * (math.log(p) - 1) if p > FEW_COLUMNS else 0


def _compute_criteria(window: Array, lam: Array, sample_size: Array, p: int) -> tuple[Array, ...]:
    """The criterion and df of each shrinkage, and the expected number of noise columns, at `lam`.

    `lam` is the middle of `window`, over which RSS and the size are smoothed, as the size's
    derivative must be.
    """
    shrinkages = np.array(SHRINKAGES, lam.dtype)
    above, middle, below = window
    rss, squared_bias, size, _ = (above + 2 * middle + below) / 4
    observed_rate = jnp.maximum(below[2] - above[2], 0) / (-2 * math.log(GRID_RATIO))
    # A column of noise enters when its Gaussian correlation exceeds z standard deviations.
    z = lam * jnp.sqrt(sample_size / (rss + squared_bias))
    densities = jnp.where(z < jnp.inf, math.sqrt(2 / math.pi) * z * jnp.exp(-(z**2) / 2), 0)
    # Correlated columns offer fewer independent chances than that, as the observed rate then shows.
    noise_rate = jnp.minimum((p - size) * densities, 2 * (observed_rate + math.log(p)))
    search_dof = (noise_rate + OBSERVED_RATE_WEIGHT * observed_rate) * (p > FEW_COLUMNS)
    dof = size + (1 - shrinkages) * search_dof
    criteria = compute_criterion(rss + shrinkages**2 * squared_bias, sample_size - dof)
    # A relaxed fit pays again, since the rate misses a search among nearly equal columns.
    entry_costs = (2 - shrinkages) * jnp.minimum(size, 1) * _get_entry_cost(p)
    return criteria * (1 + entry_costs / sample_size), dof, (p - size) * densities / z**2
