"""One promise as a sequence of tests, from the strictest rule to the laxest.

The sequence is laid out from planning rows alone. The certifying rows only give the p-values.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtr, ndtri

from sklearn_wuq._rejection.bounds import Tests, fewest_rows, most_errors, p_value
from sklearn_wuq._utils.labels import chance_of_error

# Where the error budget starts, as multiples of the number of rows at which a test is expected to
# pass most easily, and how much of it. The early starts serve a model that is too sure of itself,
# and the late one an unlucky first test.
STARTS = {0.15: 0.02, 0.5: 0.04, 1.0: 0.87, 1.6: 0.02}
# The rest is spread evenly over all rows, for errors that come where the model expects none. That
# costs a little coverage where the model is right, and saves much where its errors come in a clump.
N_EVEN_STARTS = 10
# The model's expected errors count as this many errors seen, when planning rows correct them.
TRUST = 3


@dataclass
class Rows:
    """Calibration rows of one segment. Labels are positions among the classes."""

    #: The score that is thresholded. It is NaN for a row that no rule answers.
    scores: np.ndarray
    said: np.ndarray
    truth: np.ndarray
    proba: np.ndarray
    #: Two columns mark the rows that count if equal rows are popular items, and if they are
    #: accidental copies. None if all rows count.
    samples: np.ndarray | None = None
    #: Each row's chance of a label, and a uniform draw below it that decides whether thinning
    #: keeps the row. None if all rows had the same chance.
    chance: np.ndarray | None = None
    draw: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: slice | np.ndarray) -> "Rows":
        return Rows(*(None if values is None else values[rows] for values in vars(self).values()))  # type: ignore[arg-type]

    def readings(self) -> list["Rows"]:
        """Return the samples on which a rule has to pass: the plain one, and the distinct rows."""
        if self.samples is None:
            return [self]
        return [replace(self, samples=None)[is_in] for is_in in self.samples.T]

    @property
    def n_distinct(self) -> int:
        """The number of rows in the last of those samples."""
        return len(self) if self.samples is None else int(self.samples[:, 1].sum())

    @property
    def weights(self) -> np.ndarray:
        """The number of rows, labelled or not, that each row stands for, up to a common factor."""
        return np.ones(len(self)) if self.chance is None else 1 / self.chance

    @property
    def n_labels(self) -> int:
        """The number of labels that the model can give."""
        return int(self.proba.shape[1])

    def answered(self, thresholds: np.ndarray) -> np.ndarray:
        """Tell which rows are within the threshold of their label."""
        return np.asarray(self.scores <= thresholds[self.said])


class Promise(NamedTuple):
    """A limit on one error rate: "risk", or the "precision" or "recall" of one class."""

    name: str
    target: float
    label: int = -1
    #: Thinning evens out the chances of a label: those of errors to the first of these, and those
    #: of the other rows to the second.
    error_chance: float = 1.0
    pass_chance: float = 1.0

    @property
    def rate(self) -> float:
        """The highest error rate among the rows left by thinning that keeps the promise."""
        return float(self._after_thinning(self.target if self.name == "risk" else 1 - self.target))

    def _after_thinning(self, rate: Any) -> Any:
        odds = self.error_chance / self.pass_chance
        return rate * odds / (1 + rate * (odds - 1))

    def keeps(self, rows: Rows) -> np.ndarray:
        """Tell which rows are left by thinning."""
        if rows.draw is None:
            return np.ones(len(rows), dtype=bool)
        return np.asarray(
            rows.draw < np.where(self.errors(rows), self.error_chance, self.pass_chance)
        )

    def binds(self, labels: np.ndarray) -> np.ndarray:
        """Tell for each predicted label whether its threshold bears on the promise."""
        if self.name == "risk":
            return np.ones(len(labels), dtype=bool)
        return np.asarray((labels == self.label) == (self.name == "precision"))

    def errors(self, rows: Rows) -> np.ndarray:
        """Tell which rows count against the promise if they are answered."""
        is_wrong = rows.truth == self.label if self.name == "recall" else rows.truth != rows.said
        return np.asarray(is_wrong & self.binds(rows.said))

    def expected_errors(self, rows: Rows) -> np.ndarray:
        """Return the model's own probability of each of those errors, given that a row is kept."""
        if self.name == "recall":
            chance = rows.proba[:, self.label] if self.label < rows.n_labels else 0
            if rows.chance is not None:  # Other classes may have had a smaller chance than this.
                chance = chance * np.maximum(self.error_chance / rows.chance, 1)
        else:
            chance = self._after_thinning(chance_of_error(rows.proba, rows.said))
        return np.asarray(chance * self.binds(rows.said))

    def counts(self, rows: Rows, answered: np.ndarray) -> np.ndarray:
        """Tell which rows the errors are a share of."""
        is_recall = self.name == "recall"
        return np.asarray(
            rows.truth == self.label if is_recall else answered & self.binds(rows.said)
        )


