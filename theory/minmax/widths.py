r"""Widths of the set $\{v: \|v\| \le a, |v| \le 1\}$, for the penalty norm $\|\cdot\|$.

By duality, the largest $\langle g, v \rangle$ on it is $\min_{u \ge 0} [a u + D(u)]$, where D(u)
is the distance from g to u times the dual ball. Every u gives an upper bound, so a table of the
mean of D on a grid of u bounds the mean width, and can be inverted in closed form.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize
from scipy.special import gammaln, ndtr

from theory._arguments import FloatArray, Values, check_arguments, check_choice, check_scalar
from theory._numerics import ROUNDING_RTOL, compute_normal_density

PENALTIES = (None, "l1", "slope")
# The values of u in the l1 table, which has a closed form. D(u) is negligible beyond the last.
_L1_GRID = np.linspace(0, 12, 12001)
# The number of values of u in a simulated table.
_SIMULATED_GRID_SIZE = 96
# The tolerance on u in `support_function`, relative to the dual norm of g.
_MINIMIZER_RTOL = 1e-10


class WidthTable(NamedTuple):
    """The function W(a) = min(a u + distance) over a table. Its first u is 0."""

    u: np.ndarray
    distance: np.ndarray

    def __call__(self, a: FloatArray | float) -> FloatArray:
        linear_bound = (np.asarray(a)[..., None] * self.u[1:] + self.distance[1:]).min(
            -1, initial=np.inf
        )
        return np.minimum(self.distance[0], linear_bound)

    def invert_width(self, level: FloatArray) -> FloatArray:
        """Return the largest a with W(a) <= level."""
        a = ((np.asarray(level)[..., None] - self.distance[1:]) / self.u[1:]).max(-1, initial=0)
        return np.where(self.distance[0] <= level * (1 + ROUNDING_RTOL), np.inf, a)[()]

    def solve_fixed_point(self, rho: FloatArray, slope: FloatArray) -> FloatArray:
        """Return the r with W(rho / r) = slope r. Each line of the table gives a quadratic in r."""
        rho, slope = np.asarray(rho)[..., None], np.asarray(slope)[..., None]
        d = self.distance[1:]
        roots = (d + np.sqrt(d**2 + 4 * slope * rho * self.u[1:])) / (2 * slope)
        return np.minimum(self.distance[0] / slope[..., 0], roots.min(-1, initial=np.inf))


def penalty_weights(p: int, penalty: str) -> np.ndarray:
    r"""The weights b of the norm $\sum_j b_j |t|_{(j)}$: 1, or SLOPE's $\sqrt{\ln(ep/j)}$."""
    check_choice("penalty", penalty, PENALTIES[1:])
    p = int(check_scalar("p", p))
    return np.ones(p) if penalty == "l1" else np.sqrt(1 + np.log(p / np.arange(1, p + 1)))


def support_function(g: Values, a: float, penalty: str | None = "l1") -> float:
    r"""$\sup \{\langle g, v \rangle: \|v\| \le a, |v| \le 1\}$, for one vector g.

    Examples:
        >>> print(round(theory.support_function([3, -2, 1, 0.5], 1.5), 6))  # 3 + 1 / sqrt(2)
        3.707107
    """
    check_choice("penalty", penalty, PENALTIES)
    magnitudes, a = np.sort(np.abs(np.ravel(check_arguments(g=g)[0])))[::-1], check_scalar("a", a)
    length = float(np.linalg.norm(magnitudes))
    if penalty is None or a == np.inf or length == 0:
        return length
    weights = penalty_weights(len(magnitudes), penalty)
    dual_norm = np.max(np.cumsum(magnitudes) / np.cumsum(weights))
    minimum: Any = optimize.minimize_scalar(
        lambda u: a * u + _compute_dual_distance(magnitudes, u * weights),
        bounds=(0, dual_norm),
        options={"xatol": _MINIMIZER_RTOL * dual_norm},
    )
    return float(min(minimum.fun, length, a * dual_norm))


