"""Adapters for a model that was trained outside scikit-learn: a function, or stored scores.

Both adapters read scores as an array of (row, member, class), with a single member unless the model
is an ensemble. Logits become probabilities by the softmax, or by the logistic function if two
classes share one score. Probabilities are checked and renormalised. Nothing is ever fitted, so the
rest of the package treats these classifiers as frozen.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags

from sklearn_wuq._members.generic import scores_as_distribution
from sklearn_wuq._utils.containers import (
    are_column_keys,
    as_table,
    column_at,
    column_names,
    column_position,
    count_rows,
)
from sklearn_wuq._utils.typing import Labels, Table
from sklearn_wuq._utils.validation import check_choice
from sklearn_wuq._utils.values import to_key, to_numbers, to_text
from sklearn_wuq.distributions import Distribution, Empirical

# How far a row's probabilities may be from summing to 1. Stored ones are often rounded, and this
# allows for ten classes that are each rounded to two decimals.
SUM_TOLERANCE = 0.05


class ScoresClassifier(ClassifierMixin, BaseEstimator, ABC):
    """Base class of the classifiers that only read the scores of a trained model.

    A subclass supplies `_scores`, and has the parameters `classes` and `output`. The scores follow
    the order of `classes`, and are sorted here into that of `classes_`.
    """

    # `_utils/nesting.py` looks for this mark, since it cannot import the class.
    _is_trained_elsewhere = True
    classes: Any
    output: str

    @property
    def classes_(self) -> np.ndarray:
        """The labels in sorted order, which the columns of `predict_proba` follow."""
        return np.sort(self._given_classes())

    def fit(self, X: Table = None, y: Labels = None, **params: Any) -> Self:
        """Check the parameters, and learn nothing: the model is trained already.

        Parameters
        ----------
        X : object, default=None
            Ignored.
        y : object, default=None
            Ignored.
        **params : dict
            Ignored.

        Returns
        -------
        self : object
            The classifier, unchanged.
        """
        self._given_classes()
        return self

    def predict(self, X: Table) -> np.ndarray:
        """Return the likeliest class for each row.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            The rows, as the function takes them, or with the columns that hold the scores.

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels.
        """
        return np.asarray(self.classes_[self.predict_proba(X).argmax(axis=1)])

    def predict_proba(self, X: Table) -> np.ndarray:
        """Return the class probabilities, averaged over the members if there are several.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            The rows, as the function takes them, or with the columns that hold the scores.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Class probabilities, in the order of `classes_`.
        """
        return np.asarray(self._members(X).mean(axis=1))

    def predict_distribution(self, X: Table) -> Empirical:
        """Return the members' probabilities as a second-order distribution for each row.

        The scores must have several members. To get a distribution from a single set of scores,
        wrap this classifier in an :class:`UncertaintyClassifier`.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            The rows, as the function takes them, or with the columns that hold the scores.

        Returns
        -------
        Empirical
            One distribution for each row of X, with members of equal weight.
        """
        return scores_as_distribution(self._members(X), self)

    @abstractmethod
    def _scores(self, X: Table) -> Any:
        """Return the unchecked scores of these rows, in the order of `classes`."""

    def _given_classes(self) -> np.ndarray:
        """Check the parameters, and return `classes` as an array in the user's order."""
        check_choice(self.output, "output", ("probability", "logit"))
        classes = np.asarray(self.classes)
        if classes.ndim != 1 or not 1 < len(classes) == len(set(classes.tolist())):
            raise ValueError(
                "classes must list two or more distinct labels, in the order of the scores; got "
                f"{self.classes!r}."
            )
        return classes

    def _members(self, X: Table) -> np.ndarray:
        """Return checked (row, member, class) probabilities, in the order of `classes_`."""
        classes = self._given_classes()
        n_rows = count_rows(X)
        scores = _with_member_axis(self._scores(X), n_rows, classes, type(self).__name__)
        proba = _from_logits(scores) if self.output == "logit" else _from_probabilities(scores)
        is_invalid = np.isnan(proba).any(axis=2)
        if is_invalid.any():
            example = scores[is_invalid][0].tolist()
            raise ValueError(
                f"{type(self).__name__} got the scores {example}, which are not "
                + (
                    "logits. Give numbers, with no NaN."
                    if self.output == "logit"
                    else "probabilities: those lie between 0 and 1, sum to 1 over the classes, and "
                    "are not NaN. For logits or margins, set output='logit'."
                )
            )
        return proba[..., classes.argsort()]

    def __sklearn_clone__(self) -> Self:
        return copy.copy(self)  # The trained model behind a function is shared, not copied.

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.requires_fit = False
        return tags


