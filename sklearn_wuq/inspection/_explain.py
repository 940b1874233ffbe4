"""Shapley values of a row's uncertainty, with a set of reference rows as the background.

The players are the row's columns, or its distinct words. For one reference row, the worth of a
coalition of players is the uncertainty of a hybrid row, which has the explained row's cells in that
coalition and the reference row's elsewhere. A player's value is its mean marginal contribution over
all orders of the players and all reference rows. So the values add up to the row's uncertainty,
less the mean uncertainty of the reference rows.

With few players, all coalitions are tried. With more, orders are sampled (Štrumbelj and Kononenko,
2014), in antithetic pairs and balanced by Latin squares. A player in which the two rows agree
changes nothing, and costs no prediction.
"""

import string
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import comb
from sklearn.utils import check_random_state

from sklearn_wuq._estimators.functions import assess, novelty_score
from sklearn_wuq._utils.blocks import BATCH_VALUES, check_memory, map_blocks
from sklearn_wuq._utils.containers import (
    as_table,
    column_at,
    count_rows,
    is_table,
    subsample_rows,
    take_rows,
)
from sklearn_wuq._utils.printing import Section, long_table_section, printable
from sklearn_wuq._utils.typing import Estimator, Seed, Table
from sklearn_wuq._utils.validation import check_choice
from sklearn_wuq._utils.values import factorize, to_text
from sklearn_wuq.inspection._inputs import (
    check_comparable,
    pandas_index,
    pool_rows,
    reported_name,
    swap_cells,
    tied_columns,
)
from sklearn_wuq.measures._base import Uncertainty

if TYPE_CHECKING:
    import pandas as pd

# A row is compared with at most this many reference rows. They are chosen from a random sample of
# the second size, all of which must be predicted.
MOST_REFERENCES, MOST_CANDIDATES = 100, 2000
# The budget of predictions for one explained row. Rows with many players get fewer references to
# keep to it, but never fewer than the second number.
MOST_EVALUATIONS, FEWEST_REFERENCES = 12_000, 10
# Up to this many players, the values are exact. Trying every coalition then costs at most three
# times what sampling would.
MOST_EXACT_PLAYERS = 7

#: Takes the positions of a block of coalitions, and returns a (coalition, player) mask of their
#: members. The masks are made a block at a time, as all of them might not fit in memory.
MaskMaker = Callable[[np.ndarray], np.ndarray]


@printable()
class Explanation(NamedTuple):
    """The Shapley values of some rows' uncertainty: how much each column adds to it.

    :func:`explain_uncertainty` returns it. It prints the three largest values of each row.

    Attributes
    ----------
    values : ndarray of shape (n_samples, n_columns)
        The Shapley values. A row's values and `baseline` add up to its uncertainty.
    baseline : float
        The mean uncertainty of the reference rows that were used.
    columns : list
        The names of the columns, their positions in an array, or the words of the texts.
    kind : str
        The kind of uncertainty that is explained, or "novelty".
    row_index : pandas.Index or None
        The index of the rows, if they had one.
    """

    values: np.ndarray
    baseline: float
    columns: list[Any]
    kind: str
    row_index: Any = None

    def to_frame(self, index: Any = None) -> "pd.DataFrame":
        """Return the Shapley values as a data frame. Needs pandas.

        Parameters
        ----------
        index : array-like of shape (n_samples,), default=None
            The index of the frame. By default it is that of the rows, if they had one.

        Returns
        -------
        pandas.DataFrame
            A row for each explained row, and a column for each of `columns`.
        """
        import pandas as pd

        index = self.row_index if index is None else index
        return pd.DataFrame(self.values, index=index, columns=self.columns)

    def _page(self) -> list[Section]:
        """Return the table to print: each row's uncertainty, and its three largest values."""

        def line(row: int) -> list[Any]:
            values = self.values[row]
            largest = np.argsort(-abs(values), kind="stable")[:3]
            changes = [f"{self.columns[j]} {values[j]:+.3f}" for j in largest if values[j]]
            name = row if self.row_index is None else self.row_index[row]
            return [name, f"{self.baseline + values.sum():.3f}", ", ".join(changes)]

        header = ["row", self.kind, f"largest changes from the baseline of {self.baseline:.3f}"]
        n_rows = len(self.values)
        return long_table_section("", header, map(line, range(n_rows)), n_rows)


class HybridRows(NamedTuple):
    """The players of one explained row, and how to mix that row with the reference rows."""

    #: For each player, its column in the `values` of the explanation.
    columns: np.ndarray
    #: Shape (reference, player): where a reference row differs from the explained row.
    differs: np.ndarray
    #: Builds hybrid rows. It takes the position of each one's reference row, and a (hybrid, player)
    #: mask of what comes from the explained row.
    build: Callable[[np.ndarray, np.ndarray], Table]


