"""How format 2's audit and novelty see rows."""

from typing import Any, NamedTuple

import numpy as np

from sklearn_wuq._stored._format2_stages import State
from sklearn_wuq._stored._format2_stages._columns import Reading
from sklearn_wuq._tables._editing import with_numbers
from sklearn_wuq._tables._frames import column_names
from sklearn_wuq._tables._rows import take_rows
from sklearn_wuq._tables._schema import UNSEEN


class Description(NamedTuple):
    """Some rows as the last step sees them, as cells and as points."""

    features: Any
    reading: Reading
    points: np.ndarray
    #: For each text of a row, the share of its words that are unknown; and last, if the row has
    #: categories, how far the model relies on those that are new.
    unknown: np.ndarray

    def unknown_words(self) -> np.ndarray:
        """Return the largest share among each row's texts. An empty text counts as known."""
        return np.fmax.reduce(self.unknown[:, : len(self.reading.texts)], axis=1, initial=0)


class View(State):
    """Reads the columns that the model does not drop, and knows how far it relies on each."""

    def describe(self, X: Any, features: Any) -> Description:
        reading = self.columns.read(X, features)
        pairs = zip(self.vocabularies, reading.texts, strict=True)
        unknown = [vocabulary.unknown_shares(texts) for vocabulary, texts in pairs]
        return self._describe(features, reading, unknown, reading.codes == UNSEEN)

    def _describe(
        self, features: Any, reading: Reading, unknown: list[np.ndarray], is_new: np.ndarray
    ) -> Description:
        if n_codes := reading.codes.shape[1]:
            reliance = self.reliance[reading.numbers.shape[1] :][:n_codes]
            unknown.append(np.minimum(is_new @ reliance, 1))
        by_row = np.array(unknown).reshape(len(unknown), len(reading.numbers)).T
        return Description(features, reading, self.points(reading), by_row)

    def clipped(self, X: Any, reading: Reading) -> tuple[np.ndarray, Any]:
        """Return the rows with a far value in a column that says nothing, and those rows clipped.

        A linear model gives such a column a small weight, which a far value makes decisive.
        """
        if not len(self.unused):
            return self.unused, None
        values, slack = reading.numbers.take(self.unused, axis=1), (self.high - self.low) / 2
        is_outside = (values < self.low - slack) | (values > self.high + slack)
        if not is_outside.any():
            return np.arange(0), None
        rows, columns = (
            np.flatnonzero(is_outside.any(axis=1)),
            np.flatnonzero(is_outside.any(axis=0)),
        )
        held = np.where(is_outside, values.clip(self.low, self.high), values)[rows]
        schema, given = self.columns.schema, column_names(X) or []
        own = schema.names or [None] * schema.n_columns
        clipped = {
            given.index(own[j]) if own[j] in given else int(j): held[:, column]
            for column, j in zip(columns, schema.numeric[self.unused[columns]], strict=True)
        }
        return rows, with_numbers(take_rows(X, rows), clipped)


class Vocabulary(State):
    """That of the model's vectorizer which fits some texts best, or else the texts' own."""

    def unknown_shares(self, texts: list[str]) -> np.ndarray:
        """Return each text's share of unknown words: NaN if it has no words."""
        return _unknown_shares(_tokens(self.vectorizer, texts), self._known())

    def _known(self) -> Any:
        return self.vectorizer.vocabulary_ if self.own is None else self.own


def _tokens(vectorizer: Any, texts: list[str]) -> list[list[str]]:
    prepare, split = vectorizer.build_preprocessor(), vectorizer.build_tokenizer()
    documents = [split(prepare(text)) for text in texts]
    if ignored := vectorizer.get_stop_words():
        return [[word for word in words if word not in ignored] for words in documents]
    return documents


def _unknown_shares(documents: list[list[str]], known: Any) -> np.ndarray:
    return np.array(
        [
            1 - sum(map(known.__contains__, each)) / len(each) if each else np.nan
            for each in documents
        ]
    )
