"""Feature extraction for the audit and for novelty, independent of the model's own preprocessing.

`RowEncoder` turns each row into three things:

- a *point*: its standardised numbers and one-hot categories, weighted by their relevance to the
  model's predictions (`_utils/points.py`);
- the share of known words in each of its texts (`words.py`);
- a mask of its *odd cells*, from an outlier rule for each column (`_utils/profile.py`).

It reads the user's own columns wherever there are any. Preprocessing hides missing values and
unknown categories, and can write a training row's label into its features. So the features of the
model's last step are read only for rows that are no table, such as images or dictionaries.

The model's fitted steps still say how to read those columns: which are text, which are categories
and with what levels, and which the model drops. The functions at the end of this file ask them.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

from sklearn_wuq._novelty.words import PathAndVectorizer, Vocabulary, fit_vocabulary, holds_counts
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
    fences_by_class,
    find_gaps,
    survey_table,
    unreached_tails,
)
from sklearn_wuq._utils.schema import Cells
from sklearn_wuq._utils.splitting import is_pairwise
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq._utils.values import factorize, to_text

# A category's level that the audit's rows lack counts as unaudited only if at most this share of
# those rows have a level of their own. With more, the audit has learnt what rare levels are like.
MOST_SINGLETON_SHARE = 0.01


class KnownRows(NamedTuple):
    """The rows that define what is ordinary, and how they relate to the model's training rows."""

    #: A sample, from which distances are learnt. Rows with a held-out prediction come first.
    X: Table
    #: The position of each sampled row's class, or -1 if the model lacks that class.
    labels: np.ndarray
    #: All distinct rows that are in scope, from which odd cells are learnt. None if the sample
    #: holds them all.
    all_rows: Table
    #: How often each distinct row that is in scope occurred.
    counts: np.ndarray
    #: Whether the model was trained on the rows that have a held-out prediction.
    were_seen: bool
    #: Whether the model's training rows are among these rows.
    is_complete: bool
    #: Whether the model may have had other training rows too. Even if a frozen model has seen the
    #: given rows, they may be only a part of its own.
    may_know_more: bool


class EncodedRows(NamedTuple):
    """Some rows, in the forms by which the audit and novelty judge them."""

    #: The input of the model's last step.
    features: Table
    #: The numbers, category codes and texts of the table that the encoder reads.
    cells: Cells
    #: Shape (row, dimension).
    points: np.ndarray
    #: Shape (vocabulary, row): the shares of known words, with NaN for a row without words.
    known: np.ndarray
    #: Shape (row, column): the odd cells. The columns are those of `RowEncoder.positions`.
    is_odd: np.ndarray

    def take(self, rows: np.ndarray) -> "EncodedRows":
        """Return some of the rows. Their `cells` are without texts."""
        return EncodedRows(
            take_rows(self.features, rows),
            self.cells.take(rows),
            self.points[rows],
            self.known[:, rows],
            self.is_odd[rows],
        )


@stored
@dataclass
class UnauditedCells:
    """Rare kinds of cell that occur among the known rows, but in none of the audit's rows.

    The model may have learnt what such a cell means, while the audit's labels say nothing of it.
    So the audit does not dispute the model's class for a row that has one.
    """

    #: For each numeric column, the limits beyond which a number is unaudited. They may be infinite.
    low: np.ndarray
    high: np.ndarray
    #: For each numeric and then each categorical column, whether a gap is unaudited.
    gaps: np.ndarray
    #: For each categorical column, the codes of the unaudited levels.
    levels: list[np.ndarray]

    def are_in(self, cells: Cells) -> np.ndarray:
        """Tell for each row whether it has an unaudited cell."""
        has_any = ((cells.numbers < self.low) | (cells.numbers > self.high)).any(axis=1)
        has_any |= (find_gaps(cells) & self.gaps).any(axis=1)
        for codes, levels in zip(cells.codes.T, self.levels, strict=True):
            has_any |= np.isin(codes, levels)
        return np.asarray(has_any)


