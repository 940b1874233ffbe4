"""The moments of a logistic posterior, and draws from it.

With many rows per parameter the posterior is normal but for a shift, which a few gradients
measure. Otherwise Hamiltonian Monte Carlo explores it: unlike importance weights, that does
not collapse in many dimensions.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg, stats

from sklearn_wuq.models._logistic._chains import Chains
from sklearn_wuq.models._logistic._posterior import OUT_OF_PRECISION, LogisticPosterior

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
