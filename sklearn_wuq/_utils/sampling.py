"""The sampling design of labelled rows, and confidence intervals for a rate observed on them.

Rows may have been chosen for labelling with unequal probabilities, and may come in groups that
depend on each other. Rejectors, monitors and reports all read their `label_probability` and
`groups` into a `Sampling`, which gives inverse-probability (Horvitz-Thompson) weights.

`rate_interval` is the Clopper-Pearson interval for a binomial proportion. For weighted rows it is
approximate, and uses Kish's effective sample size.
"""

import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from sklearn_wuq._utils.labels import check_groups

# The two-sided confidence level of the intervals that reports print. Each end is then a one-sided
# bound at 95%.
REPORT_CONFIDENCE = 0.9


@dataclass
class Sampling:
    """The sampling design of some labelled rows: their inclusion probabilities and their groups."""

    #: The probability with which each row was chosen for labelling. It may depend on the row, and
    #: on its true label.
    chance: np.ndarray
    #: The number of each row's group, from 0 up. Rows of one group depend on each other. None if
    #: all rows are independent.
    group: np.ndarray | None = None
    #: The smallest chance that any row could have had, labelled or not, if the user declared it.
    declared_minimum: float | None = None

    @property
    def is_uniform(self) -> bool:
        """Whether every row had the same chance, as far as is known."""
        return bool((self.chance == (self.declared_minimum or self.chance[:1])).all())

    @property
    def units(self) -> np.ndarray:
        """The number of each row's independent sampling unit: its group, or else the row itself."""
        return np.arange(len(self.chance)) if self.group is None else self.group

    def weights(self, *, per_group: bool = False) -> np.ndarray:
        """Return the inverse-probability weight of each row.

        A weighted mean estimates the mean over all rows, labelled or not. With `per_group` it
        estimates the mean for a random row of a random group, so that all groups count alike.
        """
        sizes = np.bincount(self.units)[self.units] if per_group else 1
        return np.asarray(1 / (self.chance * sizes))

    def take(self, rows: np.ndarray) -> "Sampling":
        """Return the design of some of the rows."""
        group = None if self.group is None else self.group[rows]
        return replace(self, chance=self.chance[rows], group=group)

    def check_whole_groups(self) -> None:
        """Refuse groups of which only some rows may be labelled, since their sizes are unknown."""
        if self.group is not None and ((self.chance < 1).any() or not self.is_uniform):
            raise ValueError(
                "groups cannot be combined with a label_probability below 1: a large group is "
                "then likelier to have a labelled row than a small one, and the groups' full sizes "
                "are unknown. Either label whole groups that are chosen at random, and give "
                "label_probability=1; or first draw one random row of each group, choose among "
                "those rows, and give their chances and groups."
            )


def read_sampling(
    n_rows: int, label_probability: Any, groups: Any = None, min_label_probability: Any = None
) -> Sampling:
    """Validate the user's account of how `n_rows` labelled rows were sampled, and return it.

    `label_probability` is one number, or one for each row. Groups that all have a single row count
    as no groups.
    """
    chance = np.asarray(label_probability)
    if chance.dtype == object and all(isinstance(each, float) for each in chance.flat):
        chance = chance.astype(np.float64)  # pandas' nullable types arrive as objects.
    is_valid = chance.dtype.kind in "iuf" and ((chance > 0) & (chance <= 1)).all()
    if not is_valid or chance.shape not in ((), (n_rows,)):
        raise ValueError(
            f"label_probability must be a number above 0 and at most 1, or one for each of the "
            f"{n_rows} labelled rows: the chance with which the row was chosen for labelling. "
            "Give 1 for a plain random sample."
        )
    chance = np.broadcast_to(chance.astype(np.float64), n_rows)
    group = check_groups(groups, chance)
    if group is not None:
        distinct, group = np.unique(group, return_inverse=True)
        group = group if len(distinct) < n_rows else None
    return Sampling(chance, group, _read_minimum(min_label_probability, chance))


def _read_minimum(minimum: Any, chance: np.ndarray) -> float | None:
    """Validate `min_label_probability`, which cannot exceed the chance of any labelled row."""
    if minimum is None:
        return None
    smallest = float(chance.min(initial=1))
    # The chances may have been stored in single precision.
    if not isinstance(minimum, numbers.Real) or not 0 < float(minimum) <= smallest * (1 + 1e-6):
        raise ValueError(
            "min_label_probability is the smallest chance of a label that any row could have had, "
            f"so it must be above 0 and at most {smallest:g}, the smallest label_probability "
            f"given; got {minimum!r}."
        )
    return min(float(minimum), smallest)


def rate_interval(
    sums: np.ndarray, confidence: float, squares: np.ndarray | None = None, heaviest: ArrayLike = 0
) -> np.ndarray:
    """Return a two-sided confidence interval for the rate of an event, of shape (..., 2).

    `sums` has the shape (2, ...): the total weight of the rows with the event, and that of the
    others. Both ends are NaN where there are no rows.

    Without `squares`, the sums are counts and this is the Clopper-Pearson interval. For k events
    in n rows, its lower end is the (1 - confidence) / 2 quantile of Beta(k, n - k + 1). Its upper
    end is 1 less the lower end for the opposite event.

    For weighted rows, `squares` holds the sums of the squared weights in the same shape. The rows
    with the event then count as sums**2 / squares rows (Kish's formula) of the weight
    squares / sums, and so do the others. The two sides are kept apart because the event may come
    with the heavy rows. `heaviest` is a weight that a row could have had, even if none here has.
    """
    squares = sums if squares is None else squares
    with np.errstate(invalid="ignore", divide="ignore"):
        # The "+ 1" in Beta(k, n - k + 1) is one more row on the opposite side. To be cautious, it
        # gets the effective weight of the heavier side, or `heaviest`.
        extra_weight = np.maximum(np.fmax(*(squares / sums)), heaviest)
        opposite = (sums + extra_weight)[::-1]
        opposite_squares = (squares + extra_weight**2)[::-1]
        # Find each side's lower bound as a share of the effective rows, and then of the weight.
        least = betaincinv(sums**2 / squares, opposite**2 / opposite_squares, (1 - confidence) / 2)
        odds = least / (1 - least) * (squares / sums) / (opposite_squares / opposite)
        low, low_of_others = np.where(sums > 0, odds / (1 + odds), 0)
    ends = np.stack([low, 1 - low_of_others], axis=-1)
    return np.where(np.isnan(extra_weight)[..., None], np.nan, ends)
