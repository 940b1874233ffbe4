"""Problems whose true class probabilities are known.

Each family takes the numbers of features and classes and a generator, and returns a function
that draws rows with their true probabilities.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import logsumexp, softmax

Draw = Callable[[int], tuple[np.ndarray, np.ndarray]]


def mixtures(d: int, k: int, rng: np.random.Generator, each: int, spread: float) -> Draw:
    centres = rng.normal(size=(k, each, d)) * spread / np.sqrt(d)

    def draw(n: int) -> tuple[np.ndarray, np.ndarray]:
        X = centres.reshape(-1, d)[rng.integers(k * each, size=n)] + rng.normal(size=(n, d))
        densities = logsumexp(-((X[:, None, None] - centres) ** 2).sum(axis=3) / 2, axis=2)
        return X, softmax(densities, axis=1)

    return draw


def sparse_linear(d: int, k: int, rng: np.random.Generator) -> Draw:
    slopes = 1.3 * rng.normal(size=(min(d, 3), k))

    def draw(n: int) -> tuple[np.ndarray, np.ndarray]:
        X = rng.normal(size=(n, d))
        return X, softmax(X[:, :3] @ slopes, axis=1)

    return draw


def dense_linear(d: int, k: int, rng: np.random.Generator) -> Draw:
    slopes = rng.normal(size=(d, k)) * rng.uniform(0.8, 2.5) / np.sqrt(d)

    def draw(n: int) -> tuple[np.ndarray, np.ndarray]:
        X = rng.normal(size=(n, d))
        return X, softmax(X @ slopes, axis=1)

    return draw


def checkerboard(d: int, k: int, rng: np.random.Generator) -> Draw:
    def draw(n: int) -> tuple[np.ndarray, np.ndarray]:
        X = rng.uniform(0, 3, size=(n, d))
        return X, _blur(np.floor(X[:, :2]).sum(axis=1), k, np.full(n, 0.2))

    return draw


def noisy_half(d: int, k: int, rng: np.random.Generator) -> Draw:
    def draw(n: int) -> tuple[np.ndarray, np.ndarray]:
        X = rng.normal(size=(n, d))
        sector = (np.arctan2(X[:, 1], X[:, 0] - 0.3) / np.pi + 1) / 2 * k
        return X, _blur(sector, k, 0.8 * (X[:, 0] > 0))

    return draw


def skewed_rings(d: int, k: int, rng: np.random.Generator) -> Draw:
    def draw(n: int) -> tuple[np.ndarray, np.ndarray]:
        Z = rng.normal(size=(n, d))
        radius = np.hypot(Z[:, 0], Z[:, 1])[:, None]
        return np.exp(Z), softmax(-k * (radius - np.linspace(0.5, 2.2, k)) ** 2, axis=1)

    return draw


def discrete(d: int, k: int, rng: np.random.Generator) -> Draw:
    """Columns of four levels, with effects of each level and of the pairs in the first two."""
    single, paired = 0.8 * rng.normal(size=(d, 4, k)), 0.6 * rng.normal(size=(4, 4, k))

    def draw(n: int) -> tuple[np.ndarray, np.ndarray]:
        X = rng.integers(4, size=(n, d))
        logits = single[np.arange(d), X].sum(axis=1) * 2 / np.sqrt(d) + paired[X[:, 0], X[:, 1]]
        return X * 1.0, softmax(logits, axis=1)

    return draw


def voronoi(d: int, k: int, rng: np.random.Generator, each: int = 4) -> Draw:
    """The class is that of the nearest centre: a hard problem without any noise."""
    centres = rng.normal(size=(k * each, d))

    def draw(n: int) -> tuple[np.ndarray, np.ndarray]:
        X = rng.normal(size=(n, d))
        return X, np.eye(k)[np.square(X[:, None] - centres).sum(axis=2).argmin(axis=1) % k]

    return draw


def _blur(cell: np.ndarray, k: int, noise: np.ndarray) -> np.ndarray:
    return np.eye(k)[cell.astype(int) % k] * (1 - noise[:, None]) + noise[:, None] / k


def draw_labels(truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (truth.cumsum(axis=1)[:, :-1] < rng.random((len(truth), 1))).sum(axis=1)


FAMILIES: dict[str, Callable[..., Draw]] = {
    "hard mixtures": partial(mixtures, each=3, spread=2.0),
    "easy mixtures": partial(mixtures, each=2, spread=2.4),
    "sparse linear": sparse_linear,
    "checkerboard": checkerboard,
    "noisy half": noisy_half,
    "skewed rings": skewed_rings,
    "discrete": discrete,
    "voronoi": voronoi,
    "dense linear": dense_linear,
}
