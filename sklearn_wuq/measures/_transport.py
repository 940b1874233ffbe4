"""Aleatoric and epistemic uncertainty under costs, where EU is an optimal-transport problem.

EU is the least mean cost of moving every member p onto one probability vector q. That is the cost
of the members' Wasserstein barycentre. There are two cases, and the costs may differ by row in
both.

Under any cost matrix (`parts_under_costs`), the barycentre is a linear programme with one transport
plan for each member. `_interior_point.py` solves it for many rows at once, and SciPy's `linprog`
takes the rows that it leaves unsolved. Two classes need only a quantile.

If the cost of an error depends on the true class alone (`parts_under_stakes`), no solver is needed.
With a stake s_k for each class, moving p to q costs the sum of s_k (p_k - q_k)+, wherever the
surplus goes. That is separable by class, as the measure with equal costs is, and gives

    EU = integral over t > 0 of (S(t) - 1)+,

where S(t) is the sum over the classes of their quantiles at the levels 1 - t / s_k.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from sklearn_wuq._utils.blocks import map_blocks
from sklearn_wuq.distributions import Dirichlet
from sklearn_wuq.distributions._members import Members, deviation_of_steps
from sklearn_wuq.measures._base import BlockSummary
from sklearn_wuq.measures._interior_point import barycentre_bounds

# The largest linear programme that is accepted for one row. A larger one takes many seconds.
MAX_VARIABLES = 50_000
# The number of quasi-Monte Carlo draws that stand in for a Dirichlet. Sobol points are balanced at
# a power of two, and this one leaves room for 13 classes within `MAX_VARIABLES`.
DIRICHLET_DRAWS = 256
# The duality gap at which a row is solved, as a share of the largest cost. The last digits cost
# a small programme one step and a large one many, so the gap grows with the number of variables,
# up to an error of `LARGEST_ERROR` in the user's units. Below 1e-10, rounding errors take over.
GAP_PER_VARIABLE, GAP_RANGE, LARGEST_ERROR = 1e-12, (1e-10, 1e-8), 5e-8
# Options for `linprog`, so that its answers are as exact as the smallest gap above.
TIGHT_TOLERANCES = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


class VertexMixture(NamedTuple):
    """A mixture of members and the vertices of the simplex, for a block of rows."""

    members: Members
    #: The weight of each (row, vertex), if they have any. The members have the rest.
    vertices: np.ndarray | None = None

    @property
    def kept(self) -> np.ndarray | float:
        """The members' weight in each row."""
        return 1.0 if self.vertices is None else np.maximum(1 - self.vertices.sum(axis=1), 0)


def parts_under_costs(
    costs: np.ndarray, kinds: Collection[str], rows: BlockSummary
) -> Sequence[np.ndarray]:
    """Return AU and EU under a cost matrix for each row, given as (truth, label, row).

    AU is the mean over members of the least expected cost of any label. EU is the least mean cost
    of moving every member onto one probability vector. A part that is not among `kinds` is NaN.
    """

    def parts(members: Members, part: np.ndarray | slice) -> Sequence[np.ndarray]:
        own = costs[..., part]
        aleatoric = epistemic = np.full(own.shape[2], np.nan)
        if "aleatoric" in kinds:
            least = np.einsum("krm,kyr->yrm", members.values, own).min(axis=0)
            aleatoric = members.average(least)
        if "epistemic" in kinds:
            epistemic = _epistemic_under_costs(own, members)
        return aleatoric, epistemic

    return on_members(parts, kinds, rows)


