"""What models share whose posterior draws are linear scores.

Gaussian process classifiers.

Naive Bayes, from the conjugate posteriors over its parameters.

Models that count nearby training rows: nearest neighbours, and a single tree.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy import sparse
from scipy.special import expit, log_expit, log_softmax, ndtri
from sklearn import get_config
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import binarize
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.validation import validate_data

from sklearn_wuq._members.base import AUDITED_DRAWS, MemberOptions, Source, from_logits, validated
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq.distributions import Dirichlet, Empirical
from sklearn_wuq.distributions._concentrations import log_gamma, sobol

PROCESS_DRAWS, N_NODES = 256, 64

Draw = tuple[np.ndarray, np.ndarray | float]
# A draw is as large as the model, so a large model gets fewer.
NAIVE_BAYES_DRAWS, FEWEST_DRAWS = 128, 16
# An audit does without the draws of a larger model, such as one of many words and classes.
MOST_AUDITED_PARAMETERS = 50_000


@dataclass
class LinearSource(Source):
    """`encode` gives features; each member's logits are linear in them."""

    #: Shapes (feature, class * member) and (class, member).
    coef: np.ndarray
    intercept: np.ndarray

    @classmethod
    def from_draws(cls, model: Estimator, coef: np.ndarray, intercept: np.ndarray) -> Self:
        """Take draws shaped (feature, class, member) and (class, member).

        Two classes may come as one: the log-odds of the second.
        """
        if len(intercept) == 2:
            coef, intercept = np.diff(coef, axis=1), np.diff(intercept, axis=0)
        coef = np.ascontiguousarray(coef).reshape(len(coef), -1)
        return cls(model, model.classes_, coef, intercept, n_members=intercept.shape[1])

    @property
    def code_size(self) -> int:
        return len(self.classes)

    def expand(self, codes: Any) -> Empirical:
        scores = (codes @ self.coef).reshape(-1, *self.intercept.shape).transpose(1, 0, 2)
        return from_logits(np.add(scores, self.intercept[:, None], order="C"), self.classes)


@stored
@dataclass
class GaussianProcessSource(Source):
    """Quantiles of each latent function's normal posterior; one function per class beyond two."""

    #: Shape (latent function, member).
    quantiles: np.ndarray

    answers_with_mean = False

    @classmethod
    def fit(cls, model: Estimator, options: MemberOptions) -> "GaussianProcessSource":
        if len(model.classes_) > 2 and model.multi_class == "one_vs_one":
            raise ValueError("one_vs_one gives no probabilities; set multi_class='one_vs_rest'.")
        n_members = AUDITED_DRAWS if options.is_audited else options.n_members or PROCESS_DRAWS
        # Ranking Sobol points pairs the functions evenly and gives each the same exact grid.
        points = sobol(n_members, len(_latents(model)), options.rng.randint(2**31))
        quantiles = ndtri((points.argsort(axis=0).argsort(axis=0).T + 0.5) / n_members)
        family = AuditedProcessSource if options.is_audited else cls
        return family(model, model.classes_, quantiles / quantiles.std(), n_members=n_members)

    @staticmethod
    def accepts(model: Estimator) -> bool:
        return isinstance(model, GaussianProcessClassifier)

    @staticmethod
    def working_size(model: Estimator) -> int:
        return len(_latents(model)[0].X_train_)  # A kernel value for each training row.

    @property
    def code_size(self) -> int:
        return 2 * len(self.quantiles)

    def encode(self, X: Table) -> np.ndarray:
        vectors = self.model.kernel is None or self.model.kernel.requires_vector_input
        dtype = "numeric" if vectors else None
        X = validate_data(self.model, X, reset=False, ensure_2d=vectors, dtype=dtype)
        return np.array([latent.latent_mean_and_variance(X) for latent in _latents(self.model)]).T

    def expand(self, codes: np.ndarray) -> Empirical:
        mean, variance = codes.transpose(1, 2, 0)[..., None]
        latent = mean + np.sqrt(np.maximum(variance, 0)) * self.quantiles[:, None]
        # One-vs-rest divides the sigmoids by their sum.
        return from_logits(latent if len(latent) == 1 else log_expit(latent), self.classes)


