r"""The conditions and constants of the lemmas behind Theorem 3.4.

Throughout, $h = f - f^*$, and $\|h\|_2$ is its $L^2(P)$ norm. The defaults are the theorem's.
"""

import numpy as np

from theory._arguments import BoolArray, FloatArray, Values, broadcast_arguments
from theory._numerics import ROUNDING_RTOL
from theory.bound import Bound, make_bound
from theory.minmax.constants import ALPHA, C_PENALISED, C_PRIME, ETA, GAMMA, SLACK

# Keeps a rounding error from satisfying a strict inequality whose sides are equal.
_STRICT_MARGIN = 1e-9


def quadratic_lemma(
    n: Values,
    num_blocks: Values,
    num_outliers: Values,
    theta_0: Values,
    theta_r0: Values = 1.0,
    *,
    gamma_q: Values | None = None,
    eta: Values = ETA,
    gamma: Values = GAMMA,
    markov: Values = ALPHA,
    slack: Values = SLACK,
) -> Bound:
    r"""Lemma 3.5: $P_B h^2 \ge \|h\|_2^2/(16 \theta_0^2)$ on $(1 - \eta) K$ blocks.

    It holds uniformly over h with $\|h\| \le \rho$ and $\|h\|_2 \ge r_Q(\rho)$. `markov` and
    `slack` are the lemma's $\alpha$ and x.

    References:
        Zouhir and Durand (2022), *Introduction to robust estimation*, Lemma 3.5.

    Examples:
        >>> print(theory.quadratic_lemma(1e6, 5000, 100, theta_0=1))
        block_quadratic_ratio >= 0.0625 with probability >= 0.9776 (explicit)
    """
    n, theta_0, theta_r0 = broadcast_arguments(n=n, theta_0=theta_0, theta_r0=theta_r0)
    (gamma_q,) = broadcast_arguments(gamma_q=1 / (384 * theta_0) if gamma_q is None else gamma_q)
    num_blocks, alpha = broadcast_arguments(num_blocks=num_blocks, markov=markov)
    probability, hypotheses = _evaluate_counting_argument(
        num_blocks, num_outliers, eta, gamma, alpha + 16 * gamma_q * theta_0, slack
    )
    max_blocks = n * alpha / (2 * theta_0 * theta_r0) ** 2 * (1 + ROUNDING_RTOL)
    hypotheses["K <= N alpha / (2 theta_0 theta_r0)^2"] = num_blocks <= max_blocks
    fields = {"quantity": "block_quadratic_ratio", "lower": True}
    return make_bound(1 / (4 * theta_0) ** 2, probability, "explicit", hypotheses, **fields)


def multiplier_lemma(
    n: Values,
    num_blocks: Values,
    num_outliers: Values,
    theta_m: Values,
    epsilon: Values,
    *,
    gamma_m: Values | None = None,
    eta: Values = ETA,
    gamma: Values = GAMMA,
    markov: Values = ALPHA,
    slack: Values = SLACK,
) -> Bound:
    r"""Lemma 3.6: $|2 (P_B - \bar P_B)(\zeta h)| \le \epsilon \max(C_K, r_M^2, \|h\|_2^2)$.

    It holds on $(1 - \eta) K$ blocks, uniformly over h with $\|h\| \le \rho$. The value is
    $\epsilon C_K$, with $C_K = 16 \theta_m^2 K/(\epsilon^2 \alpha N)$; the printed formula has the
    factor K twice. `markov` and `slack` are the lemma's $\alpha$ and x.

    References:
        Zouhir and Durand (2022), *Introduction to robust estimation*, Lemma 3.6.
    """
    n, theta_m, epsilon = broadcast_arguments(n=n, theta_m=theta_m, epsilon=epsilon)
    (gamma_m,) = broadcast_arguments(gamma_m=epsilon / 192 if gamma_m is None else gamma_m)
    num_blocks, alpha = broadcast_arguments(num_blocks=num_blocks, markov=markov)
    probability, hypotheses = _evaluate_counting_argument(
        num_blocks, num_outliers, eta, gamma, alpha + 8 * gamma_m / epsilon, slack
    )
    hypotheses["K <= N"] = num_blocks <= n
    value = 16 * theta_m**2 * num_blocks / (epsilon * alpha * n)
    return make_bound(value, probability, "explicit", hypotheses, quantity="block_multiplier")


