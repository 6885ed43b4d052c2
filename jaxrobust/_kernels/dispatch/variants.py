"""The choice between a CPU's form of a kernel and the reference form."""

from collections.abc import Callable
from typing import Any

from jax import lax


def call_variant(cpu: Callable[..., Any], default: Callable[..., Any], *operands: Any) -> Any:
    """`cpu(*operands)` if the program is lowered for a CPU, and otherwise `default(*operands)`."""
    return lax.platform_dependent(*operands, cpu=cpu, default=default)
