"""Refusing a sample that lacks a whole kind of row, such as a review queue without spot checks."""

import numpy as np

from sklearn_wuq._labels._sampling import Sampling

# A kind of row may be this much rarer than at calibration, through sampling error or drift.
ALLOWANCE = 0.05


def check_complete(
    sampling: Sampling,
    segment: np.ndarray,
    said: np.ndarray,
    accepted: np.ndarray,
    *,
    answer_shares: np.ndarray,
    needs_every_label: bool,
    needs_rejected: bool,
    smallest_chance: float,
    level: float,
) -> np.ndarray:
    """Refuse rows among which a kind is missing, if the chance of that is below `level`.

    The kinds are the answered rows, the rejected ones, and those answered with the label
    that most rows of a segment get. `answer_shares` are those of the rule's calibration rows.
    A missing kind is given the benefit of the doubt: it is taken to have the smallest chance.

    Return for each kind the log of the chance that it would be missing, or infinity if it is not.
    """
    if sampling.declared_minimum == 1:  # The user vouches for a plain sample.
        return np.array([np.inf])
    answered = answer_shares.sum(axis=1)
    kinds = [("answers", accepted, answered)]
    if needs_rejected:
        kinds.append(("rejects", ~accepted, 1 - answered))
    kinds += [
        ("answers with its commonest label", accepted & (said == label), answer_shares[:, label])
        for label in np.flatnonzero(answer_shares.max(axis=0) > 0.5)
        if needs_every_label
    ]
    # The rows of a group may all be alike, so one stands for them. A new segment has no shares.
    rows = np.lexsort([segment, sampling.units])
    rows = rows[np.unique(sampling.units[rows], return_index=True)[1]]
    rows = rows[segment[rows] >= 0]
    log_chances = np.full(len(kinds), np.inf)
    for position, (verb, is_of_kind, shares) in enumerate(kinds):
        if is_of_kind.any():
            continue
        share = np.maximum(shares[segment[rows]] - ALLOWANCE, 0)
        odds = share / (1 - share) * smallest_chance / sampling.chance[rows]
        log_chances[position] = -np.log1p(odds).sum()
        if log_chances[position] < np.log(level):
            raise ValueError(
                f"None of these {len(said):,} rows is one that the rejector {verb}, though it "
                "did so for many of its calibration rows. Give all the labels of a period in one "
                "call, the review queue and the spot checks together, each with its own "
                "label_probability. If these are all of them, add the next period's, or give the "
                "smallest chance that any row had as min_label_probability. If the traffic itself "
                "has changed so much, label a plain random sample and set that option to 1."
            )
    return log_chances
