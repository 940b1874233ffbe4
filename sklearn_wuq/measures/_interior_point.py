"""Mehrotra's predictor-corrector interior-point method, for many Wasserstein barycentres at once.

A row's linear programme has one transport plan per member. The plan's row sums are the member, and
its column sums are a centre, the barycentre, that all members share. The dual has, per member, a
price for leaving each class and one for arriving in it. A route's slack is its cost less both. Any
feasible plans give an upper bound on the optimal cost, and any feasible prices a lower one.

The members interact through the centre alone, so a Newton step is one small elimination per member
and one small solve per row (a Schur complement). Each row has its own step lengths and stops by
itself, whatever its batch.

Plans are laid out (from, to, member), with the members of all rows along the last axis. In the
subscripts of `einsum`, that axis is n, and i, j and k are classes.
"""

import numpy as np

# Every class of every member gets at least this mass, since one without any would leave the
# programme no interior. It is far below any tolerance, and the bounds allow for it.
LEAST_MASS = 1e-14
# A cap on the number of steps. Most rows take 5 to 30, and the hardest with 1,024 members about
# 100.
MOST_STEPS = 200


def barycentre_bounds(
    cost: np.ndarray, members: np.ndarray, weights: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return a lower and an upper bound on the cost of each row's barycentre.

    `cost` is (from, to) or (from, to, row), and at most 1. `members` is (class, row, member) and
    `weights` is (row, member). As a rule, the bounds are within `tolerance` of each other. They
    hold even where the method breaks down, and are then further apart.
    """
    lower, upper = np.zeros(len(weights)), np.ones(len(weights))
    active = np.arange(len(weights))
    with np.errstate(all="ignore"):
        point = _Iterate(cost, members, weights)
        for _ in range(MOST_STEPS):
            point.advance()
            # The bounds are seldom closer than a third of the duality gap.
            is_close = ~(point.gap > 3 * tolerance)
            if not is_close.any():
                continue
            low, high = point.bounds()
            close = active[is_close]
            lower[close] = np.fmax(lower[close], low[is_close])
            upper[close] = np.fmin(upper[close], high[is_close])
            # Where the gap has closed and the bounds have not, rounding errors have taken over.
            going = (upper[active] - lower[active] > tolerance) & (point.gap > tolerance / 1e4)
            if not going.any():
                break
            if not going.all():
                active = active[going]
                point.keep(going)
    return lower, upper


class _Iterate:
    """The iterate: a strictly feasible point of each row's programme and of its dual.

    With n for the members of all rows, it holds:

        cost     (from, to, n)  the costs, times the member's weight
        mass     (class, n)     the members' probabilities
        plan     (from, to, n)  the transport plans: primal variables
        centre   (class, row)   the barycentres: primal variables
        arrival  (class, n)     the prices for arriving: dual variables
        slack    (from, to, n)  the dual slacks, which imply the prices for leaving
        gap      (row,)         the duality gaps, each the sum of plan * slack
    """

    def __init__(self, cost: np.ndarray, members: np.ndarray, weights: np.ndarray) -> None:
        """Start from plans that move every member onto a centre between the mean and even odds."""
        n_classes, n_rows, self.n_members = members.shape
        # Prices are measured from the last class's. That class must carry mass, or all the
        # others drift together and lose their digits. So each row's likeliest class goes last.
        mean = np.einsum("krm,rm->kr", members, weights)
        order = mean.argsort(axis=0, kind="stable")
        rows = np.arange(n_rows)
        self.weights = weights.ravel()
        cost = np.broadcast_to(np.atleast_3d(cost), (n_classes, n_classes, n_rows))
        self.cost = self._by_member(cost[order[:, None], order, rows]) * self.weights
        self.mass = np.maximum(members[order, rows].reshape(n_classes, -1), LEAST_MASS)
        self.mass /= self.mass.sum(axis=0)

        self.centre = (mean[order, rows] + 1 / n_classes) / 2
        self.plan = self.mass[:, None] * self._by_member(self.centre)
        self.arrival = np.zeros_like(self.mass)
        # These prices for leaving make plan * slack about the same on all routes.
        self.slack = self.cost + (0.1 / (n_classes * self.n_members) / self.mass)[:, None]
        self.gap = self._dot(self.plan, self.slack)
        # Fresh arrays of this size would cost more in page faults than in arithmetic.
        self.memory = np.empty((6, self.plan.size))

    def advance(self) -> None:
        """Take one predictor-corrector step towards the optimum, in place.

        `rise` holds the step in the sum of each route's two prices, by which its slack falls, and
        `change` the step in the plans. To spare memory, `rise` and `ratio` also serve as scratch.
        """
        plan, slack, centre = self.plan, self.slack, self._by_member(self.centre)
        ratio, rise, change, *spare = self.memory[:, : plan.size].reshape(-1, *plan.shape)
        newton = _NewtonSystem(np.divide(plan, slack, out=ratio), self.n_members, *spare)

        # 1. The predictor aims at a gap of zero. The share of the gap that it would leave sets the
        # corrector's aim for plan * slack, by Mehrotra's cubic rule.
        newton.solve(self.mass, centre, rise)
        dual_share = self._dot(plan, rise) / self.gap
        rise /= slack
        primal_length = 1 / np.maximum(1 - self._least(rise), 1)
        dual_length = 1 / self._most(rise, 1)
        gap_left = np.clip(1 - primal_length * (1 - dual_share) - dual_length * dual_share, 0, 1)
        aim = gap_left**3 * self.gap / (len(plan) ** 2 * self.n_members)

        # 2. The corrector adds that aim and the predictor's second-order term, and solves again
        # with the same factorisation.
        np.subtract(rise, 1, out=change)
        change *= rise
        change *= plan
        change += np.divide(self._by_member(aim), slack, out=rise)
        arrival, shift = newton.solve(
            self.mass - change.sum(axis=1), centre - change.sum(axis=0), rise
        )
        change += np.multiply(ratio, rise, out=ratio)
        change -= plan

        # 3. Step to just short of the boundary, and the closer the better the predictor did.
        step_fraction = np.clip(1 - gap_left, 0.995, 0.9999)
        primal_length = step_fraction / np.maximum(
            -self._least(np.divide(change, plan, out=ratio)), step_fraction
        )
        dual_length = self._by_member(
            step_fraction / self._most(np.divide(rise, slack, out=ratio), step_fraction)
        )
        plan += np.multiply(change, self._by_member(primal_length), out=change)
        slack -= np.multiply(rise, dual_length, out=rise)
        self.centre += primal_length * shift
        self.arrival += dual_length * arrival
        self.gap = self._dot(plan, slack)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's lower and upper bound on the optimal cost.

        They are the values of the dual and of the primal solution, after both have been made
        feasible in spite of rounding.
        """
        scratch = self.memory[0, : self.plan.size].reshape(self.plan.shape)
        departure = np.subtract(self.cost, self.arrival, out=scratch).min(axis=1)
        lower = self._sum((departure * self.mass).sum(axis=0)) + self._sum(self.arrival).min(axis=0)

        plan = np.multiply(self.plan, (self.mass / self.plan.sum(axis=1))[:, None], out=scratch)
        arrived = plan.sum(axis=0)
        # Mass that misses the common centre can be rerouted for at most the largest cost, 1.
        astray = np.abs(arrived - self._by_member(self._sum(arrived * self.weights))).sum(axis=0)
        upper = self._dot(self.cost, plan) + self._sum(astray * self.weights) / 2
        margin = len(plan) * LEAST_MASS
        return lower - margin, upper + margin

    def keep(self, rows: np.ndarray) -> None:
        """Drop all rows but those of this mask."""
        members = self._by_member(rows)
        self.centre, self.gap = self.centre[:, rows], self.gap[rows]
        self.weights, self.cost, self.mass, self.plan, self.arrival, self.slack = (
            values.compress(members, axis=-1)
            for values in (self.weights, self.cost, self.mass, self.plan, self.arrival, self.slack)
        )

    def _by_member(self, values: np.ndarray) -> np.ndarray:
        """Repeat each row's values for all its members, along the last axis."""
        return values.repeat(self.n_members, axis=-1)

    def _sum(self, values: np.ndarray) -> np.ndarray:
        """Sum over each row's members, along the last axis."""
        return values.reshape(*values.shape[:-1], -1, self.n_members).sum(axis=-1)

    def _dot(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return each row's inner product of two arrays (from, to, n)."""
        return self._sum(np.einsum("ijn,ijn->n", first, second))

    def _least(self, values: np.ndarray) -> np.ndarray:
        """Return each row's minimum of an array (from, to, n)."""
        return values.min(axis=(0, 1)).reshape(-1, self.n_members).min(axis=1)

    def _most(self, values: np.ndarray, floor: float | np.ndarray) -> np.ndarray:
        """Return each row's maximum of an array (from, to, n), or `floor` if that is greater."""
        return np.maximum(values.max(axis=(0, 1)).reshape(-1, self.n_members).max(axis=1), floor)


class _NewtonSystem:
    """The factorised normal equations of one Newton step.

    They ask for the prices at which flows of `ratio` times a route's prices balance, where `ratio`
    is plan / slack. Once the prices for leaving are eliminated, a member's equations are a graph
    Laplacian on the classes. Its pivots are sums of the remaining links, so the elimination never
    subtracts, and stays accurate although the links span thirty orders of magnitude.
    """

    def __init__(
        self,
        ratio: np.ndarray,
        n_members: int,
        shares: np.ndarray,
        links: np.ndarray,
        root: np.ndarray,
    ) -> None:
        """Factorise the equations. The last three arrays are memory to work in."""
        self.n_members = n_members
        n_free = len(ratio) - 1  # The last class's price is fixed at 0.
        self.outflow = ratio.sum(axis=1)
        self.shares = np.divide(ratio, self.outflow[:, None], out=shares)
        # Row k of `links` holds row k of the inverse triangular factor up to the diagonal,
        # and beyond it the links that remain when class k is eliminated.
        pivots = np.empty((n_free, ratio.shape[-1]))
        for k in range(n_free):
            done, remaining = links[:k], links[k, k + 1 :]
            np.einsum("in,ijn->jn", ratio[:, k], shares[:, k + 1 :], out=remaining)
            if k:
                multipliers = done[:, k] / pivots[:k]
                done[:, k] = 0
                update = np.einsum("in,ijn->jn", multipliers, done)
                links[k, :k] = update[:k]
                remaining += update[k + 1 :]
            links[k, k] = 1
            remaining.sum(axis=0, out=pivots[k])
        # The inverse Laplacian of a member is root.T @ root.
        self.root = np.divide(links[:-1, :-1], np.sqrt(pivots)[:, None], out=root[:-1, :-1])
        by_row = self.root.reshape(n_free, n_free, -1, n_members).transpose(0, 2, 1, 3)
        # The Schur complement for a row's centre is the sum of its members' inverse Laplacians.
        self.coupling = (by_row @ by_row.swapaxes(-1, -2)).sum(axis=0)
        # Where many centres are optimal, this keeps the matrix from becoming singular.
        self.coupling.reshape(-1, n_free**2)[:, :: n_free + 1] *= 1 + 1e-13

    def solve(
        self, leaving: np.ndarray, arriving: np.ndarray, rise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the steps of the prices for arriving, and of the centre.

        The flows have `leaving` as row sums, and as column sums `arriving` plus the centre's
        step. Each route's two steps in price are summed into `rise`.
        """
        wanted = arriving[:-1] - np.einsum("in,ijn->jn", leaving, self.shares[:, :-1])
        arrival = np.zeros(arriving.shape)
        shift = np.empty((len(arriving), len(self.coupling)))
        # The centre moves so that the members' prices for arriving still sum to zero.
        excess = self._invert(wanted).reshape(len(wanted), -1, self.n_members).sum(axis=-1)
        shift[:-1] = -np.linalg.solve(self.coupling, excess.T[..., None])[..., 0].T
        shift[-1] = -shift[:-1].sum(axis=0)
        arrival[:-1] = self._invert(wanted + shift[:-1].repeat(self.n_members, axis=-1))
        departure = leaving / self.outflow - np.einsum("ijn,jn->in", self.shares, arrival)
        np.add(departure[:, None], arrival, out=rise)
        return arrival, shift

    def _invert(self, values: np.ndarray) -> np.ndarray:
        """Multiply `values`, as (free class, n), by each member's inverse Laplacian."""
        return np.einsum("kjn,kn->jn", self.root, np.einsum("kjn,jn->kn", self.root, values))
