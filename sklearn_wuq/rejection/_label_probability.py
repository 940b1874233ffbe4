"""Rows that were chosen for labelling with unequal chances."""

from typing import Any

import numpy as np


def check_label_probability(label_probability: Any, n_rows: int) -> np.ndarray:
    """Return each row's chance of having been chosen for labelling."""
    chances = np.asarray(label_probability)
    is_valid = chances.dtype.kind in "iuf" and ((chances > 0) & (chances <= 1)).all()
    if not is_valid or chances.shape not in ((), (n_rows,)):
        raise ValueError(
            f"label_probability must be a number above 0 and at most 1, or one for each of the "
            f"{n_rows} labelled rows: the chance with which the row was chosen for labelling. "
            "Give 1 for a plain random sample."
        )
    return np.broadcast_to(chances.astype(np.float64), n_rows)


def thin(chances: np.ndarray, segment: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Return rows that are a plain random sample of each segment, by evening out their chances."""
    least = np.ones(segment.max() + 1)
    np.minimum.at(least, segment, chances)
    return np.flatnonzero(rng.uniform(size=len(chances)) * chances < least[segment])
