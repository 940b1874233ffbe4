"""One promise as a sequence of hypotheses, for fixed-sequence testing.

A promise limits one error rate. Its candidate rules form a path of rising thresholds, from the
strictest rule to the laxest. Each has the null hypothesis "this rule breaks the promise", and an
exact binomial p-value.

Fixed-sequence testing stops at the first failure, and the strictest rules answer too few rows to
pass. So the error budget starts further along the path, mostly where a power calculation expects a
pass. The path and those starts come from the planning rows alone, and the certifying rows only give
the p-values. A poor plan therefore costs coverage, and never validity.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtr, ndtri

from sklearn_wuq._rejection.bounds import (
    HypothesisSequence,
    binomial_p_value,
    fewest_rows,
    most_errors,
)
from sklearn_wuq._utils.labels import chance_of_error

# Where along a path the error budget starts. Each key is a multiple of the number of answered rows
# at which a test is expected to pass most easily, and its value is the share of the budget that
# starts there. The early starts serve an overconfident model, and the late one an unlucky first
# test.
BUDGET_STARTS = {0.15: 0.02, 0.5: 0.04, 1.0: 0.87, 1.6: 0.02}
# The rest of the budget goes to this many starts, spread evenly over all rows, for errors that come
# where the model expects none. That costs a little coverage where the model is right, and saves
# much where its errors come in a clump.
N_EVEN_STARTS = 10
# A pseudo-count that shrinks the ratio of observed to expected errors on the planning rows towards
# 1. Those rows are few, so one error more or less must not overturn the model's own expectation.
PRIOR_ERRORS = 3


@dataclass
class ScoredRows:
    """Calibration rows, each with the score that is thresholded and with its true label.

    The first axis of every array is the row. Labels are positions among the classes. A true label
    that the model does not know has a position of `n_labels` or more.
    """

    #: The uncertainty with its ties broken. It is NaN for a row that no rule answers.
    scores: np.ndarray
    predicted: np.ndarray
    truth: np.ndarray
    #: The model's probabilities, as (row, class).
    proba: np.ndarray
    #: Masks as (row, 2): the rows that count if equal rows are popular items, and those that count
    #: if they are accidental copies (see `split.py`). None if all rows count.
    reading_masks: np.ndarray | None = None
    #: Each row's chance of a label, and a uniform draw below it that decides whether thinning
    #: keeps the row. None if all rows had the same chance.
    chance: np.ndarray | None = None
    thinning_draw: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: slice | np.ndarray) -> "ScoredRows":
        fields: list[Any] = [None if each is None else each[rows] for each in vars(self).values()]
        return ScoredRows(*fields)

    def readings(self) -> list["ScoredRows"]:
        """Return the samples on which a rule has to pass.

        If some rows are repeated, these are the plain sample and then the sample of distinct rows.
        Otherwise there is one sample, of all rows.
        """
        if self.reading_masks is None:
            return [self]
        return [replace(self, reading_masks=None)[is_in] for is_in in self.reading_masks.T]

    @property
    def n_distinct(self) -> int:
        """The size of the sample of distinct rows, which is all rows if none is repeated."""
        return len(self) if self.reading_masks is None else int(self.reading_masks[:, 1].sum())

    @property
    def weights(self) -> np.ndarray:
        """Inverse-probability weights: how many rows, labelled or not, each row stands for."""
        return np.ones(len(self)) if self.chance is None else 1 / self.chance

    @property
    def n_labels(self) -> int:
        """The number of labels that the model can give."""
        return int(self.proba.shape[1])

    def answered(self, thresholds: np.ndarray) -> np.ndarray:
        """Tell which rows are answered, given one threshold for each predicted label."""
        return np.asarray(self.scores <= thresholds[self.predicted])


class Promise(NamedTuple):
    """A limit on one error rate: the risk, or the precision or the recall of one class.

    All three limit a share of errors among the rows that they count:

        name       counts                          an error is
        risk       the answered rows               a wrong label
        precision  the rows answered with `label`  a row of another class
        recall     the rows of the class `label`   a row that is answered with another label
    """

    name: str
    #: As the user gave it: the highest risk, or the lowest precision or recall.
    target: float
    #: The position of the class; -1 for a risk.
    label: int = -1
    #: Thinning lowers the chance of a label to `error_chance` for errors, and to `pass_chance` for
    #: the other rows. These are a and b in the proof in docs/rejection.md.
    error_chance: float = 1.0
    pass_chance: float = 1.0

    @property
    def rate(self) -> float:
        """The error rate to test against: the promised limit, as it appears after thinning."""
        return float(self._after_thinning(self.target if self.name == "risk" else 1 - self.target))

    def _after_thinning(self, rate: Any) -> Any:
        """Return r a / (r a + (1 - r) b), which is what thinning makes of an error rate r."""
        odds = self.error_chance / self.pass_chance
        return rate * odds / (1 + rate * (odds - 1))

    def survives_thinning(self, rows: ScoredRows) -> np.ndarray:
        """Tell which rows are left by thinning."""
        if rows.thinning_draw is None:
            return np.ones(len(rows), dtype=bool)
        return np.asarray(
            rows.thinning_draw < np.where(self.errors(rows), self.error_chance, self.pass_chance)
        )

    def depends_on(self, labels: np.ndarray) -> np.ndarray:
        """Tell for each of these predicted labels whether the promise depends on its threshold.

        A risk depends on all labels, a precision on its own, and a recall on all but its own.
        """
        if self.name == "risk":
            return np.ones(len(labels), dtype=bool)
        return np.asarray((labels == self.label) == (self.name == "precision"))

    def errors(self, rows: ScoredRows) -> np.ndarray:
        """Tell which rows count against the promise if they are answered."""
        is_wrong = (
            rows.truth == self.label if self.name == "recall" else rows.truth != rows.predicted
        )
        return np.asarray(is_wrong & self.depends_on(rows.predicted))

    def expected_errors(self, rows: ScoredRows) -> np.ndarray:
        """Return the model's probability that each row is an error, if thinning keeps it."""
        if self.name == "recall":
            chance = rows.proba[:, self.label] if self.label < rows.n_labels else 0
            if rows.chance is not None:  # Other classes may have had a smaller chance than this.
                chance = chance * np.maximum(self.error_chance / rows.chance, 1)
        else:
            chance = self._after_thinning(chance_of_error(rows.proba, rows.predicted))
        return np.asarray(chance * self.depends_on(rows.predicted))

    def counts(self, rows: ScoredRows, answered: np.ndarray) -> np.ndarray:
        """Tell which rows are in the denominator of the error rate, given the answered ones."""
        is_recall = self.name == "recall"
        return np.asarray(
            rows.truth == self.label if is_recall else answered & self.depends_on(rows.predicted)
        )


