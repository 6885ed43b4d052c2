"""Aligns the arguments of one call with each other, by their labels."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxrobust._core.inputs.arrays import LabeledArray, read_array
from jaxrobust._core.inputs.frames import AxisLabels, get_axis_labels, transpose_like
from jaxrobust._core.inputs.labels import are_disjoint, check_same_labels, match_columns


def read_aligned_arrays(
    containers: Mapping[str, Any], per_row: Sequence[str], axis: Any = 0
) -> dict[str, LabeledArray]:
    """Read several containers, and match the labels of each with those of the reference.

    Args:
        containers: The arguments, by name.
        per_row: The arguments with one entry per observation, whose row labels must agree. The
            first is the reference, whose columns are matched with the last axis of the others.
        axis: The reference's axis of observations.
    """
    reference_name = per_row[0]
    reference = read_array(containers[reference_name], reference_name, axis=axis)
    arrays = {reference_name: reference}
    for name, container in containers.items():
        if name == reference_name:
            continue
        is_per_row = name in per_row
        container = transpose_like(container, containers[reference_name], trailing=not is_per_row)
        array = read_array(container, name, axis=axis if is_per_row else 0)
        if array.labels and is_per_row:
            check_observation_labels(reference.labels, array.labels, reference_name, name, axis)
        if array.labels and _has_same_variables(reference, array, is_per_row):
            array = _reorder_columns(array, reference.columns, reference_name, name)
        arrays[name] = array
    return arrays


def check_observation_labels(
    expected: AxisLabels, given: AxisLabels, reference_name: str, name: str, axis: Any = 0
) -> None:
    """Raise ValueError if the observations of two arguments have labels that disagree."""
    if len(given) == 1:
        is_single_axis = isinstance(axis, int) and -len(expected) <= axis < len(expected)
        pairs = zip([expected[axis]] if is_single_axis else expected, given, strict=False)
    else:
        # The last axis of a table holds its columns, which are matched by name.
        pairs = zip(expected, given[:-1], strict=False)
    for expected_labels, given_labels in pairs:
        check_same_labels(expected_labels, given_labels, reference_name, name)


def _has_same_variables(reference: LabeledArray, array: LabeledArray, is_per_row: bool) -> bool:
    """Whether the last axis of `array` refers to the columns of `reference`."""
    expected, given = reference.columns, array.columns
    if expected is None or not is_per_row:
        return expected is not None
    # A second table of observations may hold other variables, or one column that broadcasts.
    return given is not None and len(given) == len(expected) and not are_disjoint(expected, given)


def _reorder_columns(
    array: LabeledArray, expected: tuple[Any, ...] | None, reference_name: str, name: str
) -> LabeledArray:
    """`array` with the `expected` columns first, followed by any others, such as an intercept."""
    order = match_columns(expected, array.labels[-1], reference_name, name)
    if order is None:
        return array
    order += sorted(set(range(array.values.shape[-1])) - set(order))
    mask = None if array.mask is None else array.mask[..., order]
    return LabeledArray(array.values[..., order], mask=mask)


def align_option(
    values: Any, container: Any, reference: LabeledArray, reference_name: str, name: str
) -> Any:
    """The `values` of an array option, aligned if its labels are those of an axis of the data.

    Names of columns are matched. Row labels and integer labels, which a Series of unrelated values
    may share by coincidence, must already agree.
    """
    labels = get_axis_labels(container)
    if len(labels) != 1 or (given := labels[0]) is None:
        return values
    for axis, expected in reversed(list(enumerate(reference.labels))):
        if expected is None or len(expected) != len(given) or are_disjoint(expected, given):
            continue
        if axis > 0 and not any(isinstance(label, int) for label in given):
            order = match_columns(expected, given, reference_name, name)
            return values if order is None else values[order]
        check_same_labels(expected, given, reference_name, name)
        break
    return values
