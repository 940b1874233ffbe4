"""Members from a Bayesian posterior, for the scikit-learn models that have or imply one.

- A Gaussian process classifier holds a Laplace approximation, under which each row's latent value
  is normal. The members are sigmoids of that normal distribution's quantiles.
- Naive Bayes holds the sufficient statistics of conjugate posteriors: Dirichlet for frequencies,
  and normal-gamma for means and precisions. Each member is one draw of all the parameters.
- Nearest neighbours and a single tree count the labels of nearby training rows. Counts n_k of K
  classes give the posterior Dirichlet(n_k + 1/K), which needs no draws.

`_members/base.py` explains sources, members and codes.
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

from sklearn_wuq._members.base import MemberOptions, Source, from_logits, validate_features
from sklearn_wuq._utils.storage import stored
from sklearn_wuq._utils.typing import Estimator, Table
from sklearn_wuq.distributions import Dirichlet, Empirical
from sklearn_wuq.distributions._concentrations import log_gamma_draws, sobol

# The default number of members for a Gaussian process. They are cheap: a sigmoid each.
PROCESS_DRAWS = 256
# The number under an audit, which reads only two moments of the members.
AUDITED_PROCESS_DRAWS = 32
# The number of Gauss-Hermite nodes by which a sigmoid is averaged over a normal distribution.
N_QUADRATURE_NODES = 64

# The default number of members for naive Bayes. Each is as large as the model, so a large model
# gets fewer, down to the second number. That is also the number under an audit.
NAIVE_BAYES_DRAWS = 128
FEWEST_NAIVE_BAYES_DRAWS = 16
# An audit does without the draws of a naive Bayes model that has more parameters than this, such
# as one of many words and classes, since they would take too much time and memory.
MOST_AUDITED_PARAMETERS = 50_000

#: One draw of naive Bayes' log likelihood: (class, feature) slopes, and an offset for each class.
ParameterDraw = tuple[np.ndarray, np.ndarray | float]


# Gaussian processes


@stored
@dataclass
class GaussianProcessSource(Source):
    """The members of a `GaussianProcessClassifier`: quantiles of its latent posterior.

    Two classes share one latent function, their log-odds. More classes have one each, fitted one
    against the rest. The codes have the shape (row, 2, latent function), and hold the posterior
    mean and then the variance.
    """

    #: Shape (latent function, member): standard normal quantiles, the same for every row.
    quantiles: np.ndarray

    answers_with_mean = False

    @classmethod
    def fit(cls, model: Estimator, options: MemberOptions) -> "GaussianProcessSource":
        """Choose the quantiles. Under an audit, return an `AuditedProcessSource`."""
        if len(model.classes_) > 2 and model.multi_class == "one_vs_one":
            raise ValueError("one_vs_one gives no probabilities; set multi_class='one_vs_rest'.")
        n_members = (
            AUDITED_PROCESS_DRAWS if options.is_audited else options.n_members or PROCESS_DRAWS
        )
        # The ranks of Sobol points form a Latin hypercube: every latent function gets the same
        # grid of quantiles, and the functions' quantiles are combined evenly.
        points = sobol(n_members, len(_binary_processes(model)), options.rng.randint(2**31))
        ranks = points.argsort(axis=0).argsort(axis=0).T
        quantiles = ndtri((ranks + 0.5) / n_members)
        family = AuditedProcessSource if options.is_audited else cls
        # A finite grid lacks the tails, so it is rescaled to a variance of 1.
        return family(model, model.classes_, quantiles / quantiles.std(), n_members=n_members)

    @staticmethod
    def accepts(model: Estimator) -> bool:
        return isinstance(model, GaussianProcessClassifier)

    @staticmethod
    def working_size(model: Estimator) -> int:
        return len(_binary_processes(model)[0].X_train_)  # A kernel value for each training row.

    @property
    def code_size(self) -> int:
        return 2 * len(self.quantiles)

    def encode(self, X: Table) -> np.ndarray:
        """Return the posterior mean and variance of each latent function at each row."""
        takes_vectors = self.model.kernel is None or self.model.kernel.requires_vector_input
        dtype = "numeric" if takes_vectors else None
        X = validate_data(self.model, X, reset=False, ensure_2d=takes_vectors, dtype=dtype)
        processes = _binary_processes(self.model)
        return np.array([process.latent_mean_and_variance(X) for process in processes]).T

    def expand(self, codes: np.ndarray) -> Empirical:
        """Return the members at the latent values mean + standard deviation * quantile."""
        mean, variance = codes.transpose(1, 2, 0)[..., None]
        latent = mean + np.sqrt(np.maximum(variance, 0)) * self.quantiles[:, None]
        # One-vs-rest divides the sigmoids by their sum.
        return from_logits(latent if len(latent) == 1 else log_expit(latent), self.classes)


@stored
class AuditedProcessSource(GaussianProcessSource):
    """A Gaussian process under an audit. Its members are too few to give accurate probabilities."""

    def proba(self, X: Table, codes: np.ndarray) -> np.ndarray:
        """Average each sigmoid by Gauss-Hermite quadrature, and normalise the averages."""
        nodes, weights = hermegauss(N_QUADRATURE_NODES)
        mean, variance = codes.transpose(1, 0, 2)[..., None]
        latent = mean + np.sqrt(np.maximum(variance, 0)) * nodes
        proba = expit(latent) @ (weights / weights.sum())
        # A single latent function gives the second of two classes. Several may all underflow to 0.
        proba = np.c_[1 - proba, proba].clip(0) if proba.shape[1] == 1 else proba + 1e-300
        return np.asarray(proba / proba.sum(axis=1, keepdims=True))


def _binary_processes(model: Estimator) -> list[Estimator]:
    """Return the binary classifiers inside a Gaussian process, one for each latent function."""
    return getattr(model.base_estimator_, "estimators_", [model.base_estimator_])


# Draws of linear coefficients, and naive Bayes


@dataclass
class LinearSource(Source):
    """A base for sources in which each member is a softmax of linear scores.

    The codes are (row, feature) values, which a subclass's `encode` makes. One matrix product then
    gives the logits of all members. For two classes, only the log-odds of the second are kept, so
    the class axes below have length 1.
    """

    #: Shape (feature, class * member).
    coef: np.ndarray
    #: Shape (class, member).
    intercept: np.ndarray

    @classmethod
    def from_draws(cls, model: Estimator, coef: np.ndarray, intercept: np.ndarray) -> Self:
        """Build the source from (feature, class, member) slopes and (class, member) intercepts.

        Two classes may be given as two, or as one: the log-odds of the second.
        """
        if len(intercept) == 2:
            coef, intercept = np.diff(coef, axis=1), np.diff(intercept, axis=0)
        coef = np.ascontiguousarray(coef).reshape(len(coef), -1)
        return cls(model, model.classes_, coef, intercept, n_members=intercept.shape[1])

    @property
    def code_size(self) -> int:
        return len(self.classes)

    def expand(self, codes: Any) -> Empirical:
        """Return the softmax of each member's linear scores."""
        scores = (codes @ self.coef).reshape(-1, *self.intercept.shape).transpose(1, 0, 2)
        return from_logits(np.add(scores, self.intercept[:, None], order="C"), self.classes)


