"""Scorers that bring the uncertainty metrics to scikit-learn's model selection.

`sklearn.metrics.make_scorer` cannot call `predict_uncertainty`, and pipelines and searches do not
forward that method. The scorer here finds the step that has it, predicts once, and computes all
requested metrics from that one pass. For a plain classifier, the total uncertainty is one minus its
probability of the label that it predicts.
"""

import numbers
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils.metadata_routing import MetadataRequest

from sklearn_wuq._estimators.classifier import UncertaintyClassifier
from sklearn_wuq._estimators.functions import assess
from sklearn_wuq._utils.containers import check_weights
from sklearn_wuq._utils.labels import chance_of_error, check_label_pair, find_errors, positions_in
from sklearn_wuq._utils.nesting import (
    classes_of,
    gives_uncertainty,
    last_step,
    last_step_and_features,
    measure_of,
)
from sklearn_wuq._utils.splitting import Sample, out_of_fold
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Estimator, Labels, Table
from sklearn_wuq._utils.validation import check_choice, check_share
from sklearn_wuq.measures import Measure, Wasserstein
from sklearn_wuq.measures._base import Uncertainty
from sklearn_wuq.measures._quantify import Assessment
from sklearn_wuq.metrics._calibration import calibration_error
from sklearn_wuq.metrics._ranking import accuracy_at_coverage, augrc, aurc, error_auroc

# The metrics that are the mean of one kind of uncertainty, each with its kind.
MEAN_METRICS = {f"neg_mean_{kind}": kind for kind in Uncertainty._fields}
# All metrics that are computed here. Any other name is passed on to scikit-learn.
METRICS = [
    "neg_aurc",
    "neg_augrc",
    "accuracy_at_coverage",
    "error_auroc",
    "neg_calibration_error",
    "neg_rejection_cost",
    "neg_mean_uncertainty",
    *MEAN_METRICS,
]
# The keyword arguments that a scorer takes, each with the metric that it belongs to.
METRIC_OF_PARAMETER = {
    "coverage": "accuracy_at_coverage",
    "cost": "neg_rejection_cost",
    "cost_matrix": "neg_rejection_cost",
}