def on_members(
    parts: Callable[[Members, np.ndarray | slice], Sequence[np.ndarray]],
    kinds: Collection[str],
    rows: BlockSummary,
) -> Sequence[np.ndarray]:
    """Return AU and EU from `parts`, a function of members and of the positions of their rows.

    A Dirichlet has no members, so fixed quasi-Monte Carlo draws stand in for it, a block at a time.
    """
    if isinstance(rows, Members):
        return parts(rows, slice(None))
    n_rows, n_classes = rows.alpha.shape
    if {"aleatoric", "epistemic"}.isdisjoint(kinds):
        return [np.full(n_rows, np.nan)] * 2

    def block(part: np.ndarray) -> Sequence[np.ndarray]:
        return parts(Dirichlet(rows.alpha[part])._as_members(DIRICHLET_DRAWS)._summary(), part)

    return map_blocks(block, np.arange(n_rows), values_per_row=DIRICHLET_DRAWS * n_classes)


def _epistemic_under_costs(costs: np.ndarray, rows: Members) -> np.ndarray:
    """Return the cost of each row's barycentre, under costs as (truth, label, row)."""
    check_size(rows.values.shape[2], len(costs))
    if len(costs) == 2:
        return two_class_epistemic(costs[0, 1], costs[1, 0], rows)
    members, weights = _merge_equal_members(rows)
    # Rows are solved in batches of one size: their number of distinct members, rounded up to a
    # power of two. The size depends on the row alone, and not on the rows beside it.
    counts = np.count_nonzero(weights, axis=1)
    sizes = np.minimum(2 ** np.ceil(np.log2(counts)).astype(int), weights.shape[1])
    epistemic = np.empty(len(sizes))
    for size in np.unique(sizes):
        alike = np.flatnonzero(sizes == size)
        solve = partial(_solve_programmes, costs, members[..., :size], weights[:, :size])
        (epistemic[alike],) = map_blocks(solve, alike, values_per_row=size * len(costs) ** 2)
    return epistemic


def check_size(n_members: int, n_classes: int) -> None:
    """Refuse a linear programme that would take many seconds for every row."""
    if n_classes > 2 and n_members * n_classes**2 > MAX_VARIABLES:
        raise ValueError(
            f"A cost matrix needs a linear programme of n_members * n_classes**2 = {n_members} * "
            f"{n_classes}**2 variables per row, and the limit is {MAX_VARIABLES:,}. Use fewer "
            "members, costs that depend on the true class alone, or Wasserstein(order=...) without "
            "stakes by class if the labels lie on a line."
        )


def two_class_epistemic(first: np.ndarray, second: np.ndarray, rows: Members) -> np.ndarray:
    """Return EU for two classes, given each row's cost of an error on the first and on the second.

    The transport cost is then a pinball loss, so the barycentre is a quantile.
    """
    both = first + second
    return np.asarray(both * rows.pinball((second / np.where(both > 0, both, 1))[:, None]))


def _merge_equal_members(rows: Members) -> tuple[np.ndarray, np.ndarray]:
    """Merge each row's equal members, which makes its linear programme smaller.

    Return the values as (class, row, member) and the weights as (row, member). The distinct members
    come first, and members of weight 0 fill up the rest.
    """
    n_classes, n_rows, n_members = rows.values.shape
    given = 1 / n_members if rows.weights is None else rows.weights
    weights = np.broadcast_to(given, (n_rows, n_members))
    # Sorting by any mixture of the classes brings equal members together.
    keys = sum(values * np.log(2.5 + k) for k, values in enumerate(rows.values))
    order = np.where(weights > 0, keys, np.inf).argsort(axis=1, kind="stable")
    row = np.arange(n_rows)[:, None]
    ordered = rows.values[:, row, order]
    place = np.zeros((n_rows, n_members), dtype=np.intp)
    place[:, 1:] = (ordered[..., 1:] != ordered[..., :-1]).any(axis=0).cumsum(axis=1)
    members = np.full(ordered.shape, 1 / n_classes)
    members[:, row, place] = ordered
    merged = np.bincount((row * n_members + place).ravel(), weights[row, order].ravel(), place.size)
    return members, merged.reshape(place.shape)


