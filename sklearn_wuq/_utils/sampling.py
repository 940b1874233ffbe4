"""How labelled rows were sampled: each row's chance of a label, and its group.

Rejectors, monitors and reports all read their `label_probability` and `groups` here.

Confidence intervals for an observed rate.
"""

import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from sklearn_wuq._utils.labels import check_groups

# That of the intervals which reports print.
CONFIDENCE = 0.9


@dataclass
class Sampling:
    """The sampling design of some labelled rows."""

    #: The chance with which each row was chosen for labelling. It may depend on the row, and on
    #: its true label.
    chance: np.ndarray
    #: A number from 0 up for each row, shared by rows that depend on each other. None if every
    #: row stands alone.
    group: np.ndarray | None = None
    #: The smallest chance that any row could have had, if the user has declared it.
    declared_minimum: float | None = None

    @property
    def is_uniform(self) -> bool:
        """Whether every row had the same chance, as far as is known."""
        return bool((self.chance == (self.declared_minimum or self.chance[:1])).all())

    @property
    def units(self) -> np.ndarray:
        """A number for each row, shared only by the rows that make one independent observation."""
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
        """Refuse groups that may have lost rows, since their sizes are then unknown."""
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
    """Check what the user says of how `n_rows` labelled rows were sampled."""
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
    """Return the ends of an interval on a last axis; NaN where there are no rows.

    `sums[0]` is the weight of the rows with the event and `sums[1]` that of the others, and
    `squares` holds the same for the squares of the weights. Without those, the interval is
    Clopper and Pearson's. Otherwise each side counts as its own effective number of rows, since
    the event may come with the heavy ones. `heaviest` is the weight that a row may have, though
    none so heavy is among these.
    """
    squares = sums if squares is None else squares
    with np.errstate(invalid="ignore", divide="ignore"):
        heavier = np.maximum(np.fmax(*(squares / sums)), heaviest)
        # An exact interval asks what the rate could be, had the next row gone the other way.
        more, more_squares = (sums + heavier)[::-1], (squares + heavier**2)[::-1]
        least = betaincinv(sums**2 / squares, more**2 / more_squares, (1 - confidence) / 2)
        odds = least / (1 - least) * (squares / sums) / (more_squares / more)
        low, rest = np.where(sums > 0, odds / (1 + odds), 0)
    return np.where(np.isnan(heavier)[..., None], np.nan, np.stack([low, 1 - rest], axis=-1))
