"""Inference for the logistic posterior: a Laplace approximation, or Hamiltonian Monte Carlo.

With many rows for each parameter, the posterior is normal but for a small shift of its mean, which
a few gradients measure. The Laplace approximation with that shift is then used. Otherwise the
posterior is sampled by split Hamiltonian Monte Carlo, on many chains at once and preconditioned by
the Laplace approximation. Unlike importance sampling, that does not collapse in many dimensions.
The gradients at the draws serve as control variates for the posterior's mean and covariance.

Prediction time grows with the number of members, so the last part of the module represents a
distribution by a few equally weighted points that do better than random draws: quasi-Monte Carlo
(Sobol) points, and support points, which minimise the energy distance to a larger sample.

`logistic_posterior.py` defines the *energy*, which is minus the log posterior. A *wall* is a place
where it rises abruptly, because one outlying row becomes misclassified there.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, stats
from scipy.special import ndtri

from sklearn_wuq._estimators.logistic_posterior import OUT_OF_PRECISION, LogisticPosterior
from sklearn_wuq.distributions._concentrations import sobol

# The Laplace approximation is tried from this many rows for each parameter that the data determine.
# The posterior's skew falls with the square root of that number.
ROWS_PER_PARAMETER = 40
# Both are in rows times parameters. Below the first, Monte Carlo takes no time and is always used.
# Above the second it takes long, so the Laplace approximation is tried however few the rows are.
CHEAP_SIZE, COSTLY_SIZE = 2000, 1e7
# The Laplace approximation is accepted if, in every direction, the gradient differs from a normal
# posterior's by less than this. It is a root mean square, in posterior standard deviations.
MOST_DEPARTURE = 0.5
# Monte Carlo is refused beyond this total weight of the rows, because rounding errors in the energy
# would then decide which moves are accepted.
MOST_WEIGHT = 1e13
# How often the warm-up may stretch the chains' coordinates. Each time widens them about threefold.
MOST_STRETCHES = 10
# The posterior is far from normal if a parameter has more than this skewness and this standard
# deviation. Skew matters only in one that is wide on the scale of log-odds, as under a wide prior.
MOST_SKEW, WIDE_DEVIATION = 0.4, 2.0
# It is also far from normal if the chains' step, times the fourth root of the dimension, is below
# this. That product is above 1 for most data. Where outliers wall the posterior in, it is 0.1 or
# less, and normal log-odds overstate the epistemic uncertainty by up to 15%.
SHORT_STEP = 0.4

# The length of a trajectory. Under a standard normal posterior it is a quarter of an orbit, after
# which the position is independent of the start.
TRAJECTORY_LENGTH = math.pi / 2
# The most steps in a trajectory, and the most trajectories in one round of tuning. They bound the
# time where outliers force short steps: trajectories are then cut short, and tuning takes more.
MOST_LEAPS, MOST_WARM_ROUNDS = 32, 12
# The step is tuned to this share of accepted proposals, which is in the range usual for the method.
TARGET_ACCEPTANCE = 0.75

# With at least this many points for each dimension, a set of points is given an exact covariance.
# With fewer, that would distort its shape.
POINTS_PER_DIMENSION = 4
# More points than this gain too little from being optimised as support points to be worth the time.
MOST_SUPPORT_POINTS = 512


class PosteriorSummary(NamedTuple):
    """The posterior's mean and covariance, with Monte Carlo draws if it was sampled."""

    #: Shapes (parameter,) and (parameter, parameter).
    mean: np.ndarray
    covariance: np.ndarray
    #: Shape (draw, parameter). None means that the posterior counts as normal.
    draws: np.ndarray | None
    #: Whether a normal distribution with these moments would misjudge the rows' log-odds.
    is_far_from_normal: bool = False


