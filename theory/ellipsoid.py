r"""The ellipsoid method: its threshold, its certificate and its number of steps.

With s outliers it searches the weights w that sum to 1 and are at most 1/(n - 2s). The ideal
weights $w^*$ are uniform on the inliers, and within total variation $\eta = 2s/(n - s)$ of any w.
"""

import numpy as np
from scipy.special import xlog1py, xlogy

from theory._arguments import (
    FloatArray,
    Values,
    broadcast_arguments,
    check_arguments,
    check_at_most,
)
from theory._models import ADVERSARIAL_MODEL
from theory._numerics import divide_or_inf
from theory.bound import Bound, make_bound

# Keeps floor(n eps) from dropping by 1 when the product rounds to just below an integer.
_FLOOR_ATOL = 1e-9


def ellipsoid_tau(
    n: Values, p: Values, eps: Values, delta: Values = 0.05, *, corrected: bool = True
) -> FloatArray:
    r"""The threshold $\tau$ on $\|\Sigma_w - I\|^2$, with constant 1.

    As printed it is `ellipsoid_rate`. But deleting the eps n most extreme rows along a line lowers
    the variance by about $2 \varepsilon \ln(1/\varepsilon)$, so $w^*$ passes only with the
    `corrected` term $\varepsilon^2 \ln^2(1/\varepsilon)$.

    References:
        Dalalyan (2018), *Robust estimation of a mean in a multivariate Gaussian model: Part 2*.
    """
    n, p, eps, delta = check_arguments(n=n, p=p, eps=eps, delta=delta)
    outlier_term = xlogy(eps, eps) ** 2 if corrected else -xlogy(eps**2, eps)
    return p / n + outlier_term - np.log(delta) / n


def ellipsoid_threshold(n: Values, p: Values, eps: Values) -> FloatArray:
    r"""An empirical threshold on the top eigenvalue of the weighted covariance.

    It is $(1 + \sqrt{p/(n - s)})^2 + \varepsilon \ln(1/\varepsilon)$. The search is not proved to
    terminate with it; see `ellipsoid_certified_threshold`.
    """
    n, p, eps = check_arguments(n=n, p=p, eps=eps)
    return (1 + np.sqrt(p / (n - np.floor(n * eps + _FLOOR_ATOL)))) ** 2 - xlogy(eps, eps)


def inlier_eigenvalue_bound(
    n: Values, p: Values, num_outliers: Values, delta: Values = 0.05
) -> Bound:
    r"""$L^* \le \frac{n}{n - s} (1 + \sqrt{p/n} + \sqrt{2 \ln(1/\delta)/n})^2$.

    $L^*$ is the top eigenvalue of the covariance of any n - s rows that the adversary keeps.
    """
    n, p, s, delta = broadcast_arguments(n=n, p=p, num_outliers=num_outliers, delta=delta)
    check_at_most("num_outliers", s, "n", n)
    value = divide_or_inf(n, n - s) * (1 + np.sqrt(p / n) + np.sqrt(-2 * np.log(delta) / n)) ** 2
    hypotheses = {"num_outliers < n": s < n}
    return make_bound(
        value, 1 - delta, "explicit", hypotheses, quantity="eigenvalue", model=ADVERSARIAL_MODEL
    )


def ellipsoid_certified_threshold(
    n: Values, p: Values, num_outliers: Values, delta: Values = 0.05
) -> Bound:
    r"""$L^*/(1 - 2\eta)^2$: with any threshold above this, no cut removes $w^*$."""
    n, p, s, delta = broadcast_arguments(n=n, p=p, num_outliers=num_outliers, delta=delta)
    inlier_bound = inlier_eigenvalue_bound(n, p, s, delta)
    value = divide_or_inf(inlier_bound.value, np.maximum(1 - 2 * _compute_eta(n, s), 0) ** 2)
    hypotheses = {"num_outliers < n / 5": 5 * s < n}
    fields = {"quantity": "least_safe_threshold", "model": ADVERSARIAL_MODEL}
    return make_bound(value, inlier_bound.probability, "explicit", hypotheses, **fields)


