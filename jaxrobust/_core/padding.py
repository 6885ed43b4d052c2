"""Pads the rows of a top-level call to a bucket size, so that similar sizes share one program.

A `groupby` passes many row counts, and JAX compiles once for each shape. The bucket depends only on
the data's shape, so a result does not depend on earlier calls. Padding and slicing run on the host,
since JAX would compile them for each row count too.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust._core.arguments import Arguments

# Up to this many rows, the time of a call on narrow data is mostly that of launching its kernels.
MIN_BUCKET_SIZE = 128
# A bucket size is a multiple of this, the number of float32 entries in the widest vector.
BUCKET_ALIGNMENT = 16
# The work for each row costs about as much as that for this many of its entries.
MIN_ROW_COST = 64
# By the largest cost, in entries, the number of buckets from one power of 2 to the next. Padding
# adds up to 100%, 41% and 9% to the rows. Beyond the last, a call takes as long as a compilation.
BUCKETS_PER_OCTAVE = {2**17: 1, 2**22: 2, 2**25: 8}


@dataclass(frozen=True)
class Padding:
    """How to compute an estimator from an `x` that ends in rows of NaN, which are not data.

    Attributes:
        function: Takes the estimator's arguments by name, and `row_count`, the traced number of
            rows before padding. Its result equals the estimator's on those rows, up to rounding.
        is_applicable: Whether `function` supports the given arguments.
        row_fields: The attributes and dictionary keys of the result that have one entry per row.
    """

    function: Callable[..., Any]
    is_applicable: Callable[[Arguments], bool]
    row_fields: tuple[str, ...] = ()

    def accepts_arguments(self, arguments: Arguments) -> bool:
        """Whether to pad. An array that is sharded is not gathered on the host."""
        x = arguments["x"]
        is_local = isinstance(x, np.ndarray) or isinstance(x.device, jax.Device)
        return is_local and x.ndim > 0 and x.size > 0 and self.is_applicable(arguments)

    def call_padded(self, compiled: Callable[..., Any], /, x: Any, **options: Any) -> Any:
        """Call the `compiled` form of `function`, and remove the padding from its result."""
        row_count = len(x)
        bucket_size = compute_bucket_size(row_count, x.size // row_count)
        if bucket_size == row_count:
            return compiled(x=x, row_count=np.int32(row_count), **options)

        def restore_placement(values: np.ndarray) -> Any:
            if isinstance(x, np.ndarray):
                return values
            return jax.device_put(values, x.device if x.committed else None)

        def slice_rows(path: tuple[Any, ...], leaf: Any) -> Any:
            if jax.tree_util.keystr(path[-1:], simple=True) not in self.row_fields:
                return leaf
            return restore_placement(np.asarray(leaf)[:row_count])

        padded = restore_placement(_pad_rows(np.asarray(x), bucket_size))
        result = compiled(x=padded, row_count=np.int32(row_count), **options)
        return jax.tree.map_with_path(slice_rows, result) if self.row_fields else result


@functools.lru_cache
def compute_bucket_size(row_count: int, row_size: int) -> int:
    """The number of rows, at least `row_count`, to which rows of `row_size` entries are padded."""
    row_cost = max(row_size, MIN_ROW_COST)
    min_size = max(row_count, min(MIN_BUCKET_SIZE, min(BUCKETS_PER_OCTAVE) // row_cost))
    exponent = math.log2(min_size)
    for max_cost, bucket_count in BUCKETS_PER_OCTAVE.items():
        if 2 ** math.ceil(exponent) * row_cost <= max_cost:
            size = 2 ** (math.ceil(exponent * bucket_count) / bucket_count)
            return math.ceil(size / BUCKET_ALIGNMENT) * BUCKET_ALIGNMENT
    return row_count


def _pad_rows(x: np.ndarray, bucket_size: int) -> np.ndarray:
    """`x` followed by rows of NaN. Integers become floats, as they do in the compiled program."""
    dtype = x.dtype if jnp.issubdtype(x.dtype, jnp.floating) else jnp.result_type(float)
    padded = np.empty((bucket_size, *x.shape[1:]), dtype)
    padded[: len(x)], padded[len(x) :] = x, np.nan
    return padded
