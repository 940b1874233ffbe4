"""The public prediction methods, as reductions of each row's second-order distribution.

The probabilities are the distribution's mean, the label is the class of least expected cost under
them unless the wrapped model keeps its own, and the uncertainty is a measure from `measures/`.
`DistributionClassifier` computes them at two sizes, so that the members of all rows never have to
exist at once:

1. `_in_batches` cuts X into *batches* of thousands of rows, which hides the fixed cost of a call to
   the model.
2. `Predictor.batch`, in `predictor.py`, calls the model on one batch and keeps compact *codes*,
   such as the leaves of trees, or a mean and a spread for each row.
3. `_reduce_batch` expands the codes into members one *block* at a time, and reduces each block to a
   few numbers a row while it is still in the processor's cache.

To follow one prediction, read `predict_uncertainty` and then `_assess_batch`.
"""

from collections.abc import Callable, Collection, Sequence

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
    bind_measure,
    build_assessment,
    cheapest_labels,
    label_costs,
)

#: A function from the distribution of a block of rows to arrays whose first axis is those rows.
Reduction = Callable[[Distribution], Sequence[np.ndarray]]


class DistributionClassifier(ClassifierMixin, BaseEstimator):
    """Base class of the classifiers that predict a second-order distribution for each row.

    A subclass has the parameters `measure`, `n_jobs` and `verbose`, and its `fit` sets `classes_`
    and `_predictor`. All the prediction methods follow from those.
    """

    measure: MeasureLike
    n_jobs: int | None
    verbose: int
    classes_: np.ndarray
    _predictor: Predictor

    def predict(self, X: Table) -> np.ndarray:
        """Return a class label for each row.

        If `measure` has a cost or an order, it is the label of least expected cost. Otherwise it is
        the likeliest class under :meth:`predict_proba` for an ensemble or a Bayesian model that is
        not frozen and has no rule of its own, such as class weights. Any other wrapped model keeps
        its own label, even where :meth:`predict_proba` finds another class likelier.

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
            [chosen] = self._in_batches(lambda rows: [self._predictor.labels(rows)], X)
        else:
            costs = label_costs(self.measure, self.classes_)
            [chosen] = self._reduce(
                X, lambda block: [cheapest_labels(block._summary().mean(), costs)]
            )
        return self.classes_[chosen]

    def predict_proba(self, X: Table) -> np.ndarray:
        """Return the class probabilities, which are the mean of :meth:`predict_distribution`.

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

        They are what `measure` makes of :meth:`predict_distribution`, with one exception. Under the
        default measure, the total is the chance that the label from :meth:`predict` is wrong. So it
        is higher than that of :func:`quantify` where a wrapped model keeps a label of its own that
        is not the likeliest. The other two need not add up to the total.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Rows, in any form that `fit` accepted.

        Returns
        -------
        Uncertainty
            A named tuple of three arrays of shape (n_samples,), in the units of `measure`:
            `total`, `aleatoric` and `epistemic`.
        """
        self._check_fitted()
        measure = bind_measure(self.measure, self.classes_)

        def uncertainty_of(rows: Table) -> Uncertainty:
            return self._assess_batch(rows, measure).uncertainty

        return Uncertainty(*self._in_batches(uncertainty_of, X))

    def predict_distribution(self, X: Table) -> Distribution:
        """Return the second-order distribution over each row's class probabilities.

        This holds the members of all rows at once. The other prediction methods do not, and need
        far less memory on many rows.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Rows, in any form that `fit` accepted.

        Returns
        -------
        Empirical or Dirichlet
            One distribution for each row of X. With the audit or novelty detection, the last
            `n_classes` members of an Empirical are the vertices of the simplex, each of which says
            that one class is certain. They have weight only where a row is unfamiliar or its
            distribution is very wide.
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
            A named tuple with `labels`, `proba`, `uncertainty` and `doubt`, the score by which
            rows are ranked for rejection.
        """
        self._check_fitted()
        measure = bind_measure(self.measure, self.classes_, kinds)

        def arrays_of(rows: Table) -> list[np.ndarray]:
            labels, proba, uncertainty, doubt = self._assess_batch(rows, measure)
            return [labels, proba, doubt, *uncertainty]

        labels, proba, doubt, *uncertainty = self._in_batches(arrays_of, X)
        return Assessment(labels, proba, Uncertainty(*uncertainty), doubt)

    def _check_fitted(self) -> None:
        check_is_fitted(self)

    def _keeps_labels(self) -> bool:
        """Tell whether `predict` returns the wrapped model's own labels."""
        has_own_labels = self._predictor.label_model is not None
        return has_own_labels and label_costs(self.measure, self.classes_) is None

    def _in_batches(
        self, function: Callable[[Table], Sequence[np.ndarray]], X: Table
    ) -> Sequence[np.ndarray]:
        """Apply `function` to each batch of rows, and join the arrays that it returns."""
        return map_blocks(
            function,
            X,
            values_per_row=self._predictor.batch_width,
            block_values=BATCH_VALUES,
            n_jobs=self.n_jobs or 1,
            progress="Predicting" if self.verbose else None,
        )

    def _assess_batch(self, rows: Table, measure: Reduction) -> Assessment:
        """Return the labels, probabilities and uncertainty of one batch of rows."""
        # 1. Run the model and its stages, which gives each row's distribution in compact form.
        batch = self._predictor.batch(rows, with_labels=self._keeps_labels())

        # 2. Make the members block by block, and take their mean and their three uncertainties.
        proba, *uncertainty = _reduce_batch(
            lambda block: [block._summary().mean(), *measure(block)], batch
        )

        # 3. Choose the labels. Where the model keeps a label that is not the likeliest class, this
        # also accounts for its higher chance of being wrong.
        return build_assessment(
            self.measure, self.classes_, proba, Uncertainty(*uncertainty), batch.chosen
        )

    def _reduce(self, X: Table, reduce: Reduction) -> Sequence[np.ndarray]:
        """Apply `reduce` to the distributions of all rows of `X`, by batch and by block."""
        return self._in_batches(lambda rows: _reduce_batch(reduce, self._predictor.batch(rows)), X)

    def _distribution(self, X: Table, predictor: Predictor) -> Distribution:
        """Return the distributions that `predictor` gives for all rows of `X`, as one object."""

        def parameters_of(rows: Table) -> Sequence[np.ndarray]:
            return _reduce_batch(_parameters, predictor.batch(rows, same_members=True))

        arrays = self._in_batches(parameters_of, X)
        if arrays[0].ndim == 2:  # Concentrations have two axes, and members have three.
            return Dirichlet(arrays[0], classes=self.classes_)
        weights = arrays[1] if len(arrays) > 1 else None
        family = Discretised if predictor.is_continuous else Empirical
        return family._trusted(arrays[0], weights, self.classes_.copy())


def _reduce_batch(reduce: Reduction, batch: Batch) -> Sequence[np.ndarray]:
    """Apply `reduce` to the distributions of a batch, expanding one block of rows at a time."""

    def reduce_part(part: LazyDistribution) -> Sequence[np.ndarray]:
        return map_blocks(
            lambda codes: reduce(part.expand(codes)), part.codes, values_per_row=part.width
        )

    # The first part covers all rows. Each later one overwrites the results of its own rows.
    results = reduce_part(batch.parts[0])
    for part in batch.parts[1:]:
        results = [np.array(result) for result in results]  # Copy: they may be views of the codes.
        for result, values in zip(results, reduce_part(part), strict=True):
            result[part.rows] = values
    return results


def _parameters(block: Distribution) -> list[np.ndarray]:
    """Return the arrays that define a block's distributions.

    For a Dirichlet they are the (row, class) concentrations. For an Empirical they are the
    (row, member, class) probabilities, followed by the (row, member) weights if it has any.
    """
    summary = block._summary()
    if not isinstance(block, Empirical):
        return [summary.alpha]
    members = summary.values.transpose(1, 2, 0)
    return [members] if block.weights is None else [members, block._row_weights().copy()]
