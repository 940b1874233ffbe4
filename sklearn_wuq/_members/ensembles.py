"""Members of ensembles: bootstrap refits, bagging, soft voting, and CatBoost's virtual ensembles.

- `Bootstrap` makes an ensemble of a model that has no members, by the nonparametric bootstrap: it
  fits copies of the model on rows that are drawn with replacement.
- `EnsembleSource` reads an ensemble of separately fitted models, by asking each for its
  probabilities. Bagged logistic regressions are all asked in one matrix product.
- `CatBoostSource` reads a virtual ensemble, whose members are truncations of one boosted model.
  CatBoost itself is never imported.

Ensembles of trees have a faster source in `trees.py`. `base.py` explains sources and codes.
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
from sklearn_wuq._utils.nesting import class_probabilities, last_step, nested_estimators, unwrap
from sklearn_wuq._utils.routing import router_to, row_weights
from sklearn_wuq._utils.splitting import Sample, fitted_classes
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq.distributions import Empirical

# A resample is topped up to this many rows of each class, or to all that the class has. That is
# enough for a five-fold split inside the model.
FEWEST_ROWS_PER_CLASS = 5


@stored
class Bootstrap(ClassifierMixin, BaseEstimator):
    """An ensemble of `n_members` copies of an estimator, each fitted on a bootstrap resample.

    It takes the place of a pipeline's last step. Unlike `BaggingClassifier`, it passes frames and
    texts on as they are. It has no methods to predict with: `EnsembleSource` reads its
    `estimators_`.
    """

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
        """Fit one copy on each resample, each with seeds of its own."""
        rng = np.random.RandomState(self.random_state)
        y = np.asarray(y)
        sample = Sample(X, y, row_weights(len(y), params), None, rng, params)
        jobs = (
            (set_seeds(unfitted_copy(self.estimator), rng, replace=True), rows)
            for rows in self.resamples(y, sample.weights)
        )
        progress = "Fitting members" if self.verbose else None
        self.estimators_ = map_fits(sample.fit, jobs, self.n_members, self.n_jobs, progress)
        self.classes_ = fitted_classes(self.estimators_[0], y)
        return self

    def resamples(self, y: np.ndarray, weights: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the positions of each member's training rows. Every call yields the same ones.

        They are drawn with replacement from the rows of positive weight, and rare classes are then
        topped up. Stratifying would keep those classes too, but would hide the uncertainty about
        the class frequencies.

        A model that splits its own rows would find copies of a row on both sides of its split. It
        gets half of the rows without replacement instead, which makes its fit vary as much.
        """
        rng = np.random.default_rng(self.random_state)
        pool = np.flatnonzero(weights)
        _, labels, class_sizes = np.unique(y, return_inverse=True, return_counts=True)
        in_halves = any(map(_splits_its_rows, nested_estimators(self.estimator)))
        for _ in range(self.n_members):
            drawn = [rng.permutation(pool)[::2] if in_halves else rng.choice(pool, len(pool))]
            n_drawn = np.bincount(labels[drawn[0]], minlength=len(class_sizes))
            n_lacking = np.minimum(class_sizes, FEWEST_ROWS_PER_CLASS) - n_drawn
            for label in np.flatnonzero(n_lacking > 0):
                undrawn = np.setdiff1d(np.flatnonzero(labels == label), drawn[0])
                drawn.append(rng.choice(undrawn, n_lacking[label], replace=False))
            yield np.concatenate(drawn)

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the routing that passes fit parameters on to the copies."""
        return router_to(self, self.estimator)


def _splits_its_rows(model: Estimator) -> bool:
    """Tell whether a model holds rows out in `fit`: for `cv`, early stopping or Platt scaling."""
    options = vars(model)
    return "cv" in options or any(
        options.get(name) in (True, "auto") for name in ("early_stopping", "probability")
    )


@stored
@dataclass
class EnsembleSource(Source):
    """The members of an ensemble of separately fitted models, with their probabilities unchanged.

    It reads a `BaggingClassifier`, a `VotingClassifier`, the folds of a `CalibratedClassifierCV`,
    and a `Bootstrap`. The codes are the probabilities themselves, of shape (row, member, class).
    """

    #: The weight of each member in a `VotingClassifier`, or None if all count alike.
    weights: np.ndarray | None = None

    @staticmethod
    def accepts(model: Estimator) -> bool:
        if isinstance(model, VotingClassifier | CalibratedClassifierCV):
            return len(_members_of(model)) > 1
        return isinstance(model, BaggingClassifier | Bootstrap)

    @classmethod
    def fit(cls, model: Estimator, options: MemberOptions) -> Self:
        """Read the members' weights, if they have any."""
        weights = None
        if isinstance(model, VotingClassifier) and model.weights is not None:
            # The weights still list the voters that were dropped.
            kept = [voter != "drop" for _, voter in model.estimators]
            weights = np.asarray(model.weights, dtype=np.float64)[kept]
        return cls(model, np.asarray(model.classes_), weights)

    @property
    def members(self) -> list[Estimator]:
        """The fitted models in the ensemble."""
        return _members_of(self.model)

    @property
    def block_width(self) -> int:
        return len(self.members) * len(self.classes)

    @property
    def is_linear(self) -> bool:
        return all(hasattr(last_step(member), "coef_") for member in self.members)

    @property
    def is_posterior(self) -> bool:
        """Whether the members are a plain bootstrap of a linear model.

        That distribution approximates the model's posterior. Bagging counts only if each member
        draws as many rows as there are, with replacement, and gets all the features.
        """
        model = self.model
        is_bootstrap = isinstance(model, Bootstrap)
        if isinstance(model, BaggingClassifier) and model.bootstrap:
            sizes = model.max_samples, model.max_features  # An integer is a count, not a share.
            is_whole = all(
                size is None or (size == 1 and isinstance(size, float)) for size in sizes
            )
            is_bootstrap = is_whole and not model.bootstrap_features
        return is_bootstrap and self.is_linear

    def inputs(self, X: Table) -> Iterable[Table]:
        """Return the features for each member in turn. In bagging, each has its own columns."""
        if not isinstance(self.model, BaggingClassifier):
            return repeat(X)
        X = _bagging_features(self.model, X)
        if isinstance(X, np.ndarray):
            X = np.asfortranarray(X)  # Each member's columns are then copied whole.
        return (X[:, columns] for columns in self.model.estimators_features_)

    def encode(self, X: Table) -> np.ndarray:
        """Return the members' probabilities, of shape (row, member, class)."""
        if is_bagged_logistic(self.model):
            at_once = logistic_members(self.model, _bagging_features(self.model, X))
            if at_once is not None:
                return at_once
        members, n_classes = self.members, len(self.classes)
        stacked = np.zeros((len(members), count_rows(X), n_classes))
        for out, member, features in zip(stacked, members, self.inputs(X), strict=False):
            if isinstance(self.model, Bootstrap):  # Each has every class, and may give only scores.
                out[:] = class_probabilities(member, features)
            elif not hasattr(member, "predict_proba"):  # It votes for one class, as in bagging.
                out[np.arange(len(out)), member.predict(features)] = 1
            elif (proba := np.asarray(member.predict_proba(features))).shape[1] == n_classes:
                out[:] = proba
            else:  # The member missed a class. Its labels are positions in the parent's.
                out[:, member.classes_] = proba[:, : len(member.classes_)]
        return stacked.transpose(1, 0, 2)

    def expand(self, codes: np.ndarray) -> Empirical:
        return Empirical(codes, weights=self.weights, classes=self.classes)

    def proba_among(self, codes: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """Return (row, class) means over the members in `counted`, a (row, member) mask.

        Counting the members that did not draw a row gives its out-of-bag prediction.
        """
        return Empirical(codes, weights=counted).mean()

    def leaves(self, X: Table) -> np.ndarray:
        """Return the (row, tree) node numbers of the rows' leaves. The members must be trees."""
        pairs = zip(self.members, self.inputs(X), strict=False)
        return np.array([unwrap(member)[1].apply(features) for member, features in pairs]).T


def _members_of(model: Estimator) -> list[Estimator]:
    """Return an ensemble's fitted models. Those of a calibrator are its calibrated folds."""
    return list(getattr(model, "calibrated_classifiers_", None) or model.estimators_)


def _bagging_features(model: Estimator, X: Table) -> Table:
    """Validate and convert the features as a `BaggingClassifier` does for its members."""
    options = {"dtype": None, "accept_sparse": ["csr", "csc"], "ensure_all_finite": False}
    return validate_data(model, X, reset=False, **options)


def is_bagged_logistic(model: Estimator) -> bool:
    """Tell whether a model is bagging whose members all take the softmax of linear scores."""
    return isinstance(model, BaggingClassifier) and all(
        _is_softmax(member, len(model.classes_)) for member in model.estimators_
    )


def _is_softmax(member: Estimator, n_classes: int) -> bool:
    """Tell whether a member is a logistic regression that `logistic_members` reproduces.

    That rules out one-versus-rest fits, sparse or float32 coefficients, and a missing class.
    """
    return (
        type(member) is LogisticRegression
        and (n_classes == 2 or member.solver != "liblinear")
        and getattr(member, "multi_class", "auto") in ("auto", "deprecated")
        and len(member.classes_) == n_classes
        and isinstance(member.coef_, np.ndarray)
        and member.coef_.dtype == np.float64
    )


def logistic_members(bagging: Estimator, X: Table) -> np.ndarray | None:
    """Return the (row, member, class) probabilities of bagged logistic regressions in one product.

    `X` must have been validated. Return None unless it is a dense array of finite numbers and the
    coefficients are finite. The members must then be asked one by one, and may refuse the rows.
    """
    members, classes = bagging.estimators_, bagging.classes_
    if not isinstance(X, np.ndarray) or X.dtype.kind not in "biuf":
        return None
    # Spread each member's coefficients over all the columns, as (class, member, feature).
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


@stored
@dataclass
class CatBoostSource(Source):
    """The members of CatBoost's virtual ensemble: the model cut off after various numbers of trees.

    They are posterior draws only if it was trained with `posterior_sampling=True`, so no other
    CatBoost model is accepted. The codes are logits of shape (row, member, class), with a single
    column of log-odds for two classes.
    """

    #: Whether each class has a sigmoid of its own, in place of a softmax over all classes.
    is_one_vs_all: bool

    answers_with_mean = False

    @classmethod
    def fit(cls, model: Estimator, options: MemberOptions) -> Self:
        """Choose the number of members, by default 10, and check that there are enough trees."""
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
        """Return the members' logits. The softmax of log sigmoids is the normalised sigmoids."""
        logits = self.model.virtual_ensembles_predict(
            X, prediction_type="VirtEnsembles", virtual_ensembles_count=self.n_members
        )
        return log_expit(logits) if self.is_one_vs_all else np.asarray(logits, dtype=np.float64)

    def expand(self, codes: np.ndarray) -> Empirical:
        return from_logits(codes.transpose(2, 0, 1).copy(), self.classes)

    def proba(self, X: Table, codes: np.ndarray) -> np.ndarray:
        """Return the probabilities of the whole model, with all its trees."""
        return class_probabilities(self.model, X)