@stored
@dataclass
class RowEncoder:
    """A fitted encoder, which gives rows their points, shares of known words and odd cells."""

    #: Which table is read: the user's "rows", the last step's "features", or "nowhere" for none.
    place: str
    #: The kind of each column of that table, and the cells that are ordinary in it.
    profile: ColumnProfile
    points: PointEncoder
    #: One for each source of text, and a last one for the bag if there is one.
    vocabularies: list[Vocabulary]
    unaudited: UnauditedCells | None = None

    def preprocess(self, steps: list[Estimator], X: Table) -> tuple[Table, np.ndarray | None]:
        """Run the model's preprocessing `steps`, and return the last step's features.

        If the first step is a plain vectorizer, the same pass of its tokenizer also gives the
        shares of known words, which are returned for `encode`. Otherwise they are None.
        """
        if steps and len(self.vocabularies) == 1 and self.vocabularies[0].belongs_to(steps[0]):
            counts, shares = self.vocabularies[0].vectorize(X)
            return transform(steps[1:], counts), shares[None]
        return transform(steps, X), None

    def encode(
        self, X: Table, features: Table, guesses: np.ndarray, known: np.ndarray | None = None
    ) -> EncodedRows:
        """Encode the rows `X`, for which `preprocess` gave `features` and `known`.

        The model's `guesses` are needed because some classes get wider limits for their numbers.
        """
        table = _table_at(self.place, X, features)
        cells = self.profile.read(table)
        if known is None:
            known = np.empty((len(self.vocabularies), len(cells.codes)))
            for shares, vocabulary in zip(known, self.vocabularies, strict=True):
                shares[:] = vocabulary.known_shares(table if vocabulary.is_bag else X)
        odd_texts = list(map(Vocabulary.is_odd, self.vocabularies, known))

        def encode_block(rows: range) -> list[np.ndarray]:
            part = slice(rows.start, rows.stop)
            block = cells.take(part)
            return [self.points(block), self.profile.odd_cells(block, guesses[part])]

        width = 2 * len(self.points.weights)
        points, is_odd = map_blocks(encode_block, range(len(cells.codes)), values_per_row=width)
        if odd_texts:
            is_odd = np.column_stack([is_odd, *odd_texts])
        return EncodedRows(features, cells, points, known, is_odd)

    def positions(self) -> list[Any]:
        """Return, for each column of `EncodedRows.is_odd`, its position in the table.

        Numbers come first, then categories, and then vocabularies. The position is None for a
        vocabulary whose words are not those of one column.
        """
        schema = self.profile.schema
        return [*schema.numeric, *schema.categorical, *(each.column for each in self.vocabularies)]

    def is_unaudited(self, encoded: EncodedRows, rows: np.ndarray) -> np.ndarray:
        """Tell which of these rows have a cell that the model may know, and the audit never met."""
        cells, is_odd = encoded.cells.take(rows), encoded.is_odd[rows]
        has_any = is_odd.any(axis=1) & self.profile.may_be_known(cells, is_odd)
        if self.unaudited is not None:
            has_any = has_any | self.unaudited.are_in(cells)
        return np.asarray(has_any)

    def reads_words(self, X: Table, features: Table) -> bool:
        """Tell whether rows like these are texts and nothing else, or counts of their words."""
        if self.vocabularies and not len(self.points.weights):
            return True
        schema = self.profile.bag or self.profile.schema
        return holds_counts(schema, _table_at(self.place, X, features))

    def kinds(self) -> dict[Any, str]:
        """Return how each column is read, by name or position. It becomes `AuditReport.columns`."""
        schema, bag = self.profile.schema, self.profile.bag
        if self.place != "rows":
            return {"the last step's features": "numbers"} if len(self.points.weights) else {}
        kinds = np.full(schema.n_columns, "nothing", dtype=object)
        if bag is not None:
            kinds[bag.numeric] = "mostly zero"
        kinds[schema.numeric] = "numbers"
        kinds[schema.temporal] = "times"
        kinds[schema.categorical] = "categories"
        kinds[schema.text] = "text"
        return dict(zip(schema.names or range(len(kinds)), kinds.tolist(), strict=True))


