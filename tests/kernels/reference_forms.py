"""Runs any code through the kernels' reference forms, which a CPU does not otherwise execute."""

import contextlib
from unittest import mock

import jax

# A part of the key of JAX's caches, so that neither form reuses a program traced for the other.
_uses_reference = jax.make_user_context(False)


@contextlib.contextmanager
def use_reference_kernels():
    def call_default(*operands, default, **_variants):
        return default(*operands)

    with _uses_reference(True), mock.patch("jax.lax.platform_dependent", call_default):
        yield


def run_both_forms(function, *arguments):
    """The results of the jitted `function` with this platform's kernels, and with the reference."""
    jitted = jax.jit(function)
    result = jitted(*arguments)
    with use_reference_kernels():
        return result, jitted(*arguments)
