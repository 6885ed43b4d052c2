"""The sample that the tests of the MOM criterion and of the selection rules share."""

import numpy as np

COEF = np.array([2.0, 0.0, -3.0])


def draw_sample(seed=0, num_outliers=0, noise=1.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(60, 3))
    y = x @ COEF + noise * rng.normal(size=60)
    x[:num_outliers], y[:num_outliers] = 1, 1e4
    return x, y
