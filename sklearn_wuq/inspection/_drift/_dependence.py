"""Columns that no longer go with the others, as after a join that went wrong."""

import numpy as np
from sklearn.preprocessing import scale

from sklearn_wuq._tables._points import fit_points
from sklearn_wuq._tables._profile import fit_profile
from sklearn_wuq.inspection._drift._column_tests import DETACHED, Change, Events, find_changes

# The shares of pooled rows, farthest from what the other columns predict, that are counted.
SHARES = np.array([0.02, 0.1, 0.25, 0.5])
# Added to the correlations' diagonal, so that columns which add up to each other can be inverted.
RIDGE = 0.01


def find_detached(
    numbers: np.ndarray, positions: list[int], n_batch: int, level: float
) -> dict[int, Change]:
    """Return the columns that a linear model of the others predicts worse in the batch.

    The model is fitted on the pooled rows, so the test is exact. One detached column spoils the
    prediction of its partners, so the clearest is taken out before the others are tested again.
    """
    profile, cells = fit_profile(numbers)
    points, positions = scale(fit_points(profile, cells)(cells)), list(positions)
    products = points.T @ points / len(points) + RIDGE * np.eye(len(positions))
    found: dict[int, Change] = {}
    while len(positions) > 1:
        residuals = abs(np.linalg.solve(products, np.eye(len(products))) @ points.T).round(9)
        cuts = np.sort(residuals)[:, (-SHARES * len(points)).astype(int) - 1]
        is_far = residuals[:, None] > cuts[..., None]
        in_batch, in_pool = is_far[..., :n_batch].sum(axis=2), is_far.sum(axis=2)
        events = {
            place: Events(*counts, lambda _: DETACHED)
            for place, counts in enumerate(zip(in_batch, in_pool, strict=True))
        }
        changes = find_changes(events, n_batch, len(points) - n_batch, level)
        worse = [j for j, change in changes.items() if change.batch_share > change.reference_share]
        if not worse:
            break
        place = min(worse, key=lambda j: changes[j].log_p)
        found[positions.pop(place)] = changes[place]._replace(shifts_support=True)
        points = np.delete(points, place, axis=1)
        products = np.delete(np.delete(products, place, axis=0), place, axis=1)
    return found
