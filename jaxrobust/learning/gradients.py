"""Reads the per-example gradients that an aggregator receives."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from numpy.lib.array_utils import normalize_axis_tuple

from jaxrobust._core.inputs import to_float_array
from jaxrobust.learning import trees

type BatchAxes = int | Sequence[int] | None

STACKING_HINT = "Stack one for each example, with jax.vmap(jax.grad(loss), (None, 0))."


def read_gradients(leaves: dict[str, Any], params: dict[str, Any] | None) -> dict[str, Any]:
    """Floating-point arrays for the leaves that are gradients.

    The leaves of integer parameters, such as a step counter, are not gradients and are dropped.
    `jax.grad(..., allow_int=True)` gives them the dtype float0.
    """
    arrays = trees.read_row_arrays(
        {n: leaf for n, leaf in leaves.items() if getattr(leaf, "dtype", 0) != jax.dtypes.float0}
    )
    integer_names = [name for name, array in arrays.items() if not trees.is_floating(array)]
    if len(integer_names) < len(arrays):
        for name in integer_names:
            if params is None or jnp.issubdtype(jnp.result_type(params[name]), jnp.floating):
                raise ValueError(
                    f"{name} has the dtype {arrays[name].dtype} among floating-point gradients. "
                    "If it is a gradient, convert it to float. If it belongs to an integer "
                    "parameter, pass params to update, which then gives it an update of zero."
                )
            del arrays[name]
    if not arrays:
        raise ValueError("gradients has only leaves of dtype float0. Pass floating-point ones.")
    return {name: to_float_array(array, name) for name, array in arrays.items()}


def infer_batch_axes(gradients: dict[str, Any], param_ranks: dict[str, int]) -> tuple[int, ...]:
    """The leading axes that the gradients have in addition to those of the parameters."""
    counts = {array.ndim - param_ranks[name] for name, array in gradients.items()}
    if len(counts) > 1 or min(counts) < 1:
        shapes = ", ".join(str(array.shape) for array in gradients.values())
        raise ValueError(
            f"Parameters with {[param_ranks[name] for name in gradients]} dimensions have "
            f"gradients of shapes {shapes}. {STACKING_HINT}"
        )
    return tuple(range(min(counts)))


def split_shape(shape: tuple[int, ...], axes: int | Sequence[int]) -> tuple[tuple[int, ...], ...]:
    """The indices of the batch axes of a gradient, and the indices of its other axes."""
    batch_axes = normalize_axis_tuple(axes, len(shape), "per_elt_axis")
    return batch_axes, tuple(axis for axis in range(len(shape)) if axis not in batch_axes)


def merge_batch_axes(
    gradients: dict[str, Any], axes: int | Sequence[int], params: dict[str, Any] | None
) -> dict[str, Any]:
    """The gradients with their batch `axes` merged into one first axis."""
    merged, batch_shapes = {}, {}
    for name, array in gradients.items():
        batch_axes, other_axes = split_shape(array.shape, axes)
        batch_shape = batch_shapes[name] = tuple(array.shape[axis] for axis in batch_axes)
        param_shape = tuple(array.shape[axis] for axis in other_axes)
        if params is not None and param_shape != jnp.shape(params[name]):
            raise ValueError(
                f"A parameter of shape {jnp.shape(params[name])} has gradients of shape "
                f"{array.shape}, in {name}. {STACKING_HINT}"
            )
        if batch_axes != (0,):
            array = array.transpose(*batch_axes, *other_axes)
            array = array.reshape(math.prod(batch_shape), *param_shape)
        merged[name] = array
    if len(set(batch_shapes.values())) > 1:
        raise ValueError(
            f"The gradients have the batch shapes {batch_shapes}. Give each batch axis the same "
            "length in every leaf."
        )
    trees.count_rows(merged, "gradients")
    return merged