class Path(NamedTuple):
    """Ever laxer rules: at candidate c, a label's threshold is c over that label's scale."""

    candidates: np.ndarray
    scales: np.ndarray
    tests: Tests

    def certified(self, passed: np.ndarray) -> np.ndarray:
        """Return the candidates that passed; of the two beyond every row, only the lower."""
        return (
            self.candidates[:-1][passed[:-1]] if passed[-2:].sum() == 2 else self.candidates[passed]
        )

    def thresholds(self, passed: np.ndarray) -> np.ndarray:
        """Return each label's threshold at the laxest candidate that passed."""
        thresholds = self.certified(passed).max(initial=-np.inf) / self.scales
        # A few units in the last place make up for the rounding of score * scale / scale.
        return np.asarray(thresholds * (1 + np.sign(thresholds) * 2**-50))


def scale_labels(promise: Promise, planning: Rows) -> np.ndarray:
    """Return per label the expected errors for each unit of score, relative to all labels'.

    Scores times these scales order the rows of all labels by their chance of an error, so that
    a label's threshold rises as fast as its errors are rare.
    """
    rows = planning[_can_count(promise, planning)]
    ones, parts = np.ones(rows.n_labels), (promise.expected_errors(rows), np.abs(rows.scores))
    if promise.name == "precision" or not all(part.any() for part in parts):
        return ones
    # One average row more for each label gives a scale to those that have no rows.
    errors, scores = (np.bincount(rows.said, p / p.mean(), len(ones)) + 1 for p in parts)
    return np.asarray(errors / scores)


def lay_out(promise: Promise, planning: Rows, rows: Rows, scales: np.ndarray, level: float) -> Path:
    """Return the tests of a promise on `rows`. `level` is the budget that they can count on."""
    places, _ = sort_rows(promise, rows, scales)
    starts, shares = np.array([-np.inf]), np.ones(1)
    if promise.name != "recall":  # Recall only falls along the path, so it needs no plan.
        distinct = planning.readings()[-1]  # The smaller sample is the harder to pass.
        starts, shares = _plan(promise, distinct, rows.n_distinct, scales, level)
    # Every threshold from the first start up is a candidate. Those between two rows share a
    # p-value, so one stands for them all. For those beyond the last row, one a tenth higher does:
    # it answers nearly all ordinary rows, and none that is far less sure than any seen.
    finite = np.r_[places, places[-1:] + np.abs(places[-1:]) / 10]
    candidates = np.unique(np.r_[starts[starts > -np.inf], finite[finite > starts[0]], np.inf])
    p_values = np.zeros(len(candidates))
    for sample in rows.readings():  # The largest p-value is valid whichever reading is true.
        errors, among = tally_path(promise, sample, scales, candidates)
        # Many candidates of a recall have the same counts.
        is_new = np.r_[True, (np.diff(errors) > 0) | (np.diff(among) > 0)]
        found = p_value(errors[is_new], among[is_new], promise.rate)[is_new.cumsum() - 1]
        p_values = np.maximum(p_values, found)
    return Path(candidates, scales, Tests(p_values, candidates.searchsorted(starts), shares))


