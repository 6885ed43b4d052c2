"""Theorems 3.4 and 5.1, and the theorem without a penalty, for a linear regression."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from theory._arguments import (
    BoolArray,
    FloatArray,
    Values,
    broadcast_arguments,
    check_choice,
    check_scalar,
)
from theory._numerics import ROUNDING_RTOL, divide_or_inf
from theory.bound import Bound, format_values, make_bound
from theory.minmax.complexity import Complexity, minmax_mom_complexity
from theory.minmax.constants import DECAY
from theory.minmax.designs import Design

# Each theorem fails with probability at most factor * exp(-decay K). The proof of Theorem 5.1 is
# a union bound over J >= K, so its factor is a geometric sum.
_FAILURE_CONSTANTS = {
    "unpenalised": (2, DECAY),
    "3.4": (4, DECAY),
    "5.1 stated": (4, 1 / 2304),
    "5.1 proved": (4 / -np.expm1(-DECAY), DECAY),
}
# The largest probability below 1 with four significant digits.
_MAX_PRINTED_PROBABILITY = 0.9999


@dataclass(frozen=True)
class MinmaxGuarantee:
    r"""A theorem's bounds for one problem, and the status of its hypotheses.

    Attributes:
        theorem: "unpenalised", "3.4", "5.1 stated" or "5.1 proved".
        l2_error: The bound $r(2\rho_K)$ on $\|\hat f - f^*\|_{L^2(P)}$; $r_K$ without a penalty.
        penalty_error: The bound $2\rho_K$ in the penalty's norm; infinite without one.
        excess_risk: The bound on $R(\hat f) - R(f^*)$.
        hypotheses: Whether each one holds, by name.
        least_n: The least N at which all can hold, with K raised if it is too small. It
            makes no use of `coef_norm`.
        num_blocks: K.
        min_blocks: $\max(K^*, 8|O|)$.
        max_blocks: $\lfloor N/(96 \theta_0^2 \theta_{r0}^2) \rfloor$.
        k_star: $K^*$.
        rho_star: $\rho^*$, which solves the sparsity equation.
        r_star: $r(\rho^*)$.
        rho_k: $\rho_K$.
        r_k: $r(\rho_K)$.
        lam: $\lambda = 16 \epsilon r_K^2/\rho_K$.
        max_drift: The largest `drift` that condition (5) allows, $\epsilon r_K$; without a
            penalty, half of that.
        lepski_threshold: $18 \epsilon r_K^2$, the criterion that Lepski's rule accepts at K.
        complexity: The radii as functions of $\rho$, and the constants.
    """

    theorem: str
    l2_error: Bound
    penalty_error: Bound
    excess_risk: Bound
    hypotheses: dict[str, BoolArray]
    least_n: FloatArray
    num_blocks: FloatArray
    min_blocks: FloatArray
    max_blocks: FloatArray
    k_star: FloatArray
    rho_star: FloatArray
    r_star: FloatArray
    rho_k: FloatArray
    r_k: FloatArray
    lam: FloatArray
    max_drift: FloatArray
    lepski_threshold: FloatArray
    complexity: Complexity

    @property
    def probability(self) -> FloatArray | float:
        """The probability that all three bounds hold."""
        return self.l2_error.probability

    @property
    def valid(self) -> BoolArray | bool:
        """Whether every hypothesis holds."""
        return self.l2_error.valid

    @property
    def failed(self) -> tuple[str, ...]:
        """The hypotheses that fail."""
        return self.l2_error.failed

    @property
    def breakdown_number(self) -> FloatArray:
        """The breakdown number at the rate `l2_error` is at least floor(K/8) + 1, where valid."""
        return np.where(self.valid, self.num_blocks // 8 + 1, 0)[()]

    @property
    def num_tolerated(self) -> FloatArray:
        r"""$\lfloor K^*/8 \rfloor$: the number of outliers tolerated at the clean-data rate.

        It is the printed $N r^2(\rho^*)$ times $\epsilon^2/(3072 \theta_m^2)$.
        """
        return self.k_star // 8

    def __str__(self) -> str:
        block_range = f"K from {format_values(self.min_blocks)} to {format_values(self.max_blocks)}"
        empty_note = " (so none)" if np.all(self.min_blocks > self.max_blocks) else ""
        probability = np.minimum(self.probability, _MAX_PRINTED_PROBABILITY)
        lines = [
            f"Theorem ({self.theorem}) at N = {format_values(self.complexity.n)}, "
            f"K = {format_values(self.num_blocks)}, lam = {format_values(self.lam)}",
            f"  {block_range}{empty_note}; least N = {format_values(self.least_n)}; "
            f"probability >= {format_values(probability)}",
            f"  L2 error <= {format_values(self.l2_error.value)}; "
            f"penalty norm <= {format_values(self.penalty_error.value)}; "
            f"excess risk <= {format_values(self.excess_risk.value)}",
        ]
        return "\n".join(lines + [f"  NOT VALID, as it needs: {name}" for name in self.failed])


def minmax_mom(
    n: Values,
    p: int,
    num_blocks: Values | None = None,
    num_outliers: Values = 0,
    *,
    penalty: str | None = None,
    sparsity: int | None = None,
    design: Design | None = None,
    delta: Values = 0.05,
    drift: Values = 0.0,
    coef_norm: float | None = None,
    **simulation: int,
) -> MinmaxGuarantee:
    r"""Theorem 3.4, or without a penalty Theorem 7 of Lecué and Lerasle's preprint.

    It concerns the exact minmax estimator. The constants are so large that it is vacuous
    below N = 175,296, and beyond that its radius is thousands of times the true error.

    Args:
        n: N, the number of rows with the outliers.
        p: The number of columns; one number.
        num_blocks: K. By default the least that the theorem allows at probability 1 - delta.
        num_outliers: |O|.
        penalty: None, "l1" or "slope".
        sparsity: The number of nonzero coefficients; by default all.
        design: The inliers' distribution; by default Gaussian, with unit noise.
        delta: The failure probability that sets the default `num_blocks`.
        drift: For condition (5), the largest $|(P_i - P)(2 \zeta h)|/\|h\|_2$. It is 0 if iid.
        coef_norm: The penalty norm of the true coefficients. Twenty times it always solves the
            sparsity equation, and is used where it is the smaller solution or the only one.
        **simulation: `num_draws` and `seed`, for a width that is simulated.

    References:
        Zouhir and Durand (2022), *Introduction to robust estimation*, Theorem 3.4.
        Lecué and Lerasle (2017), *Robust machine learning by median-of-means: theory and practice*.

    Examples:
        >>> print(theory.minmax_mom(1e7, 10, num_blocks=5000))
        Theorem (unpenalised) at N = 1e+07, K = 5000, lam = 0
          K from 1827 to 6.631e+04; least N = 4.407e+06; probability >= 0.9552
          L2 error <= 22.03; penalty norm <= inf; excess risk <= 504.4
        >>> theory.minmax_mom(1000, 1, num_blocks=11).failed[:2]
        ('N is large enough for r_Q', 'K >= K*')
    """
    radii = minmax_mom_complexity(n, p, penalty, sparsity, design, **simulation)
    theorem = "unpenalised" if penalty is None else "3.4"
    return _apply_theorem(theorem, radii, num_blocks, num_outliers, delta, drift, coef_norm)


def minmax_mom_lepski(
    n: Values,
    p: int,
    num_blocks: Values | None = None,
    num_outliers: Values = 0,
    *,
    version: str = "proved",
    penalty: str = "l1",
    sparsity: int | None = None,
    design: Design | None = None,
    delta: Values = 0.05,
    drift: Values = 0.0,
    coef_norm: float | None = None,
    **simulation: int,
) -> MinmaxGuarantee:
    """Theorem 5.1: Lepski's choice of K has the bounds of Theorem 3.4 at every K in its range.

    `version` is "stated", with probability 1 - 4 exp(-K/2304), or "proved", with the
    1 - 5268.3 exp(-7K/9216) that the proof gives. The second implies the first only from
    K = 22,067 on. The other arguments are those of `minmax_mom`.

    References:
        Zouhir and Durand (2022), *Introduction to robust estimation*, Theorem 5.1.

    Examples:
        >>> result = theory.minmax_mom_lepski(2e9, 10_000, sparsity=5)
        >>> print(result.valid, result.k_star, result.num_tolerated)
        True 568829.0 71103.0
    """
    check_choice("version", version, ("stated", "proved"))
    check_choice("penalty", penalty, ("l1", "slope"))
    radii = minmax_mom_complexity(n, p, penalty, sparsity, design, **simulation)
    return _apply_theorem(
        f"5.1 {version}", radii, num_blocks, num_outliers, delta, drift, coef_norm
    )


def minmax_mom_least_blocks(theorem: str, delta: Values | None = None) -> FloatArray:
    """The least K at which a theorem has probability 1 - delta, or by default a positive one.

    Examples:
        >>> print(theory.minmax_mom_least_blocks("3.4", delta=0.05))
        5770.0
    """
    check_choice("theorem", theorem, _FAILURE_CONSTANTS)
    factor, decay = _FAILURE_CONSTANTS[theorem]
    return np.ceil(
        np.log(factor / (1 if delta is None else broadcast_arguments(delta=delta)[0])) / decay
    )


def lepski_grid_probability(num_blocks: Values, grid: Values) -> FloatArray:
    """Theorem 5.1's proved probability at K, when the rule tries only the J in `grid`."""
    (num_blocks,), (grid,) = (
        broadcast_arguments(num_blocks=num_blocks),
        broadcast_arguments(grid=grid),
    )
    factor, decay = _FAILURE_CONSTANTS["3.4"]
    failure = np.where(
        grid.ravel() >= num_blocks[..., None], factor * np.exp(-decay * grid.ravel()), 0
    )
    return np.where(np.isin(num_blocks, grid), np.maximum(1 - failure.sum(axis=-1), 0), 0)[()]


