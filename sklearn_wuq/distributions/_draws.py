"""Random and quasi-random draws."""

import numpy as np
from scipy.stats import qmc


def sobol(n_draws: int, n_dimensions: int, seed: int | np.random.Generator) -> np.ndarray:
    """Return points that fill the open unit cube evenly, as (draw, dimension)."""
    engine = qmc.Sobol(n_dimensions, bits=30, seed=seed)
    # Half a grid step keeps every point away from 0, where quantiles are infinite.
    return engine.random_base2(int(n_draws - 1).bit_length())[:n_draws] + 2.0**-31


def log_gamma(alpha: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return logarithms of Gamma(alpha) draws, which for small alpha would underflow to 0."""
    draws = np.log(rng.standard_gamma(alpha + 1))
    draws -= rng.standard_exponential(alpha.shape) / np.maximum(alpha, 1e-300)
    return draws