class Game(NamedTuple):
    """The cooperative game of one explained row, whose Shapley values are wanted."""

    hybrids: HybridRows
    #: Returns the uncertainty of any rows.
    uncertainty: Callable[[Table], np.ndarray]
    #: The worth of the empty coalition for each reference row, which is that row's uncertainty.
    empty_worth: np.ndarray
    #: The worth of all players together, which is the explained row's uncertainty.
    full_worth: float
    #: The number of values that a hybrid row holds. It sets the size of a block of predictions.
    row_width: int

    def worth(self, references: np.ndarray, make_masks: MaskMaker) -> np.ndarray:
        """Return the worth of some coalitions, each against the reference row given for it."""

        def predict_block(block: np.ndarray) -> list[np.ndarray]:
            return [self.uncertainty(self.hybrids.build(references[block], make_masks(block)))]

        if not len(references):
            return np.empty(0)
        positions = np.arange(len(references))
        return map_blocks(
            predict_block, positions, values_per_row=2 * self.row_width, block_values=BATCH_VALUES
        )[0]


def explain_uncertainty(
    model: Estimator,
    X: Table,
    reference: Table,
    *,
    kind: str = "epistemic",
    random_state: Seed = 0,
) -> Explanation:
    """Attribute each row's uncertainty to its columns, as Shapley values.

    A column's value is the mean change in uncertainty when a reference row gets this row's cell,
    over all orders in which the cells could be replaced. It is exact for up to 7 columns, and
    estimated from seeded random orders beyond that.

    In a list of texts, each word is a column, and takes the place of its share of a reference text.
    Precomputed scores count as one column, which is named "(scores)".

    Parameters
    ----------
    model : fitted estimator
        A model with uncertainty, inside any nesting of pipelines, searches and frozen estimators.
    X : array-like, frame, sparse matrix or list of texts
        The rows to explain, as `model.predict` takes them. Each costs a few thousand predictions.
    reference : array-like, frame, sparse matrix or list of texts
        Ordinary rows, without labels. Up to 100 are used, spread over their range of uncertainty.
    kind : {"epistemic", "aleatoric", "total", "novelty"}, default="epistemic"
        The uncertainty to explain, or the novelty score. That is the one to find a broken cell by:
        a cell adds little uncertainty where the model can do without it.
    random_state : int, RandomState or None, default=0
        Seed of the orders, and of the sample that is taken from a large reference.

    Returns
    -------
    Explanation
        `values`, `baseline` and `columns`.

    See Also
    --------
    drift_report : Find the columns that changed in a whole batch.
    sklearn_wuq.plot.ExplanationDisplay : Draw the values.

    References
    ----------
    E. Štrumbelj and I. Kononenko, "Explaining Prediction Models and Individual Predictions with
    Feature Contributions", 2014.

    Examples
    --------
    A petal's length, column 2, was given in millimetres:

    >>> from sklearn.datasets import load_iris
    >>> from sklearn_wuq import UncertaintyClassifier
    >>> from sklearn_wuq.inspection import explain_uncertainty
    >>> X, y = load_iris(return_X_y=True)
    >>> model = UncertaintyClassifier(random_state=0).fit(X, y)
    >>> explain_uncertainty(model, [[5.9, 2.8, 43.0, 1.3]], X, kind="novelty").values.argmax(axis=1)
    array([2])
    """
    check_choice(kind, "kind", (*Uncertainty._fields, "novelty"))
    names = check_comparable(X, reference)
    rng = check_random_state(random_state)

    def uncertainty(rows: Table) -> np.ndarray:
        if kind == "novelty":
            return novelty_score(model, rows)
        return np.asarray(getattr(assess(model, rows, (kind,)).uncertainty, kind))

    # 1. Predict the rows, and choose the reference rows.
    explained = uncertainty(X)
    n_rows = len(explained)
    pool, baselines = _pool_with_references(X, reference, uncertainty, len(names), rng)
    # Each row's orders start from this seed, so that its values do not depend on earlier rows.
    seed = rng.randint(2**31 - 1)

    # 2. Name the players: the columns of a table, or the distinct words of the explained texts.
    if is_table(X):
        tied = tied_columns(model, X)
        if len(tied):
            names[tied.min()] = reported_name(names, tied, tied.min())
        hybrids_by_row = _table_hybrids(pool, n_rows, tied)
    else:
        texts = [to_text(text).split() or [""] for text in pool]
        names = list(dict.fromkeys(_word(token) for text in texts[:n_rows] for token in text))
        hybrids_by_row = _text_hybrids(texts, n_rows, names)

    # 3. Solve each row's game.
    check_memory((n_rows, len(names)))
    values = np.zeros((n_rows, len(names)))
    is_dense = is_table(X) and not sparse.issparse(X)
    for row, hybrids in enumerate(hybrids_by_row):
        n_players = len(hybrids.columns)
        row_width = len(names) if is_dense else n_players
        game = Game(hybrids, uncertainty, baselines, explained[row], row_width)
        if n_players > MOST_EXACT_PLAYERS:
            values[row, hybrids.columns] = _sampled_shapley_values(game, seed)
        elif n_players:
            values[row, hybrids.columns] = _exact_shapley_values(game)
    return Explanation(values, float(baselines.mean()), names, kind, pandas_index(X))


