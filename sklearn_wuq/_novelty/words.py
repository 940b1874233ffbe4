"""The out-of-vocabulary rate of a text, or of a sparse row of counts.

A vectorizer silently drops the words that it does not know, so a model can be confident of a text
that it has hardly read. A `Vocabulary` gives the share of each row's words that are known. A low
share adds to the row's remoteness, and a text without any known word can be an odd cell.

In a bag, the "words" of a row are the positions of its non-zero columns.
"""

import copy
from collections import Counter
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer

from sklearn_wuq._utils.containers import as_table, column_at, count_rows, take_rows
from sklearn_wuq._utils.nesting import StepPath, transform
from sklearn_wuq._utils.profile import FEW_CELLS, NEW_LEVEL_RATE, nonzero_cells
from sklearn_wuq._utils.schema import Schema
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq._utils.values import to_text

# The most words in a vocabulary that is learnt here, which bounds its stored size. One is learnt
# only if the model's vectorizer has none.
MOST_WORDS = 50_000
# Words are counted in blocks of this many rows, so that a large corpus is never tokenized at once.
ROWS_PER_BLOCK = 5000
# Numbers are taken for word counts only if at least this share of them are zero, and if at least
# this many columns look like the counts of a word.
LEAST_ZERO_SHARE, FEWEST_WORD_COLUMNS = 0.6, 5

#: The steps and column selections that lead from the user's rows to a vectorizer, and that itself.
PathAndVectorizer: TypeAlias = tuple[StepPath, Estimator]


@stored
@dataclass
class Vocabulary:
    """The known words of one column of text, or the known columns of a bag."""

    #: What splits rows into words: a bag's schema, or else a vectorizer.
    reader: Schema | PathAndVectorizer
    #: The known words, as a set or as the vectorizer's own `vocabulary_`.
    known: Any
    #: The position of the column, if the texts come from just one.
    column: int | None = None
    #: Whether a row without any word is ordinary.
    may_be_empty: bool = True
    #: Whether a row whose words are all unknown is ordinary.
    may_be_unknown: bool = True

    @property
    def is_bag(self) -> bool:
        return isinstance(self.reader, Schema)

    def known_shares(self, X: Table) -> np.ndarray:
        """Return the share of each row's words that are known, or NaN if it has no words."""
        return _known_shares(self.tokenize(X), self.known)

    def is_odd(self, shares: np.ndarray) -> np.ndarray:
        """Tell from `known_shares` which rows have no known word, if that is not ordinary."""
        is_empty, is_unknown = np.isnan(shares), shares == 0
        return np.asarray(
            (is_empty & (not self.may_be_empty)) | (is_unknown & (not self.may_be_unknown))
        )

    def tokenize(self, X: Table) -> list[list[Any]]:
        """Return the words of each row, as the model's vectorizer finds them."""
        if isinstance(self.reader, Schema):
            filled = nonzero_cells(self.reader, X)
            columns, row_bounds = filled.indices.tolist(), filled.indptr.tolist()
            return [columns[start:end] for start, end in pairwise(row_bounds)]
        path, vectorizer = self.reader
        analyse: Callable[[Any], list[str]] = vectorizer.build_analyzer()
        if path or self.column is None:
            return [analyse(text) for text in transform(path, X)]
        return [analyse(to_text(cell)) for cell in column_at(as_table(X), self.column)]

    def belongs_to(self, step: Estimator) -> bool:
        """Tell whether `vectorize` can stand in for a pipeline's first step.

        The step must be this vocabulary's vectorizer, and get the rows as they are. It must not be
        of a subclass, which might transform them in some other way.
        """
        if isinstance(self.reader, Schema) or self.column is not None:
            return False
        path, vectorizer = self.reader
        is_plain = type(step) in (CountVectorizer, TfidfVectorizer, HashingVectorizer)
        return is_plain and vectorizer is step and not path

    def vectorize(self, X: Table) -> tuple[Table, np.ndarray]:
        """Return the vectorizer's output and `known_shares`, from one pass of its tokenizer."""
        assert not isinstance(self.reader, Schema)
        documents = self.tokenize(X)
        vectorizer = copy.copy(self.reader[1])
        vectorizer.analyzer = iter  # The copy takes lists of words as they are.
        return vectorizer.transform(documents), _known_shares(documents, self.known)