def _solve_programmes(
    cost: np.ndarray, members: np.ndarray, weights: np.ndarray, rows: np.ndarray
) -> list[np.ndarray]:
    """Return the cost of the barycentre for the positions `rows`, as a list of one array.

    It is the interior-point method's lower bound where that meets the upper one. The other rows go
    to SciPy's solver. Both work on costs that are scaled to a maximum of 1.
    """
    members, weights = members[:, rows], weights[rows]
    unit = cost[..., rows].max(axis=(0, 1))
    cost = cost[..., rows] / np.where(unit > 0, unit, 1)
    wanted = GAP_PER_VARIABLE * weights.shape[1] * len(cost) ** 2
    tolerance = float(np.clip(min(wanted, LARGEST_ERROR / (unit.max() or 1)), *GAP_RANGE))
    lower, upper = barycentre_bounds(cost, members, weights, tolerance)
    for row in np.flatnonzero(upper - lower > tolerance):
        lower[row] = _barycentre_cost(cost[..., row], members[:, row].T, weights[row])
    return [lower * unit]


def _barycentre_cost(cost: np.ndarray, members: np.ndarray, weights: np.ndarray) -> float:
    """Return the cost of one row's barycentre by `linprog`. `members` is (member, class).

    The variables are the members' transport plans, followed by the barycentre q.
    """
    solution = linprog(
        np.r_[np.outer(weights, cost).ravel(), np.zeros(len(cost))],
        A_eq=_marginal_constraints(*members.shape),
        b_eq=np.r_[members.ravel(), np.zeros(members.size)],
        # Presolve takes masses below its tolerance for proof that no plan exists.
        options={**TIGHT_TOLERANCES, "presolve": False},
    )
    if not solution.success:
        raise RuntimeError(f"The transport programme failed: {solution.message}")
    return float(solution.fun)


def _marginal_constraints(n_members: int, n_classes: int) -> sparse.csc_array:
    """Return the matrix of the equality constraints in `_barycentre_cost`.

    Each member's plan has that member as its row sums, and the shared q as its column sums.
    """
    each, identity = sparse.eye_array(n_members), sparse.eye_array(n_classes)
    ones = np.ones((1, n_classes))
    return sparse.block_array(
        [
            [sparse.kron(each, sparse.kron(identity, ones)), None],
            [
                sparse.kron(each, sparse.kron(ones, identity)),
                -sparse.kron(np.ones((n_members, 1)), identity),
            ],
        ],
        format="csc",
    )


def parts_under_stakes(
    stakes: np.ndarray,
    kinds: Collection[str],
    rows: BlockSummary,
    vertices: np.ndarray | None = None,
) -> Sequence[np.ndarray]:
    """Return AU and EU where an error costs the stake of the true class, given as (row, class).

    A part that is not among `kinds` is NaN. `vertices` may hold weights (row, class) for the
    vertices of the simplex, and `rows` then has the rest of the weight.
    """

    def parts(members: Members, part: np.ndarray | slice) -> list[np.ndarray]:
        own = stakes[part]
        mixture = VertexMixture(members, None if vertices is None else vertices[part])
        skipped = np.full(len(own), np.nan)
        return [
            _aleatoric_under_stakes(own, mixture) if "aleatoric" in kinds else skipped,
            _epistemic_under_stakes(own, mixture) if "epistemic" in kinds else skipped,
        ]

    return on_members(parts, kinds, rows)


def class_stakes(cost: np.ndarray) -> np.ndarray | None:
    """Return the cost of an error on each true class, or None if it depends on the label given."""
    stakes = cost.max(axis=1)
    is_separable = np.array_equal(cost, stakes[:, None] * (1 - np.eye(len(cost))))
    return stakes if is_separable else None


def _aleatoric_under_stakes(stakes: np.ndarray, mixture: VertexMixture) -> np.ndarray:
    """Return AU, which is E(sum_k s_k p_k - max_k s_k p_k).

    A member's best label saves its largest expected loss, and a vertex loses nothing.
    """
    members = mixture.members
    saved = members.average((members.values * stakes.T[..., None]).max(axis=0))
    return np.asarray(mixture.kept * (np.einsum("rk,rk->r", stakes, members.mean()) - saved))


