"""Which columns, or words, make a row uncertain.

Shapley values of turning each of several reference rows into one row, a part at a time.

A coalition is a set of parts that have been turned. Parts in which the two rows agree change
nothing, so they cost no evaluation.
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
from sklearn_wuq._utils.printing import Section, first_lines, printable
from sklearn_wuq._utils.typing import Estimator, Seed, Table
from sklearn_wuq._utils.validation import check_choice
from sklearn_wuq._utils.values import factorize, to_text
from sklearn_wuq.inspection._inputs import (
    check_rows,
    index_of,
    name_tied,
    pool_rows,
    swap_cells,
    tied_columns,
)
from sklearn_wuq.measures._base import Uncertainty

if TYPE_CHECKING:
    import pandas as pd

# Reference rows that a row is compared with, and how many are looked at to choose them.
MOST_REFERENCES, MOST_CANDIDATES = 100, 2000
# Wide rows get fewer references, down to the least, to keep to this many evaluations a row.
MOST_EVALUATIONS, FEWEST_REFERENCES = 12_000, 10

# Up to this many parts, trying every coalition costs at most three times what sampling would.
MOST_EXACT = 7

#: Takes, for each evaluation, a reference row and a mask of the parts that are turned.
Evaluate = Callable[[np.ndarray, Callable[[np.ndarray], np.ndarray]], np.ndarray]


@printable()
class Explanation(NamedTuple):
    """How much each column adds to each row's uncertainty. It prints the largest values."""

    #: Shape (n_samples, n_columns). A row's values and `baseline` add up to its uncertainty.
    values: np.ndarray
    #: The mean uncertainty of the reference rows that were used.
    baseline: float
    #: The names of the columns, their positions in an array, or the words of the texts.
    columns: list[Any]
    #: The kind of uncertainty that is explained.
    kind: str
    #: The pandas index of the rows, if they had one.
    row_index: Any = None

    def to_frame(self, index: Any = None) -> "pd.DataFrame":
        """Return the values by column, with `index` or else the rows' own. Needs pandas."""
        import pandas as pd

        index = self.row_index if index is None else index
        return pd.DataFrame(self.values, index=index, columns=self.columns)

    def _page(self) -> list[Section]:
        def line(row: int) -> list[Any]:
            values = self.values[row]
            largest = np.argsort(-abs(values), kind="stable")[:3]
            parts = [f"{self.columns[j]} {values[j]:+.3f}" for j in largest if values[j]]
            name = row if self.row_index is None else self.row_index[row]
            return [name, f"{self.baseline + values.sum():.3f}", ", ".join(parts)]

        header = ["row", self.kind, f"largest changes from the baseline of {self.baseline:.3f}"]
        n_rows = len(self.values)
        return first_lines("", header, map(line, range(n_rows)), n_rows)


class Blend(NamedTuple):
    """The rows that lie between the reference rows and one row."""

    #: The column of the result that each part of the row belongs to.
    columns: np.ndarray
    #: Shape (n_references, n_parts): where a reference row differs from the row.
    differs: np.ndarray
    #: Makes rows from the positions of reference rows, and masks of the parts taken from the row.
    build: Callable[[np.ndarray, np.ndarray], Any]


