"""The moments of a logistic posterior, and draws from it.

With many rows per parameter the posterior is normal but for a shift, which a few gradients
measure. Otherwise Hamiltonian Monte Carlo explores it: unlike importance weights, that does
not collapse in many dimensions.

Hamiltonian Monte Carlo on many chains at once, around a normal approximation.

A few equally weighted points that stand for a distribution better than random draws do.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, stats
from scipy.special import ndtri

from sklearn_wuq._estimators.logistic_posterior import OUT_OF_PRECISION, LogisticPosterior
from sklearn_wuq.distributions._concentrations import sobol

# Rows per well-determined parameter from which a shifted normal distribution is enough.
NEARLY_NORMAL = 40
# Rows times parameters up to which Monte Carlo takes no time, and from which it takes long.
CHEAP, COSTLY = 2000, 1e7
# How far a gradient may stray from a normal posterior's, in posterior standard deviations.
MOST_DEPARTURE = 0.5
# Beyond this total weight, rounding errors in the energy would decide which moves are accepted.
MOST_WEIGHT = 1e13
# Each stretch widens the chains' coordinates about threefold.
MOST_STRETCHES = 10
# Skew matters in a parameter that is wide on the scale of log-odds, as under a wide prior.
MOST_SKEW, WIDE = 0.4, 2.0
# The chains' step times the fourth root of the dimension is above 1 for most data. Where outliers
# wall the posterior in, it is 0.1 or less, and normal log-odds overstate EU by up to 15%.
SHORT_STEP = 0.4

# A quarter of an orbit forgets the start.
ORBIT = math.pi / 2
# Outliers force short steps. Trajectories are then cut short, and the warm-up takes more rounds.
MOST_LEAPS, MOST_WARM_ROUNDS = 32, 12
ACCEPTANCE = 0.75

# Points per dimension from which they can take an exact covariance without distortion.
POINTS_PER_DIMENSION = 4
# More points than this gain too little from being moved to be worth the time.
MOST_MOVED = 512


@dataclass
class Chains:
    """Chains in coordinates z, with parameters ``centre + z @ root``.

    A standard normal energy only rotates position into momentum, which is done exactly. Steps
    are limited by the rest of the energy alone, so a nearly normal posterior needs two or
    three per trajectory in any dimension.
    """

    posterior: LogisticPosterior
    rng: np.random.Generator
    step: float = 0.4

    def place(self, centre: np.ndarray, root: np.ndarray, points: np.ndarray) -> None:
        """Start or continue from these points, in new coordinates."""
        self.centre, self.root, self.points = centre, root, points
        self.value, self.gradient = self._energy(points, height=True)

    def warm(self) -> np.ndarray:
        """Tune the step while the chains travel three trajectories; return where they went."""
        travelled = 0.0
        visited: list[np.ndarray] = []
        while travelled < 3 and len(visited) < MOST_WARM_ROUNDS:
            acceptance = self._move()
            if acceptance > ACCEPTANCE / 2:
                # Short trajectories add up as the steps of a random walk do.
                travelled += min(self.step * MOST_LEAPS / ORBIT, 1) ** 2
            self.step = min(self.step * math.exp(1.5 * (acceptance - ACCEPTANCE)), ORBIT / 2)
            visited.append(self.points)
        return self.centre + np.vstack(visited[-3:]) @ self.root

    def run(self, n_rounds: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the parameters visited, round after round, and the gradients there."""
        visited, gradients = [], []
        for _ in range(n_rounds):
            self._move()
            visited.append(self.points)
            gradients.append(self.gradient)
        return self.centre + np.vstack(visited) @ self.root, np.vstack(gradients)

    def _move(self) -> float:
        """Propose one trajectory per chain, and return the mean chance of acceptance."""
        n_leaps = min(math.ceil(ORBIT / self.step), MOST_LEAPS)
        # Short steps free the chains that are stuck.
        steps = min(self.step, ORBIT / n_leaps) * self.rng.uniform(0.7, 1.4, (len(self.points), 1))
        cos, sin = np.cos(steps), np.sin(steps)
        momentum = self.rng.standard_normal(self.points.shape)
        before = self.value + np.einsum("cd,cd->c", momentum, momentum) / 2
        points, rest = self.points, self.gradient @ self.root.T - self.points
        for leap in range(n_leaps):
            momentum -= (steps if leap else steps / 2) * rest
            points, momentum = cos * points + sin * momentum, cos * momentum - sin * points
            value, gradient = self._energy(points, height=leap == n_leaps - 1)
            rest = gradient @ self.root.T - points
        momentum -= steps / 2 * rest
        after = value + np.einsum("cd,cd->c", momentum, momentum) / 2
        chance = np.exp(np.minimum(before - after, 0))
        accepted = self.rng.random(len(chance)) < chance
        self.value = np.where(accepted, value, self.value)
        self.points = np.where(accepted[:, None], points, self.points)
        self.gradient = np.where(accepted[:, None], gradient, self.gradient)
        return float(chance.mean())

    def _energy(self, points: np.ndarray, *, height: bool) -> tuple[np.ndarray, np.ndarray]:
        return self.posterior.energy(self.centre + points @ self.root, height=height)


class Inference(NamedTuple):
    """Without `draws`, the posterior counts as normal."""

    mean: np.ndarray
    covariance: np.ndarray
    draws: np.ndarray | None
    # Whether a normal distribution with these moments would misjudge the rows' log-odds.
    is_lopsided: bool = False


