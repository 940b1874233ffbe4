"""The fitted stages between a user's rows and their distribution."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_wuq._fitting._nesting import transform, unwrap
from sklearn_wuq._held_out._predictions import predict_moments
from sklearn_wuq._tables._frames import column_names, select_columns
from sklearn_wuq._tables._rows import take_rows
from sklearn_wuq.audit._audit import Audit
from sklearn_wuq.audit._distance import Distance
from sklearn_wuq.audit._temperature import Temperature
from sklearn_wuq.audit._view import Description, View
from sklearn_wuq.models._base import Batch
from sklearn_wuq.novelty._novelty import Novelty
from sklearn_wuq.sources._base import Moments, Source
from sklearn_wuq.sources._labels import own_labels

# About what the view, the audit and novelty hold of one row in a batch, besides its classes.
VIEW_WIDTH = 100


@dataclass
class Chain:
    """rows -> preprocessing -> source -> audit -> novelty"""

    preprocessing: list[Any]
    source: Source
    view: View | None = None
    audit: Audit | None = None
    #: How far a row is from its class, for the audit's last step and for novelty.
    distance: Distance | None = None
    temperature: Temperature | None = None
    novelty: Novelty | None = None
    #: The fitted model whose own labels are kept, if they are.
    label_model: Any = None
    #: Whether those labels are the likeliest classes in the source's mean.
    labels_are_likeliest: bool = False
    #: The names of the columns during `fit`, if X was a frame.
    names: list[Any] | None = None

    @property
    def batch_width(self) -> int:
        extra = 0 if self.view is None else VIEW_WIDTH + 2 * len(self.source.classes)
        return max(self.source.batch_width, extra)

    def batch(self, rows: Any, *, with_labels: bool) -> Batch:
        """Call the model once, and pass its output through the stages that there are."""
        rows = self._in_fitted_order(rows)
        features = transform(self.preprocessing, rows)
        stage: Source | Audit = self.source
        codes, shares, chosen = self.source.encode(features), None, None
        reads_labels = with_labels and self.labels_are_likeliest
        if self.view is not None or reads_labels:
            moments = self.source.moments(features, codes)
        if reads_labels:
            chosen = own_labels(self.source.model, features, moments.proba)
        elif with_labels:
            chosen = self.labels(rows, features)
        if self.view is not None:
            description, proba = self.view.describe(rows, features), moments.proba
            if self.audit is not None:
                moments = self._without_outliers(rows, self.view, description, moments)
                codes = self.audit.encode(moments, description.points, description.unknown)
                stage, proba = self.audit, codes[:, :-1]
            distances = None
            if self.distance is not None:
                points = self.view.points.without_unused(description.points)
                distances = self.distance(points, proba.argmax(axis=1))
            if self.temperature is not None:
                remoteness = description.unknown_words() if distances is None else distances
                codes[:, :-1] = self.temperature(proba, remoteness)
            if self.novelty is not None:
                shares = self.novelty.shares(description, distances)
        return Batch(stage, codes, shares, chosen)

    def labels(self, rows: Any, features: Any = None) -> np.ndarray:
        """Return the positions of the wrapped model's own labels."""
        preprocessing, last = unwrap(self.label_model)
        if features is None or last is not self.source.model:
            features = transform(preprocessing, self._in_fitted_order(rows))
        chosen = own_labels(last, features)
        if chosen.min(initial=0) < 0:
            raise ValueError(
                f"{type(last).__name__} predicted a label that is not among its classes_. Wrap a "
                "model that always answers, and put RejectionClassifier around it to abstain."
            )
        return chosen

    def _in_fitted_order(self, rows: Any) -> Any:
        """Put a frame's columns back in order: LightGBM would silently read them by position."""
        names = None if self.names is None else column_names(rows)
        if names is None or names == self.names or set(names) != set(self.names or ()):
            return rows
        # A model that checks the order itself still gets to refuse.
        self.source.encode(transform(self.preprocessing, take_rows(rows, slice(1))))
        return select_columns(rows, self.names or ())

    def _without_outliers(
        self, rows: Any, view: View, description: Description, moments: Moments
    ) -> Moments:
        outside, clipped = view.clipped(rows, description.reading)
        if len(outside):
            moments = Moments(*(values.copy() for values in moments))
            again = predict_moments(self.preprocessing, self.source, clipped)
            moments.proba[outside], moments.disagreement[outside] = again
        return moments
