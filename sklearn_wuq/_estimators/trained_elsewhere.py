"""Models that were trained elsewhere, and come as a function or as columns of scores."""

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

from sklearn_wuq._members.generic import as_distribution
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

# Stored probabilities are often rounded, so a row's sum may miss 1 by this much.
ROUNDING = 0.05


class ScoresClassifier(ClassifierMixin, BaseEstimator, ABC):
    """Reads the scores that `_scores` gives, and counts as frozen."""

    _is_trained_elsewhere = True
    classes: Any
    output: str

    @property
    def classes_(self) -> np.ndarray:
        """The labels in sorted order, which the columns of `predict_proba` follow."""
        return np.sort(self._given_classes())

    def fit(self, X: Table = None, y: Labels = None, **params: Any) -> Self:
        """Check the parameters, and learn nothing: the model is trained already."""
        self._given_classes()
        return self

    def predict(self, X: Table) -> np.ndarray:
        """Return the likeliest label for each row."""
        return np.asarray(self.classes_[self.predict_proba(X).argmax(axis=1)])

    def predict_proba(self, X: Table) -> np.ndarray:
        """Return each row's probabilities in the order of `classes_`, averaged over any members."""
        return np.asarray(self._members(X).mean(axis=1))

    def predict_distribution(self, X: Table) -> Empirical:
        """Return each row's members, if the scores are members by classes."""
        return as_distribution(self._members(X), self)

    @abstractmethod
    def _scores(self, X: Table) -> Any:
        """Return the scores as the user gives them."""

    def _given_classes(self) -> np.ndarray:
        check_choice(self.output, "output", ("probability", "logit"))
        classes = np.asarray(self.classes)
        if classes.ndim != 1 or not 1 < len(classes) == len(set(classes.tolist())):
            raise ValueError(
                "classes must list two or more distinct labels, in the order of the scores; got "
                f"{self.classes!r}."
            )
        return classes

    def _members(self, X: Table) -> np.ndarray:
        """Return probabilities as (row, member, class)."""
        classes, n_rows = self._given_classes(), count_rows(X)
        scores = _by_member(self._scores(X), n_rows, classes, type(self).__name__)
        proba = _from_logits(scores) if self.output == "logit" else _from_shares(scores)
        if (is_bad := np.isnan(proba).any(axis=2)).any():
            raise ValueError(
                f"{type(self).__name__} got the scores {scores[is_bad][0].tolist()}, which are not "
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
    """A trained model that is only a function from rows to scores.

    It counts as frozen: `fit` learns nothing, and an estimator around it needs rows that the model
    was not trained on.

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
        What the scores are.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels in sorted order, which the columns of `predict_proba` follow.

    See Also
    --------
    PrecomputedClassifier : The same for scores that are columns of X.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_wuq import FunctionClassifier
    >>> model = FunctionClassifier(lambda X: X @ [2, -1], ["no", "yes"], output="logit")
    >>> model.predict_proba(np.array([[1, 2], [1, 0]])).round(2).tolist()
    [[0.5, 0.5], [0.12, 0.88]]
    """

    def __init__(
        self, func: Callable[[Any], Any], classes: ArrayLike, *, output: str = "probability"
    ) -> None:
        self.func = func
        self.classes = classes
        self.output = output

    def _scores(self, X: Table) -> Any:
        if not callable(self.func):
            raise TypeError(
                "func must be a function from rows to scores, such as booster.predict; got a "
                f"{type(self.func).__name__}."
            )
        scores = self.func(X)
        if not isinstance(scores, Distribution):
            return _by_class_name(scores, self._given_classes(), self.output)
        if self.output == "logit":
            raise ValueError("func returned probabilities. Set output='probability'.")
        return _members_of(scores, self._given_classes())


class PrecomputedClassifier(ScoresClassifier):
    """A trained model whose scores are columns of X.

    It counts as frozen. The other columns, such as features or embeddings, serve the audit and
    novelty of an estimator around it. Nothing can tell whether the model was trained on a row, so
    give held-out or out-of-fold scores.

    Parameters
    ----------
    columns : str, int, list, or list of lists
        The names or positions of the columns: one for each class, or one such list for each member
        of an ensemble. With two classes, one column for the second of `classes` is enough.
    classes : array-like of shape (n_classes,)
        The labels, in the order of the scores.
    output : {"probability", "logit"}, default="probability"
        What the scores are.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels in sorted order, which the columns of `predict_proba` follow.

    See Also
    --------
    FunctionClassifier : The same for a model that can be called.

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
        """Return where the scores are in `X`, in the shape of `columns`."""
        keys = np.array(self.columns, dtype=object)
        if not keys.size or not are_column_keys(keys.flat):
            raise ValueError(
                "columns must be a column's name or position, a list with one for each class, or "
                "one such list for each member. The scores themselves go into X."
            )
        return np.reshape([column_position(X, key) for key in keys.flat], keys.shape)

    def _scores(self, X: Table) -> np.ndarray:
        positions, table = self._positions(X), as_table(X)
        columns = [to_numbers(column_at(table, position)) for position in positions.flat]
        return np.column_stack(columns).reshape(count_rows(X), *positions.shape)


def _positions_by_name(names: list[Any], classes: np.ndarray) -> list[int] | None:
    """Return where each class is among these names, if they are the classes in any order."""
    given, wanted = list(map(to_key, names)), list(map(to_key, classes.tolist()))
    return [given.index(name) for name in wanted] if sorted(given) == sorted(wanted) else None


def _given_names(scores: Any) -> list[Any]:
    """Return the names of a frame's columns, or that of a series; none if they are a count."""
    if nw.dependencies.is_into_series(scores):
        return [name] if isinstance(name := getattr(scores, "name", None), str) else []
    is_counted = getattr(getattr(scores, "columns", None), "start", None) == 0  # A RangeIndex.
    return [] if is_counted else column_names(scores) or []


def _by_class_name(scores: Any, classes: np.ndarray, output: str) -> Any:
    """Return a frame's scores in the order of `classes`, if its columns are named for them."""
    names, texts = _given_names(scores), list(map(to_text, classes.tolist()))
    if (order := _positions_by_name(names, classes)) is not None:
        return np.column_stack([column_at(as_table(scores), position) for position in order])
    named = [name for name in names if isinstance(name, str) and name in texts]
    if len(classes) == 2 and named == names == texts[:1]:  # The lone score is the first class's.
        return -np.asarray(scores) if output == "logit" else 1 - np.asarray(scores)
    if len(names) == len(texts) and any(names.index(name) != texts.index(name) for name in named):
        raise ValueError(
            f"func returned the columns {names}, of which only some are among the classes "
            f"{classes.tolist()}, and in other places. Name each column for its class."
        )
    return scores


def _members_of(belief: Distribution, classes: np.ndarray) -> np.ndarray:
    """Return the members of a distribution that a function gave, in the order of `classes`."""
    if not isinstance(belief, Empirical) or belief.weights is not None:
        kind = "weighted Empirical" if isinstance(belief, Empirical) else type(belief).__name__
        raise TypeError(
            f"func returned a {kind}, but FunctionClassifier takes scores or members of equal "
            "weight. Return its mean(), and audit that with UncertaintyClassifier. To keep the "
            "distribution, write an estimator with classes_ and predict_distribution."
        )
    if (names := belief.classes.tolist()) == list(range(len(names))):  # It was given none.
        return belief.probabilities
    if (order := _positions_by_name(names, classes)) is None:
        raise ValueError(
            f"func returned an Empirical of the classes {names}, but classes is "
            f"{classes.tolist()}. Give both the same labels."
        )
    return belief.probabilities[..., order]


def _by_member(given: Any, n_rows: int, classes: np.ndarray, name: str) -> np.ndarray:
    """Return the scores as (row, member, column), or refuse their shape."""
    try:
        scores = np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} needs scores as an array of numbers: {error}") from error
    shape, widths = scores.shape, (1, 2) if len(classes) == 2 else (len(classes),)
    scores = scores[:, None] if scores.ndim == 1 else scores
    scores = scores[:, None] if scores.ndim == 2 else scores
    if scores.ndim != 3 or len(scores) != n_rows or scores.shape[2] not in widths or 0 in shape[1:]:
        raise ValueError(
            f"{name} got scores of shape {shape} for {n_rows} rows and {len(classes)} classes. "
            "Give (rows, classes) or (rows, members, classes); two classes need only one column."
        )
    return scores


def _from_logits(scores: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return expit(scores * [-1, 1]) if scores.shape[2] == 1 else softmax(scores, axis=2)


def _from_shares(scores: np.ndarray) -> np.ndarray:
    """Return probabilities that sum to 1, and NaN for what is none."""
    if scores.shape[2] == 1:
        scores = np.concatenate([1 - scores, scores], axis=2)
    sums = np.einsum("rmk->rm", scores)[..., None]
    is_valid = (scores >= -1e-6) & (np.abs(sums - 1) <= ROUNDING)
    return np.asarray(np.maximum(scores, 0) / np.where(is_valid, sums, np.nan))