def fit_encoder(
    model: Estimator, known: KnownRows, features: Table, proba: np.ndarray
) -> tuple[RowEncoder, EncodedRows]:
    """Fit an encoder on the known rows. Return it with the sample `known.X`, encoded as if new.

    `features` holds the last step's input for the sample. `proba` holds the model's held-out
    (row, class) probabilities for the sample's first rows.
    """
    # 1. Leave out the rows that are out of scope, and decide which table to read. `table` is that
    # of the sample, and `full_table` that of all rows.
    rows = np.flatnonzero(known.labels >= 0)
    X, X_features = known.X, features
    if len(rows) < len(known.labels):
        X, X_features = take_rows(X, rows), take_rows(features, rows)
    all_rows = X if known.all_rows is None else known.all_rows
    vectorizers = _find_vectorizers(model, X)
    place = _choose_place(model, X, X_features, has_words=bool(vectorizers))
    table = full_table = _table_at(place, X, X_features)
    if all_rows is not X:
        all_features = transform(unwrap(model)[0], all_rows) if place == "features" else None
        full_table = _table_at(place, all_rows, all_features)

    # 2. Find what is ordinary in each column, with what the model's steps declare about them.
    declared: dict[str, Any] = {}
    if place == "rows":
        declared = {
            "text": [column for column in vectorizers if column is not None],
            "ignored": _unread_columns(model, X),
            "levels": _declared_levels(model, X, known.is_complete),
            "marker": missing_marker(model),
        }
    survey = survey_table(
        full_table, is_complete=known.is_complete, counts=known.counts, **declared
    )
    profile = survey.profile
    cells = profile.read(table)
    profile.may_know_more = known.may_know_more
    if not known.is_complete:  # The model knows more of a rare class than these rows show.
        labels, n_classes = known.labels[rows], proba.shape[1]
        for each in (profile, survey.left_out):
            each.class_fences = fences_by_class(each, cells.numbers, labels, n_classes)

    # 3. Fit a vocabulary for each source of text, with its vectorizer if any, and one for the bag.
    text_columns = profile.schema.text.tolist() if place == "rows" else []
    readers = dict.fromkeys(text_columns) | vectorizers
    word_fits = [
        fit_vocabulary(X, all_rows, reader, column, known.were_seen)
        for column, reader in readers.items()
    ]
    if profile.bag is not None:
        word_fits.append(fit_vocabulary(table, full_table, profile.bag, None, known.were_seen))
    vocabularies = [vocabulary for vocabulary, _ in word_fits]
    shares_if_new = [shares for _, shares in word_fits]

    # 4. Fit the points, which favour the columns that explain the model's probabilities.
    audited_proba = proba[known.labels[: len(proba)] >= 0]
    points = fit_points(profile, cells, audited_proba, survey.ranges)
    unaudited = _find_unaudited(survey, cells.take(slice(len(audited_proba))))
    encoder = RowEncoder(place, profile, points, vocabularies, unaudited)

    # 5. Encode the sample. The rows that the encoder has learnt from get the known words and the
    # odd cells that they would have if each had been left out.
    encoded = encoder.encode(known.X, features, known.labels)
    encoded.known[:, rows] = np.reshape(shares_if_new, (len(vocabularies), len(rows)))
    odd_texts = map(Vocabulary.is_odd, vocabularies, shares_if_new)
    guesses = np.r_[proba.argmax(axis=1), known.labels[len(proba) :]][rows]
    encoded.is_odd[rows] = np.column_stack([survey.odd_if_new(cells, guesses), *odd_texts])
    return encoder, encoded


def _choose_place(model: Estimator, X: Table, features: Table, has_words: bool) -> str:
    """Decide which table the encoder reads; see `RowEncoder.place`."""
    # Lists of tokens can look like a table, but their vectorizer counts no columns.
    is_tokens = isinstance(X, list) and unwrap(model)[0] and not hasattr(model, "n_features_in_")
    if is_pairwise(model):
        return "nowhere"
    if is_table(X) and not is_tokens:
        return "rows"
    # A vectorizer's counts add nothing, since the words themselves are read.
    are_word_counts = has_words and sparse.issparse(features)
    if is_table(_table_at("features", X, features)) and not are_word_counts:
        return "features"
    return "nowhere"


def _table_at(place: str, X: Table, features: Table) -> Table:
    """Return the table that is read: the rows, the features (images flattened), or no columns."""
    if place == "nowhere":
        return np.empty((count_rows(X), 0))
    if place == "rows":
        return X
    is_image = isinstance(features, np.ndarray) and features.ndim > 2
    return features.reshape(len(features), -1) if is_image else features