def gaussian_width(
    a: Values, p: int, penalty: str | None = "l1", *, num_draws: int = 64, seed: int = 0
) -> FloatArray:
    r"""An upper bound on the mean of `support_function` for $g \sim N(0, I_p)$.

    Without a penalty it is exact: $\sqrt 2\,\Gamma((p + 1)/2)/\Gamma(p/2)$. For $\ell_1$ it is
    $\min_u [a u + \sqrt{p \psi(u)}]$, with $\psi(u) = E(|G| - u)_+^2$. For SLOPE the mean of D(u)
    is simulated, with a standard error below $1/\sqrt{\mathrm{draws}}$.

    Examples:
        >>> print(theory.gaussian_width(3, 100).round(4))
        6.6257
    """
    (a,) = check_arguments(a=a)
    draws = int(check_scalar("num_draws", num_draws))
    return build_gaussian_width(int(check_scalar("p", p)), penalty, draws, seed)(a)


def rademacher_complexity(
    x: Values,
    rho: float,
    r: float,
    penalty: str | None = "l1",
    residuals: Values | None = None,
    *,
    num_draws: int = 200,
    seed: int = 0,
) -> float:
    r"""$E \sup |\sum_i e_i \zeta_i \langle x_i, v \rangle|$ over $\|v\| \le \rho$, $|v| \le r$.

    The mean is over simulated signs e, with the rows `x` fixed. $\zeta$ is `residuals`, for the
    multiplier process; by default it is 1, for the quadratic one.

    References:
        Zouhir and Durand (2022), *Introduction to robust estimation*, Definition 3.3.
    """
    (x,) = check_arguments(x=x)
    (noise,) = check_arguments(
        residuals=np.ones(np.shape(x)[:1]) if residuals is None else residuals
    )
    if x.ndim != 2 or noise.shape != x.shape[:1]:
        raise ValueError(f"x must have shape (n, p), with n residuals: {x.shape}, {noise.shape}.")
    shape = (int(check_scalar("num_draws", num_draws)), len(x))
    sums = (np.random.default_rng(seed).choice([-1, 1], shape) * np.asarray(noise)) @ np.asarray(x)
    a = check_scalar("rho", rho) / check_scalar("r", r)
    return r * float(np.mean([support_function(g, a, penalty) for g in sums]))


@functools.lru_cache(maxsize=32)
def build_gaussian_width(p: int, penalty: str | None, num_draws: int, seed: int) -> WidthTable:
    check_choice("penalty", penalty, PENALTIES)
    length = np.sqrt(2) * np.exp(gammaln((p + 1) / 2) - gammaln(p / 2))
    if penalty is None:
        u, distance = np.zeros(1), np.zeros(1)
    elif penalty == "l1":
        u = _L1_GRID
        distance = np.sqrt(2 * p * ((1 + u**2) * ndtr(-u) - u * compute_normal_density(u)))
    else:
        u, distance = simulate_width(
            np.random.default_rng(seed).normal(size=(num_draws, p)), penalty
        )
    return WidthTable(u, np.concatenate([[length], distance[1:]]))


def simulate_width(draws: np.ndarray, penalty: str | None) -> WidthTable:
    """Return the table of D(u), averaged over the rows of `draws`."""
    if penalty is None:
        return WidthTable(np.zeros(1), np.linalg.norm(draws, axis=1).mean(keepdims=True))
    magnitudes = np.sort(np.abs(draws), axis=1)[:, ::-1]
    weights = penalty_weights(draws.shape[1], penalty)
    u = np.linspace(
        0, np.max(np.cumsum(magnitudes, axis=1) / np.cumsum(weights)), _SIMULATED_GRID_SIZE
    )
    return WidthTable(
        u,
        np.array(
            [np.mean([_compute_dual_distance(g, t * weights) for g in magnitudes]) for t in u]
        ),
    )


def _compute_dual_distance(magnitudes: np.ndarray, thresholds: np.ndarray) -> float:
    """Return D: the length of a sorted norm's prox, at a vector of decreasing `magnitudes`."""
    fitted = optimize.isotonic_regression(magnitudes - thresholds, increasing=False).x
    return float(np.linalg.norm(np.maximum(fitted, 0)))
