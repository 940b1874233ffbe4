"""The pipeline behind the default model.

The encoder that lets the default model's forest read any table.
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
    fit_label_scores,
    fit_rescaling,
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
from sklearn_wuq._utils.values import count_from, map_cells, to_number, to_text

# With more indicators than this, a forest seldom draws the one that it needs.
MOST_INDICATORS = 64
# Indicators alone serve this many levels, however rare or ordered they are.
FEW_LEVELS = 10
# Words and character triples are hashed, which bounds the size of a stored model.
N_HASHES = 2**15


def default_model(n_jobs: int | None) -> Pipeline:
    """Return the unfitted pipeline that `estimator=None` stands for."""
    return Pipeline([("encode", TableEncoder()), ("forest", RandomForestClassifier(n_jobs=n_jobs))])


def default_params(params: dict[str, Any]) -> dict[str, Any]:
    """Name the fit parameters for that pipeline, which is fitted with metadata routing off."""
    shared = (name for name in ("sample_weight", "groups") if params.get(name) is not None)
    return params | {f"encode__{name}": params[name] for name in shared}


@stored
class TableEncoder(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Turn a table into float32 features for trees.

    Numbers and times stay numbers, with NaN for missing ones, and sparse rows stay sparse. A
    category gets an indicator for each level; an unseen level sets none. Categories with many
    levels, and text, are target encoded. `fit_transform` cross-fits that, so no row's features
    depend on its own label, or on those of its group.

    Parameters
    ----------
    random_state : int, RandomState instance or None, default=None
        Seeds the target encoding.
    """

    def __init__(self, random_state: Seed = None) -> None:
        self.random_state = random_state

    def fit(
        self, X: Table, y: Labels, sample_weight: ArrayLike | None = None, groups: Any = None
    ) -> Self:
        self.fit_transform(X, y, sample_weight, groups)
        return self

    def fit_transform(
        self, X: Table, y: Labels, sample_weight: ArrayLike | None = None, groups: Any = None
    ) -> Any:
        X = self._check_input(X, reset=True)
        weights = check_weights(sample_weight, X.shape[0])
        self.schema_ = fit_schema(X)
        check_markers(self.schema_)
        cells = self._read(X)
        self._plan_columns(X, cells)
        is_time = np.isin(self.schema_.numeric, self.schema_.temporal)
        self.origins_ = find_origins(cells.numbers, is_time)
        numbers = self._gather_numbers(X, cells)
        self.rescaling_ = fit_rescaling(numbers)
        self.coefficients_: list[np.ndarray] = []
        scores: list[np.ndarray] = []
        if wide := self._wide_features(X, cells):
            rng = check_random_state(self.random_state)
            clusters = np.arange(len(weights)) if groups is None else groups
            fits = fit_label_scores(wide, np.ravel(y), weights, clusters, rng)
            self.coefficients_, scores = map(list, zip(*fits, strict=True))
        return self._assemble(numbers, cells.codes, scores)

    def transform(self, X: Table) -> Any:
        check_is_fitted(self, "coefficients_")
        X = self._check_input(X, reset=False)
        cells = self._read(X)
        pairs = zip(self._wide_features(X, cells), self.coefficients_, strict=True)
        scores = [features @ coefficients for features, coefficients in pairs]
        return self._assemble(self._gather_numbers(X, cells), cells.codes, scores)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        # Once fitted with no column to target encode, it has learnt nothing from the labels.
        tags.target_tags.required = bool(getattr(self, "coefficients_", True))
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _check_input(self, X: Table, *, reset: bool) -> Any:
        """Return a frame as it is, and anything else as an array or a CSR matrix."""
        if reset and is_texts(X):
            raise ValueError(
                "The default model reads tables, not raw text. Wrap a pipeline instead, such as "
                "UncertaintyClassifier(make_pipeline(TfidfVectorizer(), LogisticRegression()))."
            )
        if as_frame(X) is None or not all(X.shape):
            X = as_table(X) if as_frame(X) is None else np.empty(X.shape)
            if not (isinstance(X, np.ndarray) and X.ndim == 2 and X.size and X.dtype.kind != "c"):
                X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
        # scikit-learn's check takes longer than encoding a row does.
        if reset or X.shape[1] != self.n_features_in_ or column_names(X) != self.schema_.names:
            validate_data(self, X, reset=reset, skip_check_array=True)
        return X

    def _read(self, X: Table) -> Cells:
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
        schema, table, n_rows = self.schema_, as_table(X), len(cells.codes)
        # Tables by level have two more entries at the end, which UNSEEN and MISSING index.
        self.indicators_, self.level_numbers_ = [], []
        self.scored_, self.character_columns_ = [], []
        self.n_indicators_ = 0
        for place, position in enumerate(schema.categorical.tolist()):
            levels = schema.levels[place]
            counts = np.bincount(cells.codes[:, place] % (len(levels) + 2), None, len(levels) + 2)
            recurs = len(levels) <= FEW_LEVELS or counts[UNSEEN] + np.sum(counts == 1) <= n_rows / 2
            is_wide = len(levels) > MOST_INDICATORS or not recurs
            if is_wide and not is_categorical(table, position):
                check_text(schema.name(position), levels, recurs=recurs)
            has_own = counts > (max(1, n_rows / MOST_INDICATORS) if is_wide else 0)
            has_own[UNSEEN] = False
            self.indicators_.append(
                np.where(has_own, self.n_indicators_ + has_own.cumsum() - 1, -1)
            )
            self.n_indicators_ += int(has_own.sum())
            if is_wide:
                self.scored_.append(place)
            if not recurs:  # Only their spelling says anything about values that never recur.
                self.character_columns_.append(position)
            # Ages held as text have an order, which so many indicators would hide.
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

    def _gather_numbers(self, X: Table, cells: Cells) -> Any:
        values: Any = cells.numbers
        if self.origins_:
            values = (values.toarray() if sparse.issparse(values) else values).astype(np.float64)
        for place, origin in self.origins_:
            column = column_at(as_table(X), self.schema_.numeric[place])
            values[:, place] = map_cells(partial(count_from, origin), column, np.float64)
        ordered = [numbers[cells.codes[:, place]] for place, numbers in self.level_numbers_]
        return np.column_stack([values, *ordered]) if ordered else values

    def _wide_features(self, X: Table, cells: Cells) -> list[Any]:
        """Return a sparse matrix for each column that is target encoded."""
        wide = [self.words_.transform(texts) for texts in cells.texts]
        for position in self.character_columns_:
            column = column_at(as_table(X), position)
            wide.append(self.triples_.transform(map_cells(to_text, column, object)))
        for place in self.scored_:
            codes, width = cells.codes[:, place], len(self.indicators_[place])
            entries = (codes != UNSEEN).astype(np.float64), codes % width, np.arange(len(codes) + 1)
            wide.append(sparse.csr_matrix(entries, shape=(len(codes), width)))
        return wide

    def _assemble(self, numbers: Any, codes: np.ndarray, scores: list[np.ndarray]) -> Any:
        numbers = self.rescaling_.apply(numbers)
        if not self.indicators_ and not scores:
            return numbers
        # The last column takes the rows that have no indicator. It is dropped.
        indicators = np.zeros((len(codes), self.n_indicators_ + 1), dtype=np.float32)
        rows = np.arange(len(codes))
        for column, places in zip(codes.T, self.indicators_, strict=True):
            indicators[rows, places[column]] = 1
        return np.hstack([numbers, indicators[:, :-1], *scores], dtype=np.float32)