class ThresholdPath(NamedTuple):
    """The candidate rules of one promise, from the strictest to the laxest, with their tests.

    A rule is one number c, and gives each label the threshold c / `scales[label]`. So it answers
    the rows whose scaled score, the score times the scale of the predicted label, is at most c.
    """

    #: The values of c in rising order. The last is infinite.
    candidates: np.ndarray
    #: One for each label; see `label_scales`.
    scales: np.ndarray
    #: One test for each candidate.
    tests: HypothesisSequence

    def certified(self, passed: np.ndarray) -> np.ndarray:
        """Return the candidates that passed.

        The last two lie beyond every row. If both passed, the infinite one is left out, so that a
        new row is rejected if it is far less sure than any calibration row.
        """
        if passed[-2:].sum() == 2:
            return self.candidates[:-1][passed[:-1]]
        return self.candidates[passed]

    def thresholds(self, passed: np.ndarray) -> np.ndarray:
        """Return each label's threshold at the laxest candidate that passed; -inf if none did."""
        thresholds = self.certified(passed).max(initial=-np.inf) / self.scales
        # A few units in the last place make up for the rounding of score * scale / scale.
        return np.asarray(thresholds * (1 + np.sign(thresholds) * 2**-50))


def build_path(
    promise: Promise, planning: ScoredRows, rows: ScoredRows, scales: np.ndarray, level: float
) -> ThresholdPath:
    """Return the candidate rules of a promise, with their p-values on the certifying `rows`.

    `planning` rows decide where the budget starts. `level` is the part of the budget that this
    promise is sure to get.
    """
    # 1. Choose the starts. A recall only falls along the path, and counts the same rows all the
    # way, so its whole budget starts at the strictest rule.
    if promise.name == "recall":
        starts, shares = np.array([-np.inf]), np.ones(1)
    else:
        distinct = planning.readings()[-1]  # The smaller sample is the harder to pass.
        starts, shares = _plan_starts(promise, distinct, rows.n_distinct, scales, level)

    # 2. List the candidates: every threshold from the first start up. Those between two rows share
    # a p-value, so one stands for them all. For those beyond the last row, one a tenth higher does:
    # it answers nearly all ordinary rows, and none that is far less sure than any seen.
    scaled, _ = sort_rows(promise, rows, scales)
    finite = np.r_[scaled, scaled[-1:] + np.abs(scaled[-1:]) / 10]
    candidates = np.unique(np.r_[starts[starts > -np.inf], finite[finite > starts[0]], np.inf])

    # 3. Test them. The largest p-value is valid whichever reading of repeated rows is true.
    p_values = np.zeros(len(candidates))
    for sample in rows.readings():
        errors, counted = count_along_path(promise, sample, scales, candidates)
        # Many candidates of a recall have the same counts, and their p-value is computed once.
        is_new = np.r_[True, (np.diff(errors) > 0) | (np.diff(counted) > 0)]
        new_p_values = binomial_p_value(errors[is_new], counted[is_new], promise.rate)
        p_values = np.maximum(p_values, new_p_values[is_new.cumsum() - 1])
    tests = HypothesisSequence(p_values, candidates.searchsorted(starts), shares)
    return ThresholdPath(candidates, scales, tests)


