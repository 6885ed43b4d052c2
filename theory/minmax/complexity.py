"""The radii r_Q and r_M of Definition 3.3, and the sparsity equation of Definition 3.7."""

from dataclasses import dataclass

import numpy as np

from theory._arguments import (
    FloatArray,
    Values,
    check_arguments,
    check_at_most,
    check_choice,
    check_scalar,
)
from theory._numerics import ROUNDING_RTOL, divide_or_inf
from theory.bound import Kind
from theory.minmax.constants import MinmaxConstants, minmax_mom_constants
from theory.minmax.designs import Design, gaussian_design
from theory.minmax.widths import (
    PENALTIES,
    WidthTable,
    build_gaussian_width,
    penalty_weights,
    simulate_width,
)


@dataclass(frozen=True)
class Complexity:
    r"""Upper bounds on the radii of one problem, as functions of the penalty radius $\rho$.

    Over a set J of rows, the Rademacher complexity of $\{\|h\| \le \rho, \|h\|_2 \le r\}$ is
    $\sqrt{|J|}\,r\,W(\rho/r)$, for a width W. The worst J has N/2 rows.

    Attributes:
        n: The number of rows, N.
        constants: The theorem's constants.
        quadratic: The width of the design.
        multiplier: The width of the design times the noise.
        a_star: The sparsity equation holds once $\rho/r(\rho)$ reaches this. For s nonzero
            coefficients it is $10 \sqrt{b_1^2 + \dots + b_s^2}$, and without a penalty infinite.
        a_max: The ratio at which the penalty's ball holds the whole $L^2$ ball, or `a_star`.
        kind: "explicit", or "empirical" if the widths or the design's constants are estimates.

    References:
        Zouhir and Durand (2022), *Introduction to robust estimation*, Definitions 3.3 and 3.7.
    """

    n: FloatArray
    constants: MinmaxConstants
    quadratic: WidthTable
    multiplier: WidthTable
    a_star: float
    a_max: float
    kind: Kind

    @property
    def a_q(self) -> FloatArray:
        r"""$\rho/r_Q(\rho)$, which is the same for all $\rho$."""
        return self.quadratic.invert_width(self.constants.gamma_q * np.sqrt(self.n / 2))

    @property
    def _multiplier_slope(self) -> FloatArray:
        return self.constants.gamma_m * np.sqrt(self.n / 2)

    def r_q(self, rho: Values = np.inf) -> FloatArray:
        r"""$r_Q(\rho)$. Without a penalty it is 0 or infinite."""
        return _compute_radius(check_arguments(rho=rho)[0], self.a_q)

    def r_m(self, rho: Values = np.inf) -> FloatArray:
        r"""$r_M(\rho)$."""
        return self.multiplier.solve_fixed_point(
            check_arguments(rho=rho)[0], self._multiplier_slope
        )

    def r(self, rho: Values = np.inf) -> FloatArray:
        r"""$r(\rho) = \max(r_Q, r_M, \rho/a_{max})$.

        $r_M$ stops growing, so without the last term $\rho_K$ need not exist.
        """
        return np.maximum(
            self.r_m(rho),
            _compute_radius(check_arguments(rho=rho)[0], np.minimum(self.a_q, self.a_max)),
        )

    def rho(self, r: Values) -> FloatArray:
        r"""The largest $\rho$ with $r(\rho) \le r$."""
        (r,) = check_arguments(r=r)
        a_m = self.multiplier.invert_width(self._multiplier_slope * r)
        return r * np.minimum(np.minimum(self.a_q, self.a_max), a_m)

    def sparsity_gap(self, rho: Values) -> FloatArray:
        r"""A lower bound on $\Delta(\rho)/\rho$; the sparsity equation requires 4/5.

        A subgradient at the true coefficients gives $z(h) \ge \rho - r(\rho) a^*/5$.
        """
        return 1 - divide_or_inf(self.a_star * self.r(rho), 5 * check_arguments(rho=rho)[0])

    @property
    def r_star(self) -> FloatArray:
        r"""$r(\rho^*)$ at the least solution $\rho^* = a^* r^*$, which needs N >= `least_n`."""
        return self.multiplier(self.a_star) / self._multiplier_slope

    @property
    def least_n(self) -> float:
        """The least N at which the sparsity equation has that solution, or r_Q is finite."""
        half_n = (self.quadratic(self.a_star) / self.constants.gamma_q) ** 2
        return float(np.ceil(2 * half_n * (1 - ROUNDING_RTOL)))


