"""Batched PyTorch versions of three estimators, for tensors of shape (members, n, p)."""

import torch
from peers.basic_study import MAX_STEPS, RTOL, TRIM_FRACTION


def compute_medians(x):
    """`torch.median` gives the lower of the middle two, so n must be odd."""
    return x.median(dim=1).values


def compute_trimmed_means(x):
    trim_count = int(TRIM_FRACTION * x.shape[1])
    return x.sort(dim=1).values[:, trim_count : x.shape[1] - trim_count].mean(dim=1)


def compute_geometric_medians(x):
    location, tolerance = x.mean(dim=1, keepdim=True), RTOL * x.shape[2] ** 0.5
    for _ in range(MAX_STEPS):
        differences = x - location
        weights = 1 / torch.linalg.vector_norm(differences, dim=2)[:, None]
        step = weights @ differences / weights.sum(dim=2, keepdim=True)
        location = location + step
        if torch.linalg.vector_norm(step, dim=2).max() <= tolerance:
            break
    return location[:, 0]
