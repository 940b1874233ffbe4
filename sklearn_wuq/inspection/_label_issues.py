"""Detection of label noise from out-of-fold probabilities, discounted by epistemic uncertainty.

Each row is predicted by a copy of the model that was fitted without it. Its score is

    score = (1 - probability of the given label) * trust,

where trust falls from 1 to 0 as the row's epistemic uncertainty nears its maximum. So a row is
suspect if the model knows such rows and disagrees, and not if the model merely cannot tell.
"""

import copy
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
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
from sklearn_wuq._utils.printing import Section, long_table_section, printable
from sklearn_wuq._utils.splitting import Sample, out_of_fold
from sklearn_wuq._utils.typing import Estimator, Labels, Seed, Table
from sklearn_wuq.inspection._inputs import novelty_of, pandas_index, probabilities_and_uncertainty

if TYPE_CHECKING:
    import pandas as pd

# A row is flagged if another label is this many times as likely. Lower odds find more wrong labels,
# and flag more right ones.
FLAG_ODDS = 6
# Most rows of a rare class meet those odds. So the probability of the given label must also be
# below this share of that label's frequency.
FLAG_SHARE = 1 / 3
# A row's ignorance is its EU as a share of the largest possible. Trust in the model is 1 up to the
# first of these values, and falls linearly to 0 at the second. The first is high because, where
# labels have no noise, all uncertainty is epistemic and the model is still worth hearing.
IGNORANCE_RANGE = (0.6, 0.95)
# Trust is also 0 above this novelty score, as on a row with a cell unlike any in its column. One
# ordinary row in a thousand has such a score.
UNFAMILIAR_SCORE = 0.999


@printable()
class LabelIssues(NamedTuple):
    """How likely each row's label is to be wrong, and which label the model suggests.

    :func:`find_label_issues` returns it. It prints the number of flagged rows in each class, and
    the most suspect of them.

    Attributes
    ----------
    score : ndarray of shape (n_samples,)
        From 0 to 1: the out-of-fold probability of any other label than the given one, lowered
        where the model is ignorant. NaN for a row that no split tested.
    suggested : ndarray of shape (n_samples,)
        The likeliest label, out of fold. For most rows it is the given one.
    flagged : ndarray of bool, of shape (n_samples,)
        True on a familiar row where another label is over six times as likely as the given one,
        whose probability is also below a third of its frequency among all labels.
    given : ndarray of shape (n_samples,)
        The labels that were given.
    row_index : pandas.Index or None
        The index of the rows, if they had one.
    """

    score: np.ndarray
    suggested: np.ndarray
    flagged: np.ndarray
    given: np.ndarray
    row_index: Any = None

    def to_frame(self, index: Any = None) -> "pd.DataFrame":
        """Return the results as a data frame. Needs pandas.

        Parameters
        ----------
        index : array-like of shape (n_samples,), default=None
            The index of the frame. By default it is that of the rows, if they had one.

        Returns
        -------
        pandas.DataFrame
            The columns "score", "suggested", "flagged" and "given".
        """
        import pandas as pd

        columns = self._asdict()
        own_index = columns.pop("row_index")
        return pd.DataFrame(columns, index=own_index if index is None else index)

    def _page(self) -> list[Section]:
        """Return the sections to print: the counts by class, and then the flagged rows."""
        flagged = np.flatnonzero(self.flagged)
        summary = f"{len(flagged):,} of {len(self.score):,} labels are flagged."
        if not len(flagged):
            return [(summary, [])]

        classes, codes, sizes = np.unique(self.given, return_inverse=True, return_counts=True)
        counts = np.bincount(codes[flagged], minlength=len(classes))
        by_class = (
            [classes[k], f"{counts[k]:,} of {sizes[k]:,}"]
            for k in np.argsort(-counts / sizes, kind="stable")
        )
        names = range(len(self.score)) if self.row_index is None else self.row_index
        by_row = (
            [names[i], self.given[i], self.suggested[i], f"{self.score[i]:.3f}"]
            for i in flagged[np.argsort(-self.score[flagged], kind="stable")]
        )
        return [
            *long_table_section(summary, ["given", "flagged"], by_class, len(classes)),
            *long_table_section("", ["row", "given", "suggested", "score"], by_row, len(flagged)),
        ]