def _apply_theorem(
    theorem: str,
    radii: Complexity,
    num_blocks: Values | None,
    num_outliers: Values,
    delta: Values,
    drift: Values,
    coef_norm: float | None,
) -> MinmaxGuarantee:
    constants, penalised = radii.constants, theorem != "unpenalised"
    n, num_outliers, delta, drift = broadcast_arguments(
        n=radii.n, num_outliers=num_outliers, delta=delta, drift=drift
    )
    has_solution, rho_star, r_star = _solve_sparsity_equation(
        radii, coef_norm if penalised else None
    )
    k_star = _compute_k_star(radii, r_star)
    min_blocks, max_blocks = (
        np.maximum(k_star, 8 * num_outliers),
        np.floor(n / constants.rows_per_block),
    )
    # Without a penalty epsilon is larger, and at a drift of d epsilon r_K the lemmas give an error
    # of (1 + d) (1 + sqrt 2) r_K / 4.
    drift_factor = constants.epsilon if penalised else constants.epsilon / 2
    if num_blocks is None:
        blocks_for_drift = np.ceil(n * (drift / drift_factor) ** 2 / constants.radius_factor)
        num_blocks = _compute_maximum(
            min_blocks, blocks_for_drift, minmax_mom_least_blocks(theorem, delta)
        )
    n, num_blocks = broadcast_arguments(n=n, num_blocks=num_blocks)

    r_k = constants.radius(n, num_blocks)
    rho_k = radii.rho(r_k) if penalised else r_k + np.inf
    radius = radii.r(2 * rho_k) if penalised else r_k
    rows_per_outlier = constants.rows_per_outlier * (
        constants.theta_r0**2 if theorem.startswith("5.1") else 1
    )
    hypotheses = {
        f"N is large enough for {'the sparsity equation' if penalised else 'r_Q'}": has_solution,
        "N >= 384 (theta_0 theta_r0)^2": n >= constants.least_rows,
        "|O| <= N / (768 theta_0^2)": num_outliers * rows_per_outlier <= n,
        "K >= K*": num_blocks >= k_star,
        "K >= 8 |O|": num_blocks >= 8 * num_outliers,
        "K <= N / (96 (theta_0 theta_r0)^2)": num_blocks <= max_blocks,
        "condition (5) on the drift": drift <= drift_factor * r_k,
    }
    factor, decay = _FAILURE_CONSTANTS[theorem]
    probability = 1 - factor * np.exp(-decay * num_blocks)

    def make_theorem_bound(value: FloatArray, quantity: str) -> Bound:
        model = "Assumptions 1 to 3, any outliers"
        return make_bound(
            value, probability, radii.kind, hypotheses, quantity=quantity, model=model
        )

    # At the least solution of the sparsity equation, K* does not depend on N.
    asymptotic_min_blocks = np.maximum(_compute_k_star(radii, radii.r_star), 8 * num_outliers)
    required_blocks = _compute_maximum(
        num_blocks, asymptotic_min_blocks, minmax_mom_least_blocks(theorem)
    )
    least_n = np.ceil(
        _compute_maximum(
            radii.least_n,
            required_blocks * constants.rows_per_block,
            num_outliers * rows_per_outlier,
        )
    )
    # At K = `max_blocks`, r_K does not depend on N, which limits `drift` at every N.
    is_drift_feasible = drift <= drift_factor * np.sqrt(
        constants.radius_factor / constants.rows_per_block
    )
    fields: dict[str, Any] = {
        "least_n": np.where(is_drift_feasible, least_n, np.inf),
        "num_blocks": num_blocks,
        "min_blocks": min_blocks,
        "max_blocks": max_blocks,
        "k_star": k_star,
        "rho_star": rho_star,
        "r_star": r_star,
        "rho_k": rho_k,
        "r_k": r_k,
        "lam": divide_or_inf(constants.c_prime * constants.epsilon * r_k**2, rho_k),
        "max_drift": drift_factor * r_k,
        "lepski_threshold": constants.c_ad / constants.theta_0**2 * r_k**2,
    }
    return MinmaxGuarantee(
        theorem,
        make_theorem_bound(radius, "l2_error"),
        make_theorem_bound(2 * rho_k, "penalty_error"),
        make_theorem_bound(constants.risk_factor * radius**2, "excess_risk"),
        hypotheses | {"a positive probability": probability > 0},
        complexity=radii,
        **{name: value + np.zeros_like(least_n) for name, value in fields.items()},
    )


def _solve_sparsity_equation(
    radii: Complexity, coef_norm: float | None
) -> tuple[BoolArray, FloatArray, FloatArray]:
    """Return whether a solution exists, rho* and r(rho*).

    If none exists, the last two are the values of the formulas for a sufficient N.
    """
    has_solution, r_star = radii.n >= radii.least_n, radii.r_star
    rho_star = radii.a_star * r_star
    if coef_norm is None:
        return has_solution, rho_star, r_star
    trivial_rho = 20 * check_scalar("coef_norm", coef_norm)
    use_trivial = (~has_solution | (trivial_rho < rho_star)) & np.isfinite(radii.r(trivial_rho))
    return (
        has_solution | use_trivial,
        np.where(use_trivial, trivial_rho, rho_star),
        np.where(use_trivial, radii.r(trivial_rho), r_star),
    )


def _compute_k_star(radii: Complexity, r_star: FloatArray) -> FloatArray:
    return np.ceil(radii.n * r_star**2 / radii.constants.radius_factor * (1 - ROUNDING_RTOL))


def _compute_maximum(
    first: FloatArray | float, second: FloatArray, third: FloatArray
) -> FloatArray:
    return np.maximum(np.maximum(first, second), third)
