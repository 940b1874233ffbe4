"""Multiple imputation of odd cells, and a sensitivity test for the columns that a model ignores.

**Imputation.** An odd cell is treated as unknown. The model is asked about several copies of the
row, each with an ordinary cell, or *swap*, in its place. The row's distribution is the mixture of
the copies' distributions, so their disagreement becomes epistemic uncertainty.

1. `fit_swaps` takes evenly spaced quantiles of each column: a Latin hypercube of the marginals.
2. `triage_odd_rows` decides which rows can be imputed, and of which too little is known.
3. `swapped_copies` makes the copies.
4. `weigh_copies` gives less weight to a copy whose swap does not go with the row's other cells.
5. `mix_copies` mixes their distributions.

If the model may have met such a cell in training, the cell may mean something to it. Its answer for
the row as it is then stays in the mixture.

**Inert columns.** A strange value in a column that cannot change the model's prediction is no
reason to move that prediction to even odds. `find_inert_columns` finds such columns by changing one
at a time. They still count in the novelty score and in the audit.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sklearn_wuq._calibration.dispersion import with_mean
from sklearn_wuq._members.base import LazyDistribution
from sklearn_wuq._novelty.encoder import EncodedRows, RowEncoder
from sklearn_wuq._novelty.remoteness import REMOTE_SURPRISE
from sklearn_wuq._utils.containers import as_table, column_at, column_names, take_rows
from sklearn_wuq._utils.editing import with_cells
from sklearn_wuq._utils.schema import Cells, Schema
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Table
from sklearn_wuq.distributions import Dirichlet, Distribution, Empirical

# The number of imputations. Each costs a prediction of the row, and eight put the mean within a few
# hundredths of its limit.
N_SWAPS = 8
# The least weight of the model's answer for the row as it is, where that answer counts at all.
LEAST_ORIGINAL_WEIGHT = 0.2

# The search for inert columns asks the model about this many made-up rows at most, in all and for
# each column. A column needs `N_SWAPS` of them, so tables of over 128 columns are not searched.
MOST_PROBES, MOST_PROBES_PER_COLUMN = 1024, 4 * N_SWAPS
# Beside stored scores, this many strange cells in a row are spared, since they may be stakes, dates
# or identifiers. More than that are taken for the features that the scores were made from.
N_SPARED_BESIDE_SCORES = 4

#: `N_SWAPS` ordinary cells of each column, by the column's position. Each column has its own random
#: order, so together they do not make up any real row.
Swaps = dict[int, np.ndarray]


class OddCells(NamedTuple):
    """The rows of a batch that have odd cells, sorted by what is done about them."""

    #: The positions of the rows of which nothing is known, since most of their cells are odd.
    blank: np.ndarray
    #: The positions of the rows whose odd cells are imputed.
    rows: np.ndarray
    #: By the position of each column that is imputed: which of all rows have an odd cell in it.
    masks: dict[int, np.ndarray]


@stored
@dataclass
class InertColumns:
    """The columns that are left out when deciding whether a row moves to even odds."""

    #: Which columns of `RowEncoder.positions` are inert, and which dimensions of the points.
    columns: np.ndarray
    dimensions: np.ndarray
    #: The average point, whose values stand in for those that are left out.
    mean: np.ndarray | float
    #: This many of a row's strangest other cells are left out too.
    n_spared: int = 0

    @property
    def leaves_nothing(self) -> bool:
        """Whether every column is either inert or spared."""
        return bool(np.count_nonzero(~self.columns) <= self.n_spared)

    def are_mostly_odd(self, is_odd: np.ndarray) -> np.ndarray:
        """Tell for each row of a (row, column) mask whether most of its other columns are odd.

        They must also be more than the number that is spared.
        """
        n_odd = is_odd[:, ~self.columns].sum(axis=1)
        return np.asarray(n_odd > max(np.count_nonzero(~self.columns) / 2, self.n_spared))

    def neutralised(self, encoded: EncodedRows) -> EncodedRows:
        """Return the rows with average values, or no words, in their inert and spared cells."""
        offsets = np.where(self.dimensions, 0, encoded.points - self.mean)
        strangest = np.argsort(-np.abs(offsets), axis=1)[:, : self.n_spared]
        np.put_along_axis(offsets, strangest, 0, axis=1)
        # The vocabularies are the last of the columns.
        is_inert_text = self.columns[len(self.columns) - len(encoded.known) :, None]
        known = np.where(is_inert_text, np.nan, encoded.known)
        return encoded._replace(points=offsets + self.mean, known=known)


def fit_swaps(
    X: Table, schema: Schema, cells: Cells, labels: np.ndarray, rng: np.random.RandomState
) -> Swaps:
    """Choose the ordinary cells of each column that will be imputed.

    For numbers and categories they are the column's own cells at evenly spaced quantiles. For text
    they are made of the common words of a class, with the classes in proportion to their sizes.
    `cells` is `X` as `schema` reads it. Rows with the label -1 are out of scope, and left out.
    """
    table = as_table(X)
    quantile_levels = (np.arange(N_SWAPS) + 0.5) / N_SWAPS
    in_scope = np.flatnonzero(labels >= 0)
    swaps = {}

    positions = np.r_[schema.numeric, schema.categorical].tolist()
    for position, values in zip(positions, [*cells.numbers.T, *cells.codes.T], strict=True):
        present = in_scope[~np.isnan(values[in_scope])]
        # Up to 250 rows are sorted, which is plenty for eight quantiles.
        present = present[:: 1 + len(present) // 250] if len(present) else in_scope[:1]
        order = present[values[present].argsort(kind="stable")]
        rows = order[(rng.permutation(quantile_levels) * len(order)).astype(int)]
        swaps[position] = column_at(table, position)[rows]

    classes = np.sort(labels[in_scope])[(quantile_levels * len(in_scope)).astype(int)]
    for position, texts in zip(schema.text.tolist(), cells.texts, strict=True):
        made_up = [_typical_text(np.array(texts, dtype=object)[labels == k]) for k in classes]
        swaps[position] = rng.permutation(np.array(made_up, dtype=object))
    return swaps


def _typical_text(texts: np.ndarray) -> str:
    """Make up a text, of at most the median length, from the words that most of these texts hold.

    Only words of three texts or more are used, so that no single text is stored.
    """
    documents = [text.split() for text in texts[:500]]
    words, counts = np.unique(
        [word for document in documents for word in set(document)], return_counts=True
    )
    median_length = int(np.median([len(document) for document in documents]))
    commonest = np.argsort(-counts, kind="stable")[:median_length]
    return " ".join(words[commonest[counts[commonest] >= 3]])


def triage_odd_rows(
    is_odd: np.ndarray,
    positions: list[Any],
    swaps: Swaps,
    are_mostly_odd: Callable[[np.ndarray], np.ndarray],
) -> OddCells:
    """Divide the rows that have odd cells into blank ones, and ones that can be imputed.

    `is_odd` is a (row, column) mask, whose columns have these `positions` in the table. A row is
    blank if most of its cells are odd, and `are_mostly_odd` says the same of the columns that are
    not inert. It is also blank if it has no known word in a vocabulary for the whole row.
    """
    rows = np.flatnonzero(is_odd.any(axis=1))
    masks_of_rows = is_odd[rows]
    whole_row_columns = [j for j, position in enumerate(positions) if position is None]
    is_blank = (masks_of_rows.mean(axis=1) > 0.5) & are_mostly_odd(masks_of_rows)
    is_blank |= masks_of_rows[:, whole_row_columns].any(axis=1)
    swappable = [j for j in np.flatnonzero(masks_of_rows.any(axis=0)) if positions[j] in swaps]
    return OddCells(
        blank=rows[is_blank],
        rows=rows[~is_blank & masks_of_rows[:, swappable].any(axis=1)],
        masks={int(positions[j]): is_odd[:, j] for j in swappable},
    )


def swapped_copies(
    X: Table, rows: np.ndarray, odd: OddCells, schema: Schema, swaps: Swaps, with_own: bool
) -> Table:
    """Return each of these rows `N_SWAPS` times in a run, with swaps in place of its odd cells.

    If `with_own` is true, each run ends with one more copy, which is the row as it is.
    """
    is_swapped = np.arange(N_SWAPS + with_own) < N_SWAPS
    names = column_names(X)
    places_in_X = schema.locate(names, np.shape(X)[1] if names is None else len(names))
    changes = {}
    for position, is_odd in odd.masks.items():
        is_changed = np.outer(is_odd[rows], is_swapped).ravel()
        new_cells = np.tile(swaps[position], is_odd[rows].sum())
        changes[int(places_in_X[position])] = is_changed, new_cells
    return with_cells(take_rows(X, rows.repeat(len(is_swapped))), changes)


def weigh_copies(surprise: np.ndarray, proba: np.ndarray, may_be_known: np.ndarray) -> np.ndarray:
    """Return (row, copy) mixture weights, given the copies' `surprise` and `proba`.

    The copies are in the order of `swapped_copies`. All that are not remote count equally. A remote
    one counts in proportion to its tail probability, since its swap does not go with the row.

    `may_be_known` marks the rows whose odd cell the model may have met. If there are any, every row
    must have a last copy that is unchanged. For the marked rows, that copy gets enough weight to
    keep its likeliest class, so an imputation never overrules the model. For the others it gets 0.
    """
    n_rows = len(may_be_known)
    weights = np.exp(-np.maximum(surprise.reshape(n_rows, -1)[:, :N_SWAPS], REMOTE_SURPRISE))
    weights /= weights.sum(axis=1, keepdims=True)
    if not may_be_known.any():
        return weights

    # Find how far the original's likeliest class leads each class, as it is and when imputed.
    proba = proba.reshape(n_rows, N_SWAPS + 1, -1)
    original = proba[:, -1]
    imputed = np.einsum("rs,rsk->rk", weights, proba[:, :-1])
    likeliest = np.arange(n_rows), original.argmax(axis=1)
    lead = original[likeliest][:, None] - original
    deficit = np.maximum(imputed - imputed[likeliest][:, None], 0)
    # At this weight, the strongest other class draws level. A little more avoids the tie.
    break_even = (deficit / (deficit + lead + 1e-300)).max(axis=1)
    original_weight = np.clip(break_even + 1e-3, LEAST_ORIGINAL_WEIGHT, 1) * may_be_known
    return np.column_stack([weights * (1 - original_weight[:, None]), original_weight])


def mix_copies(copies: LazyDistribution, weights: np.ndarray, rows: np.ndarray) -> LazyDistribution:
    """Return, for each row, the mixture of its copies' distributions with (row, copy) `weights`.

    `rows` holds the positions of those rows in their batch.
    """
    n_copies = weights.shape[1]

    def expand(places: np.ndarray) -> Distribution:
        copy_places = n_copies * places[:, None] + np.arange(n_copies)
        return _mixture(copies.expand(copies.codes[copy_places.ravel()]), weights[places])

    return LazyDistribution(np.arange(len(rows)), expand, n_copies * copies.width, rows)


def _mixture(copies: Distribution, weights: np.ndarray) -> Distribution:
    """Approximate the mixture of each row's copies by a distribution of the same kind and size.

    Members are resampled systematically from the copies, by their (row, copy) `weights`. A
    Dirichlet is matched to the mixture's mean and total variance.
    """
    summary = copies._summary()
    n_rows, n_copies = weights.shape
    copy_means = summary.mean().reshape(n_rows, n_copies, -1)
    mean = np.einsum("rs,rsk->rk", weights, copy_means)

    if isinstance(copies, Empirical):
        # The mixture's member m is member m of some copy. Members at the same distance from the two
        # ends come from the same copy, so that they lie on both sides of that copy's mean.
        members = np.arange(summary.values.shape[2])
        quantile_levels = (2 * np.minimum(members, members[::-1]) + 1) / (len(members) + 1e-6)
        chosen = (weights.cumsum(axis=1)[:, None] < quantile_levels[:, None]).sum(axis=2)
        chosen += n_copies * np.arange(n_rows)[:, None]
        values, member_weights = summary.values[:, chosen, members], summary.weights
        if member_weights is None:
            values = with_mean(values, mean.T + 1e-300)
        elif member_weights.ndim == 2:
            member_weights = member_weights[chosen, members] + 1e-300
            member_weights /= member_weights.sum(axis=1, keepdims=True)
        return Empirical._trusted(values.transpose(1, 2, 0), member_weights, copies.classes)

    # A Dirichlet of concentration a has the expected Gini impurity gini(mean) * a / (a + 1). Take
    # the mixture's expected impurity, and solve that for a.
    concentrations = summary.alpha.sum(axis=1).reshape(n_rows, n_copies)
    copy_impurities = (1 - (copy_means**2).sum(axis=2)) * concentrations / (concentrations + 1)
    impurity = (copy_impurities * weights).sum(axis=1)
    concentration = impurity / np.maximum(1 - (mean**2).sum(axis=1) - impurity, 1e-12)
    return Dirichlet(mean * concentration[:, None], classes=copies.classes)


# Inert columns.


def find_inert_columns(
    predict: Callable[[Table], np.ndarray],
    X: Table,
    proba: np.ndarray,
    encoder: RowEncoder,
    swaps: Swaps,
) -> InertColumns | None:
    """Put swaps into one column at a time, and return the columns that never change a prediction.

    `proba` holds the (row, class) probabilities of the first rows of `X`. The least confident of
    those are used, since their predictions change soonest. The result is None if no column is found
    to be inert, or if the test cannot be made.
    """
    n_columns = len(swaps)
    n_probes = min(MOST_PROBES // max(n_columns, 1), MOST_PROBES_PER_COLUMN)
    if n_columns < 2 or n_probes < N_SWAPS:
        return None

    # The same rows are repeated in one block for each column, and a last block without changes.
    rows = np.resize(np.argsort(proba.max(axis=1), kind="stable"), n_probes)
    block_of_row = np.arange(n_columns + 1).repeat(n_probes)
    changes = {
        position: (block_of_row == block, np.resize(swaps[position], n_probes))
        for block, position in enumerate(swaps)
    }
    try:
        with warnings.catch_warnings(action="ignore"):
            answers = predict(with_cells(take_rows(X, np.tile(rows, n_columns + 1)), changes))
    except Exception:  # The model refuses some made-up row.
        return None

    answers = answers.reshape(n_columns + 1, -1)
    is_unchanged = np.isclose(answers[:-1], answers[-1], rtol=1e-9, atol=0).all(axis=1)
    inert = np.array(list(swaps))[is_unchanged].tolist()
    # If no column moves the model, it is too confident of these rows for the test to tell.
    return _inert_columns(encoder, inert, n_spared=0) if 0 < len(inert) < n_columns else None


def inert_beside_scores(encoder: RowEncoder) -> InertColumns:
    """Return the inert columns for a table that holds stored scores, which cannot be probed.

    No column changes such scores, but some may be what the model behind them has read. So only
    texts are taken for inert, and a few of each row's strangest other cells are spared.
    """
    return _inert_columns(encoder, encoder.profile.schema.text.tolist(), N_SPARED_BESIDE_SCORES)


def _inert_columns(encoder: RowEncoder, positions: list[int], n_spared: int) -> InertColumns:
    """Turn positions in the table into masks over the encoder's columns and dimensions."""
    schema = encoder.profile.schema
    position_of_dimension = np.r_[schema.numeric, schema.categorical[encoder.points.columns]]
    columns = np.array([position in positions for position in encoder.positions()], dtype=bool)
    dimensions = np.isin(position_of_dimension, positions)
    return InertColumns(columns, dimensions, encoder.points.mean, n_spared)
