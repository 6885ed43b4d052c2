"""Test accuracy on scikit-learn's bundled data, with gross outliers in 2% of the training rows.

Usage: python benchmarks/accuracy/learning.py [--seeds 5] [--data digits] [--model network]
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.model_selection import train_test_split

from jaxrobust import learning

DATASETS = {"cancer": load_breast_cancer, "digits": load_digits}
HIDDEN_WIDTHS = {"logistic": [], "network": [32]}
EPS, BLOCK_SIZE, BATCH_BLOCKS, NUM_STEPS = 0.02, 16, 15, 1000
ADAM = optax.adamw(optax.cosine_decay_schedule(0.02, NUM_STEPS), weight_decay=0.01)
AGGREGATORS = {
    "plain": optax.stateless(lambda g, _: jax.tree.map(lambda leaf: leaf.mean(axis=0), g)),
    "median": learning.median(),
    "trimmed mean": learning.trimmed_mean(0.4),
    "median of means": learning.median_of_means(BATCH_BLOCKS),
    "geometric median": learning.geometric_median(),
    "filter": learning.filter_mean(0.3),
}


def compute_logits(params, x):
    for weights, bias in params[:-1]:
        x = jax.nn.relu(x @ weights + bias)
    return x @ params[-1][0] + params[-1][1]


def compute_loss(params, x, y):
    return optax.softmax_cross_entropy_with_integer_labels(compute_logits(params, x), y)


def initialize_params(rng, widths):
    shapes = zip(widths[:-1], widths[1:], strict=True)
    return [(jnp.asarray(rng.normal(size=s) / s[0] ** 0.5), jnp.zeros(s[1])) for s in shapes]


def build_corrupted_datasets(rng, x, y):
    """Return the clean data, and three versions in which a fraction `EPS` is corrupted."""
    rows = rng.choice(len(x), round(EPS * len(x)), replace=False)
    wrong_labels = y.copy()
    wrong_labels[rows] = (y[rows] + 1) % (y.max() + 1)

    def replace_rows(values):
        corrupted = x.copy()
        corrupted[rows] = values
        return corrupted

    return {
        "clean": (x, y),
        "x 1000, mislabelled": (replace_rows(1000 * x[rows]), wrong_labels),
        "noise of 1e6": (replace_rows(1e6 * rng.normal(size=x[rows].shape)), wrong_labels),
        "NaN": (replace_rows(np.nan), y),
    }


def build_median_block_trainer(method):
    def train(params, x, y, key):
        options = {"key": key, "method": method, "max_steps": NUM_STEPS}
        return learning.train(
            compute_loss, params, (x, y), ADAM, len(x) // BLOCK_SIZE, **options
        ).params

    return train


def build_aggregating_trainer(aggregator, group_size):
    """Return an optax loop on batches of 240 rows, with one gradient per `group_size` rows."""
    optimizer = optax.chain(aggregator, ADAM)
    compute_gradients = jax.vmap(jax.grad(lambda *args: compute_loss(*args).mean()), (None, 0, 0))

    @jax.jit
    def train(params, x, y, key):
        def apply_batch(carry, rows):
            params, state = carry
            updates, state = optimizer.update(
                compute_gradients(params, x[rows], y[rows]), state, params
            )
            return (optax.apply_updates(params, updates), state), None

        shape = (NUM_STEPS, BATCH_BLOCKS * BLOCK_SIZE // group_size, group_size)
        batches = jax.random.randint(key, shape, 0, len(x))
        return jax.lax.scan(apply_batch, (params, optimizer.init(params)), batches)[0][0]

    return train


METHODS = {
    **{
        name: build_aggregating_trainer(aggregator, 1 if name == "median of means" else BLOCK_SIZE)
        for name, aggregator in AGGREGATORS.items()
    },
    "MOM min": build_median_block_trainer("min"),
    "MOM minmax": build_median_block_trainer("minmax"),
}


def measure_accuracies(data, model, method, seed):
    """Return the test accuracy in percent, for each kind of corruption of the training rows."""
    x, y = DATASETS[data](return_X_y=True)
    x = (x - x.mean(axis=0)) / (x.std(axis=0) if data == "cancer" else x.std())
    x, test_x, y, test_y = train_test_split(x, y, test_size=0.3, stratify=y, random_state=seed)
    rng = np.random.default_rng(seed)
    initial_params = initialize_params(rng, [x.shape[1], *HIDDEN_WIDTHS[model], y.max() + 1])
    result = {}
    for kind, rows in build_corrupted_datasets(rng, x, y).items():
        params = METHODS[method](initial_params, *map(jnp.asarray, rows), jax.random.key(seed))
        result[kind] = 100 * np.mean(np.argmax(compute_logits(params, test_x), axis=1) == test_y)
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--data", nargs="+", choices=DATASETS, default=list(DATASETS))
    parser.add_argument("--model", nargs="+", choices=HIDDEN_WIDTHS, default=list(HIDDEN_WIDTHS))
    parser.add_argument("--method", nargs="+", choices=METHODS, default=list(METHODS))
    arguments = parser.parse_args()
    for data in arguments.data:
        for model in arguments.model:
            for method in arguments.method:
                runs = [
                    measure_accuracies(data, model, method, seed) for seed in range(arguments.seeds)
                ]
                cells = [f"{kind}: {np.mean([run[kind] for run in runs]):.1f}" for kind in runs[0]]
                print(data, model, method, *cells, sep=" | ", flush=True)