def criterion_lemma(
    theta_0: Values, kappa: Values = 1, *, c: Values = C_PENALISED, c_prime: Values = C_PRIME
) -> tuple[Bound, Bound, Bound]:
    r"""Lemma 3.9: the test $T(g, f^*)$ on three regions of g, where Lemmas 3.5 and 3.6 hold.

    With $\epsilon = 1/(c \theta_0^2)$ and $b = 1/(16 \theta_0^2)$, it is at most

    1. $(2 + c'\kappa) \epsilon$ times $r^2(\kappa \rho_K)$, if g is near in both norms;
    2. that minus b, if it is near in the penalty norm alone;
    3. $\kappa \max(2\epsilon - b + 1.1 c'\epsilon, 2\epsilon - 0.7 c'\epsilon)$ times $r_K^2$,
       beyond $\kappa \rho_K$.

    The values are these three factors.

    References:
        Zouhir and Durand (2022), *Introduction to robust estimation*, Lemma 3.9.
    """
    theta_0, kappa, c, c_prime = broadcast_arguments(
        theta_0=theta_0, kappa=kappa, c=c, c_prime=c_prime
    )
    epsilon, b = 1 / (c * theta_0**2), 1 / (16 * theta_0**2)
    hypotheses = {
        "kappa is 1 or 2": kappa <= 2,
        "c >= 32": c >= 32,
        "10/4 <= c' <= c / 16 - 2": (c_prime >= 2.5) & (c_prime <= c / 16 - 2),
    }
    near = (2 + c_prime * kappa) * epsilon
    far = kappa * np.maximum(
        2 * epsilon - b + 1.1 * c_prime * epsilon, 2 * epsilon - 0.7 * c_prime * epsilon
    )
    first, second, third = (
        make_bound(value, 1.0, "explicit", hypotheses, quantity="test_over_squared_radius")
        for value in (near, near - b, far)
    )
    return first, second, third


def risk_lemma(theta_0: Values, *, c: Values = C_PENALISED, c_prime: Values = C_PRIME) -> Bound:
    r"""Lemma 3.11: an f whose criterion is at most $(2 + c') \epsilon r_K^2$ has the three bounds.

    The value is the factor $1 + (4 + 3c') \epsilon$ on $r^2(2\rho_K)$ in its excess risk. The
    lemma needs $f^*$ to beat regions 2 and 3 of Lemma 3.9 by more than that criterion, which is
    where c > 832 and c' > 15 come from.

    References:
        Zouhir and Durand (2022), *Introduction to robust estimation*, Lemma 3.11.

    Examples:
        >>> print(theory.risk_lemma(1, c=[832, 833]).valid)
        [False  True]
    """
    theta_0, c, c_prime = broadcast_arguments(theta_0=theta_0, c=c, c_prime=c_prime)
    _, _, far = criterion_lemma(theta_0, 2, c=c, c_prime=c_prime)
    epsilon = 1 / (c * theta_0**2)
    hypotheses = {
        "the conditions of Lemma 3.9": far.valid,
        "c > 16 (4 + 3 c')": c > 16 * (4 + 3 * c_prime),
        "region 3 is beaten, so c' > 15": far.value / epsilon < -(2 + c_prime) - _STRICT_MARGIN,
    }
    value = 1 + (4 + 3 * c_prime) * epsilon
    return make_bound(
        value, 1.0, "explicit", hypotheses, quantity="excess_risk_over_squared_radius"
    )


def _evaluate_counting_argument(
    num_blocks: FloatArray,
    num_outliers: Values,
    eta: Values,
    gamma: Values,
    bad_block_probability: FloatArray,
    slack: Values,
) -> tuple[FloatArray, dict[str, BoolArray]]:
    """Return the probability and the hypotheses that Lemmas 3.5 and 3.6 have in common.

    A fraction `gamma` of the blocks is clean, and each of those violates the lemma's inequality
    with at most `bad_block_probability`.
    """
    num_outliers, eta, gamma, slack = broadcast_arguments(
        num_outliers=num_outliers, eta=eta, gamma=gamma, slack=slack
    )
    hypotheses = {
        "enough good blocks for eta": gamma * (1 - bad_block_probability - slack) >= 1 - eta,
        "K >= |O| / (1 - gamma)": num_blocks * (1 - gamma) >= num_outliers,
    }
    return -np.expm1(-gamma * num_blocks * slack**2 / 2), hypotheses
