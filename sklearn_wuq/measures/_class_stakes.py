"""Uncertainty where the cost of an error depends on the true class alone. No solver is needed.

With a stake s_k for each class, moving a member p to q costs the sum of s_k (p_k - q_k)+, wherever
the surplus goes. That is separable, as the plain measure is.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from sklearn_wuq.distributions._members import Members, deviation_of_steps
from sklearn_wuq.measures._base import Rows
from sklearn_wuq.measures._transport import on_members, two_class_spread


class Mixture(NamedTuple):
    """Members that share each row's belief with the vertices of the simplex."""

    members: Members
    #: The weight of each (row, vertex), if they have any. The members have the rest.
    vertices: np.ndarray | None = None

    @property
    def kept(self) -> np.ndarray | float:
        """The members' weight in each row."""
        return 1.0 if self.vertices is None else np.maximum(1 - self.vertices.sum(axis=1), 0)


def class_stakes(cost: np.ndarray) -> np.ndarray | None:
    """Return the cost of an error on each true class, if the label given makes no difference."""
    stakes = cost.max(axis=1)
    is_separable = np.array_equal(cost, stakes[:, None] * (1 - np.eye(len(cost))))
    return stakes if is_separable else None


def parts_under_stakes(
    stakes: np.ndarray, kinds: Collection[str], rows: Rows, vertices: np.ndarray | None = None
) -> Sequence[np.ndarray]:
    """Return AU and EU, or NaN unless they are among `kinds`, under (row, class) stakes.

    `vertices` are weights for the vertices of the simplex, which then share the belief with `rows`.
    """

    def parts(members: Members, part: np.ndarray | slice) -> list[np.ndarray]:
        own, belief = stakes[part], Mixture(members, None if vertices is None else vertices[part])
        skipped = np.full(len(own), np.nan)
        return [
            _aleatoric(own, belief) if "aleatoric" in kinds else skipped,
            _epistemic(own, belief) if "epistemic" in kinds else skipped,
        ]

    return on_members(parts, kinds, rows)


def _aleatoric(stakes: np.ndarray, belief: Mixture) -> np.ndarray:
    """A member's best label saves its largest expected loss, and a vertex loses nothing."""
    members = belief.members
    saved = members.average((members.values * stakes.T[..., None]).max(axis=0))
    return np.asarray(belief.kept * (np.einsum("rk,rk->r", stakes, members.mean()) - saved))


def _epistemic(stakes: np.ndarray, belief: Mixture) -> np.ndarray:
    """Return the integral over t > 0 of (S(t) - 1)+, which is the dual of the transport problem.

    At the best q, every class has the same s_k P(p_k > q_k) = t, or else q_k = 0. So q_k is the
    quantile at the level 1 - t / s_k, and S(t) is the sum of those quantiles.
    """
    members, vertices = belief
    if vertices is None and stakes.shape[1] == 2:
        return two_class_spread(stakes[:, 0], stakes[:, 1], members)
    largest = stakes.T.max(axis=0)
    shares = stakes.T / np.where(largest > 0, largest, 1)
    mean = members.mean().T if vertices is None else members.mean().T * belief.kept + vertices.T
    signed = np.einsum("kr,kr->r", shares, mean) - 1
    # (S - 1)+ is S - 1, whose integral the mean gives, plus the shortfall (1 - S)+.
    ordered, above = _quantile_steps(belief)
    capped = signed
    firsts = np.flatnonzero(np.r_[True, (shares[1:] != shares[:-1]).any(axis=1)])
    if above.ndim == 1 and len(firsts) < len(shares):
        # Neighbouring classes with equal stakes step at the same levels, so they count as one
        # class. Capping it at 1 leaves the shortfall as it is.
        ordered = np.minimum([run.sum(axis=0) for run in np.split(ordered, firsts[1:])], 1)
        shares = shares[firsts]
        capped = np.einsum("kr,kr->r", shares, members.average(ordered)) - 1
    # In terms of u = 1 - t / largest, half the integral of |S - 1| is the plain measure, with each
    # class's levels squeezed towards 1.
    shortfall = deviation_of_steps(ordered, 1 - shares[..., None] * above) - capped / 2
    return np.asarray(largest * (signed + shortfall))


def _quantile_steps(belief: Mixture) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's values in rising order, and the weight from each of them on."""
    members = belief.members
    if members.weights is None:
        ordered = members.sorted_values(slice(None))
        above = 1 - np.arange(ordered.shape[2]) / ordered.shape[2]
    else:
        ordered, starts, _ = members._steps(members.values)
        above = 1 - starts
    if belief.vertices is None:
        return ordered, above
    # The other classes' vertices are a step at 0, which adds nothing, and its own is one at 1.
    shape = (*ordered.shape[:2], ordered.shape[2] + 2)
    padded, weights = np.zeros(shape), np.ones(shape)
    padded[..., 1:-1], padded[..., -1] = ordered, 1
    weights[..., 1:] = belief.vertices.T[..., None]
    weights[..., 1:-1] += np.asarray(belief.kept)[:, None] * above
    return padded, weights