def _epistemic_under_stakes(stakes: np.ndarray, mixture: VertexMixture) -> np.ndarray:
    """Return EU as the integral over t > 0 of (S(t) - 1)+, the dual of the transport problem.

    At the best q, every class has the same s_k P(p_k > q_k) = t, or else q_k = 0. So q_k is the
    quantile at the level 1 - t / s_k, and S(t) is the sum of those quantiles.
    """
    members, vertices = mixture
    if vertices is None and stakes.shape[1] == 2:
        return two_class_epistemic(stakes[:, 0], stakes[:, 1], members)
    # Work with the stakes as shares of each row's largest, laid out (class, row).
    largest = stakes.T.max(axis=0)
    shares = stakes.T / np.where(largest > 0, largest, 1)
    mean = members.mean().T if vertices is None else members.mean().T * mixture.kept + vertices.T
    # (S - 1)+ is S - 1, whose integral the mean gives, plus the shortfall (1 - S)+.
    signed_integral = np.einsum("kr,kr->r", shares, mean) - 1
    ordered, above = _quantile_steps(mixture)
    capped_integral = signed_integral
    firsts = np.flatnonzero(np.r_[True, (shares[1:] != shares[:-1]).any(axis=1)])
    if above.ndim == 1 and len(firsts) < len(shares):
        # Neighbouring classes with equal stakes step at the same levels, so they count as one
        # class. Capping it at 1 leaves the shortfall as it is.
        ordered = np.minimum([run.sum(axis=0) for run in np.split(ordered, firsts[1:])], 1)
        shares = shares[firsts]
        capped_integral = np.einsum("kr,kr->r", shares, members.average(ordered)) - 1
    # In terms of u = 1 - t / largest, half the integral of |S - 1| is the plain measure, with each
    # class's levels squeezed towards 1.
    shortfall = deviation_of_steps(ordered, 1 - shares[..., None] * above) - capped_integral / 2
    return np.asarray(largest * (signed_integral + shortfall))


def _quantile_steps(mixture: VertexMixture) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's values in rising order, and the weight at or above each of them.

    Both are (class, row, step), but equal weights without vertices are just (step,).
    """
    members = mixture.members
    if members.weights is None:
        ordered = members.sorted_values(slice(None))
        above = 1 - np.arange(ordered.shape[2]) / ordered.shape[2]
    else:
        ordered, starts, _ = members._steps(members.values)
        above = 1 - starts
    if mixture.vertices is None:
        return ordered, above
    # The other classes' vertices are a step at 0, which adds nothing, and its own is one at 1.
    shape = (*ordered.shape[:2], ordered.shape[2] + 2)
    padded, weights = np.zeros(shape), np.ones(shape)
    padded[..., 1:-1], padded[..., -1] = ordered, 1
    weights[..., 1:] = mixture.vertices.T[..., None]
    weights[..., 1:-1] += np.asarray(mixture.kept)[:, None] * above
    return padded, weights


def largest_uncertainty(cost: np.ndarray) -> float:
    """Return the largest TU that is possible under a cost matrix, which bounds all three kinds.

    It is the maximum over p of the least expected cost of a label: the value of the zero-sum game
    with this matrix, found by a linear programme.
    """
    if not cost.any(axis=0).all():
        return 0.0
    n = len(cost)
    solution = linprog(
        np.r_[np.zeros(n), -1],
        A_ub=np.c_[-cost.T / cost.max(), np.ones(n)],
        b_ub=np.zeros(n),
        A_eq=[np.r_[np.ones(n), 0]],
        b_eq=[1],
        options=TIGHT_TOLERANCES,
    )
    return float(-solution.fun * cost.max())