@stored
class NaiveBayesSource(LinearSource):
    """The members of a naive Bayes model: draws from the conjugate posterior of its parameters.

    Given the parameters, the log likelihood is linear in some features of the row, which are the
    codes: the values and their squares for `GaussianNB`, one-hot indicators for `CategoricalNB`,
    counts for `MultinomialNB`, and binary values for `BernoulliNB`.
    """

    answers_with_mean = False

    @classmethod
    def fit(cls, model: Estimator, options: MemberOptions) -> Self:
        """Draw the likelihood's parameters and the class frequencies of each member."""
        rng = np.random.default_rng(options.rng.randint(2**31))
        family = next(family for family in POSTERIOR_SAMPLERS if isinstance(model, family))
        draw = POSTERIOR_SAMPLERS[family]
        trial_slopes, _ = draw(model, rng)  # This draw only shows how large each one is.
        wanted = FEWEST_NAIVE_BAYES_DRAWS if options.is_audited else options.n_members
        n_members = _count_draws(wanted, trial_slopes.nbytes)
        coef = np.empty((*trial_slopes.T.shape, n_members))
        intercept = np.empty((len(model.classes_), n_members))
        for member in range(n_members):
            slopes, offsets = draw(model, rng)
            coef[..., member] = slopes.T
            intercept[:, member] = offsets + _draw_log_prior(model, rng)
        return cls.from_draws(model, coef, intercept)

    @staticmethod
    def accepts(model: Estimator) -> bool:
        return isinstance(model, tuple(POSTERIOR_SAMPLERS))

    @staticmethod
    def suits_audit(model: Estimator) -> bool:
        sizes = getattr(model, "n_categories_", model.n_features_in_)
        return bool(np.sum(sizes) * len(model.classes_) <= MOST_AUDITED_PARAMETERS)

    def encode(self, X: Table) -> Any:
        """Return the features in which the model's log likelihood is linear."""
        model = self.model
        if isinstance(model, GaussianNB):
            # Centring keeps the squares from swamping the differences between the classes.
            X = validate_features(model, X, np.float64) - model.theta_.mean(axis=0)
            return np.hstack([X, X * X])
        if isinstance(model, CategoricalNB):
            return _one_hot(validate_data(model, X, reset=False, dtype=int), model.n_categories_)
        X = validate_features(model, X, "numeric", accept_sparse="csr")
        threshold = getattr(model, "binarize", None)
        return X if threshold is None else binarize(X, threshold=threshold)

    def proba(self, X: Table, codes: Any) -> np.ndarray:
        """Return the model's own probabilities, which use point estimates of the parameters."""
        return np.asarray(self.model.predict_proba(X))