def _plan_starts(
    promise: Promise, planning: ScoredRows, n_rows: int, scales: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidates at which parts of the budget start, rising, and their shares of it.

    `n_rows` is the number of certifying rows. With nothing to plan from, the whole budget goes to
    the rule that answers every row.
    """
    scaled, order = sort_rows(promise, planning, scales)
    if not len(order) or not n_rows:
        return np.array([np.inf]), np.ones(1)

    # 1. Forecast how many certifying rows can count, how many of those lie below each planning row,
    # and their error rate.
    ranks = np.arange(1, len(order) + 1)
    n_total = n_rows * len(order) / len(planning)
    n_below = n_total * ranks / (len(order) + 1)
    error_rates = _corrected_errors(promise, planning, order).cumsum() / ranks

    # 2. Find the number of answered rows at which a test has the most power.
    fewest = fewest_rows(promise.rate, level)
    counts = np.geomspace(min(2 * fewest, n_total), n_total, 60)
    easiest = _easiest_count(counts, np.interp(counts, n_below, error_rates), promise.rate, level)

    # 3. Place the starts, first as numbers of answered rows and then as candidates.
    even = np.arange(1, N_EVEN_STARTS + 1) / N_EVEN_STARTS
    starts = np.r_[easiest * np.array(list(BUDGET_STARTS)), n_total * even]
    starts[starts < min(3 * fewest, easiest)] = easiest  # So few rows would waste their share.
    candidates = np.where(starts < n_total, np.interp(starts, n_below, scaled), np.inf)
    even_share = (1 - sum(BUDGET_STARTS.values())) / N_EVEN_STARTS
    shares = np.r_[list(BUDGET_STARTS.values()), np.full(N_EVEN_STARTS, even_share)]
    rising = starts.argsort()
    return candidates[rising], shares[rising]


def _easiest_count(counts: np.ndarray, rates: np.ndarray, rate: float, level: float) -> float:
    """Return a number of answered rows at which the test has nearly its greatest power.

    `rates` holds the error rate that is expected at each of the `counts`, and `rate` is the limit.
    """
    rows = np.ceil(counts).astype(int)
    allowed = most_errors(rows, rate, level)
    # Moving the expected rates towards the limit, and taking a late count among the good ones,
    # keeps the start away from the fewest rows, where one error fails a test. The figures are from
    # simulation.
    power = bdtr(allowed.clip(0), rows, 0.7 * rates + 0.3 * rate) * (allowed >= 0)
    return float(
        np.quantile(counts[power >= 0.9 * power.max()], 0.7) if power.any() else counts[-1]
    )


def count_along_path(
    promise: Promise, rows: ScoredRows, scales: np.ndarray, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return for each candidate the number of errors k, and the number n of rows that count."""
    scaled, order = sort_rows(promise, rows, scales)
    n_answered = scaled.searchsorted(candidates, side="right")
    errors = np.r_[0, promise.errors(rows)[order].cumsum()][n_answered]
    if promise.name == "recall":
        return errors, np.full_like(errors, _count_class(promise, rows))
    return errors, n_answered


def label_scales(promise: Promise, planning: ScoredRows) -> np.ndarray:
    """Return for each label the expected errors per unit of score, relative to that of all labels.

    Scores times these scales order the rows of all labels by their chance of an error, so that a
    label's threshold rises as fast as its errors are rare. A precision has one label only, and
    needs no scales.
    """
    rows = planning[_can_count(promise, planning)]
    expected, sizes = promise.expected_errors(rows), np.abs(rows.scores)
    if promise.name == "precision" or not (expected.any() and sizes.any()):
        return np.ones(rows.n_labels)
    # Adding one average row to each label gives a scale also to the labels that have no rows.
    error_sums, score_sums = (
        np.bincount(rows.predicted, values / values.mean(), rows.n_labels) + 1
        for values in (expected, sizes)
    )
    return np.asarray(error_sums / score_sums)


def expect_answered(
    promise: Promise, planning: ScoredRows, n_rows: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """Forecast which planning rows a certified rule would answer, as a mask (option, row).

    Each option is a number of certifying rows in `n_rows`, with its level in `levels`.
    """
    _, order = sort_rows(promise, planning, label_scales(promise, planning))
    errors = _corrected_errors(promise, planning, order).cumsum()
    ranks = np.arange(len(order))
    counted = _count_class(promise, planning) + 0.5 if promise.name == "recall" else ranks + 1
    # Scale the counts up to each option's rows. The normal approximation to the binomial test is
    # good enough for a plan.
    factors = n_rows[:, None] / max(len(planning), 1)
    mean = factors * counted * promise.rate
    allowed = mean + ndtri(levels[:, None]) * np.sqrt(mean * (1 - promise.rate))
    last_passing = np.where(factors * errors <= allowed, ranks, -1).max(axis=1, initial=-1)
    answered = np.tile(~promise.depends_on(planning.predicted), (len(n_rows), 1))
    answered[:, order] = ranks <= last_passing[:, None]
    return answered


def sort_rows(
    promise: Promise, rows: ScoredRows, scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scaled scores of the rows that can count, sorted, and those rows' positions.

    A row's scaled score is the first candidate on the path that answers it.
    """
    scaled = rows.scores * scales[rows.predicted]
    order = np.flatnonzero(_can_count(promise, rows))
    order = order[scaled[order].argsort()]
    return scaled[order], order


def _can_count(promise: Promise, rows: ScoredRows) -> np.ndarray:
    """Tell which rows survive thinning and are answered by some rule on the promise's path."""
    return np.asarray(
        promise.depends_on(rows.predicted)
        & ~np.isnan(rows.scores)
        & promise.survives_thinning(rows)
    )


def _count_class(promise: Promise, rows: ScoredRows) -> int:
    """Return the denominator of a recall: the number of its class's rows that survive thinning."""
    return int(np.sum((rows.truth == promise.label) & promise.survives_thinning(rows)))


def _corrected_errors(promise: Promise, planning: ScoredRows, order: np.ndarray) -> np.ndarray:
    """Return the chance of an error for the planning rows `order`.

    These are the model's own probabilities, scaled by the ratio of observed to expected errors.
    """
    expected, seen = promise.expected_errors(planning)[order], promise.errors(planning)[order]
    return np.asarray(
        np.minimum(expected * (seen.sum() + PRIOR_ERRORS) / (expected.sum() + PRIOR_ERRORS), 1)
    )
