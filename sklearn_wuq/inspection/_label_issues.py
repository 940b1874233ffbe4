"""Labels that are probably wrong."""

import copy
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state

from sklearn_wuq._fitting._cloning import refittable_copy, unfitted_copy
from sklearn_wuq._fitting._nesting import is_frozen, is_search, last_step, layers
from sklearn_wuq._fitting._splitting import Sample
from sklearn_wuq._held_out._seen import has_seen
from sklearn_wuq._tables._printing import format_head
from sklearn_wuq.estimators._cross_fitting import cross_fit
from sklearn_wuq.estimators._wrapping import measure_of, ready_to_fit, with_uncertainty
from sklearn_wuq.inspection._pool import index_of
from sklearn_wuq.measures._ignorance import quantify_ignorance

if TYPE_CHECKING:
    import pandas as pd

# A row is flagged if another label is this many times as likely. On eleven sets, odds of 4, 6 and
# 9 flagged 3.1%, 2.1% and 1.5% of untouched rows, and found 71%, 64% and 57% of flipped labels.
FLAG_ODDS = 6
# Most rows of a rare class meet those odds. So the belief in the given label must also be below
# this share of that label's frequency. On untouched census rows with a 4% class, it cut the flags
# in that class from 120 of 239 to 10. On three sets of even classes, it lost at most 4% of flips.
FLAG_SHARE = 1 / 3
# Levels of epistemic uncertainty, as shares of that of pure ignorance. Familiar rows stay below the
# first, and lose none of their score; at the second, the model's opinion counts for nothing.
IGNORANCE = (0.3, 0.9)


class LabelIssues(NamedTuple):
    """How suspect each row's label is. It prints counts by class, and the most suspect rows."""

    #: From 0 to 1: the out-of-fold chance of any other label, lowered where the model is ignorant.
    score: np.ndarray
    #: The likeliest label, out of fold. For most rows it is the given one.
    suggested: np.ndarray
    #: True on a familiar row whose label is far less likely than another, and than it is overall.
    flagged: np.ndarray
    #: The labels that were given.
    given: np.ndarray
    #: The pandas index of the rows, if they had one.
    row_index: Any = None

    def to_frame(self, index: Any = None) -> "pd.DataFrame":
        """Return the fields as columns, with `index` or else the rows' own. Needs pandas."""
        import pandas as pd

        fields = self._asdict()
        own = fields.pop("row_index")
        return pd.DataFrame(fields, index=own if index is None else index)

    def __repr__(self) -> str:
        rows = np.flatnonzero(self.flagged)
        rows = rows[np.argsort(-self.score[rows], kind="stable")]
        names = range(len(self.score)) if self.row_index is None else self.row_index
        cells = ([names[i], self.given[i], self.suggested[i], f"{self.score[i]:.3f}"] for i in rows)
        table = format_head(["row", "given", "suggested", "score"], cells, len(rows))
        summary = f"{len(rows):,} of {len(self.score):,} labels are flagged."
        classes, codes, sizes = np.unique(self.given, return_inverse=True, return_counts=True)
        counts = np.bincount(codes[rows], minlength=len(classes))
        order = np.argsort(-counts / sizes, kind="stable")
        lines = ([classes[k], f"{counts[k]:,} of {sizes[k]:,}"] for k in order)
        by_class = format_head(["given", "flagged"], lines, len(classes))
        return f"{summary}\n{by_class}\n\n{table}" if len(rows) else summary


