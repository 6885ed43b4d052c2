"""Runs estimators and a study on four CPU devices, and asserts that sharding changes no result."""

import contextlib
import functools

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

import jaxrobust as rb
from jaxrobust import contamination, study

SHARDED = PartitionSpec("devices")


def check_estimator(estimator, x, mesh):
    def shard_rows(array):
        return jax.device_put(array, NamedSharding(mesh, SHARDED))

    def map_shards(function):
        return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=SHARDED, out_specs=SHARDED))

    gradient = jax.grad(lambda rows: (estimator(rows) ** 2).sum())
    expected, expected_gradients = np.array(jax.vmap(estimator)(x)), np.array(jax.vmap(gradient)(x))
    for context in (contextlib.nullcontext, functools.partial(jax.set_mesh, mesh)):
        with context():
            estimates = jax.vmap(estimator)(shard_rows(x))
            assert estimates.sharding.shard_shape(estimates.shape) == (2, x.shape[2])
            assert_allclose(estimates, expected, atol=1e-5)
            assert_allclose(estimator(shard_rows(x[0])), expected[0], atol=1e-5)
            assert_allclose(estimator(x[0]), expected[0], atol=1e-5)
            assert_allclose(map_shards(jax.vmap(estimator))(shard_rows(x)), expected, atol=1e-5)
    with jax.set_mesh(mesh):
        assert_allclose(gradient(shard_rows(x[0])), expected_gradients[0], atol=1e-5)
        assert_allclose(
            map_shards(jax.vmap(gradient))(shard_rows(x)), expected_gradients, atol=1e-5
        )


def run_study():
    def draw_sample(key, eps):
        return contamination.huber(key, 30, 2, eps, contamination.shift(3.0))

    results = study.run(
        draw_sample, {"median": rb.median}, {"eps": [0.1]}, num_seeds=8, progress=False
    )
    return results["squared_error"].values


def main():
    jax.config.update("jax_num_cpu_devices", 4)
    x = np.random.default_rng(0).normal(size=(8, 64, 3)).astype(np.float32)
    explicit_mesh = jax.make_mesh((4,), ("devices",))
    check_estimator(lambda rows: rb.geometric_median(rows).location, x, explicit_mesh)
    check_estimator(rb.median, x, jax.make_mesh((4,), ("devices",), (AxisType.Auto,)))
    expected = run_study()
    with jax.set_mesh(jax.make_mesh((2,), ("devices",))):
        assert_allclose(run_study(), expected)


if __name__ == "__main__":
    main()
