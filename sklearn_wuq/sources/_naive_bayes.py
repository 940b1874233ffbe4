"""Naive Bayes, from the conjugate posteriors over its parameters."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import log_softmax
from sklearn import get_config
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from sklearn.preprocessing import binarize
from sklearn.utils.validation import validate_data

from sklearn_wuq.distributions._draws import log_gamma
from sklearn_wuq.sources._base import Options
from sklearn_wuq.sources._features import validated
from sklearn_wuq.sources._linear import LinearSource

Draw = tuple[np.ndarray, np.ndarray | float]
# A draw is as large as the model, so a large model gets fewer.
DEFAULT_DRAWS, FEWEST_DRAWS = 128, 16
# An audit does without the draws of a larger model, such as one of many words and classes.
MOST_AUDITED_PARAMETERS = 50_000


class NaiveBayesSource(LinearSource):
    """Given its parameters, each of the four models is linear in some features of a row."""

    answers_with_mean = False

    @classmethod
    def fit(cls, model: Any, options: Options) -> Self:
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
    def accepts(model: Any) -> bool:
        return isinstance(model, tuple(DRAWS))

    @staticmethod
    def suits_audit(model: Any) -> bool:
        sizes = getattr(model, "n_categories_", model.n_features_in_)
        return bool(np.sum(sizes) * len(model.classes_) <= MOST_AUDITED_PARAMETERS)

    def encode(self, X: Any) -> Any:
        model = self.model
        if isinstance(model, GaussianNB):
            X = validated(model, X, np.float64) - model.theta_.mean(axis=0)
            return np.hstack([X, X * X])
        if isinstance(model, CategoricalNB):
            return _one_hot(validate_data(model, X, reset=False, dtype=int), model.n_categories_)
        X = validated(model, X, "numeric", accept_sparse="csr")
        threshold = getattr(model, "binarize", None)
        return X if threshold is None else binarize(X, threshold=threshold)

    def proba(self, X: Any, codes: Any) -> np.ndarray:
        return np.asarray(self.model.predict_proba(X))


def _affordable(n_members: int | None, bytes_each: int) -> int:
    """Return the number of draws asked for, or a default that fits in working_memory."""
    room = int(get_config()["working_memory"] * 2**20) // bytes_each
    wanted = n_members or max(min(DEFAULT_DRAWS, room // 4), FEWEST_DRAWS)
    if wanted > room:
        raise MemoryError(
            f"{wanted} draws of this model's parameters need {wanted * bytes_each / 2**20:,.0f} "
            "MiB. Lower n_members, use fewer features, or raise scikit-learn's working_memory."
        )
    return wanted


def _log_dirichlet(alpha: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    # A smoothing of 0 would give logarithms of -inf, and 0 * inf in the scores.
    return log_softmax(log_gamma(np.maximum(alpha, 1e-10), rng), axis=-1)


def _log_prior(model: Any, rng: np.random.Generator) -> np.ndarray:
    """Draw the class frequencies, unless the user has fixed them."""
    if isinstance(model, GaussianNB):
        if model.priors is not None:
            return np.log(np.maximum(model.class_prior_, 1e-300))
    elif model.class_prior is not None or not model.fit_prior:
        return np.maximum(model.class_log_prior_, -700)
    return _log_dirichlet(model.class_count_, rng)


def _gaussian(model: Any, rng: np.random.Generator) -> Draw:
    """Normal-gamma, centred on the fit; one pseudo-row keeps a class of one row proper."""
    counts = np.maximum(model.class_count_, 1e-10)[:, None]
    precision = rng.chisquare(counts + 1, model.var_.shape) / ((counts + 1) * model.var_)
    mean = model.theta_ - model.theta_.mean(axis=0)
    mean = mean + rng.standard_normal(mean.shape) / np.sqrt(counts * precision)
    offsets = (np.log(precision) - precision * mean**2).sum(axis=1) / 2
    return np.hstack([precision * mean, -precision / 2]), offsets


def _bernoulli(model: Any, rng: np.random.Generator) -> Draw:
    on = model.feature_count_
    off = model.class_count_[:, None] - on
    logs = _log_dirichlet(np.stack([off + model.alpha, on + model.alpha], axis=-1), rng)
    return logs[..., 1] - logs[..., 0], logs[..., 0].sum(axis=1)


def _multinomial(model: Any, rng: np.random.Generator) -> Draw:
    return _log_dirichlet(model.feature_count_ + model.alpha, rng), 0.0


def _categorical(model: Any, rng: np.random.Generator) -> Draw:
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