def find_label_issues(
    estimator: Any, X: Any, y: Any, *, cv: Any = 5, groups: Any = None, random_state: Any = 0
) -> LabelIssues:
    """Find labels that a model disputes, without having seen them and without being ignorant.

    Each row is judged by a copy of the model that was fitted on other folds. An unfamiliar row
    is not suspect merely because the model cannot tell its class.

    Parameters
    ----------
    estimator : classifier or None
        A model with uncertainty, or a plain classifier, which is wrapped in
        :class:`~sklearn_wuq.UncertaintyClassifier`. None is the default model. A frozen model
        judges as it is, unless it was trained on these rows; then copies of it are fitted.
        Of a rejector, only its model is used.
    X : array-like, frame, sparse matrix or list of texts
        Rows.
    y : array-like of shape (n_samples,)
        The labels to check.
    cv : int, splitter or iterable of splits, default=5
        A number gives stratified folds that honour `groups`. A row that no split tests, such as
        the first rows of a time series, gets a score of NaN and is not flagged.
    groups : array-like of shape (n_samples,), default=None
        Rows of one group stay in one fold.
    random_state : int, RandomState or None, default=0
        Seed of the folds, and of any part of the estimator that has none.

    Returns
    -------
    LabelIssues
        `score`, `suggested` and `flagged`, in row order.

    See Also
    --------
    sklearn_wuq.cross_val_uncertainty : The out-of-fold uncertainty of each row.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_wuq.inspection import find_label_issues
    >>> X, y = load_iris(return_X_y=True)
    >>> y[7] = 2
    >>> issues = find_label_issues(GaussianNB(), X, y)
    >>> print(issues.flagged[7], issues.suggested[7])
    True 0
    """
    rng, estimator = check_random_state(random_state), _without_rejector(estimator)
    model = ready_to_fit(estimator, None, rng)
    sample = Sample.checked(model, X, y, {} if groups is None else {"groups": groups}, rng)
    if is_frozen(estimator) and has_seen(estimator, X, sample.y, rng):
        model = ready_to_fit(refittable_copy(estimator), None, rng)
    classes = np.unique(sample.y)
    if is_frozen(estimator):
        classes = np.union1d(classes, last_step(estimator).classes_)
    folds = sample.folds(cv, shuffle=True)
    model, scale = _with_scale(model, sample, folds[0][0], classes) if folds else (model, 1.0)
    found = cross_fit(model, sample, folds, None, classes)

    given = found.proba[sample.y[:, None] == classes]
    knowledge = np.interp(found.uncertainty.epistemic / scale, IGNORANCE, [1, 0])
    flagged = (found.proba.max(axis=1) > FLAG_ODDS * given) & (knowledge > 0.5)
    _, codes, sizes = np.unique(sample.y, return_inverse=True, return_counts=True)
    flagged &= given < FLAG_SHARE * sizes[codes] / len(codes)
    suggested = np.where(np.isnan(given), sample.y, classes[found.proba.argmax(axis=1)])
    score = np.clip(1 - given, 0, 1) * knowledge
    return LabelIssues(score, suggested, flagged, sample.y.copy(), index_of(X, y))


def _without_rejector(model: Any, *, fitted: bool = False) -> Any:
    """Put a rejector's model in its place. A search that has yet to choose one is left as it is."""
    if not hasattr(last_step(model), "decide"):
        return model
    if isinstance(model, FrozenEstimator):
        return FrozenEstimator(_without_rejector(model.estimator, fitted=True))
    if isinstance(model, Pipeline):
        (name, last), model = model.steps[-1], copy.copy(model)
        model.steps = [*model.steps[:-1], (name, _without_rejector(last, fitted=fitted))]
        return model
    if is_search(model):
        best = getattr(model, "best_estimator_", None)
        return model if best is None else _without_rejector(best, fitted=fitted)
    if fitted:
        return model.estimator_
    return with_uncertainty(None) if model.estimator is None else model.estimator


def _with_scale(
    model: Any, sample: Sample, train: np.ndarray, classes: np.ndarray
) -> tuple[Any, float]:
    """Return the model to fit, and the epistemic uncertainty of pure ignorance in its measure.

    The default measure stands in for one that has no upper bound, such as pairwise entropy.
    """
    if len(classes) < 2:
        return model, 1.0
    settled, is_rejector = model, hasattr(last_step(model), "decide")
    if any(map(is_search, layers(model))):  # A search may choose its measure in `fit`.
        settled = sample.fit(unfitted_copy(model), train)
    scale = float(quantify_ignorance(classes, measure_of(settled)).epistemic[0])
    if 0 < scale < np.inf:
        return model, scale
    if is_rejector:
        raise ValueError(
            f"The rejector's measure gives pure ignorance an epistemic uncertainty of {scale}, "
            "which cannot serve as a scale. Pass the model inside the rejector."
        )
    scale = float(quantify_ignorance(classes, "wasserstein").epistemic[0])
    return ready_to_fit(model, "wasserstein", sample.rng), scale
