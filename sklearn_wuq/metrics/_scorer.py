"""Scorers for scikit-learn's model selection."""

import numbers
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils.metadata_routing import MetadataRequest

from sklearn_wuq._estimators.classifier import UncertaintyClassifier
from sklearn_wuq._estimators.functions import assess
from sklearn_wuq._utils.containers import check_weights
from sklearn_wuq._utils.labels import chance_of_error, find_errors, label_pair, positions_in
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

MEANS = {f"neg_mean_{kind}": kind for kind in Uncertainty._fields}
NAMES = [
    "neg_aurc",
    "neg_augrc",
    "accuracy_at_coverage",
    "error_auroc",
    "neg_calibration_error",
    "neg_rejection_cost",
    "neg_mean_uncertainty",
    *MEANS,
]
PARAMETERS = {
    "coverage": "accuracy_at_coverage",
    "cost": "neg_rejection_cost",
    "cost_matrix": "neg_rejection_cost",
}


def make_uncertainty_scorer(
    metric: str | Sequence[str], *, kind: str = "total", **params: Any
) -> "UncertaintyScorer":
    """Return a scorer for `cross_validate`, searches, `learning_curve` and the like.

    As always in scikit-learn, higher is better.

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
    # A search turns a scorer's error into NaN, so everything possible is checked here.
    names = list(metric) if isinstance(metric, list | tuple | set) else [metric]
    if not names or any(name not in [*NAMES, *get_scorer_names()] for name in names):
        raise ValueError(f"metric must be one of {NAMES}, or a list of them; got {metric!r}.")
    for name in params:
        if PARAMETERS.get(name) not in names:
            raise ValueError(f"{name!r} is no parameter of {metric!r}; there are {PARAMETERS}.")
    check_share(params.get("coverage", 1), "coverage", may_be_one=True)
    cost = params.get("cost")
    if "neg_rejection_cost" in names and not (
        isinstance(cost, numbers.Real) and 0 < float(cost) < np.inf
    ):
        raise ValueError(
            "neg_rejection_cost needs cost=, the positive price of a rejection where an error "
            f"costs 1; got {cost!r}."
        )
    if (matrix := params.get("cost_matrix")) is not None:
        if np.ndim(matrix) != 2:
            raise ValueError(f"cost_matrix must be a square matrix or data frame, got {matrix!r}.")
        labels = np.array(getattr(matrix, "columns", range(len(matrix))), dtype=object)
        Wasserstein(cost=matrix).costs(labels)
    check_choice(kind, "kind", Uncertainty._fields)
    return UncertaintyScorer(metric if isinstance(metric, str) else names, kind, params)


@stored
class UncertaintyScorer:
    """What :func:`make_uncertainty_scorer` returns."""

    def __init__(self, metric: str | list[Any], kind: str, params: dict[str, Any]) -> None:
        self.metric, self.kind, self.params = metric, kind, params
        self._weights_alias: bool | str | None = True

    def __repr__(self) -> str:
        params = "".join(f", {name}={value!r}" for name, value in self.params.items())
        return f"make_uncertainty_scorer({self.metric!r}, kind={self.kind!r}{params})"

    def __call__(
        self, estimator: Estimator, X: Table, y_true: Labels, sample_weight: Any = None
    ) -> Any:
        names = [self.metric] if isinstance(self.metric, str) else self.metric
        ours = [name for name in names if name in NAMES]
        scores = self._score(ours, estimator, X, y_true, sample_weight) if ours else {}
        for name in set(names) - set(ours):
            scores[name] = get_scorer(name)(estimator, X, y_true, sample_weight=sample_weight)
        return (
            scores[self.metric] if isinstance(self.metric, str) else {n: scores[n] for n in names}
        )

    def _score(
        self, names: list[str], model: Estimator, X: Table, y: Labels, weights: Any
    ) -> dict[str, float]:
        kinds = {MEANS.get(name, self.kind) for name in names if name != "neg_calibration_error"}
        if gives_uncertainty(model):
            model, X = last_step_and_features(model, X)
            result = assess(model, X, kinds)
        else:
            result = _assess_plain(model, X, y, kinds)
        wrong = find_errors(y, result.labels)
        weights = check_weights(weights, len(wrong))
        # The labels are compared once; the metrics see only whether they matched.
        ranking = (np.zeros_like(wrong), wrong, result.ranking(self.kind))

        def mean(values: np.ndarray) -> float:
            return float(np.average(values[weights > 0], weights=weights[weights > 0]))

        def score(name: str) -> float:
            if name in ("neg_aurc", "neg_augrc"):
                return -(aurc if name == "neg_aurc" else augrc)(*ranking, sample_weight=weights)
            if name == "accuracy_at_coverage":
                coverage = self.params.get("coverage", 0.8)
                return accuracy_at_coverage(*ranking, coverage=coverage, sample_weight=weights)
            if name == "error_auroc":
                is_defined = 0 < mean(wrong) < 1
                return error_auroc(*ranking, sample_weight=weights) if is_defined else mean(~wrong)
            if name == "neg_calibration_error":
                said = positions_in(classes_of(model), result.labels)
                stated = chance_of_error(result.proba, said)
                return -calibration_error(*ranking[:2], stated, sample_weight=weights)
            if name == "neg_rejection_cost":
                return -mean(self._costs(model, X, y, result))
            return -mean(getattr(result.uncertainty, MEANS.get(name, self.kind)))

        return {name: score(name) for name in names}

    def _costs(self, model: Estimator, X: Table, y: Labels, result: Assessment) -> np.ndarray:
        """Return what each row costs, answered or rejected."""
        classes, given = classes_of(model), self.params.get("cost_matrix")
        matrix = _cost_matrix(model, given, classes)
        truth, said = (positions_in(classes, each) for each in label_pair(y, result.labels))
        by_truth = (1 - np.eye(len(classes)) if matrix is None else matrix).T[said]
        doubt = result.ranking(self.kind)
        if matrix is not None and self.kind == "total":
            doubt = np.einsum("rk,rk->r", result.proba, by_truth)
        if hasattr(model, "read_stakes"):
            by_truth = by_truth * model.read_stakes(X)
        # A true label that the model does not know has the position -1.
        losses = np.where(truth < 0, by_truth.max(axis=1), by_truth[np.arange(len(truth)), truth])
        cost = self.params["cost"]
        accepted = model.accept(X, result) if hasattr(model, "accept") else doubt <= cost
        return np.where(accepted, losses, cost)

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Under metadata routing, decline the weights or take them under another name."""
        self._weights_alias = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """Return the request for weights."""
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=self._weights_alias)
        return request

    def _accept_sample_weight(self) -> bool:
        # A weighted search asks this of each scorer in a dict, and crashes without an answer.
        return True