class FunctionClassifier(ScoresClassifier):
    """Classifier that wraps a trained model given as a function from rows to scores.

    Use it for a model without scikit-learn's interface, such as a neural network or a native
    booster. It counts as frozen: `fit` learns nothing, and an :class:`UncertaintyClassifier` or
    :class:`RejectionClassifier` around it needs rows that the model was not trained on.

    If the function gives one set of scores for each row, wrap this classifier to get any
    uncertainty. If it gives several members, :meth:`predict_distribution` also returns those as
    they are.

    Parameters
    ----------
    func : callable
        Takes rows as they were given, and returns an array of shape (n_samples, n_classes), or
        (n_samples, n_members, n_classes) for a deep ensemble or passes with dropout. With two
        classes, one score for the second of `classes` is enough. It is called on batches of rows,
        some of them made up. To pickle the classifier, give a function that pickles. A frame
        whose columns are named for the classes is read by name, and so are the members of an
        unweighted :class:`Empirical`.
    classes : array-like of shape (n_classes,)
        The labels, in the order of the scores.
    output : {"probability", "logit"}, default="probability"
        Whether the scores are probabilities, or logits to be passed through the softmax.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels in sorted order, which the columns of `predict_proba` follow.

    See Also
    --------
    PrecomputedClassifier : Read a model's scores from columns of X.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_wuq import FunctionClassifier
    >>> model = FunctionClassifier(lambda X: X @ [2, -1], ["no", "yes"], output="logit")
    >>> model.predict_proba(np.array([[1, 2], [1, 0]])).round(2).tolist()
    [[0.5, 0.5], [0.12, 0.88]]
    """

    def __init__(
        self, func: Callable[[Table], Any], classes: ArrayLike, *, output: str = "probability"
    ) -> None:
        self.func = func
        self.classes = classes
        self.output = output

    def _scores(self, X: Table) -> Any:
        """Call the function, and put scores that are named by class in the order of `classes`."""
        if not callable(self.func):
            raise TypeError(
                "func must be a function from rows to scores, such as booster.predict; got a "
                f"{type(self.func).__name__}."
            )
        scores = self.func(X)
        if not isinstance(scores, Distribution):
            return _in_class_order(scores, self._given_classes(), self.output)
        if self.output == "logit":
            raise ValueError("func returned probabilities. Set output='probability'.")
        return _members_of(scores, self._given_classes())


class PrecomputedClassifier(ScoresClassifier):
    """Classifier that reads a trained model's stored scores from columns of X.

    Use it if the model cannot be called, and only its predictions are at hand. It counts as frozen:
    `fit` learns nothing. An :class:`UncertaintyClassifier` around it uses the other columns, such
    as features or embeddings, for its audit and for novelty detection.

    The scores cannot show whether the model was trained on a row, so give held-out or out-of-fold
    scores.

    Parameters
    ----------
    columns : str, int, list, or list of lists
        The names or positions of the columns: one for each class, or one such list for each member
        of an ensemble. With two classes, one column for the second of `classes` is enough.
    classes : array-like of shape (n_classes,)
        The labels, in the order of the scores.
    output : {"probability", "logit"}, default="probability"
        Whether the scores are probabilities, or logits to be passed through the softmax.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels in sorted order, which the columns of `predict_proba` follow.

    See Also
    --------
    FunctionClassifier : Get the scores by calling a function.

    Examples
    --------
    >>> from sklearn_wuq import PrecomputedClassifier
    >>> PrecomputedClassifier(0, ["no", "yes"]).predict([[0.9, 31], [0.2, 58]]).tolist()
    ['yes', 'no']
    """

    def __init__(self, columns: Any, classes: ArrayLike, *, output: str = "probability") -> None:
        self.columns = columns
        self.classes = classes
        self.output = output

    def _positions(self, X: Table) -> np.ndarray:
        """Return the positions in `X` of the score columns, in the shape of `columns`."""
        keys = np.array(self.columns, dtype=object)
        if not keys.size or not are_column_keys(keys.flat):
            raise ValueError(
                "columns must be a column's name or position, a list with one for each class, or "
                "one such list for each member. The scores themselves go into X."
            )
        return np.reshape([column_position(X, key) for key in keys.flat], keys.shape)

    def _scores(self, X: Table) -> np.ndarray:
        """Return the score columns as numbers, with an axis of rows before those of `columns`."""
        positions, table = self._positions(X), as_table(X)
        columns = [to_numbers(column_at(table, position)) for position in positions.flat]
        return np.column_stack(columns).reshape(count_rows(X), *positions.shape)


