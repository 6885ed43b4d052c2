"""The script whose killed run, under jaxrobust 0.2.0, is stored in tests/data/study-0.2.0."""

import functools

import jaxrobust as rb
from jaxrobust import contamination, study

ESTIMATORS = {
    "mean": rb.sample_mean,
    "trimmed mean": functools.partial(rb.trimmed_mean, alpha=0.2),
    "filter": rb.filter_mean,
}
GRID = {
    "law": {"t5": contamination.student_t(5)},
    "eps": [0, 0.1],
    "distance": {"near": 3.0, "far": 30.0},
}


def draw_sample(key, law, eps, distance):
    return contamination.huber_deterministic(key, 60, 3, eps, contamination.shift(distance), law)


def run_study(path, sampler=draw_sample, estimators=ESTIMATORS, grid=GRID, **options):
    metrics = {"recall": study.metrics.outlier_recall()}
    options = {"num_seeds": 6, "progress": False, "metrics": metrics} | options
    return study.run(sampler, estimators, grid, path=path, **options)