def _cost_matrix(model: Estimator, given: Any, classes: np.ndarray) -> np.ndarray | None:
    """Return the cost of each (truth, label): as given, or else by the measure of the model."""
    measure = measure_of(model) if given is None else Wasserstein(cost=given)
    return measure.costs(classes) if isinstance(measure, Measure) else None


def _assess_plain(model: Estimator, X: Table, y: Labels, kinds: set[str]) -> Assessment:
    """Take the total from the model's own probabilities, or from its calibrated scores."""
    if kinds - {"total"}:
        raise TypeError(
            f"{type(last_step(model)).__name__} has no aleatoric or epistemic uncertainty to "
            "score: the split is learnt from the training rows, which a scorer does not get. "
            "Score UncertaintyClassifier(model) in its place."
        )
    if hasattr(model, "predict_proba"):
        proba = model.predict_proba(X)
    else:
        # A scorer has no random_state, and must give one model one score.
        wrapper = UncertaintyClassifier(
            FrozenEstimator(model), novelty=None, seen=False, random_state=0
        )
        sample = Sample.checked(wrapper, X, y, {}, np.random.RandomState(0))
        proba = out_of_fold(_probabilities, wrapper, sample, sample.folds(2, shuffle=True))
    labels, proba = np.ravel(model.predict(X)), proba / proba.sum(axis=1, keepdims=True)
    total = chance_of_error(proba, positions_in(classes_of(model), labels))
    return Assessment(labels, proba, Uncertainty(total, total * np.nan, total * np.nan), total)


def _probabilities(wrapper: Any, X: Table, y: np.ndarray) -> np.ndarray:
    return np.asarray(wrapper.predict_proba(X))
