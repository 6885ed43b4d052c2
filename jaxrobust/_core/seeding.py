"""Random keys and draws that do not depend on JAX's PRNG settings."""

import contextlib
from collections.abc import Iterator

import jax
from jax import Array

# Each of these changes the numbers that a key gives. Stored studies rely on these values.
PRNG_SETTINGS = {
    "jax_default_prng_impl": "threefry2x32",
    "jax_legacy_random_uniform": True,
    "jax_random_normal_mode": "low",
    "jax_random_seed_offset": 0,
    "jax_threefry_partitionable": True,
}


@contextlib.contextmanager
def pin_prng() -> Iterator[None]:
    """Apply `PRNG_SETTINGS` in this thread. Draws must be traced and compiled in this context."""
    current = jax.config.values
    with contextlib.ExitStack() as stack:
        for name, value in PRNG_SETTINGS.items():
            if current.get(name, value) != value:
                # JAX exports a context manager for only two of the settings.
                stack.enter_context(jax.config._value_holders[name](value))  # type: ignore
        yield


def make_key(seed: int) -> Array:
    """`jax.random.key(seed)` under `PRNG_SETTINGS`."""
    with pin_prng():
        return jax.random.key(seed)
