"""The one splitter, for auditing, calibrating and cross-fitting.

Numbers for each row from a copy of the model that was fitted on other rows.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.model_selection import StratifiedKFold, check_cv
from sklearn.utils import get_tags
from sklearn.utils.parallel import Parallel, delayed

from sklearn_wuq._utils.boosters import as_codes, needs_codes
from sklearn_wuq._utils.cloning import unfitted_copy
from sklearn_wuq._utils.containers import take_params, take_rows
from sklearn_wuq._utils.hashing import hash_rows
from sklearn_wuq._utils.labels import check_groups, check_labels
from sklearn_wuq._utils.lazy import lazy
from sklearn_wuq._utils.nesting import (
    classes_of,
    contains_frozen,
)
from sklearn_wuq._utils.routing import route, row_weights
from sklearn_wuq._utils.typing import Estimator, Labels, Table

Split = tuple[np.ndarray, np.ndarray]
# scikit-learn's default.
N_FOLDS = 5

#: Takes a fitted copy, some rows and their labels, and gives a row of numbers for each.
Predict = Callable[[Any, Any, np.ndarray], np.ndarray]


@dataclass
class Sample:
    """The rows given to `fit`, with everything that has to be cut along with them."""

    X: Table
    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None
    rng: np.random.RandomState
    #: The fit parameters as the user named them.
    params: dict[str, Any] = field(default_factory=dict)
    #: Whether X holds kernel values or distances between its own rows.
    is_pairwise: bool = False
    #: If each entry is one class's votes for a row: their number, and the position of that row.
    votes: np.ndarray | None = None
    voted_rows: np.ndarray | None = None

    @classmethod
    def checked(
        cls,
        model: Estimator,
        X: Table,
        y: Labels,
        params: dict[str, Any],
        rng: np.random.RandomState,
    ) -> "Sample":
        """Validate what a user has passed for fitting `model`."""
        y = check_labels(X, y)
        weights = row_weights(len(y), params, route(model, params))
        # A frozen model needs the columns of its own training rows, whichever rows it is given.
        learns_pairs = is_pairwise(model) and not contains_frozen(model)
        is_square = learns_pairs and np.shape(X) == (len(y), len(y))
        return cls(X, y, weights, check_groups(params.get("groups"), y), rng, params, is_square)

    @lazy
    def repeats(self) -> np.ndarray:
        """A number from 0 up for each row, in order of first occurrence, shared by equal rows."""
        _, first, kind = np.unique(hash_rows(self.X, 0), return_index=True, return_inverse=True)
        return first.argsort().argsort()[kind]

    @lazy
    def units(self) -> np.ndarray:
        """A rising number for each entry, shared by the labels of one row.

        Equal rows are one row with several labels, unless `groups` says how rows belong together.
        """
        if self.voted_rows is not None:
            return self.voted_rows
        return self.repeats if self.groups is None else np.arange(len(self.y))

    @lazy
    def clusters(self) -> np.ndarray:
        """A number from 0 up for each row, shared by the rows that no split may part.

        They are the user's groups. Without groups they are the repeats of a row, so that a
        held-out row is new to the model, unless too few distinct rows would be left to learn from.
        """
        if self.groups is not None:
            return np.unique(self.groups, return_inverse=True)[1]
        labels, n_kinds = np.unique(self.y, return_inverse=True)[1], self.repeats.max(initial=0) + 1
        n_distinct = np.bincount(np.unique(labels * n_kinds + self.repeats) // n_kinds)
        can_split = np.count_nonzero(n_distinct >= N_FOLDS) > 1
        return self.repeats if can_split else np.arange(len(self.y))

    def folds(self, cv: Any, *, shuffle: bool = False) -> list[Split]:
        """Return a splitter's own splits or, for a number, stratified folds of whole clusters."""
        if cv is not None and not isinstance(cv, int | np.integer):
            return list(check_cv(cv, self.y, classifier=True).split(self.X, self.y, self.groups))
        n_folds, strata = N_FOLDS if cv is None else cv, self._strata()
        if not 2 <= n_folds <= len(strata):
            raise ValueError(
                f"cv={n_folds} folds cannot be cut from n_samples={len(strata)} rows or groups."
            )
        is_plain = len(strata) == len(self.y) and np.bincount(strata).min() >= n_folds
        if is_plain and not shuffle:
            return list(StratifiedKFold(n_folds).split(self.y, self.y))
        # Dealing the clusters out in order of class spreads each class over the folds.
        ties = self.rng.permutation(len(strata)) if shuffle else np.arange(len(strata))
        fold = (np.lexsort([ties, strata]).argsort() % n_folds)[self.clusters]
        return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(n_folds)]

    def hold_out(self, share: float, *, shuffle: bool = True, stratify: bool = True) -> Split:
        """Return rows to fit on, and a `share` of the clusters to hold out: the last, or at random.

        Stratifying ties the classes of the held rows to those of the others, so that they are no
        longer an independent sample.
        """
        strata = self._strata() * (stratify and shuffle)
        last_rows = np.zeros_like(strata)
        np.maximum.at(last_rows, self.clusters, np.arange(len(self.y)))
        held = np.zeros(len(strata), dtype=bool)
        for stratum in np.unique(strata):
            if shuffle:
                clusters = self.rng.permutation(np.flatnonzero(strata == stratum))
            else:
                clusters = last_rows.argsort()[::-1]
            # Rounding at random gives every cluster the same chance, however rare its class.
            rounding = self.rng.uniform() if shuffle else 0.5
            held[clusters[: int(share * len(clusters) + rounding)]] = True
        if held.all() or not held.any():
            raise ValueError(
                f"n_samples={len(strata)} rows or groups are too few to hold some out. Give more."
            )
        return np.flatnonzero(~held[self.clusters]), np.flatnonzero(held[self.clusters])

    def fit(self, model: Estimator, rows: np.ndarray | None = None) -> Any:
        """Fit an unfitted copy in place, on some of the rows or on all, and return it."""
        X, y, params = self.X, self.y, route(model, self.params)
        if rows is not None:
            X, y, params = self.take(rows, rows), y[rows], take_params(params, len(y), rows)
        if needs_codes(model):
            classes, y = np.unique(y, return_inverse=True)
            for name in [name for name in params if name.endswith("eval_set") and params[name]]:
                params[name] = [as_codes(classes, *pair) for pair in params[name]]
        model.fit(X, y, **params)
        return model

    def take(self, rows: np.ndarray, fitted_on: np.ndarray | None = None) -> Any:
        """Return some rows of X, as a model that was fitted on the rows `fitted_on` needs them."""
        is_all = len(rows) == len(self.y) and (rows == np.arange(len(rows))).all()
        X = self.X if is_all and isinstance(self.X, np.ndarray) else take_rows(self.X, rows)
        if not self.is_pairwise or fitted_on is None:
            return X
        return (X if sparse.issparse(X) else np.asarray(X))[:, fitted_on]

    def _strata(self) -> np.ndarray:
        """Return the rarest class in each cluster, as its rank among the classes."""
        _, labels, counts = np.unique(self.y, return_inverse=True, return_counts=True)
        strata = np.full(self.clusters.max() + 1, len(counts))
        np.minimum.at(strata, self.clusters, counts.argsort(kind="stable").argsort()[labels])
        return strata


