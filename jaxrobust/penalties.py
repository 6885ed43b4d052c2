"""Penalties for `mom_regression`, `mom_cv` and `lepski`. A penalty is a value and a prox."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from jax.tree_util import Partial

from jaxrobust._core.inputs import get_axis_labels
from jaxrobust._core.iteration import iterate
from jaxrobust._core.types import Data, Scalar
from jaxrobust._core.validation import FRACTION, NON_NEGATIVE, Rule, validate_or_mask
from jaxrobust._kernels import dispatch

__all__ = ["Penalty", "elastic_net", "l1", "slope"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Penalty:
    r"""A convex function $g$ of the coefficients, which a fit multiplies by `lam`.

    Both functions must be written in JAX. Each new function causes a compilation; to vary a number
    without one, bind it with `jax.tree_util.Partial`.

    Attributes:
        value: `value(coef)` is $g$ at coefficients of shape (p,).
        prox: `prox(v, step)` minimises $g(t) + \sum_j (t_j - v_j)^2 / (2\,step_j)$ over $t$.
            The step includes `lam`, so it may be 0.
        per_column: Whether `prox` accepts a step for each column, as the prox of any separable
            penalty can. If not, it receives a scalar, and columns of different scales slow the
            fit down unless it has `standardize=True`.
        columns: The column names of the vectors bound in `value` and `prox`, or None. A fit to a
            DataFrame reorders those vectors to match its columns.

    Examples:
        >>> nonnegative = rb.penalties.Penalty(
        ...     value=jnp.sum, prox=lambda v, step: jnp.maximum(v - step, 0), per_column=True
        ... )
        >>> print(nonnegative.prox(jnp.array([3.0, -2.0]), 1.0))
        [2. 0.]
    """

    value: Callable[[Array], Array]
    prox: Callable[[Array, Scalar], Array]
    per_column: bool = field(default=False, metadata={"static": True})
    columns: tuple[Hashable, ...] | None = field(default=None, metadata={"static": True})

    def __post_init__(self) -> None:
        # A Partial is a pytree, so its bound arguments are traced, and not compile-time constants.
        for name in ("value", "prox"):
            function = getattr(self, name)
            if callable(function) and not isinstance(function, Partial):
                object.__setattr__(self, name, Partial(function))


def l1(weights: Data = 1.0) -> Penalty:
    r"""The Lasso's penalty, $\sum_j w_j |t_j|$. A column of weight 0 is not penalised.

    Weights in a Series are matched by name with the columns of a DataFrame.

    Examples:
        >>> print(rb.penalties.l1().prox(jnp.array([3.0, 0.5]), 1.0))
        [2. 0.]
    """
    return _build_separable_penalty(_evaluate_l1, _apply_l1_prox, "weights", weights, NON_NEGATIVE)


def slope(weights: Data = None) -> Penalty:
    r"""The sorted $\ell_1$ norm, $\sum_j b_j |t|_{(j)}$, with $|t|_{(1)}$ the largest entry.

    Args:
        weights: The p weights, which must not increase. By default $b_j = \sqrt{\ln(e p / j)}$.

    Examples:
        >>> print(rb.penalties.slope([2.0, 1.0]).prox(jnp.array([4.0, -4.5]), 1.0))
        [ 2.75 -2.75]
    """
    if weights is not None:
        weights = validate_or_mask("weights", weights, NON_NEGATIVE)
        if isinstance(weights, Tracer):
            weights = jnp.where((jnp.diff(weights) <= 0).all(), weights, jnp.nan)
        elif np.ndim(weights) != 1 or (np.diff(weights) > 0).any():
            raise ValueError(
                "weights must be a non-increasing vector with one entry per column; "
                f"got {weights!r:.80}."
            )
    return Penalty(
        Partial(_evaluate_slope, weights), Partial(_apply_slope_prox, weights), per_column=True
    )


def elastic_net(l1_ratio: Scalar = 0.5) -> Penalty:
    r"""$a \|t\|_1 + (1 - a) \|t\|_2^2 / 2$ for a = `l1_ratio`, which at 0 is ridge regression.

    Examples:
        >>> print(rb.penalties.elastic_net(0.5).prox(jnp.array([5.0, 0.5]), 2.0))
        [2. 0.]
    """
    return _build_separable_penalty(
        _evaluate_elastic_net, _apply_elastic_net_prox, "l1_ratio", l1_ratio, FRACTION
    )


def _build_separable_penalty(
    value: Callable[..., Array], prox: Callable[..., Array], name: str, parameter: Data, rule: Rule
) -> Penalty:
    """Bind `parameter`, which is a scalar or has one entry per column, to `value` and `prox`."""
    labels = get_axis_labels(parameter)
    columns = tuple(labels[0]) if len(labels) == 1 and labels[0] is not None else None
    bound = validate_or_mask(name, parameter, rule)
    return Penalty(Partial(value, bound), Partial(prox, bound), per_column=True, columns=columns)


def _cast_weights(weights: Data, coef: Array) -> Array:
    if jnp.shape(weights) not in ((), coef.shape):
        raise ValueError(
            f"The penalty's weights have shape {jnp.shape(weights)}. "
            f"Give one for each of the {len(coef)} columns."
        )
    return jnp.asarray(weights, coef.dtype)


def _apply_soft_threshold(v: Array, threshold: Scalar) -> Array:
    return v - jnp.clip(v, -threshold, threshold)


def _evaluate_l1(weights: Data, coef: Array) -> Array:
    return jnp.sum(_cast_weights(weights, coef) * jnp.abs(coef))


def _apply_l1_prox(weights: Data, v: Array, step: Scalar) -> Array:
    return _apply_soft_threshold(v, _cast_weights(weights, v) * step)


def _resolve_slope_weights(weights: Data, coef: Array) -> Array:
    p = len(coef)
    return _cast_weights(
        np.sqrt(1 + np.log(p / np.arange(1, p + 1))) if weights is None else weights, coef
    )


def _evaluate_slope(weights: Data, coef: Array) -> Array:
    return jnp.sum(_resolve_slope_weights(weights, coef) * jnp.sort(jnp.abs(coef), descending=True))


def _apply_slope_prox(weights: Data, v: Array, step: Scalar) -> Array:
    """The exact prox of the sorted l1 norm, with a step for each coordinate.

    Given the order of the solution's magnitudes, they are an isotonic fit. With equal steps, that
    is the order of |v|. With unequal ones, the entries that the fit ties are reordered by their
    weighted residuals. That lowers the objective, and is repeated until the order is optimal.
    """
    step = jnp.full_like(v, step)
    # Relative to the largest step, the sums in the isotonic fit cannot overflow in any units.
    step_unit = jnp.where(step.max() > 0, step.max(), 1)
    inverse_steps = step_unit / jnp.where(step > 0, step, step_unit)
    weights = _resolve_slope_weights(weights, v)
    thresholds = weights * step.max()
    # An entry within its smallest threshold becomes 0 in any order, and need not be sorted.
    magnitudes = jnp.where(jnp.abs(v) <= weights[-1] * step, 0, jnp.abs(v))

    def fit_magnitudes(state: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        order, _ = state
        targets, fit_weights = magnitudes[order], inverse_steps[order]
        fitted = dispatch.pool_adjacent_violators(fit_weights * targets - thresholds, fit_weights)
        residuals = fit_weights * (targets - fitted)
        is_optimal = ~jnp.any((fitted[:-1] == fitted[1:]) & (residuals[:-1] < residuals[1:]))
        order = lax.cond(
            is_optimal, lambda: order, lambda: lax.sort((-fitted, -residuals, order), num_keys=2)[2]
        )
        return (order, fitted), is_optimal

    initial_state = dispatch.compute_magnitude_order(magnitudes), magnitudes
    (order, fitted), _, _ = iterate(fit_magnitudes, initial_state, len(v) + 1)
    return jnp.sign(v) * jnp.zeros_like(v).at[order].set(fitted, unique_indices=True)


def _evaluate_elastic_net(ratio: Scalar, coef: Array) -> Array:
    ratio = _cast_weights(ratio, coef)
    return jnp.sum(jnp.abs(coef) * (ratio + (1 - ratio) * jnp.abs(coef) / 2))


def _apply_elastic_net_prox(ratio: Scalar, v: Array, step: Scalar) -> Array:
    ratio = _cast_weights(ratio, v)
    return _apply_soft_threshold(v, ratio * step) / (1 + (1 - ratio) * step)