@dataclass
class HamiltonianChains:
    """Markov chains of split Hamiltonian Monte Carlo, which all move at once.

    The chains run in whitened coordinates z, for which the parameters are ``centre + z @ root``.
    The energy is split into that of a standard normal distribution, z.z / 2, and a remainder. The
    first only rotates position into momentum, which is done exactly. So the step is limited by the
    remainder alone, and a nearly normal posterior needs two or three steps for a trajectory in any
    dimension.

    `restart` sets the state: `centre` and `root`, the (chain, parameter) `points` in z, and the
    energy's `value` there with its `gradient`, which is taken with respect to the parameters.
    """

    posterior: LogisticPosterior
    rng: np.random.Generator
    #: The size of a leapfrog step, as an angle of that rotation. `tune` adapts it.
    step: float = 0.4

    def restart(self, centre: np.ndarray, root: np.ndarray, points: np.ndarray) -> None:
        """Set new coordinates, and put the chains at these (chain, parameter) points in them."""
        self.centre, self.root, self.points = centre, root, points
        self.value, self.gradient = self._energy(points, with_value=True)

    def tune(self) -> np.ndarray:
        """Adapt the step to the target acceptance, while the chains travel three full trajectories.

        Return the (draw, parameter) values that they visited in the last three moves.
        """
        travelled = 0.0
        visited: list[np.ndarray] = []
        while travelled < 3 and len(visited) < MOST_WARM_ROUNDS:
            acceptance = self._move()
            if acceptance > TARGET_ACCEPTANCE / 2:
                # Short trajectories add up as the steps of a random walk do.
                travelled += min(self.step * MOST_LEAPS / TRAJECTORY_LENGTH, 1) ** 2
            factor = math.exp(1.5 * (acceptance - TARGET_ACCEPTANCE))
            self.step = min(self.step * factor, TRAJECTORY_LENGTH / 2)
            visited.append(self.points)
        return self.centre + np.vstack(visited[-3:]) @ self.root

    def run(self, n_rounds: int) -> tuple[np.ndarray, np.ndarray]:
        """Move every chain `n_rounds` times, and return the draws and the energy's gradients there.

        Both have the axes (draw, parameter), with all chains of one round before the next round.
        """
        visited, gradients = [], []
        for _ in range(n_rounds):
            self._move()
            visited.append(self.points)
            gradients.append(self.gradient)
        return self.centre + np.vstack(visited) @ self.root, np.vstack(gradients)

    def _move(self) -> float:
        """Make one Metropolis-adjusted move in each chain, and return the mean acceptance rate."""
        n_leaps = min(math.ceil(TRAJECTORY_LENGTH / self.step), MOST_LEAPS)
        # Each chain's step is jittered, because a short one now and then frees a stuck chain.
        jitter = self.rng.uniform(0.7, 1.4, (len(self.points), 1))
        steps = min(self.step, TRAJECTORY_LENGTH / n_leaps) * jitter
        cos, sin = np.cos(steps), np.sin(steps)
        momentum = self.rng.standard_normal(self.points.shape)
        hamiltonian_before = self.value + np.einsum("cd,cd->c", momentum, momentum) / 2

        # Leapfrog: the remainder's gradient kicks the momentum, between exact rotations.
        points = self.points
        remainder_gradient = self.gradient @ self.root.T - self.points
        for leap in range(n_leaps):
            momentum -= (steps if leap else steps / 2) * remainder_gradient
            points, momentum = cos * points + sin * momentum, cos * momentum - sin * points
            value, gradient = self._energy(points, with_value=leap == n_leaps - 1)
            remainder_gradient = gradient @ self.root.T - points
        momentum -= steps / 2 * remainder_gradient

        # Accept or reject the end of each trajectory.
        hamiltonian_after = value + np.einsum("cd,cd->c", momentum, momentum) / 2
        chance = np.exp(np.minimum(hamiltonian_before - hamiltonian_after, 0))
        accepted = self.rng.random(len(chance)) < chance
        self.value = np.where(accepted, value, self.value)
        self.points = np.where(accepted[:, None], points, self.points)
        self.gradient = np.where(accepted[:, None], gradient, self.gradient)
        return float(chance.mean())

    def _energy(self, points: np.ndarray, *, with_value: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior's energy and gradient at points in whitened coordinates."""
        return self.posterior.energy(self.centre + points @ self.root, with_value=with_value)


def summarise_posterior(
    posterior: LogisticPosterior, least_draws: int, rng: np.random.Generator
) -> PosteriorSummary:
    """Return the posterior's moments and, unless it is nearly normal, `least_draws` or more."""
    # 1. Find the Laplace approximation, and the effective number of parameters: those that the data
    # determine and the prior does not, size - trace(prior precision @ posterior covariance).
    mode, root = posterior.laplace()
    by_vector = root.reshape(posterior.size, *posterior.shape)
    n_effective = posterior.size - np.vdot(posterior.prior_precision @ by_vector, by_vector)

    # 2. If it is likely to hold, or sampling would be slow, test it on 16 antithetic pairs of its
    # draws. In whitened coordinates, a normal posterior's gradient at z is z itself.
    total_weight = posterior.weights.sum()
    n_rows = len(posterior.weights)
    enough_rows = max(ROWS_PER_PARAMETER * n_effective, CHEAP_SIZE / posterior.size)
    if total_weight >= enough_rows or n_rows * posterior.size > COSTLY_SIZE:
        probes = rng.standard_normal((16, posterior.size))
        probes = np.vstack([probes, -probes])
        _, gradients = posterior.energy(mode + probes @ root, with_value=False)
        departures = gradients @ root.T - probes
        # An outlier or a rare feature can skew one coefficient, however many rows there are.
        if (departures**2).mean(axis=0).max() < MOST_DEPARTURE**2:
            # Under the posterior the gradient averages to zero, so shift the mean until it does.
            return PosteriorSummary(mode - departures.mean(axis=0) @ root, root.T @ root, None)

    # 3. Otherwise, sample the posterior.
    if total_weight > MOST_WEIGHT:
        raise ValueError(OUT_OF_PRECISION)
    n_draws = max(least_draws, _affordable_draws(posterior))
    n_chains = int(np.clip(n_draws // 32, 16, 64))
    chains = HamiltonianChains(posterior, rng)
    # All chains start at the mode. Random starts could lie behind an outlier's wall, from where no
    # trajectory returns.
    chains.restart(mode, root, np.zeros((n_chains, posterior.size)))
    _warm_up(chains)
    return _sample(chains, math.ceil(n_draws / n_chains))


def _affordable_draws(posterior: LogisticPosterior) -> int:
    """Return a number of draws, from 256 to 8,192, that takes about as long as fitting a forest."""
    n_rows, size = len(posterior.weights), posterior.size
    # An exponential, with the passes around it, takes as long as 40 multiplications.
    per_row = size + 40 * posterior.shape[0] + size**2 / n_rows
    return int(np.clip(2 ** round(math.log2((2e5 + 1e8 / n_rows) / per_row)), 256, 8192))


def _warm_up(chains: HamiltonianChains) -> None:
    """Burn the chains in, and adapt their coordinates to the posterior's centre and scale."""
    chains.tune()
    visited = chains.tune()

    # Whiten by the mean Hessian over the draws. Where the classes separate, the curvature at the
    # mode is not that of a typical draw.
    centre = visited.mean(axis=0)
    root = chains.posterior.inverse_root(visited)
    last = visited[-len(chains.points) :] - centre
    chains.restart(centre, root, linalg.solve_triangular(root, last.T, trans="T", lower=True).T)

    # The curvature still understates the width of a posterior that leans against a wall. So stretch
    # each steep coordinate in which the chains spread further than 1 by five standard errors.
    is_steep = chains.posterior.steep_parameters()
    widest_by_chance = 1 + 5 / math.sqrt(2 * len(chains.points))
    for _ in range(MOST_STRETCHES):
        chains.tune()
        widths = np.sqrt(np.square(chains.points).mean(axis=0))
        is_wide = is_steep & (widths > widest_by_chance)
        if not is_wide.any():
            return
        # The chains have not had the time to spread fully, so stretch further than they went.
        factors = np.where(is_wide, chains.points.std(axis=0).clip(1) ** 1.5, 1)
        shift = np.where(is_wide, chains.points.mean(axis=0), 0)
        chains.restart(
            chains.centre + shift @ chains.root,
            chains.root * factors[:, None],
            (chains.points - shift) / factors,
        )


def _sample(chains: HamiltonianChains, n_rounds: int) -> PosteriorSummary:
    """Run the chains, and estimate the moments with the gradients as control variates if sound.

    Under the posterior, the gradient g has mean zero, and its covariance is the mean Hessian H. So
    the residual r = draw - g / H has the posterior's mean, and the posterior's covariance is 1 / H
    plus that of r. Only r is left to chance, and it is constant for a normal posterior.
    """
    draws, gradients = chains.run(n_rounds)
    root = chains.posterior.inverse_root(draws[:: max(1, len(draws) // 2048)])
    residuals = draws - gradients @ root.T @ root
    is_stiff = chains.step * draws.shape[1] ** 0.25 < SHORT_STEP
    if not is_stiff and _gradients_help(draws, residuals, len(chains.points)):
        mean = residuals.mean(axis=0)
        covariance_factor = np.vstack([(residuals - mean) / math.sqrt(len(draws)), root])
    else:
        if len(draws) < 2048:  # The draws alone are noisier, so take more.
            draws = np.vstack([draws, chains.run(n_rounds)[0]])
        mean = draws.mean(axis=0)
        covariance_factor = (draws - mean) / math.sqrt(len(draws))
    covariance = covariance_factor.T @ covariance_factor
    return PosteriorSummary(mean, covariance, draws, is_stiff or _is_skewed(draws))


def _gradients_help(draws: np.ndarray, residuals: np.ndarray, n_chains: int) -> bool:
    """Tell whether the gradients are sound control variates for these (draw, parameter) draws.

    They must average to zero, by a t-test across the chains with Bonferroni's correction, and leave
    residuals that are not much noisier than the draws. At an outlier's wall the gradients are rare
    and huge, so that the chains see either none or too many of them.
    """
    by_chain = (draws - residuals).reshape(-1, n_chains, draws.shape[1]).mean(axis=0)
    standard_errors = by_chain.std(axis=0, ddof=1) / math.sqrt(n_chains)
    largest_by_chance = stats.t.isf(1e-3 / draws.shape[1], n_chains - 1) * standard_errors
    is_centred = np.abs(by_chain.mean(axis=0)) < largest_by_chance
    return bool((is_centred & (residuals.var(axis=0) < 1.5 * draws.var(axis=0))).all())


def _is_skewed(draws: np.ndarray) -> bool:
    """Tell whether any wide parameter is skewed, by five standard errors beyond `MOST_SKEW`."""
    centred = draws - draws.mean(axis=0)
    widths = centred.std(axis=0)
    skew = np.einsum("np,np,np->p", centred, centred, centred) / (len(draws) * widths**3)
    margin = 5 * math.sqrt(6 / len(draws))
    return bool(((np.abs(skew) > MOST_SKEW + margin) & (widths > WIDE_DEVIATION)).any())


# A few points that represent a distribution.


def normal_points(n_points: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return (point, dimension) points that represent a standard normal distribution.

    They are support points where that pays, and otherwise Sobol points.
    """
    if not POINTS_PER_DIMENSION * size <= n_points <= MOST_SUPPORT_POINTS:
        return normal_draws(n_points, size, rng)
    pool_size = 512 if size == 1 else 2048  # On a line, quasi-random draws are nearly a grid.
    return _support_points(normal_draws(pool_size, size, rng), n_points)


def normal_draws(n_draws: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return (draw, dimension) standard normal Sobol points, in antithetic pairs."""
    half = ndtri(sobol(math.ceil(n_draws / 2), size, rng))
    return _standardized(np.vstack([half, -half])[:n_draws])


def condense_draws(
    draws: np.ndarray, n_points: int, covariance: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Reduce (draw, parameter) Monte Carlo draws to `n_points` points with mean zero.

    The points keep the shape of the draws. If there are enough of them for the dimension, they have
    exactly the given covariance, which may be a better estimate than that of the draws.
    """
    # The draws of a chain lie at regular places in the list, so choose at random.
    pool = rng.permutation(draws)
    if n_points < POINTS_PER_DIMENSION * draws.shape[1]:
        return pool[:n_points] - pool[:n_points].mean(axis=0)

    # Whiten the draws, choose the points there, and give those the covariance.
    pool -= pool.mean(axis=0)
    pool_root = covariance_root(pool.T @ pool / len(pool))
    pool = linalg.solve_triangular(pool_root, pool.T, trans="T").T
    points = _support_points(pool, n_points) if n_points <= MOST_SUPPORT_POINTS else pool[:n_points]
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
    """Return support points: `n_points` points at a small energy distance from a whitened pool.

    They start as the first points of the pool, and take 20 steps of gradient descent with momentum.
    The pool attracts each point, and the other points repel it. Against a long reference run, this
    cuts the error by a third or more in up to 10 dimensions. Further steps gain little.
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
    # With these extra columns, left @ right.T holds the squared distances, and one more product
    # sums both the others and the number 1, each divided by its distance.
    left = np.column_stack([-2 * points, lengths, np.ones(len(points))])
    right = np.column_stack([others, np.ones(len(others)), (others**2).sum(axis=1)])
    sums = np.zeros(left.shape)
    for start in range(0, len(right), 256):
        block = right[start : start + 256]
        squares = left @ block.T
        sums += np.reciprocal(np.sqrt(squares, out=squares), out=squares) @ block
    inverse_distance = sums[:, -2:-1] / len(others)
    return sums[:, :-2] / len(others) - inverse_distance * points, inverse_distance
