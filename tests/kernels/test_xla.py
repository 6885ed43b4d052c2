"""Compiler options and trace detection."""

import jax
import jax.numpy as jnp

from jaxrobust._kernels import xla


def test_unknown_compiler_option_is_dropped():
    options = xla.get_compiler_options(xla_removed_option=1, xla_cpu_multi_thread_eigen=False)
    assert options == {"xla_cpu_prefer_vector_width": 512, "xla_cpu_multi_thread_eigen": False}
    assert jax.jit(jnp.negative, compiler_options=options)(1) == -1


def test_compiler_options_can_be_probed_while_tracing():
    def count_options(x):
        return x * len(xla.get_compiler_options(xla_other_removed_option=1))

    assert jax.jit(jax.vmap(count_options))(jnp.ones(1)) == 1


def test_trace_is_top_level_only_outside_transformations():
    states = []

    def record_state(x):
        states.append(xla.is_top_level_trace())
        return x

    record_state(1.0)
    jax.jit(record_state)(1.0)
    jax.grad(record_state)(1.0)
    jax.vmap(record_state)(jnp.ones(2))
    assert states == [True, False, False, False]
