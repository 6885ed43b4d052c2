"""The multinomial logistic model, and the run of Adam that both stages of its fit use.

A point has a row for each class, or one row for two classes, with the intercepts in a last column.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._core.types import Scalar
from jaxrobust._kernels import dispatch
from jaxrobust.learning.fit import compute_drift, update_quarter_means

# Adam moves a coefficient by about this much in its first step, and by 50 in 1000 steps.
LEARNING_RATE = 0.1
# The gradient of a mean over ordinary standardised rows has a smaller norm than this. A distant row
# that crosses the decision boundary exceeds it, and would make Adam's later steps tiny.
MAX_GRADIENT_NORM = 1.0
# Adam's usual constants.
MOMENT_DECAYS, ADAM_EPSILON = (0.9, 0.999), 1e-8


class _Model(NamedTuple):
    """A point, the moving sums of its gradient and of its square, and their total weights."""

    point: Array
    moments: Array
    weights: Array


class Rows(NamedTuple):
    """Standardised rows with a last column of ones, their classes, and their norms without it."""

    design: Array
    classes: Array
    norms: Array

    def compute_logits(self, point: Array) -> Array:
        """For each row of `point`, its logit at each of these rows."""
        return point @ self.design.T if len(point) > 1 else (self.design @ point[0])[None]

    def mark_classes(self, class_count: int) -> Array:
        """The mask of each row's own class, of shape (class_count, n)."""
        return self.classes == jnp.arange(class_count, dtype=self.classes.dtype)[:, None]

    def compute_cross_entropies(self, logits: Array) -> Array:
        if len(logits) == 1:
            return jax.nn.softplus(jnp.where(self.classes == 1, -logits[0], logits[0]))
        log_probabilities = jax.nn.log_softmax(logits, axis=0)
        return -jnp.sum(log_probabilities, axis=0, where=self.mark_classes(len(logits)))

    def compute_gradient(self, class_gradients: Array) -> Array:
        """The gradient in the point, from that in each class's logit."""
        if len(class_gradients) == 2:
            return dispatch.multiply_small_arrays(class_gradients[1], self.design)[None]
        return dispatch.multiply_small_arrays(class_gradients, self.design)


def compute_probabilities(logits: Array) -> Array:
    """The probability of each class, along the first axis."""
    if len(logits) == 1:
        return jax.nn.sigmoid(jnp.array([[-1], [1]], logits.dtype) * logits)
    return jax.nn.softmax(logits, axis=0)


def compute_penalty(point: Array, lam: Scalar) -> Array:
    return lam / 2 * jnp.sum(point[:, :-1] ** 2)


def run_adam[State](
    compute_gradient: Callable[[Array, list[Array], State], tuple[Array, Array | bool, State]],
    starts: list[Array],
    state: State,
    lam: Scalar,
    num_steps: Array,
) -> tuple[Array, Array, State]:
    """Minimise a loss plus the penalty, at a learning rate that falls linearly to 0.

    Args:
        compute_gradient: From the step, the points and `state`: the loss's gradient at the first
            point, whether to take the step, and the next state.
        starts: The initial point of each model. The models alternate.
        state: The first state of `compute_gradient`.
        lam: The penalty's weight.
        num_steps: The number of steps.

    Returns:
        The mean of the second half of the iterates, its drift, and the last state.
    """
    dtype = starts[0].dtype

    # The formulas of `optax.adam` after `optax.clip_by_global_norm`, in a third of their kernels.
    def run_step(step: Array, carry: tuple) -> tuple:
        models, state, quarter_means, path_length = carry
        gradient, is_taken, state = compute_gradient(step, [m.point for m in models], state)
        model, time = models[0], step.astype(dtype)
        gradient = dispatch.prevent_fusion(gradient + jax.grad(compute_penalty)(model.point, lam))
        gradient /= jnp.maximum(jnp.linalg.norm(gradient) / MAX_GRADIENT_NORM, 1)
        decays = jnp.where(is_taken, jnp.array(MOMENT_DECAYS, dtype), 1)[:, None, None]
        powers = jnp.where(is_taken, jnp.stack([gradient, gradient**2]), 0)
        moments = decays * model.moments + (1 - decays) * powers
        weights = decays * model.weights + (1 - decays)
        mean, mean_square = moments / weights
        rate = LEARNING_RATE * (1 - time / num_steps.astype(dtype))
        update = jnp.where(is_taken, rate * mean / (jnp.sqrt(mean_square) + ADAM_EPSILON), 0)
        update = dispatch.prevent_fusion(update)
        point = model.point - update
        quarter_means = update_quarter_means(quarter_means, point.ravel(), step, num_steps)
        models = [*models[1:], _Model(point, moments, weights)]
        return models, state, quarter_means, path_length + jnp.linalg.norm(update)

    moments, weights = jnp.zeros((2, *starts[0].shape), dtype), jnp.zeros((2, 1, 1), dtype)
    models = [_Model(start, moments, weights) for start in starts]
    carry = models, state, moments.reshape(2, -1), jnp.zeros((), dtype)
    _, state, quarter_means, path_length = lax.fori_loop(0, num_steps, run_step, carry)
    drift = compute_drift(quarter_means, path_length / len(starts))
    return quarter_means.mean(axis=0).reshape(starts[0].shape), drift, state