@stored
class UncertaintyScorer:
    """The callable that :func:`make_uncertainty_scorer` returns, with its checked arguments.

    It follows scikit-learn's protocol for scorers, including metadata routing. A fitted search
    holds it, so it is part of the stored format.
    """

    def __init__(self, metric: str | list[Any], kind: str, params: dict[str, Any]) -> None:
        self.metric = metric
        self.kind = kind
        self.params = params
        self._weights_alias: bool | str | None = True

    def __repr__(self) -> str:
        params = "".join(f", {name}={value!r}" for name, value in self.params.items())
        return f"make_uncertainty_scorer({self.metric!r}, kind={self.kind!r}{params})"

    def __call__(
        self, estimator: Estimator, X: Table, y_true: Labels, sample_weight: ArrayLike | None = None
    ) -> float | dict[str, float]:
        """Return the score of a fitted model or, for a list of metrics, a dict of scores."""
        names = [self.metric] if isinstance(self.metric, str) else self.metric
        ours = [name for name in names if name in METRICS]
        scores = self._score(ours, estimator, X, y_true, sample_weight) if ours else {}
        for name in set(names) - set(ours):
            scores[name] = get_scorer(name)(estimator, X, y_true, sample_weight=sample_weight)
        if isinstance(self.metric, str):
            return scores[self.metric]
        return {name: scores[name] for name in names}

    def _score(
        self,
        names: list[str],
        model: Estimator,
        X: Table,
        y: Labels,
        sample_weight: ArrayLike | None,
    ) -> dict[str, float]:
        """Return the named `METRICS`, all from one pass through the model."""
        kinds = {
            MEAN_METRICS.get(name, self.kind) for name in names if name != "neg_calibration_error"
        }
        if gives_uncertainty(model):
            model, X = last_step_and_features(model, X)
            assessment = assess(model, X, kinds)
        else:
            assessment = _assess_plain_classifier(model, X, y, kinds)
        wrong = find_errors(y, assessment.labels)
        weights = check_weights(sample_weight, len(wrong))
        scores = assessment.ranking(self.kind)
        # The labels are compared only once. In their place, the metrics get true labels that are
        # all False, and predictions that are True where the real ones are wrong.
        labels = np.zeros_like(wrong), wrong

        def mean(values: np.ndarray) -> float:
            # A row of weight 0 is left out, as its value may be infinite.
            return float(np.average(values[weights > 0], weights=weights[weights > 0]))

        def score(name: str) -> float:
            if name == "neg_aurc":
                return -aurc(*labels, scores, sample_weight=weights)
            if name == "neg_augrc":
                return -augrc(*labels, scores, sample_weight=weights)
            if name == "accuracy_at_coverage":
                share = self.params.get("coverage", 0.8)
                return accuracy_at_coverage(*labels, scores, coverage=share, sample_weight=weights)
            if name == "error_auroc":
                if 0 < mean(wrong) < 1:
                    return error_auroc(*labels, scores, sample_weight=weights)
                return mean(~wrong)  # AUROC is undefined: give 1 for no errors, and 0 for all.
            if name == "neg_calibration_error":
                predicted = positions_in(classes_of(model), assessment.labels)
                stated = chance_of_error(assessment.proba, predicted)
                return -calibration_error(*labels, stated, sample_weight=weights)
            if name == "neg_rejection_cost":
                return -mean(self._row_costs(model, X, y, assessment))
            return -mean(getattr(assessment.uncertainty, MEAN_METRICS.get(name, self.kind)))

        return {name: score(name) for name in names}

    def _row_costs(
        self, model: Estimator, X: Table, y: Labels, assessment: Assessment
    ) -> np.ndarray:
        """Return what each row costs: the price of a rejection, or else the loss of its label.

        A rejector makes its own decisions. Any other model follows Chow's rule, and rejects a row
        whose uncertainty exceeds the price of a rejection.
        """
        classes = classes_of(model)
        matrix = _cost_matrix(model, self.params.get("cost_matrix"), classes)
        truth, predicted = (
            positions_in(classes, labels) for labels in check_label_pair(y, assessment.labels)
        )
        # Shape (row, class): what the row's label would cost if that class were the true one.
        cost_by_truth = (1 - np.eye(len(classes)) if matrix is None else matrix).T[predicted]
        uncertainty = assessment.ranking(self.kind)
        if matrix is not None and self.kind == "total":
            uncertainty = np.einsum("rk,rk->r", assessment.proba, cost_by_truth)
        if hasattr(model, "read_stakes"):
            cost_by_truth = cost_by_truth * model.read_stakes(X)
        # A true label that the model does not know has the position -1, and costs the most.
        losses = np.where(
            truth < 0, cost_by_truth.max(axis=1), cost_by_truth[np.arange(len(truth)), truth]
        )
        price = self.params["cost"]
        accepted = model.accept(X, assessment) if hasattr(model, "accept") else uncertainty <= price
        return np.where(accepted, losses, price)

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Under metadata routing, decline the weights or take them under another name."""
        self._weights_alias = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """Return the request for `sample_weight`, the only metadata that the scorer takes."""
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=self._weights_alias)
        return request

    def _accept_sample_weight(self) -> bool:
        """Tell scikit-learn that the scorer takes weights.

        A weighted search asks this of each scorer in a dict, and crashes without an answer.
        """
        return True


def make_uncertainty_scorer(
    metric: str | Sequence[str], *, kind: str = "total", **params: Any
) -> UncertaintyScorer:
    """Make a scorer from one or more uncertainty metrics.

    The scorer works wherever scikit-learn takes one: in `cross_validate`, searches,
    `learning_curve` and the like. As always there, higher is better, so losses are negated.

    Parameters
    ----------
    metric : str or list of str
        A list gives one scorer that returns a dict, from one pass through the model. It may
        also hold scikit-learn's own scorer names.

        - "neg_aurc", "neg_augrc", "accuracy_at_coverage", "error_auroc": see those functions.
          A fold with no errors has an "error_auroc" of 1, and one with only errors 0.
        - "neg_calibration_error": minus :func:`calibration_error` of the chance that the label is
          wrong, which is the default measure's total. `kind` plays no part.
        - "neg_mean_uncertainty": minus the mean of `kind`. "neg_mean_total",
          "neg_mean_aleatoric" and "neg_mean_epistemic" name the kind themselves.
        - "neg_rejection_cost": minus the mean cost, where a rejection costs `cost` and an error
          what `cost_matrix` says. A model that is no rejector rejects where `kind` exceeds
          `cost`; under a cost matrix, the total is the expected cost of its label.
    kind : {"total", "aleatoric", "epistemic"}, default="total"
        The uncertainty to score.
    **params : dict
        `coverage` (default 0.8) for "accuracy_at_coverage"; `cost` and `cost_matrix` for
        "neg_rejection_cost". The matrix is given as in :class:`~sklearn_wuq.measures.Wasserstein`.
        By default it is that of the model's measure, or else 1 for every error. A true label that
        the model does not know costs as much as the worst mistake with the same answer. A
        rejector's `stakes` multiply the cost of its errors.

    Returns
    -------
    callable
        ``scorer(model, X, y, sample_weight=None)``.

    See Also
    --------
    aurc : The area under the risk-coverage curve.
    error_auroc : How well uncertainty tells errors from right answers.

    Notes
    -----
    Aleatoric and epistemic uncertainty can be scored only for a model that has them, such as
    ``UncertaintyClassifier(model)``. A plain classifier's total uncertainty comes from its own
    `predict_proba`. If it has only scores, each half of the scored rows is calibrated on the other
    half. That repeats on every call, which blurs `permutation_importance`: wrap the model for that.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.model_selection import cross_validate
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_wuq import UncertaintyClassifier
    >>> from sklearn_wuq.metrics import make_uncertainty_scorer
    >>> scoring = make_uncertainty_scorer(["neg_aurc", "accuracy"])
    >>> X, y = load_wine(return_X_y=True)
    >>> sorted(cross_validate(UncertaintyClassifier(GaussianNB()), X, y, scoring=scoring))
    ['fit_time', 'score_time', 'test_accuracy', 'test_neg_aurc']
    """
    # A search turns a scorer's error into NaN, so everything that can be checked is checked here.
    names = list(metric) if isinstance(metric, list | tuple | set) else [metric]
    if not names or any(name not in [*METRICS, *get_scorer_names()] for name in names):
        raise ValueError(f"metric must be one of {METRICS}, or a list of them; got {metric!r}.")
    for name in params:
        if METRIC_OF_PARAMETER.get(name) not in names:
            raise ValueError(
                f"{name!r} is no parameter of {metric!r}; there are {METRIC_OF_PARAMETER}."
            )
    check_share(params.get("coverage", 1), "coverage", may_be_one=True)
    if "neg_rejection_cost" in names:
        _check_costs(params.get("cost"), params.get("cost_matrix"))
    check_choice(kind, "kind", Uncertainty._fields)
    return UncertaintyScorer(metric if isinstance(metric, str) else names, kind, params)


def _check_costs(cost: Any, matrix: Any) -> None:
    """Refuse a price of a rejection or a cost matrix that would fail during scoring."""
    if not (isinstance(cost, numbers.Real) and 0 < float(cost) < np.inf):
        raise ValueError(
            "neg_rejection_cost needs cost=, the positive price of a rejection where an error "
            f"costs 1; got {cost!r}."
        )
    if matrix is None:
        return
    if np.ndim(matrix) != 2:
        raise ValueError(f"cost_matrix must be a square matrix or data frame, got {matrix!r}.")
    # The model's classes are not known yet, so the measure checks the matrix against its own.
    labels = np.array(getattr(matrix, "columns", range(len(matrix))), dtype=object)
    Wasserstein(cost=matrix).costs(labels)


def _assess_plain_classifier(model: Estimator, X: Table, y: Labels, kinds: set[str]) -> Assessment:
    """Assess a model that has no uncertainty of its own. AU and EU are NaN.

    TU is one minus the probability of the predicted label.
    """
    if kinds - {"total"}:
        raise TypeError(
            f"{type(last_step(model)).__name__} has no aleatoric or epistemic uncertainty to "
            "score: the split is learnt from the training rows, which a scorer does not get. "
            "Score UncertaintyClassifier(model) in its place."
        )
    if hasattr(model, "predict_proba"):
        proba = model.predict_proba(X)
    else:
        proba = _cross_calibrated_probabilities(model, X, y)
    labels = np.ravel(model.predict(X))
    proba = proba / proba.sum(axis=1, keepdims=True)
    total = chance_of_error(proba, positions_in(classes_of(model), labels))
    return Assessment(labels, proba, Uncertainty(total, total * np.nan, total * np.nan), total)


def _cross_calibrated_probabilities(model: Estimator, X: Table, y: Labels) -> np.ndarray:
    """Turn a model's scores into probabilities, calibrating each half of the rows on the other."""
    # The seeds are fixed: a scorer has no random_state, and must give one model one score.
    wrapper = UncertaintyClassifier(
        FrozenEstimator(model), novelty=None, seen=False, random_state=0
    )
    sample = Sample.checked(wrapper, X, y, {}, np.random.RandomState(0))
    return out_of_fold(_predict_proba, wrapper, sample, sample.folds(2, shuffle=True))


def _predict_proba(wrapper: Estimator, X: Table, y: np.ndarray) -> np.ndarray:
    """Return the probabilities of one fold. `out_of_fold` also passes its labels."""
    return np.asarray(wrapper.predict_proba(X))


def _cost_matrix(model: Estimator, given: Any, classes: np.ndarray) -> np.ndarray | None:
    """Return the cost of each (true class, label): as given, or else by the model's measure.

    It is None if all errors cost the same.
    """
    measure = measure_of(model) if given is None else Wasserstein(cost=given)
    return measure.costs(classes) if isinstance(measure, Measure) else None
