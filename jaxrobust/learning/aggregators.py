"""Robust means of gradients, as optax transformations."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from optax.experimental import aggregating

from jaxrobust._core.decorator import estimator
from jaxrobust._core.missing import fill_missing_rows, find_finite_rows, has_majority
from jaxrobust._core.partitions import compute_block_means, partition_rows
from jaxrobust._core.results import LocationFit, get_estimate
from jaxrobust._core.types import Data, Scalar
from jaxrobust._core.validation import COUNT, MINORITY_FRACTION, validate_or_mask
from jaxrobust.learning import trees
from jaxrobust.learning.gradients import (
    BatchAxes,
    infer_batch_axes,
    merge_batch_axes,
    read_gradients,
    split_shape,
)
from jaxrobust.learning.trees import Tree
from jaxrobust.mean import filter as spectral_filter
from jaxrobust.mean import geometric
from jaxrobust.univariate import quantiles, trimmed


class AggregatorState(NamedTuple):
    """The state of a robust aggregator.

    Attributes:
        num_aggregated: The number of updates so far.
        num_zeroed: The number of updates in which too few gradients were finite.
        param_axes: For each parameter, one empty tuple per axis. So the ranks are part of the
            pytree's structure, which is static under `jit` and adds no array to a checkpoint.
    """

    num_aggregated: Array
    num_zeroed: Array
    param_axes: tuple[tuple[tuple[()], ...], ...] = ()


def aggregator(
    estimate: Callable[[Array], Array | LocationFit],
    num_blocks: int | None = None,
    key: Array | None = None,
    *,
    per_elt_axis: BatchAxes = None,
) -> aggregating.Aggregator:
    """Turn any estimator of the mean of an (n, p) array into an optax aggregator.

    Its `update` takes per-example gradients of shape `[*batch_shape, *params_shape]`, and returns
    one of shape `params_shape`. So it goes first in an `optax.chain`. A gradient with NaN or
    infinity in any leaf is omitted entirely. If half or more are omitted, the result is zero,
    since one NaN would end the training; the state counts those updates in `num_zeroed`. An
    integer parameter gets an update of zero.

    Args:
        estimate: It receives one row per gradient, with all leaves concatenated, and a row of NaN
            for each gradient that is omitted. It returns p numbers, or a `LocationFit`.
        num_blocks: K, to give `estimate` the means of K blocks of gradients. It then withstands
            fewer outliers, but is less biased: single gradients are very skewed.
        key: Draws new blocks at each update. Without it they are those of `rb.median_of_means`.
        per_elt_axis: The batch axis or axes of each leaf, as in optax. By default they are the
            leading axes that the parameters lack.

    Examples:
        >>> import optax
        >>> from jaxrobust import learning
        >>> median = learning.aggregator(lambda rows: rb.median(rows, nan_policy="omit"))
        >>> optimizer = optax.chain(median, optax.sgd(0.5))
        >>> gradients = {"w": jnp.array([1.0, 2.0, 1e30, jnp.nan])}
        >>> updates, state = optimizer.update(gradients, optimizer.init({"w": 0.0}))
        >>> print(updates["w"])
        -1.0
    """
    if num_blocks is not None:
        num_blocks = COUNT.check("num_blocks", num_blocks)
    elif key is not None:
        raise ValueError("key draws random blocks, so it needs num_blocks. Give both, or neither.")

    def init(params: Tree) -> AggregatorState:
        return AggregatorState(
            jnp.zeros((), jnp.uint32), jnp.zeros((), jnp.uint32), _encode_ranks(params)
        )

    def update(
        updates: Tree, state: Any, params: Tree | None = None, **extra_args: Any
    ) -> tuple[Tree, AggregatorState]:
        leaves, structure = trees.get_named_leaves(updates, "gradients")
        named_params = None
        if params is not None:
            named_params = dict(zip(leaves, structure.flatten_up_to(params), strict=True))
        gradients = read_gradients(leaves, named_params)
        axes = per_elt_axis
        if axes is None:
            param_axes = state.param_axes if params is None else _encode_ranks(params)
            ranks = dict(zip(leaves, map(len, param_axes), strict=False))
            axes = infer_batch_axes(gradients, ranks) if len(param_axes) == len(leaves) else 0
        gradients = merge_batch_axes(gradients, axes, named_params)

        rows = trees.ravel_rows(gradients)
        if rows.dtype == jnp.float32:
            trees.check_float32_precision(gradients, "call update under jax.enable_x64()")
        rows, is_defined = _prepare_rows(rows, num_blocks, state.num_aggregated, key)
        row = get_estimate(estimate(rows))
        array_module = trees.select_array_module(row)
        aggregates = trees.unravel_row(array_module.where(is_defined, row, 0), gradients)
        for name in leaves.keys() - gradients.keys():
            if named_params is None:
                shape = leaves[name].shape
                param_shape = [shape[axis] for axis in split_shape(shape, axes)[1]]
                aggregates[name] = array_module.zeros(param_shape, jnp.int32)
            else:
                aggregates[name] = array_module.zeros_like(named_params[name])
        state = state._replace(
            num_aggregated=state.num_aggregated + 1, num_zeroed=state.num_zeroed + ~is_defined
        )
        return structure.unflatten(aggregates[name] for name in leaves), state

    return aggregating.Aggregator(init, update)


def median(*, per_elt_axis: BatchAxes = None) -> aggregating.Aggregator:
    """The coordinatewise median of the gradients: `aggregator` with `rb.median`.

    It suits gradients that are already means over many rows, such as one from each worker.
    """
    return aggregator(_compute_median, per_elt_axis=per_elt_axis)


def median_of_means(
    num_blocks: int, key: Array | None = None, *, per_elt_axis: BatchAxes = None
) -> aggregating.Aggregator:
    """The coordinatewise median of the means of K blocks of gradients. See `aggregator`."""
    return aggregator(_compute_median, num_blocks, key, per_elt_axis=per_elt_axis)


def trimmed_mean(
    alpha: Scalar,
    num_blocks: int | None = None,
    key: Array | None = None,
    *,
    per_elt_axis: BatchAxes = None,
) -> aggregating.Aggregator:
    """The mean of each coordinate without a fraction alpha of each tail. See `aggregator`."""
    alpha = validate_or_mask("alpha", alpha, MINORITY_FRACTION)

    def compute_trimmed_mean(x: Array) -> Array:
        return trimmed.trimmed_mean(x, alpha, nan_policy="omit")

    return aggregator(compute_trimmed_mean, num_blocks, key, per_elt_axis=per_elt_axis)


def geometric_median(
    num_blocks: int | None = None, key: Array | None = None, *, per_elt_axis: BatchAxes = None
) -> aggregating.Aggregator:
    """The geometric median of the gradients: `aggregator` with `rb.geometric_median`."""
    return aggregator(geometric.geometric_median, num_blocks, key, per_elt_axis=per_elt_axis)


def filter_mean(
    eps: Scalar,
    num_blocks: int | None = None,
    key: Array | None = None,
    *,
    per_elt_axis: BatchAxes = None,
) -> aggregating.Aggregator:
    """The spectral filter of the gradients: `aggregator` with `rb.filter_mean`.

    eps bounds the fraction of outliers among the gradients, or among the blocks if there are any.
    """
    eps = validate_or_mask("eps", eps, MINORITY_FRACTION)
    return aggregator(
        lambda x: spectral_filter.filter_mean(x, eps), num_blocks, key, per_elt_axis=per_elt_axis
    )


def _compute_median(x: Array) -> Array:
    return quantiles.median(x, nan_policy="omit")


def _encode_ranks(params: Tree) -> tuple[tuple[tuple[()], ...], ...]:
    return tuple(((),) * jnp.ndim(leaf) for leaf in jax.tree.leaves(params))


@estimator(static=("num_blocks",), num_blocks=COUNT)
def _prepare_rows(
    x: Data, num_blocks: int | None, step: Array, key: Array | None = None
) -> tuple[Array, Array]:
    """The finite rows of x or their block means, NaN for the rest, and whether most are finite."""
    present = find_finite_rows(x)
    if num_blocks is None:
        x = fill_missing_rows(x, present)
    else:
        key = None if key is None else jax.random.fold_in(key, step)
        x = compute_block_means(x, partition_rows(len(x), num_blocks, key, present))
    # With fewer finite rows than blocks, some blocks are empty.
    return x, has_majority(present) & has_majority(jnp.isfinite(x[:, 0]))
