"""What labelled rows tell of the sampling plan that chose them.

Tests need the smallest chance of a label among the rows that a promise could count. The rows that
it did count do not show it: the ones with the smallest chance are the likeliest to be missing.

Refusing a sample that lacks a whole kind of row, such as a review queue without spot checks.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklearn_wuq._rejection.promises import Promise
from sklearn_wuq._utils.lazy import lazy
from sklearn_wuq._utils.sampling import Sampling

# A kind of row may be this much rarer than at calibration, through sampling error or drift.
ALLOWANCE = 0.05


class Answers(NamedTuple):
    """What the rule in force did with each row, before labels were collected."""

    accepted: np.ndarray
    #: Whether it answers any rows of that segment and label.
    could_accept: np.ndarray


@dataclass
class SampledRows:
    """Labelled rows with their chances. Labels are positions among the classes."""

    sampling: Sampling
    said: np.ndarray
    truth: np.ndarray
    proba: np.ndarray
    answers: Answers | None = None

    @lazy
    def is_case_control(self) -> bool:
        """Whether the chances follow the true label, and cannot be following the model's score."""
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

        The masks mark a segment, the part of it that is picked out by the model's output, and the
        rows whose true label is one of those classes.
        """
        chance = self.sampling.chance
        if self.sampling.declared_minimum is not None:
            return self.sampling.declared_minimum
        if self.is_case_control and of_class.any():
            return float(chance[of_class].min())
        kinds = [of_class]
        if self.answers is not None and self.answers.could_accept[region].any():
            kinds += [self.answers.accepted, ~self.answers.accepted]
        # If the region lacks a kind of row, it may have been passed over, as that kind is
        # elsewhere: in the segment, or else in the whole sample.
        alike = region.copy()
        for kind in kinds:
            if not (kind & region).any():
                alike |= kind & in_segment if (kind & in_segment).any() else kind
        return float(chance[alike].min() if alike.any() else chance.min())

    def thinned(self, promise: Promise, in_segment: np.ndarray) -> Promise:
        """Return the promise with the chances to which its errors and other rows are thinned."""
        chance, region = self.sampling.chance, in_segment & promise.binds(self.said)
        is_recall, has_label = promise.name == "recall", self.truth == promise.label
        of_errors = self.smallest_chance(in_segment, region, has_label if is_recall else ~has_label)
        if self.sampling.declared_minimum is not None:
            return promise._replace(error_chance=of_errors, pass_chance=of_errors)
        if is_recall:
            # The threshold decides whether a row is an error, so all must be thinned alike.
            of_errors = of_passes = float(chance[in_segment & has_label].min(initial=of_errors))
        else:
            passes = chance[region & (self.truth == self.said)]
            of_passes = float(passes.min()) if len(passes) else of_errors
        return promise._replace(error_chance=of_errors, pass_chance=of_passes)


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
