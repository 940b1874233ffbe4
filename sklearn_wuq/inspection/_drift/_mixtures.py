"""A batch as a new mixture of the known classes, or of those and unknown ones."""

import numpy as np
from scipy.special import ndtri

from sklearn_wuq.inspection._drift._column_tests import log_tail

# Estimating the class shares stops after so many steps, or once none moves by more than this.
MOST_STEPS, SETTLED = 500, 1e-5
# The quantiles of the reference's novelty that part the rows. Unknown ones crowd into the top.
NOVELTY_CUTS = np.array([0.5, 0.75, 0.9, 0.97])


def class_ratios(proba: np.ndarray, usual: np.ndarray, level: float) -> np.ndarray | None:
    """Return each class's share of the batch over its share of the reference, if any has changed.

    This is the maximum-likelihood estimate under label shift, where the rows of each class look as
    they did. The mean probabilities alone would show only part of the change.
    """
    before, now = usual.mean(axis=0), proba.mean(axis=0)
    variance = np.var(np.r_[proba, usual], axis=0) * (1 / len(proba) + 1 / len(usual))
    if ((now - before) ** 2 <= ndtri(level / 2 / len(now)) ** 2 * variance + SETTLED**2).all():
        return None
    likelihoods, shares = proba / np.maximum(before, np.finfo(float).tiny), now
    for _ in range(MOST_STEPS):
        last, shares = shares, shares * ((1 / (likelihoods @ shares)) @ likelihoods) / len(proba)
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
