"""Sums and counts."""

import dataclasses
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxrobust._kernels import reference
from jaxrobust._kernels.cpu import (
    reductions,
)
from jaxrobust._kernels.dispatch.variants import call_variant


def find_first_index(mask: Array) -> Array:
    """The int32 index of the first True along the last axis, or the last index if there is none."""
    return call_variant(reductions.find_first_index, reference.find_first_index, mask)


def sum_terms(compute_terms: Callable[[Array], Array], x: Array, axis: int = -1) -> Array:
    """`compute_terms(x).sum(axis)`, for `axis` 0 or -1.

    `compute_terms` may be applied to slices of `x` along `axis`, so it must treat each index of
    that axis independently.
    """
    return call_variant(
        lambda x: reductions.sum_terms(compute_terms, x, axis),
        lambda x: reference.sum_terms(compute_terms, x, axis),
        x,
    )


def count_matches(predicate: Callable[[Array], Array], x: Array, axis: int = -1) -> Array:
    """The int32 number of entries along `axis` that satisfy `predicate`, as for `sum_terms`."""
    return sum_terms(lambda part: predicate(part).astype(jnp.int32), x, axis)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ReductionLayout:
    """An array to be reduced along its last axis, stored so that the reduction is vectorized.

    Build it outside a loop, so that the data are transposed at most once. Each method takes an
    elementwise `function(entries, *parameters)`, and `parameters` of shape `x.shape[:-1]`.

    Attributes:
        values: The array with the reduced axis first, where most data have it to begin with.
    """

    values: Array

    @classmethod
    def from_array(cls, x: Array) -> Self:
        return cls(jnp.moveaxis(x, -1, 0))

    def to_array(self) -> Array:
        return jnp.moveaxis(self.values, 0, -1)

    def map_entries(self, function: Callable[..., Array], *parameters: Array) -> Self:
        return type(self)(function(self.values, *parameters))

    def sum_terms(self, function: Callable[..., Array], *parameters: Array) -> Array:
        return call_variant(
            lambda: reductions.sum_column_terms(function, self.values, parameters),
            lambda: reference.sum_terms(lambda x: function(x, *parameters), self.values, 0),
        )

    def count_matches(self, function: Callable[..., Array], *parameters: Array) -> Array:
        return self.sum_terms(lambda *values: function(*values).astype(jnp.int32), *parameters)
