"""Labels that are probably wrong."""

import copy
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state

from sklearn_wuq._estimators.classifier import UncertaintyClassifier
from sklearn_wuq._estimators.functions import has_seen
from sklearn_wuq._utils.cloning import refittable_copy, set_seeds, unfitted_copy
from sklearn_wuq._utils.nesting import (
    gives_uncertainty,
    is_frozen,
    is_frozen_classifier,
    is_search,
    last_step,
    nested_estimators,
)
from sklearn_wuq._utils.printing import Section, first_lines, printable
from sklearn_wuq._utils.splitting import Sample, out_of_fold
from sklearn_wuq._utils.typing import Estimator, Labels, Seed, Table
from sklearn_wuq.inspection._inputs import index_of, measured_by, novelty_of

if TYPE_CHECKING:
    import pandas as pd

# A row is flagged if another label is this many times as likely. Lower odds find more wrong labels,
# and flag more right ones.
FLAG_ODDS = 6
# Most rows of a rare class meet those odds. So the belief in the given label must also be below
# this share of that label's frequency.
FLAG_SHARE = 1 / 3
# Levels of epistemic uncertainty, as shares of that of pure ignorance. Below the first a row keeps
# its score: where labels have no noise, all uncertainty is epistemic, and the model is still worth
# hearing. At the second, its opinion counts for nothing.
IGNORANCE = (0.6, 0.95)
# Nor does it count above this novelty score, as on a row with a cell unlike any in its column.
UNFAMILIAR = 0.999


@printable()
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

    def _page(self) -> list[Section]:
        rows = np.flatnonzero(self.flagged)
        rows = rows[np.argsort(-self.score[rows], kind="stable")]
        names = range(len(self.score)) if self.row_index is None else self.row_index
        cells = ([names[i], self.given[i], self.suggested[i], f"{self.score[i]:.3f}"] for i in rows)
        table = first_lines("", ["row", "given", "suggested", "score"], cells, len(rows))
        summary = f"{len(rows):,} of {len(self.score):,} labels are flagged."
        classes, codes, sizes = np.unique(self.given, return_inverse=True, return_counts=True)
        counts = np.bincount(codes[rows], minlength=len(classes))
        order = np.argsort(-counts / sizes, kind="stable")
        lines = ([classes[k], f"{counts[k]:,} of {sizes[k]:,}"] for k in order)
        by_class = first_lines(summary, ["given", "flagged"], lines, len(classes))
        return by_class + table if len(rows) else [(summary, [])]


def find_label_issues(
    estimator: Estimator,
    X: Table,
    y: Labels,
    *,
    cv: Any = 5,
    groups: Any = None,
    random_state: Seed = 0,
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
        Of a rejector, only its model is used. Out-of-fold scores of your own go into columns of
        `X`, which a :class:`~sklearn_wuq.PrecomputedClassifier` names.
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
    if is_frozen(estimator) and has_seen(estimator, X, y, random_state=rng):
        estimator = refittable_copy(estimator)
    if not gives_uncertainty(estimator):
        estimator = UncertaintyClassifier(estimator)
    model = set_seeds(unfitted_copy(estimator), rng)
    sample = Sample.checked(model, X, y, {} if groups is None else {"groups": groups}, rng)
    classes = np.unique(sample.y)
    for frozen in filter(is_frozen_classifier, nested_estimators(model)):
        classes = np.union1d(classes, last_step(frozen).classes_)
    judged = out_of_fold(partial(_judge, classes), model, sample, sample.folds(cv, shuffle=True))
    ignorance, proba = judged[:, 0], judged[:, 1:]

    given = proba[sample.y[:, None] == classes]
    knowledge = np.interp(ignorance, IGNORANCE, [1, 0])
    flagged = (proba.max(axis=1) > FLAG_ODDS * given) & (knowledge > 0.5)
    _, codes, sizes = np.unique(sample.y, return_inverse=True, return_counts=True)
    flagged &= given < FLAG_SHARE * sizes[codes] / len(codes)
    suggested = np.where(np.isnan(given), sample.y, classes[proba.argmax(axis=1)])
    score = np.clip(1 - given, 0, 1) * knowledge
    return LabelIssues(score, suggested, flagged, sample.y.copy(), index_of(X, y))


def _without_rejector(model: Estimator, *, fitted: bool = False) -> Any:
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
    return UncertaintyClassifier() if model.estimator is None else model.estimator


def _judge(classes: np.ndarray, model: Estimator, X: Table, y: np.ndarray) -> np.ndarray:
    """Return EU as a share of that of pure ignorance, and the probability of each of `classes`."""
    last = last_step(model)
    if getattr(last, "seen_", False) and is_frozen(last.estimator):
        raise ValueError(
            "These include rows that the frozen model was trained on, so it would vouch for their "
            "labels. Pass the model itself, frozen or not, in place of its wrapper."
        )
    proba, (_, _, epistemic) = measured_by(("wasserstein",), model, X)
    known, (novelty, is_score) = np.asarray(last.classes_), novelty_of(model, X)
    ignorance = np.maximum(epistemic / (1 - 1 / len(known)), is_score & (novelty > UNFAMILIAR))
    return np.c_[ignorance, proba @ (known[:, None] == classes)]