def infer(posterior: LogisticPosterior, least_draws: int, rng: np.random.Generator) -> Inference:
    """Return the posterior's moments and, if it is not normal, this many draws or more."""
    mode, root = posterior.laplace()
    by_vector = root.reshape(posterior.size, *posterior.shape)
    determined = posterior.size - np.vdot(posterior.prior @ by_vector, by_vector)
    evidence, n_rows = posterior.weights.sum(), len(posterior.weights)
    has_many_rows = evidence >= max(NEARLY_NORMAL * determined, CHEAP / posterior.size)
    if has_many_rows or n_rows * posterior.size > COSTLY:
        probes = rng.standard_normal((16, posterior.size))
        probes = np.vstack([probes, -probes])
        departures = posterior.energy(mode + probes @ root, height=False)[1] @ root.T - probes
        # An outlier or a rare feature can skew one coefficient, however many rows there are.
        if (departures**2).mean(axis=0).max() < MOST_DEPARTURE**2:
            # Under the posterior, the energy's gradient averages to zero.
            return Inference(mode - departures.mean(axis=0) @ root, root.T @ root, None)
    if evidence > MOST_WEIGHT:
        raise ValueError(OUT_OF_PRECISION)
    n_draws = max(least_draws, _affordable_draws(posterior))
    n_chains = int(np.clip(n_draws // 32, 16, 64))
    chains = Chains(posterior, rng)
    # Random starts could lie behind an outlier's wall, from where no trajectory returns.
    chains.place(mode, root, np.zeros((n_chains, posterior.size)))
    _warm_up(chains)
    return _sample(chains, math.ceil(n_draws / n_chains))


def _affordable_draws(posterior: LogisticPosterior) -> int:
    """Return a number of draws that takes about as long as fitting a random forest."""
    n_rows, size = len(posterior.weights), posterior.size
    # An exponential, with the passes around it, takes as long as 40 multiplications.
    per_row = size + 40 * posterior.shape[0] + size**2 / n_rows
    return int(np.clip(2 ** round(math.log2((2e5 + 1e8 / n_rows) / per_row)), 256, 8192))


def _warm_up(chains: Chains) -> None:
    """Bring the chains to the posterior, and their coordinates to its centre and its scale."""
    chains.warm()
    visited = chains.warm()
    # Where classes separate, the curvature at the mode is not that of a typical draw.
    centre, root = visited.mean(axis=0), chains.posterior.inverse_root(visited)
    last = visited[-len(chains.points) :] - centre
    chains.place(centre, root, linalg.solve_triangular(root, last.T, trans="T", lower=True).T)
    # Curvature still understates the width of a posterior that leans against a wall.
    steep = chains.posterior.steep_parameters()
    by_chance = 1 + 5 / math.sqrt(2 * len(chains.points))
    for _ in range(MOST_STRETCHES):
        chains.warm()
        widths = np.sqrt(np.square(chains.points).mean(axis=0))
        is_wide = steep & (widths > by_chance)
        if not is_wide.any():
            return
        # The chains have not had the time to spread fully, so stretch further than they went.
        factors = np.where(is_wide, chains.points.std(axis=0).clip(1) ** 1.5, 1)
        shift = np.where(is_wide, chains.points.mean(axis=0), 0)
        chains.place(
            chains.centre + shift @ chains.root,
            chains.root * factors[:, None],
            (chains.points - shift) / factors,
        )


def _sample(chains: Chains, n_rounds: int) -> Inference:
    """Draw, and estimate the moments, with the gradients' help where they can be trusted.

    The gradient g has mean zero, and its covariance is the mean Hessian H. So the residual
    r = draw - g / H has the posterior's mean, and the posterior's covariance is 1 / H plus that
    of r. Only r is left to chance, and it vanishes for a normal posterior.
    """
    draws, gradients = chains.run(n_rounds)
    root = chains.posterior.inverse_root(draws[:: max(1, len(draws) // 2048)])
    residuals = draws - gradients @ root.T @ root
    is_stiff = chains.step * draws.shape[1] ** 0.25 < SHORT_STEP
    if not is_stiff and _gradients_help(draws, residuals, len(chains.points)):
        mean = residuals.mean(axis=0)
        spread = np.vstack([(residuals - mean) / math.sqrt(len(draws)), root])
    else:
        if len(draws) < 2048:  # The draws alone are noisier, so take more.
            draws = np.vstack([draws, chains.run(n_rounds)[0]])
        mean = draws.mean(axis=0)
        spread = (draws - mean) / math.sqrt(len(draws))
    return Inference(mean, spread.T @ spread, draws, is_stiff or _is_skewed(draws))


def _gradients_help(draws: np.ndarray, residuals: np.ndarray, n_chains: int) -> bool:
    """Tell whether the gradients average to zero, and leave residuals that are not too noisy.

    At an outlier's wall they are rare and huge, so that the chains see none or too many.
    """
    by_chain = (draws - residuals).reshape(-1, n_chains, draws.shape[1]).mean(axis=0)
    errors = by_chain.std(axis=0, ddof=1) / math.sqrt(n_chains)
    by_chance = stats.t.isf(1e-3 / draws.shape[1], n_chains - 1) * errors
    is_centred = np.abs(by_chain.mean(axis=0)) < by_chance
    return bool((is_centred & (residuals.var(axis=0) < 1.5 * draws.var(axis=0))).all())


def _is_skewed(draws: np.ndarray) -> bool:
    centred = draws - draws.mean(axis=0)
    widths = centred.std(axis=0)
    skew = np.einsum("np,np,np->p", centred, centred, centred) / (len(draws) * widths**3)
    chance = 5 * math.sqrt(6 / len(draws))
    return bool(((np.abs(skew) > MOST_SKEW + chance) & (widths > WIDE)).any())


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
