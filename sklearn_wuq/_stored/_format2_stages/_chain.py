"""Format 2's way from a user's rows to their distribution."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sklearn_wuq._prediction._predictor import Batch, Predictor
from sklearn_wuq._stored._format2_stages import State
from sklearn_wuq._stored._format2_stages._audit import Moments, moments_of
from sklearn_wuq._stored._format2_stages._view import Description
from sklearn_wuq.distributions import Distribution
from sklearn_wuq.novelty._ignorance import with_ignorance
from sklearn_wuq.sources._base import Part

REFIT = "This model was stored by an earlier sklearn_wuq, and has no {}. Fit it again."


class Chain(State, Predictor):
    """Stands in for a `StagedPredictor`."""

    @property
    def batch_width(self) -> int:
        return int(max(self.source.batch_width, 100 + 2 * len(self.source.classes)))

    def novelty_score(self, rows: Any) -> np.ndarray:
        raise ValueError(REFIT.format("novelty score"))

    def batch(self, rows: Any, *, with_labels: bool = False, same_members: bool = False) -> Batch:
        rows, features = self.read(rows)
        stage, codes, shares = self.source, self.source.encode(features), None
        own = None
        if self.view is not None:
            moments = moments_of(self.source, features, codes)
            description = self.view.describe(rows, features)
            own = proba = moments.proba
            if self.audit is not None:
                moments = self._without_outliers(rows, description, moments)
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
        chosen = self.labels(rows, features, own) if with_labels else None
        return Batch(two_shares(Part.of(stage, codes), shares, same_members), chosen)

    def _without_outliers(self, rows: Any, description: Description, moments: Moments) -> Moments:
        outside, clipped = self.view.clipped(rows, description.reading)
        if len(outside):
            moments = Moments(*(values.copy() for values in moments))
            _, features = self.read(clipped)
            again = moments_of(self.source, features, self.source.encode(features))
            moments.proba[outside], moments.disagreement[outside] = again
        return moments


def two_shares(part: Part, shares: np.ndarray | None, same_members: bool) -> list[Part]:
    """Move a first share of each row's belief to the vertices, and a second to even odds."""
    if shares is None:
        return [part]
    rows = np.flatnonzero(shares.any(axis=1) | same_members)
    mixed = Part(rows, partial(_mix, part.expand, part.codes, shares), 2 * part.width, rows)
    return [mixed] if len(rows) == len(shares) else [part, mixed] if len(rows) else [part]


def _mix(
    expand: Callable[[Any], Distribution], codes: Any, shares: np.ndarray, rows: np.ndarray
) -> Distribution:
    unfamiliar, strange = shares[rows].T[..., None]
    return with_ignorance(expand(codes[rows]), strange, (1 - unfamiliar) * (1 - strange))


class NoReport:
    """Stands in for `audit_`."""

    def __repr__(self) -> str:
        return REFIT.format("report of its audit")
