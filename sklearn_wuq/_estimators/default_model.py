"""The default model: a random forest behind an encoder that reads any table.

`TableEncoder` chooses the features of each column by what the column holds:

    numbers and times                 the number, shifted and scaled to suit float32
    up to 64 categories               one-hot encoding
    more categories                   target encoding, and an indicator for each common level
    values that hardly ever recur     the same, and target encoding of hashed character trigrams
    sentences                         target encoding of hashed words

Target encoding is cross-fitted ridge regression. It is in `default_columns.py`, with the rescaling
and with the checks that refuse a column which would be misread.
"""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_wuq._estimators.default_columns import (
    check_finite,
    check_markers,
    check_text,
    find_origins,
    fit_rescaling,
    fit_target_encodings,
)
from sklearn_wuq._utils.containers import (
    as_frame,
    as_table,
    check_weights,
    column_at,
    column_names,
    is_categorical,
    is_texts,
)
from sklearn_wuq._utils.schema import UNSEEN, Cells, fit_schema
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Labels, Seed, Table
from sklearn_wuq._utils.values import map_cells, number_minus, to_number, to_text

# The most levels that a column may have and still be one-hot encoded in full. A forest tries few
# features at each split, so among more indicators it seldom draws the one that it needs.
MOST_INDICATORS = 64
# Up to this many levels, indicators are a column's only features, even if the levels are rare or
# are numbers with an order: a few splits can separate any of them.
FEW_LEVELS = 10
# The number of features that words and character trigrams are hashed into. Hashing needs no
# vocabulary, so this bounds the size of a stored model at 128 kB for each column and score.
N_HASHES = 2**15


