"""Assumptions 1 to 3 for common designs of a linear regression.

Unless stated otherwise, the rows are iid with identity covariance, and the noise is centred,
independent of them, and has standard deviation `sigma`. It needs no further moment.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import gammaln

from theory._arguments import FloatArray, Values, check_arguments, check_scalar
from theory.bound import Kind

_GAUSSIAN_THETA_0 = float(np.sqrt(np.pi / 2))
# `_maximize_norm_ratio` starts from this many of the longest rows, and as many random directions.
_NUM_STARTS = 4
_NUM_REWEIGHTING_STEPS = 20
# The floor on |x'v| that keeps a row's weight finite.
_MIN_PROJECTION = 1e-6


@dataclass(frozen=True)
class Design:
    """The constants of the inliers' distribution that the theorems use.

    `Design(theta_0, theta_r0, theta_m)` describes any distribution with identity covariance.

    Attributes:
        theta_0: Assumption 3; see `MinmaxConstants`.
        theta_r0: Assumption 1.
        theta_m: Assumption 2.
        width_factor: The Rademacher complexities are at most this many times a Gaussian design's.
            Infinity leaves only the bound that ignores the penalty.
        kind: "explicit", or "empirical" if the constants were estimated.
        rows: The rows to simulate the complexities from, if any.
        residuals: The residuals of those rows.

    References:
        Zouhir and Durand (2022), *Introduction to robust estimation*, section 3.4.1.
    """

    theta_0: float
    theta_r0: float
    theta_m: float
    width_factor: float = np.inf
    kind: Kind = "explicit"
    rows: FloatArray | None = field(default=None, repr=False, compare=False)
    residuals: FloatArray | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        for name in ("theta_0", "theta_r0", "theta_m", "width_factor"):
            check_scalar(name, getattr(self, name))


def gaussian_design(sigma: float = 1.0) -> Design:
    r"""Gaussian rows: $\theta_0 = \sqrt{\pi/2}$, $\theta_{r0} = 1$ and $\theta_m = \sigma$.

    Without a penalty their covariance is arbitrary.
    """
    return Design(_GAUSSIAN_THETA_0, 1.0, check_scalar("sigma", sigma), 1.0)


def student_design(df: float, sigma: float = 1.0) -> Design:
    r"""Multivariate Student rows: $\theta_0 = \sqrt{E T^2}/E|T|$.

    They are Gaussian given their scale, so by Jensen's inequality the width factor is 1.

    Examples:
        >>> print(round(theory.student_design(3).theta_0, 6))  # pi / 2
        1.570796
    """
    df = check_scalar("df", df)
    if df <= 2:
        raise ValueError(f"df={df:g} is not allowed: the rows need a variance, so df > 2.")
    theta_0 = np.sqrt(np.pi / (df - 2)) * np.exp(gammaln(df / 2) - gammaln((df - 1) / 2))
    return Design(float(theta_0), 1.0, check_scalar("sigma", sigma), 1.0)


def rademacher_design(sigma: float = 1.0) -> Design:
    r"""Independent signs: $\theta_0 = \sqrt 2$, the best constant in Khintchine's inequality.

    A sign is the mean of $\sqrt{\pi/2}\,G$ given the sign of G, which gives the width factor.
    """
    return Design(2**0.5, 1.0, check_scalar("sigma", sigma), _GAUSSIAN_THETA_0)


def uniform_design(sigma: float = 1.0) -> Design:
    r"""Independent uniform entries: $\theta_0 \le \sqrt 2/E|X| = \sqrt{8/3}$, by Khintchine."""
    return Design((8 / 3) ** 0.5, 1.0, check_scalar("sigma", sigma), 3**0.5 * _GAUSSIAN_THETA_0)


def kurtosis_design(kurtosis: float, sigma: float = 1.0, *, dependent: bool = False) -> Design:
    r"""Rows with at most this kurtosis $\kappa$ along every line: $\theta_0 \le \sqrt\kappa$.

    That is Hölder's inequality. If the noise is `dependent` on the rows, `sigma` is its $L^4$
    norm, and $\theta_m = \kappa^{1/4} \sigma$.
    """
    kurtosis, sigma = check_scalar("kurtosis", kurtosis), check_scalar("sigma", sigma)
    return Design(kurtosis**0.5, 1.0, sigma * kurtosis**0.25 if dependent else sigma)


def empirical_design(x: Values, residuals: Values, *, seed: int = 0) -> Design:
    r"""The empirical distribution of your own clean rows and their residuals.

    $\theta_m$ is the root of an eigenvalue. $\theta_0$ is a maximum over directions that a local
    search can only approach from below, so results are labelled "empirical". The complexities are
    simulated from the rows.

    Args:
        x: The rows, of shape (n, p) and rank p.
        residuals: $y - f^*(x)$, of shape (n,).
        seed: The seed of the search's random starting directions.
    """
    x, residuals = (np.asarray(value) for value in check_arguments(x=x, residuals=residuals))
    if x.ndim != 2 or residuals.shape != x.shape[:1]:
        raise ValueError(
            f"x and residuals must have shapes (n, p) and (n,), not {x.shape}, {residuals.shape}."
        )
    if np.linalg.matrix_rank(x) < x.shape[1]:
        raise ValueError(f"x has rank below its {x.shape[1]} columns. Give more rows than columns.")
    whitened = np.linalg.qr(x)[0] * np.sqrt(len(x))
    theta_m = np.linalg.norm(whitened * residuals[:, None], 2) / np.sqrt(len(x))
    theta_0 = max(_maximize_norm_ratio(whitened, np.random.default_rng(seed)), 1.0)
    return Design(theta_0, 1.0, float(theta_m), kind="empirical", rows=x, residuals=residuals)


def _maximize_norm_ratio(whitened: np.ndarray, rng: np.random.Generator) -> float:
    """Return the largest L2/L1 ratio that reweighted least squares finds, on whitened rows."""
    lengths = np.linalg.norm(whitened, axis=1)
    min_length = max(np.sort(lengths)[-_NUM_STARTS:][0], lengths.max() / 2)
    longest_rows = whitened[lengths >= min_length][:_NUM_STARTS]
    min_l1_norm = np.inf
    for direction in np.concatenate(
        [longest_rows, rng.normal(size=(_NUM_STARTS, whitened.shape[1]))]
    ):
        direction = direction / np.linalg.norm(direction)
        for _ in range(_NUM_REWEIGHTING_STEPS):
            abs_projections = np.abs(whitened @ direction)
            min_l1_norm = min(min_l1_norm, abs_projections.mean())
            weighted = whitened / np.maximum(abs_projections, _MIN_PROJECTION)[:, None]
            direction = np.linalg.eigh(whitened.T @ weighted).eigenvectors[:, 0]
    return float(1 / min_l1_norm)
