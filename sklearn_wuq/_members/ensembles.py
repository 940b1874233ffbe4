"""Fitting copies of a model on resampled rows.

Bagging, soft voting, the folds of a calibrator, and our own refits on resampled rows.

Bagged logistic regressions, all asked in one matrix product.

CatBoost's virtual ensembles. CatBoost itself is never imported.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Self

import numpy as np
from scipy.special import log_expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.validation import validate_data

from sklearn_wuq._members.base import MemberOptions, Source, from_logits
from sklearn_wuq._utils.blocks import map_fits
from sklearn_wuq._utils.cloning import set_seeds, unfitted_copy
from sklearn_wuq._utils.containers import count_rows
from sklearn_wuq._utils.nesting import last_step, nested_estimators, probabilities, unwrap
from sklearn_wuq._utils.routing import router_to, row_weights
from sklearn_wuq._utils.splitting import Sample, fitted_classes
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq.distributions import Empirical

# Every resample keeps this many rows of a rare class: enough for a five-fold split inside it.
ROWS_PER_CLASS = 5


@stored
class Bootstrap(ClassifierMixin, BaseEstimator):
    """Stands in for a pipeline's last step. Unlike bagging, it passes frames and text on."""

    def __init__(
        self,
        estimator: Estimator,
        n_members: int,
        n_jobs: int | None,
        random_state: int,
        verbose: int,
    ) -> None:
        self.estimator = estimator
        self.n_members = n_members
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Table, y: np.ndarray, **params: Any) -> Self:
        rng, y = np.random.RandomState(self.random_state), np.asarray(y)
        sample = Sample(X, y, row_weights(len(y), params), None, rng, params)
        jobs = (
            (set_seeds(unfitted_copy(self.estimator), rng, replace=True), rows)
            for rows in self.resamples(y, sample.weights)
        )
        label = "Fitting members" if self.verbose else None
        self.estimators_ = map_fits(sample.fit, jobs, self.n_members, self.n_jobs, label)
        self.classes_ = fitted_classes(self.estimators_[0], y)
        return self

    def resamples(self, y: np.ndarray, weights: np.ndarray) -> Iterator[np.ndarray]:
        """Yield each member's rows: a draw with replacement, with rare classes topped up.

        Stratifying would keep the classes too, but would hide the doubt about their frequencies.
        A model that splits its rows would find copies of a row on both sides, so it gets half of
        the rows without replacement, which varies its fit as much.
        """
        rng, pool = np.random.default_rng(self.random_state), np.flatnonzero(weights)
        _, labels, sizes = np.unique(y, return_inverse=True, return_counts=True)
        in_halves = any(map(_splits_its_rows, nested_estimators(self.estimator)))
        for _ in range(self.n_members):
            drawn = [rng.permutation(pool)[::2] if in_halves else rng.choice(pool, len(pool))]
            found = np.bincount(labels[drawn[0]], minlength=len(sizes))
            short = np.minimum(sizes, ROWS_PER_CLASS) - found
            for label in np.flatnonzero(short > 0):
                others = np.setdiff1d(np.flatnonzero(labels == label), drawn[0])
                drawn.append(rng.choice(others, short[label], replace=False))
            yield np.concatenate(drawn)

    def get_metadata_routing(self) -> MetadataRouter:
        return router_to(self, self.estimator)


def _splits_its_rows(model: Estimator) -> bool:
    options = vars(model)
    return "cv" in options or any(
        options.get(name) in (True, "auto") for name in ("early_stopping", "probability")
    )


