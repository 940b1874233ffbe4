"""What the audit and novelty read of a row: the user's own columns, wherever there are any.

Preprocessing hides missing values and unknown categories, and can write a training row's label
into its features. So the last step's features are read only for rows that are no table.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sklearn_wuq._encoding import _declared
from sklearn_wuq._encoding._unaudited import UnauditedCells, find_unaudited
from sklearn_wuq._encoding._words import Vocabulary, fit_vocabulary, holds_counts
from sklearn_wuq._fitting._blocks import map_blocks
from sklearn_wuq._fitting._boosters import missing_marker
from sklearn_wuq._fitting._nesting import transform, unwrap
from sklearn_wuq._fitting._splitting import is_pairwise
from sklearn_wuq._tables._frames import is_table
from sklearn_wuq._tables._points import Points, fit_points
from sklearn_wuq._tables._profile import Profile, fences_by_class, survey_table
from sklearn_wuq._tables._rows import count_rows, take_rows
from sklearn_wuq._tables._schema import Cells


class Encoded(NamedTuple):
    """Some rows, in the forms that the audit and novelty judge them by."""

    #: The last step's input.
    features: Any
    cells: Cells
    points: np.ndarray
    #: Shape (vocabulary, row): the shares of known words.
    known: np.ndarray
    #: Shape (row, `RowEncoder.positions`): the cells that are unlike any in their column.
    is_odd: np.ndarray

    def take(self, rows: np.ndarray) -> "Encoded":
        """Return some of the rows, without their texts."""
        features, cells = take_rows(self.features, rows), self.cells.take(rows)
        return Encoded(features, cells, self.points[rows], self.known[:, rows], self.is_odd[rows])


@dataclass
class RowEncoder:
    """Turns rows into points and shares of known words, and finds their odd cells."""

    #: Where the table is: "rows", "features" or "nowhere".
    place: str
    profile: Profile
    points: Points
    vocabularies: list[Vocabulary]
    unaudited: UnauditedCells | None = None

    def preprocess(self, steps: list[Any], X: Any) -> tuple[Any, np.ndarray | None]:
        """Return the last step's features, and the shares of known words if found on the way."""
        if steps and len(self.vocabularies) == 1 and self.vocabularies[0].belongs_to(steps[0]):
            counts, shares = self.vocabularies[0].vectorize(X)
            return transform(steps[1:], counts), shares[None]
        return transform(steps, X), None

    def encode(
        self, X: Any, features: Any, guesses: np.ndarray, known: np.ndarray | None = None
    ) -> Encoded:
        """Take rows, what `preprocess` gives for them, and the model's likeliest classes."""
        table = _table(self.place, X, features)
        cells = self.profile.read(table)
        if known is None:
            known = np.empty((len(self.vocabularies), len(cells.codes)))
            for shares, vocabulary in zip(known, self.vocabularies, strict=True):
                shares[:] = vocabulary.known_shares(table if vocabulary.is_bag else X)
        is_odd = list(map(Vocabulary.is_odd, self.vocabularies, known))

        def block(rows: range) -> list[np.ndarray]:
            part = slice(rows.start, rows.stop)
            some = cells.take(part)
            return [self.points(some), self.profile.odd_cells(some, guesses[part])]

        width = 2 * len(self.points.weights)
        points, mask = map_blocks(block, range(len(cells.codes)), values_per_row=width)
        mask = np.column_stack([mask, *is_odd]) if is_odd else mask
        return Encoded(features, cells, points, known, mask)

    def is_unaudited(self, encoded: Encoded, rows: np.ndarray) -> np.ndarray:
        """Tell which of these rows have a cell that the model may know, and the audit never met."""
        cells, is_odd = encoded.cells.take(rows), encoded.is_odd[rows]
        found = is_odd.any(axis=1) & self.profile.may_be_known(cells, is_odd)
        return np.asarray(found if self.unaudited is None else found | self.unaudited.are_in(cells))

    def reads_words(self, X: Any, features: Any) -> bool:
        """Tell whether rows like these are texts and nothing else, or counts of their words."""
        if self.vocabularies and not len(self.points.weights):
            return True
        profile = self.profile
        return holds_counts(profile.bag or profile.schema, _table(self.place, X, features))

    def positions(self) -> list[Any]:
        """Return the columns that can be odd. None is for words that are not of one column."""
        schema = self.profile.schema
        return [*schema.numeric, *schema.categorical, *(each.column for each in self.vocabularies)]

    def kinds(self) -> dict[Any, str]:
        """Return how each column is read, by name or position."""
        schema, bag = self.profile.schema, self.profile.bag
        if self.place != "rows":
            return {"the last step's features": "numbers"} if len(self.points.weights) else {}
        kinds = np.full(schema.n_columns, "nothing", dtype=object)
        kinds[[] if bag is None else bag.numeric] = "mostly zero"
        kinds[schema.numeric], kinds[schema.temporal] = "numbers", "times"
        kinds[schema.categorical], kinds[schema.text] = "categories", "text"
        return dict(zip(schema.names or range(len(kinds)), kinds.tolist(), strict=True))