def _pool_with_references(
    X: Table,
    reference: Table,
    uncertainty: Callable[[Table], np.ndarray],
    n_columns: int,
    rng: np.random.RandomState,
) -> tuple[Table, np.ndarray]:
    """Return `X` followed by the chosen reference rows, and the uncertainty of those.

    They are a systematic sample, at evenly spaced quantiles of uncertainty, which keeps its mean.
    """
    n_rows = count_rows(X)
    sampled = subsample_rows(count_rows(reference), MOST_CANDIDATES, rng)
    pool = pool_rows(X, take_rows(reference, sampled))
    candidates = take_rows(pool, slice(n_rows, None))
    scores = uncertainty(candidates)

    # Estimate the number of players. Two sparse rows can differ only where one has an entry.
    n_players = float(n_columns)
    if sparse.issparse(candidates):
        n_players = min(n_players, 2 * candidates.nnz / len(sampled))
    elif not is_table(candidates):
        n_players = sum(len(to_text(text).split()) for text in candidates) / len(sampled)

    n_chosen = min(len(sampled), _affordable_pairs(n_players))
    quantiles = (np.arange(n_chosen) + 0.5) / n_chosen
    chosen = scores.argsort(kind="stable")[(quantiles * len(sampled)).astype(int)]
    return take_rows(pool, np.r_[:n_rows, n_rows + chosen]), scores[chosen]


def _affordable_pairs(n_players: float) -> int:
    """Return how many antithetic pairs of orders fit the budget. Each reference row takes one."""
    n_pairs = MOST_EVALUATIONS / max(2 * n_players, 1)
    return int(np.clip(n_pairs, FEWEST_REFERENCES, MOST_REFERENCES))


def _table_hybrids(pool: Table, n_rows: int, tied: np.ndarray) -> Iterator[HybridRows]:
    """Yield the hybrids of each of the pool's first `n_rows`. Its other rows are the references.

    A row's players are the columns in which it differs from at least one reference row.
    """

    def build(row: int, columns: np.ndarray, references: np.ndarray, masks: np.ndarray) -> Table:
        reference_rows = references + n_rows
        donors = np.where(masks, row, reference_rows[:, None])
        return swap_cells(pool, reference_rows, columns, donors, tied)

    table = as_table(pool)
    if not sparse.issparse(table):
        codes = np.column_stack([factorize(column_at(table, j))[1] for j in range(table.shape[1])])
    for row in range(n_rows):
        if sparse.issparse(table):
            row_and_references = table[np.r_[row, n_rows : table.shape[0]]]
            columns = np.unique(row_and_references.indices)
            cells = row_and_references[:, columns].toarray()
            differs = cells[1:] != cells[0]
        else:
            columns = np.arange(table.shape[1])
            differs = codes[n_rows:] != codes[row]
        is_player = differs.any(axis=0)
        players = columns[is_player]
        yield HybridRows(players, differs[:, is_player], partial(build, row, players))


