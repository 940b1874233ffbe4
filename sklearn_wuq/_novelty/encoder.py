"""Rare cells that the model knows, but that none of the audit's rows has.

What the audit and novelty read of a row: the user's own columns, wherever there are any.

Preprocessing hides missing values and unknown categories, and can write a training row's label
into its features. So the last step's features are read only for rows that are no table.

What a fitted model's own steps declare about the user's columns.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

from sklearn_wuq._novelty.words import Vocabulary, fit_vocabulary, holds_counts
from sklearn_wuq._utils.blocks import map_blocks
from sklearn_wuq._utils.boosters import missing_marker, native_categories, native_levels
from sklearn_wuq._utils.containers import (
    as_table,
    column_at,
    column_names,
    count_columns,
    count_rows,
    is_table,
    listed_levels,
    take_rows,
)
from sklearn_wuq._utils.nesting import StepPath, innermost_steps, score_columns, transform, unwrap
from sklearn_wuq._utils.points import PointEncoder, fit_points
from sklearn_wuq._utils.profile import (
    ColumnProfile,
    Survey,
    far_sides,
    fences_by_class,
    find_gaps,
    survey_table,
)
from sklearn_wuq._utils.schema import Cells
from sklearn_wuq._utils.splitting import is_pairwise
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq._utils.values import factorize, to_text

# Where a larger share of the audit's rows has a level of its own, it has met the like of such rows.
RARE = 0.01


@stored
@dataclass
class UnauditedCells:
    """The audit's labels say nothing of rows with such a cell."""

    #: For each numeric column, the values beyond which they lie.
    low: np.ndarray
    high: np.ndarray
    #: For each numeric and then each categorical column, whether a gap is one.
    gaps: np.ndarray
    #: For each categorical column, the codes of such levels.
    levels: list[np.ndarray]

    def are_in(self, cells: Cells) -> np.ndarray:
        """Tell which rows have any."""
        found = ((cells.numbers < self.low) | (cells.numbers > self.high)).any(axis=1)
        found |= (find_gaps(cells) & self.gaps).any(axis=1)
        for codes, levels in zip(cells.codes.T, self.levels, strict=True):
            found |= np.isin(codes, levels)
        return np.asarray(found)


def find_unaudited(survey: Survey, audited: Cells) -> UnauditedCells | None:
    """Compare the cells of the audit's rows with all that are known. None, if they lack none."""
    low, high = far_sides(survey.ranges, audited.numbers)
    assert survey.profile.had_gaps is not None
    gaps = survey.profile.had_gaps & ~find_gaps(audited).any(axis=0)
    levels = []
    for codes, names in zip(audited.codes.T, survey.profile.schema.levels, strict=True):
        counts = np.bincount(codes[codes >= 0], minlength=len(names))
        are_rare = np.count_nonzero(counts == 1) <= RARE * len(codes)
        levels.append(np.flatnonzero((counts == 0) & are_rare))
    has_any = np.isfinite([low, high]).any() or gaps.any() or any(map(len, levels))
    return UnauditedCells(low, high, gaps, levels) if has_any else None


class EncodedRows(NamedTuple):
    """Some rows, in the forms that the audit and novelty judge them by."""

    #: The last step's input.
    features: Table
    cells: Cells
    points: np.ndarray
    #: Shape (vocabulary, row): the shares of known words.
    known: np.ndarray
    #: Shape (row, `RowEncoder.positions`): the cells that are unlike any in their column.
    is_odd: np.ndarray

    def take(self, rows: np.ndarray) -> "EncodedRows":
        """Return some of the rows, without their texts."""
        features, cells = take_rows(self.features, rows), self.cells.take(rows)
        return EncodedRows(
            features, cells, self.points[rows], self.known[:, rows], self.is_odd[rows]
        )


@stored
@dataclass
class RowEncoder:
    """Turns rows into points and shares of known words, and finds their odd cells."""

    #: Where the table is: "rows", "features" or "nowhere".
    place: str
    profile: ColumnProfile
    points: PointEncoder
    vocabularies: list[Vocabulary]
    unaudited: UnauditedCells | None = None

    def preprocess(self, steps: list[Any], X: Table) -> tuple[Any, np.ndarray | None]:
        """Return the last step's features, and the shares of known words if found on the way."""
        if steps and len(self.vocabularies) == 1 and self.vocabularies[0].belongs_to(steps[0]):
            counts, shares = self.vocabularies[0].vectorize(X)
            return transform(steps[1:], counts), shares[None]
        return transform(steps, X), None

    def encode(
        self, X: Table, features: Table, guesses: np.ndarray, known: np.ndarray | None = None
    ) -> EncodedRows:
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
        return EncodedRows(features, cells, points, known, mask)

    def is_unaudited(self, encoded: EncodedRows, rows: np.ndarray) -> np.ndarray:
        """Tell which of these rows have a cell that the model may know, and the audit never met."""
        cells, is_odd = encoded.cells.take(rows), encoded.is_odd[rows]
        found = is_odd.any(axis=1) & self.profile.may_be_known(cells, is_odd)
        return np.asarray(found if self.unaudited is None else found | self.unaudited.are_in(cells))

    def reads_words(self, X: Table, features: Table) -> bool:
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
    X: Table
    #: The position of each one's class, or -1 if the model lacks it.
    labels: np.ndarray
    #: All distinct rows but those of such classes, and how often each occurred. They say which
    #: cells are odd. None, if the sample holds them all.
    all_rows: Table
    counts: np.ndarray
    #: Whether the model was trained on the first rows, and whether its training rows were given.
    were_seen: bool
    is_complete: bool
    #: Whether it may have had others: the rows that a frozen model has seen may be only a part.
    may_know_more: bool


