"""Asking a fitted model for its members and its labels."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sklearn_wuq._fitting._nesting import transform, unwrap, wrappers
from sklearn_wuq._tables._frames import column_names, select_columns
from sklearn_wuq._tables._rows import take_rows
from sklearn_wuq.sources._base import Part, Source
from sklearn_wuq.sources._labels import own_labels


class Batch(NamedTuple):
    """Some thousands of rows after the model has been called, and before members are made."""

    #: The first holds all rows, and later ones take the place of some.
    parts: list[Part]
    #: The positions of the wrapped model's own labels, if they are kept and were asked for.
    chosen: np.ndarray | None = None


@dataclass
class Predictor:
    """A fitted model, whose members are taken as they are."""

    preprocessing: list[Any]
    source: Source
    #: The fitted model whose own labels are kept, if they are.
    label_model: Any = None
    #: Whether those labels are the likeliest classes in the source's mean.
    labels_are_likeliest: bool = False
    #: The names of the columns during `fit`, if X was a frame.
    names: list[Any] | None = None

    @property
    def batch_width(self) -> int:
        return self.source.batch_width

    @property
    def is_continuous(self) -> bool:
        """Whether the members stand for a continuous distribution, as those of an audit do."""
        inner = (each for each in wrappers(self.source.model) if hasattr(each, "_predictor"))
        return next((bool(each._predictor.is_continuous) for each in inner), False)

    def batch(self, rows: Any, *, with_labels: bool = False, same_members: bool = False) -> Batch:
        """Call the model. With `same_members`, the distributions of all rows have one shape."""
        rows, features = self.read(rows)
        parts = [Part.of(self.source, codes := self.source.encode(features))]
        if not with_labels:
            return Batch(parts)
        own = self.source.proba(features, codes) if self.labels_are_likeliest else None
        return Batch(parts, self.labels(rows, features, own))

    def novelty_score(self, rows: Any) -> np.ndarray:
        """Return the score of the model itself, if it has one."""
        if hasattr(self.source.model, "novelty_score"):
            return np.asarray(self.source.model.novelty_score(self.read(rows)[1]))
        raise ValueError(
            "This model has no novelty score. Fit it with novelty='auto', or with a detector."
        )

    def read(self, rows: Any) -> tuple[Any, Any]:
        """Return the rows with their columns in the fitted order, and the last step's features."""
        rows = self._in_fitted_order(rows)
        return rows, transform(self.preprocessing, rows)

    def labels(
        self, rows: Any, features: Any = None, proba: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the positions of the model's own labels. What is known already spares calls."""
        if proba is not None and self.labels_are_likeliest:
            return own_labels(self.source.model, features, proba)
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