def _text_hybrids(texts: list[list[str]], n_rows: int, words: list[str]) -> Iterator[HybridRows]:
    """Yield the hybrids of each of the first `n_rows` texts. The other texts are the references.

    Each text is a list of tokens, and its players are its distinct `words`. A reference text is cut
    into as many equal stretches as the explained text has tokens, and each token can replace the
    stretch at its own place.
    """
    reference_texts = texts[n_rows:]

    def build(
        tokens: list[str], player_of_token: np.ndarray, references: np.ndarray, masks: np.ndarray
    ) -> list[str]:
        stretches = np.empty((len(reference_texts), len(tokens)), dtype=object)
        for own_stretches, text in zip(stretches, reference_texts, strict=True):
            cuts = [len(text) * place // len(tokens) for place in range(len(tokens) + 1)]
            own_stretches[:] = [" ".join(text[start:stop]) for start, stop in pairwise(cuts)]
        takes_token = masks[:, player_of_token]
        mixed = np.where(takes_token, np.array(tokens, dtype=object), stretches[references])
        return [" ".join(filter(None, pieces)) for pieces in mixed.tolist()]

    column_of_word = {word: position for position, word in enumerate(words)}
    for tokens in texts[:n_rows]:
        token_columns = [column_of_word[_word(token)] for token in tokens]
        columns, player_of_token = np.unique(token_columns, return_inverse=True)
        differs = np.ones((len(reference_texts), len(columns)), dtype=bool)
        yield HybridRows(columns, differs, partial(build, tokens, player_of_token))


def _word(token: str) -> str:
    """Return a token without the punctuation around it, unless that is all of it."""
    return token.strip(string.punctuation) or token


def _exact_shapley_values(game: Game) -> np.ndarray:
    """Return each player's Shapley value, averaged over the references, from all coalitions."""
    differs = game.hybrids.differs
    n_players = differs.shape[1]
    # A coalition is an integer with a bit for each player.
    bits = 1 << np.arange(n_players)
    coalitions = np.arange(1 << n_players)
    masks = (coalitions[:, None] & bits) > 0

    # Against one reference row, a coalition is worth what its differing players are. Only the
    # coalitions of some but not all of those need a prediction. Axes: (reference, coalition).
    all_differing = (differs @ bits)[:, None]
    effective = coalitions & all_differing
    worth = np.where(effective == all_differing, game.full_worth, game.empty_worth[:, None])
    is_needed = (effective == coalitions) & (effective > 0) & (effective < all_differing)
    references, needed = np.nonzero(is_needed)
    worth[references, needed] = game.worth(references, lambda block: masks[needed[block]])
    mean_worth = np.take_along_axis(worth, effective, axis=1).mean(axis=0)

    # Shapley's formula: a coalition's worth is added for its members and subtracted for the other
    # players, with a weight that depends on its number of members besides that player.
    n_others = masks.sum(axis=1, keepdims=True) - masks
    weights = 1 / (n_players * comb(n_players - 1, n_others))
    return np.asarray(mean_worth @ np.where(masks, weights, -weights))


def _sampled_shapley_values(game: Game, seed: int) -> np.ndarray:
    """Estimate each player's Shapley value, averaged over the references, from random orders.

    A walk turns one reference row into the explained row, a player at a time. Each order is walked
    forwards and backwards. Such an antithetic pair is exact for main effects and for interactions
    of two players, and the steps of every walk add up to its whole change.
    """
    differs = game.hybrids.differs
    n_references, n_players = differs.shape
    n_repeats = max(1, _affordable_pairs(differs.sum(axis=1).mean()) // n_references)
    references = np.tile(np.arange(n_references), 2 * n_repeats)  # One for each walk.
    orders = _balanced_orders(n_references * n_repeats, n_players, seed)
    orders = np.r_[orders, orders[:, ::-1]]  # (walk, step): the player who joins.
    step_of_player = orders.argsort(axis=1)

    # List the steps that change a cell, walk by walk. The last of each walk reaches the explained
    # row, so only the others need a prediction.
    walks, steps = np.nonzero(np.take_along_axis(differs[references], orders, axis=1))
    inner = np.flatnonzero(np.diff(walks, append=-1) == 0)
    worth_after = np.full(len(walks), game.full_worth)
    worth_after[inner] = game.worth(
        references[walks[inner]],
        lambda block: step_of_player[walks[inner[block]]] <= steps[inner[block], None],
    )
    worth_before = game.empty_worth[references[walks]]
    worth_before[inner + 1] = worth_after[inner]
    contributions = np.bincount(orders[walks, steps], worth_after - worth_before, n_players)
    return contributions / len(references)


def _balanced_orders(n_orders: int, n_players: int, seed: int) -> np.ndarray:
    """Return orders of the players, as (order, step), that are the rows of random Latin squares.

    So each player takes each step equally often. That matters because uncertainty saturates: the
    first player to spoil a row gets most of the credit.
    """
    rng = np.random.RandomState(seed)
    squares = []
    for start in range(0, n_orders, n_players):
        # A cyclic square, with its symbols, rows and columns shuffled.
        symbols, rows, columns = (rng.permutation(n_players) for _ in range(3))
        squares.append(symbols[(rows[: n_orders - start, None] + columns) % n_players])
    return np.concatenate(squares)