def _count_draws(n_members: int | None, bytes_each: int) -> int:
    """Return the number of draws that was asked for, or else a default that suits their size.

    The default fills at most a quarter of scikit-learn's `working_memory`, as far as the least
    number of draws allows. Draws that would exceed all of it are refused.
    """
    n_fitting = int(get_config()["working_memory"] * 2**20) // bytes_each
    wanted = n_members or max(min(NAIVE_BAYES_DRAWS, n_fitting // 4), FEWEST_NAIVE_BAYES_DRAWS)
    if wanted > n_fitting:
        raise MemoryError(
            f"{wanted} draws of this model's parameters need {wanted * bytes_each / 2**20:,.0f} "
            "MiB. Lower n_members, use fewer features, or raise scikit-learn's working_memory."
        )
    return wanted


def _draw_gaussian(model: Estimator, rng: np.random.Generator) -> ParameterDraw:
    """Draw the means and precisions of a `GaussianNB` from a normal-gamma centred on its fit.

    For a class of n rows, the precision is chi2(n + 1) / ((n + 1) * fitted variance), and the mean
    is normal with the variance 1 / (n * precision). The extra degree of freedom keeps the posterior
    proper for a class of one row. The slopes are those of the centred features, and then of their
    squares.
    """
    counts = np.maximum(model.class_count_, 1e-10)[:, None]
    precision = rng.chisquare(counts + 1, model.var_.shape) / ((counts + 1) * model.var_)
    mean = model.theta_ - model.theta_.mean(axis=0)
    mean = mean + rng.standard_normal(mean.shape) / np.sqrt(counts * precision)
    offsets = (np.log(precision) - precision * mean**2).sum(axis=1) / 2
    return np.hstack([precision * mean, -precision / 2]), offsets


def _draw_bernoulli(model: Estimator, rng: np.random.Generator) -> ParameterDraw:
    """Draw the chances of a `BernoulliNB` from their Beta posteriors. The slopes are log-odds."""
    on = model.feature_count_
    off = model.class_count_[:, None] - on
    log_proba = _draw_log_dirichlet(np.stack([off + model.alpha, on + model.alpha], axis=-1), rng)
    return log_proba[..., 1] - log_proba[..., 0], log_proba[..., 0].sum(axis=1)


def _draw_multinomial(model: Estimator, rng: np.random.Generator) -> ParameterDraw:
    """Draw each class's feature frequencies in a `MultinomialNB` from their Dirichlet posterior."""
    return _draw_log_dirichlet(model.feature_count_ + model.alpha, rng), 0.0


def _draw_categorical(model: Estimator, rng: np.random.Generator) -> ParameterDraw:
    """Draw the category frequencies of a `CategoricalNB`: a Dirichlet per class and feature."""
    slopes = [_draw_log_dirichlet(counts + model.alpha, rng) for counts in model.category_count_]
    return np.hstack(slopes), 0.0


# The naive Bayes models that are supported, each with the function that draws from its posterior.
POSTERIOR_SAMPLERS = {
    GaussianNB: _draw_gaussian,
    BernoulliNB: _draw_bernoulli,
    MultinomialNB: _draw_multinomial,
    CategoricalNB: _draw_categorical,
}


def _draw_log_prior(model: Estimator, rng: np.random.Generator) -> np.ndarray:
    """Draw the log class frequencies from Dirichlet(class counts), unless the user fixed them."""
    if isinstance(model, GaussianNB):
        if model.priors is not None:
            return np.log(np.maximum(model.class_prior_, 1e-300))
    elif model.class_prior is not None or not model.fit_prior:
        return np.maximum(model.class_log_prior_, -700)
    return _draw_log_dirichlet(model.class_count_, rng)


def _draw_log_dirichlet(alpha: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the logarithm of a Dirichlet draw for each vector on the last axis of `alpha`."""
    # A smoothing of 0 would give logarithms of -inf, and 0 * inf in the scores.
    return log_softmax(log_gamma_draws(np.maximum(alpha, 1e-10), rng), axis=-1)


def _one_hot(X: np.ndarray, n_categories: np.ndarray) -> sparse.csr_array:
    """Return sparse indicators for (row, feature) category numbers, and refuse unknown ones."""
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


# Counts of nearby training rows


class CountSource(Source):
    """A base for sources whose codes are (row, class) counts of nearby training labels.

    A prior that is worth one row, split evenly among the classes, makes a Dirichlet posterior of
    them.
    """

    # The counts say nothing of how the true probabilities vary among the counted rows.
    is_posterior = False

    def expand(self, codes: np.ndarray) -> Dirichlet:
        """Return the posterior Dirichlet(counts + 1/K), for K classes."""
        return Dirichlet(codes + 1 / len(self.classes), classes=self.classes)


@stored
class NeighborsSource(CountSource):
    """The Dirichlet posterior of a `KNeighborsClassifier`, from its neighbours' labels."""

    @staticmethod
    def accepts(model: Estimator) -> bool:
        return isinstance(model, KNeighborsClassifier)

    @staticmethod
    def working_size(model: Estimator) -> int:
        return int(model.n_neighbors)

    def encode(self, X: Table) -> np.ndarray:
        """Return the class counts: the neighbours' shares, times their effective number."""
        return self.model.predict_proba(X) * self._evidence(X)

    def _evidence(self, X: Table) -> np.ndarray | int:
        """Return the effective number of neighbours, (sum w)^2 / sum w^2 (Kish's formula)."""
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
    """The Dirichlet posterior of one decision tree, from the training labels in a row's leaf."""

    #: Shape (node, class): the number of training rows.
    counts: np.ndarray

    @classmethod
    def fit(cls, model: Estimator, options: MemberOptions) -> Self:
        """Turn each node's class fractions into counts."""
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
        """Return the class counts in each row's leaf."""
        return self.counts[self.model.apply(X)]
