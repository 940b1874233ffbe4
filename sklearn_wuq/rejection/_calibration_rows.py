"""Fitting a rejector's model so that rows are left over which it has never seen."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.utils import check_array

from sklearn_wuq._fitting._nesting import is_frozen, last_step
from sklearn_wuq._fitting._splitting import Sample
from sklearn_wuq._held_out._seen import has_seen, is_prefitted
from sklearn_wuq.estimators._checks import needs_no_rows
from sklearn_wuq.estimators._classifier import UncertaintyClassifier

# A frozen model's audit only has to rank the rows, and gains little beyond a couple of thousand.
# Every other row narrows the margin of a promise.
AUDIT_SHARE, AUDIT_ROWS = 0.25, 2000
# Fewer groups than this are kinds of rows, such as sexes or sites, and no sample of groups. With
# two, a model would be fitted on one of them; ten could at best certify an error rate of 20%.
FEWEST_GROUPS, FEWEST_GROUPS_TO_PROMISE = 3, 10


@dataclass
class TrainingColumns:
    """In a precomputed kernel or distances, the columns of the model's training rows."""

    positions: np.ndarray
    n_columns: int

    def take(self, X: Any) -> Any:
        """Return those columns, out of one for each row that the rejector was given."""
        X = check_array(X, accept_sparse="csr", ensure_all_finite=False)
        if X.shape[1] != self.n_columns:
            raise ValueError(
                f"X has {X.shape[1]} features, but RejectionClassifier is expecting "
                f"{self.n_columns} features as input: one for each row that was given to fit."
            )
        return X[:, self.positions]


def fit_and_hold_out(
    model: Any, sample: Sample, share: float, seen: bool | str, shuffle: bool, to_promise: bool
) -> tuple[np.ndarray | None, np.ndarray]:
    """Fit `model` in place. Return the rows that it was given, if any, and the calibration rows."""
    if to_promise or not needs_no_rows(model):
        _check_groups(sample, FEWEST_GROUPS_TO_PROMISE if to_promise else FEWEST_GROUPS)
    wrapper = last_step(model)
    is_open_wrapper = isinstance(wrapper, UncertaintyClassifier) and not is_frozen(model)
    if is_prefitted(model) and is_open_wrapper:
        # The question is settled here, once. If the answer is yes, the rows are refused.
        seen = wrapper.seen if isinstance(seen, str) else seen
        wrapper.set_params(seen=False)

    fitted_on, held = None, np.arange(len(sample.y))
    if needs_no_rows(model):
        model.fit(None, None)
    else:
        if is_prefitted(model):
            share = 1 - min(AUDIT_SHARE, AUDIT_ROWS / len(sample.y))
        fitted_on, held = sample.hold_out(share, shuffle=shuffle, stratify=not to_promise)
        if not sample.weights[held].any():
            raise ValueError(
                "sample_weight is zero for every calibration row. Drop the rows of weight zero."
            )
        sample.fit(model, fitted_on)
    if not is_prefitted(model):
        return fitted_on, held

    if isinstance(seen, str):
        if model is wrapper and is_open_wrapper and isinstance(model.estimator, FrozenEstimator):
            seen = has_seen(model.estimator_, sample.X, sample.y, sample.rng)
        else:
            X = sample.X if fitted_on is None else sample.take(held)
            seen = has_seen(model, X, sample.y[held], sample.rng)
    if seen:
        raise ValueError(
            "These include rows that the frozen model was trained on or audited on, where it looks "
            "better than it is, so they cannot set a threshold. Give held-out rows only, or pass "
            "the model unfrozen. If this is a false alarm, set seen=False."
        )
    return fitted_on, held


def independent_rows(sample: Sample, rows: np.ndarray) -> np.ndarray:
    """Return one random row of each cluster, in random order, as positions within `rows`."""
    order = sample.rng.permutation(len(rows))
    firsts = np.unique(sample.clusters[rows[order]], return_index=True)[1]
    # Large clusters tend to come first in `order`, so their rows are shuffled again.
    return np.asarray(sample.rng.permutation(order[firsts]))


def _check_groups(sample: Sample, fewest: int) -> None:
    if sample.groups is not None and (n_groups := len(np.unique(sample.groups))) < fewest:
        raise ValueError(
            f"groups has only {n_groups} values, and each is kept whole and counts as one row. It "
            "is for many small sets of dependent rows, such as patients. To hold the target within "
            "each of a few segments, make them a column of X and give by=<that column> instead."
        )
