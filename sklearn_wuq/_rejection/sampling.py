"""Unequal inclusion probabilities: what labelled rows tell of the sampling plan that chose them.

A binomial test needs rows that all had the same chance of a label. Thinning, which is rejection
sampling, gets there by keeping a row of chance c with probability m / c. It needs m, the smallest
chance among the rows that a promise could count, and the monitor sizes its bets by the same number.
The rows that a promise did count need not show m, since those with the smallest chance are the
likeliest to be missing. `SampledRows` reads it cautiously from the whole sample.

No thinning helps if a kind of row had no chance at all, as in a review queue without spot checks.
`check_complete` tests for that failure of positivity. docs/rejection.md has the proof for thinning.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklearn_wuq._rejection.promises import Promise
from sklearn_wuq._utils.lazy import lazy
from sklearn_wuq._utils.sampling import Sampling

# `check_complete` takes this off each kind's share of the calibration rows, to allow for sampling
# error and drift. A kind that was rarer than this is never missed.
SHARE_ALLOWANCE = 0.05


class EarlierDecisions(NamedTuple):
    """What the rule in force did with each row, which may have decided its chance of a label."""

    accepted: np.ndarray
    #: Whether that rule answers any rows of this row's segment and predicted label.
    could_accept: np.ndarray


@dataclass
class SampledRows:
    """Labelled rows with their chances of a label, from which the smallest chances are read.

    The first axis of every array is the row. Labels are positions among the classes.
    """

    sampling: Sampling
    predicted: np.ndarray
    truth: np.ndarray
    proba: np.ndarray
    earlier: EarlierDecisions | None = None

    @lazy
    def is_case_control(self) -> bool:
        """Whether this is case-control sampling, in which the chance follows the true label.

        Each class must have one chance. The model's probabilities must also fail to separate the
        classes of the highest chance from the others, or the chance could be following those.
        """
        chance = self.sampling.chance
        _, first, label = np.unique(self.truth, return_index=True, return_inverse=True)
        if (chance != chance[first][label]).any():
            return False
        is_favoured = chance == chance.max()
        classes = np.isin(np.arange(self.proba.shape[1]), self.truth[is_favoured])
        score = self.proba @ classes
        return bool(score[is_favoured].min() < score[~is_favoured].max(initial=-np.inf))

    def smallest_chance(
        self, in_segment: np.ndarray, region: np.ndarray, of_class: np.ndarray
    ) -> float:
        """Return the smallest chance that a row of some classes could have had in a region.

        The arguments are masks of the rows. `in_segment` marks a segment, `region` the part of it
        that is picked out by the model's output, and `of_class` the rows whose true label is one of
        those classes.
        """
        chance = self.sampling.chance
        if self.sampling.declared_minimum is not None:
            return self.sampling.declared_minimum
        if self.is_case_control and of_class.any():
            return float(chance[of_class].min())
        kinds = [of_class]
        if self.earlier is not None and self.earlier.could_accept[region].any():
            kinds += [self.earlier.accepted, ~self.earlier.accepted]
        # If the region lacks a kind of row, sampling may have passed over it. That kind's chance is
        # then read from its rows elsewhere: in the segment, or else in the whole sample.
        alike = region.copy()
        for kind in kinds:
            if not (kind & region).any():
                alike |= kind & in_segment if (kind & in_segment).any() else kind
        return float(chance[alike].min() if alike.any() else chance.min())

    def thinned(self, promise: Promise, in_segment: np.ndarray) -> Promise:
        """Return the promise with the chances to which its errors and other rows are thinned."""
        chance = self.sampling.chance
        region = in_segment & promise.depends_on(self.predicted)
        is_recall = promise.name == "recall"
        has_label = self.truth == promise.label
        could_be_error = has_label if is_recall else ~has_label
        error_chance = self.smallest_chance(in_segment, region, could_be_error)
        if self.sampling.declared_minimum is not None:
            pass_chance = error_chance
        elif is_recall:
            # The threshold decides whether a row is an error, so all must be thinned alike.
            error_chance = float(chance[in_segment & has_label].min(initial=error_chance))
            pass_chance = error_chance
        else:
            of_right_rows = chance[region & (self.truth == self.predicted)]
            pass_chance = float(of_right_rows.min()) if len(of_right_rows) else error_chance
        return promise._replace(error_chance=error_chance, pass_chance=pass_chance)


def check_complete(
    sampling: Sampling,
    segment: np.ndarray,
    predicted: np.ndarray,
    accepted: np.ndarray,
    *,
    answer_shares: np.ndarray,
    needs_every_label: bool,
    needs_rejected: bool,
    smallest_chance: float,
    level: float,
) -> np.ndarray:
    """Refuse a sample that lacks a whole kind of row, if the p-value of that is below `level`.

    The kinds are the answered rows; with `needs_rejected`, the rejected ones; and with
    `needs_every_label`, those answered with a label that most rows of some segment get. Their
    expected shares come from `answer_shares`, which holds those of the rule's calibration rows as
    (segment, label). A missing kind is taken to have had `smallest_chance`, which makes its absence
    as plausible as it can be.

    Return for each kind the log of that p-value, or infinity if the kind is present.
    """
    if sampling.declared_minimum == 1:  # The user vouches for a plain sample.
        return np.array([np.inf])
    # Each kind has its words for the message, a mask of its rows, and its share in each segment.
    answered = answer_shares.sum(axis=1)
    kinds = [("answers", accepted, answered)]
    if needs_rejected:
        kinds.append(("rejects", ~accepted, 1 - answered))
    kinds += [
        (
            "answers with its commonest label",
            accepted & (predicted == label),
            answer_shares[:, label],
        )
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
        # Each labelled row had these odds of being of the missing kind instead.
        share = np.maximum(shares[segment[rows]] - SHARE_ALLOWANCE, 0)
        odds = share / (1 - share) * smallest_chance / sampling.chance[rows]
        log_chances[position] = -np.log1p(odds).sum()
        if log_chances[position] < np.log(level):
            raise ValueError(
                f"None of these {len(predicted):,} rows is one that the rejector {verb}, though it "
                "did so for many of its calibration rows. Give all the labels of a period in one "
                "call, the review queue and the spot checks together, each with its own "
                "label_probability. If these are all of them, add the next period's, or give the "
                "smallest chance that any row had as min_label_probability. If the traffic itself "
                "has changed so much, label a plain random sample and set that option to 1."
            )
    return log_chances
