"""Iterative group soft thresholding (IGST): its prescribed settings and its actual bias."""

from typing import Any

import numpy as np
from scipy import optimize, stats

from theory._arguments import FloatArray, Values, broadcast_arguments, check_arguments
from theory._models import PARAMETER_MODEL
from theory.bound import Bound, make_bound

_QUADRATURE_NODES, _QUADRATURE_WEIGHTS = np.polynomial.legendre.leggauss(96)
# The range of the quadrature, in standard deviations of |Z|^2 about its mean.
_QUADRATURE_RANGE = np.array([-9, 20])
# The distances at which the influence is maximised, in units of the threshold length.
_RELATIVE_DISTANCES = np.geomspace(0.05, 30, 120)


def igst_num_rounds(p: Values, nu: Values = 0.1) -> FloatArray:
    r"""Theorem 5's $\log_2(1/\nu) + \ln \ln p$ rounds, rounded up, and at least 1.

    References:
        Dalalyan (2018), *Robust estimation of a mean in a multivariate Gaussian model: Part 2*,
        Theorem 5.

    Examples:
        >>> print(theory.igst_num_rounds(1000, nu=0.25))
        4
    """
    p, nu = check_arguments(p=p, nu=nu)
    with np.errstate(divide="ignore"):
        return np.maximum(np.ceil(np.log(np.log(p)) - np.log2(nu)), 1).astype(int)


def igst_optimal_eps(n: Values, p: Values) -> FloatArray:
    r"""$\max(p^{-1/2}, n^{-1/4})$: up to this eps, $p \varepsilon^4$ is within the minimax rate.

    References:
        Dalalyan (2018), *Robust estimation of a mean in a multivariate Gaussian model: Part 2*.
    """
    n, p = check_arguments(n=n, p=p)
    return np.maximum(p**-0.5, n**-0.25)


def igst_envelope(n: Values, p: Values, eps: Values) -> Bound:
    r"""$2p/n + 2.5 \varepsilon^2 \sqrt p$, an empirical bound for IGST at c = 1 and 10 rounds.

    It is valid in the range that was simulated. Its probability is nominal.
    """
    n, p, eps = check_arguments(n=n, p=p, eps=eps)
    hypotheses = {
        "eps <= 0.1": eps <= 0.1,
        "10 <= p <= 1000": (p >= 10) & (p <= 1000),
        "n >= max(2000, 5 p)": (n >= 2000) & (n >= 5 * p),
    }
    value = 2 * p / n + 2.5 * eps**2 * np.sqrt(p)
    return make_bound(
        value, 0.9, "empirical", hypotheses, quantity="squared_error", model=PARAMETER_MODEL
    )


def igst_max_bias(p: Values, eps: Values, c: Values = 1.0) -> FloatArray:
    r"""IGST's largest bias as n grows, when all outliers share one shift.

    A row Z has the weight $w = c p^{1/4} / \sqrt{\max(|Z|^2 - p, c^2 \sqrt p)}$. Gaussian rows
    centred at distance t have the mean influence $g(t) = t\,E\,w$, where $|Z|^2$ is drawn
    from $\chi^2_{p+2}(t^2)$. The bias B solves $(1 - \varepsilon) g(B) = \varepsilon \max g$.
    Since $g(\infty) = c p^{1/4}$ and $g(B) \le B$, it is at least
    $c p^{1/4} \varepsilon / (1 - \varepsilon)$: its square is of order $\varepsilon^2 \sqrt p$.

    Examples:
        >>> p = np.array([1e2, 1e4, 1e6])
        >>> print((theory.igst_max_bias(p, 0.1) ** 2 / (0.1**2 * np.sqrt(p))).round(1))
        [1.6 1.6 1.6]
    """
    return np.vectorize(_solve_max_bias, otypes=[float])(*broadcast_arguments(p=p, eps=eps, c=c))[
        ()
    ]


def _solve_max_bias(p: float, eps: float, c: float) -> float:
    threshold_length = max(c, 1) * p**0.25
    distances = threshold_length * _RELATIVE_DISTANCES
    influences = np.array([_compute_mean_influence(t, p, c) for t in distances])
    target = eps / (1 - eps) * max(influences.max(), c * p**0.25)
    if target >= influences.max():
        return np.inf
    high = distances[np.argmax(influences > target)]
    bias: Any = optimize.brentq(lambda t: _compute_mean_influence(t, p, c) - target, 0, high)
    return float(bias)


def _compute_mean_influence(t: float, p: float, c: float) -> float:
    """Return g(t) of `igst_max_bias`. The excess of a row Z is |Z|^2 - p."""
    excess_mean, excess_std = 2 + t**2, np.sqrt(2 * (p + 2) + 4 * t**2)
    threshold_excess = c**2 * np.sqrt(p)
    # In v = sqrt(|Z|^2 - p) the integrand has no singularity.
    low, high = np.sqrt(np.maximum(threshold_excess, excess_mean + excess_std * _QUADRATURE_RANGE))
    v = low + (high - low) * (_QUADRATURE_NODES + 1) / 2
    thresholded_weight = (
        c * p**0.25 * (high - low) * _QUADRATURE_WEIGHTS @ stats.ncx2.pdf(p + v**2, p + 2, t**2)
    )
    return float(t * (stats.ncx2.cdf(p + threshold_excess, p + 2, t**2) + thresholded_weight))
