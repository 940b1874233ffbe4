"""The words of a text, and the columns of a sparse row, that the model has never met."""

import copy
from collections import Counter
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer

from sklearn_wuq._utils.containers import as_table, column_at, count_rows, take_rows
from sklearn_wuq._utils.nesting import StepPath, transform
from sklearn_wuq._utils.profile import FEW_CELLS, OFTEN_NEW, filled_cells
from sklearn_wuq._utils.schema import Schema
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq._utils.values import to_text

# This caps a vocabulary of our own, which is needed only if the model shows none.
MOST_WORDS = 50_000
# The words of so many rows are held at a time.
ROWS_AT_ONCE = 5000
# Word counts leave more than this share of a table zero, in at least so many columns.
MOSTLY_ZERO, FEWEST_WORDS = 0.6, 5


@stored
@dataclass
class Vocabulary:
    """The known words of one column of text, or the known columns of a bag."""

    #: A bag's schema, or else a vectorizer with the path by which it gets its texts.
    reader: Schema | tuple[StepPath, Any]
    known: Any
    #: The position of the column, if the texts come from just one.
    column: int | None = None
    #: Whether a row without any word is ordinary, and one without a known word.
    may_be_empty: bool = True
    may_be_unknown: bool = True

    @property
    def is_bag(self) -> bool:
        return isinstance(self.reader, Schema)

    def known_shares(self, X: Table) -> np.ndarray:
        """Return the share of each row's words that are known: NaN if it has none."""
        return _shares(self.documents(X), self.known)

    def belongs_to(self, step: Estimator) -> bool:
        """Tell whether `step` is its vectorizer, gets the rows as they are, and is no subclass."""
        if isinstance(self.reader, Schema) or self.column is not None:
            return False
        is_plain = type(step) in (CountVectorizer, TfidfVectorizer, HashingVectorizer)
        return is_plain and self.reader[1] is step and not self.reader[0]

    def vectorize(self, X: Table) -> tuple[Any, np.ndarray]:
        """Return the vectorizer's output and `known_shares`, from one pass of its tokenizer."""
        assert not isinstance(self.reader, Schema)
        documents, vectorizer = self.documents(X), copy.copy(self.reader[1])
        vectorizer.analyzer = iter
        return vectorizer.transform(documents), _shares(documents, self.known)

    def is_odd(self, shares: np.ndarray) -> np.ndarray:
        """Tell which rows give the model nothing to go by, where that is not usual."""
        is_empty, is_unknown = np.isnan(shares), shares == 0
        return np.asarray(
            is_empty & (not self.may_be_empty) | is_unknown & (not self.may_be_unknown)
        )

    def documents(self, X: Table) -> list[list[Any]]:
        """Return the words of each row, as the model's vectorizer finds them."""
        if isinstance(self.reader, Schema):
            filled = filled_cells(self.reader, X)
            columns, ends = filled.indices.tolist(), filled.indptr.tolist()
            return [columns[start:end] for start, end in pairwise(ends)]
        path, vectorizer = self.reader
        analyse: Callable[[Any], list[str]] = vectorizer.build_analyzer()
        if path or self.column is None:
            return [analyse(text) for text in transform(path, X)]
        return [analyse(to_text(cell)) for cell in column_at(as_table(X), self.column)]


def fit_vocabulary(
    X: Table,
    all_rows: Table,
    reader: Schema | tuple[StepPath, Any] | None,
    column: int | None,
    were_seen: bool,
) -> tuple[Vocabulary, np.ndarray]:
    """Return the vocabulary of all rows, and the shares of known words that `X` would have if new.

    It is the vectorizer's own, if it has one, and else that of the words in two rows or more.
    """
    vocabulary = Vocabulary(reader or ((), CountVectorizer()), None, column)
    documents = vocabulary.documents(X)
    # Of a bag that a frozen model reads, rows with a single cell show that some will have none.
    is_open, n_empty, counts = vocabulary.is_bag and not were_seen, 0, Counter[Any]()
    for block in [documents] if all_rows is X else _in_blocks(vocabulary, all_rows):
        counts.update(word for words in block for word in set(words))
        n_empty += sum(len(words) <= is_open for words in block)
    own = getattr(reader[1], "vocabulary_", None) if isinstance(reader, tuple) else None
    if own is None:
        common = sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:MOST_WORDS]
        vocabulary.known = {word for word, count in common if count > 1}
        shares = _shares(documents, {word for word, count in common if count > 2})
    else:
        vocabulary.known = own
        # Without its one row, a word of the training rows would be unknown.
        others = {word for word, count in counts.items() if count > 1 and word in own}
        shares = _shares(documents, others if were_seen else own)
    vocabulary.may_be_empty = n_empty >= (min(FEW_CELLS, len(shares) / 100) if were_seen else 1)
    is_often_unknown = np.mean(shares == 0) > OFTEN_NEW * (own is not None)
    vocabulary.may_be_unknown = bool(is_open or is_often_unknown)
    return vocabulary, shares


def holds_counts(schema: Schema, X: Table) -> bool:
    """Tell whether a table's numbers are like word counts: mostly zero, and not just flags."""
    if len(schema.numeric) < FEWEST_WORDS:
        return False
    rows = take_rows(X, slice(0, None, 1 + count_rows(X) // 2000))
    cells = sparse.coo_array(rows if sparse.issparse(rows) else schema.read(rows).numbers)
    n_rows, columns, values = (
        cells.shape[0],
        cells.col[cells.data != 0],
        cells.data[cells.data != 0],
    )
    if len(values) > (1 - MOSTLY_ZERO) * n_rows * len(schema.numeric) or (values < 0).any():
        return False
    is_rare = np.bincount(columns)[columns] < n_rows / 2
    return len(np.unique(columns[is_rare & (values != 1)])) >= FEWEST_WORDS


def _in_blocks(vocabulary: Vocabulary, X: Table) -> Iterator[list[list[Any]]]:
    for start in range(0, count_rows(X), ROWS_AT_ONCE):
        yield vocabulary.documents(take_rows(X, slice(start, start + ROWS_AT_ONCE)))


def _shares(documents: list[list[Any]], known: Container[Any]) -> np.ndarray:
    is_known = known.__contains__
    return np.array(
        [sum(map(is_known, each)) / len(each) if each else np.nan for each in documents]
    )
