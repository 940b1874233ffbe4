"""The learning curve: how far the calibrated probabilities move as rows are added.

If a calibrated model only gains information from more rows, its probabilities are a martingale,
and what it gains in Brier score equals their mean squared movement. That movement needs no labels,
so it is far less noisy than a difference of two scores.

Small copies of the model are compared with the held-out predictions that the audit has anyway.
Each copy gets a smoother fitted on equally few labels. Then they are calibrated, by regressing the
audit's probabilities on theirs, so that only a lack of information counts as movement.
"""

from typing import NamedTuple

import numpy as np

from sklearn_wuq._held_out._small_copies import SmallCopies
from sklearn_wuq.audit._correction import Fit, curves, smoother_terms
from sklearn_wuq.audit._labels import Labels
from sklearn_wuq.audit._regression import Problem, posterior_mode, predict
from sklearn_wuq.audit._smoother import refit_smoother

# A class's own figure counts as much as that of all classes when it rests on this much Brier score.
POOLING = 5.0


class Movement(NamedTuple):
    """Squared distances from the small copies, as shares of the Brier score."""

    copies: SmallCopies
    #: That of the corrected probabilities, for each class.
    by_class: np.ndarray
    #: That of the model's own probabilities, calibrated without the columns.
    of_model: float
    #: The copies' corrected (row, class) probabilities, and the weights of those rows.
    corrected: np.ndarray
    weights: np.ndarray

    @property
    def ratio(self) -> float:
        """How many times the rows of a small copy the held-out models had."""
        return self.copies.n_held_out / self.copies.n_small


def measure_movement(
    copies: SmallCopies,
    proba: np.ndarray,
    points: np.ndarray,
    labels: Labels,
    weights: np.ndarray,
    fit: Fit,
) -> Movement:
    """Compare the copies with a model's held-out (class, row) `proba`, and its correction."""
    places, counts = copies.places, weights[copies.places] / copies.chances
    counts *= min(len(places), weights.sum()) / counts.sum()
    full, small_terms = fit.held_out[:, places], _curve_terms(copies.proba.T)

    model_full = _calibrate(_curve_terms(proba[:, places]), full, counts)
    small = _calibrate(small_terms, model_full, counts)
    moved, brier = _compare(small, model_full, counts)
    if fit.smoother is not None and fit.correction.kernel is not None:
        given = fit.smoother, points, labels.shares, weights
        scores = [
            refit_smoother(*given, labelled, places[copies.copy == copy])
            for copy, labelled in enumerate(copies.labelled)
        ]
        terms = np.concatenate([small_terms, smoother_terms(np.hstack(scores))])
        small = _calibrate(terms, full, counts)
    by_class = share_by_class(*_compare(small, full, counts))
    return Movement(copies, by_class, float(moved.sum() / (brier.sum() + 1e-9)), small.T, counts)


def _compare(small: np.ndarray, full: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each class's squared distance, and its part in the Brier score of `full`."""
    return np.square(small - full) @ counts, (full * (1 - full)) @ counts


def share_by_class(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    """Return each class's part / whole, shrunk towards the share in all classes together."""
    overall = parts.sum() / (wholes.sum() + 1e-9)
    return np.asarray((parts + POOLING * overall) / (wholes + POOLING))


def _curve_terms(proba: np.ndarray) -> np.ndarray:
    return curves(proba, np.zeros(1))[:-1]  # The last term is for remoteness.


def _calibrate(terms: np.ndarray, target: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the multinomial regression of (class, row) probabilities on (term, class, row)."""
    terms = terms - terms.mean(axis=2, keepdims=True)
    mean = np.r_[np.zeros(len(terms)), np.log(target @ counts / counts.sum() + 1e-6)]
    # The targets have no sampling noise, so the prior only has to keep the problem well posed.
    coef, _ = posterior_mode(Problem(terms, target * counts), mean, np.full(len(mean), 10.0), mean)
    return predict(coef, terms)
