"""The robust means of Dalalyan (2018) in plain NumPy, for finite data of moderate magnitude.

They share no code with the package. Tests compare results with them, and benchmarks run times.
A function that mirrors an estimator has the estimator's name.
"""

import numpy as np
from scipy import linalg, optimize, special


def compute_norms(z):
    return np.sqrt(np.einsum("ij,ij->i", z, z))


def estimate_sigma(distance, p):
    return float(np.median(distance) / np.sqrt(special.chdtri(p, 0.5)))


def compute_pruning_radius(n, p):
    return float(2 * np.sqrt(p) + np.sqrt(2 * np.log(100 * n)))


def group_lasso_mean(x, lam=None, scale=None, rtol=1e-12):
    p = x.shape[1]
    center = np.median(x, axis=0)
    z = x - center
    scale = scale or estimate_sigma(compute_norms(z), p)
    k = 3 * p**0.5 * scale if lam is None else lam / 2
    m = np.zeros_like(center)
    for _ in range(10_000):
        weights = k / np.maximum(compute_norms(z - m), k)
        m, previous = weights @ z / weights.sum(), m
        if np.linalg.norm(m - previous) <= max(rtol, 8 * np.finfo(x.dtype).eps) * p**0.5 * scale:
            break
    return center + m


def igst_mean(x, scale=None, c=1.0, num_rounds=10):
    p = x.shape[1]
    m = group_lasso_mean(x, scale=scale)
    for _ in range(num_rounds):
        z = x - m
        distance = compute_norms(z)
        excess = (distance / (scale or estimate_sigma(distance, p))) ** 2 - p
        m = m + c * p**0.25 / np.sqrt(np.maximum(excess, c**2 * p**0.5)) @ z / len(x)
    return m