def _in_class_order(scores: Any, classes: np.ndarray, output: str) -> Any:
    """Return a frame's scores in the order of `classes`, if its columns are named for them.

    Other scores are returned as they are, to be read by position. Names that contradict those
    positions are refused.
    """
    names = _score_names(scores)
    class_names = list(map(to_text, classes.tolist()))
    order = _positions_by_name(names, classes)
    if order is not None:
        return np.column_stack([column_at(as_table(scores), position) for position in order])

    matched = [name for name in names if isinstance(name, str) and name in class_names]
    if len(classes) == 2 and matched == names == class_names[:1]:
        # A lone score is read as the second class's, and this one is named for the first.
        return -np.asarray(scores) if output == "logit" else 1 - np.asarray(scores)
    is_misplaced = any(names.index(name) != class_names.index(name) for name in matched)
    if len(names) == len(class_names) and is_misplaced:
        raise ValueError(
            f"func returned the columns {names}, of which only some are among the classes "
            f"{classes.tolist()}, and in other places. Name each column for its class."
        )
    return scores


def _score_names(scores: Any) -> list[Any]:
    """Return a frame's column names or a series' name, or [] if the scores are unnamed."""
    if nw.dependencies.is_into_series(scores):
        name = getattr(scores, "name", None)
        return [name] if isinstance(name, str) else []
    # The RangeIndex that pandas gives by default only counts the columns, and names no classes.
    has_default_names = getattr(getattr(scores, "columns", None), "start", None) == 0
    return [] if has_default_names else column_names(scores) or []


def _positions_by_name(names: list[Any], classes: np.ndarray) -> list[int] | None:
    """Return the position of each class among `names`, or None unless those are the classes."""
    given = list(map(to_key, names))
    wanted = list(map(to_key, classes.tolist()))
    return [given.index(name) for name in wanted] if sorted(given) == sorted(wanted) else None


def _members_of(distribution: Distribution, classes: np.ndarray) -> np.ndarray:
    """Return the (row, member, class) probabilities of a function's distribution.

    The classes are put in the order of `classes`. Only members of equal weight are accepted.
    """
    if not isinstance(distribution, Empirical) or distribution.weights is not None:
        is_weighted = isinstance(distribution, Empirical)
        kind = "weighted Empirical" if is_weighted else type(distribution).__name__
        raise TypeError(
            f"func returned a {kind}, but FunctionClassifier takes scores or members of equal "
            "weight. Return its mean(), and audit that with UncertaintyClassifier. To keep the "
            "distribution, write an estimator with classes_ and predict_distribution."
        )
    names = distribution.classes.tolist()
    if names == list(range(len(names))):  # These are the default classes, so go by position.
        return distribution.probabilities
    order = _positions_by_name(names, classes)
    if order is None:
        raise ValueError(
            f"func returned an Empirical of the classes {names}, but classes is "
            f"{classes.tolist()}. Give both the same labels."
        )
    return distribution.probabilities[..., order]


def _with_member_axis(given: Any, n_rows: int, classes: np.ndarray, name: str) -> np.ndarray:
    """Return the scores as a (row, member, column) array, or refuse their shape.

    There is a column for each class, or a single one for the second of two classes. `name` is the
    classifier's, for the messages.
    """
    try:
        scores = np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} needs scores as an array of numbers: {error}") from error
    shape = scores.shape
    widths = (1, 2) if len(classes) == 2 else (len(classes),)
    scores = scores[:, None] if scores.ndim == 1 else scores
    scores = scores[:, None] if scores.ndim == 2 else scores
    if scores.ndim != 3 or len(scores) != n_rows or scores.shape[2] not in widths or 0 in shape[1:]:
        raise ValueError(
            f"{name} got scores of shape {shape} for {n_rows} rows and {len(classes)} classes. "
            "Give (rows, classes) or (rows, members, classes); two classes need only one column."
        )
    return scores


def _from_logits(scores: np.ndarray) -> np.ndarray:
    """Return (row, member, class) probabilities for logits, with NaN where those are invalid."""
    with np.errstate(invalid="ignore"):
        return expit(scores * [-1, 1]) if scores.shape[2] == 1 else softmax(scores, axis=2)


def _from_probabilities(scores: np.ndarray) -> np.ndarray:
    """Return (row, member, class) probabilities that sum to 1, with NaN for invalid scores."""
    if scores.shape[2] == 1:
        scores = np.concatenate([1 - scores, scores], axis=2)
    sums = np.einsum("rmk->rm", scores)[..., None]
    is_valid = (scores >= -1e-6) & (np.abs(sums - 1) <= SUM_TOLERANCE)
    return np.asarray(np.maximum(scores, 0) / np.where(is_valid, sums, np.nan))
