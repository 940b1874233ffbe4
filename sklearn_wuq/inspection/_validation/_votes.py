"""What several labels for each row say of aleatoric and epistemic uncertainty."""

import numpy as np


def spread_ratio(
    variance: np.ndarray, proba: np.ndarray, counts: np.ndarray, weights: np.ndarray
) -> float:
    """Return the claimed distance of `proba` from the true probabilities, over the real one.

    The squared distance to the shares of the votes, less the part that their own noise explains,
    is unbiased for the squared distance to the truth. It takes two votes a row.
    """
    n_votes = counts.sum(axis=1, keepdims=True)
    shares = counts / n_votes
    real = (weights @ ((shares - proba) ** 2 - shares * (1 - shares) / (n_votes - 1))).sum()
    return float(np.sqrt(weights @ variance / real)) if real > 0 else np.inf


def aleatoric_bounds(counts: np.ndarray, weights: np.ndarray | None = None) -> tuple[float, float]:
    """Return what the mean error would be at least and at most, if the truth were known.

    The majority of a row's votes fits those votes at least as well as the truly likeliest class
    does. The majority of the other votes predicts one that is left out at most as well.
    """
    most = counts.max(axis=1, keepdims=True)
    # A vote that is left out can be predicted only if its class led, and now at least ties.
    is_lead = (counts == most).sum(axis=1) == 1
    majority = most[:, 0] / counts.sum(axis=1)
    predicted = majority * is_lead / (1 + (counts == most - 1).sum(axis=1))
    low, high = 1 - np.average([majority, predicted], axis=1, weights=weights)
    return float(low), float(high)
