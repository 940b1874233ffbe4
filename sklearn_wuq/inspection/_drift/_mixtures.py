"""A batch as a new mixture of the known classes, or of those and unknown ones."""

import numpy as np
from scipy.special import ndtri

from sklearn_wuq.inspection._drift._column_tests import log_tail

# Estimating the class shares stops after so many steps, or once none moves by more than this.
MOST_STEPS, SETTLED = 500, 1e-5
# The weight of the reference's class shares, in rows of the batch.
PRIOR_ROWS = 4
# The quantiles of the reference's novelty that part the rows. Unknown ones crowd into the top.
NOVELTY_CUTS = np.array([0.5, 0.75, 0.9, 0.97])


def class_ratios(proba: np.ndarray, usual: np.ndarray, level: float) -> np.ndarray | None:
    """Return each class's share of the batch over its share of the reference, if any has changed.

    This is the posterior mode under label shift, where the rows of each class look as they did.
    The mean probabilities alone would show only part of the change. The prior adds a few rows with
    the reference's shares, without which a small batch would rule classes out.
    """
    before, now = usual.mean(axis=0), proba.mean(axis=0)
    variance = np.var(np.r_[proba, usual], axis=0) * (1 / len(proba) + 1 / len(usual))
    # The second term is Bernstein's, for skew: one row of a rare class is many deviations away.
    tail = level / 2 / len(now)
    margin = -ndtri(tail) * np.sqrt(variance) - np.log(tail) / 3 / len(proba)
    if (abs(now - before) <= margin).all():
        return None
    likelihoods, shares = proba / np.maximum(before, np.finfo(float).tiny), now
    for _ in range(MOST_STEPS):
        counts = shares * ((1 / (likelihoods @ shares)) @ likelihoods) + PRIOR_ROWS * before
        last, shares = shares, counts / counts.sum()
        if abs(shares - last).max() < SETTLED:
            break
    return np.asarray(shares / np.maximum(before, np.finfo(float).tiny))


def chance_of_unknown(novelty: np.ndarray, usual: np.ndarray, level: float) -> np.ndarray:
    """Return each row's chance of being of no known class, if that is why the batch is unfamiliar.

    Such rows thin out the more familiar half of the usual ones by their own share. That tells how
    many usual rows to expect at each higher level of novelty, and the rest are unknown.
    """
    cuts = np.quantile(usual, NOVELTY_CUTS, method="higher")
    step = cuts.searchsorted(novelty)
    now, before = (
        np.bincount(s, minlength=len(cuts) + 1) for s in (step, cuts.searchsorted(usual))
    )
    now_above, before_above = len(novelty) - now.cumsum()[:-1], len(usual) - before.cumsum()[:-1]
    log_p = log_tail(now_above, now_above + before_above, len(novelty), len(usual))
    has_grown = now_above / len(novelty) > before_above / len(usual)
    if not (has_grown & (log_p <= np.log(level / len(cuts)))).any():
        return np.zeros(len(novelty))
    expected = before * min(now[0] / before[0], len(novelty) / len(usual))
    return np.asarray(np.maximum(1 - expected[step] / now[step], 0))
