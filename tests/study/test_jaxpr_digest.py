"""A jaxpr's digest changes with what it computes, and with nothing else."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrobust as rb
from jaxrobust import verify
from jaxrobust.study.jaxpr_digest import digest_outputs


def digest_function(function):
    return digest_outputs(jax.make_jaxpr(lambda x: function(x))(np.ones((12, 2), np.float32)))


def write_to_reference(x, value):
    reference = jax.new_ref(x)
    reference[0, 0] = value
    return reference[...]


def find_root(x, factor):
    return jax.lax.custom_root(lambda m: m - x, x, lambda _, m: factor * m, lambda _, b: b)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, c: x * c,
        lambda x, c: x + np.array([1, c]),
        lambda x, c: jax.jit(lambda y: y + np.array([1, c]))(x),
        lambda x, c: jax.lax.while_loop(lambda y: y.sum() < c, jnp.exp, x),
        lambda x, c: jax.lax.cond(x.sum() > 0, jnp.sin, lambda y: y * c, x),
        lambda x, c: jax.nn.relu(x * c),
        lambda x, c: jax.checkpoint(lambda y: y * c)(x),
        lambda x, c: jnp.roll(x, int(c), axis=0),
        lambda x, c: jnp.searchsorted(x[:, 0], 1, side="left" if c == 2 else "right"),
        lambda x, c: rb.huber_location(x, c),
        lambda x, c: rb.geometric_median(x, rtol=c).location,
        lambda x, c: jax.random.gamma(jax.random.key(int(c)), x),
        write_to_reference,
        find_root,
    ],
)
def test_digest_sees_constant_wherever_it_is(function):
    first, repeated, edited = (
        digest_function(lambda x, c=c: function(x, c)) for c in (2.0, 2.0, 3.0)
    )
    assert first == repeated != edited
    assert not first[0].calls_host


def test_digest_ignores_order_of_equations_and_prints():
    def add_in_order(x):
        return jnp.sin(x) - jnp.cos(x)

    def add_in_reverse_order(x):
        cosine = jnp.cos(x)
        jax.debug.print("{}", cosine)
        return jnp.sin(x) - cosine

    assert digest_function(add_in_order) == digest_function(add_in_reverse_order)
    assert digest_function(add_in_order) != digest_function(lambda x: jnp.cos(x) - jnp.sin(x))


def test_only_outputs_that_depend_on_callback_call_host():
    function = jax.jit(verify.from_numpy(lambda x: x[0]))
    digests = digest_function(lambda x: (x + 1, function(x) + 1))
    assert [digest.calls_host for digest in digests] == [False, True]
