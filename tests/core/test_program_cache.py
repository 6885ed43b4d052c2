"""The estimators' compiled programs are released before the process runs out of mappings."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrobust._core import program_cache
from jaxrobust._core.decorator import estimator

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits the mappings")

MAX_PROGRAMS = 4
NUM_SHAPES = 12


@estimator()
def sum_squares(x):
    return jnp.sum(x * x)


def count_programs():
    executables = jax.devices()[0].client.live_executables()
    return sum("sum_squares" in executable.hlo_modules()[0].name for executable in executables)


@pytest.fixture
def small_budget(monkeypatch):
    """A budget of `MAX_PROGRAMS`, in a process where each program of `sum_squares` is a mapping."""
    jax.clear_caches()
    gc.collect()
    monkeypatch.setattr(program_cache, "count_mappings", count_programs)
    monkeypatch.setattr(program_cache, "MAPPING_BUDGET", MAX_PROGRAMS)
    monkeypatch.setattr(program_cache, "MIN_MAPPING_GROWTH", 1)
    monkeypatch.setattr(program_cache, "COMPILATIONS_PER_CHECK", 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda n: sum_squares(np.ones(n)),
        lambda n: jax.vmap(sum_squares)(np.ones((n, 2), np.float32)),
        lambda n: jax.grad(sum_squares)(np.ones(n, np.float32)),
    ],
    ids=["plain", "vmap-batch-sizes", "grad"],
)
def test_programs_are_bounded_and_the_users_stay_cached(call, small_budget):
    double = jax.jit(lambda x: 2 * x)
    double(1.0)
    counts = []
    for n in range(2, NUM_SHAPES):
        call(n)
        counts.append(count_programs())
    assert max(counts) == MAX_PROGRAMS
    with jax.no_tracing(True):
        assert double(2.0).item() == 4


def test_programs_within_the_budget_are_kept(small_budget):
    for n in range(1, MAX_PROGRAMS):
        sum_squares(np.ones(n))
    with jax.no_tracing(True):
        assert [sum_squares(np.ones(n)) for n in range(1, MAX_PROGRAMS)] == [1, 2, 3]


def test_users_jit_is_cleared_only_near_the_system_limit(small_budget, monkeypatch):
    monkeypatch.setattr(program_cache, "read_mapping_limit", lambda: 2 * MAX_PROGRAMS)
    jitted, counts = jax.jit(sum_squares), []
    for n in range(1, NUM_SHAPES):
        assert jitted(np.ones(n, np.float32)) == n
        counts.append(count_programs())
    assert MAX_PROGRAMS < max(counts) < 2 * MAX_PROGRAMS


def test_release_does_not_disturb_other_threads(small_budget):
    sizes = list(range(1, NUM_SHAPES)) * 2
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: sum_squares(np.ones(n)), sizes)) == sizes


def test_compiled_program_adds_to_the_count_of_mappings():
    gc.collect()
    before = program_cache.count_mappings()
    sum_squares(np.ones((3, 5, 7)))
    assert before < program_cache.count_mappings() < program_cache.read_mapping_limit()
