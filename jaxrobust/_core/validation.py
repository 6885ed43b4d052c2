"""The types and ranges that options may take, and the checks of shapes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

from jaxrobust._core.inputs import read_array


@dataclass(frozen=True)
class Rule:
    """The declared type and range of an option.

    Attributes:
        is_satisfied: The condition. A numeric one must apply to NumPy and to traced arrays.
        requirement: The condition in words, which completes "`name` must be".
        value_type: `float`, `int`, or the type of a non-numeric option.
    """

    is_satisfied: Callable[[Any], Any]
    requirement: str
    value_type: type = float

    def check(self, name: str, value: Any) -> Any:
        """Validate a concrete `value`, and convert it so that 1 and 1.0 compile once."""
        require_concrete(name, value)
        if self.value_type not in (int, float):
            if self.is_satisfied(value):
                return value
        elif (array := _read_numbers(name, value)) is not None:
            has_type = self.value_type is float or _are_integers(array)
            if has_type and self.is_satisfied(array).all():
                return array.astype(self.value_type) if array.ndim else self.value_type(array)
        raise ValueError(f"{name}={value!r} is not allowed: {name} must be {self.requirement}.")


def _read_numbers(name: str, value: Any) -> np.ndarray | None:
    """`value` as an array in which missing entries are NaN, or None if it is not numeric."""
    if type(value) is float or (type(value) is int and value.bit_length() < 64):
        return np.asarray(value)
    try:
        array = read_array(value, name, keep_integers=True).values
    except ValueError:
        return None
    require_concrete(name, array)
    return None if array.dtype == bool else np.asarray(array)


def _are_integers(array: np.ndarray) -> bool:
    return array.dtype.kind in "iu" or bool(np.all(np.isfinite(array) & (np.floor(array) == array)))


def require_concrete(name: str, value: Any) -> None:
    if isinstance(value, Tracer):
        raise ValueError(
            f"{name} fixes a shape or selects code, so it cannot be traced. "
            "Name it in `static` of study.run, or in `static_argnames` of jax.jit."
        )


def validate_or_mask(name: str, value: Any, rule: Rule) -> Any:
    """`value` if it satisfies `rule`. If not, a concrete value raises and a traced one is NaN."""
    if isinstance(value, Tracer):
        return jnp.where(rule.is_satisfied(value), value, jnp.nan)
    return rule.check(name, value)


def make_choice_rule(*choices: str) -> Rule:
    return Rule(choices.__contains__, " or ".join(map(repr, choices)), str)


POSITIVE = Rule(lambda v: (v > 0) & (v < math.inf), "a positive, finite number")
NON_NEGATIVE = Rule(lambda v: (v >= 0) & (v < math.inf), "a finite number, 0 or more")
MINORITY_FRACTION = Rule(
    lambda v: (v >= 0) & (v < 0.5), "a fraction in [0, 0.5), such as 0.1 for 10%"
)
FRACTION = Rule(lambda v: (v >= 0) & (v <= 1), "a fraction in [0, 1], such as 0.25 for 25%")
PROBABILITY = Rule(lambda v: (v > 0) & (v < 1), "a probability in (0, 1)")
COUNT = Rule(lambda v: v >= 1, "a whole number, 1 or more", int)
NAN_POLICY = make_choice_rule("propagate", "omit")


def check_matrix(x: Array, name: str = "x") -> None:
    if x.ndim != 2:
        remedy = f" For a single column, pass np.reshape({name}, (-1, 1))." if x.ndim == 1 else ""
        raise ValueError(
            f"{name} must have shape (n, p), with one row per observation, not {x.shape}.{remedy}"
        )
    if x.size == 0:
        raise ValueError(f"{name} is empty, of shape {x.shape}. It needs a row and a column.")
