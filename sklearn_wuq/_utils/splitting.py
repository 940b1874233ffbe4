"""Stratified, grouped cross-validation, and out-of-fold predictions.

`Sample` holds the rows given to `fit`. It is the one splitter behind auditing, calibrating and
cross-fitting, so that all of them keep related rows on one side of every split. Those are the rows
of one of the user's groups or, without groups, equal rows. `out_of_fold` predicts each row with a
copy of the model that was fitted without it.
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

from sklearn_wuq._utils.boosters import encode_eval_set, needs_integer_labels
from sklearn_wuq._utils.cloning import unfitted_copy
from sklearn_wuq._utils.containers import take_params, take_rows
from sklearn_wuq._utils.hashing import hash_rows
from sklearn_wuq._utils.labels import check_groups, check_labels
from sklearn_wuq._utils.lazy import lazy
from sklearn_wuq._utils.nesting import (
    classes_of,
    contains_frozen,
)
from sklearn_wuq._utils.routing import route_fit_params, row_weights
from sklearn_wuq._utils.typing import Estimator, Labels, Table

# The default number of folds, which is scikit-learn's.
N_FOLDS = 5

#: The positions of the rows to fit on, and of those to test on.
Split = tuple[np.ndarray, np.ndarray]
#: Takes a fitted copy, some test rows and their labels, and returns a (row, value) array.
FoldPredictor = Callable[[Estimator, Table, np.ndarray], np.ndarray]


@dataclass
class Sample:
    """The rows given to `fit`, with everything that has to be split along with them.

    If the user gave votes, each original row appears here once for each class that got any,
    weighted by their number. Such an appearance is called an *entry*. Without votes, entries and
    rows are the same.

    Three properties number the entries that belong together: `repeats` for equal rows, `units` for
    the labels of one row, and `clusters` for what a split must keep on one side.
    """

    X: Table
    y: np.ndarray
    #: The weight of each entry: ones, unless weights or votes were given.
    weights: np.ndarray
    #: The group of each entry, or None.
    groups: np.ndarray | None
    #: The generator from which random splits are drawn.
    rng: np.random.RandomState
    #: The fit parameters as the user named them.
    params: dict[str, Any] = field(default_factory=dict)
    #: Whether X holds kernel values or distances between its own rows, so that its columns have
    #: to be split too.
    is_pairwise: bool = False
    #: With votes: the number of votes in each entry, and the position of its original row.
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
        """Validate the labels, weights and groups for fitting `model`, and return the sample."""
        y = check_labels(X, y)
        weights = row_weights(len(y), params, route_fit_params(model, params))
        # A frozen model needs the columns of its own training rows, whichever rows it is given.
        learns_pairs = is_pairwise(model) and not contains_frozen(model)
        is_square = learns_pairs and np.shape(X) == (len(y), len(y))
        return cls(X, y, weights, check_groups(params.get("groups"), y), rng, params, is_square)

    @lazy
    def repeats(self) -> np.ndarray:
        """For each entry, the number of its distinct row, from 0 up in order of occurrence."""
        hashes = hash_rows(self.X, 0)
        _, first, distinct_row = np.unique(hashes, return_index=True, return_inverse=True)
        return first.argsort().argsort()[distinct_row]

    @lazy
    def units(self) -> np.ndarray:
        """For each entry, the number of the row that it is a label of, in order of occurrence.

        Equal rows count as one row with several labels, unless `groups` says how rows belong
        together.
        """
        if self.voted_rows is not None:
            return self.voted_rows
        return self.repeats if self.groups is None else np.arange(len(self.y))

    @lazy
    def clusters(self) -> np.ndarray:
        """For each entry, the number of its cluster, from 0 up. No split divides a cluster.

        The clusters are the user's groups. Without groups they are the sets of equal rows, so that
        a held-out row is new to the model. But unless two classes have `N_FOLDS` distinct rows
        each, too few would be left to learn from, and every entry is a cluster of its own.
        """
        if self.groups is not None:
            return np.unique(self.groups, return_inverse=True)[1]
        labels = np.unique(self.y, return_inverse=True)[1]
        n_distinct = self.repeats.max(initial=0) + 1
        pairs = np.unique(labels * n_distinct + self.repeats)  # Each of a label and a distinct row.
        distinct_per_class = np.bincount(pairs // n_distinct)
        can_split = np.count_nonzero(distinct_per_class >= N_FOLDS) > 1
        return self.repeats if can_split else np.arange(len(self.y))

    def folds(self, cv: Any, *, shuffle: bool = False) -> list[Split]:
        """Return the (train, test) positions for each fold of a cross-validation.

        If `cv` is a number of folds or None, the folds are stratified and keep clusters whole.
        Otherwise it is a splitter or a list of splits, which is used as it is.
        """
        if cv is not None and not isinstance(cv, int | np.integer):
            return list(check_cv(cv, self.y, classifier=True).split(self.X, self.y, self.groups))
        n_folds = N_FOLDS if cv is None else cv
        strata = self._strata()
        if not 2 <= n_folds <= len(strata):
            raise ValueError(
                f"cv={n_folds} folds cannot be cut from n_samples={len(strata)} rows or groups."
            )
        # With no clusters of several rows and no tiny class, the folds are scikit-learn's own.
        is_plain = len(strata) == len(self.y) and np.bincount(strata).min() >= n_folds
        if is_plain and not shuffle:
            return list(StratifiedKFold(n_folds).split(self.y, self.y))
        # Dealing the clusters out in order of class spreads each class over the folds.
        ties = self.rng.permutation(len(strata)) if shuffle else np.arange(len(strata))
        fold = (np.lexsort([ties, strata]).argsort() % n_folds)[self.clusters]
        return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(n_folds)]

    def hold_out(self, share: float, *, shuffle: bool = True, stratify: bool = True) -> Split:
        """Return the positions of rows to fit on, and of a `share` of the clusters to hold out.

        With `shuffle` the clusters are drawn at random, and with `stratify` too, from each class
        separately. Without `shuffle` they are those that end last, as suits rows in order of time.

        Stratifying ties the classes of the held-out rows to those of the others, so that they are
        no longer an independent sample.
        """
        strata = self._strata() * (stratify and shuffle)  # Otherwise all are in stratum 0.
        last_rows = np.zeros_like(strata)
        np.maximum.at(last_rows, self.clusters, np.arange(len(self.y)))
        is_held = np.zeros(len(strata), dtype=bool)
        for stratum in np.unique(strata):
            if shuffle:
                clusters = self.rng.permutation(np.flatnonzero(strata == stratum))
            else:
                clusters = last_rows.argsort()[::-1]
            # Rounding at random gives every cluster the same chance, however rare its class.
            rounding = self.rng.uniform() if shuffle else 0.5
            is_held[clusters[: int(share * len(clusters) + rounding)]] = True
        if is_held.all() or not is_held.any():
            raise ValueError(
                f"n_samples={len(strata)} rows or groups are too few to hold some out. Give more."
            )
        return np.flatnonzero(~is_held[self.clusters]), np.flatnonzero(is_held[self.clusters])

    def fit(self, model: Estimator, rows: np.ndarray | None = None) -> Estimator:
        """Fit an unfitted copy in place, on the entries at `rows` or on all, and return it.

        The fit parameters are routed to it and cut to those rows. XGBoost is given the labels as
        numbers from 0, so use `fitted_classes` to name its columns of probabilities.
        """
        X, y, params = self.X, self.y, route_fit_params(model, self.params)
        if rows is not None:
            X, y, params = self.take(rows, rows), y[rows], take_params(params, len(y), rows)
        if needs_integer_labels(model):
            classes, y = np.unique(y, return_inverse=True)
            for name in [name for name in params if name.endswith("eval_set") and params[name]]:
                params[name] = [encode_eval_set(classes, *pair) for pair in params[name]]
        model.fit(X, y, **params)
        return model

    def take(self, rows: np.ndarray, fitted_on: np.ndarray | None = None) -> Table:
        """Return some rows of X, as input for a model that was fitted on the rows `fitted_on`.

        `fitted_on` matters only for a precomputed kernel or distances, where it selects the
        columns.
        """
        is_all = len(rows) == len(self.y) and (rows == np.arange(len(rows))).all()
        X = self.X if is_all and isinstance(self.X, np.ndarray) else take_rows(self.X, rows)
        if not self.is_pairwise or fitted_on is None:
            return X
        return (X if sparse.issparse(X) else np.asarray(X))[:, fitted_on]

    def _strata(self) -> np.ndarray:
        """Return the stratum of each cluster: its rarest class, as a rank from 0 for the rarest."""
        _, labels, counts = np.unique(self.y, return_inverse=True, return_counts=True)
        strata = np.full(self.clusters.max() + 1, len(counts))
        np.minimum.at(strata, self.clusters, counts.argsort(kind="stable").argsort()[labels])
        return strata


def out_of_fold(
    predict: FoldPredictor,
    model: Estimator,
    sample: Sample,
    folds: list[Split],
    n_jobs: int | None = None,
) -> np.ndarray:
    """Fit a copy of `model` in each fold, and return `predict` of the test rows as (row, value).

    A row that several folds test gets the mean of their values, and one that none tests gets NaN.
    """
    if not any(len(test) for _, test in folds):
        raise ValueError("cv tests no rows. Give a number of folds, or a splitter such as KFold.")
    with warnings.catch_warnings(record=True) as caught:
        results = Parallel(n_jobs=n_jobs)(
            delayed(_fit_and_predict_fold)(predict, model, sample, train, test)
            for train, test in folds
        )
    # The folds tend to raise the same warnings, so each message is passed on once.
    for each in {str(each.message): each for each in caught}.values():
        warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)

    every_row = np.arange(len(sample.y))
    tested = np.concatenate([every_row[test] for _, test in folds])
    sums = np.zeros((len(every_row), results[0].shape[1]))
    np.add.at(sums, tested, np.concatenate(results))
    with np.errstate(invalid="ignore"):
        return sums / np.bincount(tested, minlength=len(every_row))[:, None]


def _fit_and_predict_fold(
    predict: FoldPredictor, model: Estimator, sample: Sample, train: np.ndarray, test: np.ndarray
) -> np.ndarray:
    """Fit a copy of the model on the rows `train`, and return `predict` of the rows `test`."""
    fitted = sample.fit(unfitted_copy(model), train)
    return predict(fitted, sample.take(test, train), sample.y[test])


def random_folds(
    clusters: np.ndarray, rng: np.random.RandomState, n_folds: int = N_FOLDS
) -> np.ndarray:
    """Assign whole clusters to folds at random, without stratifying, and return each row's fold."""
    distinct, position = np.unique(clusters, return_inverse=True)
    return rng.permutation(len(distinct))[position] % n_folds


def is_pairwise(model: Estimator) -> bool:
    """Tell whether a model takes a precomputed kernel or distances."""
    return hasattr(model, "__sklearn_tags__") and get_tags(model).input_tags.pairwise


def fitted_classes(model: Estimator, y: np.ndarray | None) -> np.ndarray:
    """Return the label of each column of a model's probabilities, after `Sample.fit` on `y`.

    They are its `classes_`, unless it was given numbers in place of the labels.
    """
    if y is not None and needs_integer_labels(model):
        return np.unique(y)
    return classes_of(model)