@stored
class AuditedProcessSource(GaussianProcessSource):
    """An audit reads few draws, so the probabilities are computed without them."""

    def proba(self, X: Table, codes: np.ndarray) -> np.ndarray:
        """Average each sigmoid by Gauss-Hermite quadrature, and divide them by their sum."""
        nodes, weights = hermegauss(N_NODES)
        mean, variance = codes.transpose(1, 0, 2)[..., None]
        each = expit(mean + np.sqrt(np.maximum(variance, 0)) * nodes) @ (weights / weights.sum())
        each = np.c_[1 - each, each].clip(0) if each.shape[1] == 1 else each + 1e-300
        return np.asarray(each / each.sum(axis=1, keepdims=True))


def _latents(model: Estimator) -> list[Any]:
    return getattr(model.base_estimator_, "estimators_", [model.base_estimator_])


@stored
class NaiveBayesSource(LinearSource):
    """Given its parameters, each of the four models is linear in some features of a row."""

    answers_with_mean = False

    @classmethod
    def fit(cls, model: Estimator, options: MemberOptions) -> Self:
        rng = np.random.default_rng(options.rng.randint(2**31))
        draw = next(draw for family, draw in DRAWS.items() if isinstance(model, family))
        first, _ = draw(model, rng)
        wanted = FEWEST_DRAWS if options.is_audited else options.n_members
        n_members = _affordable(wanted, first.nbytes)
        coef = np.empty((*first.T.shape, n_members))
        intercept = np.empty((len(model.classes_), n_members))
        for member in range(n_members):
            slopes, offsets = draw(model, rng)
            coef[..., member], intercept[:, member] = slopes.T, offsets + _log_prior(model, rng)
        return cls.from_draws(model, coef, intercept)

    @staticmethod
    def accepts(model: Estimator) -> bool:
        return isinstance(model, tuple(DRAWS))

    @staticmethod
    def suits_audit(model: Estimator) -> bool:
        sizes = getattr(model, "n_categories_", model.n_features_in_)
        return bool(np.sum(sizes) * len(model.classes_) <= MOST_AUDITED_PARAMETERS)

    def encode(self, X: Table) -> Any:
        model = self.model
        if isinstance(model, GaussianNB):
            X = validated(model, X, np.float64) - model.theta_.mean(axis=0)
            return np.hstack([X, X * X])
        if isinstance(model, CategoricalNB):
            return _one_hot(validate_data(model, X, reset=False, dtype=int), model.n_categories_)
        X = validated(model, X, "numeric", accept_sparse="csr")
        threshold = getattr(model, "binarize", None)
        return X if threshold is None else binarize(X, threshold=threshold)

    def proba(self, X: Table, codes: Any) -> np.ndarray:
        return np.asarray(self.model.predict_proba(X))


