"""The metric that measures each `theory.Bound.quantity`."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxrobust import study
from jaxrobust._core.results import get_estimate
from jaxrobust._core.types import Sample


def compute_error(result: Any, sample: Sample) -> Array:
    return jnp.sqrt(study.metrics.squared_error(result, sample))


def compute_signed_error(result: Any, sample: Sample) -> Array:
    return jnp.squeeze(get_estimate(result)) - jnp.squeeze(sample.truth)


def compute_distance_to_inlier_mean(result: Any, sample: Sample) -> Array:
    inlier_mean = jnp.mean(sample.data.T, axis=-1, where=~sample.is_outlier)
    return compute_error(result, sample._replace(truth=inlier_mean))


# "l2_error" and "excess_risk" assume a design with identity covariance.
METRICS_BY_QUANTITY = {
    "error": study.Metric(compute_error),
    "squared_error": study.Metric(study.metrics.squared_error),
    "signed_error": study.Metric(compute_signed_error),
    "distance_to_inlier_mean": study.Metric(compute_distance_to_inlier_mean),
    "l2_error": study.Metric(compute_error),
    "excess_risk": study.metrics.prediction_risk(),
}
