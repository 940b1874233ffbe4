"""How the audit and novelty see rows, fitted once for both."""

from typing import Any, NamedTuple

import numpy as np

from sklearn_wuq._fitting._nesting import parts, transform, unwrap
from sklearn_wuq._held_out._predictions import predict_moments
from sklearn_wuq._tables._editing import with_numbers
from sklearn_wuq._tables._frames import column_names
from sklearn_wuq._tables._rows import take_rows
from sklearn_wuq._tables._schema import UNSEEN
from sklearn_wuq.audit._columns import Columns, Reading
from sklearn_wuq.audit._points import Points, ends
from sklearn_wuq.audit._reliance import find_reliance, probe
from sklearn_wuq.audit._vocabulary import Vocabulary
from sklearn_wuq.sources._base import Source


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


class View:
    """Reads the columns that the model does not drop, and knows how far it relies on each."""

    def fit(
        self,
        model: Any,
        source: Source,
        X: Any,
        labels: np.ndarray,
        were_seen: bool,
        rng: np.random.RandomState,
    ) -> Description:
        """Learn from some rows and the positions of their labels, and return their description."""
        preprocessing, _ = unwrap(model)
        features = transform(preprocessing, X)
        self.columns, effects = Columns(model, X, features), None
        if self.columns.is_raw and self.columns.schema is not None:
            effects, is_dropped = probe(
                model, lambda rows: predict_moments(preprocessing, source, rows).proba, X, rng
            )
            if is_dropped.any():
                self.columns.keep(np.flatnonzero(~is_dropped), X)
            schema = self.columns.schema
            if effects is not None:
                effects = effects[np.r_[schema.numeric, schema.categorical, schema.text]]
        reading = self.columns.read(X, features)
        reliance = find_reliance(reading, labels, effects)
        self.reliance, self.points = reliance.weight, Points(reading, reliance, rng)

        self.unused = np.arange(0)
        if effects is not None:
            is_plain = ~np.isin(schema.numeric, schema.temporal)
            self.unused = np.flatnonzero(is_plain & ~reliance.is_used[: len(is_plain)])
        self.low, self.high = ends(reading.numbers[:, self.unused])
        if not were_seen:  # What is constant in these few rows may be a flag that the model knows.
            varies = self.low < self.high
            self.unused, self.low, self.high = (
                self.unused[varies],
                self.low[varies],
                self.high[varies],
            )

        steps = list(parts(model, fitted=True))
        self.vocabularies = [Vocabulary() for _ in reading.texts]
        pairs = zip(self.vocabularies, reading.texts, strict=True)
        unknown = [vocabulary.fit(texts, steps, were_seen) for vocabulary, texts in pairs]
        # Without its one row, a category would be new.
        is_new = [(np.bincount(c + 2)[c + 2] == 1) | (c == UNSEEN) for c in reading.codes.T]
        return self._describe(features, reading, unknown, np.transpose(is_new))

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
        (positions, own), given = self.numeric_columns(), column_names(X) or []
        clipped = {
            given.index(own[i]) if own[i] in given else int(positions[i]): held[:, column]
            for column, i in zip(columns, self.unused[columns], strict=True)
        }
        return rows, with_numbers(take_rows(X, rows), clipped)

    def numeric_columns(self) -> tuple[np.ndarray, list[Any]]:
        """Return the position and the name, or None, of each column of a reading's numbers."""
        schema, dense = self.columns.schema, self.columns.dense
        positions = np.arange(len(self.reliance)) if schema is None else schema.numeric
        if dense is not None:
            positions = dense if schema is None else positions[dense]
        names = None if schema is None else schema.names
        return positions, [None if names is None else names[position] for position in positions]