def _affordable(n_members: int | None, bytes_each: int) -> int:
    """Return the number of draws asked for, or a default that fits in working_memory."""
    room = int(get_config()["working_memory"] * 2**20) // bytes_each
    wanted = n_members or max(min(NAIVE_BAYES_DRAWS, room // 4), FEWEST_DRAWS)
    if wanted > room:
        raise MemoryError(
            f"{wanted} draws of this model's parameters need {wanted * bytes_each / 2**20:,.0f} "
            "MiB. Lower n_members, use fewer features, or raise scikit-learn's working_memory."
        )
    return wanted


def _log_dirichlet(alpha: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    # A smoothing of 0 would give logarithms of -inf, and 0 * inf in the scores.
    return log_softmax(log_gamma(np.maximum(alpha, 1e-10), rng), axis=-1)


def _log_prior(model: Estimator, rng: np.random.Generator) -> np.ndarray:
    """Draw the class frequencies, unless the user has fixed them."""
    if isinstance(model, GaussianNB):
        if model.priors is not None:
            return np.log(np.maximum(model.class_prior_, 1e-300))
    elif model.class_prior is not None or not model.fit_prior:
        return np.maximum(model.class_log_prior_, -700)
    return _log_dirichlet(model.class_count_, rng)


def _gaussian(model: Estimator, rng: np.random.Generator) -> Draw:
    """Normal-gamma, centred on the fit; one pseudo-row keeps a class of one row proper."""
    counts = np.maximum(model.class_count_, 1e-10)[:, None]
    precision = rng.chisquare(counts + 1, model.var_.shape) / ((counts + 1) * model.var_)
    mean = model.theta_ - model.theta_.mean(axis=0)
    mean = mean + rng.standard_normal(mean.shape) / np.sqrt(counts * precision)
    offsets = (np.log(precision) - precision * mean**2).sum(axis=1) / 2
    return np.hstack([precision * mean, -precision / 2]), offsets


def _bernoulli(model: Estimator, rng: np.random.Generator) -> Draw:
    on = model.feature_count_
    off = model.class_count_[:, None] - on
    logs = _log_dirichlet(np.stack([off + model.alpha, on + model.alpha], axis=-1), rng)
    return logs[..., 1] - logs[..., 0], logs[..., 0].sum(axis=1)


def _multinomial(model: Estimator, rng: np.random.Generator) -> Draw:
    return _log_dirichlet(model.feature_count_ + model.alpha, rng), 0.0


def _categorical(model: Estimator, rng: np.random.Generator) -> Draw:
    return np.hstack([_log_dirichlet(n + model.alpha, rng) for n in model.category_count_]), 0.0


def _one_hot(X: np.ndarray, n_categories: np.ndarray) -> sparse.csr_array:
    unknown = ((X < 0) | (n_categories <= X)).any(axis=0)
    if unknown.any():
        raise ValueError(
            f"Negative values in data, or categories not seen during fit, in feature "
            f"{unknown.argmax()}. Code categories from 0 and set min_categories on CategoricalNB."
        )
    columns = X + (n_categories.cumsum() - n_categories)
    return sparse.csr_array(
        (np.ones(X.size), columns.ravel(), np.arange(0, X.size + 1, X.shape[1])),
        shape=(len(X), n_categories.sum()),
    )


DRAWS = {
    GaussianNB: _gaussian,
    BernoulliNB: _bernoulli,
    MultinomialNB: _multinomial,
    CategoricalNB: _categorical,
}


class CountSource(Source):
    """`encode` gives class counts; a prior worth one row, split evenly, makes a Dirichlet."""

    is_posterior = False  # The counts know nothing of how the truth varies among the counted rows.

    def expand(self, codes: np.ndarray) -> Dirichlet:
        return Dirichlet(codes + 1 / len(self.classes), classes=self.classes)


@stored
class NeighborsSource(CountSource):
    """The neighbours' labels are the counts."""

    @staticmethod
    def accepts(model: Estimator) -> bool:
        return isinstance(model, KNeighborsClassifier)

    @staticmethod
    def working_size(model: Estimator) -> int:
        return int(model.n_neighbors)

    def encode(self, X: Table) -> np.ndarray:
        return self.model.predict_proba(X) * self._evidence(X)

    def _evidence(self, X: Table) -> np.ndarray | int:
        """Return how many equal neighbours the weighted ones are worth (Kish's formula)."""
        if self.model.weights in (None, "uniform"):
            return self.model.n_neighbors
        distances, _ = self.model.kneighbors(X)
        if callable(self.model.weights):
            weights = self.model.weights(distances)
        else:  # Inverse distances, relative to the nearest; exact matches take all the weight.
            ones = np.ones_like(distances)
            weights = np.divide(distances[:, :1], distances, out=ones, where=distances > 0)
        return weights.sum(axis=1, keepdims=True) ** 2 / (weights**2).sum(axis=1, keepdims=True)


@stored
@dataclass
class SingleTreeSource(CountSource):
    """The training rows in a leaf are the counts."""

    #: Shape (node, class).
    counts: np.ndarray

    @classmethod
    def fit(cls, model: Estimator, options: MemberOptions) -> Self:
        sizes = model.tree_.weighted_n_node_samples
        # Whole-number weights stand for repeated rows. Others shift the fractions, but their
        # scale says nothing about the amount of evidence.
        if model.class_weight is not None or (sizes % 1).any():
            sizes = model.tree_.n_node_samples
        return cls(model, model.classes_, model.tree_.value[:, 0] * sizes[:, None])

    @staticmethod
    def accepts(model: Estimator) -> bool:
        return isinstance(model, DecisionTreeClassifier)

    def encode(self, X: Table) -> np.ndarray:
        return self.counts[self.model.apply(X)]