def _find_unaudited(survey: Survey, audited: Cells) -> UnauditedCells | None:
    """Return the kinds of cell that the known rows have and the audit's rows lack, if any."""
    low, high = unreached_tails(survey.ranges, audited.numbers)
    assert survey.profile.had_gaps is not None
    gaps = survey.profile.had_gaps & ~find_gaps(audited).any(axis=0)
    levels = []
    for codes, names in zip(audited.codes.T, survey.profile.schema.levels, strict=True):
        counts = np.bincount(codes[codes >= 0], minlength=len(names))
        has_few_singletons = np.count_nonzero(counts == 1) <= MOST_SINGLETON_SHARE * len(codes)
        levels.append(np.flatnonzero((counts == 0) & has_few_singletons))
    has_any = np.isfinite([low, high]).any() or gaps.any() or any(map(len, levels))
    return UnauditedCells(low, high, gaps, levels) if has_any else None


# What the model's fitted steps declare about the user's columns.


def _find_vectorizers(model: Estimator, X: Table) -> dict[int | None, PathAndVectorizer]:
    """Return one of the model's text vectorizers for each column, by the column's position.

    The key is None for a vectorizer whose texts cannot be traced to a single column.
    """
    vectorizers: dict[int | None, PathAndVectorizer] = {}
    for path, step in innermost_steps(model):
        if isinstance(step, CountVectorizer | HashingVectorizer) and step.input == "content":
            columns = _columns_read(path, X).tolist() if is_table(X) else []
            column = columns[0] if len(columns) == 1 and hasattr(X, "shape") else None
            # One that reads words is preferred, since gibberish is made of known letters.
            if column not in vectorizers or vectorizers[column][1].analyzer != "word":
                vectorizers[column] = path, step
    return vectorizers


def _unread_columns(model: Estimator, X: Table) -> np.ndarray:
    """Return the positions of the columns that the model drops, and of those with stored scores."""
    # Only the steps that get the user's columns untransformed show which of those are read.
    direct_paths = (
        path
        for path, _ in innermost_steps(model)
        if not any(hasattr(step, "transform") for step in path)
    )
    read = np.concatenate([_columns_read(path, X) for path in direct_paths])
    preprocessing, last = unwrap(model)
    scores = np.arange(0) if preprocessing else score_columns(last, X)
    return np.union1d(np.setdiff1d(range(count_columns(X)), read), scores)


def _declared_levels(model: Estimator, X: Table, is_complete: bool) -> dict[int, np.ndarray]:
    """Return, by position, the levels of the columns that the model takes for categories.

    They come from three sources, of which a later one overrides an earlier: categorical dtypes, a
    booster's native categories, and scikit-learn's encoders. Dtypes count only if `X` lacks some of
    the model's training rows, since the model may then know any level that a dtype lists.
    """
    table = as_table(X)
    preprocessing, last = unwrap(model)
    levels = {} if is_complete else listed_levels(table)
    if not preprocessing:
        levels |= dict(zip(levels, native_levels(last), strict=False))
        levels = {int(column): np.empty(0) for column in native_categories(last)} | levels
    for path, step in innermost_steps(model):
        if not isinstance(step, OneHotEncoder | OrdinalEncoder | TargetEncoder):
            continue
        columns = _columns_read(path, X).tolist()
        for column, categories in zip(columns, step.categories_, strict=False):
            # Steps in front may have made other columns, or other values, of the user's. So the
            # encoder's levels are taken only if they cover most of the column's distinct values.
            values = set(map(to_text, factorize(column_at(table, column))[0]))
            if 2 * len(values.intersection(map(to_text, categories))) > len(values):
                levels[column] = categories
    return levels


def _columns_read(path: StepPath, X: Table) -> np.ndarray:
    """Return the positions of the columns of `X` that the first element of a path passes on."""
    positions = np.arange(count_columns(X))
    if not path or hasattr(path[0], "transform") or isinstance(path[0], slice):
        return positions  # A slice's ends may be names; all columns are a safe guess.
    names = column_names(X) or []
    keys = np.atleast_1d(path[0]).tolist()
    return positions[[names.index(key) if isinstance(key, str) else key for key in keys]]