@stored
@dataclass
class EnsembleSource(Source):
    """Each member's own probabilities, as they are."""

    weights: np.ndarray | None = None

    @staticmethod
    def accepts(model: Estimator) -> bool:
        if isinstance(model, VotingClassifier | CalibratedClassifierCV):
            return len(_members_of(model)) > 1
        return isinstance(model, BaggingClassifier | Bootstrap)

    @classmethod
    def fit(cls, model: Estimator, options: MemberOptions) -> Self:
        weights = None
        if isinstance(model, VotingClassifier) and model.weights is not None:
            # The weights still list the voters that were dropped.
            kept = [voter != "drop" for _, voter in model.estimators]
            weights = np.asarray(model.weights, dtype=np.float64)[kept]
        return cls(model, np.asarray(model.classes_), weights)

    @property
    def members(self) -> list[Any]:
        return _members_of(self.model)

    @property
    def block_width(self) -> int:
        return len(self.members) * len(self.classes)

    @property
    def is_linear(self) -> bool:
        return all(hasattr(last_step(member), "coef_") for member in self.members)

    @property
    def is_posterior(self) -> bool:
        """The bootstrap distribution of a linear model approximates its posterior."""
        model = self.model
        is_bootstrap = isinstance(model, Bootstrap)
        if isinstance(model, BaggingClassifier) and model.bootstrap:
            sizes = model.max_samples, model.max_features  # An integer is a count, not a share.
            is_whole = all(
                size is None or (size == 1 and isinstance(size, float)) for size in sizes
            )
            is_bootstrap = is_whole and not model.bootstrap_features
        return is_bootstrap and self.is_linear

    def inputs(self, X: Table) -> Iterable[Any]:
        """Return what each member is shown of `X`. In bagging, it has its own columns."""
        if not isinstance(self.model, BaggingClassifier):
            return repeat(X)
        X = _bagging_features(self.model, X)
        if isinstance(X, np.ndarray):
            X = np.asfortranarray(X)  # Each member's columns are then copied whole.
        return (X[:, columns] for columns in self.model.estimators_features_)

    def encode(self, X: Table) -> np.ndarray:
        if is_bagged_logistic(self.model):
            found = logistic_members(self.model, _bagging_features(self.model, X))
            if found is not None:
                return found
        members, n_classes = self.members, len(self.classes)
        stacked = np.zeros((len(members), count_rows(X), n_classes))
        for out, member, features in zip(stacked, members, self.inputs(X), strict=False):
            if isinstance(self.model, Bootstrap):  # Each has every class, and may give only scores.
                out[:] = probabilities(member, features)
            elif not hasattr(member, "predict_proba"):
                out[np.arange(len(out)), member.predict(features)] = 1
            elif (proba := np.asarray(member.predict_proba(features))).shape[1] == n_classes:
                out[:] = proba
            else:  # The member missed a class. Its labels are positions in the parent's.
                out[:, member.classes_] = proba[:, : len(member.classes_)]
        return stacked.transpose(1, 0, 2)

    def expand(self, codes: np.ndarray) -> Empirical:
        return Empirical(codes, weights=self.weights, classes=self.classes)

    def proba_among(self, codes: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """Average only the members that are `counted`, a mask of shape (row, member)."""
        return Empirical(codes, weights=counted).mean()

    def leaves(self, X: Table) -> np.ndarray:
        """If the members are trees, return the leaf of each row in each, as (row, tree)."""
        pairs = zip(self.members, self.inputs(X), strict=False)
        return np.array([unwrap(member)[1].apply(features) for member, features in pairs]).T


def _bagging_features(model: Estimator, X: Table) -> Any:
    options = {"dtype": None, "accept_sparse": ["csr", "csc"], "ensure_all_finite": False}
    return validate_data(model, X, reset=False, **options)


def _members_of(model: Estimator) -> list[Any]:
    return list(getattr(model, "calibrated_classifiers_", None) or model.estimators_)


def is_bagged_logistic(model: Estimator) -> bool:
    """Tell whether each member's probabilities are the softmax of its linear scores."""
    return isinstance(model, BaggingClassifier) and all(
        _is_softmax(member, len(model.classes_)) for member in model.estimators_
    )


def logistic_members(bagging: Any, X: Table) -> np.ndarray | None:
    """Return the members' (row, member, class) probabilities for validated features.

    Return None where the members must answer themselves, which includes refusing the rows.
    """
    members, classes = bagging.estimators_, bagging.classes_
    if not isinstance(X, np.ndarray) or X.dtype.kind not in "biuf":
        return None
    coef = np.zeros((len(members[0].coef_), len(members), X.shape[1]))
    for index, columns in enumerate(bagging.estimators_features_):
        # A column may have been drawn more than once.
        np.add.at(coef[:, index].T, columns, members[index].coef_.T)
    if not (np.isfinite(X).all() and np.isfinite(coef).all()):
        return None
    logits = X @ coef.transpose(0, 2, 1)
    # With `fit_intercept=False`, a member's intercepts may be a single 0.
    logits += np.array([np.zeros(len(coef)) + each.intercept_ for each in members]).T[:, None]
    return from_logits(logits, classes).probabilities


def _is_softmax(member: Estimator, n_classes: int) -> bool:
    """Rule out one-versus-rest fits, sparse or float32 coefficients, and a missing class."""
    return (
        type(member) is LogisticRegression
        and (n_classes == 2 or member.solver != "liblinear")
        and getattr(member, "multi_class", "auto") in ("auto", "deprecated")
        and len(member.classes_) == n_classes
        and isinstance(member.coef_, np.ndarray)
        and member.coef_.dtype == np.float64
    )


@stored
@dataclass
class CatBoostSource(Source):
    """Truncations of one model, which are posterior draws only under posterior_sampling=True."""

    is_one_vs_all: bool

    answers_with_mean = False

    @classmethod
    def fit(cls, model: Estimator, options: MemberOptions) -> Self:
        # Each member needs two trees, and a model that stopped early may have few.
        wanted = None if options.is_audited else options.n_members
        n_members = wanted or min(10, (model.tree_count_ - 1) // 2)
        if model.tree_count_ <= 2 * n_members:
            raise ValueError(
                f"{n_members} virtual members need more than {2 * n_members} trees, and "
                f"the model has {model.tree_count_}. Train more iterations or lower n_members."
            )
        is_one_vs_all = model.get_all_params()["loss_function"] == "MultiClassOneVsAll"
        return cls(model, np.asarray(model.classes_), is_one_vs_all, n_members=n_members)

    @staticmethod
    def accepts(model: Estimator) -> bool:
        options = model.get_all_params() if hasattr(model, "virtual_ensembles_predict") else {}
        # With classes_count, the virtual ensemble leaves out classes without saying which.
        is_sampled = options.get("posterior_sampling") and not options.get("classes_count")
        return bool(is_sampled and model.tree_count_ > 4)  # Or there would be one member.

    def encode(self, X: Table) -> np.ndarray:
        logits = self.model.virtual_ensembles_predict(
            X, prediction_type="VirtEnsembles", virtual_ensembles_count=self.n_members
        )
        return log_expit(logits) if self.is_one_vs_all else np.asarray(logits, dtype=np.float64)

    def expand(self, codes: np.ndarray) -> Empirical:
        return from_logits(codes.transpose(2, 0, 1).copy(), self.classes)

    def proba(self, X: Table, codes: np.ndarray) -> np.ndarray:
        return probabilities(self.model, X)