def explain_uncertainty(
    model: Estimator, X: Table, reference: Any, *, kind: str = "epistemic", random_state: Seed = 0
) -> Explanation:
    """Split each row's uncertainty among its columns, as Shapley values.

    A column's value is the mean change in uncertainty when an ordinary row gets this row's cell,
    over all orders in which the cells could be handed over. It is exact for up to 7 columns, and
    comes from seeded random orders beyond that. In a list of texts, each word is a column, and
    takes the place of its share of an ordinary text. Precomputed scores count as one column,
    which is named "(scores)".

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
    columns, rng = check_rows(X, reference), check_random_state(random_state)

    def uncertainty(rows: Any) -> np.ndarray:
        if kind == "novelty":
            return novelty_score(model, rows)
        return np.asarray(getattr(assess(model, rows, (kind,)).uncertainty, kind))

    ends = uncertainty(X)
    pool, starts = _pool_with_references(X, reference, uncertainty, len(columns), rng)
    # Each row starts from this seed, so that its values do not depend on the rows before it.
    seed = rng.randint(2**31 - 1)
    if is_table(X):
        blends = _blend_cells(pool, len(ends), tied := tied_columns(model, X))
        for first in np.sort(tied)[:1]:
            columns[first] = name_tied(columns, tied, first)
    else:
        texts = [to_text(text).split() or [""] for text in pool]
        columns = list(dict.fromkeys(_word(token) for text in texts[: len(ends)] for token in text))
        blends = _blend_words(texts, len(ends), columns)
    check_memory((len(ends), len(columns)))
    values = np.zeros((len(ends), len(columns)))
    for row, blend in enumerate(blends):
        width = len(blend.columns) if sparse.issparse(X) or not is_table(X) else len(columns)
        game = blend.differs, starts, ends[row], partial(_evaluate, uncertainty, blend, width)
        if len(blend.columns) > MOST_EXACT:
            n_repeats = max(1, _count_references(blend.differs.sum(axis=1).mean()) // len(starts))
            values[row, blend.columns] = sampled_values(*game, n_repeats, seed)
        elif len(blend.columns):
            values[row, blend.columns] = exact_values(*game)
    return Explanation(values, float(starts.mean()), columns, kind, index_of(X))


def _count_references(n_parts: float) -> int:
    return int(np.clip(MOST_EVALUATIONS / max(2 * n_parts, 1), FEWEST_REFERENCES, MOST_REFERENCES))


def _pool_with_references(
    X: Table,
    reference: Any,
    uncertainty: Callable[[Any], np.ndarray],
    n_columns: int,
    rng: np.random.RandomState,
) -> tuple[Any, np.ndarray]:
    """Return `X` followed by some reference rows, and the uncertainty of those.

    They lie at even quantiles of uncertainty, which keeps its mean.
    """
    rows = subsample_rows(count_rows(reference), MOST_CANDIDATES, rng)
    pool, n_rows = pool_rows(X, take_rows(reference, rows)), count_rows(X)
    reference = take_rows(pool, slice(n_rows, None))
    scores, n_parts = uncertainty(reference), float(n_columns)
    if sparse.issparse(reference):
        n_parts = min(n_parts, 2 * reference.nnz / len(rows))
    elif not is_table(reference):
        n_parts = sum(len(to_text(text).split()) for text in reference) / len(rows)
    n_chosen = min(len(rows), _count_references(n_parts))
    quantiles = (np.arange(n_chosen) + 0.5) / n_chosen
    chosen = scores.argsort(kind="stable")[(quantiles * len(rows)).astype(int)]
    return take_rows(pool, np.r_[:n_rows, n_rows + chosen]), scores[chosen]


def _evaluate(
    uncertainty: Callable[[Any], np.ndarray],
    blend: Blend,
    width: int,
    origins: np.ndarray,
    masks: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    def batch(block: np.ndarray) -> list[np.ndarray]:
        return [uncertainty(blend.build(origins[block], masks(block)))]

    if not len(origins):
        return np.empty(0)
    steps = np.arange(len(origins))
    return map_blocks(batch, steps, values_per_row=2 * width, block_values=BATCH_VALUES)[0]


def _blend_cells(pool: Any, n_rows: int, tied: np.ndarray) -> Iterator[Blend]:
    """Yield a blend for each of the first rows of the pool. The others are the references."""

    def build(row: int, columns: np.ndarray, origins: np.ndarray, masks: np.ndarray) -> Any:
        origins = origins + n_rows
        return swap_cells(pool, origins, columns, np.where(masks, row, origins[:, None]), tied)

    table = as_table(pool)
    if not sparse.issparse(table):
        codes = np.column_stack([factorize(column_at(table, j))[1] for j in range(table.shape[1])])
    for row in range(n_rows):
        if sparse.issparse(table):
            rows = table[np.r_[row, n_rows : table.shape[0]]]
            columns = np.unique(rows.indices)
            cells = rows[:, columns].toarray()
            differs = cells[1:] != cells[0]
        else:
            columns, differs = np.arange(table.shape[1]), codes[n_rows:] != codes[row]
        matters = differs.any(axis=0)
        yield Blend(columns[matters], differs[:, matters], partial(build, row, columns[matters]))


def _blend_words(texts: list[list[str]], n_rows: int, words: list[str]) -> Iterator[Blend]:
    """Yield the same for texts. Each token stands opposite an equal stretch of a reference."""

    def build(
        tokens: list[str], parts: np.ndarray, origins: np.ndarray, masks: np.ndarray
    ) -> list[str]:
        stretches = np.empty((len(texts) - n_rows, len(tokens)), dtype=object)
        for stretch, text in zip(stretches, texts[n_rows:], strict=True):
            cuts = [len(text) * place // len(tokens) for place in range(len(tokens) + 1)]
            stretch[:] = [" ".join(text[start:stop]) for start, stop in pairwise(cuts)]
        mixed = np.where(masks[:, parts], np.array(tokens, dtype=object), stretches[origins])
        return [" ".join(filter(None, pieces)) for pieces in mixed.tolist()]

    positions = {word: position for position, word in enumerate(words)}
    for tokens in texts[:n_rows]:
        columns, parts = np.unique([positions[_word(t)] for t in tokens], return_inverse=True)
        differs = np.ones((len(texts) - n_rows, len(columns)), dtype=bool)
        yield Blend(columns, differs, partial(build, tokens, parts))


def _word(token: str) -> str:
    return token.strip(string.punctuation) or token


def exact_values(
    differs: np.ndarray, starts: np.ndarray, end: float, evaluate: Evaluate
) -> np.ndarray:
    """Return each part's mean value over the reference rows, from every coalition.

    `differs` has shape (n_references, n_parts). `starts` is the worth of each reference row, and
    `end` that of the row itself.
    """
    n_parts = differs.shape[1]
    bits, coalitions = 1 << np.arange(n_parts), np.arange(1 << n_parts)
    masks = (coalitions[:, None] & bits) > 0
    whole = (differs @ bits)[:, None]
    effective = coalitions & whole
    worth = np.where(effective == whole, end, starts[:, None])
    rows, needed = np.nonzero((effective == coalitions) & (effective > 0) & (effective < whole))
    worth[rows, needed] = evaluate(rows, lambda block: masks[needed[block]])
    mean = np.take_along_axis(worth, effective, axis=1).mean(axis=0)
    others = masks.sum(axis=1, keepdims=True) - masks
    weights = 1 / (n_parts * comb(n_parts - 1, others))
    return np.asarray(mean @ np.where(masks, weights, -weights))


def sampled_values(
    differs: np.ndarray,
    starts: np.ndarray,
    end: float,
    evaluate: Evaluate,
    n_repeats: int,
    seed: int,
) -> np.ndarray:
    """Return the same from random orders of the parts, each walked forwards and backwards.

    The pair is exact for effects of one or two parts, and every walk adds up to its whole change.
    """
    origins = np.tile(np.arange(len(differs)), 2 * n_repeats)
    orders = _balanced_orders(len(origins) // 2, differs.shape[1], seed)
    orders = np.r_[orders, orders[:, ::-1]]
    ranks = orders.argsort(axis=1)
    walks, steps = np.nonzero(np.take_along_axis(differs[origins], orders, axis=1))
    inner = np.flatnonzero(np.diff(walks, append=-1) == 0)
    after = np.full(len(walks), end)
    after[inner] = evaluate(
        origins[walks[inner]],
        lambda block: ranks[walks[inner[block]]] <= steps[inner[block], None],
    )
    before = starts[origins[walks]]
    before[inner + 1] = after[inner]
    return np.bincount(orders[walks, steps], after - before, differs.shape[1]) / len(origins)


def _balanced_orders(n_orders: int, n_parts: int, seed: int) -> np.ndarray:
    """Return rows of random Latin squares, so that each part takes each place equally often.

    Uncertainty saturates, so the first part that spoils a row gets most of the credit.
    """
    rng, squares = np.random.RandomState(seed), []
    for start in range(0, n_orders, n_parts):
        parts, shifts, places = (rng.permutation(n_parts) for _ in range(3))
        squares.append(parts[(shifts[: n_orders - start, None] + places) % n_parts])
    return np.concatenate(squares)
