"""How rare a score is among ordinary rows."""

from dataclasses import dataclass

import numpy as np

#: The surprise from which a row is among the remotest twentieth.
REMOTE = np.log(20)
# Beyond the largest ordinary score, it takes at least this much more to be e times as rare. For a
# log squared distance, that is the tail of Student's distribution with eight degrees of freedom.
LEAST_TAIL_LENGTH = 0.25


@dataclass
class Tail:
    """Gives the surprise of a score: minus the log of the share of ordinary rows that reach it."""

    scores: np.ndarray
    surprises: np.ndarray

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(scores, self.scores, self.surprises))


def fit_tail(scores: np.ndarray) -> Tail:
    """Tabulate some ordinary scores, and go on beyond them with an exponential tail."""
    ordered, n_rows = np.sort(scores), len(scores)
    ranks = np.r_[np.geomspace(1, n_rows, 40), np.linspace(1, n_rows, 40)].round().astype(int)
    knots = np.unique(ordered[-ranks])
    surprises = -np.log((n_rows - ordered.searchsorted(knots) + 1) / (n_rows + 1))
    top = ordered[-int(np.sqrt(n_rows)) :]
    length = max((top - top[0]).mean(), LEAST_TAIL_LENGTH)
    beyond = np.array([1e-6, 100])
    return Tail(
        np.r_[knots, knots[-1] + beyond * length], np.r_[surprises, np.log(n_rows + 1) + beyond]
    )