def tally_path(
    promise: Promise, rows: Rows, scales: np.ndarray, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return at each candidate the errors, and the rows of which they are a share."""
    places, order = sort_rows(promise, rows, scales)
    answered = places.searchsorted(candidates, side="right")
    errors = np.r_[0, promise.errors(rows)[order].cumsum()][answered]
    if promise.name == "recall":
        return errors, np.full_like(errors, _count_class(promise, rows))
    return errors, answered


def expect_answered(
    promise: Promise, planning: Rows, n_rows: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """Tell which planning rows the promise should allow, for each number of rows and level."""
    _, order = sort_rows(promise, planning, scale_labels(promise, planning))
    errors, ranks = _corrected_errors(promise, planning, order).cumsum(), np.arange(len(order))
    among = _count_class(promise, planning) + 0.5 if promise.name == "recall" else ranks + 1
    factors = n_rows[:, None] / max(len(planning), 1)
    # A normal approximation is good enough for a plan.
    mean = factors * among * promise.rate
    allowed = mean + ndtri(levels[:, None]) * np.sqrt(mean * (1 - promise.rate))
    last = np.where(factors * errors <= allowed, ranks, -1).max(axis=1, initial=-1)
    answered = np.tile(~promise.binds(planning.said), (len(n_rows), 1))
    answered[:, order] = ranks <= last[:, None]
    return answered


def sort_rows(promise: Promise, rows: Rows, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidates at which rows come to be answered, rising, and those rows."""
    places = rows.scores * scales[rows.said]
    order = np.flatnonzero(_can_count(promise, rows))
    order = order[places[order].argsort()]
    return places[order], order


def _can_count(promise: Promise, rows: Rows) -> np.ndarray:
    """Tell which of the rows left by thinning some rule on the promise's path answers."""
    return np.asarray(promise.binds(rows.said) & ~np.isnan(rows.scores) & promise.keeps(rows))


def _count_class(promise: Promise, rows: Rows) -> int:
    return int(np.sum((rows.truth == promise.label) & promise.keeps(rows)))


def _corrected_errors(promise: Promise, planning: Rows, order: np.ndarray) -> np.ndarray:
    expected, seen = promise.expected_errors(planning)[order], promise.errors(planning)[order]
    return np.asarray(np.minimum(expected * (seen.sum() + TRUST) / (expected.sum() + TRUST), 1))


def _plan(
    promise: Promise, planning: Rows, n_rows: int, scales: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidates at which parts of the budget start, and their shares of it."""
    places, order = sort_rows(promise, planning, scales)
    if not len(order) or not n_rows:
        return np.array([np.inf]), np.ones(1)
    # The certifying rows expected in all and below each planning row, and their error rate.
    rate, ranks = promise.rate, np.arange(1, len(order) + 1)
    total = n_rows * len(order) / len(planning)
    below = total * ranks / (len(order) + 1)
    rates = _corrected_errors(promise, planning, order).cumsum() / ranks

    fewest = fewest_rows(rate, level)
    counts = np.geomspace(min(2 * fewest, total), total, 60)
    easiest = _easiest_count(counts, np.interp(counts, below, rates), rate, level)
    even = np.arange(1, N_EVEN_STARTS + 1) / N_EVEN_STARTS
    starts = np.r_[easiest * np.array(list(STARTS)), total * even]
    starts[starts < min(3 * fewest, easiest)] = easiest  # So few rows would waste their share.
    rising = starts.argsort()
    thresholds = np.where(starts < total, np.interp(starts, below, places), np.inf)
    shares = np.r_[
        list(STARTS.values()), np.full(len(even), (1 - sum(STARTS.values())) / len(even))
    ]
    return thresholds[rising], shares[rising]


def _easiest_count(counts: np.ndarray, rates: np.ndarray, rate: float, level: float) -> float:
    """Return a number of rows at which a test is about as likely to pass as it ever is."""
    rows = np.ceil(counts).astype(int)
    allowed = most_errors(rows, rate, level)
    # Doubting the expected rates, and taking a late count among the good ones, keeps the start
    # away from the fewest rows, where one error fails a test. The figures are from simulation.
    power = bdtr(allowed.clip(0), rows, 0.7 * rates + 0.3 * rate) * (allowed >= 0)
    return float(
        np.quantile(counts[power >= 0.9 * power.max()], 0.7) if power.any() else counts[-1]
    )
