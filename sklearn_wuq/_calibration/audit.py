"""The audit: how a model errs, learnt from its answers for labelled rows that it did not see."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklearn_wuq._calibration.correction import Correction, CorrectionFit, fit_correction
from sklearn_wuq._calibration.dispersion import (
    Dispersion,
    OwnMembers,
    SpreadMembers,
    draw_ranks,
    fit_dispersion,
    member_dispersion,
)
from sklearn_wuq._calibration.labels import RowLabels
from sklearn_wuq._calibration.learning_curve import SmallCopies, measure_movement
from sklearn_wuq._calibration.level import LearningCurve, describe_curve, describe_problem, levels
from sklearn_wuq._calibration.votes import (
    RepeatedRows,
    fit_repeats,
    independent_votes,
    learn_from_votes,
)
from sklearn_wuq._members.base import Moments, Source
from sklearn_wuq._members.ensembles import EnsembleSource
from sklearn_wuq._members.generic import ScoresSource
from sklearn_wuq._utils.blocks import map_blocks
from sklearn_wuq._utils.containers import subsample_rows
from sklearn_wuq._utils.points import ENOUGH_ROWS
from sklearn_wuq._utils.splitting import Sample
from sklearn_wuq._utils.storage import stored
from sklearn_wuq.distributions._empirical import Deferred

# The mean dispersion of a model's members is taken on so many rows.
MEMBER_ROWS = 400


@stored
@dataclass
class Audit:
    """Has the two stages of a source: `encode` gives each row's mean and spread."""

    classes: np.ndarray
    correction: Correction
    spread: Dispersion
    #: Which normal quantile each (class, member) gets.
    ranks: np.ndarray
    repeats: RepeatedRows | None = None

    def encode(
        self, proba: np.ndarray, moments: Moments | None, points: np.ndarray, surprise: np.ndarray
    ) -> np.ndarray:
        """Return the corrected probabilities, and then the spread.

        The `moments` of the model's own members are needed if the spread reads them.
        """
        members = None
        if moments is not None:
            members = member_dispersion(*moments.hellinger_variance(), self.spread.usual_members)

        def block(rows: range) -> list[np.ndarray]:
            part = slice(rows.start, rows.stop)
            own, out = proba[part].T, np.empty((len(self.classes) + 1, len(rows)))
            out[:-1] = self.correction(np.ascontiguousarray(own), points[part], surprise[part])
            own_members = None if members is None else members[part]
            out[-1] = self.spread(out[:-1], surprise[part], own_members)
            return [out.T]

        width = max(64, 4 * len(self.classes))
        return map_blocks(block, range(len(points)), values_per_row=width)[0]

    @property
    def block_width(self) -> int:
        """With many classes, blocks outgrow the cache: the members' sums need enough rows."""
        return max(min(self.ranks.size, 256), self.ranks.size // 4)

    @property
    def is_continuous(self) -> bool:
        """Whether the members stand for a continuous distribution."""
        return self.spread.is_continuous

    def expand(self, codes: np.ndarray) -> Deferred:
        """Return the logit-normal members."""
        deviation = self.spread.logit_deviation(codes[:, -1])
        proba = np.asfortranarray(codes[:, :-1])  # Sums over few classes are far faster so.
        return Deferred(SpreadMembers(proba, deviation, self.ranks), self.classes)

    def kept(self, codes: np.ndarray) -> np.ndarray:
        """Return the weight of each row's members. The rest lies on the simplex's vertices."""
        return self.spread.kept(codes[:, -1])


class HeldOutRows(NamedTuple):
    """The labelled rows that an audit learns from, and what the model says of them."""

    #: Shape (row, class).
    proba: np.ndarray
    points: np.ndarray
    surprise: np.ndarray
    labels: RowLabels


class AuditedModel(NamedTuple):
    """What an audit needs to know of the model, besides its held-out predictions."""

    source: Source
    #: Gives both terms of its members' `hellinger_variance` for the held-out rows at some places.
    disagreement: Callable[[np.ndarray], np.ndarray]
    #: Whether those members are draws of the true probabilities.
    is_posterior: bool
    copies: SmallCopies | None
    is_monotone: bool
    #: Whether its own labels are kept, and the costs that choose the labels if there are any.
    keeps_labels: bool
    costs: np.ndarray | None


class AuditFindings(NamedTuple):
    """What was found on the way to an audit."""

    #: Its (row, class) probabilities for the held-out rows, from fits that left each one out.
    proba: np.ndarray
    #: Where the split between noise and ignorance came from.
    origin: str
    curve: LearningCurve | None


def fit_audit(
    model: AuditedModel, rows: HeldOutRows, sample: Sample, n_members: int | None
) -> tuple[Audit, AuditFindings]:
    """Correct the model's mean, and then find how widely the truth may be spread around it."""
    source, rng, own = model.source, sample.rng, np.ascontiguousarray(rows.proba.T)
    has_votes = sample.votes is not None and bool((rows.labels.counts > 1).any())
    fit, weights = _correct(own, rows, has_votes, not model.is_monotone, rng)
    proba, weight = fit.held_out, fit.correction.weight
    ranks = draw_ranks(len(source.classes), n_members, rng)

    points = rows.points[subsample_rows(len(weights), ENOUGH_ROWS // 4, rng)]
    n_rows = len(weights) if model.copies is None else model.copies.n_model
    problem = describe_problem(fit, points, weights, source, n_rows)
    movement = curve = None
    if model.copies is not None:
        movement = measure_movement(model.copies, own, rows.points, rows.labels, weights, fit)
        labelling = rows.proba if model.keeps_labels else proba.T
        given = rows.labels.shares, weights, labelling, model.keeps_labels, model.costs
        curve = describe_curve(movement, problem, *given)
    members = _own_members(model, subsample_rows(len(weights), MEMBER_ROWS, rng))
    dispersion = fit_dispersion(
        levels(problem, movement), proba, rows.surprise, members, weight, movement is not None
    )
    origin = _origin(dispersion, source, curve)
    if has_votes:
        dispersion, are_telling = _follow_votes(dispersion, model, rows, proba, ranks, rng)
        origin = "votes" if are_telling else origin

    repeats = fit_repeats(sample, rows.labels, proba.T)
    audit = Audit(source.classes, fit.correction, dispersion, ranks, repeats)
    return audit, AuditFindings(proba.T, origin, curve)


def _origin(dispersion: Dispersion, source: Source, curve: LearningCurve | None) -> str:
    """Name what did most to set the level of the dispersion, before any votes."""
    if dispersion.posterior_weight <= 0.5:
        return "assumption" if curve is None else "learning curve"
    if (inner := getattr(source.model, "audit_", None)) is not None:
        return str(getattr(inner, "spread", "assumption"))
    return "members" if isinstance(source, EnsembleSource | ScoresSource) else "posterior"


def _correct(
    own: np.ndarray,
    rows: HeldOutRows,
    has_votes: bool,
    reads_columns: bool,
    rng: np.random.RandomState,
) -> tuple[CorrectionFit, np.ndarray]:
    """Return the correction, and the number of independent labels that each row was worth."""
    weights = rows.labels.effective_weights(rows.proba)
    fit = fit_correction(own, rows.points, rows.surprise, rows.labels, weights, reads_columns, rng)
    # That fit starts the EM algorithm for votes so close to its end that two steps are enough.
    for _ in range(2 * has_votes):
        labels, weights = independent_votes(rows.labels, fit.held_out)
        fit = fit_correction(own, rows.points, rows.surprise, labels, weights, reads_columns, rng)
    return fit, weights


def _own_members(model: AuditedModel, places: np.ndarray) -> OwnMembers | None:
    if not model.source.has_members:
        return None
    hellinger, largest = model.disagreement(places).T
    return OwnMembers(float(hellinger.sum() / (largest.sum() + 1e-9)), model.is_posterior)


def _follow_votes(
    dispersion: Dispersion,
    model: AuditedModel,
    rows: HeldOutRows,
    proba: np.ndarray,
    ranks: np.ndarray,
    rng: np.random.RandomState,
) -> tuple[Dispersion, bool]:
    labels, members = rows.labels, None
    places = np.flatnonzero(labels.counts > 1)
    places = places[subsample_rows(len(places), 4 * ENOUGH_ROWS // len(proba), rng)]
    if dispersion.reads_members:
        hellinger, largest = model.disagreement(places).T
        members = member_dispersion(hellinger, largest, dispersion.usual_members)
    votes = labels.shares[places].T * labels.counts[places]
    surprise = rows.surprise[places]
    return learn_from_votes(dispersion, proba[:, places], surprise, members, votes, ranks)
