"""Numbers for each row from a copy of the model that was fitted on other rows."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from sklearn_wuq._fitting._cloning import unfitted_copy
from sklearn_wuq._fitting._splitting import Sample, Split

#: Takes a fitted copy, some rows and their labels, and gives a row of numbers for each.
Predict = Callable[[Any, Any, np.ndarray], np.ndarray]


def out_of_fold(
    predict: Predict, model: Any, sample: Sample, folds: list[Split], n_jobs: int | None = None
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
    predict: Predict, model: Any, sample: Sample, train: np.ndarray, test: np.ndarray
) -> np.ndarray:
    fitted = sample.fit(unfitted_copy(model), train)
    return predict(fitted, sample.take(test, train), sample.y[test])