class KnownRows(NamedTuple):
    """The rows that say what is ordinary."""

    #: A sample, from which distances are learnt. Rows with a held-out prediction come first.
    X: Any
    #: The position of each one's class, or -1 if the model lacks it.
    labels: np.ndarray
    #: All distinct rows but those of such classes, and how often each occurred. They say which
    #: cells are odd. None, if the sample holds them all.
    all_rows: Any
    counts: np.ndarray
    #: Whether the model was trained on the first rows, and whether its training rows were given.
    were_seen: bool
    is_complete: bool
    #: Whether it may have had others: the rows that a frozen model has seen may be only a part.
    may_know_more: bool


def fit_encoder(
    model: Any, known: KnownRows, features: Any, proba: np.ndarray
) -> tuple[RowEncoder, Encoded]:
    """Learn from the rows of known classes, and encode the sample as if it were new.

    `features` are the last step's for the sample, and `proba` the model's for its first rows.
    """
    rows, X, own = np.flatnonzero(known.labels >= 0), known.X, features
    if len(rows) < len(known.labels):
        X, own = take_rows(X, rows), take_rows(features, rows)
    all_rows = X if known.all_rows is None else known.all_rows
    vectorizers = _declared.vectorizers(model, X)
    place = _find_table(model, X, own, bool(vectorizers))
    table = whole = _table(place, X, own)
    if all_rows is not X:
        all_features = transform(unwrap(model)[0], all_rows) if place == "features" else None
        whole = _table(place, all_rows, all_features)
    declared: dict[str, Any] = {"is_complete": known.is_complete, "counts": known.counts}
    if place == "rows":
        declared |= {
            "text": [column for column in vectorizers if column is not None],
            "ignored": _declared.unread_columns(model, X),
            "levels": _declared.declared_levels(model, X, known.is_complete),
            "marker": missing_marker(model),
        }
    survey = survey_table(whole, **declared)
    profile, cells = survey.profile, survey.profile.read(table)
    profile.may_know_more = known.may_know_more
    if not known.is_complete:
        labels, n_classes = known.labels[rows], proba.shape[1]
        for each in (profile, survey.left_out):
            each.class_fences = fences_by_class(each, cells.numbers, labels, n_classes)

    texts = dict.fromkeys(profile.schema.text.tolist() if place == "rows" else []) | vectorizers
    words = [fit_vocabulary(X, all_rows, texts[j], j, known.were_seen) for j in texts]
    if profile.bag is not None:
        words.append(fit_vocabulary(table, whole, profile.bag, None, known.were_seen))
    targets = proba[known.labels[: len(proba)] >= 0]
    points = fit_points(profile, cells, targets, survey.ranges)
    unaudited = find_unaudited(survey, cells.take(slice(len(targets))))
    encoder = RowEncoder(place, profile, points, [each for each, _ in words], unaudited)

    encoded = encoder.encode(known.X, features, known.labels)
    encoded.known[:, rows] = np.reshape([shares for _, shares in words], (len(words), len(rows)))
    lack_words = [vocabulary.is_odd(shares) for vocabulary, shares in words]
    guesses = np.r_[proba.argmax(axis=1), known.labels[len(proba) :]][rows]
    encoded.is_odd[rows] = np.column_stack([survey.odd_if_new(cells, guesses), *lack_words])
    return encoder, encoded


def _find_table(model: Any, X: Any, features: Any, has_words: bool) -> str:
    # Lists of tokens can look like a table, but their vectorizer counts no columns.
    is_tokens = isinstance(X, list) and unwrap(model)[0] and not hasattr(model, "n_features_in_")
    if is_pairwise(model):
        return "nowhere"
    if is_table(X) and not is_tokens:
        return "rows"
    is_counted = has_words and sparse.issparse(features)  # The words themselves are read.
    return "features" if is_table(_table("features", X, features)) and not is_counted else "nowhere"


def _table(place: str, X: Any, features: Any) -> Any:
    if place == "nowhere":
        return np.empty((count_rows(X), 0))
    is_image = place == "features" and isinstance(features, np.ndarray) and features.ndim > 2
    return X if place == "rows" else features.reshape(len(features), -1) if is_image else features
