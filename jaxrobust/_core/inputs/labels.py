"""Compares row labels, and matches column names."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from jaxrobust._core.inputs.categories import is_missing_label
from jaxrobust._core.inputs.frames import get_axis_labels, materialize, select_columns

MAX_LABELS_IN_MESSAGE = 8


def check_row_labels(x: Any, y: Any, x_name: str = "x", y_name: str = "y") -> None:
    """Raise ValueError if two containers that are paired by position have other row labels."""
    x_labels, y_labels = get_axis_labels(x), get_axis_labels(y)
    if x_labels and y_labels:
        check_same_labels(x_labels[0], y_labels[0], x_name, y_name)


def check_same_labels(expected: Any, given: Any, reference_name: str, name: str) -> None:
    """Raise ValueError if two axes of equal length have labels that disagree."""
    if expected is None or given is None or len(expected) != len(given):
        return
    if _are_equal(expected, given) or _are_unrelated(expected, given):
        return
    expected, given = _normalize_labels(expected), _normalize_labels(given)
    index = next((i for i, (a, b) in enumerate(zip(expected, given, strict=True)) if a != b), None)
    if index is None:
        return
    raise ValueError(
        f"{reference_name} and {name} have different row labels: at position {index}, "
        f"{reference_name} has {expected[index]!r} and {name} has {given[index]!r}. "
        f"Align them, as y.loc[x.index] does, or pass {name}.to_numpy() to pair the rows by "
        "position. Missing rows need not be dropped first."
    )


def match_columns(
    expected: Sequence[Any] | None, given: Sequence[Any] | None, reference_name: str, name: str
) -> list[int] | None:
    """The index in `given` of each name in `expected`, or None to match by position.

    Raises:
        ValueError: If a name in `expected` is absent from `given`, or is ambiguous.
    """
    if expected is None or given is None:
        return None
    if _are_equal(expected, given) or _are_unrelated(expected, given):
        return None
    expected_counts, given_counts = Counter(expected), Counter(given)
    if absent := [label for label in expected_counts if label not in given_counts]:
        unknown = [label for label in given_counts if label not in expected_counts]
        detail = f", and has the unknown columns {_format_labels(unknown)}" if unknown else ""
        raise ValueError(
            f"{name} lacks the columns {_format_labels(absent)} of {reference_name}{detail}. "
            "Columns are matched by name; pass a NumPy array to match them by position."
        )
    if repeated := [c for c, count in expected_counts.items() if count * given_counts[c] > 1]:
        raise ValueError(
            f"The columns of {name} cannot be matched with those of {reference_name}, because the "
            f"names {_format_labels(repeated)} are duplicated. Give each column a unique name."
        )
    indices = {label: index for index, label in enumerate(given)}
    return [indices[label] for label in expected]


def select_fitted_columns(data: Any, columns: Sequence[Any] | None, name: str) -> Any:
    """The `columns` of a table or of a labeled row, in that order. Other columns are dropped."""
    if columns is None:
        return data
    if isinstance(data, list | tuple) and data and len(get_axis_labels(data[0])) == 1:
        return [select_fitted_columns(row, columns, name) for row in data]
    data = materialize(data)
    labels = get_axis_labels(data)
    indices = match_columns(columns, labels[-1], "the fit", name) if labels else None
    return data if indices is None else select_columns(data, indices)


def are_disjoint(first: Collection[Any], second: Collection[Any]) -> bool:
    return set(first).isdisjoint(second)


def _normalize_labels(labels: Collection[Any]) -> list[Any]:
    """The labels, with None for those that are missing, which do not compare equal."""
    return [None if is_missing_label(label) else label for label in labels]


def _are_equal(first: Any, second: Any) -> bool:
    if isinstance(first, tuple) or isinstance(second, tuple):
        return _normalize_labels(first) == _normalize_labels(second)
    return first.equals(second)


def _are_unrelated(first: Collection[Any], second: Collection[Any]) -> bool:
    """Whether one axis has only a library's default labels, and the other has none of those."""
    return (_is_default(first) or _is_default(second)) and are_disjoint(first, second)


def _is_default(labels: Collection[Any]) -> bool:
    """Whether the labels are those that pandas or polars give to an unlabeled array."""
    return all(str(label).removeprefix("column_") == str(i) for i, label in enumerate(labels))


def _format_labels(labels: list[Any]) -> str:
    num_omitted = len(labels) - MAX_LABELS_IN_MESSAGE
    suffix = f" and {num_omitted} more" if num_omitted > 0 else ""
    return f"{labels[:MAX_LABELS_IN_MESSAGE]}{suffix}"
