"""What the two models of a comparison say of the rows."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sklearn_wuq._fitting._nesting import is_wrapper, last_step, reach, transform, unwrap
from sklearn_wuq._fitting._outputs import has_several_outputs
from sklearn_wuq._labels._comparing import chance_of_error, positions_in
from sklearn_wuq.estimators._functions import assess
from sklearn_wuq.inspection._predictions import plain_probabilities


class Answers(NamedTuple):
    """One model's labels before any rejection, and how sure it is of them."""

    classes: np.ndarray
    labels: np.ndarray
    proba: np.ndarray
    #: False if `proba` stands for scores or bare labels, and so only ranks the rows.
    has_probabilities: bool = True
    #: The rows that a rejector answers. None for other models.
    accepted: np.ndarray | None = None

    def stated_error(self) -> np.ndarray:
        """Return the chance that each label is wrong, by the model's own account."""
        return chance_of_error(self.proba, positions_in(self.classes, self.labels))

    def answered(self) -> np.ndarray:
        """Return a mask of the rows that are not passed on."""
        return np.ones(len(self.labels), dtype=bool) if self.accepted is None else self.accepted


def assessed_answers(model: Any, X: Any) -> Answers:
    """Ask a model with uncertainty, or a rejector."""
    last, features = reach(model, X)
    found = assess(last, features, ("total",))
    accepted = last.accept(features, found) if hasattr(last, "decide") else None
    return Answers(np.asarray(last.classes_), found.labels, found.proba, accepted=accepted)


def baseline_answers(model: Any, X: Any) -> Answers:
    """Ask any fitted classifier."""
    last = last_step(model)
    if hasattr(last, "predict_distribution"):
        return assessed_answers(model, X)
    if isinstance(last, BaseEstimator) and not hasattr(last, "classes_"):
        check_is_fitted(last)
    if not hasattr(last, "classes_") or not hasattr(last, "predict") or has_several_outputs(last):
        raise TypeError(
            "baseline must be a fitted classifier of one output, with predict and classes_; got "
            f"{type(last).__name__}. For a function or for stored scores, pass a "
            "FunctionClassifier or a PrecomputedClassifier."
        )
    classes, labels = np.asarray(last.classes_), np.ravel(model.predict(X))
    if hasattr(model, "predict_proba") or hasattr(model, "decision_function"):
        proba = plain_probabilities(model, X)
    else:
        proba = np.eye(len(classes))[positions_in(classes, labels)]
    return Answers(classes, labels, proba, hasattr(model, "predict_proba"))


def bare_answers(model: Any, X: Any, ours: Answers) -> Answers | None:
    """Ask the model inside all of our wrappers, if there is one."""
    bare, (last, X) = None, reach(model, X)
    while is_wrapper(last):
        if bare is not None:
            X = transform(unwrap(bare)[0], X)
        bare = last.estimator_
        last = unwrap(bare)[1]
    if bare is None:
        return None
    try:
        proba = plain_probabilities(bare, X)
    except ValueError:  # The wrappers adapt some input, such as the columns of a kernel.
        return None
    # Labels that follow a rule or a cost are the user's choice, and hold for both.
    are_likeliest = (ours.labels == ours.classes[ours.proba.argmax(axis=1)]).all()
    labels = ours.classes[proba.argmax(axis=1)] if are_likeliest else ours.labels
    return Answers(ours.classes, labels, proba, hasattr(bare, "predict_proba"))