def random_folds(
    clusters: np.ndarray, rng: np.random.RandomState, n_folds: int = N_FOLDS
) -> np.ndarray:
    """Deal whole clusters out to folds at random, and return each row's fold."""
    distinct, position = np.unique(clusters, return_inverse=True)
    return rng.permutation(len(distinct))[position] % n_folds


def is_pairwise(model: Estimator) -> bool:
    """Tell whether a model takes a precomputed kernel or distances."""
    return hasattr(model, "__sklearn_tags__") and get_tags(model).input_tags.pairwise


def fitted_classes(model: Estimator, y: np.ndarray | None) -> np.ndarray:
    """Return the label of each column of probabilities, after `Sample.fit` on the labels `y`."""
    if y is not None and needs_codes(model):
        return np.unique(y)
    return classes_of(model)


def out_of_fold(
    predict: Predict,
    model: Estimator,
    sample: Sample,
    folds: list[Split],
    n_jobs: int | None = None,
) -> np.ndarray:
    """Return each row's mean of `predict` over the folds that test it, or NaN if none does."""
    if not any(len(test) for _, test in folds):
        raise ValueError("cv tests no rows. Give a number of folds, or a splitter such as KFold.")
    with warnings.catch_warnings(record=True) as caught:
        results = Parallel(n_jobs=n_jobs)(
            delayed(_one_fold)(predict, model, sample, train, test) for train, test in folds
        )
    for each in {str(each.message): each for each in caught}.values():  # Every fold says the same.
        warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
    every_row = np.arange(len(sample.y))
    tested = np.concatenate([every_row[test] for _, test in folds])
    sums = np.zeros((len(every_row), results[0].shape[1]))
    np.add.at(sums, tested, np.concatenate(results))
    with np.errstate(invalid="ignore"):
        return sums / np.bincount(tested, minlength=len(every_row))[:, None]


def _one_fold(
    predict: Predict, model: Estimator, sample: Sample, train: np.ndarray, test: np.ndarray
) -> np.ndarray:
    fitted = sample.fit(unfitted_copy(model), train)
    return predict(fitted, sample.take(test, train), sample.y[test])
