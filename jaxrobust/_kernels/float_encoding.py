"""An order-preserving map between floats and unsigned integer keys, in which NaN is the largest."""

import jax.numpy as jnp
from jax import Array, lax


def encode_floats(x: Array) -> Array:
    """The key of each float. It has the same width, and -0 and 0 have adjacent keys."""
    bits = lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}")
    # The bit patterns of negative floats are in descending order, so they are inverted.
    keys = bits ^ (bits >> (8 * x.dtype.itemsize - 1) | jnp.iinfo(bits.dtype).min)
    return lax.bitcast_convert_type(jnp.where(jnp.isnan(x), -1, keys), f"u{bits.dtype}")


def decode_floats(keys: Array) -> Array:
    """The inverse of `encode_floats`."""
    bits = lax.bitcast_convert_type(keys, f"int{8 * keys.dtype.itemsize}")
    bits = jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).min, ~bits)
    return lax.bitcast_convert_type(bits, f"float{8 * keys.dtype.itemsize}")