@stored
class TableEncoder(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Encode a table of numbers, times, categories and text as float32 features for trees.

    Numbers and times stay numbers, with NaN for missing ones, and sparse rows stay sparse. A
    categorical column gets an indicator for each level, and an unseen level sets none of them.
    Columns with many levels, and text, are target encoded. `fit_transform` cross-fits that, so no
    row's features depend on its own label, or on those of its group.

    Below, a column's *position* is its index in X, and its *place* is its index among the columns
    of its kind. A table by level has two more entries at its end, which the codes `UNSEEN` (-2) and
    `MISSING` (-1) index.

    Parameters
    ----------
    random_state : int, RandomState instance or None, default=None
        Seeds the target encoding.

    Attributes
    ----------
    schema_ : Schema
        Which columns are numeric, categorical and text, with the levels of the categorical ones.
    origins_ : list of (int, int)
        The place of each numeric column that float64 would blur, and the origin to count it from.
    level_numbers_ : list of (int, ndarray)
        The place of each categorical column whose levels are mostly numbers, and a table by level
        of those numbers. Each gives one more numeric feature.
    rescaling_ : Rescaling
        The shifts and factors of the numeric features.
    indicators_ : list of ndarray
        For each categorical column, a table by level of the level's indicator, or -1 for none.
    n_indicators_ : int
        The number of indicators of all columns together.
    scored_ : list of int
        The places of the categorical columns whose levels are target encoded.
    character_columns_ : list of int
        The positions of the categorical columns whose character trigrams are target encoded.
    words_, triples_ : HashingVectorizer
        They hash the words of a text, and the character trigrams of a value.
    coefficients_ : list of ndarray
        For each target encoding, the (sparse feature, score) coefficients of its ridge regression.
    """

    def __init__(self, random_state: Seed = None) -> None:
        self.random_state = random_state

    def fit(
        self, X: Table, y: Labels, sample_weight: ArrayLike | None = None, groups: Any = None
    ) -> Self:
        """Learn the encoding of each column."""
        self.fit_transform(X, y, sample_weight, groups)
        return self

    def fit_transform(
        self, X: Table, y: Labels, sample_weight: ArrayLike | None = None, groups: Any = None
    ) -> Table:
        """Learn the encoding, and return the rows' features with cross-fitted target encodings."""
        # 1. Find the kind of each column, and choose its features.
        X = self._check_input(X, reset=True)
        weights = check_weights(sample_weight, X.shape[0])
        self.schema_ = fit_schema(X)
        check_markers(self.schema_)
        cells = self._read(X)
        self._plan_columns(X, cells)

        # 2. Learn how to bring the numbers into the range that trees can resolve.
        is_time = np.isin(self.schema_.numeric, self.schema_.temporal)
        self.origins_ = find_origins(cells.numbers, is_time)
        numbers = self._numeric_features(X, cells)
        self.rescaling_ = fit_rescaling(numbers)

        # 3. Fit the target encodings, which also gives these rows' out-of-fold scores.
        self.coefficients_: list[np.ndarray] = []
        scores: list[np.ndarray] = []
        sparse_features = self._features_to_target_encode(X, cells)
        if sparse_features:
            rng = check_random_state(self.random_state)
            clusters = np.arange(len(weights)) if groups is None else groups
            fits = fit_target_encodings(sparse_features, np.ravel(y), weights, clusters, rng)
            self.coefficients_, scores = map(list, zip(*fits, strict=True))
        return self._assemble(numbers, cells.codes, scores)

    def transform(self, X: Table) -> Table:
        """Return the (row, feature) matrix of new rows: numbers, indicators, and then scores."""
        check_is_fitted(self, "coefficients_")
        X = self._check_input(X, reset=False)
        cells = self._read(X)
        pairs = zip(self._features_to_target_encode(X, cells), self.coefficients_, strict=True)
        scores = [features @ coefficients for features, coefficients in pairs]
        return self._assemble(self._numeric_features(X, cells), cells.codes, scores)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        # Once fitted with no column to target encode, it has learnt nothing from the labels. The
        # audit reads this tag, and may then use the forest's out-of-bag predictions.
        tags.target_tags.required = bool(getattr(self, "coefficients_", True))
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _check_input(self, X: Table, *, reset: bool) -> Table:
        """Check `X`, and return a frame as it is, and anything else as an array or a CSR matrix."""
        if reset and is_texts(X):
            raise ValueError(
                "The default model reads tables, not raw text. Wrap a pipeline instead, such as "
                "UncertaintyClassifier(make_pipeline(TfidfVectorizer(), LogisticRegression()))."
            )
        if as_frame(X) is None or not all(X.shape):
            # An empty frame becomes an empty array, which `check_array` refuses in the usual words.
            X = as_table(X) if as_frame(X) is None else np.empty(X.shape)
            if not (isinstance(X, np.ndarray) and X.ndim == 2 and X.size and X.dtype.kind != "c"):
                X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
        # scikit-learn's check of the columns takes longer than encoding a row does, so it is
        # skipped if they are plainly the same as in `fit`.
        if reset or X.shape[1] != self.n_features_in_ or column_names(X) != self.schema_.names:
            validate_data(self, X, reset=reset, skip_check_array=True)
        return X

    def _read(self, X: Table) -> Cells:
        """Return the cells of `X` by kind of column. A numeric matrix is not copied."""
        schema = self.schema_
        is_numeric = sparse.issparse(X) or (isinstance(X, np.ndarray) and X.dtype.kind in "biuf")
        if is_numeric and len(schema.numeric) == schema.n_columns:
            cells = Cells(X, np.empty((X.shape[0], 0), dtype=np.intp), [])
        else:
            cells = schema.read(X, strict=True)
        check_finite(schema, cells.numbers)
        return cells

    def _plan_columns(self, X: Table, cells: Cells) -> None:
        """Decide which features each categorical and text column gives."""
        schema = self.schema_
        table = as_table(X)
        n_rows = len(cells.codes)
        self.indicators_, self.level_numbers_ = [], []
        self.scored_, self.character_columns_ = [], []
        self.n_indicators_ = 0
        for place, position in enumerate(schema.categorical.tolist()):
            # Count the rows of each level. The values recur unless most rows have one of their own.
            levels = schema.levels[place]
            n_codes = len(levels) + 2
            counts = np.bincount(cells.codes[:, place] % n_codes, minlength=n_codes)
            n_singletons = counts[UNSEEN] + np.sum(counts == 1)
            recurs = len(levels) <= FEW_LEVELS or n_singletons <= n_rows / 2
            is_wide = len(levels) > MOST_INDICATORS or not recurs
            if is_wide and not is_categorical(table, position):
                check_text(schema.name(position), levels, recurs=recurs)

            # Every level gets an indicator, but in a wide column only the common ones do.
            has_indicator = counts > (max(1, n_rows / MOST_INDICATORS) if is_wide else 0)
            has_indicator[UNSEEN] = False
            self.indicators_.append(
                np.where(has_indicator, self.n_indicators_ + has_indicator.cumsum() - 1, -1)
            )
            self.n_indicators_ += int(has_indicator.sum())

            # A wide column is target encoded. If its values never recur, only their spelling can
            # say anything about a new one.
            if is_wide:
                self.scored_.append(place)
            if not recurs:
                self.character_columns_.append(position)

            # Numbers held as text, such as ages, have an order that many indicators would hide.
            numbers = np.array([*map(to_number, levels), np.nan, np.nan])
            numbers[np.isinf(numbers)] = np.nan
            if np.count_nonzero(~np.isnan(numbers)) > max(FEW_LEVELS, len(levels) / 2):
                self.level_numbers_.append((place, numbers))

        for position, texts in zip(schema.text.tolist(), cells.texts, strict=True):
            check_text(schema.name(position), texts, recurs=False)
        self.words_ = HashingVectorizer(n_features=N_HASHES, token_pattern=r"\w+")
        self.triples_ = HashingVectorizer(
            n_features=N_HASHES, analyzer="char_wb", ngram_range=(3, 3)
        )

    def _numeric_features(self, X: Table, cells: Cells) -> Table:
        """Return the (row, feature) numbers, before rescaling.

        They are the numeric columns, followed by the categorical ones whose levels are numbers. A
        column that has an origin is read from `X` again, to keep the digits that `cells` has lost.
        """
        values: Table = cells.numbers
        if self.origins_:
            values = (values.toarray() if sparse.issparse(values) else values).astype(np.float64)
        for place, origin in self.origins_:
            column = column_at(as_table(X), self.schema_.numeric[place])
            values[:, place] = map_cells(partial(number_minus, origin), column, np.float64)
        ordered = [numbers[cells.codes[:, place]] for place, numbers in self.level_numbers_]
        return np.column_stack([values, *ordered]) if ordered else values

    def _features_to_target_encode(self, X: Table, cells: Cells) -> list[Table]:
        """Return a sparse (row, feature) matrix for each target encoding.

        They hold the hashed words of each text column, the hashed trigrams of each column in
        `character_columns_`, and the one-hot levels of each column in `scored_`, in that order.
        """
        matrices = [self.words_.transform(texts) for texts in cells.texts]
        for position in self.character_columns_:
            column = column_at(as_table(X), position)
            matrices.append(self.triples_.transform(map_cells(to_text, column, object)))
        for place in self.scored_:
            codes = cells.codes[:, place]
            n_codes = len(self.indicators_[place])
            # Each row has one entry, which is 0 for an unseen level.
            values = (codes != UNSEEN).astype(np.float64)
            entries = values, codes % n_codes, np.arange(len(codes) + 1)
            matrices.append(sparse.csr_matrix(entries, shape=(len(codes), n_codes)))
        return matrices

    def _assemble(self, numbers: Table, codes: np.ndarray, scores: list[np.ndarray]) -> Table:
        """Join the rescaled numbers, the indicators of the (row, column) codes, and the scores."""
        numbers = self.rescaling_.apply(numbers)
        if not self.indicators_ and not scores:
            return numbers
        # A level without an indicator has the index -1, so it marks a spare column that is dropped.
        indicators = np.zeros((len(codes), self.n_indicators_ + 1), dtype=np.float32)
        rows = np.arange(len(codes))
        for column, indicator_by_level in zip(codes.T, self.indicators_, strict=True):
            indicators[rows, indicator_by_level[column]] = 1
        return np.hstack([numbers, indicators[:, :-1], *scores], dtype=np.float32)


def default_model(n_jobs: int | None) -> Pipeline:
    """Return the unfitted pipeline that `estimator=None` stands for."""
    return Pipeline([("encode", TableEncoder()), ("forest", RandomForestClassifier(n_jobs=n_jobs))])


def default_params(params: dict[str, Any]) -> dict[str, Any]:
    """Return the fit parameters with `sample_weight` and `groups` addressed to the encoder too.

    The default pipeline is fitted with metadata routing off, so they need the step's name.
    """
    shared = (name for name in ("sample_weight", "groups") if params.get(name) is not None)
    return params | {f"encode__{name}": params[name] for name in shared}
