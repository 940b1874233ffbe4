"""The prediction methods, for any classifier that holds a predictor."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from sklearn_wuq._estimators.predictor import Batch, Predictor
from sklearn_wuq._members.base import LazyDistribution
from sklearn_wuq._utils.blocks import BATCH_VALUES, map_blocks
from sklearn_wuq._utils.typing import Table
from sklearn_wuq.distributions import Dirichlet, Distribution, Empirical
from sklearn_wuq.distributions._empirical import Discretised
from sklearn_wuq.measures._base import KINDS, Uncertainty
from sklearn_wuq.measures._quantify import (
    Assessment,
    MeasureLike,
    assessment,
    bind_measure,
    cheapest,
    label_costs,
)

Reduction = Callable[[Distribution], Sequence[np.ndarray]]


class DistributionClassifier(ClassifierMixin, BaseEstimator):
    """Turns a predictor's batches into labels, probabilities and uncertainty."""

    measure: MeasureLike
    n_jobs: int | None
    verbose: int
    classes_: np.ndarray
    _predictor: Predictor

    def predict(self, X: Table) -> np.ndarray:
        """Return the likeliest label or, under a cost or an order, the cheapest.

        Without costs, a wrapped model keeps its own label. The exceptions are ensembles and
        Bayesian models that are not frozen, and carry no rule such as class weights.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Rows, in any form that `fit` accepted.

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels.
        """
        self._check_fitted()
        if self._keeps_labels():
            return self.classes_[
                self._in_batches(lambda rows: [self._predictor.labels(rows)], X)[0]
            ]
        costs = label_costs(self.measure, self.classes_)
        [chosen] = self._reduce(X, lambda block: [cheapest(block._summary().mean(), costs)])
        return self.classes_[chosen]

    def predict_proba(self, X: Table) -> np.ndarray:
        """Return the mean of :meth:`predict_distribution`.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Rows, in any form that `fit` accepted.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Class probabilities, in the order of `classes_`.
        """
        self._check_fitted()
        return self._reduce(X, lambda block: [block._summary().mean()])[0]

    def predict_uncertainty(self, X: Table) -> Uncertainty:
        """Return each row's total, aleatoric and epistemic uncertainty.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Rows, in any form that `fit` accepted.

        Returns
        -------
        Uncertainty
            Three arrays of shape (n_samples,), in the units of `measure`.
        """
        self._check_fitted()
        measure = bind_measure(self.measure, self.classes_)

        def batch(rows: Any) -> Uncertainty:
            return self._assess(rows, measure).uncertainty

        return Uncertainty(*self._in_batches(batch, X))

    def predict_distribution(self, X: Table) -> Distribution:
        """Return the belief about each row's class probabilities.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Rows, in any form that `fit` accepted.

        Returns
        -------
        Empirical or Dirichlet
            One row per row of X. With novelty on, the last `n_classes` members are the
            vertices of the simplex, which have no weight in familiar rows.
        """
        self._check_fitted()
        return self._distribution(X, self._predictor)

    def assess(self, X: Table, kinds: Collection[str] = KINDS) -> Assessment:
        """Return labels, probabilities and uncertainty from one pass through the model.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Rows, in any form that `fit` accepted.
        kinds : collection of str, default=("total", "aleatoric", "epistemic")
            The kinds of uncertainty that are needed. The total is always there; the others
            may be skipped and come back as NaN, which saves time.

        Returns
        -------
        Assessment
            A named tuple with `labels`, `proba`, `uncertainty` and `doubt`.
        """
        self._check_fitted()
        measure = bind_measure(self.measure, self.classes_, kinds)

        def batch(rows: Any) -> list[np.ndarray]:
            labels, proba, uncertainty, doubt = self._assess(rows, measure)
            return [labels, proba, doubt, *uncertainty]

        labels, proba, doubt, *parts = self._in_batches(batch, X)
        return Assessment(labels, proba, Uncertainty(*parts), doubt)

    def _check_fitted(self) -> None:
        check_is_fitted(self)

    def _keeps_labels(self) -> bool:
        has_own = self._predictor.label_model is not None
        return has_own and label_costs(self.measure, self.classes_) is None

    def _assess(self, rows: Any, measure: Reduction) -> Assessment:
        batch = self._predictor.batch(rows, with_labels=self._keeps_labels())
        proba, *parts = _apply(lambda block: [block._summary().mean(), *measure(block)], batch)
        return assessment(self.measure, self.classes_, proba, Uncertainty(*parts), batch.chosen)

    def _distribution(self, X: Table, predictor: Predictor) -> Distribution:
        arrays = self._in_batches(
            lambda rows: _apply(_parameters, predictor.batch(rows, same_members=True)), X
        )
        if arrays[0].ndim == 2:
            return Dirichlet(arrays[0], classes=self.classes_)
        weights = arrays[1] if len(arrays) > 1 else None
        kind = Discretised if predictor.is_continuous else Empirical
        return kind._trusted(arrays[0], weights, self.classes_.copy())

    def _reduce(self, X: Table, reduce: Reduction) -> Sequence[np.ndarray]:
        return self._in_batches(lambda rows: _apply(reduce, self._predictor.batch(rows)), X)

    def _in_batches(self, function: Callable[[Any], Any], X: Table) -> Sequence[np.ndarray]:
        return map_blocks(
            function,
            X,
            values_per_row=self._predictor.batch_width,
            block_values=BATCH_VALUES,
            n_jobs=self.n_jobs or 1,
            progress="Predicting" if self.verbose else None,
        )


def _apply(reduce: Reduction, batch: Batch) -> Sequence[np.ndarray]:
    """Apply `reduce` to the distribution of a batch, block by block."""

    def run(part: LazyDistribution) -> Sequence[np.ndarray]:
        return map_blocks(
            lambda codes: reduce(part.expand(codes)), part.codes, values_per_row=part.width
        )

    results = run(batch.parts[0])
    for part in batch.parts[1:]:
        results = [np.array(whole) for whole in results]  # They may be views of the codes.
        for whole, values in zip(results, run(part), strict=True):
            whole[part.rows] = values
    return results


def _parameters(block: Distribution) -> list[np.ndarray]:
    rows = block._summary()
    if not isinstance(block, Empirical):
        return [rows.alpha]
    members = rows.values.transpose(1, 2, 0)
    return [members] if block.weights is None else [members, block._row_weights().copy()]
