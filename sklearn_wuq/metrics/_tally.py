"""Errors counted along increasing uncertainty, with ties kept together."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import digamma

from sklearn_wuq._tables._rows import check_weights

# Scores this close, relative to their scale, differ only by rounding.
TIE = 1e-13


class Tally(NamedTuple):
    """Weight of all rows and of the errors, from 0 and then up to each distinct score."""

    rows: np.ndarray
    errors: np.ndarray
    scores: np.ndarray
    lightest: float

    def aurc(self) -> float:
        """Return the error rate of the k surest rows, averaged over k."""
        rows, errors, _, lightest = self
        rates = np.diff(errors) / np.maximum(np.diff(rows), lightest)
        # Within a tie, errors grow linearly in k, so the sum of errors / k has a closed form.
        harmonic = np.diff(digamma(rows / max(lightest, 1e-18 * rows[-1]) + 1))
        return float((errors[-1] + (errors[:-1] - rates * rows[:-1]) @ harmonic) / rows[-1])


def tally(is_error: np.ndarray, uncertainty: ArrayLike, sample_weight: ArrayLike | None) -> Tally:
    scores = np.asarray(uncertainty, dtype=np.float64)
    if scores.shape != is_error.shape:
        raise ValueError(
            f"uncertainty has shape {scores.shape}; give one number per row, {is_error.shape}, "
            "such as predict_uncertainty(X).total."
        )
    if np.isnan(scores).any():
        raise ValueError("uncertainty contains NaN, which cannot be ranked. Drop those rows.")
    weights = check_weights(sample_weight, len(scores))
    order = scores.argsort()
    order = order[weights[order] > 0]
    scores, weights = scores[order], weights[order]

    bounded = scores.clip(-1e300, 1e300)
    scale = np.maximum(np.abs(bounded[1:]), min(1, np.abs(bounded).max()))
    last = np.flatnonzero(np.r_[np.diff(bounded) > TIE * scale, True])
    rows, errors = weights.cumsum()[last], (weights * is_error[order]).cumsum()[last]
    return Tally(np.r_[0, rows], np.r_[0, errors], scores[last], float(weights.min()))