def find_label_issues(
    estimator: Estimator,
    X: Table,
    y: Labels,
    *,
    cv: Any = 5,
    groups: ArrayLike | None = None,
    random_state: Seed = 0,
) -> LabelIssues:
    """Find labels that are probably wrong, from cross-validated predictions.

    Each row is judged by a copy of the model that was fitted on the other folds. Its label is
    suspect if that copy finds it unlikely. The suspicion is lowered where epistemic uncertainty is
    high, so an unfamiliar row is not suspect merely because the model cannot tell its class.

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
    rng = check_random_state(random_state)
    model = _model_for_folds(estimator, X, y, rng)
    sample = Sample.checked(model, X, y, {} if groups is None else {"groups": groups}, rng)
    classes = np.unique(sample.y)
    for frozen in filter(is_frozen_classifier, nested_estimators(model)):
        classes = np.union1d(classes, last_step(frozen).classes_)  # It may know more classes.

    folds = sample.folds(cv, shuffle=True)
    predictions = out_of_fold(partial(_predict_fold, classes), model, sample, folds)
    ignorance, proba = predictions[:, 0], predictions[:, 1:]

    given_proba = proba[sample.y[:, None] == classes]
    trust = np.interp(ignorance, IGNORANCE_RANGE, [1, 0])
    _, codes, class_sizes = np.unique(sample.y, return_inverse=True, return_counts=True)
    is_outweighed = proba.max(axis=1) > FLAG_ODDS * given_proba
    is_below_frequency = given_proba < FLAG_SHARE * class_sizes[codes] / len(codes)
    return LabelIssues(
        score=np.clip(1 - given_proba, 0, 1) * trust,
        # A row that no split tests has NaN for its probabilities, and keeps its label.
        suggested=np.where(np.isnan(given_proba), sample.y, classes[proba.argmax(axis=1)]),
        flagged=is_outweighed & is_below_frequency & (trust > 0.5),
        given=sample.y.copy(),
        row_index=pandas_index(X, y),
    )


def _model_for_folds(
    estimator: Estimator, X: Table, y: Labels, rng: np.random.RandomState
) -> Estimator:
    """Return the seeded model with uncertainty of which each fold fits a copy.

    A frozen model stays frozen, unless it was trained on these rows and would vouch for them.
    """
    estimator = _without_rejector(estimator)
    if is_frozen(estimator) and has_seen(estimator, X, y, random_state=rng):
        estimator = refittable_copy(estimator)
    if not gives_uncertainty(estimator):
        estimator = UncertaintyClassifier(estimator)
    return set_seeds(unfitted_copy(estimator), rng)


def _without_rejector(model: Estimator, *, fitted: bool = False) -> Estimator:
    """Put a rejector's model in the rejector's place, inside any nesting.

    With `fitted`, as inside a frozen estimator, that is the model which the rejector has fitted. A
    search that has yet to choose its best estimator is left as it is.
    """
    if not hasattr(last_step(model), "decide"):
        return model
    if isinstance(model, FrozenEstimator):
        return FrozenEstimator(_without_rejector(model.estimator, fitted=True))
    if isinstance(model, Pipeline):
        *preprocessing, (name, last) = model.steps
        pipeline = copy.copy(model)
        pipeline.steps = [*preprocessing, (name, _without_rejector(last, fitted=fitted))]
        return pipeline
    if is_search(model):
        best = getattr(model, "best_estimator_", None)
        return model if best is None else _without_rejector(best, fitted=fitted)
    if fitted:
        return model.estimator_
    return UncertaintyClassifier() if model.estimator is None else model.estimator


def _predict_fold(classes: np.ndarray, model: Estimator, X: Table, y: np.ndarray) -> np.ndarray:
    """Return each row's ignorance, and then its probability of each of `classes`.

    The shape is (row, 1 + class). A class that the fold's model has not seen has probability 0.
    """
    last = last_step(model)
    if getattr(last, "seen_", False) and is_frozen(last.estimator):
        raise ValueError(
            "These include rows that the frozen model was trained on, so it would vouch for their "
            "labels. Pass the model itself, frozen or not, in place of its wrapper."
        )
    proba, (uncertainty,) = probabilities_and_uncertainty(model, X, ("wasserstein",))
    novelty, is_novelty_score = novelty_of(model, X)
    known_classes = np.asarray(last.classes_)
    largest_epistemic = 1 - 1 / len(known_classes)
    is_unfamiliar = is_novelty_score & (novelty > UNFAMILIAR_SCORE)
    ignorance = np.maximum(uncertainty.epistemic / largest_epistemic, is_unfamiliar)
    return np.c_[ignorance, proba @ (known_classes[:, None] == classes)]