def fit_vocabulary(
    X: Table,
    all_rows: Table,
    reader: Schema | PathAndVectorizer | None,
    column: int | None,
    were_seen: bool,
) -> tuple[Vocabulary, np.ndarray]:
    """Return the vocabulary of `all_rows`, and the known shares of the sample `X` as if new.

    The vocabulary is the vectorizer's own, if it has one. Otherwise it holds the words that occur
    in at least two rows. Without a `reader`, texts are split as a default CountVectorizer does.
    `were_seen` says whether the model was trained on these rows.
    """
    vocabulary = Vocabulary(reader or ((), CountVectorizer()), None, column)
    documents = vocabulary.tokenize(X)
    # A model that was trained on other rows may know any column of a bag. There, a row with a
    # single cell also counts as evidence that some rows will have none.
    is_partial_bag = vocabulary.is_bag and not were_seen
    most_words_if_empty = 1 if is_partial_bag else 0

    # Count the rows that hold each word, and the empty rows.
    rows_with_word = Counter[Any]()
    n_empty = 0
    for block in [documents] if all_rows is X else _tokenize_in_blocks(vocabulary, all_rows):
        rows_with_word.update(word for words in block for word in set(words))
        n_empty += sum(len(words) <= most_words_if_empty for words in block)

    # Were a row left out, its words would each occur in one row fewer.
    model_words = getattr(reader[1], "vocabulary_", None) if isinstance(reader, tuple) else None
    if model_words is None:
        common = sorted(rows_with_word.items(), key=lambda item: (-item[1], item[0]))[:MOST_WORDS]
        vocabulary.known = {word for word, count in common if count > 1}
        known_if_new = {word for word, count in common if count > 2}
    else:
        vocabulary.known = known_if_new = model_words
        if were_seen:
            known_if_new = {
                word for word, count in rows_with_word.items() if count > 1 and word in model_words
            }
    shares = _known_shares(documents, known_if_new)

    # Decide whether rows without a known word are ordinary. Where the model's own rows or words are
    # not at hand, a single such row is enough to say so.
    fewest_empty = min(FEW_CELLS, len(shares) / 100) if were_seen else 1
    vocabulary.may_be_empty = n_empty >= fewest_empty
    most_unknown = 0 if model_words is None else NEW_LEVEL_RATE
    vocabulary.may_be_unknown = bool(is_partial_bag or np.mean(shares == 0) > most_unknown)
    return vocabulary, shares


def _tokenize_in_blocks(vocabulary: Vocabulary, X: Table) -> Iterator[list[list[Any]]]:
    for start in range(0, count_rows(X), ROWS_PER_BLOCK):
        yield vocabulary.tokenize(take_rows(X, slice(start, start + ROWS_PER_BLOCK)))


def _known_shares(documents: list[list[Any]], known: Container[Any]) -> np.ndarray:
    """Return the share of each document's words that are `known`, or NaN if it is empty."""
    is_known = known.__contains__
    return np.array(
        [sum(map(is_known, words)) / len(words) if words else np.nan for words in documents]
    )


def holds_counts(schema: Schema, X: Table) -> bool:
    """Tell whether a table's numbers look like word counts, from up to 2,000 of its rows.

    They must be mostly zero and never negative. Several columns must also be filled in fewer than
    half of the rows and hold values other than 1, which sets counts apart from one-hot flags.
    """
    if len(schema.numeric) < FEWEST_WORD_COLUMNS:
        return False
    rows = take_rows(X, slice(0, None, 1 + count_rows(X) // 2000))
    cells = sparse.coo_array(rows if sparse.issparse(rows) else schema.read(rows).numbers)
    n_rows, is_filled = cells.shape[0], cells.data != 0
    columns, values = cells.col[is_filled], cells.data[is_filled]
    if len(values) > (1 - LEAST_ZERO_SHARE) * n_rows * len(schema.numeric) or (values < 0).any():
        return False
    is_rare = np.bincount(columns)[columns] < n_rows / 2
    return len(np.unique(columns[is_rare & (values != 1)])) >= FEWEST_WORD_COLUMNS
