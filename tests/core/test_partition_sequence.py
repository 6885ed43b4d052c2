"""The distribution of the partitions that `PartitionSequence` draws."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust._core.partitions import draw_partition_sequence


def test_reshuffled_blocks_are_balanced_and_pair_rows_uniformly():
    present = jnp.arange(60) % 20 != 3
    blocks = draw_partition_sequence(jax.random.key(0), present, 7, reshuffle=True)
    labels = np.array(jax.jit(jax.vmap(blocks.compute_labels))(jnp.arange(2000)))
    assert (labels[:, ~present] == 7).all()
    labels = labels[:, present]
    assert {size for row in labels for size in np.bincount(row)} == {8, 9}
    frequencies = (labels[:, :, None] == labels[:, None, :]).mean(axis=0)[np.triu_indices(57, 1)]
    # Only the 8 * 21 pairs within a run never share a block. The frequency of each other pair is
    # within 5 standard errors of 1/7.
    assert np.sum(frequencies == 0) == 8 * 21
    assert np.abs(frequencies[frequencies > 0] - 1 / 7).max() < 5 * np.sqrt(6 / 49 / 2000)
