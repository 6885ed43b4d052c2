"""The defaults and the validation of options that the MOM regressions share."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxrobust._core.inputs import get_axis_labels
from jaxrobust._core.inputs.labels import match_columns
from jaxrobust.penalties import Penalty, l1

DEFAULT_MAX_STEPS, DEFAULT_RTOL = 20_000, 0.3
DEFAULT_PENALTY = l1()
# A default grid of K has at most this many values. If the rows allow, its largest value is at least
# `MIN_GRID_LIMIT`, which tolerates two outliers.
MAX_GRID_SIZE, MIN_GRID_LIMIT = 8, 5


def align_penalty_columns[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate an estimator, so that `penalty.columns` is matched by name with the columns of `x`.

    This must run before `estimator`, which converts `x` to an array without names.
    """

    @functools.wraps(function)
    def call_estimator(*args: P.args, **kwargs: P.kwargs) -> R:
        penalty = kwargs.get("penalty")
        if isinstance(penalty, Penalty) and penalty.columns is not None:
            labels = get_axis_labels(args[0] if args else kwargs.get("x"))
            columns = labels[1] if len(labels) == 2 else None
            order = match_columns(columns, penalty.columns, "x", "penalty")
            if order is not None:
                penalty = jax.tree.map(
                    lambda leaf: leaf[np.array(order)] if np.ndim(leaf) else leaf, penalty
                )
            # The names are static, so keeping them would compile once for each set of names.
            kwargs["penalty"] = dataclasses.replace(penalty, columns=None)
        return function(*args, **kwargs)

    return call_estimator


def check_penalty(arguments: dict[str, Any], requires_lam: bool = True) -> None:
    """Reject a `penalty` of the wrong type, and `lam` or `penalty` without the other."""
    penalty, lam = arguments["penalty"], arguments["lam"]
    if not isinstance(penalty, Penalty | None):
        raise ValueError(
            "penalty must be None or a Penalty, such as rb.penalties.l1() or "
            f"rb.penalties.Penalty(value, prox); got {penalty!r}."
        )
    if penalty is None and lam is not None:
        raise ValueError("lam requires a penalty, such as penalty=rb.penalties.l1().")
    if requires_lam and penalty is not None and lam is None:
        raise ValueError("penalty requires lam, its weight. Pass lam, or let mom_cv choose it.")


def prepare_grids(arguments: dict[str, Any]) -> None:
    """Check the shapes of `lam` and `num_blocks`, and convert the latter to a sorted tuple."""
    for name in ("lam", "num_blocks"):
        shape = np.shape(arguments[name])
        if len(shape) > 1 or 0 in shape:
            raise ValueError(f"{name} must be a number or a non-empty list; got shape {shape}.")
    if arguments["num_blocks"] is not None:
        arguments["num_blocks"] = tuple(np.unique(arguments["num_blocks"]).tolist())


def build_block_count_grid(row_count: int, min_block_size: int) -> tuple[int, ...]:
    """Odd values of K, in geometric steps from 1 to about `row_count / min_block_size`."""
    limit = max(row_count // min_block_size, min(row_count - 1, MIN_GRID_LIMIT), 1)
    return tuple(sorted({int(k) | 1 for k in np.geomspace(1, limit, MAX_GRID_SIZE)}))