def spectral_mean(x, scale=None, split=True, parts=None):
    """`parts` lists each stage's indices among the rows not pruned at first; by default random."""
    n, p = x.shape
    distance = compute_norms(x - np.median(x, axis=0))
    scale = scale or estimate_sigma(distance, p)
    x = x[distance <= scale * compute_pruning_radius(n, p)]
    if parts is None:
        stage_count = max(1, int(np.ceil(np.log2(p))))
        parts = [slice(None)] * stage_count
        if split:
            parts = np.array_split(np.random.default_rng(0).permutation(len(x)), stage_count)
    m, basis = np.zeros(p, x.dtype), np.eye(p, dtype=x.dtype)
    for stage, part in enumerate(parts[:-1]):
        y, q = x[part] @ basis if stage else x[part], basis.shape[1]
        y = y[compute_norms(y - np.median(y, axis=0)) <= scale * compute_pruning_radius(n, q)]
        mean = y.mean(axis=0)
        y = y - mean
        vectors = np.linalg.eigh(y.T @ y)[1]
        low = vectors[:, : q // 2]
        m += basis @ (low @ (mean @ low))
        basis = basis @ vectors[:, q // 2 :]
    return m + basis @ np.median(x[parts[-1]] @ basis, axis=0)


def search_ellipsoid(x, eps, scale=None, two_sided=False):
    """The location, the weights and the number of cuts."""
    n, p = x.shape
    center = np.median(x, axis=0)
    distance = compute_norms(x - center)
    estimate = estimate_sigma(distance, p)
    scale = scale or estimate
    radius = compute_pruning_radius(n, p) * max(scale, estimate)
    y = (x - center) * (radius / np.maximum(distance, radius) / scale)[:, None]
    s, m = int(n * eps + 1e-9), n - 1
    max_weight, threshold = 1 / (n - 2 * s), (1 + np.sqrt(p / (n - s))) ** 2 - eps * np.log(eps)
    w = np.full(n, 1 / n, x.dtype)
    # The ellipsoid's matrix is size * shape, so that a step is a rank-one update of `shape`.
    shape, size = np.asfortranarray(np.eye(n, dtype=x.dtype) - 1 / n), (max_weight - 1 / n) ** 0.5
    add_outer = linalg.get_blas_funcs("ger", (shape,))
    for cut_count in range(20 * n + 1000):
        violation = np.maximum(w - max_weight, -w)
        worst_index = violation.argmax()
        if violation[worst_index] > 0:
            b, depth = np.sign(w[worst_index]) * shape[worst_index], violation[worst_index]
        else:
            centered = y - w @ y
            values, vectors = np.linalg.eigh(centered.T * w @ centered)
            j, sign = (0, -1) if two_sided and 2 - values[0] > values[-1] else (-1, 1)
            if sign * (values[j] - 1) <= threshold - 1:
                return center + scale * (w @ y), w, cut_count
            b, depth = sign * ((centered @ vectors[:, j]) ** 2 - values[j]) @ shape, 0
        a = float(depth / (size * np.linalg.norm(b)))
        b = b / np.linalg.norm(b)
        d = shape @ b
        w = w - size * (1 + m * a) / (m + 1) * d
        contraction = 1 - np.sqrt((m - 1) * (1 - a) / ((m + 1) * (1 + a)))
        shape = add_outer(-contraction, d, b, a=shape, overwrite_a=True)
        size *= m * ((1 - a * a) / (m * m - 1)) ** 0.5
    raise RuntimeError("No weights passed the test.")


def ellipsoid_mean(x, eps, scale=None, two_sided=False):
    return search_ellipsoid(x, eps, scale, two_sided)[0]


def sweep_angles(point, x, tolerance=1e-9):
    """The depth as a count, and the angle of a line that has that many rows on its left."""
    v = x - point
    v = v[np.abs(v[:, 0]) + np.abs(v[:, 1]) > tolerance]
    if not len(v):
        return len(x), 0.0
    angles = np.sort(np.arctan2(v[:, 1], v[:, 0]))
    two_turns = np.concatenate([angles, angles + 2 * np.pi])
    # The count is smallest just after the line has passed a row.
    first = np.searchsorted(two_turns, angles + tolerance)
    last = np.searchsorted(two_turns, angles + np.pi + tolerance)
    i = (last - first).argmin()
    gap = min(two_turns[first[i]], two_turns[last[i]] - np.pi) - angles[i]
    return len(x) - len(v) + last[i] - first[i], angles[i] + gap / 2


def tukey_depth(points, x, directions=None):
    """Exact for p = 2; or over the rows of `directions`, both ways."""
    n = len(x)
    if directions is None:
        return np.array([sweep_angles(point, x)[0] for point in points]) / n
    counts = np.full(len(points), n)
    for rows, projection in zip(np.sort(directions @ x.T), directions @ points.T, strict=True):
        below, above = (
            rows.searchsorted(projection + 1e-9),
            n - rows.searchsorted(projection - 1e-9),
        )
        counts = np.minimum(counts, np.minimum(below, above))
    return counts / n


def tukey_median(x, directions=None):
    """The centroid of the deepest region for p = 2 and rows in general position.

    Given `directions`, a point of the greatest depth over them instead.
    """
    if directions is not None:
        return _find_deepest_point(x, directions)
    (left, bottom), (right, top) = x.min(axis=0), x.max(axis=0)
    box = np.array([[left, bottom], [right, bottom], [right, top], [left, top]], float)
    polygon, max_depth = box, 0
    while len(polygon):
        depth, angle = sweep_angles(_compute_centroid(polygon), x)
        max_depth = max(max_depth, depth)
        polygon = _cut_polygon(polygon, x, angle, max_depth + 1)
    polygon, tested = box, set()
    while corner := next((c for c in map(tuple, polygon) if c not in tested), None):
        tested.add(corner)
        depth, angle = sweep_angles(corner, x)
        if depth < max_depth:
            polygon = _cut_polygon(polygon, x, angle, max_depth)
    return _compute_centroid(polygon)


def _compute_centroid(polygon):
    offsets = polygon - polygon[0]
    areas = offsets[:-1, 0] * offsets[1:, 1] - offsets[:-1, 1] * offsets[1:, 0]
    if areas.sum() < 1e-20:
        return polygon.mean(axis=0)
    return polygon[0] + areas @ (offsets[:-1] + offsets[1:]) / (3 * areas.sum())


def _cut_polygon(polygon, x, angle, k):
    """Cut by the two lines through two rows that are nearest to `angle` and exclude k - 1 rows."""
    tangent = np.array([np.cos(angle), np.sin(angle)])
    inward = np.array([tangent[1], -tangent[0]])
    i = np.argpartition(x @ inward, k - 1)[k - 1]
    v = np.delete(x, i, axis=0) - x[i]
    slopes = (v @ inward) / (v @ tangent)
    for side in (1, -1):
        rotation = side * (side * np.arctan(slopes) % np.pi).min()
        value = (polygon - x[i]) @ (np.cos(rotation) * inward - np.sin(rotation) * tangent)
        value[np.abs(value) < 1e-12] = 0
        corners = []
        for j in range(len(polygon)):
            if value[j - 1] * value[j] < 0:
                fraction = value[j] / (value[j] - value[j - 1])
                corners.append(polygon[j] + fraction * (polygon[j - 1] - polygon[j]))
            if value[j] >= 0:
                corners.append(polygon[j])
        polygon = np.reshape(corners, (-1, 2))
    return polygon


def _find_deepest_point(x, directions):
    """Bisect on the depth, with a linear program for the widest margin at each."""
    n, p = x.shape
    table = np.sort(directions @ x.T)
    matrix = np.c_[np.r_[directions, -directions], np.ones(2 * len(directions))]
    best, low, high = x[0], 1, n
    while low < high:
        k = (low + high + 1) // 2
        is_feasible = (table[:, k - 1] <= table[:, n - k]).all()
        if is_feasible:
            bounds = np.r_[table[:, n - k], -table[:, k - 1]]
            solution = optimize.linprog(-np.eye(p + 1)[p], matrix, bounds, bounds=(None, None)).x
            is_feasible = solution[p] >= -1e-10
        best, low, high = (solution[:p], k, high) if is_feasible else (best, low, k - 1)
    return best