def fit_encoder(
    model: Estimator, known: KnownRows, features: Table, proba: np.ndarray
) -> tuple[RowEncoder, EncodedRows]:
    """Learn from the rows of known classes, and encode the sample as if it were new.

    `features` are the last step's for the sample, and `proba` the model's for its first rows.
    """
    rows, X, own = np.flatnonzero(known.labels >= 0), known.X, features
    if len(rows) < len(known.labels):
        X, own = take_rows(X, rows), take_rows(features, rows)
    all_rows = X if known.all_rows is None else known.all_rows
    vectorizers = find_vectorizers(model, X)
    place = _find_table(model, X, own, bool(vectorizers))
    table = whole = _table(place, X, own)
    if all_rows is not X:
        all_features = transform(unwrap(model)[0], all_rows) if place == "features" else None
        whole = _table(place, all_rows, all_features)
    declared: dict[str, Any] = {"is_complete": known.is_complete, "counts": known.counts}
    if place == "rows":
        declared |= {
            "text": [column for column in vectorizers if column is not None],
            "ignored": unread_columns(model, X),
            "levels": declared_levels(model, X, known.is_complete),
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


def _find_table(model: Estimator, X: Table, features: Table, has_words: bool) -> str:
    # Lists of tokens can look like a table, but their vectorizer counts no columns.
    is_tokens = isinstance(X, list) and unwrap(model)[0] and not hasattr(model, "n_features_in_")
    if is_pairwise(model):
        return "nowhere"
    if is_table(X) and not is_tokens:
        return "rows"
    is_counted = has_words and sparse.issparse(features)  # The words themselves are read.
    return "features" if is_table(_table("features", X, features)) and not is_counted else "nowhere"


def _table(place: str, X: Table, features: Table) -> Any:
    if place == "nowhere":
        return np.empty((count_rows(X), 0))
    is_image = place == "features" and isinstance(features, np.ndarray) and features.ndim > 2
    return X if place == "rows" else features.reshape(len(features), -1) if is_image else features


def columns_read(path: StepPath, X: Table) -> np.ndarray:
    """Return the positions of the columns of a table that a path starts from."""
    positions = np.arange(count_columns(X))
    if not path or hasattr(path[0], "transform") or isinstance(path[0], slice):
        return positions  # A slice's ends may be names; all columns are a safe guess.
    names, keys = column_names(X) or [], np.atleast_1d(path[0]).tolist()
    return positions[[names.index(key) if isinstance(key, str) else key for key in keys]]


def unread_columns(model: Estimator, X: Table) -> np.ndarray:
    """Return the positions of the columns that no ColumnTransformer passes on, and of scores."""
    direct = (
        path for path, _ in innermost_steps(model) if not any(hasattr(s, "transform") for s in path)
    )
    read = np.concatenate([columns_read(path, X) for path in direct])
    preprocessing, last = unwrap(model)
    scores = np.arange(0) if preprocessing else score_columns(last, X)
    return np.union1d(np.setdiff1d(range(count_columns(X)), read), scores)


def find_vectorizers(model: Estimator, X: Table) -> dict[int | None, tuple[StepPath, Any]]:
    """Return a vectorizer and its path for each column of text; under None, if that is unclear."""
    found: dict[int | None, tuple[StepPath, Any]] = {}
    for path, step in innermost_steps(model):
        if isinstance(step, CountVectorizer | HashingVectorizer) and step.input == "content":
            columns = columns_read(path, X).tolist() if is_table(X) else []
            column = columns[0] if len(columns) == 1 and hasattr(X, "shape") else None
            # Gibberish is made of known letters, so one that reads words tells more.
            if column not in found or found[column][1].analyzer != "word":
                found[column] = path, step
    return found


def declared_levels(model: Estimator, X: Table, is_complete: bool) -> dict[int, np.ndarray]:
    """Return, by position, the levels of the columns that the model takes for categories.

    Unless `X` holds all the rows that it was trained on, it may know any level that a dtype lists.
    """
    table, (preprocessing, last) = as_table(X), unwrap(model)
    levels = {} if is_complete else listed_levels(table)
    if not preprocessing:
        levels |= dict(zip(levels, native_levels(last), strict=False))
        levels = {int(column): np.empty(0) for column in native_categories(last)} | levels
    for path, step in innermost_steps(model):
        if not isinstance(step, OneHotEncoder | OrdinalEncoder | TargetEncoder):
            continue
        columns = columns_read(path, X).tolist()
        for column, known in zip(columns, step.categories_, strict=False):
            # Steps in front may have made other columns, or other values, of the user's.
            given = set(map(to_text, factorize(column_at(table, column))[0]))
            if 2 * len(given.intersection(map(to_text, known))) > len(given):
                levels[column] = known
    return levels
