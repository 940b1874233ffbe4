"""Post-hoc calibration of a classifier into a second-order distribution for each row.

`fit_audit` learns from a model's held-out predictions, in these steps:

1. Calibrate the probabilities (`correction.py`). They become the mean of the distribution.
2. Estimate the share of the Brier score that more training rows would remove, from the learning
   curve (`learning_curve.py`) and a prior (`level.py`). That is the level of the dispersion.
3. Let the dispersion vary from row to row, with the row's remoteness and with the disagreement of
   the model's own members (`dispersion.py`).
4. If rows have several labels, refit the dispersion to those (`votes.py`).

The fitted `Audit` turns the model's probabilities for new rows into logit-normal members.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklearn_wuq._calibration.correction import Correction, CorrectionFit, fit_correction
from sklearn_wuq._calibration.dispersion import (
    Dispersion,
    LogitNormalMembers,
    MemberSummary,
    draw_ranks,
    fit_dispersion,
    member_dispersion,
)
from sklearn_wuq._calibration.error_curve import LearningCurve, describe_curve
from sklearn_wuq._calibration.labels import RowLabels
from sklearn_wuq._calibration.learning_curve import SmallCopies, measure_movement
from sklearn_wuq._calibration.level import describe_problem, levels
from sklearn_wuq._calibration.votes import (
    RepeatedRows,
    fit_dispersion_to_votes,
    fit_repeats,
    independent_votes,
)
from sklearn_wuq._members.base import Moments, Source
from sklearn_wuq._members.ensembles import EnsembleSource
from sklearn_wuq._members.generic import ScoresSource
from sklearn_wuq._utils.blocks import map_blocks
from sklearn_wuq._utils.containers import subsample_rows
from sklearn_wuq._utils.points import ENOUGH_ROWS
from sklearn_wuq._utils.splitting import Sample
from sklearn_wuq._utils.storage import stored
from sklearn_wuq.distributions._empirical import DeferredEmpirical

# The number of rows on which the model's own members are read during `fit`. Only their mean
# dispersion is needed, and each row costs a prediction by every member.
MEMBER_ROWS = 400
# The number of EM steps for votes. The fit that takes them for independent labels starts the
# algorithm so close to its end that two are enough.
N_EM_STEPS = 2


@stored
@dataclass
class Audit:
    """A fitted map from a model's probabilities to calibrated second-order distributions.

    It works in the same two passes as a `Source`. `encode` computes compact *codes* for many rows
    at once: each row's mean and spread. `expand` makes the members for a block of those.
    """

    classes: np.ndarray
    #: Gives each row's mean.
    correction: Correction
    #: Gives each row's spread.
    spread: Dispersion
    #: Shape (class, member): which normal quantile each member adds to each class's logit.
    ranks: np.ndarray
    #: The posteriors of the rows that occurred more than once during `fit`, if any did.
    repeats: RepeatedRows | None = None

    def encode(
        self, proba: np.ndarray, moments: Moments | None, points: np.ndarray, surprise: np.ndarray
    ) -> np.ndarray:
        """Return (row, class + 1) codes: the corrected probabilities, followed by the spread.

        `proba` holds the model's (row, class) probabilities. The `moments` of the model's own
        members are needed only if `spread.reads_members`.
        """
        own = None  # The dispersion of the model's own members.
        if moments is not None:
            own = member_dispersion(*moments.hellinger_variance(), self.spread.usual_members)

        support = self.correction.gaps

        def encode_block(rows: range) -> list[np.ndarray]:
            part = slice(rows.start, rows.stop)
            model_proba = np.ascontiguousarray(proba[part].T)
            codes = np.empty((len(self.classes) + 1, len(rows)))
            codes[:-1] = self.correction(model_proba, points[part], surprise[part])
            own_in_block = None if own is None else own[part]
            depth = None if support is None else support.depth_in_stretches(points[part])
            codes[-1] = self.spread(codes[:-1], surprise[part], own_in_block, depth)
            return [codes.T]

        width = max(64, 4 * len(self.classes))
        return map_blocks(encode_block, range(len(points)), values_per_row=width)[0]

    def expand(self, codes: np.ndarray) -> DeferredEmpirical:
        """Return the logit-normal members for some codes. They are computed only if needed."""
        deviation = self.spread.logit_deviation(codes[:, -1])
        proba = np.asfortranarray(codes[:, :-1])  # This order makes sums over few classes fast.
        return DeferredEmpirical(LogitNormalMembers(proba, deviation, self.ranks), self.classes)

    def kept(self, codes: np.ndarray) -> np.ndarray:
        """Return the total weight of each row's members. The simplex's vertices get the rest."""
        return self.spread.kept(codes[:, -1])

    @property
    def block_width(self) -> int:
        """The number of values counted for each row where a block for `expand` is sized.

        With many classes it is less than the true number. Blocks then outgrow the cache, because
        the members' sums are fast only over enough rows.
        """
        return max(min(self.ranks.size, 256), self.ranks.size // 4)

    @property
    def is_continuous(self) -> bool:
        """Whether the members are quantiles of a continuous distribution."""
        return self.spread.is_continuous


class HeldOutRows(NamedTuple):
    """The labelled rows that an audit learns from, with their held-out predictions."""

    #: Shape (row, class): the model's held-out probabilities.
    proba: np.ndarray
    #: Shape (row, dimension).
    points: np.ndarray
    #: The surprise of each row's remoteness, as it would be if the row were new.
    surprise: np.ndarray
    #: The labels that are among the model's classes.
    labels: RowLabels


class AuditedModel(NamedTuple):
    """What an audit needs to know of the model, besides its held-out predictions."""

    source: Source
    #: Takes positions among the held-out rows. Returns, as (row, 2), the Hellinger variance of the
    #: model's own members and its upper bound; see `Moments.hellinger_variance`.
    disagreement: Callable[[np.ndarray], np.ndarray]
    #: Whether those members are meant as draws from a posterior over the true probabilities.
    is_posterior: bool
    #: As in `MemberSummary`.
    design_effect: float
    #: The copies for the learning curve, or None if none could be fitted.
    copies: SmallCopies | None
    #: Whether the model has monotonic constraints, which the correction must not break.
    is_monotone: bool
    #: Whether `predict` returns the model's own labels, whatever the corrected probabilities are.
    keeps_labels: bool
    #: Shape (true class, predicted class): the costs by which labels are chosen, if there are any.
    costs: np.ndarray | None


class AuditFindings(NamedTuple):
    """By-products of fitting an audit, which the report and novelty need."""

    #: Shape (row, class): the corrected probabilities of the held-out rows, in cross-validation.
    proba: np.ndarray
    #: Where the split between noise and ignorance came from. It becomes `AuditReport.spread`.
    origin: str
    curve: LearningCurve | None


def fit_audit(
    model: AuditedModel, rows: HeldOutRows, sample: Sample, n_members: int | None
) -> tuple[Audit, AuditFindings]:
    """Calibrate the model's probabilities, and estimate how widely the truth lies around them.

    `sample` holds all the rows that were given to `fit`, and the random state.
    """
    source, rng = model.source, sample.rng
    model_proba = np.ascontiguousarray(rows.proba.T)
    has_votes = sample.votes is not None and bool((rows.labels.counts > 1).any())

    # 1. The mean.
    fit, weights = _fit_mean(model_proba, rows, has_votes, not model.is_monotone, rng)
    corrected = fit.held_out
    ranks = draw_ranks(len(source.classes), n_members, rng)

    # 2. The level of the dispersion.
    some_points = rows.points[subsample_rows(len(weights), ENOUGH_ROWS // 4, rng)]
    n_training_rows = len(weights) if model.copies is None else model.copies.n_model
    problem = describe_problem(fit, some_points, weights, source, n_training_rows)
    movement = curve = None
    if model.copies is not None:
        movement = measure_movement(
            model.copies, model_proba, rows.points, rows.labels, weights, fit
        )
        deciding_proba = rows.proba if model.keeps_labels else corrected.T
        curve = describe_curve(
            movement,
            problem,
            rows.labels.shares,
            weights,
            deciding_proba,
            model.keeps_labels,
            model.costs,
        )

    # 3. Its variation from row to row.
    members = _summarise_members(model, subsample_rows(len(weights), MEMBER_ROWS, rng))
    dispersion = fit_dispersion(
        levels(problem, movement),
        corrected,
        rows.surprise,
        members,
        correction_weight=fit.correction.weight,
        is_measured=movement is not None,
    )
    origin = _origin_of_split(dispersion, source, curve)

    # 4. Rows with several labels: votes, or repeats of a row.
    if has_votes:
        dispersion, votes_decided = _refit_to_votes(dispersion, model, rows, corrected, ranks, rng)
        origin = "votes" if votes_decided else origin
    repeats = fit_repeats(sample, rows.labels, corrected.T)

    audit = Audit(source.classes, fit.correction, dispersion, ranks, repeats)
    return audit, AuditFindings(corrected.T, origin, curve)


def _fit_mean(
    model_proba: np.ndarray,
    rows: HeldOutRows,
    has_votes: bool,
    reads_columns: bool,
    rng: np.random.RandomState,
) -> tuple[CorrectionFit, np.ndarray]:
    """Fit the correction. Return it with the number of independent labels that each row is worth.

    The votes for one row are correlated. They are fitted by the EM algorithm, which alternates
    between discounting them (`independent_votes`) and refitting the correction.
    """

    def fit_to(labels: RowLabels, weights: np.ndarray) -> CorrectionFit:
        return fit_correction(
            model_proba, rows.points, rows.surprise, labels, weights, reads_columns, rng
        )

    weights = rows.labels.effective_weights(rows.proba)
    fit = fit_to(rows.labels, weights)
    for _ in range(N_EM_STEPS if has_votes else 0):
        labels, weights = independent_votes(rows.labels, fit.held_out)
        fit = fit_to(labels, weights)
    return fit, weights


def _summarise_members(model: AuditedModel, places: np.ndarray) -> MemberSummary | None:
    """Return the mean dispersion of the model's own members on some held-out rows, if it has any.

    It is a ratio of sums, so a row counts in proportion to its uncertainty.
    """
    if not model.source.has_members:
        return None
    hellinger, bound = model.disagreement(places).T
    dispersion = float(hellinger.sum() / (bound.sum() + 1e-9))
    return MemberSummary(dispersion, model.is_posterior, model.design_effect)


def _origin_of_split(dispersion: Dispersion, source: Source, curve: LearningCurve | None) -> str:
    """Name what did most to set the level of the dispersion, before any votes."""
    if dispersion.posterior_weight <= 0.5:
        return "assumption" if curve is None else "learning curve"
    # If the model is itself audited, its members came from wherever its own report says.
    if (inner_report := getattr(source.model, "audit_", None)) is not None:
        return str(getattr(inner_report, "spread", "assumption"))
    return "members" if isinstance(source, EnsembleSource | ScoresSource) else "posterior"


def _refit_to_votes(
    dispersion: Dispersion,
    model: AuditedModel,
    rows: HeldOutRows,
    corrected: np.ndarray,
    ranks: np.ndarray,
    rng: np.random.RandomState,
) -> tuple[Dispersion, bool]:
    """Call `fit_dispersion_to_votes` on a bounded sample of the rows that have several votes."""
    labels, n_classes = rows.labels, len(corrected)
    places = np.flatnonzero(labels.counts > 1)
    places = places[subsample_rows(len(places), 4 * ENOUGH_ROWS // n_classes, rng)]
    members = None
    if dispersion.reads_members:
        hellinger, bound = model.disagreement(places).T
        members = member_dispersion(hellinger, bound, dispersion.usual_members)
    votes = labels.shares[places].T * labels.counts[places]
    return fit_dispersion_to_votes(
        dispersion, corrected[:, places], rows.surprise[places], members, votes, ranks
    )
