"""Uncertainty under any cost matrix, where the epistemic part is a transport problem."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from sklearn_wuq._fitting._blocks import map_blocks
from sklearn_wuq.distributions import Dirichlet
from sklearn_wuq.distributions._members import Members
from sklearn_wuq.measures._base import Rows
from sklearn_wuq.measures._interior_point import barycentre_bounds

MAX_VARIABLES = 50_000
DIRICHLET_DRAWS = 256
# The duality gap at which a row is solved, as a share of the largest cost. The last digits cost
# a small programme one step and a large one many, so the gap grows with the number of variables,
# up to an error of `LARGEST_ERROR` in the user's units. Below 1e-10, rounding errors take over.
GAP_PER_VARIABLE, GAP_RANGE, LARGEST_ERROR = 1e-12, (1e-10, 1e-8), 5e-8
TIGHT = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


def check_size(n_members: int, n_classes: int) -> None:
    """Refuse a programme that would take many seconds for every row."""
    if n_classes > 2 and n_members * n_classes**2 > MAX_VARIABLES:
        raise ValueError(
            f"A cost matrix needs a linear programme of n_members * n_classes**2 = {n_members} * "
            f"{n_classes}**2 variables per row, and the limit is {MAX_VARIABLES:,}. Use fewer "
            "members, costs that depend on the true class alone, or Wasserstein(order=...) without "
            "stakes by class if the labels lie on a line."
        )


def parts_under_costs(
    costs: np.ndarray, kinds: Collection[str], rows: Rows
) -> Sequence[np.ndarray]:
    """Return AU and EU, or NaN unless they are among `kinds`, under (from, to, row) costs.

    AU is the mean over members of the least expected cost of any label. EU is the least mean cost
    of moving every member onto one probability vector.
    """

    def parts(members: Members, part: np.ndarray | slice) -> Sequence[np.ndarray]:
        own = costs[..., part]
        aleatoric = epistemic = np.full(own.shape[2], np.nan)
        if "aleatoric" in kinds:
            least = np.einsum("krm,kyr->yrm", members.values, own).min(axis=0)
            aleatoric = members.average(least)
        return aleatoric, _spread(own, members) if "epistemic" in kinds else epistemic

    return on_members(parts, kinds, rows)


def on_members(
    parts: Callable[[Members, np.ndarray | slice], Sequence[np.ndarray]],
    kinds: Collection[str],
    rows: Rows,
) -> Sequence[np.ndarray]:
    """Return AU and EU from `parts`, which gets members and the positions of their rows.

    Fixed draws stand in for a Dirichlet.
    """
    if isinstance(rows, Members):
        return parts(rows, slice(None))
    n_rows, n_classes = rows.alpha.shape
    if {"aleatoric", "epistemic"}.isdisjoint(kinds):
        return [np.full(n_rows, np.nan)] * 2

    def block(part: np.ndarray) -> Sequence[np.ndarray]:
        return parts(Dirichlet(rows.alpha[part])._as_members(DIRICHLET_DRAWS)._summary(), part)

    return map_blocks(block, np.arange(n_rows), values_per_row=DIRICHLET_DRAWS * n_classes)


def largest_uncertainty(cost: np.ndarray) -> float:
    """Return max over p of the least expected cost, which bounds all three kinds."""
    if not cost.any(axis=0).all():
        return 0.0
    n = len(cost)
    solution = linprog(
        np.r_[np.zeros(n), -1],
        A_ub=np.c_[-cost.T / cost.max(), np.ones(n)],
        b_ub=np.zeros(n),
        A_eq=[np.r_[np.ones(n), 0]],
        b_eq=[1],
        options=TIGHT,
    )
    return float(-solution.fun * cost.max())


def two_class_spread(first: np.ndarray, second: np.ndarray, rows: Members) -> np.ndarray:
    """Return EU, given each row's cost of an error on the first class and on the second."""
    both = first + second
    return np.asarray(both * rows.pinball((second / np.where(both > 0, both, 1))[:, None]))


def _spread(costs: np.ndarray, rows: Members) -> np.ndarray:
    check_size(rows.values.shape[2], len(costs))
    if len(costs) == 2:
        return two_class_spread(costs[0, 1], costs[1, 0], rows)
    members, weights = _merge_equal(rows)
    # Rows are solved together with those of their size. The size depends on the row alone.
    counts = np.count_nonzero(weights, axis=1)
    sizes = np.minimum(2 ** np.ceil(np.log2(counts)).astype(int), weights.shape[1])
    spread = np.empty(len(sizes))
    for size in np.unique(sizes):
        alike = np.flatnonzero(sizes == size)
        solve = partial(_solve, costs, members[..., :size], weights[:, :size])
        (spread[alike],) = map_blocks(solve, alike, values_per_row=size * len(costs) ** 2)
    return spread


def _merge_equal(rows: Members) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's distinct members and their weights, followed by members of weight 0."""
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


def _solve(
    cost: np.ndarray, members: np.ndarray, weights: np.ndarray, rows: np.ndarray
) -> list[np.ndarray]:
    """Return the lower bound where it meets the upper one, and elsewhere ask SciPy's solver."""
    members, weights, unit = members[:, rows], weights[rows], cost[..., rows].max(axis=(0, 1))
    cost = cost[..., rows] / np.where(unit > 0, unit, 1)
    wanted = GAP_PER_VARIABLE * weights.shape[1] * len(cost) ** 2
    tolerance = float(np.clip(min(wanted, LARGEST_ERROR / (unit.max() or 1)), *GAP_RANGE))
    lower, upper = barycentre_bounds(cost, members, weights, tolerance)
    for row in np.flatnonzero(upper - lower > tolerance):
        lower[row] = _barycentre_cost(cost[..., row], members[:, row].T, weights[row])
    return [lower * unit]


def _barycentre_cost(cost: np.ndarray, members: np.ndarray, weights: np.ndarray) -> float:
    """Return the least mean cost of moving every member onto one probability vector."""
    solution = linprog(
        np.r_[np.outer(weights, cost).ravel(), np.zeros(len(cost))],
        A_eq=_marginal_constraints(*members.shape),
        b_eq=np.r_[members.ravel(), np.zeros(members.size)],
        # Presolve takes masses below its tolerance for proof that no plan exists.
        options={**TIGHT, "presolve": False},
    )
    if not solution.success:
        raise RuntimeError(f"The transport programme failed: {solution.message}")
    return float(solution.fun)


def _marginal_constraints(n_members: int, n_classes: int) -> sparse.csc_array:
    """Each member's plan has that member as its row sums, and the shared q as its column sums."""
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