def minmax_mom_complexity(
    n: Values,
    p: int,
    penalty: str | None = None,
    sparsity: int | None = None,
    design: Design | None = None,
    *,
    num_draws: int = 64,
    seed: int = 0,
) -> Complexity:
    """r_Q, r_M and the sparsity equation for a linear regression.

    Args:
        n: The number of rows, N.
        p: The number of columns.
        penalty: None, "l1" or "slope".
        sparsity: The number of nonzero coefficients; by default all.
        design: By default Gaussian, with unit noise. An `empirical_design` is simulated.
        num_draws: The number of draws for a simulated width.
        seed: The seed of those draws.

    References:
        Zouhir and Durand (2022), *Introduction to robust estimation*, Definitions 3.3 and 3.7.

    Examples:
        >>> radii = theory.minmax_mom_complexity(1e7, 10)
        >>> print(radii.r_q(), radii.r_m().round(4))
        0.0 13.3121
    """
    check_choice("penalty", penalty, PENALTIES)
    n, p = np.asarray(check_arguments(n=n)[0]), int(check_scalar("p", p))
    sparsity = p if sparsity is None else int(check_scalar("sparsity", sparsity))
    check_at_most("sparsity", sparsity, "p", p)
    design, num_draws = design or gaussian_design(), int(check_scalar("num_draws", num_draws))
    constants = minmax_mom_constants(
        design.theta_0, design.theta_r0, design.theta_m, penalised=penalty is not None
    )
    if design.rows is None:
        table, least_scale = build_gaussian_width(p, penalty, num_draws, seed), 1.0
        widths = [
            _scale_gaussian_width(table, design, p, s) for s in (design.theta_r0, design.theta_m)
        ]
    else:
        if design.rows.shape[1] != p:
            raise ValueError(f"The design has {design.rows.shape[1]} columns, but p={p}.")
        widths, least_scale = _simulate_widths(
            design.rows, design.residuals, check_scalar("n", n), penalty, num_draws, seed
        )
    a_star = a_max = np.inf
    if penalty is not None:
        weights = penalty_weights(p, penalty) / least_scale
        a_star = 10 * float(np.linalg.norm(weights[:sparsity]))
        a_max = max(a_star, float(np.linalg.norm(weights)))
    is_simulated = penalty == "slope" and design.width_factor < np.inf
    kind = "empirical" if is_simulated else design.kind
    return Complexity(n, constants, widths[0], widths[1], a_star, a_max, kind)


def _compute_radius(rho: FloatArray, a: FloatArray) -> FloatArray:
    """Return rho / a. It is 0 where `a` is infinite, even if `rho` is."""
    return np.where(a == np.inf, 0.0, divide_or_inf(rho, np.where(a == np.inf, 1, a)))[()]


def _scale_gaussian_width(gaussian: WidthTable, design: Design, p: int, scale: float) -> WidthTable:
    """Bound a design's width by the Gaussian one, and by sqrt(p) for identity covariance."""
    factor = design.width_factor
    max_width = min(factor * gaussian.distance[0], np.sqrt(p))
    if factor == np.inf:
        return WidthTable(np.zeros(1), np.array([scale * max_width]))
    return WidthTable(
        scale * factor * gaussian.u, scale * np.r_[max_width, factor * gaussian.distance[1:]]
    )


def _simulate_widths(
    x: FloatArray,
    residuals: FloatArray | None,
    n: float,
    penalty: str | None,
    num_draws: int,
    seed: int,
) -> tuple[list[WidthTable], float]:
    """Return both widths for N/2 rows drawn from `x`, and the least standard deviation of `x`."""
    rng, half_n = np.random.default_rng(seed), int(np.ceil(n / 2))
    # Counting how often each row is drawn with each sign makes the cost independent of N.
    counts = rng.multinomial(half_n, np.full(len(x), 1 / len(x)), size=num_draws)
    signs = (2 * rng.binomial(counts, 0.5) - counts) / np.sqrt(half_n)
    _, scales, principal_axes = np.linalg.svd(x / np.sqrt(len(x)), full_matrices=False)
    widths = []
    for sums in (signs @ x, (signs * np.asarray(residuals)) @ x):
        # The L2(P) ball lies in the Euclidean ball of radius 1 / (least scale).
        u, distance = simulate_width(sums, penalty)
        unpenalised_width = np.linalg.norm(sums @ principal_axes.T / scales, axis=1).mean()
        widths.append(WidthTable(u, np.r_[unpenalised_width, distance[1:] / scales[-1]]))
    return widths, float(scales[-1])