def ellipsoid_certificate(
    n: Values, num_outliers: Values, eigenvalue: Values, inlier_eigenvalue: Values
) -> Bound:
    r"""$\|\mu_w - \mu_{w^*}\| \le \sqrt{\eta/(1 - \eta)} (\sqrt L + \sqrt{L^*})$, for any rows.

    L is the top `eigenvalue` of the covariance under w, and $L^*$ that under $w^*$. The two share
    a part of mass $1 - \eta$, whose mean is close to both.

    Examples:
        >>> print(theory.ellipsoid_certificate(110, 10, 1.0, 1.0))
        distance_to_inlier_mean <= 1 with probability >= 1 (explicit)
    """
    n, s, eigenvalue, inlier_eigenvalue = broadcast_arguments(
        n=n, num_outliers=num_outliers, eigenvalue=eigenvalue, inlier_eigenvalue=inlier_eigenvalue
    )
    value = np.sqrt(
        divide_or_inf(2 * s * (np.sqrt(eigenvalue) + np.sqrt(inlier_eigenvalue)) ** 2, n - 3 * s)
    )
    hypotheses = {"num_outliers < n / 3": 3 * s < n}
    return make_bound(
        value, 1.0, "explicit", hypotheses, quantity="distance_to_inlier_mean", model="any"
    )


def ellipsoid_volume_decay(n: Values, depth: Values = 0.0) -> FloatArray:
    """The factor by which one cut shrinks an ellipsoid in n dimensions.

    It is below the printed $e^{-1/(2(n + 1))}$. Weights on n rows span n - 1 dimensions.
    `depth` is the cut's distance from the center, as a fraction of the half-width.

    References:
        Dalalyan (2018), *Robust estimation of a mean in a multivariate Gaussian model: Part 2*.

    Examples:
        >>> print(theory.ellipsoid_volume_decay(1))
        0.5
    """
    n, depth = check_arguments(n=n, depth=depth)
    check_at_most("depth", depth, "the half-width", 1)
    log_transverse_factor = (
        xlogy(n - 1, n) - xlogy((n - 1) / 2, n**2 - 1) + xlog1py((n - 1) / 2, -(depth**2))
    )
    return n * (1 - depth) / (n + 1) * np.exp(log_transverse_factor)


def ellipsoid_max_steps(
    n: Values, num_outliers: Values, threshold: Values, inlier_eigenvalue: Values, diameter: Values
) -> Bound:
    r"""A polynomial bound on the number of steps, which Dalalyan (2018) leaves open.

    With the margin $M = T - L^* - \frac{\eta}{1 - \eta} (\sqrt T + \sqrt{L^*})^2$, a copy of the
    set of weights, shrunk about $w^*$ by $\theta = \min(1, M/\mathrm{diameter}^2)$, survives every
    cut. So there are at most $2n(n - 1) \ln(R/(\theta r))$ steps, where R and r are the radii of
    balls around and inside the set. `diameter` is the largest distance between two rows.

    References:
        Dalalyan (2018), *Robust estimation of a mean in a multivariate Gaussian model: Part 2*.
    """
    n, s, threshold, inlier_eigenvalue, diameter = broadcast_arguments(
        n=n,
        num_outliers=num_outliers,
        threshold=threshold,
        inlier_eigenvalue=inlier_eigenvalue,
        diameter=diameter,
    )
    margin = (
        threshold
        - inlier_eigenvalue
        - ellipsoid_certificate(n, s, threshold, inlier_eigenvalue).value ** 2
    )
    weight_headroom = np.where(2 * s < n, divide_or_inf(1, n - 2 * s) - 1 / n, 0)
    inner_radius = np.clip(margin / diameter**2, 0, 1) * np.minimum(1 / n, weight_headroom)
    value = (
        2 * n * np.maximum(n - 1, 1) * np.log(divide_or_inf(np.sqrt(weight_headroom), inner_radius))
    )
    hypotheses = {
        "0 < num_outliers < n / 5": (s > 0) & (5 * s < n),
        "a positive margin": margin > 0,
    }
    return make_bound(value, 1.0, "explicit", hypotheses, quantity="num_steps", model="any")


def _compute_eta(n: FloatArray, s: FloatArray) -> FloatArray:
    """Return the largest total variation distance from the ideal weights to feasible ones."""
    return divide_or_inf(2 * s, n - s)
