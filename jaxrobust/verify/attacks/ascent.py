"""Gradient ascent on an estimator's squared error, over the positions of the outliers."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxrobust._core.seeding import make_key, pin_prng
from jaxrobust._core.types import Sample

# loss(sample, key) -> the squared error
type Loss = Callable[[Sample, Array], Array]
type Sampler = Callable[[Array], Sample]

# An oblivious attack learns `NUM_OFFSETS` offsets, on `NUM_TRAINING_SAMPLES` samples.
NUM_OFFSETS, NUM_TRAINING_SAMPLES = 8, 8
# Folding a small number into a key gives one of its splits, which the sampler has already used.
OFFSET_STREAM, FIT_STREAM = 1001, 1002
# One outlier's gradient is of order 1/n, so Adam's default of 1e-8 could shorten the steps.
ADAM_EPSILON = 1e-20


def train_oblivious_attack(
    sampler: Sampler, loss: Loss, seed: int, num_steps: int, step_size: float
) -> Sampler:
    """Return a sampler that shifts each outlier by a random one of `NUM_OFFSETS` offsets.

    The offsets are learned on separate samples, so they do not depend on the attacked sample.
    """

    def apply_offsets(sample: Sample, key: Array, offsets: Array) -> Sample:
        offset_key = jax.random.fold_in(key, OFFSET_STREAM)
        indices = jax.random.randint(offset_key, sample.is_outlier.shape, 0, NUM_OFFSETS)
        return _shift_outliers(sample, offsets[indices])

    @jax.jit
    def train_offsets(keys: Array) -> Array:
        samples = jax.vmap(sampler)(keys)

        def compute_mean_loss(offsets: Array) -> Array:
            def compute_loss(replicate: tuple[Sample, Array]) -> Array:
                sample, key = replicate
                return loss(apply_offsets(sample, key, offsets), key)

            # `is_differentiable` tests the gradient without `vmap`, so this does not use it either.
            return lax.map(compute_loss, (samples, keys)).mean()

        initial_offsets = jnp.zeros((NUM_OFFSETS, samples.data.shape[-1]), samples.data.dtype)
        return _maximize_objective(compute_mean_loss, initial_offsets, num_steps, step_size)

    with pin_prng():
        offsets = train_offsets(jax.random.split(make_key(seed), NUM_TRAINING_SAMPLES))
    return lambda key: apply_offsets(sampler(key), key, offsets)


def make_adaptive_attack(sampler: Sampler, loss: Loss, num_steps: int, step_size: float) -> Sampler:
    """Return a sampler that optimizes the offset of every outlier, for each sample it draws."""

    def draw_sample(key: Array) -> Sample:
        sample = sampler(key)

        def compute_loss(offsets: Array) -> Array:
            return loss(_shift_outliers(sample, offsets), key)

        initial_offsets = jnp.zeros_like(sample.data)
        offsets = _maximize_objective(compute_loss, initial_offsets, num_steps, step_size)
        return _shift_outliers(sample, offsets)

    return draw_sample


def is_differentiable(sampler: Sampler, loss: Loss) -> bool:
    """Whether JAX can compute the gradient of `loss` with respect to the data."""

    def compute_gradient(key: Array) -> Array:
        sample = sampler(key)
        return jax.grad(lambda x: loss(sample._replace(data=x), key))(sample.data)

    try:
        jax.eval_shape(compute_gradient, make_key(0))
    except (ValueError, NotImplementedError):
        # JAX has no reverse-mode derivative for a while loop or a callback.
        return False
    return True


def _shift_outliers(sample: Sample, offsets: Array) -> Sample:
    return sample._replace(data=sample.data + jnp.where(sample.is_outlier[:, None], offsets, 0))


def _maximize_objective(
    objective: Callable[[Array], Array], start: Array, num_steps: int, step_size: float
) -> Array:
    """Return the best iterate of Adam. `step_size` is the length of a row's first step."""
    schedule = optax.cosine_decay_schedule(step_size / start.shape[-1] ** 0.5, num_steps)
    optimizer = optax.adam(schedule, eps=ADAM_EPSILON)

    def take_step(_: int, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        offsets, state, best_offsets, best_value = carry
        value, gradient = jax.value_and_grad(objective)(offsets)
        best_offsets = jnp.where(value > best_value, offsets, best_offsets)
        best_value = jnp.fmax(value, best_value)
        updates, state = optimizer.update(jnp.where(jnp.isfinite(gradient), -gradient, 0), state)
        return optax.apply_updates(offsets, updates), state, best_offsets, best_value

    carry = (start, optimizer.init(start), start, jnp.zeros((), start.dtype))
    return lax.fori_loop(0, num_steps + 1, take_step, carry)[2]
