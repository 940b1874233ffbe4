"""An odd cell is unknown, so the model is asked with ordinary ones in its place."""

from typing import Any, NamedTuple

import numpy as np

from sklearn_wuq._tables._editing import with_cells
from sklearn_wuq._tables._frames import as_table, column_at, column_names
from sklearn_wuq._tables._rows import take_rows
from sklearn_wuq._tables._schema import Cells, Schema
from sklearn_wuq.audit._members import with_mean
from sklearn_wuq.distributions import Dirichlet, Distribution, Empirical
from sklearn_wuq.novelty._tail import REMOTE
from sklearn_wuq.sources._base import Part

# Each costs a prediction of the row. Eight put the mean within a few hundredths of its limit.
N_SWAPS = 8
#: A few ordinary cells of each column, by position. Each has its own order, so they make no row.
Swaps = dict[int, np.ndarray]


class OddCells(NamedTuple):
    """The rows that have a cell unlike any in its column."""

    #: Those with so many that nothing is known of them, and those whose cells can be swapped.
    blank: np.ndarray
    rows: np.ndarray
    #: By position, for the columns that can be swapped: a mask over all rows.
    masks: dict[int, np.ndarray]


def sort_odd_cells(is_odd: np.ndarray, positions: list[Any], swaps: Swaps) -> OddCells:
    """Say what can be done about a (row, column) mask, whose columns are at these positions."""
    rows = np.flatnonzero(is_odd.any(axis=1))
    found = is_odd[rows]
    # Words that are not of one column stand for the whole row.
    whole = [j for j, position in enumerate(positions) if position is None]
    is_blank = (found.mean(axis=1) > 0.5) | found[:, whole].any(axis=1)
    columns = [j for j in np.flatnonzero(found.any(axis=0)) if positions[j] in swaps]
    masks = {int(positions[j]): is_odd[:, j] for j in columns}
    return OddCells(rows[is_blank], rows[~is_blank & found[:, columns].any(axis=1)], masks)


def swapped_copies(X: Any, rows: np.ndarray, odd: OddCells, schema: Schema, swaps: Swaps) -> Any:
    """Return each of these rows `N_SWAPS` times, with ordinary cells in place of its odd ones."""
    names = column_names(X)
    places = schema.locate(names, np.shape(X)[1] if names is None else len(names))
    changes = {
        int(places[j]): (mask[rows].repeat(N_SWAPS), np.tile(swaps[j], mask[rows].sum()))
        for j, mask in odd.masks.items()
    }
    return with_cells(take_rows(X, rows.repeat(N_SWAPS)), changes)


def fit_swaps(
    X: Any, schema: Schema, cells: Cells, labels: np.ndarray, rng: np.random.RandomState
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


def pooled(copies: Part, surprise: np.ndarray, rows: np.ndarray) -> Part:
    """Return a distribution for each of these rows, with members from its copies.

    A copy that is remote, because its new cell does not go with the others, counts for less.
    """
    weights = np.exp(-np.maximum(surprise, REMOTE)).reshape(-1, N_SWAPS)
    weights /= weights.sum(axis=1, keepdims=True)

    def pool(places: np.ndarray) -> Distribution:
        each = copies.expand(copies.codes[(N_SWAPS * places[:, None] + np.arange(N_SWAPS)).ravel()])
        return _pool(each, weights[places])

    return Part(np.arange(len(rows)), pool, N_SWAPS * copies.width, rows)


def _pool(each: Distribution, shares: np.ndarray) -> Distribution:
    summary, n_rows = each._summary(), len(shares)
    means = summary.mean().reshape(n_rows, N_SWAPS, -1)
    mean = np.einsum("rs,rsk->rk", shares, means)
    if isinstance(each, Empirical):
        members = np.arange(summary.values.shape[2])
        # A copy gives members from both ends, which lie on both sides of its mean.
        levels = (2 * np.minimum(members, members[::-1]) + 1) / (len(members) + 1e-6)
        copies = (shares.cumsum(axis=1)[:, None] < levels[:, None]).sum(axis=2)
        copies += N_SWAPS * np.arange(n_rows)[:, None]
        values, weights = summary.values[:, copies, members], summary.weights
        if weights is None:
            values = with_mean(values, mean.T + 1e-300)
        elif weights.ndim == 2:
            weights = weights[copies, members] + 1e-300
            weights /= weights.sum(axis=1, keepdims=True)
        return Empirical._trusted(values.transpose(1, 2, 0), weights, each.classes)
    # A Dirichlet stays one, with the mixture's mean and variance.
    totals = summary.alpha.sum(axis=1).reshape(n_rows, N_SWAPS)
    noise = ((1 - (means**2).sum(axis=2)) * totals / (totals + 1) * shares).sum(axis=1)
    total = noise / np.maximum(1 - (mean**2).sum(axis=1) - noise, 1e-12)
    return Dirichlet(mean * total[:, None], classes=each.classes)


def _common_words(texts: np.ndarray) -> str:
    """Return a text of the usual length from the words that most texts hold, and at least three."""
    documents = [text.split() for text in texts[:500]]
    words, counts = np.unique([w for each in documents for w in set(each)], return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[: int(np.median([*map(len, documents)]))]
    return " ".join(words[commonest[counts[commonest] >= 3]])
