"""Passes values to a user's function by the names of its parameters."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from jaxrobust._core.decorator import get_declaration


def get_accepted_parameters(function: Callable[..., Any], names: Collection[str]) -> list[str]:
    """Those of `names` that `function` accepts as keywords."""
    parameters = inspect.signature(function).parameters
    accepts_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return [name for name in names if accepts_all or name in parameters]


def get_required_parameters(function: Callable[..., Any], num_positional: int) -> list[str]:
    """The parameters after the first `num_positional` that the caller must supply.

    They have no default or an estimator declares them `requested`, and no `partial` binds them.
    """
    parameters = list(inspect.signature(function).parameters.values())[num_positional:]
    declaration = get_declaration(function)
    requested = set(declaration.requested if declaration else ())
    # `inspect.signature` misses these if `update_wrapper` was applied to the `partial`.
    bound = getattr(function, "keywords", ())
    return [
        p.name
        for p in parameters
        if (p.default is p.empty or p.name in requested)
        and p.name not in bound
        and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]


def call_by_name(
    function: Callable[..., Any], positional: tuple[Any, ...], values: Mapping[str, Any]
) -> Any:
    """Call `function` with `positional`, and with those of `values` that it requires."""
    names = get_required_parameters(function, len(positional))
    _require_axes("The function", names, values)
    return function(*positional, **{name: values[name] for name in names})


def get_bound_parameters(bound: Callable[..., Any], axes: Collection[Any]) -> list[str]:
    """The `axes` that are parameters of a bound or a rate, except those that a `partial` fixes."""
    fixed_names, parameters = getattr(bound, "keywords", ()), inspect.signature(bound).parameters
    names = [name for name in parameters if name in axes and name not in fixed_names]
    _require_axes("The bound or rate", get_required_parameters(bound, 0), names)
    return names


def _require_axes(subject: str, required: list[str], available: Collection[str]) -> None:
    if missing := [name for name in required if name not in available]:
        raise ValueError(
            f"{subject} needs {missing[0]}, which is not an axis of the grid. Add that axis, or "
            f"fix its value with functools.partial(function, {missing[0]}=...)."
        )
