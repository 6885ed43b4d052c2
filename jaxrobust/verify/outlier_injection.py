"""Inserts a given number of distant outliers, in the patterns that cause breakdown.

The data may be NumPy or JAX arrays. `count` may be traced if rows are replaced.
"""

from typing import Any

import numpy as np

# Consecutive outliers contaminate the most blocks under a round-robin partition, and evenly spaced
# ones under a partition into consecutive rows. For random blocks all placements are equivalent.
PLACEMENTS = ("first", "last", "evenly spaced")
NUM_PATTERNS = 3


def inject_outliers(
    data: Any, count: Any, mode: str, placement: Any, pattern: Any, distance: Any
) -> tuple[Any, Any]:
    """Return `data` with `count` outliers, and the mask of the outliers.

    Args:
        data: x, or the tuple (x, y).
        count: The number of outliers.
        mode: "add" or "replace".
        placement: An index into `PLACEMENTS`, which selects the outliers' row indices.
        pattern: An index below `NUM_PATTERNS`, which selects their values.
        distance: Their distance from the mean, in standard deviations.
    """
    parts = data if isinstance(data, tuple) else (data,)
    xp, n = parts[0].__array_namespace__(), len(parts[0])
    row_count = n + count if mode == "add" else n
    index = np.arange(row_count)
    spacing = row_count // xp.maximum(count, 1)
    spaced_rank = xp.where(index % spacing == 0, index // spacing, row_count)
    rank = xp.stack([index, index[::-1], spaced_rank])[placement]
    is_outlier = rank < count
    source_index = xp.maximum(xp.cumsum(~is_outlier) - 1, 0) if mode == "add" else index

    def contaminate_part(part: Any, offsets: list[Any]) -> Any:
        """`offsets` has one entry per pattern, in standard deviations. None keeps the row."""
        rows = part.reshape(n, -1)
        center, spread = rows.mean(axis=0), xp.where(rows.std(axis=0) > 0, rows.std(axis=0), 1)
        clean = rows[source_index]
        candidates = [clean if offset is None else center + spread * offset for offset in offsets]
        outliers = xp.stack(xp.broadcast_arrays(clean, *candidates)[1:])[pattern]
        return xp.where(is_outlier[:, None], outliers, clean).reshape(row_count, *part.shape[1:])

    if isinstance(data, tuple):
        # The patterns: an outlying y with x unchanged, at a typical point, and at high leverage.
        x = contaminate_part(data[0], [None, 1.0, distance**0.5])
        return (x, contaminate_part(data[1], [distance, distance, -distance])), is_outlier
    # The patterns: one point on the diagonal, one on the first axis, and distinct collinear points.
    first_axis = np.eye(1, data.size // n)[0]
    offsets = [distance, -distance * first_axis, distance * (1.0 + rank[:, None])]
    return contaminate_part(data, offsets), is_outlier
