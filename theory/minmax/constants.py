"""The constants of Theorems 3.4 and 5.1."""

from dataclasses import dataclass

import numpy as np

from theory._arguments import FloatArray, Values, check_arguments

# The proof applies Lemmas 3.5 and 3.6 at these values. ALPHA and SLACK are its alpha and x.
ETA, GAMMA, ALPHA, SLACK = 1 / 4, 7 / 8, 1 / 24, 1 / 24
# The theorem's c, in epsilon = 1 / (c theta_0^2), and its c', in lambda.
C_PENALISED, C_UNPENALISED, C_PRIME = 833, 32, 16
# Each lemma fails with probability exp(-DECAY K), where DECAY = 7/9216.
DECAY = GAMMA * SLACK**2 / 2


@dataclass(frozen=True)
class MinmaxConstants:
    r"""Every constant that follows from Assumptions 1 to 3.

    Attributes:
        theta_0: Assumption 3: $\|h\|_{L^2(P)} \le \theta_0 \|h\|_{L^1(P_i)}$.
        theta_r0: Assumption 1: $\|h\|_{L^2(P_i)} \le \theta_{r0} \|h\|_{L^2(P)}$.
        theta_m: Assumption 2: $\mathrm{var}(\zeta_i h(X_i)) \le \theta_m^2 \|h\|_{L^2(P)}^2$.
        epsilon: $1/(833 \theta_0^2)$; without a penalty, $1/(32 \theta_0^2)$.
        gamma_q: $1/(384 \theta_0)$.
        gamma_m: $\epsilon/192$.
        rows_per_block: $96 \theta_0^2 \theta_{r0}^2$; K is at most N divided by this.
        rows_per_outlier: $768 \theta_0^2$.
        least_rows: $384 \theta_0^2 \theta_{r0}^2$.
        radius_factor: $384 \theta_m^2/\epsilon^2$; $r_K^2$ is this times K/N.
        risk_factor: $1 + 52\epsilon$; without a penalty, $1 + 2\epsilon$.
        c_prime: 16, in $\lambda = c' \epsilon r_K^2/\rho_K$.
        c_ad: 18/833, in Lepski's threshold.
        decay: 7/9216, the exponent for each block in the probability.
    """

    theta_0: FloatArray
    theta_r0: FloatArray
    theta_m: FloatArray
    epsilon: FloatArray
    gamma_q: FloatArray
    gamma_m: FloatArray
    rows_per_block: FloatArray
    rows_per_outlier: FloatArray
    least_rows: FloatArray
    radius_factor: FloatArray
    risk_factor: FloatArray
    c_prime: float = C_PRIME
    c_ad: float = (2 + C_PRIME) / C_PENALISED
    decay: float = DECAY

    def radius(self, n: Values, num_blocks: Values) -> FloatArray:
        r"""$r_K = r(\rho_K)$."""
        n, num_blocks = check_arguments(n=n, num_blocks=num_blocks)
        return np.sqrt(self.radius_factor * num_blocks / n)


def minmax_mom_constants(
    theta_0: Values, theta_r0: Values, theta_m: Values, *, penalised: bool = True
) -> MinmaxConstants:
    """The constants of Theorem 3.4, or of its version without a penalty.

    References:
        Zouhir and Durand (2022), *Introduction to robust estimation*, Theorem 3.4.

    Examples:
        >>> constants = theory.minmax_mom_constants(np.sqrt(np.pi / 2), 1, 1)
        >>> print(f"{constants.epsilon:.6e} {constants.rows_per_block:.4f}")
        7.642494e-04 150.7964
    """
    # Adding 0 converts a 0-d array to a scalar.
    theta_0, theta_r0, theta_m = (
        value + 0 for value in check_arguments(theta_0=theta_0, theta_r0=theta_r0, theta_m=theta_m)
    )
    epsilon = 1 / ((C_PENALISED if penalised else C_UNPENALISED) * theta_0**2)
    return MinmaxConstants(
        theta_0,
        theta_r0,
        theta_m,
        epsilon,
        gamma_q=1 / (384 * theta_0),
        gamma_m=epsilon / 192,
        rows_per_block=96 * (theta_0 * theta_r0) ** 2,
        rows_per_outlier=768 * theta_0**2,
        least_rows=384 * (theta_0 * theta_r0) ** 2,
        radius_factor=384 * (theta_m / epsilon) ** 2,
        risk_factor=1 + (4 + 3 * C_PRIME if penalised else 2) * epsilon,
    )
