"""A few equally weighted points that stand for a distribution better than random draws do."""

import math

import numpy as np
from scipy import linalg
from scipy.special import ndtri

from sklearn_wuq.distributions._draws import sobol

# Points per dimension from which they can take an exact covariance without distortion.
POINTS_PER_DIMENSION = 4
# More points than this gain too little from being moved to be worth the time.
MOST_MOVED = 512


def normal_draws(n_draws: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return quasi-random standard normal draws, in mirrored pairs."""
    half = ndtri(sobol(math.ceil(n_draws / 2), size, rng))
    return _standardized(np.vstack([half, -half])[:n_draws])


def normal_points(n_points: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return points for a standard normal distribution, moved into place where that pays."""
    if not POINTS_PER_DIMENSION * size <= n_points <= MOST_MOVED:
        return normal_draws(n_points, size, rng)
    pool_size = 512 if size == 1 else 2048  # On a line, quasi-random draws are nearly a grid.
    return _support_points(normal_draws(pool_size, size, rng), n_points)


def condense(
    draws: np.ndarray, n_points: int, covariance: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return centred points with the shape of the draws and, if enough, this covariance."""
    # The draws of a chain lie at regular places in the list, so choose at random.
    pool = rng.permutation(draws)
    if n_points < POINTS_PER_DIMENSION * draws.shape[1]:
        return pool[:n_points] - pool[:n_points].mean(axis=0)
    pool -= pool.mean(axis=0)
    own = covariance_root(pool.T @ pool / len(pool))
    pool = linalg.solve_triangular(own, pool.T, trans="T").T
    points = _support_points(pool, n_points) if n_points <= MOST_MOVED else pool[:n_points]
    return _standardized(points) @ covariance_root(covariance)


def covariance_root(covariance: np.ndarray) -> np.ndarray:
    """Return the Cholesky factor R, with R.T @ R the covariance, even if that is near singular."""
    return linalg.cholesky(covariance + np.diag(1e-13 * covariance.diagonal()))


def _standardized(points: np.ndarray) -> np.ndarray:
    """Give the points mean zero and, if there are enough of them, the identity as covariance."""
    points = points - points.mean(axis=0)
    if len(points) < POINTS_PER_DIMENSION * points.shape[1]:
        return points
    values, vectors = np.linalg.eigh(points.T @ points / len(points))
    return points @ ((vectors / np.sqrt(values)) @ vectors.T)


def _support_points(pool: np.ndarray, n_points: int) -> np.ndarray:
    """Move the first points of a standardised pool, to lower their energy distance from it.

    The pool attracts each point and the other points repel it. Against a long reference run,
    this cuts the error by a third or more in up to 10 dimensions. Further rounds gain little.
    """
    points = previous = pool[:n_points]
    step = min(2 + pool.shape[1] / 2, 8)
    for _ in range(20):
        attraction, inverse_distance = _distance_descent(points, pool)
        repulsion, _ = _distance_descent(points, points)
        moved = (
            points + 0.8 * (points - previous) + step * (attraction - repulsion) / inverse_distance
        )
        points, previous = _standardized(moved), points
    return points


def _distance_descent(points: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's mean unit vector towards the others, and its mean inverse distance.

    The first is the negative gradient of the point's mean distance from the others.
    """
    # Softening the distance keeps near neighbours from dominating.
    lengths = (points**2).sum(axis=1) + points.shape[1] / 10
    left = np.column_stack([-2 * points, lengths, np.ones(len(points))])
    right = np.column_stack([others, np.ones(len(others)), (others**2).sum(axis=1)])
    sums = np.zeros(left.shape)
    for start in range(0, len(right), 256):
        block = right[start : start + 256]
        squares = left @ block.T
        sums += np.reciprocal(np.sqrt(squares, out=squares), out=squares) @ block
    inverse_distance = sums[:, -2:-1] / len(others)
    return sums[:, :-2] / len(others) - inverse_distance * points, inverse_distance
