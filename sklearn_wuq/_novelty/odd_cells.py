"""An odd cell is unknown, so the model is asked with ordinary ones in its place.

If the model may have met such cells in training, the cell may also mean something to it. Its answer
for the row as it is then stays among the members.

Columns that cannot change the model's answer, and so cannot take it away.

They still count in the novelty score and in the audit.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sklearn_wuq._calibration.dispersion import with_mean
from sklearn_wuq._members.base import LazyDistribution
from sklearn_wuq._novelty.encoder import EncodedRows, RowEncoder
from sklearn_wuq._novelty.remoteness import REMOTE
from sklearn_wuq._utils.containers import as_table, column_at, column_names, take_rows
from sklearn_wuq._utils.editing import with_cells
from sklearn_wuq._utils.schema import Cells, Schema
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Table
from sklearn_wuq.distributions import Dirichlet, Distribution, Empirical

# Each costs a prediction of the row. Eight put the mean within a few hundredths of its limit.
N_SWAPS = 8
# The least weight of the answer for the row as it is, where that counts at all.
OWN_WEIGHT = 0.2
#: A few ordinary cells of each column, by position. Each has its own order, so they make no row.
Swaps = dict[int, np.ndarray]

# The model is asked about at most so many made-up rows: several for each column.
MOST_PROBES, MOST_FOR_EACH = 1024, 4 * N_SWAPS
# Beside stored scores, so many strange cells in a row may be stakes, dates or identifiers. More
# than that are taken for the features that the scores were made from.
N_BYSTANDERS = 4


class OddCells(NamedTuple):
    """The rows that have a cell unlike any in its column."""

    #: Those with so many that nothing is known of them, and those whose cells can be swapped.
    blank: np.ndarray
    rows: np.ndarray
    #: By position, for the columns that can be swapped: a mask over all rows.
    masks: dict[int, np.ndarray]


def sort_odd_cells(
    is_odd: np.ndarray, positions: list[Any], swaps: Swaps, are_mostly_odd: Callable[[Any], Any]
) -> OddCells:
    """Say what can be done about a (row, column) mask, whose columns are at these positions.

    A row is blank only if `are_mostly_odd` also says so of the columns that the model goes by.
    """
    rows = np.flatnonzero(is_odd.any(axis=1))
    found = is_odd[rows]
    # Words that are not of one column stand for the whole row.
    whole = [j for j, position in enumerate(positions) if position is None]
    is_blank = (found.mean(axis=1) > 0.5) & are_mostly_odd(found) | found[:, whole].any(axis=1)
    columns = [j for j in np.flatnonzero(found.any(axis=0)) if positions[j] in swaps]
    masks = {int(positions[j]): is_odd[:, j] for j in columns}
    return OddCells(rows[is_blank], rows[~is_blank & found[:, columns].any(axis=1)], masks)


def swapped_copies(
    X: Table, rows: np.ndarray, odd: OddCells, schema: Schema, swaps: Swaps, with_own: bool
) -> Any:
    """Return each of these rows `N_SWAPS` times, with ordinary cells in place of its odd ones.

    `with_own` adds the row as it is, after its copies.
    """
    names, is_copy = column_names(X), np.arange(N_SWAPS + with_own) < N_SWAPS
    places = schema.locate(names, np.shape(X)[1] if names is None else len(names))
    changes = {
        int(places[j]): (np.outer(mask[rows], is_copy).ravel(), np.tile(swaps[j], mask[rows].sum()))
        for j, mask in odd.masks.items()
    }
    return with_cells(take_rows(X, rows.repeat(len(is_copy))), changes)


def fit_swaps(
    X: Table, schema: Schema, cells: Cells, labels: np.ndarray, rng: np.random.RandomState
) -> Swaps:
    """Take even quantiles of each column; for text, common words of classes at even quantiles.

    Rows with the label -1 are left out.
    """
    table, levels, found = as_table(X), (np.arange(N_SWAPS) + 0.5) / N_SWAPS, {}
    positions, known = (
        np.r_[schema.numeric, schema.categorical].tolist(),
        np.flatnonzero(labels >= 0),
    )
    for position, keys in zip(positions, [*cells.numbers.T, *cells.codes.T], strict=True):
        present = known[~np.isnan(keys[known])]
        # So many are plenty for eight quantiles.
        present = present[:: 1 + len(present) // 250] if len(present) else known[:1]
        order = present[keys[present].argsort(kind="stable")]
        rows = order[(rng.permutation(levels) * len(order)).astype(int)]
        found[position] = column_at(table, position)[rows]
    classes = np.sort(labels[known])[(levels * len(known)).astype(int)]
    for position, texts in zip(schema.text.tolist(), cells.texts, strict=True):
        made_up = [_common_words(np.array(texts, dtype=object)[labels == k]) for k in classes]
        found[position] = rng.permutation(np.array(made_up, dtype=object))
    return found


def weigh_copies(surprise: np.ndarray, proba: np.ndarray, may_be_known: np.ndarray) -> np.ndarray:
    """Return the weights of each row's copies, as `swapped_copies` made them.

    A copy that is remote, because its new cell does not go with the others, counts for less. The
    row as it is gets enough weight to keep its likeliest class: a guess never overrules the model.
    """
    n_rows = len(may_be_known)
    weights = np.exp(-np.maximum(surprise.reshape(n_rows, -1)[:, :N_SWAPS], REMOTE))
    weights /= weights.sum(axis=1, keepdims=True)
    if not may_be_known.any():
        return weights
    proba = proba.reshape(n_rows, N_SWAPS + 1, -1)
    answers = np.array([proba[:, -1], np.einsum("rs,rsk->rk", weights, proba[:, :-1])])
    likeliest = answers[0].argmax(axis=1)
    lead, swapped_lead = answers[:, np.arange(n_rows), likeliest, None] - answers
    deficit = np.maximum(-swapped_lead, 0)
    # At this weight, the strongest other class draws level. A little more avoids the tie.
    needed = (deficit / (deficit + lead + 1e-300)).max(axis=1)
    own = np.clip(needed + 1e-3, OWN_WEIGHT, 1) * may_be_known
    return np.column_stack([weights * (1 - own[:, None]), own])


def pooled(copies: LazyDistribution, weights: np.ndarray, rows: np.ndarray) -> LazyDistribution:
    """Return a distribution for each of these rows, with members from its weighted copies."""
    n_copies = weights.shape[1]

    def pool(places: np.ndarray) -> Distribution:
        index = n_copies * places[:, None] + np.arange(n_copies)
        return _pool(copies.expand(copies.codes[index.ravel()]), weights[places])

    return LazyDistribution(np.arange(len(rows)), pool, n_copies * copies.width, rows)


def _pool(each: Distribution, shares: np.ndarray) -> Distribution:
    summary, (n_rows, n_copies) = each._summary(), shares.shape
    means = summary.mean().reshape(n_rows, n_copies, -1)
    mean = np.einsum("rs,rsk->rk", shares, means)
    if isinstance(each, Empirical):
        members = np.arange(summary.values.shape[2])
        # A copy gives members from both ends, which lie on both sides of its mean.
        levels = (2 * np.minimum(members, members[::-1]) + 1) / (len(members) + 1e-6)
        copies = (shares.cumsum(axis=1)[:, None] < levels[:, None]).sum(axis=2)
        copies += n_copies * np.arange(n_rows)[:, None]
        values, weights = summary.values[:, copies, members], summary.weights
        if weights is None:
            values = with_mean(values, mean.T + 1e-300)
        elif weights.ndim == 2:
            weights = weights[copies, members] + 1e-300
            weights /= weights.sum(axis=1, keepdims=True)
        return Empirical._trusted(values.transpose(1, 2, 0), weights, each.classes)
    # A Dirichlet stays one, with the mixture's mean and variance.
    totals = summary.alpha.sum(axis=1).reshape(n_rows, n_copies)
    noise = ((1 - (means**2).sum(axis=2)) * totals / (totals + 1) * shares).sum(axis=1)
    total = noise / np.maximum(1 - (mean**2).sum(axis=1) - noise, 1e-12)
    return Dirichlet(mean * total[:, None], classes=each.classes)


def _common_words(texts: np.ndarray) -> str:
    """Return a text of the usual length from the words that most texts hold, and at least three."""
    documents = [text.split() for text in texts[:500]]
    words, counts = np.unique([w for each in documents for w in set(each)], return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[: int(np.median([*map(len, documents)]))]
    return " ".join(words[commonest[counts[commonest] >= 3]])


@stored
@dataclass
class InertColumns:
    """Says which columns to leave out where a row is judged to be beyond the model."""

    #: Masks over the encoder's positions, and over the dimensions of its points.
    columns: np.ndarray
    dimensions: np.ndarray
    #: The average point, whose values stand in for theirs.
    mean: np.ndarray | float
    #: So many of a row's strangest other cells are left out too.
    n_spared: int = 0

    def are_mostly_odd(self, is_odd: np.ndarray) -> np.ndarray:
        """Tell for which rows of a (row, column) mask most of the other columns are odd."""
        n_odd = is_odd[:, ~self.columns].sum(axis=1)
        return np.asarray(n_odd > max(np.count_nonzero(~self.columns) / 2, self.n_spared))

    def neutralised(self, encoded: EncodedRows) -> EncodedRows:
        """Return the rows with average values in these columns, and without their words."""
        offsets = np.where(self.dimensions, 0, encoded.points - self.mean)
        strangest = np.argsort(-np.abs(offsets), axis=1)[:, : self.n_spared]
        np.put_along_axis(offsets, strangest, 0, axis=1)
        points = offsets + self.mean
        of_words = self.columns[len(self.columns) - len(encoded.known) :, None]
        return encoded._replace(points=points, known=np.where(of_words, np.nan, encoded.known))

    @property
    def leaves_nothing(self) -> bool:
        return bool(np.count_nonzero(~self.columns) <= self.n_spared)


def beside_scores(encoder: RowEncoder) -> InertColumns:
    """No column changes stored scores, but some may be what the model behind them has read."""
    return _inert(encoder, encoder.profile.schema.text.tolist(), N_BYSTANDERS)


def probe_columns(
    predict: Callable[[Any], np.ndarray],
    X: Table,
    proba: np.ndarray,
    encoder: RowEncoder,
    swaps: Swaps,
) -> InertColumns | None:
    """Put other cells into each column in turn, and see whether any answer changes.

    `proba` is of the first rows of `X`. Those in most doubt are taken, since they change soonest.
    """
    n_each = min(MOST_PROBES // max(len(swaps), 1), MOST_FOR_EACH)
    if len(swaps) < 2 or n_each < N_SWAPS:
        return None
    rows = np.resize(np.argsort(proba.max(axis=1), kind="stable"), n_each)
    turn = np.arange(len(swaps) + 1).repeat(n_each)  # In the last turn, no cell changes.
    changes = {j: (turn == k, np.resize(swaps[j], n_each)) for k, j in enumerate(swaps)}
    try:
        with warnings.catch_warnings(action="ignore"):
            answers = predict(with_cells(take_rows(X, np.tile(rows, len(swaps) + 1)), changes))
    except Exception:  # The model refuses some made-up row.
        return None
    answers = answers.reshape(len(swaps) + 1, -1)
    is_same = np.isclose(answers[:-1], answers[-1], rtol=1e-9, atol=0).all(axis=1)
    inert = np.array(list(swaps))[is_same].tolist()
    # If nothing moves it, the model is too sure of these rows to tell.
    return _inert(encoder, inert, 0) if 0 < len(inert) < len(swaps) else None


def _inert(encoder: RowEncoder, positions: list[int], n_spared: int) -> InertColumns:
    schema = encoder.profile.schema
    owners = np.r_[schema.numeric, schema.categorical[encoder.points.columns]]
    columns = np.array([position in positions for position in encoder.positions()], dtype=bool)
    return InertColumns(columns, np.isin(owners, positions), encoder.points.mean, n_spared)
